//! The SQL store as the relay sees it.

use std::time::Duration;

use async_trait::async_trait;
use sea_orm::{DbBackend, DbErr};

use super::{SqlStore, dialect::Dialect};
use crate::{
    store::{Fetch, Lease, Member, Page, RelayStore, Settlement, Wake},
    time::millis,
};

const SWEEP_BATCH: u64 = 1000;

#[async_trait]
impl RelayStore for SqlStore {
    async fn check(&self) -> Result<(), DbErr> {
        self.dialect().await.map(drop)
    }

    async fn join(&self, lease: &Lease, lasts: Duration) -> Result<(), DbErr> {
        self.insert_lease(lease, lasts).await
    }

    async fn assign(&self, lease: &Lease) -> Result<(), DbErr> {
        self.assign_partitions(lease).await
    }

    async fn heartbeat(&self, owner: &str, renew: Option<Duration>) -> Result<Vec<Member>, DbErr> {
        self.members(owner, renew).await
    }

    async fn record_progress(&self, leases: &[(Lease, u64)]) -> Result<(), DbErr> {
        let dialect = self.dialect().await?;
        let mut script = dialect.transaction();
        dialect.push_lazy_commit(&mut script);
        for (lease, finished) in leases {
            let own = super::leases::identity(dialect, lease);
            script.push(format!("UPDATE {} SET finished = {finished} WHERE {own}", dialect.leases));
        }
        self.run(script).await.map(drop)
    }

    async fn destinations(&self) -> Result<Vec<String>, DbErr> {
        self.distinct_destinations().await
    }

    async fn leave(&self, owner: &str) -> Result<(), DbErr> {
        let dialect = self.dialect().await?;
        let mut script = dialect.transaction();
        script.push(format!(
            "DELETE FROM {} WHERE owner = {}",
            dialect.leases,
            dialect.text(owner)
        ));
        self.run(script).await.map(drop)
    }

    async fn fetch(&self, fetch: &Fetch) -> Result<Option<Page>, DbErr> {
        self.fetch_page(fetch).await
    }

    async fn settle(&self, settlement: &Settlement) -> Result<bool, DbErr> {
        self.apply_settlement(settlement).await
    }

    async fn sweep(&self) -> Result<bool, DbErr> {
        let dialect @ Dialect { leases, now, .. } = self.dialect().await?;
        let mut script = dialect.transaction();
        let claims = script.push(dialect.delete_expired_claims(SWEEP_BATCH));
        script.push(format!(
            "DELETE FROM {leases} WHERE expires_at < {now} - {}",
            millis(Lease::ABANDONED_AFTER)
        ));
        Ok(self.run(script).await?.affected(claims) == SWEEP_BATCH)
    }

    async fn announce(&self, wakes: &[Wake]) -> Result<(), DbErr> {
        let dialect = self.dialect().await?;
        if dialect.backend != DbBackend::Postgres {
            return Ok(());
        }
        let mut script = dialect.plain();
        for wake in wakes {
            let payload = match wake {
                Wake::Rows(destination, partitions) => format!("{:x} {destination}", partitions.0),
                Wake::Heartbeat => String::new(),
            };
            script.push(format!(
                "SELECT pg_notify('{}', {})",
                dialect.channel(),
                dialect.text(&payload)
            ));
        }
        self.run(script).await.map(drop)
    }

    #[cfg(feature = "postgres")]
    fn wakes(&self) -> futures_util::stream::BoxStream<'_, Wake> {
        super::listen::wakes(self)
    }

    async fn close(&self) {
        if let Ok(connections) = self.connections() {
            connections.close().await;
        }
    }
}

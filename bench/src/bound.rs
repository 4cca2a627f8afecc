//! The least that a relay can ask of PostgreSQL, to show what no design with a table can pass.

use std::{sync::Arc, time::Instant};

use anyhow::{Result, bail};
use async_trait::async_trait;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use sea_orm::{
    ConnectionTrait,
    sqlx::{self, AssertSqlSafe, PgPool},
};
use tokio::sync::mpsc;

use crate::{Contender, Order, Publisher, Service, Sink, database::connect};

const PAGE: i64 = 1000;

/// Deletes a range of rows without waiting for the disk, as ours mostly does.
pub(crate) fn lazy_delete(table: &str, first: i64, last: i64) -> String {
    format!(
        "SET LOCAL synchronous_commit = off; DELETE FROM {table} WHERE id BETWEEN {first} AND {last}"
    )
}

/// Pages through ids and payloads with bare sqlx, and deletes each page as a range. It has no
/// keys, leases, retries or properties, and would skip a row that commits late.
pub(crate) struct BareRelay;

struct Running {
    table: BareTable,
    publisher: Publisher,
}

pub(crate) struct BareTable(PgPool);

impl BareTable {
    pub(crate) async fn create(database_url: &str) -> Result<Self> {
        let db = connect(database_url).await?;
        db.execute_unprepared("CREATE TABLE bare (id BIGSERIAL PRIMARY KEY, payload BYTEA)")
            .await?;
        Ok(Self(db.get_postgres_connection_pool().clone()))
    }

    pub(crate) async fn insert(&self, orders: Vec<Order>) -> Result<()> {
        let payloads = Vec::from_iter(orders.into_iter().map(|order| order.payload.into_bytes()));
        let insert = sqlx::query("INSERT INTO bare (payload) SELECT unnest($1::bytea[])");
        insert.bind(payloads).execute(&self.0).await?;
        Ok(())
    }

    /// The pages of payloads, each deleted once the next is asked for. A failure shows as missing
    /// messages.
    pub(crate) fn drain(&self) -> BoxStream<'static, Vec<Vec<u8>>> {
        let (read, pages) = mpsc::channel(1);
        let (sent, mut ranges) = mpsc::channel::<(i64, i64)>(1);
        let (reading, deleting) = (self.0.clone(), self.0.clone());
        tokio::spawn(async move {
            let mut after = 0;
            loop {
                // Eight MiB at a time, as ours reads them.
                let select = "SELECT id, payload FROM bare WHERE id > $1 ORDER BY id LIMIT \
                    (SELECT least($2, 8388608 / length(payload)) FROM bare WHERE id = $1 + 1)";
                let page = sqlx::query_as(select).bind(after).bind(PAGE).fetch_all(&reading);
                let page: Vec<(i64, Vec<u8>)> = page.await?;
                let Some((last, _)) = page.last() else { return anyhow::Ok(()) };
                after = *last;
                read.send(page).await?;
            }
        });
        tokio::spawn(async move {
            while let Some((first, last)) = ranges.recv().await {
                let delete = AssertSqlSafe(lazy_delete("bare", first, last));
                sqlx::raw_sql(delete).execute(&deleting).await?;
            }
            anyhow::Ok(())
        });
        let pages = stream::unfold((pages, sent, None), |(mut pages, sent, done)| async move {
            if let Some(range) = done {
                sent.send(range).await.ok()?;
            }
            let (ids, payloads): (Vec<i64>, Vec<_>) = pages.recv().await?.into_iter().unzip();
            Some((payloads, (pages, sent, Some((ids[0], ids[ids.len() - 1])))))
        });
        pages.boxed()
    }
}

#[async_trait]
impl Contender for BareRelay {
    fn name(&self) -> &'static str {
        "bare SELECT and DELETE"
    }

    async fn prepare(&self, database_url: &str, sink: Sink) -> Result<Arc<dyn Service>> {
        let table = BareTable::create(database_url).await?;
        Ok(Arc::new(Running { table, publisher: Publisher::confirming(&sink).await? }))
    }
}

#[async_trait]
impl Service for Running {
    async fn preload(&self, orders: Vec<Order>) -> Result<()> {
        self.table.insert(orders).await
    }

    async fn start(&self) -> Result<()> {
        let (mut pages, publisher) = (self.table.drain(), self.publisher.clone());
        tokio::spawn(async move {
            while let Some(payloads) = pages.next().await {
                publisher.send_all(payloads).await?;
            }
            anyhow::Ok(())
        });
        Ok(())
    }

    async fn save(&self, _: Order) -> Result<Instant> {
        bail!("it only drains")
    }
}

//! What runs inside the application's transactions.

use std::time::Duration;

use futures_util::FutureExt;
use mongodb::{
    ClientSession,
    error::{Error, ErrorKind, Result, UNKNOWN_TRANSACTION_COMMIT_RESULT},
};
use sea_orm::{DbErr, TransactionOptions};
use tokio::time::{Instant, sleep, timeout};

use super::{
    MongoStore, claims::Claims, collections::transaction_options, documents::Inserted,
    errors::db_error,
};
use crate::store::{Claim, Claimed, NewRow, WriteStore};

/// How long a commit whose outcome is unknown is asked for again. An election takes about 12 s.
const COMMIT_PATIENCE: Duration = Duration::from_secs(30);
const COMMIT_PAUSE: Duration = Duration::from_millis(50);

/// A transaction of the [`MongoStore`].
pub struct MongoTransaction {
    pub(super) session: ClientSession,
    /// Rows that wait for the commit, as long as the transaction has nothing else. Only such a
    /// transaction can be run again without its handler.
    alone: Option<Vec<NewRow>>,
    pub(super) claims: Claims,
}

impl MongoTransaction {
    pub(crate) fn session(&self) -> &ClientSession {
        &self.session
    }

    pub(crate) fn session_mut(&mut self) -> &mut ClientSession {
        self.alone.take_if(|rows| rows.is_empty());
        &mut self.session
    }
}

impl WriteStore for MongoStore {
    type Transaction = MongoTransaction;

    /// A document holds 16 MiB, with its headers and last error.
    const LARGEST_PAYLOAD: usize = 15 << 20;

    const HAS_ISOLATION_LEVELS: bool = false;

    async fn begin(&self, _: TransactionOptions) -> std::result::Result<MongoTransaction, DbErr> {
        self.ensure_checked().await?;
        let client = self.collections.database.client();
        let mut session = client.start_session().await.map_err(db_error)?;
        session.start_transaction().with_options(transaction_options()).await.map_err(db_error)?;
        Ok(MongoTransaction { session, alone: Some(Vec::new()), claims: Claims::default() })
    }

    async fn append(
        &self,
        transaction: &mut MongoTransaction,
        rows: &[NewRow],
    ) -> std::result::Result<(), DbErr> {
        if let Some(alone) = &mut transaction.alone {
            alone.extend_from_slice(rows);
            return Ok(());
        }
        self.verify(transaction).await?;
        self.insert(&mut transaction.session, rows).await.map_err(db_error)
    }

    async fn claim(
        &self,
        transaction: &mut MongoTransaction,
        claim: &Claim,
    ) -> std::result::Result<Claimed, DbErr> {
        self.verify(transaction).await?;
        let waiting = transaction.alone.take().unwrap_or_default();
        self.insert(&mut transaction.session, &waiting).await.map_err(db_error)?;
        self.take_claim(transaction, claim).await.map_err(db_error)
    }

    /// A transaction that the server has aborted fails at its next step. But after one that the
    /// application ended through the session, each write would commit by itself.
    async fn verify(&self, transaction: &mut MongoTransaction) -> std::result::Result<(), DbErr> {
        // The driver tells its state only by refusing to start a second transaction.
        match transaction.session.start_transaction().await {
            Err(error) if matches!(*error.kind, ErrorKind::Transaction { .. }) => Ok(()),
            _ => {
                transaction.session.abort_transaction().await.ok();
                Err(DbErr::Custom(
                    "the transaction was ended through its MongoDB session: \
                     call `commit` or `rollback` on the Outbox instead"
                        .into(),
                ))
            }
        }
    }

    async fn commit(&self, mut transaction: MongoTransaction) -> std::result::Result<(), DbErr> {
        let session = &mut transaction.session;
        let committed = match &transaction.alone {
            Some(rows) => timeout(COMMIT_PATIENCE, self.commit_alone(session, rows))
                .await
                .unwrap_or_else(|_| {
                    Err(Error::custom(format!(
                        "no commit was confirmed within {COMMIT_PATIENCE:?}"
                    )))
                }),
            None => commit(session).await,
        };
        committed.map_err(db_error)
    }

    async fn rollback(&self, mut transaction: MongoTransaction) -> std::result::Result<(), DbErr> {
        let session = &mut transaction.session;
        // If its first call was cut off, the driver does not know that the server has begun it.
        if transaction.alone.is_none() && session.operation_time().is_none() {
            self.collections.kill_sessions(vec![session.id().clone()]).await.map_err(db_error)?;
        }
        session.abort_transaction().await.map_err(db_error)
    }
}

impl MongoStore {
    async fn insert(&self, session: &mut ClientSession, rows: &[NewRow]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let now = self.clock.now().await?;
        let messages = self.collections.messages.clone_with_type::<Inserted>();
        let documents = Vec::from_iter(rows.iter().map(|row| Inserted::new(row, now)));
        messages.insert_many(documents).session(session).await.map(drop)
    }

    async fn commit_alone(&self, session: &mut ClientSession, rows: &[NewRow]) -> Result<()> {
        // The server has not heard of this one yet.
        session.abort_transaction().await?;
        let transaction = session.start_transaction().with_options(transaction_options());
        transaction
            .and_run((self, rows), |session, (this, rows)| this.insert(session, rows).boxed())
            .await
    }
}

async fn commit(session: &mut ClientSession) -> Result<()> {
    let give_up = Instant::now() + COMMIT_PATIENCE;
    loop {
        match session.commit_transaction().await {
            Err(error)
                if error.contains_label(UNKNOWN_TRANSACTION_COMMIT_RESULT)
                    && Instant::now() < give_up =>
            {
                sleep(COMMIT_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}

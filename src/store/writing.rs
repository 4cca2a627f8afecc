use std::{sync::Arc, time::Duration};

use sea_orm::{DbErr, TransactionOptions};

use crate::message::StoredMessage;

/// The part of a store that works inside the application's transactions.
pub trait WriteStore: Send + Sync + 'static {
    /// An open transaction.
    type Transaction: Send + Sync + 'static;

    /// The most bytes of payload that a row can hold.
    const LARGEST_PAYLOAD: usize = usize::MAX;

    /// Whether a transaction can be given an isolation level.
    const HAS_ISOLATION_LEVELS: bool = true;

    /// Begins a transaction.
    fn begin(
        &self,
        options: TransactionOptions,
    ) -> impl Future<Output = Result<Self::Transaction, DbErr>> + Send;

    /// Inserts rows, with positions that rise in the order given and lie above that of every row
    /// of the same key committed so far.
    fn append(
        &self,
        transaction: &mut Self::Transaction,
        rows: &[NewRow],
    ) -> impl Future<Output = Result<(), DbErr>> + Send;

    /// Takes a claim unless one that has not expired exists. It waits for a transaction that is
    /// taking the same claim, and a conflict leaves `transaction` usable.
    fn claim(
        &self,
        transaction: &mut Self::Transaction,
        claim: &Claim,
    ) -> impl Future<Output = Result<Claimed, DbErr>> + Send;

    /// Creates, releases or rolls back the savepoint numbered `savepoint`.
    fn savepoint(
        &self,
        transaction: &mut Self::Transaction,
        step: SavepointStep,
        savepoint: u64,
    ) -> impl Future<Output = Result<(), DbErr>> + Send {
        let _ = (transaction, step, savepoint);
        async { Err(DbErr::Custom("this store has no savepoints".into())) }
    }

    /// Fails if an operation that failed or was cancelled has ended the transaction.
    ///
    /// A store whose commit fails in that case needs no such check.
    fn verify(
        &self,
        transaction: &mut Self::Transaction,
    ) -> impl Future<Output = Result<(), DbErr>> + Send {
        let _ = transaction;
        async { Ok(()) }
    }

    /// Commits. `Ok` means durable; after an error the outcome may be either.
    fn commit(
        &self,
        transaction: Self::Transaction,
    ) -> impl Future<Output = Result<(), DbErr>> + Send;

    /// Rolls back.
    fn rollback(
        &self,
        transaction: Self::Transaction,
    ) -> impl Future<Output = Result<(), DbErr>> + Send;
}

/// A message on its way to one destination.
#[derive(Clone, Debug)]
pub struct NewRow {
    /// The destination's name.
    pub destination: Arc<str>,
    /// The partition of its key.
    pub partition: u8,
    /// If set, the row starts as delayed and falls due after this time. Otherwise it starts ready.
    pub delay: Option<Duration>,
    /// The message. The store fills in its position and creation time.
    pub message: Arc<StoredMessage>,
}

/// A key that may be used once within a time.
#[derive(Clone, Debug)]
pub struct Claim {
    /// Keeps unrelated users of the table apart. At most 262 bytes.
    pub scope: String,
    /// The key, compared as exact bytes. At most 255 bytes.
    pub key: String,
    /// What later claimants are told.
    pub message_id: String,
    /// How long the claim lasts.
    pub lasts: Duration,
}

/// The result of [`WriteStore::claim`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claimed {
    /// The claim is this transaction's.
    First,
    /// It was taken before, with this message id.
    Before(String),
}

/// What [`WriteStore::savepoint`] is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SavepointStep {
    /// Marks the present state.
    Create,
    /// Keeps what was done since, and forgets the mark.
    Release,
    /// Undoes what was done since, and forgets the mark.
    RollBack,
}

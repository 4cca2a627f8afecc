use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use sea_orm::DbErr;

use super::{Change, Partitions, State};
use crate::message::StoredMessage;

/// The part of a store that the relay uses.
///
/// Any call may be dropped at a deadline, or repeated after an error. No call may hold a lock
/// while it waits for the relay's process, which can freeze at any moment.
#[async_trait]
pub trait RelayStore: Send + Sync + 'static {
    /// Checks that the store is migrated. The error names the fix.
    async fn check(&self) -> Result<(), DbErr>;

    /// Adds a lease without partitions, in place of its owner's leases of earlier epochs.
    async fn join(&self, lease: &Lease, lasts: Duration) -> Result<(), DbErr>;

    /// Removes other owners' expired leases on the destination. Then, if this lease still exists
    /// and no other has any of `lease.partitions`, makes those its partitions.
    async fn assign(&self, lease: &Lease) -> Result<(), DbErr>;

    /// Extends `owner`'s leases by `renew`, if given, and returns the leases of all owners.
    ///
    /// An owner makes all its calls on the store that it joined through.
    async fn heartbeat(&self, owner: &str, renew: Option<Duration>) -> Result<Vec<Member>, DbErr>;

    /// Notes how many messages have been finished under each of these leases, for operators.
    async fn record_progress(&self, leases: &[(Lease, u64)]) -> Result<(), DbErr> {
        let _ = leases;
        Ok(())
    }

    /// The destinations that have rows, in order.
    async fn destinations(&self) -> Result<Vec<String>, DbErr>;

    /// Removes `owner`'s leases.
    async fn leave(&self, owner: &str) -> Result<(), DbErr>;

    /// Reads rows whose commit is durable. Returns `None` if the lease is not held, unless it
    /// knows the answer without looking and the fetch does not rewind.
    async fn fetch(&self, fetch: &Fetch) -> Result<Option<Page>, DbErr>;

    /// Applies all of a settlement. Returns `false`, with nothing changed, if the lease is not
    /// held. The lease cannot be taken away while this runs.
    ///
    /// One that only deletes need not be durable yet, since losing it only repeats messages.
    async fn settle(&self, settlement: &Settlement) -> Result<bool, DbErr>;

    /// Removes a batch of expired claims and long-expired leases. Returns whether more remain.
    async fn sweep(&self) -> Result<bool, DbErr>;

    /// Passes wakes to the relays in other processes, if the store has a way to.
    async fn announce(&self, wakes: &[Wake]) -> Result<(), DbErr> {
        let _ = wakes;
        Ok(())
    }

    /// The wakes that are announced from now on. Some may be lost: the relay also polls.
    fn wakes(&self) -> BoxStream<'_, Wake> {
        stream::pending().boxed()
    }

    /// Closes the connections that the store opened for itself. A later call opens new ones.
    async fn close(&self) {}
}

/// The right to relay some partitions of a destination.
///
/// It is *held* while the store has a lease with this destination, owner and epoch that covers
/// these partitions. Expiry alone does not end it, but lets another relay remove it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    /// The destination's name.
    pub destination: Arc<str>,
    /// The relay's name, which no other has.
    pub owner: Arc<str>,
    /// Rises each time the owner joins, so that its own late statements are refused.
    pub epoch: i64,
    /// The partitions.
    pub partitions: Partitions,
}

impl Lease {
    /// A lease that no relay has taken over in this time belongs to a destination that is gone.
    pub(crate) const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);
}

/// A lease as a heartbeat finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// The lease.
    pub lease: Lease,
    /// Whether its owner has failed to renew it in time.
    pub expired: bool,
    /// What [`RelayStore::record_progress`] last noted.
    pub finished: u64,
    /// Changes whenever [`InspectStore::amend`](super::InspectStore::amend) is called.
    pub amendments: i64,
    /// Whether an operator has paused the destination.
    pub paused: bool,
    /// Whether its partitions have ready rows. Only set on the caller's own leases.
    pub ready: bool,
    /// When their first row falls due, if within [`Fetch::LOOK_AHEAD`]. Only set likewise.
    pub due_in: Option<Duration>,
}

/// A request for rows in a lease's partitions.
#[derive(Clone, Debug)]
pub struct Fetch {
    /// The lease, with the partitions to read.
    pub lease: Lease,
    /// Positions that the relay has already, to be left out. In ascending order.
    pub known: Vec<i64>,
    /// Unless this is set, the relay has kept or settled every ready row that it was given under
    /// this lease, so a store need not look at those positions again.
    pub rewind: bool,
    /// How many ready rows to read: those with the lowest positions, as of one moment.
    pub ready: usize,
    /// How many due rows to read: those due the longest, then with the lowest positions.
    pub due: usize,
    /// Each of the two lists is cut once its messages' sizes add up to this.
    pub bytes: usize,
}

impl Fetch {
    /// How far ahead a store looks for the next row to fall due.
    pub const LOOK_AHEAD: Duration = Duration::from_secs(1);
}

/// The result of a [`Fetch`].
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// The rows, in any order.
    pub rows: Vec<Row>,
    /// Whether a limit cut the ready rows short.
    pub more_ready: bool,
    /// If due rows were asked for: zero if a limit cut them short, or else when the next falls
    /// due, if within [`Fetch::LOOK_AHEAD`].
    pub due_in: Option<Duration>,
}

/// A fetched row.
#[derive(Clone, Debug, Default)]
pub struct Row {
    /// The message. Its payload may be left out unless the state is one of [`State::PENDING`].
    pub message: Arc<StoredMessage>,
    /// Its partition.
    pub partition: u8,
    /// Its state.
    pub state: State,
    /// Whether it holds its key.
    pub holds_key: bool,
    /// Whether a lower row holds its key, not counting the rows that are known or in this page.
    pub blocked: bool,
    /// The sum of the waits between its attempts.
    pub retried_for: Duration,
    /// Why the row could not be read as a message. It then fails without being sent.
    pub unreadable: Option<String>,
}

impl Row {
    /// Unlike `default`, it allocates no message only to drop it.
    pub(super) fn ready(message: Arc<StoredMessage>, partition: u8) -> Self {
        Self {
            message,
            partition,
            state: State::Ready,
            holds_key: false,
            blocked: false,
            retried_for: Duration::ZERO,
            unreadable: None,
        }
    }
}

/// What the relay has decided, to be applied at once.
#[derive(Clone, Debug)]
pub struct Settlement {
    /// The lease, with the partitions that the rows lie in.
    pub lease: Lease,
    /// Counts up from 1 under each epoch. A settlement whose number is not above the last applied
    /// changes nothing and succeeds, since it is a repeat or has arrived late. One that only
    /// deletes is harmless to repeat, so its number need not be noted.
    pub number: i64,
    /// At most one change for each row.
    pub changes: Vec<Change>,
    /// Applied after the changes.
    pub releases: Vec<Release>,
}

/// Of the `count` lowest rows that hold `key`, makes those due that are parked and not due.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    /// The key.
    pub key: String,
    /// How many of its rows to look at.
    pub count: usize,
}

/// A hint from one process to the relays in others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wake {
    /// These partitions of this destination have new rows.
    Rows(Arc<str>, Partitions),
    /// Leases changed, or an operator acted.
    Heartbeat,
}

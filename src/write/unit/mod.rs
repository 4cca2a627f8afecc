//! One transaction and its messages, shared by every `Outbox` that stands for it.

mod ending;
mod savepoints;

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use parking_lot::{Mutex, MutexGuard};
use sea_orm::{DbErr, TransactionOptions};
use tokio::sync::{Notify, OwnedMutexGuard};

use self::savepoints::Mark;
use super::{
    Headers, Shared, check_isolation_level,
    pipeline::{Prepared, refused},
};
use crate::{
    HeaderValue, Message,
    store::{Claimed, NewRow, SavepointStep, WriteStore},
    uncancellable::uncancellable,
};

type AfterCommit = Box<dyn FnOnce() + Send>;

pub(crate) struct Unit<S: WriteStore> {
    pub(crate) shared: Arc<Shared<S>>,
    link: Arc<tokio::sync::Mutex<Link<S::Transaction>>>,
    state: Mutex<State>,
    /// Notified when the last `Outbox` is dropped.
    unused: Notify,
}

struct Link<T> {
    transaction: Option<T>,
    /// Set while a statement runs, and cleared if it succeeds. If it fails or is cancelled, the
    /// database may have ended the transaction.
    suspect: bool,
}

#[derive(Default)]
struct State {
    phase: Phase,
    begun: bool,
    options: TransactionOptions,
    /// How many `Outbox` values, not counting clones, stand for this unit.
    users: usize,
    /// Inserted just before COMMIT, so that they take their positions after the business locks.
    rows: Vec<NewRow>,
    bytes: usize,
    /// Headers for every message.
    context: Headers,
    after_commit: Vec<AfterCommit>,
    savepoints: Vec<Mark>,
    last_savepoint: u64,
    /// A savepoint that was dropped, and is to be rolled back before the next statement.
    abandoned: Option<u64>,
}

#[derive(Clone, Default)]
enum Phase {
    #[default]
    Open,
    /// No more work is taken. `disturbed` is set if some is attempted all the same.
    Closing { disturbed: bool },
    /// Committed, or rolled back on purpose.
    Ended,
    /// A commit was due, and failed or cannot happen.
    Failed(DbErr),
}

/// The open transaction, for one statement or stream.
pub(crate) struct Session<T>(OwnedMutexGuard<Link<T>>);

impl<T> Session<T> {
    /// Notes how the statement ended, and passes its result on.
    pub(crate) fn end<R>(mut self, result: Result<R, DbErr>) -> Result<R, DbErr> {
        self.0.suspect = result.is_err();
        result
    }
}

impl<T> Deref for Session<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.transaction.as_ref().expect("a session has a transaction")
    }
}

impl<T> DerefMut for Session<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.transaction.as_mut().expect("a session has a transaction")
    }
}

fn misuse(text: &str) -> DbErr {
    DbErr::Custom(text.into())
}

impl<S: WriteStore> Unit<S> {
    pub(crate) fn new(shared: Arc<Shared<S>>) -> Arc<Self> {
        let options =
            TransactionOptions { isolation_level: shared.isolation_level, ..Default::default() };
        Arc::new(Self {
            shared,
            link: Arc::new(tokio::sync::Mutex::new(Link { transaction: None, suspect: false })),
            state: Mutex::new(State { options, ..Default::default() }),
            unused: Notify::new(),
        })
    }

    pub(super) fn add_user(&self) {
        self.state.lock().users += 1;
    }

    pub(super) fn remove_user(&self) {
        let mut state = self.state.lock();
        state.users -= 1;
        if matches!(state.phase, Phase::Closing { .. }) && state.users == 0 {
            self.unused.notify_one();
        }
    }

    /// The state, if the transaction and the savepoint, if one is named, still take work.
    fn open(&self, savepoint: Option<u64>) -> Result<MutexGuard<'_, State>, DbErr> {
        let mut state = self.state.lock();
        match &mut state.phase {
            Phase::Open => {}
            Phase::Failed(error) => return Err(error.clone()),
            ended => {
                if let Phase::Closing { disturbed } = ended {
                    *disturbed = true;
                }
                return Err(misuse(
                    "this Outbox's transaction has ended: for work that outlives a request, \
                     call `OutboxHandle::begin`",
                ));
            }
        }
        if savepoint.is_some_and(|id| state.depth_of(id).is_none()) {
            return Err(misuse("this savepoint has ended: use the Outbox that it came from"));
        }
        Ok(state)
    }

    pub(super) fn check_open(&self, savepoint: Option<u64>) -> Result<(), DbErr> {
        self.open(savepoint).map(drop)
    }

    pub(crate) fn add_context(&self, headers: impl IntoIterator<Item = (String, HeaderValue)>) {
        self.state.lock().context.extend(headers);
    }

    pub(super) async fn write(
        self: &Arc<Self>,
        savepoint: Option<u64>,
        message: Message,
    ) -> Result<String, DbErr> {
        let context = self.open(savepoint)?.context.clone();
        let mut prepared = self.shared.pipeline.prepare(message, context)?;
        let Some(claim) = prepared.dedupe.take() else { return self.buffer(savepoint, prepared) };
        self.check_room(&*self.open(savepoint)?, &prepared)?;
        let (mut session, unit) = (self.session(savepoint).await?, self.clone());
        // A claim without its message would hide every later copy.
        uncancellable(async move {
            let written = match unit.shared.store.claim(&mut session, &claim).await {
                Ok(Claimed::First) => {
                    unit.buffer(savepoint, prepared).inspect_err(|error| unit.fail(error))
                }
                Ok(Claimed::Before(id)) => Ok(id),
                Err(error) => Err(error),
            };
            session.end(written)
        })
        .await
    }

    /// Returns the bytes that the transaction would have with this message.
    fn check_room(&self, state: &State, prepared: &Prepared) -> Result<usize, DbErr> {
        let bytes = state.bytes + prepared.size();
        self.shared.pipeline.limits.check_total(bytes).map(|()| bytes).map_err(refused)
    }

    fn buffer(&self, savepoint: Option<u64>, prepared: Prepared) -> Result<String, DbErr> {
        let mut state = self.open(savepoint)?;
        state.bytes = self.check_room(&state, &prepared)?;
        let Prepared { message, rows, listeners, .. } = prepared;
        state.rows.extend(rows);
        for listener in listeners {
            let message = message.clone();
            state.after_commit.push(Box::new(move || listener.tell(message)));
        }
        Ok(message.id.clone())
    }

    pub(super) fn after_commit(
        &self,
        savepoint: Option<u64>,
        work: AfterCommit,
    ) -> Result<(), DbErr> {
        self.open(savepoint)?.after_commit.push(work);
        Ok(())
    }

    /// Applies the options that are set. Once the transaction has begun, they must match it.
    pub(super) fn configure(&self, asked: TransactionOptions) -> Result<(), DbErr> {
        check_isolation_level::<S>(asked.isolation_level).map_err(DbErr::Custom)?;
        let mut state = self.open(None)?;
        let options = TransactionOptions {
            isolation_level: asked.isolation_level.or(state.options.isolation_level),
            access_mode: asked.access_mode.or(state.options.access_mode),
            ..state.options
        };
        if state.begun && options != state.options {
            return Err(misuse(
                "the transaction has begun, so its isolation level and access mode are fixed: \
                 set them before the Outbox's first statement",
            ));
        }
        state.options = options;
        Ok(())
    }

    /// Waits for the connection, and begins the transaction if this is its first use.
    pub(crate) async fn session(
        self: &Arc<Self>,
        savepoint: Option<u64>,
    ) -> Result<Session<S::Transaction>, DbErr> {
        self.check_open(savepoint)?;
        let mut link = self.link.clone().lock_owned().await;
        let abandoned = self.open(savepoint)?.abandoned.is_some();
        if abandoned || link.suspect || link.transaction.is_none() {
            let unit = self.clone();
            link =
                uncancellable(async move { unit.prepare(&mut link).await.map(|()| link) }).await?;
        }
        link.suspect = true;
        Ok(Session(link))
    }

    /// Makes sure that the link has a transaction that can take a statement.
    async fn prepare(&self, link: &mut Link<S::Transaction>) -> Result<(), DbErr> {
        let store = &self.shared.store;
        let Some(transaction) = &mut link.transaction else {
            let options = {
                let mut state = self.state.lock();
                state.begun = true;
                state.options
            };
            let begun = store.begin(options).await;
            // The statement that was to run is lost, so nothing else may commit.
            link.transaction = Some(begun.inspect_err(|error| self.fail(error))?);
            return Ok(());
        };
        let abandoned = self.state.lock().abandoned.take();
        if let Some(savepoint) = abandoned {
            let undone = store.savepoint(transaction, SavepointStep::RollBack, savepoint).await;
            undone.inspect_err(|error| self.fail(error))?;
        }
        if link.suspect {
            store.verify(transaction).await?;
            link.suspect = false;
        }
        Ok(())
    }

    fn fail(&self, error: &DbErr) {
        let phase = &mut self.state.lock().phase;
        if matches!(phase, Phase::Open | Phase::Closing { .. }) {
            *phase = Phase::Failed(error.clone());
        }
    }
}

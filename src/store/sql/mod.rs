//! The store for PostgreSQL, MySQL, MariaDB and SQLite.

mod cells;
mod changes;
mod claims;
mod connections;
mod counts;
mod dialect;
mod durability;
pub mod entity;
mod fetch;
mod floor;
mod insert;
mod inspect;
mod leases;
#[cfg(feature = "postgres")]
mod listen;
mod recent;
mod relay;
mod rows;
mod script;
mod write;

use std::{
    collections::BTreeSet,
    fmt,
    sync::{Arc, atomic::AtomicUsize},
};

use axum_outbox_migration::{Tables, Version};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sea_orm::{DatabaseConnection, DbBackend, DbErr};
use tokio::sync::OnceCell;

pub use write::SqlTransaction;

use self::{
    connections::{Caller, Connections},
    dialect::Dialect,
    floor::Floors,
    script::{Results, Script},
};
use super::HasTables;

const DEADLOCK_RETRIES: usize = 10;

/// The outbox's tables in a SeaORM database.
///
/// Transactions come from the application's pool. On a database server the relay opens up to five
/// connections of its own, so that it keeps working while handlers hold the whole pool. The admin
/// API opens up to two more.
pub struct SqlStore {
    db: DatabaseConnection,
    tables: Tables,
    connections: Result<Arc<dyn Connections>, DbErr>,
    dialect: OnceCell<Dialect>,
    floors: Arc<Floors>,
    /// The destinations that a relay has joined through this store.
    joined: Mutex<BTreeSet<Arc<str>>>,
    /// The destinations whose last page was full of small payloads. The next is read as if it
    /// were too. At worst InnoDB then reads a page of large ones in vain, past the fetch's deadline.
    small_backlogs: Mutex<BTreeSet<Arc<str>>>,
    /// The destinations whose last settlement has not been answered, so that its rows may be gone.
    settling: Mutex<BTreeSet<Arc<str>>>,
    /// Rows deleted since a settlement last waited for the disk.
    unflushed: AtomicUsize,
}

impl SqlStore {
    /// A store on these tables. It does no I/O until it is used.
    pub fn new(db: DatabaseConnection, tables: Tables) -> Self {
        Self {
            connections: connections::for_database(&db),
            db,
            tables,
            dialect: OnceCell::new(),
            floors: Arc::default(),
            joined: Mutex::default(),
            settling: Mutex::default(),
            small_backlogs: Mutex::default(),
            unflushed: AtomicUsize::new(0),
        }
    }

    pub(crate) fn backend(&self) -> DbBackend {
        self.db.get_database_backend()
    }

    pub(crate) async fn migrate(&self) -> Result<(), DbErr> {
        self.tables.up(&self.db, Version::LATEST).await
    }

    fn connections(&self) -> Result<&dyn Connections, DbErr> {
        self.connections.as_deref().map_err(DbErr::clone)
    }

    /// Checks the tables and finds their schema, the first time.
    async fn dialect(&self) -> Result<&Dialect, DbErr> {
        match self.dialect.get() {
            Some(dialect) => Ok(dialect),
            None => self.first_dialect().await,
        }
    }

    /// Apart and boxed, or it would enlarge the future and the stack frame of every write.
    #[inline(never)]
    fn first_dialect(&self) -> BoxFuture<'_, Result<&Dialect, DbErr>> {
        Box::pin(self.dialect.get_or_try_init(|| async {
            let tables = self.connections()?.check(&self.tables).await?;
            Ok(Dialect::new(self.backend(), &tables))
        }))
    }

    async fn run(&self, script: Script) -> Result<Results, DbErr> {
        // After a failure or a deadline, the next connection may reach a server with other rows.
        let doubt = scopeguard::guard((), |()| self.floors.lock().reset());
        let results = self.run_as(Caller::Relay, script).await?;
        scopeguard::ScopeGuard::into_inner(doubt);
        Ok(results)
    }

    /// Runs an operator's script, which leaves the relay's connections and floors alone.
    async fn inspect(&self, script: Script) -> Result<Results, DbErr> {
        self.run_as(Caller::Operator, script).await
    }

    async fn run_as(&self, caller: Caller, script: Script) -> Result<Results, DbErr> {
        let (connections, script) = (self.connections()?, script.finish());
        let mut results = connections.run(caller, script.clone()).await;
        // An operator and a relay lock rows in different orders. The victim is rolled back whole.
        for _ in 0..DEADLOCK_RETRIES {
            if !results.as_ref().is_err_and(connections::is_deadlock) {
                break;
            }
            results = connections.run(caller, script.clone()).await;
        }
        results
    }
}

impl HasTables for SqlStore {
    fn change_tables(self, change: impl FnOnce(Tables) -> Tables) -> Self {
        Self::new(self.db, change(self.tables))
    }
}

impl From<DatabaseConnection> for SqlStore {
    fn from(db: DatabaseConnection) -> Self {
        Self::new(db, Tables::new())
    }
}

impl fmt::Debug for SqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlStore").field("tables", &self.tables).finish_non_exhaustive()
    }
}

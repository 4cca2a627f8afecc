//! How each kind of script begins and ends.

use sea_orm::DatabaseBackend::{MySql, Postgres, Sqlite};

use super::Dialect;
use crate::store::sql::script::{Script, Step};

/// PostgreSQL's statistics lag far behind a table that fills and empties within seconds, so the
/// planner is left with the indexes alone. The costs that this adds would set off the JIT.
const POSTGRES_PLANS: &[&str] = &[
    POSTGRES_ISOLATION,
    "SET LOCAL enable_seqscan = off",
    "SET LOCAL enable_bitmapscan = off",
    "SET LOCAL jit = off",
];
const POSTGRES_ISOLATION: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED";
/// A server does not notice that a client has given up while it waits for a lock. Without a limit
/// of its own, each deadline would leave another connection behind.
const POSTGRES_LOCK_LIMIT: &str = "SET LOCAL lock_timeout = 2000";
/// PostgreSQL gathers all rows of a FETCH before it sends the first.
const FETCH_ROWS: usize = 128;
/// No gap locks, which would make inserts wait for the relay, and a limit on waits for locks. A
/// settlement that waits keeps its lease from being renewed, so it must give up well before that ends.
#[cfg(feature = "mysql")]
pub(in crate::store::sql) const MYSQL_SESSION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET SESSION innodb_lock_wait_timeout = 2, lock_wait_timeout = 5";

impl Dialect {
    /// A script with no settings and no promise of atomicity.
    pub(in crate::store::sql) fn plain(&self) -> Script {
        Script::new(&[], None)
    }

    /// A script that reads through indexes. Each statement sees what was committed before it.
    pub(in crate::store::sql) fn reading(&self) -> Script {
        match self.backend {
            Postgres => Script::new(POSTGRES_PLANS, None),
            _ => self.plain(),
        }
    }

    /// A script that reads rows, and may scan the table for them.
    pub(in crate::store::sql) fn scanning(&self) -> Script {
        match self.backend {
            Postgres => Script::new(&[POSTGRES_ISOLATION], None),
            _ => self.plain(),
        }
    }

    /// A script for one small change, with no promise of atomicity.
    pub(in crate::store::sql) fn brief(&self) -> Script {
        match self.backend {
            Postgres => Script::new(&[POSTGRES_ISOLATION, POSTGRES_LOCK_LIMIT], None),
            _ => self.plain(),
        }
    }

    /// A script that is one READ COMMITTED transaction.
    pub(in crate::store::sql) fn transaction(&self) -> Script {
        match self.backend {
            MySql => Script::new(&["START TRANSACTION"], Some("COMMIT")),
            Sqlite => Script::new(&["BEGIN IMMEDIATE"], Some("COMMIT")),
            // PostgreSQL runs the statements of one message in one transaction.
            _ => Script::new(&[POSTGRES_PLANS, &[POSTGRES_LOCK_LIMIT]].concat(), None),
        }
    }

    /// Lets the transaction end before it is on disk, where the database has that choice.
    pub(in crate::store::sql) fn push_lazy_commit(&self, script: &mut Script) {
        if self.backend == Postgres {
            script.push("SET LOCAL synchronous_commit = off");
        }
    }

    /// Adds a query for [`Cells`](super::cells::Cells) to read. As text, PostgreSQL would send
    /// twice as many bytes, and both ends would spend time on converting them.
    pub(in crate::store::sql) fn push_in_binary(&self, script: &mut Script, select: &str) -> Step {
        self.push_in_parts(script, select, 0)
    }

    /// The same for a query of ready rows, of which about `expected` will come.
    pub(in crate::store::sql) fn push_ready_rows(
        &self,
        script: &mut Script,
        select: &str,
        expected: usize,
    ) {
        let first = script.statements();
        self.push_in_parts(script, select, expected.saturating_sub(1) / FETCH_ROWS);
        script.ready_rows = first..script.statements();
    }

    /// Returns the last part, which has all rows that the `early` ones leave.
    fn push_in_parts(&self, script: &mut Script, select: &str, early: usize) -> Step {
        if self.backend != Postgres {
            return script.push(select);
        }
        let cursor = format!("outbox_{}", script.statements());
        script.push(format!("DECLARE {cursor} BINARY NO SCROLL CURSOR FOR {select}"));
        for _ in 0..early {
            script.push(format!("FETCH {FETCH_ROWS} {cursor}"));
        }
        script.push(format!("FETCH ALL {cursor}"))
    }
}

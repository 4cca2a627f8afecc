//! Statements on the messages table, each in the form that keeps its planner to the right index.

use axum_outbox_migration::Table;
use sea_orm::DatabaseBackend::{MySql, Postgres, Sqlite};

use super::Dialect;
use crate::store::State;

/// An index of the messages table.
#[derive(Clone, Copy)]
pub(in crate::store::sql) enum Index {
    Position,
    State,
    Due,
    Held,
}

impl Dialect {
    /// The messages table, to be read through `index`.
    pub(in crate::store::sql) fn messages_by(&self, index: Index) -> String {
        let purpose = match index {
            Index::Position if self.backend == MySql => {
                return format!("{} FORCE INDEX (PRIMARY)", self.messages);
            }
            Index::Position => return self.messages.clone(),
            Index::State => "state",
            Index::Due => "due",
            Index::Held => "held",
        };
        let name = self.tables.index(self.backend, Table::Messages, purpose);
        match self.backend {
            MySql => format!("{} FORCE INDEX ({name})", self.messages),
            Sqlite => format!("{} INDEXED BY {name}", self.messages),
            _ => self.messages.clone(),
        }
    }

    fn rows_of(&self, destination: &str, index: Index) -> String {
        format!("FROM {} WHERE destination = {destination}", self.messages_by(index))
    }

    /// FROM to ORDER BY of a query for a destination's rows in `state`, from position `from` on.
    ///
    /// PostgreSQL takes no index hints. Asking for a range of the column before the position, in
    /// its order, keeps it from walking the primary key past every row in another state.
    pub(in crate::store::sql) fn rows_in(
        &self,
        state: State,
        destination: &str,
        from: &str,
        conditions: &str,
    ) -> String {
        let start = self.rows_of(destination, Index::State);
        match self.backend {
            Postgres => format!(
                "{start} AND (state, id) >= ('{state}', {from}) AND state <= '{state}'{conditions} ORDER BY state, id"
            ),
            _ if from == "0" => format!("{start} AND state = '{state}'{conditions} ORDER BY id"),
            _ => format!("{start} AND state = '{state}' AND id >= {from}{conditions} ORDER BY id"),
        }
    }

    /// The same rows up to position `to`, highest first.
    pub(in crate::store::sql) fn last_rows_in(
        &self,
        state: State,
        destination: &str,
        to: i64,
    ) -> String {
        let start = self.rows_of(destination, Index::State);
        match self.backend {
            Postgres => format!(
                "{start} AND (state, id) <= ('{state}', {to}) AND state >= '{state}' ORDER BY state DESC, id DESC"
            ),
            _ => format!("{start} AND state = '{state}' AND id <= {to} ORDER BY id DESC"),
        }
    }

    /// FROM to ORDER BY of a query for the rows that hold `key`, with the same care.
    pub(in crate::store::sql) fn holders(
        &self,
        destination: &str,
        key: &str,
        conditions: &str,
    ) -> String {
        let from = self.rows_of(destination, Index::Held);
        let key = match self.backend {
            Postgres => format!("BETWEEN {key} AND {key}"),
            _ => format!("= {key}"),
        };
        // By position alone, MySQL would sort all holders of a key that an outer query gives.
        format!("{from} AND held_key {key}{conditions} ORDER BY held_key, id")
    }

    /// FROM to ORDER BY of a query for the rows that fall due within `range`, soonest first.
    pub(in crate::store::sql) fn due_rows(
        &self,
        destination: &str,
        range: &str,
        conditions: &str,
    ) -> String {
        let from = self.rows_of(destination, Index::Due);
        format!("{from} AND due_at {range}{conditions} ORDER BY due_at, id")
    }

    /// The key of the row at hand, as bytes. SQLite keeps the type that another program inserted.
    pub(in crate::store::sql) fn key_bytes(&self) -> &'static str {
        if self.backend == Sqlite { "CAST(message_key AS BLOB)" } else { "message_key" }
    }

    /// The payload of the row at hand, or NULL unless `condition` holds, as is `likely` for all.
    pub(in crate::store::sql) fn payload_if(&self, condition: &str, likely: bool) -> String {
        let table = &self.messages;
        match self.backend {
            // InnoDB reads a column that a query names, used or not. This finds the row again instead.
            MySql if !likely => format!(
                "CASE WHEN {condition} THEN (SELECT p.payload FROM {table} p WHERE p.id = {table}.id) END"
            ),
            _ => format!("CASE WHEN {condition} THEN payload END"),
        }
    }

    /// DELETE up to its WHERE, for rows that are named by position.
    pub(in crate::store::sql) fn delete_messages(&self) -> String {
        match self.backend {
            // A scan would wait for rows that open transactions have inserted.
            MySql => format!("DELETE {} FROM {}", self.messages, self.messages_by(Index::Position)),
            _ => format!("DELETE FROM {}", self.messages),
        }
    }

    /// Sets `assignments` on the messages that `positions`, a query with a LIMIT, selects.
    pub(in crate::store::sql) fn update_selected(
        &self,
        positions: &str,
        assignments: &str,
        condition: &str,
    ) -> String {
        let table = &self.messages;
        match self.backend {
            MySql => format!(
                "UPDATE ({positions}) chosen STRAIGHT_JOIN {} ON {table}.id = chosen.id \
                 SET {assignments} WHERE {condition}",
                self.messages_by(Index::Position)
            ),
            Sqlite => format!(
                "UPDATE {table} SET {assignments} WHERE id IN ({positions}) AND {condition}"
            ),
            _ => format!(
                "UPDATE {table} SET {assignments} WHERE id = ANY(ARRAY({positions})) AND {condition}"
            ),
        }
    }
}

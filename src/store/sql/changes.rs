//! Applies changes to rows, with one statement for each group of like changes.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use sea_orm::DbErr;

use super::{
    SqlStore,
    dialect::{Dialect, Index, in_states, list, unplanned},
    leases,
    script::{Script, Step},
};
use crate::{
    store::{Action, Change, Release, Settlement, State, Update},
    time::millis,
};

/// From 1,000 values on, MariaDB turns a list into a join.
const ROWS_PER_STATEMENT: usize = 999;
/// Values that differ between rows go into a CASE, which is searched from the top for each row.
const ROWS_PER_CASE: usize = 128;
/// This many deletes need not wait for the disk, so that no request's commit queues behind them. A
/// crash of the database can then repeat their messages.
const LAZY_DELETES: usize = 8192;

/// What changes must have in common to share a statement.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kind<'a> {
    Delete,
    Requeue,
    Update {
        state: State,
        due: bool,
        holds_key: Option<bool>,
        /// The last error, if the record of failures changes.
        failures: Option<Option<&'a str>>,
    },
}

impl SqlStore {
    pub(super) async fn apply_settlement(&self, settlement: &Settlement) -> Result<bool, DbErr> {
        let dialect = self.dialect().await?;
        let held = leases::held(dialect, &settlement.lease);
        let number = settlement.number;
        let fence = format!(" AND EXISTS (SELECT 1 {held} AND settled < {number})");
        let mut script = dialect.transaction();
        let lock = script.push(format!("SELECT 1 {held}{}", dialect.for_update()));
        let first_try = self.settling.lock().insert(settlement.lease.destination.clone());
        push_changes(dialect, &mut script, &settlement.changes, &fence, first_try);
        let destination = dialect.text(&settlement.lease.destination);
        for Release { key, count } in &settlement.releases {
            let holders = dialect.holders(&destination, &dialect.bytes(key), "");
            script.push(dialect.update_selected(
                &format!("SELECT id {holders} LIMIT {count}"),
                &format!("due_at = {}", dialect.now),
                &format!("{}{fence}", unplanned("state = 'parked' AND due_at IS NULL")),
            ));
        }
        let only_deletes = settlement.changes.iter().all(|change| change.action == Action::Delete);
        let unflushed = self.unflushed.load(Relaxed) + settlement.changes.len();
        let lazy = only_deletes && settlement.releases.is_empty() && unflushed <= LAZY_DELETES;
        if lazy {
            dialect.push_lazy_commit(&mut script);
        }
        // Each new version of the lease's row slows its readers while an old snapshot keeps it.
        if !only_deletes {
            let own = leases::covering(dialect, &settlement.lease);
            script.push(format!(
                "UPDATE {} SET settled = {number} WHERE {own} AND settled < {number}",
                dialect.leases
            ));
        }
        let applied = !self.run(script).await?.rows(lock).is_empty();
        self.settling.lock().remove(&settlement.lease.destination);
        // The log is flushed in order, so a commit that waits covers those before it.
        self.unflushed.store(if lazy { unflushed } else { 0 }, Relaxed);
        let holds = |change: &Change| matches!(&change.action, Action::Update(update) if update.holds_key == Some(true));
        if settlement.changes.iter().any(holds) {
            // Only a scan can tell which rows wait for those keys.
            self.floors.lock().recent.restart();
        }
        Ok(applied)
    }

    pub(super) async fn apply_amendments(&self, changes: &[Change]) -> Result<u64, DbErr> {
        let dialect = self.dialect().await?;
        let mut script = dialect.transaction();
        script.push(format!("UPDATE {} SET amendments = amendments + 1", dialect.destinations));
        let steps = push_changes(dialect, &mut script, changes, "", false);
        let results = self.inspect(script).await?;
        Ok(steps.into_iter().map(|step| results.affected(step)).sum())
    }
}

/// Returns the steps whose counts add up to the number of changes that matched.
fn push_changes(
    dialect: &Dialect,
    script: &mut Script,
    changes: &[Change],
    fence: &str,
    all_there: bool,
) -> Vec<Step> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for change in changes {
        groups.entry((kind(&change.action), change.from)).or_default().push(change);
    }
    let mut steps = Vec::new();
    for ((kind, from), mut group) in groups {
        // Rows that lie close together are found sooner.
        group.sort_unstable_by_key(|change| change.position);
        let size = match kind {
            // One statement, so that the new positions follow the due times throughout.
            Kind::Requeue => group.len(),
            Kind::Update { failures: Some(_), .. } => ROWS_PER_CASE,
            _ => ROWS_PER_STATEMENT,
        };
        for chunk in group.chunks(size) {
            let condition = format!("{}{fence}", matching(dialect, chunk, from, all_there));
            if kind == Kind::Requeue {
                let columns = "destination, partition_id, message_id, topic, message_key, \
                               created_at, size, properties, payload";
                script.push(format!(
                    "INSERT INTO {} ({columns}, queued_at) SELECT {columns}, {} FROM {} \
                     WHERE {condition} ORDER BY due_at, id",
                    dialect.messages,
                    dialect.now,
                    dialect.messages_by(Index::Position)
                ));
            }
            let verb = match &chunk[0].action {
                Action::Delete | Action::Requeue => dialect.delete_messages(),
                Action::Update(update) => format!(
                    "UPDATE {} SET {}",
                    dialect.messages_by(Index::Position),
                    assignments(dialect, update, chunk)
                ),
            };
            steps.push(script.push(format!("{verb} WHERE {condition}")));
        }
    }
    steps
}

fn kind(action: &Action) -> Kind<'_> {
    match action {
        Action::Delete => Kind::Delete,
        Action::Requeue => Kind::Requeue,
        Action::Update(update) => Kind::Update {
            state: update.state,
            due: update.due_in.is_some(),
            holds_key: update.holds_key,
            failures: update.failures.as_ref().map(|failures| failures.last_error.as_deref()),
        },
    }
}

fn matching(dialect: &Dialect, changes: &[&Change], from: &[State], all_there: bool) -> String {
    let positions = Vec::from_iter(changes.iter().map(|change| change.position));
    let positions = dialect.at(&positions, all_there);
    let ids = dialect.among_texts("message_id", changes.iter().map(|change| &*change.message_id));
    format!("{positions} AND {}", unplanned(&format!("{ids} AND {}", in_states(from))))
}

/// The SET list for `changes`, which are of the same kind as `first`.
fn assignments(dialect: &Dialect, first: &Update, changes: &[&Change]) -> String {
    let per_row = |value: fn(&Update) -> Option<i64>| {
        let values = changes.iter().filter_map(|change| match &change.action {
            Action::Update(update) => Some((change.position, value(update)?)),
            _ => None,
        });
        let shared = value(first)?;
        let differing = values.filter(|(_, value)| *value != shared);
        let cases: String =
            differing.map(|(id, value)| format!(" WHEN {id} THEN {value}")).collect();
        Some(if cases.is_empty() {
            shared.to_string()
        } else {
            format!("CASE id{cases} ELSE {shared} END")
        })
    };
    let due = per_row(|update| update.due_in.map(millis));
    let due = due.map_or("NULL".into(), |wait| format!("{} + {wait}", dialect.now));
    let failures =
        per_row(|update| Some(update.failures.as_ref()?.count.min(i32::MAX as u32).into()));
    let retried = per_row(|update| Some(millis(update.failures.as_ref()?.retried_for)));
    let error = first.failures.as_ref().map(|failures| {
        failures.last_error.as_ref().map_or("NULL".into(), |error| dialect.text(error))
    });
    let columns = [
        ("state", Some(format!("'{}'", first.state))),
        ("due_at", Some(due)),
        (
            "held_key",
            first.holds_key.map(|held| if held { dialect.key_bytes() } else { "NULL" }.into()),
        ),
        ("failures", failures),
        ("retried_ms", retried),
        ("last_error", error),
    ];
    list(columns.into_iter().filter_map(|(column, value)| Some(format!("{column} = {}", value?))))
}

//! Reads a page for the relay: one round trip, and a second for what is rare.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use sea_orm::{DbBackend, DbErr};

use super::{
    SqlStore,
    cells::Cells,
    dialect::{Dialect, Index, in_states},
    floor::Found,
    leases,
    rows::{self, ReadRow},
};
use crate::{
    store::{Fetch, Page, Partitions, State},
    time::{from_millis, millis},
};

impl SqlStore {
    pub(super) async fn fetch_page(&self, fetch: &Fetch) -> Result<Option<Page>, DbErr> {
        let dialect @ Dialect { now, .. } = self.dialect().await?;
        let has_floor = dialect.backend == DbBackend::Postgres && fetch.ready > 0;
        if has_floor && let Some(page) = self.floors.lock().recall(fetch) {
            return Ok(Some(page));
        }
        let Fetch { lease, known, .. } = fetch;
        let destination = dialect.text(&lease.destination);
        let leased = leases::in_partitions(lease.partitions);
        let wanted = |from: i64| {
            format!(
                "{leased}{}",
                dialect.except(&known[known.partition_point(|&position| position < from)..])
            )
        };
        // Payloads come along only if a full page of them would fit.
        let small = format!("size <= {}", fetch.bytes / fetch.ready.max(fetch.due).max(1));

        let mut script = dialect.reading();
        let due = (fetch.due > 0).then(|| {
            let soon = format!("BETWEEN {now} + 1 AND {now} + {}", millis(Fetch::LOOK_AHEAD));
            let next = dialect.due_rows(&destination, &soon, &leased);
            let next = script.push(format!("SELECT due_at - {now} {next} LIMIT 1"));
            let sendable = in_states(State::PENDING);
            let columns = rows::columns(dialect, &format!("{small} AND {sendable}"));
            let due = dialect.due_rows(&destination, &format!("<= {now}"), &wanted(0));
            let select = format!("SELECT {columns} {due} LIMIT {}", fetch.due);
            (next, dialect.push_in_binary(&mut script, &select))
        });
        let scan = has_floor.then(|| self.floors.lock().begin_scan(dialect, &mut script, fetch));
        let floor = scan.as_ref().map_or(0, |scan| scan.start);
        if fetch.ready > 0 {
            let ready =
                dialect.rows_in(State::Ready, &destination, &floor.to_string(), &wanted(floor));
            let all_small = self.small_backlogs.lock().remove(&lease.destination)
                && lease.partitions == Partitions::ALL;
            let columns = rows::ready_columns(&dialect.payload_if(&small, all_small));
            let select = format!("SELECT {columns} {ready} LIMIT {}", fetch.ready);
            let behind = scan.as_ref().is_some_and(|scan| scan.behind);
            dialect.push_ready_rows(&mut script, &select, if behind { fetch.ready } else { 0 });
        }
        // Last, so that a lease that is found was held all along.
        let fence = script.push(format!(
            "SELECT (SELECT id FROM {} WHERE destination = {destination} AND held_key IS NOT NULL \
             ORDER BY held_key LIMIT 1) {}",
            dialect.messages_by(Index::Held),
            leases::held(dialect, lease)
        ));
        let mut results = self.run(script).await?;
        if results.rows(fence).is_empty() {
            return Ok(None);
        }

        let mut rows = std::mem::take(&mut results.ready_rows);
        let more_ready = fetch.ready > 0 && cut(&mut rows, fetch.ready, fetch.bytes);
        if more_ready && rows.iter().all(|read| read.has_payload) {
            self.small_backlogs.lock().insert(lease.destination.clone());
        }
        let mut page = Page { more_ready, ..Page::default() };
        let keys_held = results.value::<i64>(fence)?.is_some();
        if let Some(scan) = scan {
            let (ready, found) =
                (rows.iter().map(|read| &read.row), Found { more: page.more_ready, keys_held });
            self.floors.lock().end_scan(scan, &results, fetch, ready, found)?;
        }
        if let Some((next, due)) = due {
            let mut due = results.rows(due).iter().map(rows::read).collect::<Result<_, _>>()?;
            page.due_in = if cut(&mut due, fetch.due, fetch.bytes) {
                Some(Duration::ZERO)
            } else {
                results.value(next)?.map(from_millis)
            };
            rows.extend(due);
        }
        drop(results);
        if !rows.is_empty() && !self.complete(dialect, fetch, &mut rows, keys_held).await? {
            return Ok(None);
        }
        page.rows = rows.into_iter().map(|read| read.row).collect();
        Ok(Some(page))
    }

    /// Adds large payloads, marks blocked rows, and makes sure that the rows are durable.
    /// Returns whether the lease is still held.
    async fn complete(
        &self,
        dialect: &Dialect,
        fetch: &Fetch,
        rows: &mut Vec<ReadRow>,
        keys_held: bool,
    ) -> Result<bool, DbErr> {
        let position = |read: &ReadRow| read.row.message.position;
        let lacks_payload =
            |read: &ReadRow| !read.has_payload && State::PENDING.contains(&read.row.state);
        let large: Vec<_> = rows.iter().filter(|read| lacks_payload(read)).map(position).collect();
        let keyed = rows.iter().filter(|_| keys_held);
        let keys: BTreeSet<_> = keyed.filter_map(|read| read.row.message.key.as_ref()).collect();
        if large.is_empty() && keys.is_empty() && !dialect.shows_commits_early() {
            return Ok(true);
        }

        let mut script = dialect.reading();
        let payloads = (!large.is_empty()).then(|| {
            let table = dialect.messages_by(Index::Position);
            let select =
                format!("SELECT id, payload FROM {table} WHERE {}", dialect.among("id", large));
            dialect.push_in_binary(&mut script, &select)
        });
        let blockers = (!keys.is_empty()).then(|| {
            let held_in_page = rows.iter().filter(|read| read.row.holds_key).map(position);
            let seen: Vec<_> = fetch.known.iter().copied().chain(held_in_page).collect();
            let destination = dialect.text(&fetch.lease.destination);
            let keys = dialect.rows_of_bytes(keys);
            let holders = dialect.holders(&destination, "wanted.column1", &dialect.except(&seen));
            let select =
                format!("SELECT wanted.column1, (SELECT id {holders} LIMIT 1) FROM {keys} wanted");
            dialect.push_in_binary(&mut script, &select)
        });
        if dialect.shows_commits_early() {
            // The log is flushed in order, so this commit makes every earlier one durable.
            script.push(format!(
                "UPDATE {} SET expires_at = expires_at ^ 1 WHERE {}",
                dialect.leases,
                leases::identity(dialect, &fetch.lease)
            ));
        }
        let fence = script.push(format!("SELECT 1 {}", leases::held(dialect, &fetch.lease)));
        let results = self.run(script).await?;

        if let Some(step) = payloads {
            let payload = |row| Ok((Cells(row).number(0)?, Cells(row).bytes(1)?));
            let payloads = results.rows(step).iter().map(payload);
            let mut payloads = payloads.collect::<Result<HashMap<_, _>, DbErr>>()?;
            // A row without one has been discarded meanwhile.
            rows.retain_mut(|read| {
                let payload = payloads.remove(&Some(position(read))).flatten();
                let set =
                    |bytes: Vec<u8>| Arc::make_mut(&mut read.row.message).payload = bytes.into();
                payload.map(set).is_some() || !lacks_payload(read)
            });
        }
        if let Some(step) = blockers {
            let blocker =
                |row| Ok((Cells(row).bytes(0)?.unwrap_or_default(), Cells(row).number(1)?));
            let blockers = results
                .rows(step)
                .iter()
                .map(blocker)
                .collect::<Result<HashMap<_, Option<i64>>, DbErr>>()?;
            for ReadRow { row, .. } in rows {
                let blocker =
                    row.message.key.as_ref().and_then(|key| *blockers.get(key.as_bytes())?);
                row.blocked = blocker.is_some_and(|blocker| blocker < row.message.position);
            }
        }
        Ok(!results.rows(fence).is_empty())
    }
}

/// Keeps rows until their sizes add up to `bytes`, and says whether a limit was reached.
fn cut(rows: &mut Vec<ReadRow>, limit: usize, bytes: usize) -> bool {
    let (mut size, found) = (0, rows.len());
    rows.retain(|read| {
        size += read.size;
        size - read.size < bytes
    });
    found == limit || rows.len() < found
}

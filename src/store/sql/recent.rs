//! The rows that this process has just committed on PostgreSQL, so that a fetch need not read them
//! back.
//!
//! They can stand in for a scan only while their positions form a *run* without gaps that starts
//! at or below the floor: then nobody else has written a row that must go first. Any doubt
//! restarts the run, and scans take over until the floor has reached the new one.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
};

use rustc_hash::FxHashSet;

use crate::store::{Fetch, NewRow, Page, Row};

const MOST_ROWS: usize = 4096;
const MOST_BYTES: usize = 8 << 20;
/// Replies to concurrent inserts come in any order. A gap with more than this beyond it is another
/// writer's.
const MOST_AHEAD: usize = 32;

#[derive(Default)]
pub(super) struct Recent {
    /// Whether a relay has asked for them since they last overflowed.
    wanted: bool,
    run: u64,
    positions: Option<RangeInclusive<i64>>,
    /// Positions of ours beyond a gap.
    ahead: BTreeSet<i64>,
    /// Those that the relay has not had.
    rows: BTreeMap<i64, Entry>,
    bytes: usize,
}

struct Entry {
    row: NewRow,
    created_at_ms: i64,
    committed: bool,
}

impl Recent {
    pub(super) fn run(&self) -> u64 {
        self.run
    }

    pub(super) fn positions(&self) -> Option<RangeInclusive<i64>> {
        self.positions.clone()
    }

    pub(super) fn keep(&mut self) {
        self.wanted = true;
    }

    pub(super) fn restart(&mut self) {
        *self = Self { wanted: self.wanted, run: self.run + 1, ..Self::default() };
    }

    /// Whether to note these rows. If not, their positions will be a gap.
    pub(super) fn has_room(&mut self, rows: &[NewRow]) -> bool {
        let bytes = || self.bytes + rows.iter().map(|row| row.message.size()).sum::<usize>();
        if self.wanted && (self.rows.len() + rows.len() > MOST_ROWS || bytes() > MOST_BYTES) {
            self.wanted = false;
            self.restart();
        }
        self.wanted
    }

    /// Notes a row between its insert and its commit.
    pub(super) fn inserted(&mut self, position: i64, created_at_ms: i64, row: &NewRow) {
        if self.ahead.len() > MOST_AHEAD {
            self.restart();
        }
        let run = self.positions.clone().unwrap_or(position..=position - 1);
        if position < *run.start() {
            return;
        }
        self.ahead.insert(position);
        let mut end = *run.end();
        while self.ahead.remove(&(end + 1)) {
            end += 1;
        }
        self.positions = Some(*run.start()..=end);
        if row.delay.is_none() {
            self.bytes += row.message.size();
            self.rows.insert(position, Entry { row: row.clone(), created_at_ms, committed: false });
        }
    }

    pub(super) fn committed(&mut self, positions: &[i64]) {
        for position in positions {
            self.rows.entry(*position).and_modify(|entry| entry.committed = true);
        }
    }

    pub(super) fn remove(&mut self, position: i64) -> Option<(NewRow, i64)> {
        let Entry { row, created_at_ms, .. } = self.rows.remove(&position)?;
        self.bytes -= row.message.size();
        Some((row, created_at_ms))
    }

    /// The committed rows from `floor` on, and the new floor. With none to give, it leaves the
    /// fetch to a scan, which also finds what others have written after the run.
    pub(super) fn take(&mut self, fetch: &Fetch, floor: i64) -> Option<(Page, i64)> {
        let run = self.positions().filter(|run| *run.start() <= floor)?;
        let (mut taken, mut bytes, mut next) = (Vec::new(), 0, run.end() + 1);
        // A row whose commit is not confirmed yet may be committed, so its key waits for it.
        let mut waiting = FxHashSet::default();
        let own =
            self.rows.iter().filter(|(_, entry)| entry.row.destination == fetch.lease.destination);
        for (&position, Entry { row, committed, .. }) in own {
            let key = row.message.key.as_deref();
            if !committed || key.is_some_and(|key| waiting.contains(key)) {
                waiting.extend(key);
                next = next.min(position);
            } else if position > *run.end() || taken.len() == fetch.ready || bytes >= fetch.bytes {
                return None;
            } else {
                taken.push(position);
                bytes += row.message.size();
            }
        }
        let row = |position| {
            let (NewRow { partition, mut message, .. }, now) = self.remove(position)?;
            let stored = Arc::make_mut(&mut message);
            (stored.position, stored.created_at_ms, stored.queued_at_ms) = (position, now, now);
            Some(Row::ready(message, partition))
        };
        let rows: Vec<_> = taken.into_iter().filter_map(row).collect();
        (!rows.is_empty()).then(|| (Page { rows, ..Page::default() }, next.max(floor)))
    }
}

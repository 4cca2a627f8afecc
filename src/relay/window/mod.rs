//! The rows that a relay has in memory, and the order in which they may go. No I/O.
//!
//! The one rule: a row is sent only when every lower row of its key is finished. Three facts
//! keep it, and keep every key moving:
//!
//! - Ready rows are fetched lowest first, so a key's lower ready rows are already here.
//! - A key's *held* rows (parked, retrying, dead) come before its ready ones. So whenever one row
//!   of a key becomes held, those of its rows that stay here become held in the same settlement.
//! - The lowest held row of a key is due, will fall due, or is dead. So every settlement that
//!   parks a row, or removes the last held one that is here, also releases the key.

mod by_position;
mod decisions;
mod tally;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use rustc_hash::FxHashMap;

use self::{by_position::ByPosition, decisions::Holds, tally::Tally};
use crate::{
    StoredMessage,
    store::{Action, Change, Partitions, Row, State, Update},
};

pub(super) const WINDOW_ROWS: usize = 8192;
pub(super) const WINDOW_BYTES: usize = 32 << 20;

type Key = Arc<str>;

pub(super) struct Slot {
    pub(super) message: Arc<StoredMessage>,
    pub(super) retried_for: Duration,
    pub(super) unreadable: Option<String>,
    /// Whether an operator may have changed the row since it was fetched.
    pub(super) stale: bool,
    /// Set if the row takes part in its key's order.
    key: Option<Key>,
    partition: u8,
    size: usize,
    held: bool,
    /// Known from the message too, but that is seldom in the cache.
    has_failed: bool,
    was_due: bool,
}

/// The rows of one key.
#[derive(Default)]
struct Line {
    /// In ascending order.
    waiting: VecDeque<i64>,
    sending: Option<i64>,
    /// Rows that are going back to the store as held. No higher row may be sent.
    evicted: BTreeSet<i64>,
}

/// A hint that something can be sent. It may be out of date by the time it is taken.
enum Turn {
    Key(Key),
    Row(i64),
}

#[derive(Default)]
pub(super) struct Window {
    slots: ByPosition<Slot>,
    lines: FxHashMap<Key, Line>,
    first_tries: VecDeque<Turn>,
    retries: VecDeque<Turn>,
    served: Partitions,
    rows_by_partition: Tally,
    bytes: usize,
    due_rows: usize,
    sending: usize,
    sending_retries: usize,
    changes: Vec<Change>,
    holds: BTreeMap<Key, Holds>,
    urgent: bool,
}

impl Slot {
    pub(super) fn is_ordered(&self) -> bool {
        self.key.is_some()
    }
}

impl Line {
    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.sending.is_none() && self.evicted.is_empty()
    }
}

impl Window {
    pub(super) fn rows(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many of the rows were fetched as due, not as ready.
    pub(super) fn due_rows(&self) -> usize {
        self.due_rows
    }

    pub(super) fn sending(&self) -> usize {
        self.sending
    }

    pub(super) fn unsettled(&self) -> usize {
        self.changes.len()
    }

    /// Whether a key is waiting for the next settlement.
    pub(super) fn is_urgent(&self) -> bool {
        self.urgent
    }

    pub(super) fn has_turns(&self) -> bool {
        !self.first_tries.is_empty() || !self.retries.is_empty()
    }

    pub(super) fn partitions(&self) -> Partitions {
        self.rows_by_partition.occupied()
    }

    pub(super) fn known(&self) -> Vec<i64> {
        let mut known: Vec<_> = self.slots.keys().copied().collect();
        known.sort_unstable();
        known
    }

    pub(super) fn slot(&self, position: i64) -> &Slot {
        &self.slots[&position]
    }

    /// Takes in fetched rows of the partitions that are served.
    pub(super) fn admit(&mut self, mut rows: Vec<Row>) {
        rows.sort_by_key(|row| row.message.position);
        for row in rows {
            if !self.slots.contains_key(&row.message.position) {
                self.admit_row(row);
            }
        }
    }

    fn admit_row(&mut self, row: Row) {
        let Row { message, partition, state, holds_key: held, blocked, retried_for, unreadable } =
            row;
        let position = message.position;
        let key = message.key.as_deref().filter(|_| held || state == State::Ready);
        let key = key.map(|key| {
            self.lines.get_key_value(key).map_or_else(|| key.into(), |(key, _)| key.clone())
        });
        let (size, was_due) = (message.size(), state != State::Ready);
        self.bytes += size;
        self.due_rows += usize::from(was_due);
        self.rows_by_partition.add(partition);
        let slot = Slot {
            has_failed: message.failures > 0,
            message,
            retried_for,
            unreadable,
            stale: false,
            key: key.clone(),
            partition,
            size,
            held,
            was_due,
        };
        self.slots.insert(position, slot);

        match (state, key) {
            (State::Delayed, _) => self.decide(position, &[State::Delayed], Action::Requeue),
            (State::Delivered, _) => self.decide(position, &[State::Delivered], Action::Delete),
            (State::Discarded, _) => self.decide(position, &[State::Discarded], Action::Delete),
            // Only a change by hand makes a dead row due.
            (State::Dead, _) => {
                let update = Update { state, due_in: None, holds_key: None, failures: None };
                self.decide(position, &[State::Dead], Action::Update(update));
            }
            (_, None) => self.offer(Turn::Row(position), position),
            (_, Some(key)) => {
                let line = self.lines.entry(key.clone()).or_default();
                if blocked || line.evicted.first().is_some_and(|&lowest| lowest < position) {
                    return self.park(position);
                }
                // A row that committed late may belong before those that are here.
                line.waiting
                    .insert(line.waiting.partition_point(|&other| other < position), position);
                if line.waiting.len() == 1 && line.sending.is_none() {
                    self.offer(Turn::Key(key), position);
                }
            }
        }
    }

    fn offer(&mut self, turn: Turn, position: i64) {
        let turns = if self.slots[&position].has_failed {
            &mut self.retries
        } else {
            &mut self.first_tries
        };
        turns.push_back(turn);
    }

    /// Takes a row that may be sent. Retries get at most half of `capacity`, so that slow
    /// failures leave room for other keys.
    pub(super) fn next(&mut self, capacity: usize) -> Option<&Slot> {
        while self.sending < capacity {
            let may_retry = self.sending_retries < capacity.div_ceil(2);
            let turn = self
                .retries
                .pop_front_if(|_| may_retry)
                .or_else(|| self.first_tries.pop_front())?;
            let position = match turn {
                Turn::Row(position) => Some(position),
                Turn::Key(key) => {
                    self.lines.get_mut(&key).filter(|line| line.sending.is_none()).and_then(
                        |line| {
                            line.sending = line.waiting.pop_front();
                            line.sending
                        },
                    )
                }
            };
            if let Some(position) = position {
                let slot = &self.slots[&position];
                self.sending += 1;
                self.sending_retries += usize::from(slot.has_failed);
                return Some(slot);
            }
        }
        None
    }

    /// Ends a row's flight, and returns its key.
    fn land(&mut self, position: i64) -> Option<Key> {
        let slot = &self.slots[&position];
        self.sending -= 1;
        self.sending_retries -= usize::from(slot.has_failed);
        let key = slot.key.clone()?;
        self.lines.get_mut(&key)?.sending = None;
        Some(key)
    }

    /// Records what becomes of a row that was in flight. If `action` makes it hold its key, the
    /// key's other rows are parked. Otherwise the next may go.
    pub(super) fn conclude(&mut self, position: i64, from: &'static [State], action: Action) {
        let holds = matches!(&action, Action::Update(update) if update.holds_key == Some(true));
        let key = self.land(position);
        self.decide(position, from, action);
        let Some(key) = key else { return };
        if holds {
            self.holds.entry(key.clone()).or_default().failed = true;
            let line = self.lines.entry(key).or_default();
            line.evicted.insert(position);
            for follower in std::mem::take(&mut line.waiting) {
                self.park(follower);
            }
        } else {
            self.advance(key);
        }
    }

    pub(super) fn mark_stale(&mut self) {
        self.slots.values_mut().for_each(|slot| slot.stale = true);
    }

    /// Puts a row that was in flight back as it was.
    pub(super) fn put_back(&mut self, position: i64) {
        let key = self.land(position);
        if !self.served.contains(self.slots[&position].partition) {
            return self.give_up(position);
        }
        let Some(key) = key else { return self.offer(Turn::Row(position), position) };
        let waiting = &mut self.lines.entry(key.clone()).or_default().waiting;
        waiting.insert(waiting.partition_point(|&other| other < position), position);
        self.advance(key);
    }

    fn advance(&mut self, key: Key) {
        let Some(line) = self.lines.get(&key) else { return };
        if let Some(&next) = line.waiting.front() {
            self.offer(Turn::Key(key), next);
        } else if line.is_empty() {
            self.lines.remove(&key);
        }
    }

    /// Lets go of the waiting rows outside `served`. Those in flight are seen through.
    pub(super) fn serve(&mut self, served: Partitions) {
        if served.covers(std::mem::replace(&mut self.served, served)) {
            return;
        }
        let mut lost = Vec::new();
        let mut keep = |position: i64| {
            let kept = served.contains(self.slots[&position].partition);
            lost.extend((!kept).then_some(position));
            kept
        };
        for line in self.lines.values_mut() {
            line.waiting.retain(|&position| keep(position));
        }
        for turns in [&mut self.first_tries, &mut self.retries] {
            turns.retain(|turn| !matches!(turn, Turn::Row(position) if !keep(*position)));
        }
        for position in lost {
            self.give_up(position);
        }
    }

    /// Drops a row from memory, so that a fetch can return it again.
    pub(super) fn forget(&mut self, position: i64) {
        let Some(slot) = self.slots.remove(&position) else { return };
        self.bytes -= slot.size;
        self.due_rows -= usize::from(slot.was_due);
        self.rows_by_partition.remove(slot.partition);
        if let Some(key) = slot.key
            && let Some(line) = self.lines.get_mut(&key)
        {
            line.evicted.remove(&position);
            if line.is_empty() {
                self.lines.remove(&key);
            }
        }
    }
}

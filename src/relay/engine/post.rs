//! The calls of one lane.

use std::sync::Arc;

use sea_orm::DbErr;
use tokio::time::Instant;

use super::tasks::{Event, LaneEvent, Tasks};
use crate::{
    Destination,
    relay::{
        calls::{self, ROWS_DEADLINE, within},
        lane::Lane,
        report::Reporter,
        wake::DestinationSignal,
    },
    store::RelayStore,
    transport::{Limits, Transport},
};

/// A lane, with what it needs to do I/O. A lost lease replaces the whole of it.
pub(super) struct Post {
    pub(super) lane: Lane,
    pub(super) destination: Destination,
    pub(super) transport: Arc<dyn Transport>,
    pub(super) limits: Limits,
    pub(super) signal: Arc<DestinationSignal>,
    pub(super) report: Reporter,
    pub(super) tasks: Tasks,
    pub(super) fetch_error: Option<DbErr>,
    pub(super) settle_error: Option<DbErr>,
}

impl Post {
    pub(super) fn start_calls(
        &mut self,
        index: usize,
        store: &Arc<dyn RelayStore>,
        may_work: bool,
        now: Instant,
    ) {
        let epoch = self.lane.tenure().epoch();
        let tag = move |event| Event::Lane { index, epoch, event };
        while may_work && let Some(batch) = self.lane.next_batch(now) {
            let (transport, deadline, events) =
                (self.transport.clone(), self.limits.deadline, self.tasks.events.clone());
            let destination = self.destination.name.clone();
            self.tasks.spawn(async move {
                let report = |outcomes| drop(events.send(tag(LaneEvent::Outcomes(outcomes))));
                calls::send(&*transport, &destination, batch, deadline, report).await;
                None
            });
        }
        while let Some(fallback) = self.destination.policy.fallback.clone()
            && let Some(failed) = self.lane.next_fallback()
        {
            self.tasks.spawn(async move {
                let position = failed.message.position;
                Some(tag(LaneEvent::FallbackEnded(
                    position,
                    calls::fall_back(&fallback, failed).await,
                )))
            });
        }
        if may_work && let Some(fetch) = self.lane.next_fetch(now, || self.signal.take_commits()) {
            let store = store.clone();
            // A store that has the rows in memory answers at once.
            self.tasks.begin(async move {
                let page = within(ROWS_DEADLINE, store.fetch(&fetch)).await;
                Some(tag(LaneEvent::Fetched(fetch.lease.partitions, page)))
            });
        }
        if let Some(settlement) = self.lane.next_settlement(now) {
            let store = store.clone();
            self.tasks.begin(async move {
                Some(tag(LaneEvent::Settled(
                    within(ROWS_DEADLINE, store.settle(&settlement)).await,
                )))
            });
        }
    }

    /// Counts the calls under way as part of an outage, or their own deadlines would start another.
    pub(super) fn doubt_calls(&mut self, error: &DbErr) {
        let (fetching, settling) = self.lane.calls();
        for (running, slot) in
            [(fetching, &mut self.fetch_error), (settling, &mut self.settle_error)]
        {
            if running {
                slot.get_or_insert_with(|| error.clone());
            }
        }
    }

    /// Returns whether the lease still stands.
    pub(super) fn take_in(&mut self, event: LaneEvent, now: Instant) -> bool {
        match event {
            LaneEvent::Fetched(partitions, Ok(None)) if self.lane.still_serves(partitions) => {
                return false;
            }
            LaneEvent::Settled(Ok(false)) => return false,
            LaneEvent::Fetched(_, page) => {
                self.fetch_error = page.as_ref().err().cloned();
                self.lane.fetched(page.ok().flatten(), now);
            }
            LaneEvent::Settled(result) => {
                self.settle_error = result.err();
                match self.settle_error {
                    None => self.lane.settled(now),
                    Some(_) => self.lane.settle_failed(now),
                }
            }
            LaneEvent::Outcomes(outcomes) => {
                for (position, outcome) in outcomes {
                    self.lane.outcome(position, outcome, now);
                }
            }
            LaneEvent::FallbackEnded(position, result) => {
                self.lane.fallback_ended(position, result, now)
            }
        }
        true
    }
}

//! When decisions go to the store, and what follows once they have.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Lane, STORE_RETRY};
use crate::{
    relay::window::WINDOW_BYTES,
    store::{Action, Settlement, State},
    time::FOREVER,
};

/// Delivered rows are settled together, once there are this many or the first has waited this long.
const SETTLE_ROWS: usize = 1024;
const SETTLE_AFTER: Duration = Duration::from_millis(500);

/// A settlement from when it is decided until the store has applied it.
pub(super) struct Settling {
    settlement: Arc<Settlement>,
    done: Vec<i64>,
    /// Set after a failure.
    pub(super) retry_at: Option<Instant>,
}

impl Lane {
    /// Makes the next settlement go out without waiting for company.
    pub(in crate::relay) fn hurry(&mut self, now: Instant) {
        if self.window.unsettled() > 0 && self.window.sending() == 0 {
            self.settle_at = Some(now);
        }
    }

    pub(in crate::relay) fn next_settlement(&mut self, now: Instant) -> Option<Arc<Settlement>> {
        if self.window.unsettled() > 0 {
            self.settle_at.get_or_insert(now + SETTLE_AFTER);
        }
        if let Some(settling) = &mut self.settling {
            return settling.retry_at.take_if(|at| *at <= now).map(|_| settling.settlement.clone());
        }
        let unsettled = self.window.unsettled();
        let pressed = self.window.is_urgent()
            || unsettled >= SETTLE_ROWS
            || self.window.bytes() >= WINDOW_BYTES / 2
            || (!self.has_room() && unsettled >= SETTLE_ROWS / 2)
            || !self.served.covers(self.window.partitions());
        self.settle_at.take_if(|at| pressed || *at <= now)?;
        let decisions = self.window.take_decisions();
        self.settlements += 1;
        let settlement = Arc::new(Settlement {
            number: self.settlements,
            lease: self.tenure.lease(decisions.partitions),
            changes: decisions.changes,
            releases: decisions.releases,
        });
        self.settling =
            Some(Settling { settlement: settlement.clone(), done: decisions.done, retry_at: None });
        Some(settlement)
    }

    pub(in crate::relay) fn settle_failed(&mut self, now: Instant) {
        if let Some(settling) = &mut self.settling {
            settling.retry_at = Some(now + STORE_RETRY);
        }
    }

    pub(in crate::relay) fn settled(&mut self, now: Instant) {
        let Some(Settling { settlement, done, .. }) = self.settling.take() else { return };
        if !settlement.releases.is_empty() {
            self.pace.expect_due(now);
        }
        for change in &settlement.changes {
            match &change.action {
                Action::Requeue => self.pace.expect_ready(now),
                Action::Update(update) if update.state == State::Retrying => {
                    self.pace.expect_due(now + update.due_in.unwrap_or_default().min(FOREVER));
                }
                _ => {}
            }
        }
        match &mut self.fetching {
            Some(fetching) => fetching.settled.extend(done),
            None => done.into_iter().for_each(|position| self.window.forget(position)),
        }
    }
}

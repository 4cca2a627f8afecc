//! Tells logs, metrics and the health check what the relay does.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, info, warn};

use super::verdict::error_text;
use crate::{
    DeliveryError, StoredMessage,
    telemetry::{self, Meters},
};

/// Each kind of trouble is logged once in this time for a destination, and otherwise at debug level.
const LOG_EVERY: Duration = Duration::from_secs(10);

/// The state of this instance's relay, from memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// Whether the relay has started, and has neither stopped nor died.
    pub running: bool,
    /// How often the relay's task has died and been started again.
    pub restarts: u64,
    /// Why the database cannot be used, while it cannot.
    pub database_error: Option<String>,
    /// The destinations that have rows but no running relay on any instance, as of the last minute.
    pub unserved: Vec<String>,
    /// The destinations that this instance relays, by name.
    pub destinations: BTreeMap<String, DestinationHealth>,
}

/// The state of one destination on this instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DestinationHealth {
    /// How many of its 64 partitions this instance serves.
    pub partitions: usize,
    /// Whether the first attempt to reach it has yet to end.
    pub connecting: bool,
    /// Why it is unavailable, while it is.
    pub error: Option<String>,
}

impl Health {
    /// Whether the relay runs and reaches its database: the answer for a readiness probe.
    ///
    /// A broker that is away does not count, since requests go on without it. An instance that
    /// relays nothing does not check its database.
    pub fn is_ready(&self) -> bool {
        self.running && self.database_error.is_none()
    }

    /// Whether, besides, every destination has been reached and is available.
    pub fn is_delivering(&self) -> bool {
        let available = |health: &DestinationHealth| !health.connecting && health.error.is_none();
        self.is_ready() && self.destinations.values().all(available)
    }
}

/// What a relay shares with those who watch it.
#[derive(Default)]
pub(super) struct Status {
    pub(super) health: Mutex<Health>,
    pub(super) fetched: AtomicU64,
    pub(super) finished: AtomicU64,
    pub(super) failed: AtomicU64,
    /// Set at this instance's first message.
    pub(super) writes: SetOnce,
}

/// A flag that can be awaited, and costs one load to set again.
#[derive(Default)]
pub(super) struct SetOnce(AtomicBool, CancellationToken);

impl SetOnce {
    pub(super) fn set(&self) {
        if !self.0.load(Relaxed) {
            self.0.store(true, Relaxed);
            self.1.cancel();
        }
    }

    pub(super) async fn wait(&self) {
        self.1.cancelled().await;
    }
}

impl Status {
    pub(super) fn starting<'a>(&self, destinations: impl Iterator<Item = &'a str>) {
        let connecting = DestinationHealth { connecting: true, ..Default::default() };
        let mut health = self.health.lock();
        health.running = true;
        health.destinations.extend(destinations.map(|name| (name.into(), connecting.clone())));
    }

    pub(super) fn unserved(&self, names: Vec<String>) {
        let before = std::mem::replace(&mut self.health.lock().unserved, names.clone());
        for destination in names.iter().filter(|name| !before.contains(name)) {
            warn!(
                destination,
                "messages wait for a destination that no running relay serves: start one, or discard them"
            );
        }
    }

    pub(super) fn database(&self, error: Option<&dyn Display>) {
        let error = error.map(error_text);
        let before = std::mem::replace(&mut self.health.lock().database_error, error.clone());
        match (before, error) {
            (None, Some(error)) => {
                warn!(error, "the outbox relay cannot use the database, and keeps trying")
            }
            (Some(_), None) => info!("the outbox relay has the database back"),
            _ => {}
        }
    }
}

#[derive(Clone, Copy)]
enum Trouble {
    Retry,
    Dead,
    Fallback,
    Postponed,
}

/// Reports on one destination.
#[derive(Clone)]
pub(super) struct Reporter {
    destination: Arc<str>,
    status: Arc<Status>,
    meters: Arc<Meters>,
    quiet_until: [Option<Instant>; 4],
}

impl Reporter {
    pub(super) fn new(destination: Arc<str>, status: Arc<Status>) -> Self {
        let meters = Arc::new(Meters::new(destination.clone()));
        Self { destination, status, meters, quiet_until: [None; 4] }
    }

    fn with_health<T>(&self, change: impl FnOnce(&mut DestinationHealth) -> T) -> T {
        change(
            self.status.health.lock().destinations.entry(self.destination.to_string()).or_default(),
        )
    }

    /// Called at every heartbeat, which brings a recorder that was installed late up to date.
    pub(super) fn partitions(&self, partitions: usize) {
        let (before, available) = self.with_health(|health| {
            (std::mem::replace(&mut health.partitions, partitions), health.error.is_none())
        });
        self.meters.register();
        telemetry::set_partitions_held(&self.destination, partitions);
        telemetry::set_available(&self.destination, available);
        if before != partitions {
            debug!(
                destination = &*self.destination,
                partitions, "the outbox relay's share has changed"
            );
        }
    }

    pub(super) fn tried_to_connect(&self) {
        self.with_health(|health| health.connecting = false);
    }

    pub(super) fn unavailable(&self, reason: &str) {
        let (destination, reason) = (&*self.destination, error_text(&reason));
        if self.with_health(|health| health.error.replace(reason.clone())).is_none() {
            telemetry::set_available(destination, false);
            warn!(
                destination,
                reason, "the destination is unavailable: messages wait, and use no attempts"
            );
        }
    }

    pub(super) fn available(&self) {
        if self.with_health(|health| health.error.take()).is_some() {
            telemetry::set_available(&self.destination, true);
            info!(destination = &*self.destination, "the destination is available again");
        }
    }

    pub(super) fn fetched(&self, rows: usize) {
        self.status.fetched.fetch_add(rows as u64, Relaxed);
    }

    pub(super) fn delivered(&self, message: &StoredMessage) {
        self.meters.delivered(message);
        self.status.finished.fetch_add(1, Relaxed);
    }

    pub(super) fn taken_by_fallback(&mut self, message: &StoredMessage, now: Instant) {
        self.status.finished.fetch_add(1, Relaxed);
        self.meters.taken_by_fallback();
        self.log(Trouble::Fallback, message, &"it is not tried again", now);
    }

    pub(super) fn failed(
        &mut self,
        message: &StoredMessage,
        error: &DeliveryError,
        wait: Option<Duration>,
        now: Instant,
    ) {
        self.status.failed.fetch_add(1, Relaxed);
        if wait.is_some() {
            self.meters.retried()
        } else {
            self.meters.dead()
        }
        self.log(wait.map_or(Trouble::Dead, |_| Trouble::Retry), message, error, now);
    }

    pub(super) fn postponed(&mut self, message: &StoredMessage, reason: &str, now: Instant) {
        self.log(Trouble::Postponed, message, &reason, now);
    }

    fn log(
        &mut self,
        trouble: Trouble,
        message: &StoredMessage,
        error: &dyn Display,
        now: Instant,
    ) {
        let (destination, id, topic) = (&*self.destination, &message.id, &message.topic);
        let what = match trouble {
            Trouble::Retry => "a message failed, and will be retried",
            Trouble::Dead => {
                "a message is dead: it stays in the outbox until it is retried or discarded"
            }
            Trouble::Fallback => "a message went to its fallback",
            Trouble::Postponed => "a message is postponed, and uses no attempt",
        };
        let quiet_until = &mut self.quiet_until[trouble as usize];
        if quiet_until.is_some_and(|until| now < until) {
            return debug!(destination, id, topic, error = error_text(error), "{what}");
        }
        *quiet_until = Some(now + LOG_EVERY);
        match trouble {
            Trouble::Dead => error!(destination, id, topic, error = error_text(error), "{what}"),
            _ => warn!(destination, id, topic, error = error_text(error), "{what}"),
        }
    }
}

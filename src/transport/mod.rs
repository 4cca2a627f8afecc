//! Where messages go, and the trait for writing another transport.

mod error;
mod handler;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(any(feature = "kafka", feature = "sns"))]
mod metadata;
#[cfg(feature = "rabbitmq")]
pub mod rabbitmq;
#[cfg(feature = "sns")]
mod sns;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use tracing::Span;

pub use error::DeliveryError;
pub(crate) use error::guarded;
pub use handler::Handler;
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
#[cfg(feature = "sns")]
pub use sns::Sns;

use crate::{StoredMessage, telemetry::spans};

/// Delivers messages to one destination.
///
/// The relay never has two messages of one key in flight, so a transport is free to reorder.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Sends a batch, and yields each message's index and outcome as soon as it is known.
    ///
    /// Several batches run at once. A message that gets no outcome counts as failed.
    fn send(&self, batch: Vec<Arc<StoredMessage>>) -> BoxStream<'_, (usize, Outcome)>;

    /// As [`send`](Self::send), with the span of each message's attempt. The relay calls this one.
    ///
    /// Override it to do a message's work inside its span.
    fn send_in_spans(
        &self,
        batch: Vec<Arc<StoredMessage>>,
        spans: &[Span],
    ) -> BoxStream<'_, (usize, Outcome)> {
        let _ = spans;
        self.send(batch)
    }

    /// The `messaging.system` of its spans, such as `rabbitmq` or `kafka`.
    fn system(&self) -> &'static str {
        spans::OUTBOX
    }

    /// Refuses, at `write`, a message that this destination can never carry. The text says why.
    fn check(&self, message: &StoredMessage) -> Result<(), String> {
        let _ = message;
        Ok(())
    }

    /// How much the relay may ask of the transport.
    fn limits(&self) -> Limits {
        Limits::default()
    }

    /// Connects ahead of the first message. The relay repeats this until it succeeds, but does not
    /// wait for it before it sends.
    async fn open(&self) -> Result<(), String> {
        Ok(())
    }

    /// Disconnects when the relay stops. A later call to `send` connects again.
    async fn close(&self) {}
}

/// What became of a message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// The destination has confirmed it.
    Delivered,
    /// The destination refused this message. It costs an attempt.
    Failed(DeliveryError),
    /// The destination as a whole is away, for this reason. It costs nothing, and the relay sends
    /// one message at a time until one gets through.
    Unavailable(String),
    /// A part of the destination, such as one queue, is away. It costs nothing. The message and
    /// its key are set aside, and the others go on.
    Postponed {
        /// Why.
        reason: String,
        /// When to send it again.
        retry_in: Duration,
    },
}

/// Bounds on the relay's use of a transport.
///
/// It may gain fields in a minor release, so end a literal with `..Limits::default()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Messages that await an outcome.
    pub in_flight: usize,
    /// Messages in one call to [`Transport::send`].
    pub batch: usize,
    /// A batch that yields no outcome for this long is dropped, and counts as unavailable.
    pub deadline: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { in_flight: 2048, batch: 128, deadline: Duration::from_secs(60) }
    }
}

//! librdkafka's producers, with all that blocks kept off the runtime.

use std::{fmt::Display, sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use rdkafka::{
    ClientContext, Message as _, Offset,
    error::{KafkaError, RDKafkaErrorCode as Code},
    producer::{BaseProducer, DeliveryResult, Producer as _, ProducerContext},
};
use tokio::sync::{mpsc::UnboundedSender, oneshot};

use super::{settings::Settings, wire};
use crate::StoredMessage;

/// A producer that nobody uses any more is destroyed within this time.
const POLL: Duration = Duration::from_millis(500);

/// Whether messages share record batches, which a broker takes or refuses as a whole.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Batching {
    Together,
    Alone,
}

/// Comes back on `reports` with the message's error, if it has one.
pub(super) struct Ticket {
    pub(super) index: usize,
    pub(super) batching: Batching,
    pub(super) reports: UnboundedSender<(usize, Batching, Option<Code>)>,
}

impl Ticket {
    fn report(&self, error: Option<&KafkaError>) {
        let code = error.map(|error| error.rdkafka_error_code().unwrap_or(Code::InvalidArgument));
        self.reports.send((self.index, self.batching, code)).ok();
    }
}

#[derive(Default)]
struct Context {
    /// Such as a refused connection or password, which a message's time-out does not mention.
    last_error: Mutex<Option<String>>,
}

impl ClientContext for Context {
    fn error(&self, error: KafkaError, reason: &str) {
        let mut last = self.last_error.lock();
        // That all brokers are down only sums up the errors before it.
        if last.is_none() || error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *last = Some(reason.into());
        }
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = Box<Ticket>;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: Box<Ticket>) {
        match result {
            // librdkafka has inferred this from the success of a later batch. That proves nothing,
            // since a broker takes any sequence number from a producer that is new to it.
            Ok(message) if Offset::from_raw(message.offset()) == Offset::Invalid => {
                ticket.report(Some(&KafkaError::MessageProduction(Code::OutOfOrderSequenceNumber)));
            }
            Ok(_) => {
                self.last_error.lock().take();
                ticket.report(None);
            }
            Err((error, _)) => ticket.report(Some(error)),
        }
    }
}

/// Makes each producer on first use, and anew after an error that is fatal to it.
#[derive(Default)]
pub(super) struct Producers(tokio::sync::Mutex<[Option<Producer>; 2]>);

impl Producers {
    pub(super) async fn get(
        &self,
        batching: Batching,
        settings: &Settings,
    ) -> Result<Producer, String> {
        let slot = &mut self.0.lock().await[batching as usize];
        match slot.clone().filter(|producer| producer.client.client().fatal_error().is_none()) {
            Some(producer) => Ok(producer),
            None => Ok(slot.insert(Producer::start(batching, settings).await?).clone()),
        }
    }

    pub(super) async fn close(&self) {
        *self.0.lock().await = Default::default();
    }
}

#[derive(Clone)]
pub(super) struct Producer {
    client: Arc<BaseProducer<Context>>,
    brokers: Arc<str>,
    timeout: Duration,
}

impl Producer {
    async fn start(batching: Batching, settings: &Settings) -> Result<Self, String> {
        let mut config = settings.config();
        if batching == Batching::Alone {
            config.set("batch.num.messages", "1");
        }
        let client = on_thread(move |answer| {
            let client = match config.create_with_context(Context::default()) {
                Ok(client) => Arc::<BaseProducer<_>>::new(client),
                Err(KafkaError::ClientConfig(_, _, name, _)) => {
                    return drop(answer.send(Err(format!("the Kafka client refuses {name}"))));
                }
                Err(error) => return drop(answer.send(Err(format!("Kafka: {error}")))),
            };
            answer.send(Ok(client.clone())).ok();
            // This thread keeps the last reference, since destroying a producer blocks.
            while Arc::strong_count(&client) > 1 {
                client.poll(POLL);
            }
        });
        let (brokers, timeout) = (settings.brokers.as_str().into(), settings.timeout);
        Ok(Self { client: client.await??, brokers, timeout })
    }

    /// Queues the message. The ticket comes back whether or not that succeeds.
    pub(super) fn send(&self, message: &StoredMessage, ticket: Ticket) {
        if let Err((error, record)) = self.client.send(wire::record(message, Box::new(ticket))) {
            record.delivery_opaque.report(Some(&error));
        }
    }

    /// Waits until a broker has answered for the first time.
    pub(super) async fn connected(&self) -> Result<(), String> {
        let (client, timeout) = (self.client.clone(), self.timeout);
        let id =
            on_thread(move |answer| drop(answer.send(client.client().fetch_cluster_id(timeout))));
        id.await?.map(drop).ok_or_else(|| self.fault(format!("no answer within {timeout:?}")))
    }

    /// Asks the cluster how many partitions a topic has, which also shows that it answers.
    pub(super) async fn partitions(&self, topic: &str) -> Result<Result<usize, Code>, String> {
        let (client, topic, timeout) = (self.client.clone(), topic.to_owned(), self.timeout);
        let found = on_thread(move |answer| {
            let found = client.client().fetch_metadata(Some(&topic), timeout / 2).map(|metadata| {
                let Some(topic) = metadata.topics().first() else { return Ok(0) };
                topic.error().map_or(Ok(topic.partitions().len()), |error| Err(error.into()))
            });
            answer.send(found).ok();
        });
        found.await?.map_err(|_| self.fault(format!("no answer within {timeout:?}")))
    }

    /// The client's own account of the trouble, or else `symptom`.
    pub(super) fn fault(&self, symptom: impl Display) -> String {
        let fatal = self.client.client().fatal_error().map(|(_, reason)| reason);
        let cause = fatal.or_else(|| self.client.context().last_error.lock().clone());
        format!("Kafka at {}: {}", self.brokers, cause.unwrap_or_else(|| symptom.to_string()))
    }
}

/// Not `spawn_blocking`, whose calls a runtime waits for when it shuts down.
async fn on_thread<T: Send + 'static>(
    work: impl FnOnce(oneshot::Sender<T>) + Send + 'static,
) -> Result<T, String> {
    let (answer, answered) = oneshot::channel();
    let started = thread::Builder::new().name("outbox-kafka".into()).spawn(|| work(answer));
    started.map_err(|error| format!("cannot start a thread for Kafka: {error}"))?;
    answered.await.map_err(|_| "the Kafka client panicked".into())
}

//! librdkafka's properties: the user's, our defaults, and those that the guarantees rest on.

use std::{collections::BTreeMap, time::Duration};

use rdkafka::{ClientConfig, error::KafkaError};

use crate::text::bare;

pub(super) const BROKERS: [&str; 2] = ["bootstrap.servers", "metadata.broker.list"];

/// Each property, the spellings of the one value that it may have, and what depends on it.
const FIXED: [(&str, &[&str], &str); 6] = [
    ("request.required.acks", &["all", "-1"], "a message could be lost with its leader"),
    ("enable.idempotence", &["true", "t", "1"], "the client's retries would make duplicates"),
    ("partitioner", &["murmur2_random"], "keys would not go where the Java client puts them"),
    ("delivery.report.only.error", &["false", "f", "0"], "no message would count as delivered"),
    ("enable.gapless.guarantee", &["false", "f", "0"], "one refused message would stop the others"),
    ("transactional.id", &[""], "the relay commits no Kafka transactions"),
];

/// librdkafka applies properties in no fixed order, so each must be set under one name.
const ALIASES: [(&str, &str); 6] = [
    ("acks", "request.required.acks"),
    ("bootstrap.servers", "metadata.broker.list"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("retries", "message.send.max.retries"),
];

pub(super) struct Settings {
    pub(super) brokers: String,
    pub(super) timeout: Duration,
    /// `message.max.bytes`.
    pub(super) max_record: usize,
    /// `queue.buffering.max.kbytes`, in bytes.
    pub(super) max_queued: usize,
    own: BTreeMap<String, String>,
}

impl Settings {
    pub(super) fn new(brokers: &str) -> Result<Self, String> {
        Ok(Self {
            brokers: parse_brokers(brokers)?,
            timeout: Duration::from_secs(10),
            max_record: 1_000_000,
            max_queued: 1 << 30,
            own: BTreeMap::new(),
        })
    }

    pub(super) fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout.clamp(Duration::from_secs(1), Duration::from_secs(60 * 60));
    }

    pub(super) fn set(&mut self, given: &str, value: &str) -> Result<(), String> {
        // librdkafka also takes a topic's properties with this prefix.
        let known = |name: &&str| understood(name, value).is_ok();
        let name = given.strip_prefix("topic.").filter(known).unwrap_or(given);
        let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
        // Spaces may be part of a secret.
        let secret = name.contains("password") || name.contains("secret");
        let value = if secret { value.trim_end_matches(['\r', '\n']) } else { value.trim() };

        if let Some((_, values, otherwise)) = FIXED.iter().find(|(fixed, ..)| *fixed == name) {
            if values.iter().any(|allowed| allowed.eq_ignore_ascii_case(value)) {
                return Ok(());
            }
            return Err(format!("leave {given} unset: with this value {otherwise}"));
        }
        let parsed = understood(name, value)?;
        match (name, parsed.parse::<usize>()) {
            ("metadata.broker.list", _) => self.brokers = parse_brokers(value)?,
            ("message.timeout.ms", Ok(ms @ 1..)) => {
                self.set_timeout(Duration::from_millis(ms as u64));
            }
            ("message.timeout.ms" | "message.send.max.retries", Ok(0)) => {
                return Err(format!("{given} cannot be 0: raise it, or leave it unset"));
            }
            ("max.in.flight.requests.per.connection", Ok(6..)) => {
                return Err(format!("an idempotent producer needs {given} to be 5 or less"));
            }
            (name, number) => {
                match (name, number) {
                    ("message.max.bytes", Ok(bytes)) => self.max_record = bytes,
                    ("queue.buffering.max.kbytes", Ok(kib)) => {
                        self.max_queued = kib.saturating_mul(1024);
                    }
                    _ => {}
                }
                self.own.insert(name.into(), value.into());
            }
        }
        Ok(())
    }

    pub(super) fn config(&self) -> ClientConfig {
        let timeout = self.timeout.as_millis();
        let mut config = ClientConfig::new();
        config
            .set("client.id", "axum-outbox")
            // A key's next message waits for this one, so any lingering would slow a busy key.
            .set("queue.buffering.max.ms", "0")
            .set("reconnect.backoff.max.ms", "1000")
            .set("socket.connection.setup.timeout.ms", timeout.to_string())
            .set("socket.keepalive.enable", "true")
            // Until this has passed, messages for a missing topic take up the relay's window.
            .set("topic.metadata.propagation.max.ms", "500");
        config.extend(self.own.clone());
        config.set("request.required.acks", "all");
        config.set("enable.idempotence", "true");
        config.set("partitioner", "murmur2_random");
        config.set("metadata.broker.list", &self.brokers);
        config.set("message.timeout.ms", timeout.to_string());
        config
    }
}

/// The value as librdkafka reads it.
fn understood(name: &str, value: &str) -> Result<String, String> {
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(config) => Ok(config.get(name).unwrap_or_default()),
        // The error's own text ends with the value, which may be a secret under a mistyped name.
        Err(KafkaError::ClientConfig(_, reason, ..)) => {
            Err(reason.replace(&format!("\"{value}\""), "\"...\""))
        }
        Err(_) => Err(format!("{name:?} or its value contains NUL: remove it")),
    }
}

/// No error quotes the input, which may hold a password.
fn parse_brokers(list: &str) -> Result<String, String> {
    let entries = bare(list).split(|c: char| c == ',' || c.is_whitespace());
    let brokers = entries.filter(|entry| !entry.is_empty()).map(parse_broker);
    let brokers = brokers.collect::<Result<Vec<_>, _>>()?;
    if brokers.is_empty() {
        return Err("no broker is given: name one as host:port, such as localhost:9092".into());
    }
    Ok(brokers.join(","))
}

fn parse_broker(entry: &str) -> Result<&str, &'static str> {
    let (scheme, address) = entry.split_once("://").unwrap_or(("kafka", entry));
    if !["kafka", "plaintext", "tcp"].iter().any(|plain| plain.eq_ignore_ascii_case(scheme)) {
        return Err("give each broker as host:port, and choose TLS or SASL with security.protocol");
    }
    if address.contains('@') {
        return Err("a broker's address takes no credentials: set sasl.username and sasl.password");
    }
    let address = address.trim_end_matches('/');
    let (host, port) =
        address.rsplit_once(':').filter(|_| !address.ends_with(']')).unwrap_or((address, "9092"));
    let in_host = |c: char| c.is_ascii_alphanumeric() || "-._[]:%".contains(c);
    if host.is_empty() || !host.chars().all(in_host) || !matches!(port.parse::<u16>(), Ok(1..)) {
        return Err("give each broker as host:port, such as localhost:9092, with commas between");
    }
    Ok(address)
}

//! What is taken and refused, in the settings and at `write`.

use std::time::UNIX_EPOCH;

use axum_outbox::{Builder, Kafka, Message, store::MemoryStore, transport::Transport};
use rdkafka::ClientConfig;

use crate::support::{
    direct::{describe, outcomes, send_until, stored},
    kafka::Cluster,
    until,
};

/// Nothing connects until a relay starts.
fn unused() -> Kafka {
    Kafka::new("127.0.0.1").unwrap()
}

#[test]
fn brokers_are_read_as_people_write_them() {
    let kafka = Kafka::new(" 'kafka://a:9092/, PLAINTEXT://b:9093,c [::1]:9094,'\r\n").unwrap();
    assert_eq!(format!("{kafka:?}"), r#"Kafka { brokers: "a:9092,b:9093,c,[::1]:9094", .. }"#);
    for (brokers, advice) in [
        (" ,", "no broker"),
        ("a:port", "host:port"),
        ("a:9092;b:9092", "commas"),
        ("SASL_SSL://a:9093", "security.protocol"),
        ("kafka://app:hunter2@a:9092", "sasl.password"),
    ] {
        let error = Kafka::new(brokers).unwrap_err().to_string();
        assert!(error.contains(advice) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_setting_cannot_weaken_a_guarantee() {
    for (name, value) in [
        ("acks", "1"),
        ("request.required.acks", "0"),
        ("topic.acks", "1"),
        ("enable.idempotence", "false"),
        ("partitioner", "random"),
        ("transactional.id", "shop"),
        ("delivery.report.only.error", "true"),
        ("delivery.timeout.ms", "0"),
        ("retries", "0"),
        ("max.in.flight", "6"),
    ] {
        let error = unused().set(name, value).unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
    }
    for (name, value) in [("acks", "all\n"), ("acks", "-1"), ("enable.idempotence", "TRUE")] {
        unused().set(name, value).unwrap();
    }
}

#[test]
fn secrets_stay_out_of_errors_and_debug() {
    let kafka = unused().set("sasl.password", "hunter2").unwrap();
    assert!(!format!("{kafka:?}").contains("hunter2"));
    for (name, value) in [
        ("sasl.pasword", "hunter2"),
        ("security.protocol", "hunter2"),
        ("sasl.password", "hunter2\0"),
    ] {
        let error = unused().set(name, value).unwrap_err().to_string();
        assert!(error.contains(name) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn the_users_own_settings_reach_the_client() {
    let cluster = Cluster::with_topic("orders", 1);
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &cluster.brokers).set("acks", "all");
    config.set("compression.type", "lz4").set("message.max.bytes", "2000000");
    let large = stored([Message::new("orders", vec![b'x'; 1_500_000])]).await;
    send_until(&Kafka::from_config(&config).unwrap(), &large[0], "delivered").await;

    // The mock cluster has no SASL, so a client that asks for it is turned away.
    config.set("security.protocol", "SASL_PLAINTEXT").set("sasl.mechanism", "SCRAM-SHA-256");
    config.set("sasl.username", "shop").set("sasl.password", "hunter2");
    let kafka = Kafka::from_config(config.set("message.timeout.ms", "1000")).unwrap();
    until("SASL to be refused", async || {
        let error = kafka.open().await.unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
        error.contains("SASL")
    })
    .await;

    config.set("security.protocol", "SSL").set("ssl.ca.location", "/nowhere/ca.pem");
    let outcome = send_until(&Kafka::from_config(&config).unwrap(), &large[0], "unavailable").await;
    assert!(outcome.contains("ssl.ca.location"), "{outcome}");
}

#[tokio::test]
async fn write_refuses_what_kafka_never_takes() {
    let cluster = Cluster::with_topic("orders", 1);
    let kafka = || Kafka::new(&cluster.brokers).unwrap();
    let handle = Builder::new(MemoryStore::new()).transport(kafka()).relay(false).build().unwrap();
    for (message, advice) in [
        (Message::new("", "x"), "cannot be a Kafka topic"),
        (Message::new("orders/new", "x"), "cannot be a Kafka topic"),
        (Message::new("t".repeat(250), "x"), "cannot be a Kafka topic"),
        (Message::new("orders", vec![0; 1_000_000]), "message.max.bytes"),
        (Message::new("orders", "x").header("message-id", "other"), "rename the header"),
        (Message::new("orders", "x").time(UNIX_EPOCH), "1970"),
    ] {
        let error = handle.begin().write(message.clone()).await.unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
        // As from an instance that does not know the destination's transport.
        let outcome = describe(&outcomes(&kafka(), &stored([message]).await).await[0]);
        assert!(outcome.starts_with("failed for good") && outcome.contains(advice), "{outcome}");
    }
}

#[tokio::test]
async fn the_largest_message_that_write_takes_is_delivered() {
    let cluster = Cluster::with_topic("orders", 1);
    let kafka = Kafka::new(&cluster.brokers).unwrap().set("message.max.bytes", "2000").unwrap();
    let sizes = (1800..2000).map(|size| Message::new("orders", vec![0; size]).header("a", 1));
    let messages = stored(sizes).await;
    let largest = messages.iter().rfind(|message| kafka.check(message).is_ok()).unwrap();
    send_until(&kafka, largest, "delivered").await;
}

//! What each of the cluster's troubles costs.

use std::{collections::BTreeSet, time::Duration};

use axum_outbox::{
    Kafka, Message,
    transport::{Outcome, Transport},
};
use futures_util::{FutureExt, StreamExt};
use rdkafka::types::RDKafkaRespErr::*;

use crate::support::{
    PATIENCE,
    direct::{describe, outcomes, send_until, stored},
    kafka::Cluster,
    soon, until,
};

/// For the tests that wait for a time-out.
fn impatient(cluster: &Cluster) -> Kafka {
    Kafka::new(&cluster.brokers).unwrap().timeout(Duration::from_secs(3))
}

/// For the tests that a time-out would spoil.
fn patient(cluster: &Cluster) -> Kafka {
    Kafka::new(&cluster.brokers).unwrap().timeout(PATIENCE)
}

fn keyless(count: usize) -> impl Iterator<Item = Message> {
    (0..count).map(|number| Message::new("orders", number.to_string()))
}

#[tokio::test]
async fn a_cluster_that_is_down_is_unavailable_and_the_reason_names_it() {
    let cluster = Cluster::with_topic("orders", 1);
    cluster.stop();
    let (kafka, messages) = (impatient(&cluster), stored(keyless(1)).await);
    let (opened, outcome) =
        tokio::join!(kafka.open(), send_until(&kafka, &messages[0], "unavailable"));
    assert!(opened.unwrap_err().contains(&cluster.brokers));
    assert!(outcome.contains(&cluster.brokers), "{outcome}");
    cluster.start();
    send_until(&kafka, &messages[0], "delivered").await;
    assert_eq!(kafka.open().await, Ok(()));
}

#[tokio::test]
async fn passing_errors_cost_nothing() {
    let cluster = Cluster::with_topic("orders", 1);
    let (kafka, messages) = (patient(&cluster), stored(keyless(1)).await);
    for error in [
        RD_KAFKA_RESP_ERR__TRANSPORT,
        RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
        RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
        RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        RD_KAFKA_RESP_ERR_KAFKA_STORAGE_ERROR,
        RD_KAFKA_RESP_ERR_UNKNOWN_PRODUCER_ID,
        RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH,
        RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED,
    ] {
        cluster.refuse(&[error, error]);
        send_until(&kafka, &messages[0], "delivered").await;
    }
}

#[tokio::test]
async fn a_refused_message_is_not_delivered_by_the_success_of_the_next() {
    let cluster = Cluster::with_topic("orders", 1);
    let kafka = patient(&cluster).set("batch.num.messages", "1").unwrap();
    let messages = stored(keyless(4)).await;
    send_until(&kafka, &messages[0], "delivered").await;
    // The delay keeps both requests in flight, and the mock checks no sequence numbers.
    cluster.delay(Duration::from_millis(300));
    cluster.refuse(&[RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS]);
    let pair = &messages[1..3];
    for (message, outcome) in pair.iter().zip(outcomes(&kafka, pair).await) {
        if !matches!(outcome, Outcome::Delivered) {
            send_until(&kafka, message, "delivered").await;
        }
    }
    send_until(&kafka, &messages[3], "delivered").await;

    let (mut log, mut seen) = (cluster.read("orders"), BTreeSet::new());
    while !seen.contains("3") {
        seen.insert(String::from_utf8(soon("a record", log.next()).await.value.unwrap()).unwrap());
    }
    assert_eq!(Vec::from_iter(seen), ["0", "1", "2", "3"]);
}

#[tokio::test]
async fn a_fatal_error_is_an_outage_that_a_new_producer_ends() {
    let cluster = Cluster::with_topic("orders", 1);
    let (kafka, messages) = (patient(&cluster), stored(keyless(1)).await);
    send_until(&kafka, &messages[0], "delivered").await;
    cluster.refuse(&[RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER]);
    let outcome = send_until(&kafka, &messages[0], "unavailable").await;
    assert!(outcome.contains("sequence"), "{outcome}");
    send_until(&kafka, &messages[0], "delivered").await;
}

#[tokio::test]
async fn only_the_message_that_is_refused_alone_pays_an_attempt() {
    for (error, expected) in [
        (RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE, "failed: Kafka refused"),
        (RD_KAFKA_RESP_ERR_INVALID_RECORD, "failed for good: Kafka refused"),
    ] {
        let cluster = Cluster::with_topic("orders", 1);
        // The five wait for each other, so that they share one record batch.
        let kafka = patient(&cluster).set("linger.ms", "60000").unwrap();
        let kafka = kafka.set("batch.num.messages", "5").unwrap();
        cluster.refuse(&[error, error]);
        let outcomes = outcomes(&kafka, &stored(keyless(5)).await).await;
        let failed = Vec::from_iter(outcomes.iter().map(describe).filter(|it| it != "delivered"));
        assert!(matches!(&failed[..], [one] if one.starts_with(expected)), "{failed:?}");
    }
}

#[tokio::test]
async fn a_missing_or_forbidden_topic_fails_alone_and_is_found_later() {
    for (error, advice) in [
        (RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART, "no topic named \"later\": create it"),
        (RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED, "allow this user"),
    ] {
        let cluster = Cluster::with_topic("orders", 1);
        cluster.spoil("later", error);
        let kafka = patient(&cluster);
        let batch = stored([Message::new("later", "a"), Message::new("orders", "b")]).await;
        let found = Vec::from_iter(outcomes(&kafka, &batch).await.iter().map(describe));
        assert!(found[0].starts_with("failed: ") && found[0].contains(advice), "{found:?}");
        assert_eq!(found[1], "delivered");

        cluster.spoil("later", RD_KAFKA_RESP_ERR_NO_ERROR);
        until("the topic to be found", async || {
            describe(&outcomes(&kafka, &batch[..1]).await[0]) == "delivered"
        })
        .await;
    }
}

#[tokio::test]
async fn a_partition_without_a_leader_holds_up_only_its_own_keys() {
    let cluster = Cluster::with_topic("orders", 2);
    cluster.lead("orders", 0, None);
    // The first two keys belong to partition 0.
    let keyed = ["21", "foobar", "abc"].map(|key| Message::new("orders", key).key(key));
    let (kafka, messages) = (impatient(&cluster), stored(keyed).await);
    let outcome = send_until(&kafka, &messages[0], "postponed").await;
    assert!(outcome.contains("partition 0 of \"orders\""), "{outcome}");

    // While one message tests the partition, the next is set aside without waiting its turn.
    let first = kafka.send(messages[..2].to_vec()).next().now_or_never().flatten().unwrap();
    assert!(first.0 == 1 && describe(&first.1).starts_with("postponed"), "{first:?}");
    send_until(&kafka, &messages[2], "delivered").await;

    cluster.lead("orders", 0, Some(2));
    send_until(&kafka, &messages[0], "delivered").await;
    send_until(&kafka, &messages[1], "delivered").await;
}

#[tokio::test]
async fn a_copy_that_timed_out_may_be_in_the_log_but_breaks_no_order() {
    let cluster = Cluster::with_topic("orders", 1);
    let (kafka, messages) = (impatient(&cluster), stored(keyless(3)).await);
    send_until(&kafka, &messages[0], "delivered").await;
    cluster.delay(Duration::from_secs(10));
    send_until(&kafka, &messages[1], "unavailable").await;
    cluster.delay(Duration::ZERO);
    send_until(&kafka, &messages[1], "delivered").await;
    send_until(&kafka, &messages[2], "delivered").await;

    let (mut kcat, mut first_copies) = (cluster.read("orders"), Vec::new());
    while first_copies.len() < messages.len() {
        let id = soon("a record", kcat.next()).await.headers["message-id"].clone();
        if !first_copies.contains(&id) {
            first_copies.push(id);
        }
    }
    assert!(first_copies.iter().eq(messages.iter().map(|message| &message.id)));
}

#[tokio::test]
async fn a_full_queue_costs_no_attempt() {
    let cluster = Cluster::with_topic("orders", 1);
    cluster.stop();
    let kafka = patient(&cluster).set("queue.buffering.max.messages", "1").unwrap();
    let mut outcomes = kafka.send(stored(keyless(2)).await);
    let (index, outcome) = soon("the second's outcome", outcomes.next()).await.unwrap();
    assert!(index == 1 && describe(&outcome).starts_with("postponed: the Kafka client's queue"));
    cluster.start();
    let (_, outcome) = soon("the first's outcome", outcomes.next()).await.unwrap();
    assert_eq!(describe(&outcome), "delivered");
}

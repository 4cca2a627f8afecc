//! The relay against the habits of real databases.

use std::{sync::Arc, time::Duration};

use axum_outbox::{
    DeliveryError, Handler, Message,
    admin::Filter,
    store::{Lease, Partitions, RelayStore, SqlStore},
};
use sea_orm::{ConnectionTrait, IsolationLevel, TransactionTrait};
use tokio::sync::{Semaphore, mpsc};

use crate::{
    on_databases,
    support::{Kind, Logs, Sink, TestDb, commit, message, soon, until},
};

on_databases!(
    a_large_payload_after_pages_of_small_ones_arrives_whole,
    a_row_that_cannot_be_read_fails_alone,
    a_row_without_its_size_or_partition_is_refused,
    shutdown_finishes_what_is_in_flight
);

/// Enough to raise PostgreSQL's floor several times.
async fn pass_messages(handle: &axum_outbox::OutboxHandle, sink: &Sink) {
    for _ in 0..4 {
        let before = sink.messages(0).await.len();
        commit(handle, (0..1100).map(|number| message(&number.to_string(), "filler"))).await;
        sink.messages(before + 1100).await;
    }
}

on_databases!(a_lower_position_that_commits_late_is_sent_first: postgres pgbouncer mysql mariadb);
async fn a_lower_position_that_commits_late_is_sent_first(db: TestDb) {
    let sink = Sink::new();
    let handle = db.start(sink.clone()).await;
    let slow = db.pool.begin().await.unwrap();
    handle.write_in(&slow, message("key", "late")).await.unwrap();
    pass_messages(&handle, &sink).await;
    db.until_empty().await;
    slow.commit().await.unwrap();
    commit(&handle, [message("key", "next")]).await;
    assert_eq!(sink.payloads(4401).await[4400], "late");
    assert_eq!(sink.payloads(4402).await[4401], "next");
}

on_databases!(the_rows_around_an_open_insert_are_removed: postgres mysql mariadb);
async fn the_rows_around_an_open_insert_are_removed(db: TestDb) {
    let run = || (0..100).map(|number| message(&number.to_string(), "filler"));
    db.commit(run()).await;
    let open = db.pool.begin().await.unwrap();
    db.writer().write_in(&open, message("key", "open")).await.unwrap();
    db.commit(run()).await;
    let _handle = db.start(Sink::new()).await;
    db.until_empty().await;
    open.commit().await.unwrap();
}

on_databases!(discards_beside_an_open_insert_do_not_stop_the_relay: postgres mysql mariadb);
async fn discards_beside_an_open_insert_do_not_stop_the_relay(db: TestDb) {
    db.commit((0..100).map(|number| message(&number.to_string(), "in flight"))).await;
    let open = db.pool.begin().await.unwrap();
    db.writer().write_in(&open, message("key", "open")).await.unwrap();
    let (gate, (entered, mut entries)) = (Arc::new(Semaphore::new(0)), mpsc::unbounded_channel());
    let handler_gate = gate.clone();
    let handler = Handler::new(move |_| {
        entered.send(()).unwrap();
        let gate = handler_gate.clone();
        async move { Ok(gate.acquire().await.map(drop)?) }
    });
    let handle = db.start(handler.concurrency(100)).await;
    for _ in 0..100 {
        soon("a handler", entries.recv()).await.unwrap();
    }
    assert_eq!(handle.admin().discard(&Filter::all().position(100)).await.unwrap(), 1);
    gate.add_permits(100);
    db.until_empty().await;
    open.commit().await.unwrap();
}

async fn a_large_payload_after_pages_of_small_ones_arrives_whole(db: TestDb) {
    let (sink, large) = (Sink::new(), "x".repeat(100_000));
    let small = (0..2100).map(|number| message(&number.to_string(), "small"));
    db.commit(small.chain([message("0", &large)])).await;
    let _handle = db.start(sink.clone()).await;
    assert!(sink.payloads(2101).await.contains(&large));
}

on_databases!(a_heartbeat_does_not_read_the_backlog: mysql);
async fn a_heartbeat_does_not_read_the_backlog(db: TestDb) {
    db.commit((0..3000).map(|number| message("key", number))).await;
    let (store, hour) = (SqlStore::from(db.pool.clone()), Duration::from_secs(3600));
    let (destination, owner) = ("default".into(), "relay".into());
    let lease = Lease { destination, owner, epoch: 1, partitions: Partitions::ALL };
    store.join(&lease, hour).await.unwrap();
    store.assign(&lease).await.unwrap();
    assert!(store.heartbeat("relay", None).await.unwrap()[0].ready);

    let read = "SELECT count_fetch FROM performance_schema.table_io_waits_summary_by_table \
                WHERE object_schema = DATABASE() AND object_name = 'outbox'";
    let read = db.column::<u64>(read).await[0];
    assert!((1..100).contains(&read), "{read} rows");
}

on_databases!(an_open_transaction_does_not_stop_delivery: postgres mysql mariadb);
async fn an_open_transaction_does_not_stop_delivery(db: TestDb) {
    let open = db.pool.begin_with_config(Some(IsolationLevel::RepeatableRead), None).await.unwrap();
    open.execute_unprepared(
        "INSERT INTO items (name) VALUES ('open'); SELECT count(*) FROM outbox",
    )
    .await
    .unwrap();
    let sink = Sink::new();
    pass_messages(&db.start(sink.clone()).await, &sink).await;
    db.until_empty().await;
    assert_eq!(sink.payloads(0).await.len(), 4400);
}

#[tokio::test]
async fn positions_that_start_again_are_found() {
    let (db, sink) = (TestDb::new(Kind::Postgres).await, Sink::new());
    let handle = db.start(sink.clone()).await;
    pass_messages(&handle, &sink).await;
    db.until_empty().await;
    db.run("TRUNCATE outbox RESTART IDENTITY").await;
    commit(&handle, [message("key", "first again")]).await;
    assert_eq!(sink.messages(4401).await[4400].position, 1);
}

async fn a_row_that_cannot_be_read_fails_alone(db: TestDb) {
    let (handled, mut numbers) = mpsc::unbounded_channel();
    let handler = Handler::new(move |message| {
        let number = message.json::<u32>().map_err(DeliveryError::permanent);
        std::future::ready(number.map(|number| handled.send(number).unwrap()))
    });
    let bytes = if db.kind == Kind::Postgres { r"'\x31'" } else { "X'31'" };
    db.run(&format!(
        "INSERT INTO outbox (message_id, topic, payload, properties, size, partition_id) \
         VALUES ('bad', 't', {bytes}, 'not json', 1, 0), ('by hand', 't', {bytes}, NULL, 1, 0)"
    ))
    .await;
    let handle = db.start(handler.concurrency(1)).await;
    commit(&handle, [Message::new("t", [0xFF, 0]), Message::new("t", "2")]).await;
    assert_eq!([numbers.recv().await, numbers.recv().await], [Some(1), Some(2)]);

    until("two dead rows", async || {
        db.column::<String>("SELECT state FROM outbox").await == ["dead", "dead"]
    })
    .await;
    let dead = handle.admin().list(&Filter::all(), 9).await.unwrap();
    assert!(dead[0].last_error.as_ref().unwrap().contains("unreadable"));
    assert!(dead[1].last_error.as_ref().unwrap().contains("malformed JSON"));
}

async fn shutdown_finishes_what_is_in_flight(db: TestDb) {
    let (gate, (entered, mut entries)) = (Arc::new(Semaphore::new(0)), mpsc::unbounded_channel());
    let handler_gate = gate.clone();
    let handle = db
        .start(Handler::new(move |_| {
            entered.send(()).unwrap();
            let gate = handler_gate.clone();
            async move { Ok(gate.acquire().await.map(|permit| permit.forget())?) }
        }))
        .await;
    commit(&handle, [message("key", "in flight")]).await;
    entries.recv().await;
    let relay = handle.relay();
    tokio::join!(soon("shutdown", relay.shutdown()), async { gate.add_permits(1) });
    assert!(db.rows().await.is_empty() && !relay.health().running);
    assert_eq!(db.column::<i64>("SELECT count(*) FROM outbox_leases").await, [0]);

    // Writing goes on, for the next relay to deliver.
    commit(&handle, [message("key", "later")]).await;
    assert_eq!(db.payloads().await, ["later"]);
}

#[tokio::test]
async fn the_defaults_of_a_postgres_database_do_not_matter() {
    let db = TestDb::new(Kind::Postgres).await;
    let name = &db.column::<String>("SELECT current_database()::text").await[0];
    for setting in [
        "bytea_output = escape",
        "default_transaction_isolation = serializable",
        "synchronous_commit = off",
    ] {
        db.run(&format!("ALTER DATABASE {name} SET {setting}")).await;
    }
    let (logs, sink) = (Logs::capture(), Sink::new());
    let handle = crate::by_hand::by_hand(&db, &sink);
    commit(&handle, [message("é", "é\\x")]).await;
    let shown = handle.admin().show(&Filter::all(), 1).await.unwrap();
    assert_eq!(shown[0].message.payload, "é\\x");
    handle.relay().flush().await.unwrap();
    assert_eq!(sink.payloads(0).await, ["é\\x"]);
    assert_eq!(logs.count("synchronous_commit"), 1);
}

async fn a_row_without_its_size_or_partition_is_refused(db: TestDb) {
    for column in ["size", "partition_id"] {
        let sql = format!(
            "INSERT INTO outbox ({column}, message_id, topic, payload) VALUES (0, 'id', 'topic', '')"
        );
        assert!(db.pool.execute_unprepared(&sql).await.is_err());
    }
}

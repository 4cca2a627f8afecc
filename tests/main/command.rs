//! The `axum-outbox` command, run as a process.

use std::{process::Stdio, time::Duration};

use axum_outbox::{Destination, Message, OutboxHandle, Retry, admin::Filter, transport::Outcome};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::{
    on_databases,
    support::{Broker, Kind, Proxy, Sink, TestDb, commit, message, soon, unique, until},
};

on_databases!(an_operator_finds_a_blocked_key_and_mends_it, a_filter_can_leave_out_later_messages);

pub(crate) struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Ran {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{}{}", self.out, self.err))
    }

    /// Checks the exit code, and that either stream has the text, however it is aligned.
    #[track_caller]
    pub(crate) fn says(&self, code: i32, text: &str) -> &Self {
        let all = format!("{}{}", self.out, self.err);
        let words = all.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(self.code == code && words.contains(text), "exit {}:\n{all}", self.code);
        self
    }

    #[track_caller]
    pub(crate) fn hides(&self, text: &str) {
        assert!(!self.out.contains(text) && !self.err.contains(text), "{}{}", self.out, self.err);
    }
}

pub(crate) fn start(variables: &[(&str, &str)], line: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_axum-outbox"));
    command.env_clear().envs(variables.iter().copied()).args(line.split_whitespace());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.kill_on_drop(true).spawn().unwrap()
}

pub(crate) async fn finish(child: Child) -> Ran {
    let output = soon("the command to end", child.wait_with_output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

async fn run(db: &TestDb, line: &str) -> Ran {
    finish(start(&[("DATABASE_URL", &db.url)], line)).await
}

/// An outbox relayed by hand, in which a message's first failure is its last.
fn strict(db: &TestDb, sink: &Sink) -> OutboxHandle {
    let builder = db.builder(sink.clone()).retry(Retry::never()).relay(false);
    builder.keep_delivered(Duration::from_secs(3600)).build().unwrap()
}

async fn an_operator_finds_a_blocked_key_and_mends_it(db: TestDb) {
    let sink = Sink::new();
    let handle = strict(&db, &sink);
    sink.fail("bad");
    let messages = [("a", "bad1"), ("a", "a2"), ("b", "bad2"), ("b", "b2")];
    commit(&handle, messages.map(|(key, text)| message(key, text).id(text))).await;
    handle.relay().drain(9).await.unwrap();

    let status = run(&db, "status --json").await.json();
    assert_eq!((&status["pending"], &status["dead"]), (&json!(2), &json!(2)));
    run(&db, "status").await.says(0, "a default 1 bad1 dead told to fail").says(0, "unserved");
    assert_eq!(run(&db, "list --json --state DEAD --key b").await.json()[0]["id"], "bad2");
    run(&db, "list --limit 1").await.says(0, "--after 1").hides("a2");
    run(&db, "list --after 1").await.says(0, "a2 parked").hides("bad1");
    assert_eq!(run(&db, "list --topic other --json").await.says(3, "no message").json(), json!([]));

    sink.deliver_all();
    run(&db, "retry").await.says(2, "--all");
    run(&db, "retry a2").await.says(3, "no dead or retrying message");
    run(&db, "retry bad1 bad1 a2").await.says(0, "Retried 1 message.").says(0, "Skipped a2");
    run(&db, "discard --key b").await.says(2, "2 messages: 1 parked, 1 dead").says(2, "--yes");
    run(&db, "discard --destination other").await.says(3, "no undelivered message");
    assert_eq!(run(&db, "discard --state dead --yes --json").await.json(), json!({"discarded": 1}));
    handle.relay().drain(9).await.unwrap();
    let mut delivered = sink.payloads(3).await;
    delivered.sort();
    assert_eq!(delivered, ["a2", "b2", "bad1"]);

    run(&db, "replay --all").await.says(0, "Replayed 3 messages.");
    assert_eq!(handle.relay().drain(9).await.unwrap().published, 3);
}

/// `discard` relies on it while it waits for an answer.
async fn a_filter_can_leave_out_later_messages(db: TestDb) {
    let admin = db.writer().admin();
    db.commit([message("key", "seen")]).await;
    let seen = admin.discardable(&Filter::all(), 9).await.unwrap()[0].message.position;
    db.commit([message("key", "later")]).await;
    assert_eq!(admin.discard(&Filter::all().up_to(seen)).await.unwrap(), 1);
    assert_eq!(db.payloads().await, ["later"]);
}

#[tokio::test]
async fn show_hides_the_payload_and_header_values_until_asked() {
    let db = TestDb::new(Kind::Sqlite).await;
    let text = message("key", "secret body").id("text").header("token", "secret value");
    db.commit([text, Message::new("topic", vec![0xff, 0]).id("binary")]).await;
    for line in ["show text", "show text --json"] {
        run(&db, line).await.says(0, "token").hides("secret");
    }
    run(&db, "list --json").await.says(0, "text").hides("secret");
    run(&db, "show text --payload").await.says(0, "secret body").says(0, "token secret value");
    let shown = &run(&db, "show binary --payload --json").await.json()[0];
    assert_eq!((&shown["payload"], &shown["payload_encoding"]), (&json!("ff00"), &json!("hex")));
    run(&db, "show other").await.says(3, "no message has the id");
}

#[tokio::test]
async fn stored_text_cannot_steer_the_terminal() {
    const ODD: &str = "a\x1b[2J\r\x07\x7f\u{9b}\u{202e}\u{2066}z";
    let (db, sink) = (TestDb::new(Kind::Sqlite).await, Sink::new());
    sink.answer(|_| Outcome::Failed(ODD.into()));
    let builder = OutboxHandle::builder(db.pool.clone()).destination(Destination::new(ODD, sink));
    let handle = builder.retry(Retry::never()).relay(false).build().unwrap();
    commit(&handle, [Message::new(ODD, ODD).id("id").key(ODD).header(ODD, ODD)]).await;
    handle.relay().drain(9).await.unwrap();

    let lines = ["status", "list", "show id --payload", "discard --all", "pause", "pause typo"];
    for line in lines.into_iter().flat_map(|line| [line.into(), format!("{line} --json")]) {
        let Ran { out, err, .. } = run(&db, &line).await;
        let all = out + &err;
        let plain = all.chars().all(|character| matches!(character, '\n' | ' '..='~'));
        assert!(plain && all.contains("[2J"), "{line}: {all:?}");
    }
    assert_eq!(run(&db, "show id --payload --json").await.json()[0]["payload"], ODD);
}

#[tokio::test]
async fn long_work_shows_progress_and_a_closed_pipe_is_no_error() {
    let db = TestDb::new(Kind::Postgres).await;
    db.commit((0..21_000).map(|_| Message::new("topic", ""))).await;
    run(&db, "status").await.says(0, "pending ~21000").says(0, "dead 0");

    let mut list = start(&[("DATABASE_URL", &db.url)], "list --limit 3000");
    drop(list.stdout.take());
    finish(list).await.says(0, "").hides("panic");

    let discarded = run(&db, "discard --all --yes").await;
    assert_eq!(discarded.out, "Discarded 21000 messages.\n");
    discarded.says(0, "Discarded 5000 messages so far");
}

#[tokio::test]
async fn only_migrate_creates_a_sqlite_file() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("new.sqlite");
    let url = format!("sqlite://{}?mode=rwc", file.display());
    let run = async |line| finish(start(&[("DATABASE_URL", &url)], line)).await;
    run("status").await.says(1, "axum-outbox migrate");
    assert!(!file.exists());
    run("migrate").await.says(0, "up to date");
    run("status").await.says(0, "pending 0");
    run("status --prefix other_").await.says(1, "migrate --prefix other_");
}

#[tokio::test]
async fn no_password_is_printed() {
    let db = TestDb::new(Kind::Sqlite).await;
    let variables = [
        ("DATABASE_URL", "postgres://u:hunter2#@127.0.0.1:1"),
        ("AMQP_URL", "u:hunter2@127.0.0.1"),
    ];
    for (line, code, text) in [
        ("relay --help", 0, "AMQP_URL"),
        ("relay", 2, "URL is not valid"),
        ("status", 2, "URL is not valid"),
        ("status postgres://u:hunter2@127.0.0.1:1", 2, "u:***@"),
        ("status postgres://127.0.0.1:1?password=hunter2", 2, "password=***"),
        ("relay --max-age amqp://u:hunter2@127.0.0.1:1", 2, "not a duration"),
    ] {
        finish(start(&variables, line)).await.says(code, text).hides("hunter2");
    }
    db.commit([message("key", "waits")]).await;
    let url = Broker::named("rabbitmq").await.url.replace(":guest@", ":hunter2@");
    let variables = [("DATABASE_URL", &*db.url), ("AMQP_URL", &url), ("RUST_LOG", "trace")];
    finish(start(&variables, "relay --once")).await.says(1, "RabbitMQ is away").hides("hunter2");

    let db = TestDb::new(Kind::Postgres).await;
    let mut with_key = url::Url::parse(&db.url).unwrap();
    with_key.query_pairs_mut().append_pair("sslpassword", "hunter2");
    let variables = [("DATABASE_URL", with_key.as_str()), ("AMQP_URL", &url), ("RUST_LOG", "info")];
    finish(start(&variables, "relay --once")).await.says(0, "Published 0").hides("hunter2");
}

#[tokio::test]
async fn values_may_have_quotes_spaces_and_line_ends() {
    let db = TestDb::new(Kind::Postgres).await;
    let variables = [
        ("DATABASE_URL", &*db.url),
        ("OUTBOX_SCHEMA", "\"messaging\"\r"),
        ("OUTBOX_PREFIX", "billing_ \r"),
    ];
    finish(start(&variables, "migrate")).await.says(0, "");
    let found = db.column::<i32>("SELECT version FROM messaging.billing_outbox_migrations").await;
    assert_eq!(found, [1]);
    run(&db, "list --state dead,Retrying").await.says(3, "no message matches");
    run(&db, "list --state dad").await.says(2, "use one of ready");
}

#[tokio::test]
async fn relay_once_drains_and_prints_the_counts() {
    let (db, broker) = (TestDb::new(Kind::Postgres).await, Broker::named("rabbitmq").await);
    let (queue, proxy) = (unique("queue"), Proxy::to(&broker.url).await);
    let once = async |options: &str| {
        run(&db, &format!("relay --once --amqp-url {} {options}", proxy.url)).await
    };
    db.commit([Message::new(&queue, "routed"), Message::new(unique("nowhere"), "lost")]).await;
    once("--keep-delivered 7").await.says(2, "needs a unit");
    once("--destination defualt").await.says(0, "messages wait for default");
    proxy.cut();
    once("").await.says(1, "Left: 2 pending");
    proxy.restore();

    run(&db, "pause").await.says(0, "default is paused");
    once("").await.says(0, "Published 0 messages").says(0, "paused");
    run(&db, "resume").await.says(0, "default is resumed");
    once(&format!("--queue {queue} --max-attempts 1 --keep-delivered 1h"))
        .await
        .says(0, "Published 1 message; 1 failed. Left: 0 pending, 1 dead.");
    run(&db, "retry --all").await.says(0, "Retried 1");
    assert_eq!(once("--allow-unrouted --json").await.json()["published"], 1);

    run(&db, "replay --all").await.says(0, "Replayed 1");
    once(&format!("--exchange amq.direct --queue {queue} --bind {queue}")).await.says(0, "0 dead");
    assert_eq!(broker.read(&queue).await.payloads(2).await, ["routed", "routed"]);
}

/// `relay --once` relies on it when a signal comes.
#[tokio::test]
async fn a_shutdown_ends_a_drain_after_its_pass() {
    let (db, sink) = (TestDb::new(Kind::Postgres).await, Sink::new());
    db.commit((0..10_000).map(|_| Message::new("topic", ""))).await;
    let relay = strict(&db, &sink).relay();
    let (flushed, ()) = tokio::join!(relay.drain(100), async {
        sink.messages(1).await;
        relay.shutdown().await;
    });
    let published = flushed.unwrap().published;
    assert!(published < 10_000 && published == sink.messages(0).await.len() as u64, "{published}");
}

#[cfg(unix)]
#[tokio::test]
async fn the_relay_serves_its_destination_until_a_signal() {
    let (db, broker) = (TestDb::new(Kind::Postgres).await, Broker::named("rabbitmq").await);
    let queue = broker.queue().await;
    let mut reader = broker.read(&queue).await;
    let writer = OutboxHandle::builder(db.pool.clone()).destination(Destination::remote("billing"));
    let writer = writer.relay(false).build().unwrap();
    for signal in ["INT", "TERM"] {
        let variables = [("DATABASE_URL", &*db.url), ("AMQP_URL", &broker.url)];
        let relay = start(&variables, "relay --destination billing --instance-name courier");
        commit(&writer, [Message::new(&queue, signal)]).await;
        assert_eq!(reader.payloads(1).await, [signal]);
        until("its lease", async || run(&db, "status").await.out.contains("courier:")).await;

        let kill = format!("kill -{signal} {}", relay.id().unwrap());
        assert!(Command::new("sh").args(["-c", &kill]).status().await.unwrap().success());
        let stopped = finish(relay).await;
        assert_eq!(stopped.says(0, "the relay has stopped").out, "");
        run(&db, "status").await.says(0, "pending 0").hides("courier:");
    }
}

//! Settings from an application's own configuration.

use std::{collections::BTreeMap, time::Duration};

use axum_outbox::{
    Message, Retry, Settings, Tables,
    admin::{Filter, State},
    migration::Version,
    testing::advance_time,
};
use config::{Config, Environment, File, FileFormat};
use sea_orm::{ConnectionTrait, IsolationLevel, Statement};
use serde_json::{Value, json};

use crate::support::{Kind, Sink, TestDb, commit, message};

const HOUR: Duration = Duration::from_secs(3600);

fn read(json: Value) -> Result<Settings, String> {
    serde_json::from_value(json).map_err(|error| error.to_string())
}

fn from_source(source: impl config::Source + Send + Sync + 'static) -> Result<Settings, String> {
    let config = Config::builder().add_source(source).build().unwrap();
    let tables = config.try_deserialize::<BTreeMap<String, Settings>>();
    tables.map(|tables| tables["outbox"].clone()).map_err(|error| error.to_string())
}

fn environment(variables: &[(&str, &str)]) -> Environment {
    let named = |(name, value): &(&str, &str)| (format!("APP__OUTBOX__{name}"), value.to_string());
    let variables = variables.iter().map(named).collect();
    Environment::with_prefix("APP").separator("__").source(Some(variables))
}

#[test]
fn toml_json_and_the_environment_read_alike() {
    let json = read(json!({
        "prefix": "billing_", "instance_name": "7", "relay": false, "keep_delivered": null,
        "max_payload": 8_388_608, "isolation_level": "RepeatableRead",
        "retry": {"backoff": "linear", "first": "90s", "jitter": 0.5, "max_attempts": 12},
    }))
    .unwrap();
    assert_eq!(json.isolation_level, Some(IsolationLevel::RepeatableRead));

    let toml = r#"
        [outbox]
        prefix = "billing_"
        instance_name = 7
        relay = false
        max_payload = "8 MiB"
        isolation_level = "repeatable read"
        retry = { backoff = "Linear", first = "1m 30s", jitter = 0.5, max_attempts = 12 }
    "#;
    assert_eq!(from_source(File::from_str(toml, FileFormat::Toml)).unwrap(), json);

    let variables = environment(&[
        ("PREFIX", "billing_"),
        ("INSTANCE_NAME", "7"),
        ("RELAY", "FALSE"),
        ("KEEP_DELIVERED", ""),
        ("MAX_PAYLOAD", "8388608"),
        ("ISOLATION_LEVEL", "REPEATABLE_READ"),
        ("RETRY__BACKOFF", "LINEAR"),
        ("RETRY__FIRST", "1.5 minutes"),
        ("RETRY__JITTER", "0.5"),
        ("RETRY__MAX_ATTEMPTS", " 12\n"),
    ]);
    assert_eq!(from_source(variables.clone()).unwrap(), json);
    assert_eq!(from_source(variables.try_parsing(true)).unwrap(), json);
}

#[test]
fn durations_and_sizes_are_read_as_people_write_them() {
    for (text, ms) in [
        ("5s", 5000),
        ("1.5h", 5_400_000),
        ("2 minutes", 120_000),
        ("1h 30m", 5_400_000),
        ("1H30M", 5_400_000),
        ("7 days", 604_800_000),
        ("500MS", 500),
        ("250 milliseconds", 250),
        ("0s", 0),
    ] {
        let settings = read(json!({"keep_delivered": text})).unwrap();
        assert_eq!(settings.keep_delivered, Some(Duration::from_millis(ms)), "{text}");
    }
    for (text, bytes) in [("8 MiB", 8 << 20), ("8MB", 8_000_000), ("1.5kib", 1536), ("100", 100)] {
        assert_eq!(read(json!({"max_payload": text})).unwrap().max_payload, Some(bytes), "{text}");
    }
}

#[test]
fn quotes_and_line_ends_from_an_env_file_are_dropped() {
    let variables =
        [("SCHEMA", "\"messaging\"\r"), ("PREFIX", "''"), ("KEEP_DELIVERED", "'1h 30m' ")];
    let settings = from_source(environment(&variables)).unwrap();
    assert_eq!((settings.schema.as_deref(), settings.prefix), (Some("messaging"), None));
    assert_eq!(settings.keep_delivered, Some(Duration::from_mins(90)));
}

#[test]
fn a_quote_without_a_partner_is_kept() {
    for name in ["workers'", "\"", "\"mixed'"] {
        let settings = from_source(environment(&[("INSTANCE_NAME", name)])).unwrap();
        assert_eq!(settings.instance_name.as_deref(), Some(name));
    }
}

#[test]
fn a_mistake_is_refused_with_what_to_write() {
    for (json, advice) in [
        (json!({"shutdown_timeout": 30}), "needs a unit"),
        (json!({"shutdown_timeout": 1.5}), "needs a unit"),
        (json!({"shutdown_timeout": "0"}), "needs a unit"),
        (json!({"shutdown_timeout": "1h 30"}), "needs a unit"),
        (json!({"shutdown_timeout": "1 30m"}), "needs a unit"),
        (json!({"shutdown_timeout": "-5s"}), "not a duration"),
        (json!({"keep_deliverd": "1h"}), "`keep_delivered`"),
        (json!({"retry": {"attempts": 3}}), "`max_attempts`"),
        (json!({"retry": {"backoff": "cubic"}}), "fixed, linear, exponential"),
        (json!({"retry": {"jitter": 20}}), "from 0 to 1"),
        (json!({"retry": {"max_attempts": 0}}), "from 1 to"),
        (json!({"isolation_level": "snapshot"}), "read committed"),
        (json!({"max_payload": "8 bananas"}), "8 MiB"),
        (json!({"max_payload": 0}), "above zero"),
        (json!({"relay": "maybe"}), "neither true nor false"),
    ] {
        let error = read(json).unwrap_err();
        assert!(error.contains(advice), "{error}");
    }
    let error = from_source(environment(&[("RETRY__FIRST", "5")])).unwrap_err();
    assert!(error.contains("needs a unit") && error.contains("retry.first"), "{error}");
}

#[tokio::test]
async fn settings_take_effect_and_leave_the_rest_alone() {
    let (db, sink) = (TestDb::empty(Kind::Postgres).await, Sink::new());
    Tables::new().schema("shop").prefix("own_").up(&db.pool, Version::LATEST).await.unwrap();
    let settings = read(json!({
        "schema": "shop", "relay": false, "keep_delivered": "7 days", "pass_failed": true,
        "max_payload": "1 kB", "max_transaction": "1.5 kB", "isolation_level": "serializable",
        "retry": {"backoff": "fixed", "first": "1h", "max_attempts": 2},
    }));
    let builder = db.builder(sink.clone()).tables(Tables::new().prefix("own_"));
    let handle = builder.retry(Retry::never()).settings(settings.unwrap()).build().unwrap();

    let outbox = handle.begin();
    let show = Statement::from_string(outbox.get_database_backend(), "SHOW transaction_isolation");
    let level = outbox.query_one_raw(show).await.unwrap().unwrap();
    assert_eq!(level.try_get_by_index::<String>(0).unwrap(), "serializable");
    let write = async |bytes| outbox.write(Message::new("topic", vec![0; bytes])).await;
    assert!(write(1001).await.unwrap_err().to_string().contains("max_payload"));
    write(1000).await.unwrap();
    assert!(write(1000).await.unwrap_err().to_string().contains("max_transaction"));
    drop(outbox);

    sink.fail("bad");
    commit(&handle, [message("key", "bad"), message("key", "passes")]).await;
    for state in [State::Retrying, State::Dead] {
        assert_eq!(handle.relay().drain(9).await.unwrap().failed, 1);
        let records = handle.admin().list(&Filter::all(), 9).await.unwrap();
        assert_eq!(Vec::from_iter(records.iter().map(|row| row.state)), [state, State::Delivered]);
        advance_time(&handle, HOUR).await.unwrap();
    }
}

#[tokio::test]
async fn empty_variables_change_nothing() {
    let (db, sink) = (TestDb::empty(Kind::Sqlite).await, Sink::new());
    let tables = Tables::new().prefix("own_");
    tables.up(&db.pool, Version::LATEST).await.unwrap();
    let settings = from_source(environment(&[("PREFIX", ""), ("RETRY__FIRST", "")])).unwrap();
    let builder = db.builder(sink.clone()).tables(tables).retry(Retry::never()).relay(false);
    let handle = builder.settings(settings).build().unwrap();
    sink.fail("bad");
    commit(&handle, [message("key", "bad")]).await;
    handle.relay().flush().await.unwrap();
    assert_eq!(handle.admin().status().await.unwrap().totals.dead, 1);
}

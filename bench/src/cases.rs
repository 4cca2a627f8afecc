//! What is compared with what. Ratios are to a group's first case.

use std::time::Duration;

#[cfg(any(feature = "kafka", feature = "sns"))]
use crate::workloads::clients::{Source, Way};
use crate::{
    Contender,
    bound::BareRelay,
    database::{Server, Table},
    ours::Ours,
    references::Reference::{DualWrite, Lapin, LapinByKey, LeastOutbox, NoOutbox},
    traffic::Keys,
};

const PLAIN: Ours = Ours { relayed_elsewhere: false, through_layer: false, through_handler: false };
static OURS: Ours = PLAIN;
static LAYER: Ours = Ours { through_layer: true, ..PLAIN };
static ELSEWHERE: Ours = Ours { relayed_elsewhere: true, ..PLAIN };
static HANDLER: Ours = Ours { through_handler: true, ..PLAIN };

/// How many requests are timed where the latency is not the main figure.
pub(crate) const FEW_REQUESTS: u32 = 1000;

pub(crate) struct Group {
    pub(crate) name: String,
    pub(crate) title: String,
    pub(crate) cases: Vec<Case>,
}

impl Group {
    /// A group whose ratios lie within the noise of their targets gets more.
    pub(crate) fn rounds(&self) -> usize {
        match &*self.name {
            "write" | "drain-classic" | "drain-nothing" | "wide-databases" => 11,
            "latency" => 7,
            _ => 3,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Case {
    pub(crate) label: String,
    pub(crate) contender: &'static dyn Contender,
    pub(crate) workload: Workload,
    pub(crate) server: Server,
    pub(crate) table: Table,
    /// The queue's type, or `None` for a sink that does nothing.
    pub(crate) queue: Option<&'static str>,
    pub(crate) messages: u32,
    pub(crate) keys: Keys,
    pub(crate) size: usize,
    pub(crate) network_delay: Option<Duration>,
    /// With the dashboard open and the metrics scraped meanwhile.
    pub(crate) watched: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Workload {
    /// Times the delivery of messages that wait already, with `more` behind them.
    Drain {
        more: u32,
    },
    Write {
        publishes: bool,
    },
    /// The latency of this many requests.
    Latency(u32),
    /// A drain, then the latency, on one table.
    Both,
    /// The latency of other keys, while one key has this backlog.
    BesideBusyKey(u32),
    Scale {
        instances: usize,
    },
    Idle,
    /// Times each feature, in microseconds a message.
    Features,
    /// Times the pages and `status` on a million rows.
    Operator,
    UnusedRoute,
    LargeTransaction {
        outbox: bool,
    },
    #[cfg(feature = "kafka")]
    Kafka(Way),
    #[cfg(feature = "sns")]
    Sns(Way),
}

impl Case {
    fn of(self, contender: &'static dyn Contender) -> Self {
        Self { label: contender.name().into(), contender, ..self }
    }

    fn named(self, label: &str) -> Self {
        Self { label: label.into(), ..self }
    }

    /// This case for a reference, for ours, and for each peer.
    fn beside(
        self,
        reference: &'static dyn Contender,
        peers: &[&'static dyn Contender],
    ) -> Vec<Self> {
        [reference, &OURS]
            .iter()
            .chain(peers)
            .map(|contender| self.clone().of(*contender))
            .collect()
    }
}

pub(crate) fn groups(peers: &[&'static dyn Contender]) -> Vec<Group> {
    let drain = || Case {
        label: OURS.name().into(),
        contender: &OURS,
        workload: Workload::Drain { more: 0 },
        server: Server::Postgres,
        table: Table::Clean,
        queue: Some("classic"),
        messages: 50_000,
        keys: Keys::Even(1000),
        size: 256,
        network_delay: None,
        watched: false,
    };
    let doing = |workload, label| Case { workload, ..drain() }.named(label);
    let write =
        |publishes| Case { workload: Workload::Write { publishes }, messages: 20_000, ..drain() };
    let latency = || Case { workload: Workload::Latency(3000), ..drain() };
    let nothing = || Case { queue: None, messages: 300_000, ..drain() };
    let table = |table, label| Case { table, ..doing(Workload::Both, label) };
    let on = |server, label| Case { server, ..drain() }.named(label);
    let scale =
        |instances, label| Case { messages: 12_000, ..doing(Workload::Scale { instances }, label) };
    let features = |messages| {
        let stores = [
            (Server::Postgres, "PostgreSQL"),
            (Server::MySql, "MySQL"),
            (Server::MariaDb, "MariaDB"),
            (Server::Sqlite, "SQLite"),
            #[cfg(feature = "mongodb")]
            (Server::MongoDb, "MongoDB"),
        ];
        stores
            .map(|(server, label)| Case { server, messages, ..doing(Workload::Features, label) })
            .into()
    };
    let beside_bounds =
        |case: Case| [case.clone().beside(&Lapin, &[]), vec![case.of(&BareRelay)]].concat();
    let group =
        |name: &str, title: &str, cases| Group { name: name.into(), title: title.into(), cases };
    let with_peers =
        |case: Case| peers.iter().map(|peer| case.clone().of(*peer)).collect::<Vec<_>>();
    #[cfg(any(feature = "kafka", feature = "sns"))]
    let into_mock = |workload: fn(Way) -> Workload, system: &str, client, ms| {
        let from = |source| workload(Way { source, delay: Duration::from_millis(ms) });
        let bound = (ms == 0).then(|| doing(from(Source::BareSql), BareRelay.name()));
        let both = [doing(from(Source::Memory), client), doing(from(Source::Outbox), OURS.name())];
        // A quick mock takes under half a second over the usual number.
        let messages = if ms < 10 { 120_000 } else { 50_000 };
        Group {
            name: format!("drain-{system}-{ms}ms"),
            title: format!("Drain into a mock of {system} that answers in {ms} ms"),
            cases: both.into_iter().chain(bound).map(|case| Case { messages, ..case }).collect(),
        }
    };
    vec![
        group(
            "write",
            "16 writers, with relay and consumer",
            [
                write(true).beside(&DualWrite, peers),
                vec![
                    write(true).of(&LAYER).named("axum-outbox, through a router and the layer"),
                    write(true).of(&LeastOutbox),
                    write(false).of(&NoOutbox),
                ],
            ]
            .concat(),
        ),
        group("drain-classic", "Drain into a classic queue", drain().beside(&Lapin, peers)),
        group(
            "drain-quorum",
            "Drain into a quorum queue",
            Case { queue: Some("quorum"), ..drain() }.beside(&Lapin, peers),
        ),
        #[cfg(feature = "kafka")]
        into_mock(Workload::Kafka, "kafka", "plain rdkafka", 0),
        #[cfg(feature = "kafka")]
        into_mock(Workload::Kafka, "kafka", "plain rdkafka", 2),
        #[cfg(feature = "kafka")]
        into_mock(Workload::Kafka, "kafka", "plain rdkafka", 10),
        #[cfg(feature = "sns")]
        into_mock(Workload::Sns, "sns", "plain aws-sdk-sns", 0),
        #[cfg(feature = "sns")]
        into_mock(Workload::Sns, "sns", "plain aws-sdk-sns", 20),
        group(
            "drain-nothing",
            "Drain into a sink that does nothing",
            [
                vec![nothing(), nothing().of(&HANDLER).named("axum-outbox, through a handler")],
                with_peers(nothing()),
                vec![nothing().of(&BareRelay)],
            ]
            .concat(),
        ),
        group(
            "latency",
            "Latency at 200 requests a second",
            [
                latency().beside(&DualWrite, peers),
                vec![latency().of(&ELSEWHERE).named("axum-outbox, relayed by another instance")],
            ]
            .concat(),
        ),
        group(
            "flat-backlog",
            "The same 50,000 messages, with more behind them",
            vec![
                drain().named("50,000 waiting"),
                doing(Workload::Drain { more: 950_000 }, "1,000,000 waiting"),
            ],
        ),
        group(
            "flat-mysql",
            "The same on MySQL",
            vec![
                on(Server::MySql, "50,000 waiting"),
                Case {
                    server: Server::MySql,
                    ..doing(Workload::Drain { more: 450_000 }, "500,000 waiting")
                },
            ],
        ),
        group(
            "flat-table",
            "Tables in a bad state",
            vec![
                table(Table::Clean, "clean"),
                table(Table::Failed, "1,000,000 retrying or dead"),
                table(Table::Delayed, "1,000,000 delayed"),
                table(Table::OldSnapshot, "1,000,000 passed under an open transaction"),
                table(Table::NeverAnalysed, "never analysed"),
                table(Table::AnalysedEmpty, "analysed only while empty"),
            ],
        ),
        group(
            "flat-busy-key",
            "Other keys beside a busy one",
            vec![
                doing(Workload::Latency(FEW_REQUESTS), "no busy key"),
                doing(Workload::BesideBusyKey(100_000), "one key with 100,000 waiting"),
            ],
        ),
        group(
            "scale",
            "A destination that takes 20 ms, 32 at a time",
            vec![scale(1, "1 instance"), scale(4, "4 instances")],
        ),
        group(
            "operator-pages",
            "The dashboard and status, with 1,000,000 rows",
            vec![
                doing(Workload::Operator, "ready"),
                Case { table: Table::Failed, ..doing(Workload::Operator, "retrying or dead") },
            ],
        ),
        group(
            "operator-watching",
            "A drain of 1,000,000 rows' first 100,000, with somebody watching",
            [(false, "unwatched"), (true, "dashboard open, and a scrape every 5 s")]
                .map(|(watched, label)| Case {
                    watched,
                    messages: 100_000,
                    ..doing(Workload::Drain { more: 900_000 }, label)
                })
                .into(),
        ),
        group("features-small", "Each feature with 100 messages, in µs a message", features(100)),
        group("features-large", "The same with 10,000", features(10_000)),
        group("idle", "An idle instance", vec![doing(Workload::Idle, OURS.name())]),
        group(
            "unused-route",
            "A route that does not use the outbox, over HTTP",
            vec![doing(Workload::UnusedRoute, OURS.name())],
        ),
        group(
            "wide-databases",
            "Drain from other databases",
            vec![
                drain().of(&Lapin),
                on(Server::MySql, "MySQL"),
                on(Server::MariaDb, "MariaDB"),
                on(Server::Sqlite, "SQLite"),
                #[cfg(feature = "mongodb")]
                Case { server: Server::MongoDb, ..drain() }.of(&crate::mongo::OnMongo),
            ],
        ),
        group(
            "wide-one-key",
            "Drain one key",
            Case { keys: Keys::Even(1), messages: 6000, ..drain() }.beside(&LapinByKey, &[]),
        ),
        group(
            "wide-skewed",
            "Drain skewed keys",
            Case { keys: Keys::Skewed, ..drain() }.beside(&LapinByKey, &[]),
        ),
        group(
            "wide-no-keys",
            "Drain without keys",
            Case { keys: Keys::None, ..drain() }.beside(&Lapin, &[]),
        ),
        group(
            "wide-64k",
            "Drain 64 KiB payloads",
            beside_bounds(Case { size: 64 << 10, messages: 8000, ..drain() }),
        ),
        group(
            "wide-1m",
            "Drain 1 MiB payloads",
            beside_bounds(Case { size: 1 << 20, messages: 500, ..drain() }),
        ),
        group(
            "wide-delay",
            "Drain with 2 ms more to broker and database",
            Case { network_delay: Some(Duration::from_millis(2)), ..drain() }.beside(&Lapin, &[]),
        ),
        group(
            "wide-transaction",
            "10,000 writes in one transaction",
            vec![
                doing(
                    Workload::LargeTransaction { outbox: false },
                    "SeaORM's insert_many of the same rows",
                ),
                doing(Workload::LargeTransaction { outbox: true }, OURS.name()),
            ],
        ),
    ]
}

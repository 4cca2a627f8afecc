//! `relay`: the relay as its own process.

mod options;
mod signals;

use std::pin::pin;

use axum_outbox::{Destination, Flushed, Relay, admin::Admin};
use serde_json::json;
use tracing::{info, level_filters::LevelFilter};
use tracing_subscriber::{
    EnvFilter, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt,
};

pub(crate) use self::options::Options;
use self::signals::StopSignals;
use crate::{
    database::Database,
    failure::{Failure, Outcome},
    layout::messages,
    output::{LogWriter, Output, note},
};

/// Ends `--once` even where writers never rest. It is about six million messages.
const MOST_PASSES: usize = 1000;

pub(crate) async fn run(database: &Database, options: Options, output: Output) -> Outcome {
    start_logging();
    let name = options.destination.as_str();
    let destination = Destination::new(name, options.broker.transport()?);
    let (relay, admin) = database.open(destination, options.settings()).await?;
    let mut signals = StopSignals::catch()?;
    if options.once {
        let flushed = drain(&relay, &mut signals).await?;
        return report(&flushed, &admin, name, output).await;
    }
    relay.start().await?;
    info!(destination = name, "the relay has started");
    signals.next().await;
    stop(relay.shutdown(), &mut signals).await?;
    info!("the relay has stopped");
    Ok(())
}

fn start_logging() {
    let wanted = EnvFilter::try_from_default_env().unwrap_or_else(|_| "axum_outbox=info".into());
    // lapin logs the frames that carry the password, and sqlx each URL parameter that it ignores.
    let allowed = Targets::new()
        .with_default(LevelFilter::TRACE)
        .with_target("lapin", LevelFilter::WARN)
        .with_target("sqlx_postgres::options", LevelFilter::OFF);
    let format = tracing_subscriber::fmt().with_ansi(false).with_target(false);
    format.with_writer(|| LogWriter).with_env_filter(wanted).finish().with(allowed).init();
}

/// Waits for `ending`, unless another signal comes first.
async fn stop<T>(ending: impl Future<Output = T>, signals: &mut StopSignals) -> Outcome<T> {
    info!("stopping after the messages in flight; another signal stops at once");
    tokio::select! {
        ended = ending => Ok(ended),
        () = signals.next() => Err(Failure::new("stopped at once: what was in flight will be sent again")),
    }
}

async fn drain(relay: &Relay, signals: &mut StopSignals) -> Outcome<Flushed> {
    let mut draining = pin!(relay.drain(MOST_PASSES));
    tokio::select! {
        flushed = &mut draining => return Ok(flushed?),
        () = signals.next() => relay.shutdown().await,
    }
    Ok(stop(draining, signals).await??)
}

async fn report(flushed: &Flushed, admin: &Admin, name: &str, output: Output) -> Outcome {
    let Flushed { published, failed, held_elsewhere, .. } = *flushed;
    let unavailable = flushed.unavailable.get(name);
    let mut destinations = admin.status().await?.destinations;
    let left = destinations.remove(name).unwrap_or_default();
    let (pending, dead) = (left.totals.pending, left.totals.dead);
    output.result(
        || {
            json!({
                "published": published,
                "failed": failed,
                "pending": pending,
                "dead": dead,
                "paused": left.paused,
                "held_elsewhere": held_elsewhere,
                "unavailable": unavailable,
            })
        },
        || {
            let sent = messages(published);
            vec![format!(
                "Published {sent}; {failed} failed. Left: {pending} pending, {dead} dead."
            )]
        },
    )?;
    if left.paused {
        note(&format!("Note: the destination {name} is paused."));
    }
    if held_elsewhere > 0 {
        note(&format!("Note: other relays hold {held_elsewhere} partitions, and deliver those."));
    }
    // A misspelt name must not look like an empty outbox.
    if published + failed + pending + dead == 0 {
        for (other, _) in destinations.iter().filter(|(_, other)| other.is_unserved()) {
            note(&format!("Note: nothing waits for {name}, but messages wait for {other}."));
        }
    }
    unavailable.map_or(Ok(()), |reason| Err(Failure::new(format!("RabbitMQ is away: {reason}"))))
}

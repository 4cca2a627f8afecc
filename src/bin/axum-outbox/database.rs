//! Finds the outbox that the options name.

use std::time::Duration;

use axum_outbox::{
    Builder, Destination, Relay, Settings, Tables,
    admin::Admin,
    migration::Version,
    store::{HasTables, SqlStore},
    text::bare,
};
use clap::Args;
use sea_orm::{ConnectOptions, DatabaseConnection};

use crate::failure::{Failure, Outcome};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(next_help_heading = "Database")]
pub(crate) struct Database {
    /// The database, such as postgres://user:password@host/name
    #[arg(long, env = "DATABASE_URL", value_name = "URL", hide_env_values = true, global = true)]
    database_url: Option<String>,
    /// The PostgreSQL schema, or the other database, that holds the tables
    #[arg(long, env = "OUTBOX_SCHEMA", global = true)]
    schema: Option<String>,
    /// What the tables' names start with
    #[arg(long, env = "OUTBOX_PREFIX", global = true)]
    prefix: Option<String>,
}

enum Url<'a> {
    Sql(&'a str),
    #[cfg(feature = "mongodb")]
    MongoDb(&'a str),
}

/// What to do about a SQLite file that is not there.
#[derive(Clone, Copy, PartialEq)]
enum IfMissing {
    Create,
    Fail,
}

impl Database {
    pub(crate) fn tables(&self) -> Tables {
        let [schema, prefix] =
            [&self.schema, &self.prefix].map(|name| name.as_deref().map_or("", bare));
        Tables::new().schema(schema).prefix(prefix)
    }

    pub(crate) async fn migrate(&self) -> Outcome {
        match self.url()? {
            Url::Sql(url) => {
                let db = connect(url, IfMissing::Create).await?;
                Ok(self.tables().up(&db, Version::LATEST).await?)
            }
            #[cfg(feature = "mongodb")]
            Url::MongoDb(url) => Ok(crate::mongo::store(url, self.tables(), CONNECT_TIMEOUT)
                .await?
                .migrate()
                .await?),
        }
    }

    pub(crate) async fn admin(&self) -> Outcome<Admin> {
        let mut settings = Settings::default();
        settings.relay = Some(false);
        Ok(self.open(Destination::remote(Destination::DEFAULT), settings).await?.1)
    }

    pub(crate) async fn open(
        &self,
        destination: Destination,
        settings: Settings,
    ) -> Outcome<(Relay, Admin)> {
        match self.url()? {
            Url::Sql(url) => {
                let store = SqlStore::new(connect(url, IfMissing::Fail).await?, self.tables());
                build(store, destination, settings)
            }
            #[cfg(feature = "mongodb")]
            Url::MongoDb(url) => {
                let store = crate::mongo::store(url, self.tables(), CONNECT_TIMEOUT).await?;
                build(store, destination, settings)
            }
        }
    }

    fn url(&self) -> Outcome<Url<'_>> {
        let url = self.database_url.as_deref().map_or("", bare);
        match url.split_once("://").map(|(scheme, _)| scheme) {
            _ if url.is_empty() => {
                Err(Failure::usage("no database given: set DATABASE_URL, or pass --database-url"))
            }
            #[cfg(feature = "mongodb")]
            Some("mongodb" | "mongodb+srv") => Ok(Url::MongoDb(url)),
            #[cfg(not(feature = "mongodb"))]
            Some("mongodb" | "mongodb+srv") => Err(Failure::usage(
                "this build has no MongoDB driver: install it with `--features cli,mongodb`",
            )),
            _ => Ok(Url::Sql(url)),
        }
    }
}

fn build(
    store: impl HasTables,
    destination: Destination,
    settings: Settings,
) -> Outcome<(Relay, Admin)> {
    let built = Builder::new(store).destination(destination).settings(settings).build();
    let handle = built.map_err(|error| Failure::from(error).of_usage())?;
    Ok((handle.relay(), handle.admin()))
}

async fn connect(url: &str, if_missing: IfMissing) -> Outcome<DatabaseConnection> {
    let create = if_missing == IfMissing::Create;
    let mut options = ConnectOptions::new(url);
    options.connect_timeout(CONNECT_TIMEOUT).sqlx_logging(false);
    options.map_sqlx_sqlite_opts(move |options| options.create_if_missing(create));
    sea_orm::Database::connect(options).await.map_err(|error| match error.to_string() {
        // SeaORM quotes a URL that it cannot use, password and all.
        text if text.contains(url) => Failure::usage(
            "the database URL is not valid: write it as postgres://user:password@host/name, \
                 mysql://... or sqlite://file, with / # ? and % in a password percent-encoded",
        ),
        // sqlx tries a refused connection again until its time is up, and forgets the cause.
        text if text.contains("pool timed out") => Failure::new(format!(
            "the database did not answer within {CONNECT_TIMEOUT:?}: check its host and port"
        )),
        text if text.contains("unable to open database file") && !create => {
            Failure::new(format!("cannot open {url}: check the path, or run `axum-outbox migrate`"))
        }
        _ => error.into(),
    })
}

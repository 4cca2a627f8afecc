//! Applies, removes and checks the tables.

use sea_orm::{
    ConnectionTrait, DbBackend, DbErr, QueryResult, SqliteTransactionMode, Statement,
    TransactionOptions, TransactionSession, TransactionTrait, Value,
};

use crate::{Table, Tables, Version, tables::quote};

/// The PostgreSQL advisory lock that migrations queue on: "axoutbox" in ASCII.
const LOCK: i64 = i64::from_be_bytes(*b"axoutbox");

#[derive(Default)]
struct Applied {
    version: i32,
    /// The oldest version whose code can still use the tables.
    oldest_reader: i32,
}

impl Tables {
    /// Creates the tables, or upgrades them to `version`.
    ///
    /// It does nothing if they are there already, and any number of processes may run it at once.
    /// In a migration of your own, name a fixed version and pass `manager.get_connection()`.
    pub async fn up<C>(&self, db: &C, version: Version) -> Result<(), DbErr>
    where
        C: ConnectionTrait + TransactionTrait,
    {
        if db.get_database_backend() == DbBackend::MySql {
            // MySQL's DDL would end the transaction. It needs no lock, as every step can run twice.
            return self.apply(db, version).await;
        }
        let options = TransactionOptions {
            sqlite_transaction_mode: Some(SqliteTransactionMode::Immediate),
            ..Default::default()
        };
        let transaction = db.begin_with_options(options).await?;
        self.apply(&transaction, version).await?;
        transaction.commit().await
    }

    async fn apply(&self, db: &impl ConnectionTrait, version: Version) -> Result<(), DbErr> {
        let backend = db.get_database_backend();
        if backend == DbBackend::Postgres {
            db.execute_unprepared(&format!("SELECT pg_advisory_xact_lock({LOCK})")).await?;
        }
        let tables = self.resolve(db).await?;
        let applied = tables.applied(db).await?;
        tables.refuse_foreign_table(db).await?;
        // Even CREATE SCHEMA IF NOT EXISTS needs a privilege that few applications have.
        if let Some(create) = self.create_schema(backend)
            && !self.schema_exists(db).await?
        {
            db.execute_unprepared(&create).await?;
        }
        for step in Version::ALL {
            if step as i32 > applied.version && step <= version {
                for statement in step.statements(&tables, backend) {
                    db.execute_unprepared(&statement).await?;
                }
            }
        }
        Ok(())
    }

    /// Drops the tables, and with them every message that is not delivered yet.
    pub async fn down(&self, db: &impl ConnectionTrait) -> Result<(), DbErr> {
        let tables = self.resolve(db).await?;
        tables.refuse_foreign_table(db).await?;
        for table in Table::ALL.into_iter().rev() {
            let name = tables.qualified(db.get_database_backend(), table);
            db.execute_unprepared(&format!("DROP TABLE IF EXISTS {name}")).await?;
        }
        Ok(())
    }

    /// The SQL that [`up`](Self::up) runs on an empty database, for teams that apply it themselves.
    pub fn sql(&self, backend: DbBackend) -> Result<String, DbErr> {
        self.validate(backend)?;
        let steps = Version::ALL.map(|step| step.statements(self, backend));
        let statements = self.create_schema(backend).into_iter().chain(steps.concat());
        Ok(statements.map(|statement| statement + ";\n").collect())
    }

    /// Checks that this release can use the tables, and returns them with their schema filled in.
    #[doc(hidden)]
    pub async fn check(&self, db: &impl ConnectionTrait) -> Result<Self, DbErr> {
        let tables = self.resolve(db).await?;
        let applied = tables.applied(db).await?;
        let ours = Version::LATEST as i32;
        let name = self.name(Table::Messages);
        if applied.version < ours {
            let fault = match applied.version {
                0 => "is missing".to_owned(),
                found => format!("has version {found} and this release needs {ours}"),
            };
            let call = match *self == Self::new() {
                true => "`axum_outbox::migrate(&db)`",
                false => "`up(&db, Version::LATEST)` on the same `Tables`",
            };
            return Err(DbErr::Migration(format!(
                "table {name} {fault}: run `{}`, or call {call}",
                self.command()
            )));
        }
        if applied.oldest_reader > ours {
            return Err(DbErr::Migration(format!(
                "table {name} has version {}, which this release cannot use: upgrade axum-outbox",
                applied.version
            )));
        }
        Ok(tables)
    }

    /// Fills in the schema, so that statements do not depend on a session's search path.
    async fn resolve(&self, db: &impl ConnectionTrait) -> Result<Self, DbErr> {
        let backend = db.get_database_backend();
        self.validate(backend)?;
        if self.schema.is_some() || backend == DbBackend::Sqlite {
            return Ok(self.clone());
        }
        let row = if backend == DbBackend::MySql {
            query(db, "SELECT DATABASE()", []).await?
        } else {
            let sql = "SELECT coalesce((SELECT n.nspname FROM pg_class c \
                JOIN pg_namespace n ON n.oid = c.relnamespace \
                WHERE c.oid = to_regclass($1)), current_schema())::text";
            query(db, sql, [self.qualified(backend, Table::Migrations).into()]).await?
        };
        let schema: Option<String> = row.map_or(Ok(None), |row| row.try_get_by_index(0))?;
        let schema = schema.ok_or_else(|| {
            DbErr::Migration(
                "the connection has no default schema: name a database in the URL, or set a schema"
                    .into(),
            )
        })?;
        Ok(self.clone().schema(schema))
    }

    /// Fails if the application has a table of its own by the name of ours.
    async fn refuse_foreign_table(&self, db: &impl ConnectionTrait) -> Result<(), DbErr> {
        let columns = self.columns(db, Table::Messages).await?;
        if columns.is_empty() || columns.iter().any(|column| column == "held_key") {
            return Ok(());
        }
        Err(DbErr::Migration(format!(
            "a table named {} exists and is not axum-outbox's: give the outbox a prefix or a schema",
            self.name(Table::Messages)
        )))
    }

    /// The names of a table's columns, or none if it does not exist.
    async fn columns(&self, db: &impl ConnectionTrait, table: Table) -> Result<Vec<String>, DbErr> {
        let backend = db.get_database_backend();
        let (sql, values) = match backend {
            DbBackend::Sqlite => {
                ("SELECT name FROM pragma_table_info(?)", vec![self.name(table).into()])
            }
            DbBackend::MySql => (
                "SELECT CAST(column_name AS CHAR) FROM information_schema.columns \
                 WHERE table_schema = ? AND table_name = ?",
                vec![self.schema.clone().into(), self.name(table).into()],
            ),
            _ => (
                "SELECT a.attname::text FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid \
                 JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = $1 AND c.relname = $2",
                vec![self.schema.clone().into(), self.name(table).into()],
            ),
        };
        let rows = db.query_all_raw(Statement::from_sql_and_values(backend, sql, values)).await?;
        rows.iter().map(|row| row.try_get_by_index(0)).collect()
    }

    async fn applied(&self, db: &impl ConnectionTrait) -> Result<Applied, DbErr> {
        let backend = db.get_database_backend();
        if self.columns(db, Table::Migrations).await?.is_empty() {
            return Ok(Applied::default());
        }
        let sql = format!(
            "SELECT version, oldest_reader FROM {} ORDER BY version DESC LIMIT 1",
            self.qualified(backend, Table::Migrations)
        );
        let Some(row) = query(db, &sql, []).await? else {
            return Ok(Applied::default());
        };
        Ok(Applied { version: row.try_get_by_index(0)?, oldest_reader: row.try_get_by_index(1)? })
    }

    async fn schema_exists(&self, db: &impl ConnectionTrait) -> Result<bool, DbErr> {
        let sql = match db.get_database_backend() {
            DbBackend::MySql => "SELECT 1 FROM information_schema.schemata WHERE schema_name = ?",
            _ => "SELECT 1 FROM pg_namespace WHERE nspname = $1",
        };
        let found = query(db, sql, [self.schema.clone().into()]).await?;
        Ok(found.is_some())
    }

    fn create_schema(&self, backend: DbBackend) -> Option<String> {
        let schema = quote(backend, self.schema.as_ref()?);
        Some(format!("CREATE SCHEMA IF NOT EXISTS {schema}"))
    }
}

async fn query<const N: usize>(
    db: &impl ConnectionTrait,
    sql: &str,
    values: [Value; N],
) -> Result<Option<QueryResult>, DbErr> {
    let statement = Statement::from_sql_and_values(db.get_database_backend(), sql, values);
    db.query_one_raw(statement).await
}

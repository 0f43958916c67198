//! The connection, and the little that differs between SQLite and PostgreSQL.

use std::fs::{DirBuilder, File, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use poolwright_model::failure::Doing;
use poolwright_model::retry::{Patience, retry};
use poolwright_model::{Failure, FailureKind, Result};
use secrecy::{ExposeSecret, SecretString};
use sqlx::any::AnyPoolOptions;
use sqlx::{
    Any, AnyConnection, AnyPool, AssertSqlSafe, Connection, Executor, query, query_scalar, raw_sql,
};
use tokio::sync::Mutex;
use uuid::Uuid;

pub type Transaction = sqlx::Transaction<'static, Any>;

pub(crate) const READING: &str = "reading the state";
pub(crate) const WRITING: &str = "writing the state";
const FILE: &str = "state.db";
const PATIENCE: &str = "PRAGMA busy_timeout = 30000";

#[derive(Debug, Clone)]
pub enum Location {
    /// A SQLite database in this folder.
    Folder(PathBuf),
    /// A `postgres://` URL.
    Postgres(SecretString),
    /// Gone with the last clone of the store.
    Memory,
}

/// A set of tables with a format version of its own.
pub struct Tables {
    pub name: &'static str,
    /// The Nth makes format N from the one before. In SQLite's dialect, as far as PostgreSQL shares
    /// it; and `BLOB`.
    pub migrations: &'static [&'static str],
}

#[derive(Clone)]
pub struct Database {
    pool: AnyPool,
    postgres: bool,
    /// A database in memory lasts only while a connection to it is open.
    _keeper: Option<Arc<Mutex<AnyConnection>>>,
}

impl Database {
    /// Whether connecting would have to create a file.
    pub(crate) fn is_absent(location: &Location) -> Result<bool> {
        let Location::Folder(folder) = location else { return Ok(false) };
        let found = folder.join(FILE).try_exists();
        Ok(!found
            .doing_as(FailureKind::State, format!("looking for state in {}", folder.display()))?)
    }

    pub(crate) async fn connect(location: &Location) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let postgres = matches!(location, Location::Postgres(_));
        let (url, place) = match location {
            Location::Folder(folder) => (create_file(folder)?, folder.display().to_string()),
            Location::Postgres(url) => (postgres_url(url)?, "PostgreSQL".to_owned()),
            Location::Memory => {
                (format!("sqlite:file:{}?mode=memory", Uuid::new_v4()), "memory".to_owned())
            }
        };
        let opening = format!("opening the state in {place}");
        let settings: &'static [&str] = if postgres {
            // A paused engine must not keep rows locked for longer than its lease.
            &["SET idle_in_transaction_session_timeout = '15s'; SET statement_timeout = '60s'; \
               SET client_min_messages = warning"]
        } else {
            &[PATIENCE, "PRAGMA synchronous = FULL"]
        };
        // The pool would retry a connection that fails, or whose settings do, until its deadline,
        // and then hide the cause. SQLite first reads its file for the settings.
        let first = tokio::time::timeout(Duration::from_secs(20), AnyConnection::connect(&url));
        let mut first = first.await.doing_as(FailureKind::State, &opening)?.or_fail(&opening)?;
        configure(&mut first, settings).await.or_fail(&opening)?;
        let pool = AnyPoolOptions::new()
            .max_connections(if postgres { 8 } else { 1 })
            .acquire_timeout(Duration::from_secs(120))
            .test_before_acquire(postgres)
            .after_connect(move |connection, _| Box::pin(configure(connection, settings)))
            // SQLite rolls back by itself on a full disk, which the driver does not notice.
            .before_acquire(|connection, _| {
                Box::pin(async move { Ok(!connection.is_in_transaction()) })
            })
            .connect_lazy(&url)
            .or_fail(&opening)?;
        let keeper = if matches!(location, Location::Memory) {
            Some(Arc::new(Mutex::new(first)))
        } else {
            first.close().await.or_fail(&opening)?;
            None
        };
        let database = Self { pool, postgres, _keeper: keeper };
        if matches!(location, Location::Folder(_)) {
            database.use_write_ahead_log().await.or_fail(&opening)?;
        }
        Ok(database)
    }

    /// Two processes that switch a new database at once are not made to wait for each other.
    async fn use_write_ahead_log(&self) -> sqlx::Result<()> {
        let patience = |error: &sqlx::Error| match code(error).as_deref() {
            Some("5") => Patience::Brief,
            _ => Patience::None,
        };
        retry(|| raw_sql("PRAGMA journal_mode = WAL").execute(&self.pool), patience).await.map(drop)
    }

    /// Moves everything from SQLite's log into its main file and empties the log, so that the one
    /// file can be copied or put back. If a reader holds that up, the log stays, and nothing is lost.
    pub async fn checkpoint(&self) {
        if self.postgres {
            return;
        }
        let Ok(mut connection) = self.pool.acquire().await else { return };
        for statement in ["PRAGMA busy_timeout = 2000", "PRAGMA wal_checkpoint(TRUNCATE)", PATIENCE]
        {
            raw_sql(statement).execute(&mut *connection).await.ok();
        }
    }

    pub fn pool(&self) -> &AnyPool {
        &self.pool
    }

    pub fn is_postgres(&self) -> bool {
        self.postgres
    }

    pub async fn write(&self) -> sqlx::Result<Transaction> {
        self.pool.begin_with(if self.postgres { "BEGIN" } else { "BEGIN IMMEDIATE" }).await
    }

    /// A transaction that sees one moment.
    pub async fn read(&self) -> sqlx::Result<Transaction> {
        let begin = if self.postgres { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" };
        self.pool.begin_with(begin).await
    }

    /// A write that waits for every other of the same `topic`.
    pub async fn write_alone(&self, topic: &str) -> sqlx::Result<Transaction> {
        let mut transaction = self.write().await?;
        if self.postgres {
            query("SELECT 1 FROM pg_advisory_xact_lock(hashtextextended($1, 0))")
                .bind(topic)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction)
    }

    /// Unix milliseconds by the database's clock, which is the one that all engines share.
    pub async fn now(&self, connection: &mut AnyConnection) -> sqlx::Result<i64> {
        if !self.postgres {
            return Ok(jiff::Timestamp::now().as_millisecond());
        }
        query_scalar("SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint")
            .fetch_one(connection)
            .await
    }

    /// Whether the tables exist. A newer format than theirs is refused.
    pub async fn has(&self, tables: &Tables) -> Result<bool> {
        Ok(self.known_format(tables).await? > 0)
    }

    /// 0 if there are no tables.
    async fn known_format(&self, tables: &Tables) -> Result<usize> {
        let doing = "reading the state's format";
        let mut connection = self.pool.acquire().await.or_fail(doing)?;
        let (found, newest) =
            (self.format(&mut connection, tables).await.or_fail(doing)?, tables.migrations.len());
        let found = found.unwrap_or(0);
        usize::try_from(found).ok().filter(|found| *found <= newest).ok_or_else(|| {
            Failure::state(format!(
                "the {} has format {found}, and this engine knows only format {newest}",
                tables.name
            ))
            .help("use the release of Poolwright that wrote it, or a newer one")
        })
    }

    async fn format(&self, on: &mut AnyConnection, tables: &Tables) -> sqlx::Result<Option<i64>> {
        let count = if self.postgres {
            "SELECT count(*) FROM pg_tables WHERE tablename = 'formats' AND schemaname = current_schema()"
        } else {
            "SELECT count(*) FROM sqlite_master WHERE name = 'formats'"
        };
        if query_scalar::<_, i64>(count).fetch_one(&mut *on).await? == 0 {
            return Ok(None);
        }
        let version = query_scalar("SELECT version FROM formats WHERE name = $1");
        version.bind(tables.name).fetch_optional(on).await
    }

    /// Creates the tables, or brings them up to date in one transaction.
    pub async fn prepare(&self, tables: &Tables) -> Result<()> {
        if self.known_format(tables).await? == tables.migrations.len() {
            return Ok(());
        }
        let create = async {
            let mut transaction = self.write_alone("formats").await?;
            let found = self.format(&mut transaction, tables).await?.unwrap_or(0);
            for (format, migration) in (1..).zip(tables.migrations).filter(|it| it.0 > found) {
                let blob = if self.postgres { "BYTEA" } else { "BLOB" };
                let migration = format!(
                    "CREATE TABLE IF NOT EXISTS formats (name TEXT PRIMARY KEY, version BIGINT NOT NULL); {}",
                    migration.replace("BLOB", blob)
                );
                raw_sql(AssertSqlSafe(migration)).execute(&mut *transaction).await?;
                query("INSERT INTO formats VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET version = $2")
                    .bind(tables.name)
                    .bind::<i64>(format)
                    .execute(&mut *transaction)
                    .await?;
            }
            transaction.commit().await
        };
        create.await.or_fail("creating the state's tables")?;
        self.checkpoint().await;
        Ok(())
    }
}

async fn configure(on: &mut AnyConnection, settings: &'static [&'static str]) -> sqlx::Result<()> {
    on.execute(AssertSqlSafe(settings.join("; "))).await.map(drop)
}

/// SQLite gives its other files the mode of this one.
fn create_file(folder: &Path) -> Result<String> {
    let create = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let path = std::path::absolute(folder.join(FILE))?;
        // Closing any handle of an open database would drop this process's locks on it.
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path) {
            Ok(_) => File::open(folder)?.sync_all()?,
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        path.canonicalize()
    };
    let path = create()
        .doing_as(FailureKind::State, format!("creating the state in {}", folder.display()))?;
    let url = url::Url::from_file_path(&path)
        .map_err(|()| Failure::state(format!("{} cannot hold the state", folder.display())))?;
    Ok(format!("sqlite://{}", url.path()))
}

fn postgres_url(url: &SecretString) -> Result<String> {
    let url = url.expose_secret();
    if url.starts_with("postgres://") || url.starts_with("postgresql://") {
        return Ok(url.to_owned());
    }
    Err(Failure::invalid("the database's URL must start with `postgres://`"))
}

fn code(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

/// Like `Doing`, with advice for the errors that a user can mend.
pub trait OrFail<T> {
    fn or_fail(self, doing: &str) -> Result<T>;
}

impl<T> OrFail<T> for sqlx::Result<T> {
    fn or_fail(self, doing: &str) -> Result<T> {
        self.map_err(|error| match code(&error).as_deref() {
            // SQLITE_FULL, SQLITE_IOERR_SHMSIZE and PostgreSQL's disk_full.
            Some("13" | "4874" | "53100") => Failure::state(format!("{doing}: the disk is full"))
                .help("the state is as it was before this write; free some space and run again"),
            // SQLITE_CORRUPT and SQLITE_NOTADB.
            Some("11" | "26") => {
                Failure::state(format!("{doing}: {FILE} is damaged, or is no SQLite database"))
                    .help("move it aside, then use `engine state import` or `engine recover`")
            }
            // SQLITE_READONLY and SQLITE_CANTOPEN, with their extended codes for a file or folder.
            Some("8" | "264" | "520" | "776" | "1032" | "1288" | "1544" | "14" | "526") => {
                Failure::state(format!("{doing}: {FILE} or its folder cannot be written to")).help(
                    "SQLite writes there even to read; mend the permissions, or copy the folder \
                     and point --state at the copy",
                )
            }
            _ => Failure::caused(doing, &error).kind(FailureKind::State),
        })
    }
}

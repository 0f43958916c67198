//! Opening the state, and everything that reads it without a lock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use poolwright_model::state::State;
use poolwright_model::{Failure, Result};
use poolwright_secrets::{DataKey, KeySource};
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, query_as, query_scalar};

use crate::column::{decode, time};
use crate::database::{Database, Location, OrFail, READING, Tables};
use crate::erase;
use crate::holder::Holder;
use crate::record::{self, Unreadable};

const TABLES: Tables = Tables { name: "state", migrations: &[include_str!("tables.sql")] };

/// How long a lock outlasts the last sign of life of a holder on another machine.
pub const LEASE: Duration = Duration::from_secs(30);

/// By tenant and cluster, the wrapped key that a passphrase last opened, and what was in it.
/// Stretching a passphrase is slow on purpose, and a command reads many secrets.
pub(crate) type Unwrapped =
    Arc<tokio::sync::Mutex<HashMap<(String, String), (Vec<u8>, Arc<DataKey>)>>>;

#[derive(Clone)]
pub struct Store {
    pub(crate) database: Database,
    pub(crate) key: KeySource,
    pub(crate) lease: Duration,
    pub(crate) unwrapped: Unwrapped,
}

/// A tenant's clusters but one.
#[derive(Debug, Default)]
pub struct Others {
    pub states: Vec<State>,
    /// Why each of the rest cannot be read: it is damaged, or from a newer release.
    pub unreadable: Vec<Failure>,
}

/// One holding of a cluster's lock.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunRecord {
    pub operation: String,
    pub holder: String,
    pub started: Timestamp,
    /// None while it runs, and after a kill until the next run takes the lock.
    pub ended: Option<Timestamp>,
    pub outcome: Option<String>,
}

impl Store {
    /// Opens the state, creating it if need be. The key is not touched until a secret is.
    pub async fn open(location: &Location, key: KeySource) -> Result<Self> {
        let database = Database::connect(location).await?;
        database.prepare(&TABLES).await?;
        erase::stored_addons(&database).await?;
        Ok(Self::new(database, key))
    }

    /// Opens the state if there is any, and creates nothing.
    pub async fn open_existing(location: &Location, key: KeySource) -> Result<Option<Self>> {
        if Database::is_absent(location)? {
            return Ok(None);
        }
        let database = Database::connect(location).await?;
        Ok(database.has(&TABLES).await?.then(|| Self::new(database, key)))
    }

    fn new(database: Database, key: KeySource) -> Self {
        Self { database, key, lease: LEASE, unwrapped: Unwrapped::default() }
    }

    /// Sets how long a lock outlasts its holder's last sign of life.
    #[must_use]
    pub fn with_lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// For those who keep tables of their own beside the state.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// The names of a tenant's clusters, in order.
    pub async fn clusters(&self, tenant: &str) -> Result<Vec<String>> {
        let names =
            query_scalar("SELECT cluster FROM clusters WHERE tenant = $1 AND record IS NOT NULL");
        let mut names: Vec<String> =
            names.bind(tenant).fetch_all(self.database.pool()).await.or_fail(READING)?;
        names.sort();
        Ok(names)
    }

    pub async fn load(&self, tenant: &str, cluster: &str) -> Result<Option<State>> {
        let state = self.rows(tenant, cluster).await?.map(|rows| rows.state());
        state.transpose().map_err(|unreadable| unreadable.explain(cluster))
    }

    /// One that cannot be read is no reason to stop work on `cluster`.
    pub async fn others(&self, tenant: &str, cluster: &str) -> Result<Others> {
        let mut others = Others::default();
        for name in self.clusters(tenant).await?.iter().filter(|name| *name != cluster) {
            match self.rows(tenant, name).await?.map(|rows| rows.state()).transpose() {
                Ok(state) => others.states.extend(state),
                Err(unreadable) => others.unreadable.push(unreadable.explain(name)),
            }
        }
        Ok(others)
    }

    pub(crate) async fn rows(&self, tenant: &str, cluster: &str) -> Result<Option<Rows>> {
        let mut transaction = self.database.read().await.or_fail(READING)?;
        let rows = Rows::read(&mut transaction, tenant, cluster).await;
        transaction.commit().await.or_fail(READING)?;
        rows
    }

    /// The runs on a cluster, oldest first. They outlast the cluster.
    pub async fn history(&self, tenant: &str, cluster: &str) -> Result<Vec<RunRecord>> {
        let rows = query_as::<_, (String, String, i64, Option<i64>, Option<String>)>(
            "SELECT operation, holder, started, ended, outcome FROM runs \
             WHERE tenant = $1 AND cluster = $2 ORDER BY number",
        )
        .bind(tenant)
        .bind(cluster)
        .fetch_all(self.database.pool())
        .await
        .or_fail(READING)?;
        let records = rows.into_iter().map(|(operation, holder, started, ended, outcome)| {
            let holder = decode::<Holder>("a run", &holder)?.to_string();
            let (started, ended) = (time(started)?, ended.map(time).transpose()?);
            Ok(RunRecord { operation, holder, started, ended, outcome })
        });
        records.collect()
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

/// A cluster's records, as text.
pub(crate) struct Rows {
    pub serial: u64,
    pub cluster: String,
    machines: Vec<(String, String)>,
}

impl Rows {
    pub async fn read(on: &mut AnyConnection, tenant: &str, cluster: &str) -> Result<Option<Self>> {
        let head: Option<(i64, String)> = query_as(
            "SELECT serial, record FROM clusters \
             WHERE tenant = $1 AND cluster = $2 AND record IS NOT NULL",
        )
        .bind(tenant)
        .bind(cluster)
        .fetch_optional(&mut *on)
        .await
        .or_fail(READING)?;
        let Some((serial, record)) = head else { return Ok(None) };
        let machines =
            query_as("SELECT machine, record FROM machines WHERE tenant = $1 AND cluster = $2")
                .bind(tenant)
                .bind(cluster)
                .fetch_all(on)
                .await
                .or_fail(READING)?;
        Ok(Some(Self { serial: serial.cast_unsigned(), cluster: record, machines }))
    }

    pub fn state(&self) -> Result<State, Unreadable> {
        let cluster = record::parse(&self.cluster)?;
        let machines =
            self.machines.iter().map(|(name, text)| Ok((name.clone(), record::parse(text)?)));
        let machines = machines.collect::<Result<_, Unreadable>>()?;
        Ok(State { serial: self.serial, cluster, machines })
    }
}

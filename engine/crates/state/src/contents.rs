//! One cluster's records and opened secrets, as an export or a backup carries them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use poolwright_model::blueprint::declaration;
use poolwright_model::state::{ClusterRecord, SecretKey, State};
use poolwright_model::wit::bootstrap::SecretSource;
use poolwright_model::wit::{KUBECONFIG, SNAPSHOT};
use poolwright_model::{Failure, Result, Secret};
use poolwright_secrets::KeySource;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sqlx::query_as;
use uuid::Uuid;

use crate::column::encode;
use crate::database::{Location, OrFail, READING};
use crate::lease::Lease;
use crate::record::{self, Unreadable, numbered};
use crate::store::{Rows, Store};
use crate::vault;

#[derive(Clone)]
pub struct Contents {
    pub state: State,
    pub(crate) secrets: HashMap<SecretKey, Arc<Secret>>,
}

/// What a store would hold once it had all that it needs from a backup.
pub struct Completed {
    pub contents: Contents,
    /// The store's own records are missing, damaged or older, so these are the backup's.
    pub has_backups_records: bool,
    /// Why the store's own secrets cannot be opened.
    pub lost_key: Option<Failure>,
}

#[derive(Serialize, Deserialize)]
struct Encoded<C, M> {
    state: EncodedState<C, M>,
    secrets: Vec<EncodedSecret>,
}

/// Its records name their format and are migrated, as those in the database are.
#[derive(Serialize, Deserialize)]
struct EncodedState<C, M> {
    serial: u64,
    cluster: C,
    machines: BTreeMap<String, M>,
}

#[derive(Serialize, Deserialize)]
struct EncodedSecret {
    machine: Option<String>,
    name: String,
    base64: String,
}

/// A secret's machine, name and sealed value.
type SecretRow = (String, String, Vec<u8>);

impl Contents {
    pub(crate) fn encode(&self) -> Result<Secret> {
        let State { serial, cluster, machines } = &self.state;
        let machines = machines.iter().map(|(name, record)| (name.clone(), numbered(record)));
        let state = EncodedState {
            serial: *serial,
            cluster: numbered(cluster),
            machines: machines.collect(),
        };
        let secrets = self.secrets.iter().map(|(key, value)| EncodedSecret {
            machine: key.machine.clone(),
            name: key.name.clone(),
            base64: BASE64_STANDARD.encode(value.expose_secret()),
        });
        Ok(encode(&Encoded { state, secrets: secrets.collect() })?.into_bytes().into())
    }

    /// None: it was authentic, so a newer release wrote it.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        type Fields = Map<String, Value>;
        let Encoded::<Fields, Fields> { state, secrets } = serde_json::from_slice(bytes).ok()?;
        let machines = state
            .machines
            .into_iter()
            .map(|(name, fields)| Some((name, record::read(fields).ok()?)));
        let (cluster, machines) =
            (record::read(state.cluster).ok()?, machines.collect::<Option<_>>()?);
        let secrets = secrets.into_iter().map(|EncodedSecret { machine, name, base64 }| {
            let value = Secret::from(BASE64_STANDARD.decode(base64).ok()?);
            Some((SecretKey { machine, name }, Arc::new(value)))
        });
        let state = State { serial: state.serial, cluster, machines };
        Some(Self { state, secrets: secrets.collect::<Option<_>>()? })
    }

    /// A store in memory that holds just this, to try changes on.
    pub async fn in_memory(&self) -> Result<Store> {
        let key = KeySource::Passphrase(Uuid::new_v4().to_string().into());
        let store = Store::open(&Location::Memory, key).await?;
        let owner = &self.state.cluster.owner;
        store.lock(&owner.tenant, &owner.cluster, "import").await?.replace(self).await?;
        Ok(store)
    }

    /// Takes the secrets that it lacks, and those that go with the snapshot. Says whether there were
    /// any. A machine's fit only the instance that they were made for.
    fn take_secrets_of(&mut self, backup: &Self) -> bool {
        let instance = |state: &State, name| Some(state.machines.get(name)?.machine.instance);
        let mut changed = false;
        for (key, value) in &backup.secrets {
            let fits = |name| instance(&self.state, name) == instance(&backup.state, name);
            let is_needed = self.secrets.get(key).is_none_or(|own| {
                backup.goes_with_snapshot(key) && own.expose_secret() != value.expose_secret()
            });
            if is_needed && key.machine.as_ref().is_none_or(fits) {
                self.secrets.insert(key.clone(), Arc::clone(value));
                changed = true;
            }
        }
        changed
    }

    /// What was read from the cluster, such as its encryption keys, may have been rotated since,
    /// and the new value would not open this snapshot. A kubeconfig is best when it is newest.
    fn goes_with_snapshot(&self, key: &SecretKey) -> bool {
        let declared = declaration(&self.state.cluster.blueprint, &key.name);
        key.machine.is_none()
            && key.name != KUBECONFIG
            && declared.is_some_and(|secret| secret.source == SecretSource::Captured)
    }
}

impl Store {
    /// Leaves out the snapshot that the first release kept as a secret, which may have any size.
    pub async fn contents(&self, tenant: &str, cluster: &str) -> Result<Contents> {
        let unknown = || Failure::not_found(format!("the state has no cluster `{cluster}`"));
        let (rows, sealed) = self.rows_and_secrets(tenant, cluster).await?.ok_or_else(unknown)?;
        let state = rows.state().map_err(|unreadable| unreadable.explain(cluster))?;
        let data_key = self.data_key(tenant, cluster).await?;
        let secrets = sealed.into_iter().map(|(machine, name, sealed)| {
            let key = secret_key(machine, name);
            let value = vault::open(data_key.as_deref().ok_or_else(unknown)?, &key, &sealed)?;
            Ok((key, Arc::new(value)))
        });
        Ok(Contents { state, secrets: secrets.collect::<Result<_>>()? })
    }

    /// Changes nothing. None if this store needs nothing from the `backup`.
    pub async fn completed_by(&self, backup: &Contents) -> Result<Option<Completed>> {
        let owner = &backup.state.cluster.owner;
        let mut completed =
            Completed { contents: backup.clone(), has_backups_records: true, lost_key: None };
        let Some((rows, sealed)) = self.rows_and_secrets(&owner.tenant, &owner.cluster).await?
        else {
            return Ok(Some(completed));
        };
        let Some(state) =
            rows.of_same_cluster(&backup.state)?.filter(|_| rows.serial >= backup.state.serial)
        else {
            completed.contents.state.serial = rows.serial.max(backup.state.serial);
            return Ok(Some(completed));
        };

        let mut contents = Contents { state, secrets: HashMap::new() };
        match self.try_data_key(&owner.tenant, &owner.cluster).await? {
            Some(Ok(data_key)) => {
                let opened = sealed.into_iter().filter_map(|(machine, name, sealed)| {
                    let key = secret_key(machine, name);
                    let value = vault::open(&data_key, &key, &sealed).ok()?;
                    Some((key, Arc::new(value)))
                });
                contents.secrets.extend(opened);
            }
            Some(Err(failure)) => completed.lost_key = Some(failure),
            None => {}
        }
        if !contents.take_secrets_of(backup) {
            return Ok(None);
        }
        // The restored cluster has never seen one that was made later, so that may be made anew.
        let Contents { state, secrets } = &mut contents;
        state.cluster.secrets.retain(|name| secrets.contains_key(&SecretKey::cluster(name)));
        Ok(Some(Completed { contents, has_backups_records: false, ..completed }))
    }

    async fn rows_and_secrets(
        &self,
        tenant: &str,
        cluster: &str,
    ) -> Result<Option<(Rows, Vec<SecretRow>)>> {
        let mut transaction = self.database.read().await.or_fail(READING)?;
        let rows = Rows::read(&mut transaction, tenant, cluster).await?;
        let secrets = query_as(
            "SELECT machine, name, sealed FROM secrets \
             WHERE tenant = $1 AND cluster = $2 AND name <> $3",
        );
        let secrets = secrets.bind(tenant).bind(cluster).bind(SNAPSHOT);
        let secrets = secrets.fetch_all(&mut *transaction).await.or_fail(READING)?;
        transaction.commit().await.or_fail(READING)?;
        Ok(rows.map(|rows| (rows, secrets)))
    }
}

fn secret_key(machine: String, name: String) -> SecretKey {
    SecretKey { machine: Some(machine).filter(|name| !name.is_empty()), name }
}

impl Rows {
    /// Their state, or None if they are damaged. Refuses those of another cluster than the backup's.
    pub(crate) fn of_same_cluster(&self, backup: &State) -> Result<Option<State>> {
        let owner = &backup.cluster.owner;
        if let Ok(record) = record::parse::<ClusterRecord>(&self.cluster)
            && record.owner.cluster_id != owner.cluster_id
        {
            let (name, ours, its) = (&owner.cluster, record.owner.cluster_id, owner.cluster_id);
            return Err(Failure::refused(format!(
                "the state holds another cluster that is also named `{name}`"
            ))
            .detail(format!("the state's:  {ours}\nthe backup's: {its}"))
            .help("nothing was changed; name a backup of this cluster, or another state with `--state`"));
        }
        match self.state() {
            Ok(state) => Ok(Some(state)),
            Err(Unreadable::Damaged(_)) => Ok(None),
            Err(newer) => Err(newer.explain(&owner.cluster)),
        }
    }
}

impl Lease {
    /// Puts `contents` in place of the cluster's records and secrets, all at once.
    pub async fn replace(&self, contents: &Contents) -> Result<()> {
        let Self { store, tenant, cluster, .. } = self;
        let mut cached = self.data_key.lock().await;
        let (data_key, mut statements) = match store.try_data_key(tenant, cluster).await? {
            // With the key stays the snapshot from before the last upgrade.
            Some(Ok(data_key)) => {
                let secrets =
                    "DELETE FROM secrets WHERE tenant = $1 AND cluster = $2 AND name <> $3";
                let deletions = vec![
                    self.statement(secrets).bind(SNAPSHOT),
                    self.statement("DELETE FROM machines WHERE tenant = $1 AND cluster = $2"),
                    self.statement("DELETE FROM clusters WHERE tenant = $1 AND cluster = $2"),
                ];
                (data_key, deletions)
            }
            _ => {
                // This is the way back from a lost key file, so here a new one may replace it.
                store.key.create_if_missing()?;
                let (data_key, wrapped) = store.new_data_key(tenant, cluster).await?;
                let mut statements = self.delete_everything().await?;
                statements.push(self.put_data_key(wrapped));
                (Arc::new(data_key), statements)
            }
        };
        let Contents { state, secrets } = contents;
        let put_cluster = self.statement("INSERT INTO clusters VALUES ($1, $2, $3, $4)");
        let record = encode(&numbered(&state.cluster))?;
        statements.push(put_cluster.bind(state.serial.cast_signed()).bind(record));
        for record in state.machines.values() {
            statements.push(self.put_machine(record)?);
        }
        for (key, value) in secrets {
            statements.push(self.put_secret(&data_key, key, value)?);
        }
        self.write(statements).await?;
        *cached = Some(data_key);
        Ok(())
    }
}

/// For an export or a backup in a format that this release does not know.
pub(crate) fn newer() -> Failure {
    Failure::state("it was written by a newer release of Poolwright")
        .help("use that release or a later one")
}

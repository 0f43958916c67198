//! Asks every machine of a cluster that is to be adopted, with the user's own login.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use poolwright_executor::{Identity, Look, Probes, SecretStore};
use poolwright_model::fleet::UsersLogin;
use poolwright_model::observation::{Observation, Seen};
use poolwright_model::state::{MachineRecord, SecretKey, State};
use poolwright_model::wit::bootstrap::{Access, Datastore, Lifetime, SecretSource};
use poolwright_model::{Failure, Result, Secret};
use poolwright_planner::{Inspection, Sighted};
use poolwright_remote::fingerprint;
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use crate::{Loaded, Runner, supplied};

const DEADLINE: Duration = Duration::from_secs(90);
const AT_ONCE: usize = 32;

pub(crate) struct Inspected {
    pub inspection: Inspection,
    pub observation: Observation,
    /// The cluster's own.
    pub secrets: Vec<(SecretKey, Secret)>,
}

struct InMemory(Mutex<HashMap<SecretKey, Secret>>);

fn copy(secret: &Secret) -> Secret {
    secret.expose_secret().to_vec().into()
}

#[async_trait]
impl SecretStore for InMemory {
    async fn secret(&self, key: &SecretKey) -> Result<Option<Secret>> {
        Ok(self.0.lock().await.get(key).map(copy))
    }

    async fn save_secrets(&self, secrets: &[(SecretKey, Secret)]) -> Result<()> {
        self.0.lock().await.extend(secrets.iter().map(|(key, value)| (key.clone(), copy(value))));
        Ok(())
    }
}

impl Runner {
    /// Notes the host keys in `state`, and that there is a kubeconfig.
    pub(crate) async fn inspect(
        &self,
        state: &mut State,
        units: &Probes,
        login: &UsersLogin,
        loaded: &Loaded,
    ) -> Result<Inspected> {
        match state.cluster.blueprint.access {
            Access::Ssh => self.pin_host_keys(state, login).await?,
            Access::Talos(_) => require_talos_access(state, login)?,
        }
        state.cluster.credentials_for.get_or_insert_with(|| state.cluster.versions.clone());
        let state = &*state;
        let secrets =
            InMemory(Mutex::new(supplied::read_all(self, loaded).await?.into_iter().collect()));
        let control_planes =
            Vec::from_iter(state.machines.values().filter(|it| it.machine.is_control_plane()));
        let source = control_planes.first().copied();
        let source = source.ok_or_else(|| Failure::invalid("no control plane is listed"))?;
        let look = Look::new(state, control_planes, &*self.site.fleet, &secrets);
        let look = &look.with_deadline(DEADLINE).with_login(login);
        let about = |record: &MachineRecord, failure: Failure| {
            failure.during(format!("inspecting {}", record.machine.name))
        };
        let units_of =
            |it: &MachineRecord| units.get(&it.machine.name).map_or(&[][..], Vec::as_slice);

        look.learn(source, units_of(source)).await.map_err(|failure| about(source, failure))?;
        let mut questions = Vec::new();
        for record in state.machines.values() {
            questions.push(async move {
                let asked =
                    tokio::try_join!(look.identity(record), look.inspect(record, units_of(record)));
                let (Identity { boot_id, macs }, answers) =
                    asked.map_err(|it| about(record, it))?;
                let host_key = record.host_key.as_deref().map(fingerprint).transpose()?;
                Ok::<_, Failure>((
                    record.machine.name.clone(),
                    Sighted { boot_id, macs, host_key, answers },
                ))
            });
        }
        let machines = stream::iter(questions).buffered(AT_ONCE).try_collect().await?;
        let (nodes, _) =
            look.nodes().await.map_err(|it| it.during("listing the cluster's Nodes"))?;
        let members = match state.cluster.blueprint.datastore {
            Datastore::Voting => look.seen(look.members(units).await),
            Datastore::Single | Datastore::External => Seen::NotAsked,
        };
        let observation =
            Observation { nodes: Seen::Known(nodes), members, ..Observation::default() };

        let mut learnt = std::mem::take(&mut *secrets.0.lock().await);
        learnt.retain(|key, _| SecretKey::supplied_name(&key.name).is_none());
        let names = BTreeSet::from_iter(learnt.keys().map(|key| key.name.clone()));
        let inspection =
            Inspection { machines, source: source.machine.name.clone(), learnt: names };
        Ok(Inspected { inspection, observation, secrets: learnt.into_iter().collect() })
    }

    async fn pin_host_keys(&self, state: &mut State, login: &UsersLogin) -> Result<()> {
        let (fleet, ssh) = (&self.site.fleet, &state.cluster.spec.ssh);
        let mut logins = Vec::new();
        for record in state.machines.values_mut() {
            logins.push(async move {
                let login = record.ssh_login(ssh, login.ssh.clone());
                let key = fleet.host_key(&record.target()?, &login).await.map_err(|failure| {
                    failure.during(format!("inspecting {}", record.machine.name)).help(format!(
                        "check its address, and that --ssh-key or the SSH agent lets `{}` in; \
                         `ssh.user` names that login, which needs sudo",
                        ssh.user
                    ))
                })?;
                record.host_key = Some(key);
                Ok(())
            });
        }
        stream::iter(logins).buffered(AT_ONCE).try_collect().await
    }
}

/// Without a talosconfig, only secrets that the user supplies can let the engine in.
fn require_talos_access(state: &State, login: &UsersLogin) -> Result<()> {
    let mut secrets = state.cluster.blueprint.secrets.iter();
    let is_generated = secrets.any(|it| {
        it.lifetime == Lifetime::Cluster && matches!(it.source, SecretSource::Authority(_))
    });
    match is_generated && login.talos.is_none() {
        true => Err(Failure::invalid("there is no way into these machines").help(
            "name your talosconfig with --talosconfig, or the cluster's secrets under `secrets`",
        )),
        false => Ok(()),
    }
}

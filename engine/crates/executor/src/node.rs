//! Actions on a machine's Kubernetes Node.

use std::sync::Arc;
use std::time::Duration;

use poolwright_model::fleet::{Drain, Kubernetes, NodeStatus};
use poolwright_model::plan::DrainPolicy;
use poolwright_model::provider::Report;
use poolwright_model::state::{
    Disruption, MachineRecord, NodeMetadata, Phase, SecretKey, Transition,
};
use poolwright_model::version::Version;
use poolwright_model::wit::steps::KubernetesObject;
use poolwright_model::wit::{KUBECONFIG, KUBERNETES};
use poolwright_model::{Failure, Result};

use crate::task::Task;
use crate::wait::patiently;

pub const API_DEADLINE: Duration = Duration::from_secs(300);
const READY_DEADLINE: Duration = Duration::from_secs(900);
pub const API_PORT: u16 = 6443;

type Servers = Vec<(String, u16)>;

/// The client, for as long as the servers stay the same.
#[derive(Default)]
pub struct Api(tokio::sync::Mutex<Option<(Servers, Arc<dyn Kubernetes>)>>);

impl Api {
    pub async fn forget(&self) {
        *self.0.lock().await = None;
    }
}

impl Task<'_> {
    pub async fn kubernetes(&self) -> Result<Arc<dyn Kubernetes>> {
        let servers = self.servers();
        let mut cached = self.run.api.0.lock().await;
        if let Some((_, client)) = cached.as_ref().filter(|(known, _)| *known == servers) {
            return Ok(client.clone());
        }
        let kubeconfig = self.run.vault.required(&SecretKey::cluster(KUBECONFIG)).await?;
        let client = self.run.context.fleet.kubernetes(&kubeconfig, &servers).await?;
        *cached = Some((servers, client.clone()));
        Ok(client)
    }

    /// The control planes themselves come first: the endpoint may be an address that only the
    /// cluster's network or DNS knows.
    fn servers(&self) -> Servers {
        let endpoint = &self.run.plan.record.endpoint;
        let mut members = self.control_planes();
        members.retain(|record| (Phase::Joined..Phase::Leaving).contains(&record.phase()));
        members.sort_by_key(|record| record.disruption().is_some());
        let direct = members.iter().filter_map(MachineRecord::access_address);
        let mut servers: Servers = direct.map(|address| (address.to_string(), API_PORT)).collect();
        if !servers.contains(&(endpoint.host.clone(), endpoint.port)) {
            servers.push((endpoint.host.clone(), endpoint.port));
        }
        servers
    }

    /// Makes a call, and makes it again for as long as the API is away.
    pub async fn ask<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        limit: Duration,
        call: impl Fn(Arc<dyn Kubernetes>) -> F,
    ) -> Result<T> {
        patiently(what, limit, self, |_| async { call(self.kubernetes().await?).await }).await
    }

    /// Whether a Node of the cluster's name exists does not matter: the answer needs the datastore.
    pub async fn await_api(&self) -> Result<()> {
        let name = self.subject();
        let call = |api: Arc<dyn Kubernetes>| async move { api.node(name).await.map(drop) };
        self.ask("the API", API_DEADLINE, call).await
    }

    async fn set_schedulable(&self, schedulable: bool) -> Result<()> {
        let name = self.subject();
        let call =
            |api: Arc<dyn Kubernetes>| async move { api.set_schedulable(name, schedulable).await };
        self.ask("the API", API_DEADLINE, call).await
    }

    pub async fn disrupt(&self, drain: Option<DrainPolicy>, reboot: bool) -> Result<()> {
        let name = self.subject();
        if self.run.to_stop.contains(name) {
            self.await_unlocked().await?;
        }
        let node = match drain {
            Some(_) => {
                self.ask("the API", API_DEADLINE, |api| async move { api.node(name).await }).await?
            }
            None => None,
        };
        if self.record()?.machine.is_node() {
            self.look_again().await?;
        }
        let disruption = Disruption {
            // A node that someone else cordoned stays so afterwards.
            cordoned: node.as_ref().is_some_and(|node| node.schedulable),
            reboot,
            stale_boot: node.as_ref().map(|node| node.boot_id.clone()),
        };
        self.edit(|record| record.life.take_out_of_service(disruption)).await?;
        let Some((policy, node)) = drain.zip(node) else { return Ok(()) };
        if node.schedulable {
            self.set_schedulable(false).await?;
        }
        let attempt = |deadline| async move {
            let drain = Drain { deadline, ignore_budgets: policy.ignore_budgets };
            self.kubernetes().await?.drain(name, drain, self).await
        };
        let drained =
            patiently("the drain", Duration::from_secs(policy.seconds.into()), self, attempt);
        drained.await.map_err(|failure| {
            failure.help(format!(
                "{name} is kept. Make room for its pods and run again; or pass \
                 --ignore-budgets, or --dead {name} if the machine does not answer"
            ))
        })
    }

    pub async fn sync_node(&self, wanted: &NodeMetadata) -> Result<()> {
        let record = self.record()?;
        // First, because only the labels show a later plan that this is still to do.
        if let Some(id) = self.run.context.provider.provider_id(&record) {
            self.claim_provider_id(&id).await?;
        }
        let (name, previous) = (self.subject(), &record.node.unwrap_or_default());
        let call = |api: Arc<dyn Kubernetes>| async move {
            api.node(name).await?.ok_or_else(|| Failure::transient("it has not registered"))?;
            api.update_node(name, previous, wanted).await
        };
        self.edit(|record| record.node.iter_mut().for_each(|node| unsettle(node, wanted))).await?;
        self.ask("its Node", READY_DEADLINE, call).await?;
        self.edit(|record| record.node = Some(wanted.clone())).await
    }

    async fn claim_provider_id(&self, id: &str) -> Result<()> {
        let name = self.subject();
        let call = |api: Arc<dyn Kubernetes>| async move { api.claim_provider_id(name, id).await };
        let found = self.ask("its Node", READY_DEADLINE, call).await?;
        if found != id {
            self.warn(&format!(
                "its Node keeps the provider ID `{found}`, since Kubernetes lets none change; \
                 switch off what set it, and run `engine replace {name}` to get `{id}`"
            ));
        }
        Ok(())
    }

    pub async fn await_ready(&self) -> Result<()> {
        let record = &self.record()?;
        if record.machine.is_node() {
            let name = self.subject();
            let call = |api: Arc<dyn Kubernetes>| async move {
                unready(record, api.node(name).await?)
                    .map_or(Ok(()), |why| Err(Failure::transient(why)))
            };
            self.ask("its Node to be Ready", READY_DEADLINE, call).await?;
        }
        if record.disruption().is_some_and(|disruption| disruption.cordoned) {
            self.set_schedulable(true).await?;
        }
        self.edit(|record| record.life.apply(Transition::InService)).await
    }

    pub async fn delete_nodes(&self, names: &[String]) -> Result<()> {
        for name in names {
            let (api_version, kind, name) = ("v1".into(), "Node".into(), name.clone());
            self.delete_object(&KubernetesObject { api_version, kind, namespace: None, name })
                .await?;
        }
        Ok(())
    }

    pub async fn delete_object(&self, object: &KubernetesObject) -> Result<()> {
        let what = format!("{} {} to go", object.kind, object.name);
        patiently(&what, API_DEADLINE, self, |_| self.try_delete(object)).await
    }

    pub async fn try_delete(&self, object: &KubernetesObject) -> Result<()> {
        match self.kubernetes().await?.delete(object).await? {
            true => Ok(()),
            false => Err(Failure::transient("it is still there")),
        }
    }
}

/// Why the node cannot be taken for Ready.
fn unready(record: &MachineRecord, node: Option<NodeStatus>) -> Option<String> {
    let Some(node) = node else { return Some("it has not registered".to_owned()) };
    if !node.ready {
        return Some(format!("it is not Ready: {}", node.message));
    }
    // After an interruption, what the Node says may be from before it.
    let disruption = record.disruption()?;
    if disruption.stale_boot.as_ref() == Some(&node.boot_id) {
        return Some("it has not reported since it was restarted".to_owned());
    }
    let wanted = record.versions.get(KUBERNETES)?;
    (Version::parse(wanted) != Version::parse(&node.kubelet_version))
        .then(|| format!("its kubelet is {}, not {wanted}", node.kubelet_version))
}

/// What is about to change matches neither its old value nor its new one, so it is set again even
/// if the run stops here and the edit is taken back.
fn unsettle(applied: &mut NodeMetadata, wanted: &NodeMetadata) {
    // No label or taint can have this value.
    const UNKNOWN: &str = "(unknown)";
    let keys = Vec::from_iter(applied.labels.keys().chain(wanted.labels.keys()).cloned());
    for key in keys {
        if applied.labels.get(&key) != wanted.labels.get(&key) {
            applied.labels.insert(key, UNKNOWN.to_owned());
        }
    }
    let before = applied.taints.clone();
    applied.taints.extend(wanted.taints.iter().filter(|taint| !before.contains(taint)).cloned());
    for taint in &mut applied.taints {
        if !before.contains(taint) || !wanted.taints.contains(taint) {
            taint.value = Some(UNKNOWN.to_owned());
        }
    }
}

#[cfg(test)]
mod unsettle_tests {
    use poolwright_model::wit::bootstrap::{Taint, TaintEffect};

    use super::*;

    fn metadata(keys: [&str; 2]) -> NodeMetadata {
        let taint =
            |key: &str| Taint { key: key.into(), value: None, effect: TaintEffect::NoSchedule };
        NodeMetadata {
            labels: keys.map(|key| (key.to_owned(), "1".to_owned())).into(),
            taints: keys.map(taint).into(),
        }
    }

    #[test]
    fn what_was_added_or_removed_stays_listed_with_no_known_value() {
        let mut applied = metadata(["kept", "old"]);
        unsettle(&mut applied, &metadata(["kept", "new"]));
        let labels = applied.labels.iter().map(|(key, value)| format!("{key}={value}"));
        assert_eq!(Vec::from_iter(labels), ["kept=1", "new=(unknown)", "old=(unknown)"]);
        let taints = applied.taints.iter().map(|taint| (&*taint.key, taint.value.is_some()));
        assert_eq!(Vec::from_iter(taints), [("kept", false), ("old", true), ("new", true)]);
    }
}

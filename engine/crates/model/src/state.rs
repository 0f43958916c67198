//! What the engine remembers about a cluster, and the journal that stores it.
//!
//! The records are stored as they serialise, with the types that they hold. A new field needs
//! `#[serde(default)]`; any other change needs a migration in the `state` crate's `record.rs`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::addon::AddonRecord;
use crate::blueprint::extra;
use crate::cluster::Cluster;
use crate::intent::{Begun, SourceName};
pub use crate::life::{Disruption, Life, Phase, Transition};
use crate::machine::{Machine, MachineView, Nic};
use crate::mark::Owner;
use crate::wit::bootstrap::{Blueprint, Endpoint, EndpointKind, Taint};
use crate::{Labels, Result, Secret};

/// A cluster's state at one moment.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct State {
    /// Grows with every write. The cluster's ID is the lineage.
    pub serial: u64,
    pub cluster: ClusterRecord,
    pub machines: BTreeMap<String, MachineRecord>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClusterRecord {
    pub owner: Owner,
    /// Names the site, so that state is never applied to another one.
    pub site: String,
    /// The document that the last run started from.
    pub spec: Cluster,
    /// The same as it was written, for guards. Neither has the add-ons' manifests or values.
    pub document: serde_json::Value,
    /// Every region that a run has used, so that `destroy` looks in all of them.
    pub regions: BTreeSet<String>,
    pub flavour: String,
    /// Of the flavour's component, as the last run had it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flavour_digest: Option<String>,
    /// The same of the document's extensions and then the site's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extension_digests: Vec<String>,
    /// Without its units. Outputs are rendered from it, so they need no plugin.
    #[serde(with = "crate::stored")]
    pub blueprint: Blueprint,
    #[serde(with = "crate::stored")]
    pub endpoint: Endpoint,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_endpoint: Option<IpAddr>,
    /// How often that has been lost or changed, which is what units' hashes see of it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub public_endpoint_changes: u32,
    pub founding: Founding,
    /// The versions that the control plane as a whole has been moved to.
    pub versions: Labels,
    /// The versions that the stored snapshot was taken ahead of.
    pub snapshot_for: Labels,
    /// The versions at which the kubeconfig was fetched. None: it has not been.
    pub credentials_for: Option<Labels>,
    /// The hash of each finished cluster-wide unit.
    pub units: Labels,
    pub addons: BTreeMap<String, AddonRecord>,
    /// How often each supplied secret has changed, which is what units' hashes see of it.
    pub secret_revisions: BTreeMap<String, u32>,
    /// The cluster's generated secrets. One that is listed and missing is never made anew.
    pub secrets: BTreeSet<String>,
    /// A `destroy` has begun.
    pub destroying: bool,
    /// The steps that failed and are still to be done.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailedStep>,
    /// Where the last run found its source. None on a server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub begun: Option<Begun>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refounding: Option<Refounding>,
    /// It is being given an endpoint, which not all nodes use yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub endpoint_unsettled: bool,
    /// Instances that were given up with their host, and are deleted if it returns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abandoned: Vec<MachineRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handover: Option<Handover>,
    /// The IDs that have been adopted. `adopt` may go on listing them after their machines are gone.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub adopted: BTreeSet<String>,
}

/// A change of ownership that has begun and not ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Handover {
    Adopting,
    Releasing,
}

/// How far the control planes have come with starting afresh around data that exists.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refounding {
    /// When the backup was taken. None: the data is in an external datastore.
    pub backup: Option<String>,
    /// The first one serves the data. Until then, a run that follows starts over.
    pub serving: bool,
}

impl State {
    /// The endpoint as users reach it.
    pub fn reachable_endpoint(&self) -> Endpoint {
        let ClusterRecord { endpoint, blueprint, .. } = &self.cluster;
        let is_certified = extra(&blueprint.extra, "certifies-public-endpoint") == Some(true);
        match self.cluster.public_address(self.machines.values()).filter(|_| is_certified) {
            Some(address) => Endpoint { host: address.to_string(), ..endpoint.clone() },
            None => endpoint.clone(),
        }
    }
}

impl ClusterRecord {
    /// The endpoint's own, or that of the control plane which stands in for an endpoint.
    pub fn public_address<'a>(
        &self,
        mut machines: impl Iterator<Item = &'a MachineRecord>,
    ) -> Option<IpAddr> {
        if self.endpoint.kind != EndpointKind::Direct {
            return self.public_endpoint;
        }
        let address = self.endpoint.host.parse().ok();
        machines.find(|record| record.nic(0).address == address)?.footprint.public.first().copied()
    }

    pub fn has_abandoned(&self, instance: Uuid) -> bool {
        self.abandoned.iter().any(|record| record.machine.instance == instance)
    }

    /// Whether there is a cluster, and a kubeconfig to look at it with.
    pub fn can_be_asked(&self) -> bool {
        self.founding == Founding::Initialised && self.credentials_for.is_some()
    }
}

/// An action that failed. What it printed is not kept.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedStep {
    /// The machine, resource or cluster.
    pub subject: String,
    /// The action's title.
    pub step: String,
    pub message: String,
    pub help: Option<String>,
}

/// How far the cluster's one initialisation has come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Founding {
    NotStarted,
    /// Only this machine may go on with it.
    Initialising {
        machine: String,
    },
    /// No empty cluster ever takes its place.
    Initialised,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MachineRecord {
    /// As last applied.
    pub machine: Machine,
    pub life: Life,
    pub footprint: Footprint,
    /// The SSH host key, pinned at first contact with this instance or by `engine trust`.
    pub host_key: Option<String>,
    /// The users' keys that it accepts.
    pub authorized_keys: Vec<String>,
    /// Keys that it may accept too, because a change to them did not finish.
    pub unsettled_keys: Vec<String>,
    /// The hash of each finished unit.
    pub units: Labels,
    pub versions: Labels,
    /// What was last put on its Node. None: nothing yet.
    pub node: Option<NodeMetadata>,
    /// Names its last reset, so that no receipt from before that counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reset: Option<Uuid>,
    /// A run began to renew the cluster's certificates, and has not come to this machine's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub renewal_owed: bool,
    /// How often the network has given it another address, which is what units' hashes see of that.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub address_changes: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl MachineRecord {
    pub fn new(machine: Machine) -> Self {
        Self {
            footprint: Footprint { host: machine.host.clone(), ..Footprint::default() },
            machine,
            life: Life::Creating,
            host_key: None,
            authorized_keys: Vec::new(),
            unsettled_keys: Vec::new(),
            units: Labels::new(),
            versions: Labels::new(),
            node: None,
            reset: None,
            renewal_owed: false,
            address_changes: 0,
        }
    }

    pub fn set_footprint(&mut self, footprint: Footprint) {
        let before = self.nic(0).address;
        self.footprint = footprint;
        let is_moved = before.zip(self.nic(0).address).is_some_and(|(old, new)| old != new);
        self.address_changes = self.address_changes.wrapping_add(is_moved.into());
    }

    /// A restore has wiped this control plane, so it starts again from its first boot.
    pub fn note_reset(&mut self, id: Uuid) {
        (self.life, self.reset, self.renewal_owed) = (Life::Booted, Some(id), false);
        self.units.clear();
    }

    /// Whether it runs as others set it up. A restore sets a control plane up anew.
    pub fn has_own_set_up(&self) -> bool {
        self.machine.adopted && self.reset.is_none()
    }

    pub fn phase(&self) -> Phase {
        self.life.phase()
    }

    pub fn disruption(&self) -> Option<&Disruption> {
        self.life.disruption()
    }

    /// The NIC at `index`, with late values filled in.
    pub fn nic(&self, index: usize) -> Nic {
        let planned = self.machine.nics.get(index).copied().unwrap_or_default();
        let late = self.footprint.nics.get(index).copied().unwrap_or_default();
        Nic { mac: planned.mac.or(late.mac), address: planned.address.or(late.address), ..planned }
    }

    /// With the late values too.
    pub fn view(&self) -> MachineView {
        let count = self.machine.nics.len().max(self.footprint.nics.len());
        let nics = || (0..count).map(|index| self.nic(index));
        let mut addresses: Vec<_> = nics().flat_map(|nic| nic.addresses()).collect();
        for address in &self.footprint.public {
            if !addresses.contains(address) {
                addresses.push(*address);
            }
        }
        MachineView {
            addresses,
            id: self.footprint.id.clone().or_else(|| self.machine.id.clone()),
            macs: nics().filter_map(|nic| nic.mac).collect(),
            ..self.machine.view()
        }
    }

    /// Every key of the users' that it may accept.
    pub fn maybe_authorized(&self) -> Vec<String> {
        let keys: BTreeSet<_> = self.authorized_keys.iter().chain(&self.unsettled_keys).collect();
        keys.into_iter().cloned().collect()
    }

    /// Where the engine connects to it.
    pub fn access_address(&self) -> Option<IpAddr> {
        self.footprint.public.first().copied().or(self.nic(0).address)
    }
}

/// What a provider has to remember about a machine.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Footprint {
    /// The ID that was last asked for or given.
    pub id: Option<String>,
    pub host: String,
    /// Late MACs and addresses, by NIC. A provider's own NICs follow the planned ones.
    pub nics: Vec<Nic>,
    /// Addresses that are reachable from outside, the best first.
    pub public: Vec<IpAddr>,
    /// The provider's own, such as a task that is under way.
    pub notes: Labels,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeMetadata {
    pub labels: Labels,
    #[serde(with = "crate::stored")]
    pub taints: Vec<Taint>,
}

/// Where a secret is kept.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SecretKey {
    /// None: it lives as long as the cluster.
    pub machine: Option<String>,
    pub name: String,
}

impl SecretKey {
    pub fn cluster(name: impl Into<String>) -> Self {
        Self { machine: None, name: name.into() }
    }

    /// The value that the user supplies under `secrets.NAME`.
    pub fn supplied(name: &str) -> Self {
        Self::cluster(format!("supplied/{name}"))
    }

    /// The `NAME` of a key that [`Self::supplied`] made. No plugin can declare such a key.
    pub fn supplied_name(key: &str) -> Option<&str> {
        key.strip_prefix("supplied/")
    }

    /// The engine's SSH private key, in OpenSSH's format.
    pub fn ssh_key() -> Self {
        Self::cluster("engine/ssh-key")
    }
}

/// One cluster's state, held under its lock. A write is durable when it returns, and fails once
/// the lock is lost.
#[async_trait]
pub trait Journal: Send + Sync {
    async fn save_cluster(&self, record: &ClusterRecord) -> Result<()>;
    async fn save_machine(&self, record: &MachineRecord) -> Result<()>;
    /// Drops the machine's secrets too.
    async fn forget_machine(&self, name: &str) -> Result<()>;
    /// Drops everything but the history of runs.
    async fn forget_cluster(&self) -> Result<()>;
    async fn secret(&self, key: &SecretKey) -> Result<Option<Secret>>;
    /// Stores all of them or none.
    async fn save_secrets(&self, secrets: &[(SecretKey, Secret)]) -> Result<()>;
    /// Fails if another engine may hold the lock by now.
    async fn check_lock(&self) -> Result<()>;
}

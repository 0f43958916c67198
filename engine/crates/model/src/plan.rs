//! A plan: what changes and why, and the graph of actions that makes it so.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Labels;
use crate::addon::{Addon, AddonRecord};
pub use crate::difference::{Difference, Impact, Verb};
use crate::hardware::Artefact;
use crate::machine::Machine;
pub use crate::machine::MachineView;
use crate::outlook::ObjectChange;
use crate::plugin::{Plugin, World};
use crate::provider::ResourceChange;
use crate::state::{ClusterRecord, MachineRecord, NodeMetadata, Transition};
use crate::wit::steps::{Text, Unit};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Plan {
    pub summary: Summary,
    /// The cluster's record as the run first writes it.
    pub record: ClusterRecord,
    /// The records that the live cluster showed to be out of date. The run stores them first.
    #[serde(skip)]
    pub corrected: Vec<MachineRecord>,
    /// How to ask each control plane about its health, by machine.
    #[serde(with = "crate::stored")]
    pub probes: BTreeMap<String, Vec<Arc<Unit>>>,
    /// When the backup that it restores was taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restores: Option<String>,
    /// An action needs only actions that stand before it.
    pub actions: Vec<Action>,
}

impl Plan {
    /// How many actions will report their progress, by subject.
    pub fn shown_actions(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for action in self.actions.iter().filter(|action| action.operation.title().is_some()) {
            *counts.entry(action.subject.clone()).or_default() += 1;
        }
        counts
    }
}

/// The part of a plan that people and programs read. `plan --json` prints it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub format_version: u32,
    pub cluster: String,
    pub changes: Vec<Change>,
    /// What the changes do inside each add-on, by `addon/NAME`. A chart may render random values,
    /// so a saved plan is held to each add-on's inputs and not to this.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub objects: BTreeMap<String, Vec<ObjectChange>>,
    /// Differences that this run leaves as they are.
    pub deferred: Vec<Deferred>,
    /// The disks with data on them that go with their machines.
    #[serde(default)]
    pub erased_disks: Vec<ErasedDisk>,
    /// The hosts as they will be.
    pub hosts: Vec<HostLoad>,
    pub warnings: Vec<String>,
    /// Why the live cluster could not be read. The plan then goes by the state alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreachable: Option<String>,
    /// Machines that the site could not show, and that the plan leaves alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unseen: Vec<String>,
    /// Machines that should be in service and are not, and that this run does not mend.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unhealthy: Vec<String>,
    pub findings: Vec<GuardFinding>,
    /// Why the run needs `--allow-removal`. None if it does not.
    pub mass_removal: Option<String>,
    /// What a restore throws away. None for any other run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loss: Option<String>,
    pub plugins: Vec<PluginStamp>,
}

impl Summary {
    pub const FORMAT_VERSION: u32 = 1;

    /// With nothing else to show.
    pub fn of(cluster: &str, changes: Vec<Change>, warnings: Vec<String>) -> Self {
        Self {
            format_version: Self::FORMAT_VERSION,
            cluster: cluster.to_owned(),
            changes,
            objects: BTreeMap::new(),
            deferred: Vec::new(),
            erased_disks: Vec::new(),
            hosts: Vec::new(),
            warnings,
            unreachable: None,
            unseen: Vec::new(),
            unhealthy: Vec::new(),
            findings: Vec::new(),
            mass_removal: None,
            loss: None,
            plugins: Vec::new(),
        }
    }

    pub fn is_denied(&self) -> bool {
        self.findings.iter().any(|finding| finding.deny)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    #[serde(flatten)]
    pub subject: Subject,
    pub action: Verb,
    pub reason: String,
    pub differences: Vec<Difference>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Subject {
    Machine(MachineView),
    Resource { resource: String },
}

impl Subject {
    pub fn name(&self) -> &str {
        match self {
            Self::Machine(view) => &view.machine,
            Self::Resource { resource } => resource,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Deferred {
    pub machine: String,
    pub differences: Vec<Difference>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ErasedDisk {
    pub machine: String,
    /// As under `data-disks`. 0 is the root disk of a machine whose role holds data.
    pub slot: u8,
    /// In bytes.
    pub size: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostLoad {
    pub host: String,
    pub online: bool,
    /// It is a cloud's zone, so `cores` and `memory` are nominal: the limit is the quota.
    pub zone: bool,
    pub cores: u32,
    pub used_cores: u32,
    pub memory: u64,
    pub used_memory: u64,
    /// This cluster's.
    pub machines: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GuardFinding {
    pub guard: String,
    pub deny: bool,
    /// The plan is applied only with an override.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_approval: bool,
    pub subject: String,
    pub message: String,
    /// A JSON pointer into the cluster document.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl std::fmt::Display for GuardFinding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}: {}", self.guard, self.subject, self.message)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PluginStamp {
    pub world: World,
    pub name: String,
    pub version: String,
    pub sha256: String,
}

impl PluginStamp {
    pub fn of(world: World, plugin: &dyn Plugin) -> Self {
        let description = plugin.description();
        Self {
            world,
            name: description.name.clone(),
            version: description.version.clone(),
            sha256: plugin.digest().to_owned(),
        }
    }
}

/// An action's position in its plan.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct ActionId(pub usize);

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Action {
    /// The name of a machine, a resource or the cluster.
    pub subject: String,
    pub operation: Operation,
    pub needs: Vec<ActionId>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Operation {
    /// Does nothing: many actions can wait for many others through it.
    Barrier,
    Resource(ResourceChange),
    /// Gets a file that a later step uploads, while a failure to get it still costs nothing.
    Fetch(Artefact),

    Create {
        machine: Arc<Machine>,
        #[serde(with = "crate::stored")]
        boot_data: Option<Text>,
    },
    /// Stores what the machine should be. With `provider`, puts its differences right first.
    /// `forget` names units that it no longer has, so that they run if they come back.
    Update {
        machine: Arc<Machine>,
        provider: bool,
        forget: Vec<String>,
    },
    /// Waits until it can be reached, and checks that it is what its image promised.
    Reach,
    AuthorizeKeys(Vec<String>),
    FinishInstall,
    /// Notes on the site that it is in use, where an older state cannot take that back.
    MarkUsed,
    /// Puts the mark on a machine that others made.
    Mark,
    Unmark,
    /// Adds the engine's key with the user's login, and tries it.
    AuthorizeEngine,
    RevokeEngine,
    Start,
    Stop,
    /// Moves it to this host, running or off as it is.
    Migrate(String),
    /// Of a machine that was abandoned, only the record goes.
    Delete,
    /// Deletes the abandoned instance with this ID, whose host is back.
    DeleteAbandoned(Uuid),

    /// Runs a unit for the machine. With a `hash`, state remembers that it ran.
    Unit {
        #[serde(with = "crate::stored")]
        unit: Arc<Unit>,
        hash: Option<String>,
    },
    /// Runs a unit for the cluster, on a healthy control plane.
    ClusterUnit {
        #[serde(with = "crate::stored")]
        unit: Arc<Unit>,
        hash: String,
    },
    /// Runs a control plane's `reset` units, and notes that it starts again.
    Reset(#[serde(with = "crate::stored")] Vec<Arc<Unit>>),
    /// Writes a backup, with the `snapshot` units of whichever control plane is healthy.
    Backup(#[serde(with = "crate::stored")] BTreeMap<String, Vec<Arc<Unit>>>),
    /// Makes the record say what the restored datastore holds.
    SetBack(SetBack),
    Record(Milestone),
    /// Runs the `credentials` units on the machine and stores the kubeconfig.
    FetchCredentials(#[serde(with = "crate::stored")] Vec<Arc<Unit>>),

    /// Waits until the control plane can bear what comes next.
    Gate(Gate),
    /// Waits until the machine is a healthy control plane and, where members vote, one of them.
    AwaitHealthy,
    /// Waits until the machine is no voting member.
    AwaitRemoved,
    /// Waits until the Kubernetes API answers.
    AwaitApi,

    /// Notes that a roll has begun on the machine, and may cordon and drain it.
    Disrupt {
        drain: Option<DrainPolicy>,
        reboot: bool,
    },
    SyncNode(NodeMetadata),
    /// Waits for its Node to be Ready, and uncordons it if the engine cordoned it.
    AwaitReady,
    DeleteNode,
    /// Of machines that a restored datastore knows, and that are gone or start afresh.
    DeleteNodes(Vec<String>),
    ApplyAddon {
        addon: Addon,
        hash: String,
    },
    /// Deletes the objects that have left it, ahead of an operator that they may need.
    PruneAddon(String),
    RemoveAddon(String),
    /// Takes the marks off its objects, and forgets it.
    HandOverAddon(String),
    ForgetCluster,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct DrainPolicy {
    pub seconds: u32,
    pub ignore_budgets: bool,
}

/// What had been applied to the cluster when a backup was taken.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SetBack {
    pub units: Labels,
    pub addons: BTreeMap<String, AddonRecord>,
    /// By machine, where that differs from its record.
    pub nodes: BTreeMap<String, NodeMetadata>,
}

/// Progress that state must hold before the next action starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Milestone {
    /// The machine is the one that initialises the cluster.
    Initialising,
    Initialised,
    Life(Transition),
    SnapshotTaken,
    ClusterUpgraded,
    Upgraded,
    Rebooted,
    Renewed,
    /// Its host is gone for good, so nothing more is asked of the provider about it.
    Abandoned,
    /// Every node uses the endpoint that the cluster was given.
    EndpointSettled,
    /// The control planes are about to start afresh.
    RefoundingBegun,
    /// The first of them serves the data.
    Refounded,
    /// All of them are back, and every worker has been told.
    RefoundingOver,
    /// Every machine has the mark and the key.
    Adopted,
}

/// What is about to happen to a control plane.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Gate {
    Join,
    /// It gets a change that may interrupt it or may not, such as the user's own commands.
    Change,
    /// It is away for a while and comes back.
    Interrupt,
    /// It leaves in good order.
    Remove,
    /// It is powered off while it is still a member.
    PowerOff,
}

impl Operation {
    /// Whether it can change what runs on the machine that is its subject.
    pub fn changes_machine(&self) -> bool {
        matches!(
            self,
            Self::Update { provider: true, .. }
                | Self::Unit { .. }
                | Self::Reset(_)
                | Self::Migrate(_)
                | Self::Start
                | Self::Stop
                | Self::Delete
        )
    }

    /// What a user sees while it runs. None for bookkeeping.
    pub fn title(&self) -> Option<String> {
        let title = match self {
            Self::Barrier | Self::Record(_) | Self::MarkUsed | Self::ForgetCluster => return None,
            Self::Update { provider: false, .. }
            | Self::Disrupt { drain: None, .. }
            | Self::SetBack(_) => return None,
            Self::Unit { unit, .. } | Self::ClusterUnit { unit, .. } => &unit.name,
            Self::Resource(change) => change.verb.name(),
            Self::Fetch(_) => "fetch a file for the machines",
            Self::Create { .. } => "create",
            Self::Update { .. } => "reconfigure",
            Self::Reach => "wait for boot",
            Self::AuthorizeKeys(_) => "update SSH keys",
            Self::FinishInstall => "detach the ISO",
            Self::Mark => "mark",
            Self::Unmark => "remove the mark",
            Self::AuthorizeEngine => "add the engine's key",
            Self::RevokeEngine => "remove the engine's key",
            Self::Start => "start",
            Self::Stop => "shut down",
            Self::Migrate(_) => "migrate",
            Self::Reset(_) => "reset",
            Self::Backup(_) => "back up",
            Self::Delete | Self::DeleteAbandoned(_) | Self::RemoveAddon(_) => "delete",
            Self::FetchCredentials(_) => "fetch credentials",
            Self::Gate(_) => "check quorum",
            Self::AwaitHealthy => "wait for health",
            Self::AwaitRemoved => "confirm that it left",
            Self::AwaitApi => "wait for the API",
            Self::Disrupt { .. } => "drain",
            Self::SyncNode(_) => "set labels and taints",
            Self::AwaitReady => "wait for Ready",
            Self::DeleteNode => "delete the Node",
            Self::DeleteNodes(_) => "delete the earlier Nodes",
            Self::ApplyAddon { .. } => "apply",
            Self::PruneAddon(_) => "delete what it no longer has",
            Self::HandOverAddon(_) => "hand over",
        };
        Some(title.to_owned())
    }
}

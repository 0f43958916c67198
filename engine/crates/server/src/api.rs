//! What goes over the wire.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use poolwright_model::Failure;
use poolwright_model::attached::Attached;
use poolwright_model::event::Event;
use poolwright_model::intent;
pub use poolwright_model::intent::Options as RunOptions;
use poolwright_model::plan::Summary;
use poolwright_runner::Status;
use poolwright_view::timeline::Needs;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::people::{Person, Right, Role};
pub use crate::tenant::Quotas;

/// The name of the backup that a cluster's last upgrade took.
pub const BEFORE_UPGRADE: &str = "before-upgrade";

/// Asks for a plan. Nothing changes until that plan is approved.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub goal: Goal,
    #[serde(default)]
    pub options: RunOptions,
    /// What the goal's cluster file names on the client's computer.
    #[serde(default, skip_serializing_if = "Attached::is_empty")]
    pub attached: Attached,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Goal {
    /// The cluster that a cluster file describes.
    Document(File),
    /// The cluster that an uploaded plan program describes.
    Program(Program),
    /// These machines built anew, and nothing else.
    Replace {
        cluster: String,
        machines: BTreeSet<String>,
        /// Also every outdated machine.
        #[serde(default)]
        outdated: bool,
        /// What describes the new machines. By default, the cluster file of the last run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        source: Option<Source>,
    },
    /// These machines drained and rebooted in turn.
    Reboot {
        cluster: String,
        /// Machines and pools.
        #[serde(default)]
        names: BTreeSet<String>,
        /// Every machine.
        #[serde(default)]
        all: bool,
        #[serde(default)]
        update_packages: bool,
    },
    /// Every machine moved off this host.
    Evacuate {
        cluster: String,
        host: String,
        /// What describes the machines. By default, the cluster file of the last run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        source: Option<Source>,
    },
    /// The certificates renewed now.
    Renew { cluster: String },
    /// A backup, which the server keeps.
    Backup { cluster: String },
    /// The cluster set back to one of its backups.
    Restore {
        cluster: String,
        /// Its name, or `before-upgrade`.
        backup: String,
        /// By default, the cluster file of the last run, or else the backup's copy.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        source: Option<Source>,
    },
    Destroy {
        cluster: String,
        /// Whose guards are asked. By default, those of the last run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        source: Option<Source>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Source {
    Document(File),
    Program(Program),
}

impl Goal {
    /// None if only its source can tell.
    pub(crate) fn cluster(&self) -> Option<&str> {
        match self {
            Self::Document(_) | Self::Program(_) => None,
            Self::Replace { cluster, .. }
            | Self::Reboot { cluster, .. }
            | Self::Evacuate { cluster, .. }
            | Self::Renew { cluster }
            | Self::Backup { cluster }
            | Self::Restore { cluster, .. }
            | Self::Destroy { cluster, .. } => Some(cluster),
        }
    }

    pub(crate) fn source(&self) -> Option<Source> {
        match self {
            Self::Document(file) => Some(Source::Document(file.clone())),
            Self::Program(program) => Some(Source::Program(program.clone())),
            Self::Replace { source, .. }
            | Self::Evacuate { source, .. }
            | Self::Restore { source, .. }
            | Self::Destroy { source, .. } => source.clone(),
            Self::Reboot { .. } | Self::Renew { .. } | Self::Backup { .. } => None,
        }
    }
}

impl From<Source> for Goal {
    fn from(source: Source) -> Self {
        match source {
            Source::Document(file) => Self::Document(file),
            Source::Program(program) => Self::Program(program),
        }
    }
}

/// An uploaded plan program, with its inputs.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Program {
    /// That of the upload, or else an `oci://` reference.
    pub digest: String,
    #[serde(default)]
    pub values: Vec<File>,
    /// `KEY=VALUE`.
    #[serde(default)]
    pub sets: Vec<String>,
}

/// YAML or JSON.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    /// Only for messages.
    pub name: String,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Queued,
    Planning,
    /// It waits for approval.
    Planned,
    Approved,
    Applying,
    Succeeded,
    Failed,
    Cancelled,
}

impl Phase {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether a server has yet to do something about it.
    pub fn is_busy(self) -> bool {
        matches!(self, Self::Queued | Self::Planning | Self::Approved | Self::Applying)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub id: String,
    pub phase: Phase,
    /// Empty until it is planned.
    pub cluster: String,
    /// Left out of lists.
    pub plan: Option<Review>,
    /// Those of a run with no plan may quote its cluster file. Only its requester and the role `apply`
    /// get more than their kinds, and never in a list.
    pub failures: Vec<Failure>,
    #[serde(default)]
    #[schemars(with = "String")]
    pub created: Timestamp,
    /// Such as `run: 2 to create`. Empty until it is planned.
    #[serde(default)]
    pub headline: String,
    /// Null for a run that the first release approved.
    pub requester: Option<Person>,
    pub approver: Option<Person>,
    /// What the tenant's own plugins logged while it was planned. It is shown as such failures are.
    #[serde(default)]
    pub log: Vec<LogLine>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    pub warning: bool,
    pub message: String,
}

/// A plan, as its approver sees it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    /// Of everything that the plan would do.
    pub digest: String,
    pub summary: Summary,
    /// What was asked for. Null for a run that an earlier release planned.
    pub goal: Option<intent::Goal>,
    pub destroys: bool,
    pub options: RunOptions,
    /// How many actions will report events, by subject.
    pub actions: BTreeMap<String, usize>,
    /// For each action, the earlier ones that it waits for.
    #[serde(default)]
    pub needs: Needs,
}

impl Review {
    pub fn intent(&self) -> intent::Intent {
        let of_first_release =
            if self.destroys { intent::Goal::Destroy } else { intent::Goal::Converge };
        let goal = self.goal.clone().unwrap_or(of_first_release);
        intent::Intent { goal, options: self.options.clone() }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// From the last applied cluster file and its files to this run's, in the unified format. Null if
    /// the run brings no cluster file.
    pub diff: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rejection {
    #[schemars(length(max = 500))]
    pub reason: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    /// That of the plan that was reviewed.
    pub digest: String,
    /// Needed when the plan has a `mass_removal`.
    #[serde(default)]
    pub allow_removal: bool,
    /// Why the plan may pass its findings that need approval. It is recorded.
    #[serde(default, rename = "override", skip_serializing_if = "Option::is_none")]
    pub override_reason: Option<String>,
}

/// The host key that a machine is to be known by from now on.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trust {
    /// `SHA256:…`. It is refused unless the machine offers this key.
    pub fingerprint: String,
}

/// How long a short-lived kubeconfig is to last.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lifetime {
    #[schemars(range(min = 600, max = 31_536_000))]
    pub seconds: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Events {
    /// At most 1,000. Ask again with `after` raised by their number.
    pub events: Vec<Event>,
    /// The run's phase before they were read: once it is over, no events means no more to come.
    pub phase: Phase,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Component {
    /// Its SHA-256, in hex.
    pub digest: String,
    pub size: u64,
}

/// Whoever a token stands for.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Me {
    pub person: Person,
    pub tenant: String,
    pub rights: Vec<Right>,
    #[schemars(with = "String")]
    pub expires: Timestamp,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSecret {
    /// In Base64. No route gives it back.
    pub value: String,
    /// The clusters that may name it. By default, all.
    pub clusters: Option<Vec<String>>,
}

/// All that can be read of a stored secret.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    pub name: String,
    pub clusters: Option<Vec<String>>,
    pub set_by: Person,
    #[schemars(with = "String")]
    pub set: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct KeptBackup {
    pub name: String,
    #[schemars(with = "String")]
    pub taken: Timestamp,
    pub size: u64,
    /// Nobody asked for it.
    pub scheduled: bool,
}

/// What the server's last check of a cluster found.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Health {
    #[schemars(with = "String")]
    pub checked: Timestamp,
    /// Null if the site could not be asked.
    pub status: Option<Status>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: FindingKind,
    pub subject: String,
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    /// One of `doctor`'s troubles.
    Health,
    /// A part of the check failed.
    Check,
    /// Applying the last cluster file again would change this.
    Drift,
    Backup,
    Webhook,
}

impl FindingKind {
    pub const ALL: [Self; 5] =
        [Self::Health, Self::Check, Self::Drift, Self::Backup, Self::Webhook];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// What a tenant takes of its quotas.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub quotas: Quotas,
    pub total: Amounts,
    pub clusters: BTreeMap<String, Amounts>,
    /// The size of all uploads, in bytes.
    pub uploads: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Amounts {
    pub machines: u64,
    pub cores: u64,
    /// In bytes.
    pub memory: u64,
    /// In bytes.
    pub disk: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    /// It rises with time.
    #[serde(default)]
    pub number: i64,
    #[schemars(with = "String")]
    pub time: Timestamp,
    pub tenant: String,
    /// A token's ID, `oidc:` and a person's subject, `operator` or `server`.
    pub actor: String,
    /// The person's or the token's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub action: String,
    pub detail: String,
}

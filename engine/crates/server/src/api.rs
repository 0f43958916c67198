//! What goes over the wire.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::Failure;
use poolwright_model::event::Event;
use poolwright_model::intent;
pub use poolwright_model::intent::Options as RunOptions;
use poolwright_model::plan::Summary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Asks for a plan. Nothing changes until that plan is approved.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub goal: Goal,
    #[serde(default)]
    pub options: RunOptions,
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
        /// What describes the new machines. By default, the document of the last run.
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
        /// What describes the machines. By default, the document of the last run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        source: Option<Source>,
    },
    /// The certificates renewed now.
    Renew { cluster: String },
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
    pub failures: Vec<Failure>,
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

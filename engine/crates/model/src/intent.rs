//! What the user asks of a cluster. Saved plans and the server's runs store it, and guards see it.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Intent {
    pub goal: Goal,
    pub options: Options,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "operation", rename_all = "snake_case")]
#[schemars(rename = "IntentGoal")]
pub enum Goal {
    /// Make the cluster what its source says.
    #[default]
    Converge,
    /// Build these machines anew, as the source describes them, and do nothing else.
    Replace {
        machines: BTreeSet<String>,
        /// Also every outdated machine.
        outdated: bool,
    },
    /// Drain and reboot machines in turn.
    Reboot {
        /// Machines and pools.
        names: BTreeSet<String>,
        /// Every machine.
        all: bool,
        /// Update each one's operating system first.
        update_packages: bool,
    },
    /// Move every machine off this host.
    Evacuate { host: String },
    /// Renew the certificates now.
    Renew,
    /// Save the datastore and the state.
    Backup,
    /// Set the datastore back to a backup.
    Restore {
        /// When it was taken, which tells it from the cluster's other backups.
        taken: String,
    },
    /// Take over a cluster that runs.
    Adopt,
    /// Take the marks and the key off the machines, and forget the cluster.
    Release,
    /// Delete the cluster and all that was made for it.
    Destroy,
}

impl Goal {
    pub fn replace<N: Into<String>>(machines: impl IntoIterator<Item = N>) -> Self {
        Self::Replace { machines: machines.into_iter().map(Into::into).collect(), outdated: false }
    }

    /// The command that asks for it.
    pub fn command(&self) -> &'static str {
        match self {
            Self::Converge => "run",
            Self::Replace { .. } => "replace",
            Self::Reboot { .. } => "reboot",
            Self::Evacuate { .. } => "evacuate",
            Self::Renew => "renew",
            Self::Backup => "backup",
            Self::Restore { .. } => "restore",
            Self::Adopt => "adopt",
            Self::Release => "release",
            Self::Destroy => "destroy",
        }
    }

    /// Whether it is planned from a document with its plugins, and not from the record alone.
    pub fn needs_source(&self) -> bool {
        !matches!(self, Self::Release | Self::Destroy)
    }

    /// Whether it may build machines as the source now describes them. The others go by the last
    /// run's document, so that a half-made edit does not stand in their way.
    pub fn builds(&self) -> bool {
        self.needs_source() && !matches!(self, Self::Reboot { .. } | Self::Renew | Self::Backup)
    }

    pub fn replaces(&self, machine: &str) -> bool {
        matches!(self, Self::Replace { machines, .. } if machines.contains(machine))
    }
}

impl From<Goal> for Intent {
    fn from(goal: Goal) -> Self {
        Self { goal, options: Options::default() }
    }
}

/// As the flags of the same names.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "RunOptions")]
pub struct Options {
    /// Makes machines and contacts none of them.
    pub skip_bootstrap: bool,
    /// Machines to power off and remove without asking them to leave.
    pub dead: BTreeSet<String>,
    /// Machines that may go although they hold the only copy of something.
    // Left out when empty, because an earlier release refuses keys that it does not know.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub lose_data: BTreeSet<String>,
    /// Offline hosts that are gone for good, with all their machines.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub dead_hosts: BTreeSet<String>,
    /// Machines whose set-up steps all run again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub reapply: BTreeSet<String>,
    /// Drains delete pods that their disruption budget would keep.
    pub ignore_budgets: bool,
    /// An upgrade or an adoption begins without a backup.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_snapshot: bool,
}

/// A run that named machines and has not finished. A replacement has its predecessor's name, so
/// only this tells the same command, run again, which of them are done.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Begun {
    pub intent: Intent,
    /// The instance that each name stood for.
    pub instances: BTreeMap<String, Uuid>,
    /// The machines that it has rebooted.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub rebooted: BTreeSet<String>,
}

impl Begun {
    /// Whether `intent` is the same command, at most with further flags.
    pub fn is_continued_by(&self, intent: &Intent) -> bool {
        let (then, now) = (&self.intent.options, &intent.options);
        self.intent.goal == intent.goal
            && then.dead.is_subset(&now.dead)
            && then.dead_hosts.is_subset(&now.dead_hosts)
    }
}

/// How a source was named on the command line, so that a later command can read it again.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceName {
    /// The working folder.
    pub folder: String,
    pub path: String,
    /// The `--values` files.
    pub values: Vec<String>,
    /// The `--set` arguments.
    pub sets: Vec<String>,
}

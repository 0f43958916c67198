//! What travels in the `extra` fields for guards, layouts and plans, and so reaches plugins of every
//! version. What is missing reads as its default.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::common::{Host, Inventory};
use crate::guarding::{PlannedMachine, Review};
use crate::placing::LayoutRequest;

/// A review's `extra`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunFacts {
    /// When the plan was made. It is made again just before it is applied.
    pub time: Option<Time>,
    /// `goal.operation` names the command, and `options` has its flags.
    pub intent: Value,
    pub tenant: String,
    /// A token's ID on a server, or else the login name.
    pub requester: String,
    /// None for a new cluster.
    pub previous: Option<Previous>,
    pub plugins: Vec<PluginDigest>,
    /// Those that change.
    pub addons: Vec<AddonChange>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Time {
    /// As in `2027-01-02T03:00:00Z`.
    pub utc: String,
    /// Seconds since 1970.
    pub unix: i64,
    /// Seconds east of UTC at that time, for each time zone that is a word in a guard's settings.
    pub offsets: BTreeMap<String, i32>,
}

/// What the last run went by.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Previous {
    /// Without its add-ons' manifests and values.
    pub document: Value,
    pub version: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PluginDigest {
    pub world: String,
    pub name: String,
    pub version: String,
    pub sha256: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddonChange {
    pub name: String,
    /// `create`, `update` or `delete`.
    pub action: String,
    pub reason: String,
    /// As under `objects` in a plan's JSON.
    pub objects: Value,
}

/// A planned machine's `extra`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineFacts {
    /// None unless it is updated or replaced.
    pub impact: Option<Cost>,
    pub differences: Vec<Difference>,
    pub drained: bool,
    /// It exists, and the run restarts its services, drains, stops, replaces or deletes it.
    pub interrupted: bool,
}

/// What a change costs a machine, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cost {
    NewMachinesOnly,
    Live,
    Restart,
    Drain,
    Reboot,
    Replace,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    /// The key in the cluster file, or the unit.
    pub field: String,
    pub from: String,
    pub to: String,
    pub impact: Cost,
}

/// How many machines have each role. One whose role is not known counts under `unknown`.
pub type ByRole = BTreeMap<String, u32>;

/// The machines of clusters on one host, before the run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Guests {
    /// The tenant's own, by cluster.
    pub clusters: BTreeMap<String, ByRole>,
    pub other_tenants: ByRole,
}

impl Guests {
    /// How many machines of `role` belong to any cluster but this one.
    pub fn of_other_clusters(&self, cluster: &str, role: &str) -> u32 {
        let others = self.clusters.iter().filter(|(name, _)| *name != cluster);
        let counts = others.map(|(_, counts)| counts).chain([&self.other_tenants]);
        counts.filter_map(|counts| counts.get(role)).sum()
    }
}

/// The `extra` of a plan's inventory.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct PlanFacts {
    /// As in the site file. A list that is null grants everything.
    pub grants: Value,
    /// What the tenant's other clusters leave.
    pub quota_left: Quota,
    /// None for a new one. Its machines count as free in the hosts.
    pub cluster: Option<ExistingCluster>,
}

/// None is no limit. Sizes are bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub machines: Option<u64>,
    pub cores: Option<u64>,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExistingCluster {
    pub name: String,
    #[serde(flatten)]
    pub last_run: Previous,
    pub machines: Vec<ExistingMachine>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExistingMachine {
    pub name: String,
    pub pool: String,
    pub role: String,
    pub host: String,
    pub cores: u32,
    pub memory: u64,
    pub disk: u64,
}

impl Review {
    pub fn facts(&self) -> RunFacts {
        serde_json::from_str(&self.extra).unwrap_or_default()
    }
}

impl PlannedMachine {
    pub fn facts(&self) -> MachineFacts {
        serde_json::from_str(&self.extra).unwrap_or_default()
    }
}

impl Inventory {
    pub fn facts(&self) -> PlanFacts {
        serde_json::from_str(&self.extra).unwrap_or_default()
    }
}

impl Host {
    pub fn guests(&self) -> Guests {
        get(&self.extra, "guests").unwrap_or_default()
    }
}

impl LayoutRequest {
    /// False if the new machines only take the place of others, or stand in during a roll.
    pub fn grows(&self) -> bool {
        get(&self.extra, "grows").unwrap_or(true)
    }
}

/// What an `extra` has under `key`, if that is of the right form.
pub fn get<T: DeserializeOwned>(extra: &str, key: &str) -> Option<T> {
    let mut extra: Value = serde_json::from_str(extra).ok()?;
    serde_json::from_value(extra.get_mut(key)?.take()).ok()
}

/// Sets the keys of the object `more` in an `extra`, and leaves the rest.
pub fn set(extra: &mut String, more: Value) {
    let mut all: Map<String, Value> = serde_json::from_str(extra).unwrap_or_default();
    if let Value::Object(more) = more {
        all.extend(more);
    }
    *extra = Value::Object(all).to_string();
}

//! The kinds of plugin, as the planner calls them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wit::bootstrap::{Blueprint, Cluster, Machine, Peer, Recipe};
use crate::wit::common::{Description, Inventory};
use crate::wit::guarding::{Finding, Review};
use crate::wit::placing::{LayoutRequest, Placement};
use crate::{Failure, Problem};

pub type Answer<T> = Result<T, PluginError>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PluginError {
    /// It ran, and objects to its input.
    Refused(Vec<Problem>),
    /// It trapped or passed a limit. The message names it.
    Broke(Failure),
}

pub trait Plugin: Send + Sync {
    fn description(&self) -> &Description;
    /// The SHA-256 of its file, in hex.
    fn digest(&self) -> &str;
}

pub trait PlanProgram: Plugin {
    fn plan(&self, inputs: &str, inventory: &Inventory) -> Answer<String>;
}

pub trait Layout: Plugin {
    fn place(&self, request: &LayoutRequest) -> Answer<Vec<Placement>>;
}

pub trait Guard: Plugin {
    fn check(&self, review: &Review) -> Answer<Vec<Finding>>;
}

pub trait Flavour: Plugin {
    fn for_cluster(&self, cluster: &Cluster, peers: &[Peer]) -> Answer<Blueprint>;
    fn for_machine(&self, cluster: &Cluster, machine: &Machine, peers: &[Peer]) -> Answer<Recipe>;
}

pub trait Extension: Plugin {
    fn amend_cluster(
        &self,
        cluster: &Cluster,
        peers: &[Peer],
        blueprint: &Blueprint,
    ) -> Answer<Blueprint>;
    fn amend_machine(
        &self,
        cluster: &Cluster,
        machine: &Machine,
        peers: &[Peer],
        recipe: &Recipe,
    ) -> Answer<Recipe>;
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum World {
    Plan,
    Layout,
    Guard,
    Flavour,
    Extension,
}

impl World {
    pub const ALL: [Self; 5] =
        [Self::Plan, Self::Layout, Self::Guard, Self::Flavour, Self::Extension];

    /// The name of the interface that a plugin exports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plan => "plan",
            Self::Layout => "layout",
            Self::Guard => "guard",
            Self::Flavour => "flavour",
            Self::Extension => "extension",
        }
    }

    /// Its name with an article.
    pub fn one(self) -> String {
        format!("{} {self}", if self == Self::Extension { "an" } else { "a" })
    }
}

impl std::fmt::Display for World {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

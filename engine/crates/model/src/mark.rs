//! Ownership marks: how a provider tells our things from everyone else's.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::machine::Machine;

/// The tenant of everything that the command line makes.
pub const LOCAL_TENANT: &str = "local";

/// The cluster that something belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub tenant: String,
    pub cluster: String,
    pub cluster_id: Uuid,
}

/// The mark on a machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    #[serde(flatten)]
    pub owner: Owner,
    pub pool: String,
    pub ordinal: u32,
    /// The machine's name, unless it is `CLUSTER-POOL-N`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub instance: Uuid,
    /// The provider's ID that the mark was written for, because a hand-made clone inherits marks.
    /// None where the ID is not known beforehand and clones inherit nothing.
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
}

impl Mark {
    pub fn new(owner: &Owner, machine: &Machine, id: Option<String>) -> Self {
        let usual = Machine::name_of(&owner.cluster, &machine.pool, machine.ordinal);
        Self {
            owner: owner.clone(),
            pool: machine.pool.clone(),
            ordinal: machine.ordinal,
            name: Some(machine.name.clone()).filter(|name| *name != usual),
            instance: machine.instance,
            id,
            adopted: machine.adopted,
        }
    }

    pub fn machine_name(&self) -> String {
        let usual = || Machine::name_of(&self.owner.cluster, &self.pool, self.ordinal);
        self.name.clone().unwrap_or_else(usual)
    }
}

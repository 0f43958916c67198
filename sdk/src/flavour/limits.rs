//! Limits that a flavour declares and the host enforces.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::bootstrap::Blueprint;
use crate::{Problem, Size};

/// What new clusters and new nodes must keep to. A flavour is not told what exists, so a refusal of
/// its own would also stop a cluster that runs. The host holds these against what a run adds.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Limits {
    /// For each pod range, the prefix length of the block that every node must get.
    pub node_blocks: Vec<u8>,
    /// By role.
    pub smallest: BTreeMap<String, SmallestMachine>,
    /// Refused until the cluster is initialised.
    pub founding: Vec<Problem>,
    /// Shown with every plan.
    pub warnings: Vec<String>,
}

/// The least that a machine needs to join.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SmallestMachine {
    /// Of all sockets together.
    pub cores: u32,
    /// As the provider gives it.
    pub memory: Size,
}

impl Limits {
    /// Writes them to the blueprint's `extra`, under `limits`.
    pub fn declare(self, blueprint: &mut Blueprint) {
        let smallest = self.smallest.into_iter().map(|(role, machine)| {
            (role, json!({ "cores": machine.cores, "memory": machine.memory.0 }))
        });
        let founding = self.founding.iter().map(|Problem { path, message, help }| {
            json!({ "path": path, "message": message, "help": help })
        });
        let limits = json!({
            "node-blocks": self.node_blocks,
            "smallest": smallest.collect::<Value>(),
            "founding": founding.collect::<Value>(),
        });
        super::declare::extra(&mut blueprint.extra, "limits", limits);
        blueprint.warnings.extend(self.warnings);
    }
}

//! One machine, with every choice about it made.

use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::Labels;
use crate::hardware::Hardware;
use crate::units::Mac;
use crate::wit::bootstrap::Taint;
use crate::wit::placing::Placement;
use crate::wit::{CONTROL_PLANE, WORKER};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// Unique in its cluster, and nowhere else.
    pub name: String,
    pub pool: String,
    pub ordinal: u32,
    pub role: String,
    /// A replacement has the same name and another instance.
    pub instance: Uuid,
    pub host: String,
    pub region: Option<String>,
    pub zone: Option<String>,
    /// The provider's ID that the plan prefers or pins, such as a VMID. None if it comes late.
    pub id: Option<String>,
    pub hardware: Arc<Hardware>,
    /// One for each of `hardware.nics`.
    pub nics: Vec<Nic>,
    /// For the Kubernetes node: the host's, the layout's and the pool's.
    pub labels: Labels,
    #[serde(with = "crate::stored")]
    pub taints: Vec<Taint>,
    /// The pool's settings for the flavour.
    pub settings: Value,
    /// Why the layout put it there.
    pub reason: String,
    /// It exists only for the length of a roll.
    pub surge: bool,
    pub protect: bool,
    /// Somebody else made this instance.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
}

/// A NIC's identity. A value is None while only the provider or the network can tell it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nic {
    pub mac: Option<Mac>,
    pub address: Option<IpAddr>,
    /// A fixed address in its network's `ipv6`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv6: Option<IpAddr>,
}

impl Nic {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        self.address.into_iter().chain(self.ipv6)
    }
}

/// A machine as plans and `status` show it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MachineView {
    pub machine: String,
    pub pool: String,
    pub role: String,
    pub host: String,
    pub addresses: Vec<IpAddr>,
    /// The provider's ID. None until it is known.
    pub id: Option<String>,
    pub macs: Vec<Mac>,
}

impl Machine {
    /// The `reason` of a machine whose record was rebuilt from its mark. It is stored.
    pub const RECOVERED: &str = "it was recovered from its mark";

    /// The name of a machine whose pool has no `machine-name`.
    pub fn name_of(cluster: &str, pool: &str, ordinal: u32) -> String {
        format!("{cluster}-{pool}-{ordinal}")
    }

    pub fn is_control_plane(&self) -> bool {
        self.role == CONTROL_PLANE
    }

    /// Whether it was found on the site, so that nothing is known of how it was set up.
    pub fn was_recovered(&self) -> bool {
        self.reason == Self::RECOVERED
    }

    /// Whether it is a Kubernetes node.
    pub fn is_node(&self) -> bool {
        self.is_control_plane() || self.role == WORKER
    }

    /// With the planned values only.
    pub fn view(&self) -> MachineView {
        MachineView {
            machine: self.name.clone(),
            pool: self.pool.clone(),
            role: self.role.clone(),
            host: self.host.clone(),
            addresses: self.nics.iter().flat_map(Nic::addresses).collect(),
            id: self.id.clone(),
            macs: self.nics.iter().filter_map(|nic| nic.mac).collect(),
        }
    }

    /// As a layout is told of it, if it is on `host`.
    pub fn placement_on(&self, host: &str) -> Placement {
        Placement {
            pool: self.pool.clone(),
            ordinal: self.ordinal,
            host: host.to_owned(),
            address: self.address().map(|address| address.to_string()),
            labels: Vec::new(),
            reason: self.reason.clone(),
        }
    }

    /// The planned address of the first NIC.
    pub fn address(&self) -> Option<IpAddr> {
        self.nics.first()?.address
    }
}

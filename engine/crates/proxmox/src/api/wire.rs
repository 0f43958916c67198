//! The API's listings.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Api, Kind, Outcome, Params};

/// A count or a flag. Proxmox may send either as a number, a string or a boolean.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Number(pub u64);

impl Number {
    pub fn is_set(self) -> bool {
        self.0 != 0
    }

    pub fn small(self) -> u32 {
        u32::try_from(self.0).unwrap_or(u32::MAX)
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = match Value::deserialize(deserializer)? {
            Value::Null => Some(0.0),
            Value::Bool(flag) => Some(u8::from(flag).into()),
            Value::Number(number) => number.as_f64(),
            Value::String(text) if text.is_empty() => Some(0.0),
            Value::String(text) => text.parse().ok(),
            Value::Array(_) | Value::Object(_) => None,
        };
        let number = number.ok_or_else(|| serde::de::Error::custom("expected a number"))?;
        Ok(Self(number.ceil() as u64))
    }
}

/// A host or a guest, from `/cluster/resources` or a host's own list.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Resource {
    #[serde(rename = "type")]
    pub kind: String,
    pub node: String,
    pub vmid: Number,
    pub name: Option<String>,
    pub status: String,
    /// QEMU's own view. A paused VM's `status` is `running`.
    pub qmpstatus: String,
    pub tags: String,
    pub template: Number,
    /// Only in the cluster's list, and only for a guest that high availability knows.
    pub hastate: Option<String>,
    pub maxcpu: Number,
    /// A host's own list has this in place of `maxcpu`.
    pub cpus: Number,
    pub maxmem: Number,
    /// Only in a VM's own status.
    pub ha: HaStatus,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct HaStatus {
    managed: Number,
    state: Option<String>,
}

impl HaStatus {
    /// It then takes no requests.
    pub fn has_given_up(&self) -> bool {
        self.state.as_deref() == Some("error")
    }

    pub fn may_restart(&self) -> bool {
        self.managed.is_set() && !self.has_given_up()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Power {
    Off,
    /// It has a process, and its guest executes nothing.
    Paused,
    On,
}

impl Resource {
    pub fn is_vm(&self) -> bool {
        self.kind == "qemu"
    }

    /// Whether it has a process, paused or not.
    pub fn is_running(&self) -> bool {
        self.power() != Power::Off
    }

    pub fn power(&self) -> Power {
        const HALTED: [&str; 7] = [
            "paused",
            "suspended",
            "prelaunch",
            "io-error",
            "internal-error",
            "guest-panicked",
            "watchdog",
        ];
        match self.status.as_str() {
            "running" if HALTED.contains(&self.qmpstatus.as_str()) => Power::Paused,
            "running" => Power::On,
            // The cluster's list has QEMU's view in place of the status.
            status if HALTED.contains(&status) => Power::Paused,
            _ => Power::Off,
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub storage: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub content: String,
    pub active: Number,
    pub shared: Number,
    pub total: Number,
    pub avail: Number,
    pub used: Number,
    /// A disk takes only what has been written to it.
    #[serde(skip)]
    pub thin: bool,
}

/// An entry of the datacenter's list of storages.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct StorageDefinition {
    pub storage: String,
    #[serde(rename = "type")]
    kind: String,
    sparse: Number,
    preallocation: String,
}

impl StorageDefinition {
    pub fn is_thin(&self) -> bool {
        match self.kind.as_str() {
            "lvmthin" | "rbd" => true,
            "zfspool" | "zfs" => self.sparse.is_set(),
            "dir" | "nfs" | "cifs" | "btrfs" | "glusterfs" => {
                !matches!(&*self.preallocation, "falloc" | "full")
            }
            _ => false,
        }
    }
}

impl Storage {
    /// The space that a disk of `size` takes, of which `written` has been written.
    pub fn taken_by(&self, size: u64, written: u64) -> u64 {
        // One that could never be filled is a slip, and a disk cannot shrink again.
        if self.thin && size <= self.total.0 { written.min(size) } else { size }
    }

    pub fn holds(&self, content: &str) -> bool {
        self.content.split(',').any(|held| held == content)
    }

    /// Names its space, which all hosts have in common if it is shared.
    pub fn place(&self, host: &str) -> String {
        if self.shared.is_set() { self.storage.clone() } else { format!("{host}/{}", self.storage) }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Bridge {
    pub iface: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub cidr: Option<String>,
    pub cidr6: Option<String>,
    pub gateway: Option<String>,
    /// Whether a VNet takes a NIC with a VLAN. Not every version tells.
    pub vlanaware: Option<Number>,
}

impl Api {
    /// The VMs and containers that the credentials may see. Only IDs and hosts are up to date.
    pub async fn guests(&self) -> Outcome<Vec<Resource>> {
        self.get("/cluster/resources", Params::of("type", "vm")).await
    }

    /// Whether the cluster has lost or removed this host.
    pub async fn is_away(&self, host: &str) -> Outcome<bool> {
        let hosts: Vec<Resource> =
            self.get("/cluster/resources", Params::of("type", "node")).await?;
        Ok(hosts.iter().find(|listed| listed.node == host).is_none_or(|h| h.status == "offline"))
    }

    /// Whether any guest has this ID, visible or not.
    pub async fn is_taken(&self, vmid: u32) -> Outcome<bool> {
        match self.get::<Number>("/cluster/nextid", Params::of("vmid", vmid)).await {
            Ok(_) => Ok(false),
            Err(error) if error.kind == Kind::BadParameter => Ok(true),
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_in_every_form_that_proxmox_sends() {
        let numbers: Vec<Number> =
            serde_json::from_str(r#"[7, "7", 6.5, true, null, ""]"#).unwrap();
        assert_eq!(numbers, [7, 7, 7, 1, 0, 0].map(Number));
    }
}

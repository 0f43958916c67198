//! Devices that machines take from their host, such as GPUs. They travel under the key `devices` in
//! the `extra` of a host and of a pool.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::common::Host;
use crate::facts;
use crate::placing::Pool;

const KEY: &str = "devices";

/// How many of each kind, by the kind's name.
pub type Devices = BTreeMap<String, u32>;

/// A host's devices of one kind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceCount {
    /// How many it has.
    pub total: u32,
    /// How many existing machines take, this cluster's included.
    pub used: u32,
}

impl DeviceCount {
    /// How many are left.
    pub fn free(self) -> u32 {
        self.total.saturating_sub(self.used)
    }
}

impl Host {
    /// By kind.
    pub fn devices(&self) -> BTreeMap<String, DeviceCount> {
        facts::get(&self.extra, KEY).unwrap_or_default()
    }

    /// Leaves the rest of `extra` as it is.
    pub fn set_devices(&mut self, devices: &BTreeMap<String, DeviceCount>) {
        write(&mut self.extra, devices);
    }
}

impl Pool {
    /// What each of its machines takes.
    pub fn devices(&self) -> Devices {
        facts::get(&self.extra, KEY).unwrap_or_default()
    }

    /// Leaves the rest of `extra` as it is.
    pub fn set_devices(&mut self, devices: &Devices) {
        write(&mut self.extra, devices);
    }
}

fn write<T: Serialize>(extra: &mut String, devices: &BTreeMap<String, T>) {
    let mut all: Map<String, Value> = serde_json::from_str(extra).unwrap_or_default();
    all.remove(KEY);
    all.extend((!devices.is_empty()).then(|| (KEY.to_owned(), json!(devices))));
    *extra = Value::Object(all).to_string();
}

//! Resource mappings of PCI devices.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::call::{Answer, Call, Outcome, Refusal};
use super::formats::{Properties, numbered};
use crate::Vm;
use crate::world::World;

pub(super) fn mappings(world: &mut World, _: &Call) -> Outcome<Answer> {
    let mut maps = BTreeMap::<&str, Vec<String>>::new();
    for (node, host) in world.cluster_hosts() {
        for (bus, (name, count)) in host.settings.devices.iter().enumerate() {
            let entry =
                |slot| format!("id=10de:20b5,node={node},path=0000:{:02x}:{slot:02x}.0", bus + 1);
            maps.entry(name).or_default().extend((0..*count).map(entry));
        }
    }
    let privileges = ["Mapping.Audit", "Mapping.Modify", "Mapping.Use"];
    maps.retain(|name, _| world.may(&format!("/mapping/pci/{name}"), &privileges));
    Ok(Value::from_iter(maps.into_iter().map(|(id, map)| json!({ "id": id, "map": map }))).into())
}

/// Each with its key and its mapping.
fn mapped(vm: &Vm) -> impl Iterator<Item = (&str, String, Properties)> {
    let devices = vm.config.iter().filter(|(key, _)| numbered(key, "hostpci").is_some());
    devices.filter_map(|(key, value)| {
        let device = Properties::parse(value, "host").ok()?;
        Some((key.as_str(), device.get("mapping")?.clone(), device))
    })
}

impl World {
    fn device_count(&self, host: &str, mapping: &str) -> Option<u32> {
        self.hosts.get(host)?.settings.devices.get(mapping).copied()
    }

    /// The keys of the VM's devices whose mapping has no entry for `host`.
    pub(super) fn missing_mappings<'a>(&self, vm: &'a Vm, host: &str) -> Vec<&'a str> {
        let missing = mapped(vm).filter(|(_, name, _)| self.device_count(host, name).is_none());
        missing.map(|(key, ..)| key).collect()
    }

    /// Whether `vm` could take its devices on `host` now.
    pub(super) fn check_free_devices(&self, host: &str, vm: &Vm) -> Outcome<()> {
        let others = self.vms.values().filter(|o| o.running && o.host == host && o.vmid != vm.vmid);
        let mut others = others.flat_map(mapped).map(|(_, name, _)| name);
        let mut taken = Vec::new();
        for (key, name, device) in mapped(vm) {
            taken.extend(others.by_ref().chain([name.clone()]));
            let needed = taken.iter().filter(|other| **other == name).count();
            return Err(Refusal::failed(match self.device_count(host, &name) {
                None => format!("PCI device mapping not found for '{name}'"),
                _ if device.is_on("pcie")
                    && !vm.get("machine").is_some_and(|m| m.contains("q35")) =>
                {
                    "q35 machine model is not enabled".to_owned()
                }
                Some(count) if needed > count as usize && !device.contains_key("mdev") => {
                    format!("could not find a free device for '{key}'")
                }
                Some(_) => continue,
            }));
        }
        Ok(())
    }
}

//! The PCI devices that the datacenter's resource mappings name, and how many of them are free.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::Problem;
use poolwright_model::grants::{Grants, allows};
use poolwright_model::text::suggest;
use poolwright_model::wit::devices::{DeviceCount, Devices};
use serde::Deserialize;

use crate::api::{Api, Outcome, Params};
use crate::catalogue::Catalogue;
use crate::options::{PciDevice, ProxmoxGrants};
use crate::privileges::MissingPrivileges;
use crate::vm::property::Properties;
use crate::vm::{Vm, pci};

/// Those that the credentials may see.
pub struct Mappings {
    /// The granted ones.
    names: BTreeSet<String>,
    /// By host, then by name.
    hosts: BTreeMap<String, BTreeMap<String, Supply>>,
}

#[derive(Default)]
struct Supply {
    /// One for each device, with its functions' addresses.
    entries: Vec<Vec<String>>,
    used: u32,
}

impl Mappings {
    pub async fn read(api: &Api, grants: &Grants) -> Outcome<Self> {
        #[derive(Deserialize)]
        struct Mapping {
            id: String,
            #[serde(default)]
            map: Vec<String>,
        }
        let listed: Vec<Mapping> = api.get("/cluster/mapping/pci", Params::none()).await?;
        let mut hosts = BTreeMap::<_, BTreeMap<_, Supply>>::new();
        for Mapping { id, map } in &listed {
            for entry in map.iter().map(|entry| Properties::parse(entry, "")) {
                let Some((host, path)) = entry.get("node").zip(entry.get("path")) else { continue };
                let supply = hosts.entry(host.to_owned()).or_default().entry(id.clone());
                supply.or_default().entries.push(addresses(path));
            }
        }
        let names = listed.into_iter().map(|mapping| mapping.id);
        Ok(Self {
            names: names.filter(|name| allows(grants.pci_mappings(), name)).collect(),
            hosts,
        })
    }

    pub fn has_any_on(&self, host: &str) -> bool {
        self.hosts.contains_key(host)
    }

    pub fn has(&self, host: &str, name: &str) -> bool {
        self.hosts.get(host).is_some_and(|supplies| supplies.contains_key(name))
    }

    /// A device that has two names, or that root passed through by its address, counts for each
    /// mapping that it may belong to.
    pub fn take_for(&mut self, vm: &Vm) {
        let Some(supplies) = self.hosts.get_mut(&vm.host) else { return };
        for (key, _) in vm.numbered("hostpci") {
            let device = vm.properties(key, "host");
            let mapped = device.get("mapping").and_then(|name| supplies.get(name));
            let own = match (mapped, &device.main) {
                _ if device.get("mdev").is_some() => continue,
                (Some(supply), _) => supply.entries.concat(),
                (None, raw) => addresses(raw.as_deref().unwrap_or_default()),
            };
            // An address without a function stands for all of them.
            let is_own = |a: &String| own.iter().any(|b| a.starts_with(b) || b.starts_with(a));
            for supply in supplies.values_mut() {
                supply.used += u32::from(supply.entries.iter().flatten().any(is_own));
            }
        }
    }

    pub fn counts_on(&self, host: &str) -> BTreeMap<String, DeviceCount> {
        let supplies = self.hosts.get(host).into_iter().flatten();
        let granted = supplies.filter(|(name, _)| self.names.contains(*name));
        let counts = granted.map(|(name, Supply { entries, used })| {
            let total = u32::try_from(entries.len()).unwrap_or(u32::MAX);
            (name.clone(), DeviceCount { total, used: total.min(*used) })
        });
        counts.collect()
    }
}

/// Each with its domain, which may be left out.
fn addresses(list: &str) -> Vec<String> {
    let whole = |address: &str| match address.matches(':').count() {
        1 => format!("0000:{address}"),
        _ => address.to_owned(),
    };
    list.to_lowercase().split_terminator(';').map(whole).collect()
}

/// A mediated device is a share of one, and Proxmox does not say how many shares are left.
pub fn demand(devices: &[PciDevice]) -> Devices {
    let mut demand = Devices::new();
    for device in devices.iter().filter(|device| device.mdev.is_none()) {
        *demand.entry(device.mapping.clone()).or_default() += 1;
    }
    demand
}

pub fn acl_path(mapping: &str) -> String {
    format!("/mapping/pci/{mapping}")
}

impl Catalogue {
    /// Proxmox finds out about these only when the VM starts. The problem's path starts at the pool.
    pub fn check_pci(
        &self,
        host: &str,
        devices: &[PciDevice],
        is_q35: bool,
    ) -> Result<(), Problem> {
        const AT: &str = "/proxmox/pci";
        for PciDevice { mapping: name, .. } in devices {
            // The template's, which no check of the document has seen.
            if !allows(self.grants.pci_mappings(), name) {
                return Err(Problem::new(AT, format!("the PCI mapping `{name}` is not granted")));
            }
            let mut lacking = MissingPrivileges::new(&self.permissions);
            lacking.need(AT, acl_path(name), "Mapping.Use");
            lacking.into_problems().pop().map_or(Ok(()), Err)?;
            let Some(mappings) = &self.mappings else { continue };
            if !mappings.hosts.values().any(|supplies| supplies.contains_key(name)) {
                let help = suggest(name, mappings.names.iter().map(String::as_str));
                return Err(
                    Problem::new(AT, format!("there is no PCI mapping `{name}`")).help(help)
                );
            }
            if !mappings.has(host, name) {
                let message = format!("the PCI mapping `{name}` has no device on host `{host}`");
                return Err(Problem::new(AT, message));
            }
        }
        match devices.iter().find(|device| device.pcie == Some(true) && !is_q35) {
            Some(device) => {
                let message = format!("`{}` needs the q35 chipset", pci::value(device));
                let help = "leave `pcie` out, or give new machines `proxmox.machine: q35`";
                Err(Problem::new(AT, message).help(help))
            }
            None => Ok(()),
        }
    }
}

//! The memory, storage and devices that are left. Cores may be overcommitted, so they are not counted.

use std::collections::BTreeMap;

use crate::Size;
use crate::common::Host;
use crate::devices::Devices;
use crate::placing::Candidate;

/// A host's memory, storage or devices of one kind, or a shared storage.
struct Supply<'a> {
    kind: Kind<'a>,
    free: u64,
}

enum Kind<'a> {
    Bytes(&'a str),
    Device(String),
}

pub struct Capacity<'a> {
    /// Starts with each host's memory, in the inventory's order.
    supplies: Vec<Supply<'a>>,
    storages: BTreeMap<(usize, &'a str), usize>,
    devices: BTreeMap<(usize, String), usize>,
}

/// What is left on a host. Sizes are bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Free {
    pub memory: u64,
    /// By name. Each host of a shared one shows the same space.
    pub storages: BTreeMap<String, u64>,
    /// By kind.
    pub devices: BTreeMap<String, u64>,
}

/// What one machine takes from each supply.
pub struct Demand(Vec<(usize, u64)>);

impl<'a> Capacity<'a> {
    pub fn new(hosts: &'a [Host]) -> Self {
        let free = |host: &Host| host.memory.saturating_sub(host.used_memory);
        let mut supplies: Vec<Supply> = hosts
            .iter()
            .map(|host| Supply { kind: Kind::Bytes("memory"), free: free(host) })
            .collect();
        let (mut storages, mut shared, mut devices) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for (index, host) in hosts.iter().enumerate().filter(|(_, host)| host.online) {
            for storage in &host.storages {
                let new = supplies.len();
                let supply =
                    if storage.shared { *shared.entry(&storage.name).or_insert(new) } else { new };
                if supply == new {
                    supplies.push(Supply { kind: Kind::Bytes(&storage.name), free: storage.free });
                }
                storages.insert((index, storage.name.as_str()), supply);
            }
            for (name, count) in host.devices() {
                devices.insert((index, name.clone()), supplies.len());
                supplies.push(Supply { kind: Kind::Device(name), free: count.free().into() });
            }
        }
        Self { supplies, storages, devices }
    }

    /// A storage or a device that the host does not list has no known limit.
    pub fn demand(&self, host: usize, candidate: &Candidate, devices: &Devices) -> Demand {
        let mut amounts = vec![(host, candidate.memory)];
        amounts.extend(devices.iter().filter_map(|(name, count)| {
            Some((*self.devices.get(&(host, name.clone()))?, u64::from(*count)))
        }));
        for disk in &candidate.disks {
            let Some(&supply) = self.storages.get(&(host, disk.storage.as_str())) else { continue };
            match amounts.iter_mut().find(|(other, _)| *other == supply) {
                Some((_, amount)) => *amount = amount.saturating_add(disk.size),
                None => amounts.push((supply, disk.size)),
            }
        }
        Demand(amounts)
    }

    pub fn free_memory(&self, host: usize) -> u64 {
        self.supplies[host].free
    }

    pub fn free(&self, host: usize) -> Free {
        let storages = self.storages.range((host, "")..(host + 1, ""));
        let devices = self.devices.range((host, String::new())..(host + 1, String::new()));
        let left = |name: &str, supply: usize| (name.to_owned(), self.supplies[supply].free);
        Free {
            memory: self.free_memory(host),
            storages: storages.map(|((_, name), supply)| left(name, *supply)).collect(),
            devices: devices.map(|((_, name), supply)| left(name, *supply)).collect(),
        }
    }

    fn lacking(&self, demand: &Demand) -> Option<(&Supply<'a>, u64)> {
        let mut wanted = demand.0.iter().map(|&(supply, amount)| (&self.supplies[supply], amount));
        wanted.find(|(supply, amount)| supply.free < *amount)
    }

    pub fn fits(&self, demand: &Demand) -> bool {
        self.lacking(demand).is_none()
    }

    /// Why a demand does not fit.
    pub fn shortfall(&self, demand: &Demand) -> Option<String> {
        let (Supply { kind, free }, amount) = self.lacking(demand)?;
        Some(match kind {
            Kind::Bytes(name) => {
                format!("{} of {name} left where a machine needs {}", Size(*free), Size(amount))
            }
            Kind::Device(name) => {
                format!("{free} of the device `{name}` left where a machine needs {amount}")
            }
        })
    }

    pub fn take(&mut self, demand: &Demand) {
        for &(supply, amount) in &demand.0 {
            self.supplies[supply].free = self.supplies[supply].free.saturating_sub(amount);
        }
    }
}

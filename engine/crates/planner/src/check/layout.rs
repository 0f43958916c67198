//! Checks what a layout returns against what it was asked.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use poolwright_model::units::{AddressRange, Size};
use poolwright_model::wit::common::Host;
use poolwright_model::wit::devices::Devices;
use poolwright_model::wit::placing::{Candidate, LayoutRequest, Placement, Pool};

const MOST_ORDINAL: u32 = 99_999;
const MOST_LABELS: usize = 64;
const LONGEST_REASON: usize = 500;

pub fn check_layout(request: &LayoutRequest, placed: &[Placement]) -> Vec<String> {
    let pools: HashMap<_, _> = request.pools.iter().map(|p| (&p.name, Offer::new(p))).collect();
    let current: HashMap<_, _> =
        request.current.iter().map(|p| ((&p.pool, p.ordinal), p)).collect();
    // A machine that leaves in this run still holds its address.
    let mut addresses: HashSet<IpAddr> =
        request.current.iter().filter_map(|p| p.address.as_ref()?.parse().ok()).collect();
    let mut load = Load::new(&request.inventory.hosts);
    let (mut seen, mut faults) = (HashSet::new(), Vec::new());
    let mut counts = HashMap::<&String, (u32, u32)>::new();

    for placement in placed {
        let Placement { pool, ordinal, .. } = placement;
        let mut fault = |what: String| faults.push(format!("machine {ordinal} of `{pool}` {what}"));
        let Some(offer) = pools.get(pool) else {
            fault("is in a pool that does not exist".into());
            continue;
        };
        if !seen.insert((pool, *ordinal)) {
            fault("is placed twice".into());
            continue;
        }
        if placement.labels.len() > MOST_LABELS || placement.reason.len() > LONGEST_REASON {
            fault(format!(
                "has over {MOST_LABELS} labels or over {LONGEST_REASON} bytes of reason"
            ));
        } else if let Some((key, value)) = placement.labels.iter().find(|label| !is_label(label)) {
            fault(format!("has the label {key:?}: {value:?}, which Kubernetes would refuse"));
        }
        let (kept, new) = counts.entry(pool).or_default();
        match current.get(&(pool, *ordinal)) {
            Some(old) => {
                *kept += 1;
                if (&old.host, &old.address) != (&placement.host, &placement.address) {
                    fault("exists, and is moved to another host or address".into());
                }
            }
            None => {
                *new += 1;
                let outcome = offer.accept(placement, &mut addresses);
                outcome.and_then(|demand| load.add(demand, &offer.devices)).unwrap_or_else(fault);
            }
        }
    }

    let mut existing = HashMap::<&String, u32>::new();
    request.current.iter().for_each(|p| *existing.entry(&p.pool).or_default() += 1);
    for Pool { name, size, .. } in &request.pools {
        let (kept, new) = counts.get(name).copied().unwrap_or_default();
        if kept + new != *size {
            faults.push(format!("pool `{name}` gets {} machines, not {size}", kept + new));
        } else if new > 0 && kept < existing.get(name).copied().unwrap_or(0) {
            faults.push(format!("pool `{name}` swaps existing machines for new ones"));
        }
    }
    faults
}

/// What a pool offers a new machine.
struct Offer<'a> {
    retired: HashSet<u32>,
    candidates: HashMap<&'a String, &'a Candidate>,
    ranges: Vec<AddressRange>,
    devices: Devices,
}

impl<'a> Offer<'a> {
    fn new(pool: &'a Pool) -> Self {
        let ranges = pool.addresses.iter().filter_map(|range| {
            AddressRange::new(range.first.parse().ok()?, range.last.parse().ok()?)
        });
        Self {
            retired: pool.retired.iter().copied().collect(),
            candidates: pool.candidates.iter().map(|c| (&c.host, c)).collect(),
            ranges: ranges.collect(),
            devices: pool.devices(),
        }
    }

    fn accept(
        &self,
        new: &Placement,
        taken: &mut HashSet<IpAddr>,
    ) -> Result<&'a Candidate, String> {
        if !(1..=MOST_ORDINAL).contains(&new.ordinal) || self.retired.contains(&new.ordinal) {
            return Err(format!("has an ordinal that is retired or not in 1 to {MOST_ORDINAL}"));
        }
        match &new.address {
            None if self.ranges.is_empty() => {}
            None => return Err("has no address".into()),
            Some(text) => {
                let address = (text.parse().ok())
                    .filter(|address| self.ranges.iter().any(|range| range.contains(*address)))
                    .ok_or_else(|| format!("has the address {text:?}, outside the pool's range"))?;
                if !taken.insert(address) {
                    return Err(format!("reuses the address {address}"));
                }
            }
        }
        let candidate = self.candidates.get(&new.host).copied();
        candidate
            .ok_or_else(|| format!("is on {:?}, which is not one of the pool's hosts", new.host))
    }
}

/// What new machines take, by host and by storage.
struct Load<'a> {
    hosts: HashMap<&'a String, &'a Host>,
    memory: HashMap<&'a String, u64>,
    /// By host and storage; a shared storage has no host.
    disk: HashMap<(Option<&'a String>, &'a String), u64>,
    /// By host and kind.
    devices: HashMap<(&'a String, String), u32>,
}

impl<'a> Load<'a> {
    fn new(hosts: &'a [Host]) -> Self {
        let hosts = hosts.iter().map(|host| (&host.name, host)).collect();
        Self { hosts, memory: HashMap::new(), disk: HashMap::new(), devices: HashMap::new() }
    }

    fn add(&mut self, demand: &'a Candidate, devices: &Devices) -> Result<(), String> {
        let host = self.hosts.get(&demand.host).ok_or("is on a host outside the inventory")?;
        let memory = self.memory.entry(&host.name).or_insert(host.used_memory);
        *memory = memory.saturating_add(demand.memory);
        if *memory > host.memory {
            let (used, total) = (Size(*memory).rounded(), Size(host.memory).rounded());
            return Err(format!("exceeds the memory of `{}`: {used} of {total}", host.name));
        }
        for (kind, count) in devices {
            let Some(present) = host.devices().remove(kind) else { continue };
            let used = self.devices.entry((&host.name, kind.clone())).or_insert(present.used);
            *used = used.saturating_add(*count);
            if *used > present.total {
                let (name, total) = (&host.name, present.total);
                return Err(format!("exceeds the devices `{kind}` of `{name}`: {used} of {total}"));
            }
        }
        for disk in &demand.disks {
            let Some(storage) = host.storages.iter().find(|s| s.name == disk.storage) else {
                continue;
            };
            let key = ((!storage.shared).then_some(&host.name), &storage.name);
            let used = self.disk.entry(key).or_default();
            *used = used.saturating_add(disk.size);
            if *used > storage.free {
                return Err(format!(
                    "exceeds the free space of `{}` on `{}`",
                    storage.name, host.name
                ));
            }
        }
        Ok(())
    }
}

/// Kubernetes' syntax for a label.
fn is_label((key, value): &(String, String)) -> bool {
    let word = |text: &str, longest: usize| {
        let alphanumeric = |c: char| c.is_ascii_alphanumeric();
        text.len() <= longest
            && text.starts_with(alphanumeric)
            && text.ends_with(alphanumeric)
            && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
    };
    let (prefix, name) = key.split_once('/').map_or((None, &key[..]), |(p, n)| (Some(p), n));
    prefix.is_none_or(|prefix| word(prefix, 253))
        && word(name, 63)
        && (value.is_empty() || word(value, 63))
}

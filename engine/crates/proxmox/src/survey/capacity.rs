//! Whether there is room for machines that grow, and for the disks of those that move. The layout
//! answers only for what a new one takes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use poolwright_model::Problem;
use poolwright_model::machine::Machine;
use poolwright_model::provider::{Sighting, Work};
use poolwright_model::units::Size;

use super::Snapshot;
use crate::api::wire::Storage;
use crate::devices;
use crate::options::PciDevice;
use crate::vm::{disks, pci};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Supply {
    /// A host's.
    Memory(String),
    /// A storage's space.
    Disk(String),
    /// A host, and a PCI mapping.
    Device(String, String),
}

/// How much of a supply that a machine takes or, below zero, gives back.
type Use = (Supply, i128);

#[derive(Default)]
struct Account<'a> {
    for_new: i128,
    for_growth: i128,
    grower: Option<&'a Machine>,
}

/// Each problem's path starts at the pool of the machine beside it.
pub fn shortages<'a>(snapshot: &Snapshot, work: &Work<'a>) -> Vec<(&'a Machine, Problem)> {
    let mut accounts = BTreeMap::<Supply, Account<'a>>::new();
    let resized = work.update.iter().map(|machine| (*machine, growth(snapshot, machine)));
    let replaced = work.replace.iter().map(|machine| (*machine, whole(snapshot, machine)));
    let moved = work.migrate.iter().map(|(machine, to)| (*machine, cargo(snapshot, machine, to)));
    for (machine, uses) in resized.chain(replaced).chain(moved) {
        for (supply, bytes) in uses {
            let account = accounts.entry(supply).or_default();
            account.for_growth += bytes;
            account.grower = account.grower.or((bytes > 0).then_some(machine));
        }
    }
    let replaced: HashSet<_> = work.replace.iter().map(|machine| &machine.name).collect();
    let predecessors = snapshot.recorded().filter(|old| replaced.contains(&old.name));
    for (supply, bytes) in predecessors.flat_map(|old| held(snapshot, old)) {
        accounts.entry(supply).or_default().for_growth -= bytes;
    }
    accounts.retain(|_, account| account.for_growth > 0);
    if accounts.is_empty() {
        return Vec::new();
    }
    let unmade = work.create.iter().filter(|machine| {
        let seen = snapshot.sightings.get(&machine.instance);
        seen.is_none_or(|seen| seen.sighting == Sighting::Absent)
    });
    for (supply, bytes) in unmade.flat_map(|machine| whole(snapshot, machine)) {
        accounts.entry(supply).and_modify(|account| account.for_new += bytes);
    }

    let (memory, space) = free(snapshot);
    let shortage = |(supply, account): (Supply, Account<'a>)| {
        let (path, what, free) = match &supply {
            Supply::Memory(host) => ("/memory", format!("memory on `{host}`"), *memory.get(host)?),
            Supply::Disk(place) => ("/disk", format!("storage `{place}`"), *space.get(place)?),
            Supply::Device(host, name) => {
                let free = snapshot.catalogue.mappings.as_ref()?.counts_on(host).get(name)?.free();
                ("/proxmox/pci", format!("the device `{name}` on `{host}`"), free.into())
            }
        };
        let needed = u64::try_from(account.for_growth + account.for_new).unwrap_or(u64::MAX);
        let [more, left] = [needed, free].map(|amount| match supply {
            Supply::Device(..) => amount.to_string(),
            _ => Size(amount).rounded(),
        });
        let problem =
            Problem::new(path, format!("{more} more of {what} is needed; {left} is free"))
                .help("ask for less, make room, or add a pool on other hosts");
        account.grower.filter(|_| needed > free).map(|machine| (machine, problem))
    };
    accounts.into_iter().filter_map(shortage).collect()
}

/// The free memory by host, and the free space by storage.
fn free(snapshot: &Snapshot) -> (HashMap<String, u64>, HashMap<String, u64>) {
    let measured = snapshot.inventory.hosts.iter().filter(|host| host.cores > 0);
    let memory =
        measured.map(|host| (host.name.clone(), host.memory.saturating_sub(host.used_memory)));
    let space = snapshot.catalogue.hosts.values().flat_map(|host| {
        host.storages.iter().map(|storage| (storage.place(&host.name), storage.avail.0))
    });
    (memory.collect(), space.collect())
}

fn storage<'a>(snapshot: &'a Snapshot, host: &str, name: &str) -> Option<&'a Storage> {
    snapshot.catalogue.hosts.get(host)?.storage(name)
}

/// What `size` takes on a storage, if `written` of it has been written.
fn disk(snapshot: &Snapshot, host: &str, name: &str, size: u64, written: u64) -> Option<Use> {
    let storage = storage(snapshot, host, name)?;
    Some((Supply::Disk(storage.place(host)), storage.taken_by(size, written).into()))
}

fn device_uses(host: &str, devices: &[PciDevice], sign: i128) -> Vec<Use> {
    let uses = devices::demand(devices).into_iter();
    uses.map(|(name, n)| (Supply::Device(host.to_owned(), name), sign * i128::from(n))).collect()
}

/// What a machine that is yet to be made takes.
fn whole(snapshot: &Snapshot, machine: &Machine) -> Vec<Use> {
    let (hardware, host) = (&machine.hardware, &machine.host);
    let mut uses = vec![(Supply::Memory(host.clone()), hardware.memory.0.into())];
    if let Ok(place) = snapshot.catalogue.place(hardware, host) {
        let disks = place.disks.iter();
        uses.extend(disks.filter_map(|d| disk(snapshot, host, &d.storage, d.size, d.size)));
        uses.extend(device_uses(host, &place.devices, 1));
    }
    uses
}

/// What a machine's local disks take on the host that it moves to.
fn cargo(snapshot: &Snapshot, machine: &Machine, host: &str) -> Vec<Use> {
    let Ok((vm, relocation)) = snapshot.relocation(machine, host) else { return Vec::new() };
    // A migration that is under way has its space already.
    let bytes = relocation.cargo.bytes.iter().filter(|_| vm.get("lock") != Some("migrate"));
    // Its disks hold no more than the storages that they are on.
    let sources: BTreeSet<_> = vm.disks().filter_map(|d| Some(d.storage()?.to_owned())).collect();
    let sources = sources.iter().filter_map(|name| storage(snapshot, &vm.host, name));
    let written = sources.filter(|s| !s.shared.is_set()).map(|source| source.used.0).sum();
    bytes.filter_map(|(storage, bytes)| disk(snapshot, host, storage, *bytes, written)).collect()
}

/// What a machine's VM gives back when it is deleted.
fn held(snapshot: &Snapshot, machine: &Machine) -> Vec<Use> {
    let Some(vm) = snapshot.vm_of(machine) else { return Vec::new() };
    let own = vm.own_volumes().into_iter();
    let disks = own.filter_map(|d| disk(snapshot, &vm.host, d.storage()?, d.size().0, d.size().0));
    let disks = disks.chain(device_uses(&vm.host, &pci::mapped(vm), 1));
    let memory = snapshot.catalogue.guests.get(&vm.id).map_or(0, |guest| guest.maxmem.0);
    disks.chain([(Supply::Memory(vm.host.clone()), memory.into())]).collect()
}

/// What a machine takes beyond what its VM has.
fn growth(snapshot: &Snapshot, machine: &Machine) -> Vec<Use> {
    let Some((vm, drift)) = snapshot.drift(machine) else { return Vec::new() };
    let drift = drift.unwrap_or_default();
    let storages = drift.storages.iter();
    let disks = storages.filter_map(|(name, bytes)| disk(snapshot, &vm.host, name, *bytes, 0));
    let devices = drift.pci.iter().flat_map(|wanted| {
        [device_uses(&vm.host, wanted, 1), device_uses(&vm.host, &pci::mapped(vm), -1)].concat()
    });
    let memory = snapshot.catalogue.guests.get(&vm.id).map(|guest| {
        let more = i128::from(machine.hardware.memory.0) - i128::from(guest.maxmem.0);
        (Supply::Memory(vm.host.clone()), more)
    });
    disks.chain(devices).chain(memory).collect()
}

/// Warnings for the thin storages that get more disks than they could hold. Only the VMs that the
/// survey has read count.
pub fn overcommitted(snapshot: &Snapshot, work: &Work<'_>) -> Vec<String> {
    let mut promised = BTreeMap::<String, (&Storage, u64)>::new();
    let mut promise = |host: &str, name: &str, bytes: u64| {
        if let Some(storage) = storage(snapshot, host, name).filter(|storage| storage.thin) {
            let (_, sum) = promised.entry(storage.place(host)).or_insert((storage, 0));
            *sum = sum.saturating_add(bytes);
        }
    };
    let mut placed = HashMap::new();
    for machine in work.create.iter().filter(|machine| snapshot.vm_of(machine).is_none()) {
        let (hardware, host) = (&machine.hardware, &machine.host);
        let place = || snapshot.catalogue.place(hardware, host).map(|place| place.disks);
        let demands =
            placed.entry((&machine.pool, host)).or_insert_with(|| place().unwrap_or_default());
        for (demand, disk) in demands.iter().zip(disks::declared(hardware)) {
            promise(host, &demand.storage, disk.size.0);
        }
    }
    for (vm, drift) in work.update.iter().filter_map(|machine| snapshot.drift(machine)) {
        let grown = drift.into_iter().flat_map(|drift| drift.storages);
        grown.for_each(|(name, bytes)| promise(&vm.host, &name, bytes));
    }
    for vm in snapshot.vms.values() {
        for drive in vm.disks() {
            let storage = drive.storage().and_then(|name| storage(snapshot, &vm.host, name));
            if let Some((_, sum)) = storage.and_then(|s| promised.get_mut(&s.place(&vm.host))) {
                *sum = sum.saturating_add(drive.size().0);
            }
        }
    }
    promised.retain(|_, (storage, sum)| *sum > storage.total.0);
    let warning = |(place, (storage, sum)): (String, (&Storage, u64))| {
        let [sum, total, free] = [sum, storage.total.0, storage.avail.0].map(|n| Size(n).rounded());
        format!(
            "the thin storage `{place}` is overcommitted: it will have {sum} of disks on {total}, of \
             which {free} is free. If it fills up, every guest on it stops or loses writes"
        )
    };
    promised.into_iter().map(warning).collect()
}

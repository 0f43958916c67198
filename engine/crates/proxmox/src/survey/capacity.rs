//! Whether there is room for machines that grow, and for the disks of those that move. The layout
//! answers only for what a new one takes.

use std::collections::{BTreeMap, HashMap, HashSet};

use poolwright_model::Problem;
use poolwright_model::machine::Machine;
use poolwright_model::provider::{Sighting, Work};
use poolwright_model::units::Size;

use super::Snapshot;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Supply {
    /// A host's.
    Memory(String),
    /// A storage's space.
    Disk(String),
}

/// Bytes of a supply that a machine takes or, below zero, gives back.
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
            Supply::Memory(host) => ("/memory", format!("memory on `{host}`"), memory.get(host)?),
            Supply::Disk(place) => ("/disk", format!("storage `{place}`"), space.get(place)?),
        };
        let needed = u64::try_from(account.for_growth + account.for_new).unwrap_or(u64::MAX);
        let (more, left) = (Size(needed).rounded(), Size(*free).rounded());
        let problem =
            Problem::new(path, format!("{more} more of {what} is needed; {left} is free"))
                .help("ask for less, make room, or add a pool on other hosts");
        account.grower.filter(|_| needed > *free).map(|machine| (machine, problem))
    };
    accounts.into_iter().filter_map(shortage).collect()
}

/// The free memory by host, and the free space by storage.
fn free(snapshot: &Snapshot) -> (HashMap<String, u64>, HashMap<String, u64>) {
    let measured = snapshot.inventory.hosts.iter().filter(|host| host.memory > 0);
    let memory =
        measured.map(|host| (host.name.clone(), host.memory.saturating_sub(host.used_memory)));
    let space = snapshot.catalogue.hosts.values().flat_map(|host| {
        host.storages.iter().map(|storage| (storage.place(&host.name), storage.avail.0))
    });
    (memory.collect(), space.collect())
}

fn disk(snapshot: &Snapshot, host: &str, storage: &str, bytes: u64) -> Option<Use> {
    let storage = snapshot.catalogue.hosts.get(host)?.storage(storage)?;
    Some((Supply::Disk(storage.place(host)), bytes.into()))
}

/// What a machine that is yet to be made takes.
fn whole(snapshot: &Snapshot, machine: &Machine) -> Vec<Use> {
    let (hardware, host) = (&machine.hardware, &machine.host);
    let disks = snapshot.catalogue.place(hardware, host).into_iter().flat_map(|place| place.disks);
    let disks = disks.filter_map(|demand| disk(snapshot, host, &demand.storage, demand.size));
    disks.chain([(Supply::Memory(host.clone()), hardware.memory.0.into())]).collect()
}

/// What a machine's local disks take on the host that it moves to.
fn cargo(snapshot: &Snapshot, machine: &Machine, host: &str) -> Vec<Use> {
    let Ok((vm, relocation)) = snapshot.relocation(machine, host) else { return Vec::new() };
    // A migration that is under way has its space already.
    let bytes = relocation.cargo.bytes.iter().filter(|_| vm.get("lock") != Some("migrate"));
    bytes.filter_map(|(storage, bytes)| disk(snapshot, host, storage, *bytes)).collect()
}

/// What a machine's VM gives back when it is deleted.
fn held(snapshot: &Snapshot, machine: &Machine) -> Vec<Use> {
    let Some(vm) = snapshot.vm_of(machine) else { return Vec::new() };
    let own = vm.own_volumes().into_iter();
    let disks = own.filter_map(|drive| disk(snapshot, &vm.host, drive.storage()?, drive.size().0));
    let memory = snapshot.catalogue.guests.get(&vm.id).map_or(0, |guest| guest.maxmem.0);
    disks.chain([(Supply::Memory(vm.host.clone()), memory.into())]).collect()
}

/// What a machine takes beyond what its VM has.
fn growth(snapshot: &Snapshot, machine: &Machine) -> Vec<Use> {
    let Some((vm, drift)) = snapshot.drift(machine) else { return Vec::new() };
    let storages = drift.into_iter().flat_map(|drift| drift.storages);
    let disks = storages.filter_map(|(storage, bytes)| disk(snapshot, &vm.host, &storage, bytes));
    let memory = snapshot.catalogue.guests.get(&vm.id).map(|guest| {
        let more = i128::from(machine.hardware.memory.0) - i128::from(guest.maxmem.0);
        (Supply::Memory(vm.host.clone()), more)
    });
    disks.chain(memory).collect()
}

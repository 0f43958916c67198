//! The site at one moment, as the planner asks about it.

mod addresses;
mod assign;
mod capacity;
mod dead_hosts;
mod gather;
mod preflight;
mod resources;
mod rivals;
mod twins;
mod warnings;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use poolwright_model::cluster::Pool;
use poolwright_model::hardware::{Device, Hardware};
use poolwright_model::machine::Machine;
use poolwright_model::mark::{Mark, Owner};
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::provider::{
    Dimensions, ForeignAddress, Guest, Marked, Mobility, ResourceChange, Sighting, Survey, Wanted,
    Work,
};
use poolwright_model::state::{Footprint, MachineRecord};
use poolwright_model::units::Size;
use poolwright_model::wit::common::Inventory;
use poolwright_model::wit::devices::Devices;
use poolwright_model::wit::placing::Candidate;
use poolwright_model::{Labels, Problem};
use uuid::Uuid;

pub use self::gather::{inventory, take};
pub use self::rivals::Rivals;
use crate::catalogue::{Catalogue, Host};
use crate::machine::notes;
use crate::options::ProxmoxHardware;
use crate::relocation::{Relocation, Relocator};
use crate::shared::image::{StorageFolder, Volume};
use crate::shared::pool::ResourcePool;
use crate::vm::drift::{Drift, Goal};
use crate::vm::mark::Stamp;
use crate::vm::{Vm, disks};
use crate::vmids::ClaimedIds;
use crate::{devices, nodes};

pub struct Snapshot {
    pub catalogue: Arc<Catalogue>,
    pub relocator: Arc<Relocator>,
    owner: Owner,
    inventory: Inventory,
    /// The configurations of the VMs that may be this cluster's.
    vms: BTreeMap<u32, Vm>,
    /// By instance.
    sightings: BTreeMap<Uuid, Seen>,
    /// Read only for a cluster that may need further addresses.
    foreign_addresses: Vec<ForeignAddress>,
    /// The footprints of the instances that DHCP has given other addresses.
    leases: BTreeMap<Uuid, Footprint>,
    resource_pools: Vec<ResourcePool>,
    images: Vec<Image>,
    /// The size of the disk in each image that could be measured, by checksum.
    image_sizes: BTreeMap<String, Size>,
    /// Where each pool stands in the document.
    pool_paths: BTreeMap<String, String>,
    ids: Ids,
}

struct Seen {
    sighting: Sighting,
    /// It is unknown because it may live on under another VMID.
    has_twin: bool,
    /// It was given up with its host, and its name may be a successor's.
    is_abandoned: bool,
    /// As recorded.
    machine: Machine,
    footprint: Footprint,
}

/// An image that this cluster uploaded.
struct Image {
    folder: StorageFolder,
    /// The storage's space.
    place: String,
    volume: Volume,
}

struct Ids {
    lowest_free: u32,
    /// Taken by guests that the credentials cannot see.
    hidden: HashSet<u32>,
    /// Pinned by a pool, or remembered for a machine.
    reserved: HashSet<u32>,
    claimed: Arc<ClaimedIds>,
}

impl Snapshot {
    fn vm_of(&self, machine: &Machine) -> Option<&Vm> {
        let Seen { sighting, footprint, .. } = self.sightings.get(&machine.instance)?;
        self.vms
            .get(&notes::vmid(footprint)?)
            .filter(|_| matches!(sighting, Sighting::Present { .. }))
    }

    /// The VM of a machine that has been set up, with what was remembered of it.
    fn finished(&self, machine: &Machine) -> Option<(&Vm, &Footprint)> {
        let footprint = &self.sightings.get(&machine.instance)?.footprint;
        self.vm_of(machine).filter(|_| !notes::is_unfinished(footprint)).zip(Some(footprint))
    }

    /// How a machine that has been set up differs from what is `wanted`.
    fn drift(&self, wanted: &Machine) -> Option<(&Vm, Result<Drift, Problem>)> {
        let (vm, footprint) = self.finished(wanted)?;
        let (born_with, tag_rules) = (&footprint.nics, &self.catalogue.tag_rules);
        let own_tags = &self.own_tags(wanted);
        Some((vm, Drift::of(vm, Goal { machine: wanted, born_with, own_tags, tag_rules })))
    }

    fn own_tags(&self, machine: &Machine) -> Vec<String> {
        let seen = self.sightings.get(&machine.instance);
        seen.map(|seen| notes::own_tags(&seen.footprint, &seen.machine.hardware.tags))
            .unwrap_or_default()
    }

    fn relocation(&self, machine: &Machine, host: &str) -> Result<(&Vm, Relocation), String> {
        let (vm, _) = self.finished(machine).ok_or("it has not been set up yet")?;
        Ok((vm, self.relocator.plan(vm, machine, host)?))
    }

    fn is_running(&self, vm: &Vm) -> bool {
        self.catalogue.guests.get(&vm.id).is_some_and(|guest| guest.is_running())
    }

    fn recorded(&self) -> impl Iterator<Item = &Machine> {
        self.sightings.values().filter(|seen| !seen.is_abandoned).map(|seen| &seen.machine)
    }

    fn mark_of(&self, vmid: u32) -> Option<&Mark> {
        let mark = &self.vms.get(&vmid)?.stamp.as_ref()?.mark;
        (mark.owner == self.owner).then_some(mark)
    }

    fn pool_path(&self, machine: &Machine) -> &str {
        self.pool_paths.get(&machine.pool).map_or("", String::as_str)
    }

    /// Puts a problem whose path starts at the pool in its place in the document.
    fn placed(&self, machine: &Machine, problem: Problem) -> Problem {
        match self.pool_path(machine) {
            "" => Problem { path: String::new(), ..problem },
            pool => within(pool, problem),
        }
    }
}

fn within(pool_path: &str, problem: Problem) -> Problem {
    Problem { path: format!("{pool_path}{}", problem.path), ..problem }
}

/// A machine cannot follow its NIC to another IP network, so there it keeps the bridge that it has.
fn on_own_networks(recorded: &Machine, wanted: &Machine) -> Machine {
    let mut machine = wanted.clone();
    for (index, (old, new)) in recorded.hardware.nics.iter().zip(&wanted.hardware.nics).enumerate()
    {
        if old.network.cidr != new.network.cidr {
            Arc::make_mut(&mut machine.hardware).nics[index] = old.clone();
        }
    }
    machine
}

fn about(machine: &Machine, problem: Problem) -> Problem {
    Problem { message: format!("{}: {}", machine.name, problem.message), ..problem }
}

impl Survey for Snapshot {
    fn keep_birth_options(&self, made: &Hardware, wanted: &mut Hardware) {
        let made = made.proxmox();
        wanted.edit_proxmox(|options| {
            options.clone = made.clone;
            options.vendor_snippet.clone_from(&made.vendor_snippet);
            options.console_password_secret.clone_from(&made.console_password_secret);
        });
    }

    fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    fn candidate(&self, pool: &Pool, host: &str) -> Result<Candidate, Vec<Problem>> {
        let hardware = pool.hardware_on(host);
        let unmeasured = self.catalogue.hosts.get(host).is_some_and(Host::is_unmeasured);
        let hidden_capacity = unmeasured.then(|| preflight::hidden_capacity(&self.catalogue, host));
        let problems = match (self.catalogue.place(hardware, host), hidden_capacity) {
            (Ok(placement), None) => {
                return Ok(Candidate {
                    host: host.to_owned(),
                    cores: hardware.cores.saturating_mul(hardware.sockets),
                    memory: hardware.memory.0,
                    disks: placement.disks,
                });
            }
            (placed, hidden) => placed.err().into_iter().flatten().chain(hidden),
        };
        Err(problems.map(|problem| within(&pool.path, problem)).collect())
    }

    fn devices(&self, pool: &Pool, host: &str) -> Devices {
        let placed = self
            .catalogue
            .mappings
            .as_ref()
            .map(|_| self.catalogue.place(pool.hardware_on(host), host));
        placed
            .and_then(Result::ok)
            .map(|placed| devices::demand(&placed.devices))
            .unwrap_or_default()
    }

    fn node_labels(&self, hardware: &Hardware, host: &str) -> Labels {
        nodes::labels(hardware, host)
    }

    fn equip(&self, hardware: &mut Hardware, device: Device) {
        crate::options::equip(hardware, device);
    }

    fn foreign_addresses(&self) -> &[ForeignAddress] {
        &self.foreign_addresses
    }

    fn readdressed(&self, record: &MachineRecord) -> Option<Footprint> {
        self.leases.get(&record.machine.instance).cloned()
    }

    fn dimensions(&self, Machine { hardware, .. }: &Machine) -> Dimensions {
        Dimensions {
            cores: hardware.cores.saturating_mul(hardware.sockets),
            memory: hardware.memory.0,
            disk: disks::declared(hardware).map(|disk| disk.size.0).sum(),
        }
    }

    fn sighting(&self, record: &MachineRecord) -> Sighting {
        match self.sightings.get(&record.machine.instance) {
            Some(seen) => seen.sighting.clone(),
            None if record.footprint.id.is_none() => Sighting::Absent,
            None => Sighting::Unknown { reason: "it was not looked for".to_owned() },
        }
    }

    fn marked(&self) -> Vec<Marked> {
        let marked = self.vms.values().filter_map(|vm| {
            let Stamp { mark, used, .. } = vm.stamp.clone()?;
            let Owner { tenant, cluster, .. } = &mark.owner;
            if *tenant != self.owner.tenant || *cluster != self.owner.cluster {
                return None;
            }
            let (id, host, nics) = (Some(vm.id.to_string()), vm.host.clone(), vm.nics());
            let address = nics.first().and_then(|nic| nic.address);
            Some(Marked {
                mark,
                used,
                address,
                footprint: Footprint { id, host, nics, ..Footprint::default() },
            })
        });
        marked.collect()
    }

    fn guests(&self) -> Vec<Guest> {
        let guests = self.vms.values().filter_map(|vm| {
            let Stamp { mark, role, .. } = vm.stamp.clone()?;
            Some(Guest { mark, role, host: vm.host.clone() })
        });
        guests.collect()
    }

    fn assign(&self, machines: &mut [&mut Machine], freed: &BTreeSet<String>) -> Vec<Problem> {
        assign::assign(self, machines, freed)
    }

    fn differences(
        &self,
        record: &MachineRecord,
        wanted: &Machine,
    ) -> Result<Vec<Difference>, Problem> {
        let Some((vm, drift)) = self.drift(&on_own_networks(&record.machine, wanted)) else {
            return Ok(Vec::new());
        };
        let mut drift = drift.map_err(|problem| self.placed(wanted, about(wanted, problem)))?;
        let is_managed = self.catalogue.is_ha_managed(vm.id);
        drift.differences.extend(self.relocator.ha.differences(vm.id, is_managed, wanted));
        let footprint = &self.sightings[&wanted.instance].footprint;
        let recorded = notes::ancestry(&record.machine.hardware);
        for ((field, recorded), (_, to)) in recorded.iter().zip(notes::ancestry(&wanted.hardware)) {
            drift.outdated(*field, footprint.notes.get(*field).unwrap_or(recorded), to);
        }
        if vm.host != wanted.host {
            // Its disks are where a machine that was made on this host would have them.
            let usual = &self.relocator.hardware_on(wanted, &vm.host).root.storage;
            let is_usual = |storage| usual.as_ref().is_none_or(|usual| *usual == storage);
            drift.differences.retain(|d| d.field != "storage" || !is_usual(d.from.clone()));
        }
        if footprint.notes.contains_key(notes::EMPTIED_DRIVE)
            && let Some(storage) = vm.storage_for_cloud_init(&wanted.hardware)
        {
            drift.note("cloud-init drive", "none", storage, Impact::Live);
        }
        Ok(drift.differences)
    }

    fn mobility(&self, record: &MachineRecord, host: &str) -> Mobility {
        match self.relocation(&record.machine, host) {
            Ok((vm, relocation)) => relocation.mobility(self.is_running(vm)),
            Err(why) => Mobility::None(why),
        }
    }

    fn before_host_returns(&self, record: &MachineRecord) -> String {
        dead_hosts::before_host_returns(self, record)
    }

    fn resources(&self, wanted: Option<&Wanted<'_>>) -> Vec<ResourceChange> {
        resources::plan(self, wanted)
    }

    fn removable(&self, dead_hosts: &BTreeSet<&str>) -> (Vec<ResourceChange>, Vec<String>) {
        (resources::plan(self, None), dead_hosts::left_behind(self, dead_hosts))
    }

    fn preflight(&self, work: &Work<'_>) -> Vec<Problem> {
        preflight::check(self, work).problems
    }

    fn locks(&self, work: &Work<'_>) -> Vec<Problem> {
        preflight::check(self, work).locks
    }

    fn warnings(&self, work: &Work<'_>) -> Vec<String> {
        warnings::list(self, work)
    }
}

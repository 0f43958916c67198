//! Simulated guests, and the cluster that they form. They act on why a call is made and never on
//! what it runs, so they serve every flavour.

mod certificates;
mod cluster;
mod diagnosis;
mod flags;
mod fleet;
mod harm;
mod kubernetes;
mod objects;
mod placeholders;
mod releases;
mod restore;
mod snapshot;
mod talos;
pub mod talos_rules;

use std::collections::BTreeSet;

use poolwright_model::fleet::{Purpose, Target};
use poolwright_model::wit::steps::Moment;
use poolwright_model::{Failure, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use cluster::ClusterModel;
pub use cluster::{Node, Violation};
pub(crate) use fleet::Guests;
pub use harm::Limits;
pub(crate) use objects::{StoredObject, patch};

use crate::Vm;
use crate::world::{HISTORY, Shared, World};

/// What is on a VM's disk.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Guest {
    pub vmid: u32,
    pub machine: String,
    /// None: Proxmox's cloud-init gave it no keys, so it is not known who may log in.
    pub authorized_keys: Option<Vec<String>>,
    /// Known once it has been reached.
    #[serde(default)]
    pub host_key: Option<String>,
    /// It has left Talos's maintenance mode.
    pub configured: bool,
    /// The Talos version that it was last upgraded to.
    pub talos_version: Option<String>,
    /// That upgrade's image, without its tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub talos_installer: Option<String>,
    /// The cluster that it has joined, and whether it has left since.
    pub cluster: Option<Uuid>,
    pub left: bool,
    /// When its certificates end, in seconds since 1970. None: they are always new.
    pub expiry: Option<u64>,
    /// Its certificates had lapsed, and it has not been seen healthy since their renewal.
    #[serde(default)]
    pub revived: bool,
    /// What it serves once it is initialised.
    pub loaded: Option<snapshot::Snapshot>,
    /// It was a member before a restore, and has not been reset.
    #[serde(default)]
    pub has_old_data: bool,
    /// The titles of the steps that last gave it a bad flag.
    #[serde(default)]
    pub bad_steps: BTreeSet<String>,
}

/// Something that a guest was asked to do. It never holds a file's content or a command's input.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// The machine that was called.
    pub machine: String,
    pub instance: Uuid,
    /// The machine that it was done for.
    pub subject: String,
    #[serde(with = "poolwright_model::stored")]
    pub moment: Moment,
    pub title: String,
    /// Such as `run`, `write-file` or `bootstrap`.
    pub action: String,
    /// The argv, or the path.
    pub arguments: Vec<String>,
}

impl Shared {
    /// Like [`Shared::with`], but the change fails if it cannot be saved.
    fn durably<T>(&self, change: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        let result = self.with(change);
        self.with(|world| world.store_failure.clone()).map_or(result, |why| Err(Failure::new(why)))
    }
}

impl World {
    /// The guest that answers for `target`, which is made on first contact.
    fn reach(&mut self, target: &Target) -> Result<u64> {
        let carriers = self.carriers.get(&target.instance).into_iter().flatten();
        let answering = carriers.filter_map(|vmid| self.vms.get(vmid)).filter(|vm| {
            self.has_booted(vm)
                && vm.uuids().any(|uuid| uuid == target.instance)
                && vm.static_address(0).is_none_or(|own| own.addr() == target.address)
        });
        let released = || {
            let guests = self.guests.values().filter_map(|guest| self.vms.get(&guest.vmid));
            guests.filter(|vm| self.has_booted(vm) && vm.uuids().next().is_none()).find(|vm| {
                let own = vm.static_address(0).or(vm.leases.get(&0).copied());
                own.is_some_and(|own| own.addr() == target.address)
            })
        };
        let Some(vm) = answering.min_by_key(|vm| vm.serial).or_else(released) else {
            let Target { machine, address, .. } = target;
            return Err(Failure::unreachable(format!("{machine} does not answer at {address}")));
        };
        let serial = vm.serial;
        if !self.guests.contains_key(&serial) {
            let has_drive = vm.drives().any(|(_, drive)| drive.is_cloud_init());
            let lines = |keys: String| keys.lines().filter(|_| has_drive).map(Into::into).collect();
            let guest = Guest {
                vmid: vm.vmid,
                machine: target.machine.clone(),
                authorized_keys: vm.ssh_keys().map(lines),
                ..Guest::default()
            };
            self.guests.insert(serial, guest);
        }
        Ok(serial)
    }

    /// An adoption gives a cluster a new ID, and guests go on knowing it by its first.
    fn first_id(&mut self, guest: u64, purpose: &Purpose) -> Uuid {
        let id = purpose.cluster;
        if self.clusters.contains_key(&id) {
            return id;
        }
        if let Some((first, _)) = self.clusters.iter().find(|(_, it)| it.later_ids.contains(&id)) {
            return *first;
        }
        let is_inspection = matches!(purpose.moment, Moment::Inspect | Moment::Credentials);
        let joined = self.guests.get(&guest).and_then(|guest| guest.cluster);
        let Some(first) = joined.filter(|_| is_inspection) else { return id };
        self.clusters.get_or_default(first).later_ids.insert(id);
        first
    }

    fn boot_id(&self, guest: u64) -> String {
        let boots = self.vm_of(guest).map_or(0, |vm| vm.boots);
        Uuid::from_u64_pair(guest, boots.into()).to_string()
    }

    /// Its boot ID and its MACs.
    fn identity(&self, guest: u64) -> String {
        let nics = self.vm_of(guest).into_iter().flat_map(Vm::nics);
        let macs = nics.filter_map(|(_, nic)| Some(nic.get("macaddr")?.to_owned()));
        Vec::from_iter([self.boot_id(guest)].into_iter().chain(macs)).join("\n")
    }

    fn vm_of(&self, guest: u64) -> Option<&Vm> {
        self.vms.get(&self.guests.get(&guest)?.vmid)
    }

    /// Whether its Kubernetes services run.
    fn is_serving(&self, guest: u64) -> bool {
        self.guests.get(&guest).is_some_and(|guest| guest.cluster.is_some() && !guest.left)
            && self.vm_of(guest).is_some_and(|vm| self.has_booted(vm))
    }

    fn nodes_of(&self, cluster: Uuid) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |((id, _), _)| *id == cluster).map(|(_, node)| node)
    }

    fn record(&mut self, target: &Target, purpose: &Purpose, action: &str, arguments: Vec<String>) {
        let step = Step {
            machine: target.machine.clone(),
            instance: target.instance,
            subject: purpose.subject.clone(),
            moment: purpose.moment,
            title: purpose.title.clone(),
            action: action.to_owned(),
            arguments,
        };
        let serial = self.next_serial();
        self.steps.insert(serial, step);
        self.steps.keep_last(HISTORY);
    }

    pub fn forget_guest(&mut self, guest: u64) {
        self.guests.remove(&guest);
        let receipts = self.receipts.range((guest, String::new())..(guest + 1, String::new()));
        for key in receipts.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.receipts.remove(&key);
        }
    }
}

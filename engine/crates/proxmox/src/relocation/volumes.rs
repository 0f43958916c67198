//! What becomes of a VM's volumes when it changes host. One on a shared storage stays where it is.
//! A local one is mirrored if a running guest has it as a disk, and otherwise streamed.

use std::collections::BTreeMap;

use poolwright_model::machine::Machine;

use super::Relocator;
use crate::api::wire::Storage;
use crate::catalogue::Host;
use crate::options::ProxmoxHardware;
use crate::route::streams;
use crate::vm::{Drive, Vm, disks};

/// Proxmox moves local volumes only from these kinds of storage.
const MOVABLE: [&str; 5] = ["btrfs", "dir", "lvm", "lvmthin", "zfspool"];

#[derive(Default)]
pub struct Cargo {
    /// The storages that have another name on the target.
    pub storages: BTreeMap<String, String>,
    /// The bytes that each of the target's storages gets.
    pub bytes: BTreeMap<String, u64>,
    /// The cloud-init drive cannot be streamed, so it is emptied, and made anew on this storage.
    pub cloud_init_storage: Option<String>,
    pub(super) not_live: Option<String>,
    pub(super) not_off: Option<String>,
}

impl Relocator {
    pub(super) fn cargo(&self, vm: &Vm, machine: &Machine, target: &Host) -> Result<Cargo, String> {
        let source = self.catalogue.host(&vm.host).map_err(|problem| problem.message)?;
        if let Some(drive) = vm.drives().find(Drive::is_host_device) {
            return Err(format!("its {} is a device of `{}`", drive.key, vm.host));
        }
        let replicas = self.circumstances.replicas(vm.id);
        let mut cargo = Cargo::default();
        if !replicas.is_empty() && !replicas.contains(&&*target.name) {
            cargo.not_live = Some(format!("it is replicated, and not to `{}`", target.name));
        }
        for drive in vm.volumes().chain(vm.detached()) {
            let Some(name) = drive.storage() else { continue };
            let from = self.storage(source, name)?;
            if from.shared.is_set() {
                self.storage(target, name)?;
                continue;
            }
            check_local(vm, &drive, from)?;
            let landing =
                if replicas.is_empty() { self.landing(vm, machine, name, target) } else { name };
            let to = self.catalogue.storage(target, landing, "images", "");
            let to = to.map_err(|problem| problem.message)?;
            if landing != name {
                cargo.storages.insert(name.to_owned(), landing.to_owned());
            }
            *cargo.bytes.entry(landing.to_owned()).or_default() += drive.size().0;
            if vm.has_snapshots() && !drive.is_cloud_init() {
                check_snapshots(vm, &drive, from, to)?;
                if !replicas.contains(&&*target.name) {
                    cargo.not_live.get_or_insert("it has snapshots on a local storage".to_owned());
                }
            }
            if streams(from, to, drive.is_raw()) {
                continue;
            }
            let why = |when| format!("{} cannot go from `{name}` to `{landing}`{when}", drive.key);
            if drive.is_cloud_init() {
                cargo.cloud_init_storage = Some(landing.to_owned());
            } else if drive.key.starts_with("unused") || drive.key.starts_with("tpmstate") {
                return Err(format!("its {}", why("")));
            } else {
                cargo.not_off.get_or_insert(why(" unless it runs"));
            }
        }
        Ok(cargo)
    }

    fn storage<'a>(&self, host: &'a Host, name: &str) -> Result<&'a Storage, String> {
        host.storage(name).ok_or_else(|| {
            let (path, permissions) = (format!("/storage/{name}"), &self.catalogue.permissions);
            let is_visible = ["Datastore.Audit", "Datastore.AllocateSpace"]
                .into_iter()
                .any(|privilege| permissions.has(&path, privilege));
            if is_visible {
                format!("host `{}` has no active storage `{name}`", host.name)
            } else {
                format!(
                    "it uses storage `{name}`, which is seen only with Datastore.Audit on {path}"
                )
            }
        })
    }

    /// Where the volumes of the local storage `name` go. Only the root disk's storage may have
    /// another name there, as it has for a new machine.
    fn landing<'a>(
        &'a self,
        vm: &Vm,
        machine: &'a Machine,
        name: &'a str,
        target: &Host,
    ) -> &'a str {
        let [here, there] = [&vm.host, &target.name].map(|host| self.hardware_on(machine, host));
        let data = disks::declared(there).skip(1).map(|disk| &disk.storage);
        let is_named =
            data.chain([&there.proxmox().cloud_init_storage]).flatten().any(|s| s == name);
        if is_named || vm.boot_disk().is_none_or(|root| root.storage() != Some(name)) {
            return name;
        }
        match &there.root.storage {
            Some(own) if there.root.storage != here.root.storage => own,
            _ if target.storage(name).is_some() => name,
            _ => self.catalogue.place(there, &target.name).map_or(name, |new| &new.root.storage),
        }
    }
}

fn check_local(vm: &Vm, drive: &Drive, storage: &Storage) -> Result<(), String> {
    let what = if drive.is_cdrom() && !drive.is_cloud_init() {
        format!("a local ISO, which `qm set {} --{} none,media=cdrom` ejects", vm.id, drive.key)
    } else if !drive.belongs_to(vm.id) {
        "a local volume that someone else attached".to_owned()
    } else if drive.is_linked() {
        "a linked clone on a local storage".to_owned()
    } else if !MOVABLE.contains(&&*storage.kind) {
        format!("on a local storage of type `{}`", storage.kind)
    } else {
        return Ok(());
    };
    Err(format!("its {} (`{}`) is {what}", drive.key, drive.volume()))
}

/// Snapshots travel only within ZFS, within btrfs, and inside a qcow2 file.
fn check_snapshots(vm: &Vm, drive: &Drive, from: &Storage, to: &Storage) -> Result<(), String> {
    let travel = match &*from.kind {
        "zfspool" | "btrfs" => from.kind == to.kind && drive.is_raw(),
        _ => drive.volume().ends_with(".qcow2") && streams(from, to, false),
    };
    travel.then_some(()).ok_or_else(|| {
        let (id, storage) = (vm.id, &from.storage);
        format!("its snapshots cannot leave `{storage}`; `qm listsnapshot {id}` shows them")
    })
}

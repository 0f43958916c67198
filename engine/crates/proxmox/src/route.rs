//! How a clone gets from its template's host to a storage of another.
//!
//! A stopped VM's disks are streamed, which works only from ZFS to ZFS, and among LVM and files.
//! Moving a disk within a host converts between any kinds, and so does a live migration.

use crate::api::wire::Storage;
use crate::catalogue::{Catalogue, Host};
use crate::vm::Vm;

#[derive(Clone, Copy)]
pub struct Route<'a> {
    /// Where the disks are before the migration.
    pub staging: &'a Storage,
    /// Where they are after it. From there they are moved to the machine's storage.
    pub landing: &'a Storage,
    /// The VM is started with its CPU frozen, and migrated as a running one.
    pub live: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Zfs,
    /// It can hold qcow2 files.
    Files,
    Raw,
}

/// None for a kind that Proxmox migrates nothing from, or not in every version to.
fn family(storage: &Storage) -> Option<Family> {
    match storage.kind.as_str() {
        "zfspool" => Some(Family::Zfs),
        "dir" | "nfs" | "cifs" => Some(Family::Files),
        "lvm" | "lvmthin" | "btrfs" => Some(Family::Raw),
        _ => None,
    }
}

/// Whether a volume that no guest has open gets from the one storage to the other.
pub fn streams(from: &Storage, to: &Storage, raw: bool) -> bool {
    match (family(from), family(to)) {
        (Some(Family::Files), Some(Family::Files)) | (Some(Family::Zfs), Some(Family::Zfs)) => true,
        (Some(Family::Files | Family::Raw), Some(Family::Files | Family::Raw)) => raw,
        _ => false,
    }
}

impl<'a> Route<'a> {
    fn between(staging: &'a Storage, landing: &'a Storage) -> Option<Self> {
        let live = if staging.shared.is_set() {
            // Migration leaves a shared disk where it is.
            (staging.storage == landing.storage).then_some(false)?
        } else {
            family(staging)?;
            !streams(staging, landing, true)
        };
        Some(Self { staging, landing, live })
    }

    /// Whether the disks must be raw. A qcow2 disk is streamed only from a file to a file.
    pub fn needs_raw(&self) -> bool {
        let is_streamed = !self.live && !self.staging.shared.is_set();
        let families = (family(self.staging), family(self.landing));
        is_streamed && families != (Some(Family::Files), Some(Family::Files))
    }
}

impl Catalogue {
    /// The best way for `vm`, or a clone of it, to reach `root` on `target`. The error says why
    /// there is none.
    pub fn route<'a>(
        &'a self,
        vm: &Vm,
        target: &'a Host,
        root: &'a Storage,
    ) -> Result<Route<'a>, String> {
        let local_iso = vm.volumes().find(|drive| {
            drive.is_cdrom() && !drive.is_cloud_init() && !self.is_on_shared_storage(vm, drive)
        });
        if let Some(iso) = local_iso {
            return Err(format!("its drive {} holds the local `{}`", iso.key, iso.volume()));
        }
        let source = self.hosts.get(&vm.host).into_iter();
        let stagings = source.flat_map(|host| self.storages_for(host, "images"));
        let routes = stagings.flat_map(|staging| {
            let landings = self.storages_for(target, "images");
            landings.filter_map(move |landing| Route::between(staging, landing))
        });

        let size: u64 = vm.disks().map(|disk| disk.size().0).sum();
        let is_root = |storage: &Storage| storage.storage == root.storage;
        let is_forbidden = |storage: &Storage| {
            let path = format!("/storage/{}", storage.storage);
            !is_root(storage) && !self.permissions.has(&path, "Datastore.AllocateSpace")
        };
        let anchor = anchor(vm);
        let made_on = vm.boot_disk().filter(|_| !vm.flag("template"));
        let best = routes.min_by_key(|&Route { staging, landing, live }| {
            (
                live && anchor.is_some(),
                is_forbidden(staging) || is_forbidden(landing),
                staging.avail.0.min(landing.avail.0) < size,
                live,
                !is_root(landing),
                made_on.as_ref().is_some_and(|disk| disk.storage() != Some(&staging.storage)),
                !staging.shared.is_set(),
                !is_root(staging),
                staging.kind != landing.kind,
            )
        });
        match (best, anchor) {
            (None, _) => Err("that host has no storage to make it on".to_owned()),
            (Some(route), Some(device)) if route.live => Err(format!(
                "only a live migration leads from `{}` to `{}`, and its {device} rules that out",
                route.staging.storage, route.landing.storage
            )),
            (Some(route), _) => Ok(route),
        }
    }
}

/// A device that keeps a running VM from changing host and kind of storage at once.
fn anchor(vm: &Vm) -> Option<&str> {
    let mut devices = ["tpmstate", "hostpci", "usb", "virtiofs"].into_iter();
    devices.find_map(|name| Some(vm.numbered(name).next()?.0))
}

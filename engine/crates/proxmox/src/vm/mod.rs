//! A VM's configuration: reading it, comparing it, and the changes that put it right.

pub mod disks;
pub mod dns;
pub mod drift;
pub mod firmware;
pub mod first_boot;
pub mod inherited;
pub mod mark;
pub mod nics;
pub mod pci;
mod pending;
pub mod property;
pub mod settings;

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::Problem;
use poolwright_model::hardware::Hardware;
use poolwright_model::machine::Nic;
use poolwright_model::state::Footprint;
use poolwright_model::units::{Mac, Size};
use serde::Deserialize;
use serde_json::Value;

use self::mark::Stamp;
use self::property::{Properties, is_true};
use crate::api::wire::Number;
use crate::api::{Api, Outcome, Params, node_path};
use crate::options::ProxmoxHardware;
use crate::tags;

/// What a VM without a CPU type runs with. Every host has it.
pub const DEFAULT_CPU: &str = "kvm64";

#[derive(Debug, Clone)]
pub struct Vm {
    pub id: u32,
    pub host: String,
    /// The values in force.
    settings: BTreeMap<String, String>,
    /// What its next start changes. None removes the setting.
    pending: BTreeMap<String, Option<String>>,
    pub stamp: Option<Stamp>,
}

/// A disk or a CD-ROM drive.
#[derive(Debug, Clone)]
pub struct Drive {
    /// Such as `scsi0`.
    pub key: String,
    pub properties: Properties,
}

/// Settings to write, to remove and to rid of a pending change, in one call.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Edit {
    pub set: BTreeMap<String, String>,
    pub remove: BTreeSet<String>,
    pub revert: BTreeSet<String>,
    /// The volumes of removed drives are erased, and not only detached.
    pub erases: bool,
}

impl Edit {
    pub fn setting(key: &str, value: impl ToString) -> Self {
        let mut edit = Self::default();
        edit.set(key, value);
        edit
    }

    pub fn removing(key: &str) -> Self {
        Self { remove: [key.to_owned()].into(), ..Self::default() }
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.set.insert(key.to_owned(), value.to_string());
    }

    /// Makes `key` have `value`, or be absent, unless that is so already.
    pub fn ensure(&mut self, vm: &Vm, key: &str, value: Option<&str>) {
        match value {
            _ if vm.get(key) == value => {}
            Some(value) => self.set(key, value),
            None => self.remove.extend([key.to_owned()]),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys().next().is_none()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.set.keys().chain(&self.remove).chain(&self.revert).map(String::as_str)
    }

    pub fn into_params(mut self) -> Params {
        // A new value takes the place of a pending one, and Proxmox refuses to do both.
        self.revert.retain(|key| !self.set.contains_key(key) && !self.remove.contains(key));
        let list =
            |keys: BTreeSet<String>| (!keys.is_empty()).then(|| Vec::from_iter(keys).join(","));
        Params(self.set)
            .with_some("force", (self.erases && !self.remove.is_empty()).then_some(1))
            .with_some("delete", list(self.remove))
            .with_some("revert", list(self.revert))
    }
}

/// Splits `scsi12` into `scsi` and 12.
pub fn split_key(key: &str) -> Option<(&str, u8)> {
    let (name, number) = key.split_at(key.find(|c: char| c.is_ascii_digit())?);
    Some((name, number.parse().ok()?))
}

impl Vm {
    pub async fn read(api: &Api, host: &str, id: u32) -> Outcome<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Entry {
            key: String,
            value: Value,
            pending: Value,
            delete: Number,
        }
        let text = |value: Value| match value {
            Value::String(text) => Some(text),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            Value::Null | Value::Array(_) | Value::Object(_) => None,
        };
        let path = node_path(host, &format!("qemu/{id}/pending"));
        let (mut settings, mut pending) = (BTreeMap::new(), BTreeMap::new());
        for entry in api.get::<Vec<Entry>>(&path, Params::none()).await? {
            let next = text(entry.pending);
            if next.is_some() || entry.delete.is_set() {
                pending.insert(entry.key.clone(), next.filter(|_| !entry.delete.is_set()));
            }
            settings.extend(text(entry.value).map(|value| (entry.key, value)));
        }
        let stamp = settings.get("description").and_then(|text| Stamp::read(text, id));
        Ok(Self { id, host: host.to_owned(), settings, pending, stamp })
    }

    pub fn pending_keys(&self) -> impl Iterator<Item = &str> {
        self.pending.keys().map(String::as_str)
    }

    /// As it will be once the pending changes of `keys` are in force.
    pub fn after<'a>(&self, keys: impl IntoIterator<Item = &'a str>) -> Self {
        let mut vm = self.clone();
        for key in keys {
            match vm.pending.remove(key) {
                Some(Some(value)) => drop(vm.settings.insert(key.to_owned(), value)),
                Some(None) => drop(vm.settings.remove(key)),
                None => {}
            }
        }
        vm
    }

    pub fn path(&self, rest: &str) -> String {
        node_path(&self.host, &format!("qemu/{}{rest}", self.id))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    /// What the cluster file's `field` is while the file leaves it out.
    pub fn original(&self, field: &str) -> Option<&str> {
        self.stamp.as_ref()?.original.get(field).map(String::as_str)
    }

    pub fn without(&self, key: &str) -> Self {
        let mut vm = self.clone();
        vm.settings.remove(key);
        vm
    }

    pub fn has_agent(&self) -> bool {
        self.properties("agent", "enabled").main.as_deref().is_some_and(is_true)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.get(key).is_some_and(is_true)
    }

    pub fn properties(&self, key: &str, main_key: &str) -> Properties {
        Properties::parse(self.get(key).unwrap_or_default(), main_key)
    }

    /// The keys `NAME0`, `NAME1` and so on, with their numbers.
    pub fn numbered<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a str, u8)> {
        self.settings.keys().filter_map(move |key| {
            let (found, number) = split_key(key)?;
            (found == name).then_some((key.as_str(), number))
        })
    }

    pub fn drive(&self, key: &str) -> Option<Drive> {
        let properties = Properties::parse(self.get(key)?, "file");
        Some(Drive { key: key.to_owned(), properties })
    }

    fn drives_named(&self, names: &'static [&'static str]) -> impl Iterator<Item = Drive> {
        names.iter().flat_map(|name| self.numbered(name)).filter_map(|(key, _)| self.drive(key))
    }

    pub fn drives(&self) -> impl Iterator<Item = Drive> {
        self.drives_named(&["scsi", "virtio", "sata", "ide"])
    }

    pub fn disks(&self) -> impl Iterator<Item = Drive> {
        self.drives().filter(|drive| !drive.is_cdrom())
    }

    /// Volumes that were detached and are still the VM's.
    pub fn detached(&self) -> impl Iterator<Item = Drive> {
        self.drives_named(&["unused"])
    }

    /// Every drive that is on a storage, firmware state included.
    pub fn volumes(&self) -> impl Iterator<Item = Drive> {
        let drives = self.drives().chain(self.drives_named(&["efidisk", "tpmstate"]));
        drives.filter(|drive| drive.storage().is_some())
    }

    /// The volumes that were made for this VM.
    pub fn own_volumes(&self) -> Vec<Drive> {
        self.volumes().filter(|drive| drive.belongs_to(self.id)).collect()
    }

    /// The files that its host must have for it to start, but for those that a clone sheds.
    pub fn snippets(&self) -> Vec<String> {
        let vendor = self.properties("cicustom", "").get("vendor").map(str::to_owned);
        vendor.into_iter().chain(self.get("hookscript").map(str::to_owned)).collect()
    }

    pub fn cpu_type(&self) -> String {
        self.properties("cpu", "cputype").main.unwrap_or_else(|| DEFAULT_CPU.to_owned())
    }

    /// Its guest sees all that its host's processor can do.
    pub fn has_host_cpu(&self) -> bool {
        matches!(&*self.cpu_type(), "host" | "max")
    }

    /// The keys that pass something of its host's through, and whether a mapping names that.
    pub fn host_devices(&self) -> impl Iterator<Item = (&str, bool)> {
        self.settings.iter().filter_map(|(key, value)| {
            let device = Properties::parse(value, "host");
            let is_mapped = match key.trim_end_matches(|c: char| c.is_ascii_digit()) {
                "serial" if value == "socket" => return None,
                "usb" if device.main.as_ref().is_some_and(|d| d.eq_ignore_ascii_case("spice")) => {
                    return None;
                }
                "usb" | "hostpci" => device.get("mapping").is_some(),
                "virtiofs" => true,
                "serial" | "parallel" | "ivshmem" => false,
                _ => return None,
            };
            Some((key.as_str(), is_mapped))
        })
    }

    /// `parent` names the snapshot that its present state stems from.
    pub fn has_snapshots(&self) -> bool {
        self.get("parent").is_some()
    }

    /// Where a cloud-init drive is to be made. None if it has one.
    pub fn storage_for_cloud_init(&self, hardware: &Hardware) -> Option<String> {
        let root = || Some(self.boot_disk()?.storage()?.to_owned());
        let storage = hardware.proxmox().cloud_init_storage.clone().or_else(root);
        storage.filter(|_| self.cloud_init_drive().is_none())
    }

    pub fn tags(&self) -> Vec<&str> {
        tags::split(self.get("tags").unwrap_or_default()).collect()
    }

    pub fn cloud_init_drive(&self) -> Option<Drive> {
        self.drives().find(Drive::is_cloud_init)
    }

    pub fn boot_order(&self) -> Vec<String> {
        let boot = self.properties("boot", "legacy");
        let order = boot.get("order").or(self.get("bootdisk")).unwrap_or_default();
        order.split_terminator(';').map(str::to_owned).collect()
    }

    pub fn boot_disk(&self) -> Option<Drive> {
        let order = self.boot_order();
        let listed = order.iter().find_map(|key| self.disks().find(|disk| disk.key == *key));
        listed.or_else(|| self.disks().next())
    }

    /// The key of a NIC's MAC is the NIC's model.
    pub fn mac(&self, index: usize) -> Option<Mac> {
        let nic = self.properties(&format!("net{index}"), "model");
        nic.iter().find_map(|(_, value)| value.parse().ok())
    }

    pub fn has_mac_of(&self, footprint: &Footprint) -> bool {
        footprint.nics.first().is_some_and(|nic| nic.mac.is_some() && nic.mac == self.mac(0))
    }

    /// Each NIC's MAC, and the addresses that cloud-init gives it.
    pub fn nics(&self) -> Vec<Nic> {
        let nic = |index: usize| {
            let config = self.properties(&format!("ipconfig{index}"), "");
            let (first, ipv6) = match config.get("ip") {
                Some(_) => ("ip", config.address("ip6")),
                None => ("ip6", None),
            };
            Some(Nic { mac: Some(self.mac(index)?), address: config.address(first), ipv6 })
        };
        (0..).map_while(nic).collect()
    }

    /// Someone else's work, during which Proxmox refuses to stop or delete the VM.
    pub fn foreign_lock(&self) -> Option<Problem> {
        const LOCKS: [&str; 5] = ["backup", "migrate", "rollback", "snapshot", "snapshot-delete"];
        let (id, lock) = (self.id, self.get("lock").filter(|lock| LOCKS.contains(lock))?);
        let help = format!("wait for that task to end; if none is running, run `qm unlock {id}`");
        Some(Problem::new("", format!("VM {id} is locked ({lock})")).help(help))
    }

    /// Why deleting this VM of ours would do harm. Proxmox erases every volume that is named after
    /// a VM with it, and the API cannot take one out of the configuration without erasing it.
    pub fn obstacle_to_deletion(&self) -> Option<Problem> {
        let id = self.id;
        if self.flag("protection") {
            let problem = Problem::new("", format!("VM {id} is protected in Proxmox"));
            return Some(problem.help(format!("to let it go, run `qm set {id} --protection 0`")));
        }
        let is_listed = |key| self.stamp.as_ref().is_some_and(|stamp| stamp.lists(key));
        let next = self.after(self.pending_keys());
        let disks: Vec<Drive> = self.disks().chain(next.disks()).chain(self.detached()).collect();
        let disk = disks.iter().find(|disk| disk.belongs_to(id) && !is_listed(&disk.key))?;
        let message = format!(
            "VM {id} has the undeclared disk {} (`{}`), which Proxmox would erase with it",
            disk.key,
            disk.volume()
        );
        Some(
            Problem::new("", message)
                .help("on the VM's Hardware page, reassign the disk to another owner or remove it"),
        )
    }
}

impl Drive {
    /// `STORAGE:NAME`, a device's path, or `none`.
    pub fn volume(&self) -> &str {
        self.properties.main.as_deref().or(self.properties.get("volume")).unwrap_or_default()
    }

    pub fn storage(&self) -> Option<&str> {
        let volume = Some(self.volume()).filter(|volume| !volume.starts_with('/'))?;
        volume.split_once(':').map(|(storage, _)| storage)
    }

    pub fn file_name(&self) -> &str {
        file_name(self.volume())
    }

    pub fn size(&self) -> Size {
        self.properties.size().unwrap_or_default()
    }

    pub fn is_cloud_init(&self) -> bool {
        let stem = self.file_name().split('.').next().unwrap_or_default();
        stem == "cloudinit" || (stem.starts_with("vm-") && stem.ends_with("-cloudinit"))
    }

    pub fn is_raw(&self) -> bool {
        ![".qcow2", ".vmdk"].iter().any(|extension| self.volume().ends_with(extension))
    }

    /// A linked clone's name starts with that of its base.
    pub fn is_linked(&self) -> bool {
        self.volume().rsplit([':', '/']).skip(1).any(|part| part.starts_with("base-"))
    }

    /// A disk or an optical drive of the host's, and not declared to be on every host.
    pub fn is_host_device(&self) -> bool {
        self.volume() == "cdrom"
            || (self.volume().starts_with('/') && self.properties.flag("shared") != Some(true))
    }

    pub fn is_cdrom(&self) -> bool {
        self.properties.get("media") == Some("cdrom") || self.is_cloud_init()
    }

    /// Proxmox reads a volume's owner from its name, or from its folder on a file storage.
    pub fn belongs_to(&self, vmid: u32) -> bool {
        let mut parts = self.volume().rsplit([':', '/']);
        let (name, folder) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let in_folder = self.volume().contains('/') && folder == vmid.to_string();
        self.storage().is_some() && (in_folder || name.starts_with(&format!("vm-{vmid}-")))
    }
}

/// The last part of a volume's ID.
pub fn file_name(volume: &str) -> &str {
    volume.rsplit([':', '/']).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_belongs_to_the_vm_that_it_is_named_after() {
        let belongs = |volume: &str| {
            Drive { key: "scsi1".into(), properties: Properties::of(volume) }.belongs_to(105)
        };
        assert!(belongs("local-lvm:vm-105-disk-0"));
        assert!(belongs("ceph:base-9000-disk-0/vm-105-disk-0"));
        assert!(belongs("nfs:9000/base-9000-disk-0.qcow2/105/vm-105-disk-0.qcow2"));
        assert!(belongs("nfs:105/photos.raw"));
        assert!(!belongs("local-lvm:vm-1050-disk-0"));
        assert!(!belongs("local-lvm:vm-9999-pvc-105"));
        assert!(!belongs("/dev/disk/by-path/pci-0000:00:1f.2/vm-105-disk-0"));
    }
}

//! Changes to a VM's configuration.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::call::{Call, Outcome, Refusal};
use super::datacenter::cpu_type;
use super::formats::{Drive, Properties, is_drive, normalise_tags, numbered, split_list};
use super::options::{self, Class, class, is_live, replugs};
use crate::site::MIB;
use crate::volumes::{owner_of, storage_of};
use crate::world::World;
use crate::{Pve, Vm};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Edit {
    pub set: BTreeMap<String, String>,
    pub delete: Vec<String>,
    pub revert: Vec<String>,
    pub digest: Option<String>,
    /// Deleted disks are destroyed, not kept as `unusedN`.
    pub force: bool,
}

impl Edit {
    pub fn read(world: &World, call: &Call) -> Outcome<Self> {
        let list = |name| -> Outcome<Vec<String>> {
            let known = |key: &str| match class(key) {
                Some(_) if call.get(key).is_some() => Err(Refusal::parameter(
                    name,
                    format!("you can't use '-{key}' and '-{name} {key}' at the same time"),
                )),
                Some(_) => Ok(key.to_owned()),
                None => Err(Refusal::parameter(name, format!("unknown option '{key}'"))),
            };
            split_list(call.get(name).unwrap_or_default()).map(known).collect()
        };
        let mut set = call.params.clone();
        set.retain(|key, _| class(key).is_some());
        set.iter().try_for_each(|(key, value)| options::check(key, value))?;
        set.get("cpu").map_or(Ok(()), |cpu| world.check_cpu_type(&cpu_type(cpu)))?;
        let (delete, revert) = (list("delete")?, list("revert")?);
        if let Some(key) = delete.iter().find(|key| revert.contains(key)) {
            let problem =
                format!("you can't use '-delete {key}' and -revert {key}' at the same time");
            return Err(Refusal::parameter("revert", problem));
        }
        Ok(Self { set, delete, revert, digest: call.owned("digest"), force: call.flag("force")? })
    }

    /// Runs before a task, and again inside it.
    pub fn check(&self, world: &World, vm: &Vm) -> Outcome<()> {
        vm.check_digest(self.digest.as_deref())?;
        if let Some(new) = self.set.get("cpu").map(|cpu| cpu_type(cpu))
            && vm.get("cpu").map(cpu_type).as_ref() != Some(&new)
        {
            world.require_cpu_type(&new)?;
        }
        let mut next = Vm { config: vm.intended(), ..Vm::default() };
        next.config.extend(self.set.clone());
        let balloon = next.get("balloon").and_then(|mib| mib.parse::<u64>().ok()).unwrap_or(0);
        let is_touched = ["memory", "balloon"].iter().any(|key| self.set.contains_key(*key));
        if is_touched && balloon > next.memory() / MIB {
            let message = "balloon value too large (must be smaller than assigned memory)";
            return Err(Refusal::failed(message));
        }
        Ok(())
    }

    /// Checks the caller's privileges. `pool` is the one that a new VM will join.
    pub fn authorise(
        &self,
        world: &World,
        host: &str,
        vmid: u32,
        pool: Option<&str>,
    ) -> Outcome<()> {
        let need = |privileges: &[&str]| world.require_on_vm(vmid, pool, privileges);
        let current = |key: &str| world.vms.get(&vmid)?.get(key);
        let set = self.set.iter().map(|(key, value)| (key, Some(value.as_str())));
        for (key, new) in set.chain(self.delete.iter().chain(&self.revert).map(|key| (key, None))) {
            let value = new.or(current(key)).unwrap_or_default();
            match class(key).ok_or_else(|| Refusal::unknown_parameter(key))? {
                Class::Plain(privilege) => need(&[privilege])?,
                Class::CloudInit => need(&["VM.Config.Cloudinit", "VM.Config.Network"])?,
                Class::Unused => need(&["VM.Config.Disk"])?,
                Class::Serial | Class::Pci => need(&["VM.Config.HWType"])?,
                Class::Tags => need(&["VM.Config.Options"])?,
                Class::RootOnly => {
                    return Err(Refusal::failed(format!("only root can set '{key}' config")));
                }
                Class::Nic => {
                    need(&["VM.Config.Network"])?;
                    world.require_bridge(&Properties::parse_nic(value).unwrap_or_default())?;
                }
                Class::Drive => {
                    let Ok(drive) = Drive::parse(value) else { continue };
                    if drive.is_cloud_init() {
                        need(&["VM.Config.Cloudinit"])?;
                    }
                    let optical = drive.is_cdrom() || drive.is_cloud_init();
                    need(&[if optical { "VM.Config.CDROM" } else { "VM.Config.Disk" }])?;
                    if new.is_some() {
                        authorise_source(world, host, &drive)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The storage onto which it copies an image.
    pub fn import_target(&self) -> Option<String> {
        let drives = self.set.iter().filter(|(key, _)| is_drive(key));
        let mut drives = drives.filter_map(|(_, value)| Drive::parse(value).ok());
        let importing = drives.find(|drive| drive.options.contains_key("import-from"))?;
        Some(storage_of(&importing.volume).to_owned())
    }

    /// Writes one option at a time, so a failure leaves the earlier ones in place.
    pub fn apply(&self, world: &mut World, host: &str, vmid: u32) -> Outcome<()> {
        self.check(world, world.vm(host, vmid)?)?;
        for key in &self.revert {
            world.revert(host, vmid, key)?;
        }
        for key in &self.delete {
            let vm = world.vm(host, vmid)?;
            authorise_value(world, vm, key, None)?;
            let is_disk = is_drive(key) || numbered(key, "unused").is_some();
            let drive = vm.get(key).filter(|_| is_disk).and_then(|text| Drive::parse(text).ok());
            if drive.is_some() && vm.get("protection") == Some("1") {
                return Err(Refusal::failed(format!(
                    "can't remove drive '{key}' - protection mode enabled"
                )));
            }
            let disk = drive.filter(|drive| !drive.is_cdrom()).map(|drive| drive.volume);
            world.change_option(host, vmid, key, None)?;
            if let Some(disk) = disk.filter(|_| self.force || !is_drive(key)) {
                world.destroy_detached(host, vmid, &disk)?;
            }
        }
        // The boot order may name devices of the same edit.
        let (boot, others): (Vec<_>, Vec<_>) = self.set.iter().partition(|(key, _)| *key == "boot");
        for (key, value) in others.into_iter().chain(boot) {
            authorise_value(world, world.vm(host, vmid)?, key, Some(value))?;
            let value = world.normalise(host, vmid, key, value)?;
            world.change_option(host, vmid, key, Some(value).filter(|value| !value.is_empty()))?;
        }
        if !world.vm(host, vmid)?.running {
            world.apply_pending(vmid);
        }
        Ok(())
    }
}

/// The checks that Proxmox makes only as it comes to write an option.
fn authorise_value(world: &World, vm: &Vm, key: &str, new: Option<&str>) -> Outcome<()> {
    let mut values = vm.get(key).into_iter().chain(new);
    match class(key) {
        Some(Class::Serial) if values.any(|value| value != "socket") => {
            let verb = if new.is_some() { "modify" } else { "delete" };
            Err(Refusal::failed(format!("only root can {verb} '{key}' config for real devices")))
        }
        Some(Class::Pci) => values.try_for_each(|value| world.require_pci(key, value)),
        Some(Class::Tags) => {
            world.require_tags(vm.get(key).unwrap_or_default(), new.unwrap_or_default())
        }
        _ => Ok(()),
    }
}

fn authorise_source(world: &World, host: &str, drive: &Drive) -> Outcome<()> {
    let paths = || Refusal::failed("Only root can pass arbitrary filesystem paths.");
    if drive.volume.starts_with('/') {
        return Err(paths());
    }
    if drive.requested_size().is_some() || drive.volume.ends_with(":cloudinit") {
        world.require_space(storage_of(&drive.volume))?;
        world.disk_storage(host, storage_of(&drive.volume))?;
    } else if drive.has_volume() {
        world.require_volume(&drive.volume)?;
    }
    match drive.options.get("import-from") {
        None => Ok(()),
        Some(source) if source.starts_with('/') => Err(paths()),
        Some(source) if source.contains(":iso/") => Err(Refusal::parameter(
            "import-from",
            format!("{source} has wrong type 'iso' - needs to be 'images' or 'import'"),
        )),
        Some(source) => match owner_of(source) {
            Some(owner) => world.require_on_vm(owner, None, &["VM.Clone"]),
            None => world.require_volume(source),
        },
    }
}

impl World {
    /// The value as Proxmox stores it. New disks are made on the way.
    fn normalise(&mut self, host: &str, vmid: u32, key: &str, value: &str) -> Outcome<String> {
        let invalid = |why| Refusal::parameter(key, why);
        Ok(match key {
            "tags" => normalise_tags(value),
            "description" => value.trim_end().to_owned(),
            "cipassword" => "**********".to_owned(),
            "boot" => {
                let config = self.vm(host, vmid)?.intended();
                let mut devices = split_list(value.strip_prefix("order=").unwrap_or_default());
                if let Some(device) = devices.find(|device| !config.contains_key(*device)) {
                    let message = format!("invalid bootorder: device '{device}' does not exist'");
                    return Err(Refusal::failed(message));
                }
                value.to_owned()
            }
            _ if numbered(key, "net").is_some() => {
                let nic = Properties::parse_nic(value).map_err(invalid)?;
                let mac = nic.get("macaddr").cloned().unwrap_or_else(|| self.new_mac());
                nic.print_nic(&mac)
            }
            _ if is_drive(key) => {
                let drive = Drive::parse(value).map_err(invalid)?;
                self.provide_drive(host, vmid, key, drive)?.to_string()
            }
            _ => value.to_owned(),
        })
    }

    fn provide_drive(
        &mut self,
        host: &str,
        vmid: u32,
        slot: &str,
        mut drive: Drive,
    ) -> Outcome<Drive> {
        let storage = storage_of(&drive.volume).to_owned();
        if drive.volume.ends_with(":cloudinit") {
            let mut drives = self.vm(host, vmid)?.drives();
            if let Some((other, _)) = drives.find(|(key, d)| *key != slot && d.is_cloud_init()) {
                let message = format!("{slot} - cloud-init drive is already attached at '{other}'");
                return Err(Refusal::failed(message));
            }
            drop(drives);
            let format = drive.options.remove("format").unwrap_or_else(|| "qcow2".to_owned());
            drive.volume = self.allocate_cloud_init(host, &storage, vmid, &format)?;
            drive.options.insert("media".to_owned(), "cdrom".to_owned());
        } else if let Some(mut size) = drive.requested_size() {
            let mut format = drive.options.remove("format");
            if let Some(source) = drive.options.remove("import-from") {
                let path = source.split_once(':').map_or("", |(_, path)| path);
                let missing = |_| Refusal::failed(format!("failed to stat '/var/lib/vz/{path}'"));
                let source = self.volume(host, &source).map_err(missing)?;
                size = source.disk_size().next_multiple_of(4 * MIB);
                format.get_or_insert_with(|| source.format().to_owned());
            }
            if ["efidisk0", "tpmstate0"].contains(&slot) {
                size = 4 * MIB;
            }
            let format = format.as_deref().unwrap_or("raw");
            drive.volume = self.allocate_disk(host, &storage, vmid, format, size)?;
            drive.set_size(size);
        } else if drive.has_volume() {
            drive.set_size(self.volume(host, &drive.volume)?.size);
        }
        Ok(drive)
    }

    /// Sets or deletes an option: now if the VM can take it, or else at its next start.
    fn change_option(
        &mut self,
        host: &str,
        vmid: u32,
        key: &str,
        new: Option<String>,
    ) -> Outcome<()> {
        let vm = self.vm_mut(host, vmid)?;
        vm.pending.remove(key);
        if vm.get(key) == new.as_deref() {
            return Ok(());
        }
        // A guest has to let go of a NIC. These never do, and the change stays pending.
        if vm.running && replugs(key, vm.get(key), new.as_deref()) {
            vm.pending.insert(key.to_owned(), new);
            let mut problem = format!("hotplug problem - error on hot-unplugging device '{key}'");
            if self.pve == Pve::Nine {
                problem += " - still busy in guest?";
            }
            return Err(Refusal::parameter(key, problem));
        }
        if vm.running && !is_live(key, vm.get(key), new.as_deref()) {
            vm.pending.insert(key.to_owned(), new);
        } else {
            self.put_in_force(vmid, key, new);
        }
        Ok(())
    }

    /// Drops a pending change. A disk that was made for it stays, detached.
    fn revert(&mut self, host: &str, vmid: u32, key: &str) -> Outcome<()> {
        let vm = self.vm_mut(host, vmid)?;
        let dropped = vm.pending.remove(key).flatten().filter(|_| is_drive(key));
        if let Some(Ok(Drive { volume, .. })) = dropped.as_deref().map(Drive::parse)
            && owner_of(&volume) == Some(vmid)
            && vm.drives().all(|(_, drive)| drive.volume != volume)
        {
            vm.keep_unused(volume);
        }
        Ok(())
    }

    pub fn apply_pending(&mut self, vmid: u32) {
        let pending = self.vms.get_mut(&vmid).map(|vm| std::mem::take(&mut vm.pending));
        for (key, new) in pending.unwrap_or_default() {
            self.put_in_force(vmid, &key, new);
        }
    }

    pub(super) fn put_in_force(&mut self, vmid: u32, key: &str, new: Option<String>) {
        let Some(vm) = self.vms.get_mut(&vmid) else { return };
        let drive = |text: &String| Drive::parse(text).ok().filter(|_| is_drive(key));
        let attached = new.as_ref().and_then(drive).map(|drive| drive.volume);
        let old = match new {
            Some(value) => vm.config.insert(key.to_owned(), value),
            None => {
                if let Some(order) = vm.get("boot").and_then(|boot| boot.strip_prefix("order=")) {
                    let left: Vec<&str> = split_list(order).filter(|d| *d != key).collect();
                    vm.set("boot", format!("order={}", left.join(";")));
                }
                vm.config.remove(key)
            }
        };
        vm.config.retain(|k, v| numbered(k, "unused").is_none() || Some(&*v) != attached.as_ref());
        let detached = old.as_ref().and_then(drive).filter(|old| {
            Some(&old.volume) != attached.as_ref() && owner_of(&old.volume) == Some(vmid)
        });
        match detached {
            Some(old) if old.is_cloud_init() => {
                let host = vm.host.clone();
                self.free_volume(&host, &old.volume);
            }
            Some(old) => vm.keep_unused(old.volume),
            None => {}
        }
    }

    /// Destroys a disk of the VM's own, unless it is still attached.
    pub(super) fn destroy_detached(&mut self, host: &str, vmid: u32, volume: &str) -> Outcome<()> {
        let vm = self.vm_mut(host, vmid)?;
        if owner_of(volume) == Some(vmid) && vm.drives().all(|(_, drive)| drive.volume != volume) {
            vm.config.retain(|key, value| numbered(key, "unused").is_none() || value != volume);
            self.free_volume(host, volume);
        }
        Ok(())
    }
}

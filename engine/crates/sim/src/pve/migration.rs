//! Moving a VM to another host, by the rules of qemu-server's `QemuMigrate.pm`.

use serde_json::{Value, json};

use super::call::{Answer, Call, Outcome, Refusal};
use super::datacenter::cpu_type;
use super::formats::{Drive, Properties, numbered, split_list};
use super::start;
use super::work::Work;
use crate::volumes::storage_of;
use crate::world::World;
use crate::{Pve, Vm, Volume};

/// Where the volumes of `storage` go. `map` has pairs such as `from:to`, and one name for the rest.
fn landing<'a>(map: Option<&'a str>, storage: &'a str) -> &'a str {
    let entries = || split_list(map.unwrap_or_default());
    let own = entries().find_map(|entry| entry.strip_prefix(storage)?.strip_prefix(':'));
    own.or_else(|| entries().find(|entry| !entry.contains(':'))).unwrap_or(storage)
}

/// Attached or not.
fn volumes(vm: &Vm) -> impl Iterator<Item = (&str, Drive)> {
    let unused = vm.config.iter().filter(|(key, _)| numbered(key, "unused").is_some());
    let unused = unused.filter_map(|(key, value)| Some((key.as_str(), Drive::parse(value).ok()?)));
    vm.drives().chain(unused).filter(|(_, drive)| drive.has_volume())
}

/// Each PCI or USB device's key, and the mapping that names it, if one does.
fn devices(vm: &Vm) -> impl Iterator<Item = (&str, Option<String>)> {
    let is_device = |key: &str| numbered(key, "hostpci").or(numbered(key, "usb")).is_some();
    vm.config.iter().filter(move |(key, _)| is_device(key)).map(|(key, value)| {
        (key.as_str(), Properties::parse(value, "host").unwrap_or_default().remove("mapping"))
    })
}

pub(super) fn migrate(world: &mut World, call: &Call) -> Outcome<Answer> {
    let (host, vmid, target) = (call.node(), call.vmid()?, call.required("target")?);
    world.require_on_vm(vmid, None, &["VM.Migrate"])?;
    if target == host {
        return Err(Refusal::parameter("target", "target is local node."));
    }
    if !world.hosts.contains_key(target) {
        return Err(Refusal::failed(format!("no such cluster node '{target}'")));
    }
    let vm = world.vm(host, vmid)?;
    vm.check_unlocked()?;
    if vm.running && !call.flag("online")? {
        return Err(Refusal::failed("can't migrate running VM without --online"));
    }
    if vm.running && !vm.replicas.is_empty() && !vm.replicas.contains(target) {
        return Err(Refusal::failed(format!(
            "Cannot live-migrate replicated VM to node '{target}' - not a replication target. Use \
             'force' to override."
        )));
    }
    let storage = call.owned("targetstorage").filter(|storage| storage != "1");
    if let Some(map) = &storage {
        world.require_on_vm(vmid, None, &["VM.Config.Disk"])?;
        for storage in split_list(map).filter_map(|entry| entry.rsplit(':').next()) {
            world.require_space(storage)?;
            world.disk_storage(target, storage)?;
        }
    } else {
        volumes(vm)
            .try_for_each(|(_, d)| world.storage(target, storage_of(&d.volume)).map(drop))?;
    }
    let (target, with_local_disks) = (target.to_owned(), call.flag("with-local-disks")?);
    Ok(if world.ha_state(vmid).is_some() {
        Work::RequestMigration { vmid, target }.into()
    } else {
        Work::Migrate { vmid, target, storage, with_local_disks }.into()
    })
}

/// Only what it says of mapped devices and of the rules of high availability.
pub(super) fn preconditions(world: &mut World, call: &Call) -> Outcome<Answer> {
    world.require_on_vm(call.vmid()?, None, &["VM.Migrate"])?;
    let vm = world.vm(call.node(), call.vmid()?)?;
    vm.check_unlocked()?;
    let mut objections = json!({});
    for host in world.hosts.keys().filter(|host| **host != vm.host) {
        let missing = world.missing_mappings(vm, host);
        if !missing.is_empty() {
            objections[host]["unavailable-resources"] = json!(missing);
        }
        let blockers = world.ha_blockers(vm.vmid, host);
        if !blockers.is_empty() && world.pve == Pve::Nine {
            let blockers = blockers.iter().map(|sid| json!({ "sid": sid }));
            objections[host]["blocking-ha-resources"] = Value::from_iter(blockers);
        }
    }
    let mapped = devices(vm).filter_map(|(key, name)| Some((key, json!({ "name": name? }))));
    Ok(json!({
        "running": u8::from(vm.running),
        "not_allowed_nodes": objections,
        "mapped-resource-info": Value::from_iter(mapped),
    })
    .into())
}

pub(super) fn replication_jobs(world: &mut World, _: &Call) -> Outcome<Answer> {
    let vms = world.vms.values().filter(|vm| super::cluster::is_visible(world, vm));
    let jobs = vms.flat_map(|vm| {
        vm.replicas.iter().enumerate().map(|(number, target)| {
            let id = format!("{}-{number}", vm.vmid);
            json!({ "id": id, "guest": vm.vmid, "jobnum": number, "target": target, "type": "local" })
        })
    });
    Ok(Vec::from_iter(jobs).into())
}

/// The task's status does not give the cause.
pub(super) fn aborted(cause: Refusal) -> Refusal {
    let log = vec![format!("ERROR: migration aborted: {}", cause.line())];
    Refusal { log, ..Refusal::failed("migration aborted") }
}

impl World {
    pub(super) fn check_migration(
        &self,
        host: &str,
        vmid: u32,
        target: &str,
        map: Option<&str>,
        with_local_disks: bool,
    ) -> Outcome<()> {
        let vm = self.vm(host, vmid)?;
        self.check_devices(vm, target)?;
        if !self.is_online(target) {
            return Err(Refusal::failed("Can't connect to destination address using public key"));
        }
        if vm.running {
            start::check_host(self, target, vm)?;
        }
        for (slot, drive) in volumes(vm) {
            let volume = self.volume(host, &drive.volume)?;
            let is_streamed =
                drive.is_cloud_init() || slot == "tpmstate0" || slot.starts_with("unused");
            let is_mirrored = vm.running && !is_streamed;
            let has_snapshots = vm.get("parent").is_some() && !drive.is_cloud_init();
            let snapshots_travel = volume.format() == "qcow2"
                || self.storage(host, volume.storage())?.kind == "zfspool";
            let landing = landing(map, volume.storage());
            let obstacle = match volume {
                Volume { host: None, .. } => {
                    self.storage(target, volume.storage())?;
                    continue;
                }
                Volume { owner: None, .. } => "local cdrom image",
                Volume { base: Some(_), .. } => "it's a linked clone",
                Volume { owner, .. } if *owner != Some(vmid) => "owned by other VM",
                _ if has_snapshots && vm.running && !vm.replicas.contains(target) => {
                    "online storage migration not possible if non-replicated snapshot exists"
                }
                _ if has_snapshots && !snapshots_travel => "non-migratable snapshot exists",
                _ if is_mirrored && !with_local_disks => {
                    "can't live migrate attached local disks without with-local-disks option"
                }
                _ => {
                    self.disk_storage(target, landing)?;
                    if !is_mirrored {
                        self.check_stream(volume, host, target, landing)?;
                    }
                    continue;
                }
            };
            let message = format!("can't migrate local disk '{}': {obstacle}", volume.id);
            return Err(Refusal::failed(message));
        }
        Ok(())
    }

    fn check_devices(&self, vm: &Vm, target: &str) -> Outcome<()> {
        let keys = |mapped: bool| {
            let devices = devices(vm).filter(|(_, name)| name.is_some() == mapped);
            devices.map(|(key, _)| key).collect::<Vec<_>>().join(", ")
        };
        let (local, mapped) = (keys(false), keys(true));
        let missing = self.missing_mappings(vm, target).join(", ");
        Err(Refusal::failed(if !local.is_empty() {
            format!("can't migrate VM which uses local devices: {local}")
        } else if !missing.is_empty() {
            format!("can't migrate to '{target}': missing mapped devices {missing}")
        } else if vm.running && !mapped.is_empty() {
            format!("can't live migrate running VM which uses following mapped devices: {mapped}")
        } else {
            return Ok(());
        }))
    }

    /// A volume that is not mirrored is streamed, and nothing converts it.
    fn check_stream(&self, volume: &Volume, host: &str, target: &str, name: &str) -> Outcome<()> {
        let (from, to) = (self.storage(host, volume.storage())?, self.storage(target, name)?);
        let why = if volume.format() != "raw" && !to.holds_files() {
            format!("unsupported format '{}' for storage type {}", volume.format(), to.kind)
        } else if (from.kind == "zfspool") != (to.kind == "zfspool") {
            format!("cannot migrate from storage type '{}' to '{}'", from.kind, to.kind)
        } else {
            return Ok(());
        };
        let id = &volume.id;
        Err(Refusal::failed(format!(
            "storage migration for '{id}' to storage '{name}' failed - {why}"
        )))
    }

    /// Moves a VM with its local disks, which go where the storage `map` says.
    pub fn move_vm(&mut self, vmid: u32, target: &str, map: Option<&str>) -> Outcome<()> {
        let vm = self.vms.get(&vmid).cloned().ok_or(Refusal::failed("the VM has gone"))?;
        let local = |drive: &Drive| {
            let volume = self.volume(&vm.host, &drive.volume).ok()?;
            (volume.host.is_some() && volume.owner == Some(vmid)).then(|| volume.clone())
        };
        let disks: Vec<_> =
            volumes(&vm).filter_map(|(slot, drive)| Some((slot, local(&drive)?, drive))).collect();
        for (_, volume, _) in &disks {
            self.disk_storage(target, landing(map, volume.storage()))?;
        }
        for (slot, volume, mut drive) in disks {
            let (storage, format) = (landing(map, volume.storage()), volume.format());
            self.drop_volume(&volume);
            drive.volume = if drive.is_cloud_init() {
                self.allocate_cloud_init(target, storage, vmid, format)?
            } else {
                self.allocate_disk(target, storage, vmid, format, volume.size)?
            };
            self.vm_mut(&vm.host, vmid)?.set(slot, drive);
        }
        // Proxmox compares no processors. The guest finds out.
        let processor = |host: &str| self.hosts.get(host).map(|host| &host.settings.processor);
        let crashes = vm.running
            && !vm.paused
            && vm.get("cpu").is_some_and(|cpu| cpu_type(cpu) == "host")
            && processor(&vm.host) != processor(target);
        let moved = self.vm_mut(&vm.host, vmid)?;
        moved.hung |= crashes;
        if moved.replicas.remove(target) {
            moved.replicas.insert(vm.host);
        }
        moved.host = target.to_owned();
        Ok(())
    }
}

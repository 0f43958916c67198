//! What each kind of task does, in stages that survive a restart.

use serde::{Deserialize, Serialize};

use super::call::{Outcome, Refusal};
use super::cloning::CloneOrder;
use super::edit::Edit;
use super::{migration, start};
use crate::Volume;
use crate::vm::Author;
use crate::volumes::storage_of;
use crate::world::World;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Work {
    Clone(CloneOrder),
    Create { vmid: u32, serial: u64, edit: Edit, pool: Option<String>, start: bool },
    Configure { vmid: u32, edit: Edit },
    Resize { vmid: u32, slot: String, size: u64, relative: bool, digest: Option<String> },
    MoveDisk { vmid: u32, slot: String, storage: String, format: Option<String>, delete: bool },
    Migrate { vmid: u32, target: String, storage: Option<String>, with_local_disks: bool },
    RequestMigration { vmid: u32, target: String },
    RequestPower { vmid: u32, power: Power },
    Power { vmid: u32, power: Power },
    Destroy { vmid: u32, unreferenced: bool },
    Upload { volume: Volume, mismatch: Option<String> },
    DeleteVolume { id: String },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Power {
    Start,
    Stop,
    Shutdown { force: bool },
    Reboot,
    Suspend,
    Resume,
}

impl Work {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Clone(_) => "qmclone",
            Self::Create { .. } => "qmcreate",
            Self::Configure { .. } => "qmconfig",
            Self::Resize { .. } => "resize",
            Self::MoveDisk { .. } => "qmmove",
            Self::Migrate { .. } => "qmigrate",
            Self::RequestMigration { .. } => "hamigrate",
            Self::RequestPower { power: Power::Start, .. } => "hastart",
            Self::RequestPower { .. } => "hastop",
            Self::Power { power: Power::Start, .. } => "qmstart",
            Self::Power { power: Power::Stop, .. } => "qmstop",
            Self::Power { power: Power::Shutdown { .. }, .. } => "qmshutdown",
            Self::Power { power: Power::Reboot, .. } => "qmreboot",
            Self::Power { power: Power::Suspend, .. } => "qmpause",
            Self::Power { power: Power::Resume, .. } => "qmresume",
            Self::Destroy { .. } => "qmdestroy",
            Self::Upload { .. } => "imgcopy",
            Self::DeleteVolume { .. } => "imgdel",
        }
    }

    /// The VM that it changes.
    pub fn vmid(&self) -> Option<u32> {
        match self {
            Self::Clone(order) => Some(order.newid),
            Self::Create { vmid, .. }
            | Self::Configure { vmid, .. }
            | Self::Resize { vmid, .. }
            | Self::MoveDisk { vmid, .. }
            | Self::Migrate { vmid, .. }
            | Self::RequestMigration { vmid, .. }
            | Self::RequestPower { vmid, .. }
            | Self::Power { vmid, .. }
            | Self::Destroy { vmid, .. } => Some(*vmid),
            Self::Upload { .. } | Self::DeleteVolume { .. } => None,
        }
    }

    /// The ID in its UPID. A clone goes by its source.
    pub fn subject(&self) -> String {
        match self {
            Self::Clone(order) => order.source.to_string(),
            Self::DeleteVolume { id } => storage_of(id).to_owned(),
            _ => self.vmid().map(|vmid| vmid.to_string()).unwrap_or_default(),
        }
    }

    /// The storage whose lock it holds while it copies data.
    pub fn copies_to(&self, world: &World) -> Option<String> {
        match self {
            Self::Clone(order) => order.destination(world),
            Self::Create { edit, .. } | Self::Configure { edit, .. } => edit.import_target(),
            Self::MoveDisk { storage, .. } => Some(storage.clone()),
            _ => None,
        }
    }

    /// What the hook is told, in order.
    pub fn hook_events(&self, world: &World) -> &'static [&'static str] {
        let vm = self.vmid().and_then(|vmid| world.vms.get(&vmid));
        let (running, frozen) = vm.map_or((false, false), |vm| (vm.running, vm.is_frozen()));
        match self {
            Self::Power { power: Power::Suspend | Power::Resume, .. } => &[],
            Self::Power { .. } if frozen => &[],
            Self::Power { power: Power::Start, .. } | Self::Create { start: true, .. } => {
                &["start"]
            }
            Self::Power { power: Power::Reboot, .. } => &["stop", "start"],
            Self::Power { .. } if running => &["stop"],
            Self::Destroy { .. } => &["destroy"],
            _ => &[],
        }
    }

    /// Makes the checks that Proxmox makes inside the task. Returns the serial of the VM that the
    /// task goes on to work on.
    pub fn begin(&self, world: &mut World, host: &str) -> Outcome<Option<u64>> {
        match self {
            Self::Clone(order) => return order.claim(world, host).map(Some),
            Self::Create { serial, .. } => return Ok(Some(*serial)),
            _ => {}
        }
        let Some(vmid) = self.vmid() else { return Ok(None) };
        let vm = world.vm(host, vmid)?;
        let serial = vm.serial;
        vm.check_unlocked()?;
        match self {
            Self::Resize { digest, .. } => vm.check_digest(digest.as_deref())?,
            Self::Migrate { target, storage, with_local_disks, .. } => {
                let checked = world.check_migration(
                    host,
                    vmid,
                    target,
                    storage.as_deref(),
                    *with_local_disks,
                );
                checked.map_err(migration::aborted)?;
                world.vm_mut(host, vmid)?.set("lock", "migrate");
            }
            Self::RequestPower { .. } if world.ha_state(vmid) == Some("error") => {
                return Err(Refusal::failed("command 'ha-manager' failed: exit code 255"));
            }
            // Before 9, Proxmox would move it there and back again.
            Self::RequestMigration { target, .. }
                if !world.ha_blockers(vmid, target).is_empty() =>
            {
                let message = format!("cannot migrate resource 'vm:{vmid}' to node '{target}'");
                return Err(Refusal::failed(message));
            }
            Self::Power { power: Power::Start, .. } => start::prepare(world, host, vmid)?,
            Self::Power { power: Power::Shutdown { force: false } | Power::Reboot, .. }
                if vm.running && (vm.hung || world.faults.ignore_shutdown) =>
            {
                return Err(Refusal::failed("VM quit/powerdown failed - got timeout"));
            }
            Self::Destroy { .. } => {
                vm.check_destroyable()?;
                if vm.is_template() && world.volumes.values().any(|v| v.base == Some(vmid)) {
                    return Err(Refusal::failed("base volume is still in use by linked cloned"));
                }
            }
            _ => {}
        }
        Ok(Some(serial))
    }

    /// Makes or moves the disks and the configuration of a VM that is still locked.
    pub fn build(&self, world: &mut World, host: &str) -> Outcome<()> {
        match self {
            Self::Clone(order) => order.copy(world, host),
            Self::Create { vmid, edit, .. } => edit.apply(world, host, *vmid).map_err(|cause| {
                Refusal::failed(format!("unable to create VM {vmid} - {}", cause.line()))
            }),
            Self::Migrate { vmid, target, storage, .. } => {
                world.move_vm(*vmid, target, storage.as_deref())
            }
            _ => Ok(()),
        }
    }

    /// Returns warnings for the task's log.
    pub fn finish(&self, world: &mut World, host: &str) -> Outcome<Vec<String>> {
        match self {
            Self::Clone(order) => order.release(world, host)?,
            Self::Create { vmid, pool, start: starts, .. } => {
                let vm = world.vm_mut(host, *vmid)?;
                vm.config.remove("lock");
                vm.pool.clone_from(pool);
                if *starts {
                    start::prepare(world, host, *vmid)?;
                    return start::finish(world, host, *vmid);
                }
            }
            Self::Configure { vmid, edit } => edit.apply(world, host, *vmid)?,
            Self::Resize { vmid, slot, size, relative, .. } => {
                resize(world, host, *vmid, slot, *size, *relative)?;
            }
            Self::MoveDisk { vmid, slot, storage, format, delete } => {
                move_disk(world, host, *vmid, slot, storage, format.as_deref(), *delete)?;
            }
            Self::Migrate { vmid, target, .. } => {
                world.vm_mut(target, *vmid)?.config.remove("lock");
            }
            Self::RequestMigration { .. } => {}
            Self::RequestPower { vmid, power } => {
                world.request_ha_state(*vmid, *power == Power::Start);
            }
            Self::Power { vmid, power: power @ (Power::Suspend | Power::Resume) } => {
                world.vm_mut(host, *vmid)?.paused = *power == Power::Suspend;
            }
            Self::Power { vmid, power } => {
                world.power_off(*vmid, Author::Engine);
                world.apply_pending(*vmid);
                if *power == Power::Reboot {
                    start::prepare(world, host, *vmid)?;
                }
                if matches!(power, Power::Start | Power::Reboot) {
                    return start::finish(world, host, *vmid);
                }
            }
            Self::Destroy { vmid, unreferenced } => {
                world.check_deletion(*vmid);
                world.remove_vm(*vmid, *unreferenced);
            }
            Self::Upload { mismatch: Some(mismatch), .. } => return Err(Refusal::failed(mismatch)),
            Self::Upload { volume, .. } => world.put_volume(volume.clone()),
            Self::DeleteVolume { id } => world.free_volume(host, id),
        }
        Ok(Vec::new())
    }

    /// What high availability does about a request. It passes on no storage map.
    pub fn sequel(&self) -> Option<Self> {
        match self.clone() {
            Self::RequestMigration { vmid, target } => {
                Some(Self::Migrate { vmid, target, storage: None, with_local_disks: true })
            }
            Self::RequestPower { vmid, power: Power::Start } => {
                Some(Self::Power { vmid, power: Power::Start })
            }
            Self::RequestPower { vmid, .. } => {
                Some(Self::Power { vmid, power: Power::Shutdown { force: true } })
            }
            _ => None,
        }
    }

    /// Clears up after a failure. `serial` is what [`Self::begin`] returned, if it did.
    pub fn undo(&self, world: &mut World, serial: Option<u64>) {
        let serial = if let Self::Create { serial, .. } = self { Some(*serial) } else { serial };
        let vm = self.vmid().and_then(|vmid| world.vms.get_mut(&vmid));
        let Some(vm) = vm.filter(|vm| Some(vm.serial) == serial) else { return };
        match self {
            Self::Clone(_) | Self::Create { .. } => {
                let vmid = vm.vmid;
                world.remove_vm(vmid, true);
            }
            Self::Migrate { .. } => drop(vm.config.remove("lock")),
            _ => {}
        }
    }
}

fn resize(
    world: &mut World,
    host: &str,
    vmid: u32,
    slot: &str,
    size: u64,
    relative: bool,
) -> Outcome<()> {
    let mut drive = world.vm(host, vmid)?.drive(slot)?;
    if drive.is_cdrom() {
        return Err(Refusal::failed("you can't resize a cdrom"));
    }
    let volume = world.volume(host, &drive.volume)?.clone();
    let size = if relative { volume.size.saturating_add(size) } else { size };
    if size < volume.size {
        return Err(Refusal::failed("shrinking disks is not supported"));
    }
    world.put_volume(Volume { size, ..volume });
    drive.set_size(size);
    world.vm_mut(host, vmid)?.set(slot, drive);
    Ok(())
}

fn move_disk(
    world: &mut World,
    host: &str,
    vmid: u32,
    slot: &str,
    storage: &str,
    format: Option<&str>,
    delete: bool,
) -> Outcome<()> {
    let mut drive = world.vm(host, vmid)?.drive(slot)?;
    let old = world.volume(host, &drive.volume)?.clone();
    let format = format.unwrap_or(old.format());
    drive.volume = if drive.is_cloud_init() {
        world.allocate_cloud_init(host, storage, vmid, format)?
    } else {
        world.allocate_disk(host, storage, vmid, format, old.size)?
    };
    world.put_in_force(vmid, slot, Some(drive.to_string()));
    if delete { world.destroy_detached(host, vmid, &old.id) } else { Ok(()) }
}

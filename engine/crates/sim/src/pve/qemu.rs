//! The calls under `/nodes/{node}/qemu`.

use serde_json::{Map, Value, json};

use super::call::{Answer, Call, Outcome, Refusal};
use super::cluster::{is_visible, live_entry};
use super::edit::Edit;
use super::formats::{Drive, is_drive, parse_size, split_list};
use super::options::is_numeric;
use super::work::{Power, Work};
use crate::volumes::storage_of;
use crate::world::World;
use crate::{Pve, Vm};

/// Privileges are checked first, so a caller without them cannot tell whether the VM exists.
pub(super) fn permitted<'a>(world: &'a World, call: &Call, privileges: &[&str]) -> Outcome<&'a Vm> {
    world.require_on_vm(call.vmid()?, None, privileges)?;
    world.vm(call.node(), call.vmid()?)
}

fn typed(key: &str, value: &str) -> Value {
    value.parse::<u64>().ok().filter(|_| is_numeric(key)).map_or(value.into(), Value::from)
}

pub(super) fn list(world: &mut World, call: &Call) -> Outcome<Answer> {
    let full = call.flag("full")?;
    let vms = world.vms.values().filter(|vm| vm.host == call.node() && is_visible(world, vm));
    Ok(Vec::from_iter(vms.map(|vm| live_entry(vm, full))).into())
}

pub(super) fn status(world: &mut World, call: &Call) -> Outcome<Answer> {
    let mut entry = live_entry(permitted(world, call, &["VM.Audit"])?, true);
    let state = world.ha_state(call.vmid()?);
    entry["ha"] = json!({ "managed": u8::from(state.is_some()), "state": state });
    Ok(entry.into())
}

pub(super) fn config(world: &mut World, call: &Call) -> Outcome<Answer> {
    let vm = permitted(world, call, &["VM.Audit"])?;
    let config = if call.flag("current")? { vm.config.clone() } else { vm.intended() };
    let mut answer: Map<_, _> = config.iter().map(|(k, v)| (k.clone(), typed(k, v))).collect();
    answer.insert("digest".to_owned(), vm.digest().into());
    Ok(Value::from(answer).into())
}

pub(super) fn pending(world: &mut World, call: &Call) -> Outcome<Answer> {
    let vm = permitted(world, call, &["VM.Audit"])?;
    let added = vm.pending.keys().filter(|key| !vm.config.contains_key(*key));
    let mut entries = vec![json!({ "key": "digest", "value": vm.digest() })];
    for key in vm.config.keys().chain(added) {
        let mut entry = json!({ "key": key });
        if let Some(value) = vm.get(key) {
            entry["value"] = typed(key, value);
        }
        match vm.pending.get(key) {
            Some(Some(value)) => entry["pending"] = typed(key, value),
            Some(None) => entry["delete"] = 1.into(),
            None => {}
        }
        entries.push(entry);
    }
    Ok(entries.into())
}

pub(super) fn create(world: &mut World, call: &Call) -> Outcome<Answer> {
    let (host, vmid, pool) = (call.node(), call.vmid()?, call.get("pool"));
    let edit = Edit::read(world, call)?;
    world.check_pool_to_join(pool)?;
    world.require_on_vm(vmid, pool, &["VM.Allocate"])?;
    edit.authorise(world, host, vmid, pool)?;
    if world.pve == Pve::Nine && edit.set.contains_key("tags") {
        // The newest releases leave the pool out of this check.
        world.require_on_vm(vmid, None, &["VM.Config.Options"])?;
    }
    let start = call.flag("start")?;
    if let Some(Vm { host: other, .. }) = world.vms.get(&vmid) {
        return Err(Refusal::failed(format!(
            "unable to create VM {vmid} - VM {vmid} already exists on node '{other}'"
        )));
    }
    let vm = world.add_vm(vmid, host);
    vm.set("lock", "create");
    Ok(Work::Create { vmid, serial: vm.serial, edit, pool: call.owned("pool"), start }.into())
}

fn checked_edit(world: &World, call: &Call, edit: Edit) -> Outcome<(u32, Edit)> {
    let vmid = call.vmid()?;
    if edit.set.is_empty() && edit.delete.is_empty() && edit.revert.is_empty() {
        return Err(Refusal::failed("no options specified"));
    }
    edit.authorise(world, call.node(), vmid, None)?;
    let vm = world.vm(call.node(), vmid)?;
    edit.check(world, vm)?;
    vm.check_unlocked()?;
    Ok((vmid, edit))
}

pub(super) fn edit_now(world: &mut World, call: &Call) -> Outcome<Answer> {
    let (vmid, edit) = checked_edit(world, call, Edit::read(world, call)?)?;
    edit.apply(world, call.node(), vmid)?;
    Ok(Value::Null.into())
}

pub(super) fn edit_in_task(world: &mut World, call: &Call) -> Outcome<Answer> {
    let (vmid, edit) = checked_edit(world, call, Edit::read(world, call)?)?;
    Ok(Work::Configure { vmid, edit }.into())
}

pub(super) fn unlink(world: &mut World, call: &Call) -> Outcome<Answer> {
    let delete = split_list(call.required("idlist")?).map(str::to_owned).collect();
    let edit = Edit { delete, force: call.flag("force")?, ..Edit::default() };
    let (vmid, edit) = checked_edit(world, call, edit)?;
    edit.apply(world, call.node(), vmid)?;
    Ok(Value::Null.into())
}

pub(super) fn regenerate_cloud_init(world: &mut World, call: &Call) -> Outcome<Answer> {
    permitted(world, call, &["VM.Config.Cloudinit"])?.check_unlocked()?;
    Ok(Value::Null.into())
}

fn slot(call: &Call) -> Outcome<String> {
    let slot = Some(call.required("disk")?).filter(|slot| is_drive(slot));
    Ok(slot.ok_or(Refusal::parameter("disk", "value is not in the enumeration"))?.to_owned())
}

pub(super) fn resize(world: &mut World, call: &Call) -> Outcome<Answer> {
    let (slot, text) = (slot(call)?, call.required("size")?);
    let size = parse_size(text.strip_prefix('+').unwrap_or(text))
        .ok_or(Refusal::parameter("size", "value does not match the regex pattern"))?;
    let vm = permitted(world, call, &["VM.Config.Disk"])?;
    if let Some(Ok(drive)) = vm.get(&slot).map(Drive::parse) {
        world.require_space(storage_of(&drive.volume))?;
    }
    let (relative, digest) = (text.starts_with('+'), call.owned("digest"));
    Ok(Work::Resize { vmid: vm.vmid, slot, size, relative, digest }.into())
}

pub(super) fn move_disk(world: &mut World, call: &Call) -> Outcome<Answer> {
    let (slot, storage) = (slot(call)?, call.required("storage")?.to_owned());
    let vm = permitted(world, call, &["VM.Config.Disk"])?;
    world.require_space(&storage)?;
    vm.check_unlocked()?;
    vm.check_digest(call.get("digest"))?;
    world.disk_storage(&vm.host, &storage)?;
    let drive = vm.drive(&slot)?;
    if drive.is_cdrom() && !drive.is_cloud_init() {
        return Err(Refusal::failed("you can't move a cdrom"));
    }
    let (volume, format) = (world.volume(&vm.host, &drive.volume)?, call.owned("format"));
    if volume.storage() == storage && format.as_ref().is_none_or(|new| new == volume.format()) {
        return Err(Refusal::failed("you can't move to the same storage with same format"));
    }
    Ok(Work::MoveDisk { vmid: vm.vmid, slot, storage, format, delete: call.flag("delete")? }.into())
}

fn power(world: &World, call: &Call, power: Power) -> Outcome<Answer> {
    let vmid = call.vmid()?;
    world.require_on_vm(vmid, None, &["VM.PowerMgmt"])?;
    // That there is no such VM shows only in the task.
    let vm = world.vm(call.node(), vmid).ok();
    let (running, paused) = vm.map_or((false, false), |vm| (vm.running, vm.paused));
    match power {
        Power::Reboot | Power::Suspend | Power::Resume if !running => {
            Err(Refusal::failed(format!("VM {vmid} not running")))
        }
        Power::Reboot | Power::Shutdown { force: false } if paused => {
            Err(Refusal::failed("VM is paused - cannot shutdown"))
        }
        Power::Start | Power::Stop | Power::Shutdown { .. } if world.ha_state(vmid).is_some() => {
            Ok(Work::RequestPower { vmid, power }.into())
        }
        _ => Ok(Work::Power { vmid, power }.into()),
    }
}

pub(super) fn start(world: &mut World, call: &Call) -> Outcome<Answer> {
    power(world, call, Power::Start)
}

pub(super) fn stop(world: &mut World, call: &Call) -> Outcome<Answer> {
    power(world, call, Power::Stop)
}

pub(super) fn shut_down(world: &mut World, call: &Call) -> Outcome<Answer> {
    power(world, call, Power::Shutdown { force: call.flag("forceStop")? })
}

pub(super) fn reboot(world: &mut World, call: &Call) -> Outcome<Answer> {
    power(world, call, Power::Reboot)
}

pub(super) fn suspend(world: &mut World, call: &Call) -> Outcome<Answer> {
    power(world, call, Power::Suspend)
}

pub(super) fn resume(world: &mut World, call: &Call) -> Outcome<Answer> {
    power(world, call, Power::Resume)
}

pub(super) fn destroy(world: &mut World, call: &Call) -> Outcome<Answer> {
    let purge = call.flag("purge")?;
    let unreferenced = call.flag("destroy-unreferenced-disks")?;
    let vm = permitted(world, call, &["VM.Allocate"])?;
    if !purge && world.ha_state(vm.vmid).is_some() {
        return Err(Refusal::failed(format!(
            "unable to remove VM {} - used in HA resources and purge parameter not set.",
            vm.vmid
        )));
    }
    vm.check_destroyable()?;
    Ok(Work::Destroy { vmid: vm.vmid, unreferenced }.into())
}

impl Vm {
    pub(super) fn drive(&self, slot: &str) -> Outcome<Drive> {
        let drive = self.get(slot).and_then(|text| Drive::parse(text).ok());
        drive.ok_or_else(|| Refusal::failed(format!("disk '{slot}' does not exist")))
    }

    pub(super) fn check_destroyable(&self) -> Outcome<()> {
        let vmid = self.vmid;
        if self.get("protection") == Some("1") {
            Err(Refusal::failed(format!("can't remove VM {vmid} - protection mode enabled")))
        } else if self.running {
            Err(Refusal::failed(format!("VM {vmid} is running - destroy failed")))
        } else {
            Ok(())
        }
    }
}

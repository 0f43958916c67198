//! What the cluster and its hosts say about themselves.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::call::{Answer, Call, Outcome, Refusal};
use super::formats::parse_size;
use super::storage;
use crate::site::{Container, GIB, Host};
use crate::world::{World, now_ms};
use crate::{Pve, Vm};

/// The part of a listing that `pvestatd` refreshes only now and then.
#[derive(Default)]
pub(crate) struct Statistics {
    taken_ms: u64,
    vms: HashMap<u32, Value>,
}

impl Statistics {
    pub fn gather(world: &World) -> Self {
        let vms = world.vms.values().map(|vm| (vm.vmid, statistics(vm))).collect();
        Self { taken_ms: now_ms(), vms }
    }
}

fn qemu_status(vm: &Vm) -> &'static str {
    match (vm.running, vm.paused) {
        (false, _) => "stopped",
        (true, false) => "running",
        (true, true) if vm.is_frozen() => "prelaunch",
        (true, true) => "paused",
    }
}

fn statistics(vm: &Vm) -> Value {
    let root = vm.drives().find(|(_, drive)| !drive.is_cdrom());
    json!({
        "name": vm.get("name").map_or(format!("VM {}", vm.vmid), str::to_owned),
        "status": qemu_status(vm),
        "template": u8::from(vm.is_template()),
        "maxcpu": vm.cores(),
        "maxmem": vm.memory(),
        "mem": if vm.running { vm.memory() / 2 } else { 0 },
        "maxdisk": root.and_then(|(_, drive)| parse_size(drive.options.get("size")?)).unwrap_or(0),
    })
}

/// Adds what comes straight from the cluster's file system.
fn with_identity(mut entry: Value, vm: &Vm) -> Value {
    entry["vmid"] = vm.vmid.into();
    for key in ["tags", "lock"] {
        if let Some(value) = vm.get(key) {
            entry[key] = value.into();
        }
    }
    entry
}

/// A VM as its own host describes it. Only a `full` entry tells that it is paused.
pub(super) fn live_entry(vm: &Vm, full: bool) -> Value {
    let mut entry = with_identity(statistics(vm), vm);
    entry["status"] = if vm.running { "running" } else { "stopped" }.into();
    if full {
        entry["qmpstatus"] = qemu_status(vm).into();
    }
    if let Some(fields) = entry.as_object_mut() {
        fields.remove("maxcpu");
        fields.insert("cpus".to_owned(), vm.cores().into());
        if !vm.is_template() {
            fields.remove("template");
        }
    }
    entry
}

/// A VM as the cluster describes it.
pub(super) fn listed_entry(world: &World, vm: &Vm) -> Value {
    let known = match world.faults.stats_ms {
        0 => Some(statistics(vm)),
        _ => world.statistics.vms.get(&vm.vmid).cloned(),
    };
    let known = known.filter(|_| world.hosts.get(&vm.host).is_some_and(Host::has_figures));
    let mut entry = with_identity(known.unwrap_or(json!({ "status": "unknown" })), vm);
    entry["id"] = format!("qemu/{}", vm.vmid).into();
    entry["type"] = "qemu".into();
    entry["node"] = vm.host.as_str().into();
    if let Some(state) = world.ha_state(vm.vmid) {
        entry["hastate"] = state.into();
    }
    if let Some(pool) = &vm.pool
        && world.may(&format!("/pool/{pool}"), &["Pool.Audit"])
    {
        entry["pool"] = pool.as_str().into();
    }
    entry
}

pub(super) fn is_visible(world: &World, vm: &Vm) -> bool {
    world.may(&format!("/vms/{}", vm.vmid), &["VM.Audit"])
}

fn host_entries(world: &World) -> Vec<Value> {
    let mut used: HashMap<&str, u64> = HashMap::new();
    for vm in world.vms.values().filter(|vm| vm.running) {
        *used.entry(&vm.host).or_default() += vm.memory() / 2;
    }
    let entry = |(name, host): (&String, &Host)| {
        let status = match (host.online, host.settings.measured) {
            (true, true) => "online",
            (true, false) => "unknown",
            (false, _) => "offline",
        };
        let mut entry =
            json!({ "id": format!("node/{name}"), "type": "node", "node": name, "status": status });
        if host.has_figures() && world.may(&format!("/nodes/{name}"), &["Sys.Audit"]) {
            entry["maxcpu"] = host.cores.into();
            entry["maxmem"] = host.memory.into();
            entry["mem"] = (GIB + used.get(name.as_str()).unwrap_or(&0)).min(host.memory).into();
        }
        entry
    };
    world.cluster_hosts().map(entry).collect()
}

pub(super) fn version(world: &mut World, _: &Call) -> Outcome<Answer> {
    let release = if world.pve == Pve::Eight { "8.4" } else { "9.2" };
    Ok(json!({ "release": release, "version": format!("{release}.0"), "repoid": "00000000" })
        .into())
}

pub(super) fn status(world: &mut World, _: &Call) -> Outcome<Answer> {
    world.require("/", &["Sys.Audit"])?;
    let mut entries = vec![json!({
        "id": "cluster", "type": "cluster", "name": "simulated", "version": 1,
        "nodes": world.cluster_hosts().count(), "quorate": u8::from(world.is_quorate()),
    })];
    entries.extend(world.cluster_hosts().zip(1..).map(|((name, host), number)| {
        json!({
            "id": format!("node/{name}"), "type": "node", "name": name, "nodeid": number,
            "online": u8::from(host.online), "local": u8::from(name == world.receiving_host()),
        })
    }));
    Ok(entries.into())
}

pub(super) fn resources(world: &mut World, call: &Call) -> Outcome<Answer> {
    if call.get("type").is_some_and(|kind| !["vm", "storage", "node", "sdn"].contains(&kind)) {
        return Err(Refusal::parameter("type", "value is not one of 'vm, storage, node, sdn'"));
    }
    let lifetime = world.faults.stats_ms;
    if lifetime > 0 && now_ms().saturating_sub(world.statistics.taken_ms) >= lifetime {
        world.statistics = Statistics::gather(world);
    }
    let wanted = |kind| call.get("type").is_none_or(|wanted| wanted == kind);
    let mut entries = Vec::new();
    if wanted("pool") {
        let pools = world.pools.keys().map(|pool| (pool, format!("/pool/{pool}")));
        let pools = pools.filter(|(_, path)| world.may(path, &["Pool.Audit"]));
        entries.extend(pools.map(|(pool, id)| json!({ "id": id, "type": "pool", "pool": pool })));
    }
    if wanted("vm") {
        let vms = world.vms.values().filter(|vm| is_visible(world, vm));
        entries.extend(vms.map(|vm| listed_entry(world, vm)));
        let containers = world.containers.iter();
        let containers =
            containers.filter(|(id, _)| world.may(&format!("/vms/{id}"), &["VM.Audit"]));
        entries.extend(containers.map(|(id, Container { host, .. })| {
            json!({ "id": format!("lxc/{id}"), "type": "lxc", "vmid": id, "node": host, "status": "stopped" })
        }));
    }
    if wanted("node") {
        entries.extend(host_entries(world));
    }
    if wanted("storage") {
        entries.extend(storage::resources(world));
    }
    Ok(entries.into())
}

pub(super) fn container(world: &mut World, call: &Call) -> Outcome<Answer> {
    let (host, id) = (call.node(), call.vmid()?);
    world.require_on_vm(id, None, &["VM.Audit"])?;
    let missing = format!("Configuration file 'nodes/{host}/lxc/{id}.conf' does not exist");
    let container = world.containers.get(&id).ok_or(Refusal::failed(missing))?;
    Ok(json!({ "net0": container.nic, "memory": 512 }).into())
}

pub(super) fn next_id(world: &mut World, call: &Call) -> Outcome<Answer> {
    let vmid = if call.get("vmid").is_some() { call.vmid()? } else { world.free_vmid(100) };
    if world.vms.contains_key(&vmid) {
        return Err(Refusal::parameter("vmid", format!("VM {vmid} already exists")));
    }
    Ok(json!(vmid.to_string()).into())
}

pub(super) fn hosts(world: &mut World, _: &Call) -> Outcome<Answer> {
    Ok(host_entries(world).into())
}

impl World {
    /// The host whose API the client is talking to.
    pub(super) fn receiving_host(&self) -> &str {
        self.hosts.iter().find(|(_, host)| host.online).map_or("", |(name, _)| name)
    }
}

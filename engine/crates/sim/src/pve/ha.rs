//! High availability: resources, the groups of Proxmox VE 8, and the rules of 9.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::{Answer, Call, Outcome, Refusal};
use super::formats::split_list;
use super::start;
use crate::Pve;
use crate::vm::Author;
use crate::world::World;

const LONGEST_COMMENT: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HaList {
    Resources,
    Groups,
    Rules,
}

/// The options of a resource, a group or a rule.
pub type HaEntry = BTreeMap<String, String>;

impl HaList {
    fn id_key(self) -> &'static str {
        match self {
            Self::Resources => "sid",
            Self::Groups => "group",
            Self::Rules => "rule",
        }
    }
}

pub(crate) fn sid(vmid: u32) -> String {
    format!("vm:{vmid}")
}

fn items<'a>(entry: &'a HaEntry, key: &str) -> BTreeSet<&'a str> {
    split_list(entry.get(key).map_or("", String::as_str)).collect()
}

fn is(entry: &HaEntry, key: &str, value: &str) -> bool {
    entry.get(key).is_some_and(|own| own == value)
}

fn check_access(world: &World, list: HaList, privilege: &str) -> Outcome<()> {
    world.require("/", &[privilege])?;
    match (list, world.pve) {
        (HaList::Groups, Pve::Nine) => Err(migrated("cannot index groups")),
        (HaList::Rules, Pve::Eight) => {
            Err(Refusal::new(501, "Method 'GET /cluster/ha/rules' not implemented"))
        }
        _ => Ok(()),
    }
}

fn migrated(what: &str) -> Refusal {
    Refusal::failed(format!("{what}: ha groups have been migrated to rules"))
}

pub(super) fn list(world: &World, list: HaList) -> Outcome<Answer> {
    check_access(world, list, "Sys.Audit")?;
    Ok(Value::from_iter(world.ha_entries(list).map(|entry| json!(entry))).into())
}

pub(super) fn create(world: &mut World, call: &Call, list: HaList) -> Outcome<Answer> {
    check_access(world, list, "Sys.Console")?;
    let id = call.required(list.id_key())?;
    if world.ha.contains_key(&(list, id.to_owned())) {
        return Err(Refusal::failed(format!("ID '{id}' already defined")));
    }
    world.put_ha_entry(list, id, call.params.clone())
}

pub(super) fn update(world: &mut World, call: &Call, list: HaList) -> Outcome<Answer> {
    check_access(world, list, "Sys.Console")?;
    let id = call.required(list.id_key())?;
    let mut entry = world.ha.get(&(list, id.to_owned())).cloned().ok_or_else(|| {
        Refusal::failed(match list {
            HaList::Resources => format!("no such resource '{id}'"),
            HaList::Groups => format!("no such ha group '{id}'"),
            HaList::Rules => format!("HA rule '{id}' does not exist"),
        })
    })?;
    entry.extend(call.params.clone());
    let deleted = entry.remove("delete").unwrap_or_default();
    split_list(&deleted).for_each(|key| drop(entry.remove(key)));
    world.put_ha_entry(list, id, entry)
}

pub(super) fn delete(world: &mut World, call: &Call, list: HaList) -> Outcome<Answer> {
    check_access(world, list, "Sys.Console")?;
    let id = call.required(list.id_key())?;
    let user = world.ha_entries(HaList::Resources).find(|entry| is(entry, "group", id));
    if let Some(sid) = user.filter(|_| list == HaList::Groups).and_then(|entry| entry.get("sid")) {
        return Err(Refusal::failed(format!("ha group is used by service '{sid}'")));
    }
    if list != HaList::Resources {
        world.ha.remove(&(list, id.to_owned()));
    } else if !world.remove_ha_resource(id) {
        return Err(Refusal::failed(format!("cannot delete service '{id}', not HA managed!")));
    }
    Ok(Value::Null.into())
}

impl World {
    pub(crate) fn ha_entries(&self, list: HaList) -> impl Iterator<Item = &HaEntry> {
        let from = self.ha.range((list, String::new())..);
        from.take_while(move |((own, _), _)| *own == list).map(|(_, entry)| entry)
    }

    /// The state that is requested for the VM, if it is a resource.
    pub(crate) fn ha_state(&self, vmid: u32) -> Option<&str> {
        let resource = self.ha.get(&(HaList::Resources, sid(vmid)))?;
        Some(resource.get("state").map_or("started", String::as_str))
    }

    pub(crate) fn request_ha_state(&mut self, vmid: u32, started: bool) {
        if let Some(resource) = self.ha.get_mut(&(HaList::Resources, sid(vmid))) {
            resource.insert("state".into(), if started { "started" } else { "stopped" }.into());
        }
    }

    /// It leaves its rules too, and a rule goes with its last resource.
    pub(crate) fn remove_ha_resource(&mut self, sid: &str) -> bool {
        let rules = self.ha.iter().filter(|(_, rule)| items(rule, "resources").contains(sid));
        for (key, mut rule) in Vec::from_iter(rules.map(|(key, rule)| (key.clone(), rule.clone())))
        {
            let rest = items(&rule, "resources").into_iter().filter(|other| *other != sid);
            let rest = Vec::from_iter(rest).join(",");
            if rest.is_empty() {
                self.ha.remove(&key);
            } else {
                rule.insert("resources".into(), rest);
                self.ha.insert(key, rule);
            }
        }
        self.ha.remove(&(HaList::Resources, sid.to_owned())).is_some()
    }

    fn put_ha_entry(&mut self, list: HaList, id: &str, entry: HaEntry) -> Outcome<Answer> {
        if entry.get("comment").is_some_and(|comment| comment.len() > LONGEST_COMMENT) {
            let problem = format!("value may only be {LONGEST_COMMENT} characters long");
            return Err(Refusal::parameter("comment", problem));
        }
        let vmid = id.strip_prefix("vm:").and_then(|vmid| vmid.parse().ok());
        match list {
            HaList::Resources => self.check_ha_resource(id, vmid, &entry)?,
            HaList::Rules => self.check_ha_rule(id, &entry)?,
            HaList::Groups => {}
        }
        self.ha.insert((list, id.to_owned()), entry);
        // The manager makes the requested state true.
        if let Some((vmid, vm)) = vmid.and_then(|vmid| Some((vmid, self.vms.get(&vmid)?))) {
            match (self.ha_state(vmid), vm.running) {
                (Some("started"), false) => self.power_on(vmid),
                (Some("stopped" | "disabled"), true) => self.power_off(vmid, Author::Engine),
                _ => {}
            }
        }
        Ok(Value::Null.into())
    }

    fn check_ha_resource(&self, id: &str, vmid: Option<u32>, entry: &HaEntry) -> Outcome<()> {
        if !vmid.is_some_and(|vmid| self.vms.contains_key(&vmid)) {
            return Err(Refusal::failed(format!("resource '{id}' does not exist in cluster")));
        }
        match entry.get("group") {
            Some(_) if self.pve == Pve::Nine => Err(migrated("invalid parameter 'group'")),
            Some(group) if !self.ha.contains_key(&(HaList::Groups, group.clone())) => {
                Err(Refusal::failed(format!("HA group '{group}' does not exist")))
            }
            _ => Ok(()),
        }
    }

    fn check_ha_rule(&self, id: &str, rule: &HaEntry) -> Outcome<()> {
        let own = items(rule, "resources");
        let is_managed = |sid: &str| self.ha.contains_key(&(HaList::Resources, sid.to_owned()));
        if let Some(sid) = own.iter().find(|sid| !is_managed(sid)) {
            return Err(Refusal::failed(format!("cannot use unmanaged resource(s) {sid}.")));
        }
        if let Some(node) = items(rule, "nodes").iter().find(|n| !self.hosts.contains_key(**n)) {
            return Err(Refusal::failed(format!("cannot use non-existent node(s) {node}.")));
        }
        let others = self.ha_entries(HaList::Rules).filter(|other| !is(other, "rule", id));
        let overlapping = others.filter(|other| !own.is_disjoint(&items(other, "resources")));
        let (confining, apart): (Vec<_>, Vec<_>) =
            overlapping.chain([rule]).partition(|rule| is(rule, "type", "node-affinity"));
        let is_cramped = |apart: &&HaEntry| {
            let vms = items(apart, "resources");
            let rules = self.ha_entries(HaList::Rules).filter(|other| !is(other, "rule", id));
            let (mut located, mut nodes) = (0, BTreeSet::new());
            for rule in rules.chain([rule]).filter(|rule| is(rule, "type", "node-affinity")) {
                let common = items(rule, "resources").intersection(&vms).count();
                located += common;
                nodes.extend(items(rule, "nodes").into_iter().filter(|_| common > 0));
            }
            nodes.len() < located
        };
        let confines = is(rule, "type", "node-affinity");
        let problem = if confines && confining.len() > 1 {
            "resource is already used in another node affinity rule"
        } else if !confines && own.len() < 2 {
            "rule is ineffective as there are less than two resources"
        } else if !confines && own.len() > self.cluster_hosts().count() {
            "rule defines more resources than available nodes"
        } else if apart.iter().any(is_cramped) {
            "two or more resources are restricted to less nodes than available to the resources"
        } else {
            return Ok(());
        };
        let message = format!("Rule '{id}' is invalid.");
        Err(Refusal { message, ..Refusal::parameter("resources", problem) })
    }

    /// The resources whose rules keep the VM off `host`: itself, if it is confined to others.
    pub(crate) fn ha_blockers(&self, vmid: u32, host: &str) -> Vec<String> {
        let own = sid(vmid);
        let Some(resource) = self.ha.get(&(HaList::Resources, own.clone())) else {
            return Vec::new();
        };
        let group = resource.get("group").and_then(|id| self.ha.get(&(HaList::Groups, id.clone())));
        let rules = self.ha_entries(HaList::Rules);
        let mut blockers = Vec::new();
        for rule in rules.filter(|rule| items(rule, "resources").contains(&*own)).chain(group) {
            if is(rule, "affinity", "negative") {
                let there = self.vms.values().filter(|vm| vm.host == host && vm.vmid != vmid);
                let there = there.map(|vm| sid(vm.vmid));
                blockers.extend(there.filter(|other| items(rule, "resources").contains(&**other)));
            } else if (is(rule, "strict", "1") || is(rule, "restricted", "1"))
                && !items(rule, "nodes").contains(host)
            {
                blockers.push(own.clone());
            }
        }
        blockers
    }

    /// Starts a VM of a failed host on another that can run it, if it is to be running.
    pub(crate) fn fail_over(&mut self, vmid: u32) {
        let Some(vm) = self.vms.get(&vmid) else { return };
        let suits = |host: &&String| {
            let mut volumes = vm.drives().filter(|(_, drive)| drive.has_volume());
            self.is_online(host)
                && self.ha_blockers(vmid, host).is_empty()
                && start::check_host(self, host, vm).is_ok()
                && volumes.all(|(_, drive)| self.volume(host, &drive.volume).is_ok())
        };
        if self.ha_state(vmid) == Some("started")
            && self.is_quorate()
            && let Some(host) = self.hosts.keys().find(suits).cloned()
            && let Some(vm) = self.vms.get_mut(&vmid)
        {
            vm.host = host;
            self.power_on(vmid);
        }
    }
}

//! High availability as a survey finds it, beside what it should be.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::machine::Machine;
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::provider::Scope;
use poolwright_model::wit::common::Inventory;

use super::{Configuration, PRIVILEGES, Rule, Subject};
use crate::api::{Api, Outcome};
use crate::catalogue::Catalogue;
use crate::options::ProxmoxHardware;
use crate::vm::Vm;

#[derive(Clone, Default)]
pub struct AllowedHosts {
    pub(super) all: BTreeSet<String>,
    /// By what can be known of a host that is offline too, so that an outage changes no rule.
    pub(super) by_pool: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Default)]
pub struct Outlook {
    pub allowed: AllowedHosts,
    /// Empty for a cluster that has nothing to do with it, or whose credentials may not read it.
    pub found: Configuration,
    /// For each subject that has members.
    wanted: BTreeMap<Subject, Option<Rule>>,
}

impl Outlook {
    pub async fn read(
        api: &Api,
        catalogue: &Catalogue,
        inventory: &Inventory,
        scope: &Scope<'_>,
        ours: &[&Vm],
    ) -> Outcome<Self> {
        let pools = scope.cluster.iter().flat_map(|cluster| cluster.pools.values());
        let recorded = scope.records.values().map(|record| &*record.machine.hardware);
        let is_used = pools.map(|pool| &pool.hardware).chain(recorded).any(|h| h.proxmox().ha)
            || ours.iter().any(|vm| catalogue.is_ha_managed(vm.id));
        if !is_used || !catalogue.permissions.has("/", PRIVILEGES[0]) {
            return Ok(Self::default());
        }
        let found = Configuration::read(api, catalogue.version, scope.owner).await?;
        let allowed = AllowedHosts::of(catalogue, inventory, scope);
        let hosts = catalogue.guests.iter().map(|(id, guest)| (*id, guest.node.as_str())).collect();
        let subjects = found.members().flat_map(|(_, m)| Subject::of(&m.pool, m.control_plane));
        let wanted = BTreeSet::from_iter(subjects).into_iter().map(|subject| {
            let rule = found.wanted(&subject, &hosts, &allowed);
            (subject, rule)
        });
        let wanted = wanted.collect();
        Ok(Self { allowed, found, wanted })
    }

    /// Whether work on the machine may have to change resources or rules.
    pub fn concerns(&self, machine: &Machine) -> bool {
        let pool = Subject::Pool(machine.pool.clone());
        machine.hardware.proxmox().ha
            || self.wanted.contains_key(&pool)
            || self.found.rule(&pool).is_some()
    }

    /// Whether a rule of ours keeps the two on different hosts.
    pub fn keeps_apart(&self, one: u32, other: u32) -> bool {
        let rule = self.found.rule(&Subject::ControlPlanes);
        rule.is_some_and(|rule| rule.vms.contains(&one) && rule.vms.contains(&other))
    }

    /// `is_managed` is what the cluster's list says of the VM, which lags.
    pub fn differences(&self, vmid: u32, is_managed: bool, machine: &Machine) -> Vec<Difference> {
        let (wanted, is_member) = (machine.hardware.proxmox().ha, self.found.is_member(vmid));
        let is_unread = self.allowed.all.is_empty();
        let is_others = !is_member && (self.found.has(vmid) || (is_unread && is_managed));
        if is_others || !(is_member || wanted) {
            return Vec::new();
        }
        if is_member != wanted {
            return vec![Difference::new("proxmox.ha", is_member, wanted, Impact::Live)];
        }
        let subjects = Subject::of(&machine.pool, machine.is_control_plane());
        let differences = subjects.filter_map(|subject| {
            let rules = [self.found.rule(&subject), self.wanted.get(&subject)?.as_ref()];
            let [from, to] = rules.map(|rule| match rule.filter(|rule| rule.vms.contains(&vmid)) {
                None => "no rule".to_owned(),
                Some(rule) if rule.hosts.is_empty() => "apart from other control planes".to_owned(),
                Some(rule) => format!("on {}", Vec::from_iter(rule.hosts.clone()).join(", ")),
            });
            (from != to).then(|| Difference::new("proxmox.ha", from, to, Impact::Live))
        });
        differences.collect()
    }
}

impl AllowedHosts {
    fn of(catalogue: &Catalogue, inventory: &Inventory, scope: &Scope<'_>) -> Self {
        let all = catalogue.hosts.keys().cloned().collect();
        let Some(cluster) = scope.cluster else { return Self { all, ..Self::default() } };
        let mut hosts = inventory.hosts.clone();
        for host in &mut hosts {
            let labels = [scope.host_labels, &cluster.host_labels].map(|all| all.get(&host.name));
            let labels = BTreeMap::from_iter(labels.into_iter().flatten().flatten());
            host.labels = labels.into_iter().map(|(k, v)| (k.clone(), v.clone())).collect();
        }
        let by_pool = cluster.pools.values().map(|pool| {
            let has_devices = |host: &String| {
                let mut devices = pool.hardware.proxmox().pci.iter().flatten();
                devices.all(|d| catalogue.mappings.as_ref().is_none_or(|m| m.has(host, &d.mapping)))
            };
            let admitted = hosts.iter().filter(|host| pool.admits(host)).map(|host| &host.name);
            (pool.name.clone(), admitted.filter(|host| has_devices(host)).cloned().collect())
        });
        Self { all, by_pool: by_pool.collect() }
    }
}

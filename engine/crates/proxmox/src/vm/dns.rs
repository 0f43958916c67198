//! A new VM's name servers and search domain.
//!
//! For one that is not set, Proxmox fills in the host's at each start. The guest's instance ID is a
//! hash of the result, so it would change with a DNS edit or a migration. Adding one later changes
//! it too, so both are written before the first start and never after.

use std::collections::HashSet;
use std::net::IpAddr;

use poolwright_model::hardware::Hardware;
use serde::Deserialize;

use super::{Edit, Vm};

/// Proxmox stores no empty value. Nothing resolves under this reserved name.
const NO_DOMAIN: &str = "invalid";
/// What a resolver asks when it is given no server.
const NO_SERVER: &str = "127.0.0.1";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct HostDns {
    search: String,
    dns1: String,
    dns2: String,
    dns3: String,
}

impl HostDns {
    /// What Proxmox fills in for `vm`.
    pub fn given_to(&self, vm: &Vm) -> (Option<[&str; 3]>, Option<&str>) {
        let servers =
            vm.get("nameserver").is_none().then_some([&*self.dns1, &self.dns2, &self.dns3]);
        (servers, vm.get("searchdomain").is_none().then_some(&self.search))
    }
}

/// As the VMs that the first release made may.
pub fn follows_host(vm: &Vm) -> bool {
    vm.get("citype").is_some()
        && (vm.get("nameserver").is_none() || vm.get("searchdomain").is_none())
}

/// Each option, and the value that the cluster file or else the template gives it.
fn chosen(vm: &Vm, hardware: &Hardware) -> [(&'static str, Option<String>); 2] {
    let networks = || hardware.nics.iter().map(|nic| &nic.network);
    let servers = networks().flat_map(|network| &network.nameservers).map(ToString::to_string);
    let domains = networks().filter_map(|network| network.search_domain.clone());
    [("nameserver", list(servers)), ("searchdomain", list(domains))]
        .map(|(key, declared)| (key, declared.or_else(|| vm.get(key).map(str::to_owned))))
}

/// Whether the host's settings are needed.
pub fn is_incomplete(vm: &Vm, hardware: &Hardware) -> bool {
    chosen(vm, hardware).iter().any(|(_, value)| value.is_none())
}

pub fn prepare(edit: &mut Edit, vm: &Vm, hardware: &Hardware, host: &HostDns) {
    // A resolver on the host's loopback is out of a guest's reach.
    let reachable = |server: &&String| server.parse().is_ok_and(|ip: IpAddr| !ip.is_loopback());
    let servers = [&host.dns1, &host.dns2, &host.dns3].into_iter().filter(reachable).cloned();
    let gateway = hardware.nics.iter().find_map(|nic| nic.network.gateway);
    let servers = list(servers).or(gateway.map(|gateway| gateway.to_string()));
    let domain = Some(host.search.trim_end_matches('.')).filter(|domain| !domain.is_empty());
    let defaults = [servers.as_deref().unwrap_or(NO_SERVER), domain.unwrap_or(NO_DOMAIN)];
    for ((key, value), default) in chosen(vm, hardware).into_iter().zip(defaults) {
        edit.ensure(vm, key, Some(value.as_deref().unwrap_or(default)));
    }
}

/// Each item once. None if there is none.
fn list(items: impl Iterator<Item = String>) -> Option<String> {
    let mut seen = HashSet::new();
    let items: Vec<String> = items.filter(|item| seen.insert(item.clone())).collect();
    (!items.is_empty()).then(|| items.join(" "))
}

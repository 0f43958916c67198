//! What a VM needs of its host, and Proxmox checks only when the VM is edited or started: its CPU
//! type, its NICs' MTU and its snippets. The problems' paths start at the pool.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use poolwright_model::Problem;
use poolwright_model::grants::allows;
use poolwright_model::hardware::{Hardware, NicSpec};
use poolwright_model::text::suggest;
use serde::Deserialize;

use crate::ProxmoxOptions;
use crate::api::wire::Number;
use crate::api::{Api, Outcome, Params, escape, node_path};
use crate::catalogue::{Catalogue, Host};
use crate::options::ProxmoxHardware;
use crate::privileges;
use crate::shared::image::Volume;
use crate::vm::Vm;

const USUAL_MTU: u32 = 1500;
const LEAST_MTU: u16 = 576;
/// As a NIC's MTU, it stands for the bridge's.
const INHERITED_MTU: u16 = 1;
/// Proxmox leaves snippets out of a listing for those without it.
const TO_LIST_SNIPPETS: &str = "Datastore.Allocate";

/// What a host offers. Each part is read only for a cluster that depends on it.
#[derive(Default)]
pub struct Offer {
    cpu_types: Option<Vec<String>>,
    /// By bridge. A VNet's is not listed.
    mtus: BTreeMap<String, u32>,
    /// Those that are known to be there.
    snippets: Option<BTreeSet<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Interface {
    iface: String,
    mtu: Number,
    bridge_ports: String,
}

#[derive(PartialEq, Eq)]
enum Presence {
    Present,
    Absent,
    Hidden,
}

fn storage_of(volume: &str) -> &str {
    volume.split_once(':').map_or(volume, |(storage, _)| storage)
}

impl Catalogue {
    /// Reads what the hosts offer to machines of this `hardware`, and to these `vms`.
    pub async fn read_offers(
        &mut self,
        api: &Api,
        hardware: &[&Hardware],
        vms: &[&Vm],
    ) -> Outcome<()> {
        let usual_cpu = ProxmoxOptions::default().cpu_type;
        let names_cpu = hardware.iter().any(|hardware| hardware.proxmox().cpu_type != usual_cpu);
        let names_mtu = hardware.iter().flat_map(|h| &h.nics).any(|nic| nic.network.mtu.is_some());
        let stated = hardware.iter().filter_map(|h| h.proxmox().vendor_snippet.clone());
        let users = self.templates.iter().chain(vms.iter().copied());
        let snippets: Vec<String> = users.flat_map(Vm::snippets).chain(stated).collect();
        let storages: BTreeSet<&str> = snippets.iter().map(|snippet| storage_of(snippet)).collect();

        let (catalogue, storages) = (&*self, &storages);
        let mut reads = Vec::new();
        for host in self.hosts.values() {
            reads.push(async move {
                let mut offer = Offer::default();
                if !host.online || !allows(&catalogue.grants.hosts, &host.name) {
                    return Ok(offer);
                }
                if names_cpu {
                    offer.cpu_types = Some(read_cpu_types(api, host).await?);
                }
                if names_mtu {
                    offer.mtus = read_mtus(api, host).await?;
                }
                offer.snippets = Some(catalogue.read_snippets(api, host, storages, vms).await?);
                Outcome::Ok(offer)
            });
        }
        let offers = try_join_all(reads).await?;
        self.hosts.values_mut().zip(offers).for_each(|(host, offer)| host.offer = offer);
        Ok(())
    }

    async fn read_snippets(
        &self,
        api: &Api,
        host: &Host,
        storages: &BTreeSet<&str>,
        vms: &[&Vm],
    ) -> Outcome<BTreeSet<String>> {
        let mut found = BTreeSet::new();
        // Where no listing can be had, a VM that runs here has shown that its snippets are here.
        for vm in vms {
            if vm.host == host.name && self.guests.get(&vm.id).is_some_and(|g| g.is_running()) {
                found.extend(vm.snippets());
            }
        }
        for storage in storages {
            if self.lists_snippets(host, storage) {
                let path = node_path(&host.name, &format!("storage/{}/content", escape(storage)));
                let listed: Vec<Volume> = api.get(&path, Params::of("content", "snippets")).await?;
                found.retain(|snippet| storage_of(snippet) != *storage);
                found.extend(listed.into_iter().map(|volume| volume.id));
            }
        }
        Ok(found)
    }

    fn lists_snippets(&self, host: &Host, storage: &str) -> bool {
        host.storage(storage).is_some_and(|storage| storage.holds("snippets"))
            && self.permissions.has(&format!("/storage/{storage}"), TO_LIST_SNIPPETS)
    }

    fn presence(&self, host: &Host, snippet: &str) -> Presence {
        let name = storage_of(snippet);
        let may = |privilege| self.permissions.has(&format!("/storage/{name}"), privilege);
        match host.storage(name) {
            _ if host.offer.snippets.as_ref().is_none_or(|found| found.contains(snippet)) => {
                Presence::Present
            }
            Some(_) if self.lists_snippets(host, name) => Presence::Absent,
            Some(storage) if storage.shared.is_set() => Presence::Present,
            None if may("Datastore.Audit") || may("Datastore.AllocateSpace") => Presence::Absent,
            _ => Presence::Hidden,
        }
    }

    /// Whether `vm`, or a clone of it, finds its snippets on `host`.
    pub fn check_snippets(&self, host: &Host, vm: &Vm) -> Result<(), Problem> {
        for snippet in vm.snippets() {
            let (id, host_name) = (vm.id, &host.name);
            let other_ways = format!(
                "keep it on a shared storage, take it out of VM {id}, or pin the pool with `hosts`"
            );
            let (finding, help) = match self.presence(host, &snippet) {
                Presence::Present => continue,
                Presence::Hidden if vm.host == host.name => continue,
                Presence::Absent => ("lacks", format!("copy it to `{host_name}`, {other_ways}")),
                Presence::Hidden => (
                    "is not known to have",
                    format!(
                        "{other_ways}; a copy on `{host_name}` is seen only with \
                         {TO_LIST_SNIPPETS} on /storage/{} and the content type `snippets`",
                        storage_of(&snippet)
                    ),
                ),
            };
            let what = if vm.flag("template") { "a clone of template" } else { "VM" };
            let message = format!(
                "host `{host_name}` {finding} the snippet `{snippet}`, without which {what} {id} \
                 cannot start"
            );
            return Err(Problem::new("/image", message).help(help));
        }
        Ok(())
    }

    /// The cluster file's word counts where no listing can be had.
    pub fn check_stated_snippet(&self, host: &Host, hardware: &Hardware) -> Result<(), Problem> {
        match &hardware.proxmox().vendor_snippet {
            Some(snippet) if self.presence(host, snippet) == Presence::Absent => {
                let message = format!("host `{}` lacks the snippet `{snippet}`", host.name);
                let help =
                    "copy it there, or keep it on a shared storage; the API cannot upload one";
                Err(Problem::new("/proxmox/vendor-snippet", message).help(help))
            }
            _ => Ok(()),
        }
    }

    pub fn check_cpu_type(&self, host: &Host, wanted: &str) -> Result<(), Problem> {
        let Some(known) = &host.offer.cpu_types else { return Ok(()) };
        if known.iter().any(|name| name == wanted) {
            return Ok(());
        }
        let mut help = suggest(wanted, known.iter().map(String::as_str));
        if let Some((path, privilege)) = privileges::to_use_cpu(self.version, wanted) {
            help = self.permissions.or_hidden(help, &path, privilege);
        }
        let message = format!("host `{}` has no CPU type `{wanted}`", host.name);
        Err(Problem::new("/proxmox/cpu-type", message).help(help))
    }
}

impl Host {
    pub fn check_mtu(&self, nic: &NicSpec) -> Result<(), Problem> {
        let Some(mtu) = nic.network.mtu.filter(|mtu| *mtu != INHERITED_MTU) else { return Ok(()) };
        let subject = format!("the MTU {mtu} of network `{}`", nic.name);
        if mtu < LEAST_MTU {
            let message = format!("{subject} is below the {LEAST_MTU} that Proxmox needs");
            return Err(Problem::new("/network", message).help("raise `mtu`, or leave it out"));
        }
        match nic.network.bridge.as_ref().and_then(|bridge| self.offer.mtus.get_key_value(bridge)) {
            Some((bridge, most)) if u32::from(mtu) > *most => {
                let message =
                    format!("{subject} is above the {most} of `{bridge}` on host `{}`", self.name);
                let help = format!("lower `mtu` to {most}, or raise the bridge's MTU first");
                Err(Problem::new("/network", message).help(help))
            }
            _ => Ok(()),
        }
    }
}

async fn read_cpu_types(api: &Api, host: &Host) -> Outcome<Vec<String>> {
    #[derive(Deserialize)]
    struct Model {
        name: String,
    }
    let path = node_path(&host.name, "capabilities/qemu/cpu");
    let models: Vec<Model> = api.get(&path, Params::none()).await?;
    Ok(models.into_iter().map(|model| model.name).collect())
}

async fn read_mtus(api: &Api, host: &Host) -> Outcome<BTreeMap<String, u32>> {
    let all: Vec<Interface> = api.get(&node_path(&host.name, "network"), Params::none()).await?;
    let bridges = host.bridges.iter().filter(|bridge| bridge.kind != "vnet");
    Ok(bridges.map(|bridge| (bridge.iface.clone(), mtu_of(&bridge.iface, &all))).collect())
}

/// A bridge without an MTU has the least of its ports', and a VLAN such as `eno1.5` its parent's.
fn mtu_of(bridge: &str, all: &[Interface]) -> u32 {
    let named = |name: &str| all.iter().find(|interface| interface.iface == name);
    let own = |name: &str| named(name).map(|found| found.mtu.small()).filter(|mtu| *mtu > 0);
    let of_port = |port: &str| own(port).or_else(|| own(port.split_once('.')?.0));
    let ports = named(bridge).into_iter().flat_map(|found| found.bridge_ports.split_whitespace());
    let least = ports.map(|port| of_port(port).unwrap_or(USUAL_MTU)).min();
    own(bridge).or(least).unwrap_or(USUAL_MTU)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bridge_has_its_own_mtu_or_the_least_of_its_ports() {
        let all: Vec<Interface> = serde_json::from_value(serde_json::json!([
            { "iface": "eno1", "mtu": "9000" },
            { "iface": "eno2" },
            { "iface": "own", "mtu": "1400", "bridge_ports": "eno1" },
            { "iface": "vlan", "bridge_ports": "eno1.5" },
            { "iface": "mixed", "bridge_ports": "eno1 eno2" },
            { "iface": "alone", "bridge_ports": "" },
        ]))
        .unwrap();
        let mtus = ["own", "vlan", "mixed", "alone"].map(|bridge| mtu_of(bridge, &all));
        assert_eq!(mtus, [1400, 9000, 1500, 1500]);
    }
}

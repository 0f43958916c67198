//! The addresses that others have on the site's bridges, and those that DHCP has given our machines.

use std::collections::BTreeMap;

use futures::future::{join_all, try_join_all};
use ipnet::IpNet;
use poolwright_model::mark::{LOCAL_TENANT, Owner};
use poolwright_model::provider::{ForeignAddress, Scope, Sighting};
use poolwright_model::state::{Footprint, Phase};
use serde_json::Value;
use uuid::Uuid;

use super::Seen;
use crate::api::{Api, Error, Kind, Outcome, Params, node_path};
use crate::catalogue::Catalogue;
use crate::machine::{agent, notes};
use crate::vm::mark::Stamp;
use crate::vm::property::Properties;
use crate::vm::settings::discovers;
use crate::vm::{Vm, split_key};

/// Those of `vms`, of containers and of the hosts themselves. A guest that is off may be started.
pub async fn foreign(
    api: &Api,
    catalogue: &Catalogue,
    owner: &Owner,
    vms: &BTreeMap<u32, Vm>,
) -> Outcome<Vec<ForeignAddress>> {
    // A server's tenant learns nothing of other people's guests.
    let shown = |holder: String| match owner.tenant == LOCAL_TENANT {
        true => holder,
        false => "something else on the site".to_owned(),
    };
    let mut found = Vec::new();
    // A copy of one of ours is for the search for twins to judge.
    let is_ours = |vm: &Vm| {
        Stamp::all(vm.get("description").unwrap_or_default()).chain(vm.stamp.clone()).any(|stamp| {
            (&stamp.mark.owner.tenant, &stamp.mark.owner.cluster) == (&owner.tenant, &owner.cluster)
        })
    };
    for vm in vms.values().filter(|vm| !is_ours(vm) && !vm.flag("template")) {
        for (key, index) in vm.numbered("net") {
            let config = vm.properties(&format!("ipconfig{index}"), "");
            found.extend(of_nic(
                &vm.properties(key, "model"),
                &config,
                shown(format!("VM {}", vm.id)),
            ));
        }
    }
    for (id, nic) in container_nics(api, catalogue).await? {
        found.extend(of_nic(&nic, &nic, shown(format!("container {id}"))));
    }
    for host in catalogue.hosts.values() {
        for bridge in &host.bridges {
            let own = [&bridge.cidr, &bridge.cidr6].into_iter().flatten();
            found.extend(own.filter_map(|cidr| cidr.parse::<IpNet>().ok()).map(|cidr| {
                ForeignAddress {
                    bridge: bridge.iface.clone(),
                    vlan: None,
                    address: cidr.addr(),
                    holder: shown(format!("host `{}`", host.name)),
                }
            }));
        }
    }
    Ok(found)
}

fn of_nic(nic: &Properties, config: &Properties, holder: String) -> Vec<ForeignAddress> {
    let vlan = nic.get("tag").and_then(|tag| tag.parse().ok());
    let fixed = ["ip", "ip6"].into_iter().filter_map(|key| {
        let (bridge, address) = (nic.get("bridge")?.to_owned(), config.address(key)?);
        Some(ForeignAddress { bridge, vlan, address, holder: holder.clone() })
    });
    fixed.collect()
}

async fn container_nics(api: &Api, catalogue: &Catalogue) -> Outcome<Vec<(u32, Properties)>> {
    let mut reads = Vec::new();
    for (&id, guest) in &catalogue.guests {
        if !guest.is_vm() && !guest.template.is_set() && catalogue.is_online(&guest.node) {
            reads.push(async move {
                let path = node_path(&guest.node, &format!("lxc/{id}/config"));
                let config: BTreeMap<String, Value> = match api.get(&path, Params::none()).await {
                    Err(error) if error.kind == Kind::NoSuchVm => BTreeMap::new(),
                    config => config?,
                };
                let nics =
                    config.iter().filter(|(key, _)| matches!(split_key(key), Some(("net", _))));
                let nics =
                    nics.filter_map(|(_, nic)| Some((id, Properties::parse(nic.as_str()?, ""))));
                Ok::<Vec<_>, Error>(nics.collect())
            });
        }
    }
    Ok(try_join_all(reads).await?.concat())
}

/// The footprints that are out of date, by instance. A silent agent changes nothing.
pub async fn changed_leases(
    api: &Api,
    scope: &Scope<'_>,
    vms: &BTreeMap<u32, Vm>,
    sightings: &BTreeMap<Uuid, Seen>,
) -> BTreeMap<Uuid, Footprint> {
    let mut reads = Vec::new();
    for record in scope.records.values() {
        let (machine, before) = (&record.machine, &record.footprint);
        let sighting = sightings.get(&machine.instance).map(|seen| &seen.sighting);
        if matches!(sighting, Some(Sighting::Present { running: true, .. }))
            && discovers(&machine.hardware)
            && record.phase() >= Phase::Booted
            && let Some(vm) = notes::vmid(before).and_then(|id| vms.get(&id))
        {
            reads.push(async move {
                let now =
                    agent::with_leases(api, vm, &machine.hardware, before.clone()).await.ok()?;
                (now != *before).then_some((machine.instance, now))
            });
        }
    }
    join_all(reads).await.into_iter().flatten().collect()
}

//! A host's processor, networks and DNS settings.

use serde_json::{Map, Value, json};

use super::access::ZONE;
use super::call::{Answer, Call, Outcome};
use crate::world::World;

const DNS_KEYS: [&str; 3] = ["dns1", "dns2", "dns3"];

/// Only what it says of the processor.
pub(super) fn status(world: &mut World, call: &Call) -> Outcome<Answer> {
    world.require(&format!("/nodes/{}", call.node()), &["Sys.Audit"])?;
    let model = world.hosts.get(call.node()).map(|host| &host.settings.processor);
    Ok(json!({ "cpuinfo": { "model": model } }).into())
}

pub(super) fn networks(world: &mut World, call: &Call) -> Outcome<Answer> {
    let visible =
        |bridge: &&String| world.may(&world.bridge_path(bridge), &["SDN.Audit", "SDN.Use"]);
    let entry = |name: &str, kind: &str| {
        let mut entry = json!({ "iface": name, "type": kind, "active": 1 });
        let mtu = world.hosts.get(call.node()).and_then(|host| host.settings.mtus.get(name));
        if kind == "vnet" {
            entry["vlanaware"] = 0.into();
        } else if let Some(mtu) = mtu {
            entry["mtu"] = mtu.to_string().into();
        }
        entry
    };
    let kind = call.get("type");
    let mut entries = Vec::new();
    if matches!(kind, None | Some("eth" | "include_sdn")) {
        entries.push(entry("eno1", "eth"));
    }
    if matches!(kind, None | Some("bridge" | "any_bridge" | "any_local_bridge" | "include_sdn")) {
        let bridges = world.hosts.get(call.node()).into_iter().flat_map(|host| &host.bridges);
        entries.extend(bridges.filter(visible).map(|bridge| entry(bridge, "bridge")));
    }
    if matches!(kind, Some("any_bridge" | "vnet" | "include_sdn")) {
        entries.extend(world.vnets.iter().filter(visible).map(|vnet| entry(vnet, "vnet")));
    }
    Ok(entries.into())
}

pub(super) fn vnets(world: &mut World, _: &Call) -> Outcome<Answer> {
    let vnets = world.vnets.iter();
    let vnets = vnets.filter(|v| world.may(&world.bridge_path(v), &["SDN.Audit", "SDN.Allocate"]));
    Ok(Vec::from_iter(vnets.map(|v| json!({ "vnet": v, "zone": ZONE, "type": "vnet" }))).into())
}

pub(super) fn dns(world: &mut World, call: &Call) -> Outcome<Answer> {
    world.require(&format!("/nodes/{}", call.node()), &["Sys.Audit"])?;
    let mut answer = Map::new();
    if let Some(host) = world.hosts.get(call.node()) {
        let servers = DNS_KEYS.into_iter().zip(&host.settings.nameservers);
        let entries =
            servers.chain(host.settings.search_domain.iter().map(|name| ("search", name)));
        answer.extend(entries.map(|(key, value)| (key.to_owned(), json!(value))));
    }
    Ok(Value::from(answer).into())
}

pub(super) fn set_dns(world: &mut World, call: &Call) -> Outcome<Answer> {
    world.require(&format!("/nodes/{}", call.node()), &["Sys.Modify"])?;
    let search = call.required("search")?;
    if let Some(host) = world.hosts.get_mut(call.node()) {
        host.settings.search_domain = Some(search.to_owned());
        host.settings.nameservers = DNS_KEYS.iter().filter_map(|key| call.owned(key)).collect();
    }
    Ok(Value::Null.into())
}

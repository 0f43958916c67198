//! Servers that others made, described in the words of a cluster file.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use poolwright_model::Labels;
use poolwright_model::adoption::{Found, FoundNic, Selection};
use poolwright_model::hardware::{PublicAccess, PublicKind};
use serde_json::json;

use super::Snapshot;
use super::region::Region;
use crate::api::objects::{Network, Port, Server};
use crate::machine::PROJECT;
use crate::mark::{self, Owned};

impl Snapshot {
    pub fn found(&self, selection: &Selection) -> Vec<Found> {
        let mut found = Vec::new();
        for region in self.regions.values() {
            let mut ports = HashMap::<&str, Vec<&Port>>::new();
            region
                .ports
                .iter()
                .for_each(|port| ports.entry(&port.device_id).or_default().push(port));
            let is_selected =
                |it: &&Server| selection.includes(&it.id, it.tags.iter().map(String::as_str));
            let named = Some(region.name().to_owned())
                .filter(|it| self.default_region.as_ref() != Some(it));
            found.extend(region.servers.values().filter(is_selected).map(|server| Found {
                region: named.clone(),
                ..describe(region, server, ports.get(&*server.id).map_or(&[], Vec::as_slice))
            }));
        }
        found
    }
}

fn describe(region: &Region, server: &Server, ports: &[&Port]) -> Found {
    let catalogue = &region.catalogue;
    let network = |id: &str| catalogue.networks.iter().find(|network| network.id() == id);
    let mut wired =
        Vec::from_iter(ports.iter().filter_map(|it| Some((*it, network(&it.network_id)?))));
    // Neutron does not say in which order the guest has them.
    wired.sort_by_key(|(_, network)| {
        (network.external, catalogue.is_shared(network), &network.head.name)
    });
    let outside =
        wired.split_off(wired.iter().filter(|it| !it.1.external).count().max(1).min(wired.len()));

    let is_its = |id: &str| ports.iter().any(|port| port.id() == id);
    let floating = region.floating.iter().find(|floating| is_its(&floating.port_id));
    let on_port = outside.first().map(|(port, network)| {
        let has = |is_v4| port.addresses().any(|address| address.is_ipv4() == is_v4);
        let kind = match (has(true), has(false)) {
            (true, true) => PublicKind::DualStack,
            (true, false) => PublicKind::Ipv4,
            (false, _) => PublicKind::Ipv6,
        };
        (*network, kind)
    });
    let floats =
        floating.and_then(|it| Some((network(&it.floating_network_id)?, PublicKind::Floating)));
    let access = on_port.or(floats).map(|(network, kind)| PublicAccess {
        network: network.head.name.clone(),
        kind,
        subnet: None,
    });
    let public =
        BTreeSet::<IpAddr>::from_iter(outside.iter().flat_map(|(port, _)| port.addresses()));

    let groups = catalogue.security_groups.iter();
    let groups =
        groups.filter(|group| ports.iter().any(|it| it.security_groups.contains(&group.head.id)));
    let is_unique =
        |name| catalogue.security_groups.iter().filter(|it| it.head.name == name).count() == 1;
    let groups = BTreeSet::from_iter(
        groups.map(|it| if is_unique(it.head.name.clone()) { &it.head.name } else { &it.head.id }),
    );
    let on_volume = server.image_id().is_empty();
    let volumes = server.volumes.len().saturating_sub(on_volume.into());
    Found {
        id: server.id.clone(),
        name: server.name.clone(),
        host: region.host_name(&server.zone),
        region: None,
        running: server.is_running(),
        mark: mark::of_server(server),
        tags: server.tags.clone(),
        nics: wired.iter().map(|(port, network)| nic(region, port, network)).collect(),
        public: floating.map(|it| it.floating_ip_address).into_iter().chain(public).collect(),
        user: None,
        image: catalogue
            .images
            .iter()
            .find(|it| it.id == server.image_id())
            .map(|it| it.name.clone()),
        keys: json!({ "openstack": {
            "instance-type": server.flavor.original_name,
            "boot-volume": on_volume.then_some(true),
            "public": access,
            "security-groups": Some(groups).filter(|groups| !groups.is_empty()),
        } }),
        inexpressible: Vec::from_iter((volumes > 0).then(|| "its attached volumes".to_owned())),
        parts: ports.iter().map(|port| port.id().to_owned()).collect(),
        notes: Labels::from([(PROJECT.to_owned(), catalogue.project.clone())]),
    }
}

fn nic(region: &Region, port: &Port, network: &Network) -> FoundNic {
    let subnets = region.catalogue.subnets.iter();
    let placed = subnets.filter_map(|it| {
        Some((IpNet::new(port.address_in(it.id())?, it.cidr.prefix_len()).ok()?, it))
    });
    let mut placed = Vec::from_iter(placed);
    placed.sort_by_key(|(address, _)| *address);
    FoundNic {
        mac: port.mac(),
        leased: false,
        gateway: placed.first().and_then(|(_, subnet)| subnet.settings.gateway_ip),
        addresses: placed.into_iter().map(|(address, _)| address).collect(),
        network: json!({ "openstack": { "network": network.head.name } }),
    }
}

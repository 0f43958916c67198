//! `machine.network`, and the subnets in which a node picks its own addresses.

use poolwright_sdk::flavour::*;
use poolwright_sdk::ipnet::IpNet;

/// What Talos gives a route that names no metric.
const DEFAULT_METRIC: usize = 1024;

pub fn section(cluster: &Cluster, machine: &Machine) -> Answer<Tree> {
    let mut interfaces = Vec::new();
    for (position, nic) in machine.nics.iter().enumerate() {
        // A provider's public NIC is left to Talos, which reads its settings from the provider.
        if let Some(network) = network_of(nic).filter(|_| !is_ipv6_side(machine, position)) {
            interfaces.push(interface(cluster, machine, position, network)?);
        }
    }
    let mut nameservers = Vec::new();
    for nameserver in machine.nics.iter().flat_map(|nic| &nic.nameservers) {
        if !nameservers.contains(&nameserver) {
            nameservers.push(nameserver);
        }
    }
    Ok(tree!({ "interfaces": unless_empty(interfaces), "nameservers": unless_empty(nameservers) }))
}

fn interface(cluster: &Cluster, machine: &Machine, position: usize, net: IpNet) -> Answer<Tree> {
    let nic = &machine.nics[position];
    let mac: Text = match &nic.mac {
        Some(mac) => mac.to_lowercase().into(),
        None => Reference::from(Source::Mac(position as u32)).into(),
    };
    // The way out is a public NIC if there is one, and otherwise the first.
    let rank = position + usize::from(machine.nics.iter().any(|nic| nic.cidr.is_none()));
    let metric = (rank > 0).then_some(DEFAULT_METRIC * (rank + 1));
    let ipv6 = machine.nics[position + 1..].iter().find(|other| has_same_mac(nic, other));
    let mut routes: Vec<Tree> =
        (nic.routes.iter().chain(ipv6.iter().flat_map(|side| &side.routes)))
            .map(|route| tree!({ "network": &route.to, "gateway": &route.via }))
            .collect();

    let mut interface = tree!({ "deviceSelector": { "hardwareAddr": mac }, "dhcp": nic.dhcp });
    let (mut addresses, mut gateways) = (Vec::new(), Vec::new());
    if nic.dhcp {
        if let Some(metric) = metric {
            interface.set(&["dhcpOptions", "routeMetric"], metric);
        }
        if is_v6(net) {
            interface.merge(tree!({ "dhcpOptions": { "ipv4": false, "ipv6": true } }));
        }
    } else {
        let address = match (&nic.address, position) {
            (Some(address), _) => address.into(),
            (None, 0) => machine_address(machine),
            (None, _) => {
                let message = format!("the NIC on `{}` has no address and no DHCP", nic.network);
                return Err(vec![Problem::new(format!("/pools/{}/nics", machine.pool), message)]);
            }
        };
        addresses.push(text![address, format!("/{}", net.prefix_len())]);
        gateways.extend(nic.gateway.iter().map(|gateway| (is_v6(net), gateway)));
    }
    // Without a fixed address, the kernel follows the router's advertisements.
    if let Some(side) = ipv6
        && let Some((address, net)) = side.address.as_ref().zip(network_of(side))
    {
        addresses.push(text![address, format!("/{}", net.prefix_len())]);
        gateways.extend(side.gateway.iter().map(|gateway| (true, gateway)));
    }
    routes.extend(gateways.into_iter().map(
        |(v6, gateway)| tree!({ "network": everywhere(v6), "gateway": gateway, "metric": metric }),
    ));
    interface.set(&["addresses"], unless_empty(addresses));
    interface.set(&["routes"], unless_empty(routes));
    if position == 0 && machine.role == CONTROL_PLANE && cluster.endpoint.kind == EndpointKind::Vip
    {
        interface.set(&["vip", "ip"], &cluster.endpoint.host);
    }
    Ok(interface)
}

/// The network of the first NIC, which carries the cluster's traffic.
pub fn cluster_subnet(machine: &Machine) -> Option<IpNet> {
    network_of(machine.nics.first()?)
}

/// One subnet for each address family that the cluster uses.
pub fn node_subnets(cluster: &Cluster, machine: &Machine) -> Option<Vec<String>> {
    let first = cluster_subnet(machine)?;
    let is_other_family = |net: &IpNet| is_v6(*net) != is_v6(first);
    let mut subnets = vec![first.to_string()];
    if cluster.pod_ranges.iter().flat_map(|range| range.parse()).any(|net| is_other_family(&net)) {
        let known = machine.nics.iter().filter_map(network_of).find(is_other_family);
        subnets.push(known.map_or(everywhere(!is_v6(first)).to_owned(), |net| net.to_string()));
    }
    Some(subnets)
}

/// Nothing for an empty list, so that its key is left out.
pub fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}

fn is_ipv6_side(machine: &Machine, position: usize) -> bool {
    machine.nics[..position].iter().any(|earlier| has_same_mac(earlier, &machine.nics[position]))
}

fn has_same_mac(one: &Nic, other: &Nic) -> bool {
    one.mac.is_some() && one.mac == other.mac
}

fn network_of(nic: &Nic) -> Option<IpNet> {
    nic.cidr.as_ref()?.parse().ok()
}

fn is_v6(net: IpNet) -> bool {
    matches!(net, IpNet::V6(_))
}

fn everywhere(v6: bool) -> &'static str {
    if v6 { "::/0" } else { "0.0.0.0/0" }
}

//! The settings of a subnet that the engine makes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use poolwright_model::cluster::Cluster;
use poolwright_model::hardware::NicSpec;
use poolwright_model::units::AddressRange;

use crate::api::objects::{AllocationPool, HostRoute, SubnetSettings};
use crate::options::OpenstackKeys;

pub fn settings(cluster: &Cluster, nic: &NicSpec) -> SubnetSettings {
    let network = &nic.network;
    // DHCP's way of saying that a destination is on the link.
    let on_link: IpAddr = match network.cidr.addr() {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let is_of_family = |address: IpAddr| address.is_ipv4() == on_link.is_ipv4();
    let routes = network.routes.iter().filter(|route| is_of_family(route.to.addr()));
    let ranges =
        network.openstack().dhcp_range.map_or_else(|| unclaimed(cluster, nic), |r| vec![r]);
    sorted(SubnetSettings {
        gateway_ip: network.gateway,
        enable_dhcp: true,
        dns_nameservers: network.nameservers.clone(),
        host_routes: routes
            .map(|route| HostRoute {
                destination: route.to.trunc(),
                nexthop: route.via.unwrap_or(on_link),
            })
            .collect(),
        allocation_pools: ranges
            .iter()
            .map(|range| AllocationPool { start: range.first(), end: range.last() })
            .collect(),
    })
}

/// Neutron keeps the order of name servers only.
pub fn sorted(mut settings: SubnetSettings) -> SubnetSettings {
    settings.host_routes.sort();
    settings.allocation_pools.sort();
    settings
}

/// The addresses that the document gives to nothing.
fn unclaimed(cluster: &Cluster, nic: &NicSpec) -> Vec<AddressRange> {
    let cidr = nic.network.cidr;
    let vip = cluster.endpoint_address();
    let broadcast = Some(cidr.broadcast()).filter(IpAddr::is_ipv4);
    let singles = [Some(cidr.network()), broadcast, nic.network.gateway, vip].into_iter().flatten();
    let nics = cluster.pools.values().flat_map(|pool| &pool.hardware.nics);
    let claimed = nics.flat_map(|other| other.addresses.iter().copied());
    let claimed = claimed.chain(singles.filter_map(|address| AddressRange::new(address, address)));
    claimed
        .fold(vec![cidr.into()], |free, cut| free.iter().flat_map(|r| subtract(r, &cut)).collect())
}

fn subtract(range: &AddressRange, cut: &AddressRange) -> Vec<AddressRange> {
    if !range.overlaps(cut) {
        return vec![*range];
    }
    let before = range.without(cut.first()).into_iter().filter(|part| part.last() < cut.first());
    let after = range.without(cut.last()).into_iter().filter(|part| part.first() > cut.last());
    before.chain(after).collect()
}

//! Keeps a cluster off the addresses of the others in its state. A bridge, unlike Neutron, would
//! let two machines have one.

use std::collections::HashMap;
use std::net::IpAddr;

use poolwright_model::Problem;
use poolwright_model::cluster::{Cluster, Endpoint};
use poolwright_model::hardware::Network;
use poolwright_model::machine::Machine;

use crate::draft::Draft;
use crate::request::Request;

/// An address on a bridge and a VLAN.
type LinkAddress<'a> = (Option<&'a str>, Option<u16>, IpAddr);

pub fn clashes(request: &Request<'_>, draft: &Draft<'_>) -> Vec<Problem> {
    let mut taken = HashMap::new();
    for state in request.neighbours.iter().filter(|state| state.cluster.site == request.site) {
        let name = &state.cluster.owner.cluster;
        for machine in state.machines.values().map(|record| &record.machine) {
            let held = addresses(machine).chain(vip(&state.cluster.spec, machine));
            taken.extend(held.map(|address| (address, name)));
        }
    }
    let clash = |path: String, address: LinkAddress<'_>| {
        let message = format!("{} belongs to the cluster `{}`", address.2, taken.get(&address)?);
        Some(Problem::new(path, message).help("give each cluster addresses of its own"))
    };
    let mut problems = Vec::new();
    for machine in draft.cases.iter().filter(|case| case.creates()).map(|case| case.machine()) {
        let pool = request.cluster.pools.get(&machine.pool).map_or("", |pool| &pool.path);
        problems.extend(addresses(machine).find_map(|s| clash(format!("{pool}/addresses"), s)));
    }
    if !request.initialised() || crate::endpoint::is_unsettled(request, draft) {
        let new_vip = draft.control_planes().find_map(|case| vip(request.cluster, case.machine()));
        problems.extend(new_vip.and_then(|address| clash("/endpoint/vip".to_owned(), address)));
    }
    problems
}

fn networks(machine: &Machine) -> impl Iterator<Item = &Network> {
    machine.hardware.nics.iter().filter(|_| machine.region.is_none()).map(|nic| &nic.network)
}

fn link_address(network: &Network, address: IpAddr) -> LinkAddress<'_> {
    (network.bridge.as_deref(), network.vlan, address)
}

fn addresses(machine: &Machine) -> impl Iterator<Item = LinkAddress<'_>> {
    networks(machine)
        .zip(&machine.nics)
        .filter_map(|(on, nic)| Some(link_address(on, nic.address?)))
}

fn vip<'a>(cluster: &Cluster, machine: &'a Machine) -> Option<LinkAddress<'a>> {
    let Some(Endpoint::Vip(address)) = cluster.endpoint else { return None };
    networks(machine)
        .find(|network| network.cidr.contains(&address))
        .map(|on| link_address(on, address))
}

//! Keeps a cluster off the addresses of others on its site. A bridge, unlike Neutron, would let two
//! machines have one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use poolwright_model::Problem;
use poolwright_model::cluster::{Cluster, Pool};
use poolwright_model::hardware::{Addressing, Network};
use poolwright_model::machine::Machine;

use crate::draft::Draft;
use crate::request::Request;

/// An address on a bridge and a VLAN.
type LinkAddress<'a> = (Option<&'a str>, Option<u16>, IpAddr);

pub struct Neighbours<'a> {
    /// Those of the other clusters in the state, by the cluster's name. Sharing a range with one is
    /// a mistake in the file, so they are not passed over.
    clusters: HashMap<LinkAddress<'a>, &'a str>,
    /// The rest that the site shows.
    strangers: HashMap<LinkAddress<'a>, &'a str>,
}

impl<'a> Neighbours<'a> {
    pub fn of(request: &Request<'a>) -> Self {
        let mut clusters = HashMap::new();
        for state in request.neighbours.iter().filter(|state| state.cluster.site == request.site) {
            let name = state.cluster.owner.cluster.as_str();
            for machine in state.machines.values().map(|record| &record.machine) {
                let held = addresses(machine).chain(vip(&state.cluster.spec, machine));
                clusters.extend(held.map(|address| (address, name)));
            }
        }
        let foreign = request.survey.foreign_addresses().iter();
        let strangers = foreign
            .map(|other| ((Some(&*other.bridge), other.vlan, other.address), &*other.holder))
            .filter(|(address, _)| !clusters.contains_key(address))
            .collect();
        Self { clusters, strangers }
    }

    pub fn stranger_has(&self, network: &Network, address: IpAddr) -> bool {
        self.strangers.contains_key(&link_address(network, address))
    }

    /// The addresses of the pool's first NIC that new machines pass over, with who has each. A
    /// reserved one is tied to its MAC, and cannot be.
    pub fn passed_over(&self, pool: &Pool) -> BTreeMap<IpAddr, &'a str> {
        let nics = pool.every_hardware().filter_map(|hardware| hardware.nics.first());
        let links: HashSet<_> =
            nics.map(|n| (n.network.bridge.as_deref(), n.network.vlan)).collect();
        let fixed = pool.hardware.nics.first().filter(|nic| nic.addressing == Addressing::Static);
        let taken = self.strangers.iter().filter(|((bridge, vlan, address), _)| {
            links.contains(&(*bridge, *vlan))
                && fixed.is_some_and(|nic| nic.addresses.iter().any(|r| r.contains(*address)))
        });
        taken.map(|((.., address), holder)| (*address, *holder)).collect()
    }

    fn clash(&self, path: String, address: LinkAddress<'_>) -> Option<Problem> {
        let problem = |holder| Problem::new(path, format!("{} belongs to {holder}", address.2));
        if let Some(cluster) = self.clusters.get(&address) {
            let help = "give each cluster addresses of its own";
            return Some(problem(format!("the cluster `{cluster}`")).help(help));
        }
        let holder = self.strangers.get(&address)?;
        Some(problem((*holder).to_owned()).help("use another address, or take it from there"))
    }
}

pub fn clashes(request: &Request<'_>, draft: &Draft<'_>) -> Vec<Problem> {
    let neighbours = Neighbours::of(request);
    let mut problems = Vec::new();
    for case in draft.cases.iter().filter(|case| case.creates()) {
        let machine = case.machine();
        let pool = request.cluster.pools.get(&machine.pool).map_or("", |pool| &pool.path);
        // A successor makes nothing worse.
        let predecessor = case.outgoing().map(|old| &old.known).filter(|known| known.exists());
        let is_new = |address: &LinkAddress<'_>| {
            predecessor.is_none_or(|old| addresses(&old.record.machine).all(|a| a != *address))
        };
        let mut new = addresses(machine).filter(is_new);
        problems.extend(new.find_map(|a| neighbours.clash(format!("{pool}/addresses"), a)));
    }
    if !request.initialised() || crate::endpoint::is_unsettled(request, draft) {
        let new_vip = draft.control_planes().find_map(|case| vip(request.cluster, case.machine()));
        problems.extend(new_vip.and_then(|a| neighbours.clash("/endpoint/vip".to_owned(), a)));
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
    let nics = networks(machine).zip(&machine.nics);
    nics.flat_map(|(on, nic)| nic.addresses().map(|address| link_address(on, address)))
}

fn vip<'a>(cluster: &Cluster, machine: &'a Machine) -> Option<LinkAddress<'a>> {
    let address = cluster.endpoint_address()?;
    networks(machine)
        .find(|network| network.cidr.contains(&address))
        .map(|on| link_address(on, address))
}

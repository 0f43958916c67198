//! What would make a run fail, as far as it can be known before the first change.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use poolwright_model::Problem;
use poolwright_model::cluster::{Cluster, Pool};
use poolwright_model::hardware::NicSpec;
use poolwright_model::machine::Machine;
use poolwright_model::provider::{Marked, Survey, Work};
use poolwright_model::units::AddressRange;
use poolwright_model::wit::CONTROL_PLANE;

use super::region::Region;
use super::{Snapshot, candidate, endpoint, quota, resources, subnets};
use crate::api::objects::{AllocationPool, Port};
use crate::machine::{detach_help, user_data};
use crate::mark::Owned;
use crate::options::Permission;
use crate::shared::{BLOCKED_HELP, Change, Task, blockers};
use crate::{keys, region_of};

pub fn problems(snapshot: &Snapshot, work: &Work<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    if work.cluster.is_some_and(|cluster| cluster.admin_access.is_empty()) {
        problems.push(
            Problem::new("/admin-access", "on OpenStack the cluster file needs `admin-access`").help(
                "list the networks that may reach SSH and the admin APIs, the engine's among them, \
                 such as `admin-access: [203.0.113.0/24]`",
            ),
        );
    }
    let pools = work.cluster.iter().flat_map(|cluster| cluster.pools.values());
    for nic in pools.flat_map(|pool| &pool.hardware.nics).filter(|nic| nic.network.ipv6.is_some()) {
        let problem = Problem::new(format!("/networks/{}/ipv6", nic.name), "this is for Proxmox");
        problems.push(problem.help("on OpenStack, give the pool a further NIC on an IPv6 network"));
    }
    let largest = work.boot_data.iter().max_by_key(|(_, size)| **size);
    if let Some((machine, size)) = largest.filter(|(_, size)| **size > user_data::LARGEST) {
        let message = user_data::too_large(machine, *size);
        problems.push(Problem::new("/flavour", message).help(user_data::TOO_LARGE_HELP));
    }
    let given_up = snapshot.in_doubt.iter().filter(|(m, _)| work.dead_hosts.contains(&*m.host));
    problems.extend(given_up.map(|(machine, id)| cannot_give_up(machine, id)));
    for region in snapshot.regions.values() {
        let changes = work.resources.iter().filter_map(|change| Change::of(change).ok());
        let changes: Vec<Change> =
            changes.filter(|change| change.region == region.name()).collect();
        let leaving = work.replace.iter().chain(&work.delete).map(|m| m.name.as_str()).collect();
        problems.extend(region.storage.undeletable(&region.catalogue, &leaving));
        problems.extend(doomed_volumes(snapshot, region, &leaving));
        if let Some(cluster) = work.cluster {
            let mut check =
                Addresses { region, cluster, leaving, said: BTreeSet::new(), found: Vec::new() };
            for machine in work.create.iter().chain(&work.replace) {
                check.machine(machine, &snapshot.path_of(machine));
            }
            changes.iter().for_each(|change| check.shared(change));
            let is_here = |pool: &&Pool| {
                pool.region
                    .as_ref()
                    .or(snapshot.default_region.as_ref())
                    .is_some_and(|it| it == region.name())
            };
            let pools = Vec::from_iter(cluster.pools.values().filter(is_here));
            let control = pools.iter().filter(|pool| pool.role == CONTROL_PLANE);
            let around = |nic: &&NicSpec| {
                cluster.endpoint_address().is_some_and(|it| nic.network.cidr.contains(&it))
            };
            if let Some(nic) = control.filter_map(|pool| pool.hardware.nics.first()).find(around) {
                problems.extend(endpoint::problems(region, cluster, nic));
            }
            problems.extend(
                pools.iter().filter_map(|pool| candidate::live_options(region, pool).err()),
            );
            problems.extend(check.found);
        }
        problems.extend(quota::problems(region, work, &changes));
        problems.extend(blocked(region, &changes));
    }
    problems
}

/// An adopted server's data volumes are not the engine's, and must not go with it.
fn doomed_volumes(snapshot: &Snapshot, region: &Region, leaving: &HashSet<&str>) -> Vec<Problem> {
    let marked = snapshot.marked().into_iter();
    let marked = marked.filter(|it| it.mark.adopted && leaving.contains(&*it.mark.machine_name()));
    let problems = marked.filter_map(|Marked { mark, footprint, .. }| {
        let server = region.servers.get(&footprint.id?)?;
        let mut doomed = server.volumes.iter().filter(|volume| volume.delete_on_termination);
        doomed.nth(server.image_id().is_empty().into())?;
        let message = format!("Nova would delete a data volume with {}", mark.machine_name());
        Some(Problem::new("", message).help(detach_help(&server.id)))
    });
    problems.collect()
}

/// Neutron keeps its ports, and with them its addresses, for as long as Nova keeps the server.
fn cannot_give_up(machine: &Machine, id: &str) -> Problem {
    let message = format!(
        "{} cannot be given up: Nova does not answer for server {id}, which keeps its ports",
        machine.name
    );
    Problem::new("", message).help("ask the cloud's operator to delete that server, and run again")
}

/// Checks fixed addresses against other ports and against allocation pools.
struct Addresses<'a> {
    region: &'a Region,
    cluster: &'a Cluster,
    /// The machines whose ports the run deletes.
    leaving: HashSet<&'a str>,
    /// The paths that have been told of an allocation pool, since once is enough.
    said: BTreeSet<String>,
    found: Vec<Problem>,
}

impl Addresses<'_> {
    fn machine(&mut self, machine: &Machine, pool_path: &str) {
        if region_of(machine) != self.region.name() {
            return;
        }
        for (index, (spec, nic)) in machine.hardware.nics.iter().zip(&machine.nics).enumerate() {
            if let Some(address) = nic.address {
                let key = keys::nic_port(&machine.name, index);
                self.check(&format!("{pool_path}/addresses"), &machine.name, &key, spec, address);
            }
        }
    }

    fn shared(&mut self, change: &Change) {
        let mut nics = self.cluster.pools.values().flat_map(|pool| &pool.hardware.nics);
        let owner = &self.region.catalogue.owner;
        match &change.task {
            Task::Vip { link, address } => {
                if let Some(nic) = nics.find(|nic| nic.network.cidr.trunc() == link.cidr) {
                    let (path, who) = match change.key.as_str() {
                        keys::VIP => ("/endpoint/vip", "the VIP"),
                        _ => ("/endpoint/load-balancer", "the load balancer"),
                    };
                    self.check(path, who, &change.key, nic, *address);
                }
            }
            Task::Interface { address, .. } => {
                if let Some(nic) = nics.find(|nic| keys::interface(owner, nic) == change.key) {
                    let path = format!("/networks/{}/gateway", nic.name);
                    self.check(&path, "the router", &change.key, nic, *address);
                }
            }
            Task::Subnet { link, settings, .. } if settings.allocation_pools.is_empty() => {
                let message =
                    format!("the pools' addresses leave nothing of {} for DHCP", link.cidr);
                let help = "leave a few free, because the cloud's DHCP servers need them";
                self.found.push(Problem::new("/networks", message).help(help));
            }
            _ => {}
        }
    }

    fn check(&mut self, path: &str, who: &str, key: &str, nic: &NicSpec, address: IpAddr) {
        let (region, catalogue) = (self.region, &self.region.catalogue);
        if !catalogue.permits(nic, Permission::FixedAddresses) {
            let message = format!(
                "the network of `{}` is another project's, which alone may choose addresses there",
                nic.name
            );
            self.found.push(Problem::new(format!("/networks/{}", nic.name), message).help(
                "use a network of this project's; or, if this cloud allows it, add `fixed-addresses` \
                 to the network's `openstack.allows`",
            ));
        }
        let subnet = catalogue.subnet(nic).ok().flatten();
        let gives_way = |port: &&Port| {
            catalogue.key_of(*port).is_some_and(|its| {
                its == key || keys::machine_of(its).is_some_and(|name| self.leaving.contains(name))
            })
        };
        let holder = subnet.and_then(|subnet| region.port_at(subnet.id(), address));
        if let Some(port) = holder.filter(|port| !gives_way(port)) {
            let message =
                format!("{address}, for {who}, is taken in {} by {}", region.name(), port.holder());
            self.found.push(Problem::new(path, message).help("choose another address, or free it"));
            return;
        }

        let pools = match subnet.filter(|subnet| catalogue.key_of(*subnet).is_none()) {
            Some(foreign) => foreign.settings.allocation_pools.clone(),
            None => subnets::settings(self.cluster, nic).allocation_pools,
        };
        let pools: Vec<AddressRange> = pools.iter().filter_map(AllocationPool::range).collect();
        // By default Neutron's pool is the whole subnet. Then nothing is set aside to choose from,
        // and a port's hold on its address is all that there is.
        let pooled = pools.iter().fold(0u128, |sum, pool| sum.saturating_add(pool.count()));
        let is_whole = pooled.saturating_add(3) >= AddressRange::from(nic.network.cidr).count();
        if let Some(pool) = pools.iter().find(|pool| pool.contains(address))
            && !is_whole
            && self.said.insert(path.to_owned())
        {
            let message = format!(
                "{address}, for {who}, is in the allocation pool {pool} of network `{}`, from which \
                 the cloud gives addresses to others",
                nic.name
            );
            self.found
                .push(Problem::new(path, message).help("choose addresses outside that range"));
        }
    }
}

/// Ports that are not the cluster's, on something that the run deletes.
fn blocked(region: &Region, changes: &[Change]) -> Vec<Problem> {
    let removals = changes.iter().filter(|change| matches!(change.task, Task::Remove(_)));
    let doomed: HashSet<&str> = removals.map(|change| change.key.as_str()).collect();
    let own_servers: HashSet<&str> = region.own_servers().map(|(_, s)| s.id.as_str()).collect();
    let foreign: Vec<&Port> = (region.ports.iter())
        .filter(|port| region.catalogue.key_of(*port).is_none())
        .filter(|port| !own_servers.contains(port.device_id.as_str()))
        // A distributed router of ours has further ports, which go with its interface.
        .filter(|port| port.device_owner != "network:router_centralized_snat")
        // So does the port from which OVN checks a load balancer's members.
        .filter(|port| !port.device_owner.starts_with("ovn-lb-hm"))
        .collect();
    let mut said = BTreeSet::new();
    resources::owned(region)
        .filter(|(_, key, _)| doomed.contains(key))
        .filter_map(|(kind, key, id)| Some((key, blockers(kind, id, foreign.iter().copied())?)))
        .filter(|(_, holders)| said.insert(holders.clone()))
        .map(|(key, holders)| {
            let message =
                format!("{}/{key} cannot be deleted while it is used by {holders}", region.name());
            Problem::new("", message).help(BLOCKED_HELP)
        })
        .collect()
}

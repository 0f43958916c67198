//! The endpoint's address, its load balancer and its floating address.

use std::collections::BTreeSet;

use ipnet::IpNet;
use poolwright_model::Problem;
use poolwright_model::cluster::{Cluster, Endpoint};
use poolwright_model::hardware::NicSpec;
use poolwright_model::machine::Machine;
use poolwright_model::wit::CONTROL_PLANE;

use super::candidate;
use super::region::Region;
use super::resources::{Draft, Step, is_at};
use crate::api::objects::FloatingIp;
use crate::balancer::Flaw;
use crate::keys;
use crate::mark::Owned;
use crate::options::Permission;
use crate::shared::Task;

/// Who may use the load balancer, if the endpoint is one. Octavia takes only blocks of its family.
pub fn allowed(cluster: &Cluster) -> Option<BTreeSet<IpNet>> {
    let Some(Endpoint::LoadBalancer(address)) = cluster.endpoint else { return None };
    let nics = cluster.pools.values().flat_map(|pool| &pool.hardware.nics);
    let all =
        nics.map(|nic| &nic.network.cidr).chain(&cluster.admin_access).chain(&cluster.pod_ranges);
    Some(
        all.filter(|block| block.addr().is_ipv4() == address.is_ipv4()).map(IpNet::trunc).collect(),
    )
}

/// The one that the document asks for, if it exists.
pub fn floating<'a>(region: &'a Region, cluster: &Cluster) -> Option<&'a FloatingIp> {
    let network = region.catalogue.external("", cluster.public_endpoint.as_ref()?).ok()?;
    region.floating_ip(keys::PUBLIC_ENDPOINT).filter(|it| it.floating_network_id == network.id())
}

/// The NIC of a control plane whose network has the endpoint's address.
fn nic_beside<'a>(cluster: &Cluster, machine: &'a Machine) -> Option<&'a NicSpec> {
    let (address, nic) = (cluster.endpoint_address()?, machine.hardware.nics.first()?);
    (machine.is_control_plane() && nic.network.cidr.contains(&address)).then_some(nic)
}

pub fn problems(region: &Region, cluster: &Cluster, nic: &NicSpec) -> Vec<Problem> {
    let (catalogue, mut problems) = (&region.catalogue, Vec::new());
    match cluster.endpoint {
        Some(Endpoint::LoadBalancer(_)) if !region.has_octavia => {
            let message = format!("region {} has no load balancers", region.name());
            problems.push(
                Problem::new("/endpoint/load-balancer", message)
                    .help("use `vip`, or a `balancer` pool"),
            );
        }
        Some(Endpoint::Vip(_)) if !catalogue.permits(nic, Permission::AddressPairs) => {
            let message = format!(
                "a VIP needs address pairs, and the network of `{}` is another project's",
                nic.name
            );
            problems.push(Problem::new("/endpoint/vip", message).help(
                "use `load-balancer` in its place; or, if this cloud allows them there, add \
                 `address-pairs` to the network's `openstack.allows`",
            ));
        }
        _ => {}
    }
    if let Some(name) = &cluster.public_endpoint {
        const PATH: &str = "/endpoint/public";
        let routed = |_| candidate::route_to(catalogue, nic, PATH, name);
        problems.extend(catalogue.external(PATH, name).and_then(routed).err());
    }
    problems
}

impl Draft<'_> {
    pub(super) fn endpoint(&mut self, cluster: &Cluster, machine: &Machine) {
        let (region, catalogue, allowed) = (self.region, &self.region.catalogue, allowed(cluster));
        let Some((address, nic)) = cluster.endpoint_address().zip(nic_beside(cluster, machine))
        else {
            return;
        };
        let key = if allowed.is_some() { keys::BALANCER_PORT } else { keys::VIP };
        let (true, Some(link)) = (self.keep(key), self.link(nic)) else { return };
        let port = region.port(key);
        let is_in_place = is_at(port, catalogue.subnet(nic).ok().flatten(), address);
        // A cluster that was adopted may have come with a port for it, which stays the user's.
        let holder =
            catalogue.subnet(nic).ok().flatten().and_then(|it| region.port_at(it.id(), address));
        let is_held = allowed.is_none()
            && region.own_servers().next().is_some()
            && holder.is_some_and(|it| it.device_id.is_empty() && catalogue.key_of(it).is_none());
        if !is_in_place && !is_held {
            let reason = format!("holds {address} for the API endpoint");
            self.push(Step {
                uses: &[("port", port.is_none().into())],
                after: &[&keys::subnet(&catalogue.owner, nic)],
                ..Step::new(key, port.is_some(), reason, Task::Vip { link, address })
            });
        }
        let port = port.filter(|_| is_in_place).map(Owned::id);

        if let Some(allowed) = allowed {
            self.keep(keys::BALANCER);
            let reason = region.balancer.as_ref().map_or(Some("for the API endpoint"), |parts| {
                Some(match parts.flaw(&allowed) {
                    _ if port != Some(&parts.balancer.vip_port_id) => {
                        "its port is gone, so it is made anew"
                    }
                    Some(Flaw::Failed) => "it is in ERROR, so it is made anew",
                    Some(Flaw::Access(_)) => "who may use it has changed",
                    Some(_) => "a part of it is missing",
                    None => return None,
                })
            });
            if let Some(reason) = reason {
                let is_control =
                    |pool| cluster.pools.get(pool).is_some_and(|it| it.role == CONTROL_PLANE);
                let members = region.own_servers().filter(|(mark, _)| is_control(&mark.pool));
                let members = members.map(|(mark, _)| mark.machine_name()).collect();
                let step = Step::new(
                    keys::BALANCER,
                    region.balancer.is_some(),
                    reason,
                    Task::Balancer { allowed, members },
                );
                self.push(Step { after: &[key], ..step });
            }
        }

        let Some(name) = &cluster.public_endpoint else { return };
        self.keep(keys::PUBLIC_ENDPOINT);
        let (Ok(external), present) = (catalogue.external("", name), floating(region, cluster))
        else {
            return;
        };
        if present.is_none_or(|floating| Some(floating.port_id.as_str()) != port) {
            let task = Task::PublicEndpoint {
                external_id: external.id().to_owned(),
                port: key.to_owned(),
            };
            self.push(Step {
                uses: &[("floatingip", present.is_none().into())],
                after: &[key, keys::BALANCER, &keys::interface(&catalogue.owner, nic)],
                ..Step::new(
                    keys::PUBLIC_ENDPOINT,
                    present.is_some(),
                    format!("a floating address on {name}"),
                    task,
                )
            });
        }
    }
}

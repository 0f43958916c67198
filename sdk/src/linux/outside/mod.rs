//! Machines outside Kubernetes: the roles `balancer`, `support` and `nfs`.

mod balancer;
mod nfs;
pub mod support;

use crate::flavour::*;

use crate::linux::check::{Problems, machines_of};
use crate::linux::diagnose;
use crate::linux::system::{System, common_units};

pub const BALANCER: &str = "balancer";
pub const SUPPORT: &str = "support";
pub const NFS: &str = "nfs";

const ENDPOINT_BARRIER: &str = "endpoint";

pub(crate) fn check(cluster: &Cluster, problems: &mut Problems) {
    balancer::check(cluster, problems);
    support::check(cluster, problems);
    nfs::check(cluster, problems);
}

pub(crate) fn declare(cluster: &Cluster, peers: &[Peer], blueprint: &mut Blueprint) -> Answer<()> {
    let holding_data = |name| Role { holds_data: true, ..declare::role(name, &[]) };
    blueprint.roles.extend([holding_data(SUPPORT), holding_data(NFS)]);
    balancer::declare(cluster, blueprint)?;
    if machines_of(cluster, SUPPORT) > 0 {
        support::declare(peers, blueprint);
    }
    nfs::declare(cluster, peers, blueprint)
}

/// None for a Kubernetes node.
pub fn recipe_for(system: &System, machine: &Machine, peers: &[Peer]) -> Answer<Option<Recipe>> {
    let (units, check, service) = match machine.role.as_str() {
        BALANCER => (balancer::units(system, machine, peers)?, "haproxy-service", "haproxy"),
        SUPPORT => (support::units(system, machine), "mariadb-service", "mariadb"),
        NFS => (nfs::units(system, machine)?, "nfs-service", "nfs-server"),
        _ => return Ok(None),
    };
    let check = diagnose::service(check, service, machine);
    Ok(Some(recipe(common_units(machine).into_iter().chain(units).chain([check]))))
}

/// Makes `unit` wait for the balancer, if that is the endpoint.
pub fn after_endpoint(cluster: &Cluster, unit: Unit) -> Unit {
    match cluster.endpoint.kind {
        EndpointKind::Balancer(_) => unit.needs(ENDPOINT_BARRIER),
        _ => unit,
    }
}

//! Address families, node addresses and open ports.

use std::net::IpAddr;

use crate::flavour::*;

use crate::linux::API_PORT;
use crate::linux::check::Problems;

pub const NODES: &[&str] = &[CONTROL_PLANE, WORKER];

/// Of an address or a CIDR that the host has validated.
pub fn is_ipv6(address: &str) -> bool {
    address.contains(':')
}

pub fn is_dual_stack(cluster: &Cluster) -> bool {
    cluster.service_ranges.len() > 1
}

/// Whether the machine's first NIC has an IPv6 address.
pub fn speaks_ipv6(machine: &Machine) -> bool {
    machine.nics.first().and_then(|nic| nic.cidr.as_deref()).is_some_and(is_ipv6)
}

/// The first NIC's address and, with dual stack, the first fixed one of the other family.
pub fn node_addresses(cluster: &Cluster, machine: &Machine) -> (Text, Option<String>) {
    let mut fixed = machine.nics.iter().filter_map(|nic| nic.address.as_ref());
    let other = fixed.find(|address| is_ipv6(address) != speaks_ipv6(machine));
    (machine_address(machine), other.filter(|_| is_dual_stack(cluster)).cloned())
}

/// The API server's address must be of the first service range's family.
pub fn check_family(cluster: &Cluster, machine: &Machine) -> Answer<()> {
    match cluster.service_ranges.first() {
        Some(range) if is_ipv6(range) != speaks_ipv6(machine) => {
            let message =
                format!("{range} is not of the family of pool `{}`'s network", machine.pool);
            let help = "put the ranges of the machines' own family first";
            Err(vec![Problem::new("/service-ranges", message).help(help)])
        }
        _ => Ok(()),
    }
}

/// Names for the API server's certificate: the endpoint's, then the user's.
pub fn certificate_names(cluster: &Cluster, extra: &[String]) -> Vec<Text> {
    let written = std::iter::once(&cluster.endpoint.host).chain(extra).map(Text::from);
    written.chain(public_endpoint(cluster)).collect()
}

/// Whether it is an address or a DNS name, which may start with wildcards.
pub fn is_host(name: &str) -> bool {
    name.parse::<IpAddr>().is_ok() || name.trim_start_matches("*.").split('.').all(is_dns_label)
}

pub(crate) fn is_dns_label(label: &str) -> bool {
    !label.is_empty()
        && label.trim_matches('-') == label
        && label.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

/// Refuses what is neither an address nor a DNS name.
pub fn check_host(path: &str, name: &str, problems: &mut Problems) {
    if !is_host(name) {
        let help = "use an address or a lower-case DNS name, with no port";
        problems.add(path, format!("{name:?} is not a host name"), help);
    }
}

/// What no running cluster can change, whatever its flavour.
pub fn fixed(cluster: &Cluster) -> Vec<(String, String)> {
    vec![
        ("pod-ranges".into(), cluster.pod_ranges.join(",")),
        ("service-ranges".into(), cluster.service_ranges.join(",")),
    ]
}

/// Nodes are open to the cluster's machines, since add-ons bring ports of their own.
pub fn node_ports() -> Vec<Port> {
    vec![
        declare::tcp("kubernetes-api", API_PORT, Audience::Admin, &[CONTROL_PLANE]),
        declare::ports("nodes-tcp", Protocol::Tcp, 1..=u16::MAX, Audience::Cluster, NODES),
        declare::ports("nodes-udp", Protocol::Udp, 1..=u16::MAX, Audience::Cluster, NODES),
    ]
}

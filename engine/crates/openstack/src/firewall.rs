//! Security group rules: those that the cluster needs, and those that a group has.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ipnet::IpNet;
use poolwright_model::cluster::Endpoint;
use poolwright_model::machine::Machine;
use poolwright_model::provider::Wanted;
use poolwright_model::wit::bootstrap::{Audience, Protocol};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::objects::{GroupRule, SecurityGroup};
use crate::balancer::API_PORT;
use crate::options::{OpenPort, OpenstackKeys};
use crate::{keys, region_of};

/// In the one form that all of Neutron's spellings of a rule share.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    egress: bool,
    ipv6: bool,
    /// None: any.
    protocol: Option<String>,
    ports: Option<(u16, u16)>,
    remote: Remote,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Remote {
    Anywhere,
    Block(IpNet),
    /// The cluster's machines in this region.
    Cluster,
    /// Something that the engine never writes.
    Other(String),
}

/// Where traffic comes from, and whether it is IPv6.
type Source = (Remote, bool);

const ANYWHERE: [Source; 2] = [(Remote::Anywhere, false), (Remote::Anywhere, true)];

fn block(block: &IpNet) -> Source {
    let remote = match block.prefix_len() {
        0 => Remote::Anywhere,
        _ => Remote::Block(block.trunc()),
    };
    (remote, block.addr().is_ipv6())
}

impl Rule {
    fn ingress(protocol: Option<&str>, ports: Option<(u16, u16)>, (remote, ipv6): Source) -> Self {
        let protocol = protocol.map(|protocol| match protocol {
            "6" => "tcp",
            "17" => "udp",
            "1" | "58" | "icmp" | "icmpv6" if ipv6 => "ipv6-icmp",
            "1" => "icmp",
            other => other,
        });
        let ports = ports.map(|(first, last)| (first.max(1), last));
        let ports = ports.filter(|range| *range != (1, u16::MAX));
        Self { egress: false, ipv6, protocol: protocol.map(str::to_owned), ports, remote }
    }

    pub fn read(rule: &GroupRule, cluster_group: Option<&str>) -> Self {
        let group = rule.remote_group_id.as_ref().or(rule.remote_address_group_id.as_ref());
        let remote = match (group, &rule.remote_ip_prefix) {
            (Some(id), _) if Some(id.as_str()) == cluster_group => Remote::Cluster,
            (Some(id), _) => Remote::Other(id.clone()),
            (None, Some(text)) => text.parse().map_or(Remote::Other(text.clone()), |b| block(&b).0),
            (None, None) => Remote::Anywhere,
        };
        let ports = rule.port_range_min.map(|first| (first, rule.port_range_max.unwrap_or(first)));
        let source = (remote, rule.ethertype == "IPv6");
        let ingress = Self::ingress(rule.protocol.as_deref(), ports, source);
        Self { egress: rule.direction == "egress", ..ingress }
    }

    pub fn request(&self, group: &str, cluster_group: &str, mark: &str) -> Value {
        let mut fields = json!({
            "security_group_id": group,
            "description": mark,
            "direction": if self.egress { "egress" } else { "ingress" },
            "ethertype": if self.ipv6 { "IPv6" } else { "IPv4" },
            "protocol": self.protocol,
            "port_range_min": self.ports.map(|(first, _)| first),
            "port_range_max": self.ports.map(|(_, last)| last),
        });
        match &self.remote {
            Remote::Anywhere => {}
            Remote::Block(block) => fields["remote_ip_prefix"] = json!(block),
            Remote::Cluster => fields["remote_group_id"] = json!(cluster_group),
            Remote::Other(id) => fields["remote_group_id"] = json!(id),
        }
        fields
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.protocol.as_deref().unwrap_or("everything"))?;
        match self.ports {
            Some((first, last)) if first == last => write!(f, " {first}")?,
            Some((first, last)) => write!(f, " {first}-{last}")?,
            None => {}
        }
        f.write_str(if self.egress { " to " } else { " from " })?;
        match &self.remote {
            Remote::Anywhere => f.write_str(if self.ipv6 { "::/0" } else { "0.0.0.0/0" }),
            Remote::Block(block) => block.fmt(f),
            Remote::Cluster => f.write_str("the cluster"),
            Remote::Other(other) => f.write_str(other),
        }
    }
}

pub fn rules_of(group: &SecurityGroup, cluster_group: Option<&str>) -> BTreeSet<Rule> {
    group.security_group_rules.iter().map(|rule| Rule::read(rule, cluster_group)).collect()
}

/// The pod ranges that a role's group was made for: the only blocks that it admits in full.
pub fn pod_ranges(group: &SecurityGroup) -> impl Iterator<Item = IpNet> {
    rules_of(group, None).into_iter().filter_map(|rule| match rule {
        Rule { egress: false, protocol: None, remote: Remote::Block(block), .. } => Some(block),
        _ => None,
    })
}

/// The groups of a region, by key. `samples` has one machine of each pool in each region.
pub fn groups(
    wanted: &Wanted<'_>,
    samples: &[&Machine],
    region: &str,
) -> BTreeMap<String, BTreeSet<Rule>> {
    // A group means nothing in another region, and an adopted server is in none of ours. Those are
    // admitted by their networks.
    let mut cluster = BTreeSet::new();
    for machine in samples {
        for cidr in machine.hardware.nics.iter().map(|nic| &nic.network.cidr) {
            cluster.insert(match region_of(machine) == region && !machine.adopted {
                true => (Remote::Cluster, cidr.addr().is_ipv6()),
                false => block(cidr),
            });
        }
    }
    let admins: BTreeSet<Source> = wanted.cluster.admin_access.iter().map(block).collect();
    let cluster_and_admins = &cluster | &admins;
    let everyone = BTreeSet::from(ANYWHERE);

    let mut groups = BTreeMap::<String, BTreeSet<Rule>>::new();
    let mut admit = |key: &str, protocol, ports, sources: &BTreeSet<Source>| {
        // Neutron gives every new group these two.
        let egress = ANYWHERE.map(|to| Rule { egress: true, ..Rule::ingress(None, None, to) });
        let rules = groups.entry(key.to_owned()).or_insert_with(|| egress.into());
        rules.extend(sources.iter().map(|from| Rule::ingress(protocol, ports, from.clone())));
    };
    for machine in samples.iter().filter(|machine| region_of(machine) == region && !machine.adopted)
    {
        admit(keys::CLUSTER_GROUP, Some("icmp"), None, &cluster_and_admins);
        let role = keys::role_group(&machine.role);
        let pods = wanted.cluster.pod_ranges.iter().filter(|_| machine.is_node());
        admit(&role, None, None, &pods.map(block).collect());
        if machine.hardware.image.os != "talos" {
            let ssh = wanted.cluster.ssh.port;
            admit(&role, Some("tcp"), Some((ssh, ssh)), &admins);
        }
        // An amphora connects from an address of its own, beside the balancer's.
        if let Some(Endpoint::LoadBalancer(address)) = wanted.cluster.endpoint
            && machine.is_control_plane()
        {
            let nics = samples.iter().flat_map(|machine| &machine.hardware.nics);
            let around = nics.map(|nic| &nic.network.cidr).filter(|cidr| cidr.contains(&address));
            admit(&role, Some("tcp"), Some((API_PORT, API_PORT)), &around.map(block).collect());
        }
        for port in wanted.ports {
            if !port.roles.is_empty() && !port.roles.contains(&machine.role) {
                continue;
            }
            let (protocol, range) = match port.protocol {
                Protocol::Tcp => ("tcp", Some((port.first, port.last))),
                Protocol::Udp => ("udp", Some((port.first, port.last))),
                Protocol::Icmp => ("icmp", None),
            };
            let sources = match port.audience {
                Audience::Cluster => &cluster,
                Audience::Admin => &cluster_and_admins,
                Audience::Everyone => &everyone,
            };
            admit(&role, Some(protocol), range, sources);
        }
        if let Some(pool) = keys::pool_group(machine) {
            for (protocol, ports) in
                machine.hardware.openstack().open_ports.iter().filter_map(OpenPort::read)
            {
                admit(&pool, Some(protocol), Some(ports), &everyone);
            }
        }
    }
    groups
}

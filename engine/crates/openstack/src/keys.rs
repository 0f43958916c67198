//! The keys in marks. A shared resource appears in a plan as `REGION/KEY`.

use ipnet::IpNet;
use poolwright_model::Labels;
use poolwright_model::hardware::{Artefact, NicSpec};
use poolwright_model::machine::Machine;
use poolwright_model::mark::Owner;
use poolwright_model::text::sha256;
use uuid::Uuid;

use crate::options::{OpenstackKeys, Policy};

pub const VIP: &str = "vip";
/// Every machine is in this group, so that rules can admit the cluster by naming it.
pub const CLUSTER_GROUP: &str = "security-group/cluster";
pub const INTERFACE: &str = "router-interface/";
pub const BALANCER: &str = "load-balancer";
pub const BALANCER_PORT: &str = "load-balancer-port";
pub const PUBLIC_ENDPOINT: &str = "public-endpoint";

/// Other properties make another image, since they change the machines that boot from it.
pub fn image(artefact: &Artefact, properties: &Labels) -> String {
    let content = artefact.checksum.get(..16).unwrap_or(&artefact.checksum);
    if properties.is_empty() {
        return format!("image/{content}");
    }
    format!("image/{content}-{}", &sha256(serde_json::json!(properties).to_string())[..8])
}

pub fn network(nic: &NicSpec) -> String {
    format!("network/{}", nic.name)
}

fn link(owner: &Owner, nic: &NicSpec) -> String {
    let made = || format!("{}-{}", owner.cluster, nic.name);
    let cidr: IpNet = nic.network.cidr.trunc();
    format!("{}/{cidr}", nic.network.openstack().network.clone().unwrap_or_else(made))
}

pub fn subnet(owner: &Owner, nic: &NicSpec) -> String {
    format!("subnet/{}", link(owner, nic))
}

pub fn interface(owner: &Owner, nic: &NicSpec) -> String {
    format!("{INTERFACE}{}", link(owner, nic))
}

pub fn router(external_network: &str) -> String {
    format!("router/{external_network}")
}

pub fn role_group(role: &str) -> String {
    format!("security-group/role-{role}")
}

/// Only a pool with `open-ports` has one.
pub fn pool_group(machine: &Machine) -> Option<String> {
    let has_open_ports = !machine.hardware.openstack().open_ports.is_empty();
    has_open_ports.then(|| format!("security-group/pool-{}", machine.pool))
}

pub fn security_groups(machine: &Machine) -> Vec<String> {
    [CLUSTER_GROUP.to_owned(), role_group(&machine.role)]
        .into_iter()
        .chain(pool_group(machine))
        .collect()
}

pub fn policy(machine: &Machine) -> Policy {
    machine.hardware.openstack().server_group.unwrap_or(usual_policy(machine))
}

fn usual_policy(machine: &Machine) -> Policy {
    if machine.is_control_plane() { Policy::AntiAffinity } else { Policy::SoftAntiAffinity }
}

/// Control planes share one, whatever their pools. A soft group is followed by another after `size`
/// members, which is the quota; a hard policy would not hold across two.
pub fn server_group(machine: &Machine, size: Option<u64>) -> Option<String> {
    server_group_of(machine, machine.ordinal.into(), size)
}

/// The same for another ordinal of the machine's pool.
pub fn server_group_of(machine: &Machine, ordinal: u64, size: Option<u64>) -> Option<String> {
    let policy = Some(policy(machine)).filter(|policy| *policy != Policy::None)?;
    let mut key = match machine.is_control_plane() {
        true => "server-group/control-plane".to_owned(),
        false => format!("server-group/pool-{}", machine.pool),
    };
    if policy != usual_policy(machine) {
        key = format!("{key}.{}", policy.name());
    }
    let number =
        size.filter(|size| *size > 0 && !policy.is_hard()).map_or(1, |size| ordinal.div_ceil(size));
    Some(if number > 1 { format!("{key}.{number}") } else { key })
}

/// A successor must not find its predecessor's, so a volume goes by the instance. Slot 0 is the root.
pub fn volume(machine: &Machine, slot: u8) -> String {
    format!("volume/{}/{}/{slot}", machine.name, machine.instance)
}

/// The instance that a volume was made for, and its slot.
pub fn owner_of_volume(key: &str) -> Option<(Uuid, u8)> {
    let mut parts = key.strip_prefix("volume/")?.split('/').skip(1);
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

pub fn machine_of_volume(key: &str) -> Option<&str> {
    Some(key.strip_prefix("volume/")?.split_once('/')?.0)
}

// A machine's ports go by its name and not by its instance, so that no number of failed attempts
// leaves more than one for each NIC.

pub fn nic_port(machine: &str, index: usize) -> String {
    format!("port/{machine}/{index}")
}

pub fn public_port(machine: &str) -> String {
    format!("port/{machine}/public")
}

pub fn floating(machine: &str) -> String {
    format!("floating-address/{machine}")
}

/// The machine that a port or a floating address was made for.
pub fn machine_of(key: &str) -> Option<&str> {
    let port = || Some(key.strip_prefix("port/")?.split_once('/')?.0);
    key.strip_prefix("floating-address/").or_else(port)
}

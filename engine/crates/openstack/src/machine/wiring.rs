//! A machine's ports and floating address.

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures::future::join_all;
use ipnet::IpNet;
use poolwright_model::hardware::{PublicAccess, PublicKind};
use poolwright_model::machine::{Machine, Nic};
use poolwright_model::state::Footprint;
use poolwright_model::{Problem, Result};
use serde_json::{Value, json};

use super::supplies::Supplies;
use super::{GROUPS, Work};
use crate::api::objects::{AddressPair, FixedIp, Port, Subnet};
use crate::catalogue::{Catalogue, failure, missing};
use crate::mark::Owned;
use crate::options::{OpenstackKeys, Permission};
use crate::ports::{self, PortSpec};
use crate::{firewall, floating, keys};

/// The specification of the machine's NIC at `index`. None while its subnet does not exist.
fn nic_port_spec(
    catalogue: &Catalogue,
    machine: &Machine,
    index: usize,
) -> Result<Option<PortSpec>, Problem> {
    let nic = &machine.hardware.nics[index];
    Ok(catalogue.subnet(nic)?.map(|subnet| PortSpec {
        key: keys::nic_port(&machine.name, index),
        name: format!("{}-{}", machine.name, nic.name),
        network_id: subnet.network_id.clone(),
        fixed_ips: vec![FixedIp {
            subnet_id: subnet.id().to_owned(),
            ip_address: machine.nics.get(index).and_then(|nic| nic.address),
        }],
    }))
}

/// The specification of the machine's public port, if it should have one.
fn public_port_spec(catalogue: &Catalogue, machine: &Machine) -> Result<Option<PortSpec>, Problem> {
    let public = machine.hardware.openstack().public.as_ref();
    let Some(access) = public.filter(|access| access.kind != PublicKind::Floating) else {
        return Ok(None);
    };
    let (network, subnets) = catalogue.public(access)?;
    let any_address =
        |subnet: &&Subnet| FixedIp { subnet_id: subnet.id().into(), ip_address: None };
    Ok(Some(PortSpec {
        key: keys::public_port(&machine.name),
        name: format!("{}-external", machine.name),
        network_id: network.id().to_owned(),
        fixed_ips: subnets.iter().map(any_address).collect(),
    }))
}

pub fn floating_access(machine: &Machine) -> Option<&PublicAccess> {
    machine
        .hardware
        .openstack()
        .public
        .as_ref()
        .filter(|access| access.kind == PublicKind::Floating)
}

/// The keys of the cluster's own groups on a port. A cloud controller may add others.
pub fn own_groups<'a>(catalogue: &'a Catalogue, port: &Port) -> BTreeSet<&'a str> {
    let groups = catalogue.security_groups.iter();
    let on_port = groups.filter(|group| port.security_groups.contains(&group.head.id));
    on_port.filter_map(|group| catalogue.key_of(group)).collect()
}

/// The IDs of the existing groups that the document gave a machine.
pub fn noted_groups(footprint: &Footprint) -> impl Iterator<Item = &str> {
    footprint.notes.get(GROUPS).into_iter().flat_map(|ids| ids.split_whitespace())
}

pub fn missing_pairs(port: &Port, wanted: &[IpNet]) -> Vec<IpNet> {
    let present: Vec<_> =
        port.allowed_address_pairs.iter().filter_map(AddressPair::block).collect();
    wanted.iter().filter(|block| !present.contains(block)).copied().collect()
}

/// The source addresses, other than its own, that a machine's first NIC may use.
pub fn pairs(
    catalogue: &Catalogue,
    machine: &Machine,
    pod_ranges: impl IntoIterator<Item = IpNet>,
    vip: Option<IpAddr>,
) -> Vec<IpNet> {
    let on_link = |vip: &IpAddr| {
        machine.hardware.nics.first().is_some_and(|nic| nic.network.cidr.contains(vip))
    };
    let vip = vip.filter(|vip| machine.is_control_plane() && on_link(vip));
    // A pod network with tunnels needs none, so a cloud that forbids them is no obstacle.
    let first = machine.hardware.nics.first();
    let routes_pods = machine.is_node()
        && first.is_some_and(|nic| catalogue.permits(nic, Permission::AddressPairs));
    let pods = pod_ranges.into_iter().filter(|_| routes_pods).map(|block| block.trunc());
    pods.chain(vip.map(IpNet::from)).collect()
}

fn pair(block: IpNet) -> AddressPair {
    // OVN knows a virtual address only by its bare form.
    let single = block.prefix_len() == block.max_prefix_len();
    let ip_address = if single { block.addr().to_string() } else { block.to_string() };
    AddressPair { ip_address, mac_address: None }
}

/// What state keeps of a machine's wiring: its NICs, and its public addresses, the best first.
pub fn late_values(
    ports: &[&Port],
    public: Option<&Port>,
    floating: Option<IpAddr>,
) -> (Vec<Nic>, Vec<IpAddr>) {
    let sorted = |port: &Port| port.addresses().collect::<BTreeSet<_>>();
    let nic =
        |port: &Port| Nic { mac: port.mac(), address: sorted(port).first().copied(), ipv6: None };
    let nics = ports.iter().copied().chain(public).map(nic).collect();
    (nics, floating.into_iter().chain(public.into_iter().flat_map(sorted)).collect())
}

/// The most NICs that are looked for when a machine's ports are gathered.
pub const MOST_NICS: usize = 8;

impl Work<'_> {
    /// Every port that was made for a machine of this name, whatever it should have now.
    pub(super) async fn ports(&self) -> Result<Vec<Port>> {
        let name = &self.job.machine.name;
        let keys = (0..MOST_NICS).map(|index| keys::nic_port(name, index));
        let keys: Vec<String> = keys.chain([keys::public_port(name)]).collect();
        self.api.find(self.job.owner, &keys.iter().map(String::as_str).collect::<Vec<_>>()).await
    }

    pub(super) fn key_of<'p>(&self, port: &'p Port) -> &'p str {
        port.key(self.job.owner, &self.api.project).unwrap_or_default()
    }

    /// Makes the ports of a machine that has no server yet, in the order of its NICs.
    pub(super) async fn make_ports(&self, supplies: &Supplies) -> Result<Vec<Port>> {
        let (catalogue, machine) = (&supplies.catalogue, self.job.machine);
        let mut port_specs = Vec::new();
        for (index, nic) in machine.hardware.nics.iter().enumerate() {
            let absent = || missing(&self.api.region, &keys::subnet(self.job.owner, nic));
            port_specs.push(
                nic_port_spec(catalogue, machine, index).map_err(failure)?.ok_or_else(absent)?,
            );
        }
        port_specs.extend(public_port_spec(catalogue, machine).map_err(failure)?);

        let found = self.ports().await?;
        for port in &found {
            if port_specs.iter().any(|port_spec| port_spec.key == self.key_of(port)) {
                ports::check_unused(&self.api, port).await?;
            } else {
                ports::remove(&self.api, port).await?;
            }
        }
        let mut making = Vec::new();
        for port_spec in &port_specs {
            let found =
                found.iter().filter(|port| self.key_of(port) == port_spec.key).cloned().collect();
            let fields = self.protection(supplies, &port_spec.key, None)?;
            making.push(async move {
                let port = port_spec.fill(&self.api, self.job.owner, found, fields).await?;
                self.protect(supplies, &port).await.map(|()| port)
            });
        }
        // All are seen to their end, so that no call is still under way when another attempt looks.
        join_all(making).await.into_iter().collect()
    }

    /// The fields that give a new port its firewall, or put right that of an `existing` one.
    fn protection(&self, supplies: &Supplies, key: &str, existing: Option<&Port>) -> Result<Value> {
        let (catalogue, machine) = (&supplies.catalogue, self.job.machine);
        let all = &catalogue.security_groups;
        let mut fields = json!({});

        let wanted = keys::security_groups(machine);
        let footprint = self.job.log.footprint();
        let is_ours = |id: &str| {
            noted_groups(&footprint).any(|noted| noted == id)
                || all.iter().any(|group| group.id() == id && catalogue.key_of(group).is_some())
        };
        let present = existing.iter().flat_map(|port| &port.security_groups).map(String::as_str);
        let mut ids = catalogue.named_groups(&machine.hardware).map_err(failure)?;
        ids.extend(present.clone().filter(|id| !is_ours(id)));
        for key in &wanted {
            ids.insert(catalogue.made(all, key)?.id());
        }
        if ids != present.collect() {
            fields["security_groups"] = json!(ids);
        }
        // Only a network's owner may set it, so it is left to the default where that is right.
        let off = match existing {
            Some(port) => port.port_security_enabled == Some(false),
            None => (machine.hardware.nics.iter().enumerate())
                .filter(|(index, _)| key == keys::nic_port(&machine.name, *index))
                .filter_map(|(_, nic)| catalogue.network(nic).ok().flatten())
                .any(|network| network.port_security_enabled == Some(false)),
        };
        if off {
            fields["port_security_enabled"] = json!(true);
        }
        if key == keys::nic_port(&machine.name, 0) {
            let role = catalogue.made(all, &keys::role_group(&machine.role))?;
            let wanted = pairs(catalogue, machine, firewall::pod_ranges(role), supplies.vip);
            let new = existing.map_or(wanted.clone(), |port| missing_pairs(port, &wanted));
            if !new.is_empty() {
                let kept = existing.iter().flat_map(|port| port.allowed_address_pairs.clone());
                let all: Vec<_> = kept.chain(new.into_iter().map(pair)).collect();
                fields["allowed_address_pairs"] = json!(all);
            }
        }
        Ok(fields)
    }

    pub(super) async fn protect(&self, supplies: &Supplies, port: &Port) -> Result<()> {
        let fields = self.protection(supplies, self.key_of(port), Some(port))?;
        if fields != json!({}) {
            self.api.update::<Port>(port.id(), fields).await?;
        }
        Ok(())
    }

    /// Gives the `first` port the floating address that the machine should have, or none.
    async fn float(&self, catalogue: &Catalogue, first: &Port) -> Result<Option<IpAddr>> {
        let (owner, key) = (self.job.owner, keys::floating(&self.job.machine.name));
        let Some(access) = floating_access(self.job.machine) else {
            return floating::prune(&self.api, owner, &key, None).await.map(|_| None);
        };
        let (network, subnets) = catalogue.public(access).map_err(failure)?;
        let from = (network.id(), subnets.first().map(|subnet| subnet.id()));
        floating::attach(&self.api, owner, &key, from, first.id()).await.map(Some)
    }

    /// Sees to the floating address, and remembers every MAC and address.
    pub(super) async fn finish_wiring(&self, catalogue: &Catalogue, ports: &[Port]) -> Result<()> {
        let machine = self.job.machine;
        let under = |key: String| ports.iter().find(|port| self.key_of(port) == key);
        let planned = 0..machine.hardware.nics.len();
        let private: Vec<&Port> =
            planned.map_while(|index| under(keys::nic_port(&machine.name, index))).collect();
        let floating = match private.first() {
            Some(first) => self.float(catalogue, first).await?,
            None => None,
        };
        let (mut nics, public) =
            late_values(&private, under(keys::public_port(&machine.name)), floating);
        // A port also gets an address from every SLAAC subnet of its network.
        for ((nic, port), spec) in nics.iter_mut().zip(&private).zip(&machine.hardware.nics) {
            nic.address = port.addresses().find(|address| spec.network.cidr.contains(address));
        }
        let groups = Vec::from_iter(catalogue.named_groups(&machine.hardware).map_err(failure)?);
        self.remember(|footprint| {
            (footprint.nics, footprint.public) = (nics, public);
            footprint.notes.remove(GROUPS);
            footprint
                .notes
                .extend((!groups.is_empty()).then(|| (GROUPS.to_owned(), groups.join(" "))));
        })
        .await
    }
}

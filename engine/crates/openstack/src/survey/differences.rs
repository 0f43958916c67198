//! How a server and its ports differ from what the machine should be.

use std::collections::BTreeSet;
use std::fmt::Display;

use ipnet::IpNet;
use poolwright_model::hardware::{PublicAccess, PublicKind};
use poolwright_model::machine::Machine;
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::state::Footprint;

use super::region::Region;
use crate::api::objects::{Port, Server};
use crate::balancer::Flaw;
use crate::keys;
use crate::machine::tags;
use crate::machine::wiring::{floating_access, missing_pairs, noted_groups, own_groups};
use crate::mark::Owned;
use crate::options::OpenstackKeys;

pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

fn describe(access: &Option<PublicAccess>) -> String {
    listed(access.as_ref().map(|PublicAccess { network, kind, subnet }| {
        let kind = match kind {
            PublicKind::Ipv4 => "ipv4",
            PublicKind::Ipv6 => "ipv6",
            PublicKind::DualStack => "dual-stack",
            PublicKind::Floating => "floating",
        };
        format!("{kind} on {}", subnet.as_ref().unwrap_or(network))
    }))
}

pub struct Comparison<'a> {
    pub region: &'a Region,
    pub server: &'a Server,
    /// A guest sets up its NICs on its first boot, so it keeps the wiring that it was made with.
    pub made: &'a Machine,
    pub wanted: &'a Machine,
    pub footprint: &'a Footprint,
    /// Who may use the load balancer, if the endpoint is one.
    pub allowed: Option<&'a BTreeSet<IpNet>>,
    pub found: Vec<Difference>,
}

impl<'a> Comparison<'a> {
    /// `pairs` are for its first port.
    pub fn run(mut self, pairs: &[IpNet]) -> Vec<Difference> {
        self.server();
        for (index, port) in self.ports().into_iter().enumerate() {
            if port.device_id != self.server.id {
                self.note(
                    &format!("port {}", port.head.name),
                    "detached",
                    "attached",
                    Impact::Live,
                );
            }
            self.protection(port, if index == 0 { pairs } else { &[] });
        }
        self.public();
        self.member();
        self.found
    }

    /// A server that others made keeps what it has, so every edit is for new machines.
    pub fn of_adopted(mut self) -> Vec<Difference> {
        self.instance_type();
        let shown = |machine: &Machine| {
            let (hardware, options) = (&machine.hardware, machine.hardware.openstack());
            [
                ("image", hardware.image.source.name()),
                ("tags", listed(&hardware.tags)),
                ("data-disks", listed(hardware.data_disks.iter().map(|disk| disk.size))),
                ("openstack.open-ports", serde_json::json!(options.open_ports).to_string()),
                ("openstack.security-groups", listed(&options.security_groups)),
            ]
        };
        for ((field, from), (_, to)) in shown(self.made).into_iter().zip(shown(self.wanted)) {
            if from != to {
                self.note(field, from, to, Impact::NewMachinesOnly);
            }
        }
        self.found
    }

    fn note(&mut self, field: &str, from: impl Display, to: impl Display, impact: Impact) {
        let difference = Difference::new(field, from, to, impact);
        if !self.found.contains(&difference) {
            self.found.push(difference);
        }
    }

    /// A cloud withdraws instance types and images, which is no change to machines that have them.
    fn instance_type(&mut self) {
        let (catalogue, hardware) = (&self.region.catalogue, &self.wanted.hardware);
        let server = self.server;
        let written = hardware.openstack().instance_type.as_deref().unwrap_or_default();
        let flavor = catalogue.flavor(hardware).map_or(written, |flavor| &flavor.name);
        if server.flavor.original_name != flavor {
            let from = &server.flavor.original_name;
            self.note("openstack.instance-type", from, flavor, Impact::NewMachinesOnly);
        }
    }

    fn server(&mut self) {
        self.instance_type();
        let (catalogue, hardware) = (&self.region.catalogue, &self.wanted.hardware);
        let server = self.server;
        let (made, options) = (self.made.hardware.openstack(), hardware.openstack());
        let is_on_volume = self.region.storage.at(self.made, 0).is_some();
        if made.boot_volume != options.boot_volume
            && is_on_volume != (options.boot_volume || server.flavor.disk == 0)
        {
            self.note(
                "openstack.boot-volume",
                is_on_volume,
                !is_on_volume,
                Impact::NewMachinesOnly,
            );
        }
        let [from, to] = [self.made, self.wanted].map(|machine| keys::policy(machine).name());
        if from != to {
            self.note("openstack.server-group", from, to, Impact::NewMachinesOnly);
        }
        let image_id = self.region.storage.image_of(self.made.instance, server);
        let is_outdated = match catalogue.image(&hardware.image) {
            Ok(image) => image.is_none_or(|image| image.id != image_id),
            Err(_) => self.made.hardware.image.source != hardware.image.source,
        };
        if is_outdated {
            let to = hardware.image.source.name();
            let old = catalogue.images.iter().find(|image| image.id == image_id);
            let from = old.map(|image| image.name.as_str()).filter(|name| *name != to);
            self.note("image", from.unwrap_or(image_id), to, Impact::NewMachinesOnly);
        }
        let present: BTreeSet<&str> = server.tags.iter().map(String::as_str).collect();
        if present != tags(self.wanted) {
            self.note("tags", listed(present), listed(tags(self.wanted)), Impact::Live);
        }
    }

    /// Notes the ports that are lost, and returns the others.
    fn ports(&mut self) -> Vec<&'a Port> {
        let (region, made) = (self.region, self.made);
        let mut ports = Vec::new();
        for (index, nic) in made.hardware.nics.iter().enumerate() {
            let port = region.port(&keys::nic_port(&made.name, index));
            let address = made.nics.get(index).and_then(|nic| nic.address);
            // By the address alone, so that renaming a network in the cloud replaces nothing.
            let has_address = |port: &&Port| {
                port.addresses()
                    .any(|its| address.map_or(nic.network.cidr.contains(&its), |a| a == its))
            };
            match port.filter(has_address) {
                Some(port) => ports.push(port),
                None => {
                    let from = listed(port.iter().flat_map(|port| port.addresses()));
                    let to = address.map_or(nic.network.cidr.to_string(), |a| a.to_string());
                    self.note(&format!("port on `{}`", nic.name), from, to, Impact::Replace);
                }
            }
        }
        ports.extend(region.port(&keys::public_port(&made.name)));
        ports
    }

    fn protection(&mut self, port: &Port, pairs: &[IpNet]) {
        if port.port_security_enabled == Some(false) {
            self.note("port security", "off", "on", Impact::Live);
        }
        let wanted = keys::security_groups(self.wanted);
        let wanted: BTreeSet<&str> = wanted.iter().map(String::as_str).collect();
        let present = own_groups(&self.region.catalogue, port);
        if present != wanted {
            let short =
                |keys: BTreeSet<&str>| listed(keys.iter().filter_map(|k| k.rsplit('/').next()));
            self.note("security groups", short(present), short(wanted), Impact::Live);
        }
        // A name that leads nowhere is refused before a run.
        if let Ok(named) = self.region.catalogue.named_groups(&self.wanted.hardware) {
            let is_ours = |id: &&str| {
                named.contains(id) || noted_groups(self.footprint).any(|noted| noted == *id)
            };
            let present: BTreeSet<_> =
                port.security_groups.iter().map(String::as_str).filter(is_ours).collect();
            if present != named {
                self.note(
                    "openstack.security-groups",
                    listed(present),
                    listed(named),
                    Impact::Live,
                );
            }
        }
        if !missing_pairs(port, pairs).is_empty() {
            let present = listed(port.allowed_address_pairs.iter().map(|pair| &pair.ip_address));
            self.note("allowed address pairs", present, listed(pairs), Impact::Live);
        }
    }

    /// A balancer that is made anew has no members.
    fn member(&mut self) {
        let Some(allowed) = self.allowed.filter(|_| self.made.is_control_plane()) else { return };
        let kept = self.region.balancer.as_ref().filter(|parts| {
            parts.flaw(allowed) != Some(Flaw::Failed)
                && self
                    .region
                    .port(keys::BALANCER_PORT)
                    .is_some_and(|port| port.id() == parts.balancer.vip_port_id)
        });
        let address = self.footprint.nics.first().and_then(|nic| nic.address);
        if !kept.zip(address).is_some_and(|(parts, address)| parts.serves(address)) {
            self.note("load balancer", "not a member", "a member", Impact::Live);
        }
    }

    fn public(&mut self) {
        const FIELD: &str = "openstack.public";
        let (region, made) = (self.region, self.made);
        let (old, new) =
            (&made.hardware.openstack().public, &self.wanted.hardware.openstack().public);
        let port = region.port(&keys::public_port(&made.name));
        let is_lost = made.hardware.public_network().is_some() && port.is_none();
        let present = if is_lost { &None } else { old };
        if present != new {
            self.note(FIELD, describe(present), describe(new), Impact::NewMachinesOnly);
        }
        let first = region.port(&keys::nic_port(&made.name, 0)).map(Port::id);
        let floating = region.floating_ip(&keys::floating(&made.name));
        if floating_access(made).is_some() && floating.is_none_or(|f| Some(&*f.port_id) != first) {
            self.note(FIELD, "none", describe(old), Impact::Live);
        }
    }
}

//! What a state says of each machine, laid beside what the site says.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;
use poolwright_model::adoption::{Found, Selection};
use poolwright_model::units::Mac;
use poolwright_model::yaml::{items, text};
use poolwright_model::{Failure, Result};

use super::state::{Instance, State};
use super::talos::Applied;
use crate::ui::inline;

/// A machine on the site, with the resource that made it.
pub struct Machine<'a> {
    pub found: Found,
    pub resource: Option<&'a Instance>,
    /// The length of its network's prefix is not known.
    pub is_prefix_guessed: bool,
}

pub struct Witness<'a> {
    /// By the provider's ID.
    machines: BTreeMap<String, &'a Instance>,
    applied: Applied<'a>,
}

fn id_of(instance: &Instance) -> Option<String> {
    let id = text(&instance.attributes["id"]);
    let id = match instance.kind.as_str() {
        _ if !instance.is_managed || instance.attributes["template"] == true => None,
        "proxmox_virtual_environment_vm" | "openstack_compute_instance_v2" => Some(id),
        "proxmox_vm_qemu" => id.rsplit('/').next(),
        _ => None,
    };
    id.filter(|id| !id.is_empty()).map(str::to_lowercase)
}

fn macs(instance: &Instance) -> Vec<Mac> {
    let keys = [("network_device", "mac_address"), ("network", "macaddr"), ("network", "mac")];
    let all = keys
        .iter()
        .flat_map(|(list, key)| items(&instance.attributes[list]).map(move |nic| text(&nic[key])));
    all.filter_map(|mac| mac.parse().ok()).collect()
}

/// What its guest agent last told the provider, for the NIC with this MAC.
fn reported_address(Instance { attributes, .. }: &Instance, mac: Option<Mac>) -> Option<IpAddr> {
    let mut nics = items(&attributes["mac_addresses"]).zip(items(&attributes["ipv4_addresses"]));
    let listed =
        nics.find(|(its, _)| text(its).parse().ok() == mac).map(|(_, addresses)| &addresses[0]);
    text(listed.unwrap_or(&attributes["default_ipv4_address"])).parse().ok()
}

fn template(Instance { attributes, .. }: &Instance) -> Option<String> {
    let by_id = [&attributes["clone"][0]["vm_id"], &attributes["clone_id"]].into_iter();
    let by_id =
        by_id.filter_map(|id| id.as_u64().filter(|id| *id > 0)).map(|id| id.to_string()).next();
    attributes["clone"].as_str().filter(|name| !name.is_empty()).map(str::to_owned).or(by_id)
}

impl<'a> Witness<'a> {
    pub fn new(state: &'a State) -> Self {
        let machines = state.instances.iter().filter_map(|it| Some((id_of(it)?, it))).collect();
        Self { machines, applied: Applied::new(state) }
    }

    pub fn ids(&self) -> Vec<String> {
        self.machines.keys().cloned().collect()
    }

    /// Refuses a machine that is missing, or that is not the one which the state knew.
    pub fn complete(&self, selection: &Selection, found: Vec<Found>) -> Result<Vec<Machine<'a>>> {
        let present: HashSet<_> = found.iter().map(|found| &found.id).collect();
        let missing = match selection {
            Selection::Ids(ids) => {
                ids.iter().find(|id| !present.contains(id)).map(|id| format!("the ID {id}"))
            }
            Selection::Tag(tag) => found.is_empty().then(|| format!("the tag {tag}")),
        };
        if let Some(what) = missing {
            return Err(Failure::not_found(format!("the site shows no machine with {}", inline(&what)))
                .help("check the site and what its credentials may see; --ids chooses among a state's machines"));
        }
        found.into_iter().map(|found| self.machine(found)).collect()
    }

    fn machine(&self, mut found: Found) -> Result<Machine<'a>> {
        let id = &found.id;
        if let Some(mark) = &found.mark {
            return Err(Failure::refused(format!(
                "{id} belongs to the cluster `{}`",
                inline(&mark.owner.cluster)
            ))
            .help("leave it out with --ids, or `engine release` that cluster first"));
        }
        let Some(resource) = self.machines.get(id).copied() else {
            return Ok(Machine { found, resource: None, is_prefix_guessed: false });
        };
        let macs = macs(resource);
        if !macs.is_empty()
            && !found.nics.iter().any(|nic| nic.mac.is_some_and(|mac| macs.contains(&mac)))
        {
            let message = format!(
                "{id} on this site is not {}: it has none of its MACs",
                inline(&resource.address())
            );
            return Err(Failure::refused(message).help("check the site, or refresh the state"));
        }
        found.image = found.image.or(template(resource));
        let mut is_prefix_guessed = false;
        if let Some(nic) =
            found.nics.first_mut().filter(|nic| nic.leased || nic.addresses.is_empty())
        {
            if let Some((address, gateway)) = self.applied.fixed_address(&found.name) {
                (nic.addresses, nic.gateway, nic.leased) = (vec![address], gateway, false);
            } else if nic.addresses.is_empty() {
                let address =
                    reported_address(resource, nic.mac).or(self.applied.node_of(resource));
                nic.addresses.extend(
                    address.and_then(|it| IpNet::new(it, if it.is_ipv4() { 24 } else { 64 }).ok()),
                );
                (nic.leased, is_prefix_guessed) = (true, true);
            }
        }
        Ok(Machine { found, resource: Some(resource), is_prefix_guessed })
    }
}

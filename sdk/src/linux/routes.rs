//! The networks' routes. Proxmox's cloud-init data has no room for them.

use std::net::IpAddr;

use crate::flavour::*;
use crate::ipnet::IpNet;
use serde::Deserialize;

use crate::linux::script;
use crate::linux::script::{FILES, Script};

const ROUTES: Script = script!("routes", FILES);
const NAME: &str = "routes";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Extra {
    units: Vec<String>,
}

/// None for a machine that has no routes, and never had any.
pub(crate) fn unit(machine: &Machine) -> Option<Unit> {
    let mut routes = Vec::new();
    for (position, nic) in machine.nics.iter().enumerate() {
        let late = || Reference::from(Source::Mac(position as u32)).into();
        let mac: Text = nic.mac.as_ref().map_or_else(late, Text::from);
        let listed = nic.routes.iter().map(|route| (route.to.as_str(), route.via.as_deref()));
        for (to, via) in listed.chain(distant_gateway(machine, position)) {
            routes.push((via.is_some(), argv![mac.clone(), to, via.unwrap_or("-")]));
        }
    }
    // A next hop may be reached by a route without one.
    routes.sort_by_key(|(has_next_hop, _)| *has_next_hop);
    let Extra { units } = serde_json::from_str(&machine.extra).unwrap_or_default();
    (!routes.is_empty() || units.iter().any(|unit| unit == NAME)).then(|| {
        let arguments = routes.into_iter().flat_map(|(_, arguments)| arguments).collect();
        unit::converge(NAME, Moment::Prepare, Impact::Live)
            .step(ROUTES.run("Set the routes", arguments))
    })
}

/// The default route, if it is this NIC's and leads outside its subnet. Not every cloud-init sets
/// such a one.
fn distant_gateway(machine: &Machine, position: usize) -> Option<(&str, Option<&str>)> {
    let gateway_of = |nic: &Nic| nic.gateway.as_ref()?.parse::<IpAddr>().ok();
    let nic = machine.nics.get(position).filter(|nic| !nic.dhcp)?;
    let (gateway, subnet) = (gateway_of(nic)?, nic.cidr.as_ref()?.parse::<IpNet>().ok()?);
    let mut earlier = machine.nics[..position].iter().filter_map(gateway_of);
    let is_link_local = matches!(gateway, IpAddr::V6(address) if address.is_unicast_link_local());
    let is_default = earlier.all(|other| other.is_ipv4() != gateway.is_ipv4());
    let everywhere = if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
    (is_default && !is_link_local && !subnet.contains(&gateway))
        .then_some((everywhere, nic.gateway.as_deref()))
}

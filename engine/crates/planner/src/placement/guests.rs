//! Tells plugins which clusters have machines on each host.

use std::collections::{BTreeMap, HashMap};

use poolwright_model::wit::common::Inventory;
use poolwright_model::wit::facts::{self, Guests};
use serde_json::json;

use crate::request::Request;

/// The states know the tenant's own clusters. Marks know where a machine is now, and all the rest.
pub fn add(request: &Request<'_>, inventory: &mut Inventory) {
    let mut machines = HashMap::new();
    let neighbours = request.neighbours.iter().filter(|state| state.cluster.site == request.site);
    for state in neighbours.chain(request.state) {
        for record in state.machines.values() {
            let (machine, found) = (&record.machine, &record.footprint.host);
            let host = if found.is_empty() { &machine.host } else { found };
            machines.insert(machine.instance, (&state.cluster.owner, host, Some(&machine.role)));
        }
    }
    let marked = request.survey.guests();
    for guest in &marked {
        let recorded = machines.get(&guest.mark.instance).and_then(|(_, _, role)| *role);
        let role = guest.role.as_ref().or(recorded);
        machines.insert(guest.mark.instance, (&guest.mark.owner, &guest.host, role));
    }

    let mut by_host = BTreeMap::<&String, Guests>::new();
    for (owner, host, role) in machines.into_values() {
        let guests = by_host.entry(host).or_default();
        let counts = match owner.tenant == request.owner.tenant {
            true => guests.clusters.entry(owner.cluster.clone()).or_default(),
            false => &mut guests.other_tenants,
        };
        *counts.entry(role.map_or("unknown", String::as_str).to_owned()).or_default() += 1;
    }
    for host in &mut inventory.hosts {
        let guests = by_host.remove(&host.name).unwrap_or_default();
        facts::set(&mut host.extra, json!({ "guests": guests }));
    }
}

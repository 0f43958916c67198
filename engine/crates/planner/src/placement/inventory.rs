//! The site as plugins see it.

use std::collections::BTreeMap;

use poolwright_model::Labels;
use poolwright_model::grants::{Grants, allows};
use poolwright_model::wit::common::{Host, Inventory};

use super::guests;
use crate::request::Request;

/// What a plugin may see of the site: the granted part, with the operator's labels.
pub fn visible_inventory(
    inventory: &Inventory,
    grants: &Grants,
    host_labels: &BTreeMap<String, Labels>,
) -> Inventory {
    let mut inventory = inventory.clone();
    inventory.hosts.retain(|host| {
        allows(&grants.hosts, &host.name)
            || host.region.as_ref().is_some_and(|region| allows(&grants.hosts, region))
    });
    inventory.images.retain(|image| allows(&grants.images, image));
    for host in &mut inventory.hosts {
        host.storages.retain(|storage| allows(&grants.storages, &storage.name));
        host.networks.retain(|network| allows(&grants.networks, network));
        add_labels(host, host_labels);
    }
    inventory
}

fn add_labels(host: &mut Host, labels: &BTreeMap<String, Labels>) {
    if let Some(more) = labels.get(&host.name) {
        let merged: Labels = host.labels.drain(..).chain(more.clone()).collect();
        host.labels = merged.into_iter().collect();
    }
}

/// The visible part, with the document's labels and with the clusters on each host.
pub fn for_layout(request: &Request<'_>) -> Inventory {
    let mut inventory =
        visible_inventory(request.survey.inventory(), request.grants, request.host_labels);
    for host in &mut inventory.hosts {
        // The provider's and the site's win over the document's.
        let own = request.cluster.host_labels.get(&host.name).cloned().unwrap_or_default();
        host.labels =
            Labels::from_iter(own.into_iter().chain(host.labels.drain(..))).into_iter().collect();
    }
    guests::add(request, &mut inventory);
    inventory
}

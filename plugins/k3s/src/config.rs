//! k3s's configuration files.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::network::{certificate_names, is_dual_stack, node_addresses};
use poolwright_sdk::linux::outside::support;

use crate::settings::{Registries, Store};
use crate::{DATASTORE_ENDPOINT, Node, REGISTRIES};

/// Not k3s's default path, which stays free for the user's own `files`.
pub(crate) const REGISTRIES_FILE: &str = "/etc/rancher/k3s/poolwright-registries.yaml";

impl Node<'_> {
    /// `config.yaml`, with only the keys of this machine's role.
    pub(crate) fn config(&self) -> Tree {
        let settings = self.settings;
        let mut config = tree!({
            "node-ip": self.node_ip(),
            "node-name": &self.machine.name,
            "private-registry": self.registries().map(|_| REGISTRIES_FILE),
            "token-file": "/etc/rancher/k3s/token",
        });
        config.merge(&settings.node_config);
        if self.is_server() {
            config.merge(tree!({
                "agent-token-file": "/etc/rancher/k3s/agent-token",
                "cluster-cidr": self.cluster.pod_ranges.join(","),
                "cluster-domain": &settings.dns_domain,
                "datastore-endpoint": self.datastore_endpoint(),
                "disable": (!settings.disable.is_empty()).then_some(&settings.disable),
                "service-cidr": self.cluster.service_ranges.join(","),
                "tls-san": certificate_names(self.cluster, &settings.extra_sans),
            }));
            config.merge(&settings.server_config);
        }
        config.merge(&self.pool.node_config);
        config.without_nulls()
    }

    /// What matters only when the machine first starts. Kept out of `config.yaml`, so that a
    /// changed taint restarts nothing.
    pub(crate) fn registration(&self, moment: Moment) -> Tree {
        let etcd = self.settings.datastore == Store::Etcd;
        let founds = moment == Moment::Initialise;
        // Servers that share a database find each other through it.
        let dials = !founds && (etcd || !self.is_server());
        let taints: Vec<String> = self.machine.taints.iter().map(Taint::to_string).collect();
        let registration = tree!({
            "cluster-init": (founds && etcd).then_some(true),
            "node-taint": (!taints.is_empty()).then_some(taints),
            "server": dials.then(|| format!("https://{}", self.cluster.endpoint)),
        });
        registration.without_nulls()
    }

    pub(crate) fn registries(&self) -> Option<Text> {
        let settings = self.settings;
        let open = settings.registries.as_ref().map(registries_file);
        open.or(settings.registries_secret.as_ref().map(|_| secret(REGISTRIES).into()))
    }

    /// With dual stack, k3s takes both addresses or finds both by itself.
    fn node_ip(&self) -> Option<Text> {
        match node_addresses(self.cluster, self.machine) {
            (first, Some(second)) => Some(text![first, ",", second]),
            (first, None) => (!is_dual_stack(self.cluster)).then_some(first),
        }
    }

    fn datastore_endpoint(&self) -> Option<Text> {
        match self.settings.datastore {
            Store::Etcd | Store::Sqlite => None,
            Store::Support => self.support.map(|peer| support::data_source(peer, self.machine)),
            Store::External => Some(secret(DATASTORE_ENDPOINT).with(Transform::Trim).into()),
        }
    }
}

fn registries_file(registries: &Registries) -> Text {
    let mut configs = registries.configs.clone();
    for config in configs.values_mut().filter_map(|config| config.as_object_mut()) {
        config.remove("auth");
    }
    let mut file = tree!({ "configs": configs, "mirrors": &registries.mirrors });
    for (host, username, password) in registries.logins().entries() {
        file.set(&["configs", host, "auth"], tree!({ "username": username, "password": password }));
    }
    file.yaml()
}

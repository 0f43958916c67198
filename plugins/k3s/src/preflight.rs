//! What k3s, or a program inside it, would refuse.

use std::net::IpAddr;

use poolwright_sdk::flavour::*;
use poolwright_sdk::kubernetes::{Flags, Ranges, takes_large_service_ranges};
use poolwright_sdk::linux::check::{Problems, pool_setting, pool_settings, setting};
use poolwright_sdk::linux::network::NODES;
use poolwright_sdk::linux::preflight::{kubelet_problems, node_port_problem};
use serde_json::Value;

use crate::release::Release;
use crate::settings::{Config, K3s, Pool};

/// Keys that hold addresses, with commas between.
const ADDRESSES: [&str; 3] = ["advertise-address", "cluster-dns", "node-external-ip"];

/// One of the places where keys of `config.yaml` are written.
struct Keys<'a> {
    path: String,
    config: &'a Config,
}

impl Keys<'_> {
    /// What k3s passes to its flag for this key: a list's items, or the one value.
    fn values(&self, key: &str) -> Vec<String> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match self.config.get(key) {
            Some(Value::Array(items)) => items.iter().map(text).collect(),
            value => value.map(text).into_iter().collect(),
        }
    }

    /// The `NAME=VALUE` items of a key such as `kubelet-arg`.
    fn flags(&self, key: &str) -> Flags {
        let mut flags = Flags::default();
        for item in self.values(key) {
            let (name, value) = item.split_once('=').unwrap_or((&item, "true"));
            // A final `+` or `-` adds to k3s's own value.
            let name = name.trim_start_matches("--").trim_end_matches(['+', '-']);
            flags.set(name, value, &format!("{}/{key}", self.path));
        }
        flags
    }

    fn check_choice(&self, key: &str, choices: &[&str], problems: &mut Problems) {
        if let Some(value) = self.values(key).pop().filter(|value| !choices.contains(&&**value)) {
            let help = format!("use one of: {}", choices.join(", "));
            problems.add(format!("{}/{key}", self.path), format!("k3s has no {value:?}"), &help);
        }
    }

    fn check_node(&self, minor: u32, problems: &mut Problems) {
        problems.extend(kubelet_problems(minor, &self.flags("kubelet-arg")));
        for key in ADDRESSES {
            let values = self.values(key).join(",");
            let items = values.split(',').map(str::trim).filter(|item| !item.is_empty());
            for item in items.filter(|item| item.parse::<IpAddr>().is_err()) {
                let help = "give an address, with no prefix length or port";
                let message = format!("{item:?} is not an IP address");
                problems.add(format!("{}/{key}", self.path), message, help);
            }
        }
    }
}

impl K3s {
    /// What no server starts with, and what an edit can mend at any time.
    pub(crate) fn preflight(&self, cluster: &Cluster, problems: &mut Problems) {
        let Some(minor) = minor(cluster) else { return };
        let ranges = self.ranges(cluster);
        problems.extend(ranges.service_problems());
        problems.extend(ranges.pod_problems());

        let server = self.server_keys();
        let modes = ["agent", "cluster", "pod", "disabled"];
        server.check_choice("egress-selector-mode", &modes, problems);
        let mut own = Flags::default();
        for range in server.values("service-node-port-range") {
            let path = setting("server-config/service-node-port-range");
            own.set("service-node-port-range", &range, &path);
        }
        problems
            .extend([own, server.flags("kube-apiserver-arg")].iter().flat_map(node_port_problem));

        let pools = cluster.pools.iter().filter(|pool| NODES.contains(&pool.role.as_str()));
        let pools: Vec<(String, Pool)> = pools
            .map(|pool| {
                let own = pool_settings(&pool.name, &pool.settings).unwrap_or_default();
                (pool_setting(&pool.name, "node-config"), own)
            })
            .collect();
        let mut all =
            vec![server, Keys { path: setting("node-config"), config: &self.node_config }];
        all.extend(
            pools.iter().map(|(path, own)| Keys { path: path.clone(), config: &own.node_config }),
        );
        all.iter().for_each(|keys| keys.check_node(minor, problems));

        // Older releases had more backends, and with a file of the user's k3s reads none.
        if minor >= 27 && !all.iter().any(|keys| keys.config.contains_key("flannel-conf")) {
            let backends = ["vxlan", "host-gw", "wireguard-native", "tailscale", "none"];
            self.server_keys().check_choice("flannel-backend", &backends, problems);
        }
    }

    pub(crate) fn limits(&self, cluster: &Cluster) -> Limits {
        self.ranges(cluster).limits()
    }

    fn server_keys(&self) -> Keys<'_> {
        Keys { path: setting("server-config"), config: &self.server_config }
    }

    fn ranges<'a>(&self, cluster: &'a Cluster) -> Ranges<'a> {
        let server = self.server_keys();
        let api_server = server.flags("kube-apiserver-arg");
        let minor = minor(cluster).unwrap_or_default();
        Ranges {
            cluster,
            minor,
            controller_manager: server.flags("kube-controller-manager-arg"),
            flannel: server.values("flannel-backend") != ["none"],
            dns_at_ten: server.values("cluster-dns").is_empty(),
            large_service_ranges: takes_large_service_ranges(minor, &api_server),
        }
    }
}

fn minor(cluster: &Cluster) -> Option<u32> {
    Release::parse(&cluster.version).map(|release| release.minor)
}

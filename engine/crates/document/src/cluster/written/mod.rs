//! The cluster file as it is written. These comments are its reference.

mod addon;
mod pool;

use std::collections::BTreeMap;

use poolwright_model::Labels;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub use self::addon::*;
pub use self::pool::*;
use crate::checker::Plugin;
use crate::provider_keys::NetworkKeys;
use crate::scalars::{Address, Cidr, Sha256};

/// A Kubernetes cluster, for Poolwright to build and maintain.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct ClusterFile {
    /// Lower-case letters, digits and hyphens. By default, machines are named `NAME-POOL-N`.
    #[serde(default)]
    #[schemars(!default)]
    pub name: String,
    /// Refuses `destroy`.
    pub protect: Option<bool>,
    /// How a machine becomes a node: `kubeadm`, `k3s`, `talos` or a plugin.
    #[serde(default)]
    #[schemars(!default)]
    pub flavour: Flavour,
    /// Where machines go: `spread` (the default), `pack` or a plugin.
    pub layout: Option<Plugin>,
    /// What is allowed: `guardrails` or plugins. The site's guards run as well.
    pub guards: Option<Vec<Plugin>>,
    /// Plugins that amend what the flavour does, in this order. The site's come after them.
    #[schemars(length(max = 16))]
    pub extensions: Option<Vec<Plugin>>,
    /// Where the Kubernetes API is reached. Optional with one control plane.
    pub endpoint: Option<Endpoint>,
    /// At most one for each address family. Default: `[10.244.0.0/16]`, or wider for a new cluster of over 256 nodes.
    pub pod_ranges: Option<Vec<Cidr>>,
    /// Of the same families, in the same order. Default: `[10.96.0.0/12]`.
    pub service_ranges: Option<Vec<Cidr>>,
    /// Who may reach SSH and the APIs, where the provider has a firewall.
    pub admin_access: Option<Vec<Cidr>>,
    /// The login on each machine.
    pub ssh: Option<Ssh>,
    /// Values that plugins and `files` may name but never see.
    pub secrets: Option<BTreeMap<String, Secret>>,
    /// Checksummed files that the engine uploads to machines.
    pub artefacts: Option<BTreeMap<String, Artefact>>,
    /// The networks that machines are on.
    #[serde(default)]
    #[schemars(!default)]
    pub networks: BTreeMap<String, Network>,
    /// What differs on particular hosts. A pool's own key wins, then the host's, then `defaults`.
    pub hosts: Option<BTreeMap<String, Host>>,
    /// What every pool inherits. Maps merge, and lists replace.
    #[serde(default)]
    #[schemars(with = "Option<Defaults>", skip_serializing)]
    pub defaults: Value,
    /// Groups of like machines.
    #[serde(default)]
    #[schemars(!default, with = "BTreeMap<String, Pool>")]
    pub pools: BTreeMap<String, Value>,
    /// Manifests and Helm charts that are applied, in order, once the API answers.
    pub addons: Option<Vec<Addon>>,
}

/// How a machine becomes a node.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Flavour {
    #[serde(flatten)]
    pub plugin: Plugin,
    /// An exact version, such as `v1.34.3` or `1.34.3`. Changing it upgrades the cluster.
    pub version: String,
}

/// Exactly one of the first four keys.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Endpoint {
    /// A free address in the control planes' network, which they hold in turn.
    pub vip: Option<Address>,
    /// A pool with the role `balancer` and one machine.
    pub balancer: Option<String>,
    /// `HOST:PORT` of something outside the cluster. The port is 6443 by default.
    pub address: Option<String>,
    /// A free address in the control planes' network, for a load balancer of the cloud's.
    pub load_balancer: Option<Address>,
    /// An external network of the cloud's, on which `vip` or `load-balancer` gets a floating address.
    pub public: Option<String>,
}

/// The login on each machine. The engine makes a key of its own.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Ssh {
    /// Default: `poolwright`.
    pub user: Option<String>,
    /// Default: 22.
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// Public keys that may log in as well, one OpenSSH line each.
    pub authorized_keys: Option<Vec<String>>,
    /// A local file of more such lines.
    pub authorized_keys_file: Option<String>,
}

/// Exactly one of these keys.
#[derive(Deserialize, JsonSchema)]
pub struct Secret {
    /// The environment variable that holds it.
    pub env: Option<String>,
    /// The local file that holds it.
    pub file: Option<String>,
    /// Its name among those that `engine secret set` has stored on a server.
    pub stored: Option<String>,
}

/// A file at either `url` or `path`.
#[derive(Deserialize, JsonSchema)]
pub struct Artefact {
    /// An HTTP or HTTPS URL.
    pub url: Option<String>,
    /// A local file.
    pub path: Option<String>,
    /// Of the file as it is fetched.
    pub sha256: Sha256,
}

/// A network as it really is, not only the part that the cluster uses.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Network {
    /// The whole network. Machines take their prefix length from it.
    pub cidr: Cidr,
    /// The default route. One outside `cidr` also needs a route to it with no `via`.
    pub gateway: Option<Address>,
    /// Proxmox: IPv6 on the same NIC, beside an IPv4 `cidr`.
    pub ipv6: Option<Ipv6>,
    /// DNS servers.
    pub nameservers: Option<Vec<Address>>,
    /// The DNS search domain.
    pub search_domain: Option<String>,
    /// Further routes.
    pub routes: Option<Vec<Route>>,
    /// The NICs' MTU.
    #[schemars(range(min = 576, max = 65520))]
    pub mtu: Option<u16>,
    /// Proxmox: the bridge or SDN VNet.
    pub bridge: Option<String>,
    /// Proxmox: the VLAN tag.
    #[schemars(range(min = 1, max = 4094))]
    pub vlan: Option<u16>,
    #[serde(flatten)]
    pub providers: NetworkKeys,
}

/// The IPv6 side of a network. A pool with no `addresses` in it gets them by SLAAC.
#[derive(Deserialize, JsonSchema)]
pub struct Ipv6 {
    /// The whole network.
    pub cidr: Cidr,
    /// The default route.
    pub gateway: Option<Address>,
}

/// A route of every machine on the network.
#[derive(Deserialize, JsonSchema)]
pub struct Route {
    /// The destination.
    pub to: Cidr,
    /// The next hop. Without it, the destination is on the same link.
    pub via: Option<Address>,
}

/// What differs on one host.
#[derive(Deserialize, JsonSchema)]
pub struct Host {
    /// The bridge of every machine's first NIC on this host.
    pub bridge: Option<String>,
    /// The storage on this host, for pools that name none themselves.
    pub storage: Option<String>,
    /// For `host-selector`; they also reach the nodes on this host.
    pub labels: Option<Labels>,
}

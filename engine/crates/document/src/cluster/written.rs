//! The cluster file as it is written. These comments are its reference.

use std::collections::BTreeMap;

use poolwright_model::Labels;
use poolwright_model::cluster::When;
use poolwright_model::hardware::{Addressing, Bus, Cache};
use poolwright_model::naming::Naming;
use poolwright_model::units::{AddressRange, Mac, Size};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::addons::Addon;
use crate::checker::Plugin;
use crate::provider_keys::{NetworkKeys, PoolKeys};
use crate::scalars::{Address, Cidr, Duration, Mode, NodeTaint, Sha256};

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

/// A group of like machines.
#[derive(Deserialize, JsonSchema)]
pub struct Pool {
    /// `worker` (the default), `control-plane`, or a role of the flavour's, such as `balancer`.
    pub role: Option<String>,
    /// OpenStack, in place of `size`: one pool for each region, named `POOL-REGION` in lower case.
    #[schemars(with = "Option<BTreeMap<String, Region>>")]
    #[expect(dead_code, reason = "read before the defaults are laid under it")]
    pub regions: Option<BTreeMap<String, Value>>,
    #[serde(flatten)]
    pub machines: Region,
}

/// A pool's machines in one region. It inherits from the pool.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Region {
    /// How many machines. Required, unless the pool has `regions`.
    #[schemars(range(max = 50_000))]
    pub size: Option<u32>,
    /// Ordinals that are never used. This is how a named machine is removed.
    #[schemars(inner(range(min = 1)))]
    pub retired: Option<Vec<u32>>,
    /// The VMIDs or server IDs of machines that exist, for `engine adopt`. The Nth is machine N.
    #[schemars(length(max = 50_000))]
    pub adopt: Option<Vec<MachineId>>,
    #[serde(flatten)]
    pub identity: Identity,
    #[serde(flatten)]
    pub inherited: Defaults,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Identity {
    /// The machines' addresses. The network's own, its broadcast, its gateway and the endpoint
    /// are skipped. Without any, addresses are discovered.
    pub addresses: Option<Addresses>,
    /// Machine N gets this MAC plus N - 1.
    pub first_mac: Option<Mac>,
    /// Machine N gets the Nth of these.
    pub macs: Option<Vec<Mac>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum MachineId {
    Vmid(u32),
    Server(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Addresses {
    One(AddressRange),
    Several(Vec<AddressRange>),
}

/// The keys of a pool that can be inherited.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Defaults {
    /// What new machines are called: a list, or a pattern with `{cluster}`, `{pool}` and `{n}`, which
    /// may be written `{n:02}`, `{n-1}` or `{n+10}`. Default: `{cluster}-{pool}-{n}`.
    pub machine_name: Option<Naming>,
    /// Pins the machines to these hosts or zones.
    pub hosts: Option<Vec<String>>,
    /// Uses only hosts with all these labels.
    pub host_selector: Option<Labels>,
    /// For each socket. Default: 2.
    #[schemars(range(min = 1, max = 1024))]
    pub cores: Option<u32>,
    /// Default: 1.
    #[schemars(range(min = 1, max = 16))]
    pub sockets: Option<u32>,
    /// Default: `4GiB`.
    pub memory: Option<Size>,
    /// The root disk, or only its size. Default: `20GiB`.
    pub disk: Option<RootDisk>,
    /// Proxmox: where the root disk goes. Default: the template's storage.
    pub storage: Option<String>,
    /// Further disks.
    pub data_disks: Option<Vec<DataDisk>>,
    /// What the machines boot from. Required.
    pub image: Option<Image>,
    /// The network of the first NIC. Default: the only network.
    pub network: Option<String>,
    /// Default: `static` with `addresses`, and `discovered` without. `reserved` means that a DHCP
    /// server knows each MAC and address.
    pub addressing: Option<Addressing>,
    /// Further NICs.
    #[schemars(length(max = 31))]
    pub nics: Option<Vec<Nic>>,
    /// Tags on the VMs or servers.
    pub tags: Option<Vec<String>>,
    /// Labels on the Kubernetes nodes.
    pub labels: Option<Labels>,
    /// Taints on the Kubernetes nodes.
    pub taints: Option<Vec<NodeTaint>>,
    /// The flavour's settings for this pool.
    pub settings: Option<Map<String, Value>>,
    /// Files to write on each machine.
    pub files: Option<Vec<File>>,
    /// Commands to run as root on each machine.
    pub commands: Option<Vec<Command>>,
    /// How many machines a roll may take away at once. Default: 1.
    #[schemars(range(max = 50_000))]
    pub max_unavailable: Option<u32>,
    /// How many extra machines a roll may add. Default: 0.
    #[schemars(range(max = 1000))]
    pub max_surge: Option<u32>,
    /// How long a drain may take. Default: `10m`.
    pub drain_timeout: Option<Duration>,
    /// How long to wait for a new machine's address, for its first answer, and for cloud-init to
    /// end. Each gets this long. Changing it changes no machine. Default: `15m`.
    pub boot_timeout: Option<Duration>,
    /// Refuses to delete or replace the machines.
    pub protect: Option<bool>,
    #[serde(flatten)]
    pub providers: PoolKeys,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum RootDisk {
    Size(Size),
    Disk(Disk),
}

/// The root disk.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Disk {
    /// It can grow later, but never shrink.
    pub size: Option<Size>,
    /// Default: `scsi`.
    pub bus: Option<Bus>,
    /// The host's cache mode.
    pub cache: Option<Cache>,
    /// Whether Proxmox's backups include it. Default: true.
    pub backup: Option<bool>,
    /// Gives it an I/O thread; not on `sata`. Default: false.
    pub iothread: Option<bool>,
    /// Hands trimmed space back to the storage. Default: true.
    pub discard: Option<bool>,
    /// Shows it to the guest as an SSD; not on `virtio`. Default: false.
    pub ssd: Option<bool>,
}

/// A further disk. Its `size` is required.
#[derive(Deserialize, JsonSchema)]
pub struct DataDisk {
    /// Its place on the bus, from 1. This is its identity, so the list can be reordered.
    #[schemars(range(min = 1))]
    pub slot: u8,
    /// Default: the root disk's storage.
    pub storage: Option<String>,
    #[serde(flatten)]
    pub disk: Disk,
}

/// Exactly one of `template`, `url` and `path`.
#[derive(Deserialize, JsonSchema)]
pub struct Image {
    /// A Proxmox template's name or VMID, or a Glance image's name.
    pub template: Option<Template>,
    /// A disk image or ISO to fetch. It may be compressed with xz, gzip, zstd or bzip2.
    pub url: Option<String>,
    /// The same, from a local file.
    pub path: Option<String>,
    /// Of the file as it is fetched. `url` and `path` need this or `checksums`.
    pub sha256: Option<Sha256>,
    /// The URL or path of a list that has the file's SHA-256 or SHA-512, such as `SHA256SUMS`.
    pub checksums: Option<String>,
    /// Default: `iso` if the name of the unpacked file ends in `.iso`, and otherwise `disk`.
    pub format: Option<ImageFormat>,
    /// Proxmox: the storage that the file is uploaded to.
    pub storage: Option<String>,
    /// OpenStack: the Glance properties of the uploaded image.
    pub properties: Option<Labels>,
    /// The family of its operating system. Default: `talos` with that flavour, and otherwise `debian`,
    /// which includes Ubuntu.
    pub os: Option<String>,
    /// Default: `amd64`.
    #[schemars(extend("enum" = ["amd64", "arm64", null]))]
    pub arch: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Template {
    Name(String),
    Vmid(u32),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ImageFormat {
    Disk,
    Iso,
}

/// A further NIC.
#[derive(Deserialize, JsonSchema)]
pub struct Nic {
    /// A name under `networks`. Default: the only network.
    pub network: Option<String>,
    /// As for the first NIC.
    pub addressing: Option<Addressing>,
    #[serde(flatten)]
    pub identity: Identity,
}

/// A file owned by root, from exactly one of `content`, `source`, `secret` and `artefact`.
#[derive(Deserialize, JsonSchema)]
pub struct File {
    /// An absolute path on the machine.
    pub path: String,
    /// Default: `"0600"` for a secret, and otherwise `"0644"`.
    pub mode: Option<Mode>,
    /// The text itself.
    pub content: Option<String>,
    /// A local text file.
    pub source: Option<String>,
    /// A name under `secrets`.
    pub secret: Option<String>,
    /// A name under `artefacts`.
    pub artefact: Option<String>,
    /// Default: `before-join`.
    pub when: Option<When>,
}

/// A command that runs as root.
#[derive(Deserialize, JsonSchema)]
pub struct Command {
    /// A line for `sh`, or a program and its arguments.
    pub run: CommandLine,
    /// Default: `after-join`.
    pub when: Option<When>,
    /// Default: `10m`.
    pub timeout: Option<Duration>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum CommandLine {
    Line(String),
    Argv(Vec<String>),
}

//! A pool as it is written. These comments are its reference.

use std::collections::BTreeMap;

use poolwright_model::Labels;
use poolwright_model::cluster::When;
use poolwright_model::hardware::{Addressing, Bus, Cache};
use poolwright_model::naming::Naming;
use poolwright_model::units::{AddressRange, Mac, Size};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::provider_keys::PoolKeys;
use crate::scalars::{Duration, Mode, NodeTaint, Sha256};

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

//! What a provider needs to know to make one machine of a pool.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::provider_keys::ProviderKeys;
use crate::units::{AddressRange, Mac, Size};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// Per socket. On OpenStack the instance type decides cores, memory and the root disk.
    pub cores: u32,
    pub sockets: u32,
    pub memory: Size,
    pub image: Image,
    pub root: Disk,
    pub data_disks: Vec<Disk>,
    /// The first NIC carries the cluster's traffic.
    pub nics: Vec<NicSpec>,
    pub tags: Vec<String>,
    /// The options of the root disk and of the providers that the file sets, such as `disk.ssd`. For
    /// any other, a template's value outranks the default.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub stated: BTreeSet<String>,
    /// Each provider's options, under its key.
    #[serde(flatten)]
    pub providers: ProviderKeys,
}

impl Hardware {
    /// The provider's network on which a machine gets one more NIC, after the planned ones.
    /// A provider that has such NICs takes a [`PublicAccess`] as its option `public`.
    pub fn public_network(&self) -> Option<String> {
        let access = self.public_access().filter(|access| access.kind != PublicKind::Floating);
        access.map(|access| access.network)
    }

    pub fn public_access(&self) -> Option<PublicAccess> {
        let mut public = self.providers.iter().filter_map(|(_, options)| options.get("public"));
        public.find_map(|access| Option::<PublicAccess>::deserialize(access).ok()?)
    }
}

/// What a flavour may need a machine to have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Device {
    GuestAgent,
    Uefi,
    Tpm,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub source: ImageSource,
    /// `debian` or `talos`.
    pub os: String,
    /// `amd64` or `arm64`.
    pub arch: String,
    /// The storage that a fetched image is uploaded to, on Proxmox.
    pub storage: Option<String>,
    /// Glance properties of an uploaded image.
    pub properties: crate::Labels,
    /// A published list of checksums. The source's checksum is empty until that has been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksums: Option<Location>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImageSource {
    /// A Proxmox template's name or VMID, or a Glance image's name.
    Template(String),
    /// A qcow2 or raw disk image, which may be compressed.
    Disk(Artefact),
    Iso(Artefact),
}

impl ImageSource {
    /// The template's name, or where the file comes from.
    pub fn name(&self) -> String {
        match self {
            Self::Template(name) => name.clone(),
            Self::Disk(artefact) | Self::Iso(artefact) => artefact.location.to_string(),
        }
    }

    pub fn file(&self) -> Option<&Artefact> {
        match self {
            Self::Template(_) => None,
            Self::Disk(artefact) | Self::Iso(artefact) => Some(artefact),
        }
    }
}

/// A file that is known by its checksum.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Artefact {
    pub location: Location,
    /// Of the bytes as fetched, in lower-case hex: SHA-256, or SHA-512 from a published list.
    #[serde(rename = "sha256")]
    pub checksum: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Location {
    Url(String),
    Path(PathBuf),
}

impl Location {
    /// The last part of its path.
    pub fn file_name(&self) -> String {
        let whole = self.to_string();
        let path = match self {
            Self::Url(_) => whole.split(['?', '#']).next().unwrap_or_default(),
            Self::Path(_) => &whole,
        };
        path.rsplit('/').next().unwrap_or_default().to_owned()
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Url(url) => f.write_str(url),
            Self::Path(path) => path.display().fmt(f),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    pub bus: Bus,
    /// The position on the bus; 0 is the root disk.
    pub slot: u8,
    pub size: Size,
    /// None: the template's storage, or the root disk's.
    pub storage: Option<String>,
    pub cache: Option<Cache>,
    pub backup: bool,
    pub iothread: bool,
    pub discard: bool,
    pub ssd: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Bus {
    #[default]
    Scsi,
    Virtio,
    Sata,
}

impl Bus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Scsi => "scsi",
            Self::Virtio => "virtio",
            Self::Sata => "sata",
        }
    }

    /// How many disks Proxmox allows on it.
    pub fn slots(self) -> u8 {
        match self {
            Self::Scsi => 31,
            Self::Virtio => 16,
            Self::Sata => 6,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Cache {
    None,
    Writethrough,
    Writeback,
    Directsync,
    Unsafe,
}

/// One NIC of every machine in a pool.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NicSpec {
    /// The network's name in the cluster document.
    pub name: String,
    /// That network, with this host's bridge.
    pub network: Network,
    pub addressing: Addressing,
    /// The usable addresses: no network, broadcast, gateway or endpoint address is among them.
    pub addresses: Vec<AddressRange>,
    /// The same in the network's `ipv6`. With none, a router's advertisements decide.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ipv6_addresses: Vec<AddressRange>,
    /// Machine N gets this MAC plus N - 1.
    pub first_mac: Option<Mac>,
    /// Or machine N gets the Nth of these.
    pub macs: Vec<Mac>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Addressing {
    /// The engine gives the machine its address.
    Static,
    /// A DHCP server has a reservation for the declared MAC and address.
    Reserved,
    /// The network picks an address, and the guest agent or the cloud reports it.
    Discovered,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub cidr: IpNet,
    pub gateway: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv6: Option<Ipv6Network>,
    pub nameservers: Vec<IpAddr>,
    pub search_domain: Option<String>,
    pub routes: Vec<Route>,
    pub mtu: Option<u16>,
    /// Proxmox: the bridge or SDN VNet.
    pub bridge: Option<String>,
    pub vlan: Option<u16>,
    #[serde(flatten)]
    pub providers: ProviderKeys,
}

impl Network {
    pub fn cidrs(&self) -> impl Iterator<Item = IpNet> + use<> {
        std::iter::once(self.cidr).chain(self.ipv6.map(|ipv6| ipv6.cidr))
    }
}

/// The IPv6 network on the link of an IPv4 one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ipv6Network {
    pub cidr: IpNet,
    pub gateway: Option<IpAddr>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub to: IpNet,
    /// None: the destination is on the same link.
    pub via: Option<IpAddr>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct PublicAccess {
    /// The name of the external network.
    pub network: String,
    pub kind: PublicKind,
    /// The subnet's name; needed when the network has several of the wanted family.
    pub subnet: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PublicKind {
    /// A second port with an IPv4 address.
    Ipv4,
    /// A second port with an IPv6 address.
    Ipv6,
    /// A second port with both.
    DualStack,
    /// A floating address on the private port.
    Floating,
}

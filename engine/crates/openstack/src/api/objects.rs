//! What the services return, as far as it matters here.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use poolwright_model::Labels;
use poolwright_model::units::{AddressRange, Mac};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Service;

pub trait Object: DeserializeOwned + Send {
    const SERVICE: Service;
    const PATH: &str;
    const LISTING: &str;
    /// The key around one of them, if the service has one.
    const ONE: Option<&str>;
    const MANY: &str;
}

macro_rules! objects {
    ($($type:ident: $service:ident $path:literal $($detail:literal)?, $one:expr, $many:literal;)*) => {
        $(impl Object for $type {
            const SERVICE: Service = Service::$service;
            const PATH: &str = $path;
            const LISTING: &str = concat!($path $(, $detail)?);
            const ONE: Option<&str> = $one;
            const MANY: &str = $many;
        })*
    };
}

objects! {
    Server: Compute "servers" "/detail", Some("server"), "servers";
    Flavor: Compute "flavors" "/detail", Some("flavor"), "flavors";
    Zone: Compute "os-availability-zone", None, "availabilityZoneInfo";
    ServerGroup: Compute "os-server-groups", Some("server_group"), "server_groups";
    Volume: Volume "volumes" "/detail", Some("volume"), "volumes";
    VolumeSnapshot: Volume "snapshots", Some("snapshot"), "snapshots";
    VolumeType: Volume "types", None, "volume_types";
    Balancer: Balancer "lbaas/loadbalancers", Some("loadbalancer"), "loadbalancers";
    Listener: Balancer "lbaas/listeners", Some("listener"), "listeners";
    BalancerPool: Balancer "lbaas/pools", Some("pool"), "pools";
    Monitor: Balancer "lbaas/healthmonitors", Some("healthmonitor"), "healthmonitors";
    Image: Image "images", None, "images";
    Network: Network "networks", Some("network"), "networks";
    Subnet: Network "subnets", Some("subnet"), "subnets";
    Port: Network "ports", Some("port"), "ports";
    Router: Network "routers", Some("router"), "routers";
    FloatingIp: Network "floatingips", Some("floatingip"), "floatingips";
    SecurityGroup: Network "security-groups", Some("security_group"), "security_groups";
    GroupRule: Network "security-group-rules", Some("security_group_rule"), "security_group_rules";
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Server {
    pub id: String,
    pub name: String,
    pub status: Status,
    pub metadata: Labels,
    pub tags: Vec<String>,
    pub flavor: ServerFlavor,
    /// An object with an `id`, or an empty string.
    pub image: Value,
    pub addresses: std::collections::BTreeMap<String, IgnoredAny>,
    pub fault: Fault,
    #[serde(default)]
    pub locked: bool,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    pub zone: String,
    #[serde(rename = "OS-EXT-STS:task_state")]
    pub task: Option<String>,
    #[serde(rename = "OS-EXT-STS:power_state")]
    pub power: u8,
    #[serde(rename = "OS-SRV-USG:launched_at")]
    pub launched_at: Option<String>,
    #[serde(rename = "os-extended-volumes:volumes_attached")]
    pub volumes: Vec<Attached>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Status {
    Active,
    Build,
    Deleted,
    Error,
    Paused,
    Shelved,
    ShelvedOffloaded,
    Shutoff,
    SoftDeleted,
    Suspended,
    /// Rebooting, migrating, or something that a later release added.
    #[default]
    #[serde(other)]
    Other,
}

impl Server {
    pub fn is_running(&self) -> bool {
        const POWERED: u8 = 1;
        match self.status {
            Status::Active | Status::Build | Status::Other => true,
            Status::Error => self.power == POWERED,
            _ => false,
        }
    }

    pub fn is_deleted(&self) -> bool {
        matches!(self.status, Status::Deleted | Status::SoftDeleted)
    }

    pub fn never_booted(&self) -> bool {
        self.status == Status::Error && self.launched_at.is_none()
    }

    /// A listing has no fault for a server that was never scheduled; only the server itself does.
    pub fn hides_its_fault(&self) -> bool {
        self.status == Status::Error && self.fault.message.is_empty()
    }

    pub fn image_id(&self) -> &str {
        self.image["id"].as_str().unwrap_or_default()
    }

    /// Nova's reason for `ERROR`.
    pub fn trouble(&self) -> String {
        match super::tidy(&self.fault.message).as_str() {
            "" => format!("server {} is in ERROR, and Nova gives no reason", self.id),
            reason => format!("server {} is in ERROR: {reason}", self.id),
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct ServerFlavor {
    pub original_name: String,
    pub vcpus: u32,
    /// MiB.
    pub ram: u64,
    /// GiB.
    pub disk: u64,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Fault {
    pub message: String,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Attached {
    pub id: String,
    #[serde(default)]
    pub delete_on_termination: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    pub id: String,
    pub status: String,
    /// GiB.
    pub size: u64,
    pub metadata: Labels,
    pub attachments: Vec<Attachment>,
    pub volume_image_metadata: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Attachment {
    pub attachment_id: String,
    pub server_id: String,
}

impl Volume {
    /// Cinder does not show the attachments of a shelved server.
    pub fn is_attached_to(&self, server: &Server) -> bool {
        self.attachments.iter().any(|attachment| attachment.server_id == server.id)
            || (self.status == "reserved" && server.volumes.iter().any(|it| it.id == self.id))
    }

    pub fn image_id(&self) -> &str {
        self.volume_image_metadata["image_id"].as_str().unwrap_or_default()
    }
}

#[derive(Debug, Deserialize)]
pub struct VolumeSnapshot {
    pub id: String,
    pub volume_id: String,
}

#[derive(Debug, Deserialize)]
pub struct VolumeType {
    pub id: String,
    pub name: String,
}

#[derive(Debug, Deserialize)]
pub struct Balancer {
    #[serde(flatten)]
    pub head: Head,
    pub provisioning_status: String,
    #[serde(default)]
    pub provider: String,
    #[serde(default)]
    pub vip_port_id: String,
    #[serde(default)]
    pub listeners: Vec<Head>,
    #[serde(default)]
    pub pools: Vec<Head>,
}

#[derive(Debug, Deserialize)]
pub struct Listener {
    #[serde(flatten)]
    pub head: Head,
    pub provisioning_status: String,
    #[serde(default)]
    pub allowed_cidrs: BTreeSet<IpNet>,
}

#[derive(Debug, Deserialize)]
pub struct BalancerPool {
    #[serde(flatten)]
    pub head: Head,
    pub provisioning_status: String,
    pub healthmonitor_id: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Monitor {}

#[derive(Debug, Deserialize)]
pub struct Member {
    #[serde(flatten)]
    pub head: Head,
    pub provisioning_status: String,
    pub address: IpAddr,
}

#[derive(Debug, Deserialize)]
pub struct Flavor {
    pub id: String,
    pub name: String,
    pub vcpus: u32,
    /// MiB.
    pub ram: u64,
    /// GiB.
    pub disk: u64,
}

#[derive(Debug, Deserialize)]
pub struct Zone {
    #[serde(rename = "zoneName")]
    pub name: String,
    #[serde(rename = "zoneState")]
    pub state: ZoneState,
}

#[derive(Debug, Deserialize)]
pub struct ZoneState {
    pub available: bool,
}

#[derive(Debug, Deserialize)]
pub struct ServerGroup {
    pub id: String,
    pub name: String,
    pub project_id: String,
    #[serde(default)]
    pub policy: String,
    #[serde(default)]
    pub members: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Image {
    pub id: String,
    pub name: String,
    pub owner: String,
    pub status: String,
    /// GiB.
    pub min_disk: u64,
    /// MiB.
    pub min_ram: u64,
    /// Bytes, if Glance knows.
    pub virtual_size: u64,
    pub poolwright_mark: String,
}

impl Image {
    pub fn is_active(&self) -> bool {
        self.status == "active"
    }
}

/// What every object of Neutron and Octavia has.
#[derive(Debug, Clone, Deserialize)]
pub struct Head {
    pub id: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    pub project_id: String,
}

#[derive(Debug, Deserialize)]
pub struct Network {
    #[serde(flatten)]
    pub head: Head,
    #[serde(default, rename = "router:external")]
    pub external: bool,
    pub mtu: Option<u32>,
    pub port_security_enabled: Option<bool>,
}

#[derive(Debug, Deserialize)]
pub struct Subnet {
    #[serde(flatten)]
    pub head: Head,
    pub network_id: String,
    pub cidr: IpNet,
    #[serde(flatten)]
    pub settings: SubnetSettings,
}

/// The part of a subnet that can change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubnetSettings {
    pub gateway_ip: Option<IpAddr>,
    pub enable_dhcp: bool,
    pub dns_nameservers: Vec<IpAddr>,
    pub host_routes: Vec<HostRoute>,
    pub allocation_pools: Vec<AllocationPool>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostRoute {
    pub destination: IpNet,
    pub nexthop: IpAddr,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AllocationPool {
    pub start: IpAddr,
    pub end: IpAddr,
}

impl AllocationPool {
    pub fn range(&self) -> Option<AddressRange> {
        AddressRange::new(self.start, self.end)
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct Port {
    #[serde(flatten)]
    pub head: Head,
    pub network_id: String,
    #[serde(default)]
    pub mac_address: String,
    #[serde(default)]
    pub device_id: String,
    #[serde(default)]
    pub device_owner: String,
    #[serde(default)]
    pub fixed_ips: Vec<FixedIp>,
    #[serde(default)]
    pub security_groups: Vec<String>,
    #[serde(default)]
    pub allowed_address_pairs: Vec<AddressPair>,
    pub port_security_enabled: Option<bool>,
}

impl Port {
    pub fn mac(&self) -> Option<Mac> {
        self.mac_address.parse().ok()
    }

    pub fn address_in(&self, subnet_id: &str) -> Option<IpAddr> {
        self.fixed_ips.iter().find(|fixed| fixed.subnet_id == subnet_id)?.ip_address
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.fixed_ips.iter().filter_map(|fixed| fixed.ip_address)
    }

    /// What holds it, in words that lead a user to it.
    pub fn holder(&self) -> String {
        let Head { id, name, .. } = &self.head;
        // Octavia's amphora and OVN drivers name a balancer's port after the balancer.
        let balancer = ["octavia-lb-", "ovn-lb-vip-"].iter().find_map(|p| name.strip_prefix(p));
        let device = &self.device_id;
        super::tidy(&match balancer.filter(|rest| !rest.starts_with("vrrp-")) {
            Some(balancer) => format!("load balancer {balancer} (port {id})"),
            None if device.is_empty() => format!("port `{name}` ({id})"),
            None if self.device_owner.starts_with("compute:") => {
                format!("server {device} (port {id})")
            }
            None => format!("{} {device} (port {id})", self.device_owner),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixedIp {
    pub subnet_id: String,
    /// None in a request: Neutron chooses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip_address: Option<IpAddr>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AddressPair {
    /// An address or a CIDR block.
    pub ip_address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac_address: Option<String>,
}

impl AddressPair {
    pub fn block(&self) -> Option<IpNet> {
        let single = || self.ip_address.parse::<IpAddr>().ok().map(IpNet::from);
        self.ip_address.parse().ok().or_else(single)
    }
}

#[derive(Debug, Deserialize)]
pub struct Router {
    #[serde(flatten)]
    pub head: Head,
    pub external_gateway_info: Option<Gateway>,
}

#[derive(Debug, Deserialize)]
pub struct Gateway {
    pub network_id: String,
}

impl Router {
    pub fn leads_to(&self, network_id: &str) -> bool {
        self.external_gateway_info.as_ref().is_some_and(|gateway| gateway.network_id == network_id)
    }
}

#[derive(Debug, Deserialize)]
pub struct FloatingIp {
    #[serde(flatten)]
    pub head: Head,
    pub floating_network_id: String,
    pub floating_ip_address: IpAddr,
    #[serde(default)]
    pub port_id: String,
}

#[derive(Debug, Deserialize)]
pub struct SecurityGroup {
    #[serde(flatten)]
    pub head: Head,
    #[serde(default)]
    pub security_group_rules: Vec<GroupRule>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct GroupRule {
    pub id: String,
    pub direction: String,
    pub ethertype: String,
    pub protocol: Option<String>,
    pub port_range_min: Option<u16>,
    pub port_range_max: Option<u16>,
    pub remote_ip_prefix: Option<String>,
    pub remote_group_id: Option<String>,
    pub remote_address_group_id: Option<String>,
}

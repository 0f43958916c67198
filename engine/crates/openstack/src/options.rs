//! The options of a pool and of a network that only OpenStack has.

use std::sync::LazyLock;

use ipnet::IpNet;
use poolwright_model::grants::Grants;
use poolwright_model::hardware::{Hardware, Network, PublicAccess};
use poolwright_model::units::AddressRange;
use poolwright_provider_kit::Check;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const KEY: &str = "openstack";
pub const GROUP_GRANTS: &str = "security-groups";

/// OpenStack settings of a pool's machines.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct OpenstackOptions {
    /// The name of the Nova flavor.
    pub instance_type: Option<String>,
    /// Public access for each machine. By default there is none.
    pub public: Option<PublicAccess>,
    /// Ports that are open to everyone, such as `443`, `53/udp` and `30000-32767`.
    pub open_ports: Vec<OpenPort>,
    /// Security groups that exist, by name or ID. Machines get them beside the cluster's own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<String>,
    /// Boots from a volume of the size of `disk`. A flavor with no disk always does.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub boot_volume: bool,
    /// The policy of the pool's server group. Default: `anti-affinity` for control planes, and
    /// `soft-anti-affinity` for others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_group: Option<Policy>,
    /// Gives new Nodes the cloud controller's provider IDs, in this form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<ProviderId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub enum OpenPort {
    Tcp(u16),
    Text(String),
}

impl OpenPort {
    /// Its protocol, and its first and last port. None if it is not well formed.
    pub fn read(&self) -> Option<(&'static str, (u16, u16))> {
        let (protocol, first, last) = match self {
            Self::Tcp(port) => ("tcp", *port, *port),
            Self::Text(text) => {
                let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
                let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
                let known = ["tcp", "udp"].into_iter().find(|it| protocol.eq_ignore_ascii_case(it));
                (known?, first.parse().ok()?, last.parse().ok()?)
            }
        };
        (1..=last).contains(&first).then_some((protocol, (first, last)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Policy {
    AntiAffinity,
    SoftAntiAffinity,
    Affinity,
    SoftAffinity,
    None,
}

impl Policy {
    pub fn name(self) -> &'static str {
        match self {
            Self::AntiAffinity => "anti-affinity",
            Self::SoftAntiAffinity => "soft-anti-affinity",
            Self::Affinity => "affinity",
            Self::SoftAffinity => "soft-affinity",
            Self::None => "none",
        }
    }

    pub fn is_hard(self) -> bool {
        matches!(self, Self::AntiAffinity | Self::Affinity)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum ProviderId {
    Plain,
    Regional,
}

/// What Neutron's default policy leaves to a network's owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Permission {
    FixedAddresses,
    AddressPairs,
}

pub fn granted_groups(grants: &Grants) -> &Option<Vec<String>> {
    grants.providers.get(GROUP_GRANTS).unwrap_or(&None)
}

/// OpenStack settings of a network.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct OpenstackNetwork {
    /// The name of an existing network. Without it, the engine makes one. Either way it makes the
    /// subnet, unless the network has one with this CIDR.
    pub network: Option<String>,
    /// Makes a router from the subnet to the external network of this name.
    pub router: Option<String>,
    /// The allocation pool of a subnet that the engine makes.
    pub dhcp_range: Option<AddressRange>,
    /// On a network that another project shares: what the cloud allows this one all the same.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allows: Vec<Permission>,
}

pub trait OpenstackKeys {
    type Options;
    fn openstack(&self) -> &Self::Options;
}

impl OpenstackKeys for Hardware {
    type Options = OpenstackOptions;

    fn openstack(&self) -> &OpenstackOptions {
        static NONE: LazyLock<OpenstackOptions> = LazyLock::new(OpenstackOptions::default);
        self.providers.get(KEY).unwrap_or(&NONE)
    }
}

impl OpenstackKeys for Network {
    type Options = OpenstackNetwork;

    fn openstack(&self) -> &OpenstackNetwork {
        static NONE: LazyLock<OpenstackNetwork> = LazyLock::new(OpenstackNetwork::default);
        self.providers.get(KEY).unwrap_or(&NONE)
    }
}

pub fn keep_birth_options(made: &Hardware, wanted: &mut Hardware) {
    let OpenstackOptions { open_ports, security_groups, provider_id, .. } =
        wanted.openstack().clone();
    let made = made.openstack().clone();
    wanted
        .providers
        .set(KEY, OpenstackOptions { open_ports, security_groups, provider_id, ..made });
}

pub fn check_pool(check: &mut dyn Check, at: &str, grants: &Grants, options: &OpenstackOptions) {
    if let Some(public) = &options.public {
        let at = format!("{at}/public/network");
        check.grant(&at, "network", &grants.networks, &public.network);
    }
    if let Some(index) = options.open_ports.iter().position(|port| port.read().is_none()) {
        let message =
            "write a port from 1 to 65535 or a range, as in `443`, `53/udp` or `30000-32767`";
        check.refuse(format!("{at}/open-ports/{index}"), message);
    }
    for name in &options.security_groups {
        check.grant(
            &format!("{at}/{GROUP_GRANTS}"),
            "security group",
            granted_groups(grants),
            name,
        );
    }
}

pub fn check_network(
    check: &mut dyn Check,
    at: &str,
    cidr: IpNet,
    grants: &Grants,
    options: &OpenstackNetwork,
) {
    if let Some(range) = options.dhcp_range
        && !(cidr.contains(&range.first()) && cidr.contains(&range.last()))
    {
        let message = format!("{range} is not inside the network {cidr}");
        check.refuse(format!("{at}/dhcp-range"), message);
    }
    for (key, name) in [("network", &options.network), ("router", &options.router)] {
        if let Some(name) = name {
            check.grant(&format!("{at}/{key}"), "network", &grants.networks, name);
        }
    }
}

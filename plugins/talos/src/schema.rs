//! What Talos's schema says about its documents.

/// The kinds of document that each minor version added.
const KINDS: &[(u32, &str)] = &[
    (8, "KubeSpanEndpoints TrustedRoots Volume"),
    (10, "Ethernet PCIDriverRebind UserVolume"),
    (11, "ExistingVolume RawVolume SwapVolume Zswap"),
    (
        12,
        "Bond Bridge DHCPv4 DHCPv6 DummyLink HCloudVIP Hostname Layer2VIP LinkAlias Link OOM \
         RegistryAuth RegistryMirror RegistryTLS Resolver StaticHost TimeSync VLAN Wireguard",
    ),
    (13, "BlackholeRoute Environment ExternalVolume KubeSpan RoutingRule TCPProbe VRF"),
    (
        14,
        "BGPInstance CRIBaseRuntimeSpec CRICustomization Container DiscoveryIdentity \
         DiscoveryService EtcFile FilesystemScrub FilesystemTrim HTTPProbe ImageCache KernelModule \
         LVMLogicalVolume LVMVolumeGroup RAIDArray SecurityProfile Sysctl Sysfs UdevRules \
         UnattendedInstall Veth",
    ),
];

/// Keys of the main document, each with a kind that Talos does not take beside it.
pub const CONFLICTS: &[(&str, &str)] = &[
    ("cluster.aggregatorCA", "KubeAggregatorCAConfig"),
    ("cluster.allowSchedulingOnControlPlanes", "KubeNodeConfig"),
    ("cluster.apiServer", "KubeAPIServerConfig"),
    ("cluster.clusterName", "KubeClusterConfig"),
    ("cluster.controlPlane.endpoint", "KubeClusterConfig"),
    ("cluster.controllerManager", "KubeControllerManagerConfig"),
    ("cluster.coreDNS", "KubeCoreDNSConfig"),
    ("cluster.discovery", "DiscoveryServiceConfig"),
    ("cluster.network", "KubeFlannelCNIConfig"),
    ("cluster.network", "KubeNetworkConfig"),
    ("cluster.proxy", "KubeProxyConfig"),
    ("cluster.scheduler", "KubeSchedulerConfig"),
    ("cluster.serviceAccount", "KubeServiceAccountConfig"),
    ("machine.features.hostDNS", "ResolverConfig.hostDNS"),
    ("machine.features.kubePrism", "KubePrismConfig"),
    ("machine.install", "UnattendedInstallConfig"),
    ("machine.kubelet", "KubeletConfig"),
    ("machine.nodeAnnotations", "KubeNodeConfig"),
    ("machine.nodeLabels", "KubeNodeConfig"),
    ("machine.nodeTaints", "KubeNodeConfig"),
];

/// Values that a patch replaces whole. A path starts with its document's kind, if it has one.
const REPLACED: &[&str] = &[
    "cluster.apiServer.auditPolicy",
    "cluster.network.podSubnets",
    "cluster.network.serviceSubnets",
    "BGPInstanceConfig.advertise",
    "BGPInstanceConfig.importRoutes",
    "BGPInstanceConfig.neighbors",
    "CRIBaseRuntimeSpecConfig.overrides",
    "KubeAuditPolicyConfig.configuration",
    "KubeAuthenticationConfig.configuration",
    "KubeCredentialProviderConfig.configuration",
    "KubeStaticPodConfig.pod",
    "NetworkRuleConfig.ingress",
    "NetworkRuleConfig.portSelector.ports",
];

pub fn is_replaced(path: &str, minor: u32) -> bool {
    REPLACED.contains(&path) || (minor >= 14 && path == "ResolverConfig.searchDomains.domains")
}

/// Lists whose items merge when they agree on the first of these keys that the patch gives.
pub const KEYED: &[(&str, &[&str])] = &[
    ("cluster.apiServer.admissionControl", &["name"]),
    ("machine.network.interfaces", &["interface", "deviceSelector"]),
    ("machine.network.interfaces.vlans", &["vlanId"]),
    ("ExtensionServiceConfig.configFiles", &["mountPath"]),
    (VERIFICATION_RULES, &["image"]),
];
/// The one of those whose items are replaced whole.
pub const VERIFICATION_RULES: &str = "ImageVerificationConfig.rules";

/// The first minor version that knows this kind. 0 for the oldest kinds, and for unknown ones.
pub fn first_version(kind: &str) -> u32 {
    let name = kind.strip_suffix("Config").unwrap_or(kind);
    let listed = KINDS.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
    listed.map_or(if kind.starts_with("Kube") { 14 } else { 0 }, |(minor, _)| *minor)
}

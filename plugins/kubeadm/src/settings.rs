//! What users may set, and the checks on it.

use std::collections::BTreeMap;

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::check::{Problems, kubernetes_minor, pool_setting, setting};
use poolwright_sdk::linux::network::{self, NODES};
use poolwright_sdk::linux::proxy::{Proxy, check_url};
use poolwright_sdk::linux::sources::Sources;
use poolwright_sdk::linux::system::{DEFAULT_DNS_DOMAIN, System};
use poolwright_sdk::linux::vip;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::components::Volume;
use crate::registries::Registries;

/// The first release that reads `kubeadm.k8s.io/v1beta4`.
const OLDEST_MINOR: u32 = 31;

/// In bytes. The key travels as one argument of a command.
const LONGEST_KEY: usize = 96 * 1024;

/// The fields of `ClusterConfiguration` that the flavour's steps depend on.
const RESERVED_FIELDS: [&str; 8] = [
    "apiServer",
    "apiVersion",
    "certificatesDir",
    "controlPlaneEndpoint",
    "controllerManager",
    "kind",
    "kubernetesVersion",
    "scheduler",
];

/// Flags by name, without the leading dashes.
pub(crate) type Flags = BTreeMap<String, String>;

/// Kubernetes with kubeadm, containerd and stacked etcd, on Debian and Ubuntu.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Kubeadm {
    /// Where kubeadm, kubelet and kubectl come from.
    pub(crate) install: Install,
    /// With `install: packages`: a mirror of `https://pkgs.k8s.io`.
    pub(crate) package_mirror: Option<String>,
    /// With `install: packages`: the repository's armoured signing key, or its URL.
    package_key: Option<String>,
    /// A release of containerd to run instead of the distribution's.
    pub(crate) containerd: Option<Containerd>,
    /// The pod network.
    pub(crate) cni: Cni,
    /// False when the pod network replaces kube-proxy.
    pub(crate) kube_proxy: bool,
    /// Leaves out the taint that keeps workloads off control planes.
    pub(crate) schedule_on_control_planes: bool,
    /// Further names and addresses for the API server's certificate.
    pub(crate) extra_sans: Vec<String>,
    pub(crate) dns_domain: String,
    /// A mirror of `registry.k8s.io`.
    pub(crate) image_repository: Option<String>,
    pub(crate) images: Images,
    pub(crate) registries: Registries,
    /// Flags by name, without the leading dashes.
    pub(crate) api_server_args: Flags,
    pub(crate) controller_manager_args: Flags,
    pub(crate) scheduler_args: Flags,
    /// Files and folders of the machine that the component sees, at the same paths.
    pub(crate) api_server_volumes: Vec<Volume>,
    pub(crate) controller_manager_volumes: Vec<Volume>,
    pub(crate) scheduler_volumes: Vec<Volume>,
    /// Further fields of kubeadm's `ClusterConfiguration`, such as an adopted cluster's `clusterName`.
    pub(crate) cluster_configuration: Map<String, Value>,
    /// How long the control planes' certificates last, such as `90d`, `12h` or `30m`.
    pub(crate) certificate_lifetime: Option<String>,
    /// A pool's own `kubelet-args` are laid over these.
    pub(crate) kubelet_args: Flags,
    /// Fields of `KubeletConfiguration`. A pool's own `kubelet-config` is laid over these.
    pub(crate) kubelet_config: Map<String, Value>,
    pub(crate) proxy: Option<Proxy>,
    /// Further authorities for every machine to trust, in PEM.
    pub(crate) ca_certificates: Vec<String>,
    /// A mirror of the distribution's archive, such as `https://mirror.example.org/debian`.
    pub(crate) apt_mirror: Option<String>,
    /// A mirror of the distribution's security archive.
    pub(crate) apt_security_mirror: Option<String>,
}

impl Default for Kubeadm {
    fn default() -> Self {
        Self {
            install: Install::Packages,
            package_mirror: None,
            package_key: None,
            containerd: None,
            cni: Cni::Flannel,
            kube_proxy: true,
            schedule_on_control_planes: false,
            extra_sans: Vec::new(),
            dns_domain: DEFAULT_DNS_DOMAIN.into(),
            image_repository: None,
            images: Images::default(),
            registries: Registries::default(),
            api_server_args: Flags::new(),
            controller_manager_args: Flags::new(),
            scheduler_args: Flags::new(),
            api_server_volumes: Vec::new(),
            controller_manager_volumes: Vec::new(),
            scheduler_volumes: Vec::new(),
            cluster_configuration: Map::new(),
            certificate_lifetime: None,
            kubelet_args: Flags::new(),
            kubelet_config: Map::new(),
            proxy: None,
            ca_certificates: Vec::new(),
            apt_mirror: None,
            apt_security_mirror: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Install {
    /// The Kubernetes project's package repository.
    Packages,
    /// The artefacts `kubeadm`, `kubelet` and `kubectl`, which the engine uploads.
    Binaries,
    /// The image has them already.
    Present,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Cni {
    Flannel,
    /// An add-on or the image brings one.
    None,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Containerd {
    /// A name under `artefacts`: a release's archive, which holds `bin/containerd`.
    pub artefact: String,
}

/// The images that do not come from `image-repository`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Images {
    pub flannel: String,
    pub flannel_cni_plugin: String,
    pub kube_vip: String,
}

impl Default for Images {
    fn default() -> Self {
        Self {
            flannel: "ghcr.io/flannel-io/flannel:v0.28.9".into(),
            flannel_cni_plugin: "ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3".into(),
            kube_vip: vip::DEFAULT_IMAGE.into(),
        }
    }
}

/// The settings of a pool of nodes.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Pool {
    pub kubelet_args: Flags,
    pub kubelet_config: Map<String, Value>,
}

impl Kubeadm {
    pub(crate) fn system<'a>(&'a self, cluster: &'a Cluster) -> System<'a> {
        let sources = Sources {
            proxy: self.proxy.as_ref(),
            ca_certificates: &self.ca_certificates,
            apt_mirror: self.apt_mirror.as_deref(),
            apt_security_mirror: self.apt_security_mirror.as_deref(),
        };
        System { cluster, sources, dns_domain: &self.dns_domain }
    }

    /// What kubeadm reads only when it makes the cluster or adds a control plane.
    pub(crate) fn fixed(&self) -> impl Iterator<Item = (String, String)> {
        let values = [
            ("cni", json!(self.cni)),
            ("kube-proxy", json!(self.kube_proxy)),
            ("schedule-on-control-planes", json!(self.schedule_on_control_planes)),
            ("image-repository", json!(self.image_repository)),
            ("cluster-configuration", json!(self.cluster_configuration)),
        ];
        values.into_iter().map(|(name, value)| (name.to_owned(), value.to_string()))
    }

    pub(crate) fn check(&self, cluster: &Cluster) -> Answer<()> {
        let mut problems = Problems::default();
        if kubernetes_minor(&cluster.version).is_none_or(|minor| minor < OLDEST_MINOR) {
            problems.add(
                "/flavour/version",
                format!(
                    "{:?} is not an exact Kubernetes version from v1.{OLDEST_MINOR} on",
                    cluster.version
                ),
                "give all three numbers, such as v1.34.3",
            );
        }
        self.system(cluster).check(&mut problems);
        self.preflight(cluster, &mut problems);
        self.check_repository(&mut problems);
        self.registries.check(cluster, &mut problems);
        if !self.kube_proxy && self.cni == Cni::Flannel {
            let help = "set `cni: none` and add a pod network that replaces kube-proxy";
            problems.add(setting("kube-proxy"), "flannel needs kube-proxy", help);
        }
        let ipv6_first = cluster.pod_ranges.first().is_some_and(|range| network::is_ipv6(range));
        if self.cni == Cni::Flannel && ipv6_first && network::is_dual_stack(cluster) {
            let message = "with dual stack, flannel finds its interface by the node's IPv4 address";
            problems.add("/pod-ranges", message, "put the IPv4 ranges first, or set `cni: none`");
        }
        for (n, name) in self.extra_sans.iter().enumerate() {
            network::check_host(&setting(&format!("extra-sans/{n}")), name, &mut problems);
        }
        if let Some(repository) = &self.image_repository {
            problems.word(setting("image-repository"), repository);
        }
        problems.word(setting("images/kube-vip"), &self.images.kube_vip);
        for component in self.components() {
            check_names(&component.setting("args"), component.flags, &mut problems);
            component.check_volumes(&mut problems);
        }
        self.check_certificate_lifetime(&mut problems);
        for key in
            RESERVED_FIELDS.iter().filter(|key| self.cluster_configuration.contains_key(**key))
        {
            let (path, message) = (
                setting(&format!("cluster-configuration/{key}")),
                format!("`{key}` cannot be set here"),
            );
            problems.add(path, message, "use the flavour's own setting for it");
        }
        check_kubelet(&setting("kubelet-args"), &self.kubelet_args, &mut problems);
        for pool in cluster.pools.iter().filter(|pool| NODES.contains(&pool.role.as_str())) {
            if let Some(Pool { kubelet_args, .. }) = problems.pool_settings(pool) {
                check_kubelet(
                    &pool_setting(&pool.name, "kubelet-args"),
                    &kubelet_args,
                    &mut problems,
                );
            }
        }
        problems.finish()
    }

    /// Without the blanks that pasting leaves at the ends of lines.
    pub(crate) fn package_key(&self) -> Option<String> {
        let key = self.package_key.as_ref()?.trim_start_matches('\u{feff}').trim();
        Some(key.lines().map(str::trim).collect::<Vec<_>>().join("\n"))
    }

    fn check_repository(&self, problems: &mut Problems) {
        let given = [("package-mirror", &self.package_mirror), ("package-key", &self.package_key)];
        for (name, value) in given {
            if value.is_some() && self.install != Install::Packages {
                let help = "remove it, or set `install: packages`";
                problems.add(setting(name), "no package of Kubernetes is installed", help);
            }
        }
        if let Some(url) = &self.package_mirror {
            check_url(&setting("package-mirror"), url, problems);
        }
        let Some(key) = self.package_key() else { return };
        let armoured = key.starts_with("-----BEGIN PGP PUBLIC KEY BLOCK-----\n")
            && key.ends_with("\n-----END PGP PUBLIC KEY BLOCK-----")
            && !key.contains("PRIVATE KEY");
        if key.starts_with("http") {
            check_url(&setting("package-key"), &key, problems);
        } else if !armoured || key.len() > LONGEST_KEY {
            problems.add(
                setting("package-key"),
                format!(
                    "this is neither a URL nor an armoured public key of up to {} KiB",
                    LONGEST_KEY / 1024
                ),
                "give its URL, or what `gpg --armor --export` prints, after `package-key: |`",
            );
        }
    }
}

fn check_names(path: &str, flags: &Flags, problems: &mut Problems) {
    for name in flags.keys() {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if !plain || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let help = "write the name without leading dashes, such as `max-pods: \"50\"`";
            problems.add(path, format!("{name:?} is not the name of a flag"), help);
        }
    }
}

/// systemd splits the kubelet's flags into words.
fn check_kubelet(path: &str, flags: &Flags, problems: &mut Problems) {
    check_names(path, flags, problems);
    for (name, value) in flags.iter().filter(|(_, value)| !value.is_empty()) {
        problems.word(format!("{path}/{name}"), value);
    }
}

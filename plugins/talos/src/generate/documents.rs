//! From Talos 1.14 on, each part has a document of its own.

use poolwright_sdk::flavour::*;

use super::{Generator, KUBEPRISM_PORT, audit_policy, document, pod_security};
use crate::facts::Context;
use crate::network::unless_empty;
use crate::secrets;
use crate::settings::{Cni, FLANNEL_PORT};

pub const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

impl Generator<'_> {
    pub(super) fn own_documents(&self) -> Vec<Tree> {
        let mut all = [self.of_system(), self.of_node()].concat();
        if self.control_plane {
            all.extend([self.of_control_plane(), self.of_workloads()].concat());
        }
        all.into_iter().map(|(kind, keys)| document(kind, keys)).collect()
    }

    fn of_system(&self) -> Vec<(&'static str, Tree)> {
        let disk = match self.disk_size {
            Some(size) => format!("disk.size == {size}u"),
            None => format!("disk.dev_path == {:?}", self.machine.root_disk),
        };
        let identity = tree!({
            "clusterID": self.secrets.word(secrets::CLUSTER_ID),
            "clusterSecret": self.secrets.word(secrets::CLUSTER_SECRET),
        });
        let install = tree!({
            "installer": { "image": self.installer },
            "provisioning": { "diskSelector": { "match": disk }, "wipe": false },
        });
        let data = tree!({ "name": "EPHEMERAL", "mount": { "secure": true }, "encryption": self.encryption() });
        let mut all = vec![
            (
                "DiscoveryServiceConfig",
                tree!({ "name": "default", "endpoint": "https://discovery.talos.dev/" }),
            ),
            ("DiscoveryIdentityConfig", identity),
            ("UnattendedInstallConfig", install),
            (
                "ResolverConfig",
                tree!({ "hostDNS": { "enabled": true, "forwardKubeDNSToHost": true } }),
            ),
            ("VolumeConfig", data),
            ("FilesystemTrimConfig", tree!({ "interval": "168h0m0s" })),
            ("SecurityProfileConfig", tree!({ "workloadIsolation": true })),
        ];
        all.extend(
            self.encryption()
                .map(|it| ("VolumeConfig", tree!({ "name": "STATE", "encryption": it }))),
        );
        all
    }

    fn of_node(&self) -> Vec<(&'static str, Tree)> {
        let Context { settings, cluster, release, .. } = self.context;
        let is_tainted = self.control_plane && !settings.schedule_on_control_planes;
        let taints = is_tainted.then(|| tree!({ CONTROL_PLANE_ROLE: "NoSchedule" }));
        let kubelet = tree!({
            "image": release.kubelet_image(),
            "defaultRuntimeSeccompProfileEnabled": true,
            "config": self.kubelet_settings(),
        });
        let network = tree!({
            "dnsDomain": &settings.dns_domain,
            "podSubnets": &cluster.pod_ranges,
            "serviceSubnets": &cluster.service_ranges,
        });
        let authority = self.secrets.plain_authority(secrets::KUBERNETES_CA, self.control_plane);
        let mut all = vec![
            (
                "KubeClusterConfig",
                tree!({ "clusterName": &cluster.name, "endpoint": self.endpoint() }),
            ),
            (
                "KubeNodeConfig",
                tree!({ "nodeIP": self.node_ip(), "labels": self.labels(), "taints": taints }),
            ),
            ("KubeletConfig", kubelet),
            ("KubeNetworkConfig", network),
            ("KubeAPIServerCAConfig", authority),
        ];
        all.extend(
            settings.kubeprism.then(|| ("KubePrismConfig", tree!({ "port": KUBEPRISM_PORT }))),
        );
        all
    }

    fn of_control_plane(&self) -> Vec<(&'static str, Tree)> {
        let (Context { settings, release, .. }, secrets) = (self.context, self.secrets);
        let open = ["/livez", "/readyz", "/healthz"].map(|path| tree!({ "path": path }));
        let authentication =
            tree!({ "anonymous": { "enabled": true, "conditions": Vec::from(open) }, "jwt": [] });
        let key = tree!({ "name": "key2", "secret": secrets.word(secrets::SECRETBOX_KEY) });
        let encrypted =
            tree!({ "providers": [{ "secretbox": { "keys": [key] } }], "resources": ["secrets"] });
        let issuer =
            tree!({ "privateKey": secrets.service_account_key(), "issuerURL": self.endpoint() });
        let names = unless_empty(settings.extra_sans.clone());
        vec![
            ("KubeAggregatorCAConfig", secrets.plain_authority(secrets::AGGREGATOR_CA, true)),
            ("KubeAdmissionControlConfig", pod_security()),
            ("KubeAuditPolicyConfig", tree!({ "configuration": audit_policy() })),
            ("KubeAuthenticationConfig", tree!({ "configuration": authentication })),
            ("KubeAuthorizerConfig", tree!({ "name": "node", "type": "Node" })),
            ("KubeAuthorizerConfig", tree!({ "name": "rbac", "type": "RBAC" })),
            ("KubeEtcdEncryptionConfig", tree!({ "config": { "resources": [encrypted] } })),
            ("KubeServiceAccountConfig", tree!({ "issuer": issuer })),
            (
                "KubeAPIServerConfig",
                tree!({ "image": release.image("kube-apiserver"), "certExtraSANs": names }),
            ),
            (
                "KubeControllerManagerConfig",
                tree!({ "image": release.image("kube-controller-manager") }),
            ),
            ("KubeSchedulerConfig", tree!({ "image": release.image("kube-scheduler") })),
        ]
    }

    fn of_workloads(&self) -> Vec<(&'static str, Tree)> {
        let Context { settings, release, .. } = self.context;
        let enabled = (!settings.kube_proxy).then_some(false);
        let mut all = vec![
            (
                "KubeProxyConfig",
                tree!({ "image": release.image("kube-proxy"), "enabled": enabled }),
            ),
            ("KubeCoreDNSConfig", tree!({ "enabled": true })),
        ];
        match &settings.cni {
            Cni::Flannel => {
                all.push((
                    "KubeFlannelCNIConfig",
                    tree!({ "backendType": "vxlan", "backendPort": FLANNEL_PORT }),
                ));
            }
            Cni::None => {}
            Cni::Urls(urls) => all.extend((1..).zip(urls).map(|(n, url): (u32, _)| {
                (
                    "KubeExternalManifestConfig",
                    tree!({ "name": format!("custom-cni-{n}"), "url": url }),
                )
            })),
        }
        all.extend(settings.inline_manifests.iter().map(|(name, manifest)| {
            ("KubeInlineManifestConfig", tree!({ "name": name, "manifest": manifest }))
        }));
        all
    }
}

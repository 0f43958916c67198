//! Up to Talos 1.13, the main document sets up nearly everything.

use poolwright_sdk::flavour::*;

use super::{Generator, KUBEPRISM_PORT, audit_policy, pod_security};
use crate::facts::Context;
use crate::network::unless_empty;
use crate::secrets;
use crate::settings::Cni;

impl Generator<'_> {
    pub(super) fn fill_main_document(&self, main: &mut Tree) {
        main.merge(tree!({ "machine": self.machine_section(), "cluster": self.cluster_section() }));
        if self.control_plane {
            main.merge(tree!({ "cluster": self.control_plane_section() }));
        }
    }

    fn machine_section(&self) -> Tree {
        let Context { settings, release, .. } = self.context;
        let before_1_12 = (!release.since(12)).then_some(true);
        tree!({
            "kubelet": {
                "image": release.kubelet_image(),
                "defaultRuntimeSeccompProfileEnabled": true,
                "disableManifestsDirectory": true,
                "nodeIP": self.node_ip(),
                "extraConfig": self.kubelet_settings(),
            },
            "install": {
                "disk": self.disk_size.is_none().then_some(&self.machine.root_disk),
                "diskSelector": self.disk_size.map(|size| tree!({ "size": format!("== {size}") })),
                "image": self.installer,
                "wipe": false,
                "grubUseUKICmdline": release.since(12).then_some(true),
            },
            "features": {
                "rbac": before_1_12,
                "stableHostname": before_1_12,
                "apidCheckExtKeyUsage": before_1_12,
                "kubePrism": { "enabled": settings.kubeprism, "port": KUBEPRISM_PORT },
                "hostDNS": {
                    "enabled": true,
                    "forwardKubeDNSToHost": release.since(8).then_some(true),
                },
            },
            "nodeLabels": self.labels(),
            "systemDiskEncryption": self.encryption().map(|it| tree!({ "state": &it, "ephemeral": &it })),
        })
    }

    fn cluster_section(&self) -> Tree {
        let Context { settings, cluster, release, .. } = self.context;
        let Self { secrets, control_plane, .. } = *self;
        let cni = match &settings.cni {
            Cni::Flannel => Tree::Null,
            Cni::None => tree!({ "name": "none" }),
            Cni::Urls(urls) => tree!({ "name": "custom", "urls": urls }),
        };
        tree!({
            "id": secrets.word(secrets::CLUSTER_ID),
            "secret": secrets.word(secrets::CLUSTER_SECRET),
            "ca": secrets.authority(secrets::KUBERNETES_CA, control_plane),
            "clusterName": (control_plane || release.since(8)).then_some(&cluster.name),
            "controlPlane": { "endpoint": self.endpoint() },
            "network": {
                "cni": cni,
                "dnsDomain": &settings.dns_domain,
                "podSubnets": &cluster.pod_ranges,
                "serviceSubnets": &cluster.service_ranges,
            },
            "discovery": {
                "enabled": true,
                "registries": { "kubernetes": { "disabled": true }, "service": {} },
            },
        })
    }

    fn control_plane_section(&self) -> Tree {
        let (Context { settings, cluster, release, .. }, secrets) = (self.context, self.secrets);
        let endpoint = (!release.since(12)).then_some(&cluster.endpoint.host);
        let names: Vec<_> = endpoint.into_iter().chain(&settings.extra_sans).collect();
        let manifests = (settings.inline_manifests.iter())
            .map(|(name, contents)| tree!({ "name": name, "contents": contents }));
        tree!({
            "secretboxEncryptionSecret": secrets.word(secrets::SECRETBOX_KEY),
            "aggregatorCA": secrets.authority(secrets::AGGREGATOR_CA, true),
            "serviceAccount": { "key": secrets.service_account_key().with(Transform::Base64) },
            "apiServer": {
                "image": release.image("kube-apiserver"),
                "certSANs": unless_empty(names),
                "disablePodSecurityPolicy": (!release.since(12)).then_some(true),
                "admissionControl": [pod_security()],
                "auditPolicy": audit_policy(),
            },
            "controllerManager": { "image": release.image("kube-controller-manager") },
            "scheduler": { "image": release.image("kube-scheduler") },
            "proxy": {
                "image": release.image("kube-proxy"),
                "disabled": (!settings.kube_proxy).then_some(true),
            },
            "inlineManifests": unless_empty(manifests.collect()),
            "allowSchedulingOnControlPlanes": settings.schedule_on_control_planes.then_some(true),
        })
    }
}

//! One machine's configuration: what `talosctl gen config` makes for its version of Talos, with
//! the machine's own facts and the settings filled in.

use std::collections::BTreeMap;

use poolwright_sdk::flavour::*;

use crate::network::{self, unless_empty};
use crate::patch::Patch;
use crate::release::Release;
use crate::secrets::{self, Secrets};
use crate::settings::{Cni, Talos};

/// The keys under `machine` that every supported Talos applies without a reboot.
const APPLIED_AT_ONCE: &[&str] = &[
    "acceptedCAs",
    "ca",
    "certSANs",
    "controlPlane",
    "install",
    "kernel",
    "kubelet",
    "logging",
    "network",
    "nodeAnnotations",
    "nodeLabels",
    "nodeTaints",
    "pods",
    "registries",
    "seccompProfiles",
    "sysctls",
    "sysfs",
    "time",
];
/// The same under `machine.features`.
const FEATURES_APPLIED_AT_ONCE: &[&str] =
    &["hostDNS", "imageCache", "kubePrism", "kubernetesTalosAPIAccess", "nodeAddressSortAlgorithm"];

pub struct Configuration {
    /// The first is the one without a `kind`.
    documents: Vec<Tree>,
    secrets: Secrets,
}

impl Configuration {
    pub fn new(
        settings: &Talos,
        cluster: &Cluster,
        machine: &Machine,
        release: &Release,
        installer: &str,
    ) -> Answer<Self> {
        let control_plane = machine.role == CONTROL_PLANE;
        let secrets = Secrets::of(cluster);
        let facts = Facts { settings, cluster, machine, release, secrets, control_plane };
        let mut main = tree!({
            "version": "v1alpha1",
            "debug": false,
            "persist": true,
            "machine": facts.machine_section(installer)?,
            "cluster": facts.cluster_section(),
        });
        if control_plane {
            main.merge(tree!({ "cluster": facts.control_plane_section() }));
        }
        let hostname = if release.since(12) {
            Some(tree!({
                "apiVersion": "v1alpha1",
                "kind": "HostnameConfig",
                "auto": "off",
                "hostname": &machine.name,
            }))
        } else {
            main.set(&["machine", "network", "hostname"], &machine.name);
            None
        };
        let documents = std::iter::once(main.without_nulls()).chain(hostname).collect();
        Ok(Self { documents, secrets })
    }

    pub fn patch(&mut self, patch: &Patch) -> Answer<()> {
        patch.apply(&mut self.documents).map_err(|problem| vec![problem])
    }

    pub fn text(&self) -> Text {
        Tree::yaml_documents(self.documents.iter().cloned())
    }

    /// The same with a kubelet flag that has no effect, and that nobody sets.
    pub fn with_idle_kubelet_flag(&self) -> Self {
        let mut documents = self.documents.clone();
        documents[0].set(&["machine", "kubelet", "extraArgs", "help"], "false");
        Self { documents, secrets: self.secrets }
    }

    /// Everything but what changes without disturbing a service.
    pub fn needing_restart(&self) -> Tree {
        let mut documents = self.documents.clone();
        for harmless in ["install", "nodeAnnotations", "nodeLabels"] {
            documents[0].set(&["machine", harmless], Tree::Null);
        }
        Tree::List(documents)
    }

    /// The part whose change makes Talos reboot, and etcd's, which it reads only at the start.
    pub fn needing_reboot(&self) -> Tree {
        let mut machine = self.documents[0].get(&["machine"]).cloned().unwrap_or_default();
        APPLIED_AT_ONCE.iter().for_each(|key| machine.set(&[key], Tree::Null));
        FEATURES_APPLIED_AT_ONCE.iter().for_each(|key| machine.set(&["features", key], Tree::Null));
        tree!({ "machine": machine, "etcd": self.documents[0].get(&["cluster", "etcd"]) })
            .without_nulls()
    }

    /// The most that a new value of a supplied secret could cost. No text here shows that change.
    pub fn cost_of_secrets(&self) -> Impact {
        let holds_one = |part: Tree| part.json().references().any(secrets::is_from_patch);
        if holds_one(self.needing_reboot()) {
            Impact::Reboot
        } else if self.secrets == Secrets::Supplied || holds_one(self.needing_restart()) {
            Impact::Restart
        } else {
            Impact::Live
        }
    }
}

struct Facts<'a> {
    settings: &'a Talos,
    cluster: &'a Cluster,
    machine: &'a Machine,
    release: &'a Release<'a>,
    secrets: Secrets,
    control_plane: bool,
}

impl Facts<'_> {
    fn machine_section(&self, installer: &str) -> Answer<Tree> {
        let Self { settings, cluster, machine, release, secrets, control_plane } = *self;
        let before_1_12 = (!release.since(12)).then_some(true);
        let luks = || tree!({ "provider": "luks2", "keys": [{ "nodeID": {}, "slot": 0 }] });
        let encryption = || tree!({ "state": luks(), "ephemeral": luks() });
        Ok(tree!({
            "type": if control_plane { "controlplane" } else { "worker" },
            "token": secrets.word(secrets::TRUSTD_TOKEN),
            "ca": secrets.authority(secrets::TALOS_CA, control_plane),
            "certSANs": &settings.extra_sans,
            "kubelet": self.kubelet(),
            "network": network::section(cluster, machine)?,
            "install": {
                "disk": &machine.root_disk,
                "image": installer,
                "wipe": false,
                "grubUseUKICmdline": release.since(12).then_some(true),
            },
            "features": {
                "rbac": before_1_12,
                "stableHostname": before_1_12,
                "apidCheckExtKeyUsage": before_1_12,
                "diskQuotaSupport": true,
                "kubePrism": { "enabled": settings.kubeprism, "port": 7445 },
                "hostDNS": {
                    "enabled": true,
                    "forwardKubeDNSToHost": release.since(8).then_some(true),
                },
            },
            "nodeLabels": self.labels(),
            "systemDiskEncryption": settings.disk_encryption.then(encryption),
        }))
    }

    /// Taints go to the kubelet because a node may not taint itself once it has registered.
    fn kubelet(&self) -> Tree {
        let taint = |taint: &Taint| tree!({ "key": &taint.key, "value": &taint.value, "effect": taint.effect.to_string() });
        let taints = unless_empty(self.machine.taints.iter().map(taint).collect());
        let subnets = network::node_subnets(self.cluster, self.machine);
        tree!({
            "image": format!("ghcr.io/siderolabs/kubelet:{}", self.release.kubernetes),
            "defaultRuntimeSeccompProfileEnabled": true,
            "disableManifestsDirectory": true,
            "nodeIP": subnets.map(|subnets| tree!({ "validSubnets": subnets })),
            "extraConfig": taints.map(|taints| tree!({ "registerWithTaints": taints })),
        })
    }

    fn labels(&self) -> Option<BTreeMap<String, String>> {
        let mut labels = BTreeMap::new();
        if self.control_plane && self.release.since(8) {
            let key = "node.kubernetes.io/exclude-from-external-load-balancers";
            labels.insert(key.to_owned(), String::new());
        }
        labels.extend(self.machine.labels.iter().filter(|(key, _)| node_may_set(key)).cloned());
        (!labels.is_empty()).then_some(labels)
    }

    fn cluster_section(&self) -> Tree {
        let Self { settings, cluster, release, secrets, control_plane, .. } = *self;
        let cni = match &settings.cni {
            Cni::Flannel => Tree::Null,
            Cni::None => tree!({ "name": "none" }),
            Cni::Urls(urls) => tree!({ "name": "custom", "urls": urls }),
        };
        tree!({
            "id": secrets.word(secrets::CLUSTER_ID),
            "secret": secrets.word(secrets::CLUSTER_SECRET),
            "token": secrets.word(secrets::BOOTSTRAP_TOKEN),
            "ca": secrets.authority(secrets::KUBERNETES_CA, control_plane),
            "clusterName": (control_plane || release.since(8)).then_some(&cluster.name),
            "controlPlane": { "endpoint": format!("https://{}", cluster.endpoint) },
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
        let Self { settings, cluster, machine, release, secrets, .. } = *self;
        let endpoint = (!release.since(12)).then_some(&cluster.endpoint.host);
        let names: Vec<_> = endpoint.into_iter().chain(&settings.extra_sans).collect();
        let manifests = (settings.inline_manifests.iter())
            .map(|(name, contents)| tree!({ "name": name, "contents": contents }));
        tree!({
            "secretboxEncryptionSecret": secrets.word(secrets::SECRETBOX_KEY),
            "aggregatorCA": secrets.authority(secrets::AGGREGATOR_CA, true),
            "serviceAccount": secrets.service_account(),
            "apiServer": {
                "image": release.image("kube-apiserver"),
                "certSANs": unless_empty(names),
                "disablePodSecurityPolicy": (!release.since(12)).then_some(true),
                "admissionControl": [pod_security()],
                "auditPolicy": {
                    "apiVersion": "audit.k8s.io/v1",
                    "kind": "Policy",
                    "rules": [{ "level": "Metadata" }],
                },
            },
            "controllerManager": { "image": release.image("kube-controller-manager") },
            "scheduler": { "image": release.image("kube-scheduler") },
            "proxy": {
                "image": release.image("kube-proxy"),
                "disabled": (!settings.kube_proxy).then_some(true),
            },
            "etcd": {
                "ca": secrets.authority(secrets::ETCD_CA, true),
                "advertisedSubnets": network::cluster_subnet(machine).map(|net| vec![net.to_string()]),
            },
            "inlineManifests": unless_empty(manifests.collect()),
            "allowSchedulingOnControlPlanes": settings.schedule_on_control_planes.then_some(true),
        })
    }
}

fn pod_security() -> Tree {
    tree!({
        "name": "PodSecurity",
        "configuration": {
            "apiVersion": "pod-security.admission.config.k8s.io/v1alpha1",
            "kind": "PodSecurityConfiguration",
            "defaults": {
                "enforce": "baseline",
                "enforce-version": "latest",
                "audit": "restricted",
                "audit-version": "latest",
                "warn": "restricted",
                "warn-version": "latest",
            },
            "exemptions": { "namespaces": ["kube-system"], "runtimeClasses": [], "usernames": [] },
        },
    })
}

/// Kubernetes lets a node set few labels in its own domains. One that it refuses would hold up
/// all that Talos sets, so those are left to the host.
fn node_may_set(label: &str) -> bool {
    let domain = format!(".{}", label.split_once('/').map_or("", |(domain, _)| domain));
    let within = |parents: [&str; 2]| parents.iter().any(|parent| domain.ends_with(parent));
    !within([".kubernetes.io", ".k8s.io"])
        || within([".node.kubernetes.io", ".kubelet.kubernetes.io"])
        || matches!(label, "topology.kubernetes.io/region" | "topology.kubernetes.io/zone")
}

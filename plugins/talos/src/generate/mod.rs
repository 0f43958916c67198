//! What `talosctl gen config` makes for a version of Talos, with a machine's own facts and the
//! settings filled in.

mod documents;
mod main_document;

use std::collections::BTreeMap;

use poolwright_sdk::flavour::*;

use crate::facts::Context;
use crate::network::{self, unless_empty};
use crate::secrets::{self, Secrets};
use crate::settings::Encryption;

const KUBEPRISM_PORT: u16 = 7445;

pub struct Generator<'a> {
    context: &'a Context<'a>,
    machine: &'a Machine,
    installer: &'a str,
    /// The size that tells the install disk, where its name does not.
    disk_size: Option<u64>,
    secrets: Secrets,
    control_plane: bool,
}

/// A document of this kind, with these keys.
pub fn document(kind: &str, mut keys: Tree) -> Tree {
    keys.merge(tree!({ "apiVersion": "v1alpha1", "kind": kind }));
    keys
}

impl<'a> Generator<'a> {
    pub fn new(
        context: &'a Context<'a>,
        machine: &'a Machine,
        installer: &'a str,
        disk_size: Option<u64>,
    ) -> Self {
        let (secrets, control_plane) =
            (Secrets::of(context.cluster), machine.role == CONTROL_PLANE);
        Self { context, machine, installer, disk_size, secrets, control_plane }
    }

    /// The first is the one without a `kind`.
    pub fn documents(&self) -> Answer<Vec<Tree>> {
        let Self { context, machine, secrets, control_plane, .. } = *self;
        let etcd = || {
            let subnets = network::cluster_subnet(machine).map(|net| vec![net.to_string()]);
            tree!({ "ca": secrets.authority(secrets::ETCD_CA, true), "advertisedSubnets": subnets })
        };
        let mut main = tree!({
            "version": "v1alpha1",
            "debug": false,
            "persist": true,
            "machine": {
                "type": if control_plane { "controlplane" } else { "worker" },
                "token": secrets.word(secrets::TRUSTD_TOKEN),
                "ca": secrets.authority(secrets::TALOS_CA, control_plane),
                "certSANs": &context.settings.extra_sans,
                "network": network::section(context.cluster, machine)?,
                "features": { "diskQuotaSupport": true },
            },
            "cluster": {
                "token": secrets.word(secrets::BOOTSTRAP_TOKEN),
                "etcd": control_plane.then(etcd),
            },
        });
        let mut others = Vec::new();
        if context.release.has_documents() {
            others = self.own_documents();
        } else {
            self.fill_main_document(&mut main);
        }
        if context.release.since(12) {
            others.push(document(
                "HostnameConfig",
                tree!({ "auto": "off", "hostname": &machine.name }),
            ));
        } else {
            main.set(&["machine", "network", "hostname"], &machine.name);
        }
        Ok(std::iter::once(main).chain(others).map(Tree::without_nulls).collect())
    }

    fn endpoint(&self) -> String {
        format!("https://{}", self.context.cluster.endpoint)
    }

    fn encryption(&self) -> Option<Tree> {
        let key = match self.context.settings.encryption()? {
            Encryption::NodeId => "nodeID",
            Encryption::Tpm => "tpm",
        };
        Some(tree!({ "provider": "luks2", "keys": [{ key: {}, "slot": 0 }] }))
    }

    /// Taints go to the kubelet because a node may not taint itself once it has registered.
    fn kubelet_settings(&self) -> Option<Tree> {
        let taint = |taint: &Taint| tree!({ "key": &taint.key, "value": &taint.value, "effect": taint.effect.to_string() });
        let taints = unless_empty(self.machine.taints.iter().map(taint).collect());
        taints.map(|taints| tree!({ "registerWithTaints": taints }))
    }

    fn node_ip(&self) -> Option<Tree> {
        let subnets = network::node_subnets(self.context.cluster, self.machine);
        subnets.map(|subnets| tree!({ "validSubnets": subnets }))
    }

    fn labels(&self) -> Option<BTreeMap<String, String>> {
        let release = &self.context.release;
        let own = [
            ("node.kubernetes.io/exclude-from-external-load-balancers", release.since(8)),
            (documents::CONTROL_PLANE_ROLE, release.has_documents()),
        ];
        let own = own.into_iter().filter(|(_, is_set)| *is_set && self.control_plane);
        let mut labels = BTreeMap::from_iter(own.map(|(key, _)| (key.to_owned(), String::new())));
        labels.extend(self.machine.labels.iter().filter(|(key, _)| node_may_set(key)).cloned());
        (!labels.is_empty()).then_some(labels)
    }
}

fn audit_policy() -> Tree {
    tree!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{ "level": "Metadata" }] })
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

#![allow(clippy::unwrap_used)]

#[cfg(target_os = "linux")]
mod apt;
mod behaviour;
#[cfg(target_os = "linux")]
mod containerd;
mod judges;
mod preflight;
mod rendering;
#[cfg(target_os = "linux")]
mod scripts;
#[cfg(target_os = "linux")]
mod sources;

use poolwright_kubeadm::Kubeadm;
use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::testing::{recipe_of, with_vip};
use serde_json::{Value, json};

const VERSION: &str = "v1.34.3";

fn sample(settings: Value) -> Cluster {
    Cluster {
        artefacts: ["kubeadm", "kubelet", "kubelet-amd64", "kubectl", "containerd"]
            .map(String::from)
            .into(),
        supplied_secrets: vec!["office-proxy".into(), "puller".into()],
        ..with_vip(VERSION, settings)
    }
}

fn recipe(cluster: &Cluster, role: &str) -> Recipe {
    recipe_of::<Kubeadm>(cluster, role).unwrap()
}

/// A cluster for each option.
fn options() -> Vec<(&'static str, Cluster)> {
    let mut dual = sample(json!({}));
    dual.pod_ranges.push("fd00:10:244::/56".into());
    dual.service_ranges.push("fd00:10:96::/112".into());
    let mut outside = sample(json!({}));
    outside.endpoint =
        Endpoint { kind: EndpointKind::External, host: "api.example".into(), port: 443 };
    let flags = json!({
        "api-server-args": { "oidc-username-prefix": poolwright_sdk::linux::testing::AWKWARD },
        "controller-manager-args": { "bind-address": "0.0.0.0" },
        "scheduler-args": { "v": "2" },
        "kubelet-args": { "max-pods": "50" },
    });
    let volumes = json!({
        "api-server-volumes": [{ "path": "/etc/audit" }, { "path": "/var/log/audit", "writable": true }],
        "scheduler-volumes": [{ "path": "/etc/scheduler.yaml" }],
    });
    let names = json!({ "extra-sans": ["k8s.example"], "dns-domain": "demo.local" });
    let mirrors = json!({ "package-mirror": "http://mirror.example/", "image-repository": "mirror.example/k8s" });
    let own_network =
        json!({ "cni": "none", "kube-proxy": false, "schedule-on-control-planes": true });
    vec![
        ("install: binaries", sample(json!({ "install": "binaries" }))),
        ("install: present", sample(json!({ "install": "present" }))),
        ("mirrors", sample(mirrors)),
        (
            "proxy",
            sample(
                json!({ "proxy": { "url": "http://proxy.example:3128", "no-proxy": [".corp"] } }),
            ),
        ),
        ("proxy with a login", sample(json!({ "proxy": { "url-secret": "office-proxy" } }))),
        ("flags", sample(flags)),
        ("volumes", sample(volumes)),
        ("short certificates", sample(json!({ "certificate-lifetime": "30d" }))),
        ("kubelet configuration", sample(json!({ "kubelet-config": { "maxPods": 50 } }))),
        ("names", sample(names)),
        ("own network", sample(own_network)),
        ("dual stack", dual),
        ("outside address", outside),
    ]
}

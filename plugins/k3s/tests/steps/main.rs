#![allow(clippy::unwrap_used)]

#[cfg(target_os = "linux")]
mod backup;
mod behaviour;
mod preflight;
mod rendering;
#[cfg(target_os = "linux")]
mod scripts;
mod upgrade;

use poolwright_k3s::K3s;
use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::testing::{AWKWARD, recipe_of, with_every_role, with_vip};
use serde_json::{Value, json};

const VERSION: &str = "v1.34.1+k3s1";

fn sample(settings: Value) -> Cluster {
    Cluster {
        artefacts: vec!["k3s".into()],
        supplied_secrets: vec!["postgres".into(), "logins".into()],
        ..with_vip(VERSION, settings)
    }
}

fn recipe(cluster: &Cluster, role: &str) -> Recipe {
    recipe_of::<K3s>(cluster, role).unwrap()
}

/// A cluster for each option.
fn options() -> Vec<(&'static str, Cluster)> {
    let mut dual = sample(json!({}));
    dual.pod_ranges.push("fd00:10:244::/56".into());
    dual.service_ranges.push("fd00:10:96::/112".into());
    let mut sqlite = sample(json!({ "datastore": "sqlite" }));
    sqlite.pools[0].size = 1;
    let mirrors = json!({ "mirrors": { "docker.io": { "endpoint": ["https://mirror.example"] } } });
    let keys = json!({
        "disable": ["traefik"],
        "extra-sans": ["k8s.example"],
        "server-config": { "flannel-backend": "host-gw" },
        "node-config": { "kubelet-arg": [AWKWARD], "flannel-iface": "ens19" },
    });
    vec![
        ("datastore: sqlite", sqlite),
        (
            "datastore: support, behind a balancer",
            with_every_role(VERSION, json!({ "datastore": "support" })),
        ),
        (
            "datastore: external",
            sample(json!({ "datastore": "external", "datastore-secret": "postgres" })),
        ),
        ("artefact", sample(json!({ "artefact": "k3s" }))),
        (
            "pinned",
            sample(
                json!({ "sha256": { "amd64": "AB".repeat(32) }, "release-mirror": "http://mirror.example/" }),
            ),
        ),
        ("registries", sample(json!({ "registries": mirrors }))),
        ("registries with logins", sample(json!({ "registries-secret": "logins" }))),
        ("proxy", sample(json!({ "proxy": { "url": "http://proxy.example:3128" } }))),
        ("keys", sample(keys)),
        ("dual stack", dual),
    ]
}

#[test]
#[ignore = "needs shellcheck"]
fn every_script_passes_shellcheck() {
    use poolwright_sdk::linux::testing::{scripts, shellcheck};
    let both = |(_, cluster)| [CONTROL_PLANE, WORKER].map(|role| recipe(&cluster, role));
    let recipes: Vec<_> = options().into_iter().flat_map(both).collect();
    let scripts = scripts(&recipes);
    assert!(scripts.len() > 30, "{:?}", scripts.keys());
    assert_eq!(shellcheck(&scripts), "");
}

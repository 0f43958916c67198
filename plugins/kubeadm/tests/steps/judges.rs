//! Real tools judge what the flavour generates.

use std::process::Command;

use poolwright_sdk::linux::testing::{
    feed, resolve, scripts, shellcheck, stdin, steps, with_every_role,
};

use super::*;

#[test]
#[ignore = "needs shellcheck"]
fn every_script_passes_shellcheck() {
    let cluster = with_every_role(VERSION, json!({}));
    let mut recipes: Vec<_> =
        cluster.pools.iter().map(|pool| recipe(&cluster, &pool.role)).collect();
    recipes.extend(options().iter().map(|(_, cluster)| recipe(cluster, CONTROL_PLANE)));
    let scripts = scripts(&recipes);
    assert!(scripts.len() > 45, "{:?}", scripts.keys());
    assert_eq!(shellcheck(&scripts), "");
}

#[test]
#[ignore = "needs kubeadm 1.34"]
fn kubeadm_accepts_every_configuration() {
    let value = |source: &Source| match source {
        Source::Secret(name) if name == "join-token" => "abcdef.0123456789abcdef".into(),
        Source::Secret(name) if name == "ca-hash" => format!("sha256:{}", "ab".repeat(32)),
        Source::Secret(_) => "cd".repeat(32),
        _ => "192.168.0.12".into(),
    };
    let validate = |configuration: &str| {
        feed(
            Command::new("kubeadm").args(["config", "validate", "--config", "/dev/stdin"]),
            configuration,
        )
    };
    let mut configurations = std::collections::BTreeSet::new();
    for (_, cluster) in options() {
        for recipe in [CONTROL_PLANE, WORKER].map(|role| recipe(&cluster, role)) {
            configurations.extend(steps(&recipe).map(|step| resolve(&stdin(step), value)));
        }
    }
    configurations.retain(|text| text.contains("kubeadm.k8s.io"));
    assert!(configurations.len() > 10);
    for configuration in &configurations {
        let output = validate(configuration);
        assert!(
            output.status.success(),
            "{}\n{configuration}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
    let misspelt = configurations.first().unwrap().replace("ttl:", "tttl:");
    assert!(!validate(&misspelt).status.success(), "kubeadm accepts anything");
}

#[test]
#[ignore = "needs kubeadm 1.34"]
fn kubeadm_refuses_what_the_flavour_refuses_and_takes_the_values_next_to_it() {
    for (cluster, place) in preflight::configurations() {
        let settings: Value = serde_json::from_str(&cluster.settings).unwrap();
        let flags = settings["controller-manager-args"].as_object().into_iter().flatten();
        let flags: Value =
            flags.map(|(name, value)| json!({ "name": name, "value": value })).collect();
        // The flavour writes no configuration for what it refuses.
        let init = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "InitConfiguration",
            "localAPIEndpoint": { "advertiseAddress": "192.168.0.11" },
            "nodeRegistration": { "name": "a", "criSocket": "unix:///run/containerd/containerd.sock" },
        });
        let configuration = json!({
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "ClusterConfiguration",
            "kubernetesVersion": VERSION,
            "apiServer": { "certSANs": settings["extra-sans"] },
            "controllerManager": { "extraArgs": flags },
            "imageRepository": settings["image-repository"],
            "networking": {
                "dnsDomain": settings["dns-domain"],
                "podSubnet": cluster.pod_ranges.join(","),
                "serviceSubnet": cluster.service_ranges.join(","),
            },
        });
        let output = feed(
            Command::new("kubeadm").args(["config", "validate", "--config", "/dev/stdin"]),
            &format!("{init}\n---\n{configuration}\n"),
        );
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.success(), place.is_empty(), "{said}\n{configuration}");
        assert_eq!(said.contains("Invalid value"), !place.is_empty(), "{said}\n{configuration}");
    }
}

#[test]
#[ignore = "needs kubelet 1.34"]
fn the_kubelet_refuses_the_flags_that_the_flavour_refuses() {
    for &(name, value, starts) in preflight::KUBELET_FLAGS {
        // It reads its flags first, and then stops at the missing file.
        let arguments = [&format!("--{name}={value}"), "--config=/dev/null/missing"];
        let output = feed(Command::new("kubelet").args(arguments), "");
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(said.contains("failed to load kubelet config file"), starts, "{value}: {said}");
    }
}

//! The step from etcd 3.5 to 3.6.

use poolwright_sdk::{call, testing};

use super::*;

/// The warning, if there is one.
fn advice(from: &str, to: &str, role: &str, settings: Value) -> Option<String> {
    let mut cluster = Cluster { version: to.into(), ..sample(settings) };
    cluster.pools[0].size = 1;
    let mut machine = testing::machine(role, 1);
    machine.installed = vec![declare::version(KUBERNETES, from)];
    let recipe = call::for_machine::<K3s>(&cluster, &machine, &[]).unwrap();
    let extra: Value = serde_json::from_str(&recipe.extra).unwrap();
    extra["warnings"][0].as_str().map(String::from)
}

#[test]
fn etcd_3_6_without_3_5_26_is_warned_of() {
    for (from, to, warns) in [
        ("v1.33.4+k3s1", "v1.34.1+k3s1", true),
        ("v1.33.7+k3s1", "v1.34.3+k3s1", true),
        ("v1.33.7+k3s1", "v1.33.13+k3s1", true),
        ("v1.32.11+k3s1", "v1.33.11+k3s1", true),
        ("v1.32.11+k3s3", "v1.33.11+k3s1", false),
        ("v1.33.4+k3s1", "v1.33.7+k3s3", false),
        ("v1.33.4+k3s1", "v1.33.10+k3s1", false),
        ("v1.33.7+k3s3", "v1.34.1+k3s1", false),
        ("v1.33.13+k3s1", "v1.34.9+k3s1", false),
        ("v1.34.1+k3s1", "v1.34.2+k3s1", false),
    ] {
        let advice = advice(from, to, CONTROL_PLANE, json!({}));
        assert_eq!(advice.is_some(), warns, "{from} to {to}");
        assert!(advice.is_none_or(|advice| advice.contains("v1.33.7+k3s3")));
    }
}

#[test]
fn the_warning_concerns_only_servers_with_etcd() {
    for (role, settings) in [(WORKER, json!({})), (CONTROL_PLANE, json!({ "datastore": "sqlite" }))]
    {
        assert_eq!(advice("v1.33.4+k3s1", "v1.34.1+k3s1", role, settings), None);
    }
}

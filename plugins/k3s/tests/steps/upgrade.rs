//! The step from etcd 3.5 to 3.6.

use poolwright_sdk::{call, testing};

use super::*;

/// What the refusal says to do, if there is one.
fn advice(from: &str, to: &str, role: &str, settings: Value) -> Option<String> {
    let mut cluster = Cluster { version: to.into(), ..sample(settings) };
    cluster.pools[0].size = 1;
    let mut machine = testing::machine(role, 1);
    machine.installed = vec![declare::version(KUBERNETES, from)];
    let problem = call::for_machine::<K3s>(&cluster, &machine, &[]).err()?.remove(0);
    assert_eq!(problem.path, "/flavour/version");
    problem.help
}

#[test]
fn etcd_3_6_is_reached_only_through_3_5_26() {
    for (from, to, is_refused) in [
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
        assert_eq!(advice.is_some(), is_refused, "{from} to {to}");
        assert!(advice.is_none_or(|advice| advice.contains("v1.33.7+k3s3")));
    }
}

#[test]
fn the_rule_concerns_only_servers_with_etcd_and_can_be_waived() {
    for (role, settings) in [
        (WORKER, json!({})),
        (CONTROL_PLANE, json!({ "datastore": "sqlite" })),
        (CONTROL_PLANE, json!({ "skip-etcd-patch": true })),
    ] {
        assert_eq!(advice("v1.33.4+k3s1", "v1.34.1+k3s1", role, settings), None);
    }
}

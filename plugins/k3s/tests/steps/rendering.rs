//! Snapshots of the steps. Scripts appear by name: their text is in `src/sh`.

use poolwright_sdk::call;
use poolwright_sdk::linux::testing::{compact, difference, peers};
use poolwright_sdk::testing::{cluster, render_blueprint};

use super::*;

#[test]
fn server() {
    let cluster = cluster(VERSION, json!({ "disable": ["traefik"] }));
    insta::assert_snapshot!(compact(&recipe(&cluster, CONTROL_PLANE).units));
}

#[test]
fn agent() {
    insta::assert_snapshot!(compact(&recipe(&sample(json!({})), WORKER).units));
}

#[test]
fn each_option() {
    // An upgrade repeats the steps of the unit `k3s`, and kubeadm's snapshot shows kube-vip.
    let server = |mut cluster: Cluster| {
        if cluster.endpoint.kind == EndpointKind::Vip {
            cluster.endpoint.kind = EndpointKind::External;
        }
        let mut recipe = recipe(&cluster, CONTROL_PLANE);
        recipe.units.retain(|unit| unit.name != "upgrade");
        recipe
    };
    let plain = server(sample(json!({})));
    let section = |(name, cluster)| format!("== {name}\n{}", difference(&plain, &server(cluster)));
    insta::assert_snapshot!(options().into_iter().map(section).collect::<String>());
}

#[test]
fn blueprint_with_a_support_machine() {
    let mut cluster = with_every_role(VERSION, json!({ "datastore": "support" }));
    cluster.pools.pop();
    insta::assert_snapshot!(render_blueprint(
        &call::for_cluster::<K3s>(&cluster, &peers(&cluster)).unwrap()
    ));
}

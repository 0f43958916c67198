//! Snapshots of the steps. Scripts appear by name: their text is in `src/sh`.

use poolwright_sdk::call;
use poolwright_sdk::linux::outside::{BALANCER, NFS, SUPPORT};
use poolwright_sdk::linux::testing::{compact, difference, peers, with_every_role};
use poolwright_sdk::testing::render_blueprint;

use super::*;

#[test]
fn control_plane() {
    insta::assert_snapshot!(compact(&recipe(&sample(json!({})), CONTROL_PLANE).units));
}

#[test]
fn worker() {
    insta::assert_snapshot!(compact(&recipe(&sample(json!({})), WORKER).units));
}

#[test]
fn each_option() {
    let plain = recipe(&sample(json!({})), CONTROL_PLANE);
    let section = |(name, cluster): (&str, Cluster)| {
        format!("== {name}\n{}", difference(&plain, &recipe(&cluster, CONTROL_PLANE)))
    };
    insta::assert_snapshot!(options().into_iter().map(section).collect::<String>());
}

#[test]
fn machines_outside_kubernetes() {
    let mut cluster = with_every_role(VERSION, json!({}));
    cluster.pools[2].settings = json!({ "ingress": { "http": 30080, "https": 30443 } }).to_string();
    let recipes = [BALANCER, SUPPORT, NFS].map(|role| compact(&recipe(&cluster, role).units));
    insta::assert_snapshot!(recipes.join("\n"));
}

#[test]
fn blueprint_with_flannel_and_a_storage_class() {
    let cluster = with_every_role(VERSION, json!({}));
    let blueprint = call::for_cluster::<Kubeadm>(&cluster, &peers(&cluster)).unwrap();
    insta::assert_snapshot!(render_blueprint(&blueprint));
}

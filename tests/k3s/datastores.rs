//! Embedded etcd and SQLite.

use poolwright_model::text::sha256;
use serde_json::json;

use crate::cluster::Cluster;
use crate::lab::eventually;
use crate::stand_in::{self, MIRROR, NEXT_VERSION};

fn upload(cluster: &mut Cluster, version: &str) {
    let binary = stand_in::binary(version);
    std::fs::write(cluster.site.path("k3s"), &binary).unwrap();
    cluster.document["artefacts"] = json!({ "k3s": { "path": "./k3s", "sha256": sha256(binary) } });
    cluster.document["flavour"]["version"] = json!(version);
}

#[test]
#[ignore = "needs root and the kube lab"]
fn embedded_etcd_survives_the_loss_and_removal_of_servers() {
    let mut cluster = Cluster::new("k3s-etcd", 3, json!({ "artefact": "k3s" }));
    upload(&mut cluster, &stand_in::version());
    cluster.apply("create");
    cluster.assert_members(&[1, 2, 3]);

    cluster.lose("server-1");
    cluster.apply("rebuild the first server");
    cluster.assert_members(&[1, 2, 3]);

    if cluster.take_starts().is_some() {
        upload(&mut cluster, NEXT_VERSION);
        cluster.apply("upgrade");
        assert_eq!(
            cluster.take_starts().unwrap(),
            ["k-server-1", "k-server-2", "k-server-3", "k-agent-1"]
        );
        cluster.last_snapshot("grep -x '[0-9][0-9]*'");
    }

    cluster.document["pools"]["server"]["retired"] = json!([2]);
    cluster.document["pools"]["server"]["size"] = json!(2);
    cluster.apply("remove the middle server");
    cluster.assert_members(&[1, 3]);
    assert_eq!(cluster.node("server-1", "server-2")["code"], 404);
    assert!(!cluster.sh("front-1", "cat /etc/haproxy/haproxy.cfg").contains("k-server-2"));
}

#[test]
#[ignore = "needs root and the kube lab"]
fn one_server_on_sqlite_comes_back_after_a_power_cut() {
    let mut cluster =
        Cluster::new("k3s-sqlite", 1, json!({ "datastore": "sqlite", "release-mirror": MIRROR }));
    cluster.apply("create");
    cluster.assert_members(&[]);

    cluster.site.stage("cut the power");
    for (machine, service) in [("k-server-1", "k3s"), ("k-agent-1", "k3s-agent")] {
        let lab = &cluster.site.lab;
        lab.power_off(machine);
        lab.power_on(machine);
        let up = format!("systemctl is-active {service} && grep 1 /proc/sys/net/ipv4/ip_forward");
        eventually(&up, 60, || lab.try_sh(machine, &up).status.success().then_some(()));
    }

    if cluster.take_starts().is_some() {
        cluster.document["flavour"]["version"] = json!(NEXT_VERSION);
        cluster.document["flavour"]["settings"]["sha256"] =
            json!(sha256(stand_in::binary(NEXT_VERSION)));
        cluster.apply("upgrade");
        assert_eq!(cluster.last_snapshot("tar -tz"), "db/\ndb/state.db\ntoken\n");
    }
}

//! `engine backup` and `engine restore`, with each datastore.

use std::fs::File;

use serde_json::json;

use crate::cluster::Cluster;
use crate::lab::{eventually, succeed};
use crate::stand_in::MIRROR;

const SECRETS: &str = "namespaces/kube-system/secrets";
const AGENT_PASSWORD: &str = "cat /etc/rancher/node/password";
/// Names a tar archive of Debian 13's `mariadb-client` and what it needs.
const DEBIAN_13: &str = "POOLWRIGHT_DEBIAN_13_CLIENTS";

fn write(cluster: &Cluster, name: &str) {
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name } });
    cluster.api("server-1", &format!("{SECRETS} --json '{secret}'"));
    let is_stored = || cluster.stand_in.world().is_none_or(|world| world.is_stored());
    eventually("the datastore", 20, || is_stored().then_some(()));
}

fn has(cluster: &Cluster, name: &str) -> bool {
    cluster.api("server-1", &format!("{SECRETS}/{name}"))["code"] != 404
}

/// Writes `early` before the backup and `late` after it. Gives the agent's password.
fn back_up(cluster: &Cluster) -> String {
    write(cluster, "early");
    cluster.site.stage("back up");
    for _ in 0..2 {
        cluster.engine(&["backup", "backup"]);
    }
    assert_nothing_is_left(cluster);
    write(cluster, "late");
    cluster.sh("agent-1", AGENT_PASSWORD)
}

#[track_caller]
fn restore(cluster: &Cluster, stage: &str, agent: &str) {
    cluster.site.stage(stage);
    cluster.engine(&["restore", "backup", "--yes"]);
    assert_eq!([has(cluster, "early"), has(cluster, "late")], [true, false]);
    assert_whole(cluster, agent);
    assert_nothing_is_left(cluster);
}

/// All nodes are Ready, and the agent is still the machine that had this password.
#[track_caller]
fn assert_whole(cluster: &Cluster, agent: &str) {
    cluster.assert_settled();
    assert_eq!(cluster.sh("agent-1", AGENT_PASSWORD), agent);
    let nodes = cluster.api("server-1", "nodes")["items"].take();
    let nodes = nodes.as_array().unwrap();
    assert_eq!(json!(nodes.len() - 1), cluster.document["pools"]["server"]["size"]);
    for node in nodes {
        let mut conditions = node["status"]["conditions"].as_array().unwrap().iter();
        assert!(conditions.any(|c| c["type"] == "Ready" && c["status"] == "True"), "{node}");
    }
}

#[track_caller]
fn assert_nothing_is_left(cluster: &Cluster) {
    let find = "find /var/lib/poolwright /var/lib/rancher/k3s/server /run -name 'poolwright-backup*' \
                -o -name 'k3s-snapshot*' -o -name sqlite-copy -o -name 'etcd-old-*'; true";
    for machine in cluster.site.lab.machines() {
        assert_eq!(cluster.site.lab.sh(&machine, find), "", "{machine}");
    }
}

#[test]
#[ignore = "needs root and the kube lab"]
fn etcd_is_restored_onto_its_servers_and_onto_new_ones_with_no_state() {
    let cluster = Cluster::new("k3s-restore-etcd", 3, json!({ "release-mirror": MIRROR }));
    cluster.apply("create");
    let agent = back_up(&cluster);

    restore(&cluster, "restore in place", &agent);
    cluster.assert_members(&[1, 2, 3]);

    write(&cluster, "late");
    for server in ["server-1", "server-2", "server-3"] {
        cluster.lose(server);
    }
    for folder in [".poolwright", "config"] {
        std::fs::remove_dir_all(cluster.site.path(folder)).unwrap();
    }
    restore(&cluster, "restore with no servers, state or key", &agent);
    cluster.assert_members(&[1, 2, 3]);
}

#[test]
#[ignore = "needs root and the kube lab"]
fn sqlite_is_restored_onto_its_server_and_onto_a_new_one() {
    let settings = json!({ "datastore": "sqlite", "release-mirror": MIRROR });
    let cluster = Cluster::new("k3s-restore-sqlite", 1, settings);
    cluster.apply("create");
    let agent = back_up(&cluster);

    restore(&cluster, "restore in place", &agent);

    write(&cluster, "late");
    cluster.lose("server-1");
    let refusal = cluster.try_apply("run with the data gone", 1);
    assert!(refusal.contains("engine restore"), "{refusal}");
    restore(&cluster, "restore onto a new server", &agent);
}

#[test]
#[ignore = "needs root, the kube lab and Debian 13's MariaDB clients"]
fn the_database_is_restored_by_debian_13_clients_and_outlives_its_servers() {
    let settings = json!({ "datastore": "support", "release-mirror": MIRROR });
    let mut cluster = Cluster::new("k3s-restore-support", 2, settings);
    cluster.add_database();
    cluster.apply("create");
    for server in ["server-1", "server-2"] {
        use_debian_13_clients(&cluster, server);
    }
    let agent = back_up(&cluster);

    restore(&cluster, "restore in place", &agent);

    write(&cluster, "kept");
    for server in ["server-1", "server-2"] {
        cluster.lose(server);
    }
    cluster.apply("rebuild the servers around the database");
    assert!(has(&cluster, "kept"));
    assert_whole(&cluster, &agent);

    restore(&cluster, "load Debian 13's dump with Debian 12's client", &agent);
    assert!(!has(&cluster, "kept"));
}

fn use_debian_13_clients(cluster: &Cluster, server: &str) {
    let archive = std::env::var_os(DEBIAN_13).expect("tests/ci/flavours sets the variable");
    let unpack = r#"mkdir /opt/13 && tar -xC /opt/13 && for program in mariadb mariadb-dump; do
        lib=/opt/13/usr/lib/x86_64-linux-gnu
        printf '#!/bin/sh\nexec %s --library-path %s %s "$@"\n' \
            $lib/ld-linux-x86-64.so.2 $lib /opt/13/usr/bin/$program |
            install /dev/stdin /usr/local/bin/$program
    done"#;
    let mut console = cluster.site.lab.command("console");
    console.args([&format!("k-{server}"), "bash", "-c", unpack]);
    succeed(console.stdin(File::open(archive).unwrap()));
    let plain =
        "/usr/local/bin/mariadb-dump -h 10.77.0.30 -u kubernetes -pany kubernetes 2>&1; true";
    let said = cluster.sh(server, plain);
    assert!(said.contains("SSL is required, but the server does not support it"), "{said}");
}

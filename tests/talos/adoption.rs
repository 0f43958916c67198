//! Taking over machines whose configurations the engine did not write.

use serde_json::json;

use crate::fixture::{CONTROL_1, Fixture, WORKER_1};
use crate::simulator::Event::*;

/// With settings that the imported file lacks. The user has only its `talosconfig`.
fn released(version: &str) -> Fixture {
    let mut cluster = Fixture::new(version, 3, 1);
    let settings = &mut cluster.document["flavour"]["settings"];
    settings["patches"] = json!([{ "machine": { "sysctls": { "vm.max_map_count": "262144" } } }]);
    settings["kubeprism"] = json!(false);
    cluster.document["pod-ranges"] = json!(["10.200.0.0/16"]);
    cluster.apply();
    cluster.project.write("talosconfig", cluster.engine("talosconfig").stdout);
    cluster.engine("release --yes");
    cluster.talos.world().events.clear();

    let kubernetes = cluster.document["flavour"]["settings"]["kubernetes"].as_str().unwrap();
    let flags =
        format!("--flavour talos --flavour-version {version} --kubernetes-version {kubernetes}");
    let file = cluster.engine(&format!("import --ids 100,101,102,103 --name demo {flags}")).stdout;
    cluster.document = serde_saphyr::from_str(&file).unwrap();
    cluster
}

#[test]
fn a_cluster_is_adopted_with_its_talosconfig_and_its_configurations_are_only_edited() {
    for version in ["v1.11.5", "v1.14.0"] {
        let mut cluster = released(version);
        let configured = cluster.configuration(WORKER_1).text;
        let adopt =
            |cluster: &Fixture| cluster.spawn("adopt --talosconfig talosconfig --yes").wait();
        cluster.spawn("adopt --yes").wait().refused(&["--talosconfig"]);
        let vip = format!("{}.10", cluster.talos.network);
        adopt(&cluster).refused(&[
            "write `pod-ranges: [10.200.0.0/16]`",
            &format!("`{vip}:6443` in the cluster"),
        ]);
        cluster.document["pod-ranges"] = json!(["10.200.0.0/16"]);
        cluster.document["endpoint"] = json!({ "vip": vip });
        adopt(&cluster).refused(&["write `kubeprism: false`"]);
        cluster.document["flavour"]["settings"]["kubeprism"] = json!(false);
        let patch = json!({ "machine": { "sysctls": { "vm.max_map_count": "262144" } } });
        let refusal = adopt(&cluster).refused(&[&format!("add `patches: [{patch}]`")]);
        assert!(!refusal.stderr.contains(cluster.bundle["trustdinfo"]["token"].as_str().unwrap()));
        assert_eq!(cluster.talos.world().events, []);

        cluster.document["flavour"]["settings"]["patches"] = json!([patch]);
        adopt(&cluster).success();
        cluster.assert_settled();
        assert!(cluster.talos.world().events.iter().all(|(_, event)| *event == Snapshot));
        assert_eq!(cluster.configuration(WORKER_1).text, configured);

        cluster.document["pools"]["control"]["image"] = json!({ "template": "debian-12" });
        cluster.engine(&format!("replace {CONTROL_1} --yes"));
        let [new, old] = [CONTROL_1, "demo-control-2"].map(|name| cluster.configuration(name));
        for secret in [
            "/machine/ca",
            "/machine/token",
            "/cluster/id",
            "/cluster/etcd/ca",
            "/cluster/serviceAccount",
        ] {
            assert_eq!(new.at(secret), old.at(secret), "{secret}");
        }
        let boots = |cluster: &Fixture| {
            Vec::from_iter(cluster.talos.world().machines.values().map(|it| it.boot))
        };
        let before = boots(&cluster);
        cluster.engine("renew --yes");
        let kubernetes = &mut cluster.document["flavour"]["settings"]["kubernetes"];
        let next = kubernetes.as_str().unwrap().replace(".5", ".6");
        *kubernetes = json!(next);
        cluster.apply();
        cluster.assert_settled();
        assert_eq!(
            (cluster.configuration(WORKER_1).kubernetes(), boots(&cluster)),
            (&*next, before)
        );
        assert_eq!(
            cluster.configuration(WORKER_1).at("/machine/sysctls/vm.max_map_count"),
            "262144"
        );
    }
}

#[test]
fn supplied_secrets_must_be_the_clusters_own_and_talos_itself_is_upgraded() {
    let mut cluster = Fixture::new("v1.11.5", 3, 1);
    cluster.apply();
    cluster.engine("release --yes");
    cluster.document["pools"]["control"]["adopt"] = json!([100, 101, 102]);
    cluster.document["pools"]["workers"]["adopt"] = json!([103]);
    let mut other = cluster.bundle.clone();
    other["trustdinfo"]["token"] = json!("zzzzzz.0000000000000000");
    cluster.project.write("secrets.yaml", other.to_string());
    cluster.spawn("adopt --yes").wait().refused(&["`secrets.talos` has another trustd-token"]);
    cluster.project.write("secrets.yaml", cluster.bundle.to_string());
    cluster.engine("adopt --yes");
    cluster.set_version("v1.12.6");
    cluster.apply();
    cluster.assert_settled();
    assert!(cluster.talos.world().machines.values().all(|it| it.version == "v1.12.6"));
}

#[test]
fn generated_secrets_that_were_lost_with_the_state_are_read_back() {
    let mut cluster = Fixture::new("v1.12.6", 1, 1);
    cluster.generate_secrets();
    cluster.apply();
    cluster.project.write("talosconfig", cluster.engine("talosconfig").stdout);
    for folder in [".poolwright", "config"] {
        std::fs::remove_dir_all(cluster.project.path(folder)).unwrap();
    }
    let configured = [CONTROL_1, WORKER_1].map(|name| cluster.configuration(name).text);
    cluster.engine("adopt --talosconfig talosconfig --yes");
    cluster.apply();
    cluster.assert_settled();
    assert_eq!([CONTROL_1, WORKER_1].map(|name| cluster.configuration(name).text), configured);
}

//! Building a cluster.

use serde_json::json;

use crate::fixture::{CONTROL_1, Fixture};
use crate::simulator::{Event, Pause, pki};

#[test]
fn three_control_planes_and_five_workers_come_up_from_an_iso_with_one_bootstrap() {
    let mut cluster = Fixture::new("v1.12.6", 3, 5);
    cluster.boot_from_iso();
    cluster.generate_secrets();
    let printed = cluster.apply().to_string();

    assert_eq!(cluster.who(Event::Bootstrapped), [CONTROL_1]);
    assert_eq!(cluster.who(Event::BootstrapRefused), [""; 0]);
    assert_eq!(cluster.members(), [CONTROL_1, "demo-control-2", "demo-control-3"]);
    assert_eq!(cluster.talos.world().nodes.len(), 8);
    for vm in cluster.site.vms() {
        assert!(!vm.config.values().any(|value| value.contains(":iso/")), "{:?}", vm.config);
    }
    cluster.assert_settled();

    let (control_plane, worker) =
        (cluster.configuration(CONTROL_1), cluster.configuration("demo-workers-5"));
    let keys = [
        ("/machine/ca/key", "ED25519 PRIVATE KEY"),
        ("/cluster/ca/key", "EC PRIVATE KEY"),
        ("/cluster/aggregatorCA/key", "EC PRIVATE KEY"),
        ("/cluster/etcd/ca/key", "EC PRIVATE KEY"),
        ("/cluster/serviceAccount/key", "RSA PRIVATE KEY"),
    ];
    for (pointer, label) in keys {
        let key = control_plane.at(pointer);
        assert_eq!(pki::unpack(key).tag(), label);
        assert!(![&worker.text, &printed].iter().any(|text| text.contains(key.as_str().unwrap())));
    }

    // Labels alone disturb nothing.
    cluster.talos.world().events.clear();
    cluster.document["pools"]["workers"]["labels"] = json!({ "tier": "web" });
    cluster.apply();
    let world = cluster.talos.world();
    assert_eq!(world.nodes["demo-workers-1"]["metadata"]["labels"]["tier"], "web");
    assert_eq!(Vec::from_iter(world.events.iter().map(|it| it.1)), [Event::Reconfigured; 5]);
}

#[test]
fn a_supplied_bundle_reaches_the_machines_unchanged() {
    let cluster = Fixture::new("v1.7.7", 1, 1);
    cluster.apply();
    let configuration = cluster.configuration(CONTROL_1);
    let places = [
        ("/machine/ca", "/certs/os"),
        ("/machine/token", "/trustdinfo/token"),
        ("/cluster/id", "/cluster/id"),
        ("/cluster/ca", "/certs/k8s"),
        ("/cluster/serviceAccount", "/certs/k8sserviceaccount"),
        ("/cluster/secretboxEncryptionSecret", "/secrets/secretboxencryptionsecret"),
    ];
    for (ours, theirs) in places {
        assert_eq!(Some(configuration.at(ours)), cluster.bundle.pointer(theirs), "{ours}");
    }
}

#[test]
fn a_rejected_patch_stops_the_run_without_showing_its_secret_and_can_be_mended() {
    let mut cluster = Fixture::new("v1.12.6", 1, 0);
    cluster.project.write("password", "planted-password\n");
    cluster.document["secrets"]["registry"] = json!({ "file": "./password" });
    let auth = json!({ "username": "pull", "password": { "$secret": "registry" } });
    let registries = json!({ "config": { "example.com": { "auth": auth } } });
    let patches = |key: &str| json!([{ "machine": { key: registries } }]);
    cluster.document["flavour"]["settings"]["patches"] = patches("registrys");
    let ran = cluster.spawn("run cluster.yaml --yes").wait();
    let ran = ran.refused(&["Talos rejected the machine configuration", "registrys"]);
    assert!(!ran.to_string().contains("planted-password"), "{ran}");

    cluster.document["flavour"]["settings"]["patches"] = patches("registries");
    cluster.apply();
    let password = "/machine/registries/config/example.com/auth/password";
    assert_eq!(cluster.configuration(CONTROL_1).at(password), "planted-password");
}

/// Returns the machines that refused a second bootstrap.
fn kill_at_bootstrap(when: Pause) -> Vec<String> {
    let cluster = Fixture::new("v1.12.6", 3, 1);
    cluster.talos.pause("Bootstrap", when);
    cluster.kill_when_paused("run cluster.yaml --yes");
    cluster.apply();
    assert_eq!(cluster.who(Event::Bootstrapped), [CONTROL_1]);
    assert_eq!((cluster.members().len(), cluster.site.vms().len()), (3, 4));
    cluster.assert_settled();
    cluster.who(Event::BootstrapRefused)
}

#[test]
fn a_kill_just_before_bootstrap_ends_in_one_bootstrap() {
    assert_eq!(kill_at_bootstrap(Pause::Before), [""; 0]);
}

#[test]
fn a_kill_just_after_bootstrap_asks_the_same_node_again_and_no_other() {
    assert_eq!(kill_at_bootstrap(Pause::After), [CONTROL_1]);
}

//! The scripts at work, with stubs for the system's programs.

use poolwright_sdk::linux::testing::{Rehearsal, certificate, on_ipv6, stdin, unit};
use tempfile::TempDir;

use super::*;

const BINARY: &str = "/usr/local/bin/k3s";
/// Copies the asset that the URL names from `/opt/release`.
const CURL: &str = r#"while [ "$1" != -o ]; do shift; done; cp "/opt/release/${4##*/}" "$2""#;

pub fn machine() -> (TempDir, Rehearsal) {
    let folder = TempDir::new().unwrap();
    let machine = Rehearsal::new(folder.path());
    machine.stub("curl", CURL);
    machine.stub("systemctl", "");
    machine.stub("ip", "echo 2: eth0 inet");
    machine.write("/opt/release/k3s", &format!("#!/bin/sh\necho k3s version {VERSION}\n"));
    (folder, machine)
}

fn publish_checksum(machine: &Rehearsal) {
    let mut sum = std::process::Command::new("sha256sum");
    let sum = sum.arg("k3s").current_dir(machine.path("/opt/release")).output().unwrap().stdout;
    let other = format!("{}  k3s-airgap-images-amd64.tar\n", "0".repeat(64));
    machine.write("/opt/release/sha256sum-amd64.txt", &(other + str::from_utf8(&sum).unwrap()));
}

pub fn steps_of(settings: Value, role: &str, name: &str) -> Vec<Step> {
    unit(&recipe(&sample(settings), role), name).steps.clone()
}

#[test]
fn a_failed_or_wrong_download_fails_the_step_and_installs_nothing() {
    let (_folder, machine) = machine();
    let download = &steps_of(json!({}), WORKER, "k3s")[0];
    assert!(machine.run(download).unwrap_err().contains("cannot download https://github.com/"));
    publish_checksum(&machine);
    let pinned = &steps_of(json!({ "sha256": "ab".repeat(32) }), WORKER, "k3s")[0];
    assert!(machine.run(pinned).unwrap_err().contains(", not abab"));
    machine.write("/opt/release/k3s", "something else");
    assert!(machine.run(download).unwrap_err().contains("has the SHA-256"));
    assert_eq!(std::fs::read_dir(machine.path("/usr/local/bin")).unwrap().count(), 0);
}

#[test]
fn the_service_restarts_when_its_files_change_and_only_then() {
    let (_folder, machine) = machine();
    publish_checksum(&machine);
    let stops_after = |settings: Value, name: &str, skip: usize| {
        for step in &steps_of(settings, WORKER, name)[skip..] {
            machine.run(step).unwrap();
        }
        machine.read("/calls").matches("systemctl stop k3s-agent").count()
    };
    let edit = json!({ "node-config": { "debug": true } });
    assert_eq!(stops_after(json!({}), "k3s", 0), 0);
    assert_eq!(stops_after(json!({}), "join", 1), 1);
    assert_eq!(stops_after(json!({}), "k3s", 0), 1);
    assert_eq!(stops_after(edit.clone(), "k3s", 0), 2);
    assert_eq!(stops_after(edit, "upgrade", 0), 2);
    assert_eq!(machine.read(BINARY), machine.read("/opt/release/k3s"));
    assert_eq!(machine.read("/calls").matches("curl").count(), 2);
}

#[test]
fn a_list_that_k3s_made_up_without_etcd_is_no_sign_of_health() {
    let (_folder, machine) = machine();
    let observe = &steps_of(json!({}), CONTROL_PLANE, "observe")[0];
    let answer = |id: &str| {
        let member = r#""name":"demo-control-1-0a1b2c3d","peerURLs":["https://192.168.0.11:2380"]"#;
        machine.stub("curl", &format!(r#"echo '{{"members":[{{{id}{member}}}]}}'"#));
        machine.run(observe)
    };
    assert_eq!(answer(r#""ID":42,"#).unwrap(), "demo-control-1\n");
    assert_eq!(answer("").unwrap_err(), "etcd does not list its members\n");
}

#[test]
fn flannel_and_kube_vip_get_the_interfaces_name_of_each_boot() {
    let flannel = "/etc/rancher/k3s/config.yaml.d/10-poolwright-interface.yaml";
    let manifest = "/var/lib/rancher/k3s/agent/pod-manifests/kube-vip.yaml";
    let own = json!({ "node-config": { "flannel-iface": "ens19" } });
    for (role, service, settings, named) in [
        (CONTROL_PLANE, "k3s", json!({}), [true, true]),
        (CONTROL_PLANE, "k3s", own, [false, true]),
        (WORKER, "k3s-agent", json!({}), [true, false]),
    ] {
        let (_folder, machine) = machine();
        publish_checksum(&machine);
        machine.stub("ip", "echo 2: ens18 inet");
        let recipe = recipe(&sample(settings), role);
        let wanted = |unit: &&Unit| ["k3s", "interface", "kube-vip"].contains(&&*unit.name);
        for unit in recipe.units.iter().filter(wanted) {
            machine.run_unit(unit).unwrap();
        }
        let first = [flannel, manifest].map(|path| machine.read(path));
        assert_eq!(first.each_ref().map(|text| text.contains("\"ens18\"")), named);

        machine.stub("ip", "echo 2: eth0 inet");
        machine.before_start(service).unwrap();
        let second = [flannel, manifest].map(|path| machine.read(path));
        assert_eq!(second, first.map(|text| text.replace("ens18", "eth0")));
    }
}

#[test]
fn a_running_node_gets_host_keys_and_the_interface_kept_with_no_restart() {
    let (_folder, machine) = machine();
    machine.write("/etc/poolwright/k3s-started", "");
    let recipe = recipe(&sample(json!({})), WORKER);
    for unit in ["host-keys", "interface"].map(|name| unit(&recipe, name)) {
        assert_eq!(unit.mode, Mode::Converge(Impact::Live));
        machine.run_unit(unit).unwrap();
    }
    let written = machine.read("/etc/cloud/cloud.cfg.d/99-poolwright-host-keys.cfg");
    assert_eq!(written, "ssh_deletekeys: false\n");
    assert_eq!(
        machine.read("/calls"),
        "systemctl daemon-reload\nip -o address show to 192.168.0.101\n"
    );
}

#[test]
fn an_authority_and_a_mirror_come_before_any_install_and_k3s_restarts_for_the_authority() {
    let (_folder, machine) = machine();
    for program in ["swapoff", "modprobe", "sysctl", "update-ca-certificates"] {
        machine.stub(program, "");
    }
    machine.stub("systemctl", "[ $1 != show ] || echo loaded");
    machine.stub("apt-get", "grep ^deb /etc/apt/sources.list");
    machine.write("/etc/apt/sources.list", "deb http://deb.debian.org/debian bookworm main\n");
    let settings = json!({ "ca-certificates": [certificate(1)], "apt-mirror": "http://a.example" });
    let recipe = recipe(&sample(settings), WORKER);
    let fetched_from = machine.run_unit(unit(&recipe, "system")).unwrap();
    assert_eq!(fetched_from, "deb http://a.example bookworm main\n");
    let calls = machine.read("/calls");
    assert!(calls.starts_with("update-ca-certificates"), "{calls}");
    assert!(calls.ends_with("systemctl try-restart k3s-agent\n"), "{calls}");
    assert_eq!(unit(&recipe, "upgrade").steps[0], unit(&recipe, "system").steps[0]);
}

#[test]
fn a_registrys_login_is_filled_in_from_a_secret_and_a_change_restarts_k3s() {
    let (_folder, machine) = machine();
    publish_checksum(&machine);
    machine.write("/etc/poolwright/k3s-started", "");
    let stops_after = |username: &str| {
        let auth = json!({ "username": username, "password-secret": "logins" });
        let configs = json!({
            "a.example": { "auth": auth, "tls": { "ca_file": "/a" } },
            "docker.io": { "auth": auth },
        });
        let cluster = sample(json!({ "registries": { "configs": configs } }));
        machine.run_unit(unit(&recipe(&cluster, WORKER), "k3s")).unwrap();
        machine.read("/calls").matches("systemctl stop k3s-agent").count()
    };
    assert_eq!([stops_after("a"), stops_after("a"), stops_after("r$\"b")], [1, 1, 2]);
    let file = machine.read("/etc/rancher/k3s/poolwright-registries.yaml");
    let auth =
        |n| json!({ "username": "r$\"b", "password": format!("«secret registry-password-{n}»") });
    assert_eq!(
        serde_saphyr::from_str::<Value>(&file).unwrap()["configs"],
        json!({
            "a.example": { "auth": auth(1), "tls": { "ca_file": "/a" } },
            "docker.io": {},
            "registry-1.docker.io": { "auth": auth(2) },
        })
    );
}

#[test]
fn a_database_whose_ipv6_address_comes_late_is_put_in_brackets() {
    let cluster = with_every_role(VERSION, json!({ "datastore": "support" }));
    let recipe = on_ipv6::<K3s>(cluster, CONTROL_PLANE);
    let config = stdin(unit(&recipe, "k3s").steps.last().unwrap()).to_string();
    assert!(config.contains("@tcp([«address of demo-support-1»]:3306)"), "{config}");
}

#[test]
fn settings_with_which_k3s_keeps_exiting_give_way_to_the_earlier_ones() {
    let (_folder, machine) = machine();
    publish_checksum(&machine);
    let config = "/etc/rancher/k3s/config.yaml";
    let systemctl = format!(
        "grep -q bad-flag {config} || exit 0; [ $1 != show ] || echo 3; [ $2 != is-active ]"
    );
    machine.stub("systemctl", &format!("[ $# -lt 2 ] && exit; {systemctl}"));
    machine.stub("journalctl", "echo unknown flag");
    machine.write("/etc/poolwright/k3s-started", "");
    let configure = |flag: &str| {
        let cluster = sample(json!({ "node-config": { "kubelet-arg": [flag] } }));
        machine.run_unit(unit(&recipe(&cluster, WORKER), "k3s"))
    };
    configure("good-flag").unwrap();
    let before = machine.read(config);
    let error = configure("bad-flag").unwrap_err();
    assert!(error.starts_with("unknown flag") && error.contains("the earlier ones"), "{error}");
    assert_eq!(machine.read(config), before);

    machine.write("/calls", "");
    configure("good-flag").unwrap();
    assert!(!machine.read("/calls").contains("systemctl stop"));
    assert!(!machine.path("/etc/poolwright/k3s-proven.yaml").exists());
}

#[test]
fn a_managed_file_that_was_edited_or_deleted_is_named_until_it_is_written_again() {
    let (_folder, machine) = machine();
    publish_checksum(&machine);
    let recipe = recipe(&sample(json!({})), WORKER);
    let [install, check] = ["k3s", "managed-files"].map(|name| unit(&recipe, name));
    machine.run_unit(install).unwrap();
    machine.run_unit(check).unwrap();
    machine.write("/etc/rancher/k3s/config.yaml", "debug: true\n");
    machine.sh("rm /etc/systemd/system/k3s-agent.service").unwrap();
    assert_eq!(
        machine.run_unit(check).unwrap_err(),
        "/etc/rancher/k3s/config.yaml was edited, /etc/systemd/system/k3s-agent.service was deleted\n\
         mend: engine run --reapply demo-workers-1\n"
    );
    machine.run_unit(install).unwrap();
    machine.run_unit(check).unwrap();
}

#[test]
fn a_binary_of_another_version_is_found_out_before_an_upgrade_and_is_not_kept() {
    let (_folder, machine) = machine();
    publish_checksum(&machine);
    let check = |version: &str| {
        let cluster = Cluster { version: version.into(), ..sample(json!({})) };
        machine.run_unit(unit(&recipe(&cluster, CONTROL_PLANE), "before-upgrade"))
    };
    check(VERSION).unwrap();
    assert!(check("v1.34.2+k3s1").unwrap_err().contains("asks for v1.34.2+k3s1"));
    assert_eq!(std::fs::read_dir(machine.path("/usr/local/bin")).unwrap().count(), 0);
}

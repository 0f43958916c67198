//! Images, versions and schematics that differ from what the cluster runs.

use poolwright_model::text::sha256;
use serde_json::json;

use crate::fixture::{CONTROL_1, Fixture, WORKER_1, running, turns};
use crate::simulator::Event::*;
use crate::simulator::Pause;

fn boot_disk_image(cluster: &mut Fixture, name: &str) {
    cluster.project.write(name, name);
    cluster.document["defaults"]["image"] = json!({ "path": name, "sha256": sha256(name) });
}

#[test]
fn control_planes_from_an_older_image_are_upgraded_once_all_have_joined_also_after_a_kill() {
    let mut cluster = Fixture::new("v1.11.4", 3, 1);
    cluster.set_version("v1.11.5");
    cluster.talos.pause("Kubeconfig", Pause::After);
    cluster.kill_when_paused("run cluster.yaml --yes");
    cluster.talos.pause("Upgrade", Pause::After);
    cluster.kill_when_paused("run cluster.yaml --yes");
    cluster.apply();
    assert!(cluster.talos.world().machines.values().all(|machine| machine.version == "v1.11.5"));
    assert_eq!((cluster.who(Upgraded).len(), cluster.members().len()), (4, 3));
    cluster.assert_settled();
}

#[test]
fn neither_of_two_members_is_upgraded_though_talos_would_allow_it() {
    let mut cluster = Fixture::new("v1.12.5", 2, 0);
    cluster.set_version("v1.12.6");
    boot_disk_image(&mut cluster, "talos-v1.12.5.raw");
    cluster.spawn("run cluster.yaml --yes").wait().refused(&["neither of two control planes"]);
    assert!(cluster.site.vms().iter().all(|vm| vm.is_template()));

    boot_disk_image(&mut cluster, "talos.raw");
    cluster.spawn("run cluster.yaml --yes").wait().refused(&["etcd has two members"]);
    assert_eq!(cluster.who(Upgraded), [CONTROL_1]);
    cluster.document["pools"]["control"]["size"] = json!(3);
    cluster.apply();
    assert_eq!(cluster.who(Upgraded).len(), 3);
}

#[test]
fn after_an_upgrade_a_new_machine_boots_the_old_image_until_that_is_too_old() {
    let mut cluster = Fixture::new("v1.11.5", 1, 0);
    boot_disk_image(&mut cluster, "talos-v1.11.5.raw");
    cluster.apply();
    cluster.set_version("v1.12.6");
    cluster.apply();
    cluster.document["pools"]["workers"]["size"] = json!(1);
    cluster.apply();
    assert_eq!(cluster.what(WORKER_1), [Configured, Upgraded]);

    cluster.set_version("v1.13.2");
    cluster.apply();
    cluster.document["pools"]["workers"]["size"] = json!(2);
    cluster.spawn("plan cluster.yaml").wait().refused(&["would boot Talos 1.11.5", "set `image`"]);
}

#[test]
fn a_new_schematic_is_rolled_out_as_an_upgrade_with_a_channel_for_the_guest_agent() {
    let mut cluster = running("v1.12.6", 1, 2);
    let id = "5d".repeat(32);
    cluster.document["pools"]["workers"]["settings"] = json!({ "schematic": id });
    cluster.talos.world().upgrades_fail = true;
    cluster.spawn("run cluster.yaml --yes").wait().refused(&["without the schematic"]);
    cluster.talos.world().upgrades_fail = false;
    cluster.talos.world().events.clear();
    cluster.apply();
    assert_eq!(turns(&cluster, Upgraded, Uncordoned).len(), 2);
    assert_eq!(cluster.what(CONTROL_1), []);
    for vm in cluster.site.vms().iter().filter(|vm| !vm.is_template()) {
        assert_eq!(vm.get("agent").is_some_and(|it| it.starts_with('1')), vm.name() != CONTROL_1);
    }
    cluster.assert_settled();

    cluster.document["flavour"]["settings"]["installer"] = json!("mirror.example/installer");
    cluster.document["pools"]["workers"]["settings"] = json!({});
    cluster.talos.world().events.clear();
    cluster.apply();
    assert_eq!(cluster.who(Upgraded).len(), 3);
}

#[test]
fn secure_boot_gets_uefi_and_a_tpm_and_cannot_be_turned_off() {
    let mut cluster = Fixture::new("v1.14.1", 1, 0);
    cluster.boot_from_iso();
    let settings = &mut cluster.document["flavour"]["settings"];
    (settings["secure-boot"], settings["disk-encryption"]) = (json!(true), json!("tpm"));
    cluster.apply();
    let vm = cluster.site.vms().into_iter().find(|vm| vm.name() == CONTROL_1).unwrap();
    assert_eq!(vm.get("bios"), Some("ovmf"));
    assert!(vm.get("tpmstate0").is_some() && !vm.get("efidisk0").unwrap().contains("keys=1"));
    cluster.assert_settled();
    cluster.document["flavour"]["settings"]["disk-encryption"] = json!(true);
    cluster.spawn("plan cluster.yaml").wait().refused(&["cannot change from `tpm`"]);
}

#[test]
fn an_install_disk_that_is_not_there_or_cannot_be_told_is_refused() {
    let mut cluster = Fixture::new("v1.12.6", 1, 0);
    cluster.boot_from_iso();
    cluster.document["defaults"]["disk"] = json!("20GiB");
    cluster.document["defaults"]["data-disks"] = json!([{ "slot": 1, "size": "20GiB" }]);
    cluster.spawn("plan cluster.yaml").wait().refused(&["different sizes"]);
    cluster.document["defaults"]["data-disks"] = json!([]);
    let patch = json!({ "machine": { "install": { "disk": "/dev/vda" } } });
    cluster.document["flavour"]["settings"]["patches"] = json!([patch]);
    cluster.spawn("run cluster.yaml --yes").wait().refused(&["install disk does not exist"]);
}

#[test]
fn numbers_in_a_patch_keep_their_spelling_through_defaults_and_a_saved_plan() {
    let mut cluster = Fixture::new("v1.12.6", 1, 2);
    let patch = json!({ "machine": { "env": "ENV" } });
    cluster.document["defaults"]["settings"] = json!({ "machine-patches": { WORKER_1: [patch] } });
    let text = format!("{:#}", cluster.document);
    let text = text.replace(r#""ENV""#, r#"{ A: 1.10, B: 0x403, C: 0644, D: "0644", E: 7 }"#);
    cluster.project.write("cluster.yaml", text);
    cluster.project.engine("plan cluster.yaml --out saved.json").success();
    cluster.project.engine("run saved.json --yes").success();
    let text = cluster.configuration(WORKER_1).text;
    assert!(
        text.contains("A: 1.10\n    B: 0x403\n    C: 0644\n    D: \"0644\"\n    E: 7\n"),
        "{text}"
    );
    assert!(cluster.configuration("demo-workers-2").at("/machine/env").is_null());
}

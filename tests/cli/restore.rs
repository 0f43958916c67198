//! What a restore does to a cluster, under each flavour. `backup.rs` has the file and its refusals.

use std::fs;

use poolwright_model::wit::steps::Moment;

use crate::demo::Demo;
use crate::flavours::{
    CONTROL_PLANES, Flavour, SETTINGS, THREE, WORKERS, changed_by, for_each_flavour, subjects,
};

const RESTORE: &str = "restore backup --yes";
const NOTHING: [&str; 0] = [];

fn addon(name: &str) -> String {
    let object = format!("{{ apiVersion: v1, kind: ConfigMap, metadata: {{ name: {name} }} }}");
    format!("  - {{ name: {name}, manifest: '{object}' }}\n")
}

/// Builds it with the add-on `early`.
fn backed_up(mut demo: Demo) -> Demo {
    demo.0.env("POOLWRIGHT_BACKUP_PASSPHRASE", "a passphrase for this test");
    demo.append(&format!("addons:\n{}", addon("early")));
    demo.converge("");
    demo.sim("backup backup").success();
    demo
}

fn has_object(demo: &Demo, name: &str) -> bool {
    demo.site().objects().iter().any(|object| object.name == name)
}

fn delete(demo: &Demo, machines: &[&str]) {
    let site = demo.site();
    let doomed = site.vms().into_iter().filter(|vm| machines.contains(&vm.name()));
    doomed.for_each(|vm| site.delete_vm(vm.vmid));
}

fn node_names(demo: &Demo) -> Vec<String> {
    demo.site().nodes().into_iter().map(|node| node.name).collect()
}

/// Deletes an object first, which only the snapshot can bring back. Returns the machines that the
/// restore made anew.
#[track_caller]
fn restore(demo: &Demo) -> Vec<String> {
    demo.site().delete_object("early");
    let made = changed_by(demo, |vm| vm.serial, || drop(demo.sim(RESTORE).success()));
    assert!(has_object(demo, "early"));
    demo.assert_settled();
    made
}

for_each_flavour!(onto_the_control_planes_that_are_left);
fn onto_the_control_planes_that_are_left(flavour: Flavour) {
    let demo = backed_up(flavour.demo(&[THREE]));
    let steps = demo.steps_during(|| assert_eq!(restore(&demo), NOTHING));
    assert_eq!(subjects(&steps, Moment::Restore).len(), 1);
    let last_reset = steps.iter().rposition(|step| step.moment == Moment::Reset).unwrap();
    assert!(last_reset < steps.iter().position(|step| step.moment == Moment::Restore).unwrap());

    delete(&demo, &CONTROL_PLANES[..2]);
    demo.run("").refused(&["engine restore"]);
    assert_eq!(restore(&demo), CONTROL_PLANES[..2]);
    assert_eq!(demo.site().members(), CONTROL_PLANES);
}

for_each_flavour!(with_no_control_plane_no_state_and_no_key);
fn with_no_control_plane_no_state_and_no_key(flavour: Flavour) {
    let demo = backed_up(flavour.demo(&[THREE]));
    delete(&demo, &CONTROL_PLANES);
    demo.run("").refused(&["every control plane is gone", "engine restore"]);
    for ending in ["", "-wal", "-shm"] {
        fs::remove_file(demo.path(&format!(".poolwright/simulation/state.db{ending}"))).ok();
    }
    fs::remove_file(demo.path("config/poolwright/key")).unwrap();

    assert_eq!(restore(&demo), CONTROL_PLANES);
    assert_eq!(demo.site().members(), CONTROL_PLANES);
    assert_eq!(node_names(&demo), [&CONTROL_PLANES[..], &WORKERS].concat());
    demo.sim("backup again").success();
}

for_each_flavour!(workers_that_came_or_went_since_the_backup);
fn workers_that_came_or_went_since_the_backup(flavour: Flavour) {
    let demo = backed_up(flavour.demo(&[]));
    demo.set("size: 2", "size: 2, retired: [2]");
    demo.converge("");
    demo.sim("replace demo-workers-1 --yes").success();
    restore(&demo);
    assert_eq!(node_names(&demo), ["demo-control-1", "demo-workers-1", "demo-workers-3"]);
    assert_eq!(demo.vm_names(), node_names(&demo));
}

for_each_flavour!(after_an_upgrade);
fn after_an_upgrade(flavour: Flavour) {
    let demo = backed_up(flavour.demo(&[THREE, ("size: 2", "size: 1")]));
    demo.set("v1.33.4", "v1.33.9");
    demo.converge("");
    assert_eq!(changed_by(&demo, |vm| vm.serial, || drop(demo.sim(RESTORE).success())), NOTHING);
    let set_back = if flavour == Flavour::Talos { &["create cluster/manifests"][..] } else { &[] };
    assert_eq!(demo.planned(), set_back);
    demo.converge("");

    demo.set("v1.33.9", "v1.33.2");
    demo.sim(RESTORE).refused(&["cannot start from a backup of v1.33.4"]);
    demo.set("v1.33.2", "v1.33.4");
    let ran = demo.sim(RESTORE).success();
    assert!(ran.stderr.contains("`engine replace demo-workers-1`"), "{ran}");
    demo.sim("replace demo-workers-1 --yes").success();
    demo.assert_settled();
    let nodes = demo.site().nodes();
    assert!(nodes.iter().all(|node| node.kubelet_version.starts_with("v1.33.4")), "{nodes:?}");
}

#[test]
fn the_next_plan_shows_what_the_snapshot_set_back() {
    let demo = backed_up(Flavour::Kubeadm.demo(&[]));
    demo.append(&addon("late"));
    demo.set("size: 2", "size: 2, labels: { tier: a }");
    demo.converge("");
    let ran = demo.sim(&format!("{RESTORE} --json")).success();
    assert!(ran.stdout.contains("\"loss\""), "{ran}");
    assert!(!has_object(&demo, "late"));

    let planned = demo.planned().join("\n");
    assert!(WORKERS.iter().chain(&["late"]).all(|name| planned.contains(name)), "{planned}");
    demo.converge("");
    assert!(has_object(&demo, "late"));
    let nodes = demo.site().nodes();
    assert_eq!(nodes.iter().filter(|node| node.metadata.labels.contains_key("tier")).count(), 2);
}

#[test]
fn control_planes_that_were_added_or_switched_off_since_the_backup_keep_no_old_data() {
    let demo = backed_up(Flavour::Kubeadm.demo(&[]));
    demo.set("size: 1", "size: 3");
    demo.converge("");
    let vmid = demo.vmid("demo-control-2");
    demo.site().stop_vm(vmid);
    restore(&demo);
    assert_eq!(demo.site().members(), CONTROL_PLANES);
}

#[test]
fn a_restore_that_failed_is_not_finished_by_a_run_with_an_empty_cluster() {
    let demo = backed_up(Flavour::Kubeadm.demo(&[THREE]));
    let faults = demo.faults("failing-steps: [Restore etcd]");
    demo.sim(&format!("{RESTORE} {faults}")).refused(&["Restore etcd"]);
    demo.run("").refused(&["engine restore"]);
    demo.sim("backup backup").refused(&["restore"]);
    restore(&demo);
}

#[test]
fn k3s_with_sqlite() {
    let demo = backed_up(Flavour::K3s.demo(&[(SETTINGS, "settings: { datastore: sqlite")]));
    assert_eq!(restore(&demo), NOTHING);
    delete(&demo, &["demo-control-1"]);
    assert_eq!(restore(&demo), ["demo-control-1"]);
}

#[test]
fn k3s_with_a_database_machine() {
    let servers = &CONTROL_PLANES[..2];
    let demo =
        Flavour::K3s.demo(&[(SETTINGS, "settings: { datastore: support"), ("size: 1", "size: 2")]);
    demo.append("  database: { role: support, size: 1, addresses: 192.168.0.221 }\n");
    let demo = backed_up(demo);
    assert_eq!(restore(&demo), NOTHING);

    // The servers hold no data.
    delete(&demo, servers);
    let steps = demo.steps_during(|| drop(demo.converge("")));
    assert_eq!(subjects(&steps, Moment::Restore), NOTHING);
    assert!(has_object(&demo, "early"));

    let all = [servers, &["demo-database-1"]].concat();
    delete(&demo, &all);
    demo.run("").refused(&["engine restore"]);
    assert_eq!(restore(&demo), all);
}

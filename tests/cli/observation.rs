//! What runs outranks what was recorded: old states, dead Nodes and a cluster that does not answer.

use std::collections::BTreeMap;
use std::path::PathBuf;

use poolwright_model::wit::steps::Moment;
use serde_json::{Value, json};

use crate::demo::Demo;

const THREE: (&str, &str) = ("size: 1", "size: 3");
const KUBEADM: &str = "use: kubeadm, version: v1.33.4";
const K3S: &str = "use: k3s, version: v1.33.4+k3s1";
pub const TALOS: (&str, &str) =
    (KUBEADM, "use: talos, version: v1.11.5, settings: { kubernetes: v1.33.4 }");
const FLAVOURS: [(&str, &str); 3] = [(KUBEADM, KUBEADM), (KUBEADM, K3S), TALOS];

/// The files of the state, and the cluster file that went with them.
pub struct Yesterday(BTreeMap<PathBuf, Vec<u8>>);

impl Yesterday {
    fn files(demo: &Demo) -> Vec<PathBuf> {
        let folder = std::fs::read_dir(demo.path(".poolwright/simulation")).unwrap();
        let paths = folder.map(|entry| entry.unwrap().path());
        let state = paths.filter(|path| path.to_string_lossy().contains("state.db"));
        state.chain([demo.path("cluster.yaml")]).collect()
    }

    pub fn keep(demo: &Demo) -> Self {
        let read = |path: PathBuf| (path.clone(), std::fs::read(path).unwrap());
        Self(Self::files(demo).into_iter().map(read).collect())
    }

    pub fn put_back(&self, demo: &Demo) {
        Self::files(demo).iter().for_each(|path| std::fs::remove_file(path).unwrap());
        self.0.iter().for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
    }
}

fn status(demo: &Demo) -> Value {
    demo.sim("status --json").success().json()
}

fn states(demo: &Demo) -> Vec<String> {
    let machines = status(demo)["machines"].take();
    let state = |machine: &Value| machine["state"].as_str().unwrap().to_owned();
    machines.as_array().unwrap().iter().map(state).collect()
}

fn kubelets(demo: &Demo) -> Vec<String> {
    let nodes = demo.site().nodes().into_iter();
    nodes.map(|node| node.kubelet_version.replace("+k3s1", "")).collect()
}

fn hang(demo: &Demo, machine: &str) {
    let vmid = demo.vmid(machine);
    demo.site().hang_vm(vmid);
}

pub fn power_off_all(demo: &Demo) {
    let site = demo.site();
    site.vms().iter().for_each(|vm| site.stop_vm(vm.vmid));
}

#[test]
fn plan_and_status_name_a_dead_node_and_a_missing_one_and_the_advice_mends_both() {
    let demo = Demo::built(&[]);
    assert_eq!(states(&demo), ["ready"; 3]);
    hang(&demo, "demo-workers-1");
    demo.site().delete_node("demo-workers-2");

    assert_eq!(states(&demo), ["ready", "not-ready", "not-ready"]);
    assert_eq!(demo.plan()["unhealthy"], json!(["demo-workers-1", "demo-workers-2"]));
    let shown = demo.sim("plan cluster.yaml").success().to_string();
    assert!(
        !shown.contains("No changes") && shown.contains("2 machines out of service"),
        "{shown}"
    );
    assert!(shown.contains("demo-workers-1 is not Ready (Kubelet stopped"), "{shown}");
    assert!(shown.contains("demo-workers-2 is no Node of the cluster"), "{shown}");

    demo.converge("--dead demo-workers-1 --dead demo-workers-2");
    assert_eq!(states(&demo), ["ready"; 3]);
}

#[test]
fn a_cluster_that_does_not_answer_is_unknown_and_is_still_planned_for() {
    let demo = Demo::built(&[]);
    hang(&demo, "demo-control-1");
    assert_eq!(states(&demo), ["unknown"; 3]);
    let shown = demo.sim("plan cluster.yaml").success().to_string();
    assert!(!shown.contains("No changes") && shown.contains("cannot be reached"), "{shown}");
    demo.sim("plan --detailed-exitcode").refused(&["may be changes: the cluster could not be"]);

    demo.set("size: 2", "size: 3");
    assert_eq!(demo.sim("plan --detailed-exitcode").code, Some(2));
    assert_eq!(demo.planned(), ["create demo-workers-3"]);
    assert!(demo.plan()["unreachable"].as_str().unwrap().contains("control plane is down"));
    assert_eq!(demo.plan()["unhealthy"], Value::Null);
}

#[test]
fn an_old_state_downgrades_nothing_and_catches_up_without_an_upgrade() {
    for flavour in FLAVOURS {
        let demo = Demo::built(&[flavour, ("v1.33.4", "v1.32.4"), ("size: 2", "size: 1")]);
        let yesterday = Yesterday::keep(&demo);
        for (from, to) in [("v1.32.4", "v1.33.4"), ("v1.33.4", "v1.34.3")] {
            demo.set(from, to);
            demo.run("").success();
        }
        yesterday.put_back(&demo);
        assert!(status(&demo)["versions"]["kubernetes"].as_str().unwrap().starts_with("v1.34.3"));
        demo.run("").refused(&["cannot be downgraded from v1.34.3"]);
        demo.set("v1.32.4", "v1.33.4");
        demo.run("").refused(&["cannot be downgraded from v1.34.3"]);

        demo.set("v1.33.4", "v1.34.3");
        let steps = demo.steps_during(|| drop(demo.converge("")));
        let upgrades = [Moment::Snapshot, Moment::UpgradeCluster, Moment::Upgrade];
        assert!(steps.iter().all(|step| !upgrades.contains(&step.moment)), "{steps:?}");
        assert_eq!(kubelets(&demo), ["v1.34.3"; 2]);
    }
}

#[test]
fn an_old_state_lifts_a_cordon_that_a_later_run_left_behind() {
    let demo = Demo::built(&[]);
    let yesterday = Yesterday::keep(&demo);
    demo.set("size: 2", "size: 1");
    let stays_on = demo.faults("injections: [{ matching: /status/s, effect: refuse, times: 9 }]");
    demo.run(stays_on).refused(&["injected failure"]);
    assert!(!demo.site().nodes()[2].schedulable);

    yesterday.put_back(&demo);
    assert_eq!(demo.planned(), ["update demo-workers-2"]);
    demo.converge("");
}

#[test]
fn an_old_state_rebuilds_a_control_plane_that_a_later_run_took_out_of_the_datastore() {
    let demo = Demo::built(&[("size: 1", "size: 3"), ("size: 2", "size: 0")]);
    let yesterday = Yesterday::keep(&demo);
    let stays_on = demo.faults("injections: [{ matching: /status/s, effect: refuse, times: 9 }]");
    demo.sim(&format!("replace demo-control-3 --yes {stays_on}")).refused(&["injected failure"]);
    assert_eq!(demo.site().members(), ["demo-control-1", "demo-control-2"]);

    yesterday.put_back(&demo);
    assert_eq!(demo.planned(), ["replace demo-control-3"]);
    demo.converge("");
}

#[test]
fn a_half_made_machine_that_is_recovered_gets_an_address_and_is_finished() {
    let demo = Demo::built(&[TALOS, ("size: 2", "size: 0")]);
    let yesterday = Yesterday::keep(&demo);
    demo.set("size: 0", "size: 1");
    demo.run(demo.faults("injections: [{ matching: /config, effect: refuse }]")).refused(&[]);
    yesterday.put_back(&demo);
    demo.set("size: 0", "size: 1");
    demo.sim("recover cluster.yaml").success();
    demo.converge("");
    assert_eq!(demo.site().nodes().len(), 2);
}

#[test]
fn recovered_control_planes_that_are_off_are_not_called_lost() {
    let demo = Demo::built(&[("size: 2", "size: 0")]);
    let yesterday = Yesterday::keep(&demo);
    demo.set("size: 1,", "size: 1, retired: [1],");
    demo.run("").success();
    yesterday.put_back(&demo);
    power_off_all(&demo);
    demo.sim("recover cluster.yaml").success();
    let refusal = demo.run("").refused(&["start the control planes"]);
    assert!(!refusal.stderr.contains("destroy"), "{refusal}");

    let vmid = demo.vmid("demo-control-2");
    demo.site().start_vm(vmid);
    demo.converge("");
}

#[test]
fn an_old_state_does_not_downgrade_talos_itself() {
    let demo = Demo::built(&[TALOS]);
    let yesterday = Yesterday::keep(&demo);
    demo.set("v1.11.5", "v1.12.6");
    demo.run("").success();
    yesterday.put_back(&demo);
    demo.set("v1.11.5", "v1.11.6");
    demo.run("").refused(&["talos cannot be downgraded from v1.12.6 to v1.11.6"]);
}

#[test]
fn a_run_that_was_planned_blind_looks_again_before_it_downgrades() {
    let demo = Demo::built(&[(KUBEADM, K3S), ("v1.33.4", "v1.33.1")]);
    let yesterday = Yesterday::keep(&demo);
    demo.set("v1.33.1", "v1.34.3");
    demo.run("").success();
    yesterday.put_back(&demo);
    power_off_all(&demo);
    demo.set("v1.33.1", "v1.33.4");
    demo.run("").refused(&["cannot be reached", "the cluster answers now", "newer than v1.33.4"]);
    assert_eq!(kubelets(&demo), ["v1.34.3"; 3]);
    demo.run("").refused(&["cannot be downgraded from v1.34.3"]);
}

#[test]
fn members_that_a_later_run_removed_are_not_taken_for_lost() {
    let demo = Demo::built(&[THREE]);
    let yesterday = Yesterday::keep(&demo);
    demo.set("size: 3", "size: 1");
    demo.run("").success();
    yesterday.put_back(&demo);

    // Unseen, it may be either, and nobody is told to destroy it.
    hang(&demo, "demo-control-1");
    let blind = demo.run("").refused(&["only 1 of 3", "older than the cluster"]);
    assert!(!blind.stderr.contains("destroy"), "{blind}");
    let vmid = demo.vmid("demo-control-1");
    demo.site().stop_vm(vmid);
    demo.site().start_vm(vmid);

    demo.converge("");
    assert_eq!(demo.site().members(), ["demo-control-1", "demo-control-2", "demo-control-3"]);
}

fn recovered_after_growth(flavour: (&str, &str)) -> Demo {
    let demo = Demo::built(&[flavour]);
    let yesterday = Yesterday::keep(&demo);
    demo.set("size: 2", "size:  3");
    demo.set("size: 1", "size: 3");
    demo.run("").success();
    yesterday.put_back(&demo);
    demo.run("").refused(&["engine recover"]);
    demo.sim("recover cluster.yaml").success();
    demo
}

#[test]
fn recovered_members_that_the_file_lacks_are_drained_and_leave_singly() {
    for flavour in FLAVOURS {
        let demo = recovered_after_growth(flavour);
        assert_eq!(states(&demo), ["ready"; 6]);
        demo.run("--skip-bootstrap").refused(&["demo-control-2 is in the cluster"]);
        demo.converge("").assert_order(&[
            "demo-control-2 drain",
            "demo-control-2 confirm that it left: done",
            "demo-control-3 drain",
            "demo-control-3 confirm that it left: done",
        ]);
        assert_eq!(demo.site().members(), ["demo-control-1"]);
        assert_eq!(demo.site().nodes().len(), 3);
    }
}

#[test]
fn recovered_members_that_stay_do_not_join_again() {
    for flavour in FLAVOURS {
        let demo = recovered_after_growth(flavour);
        demo.set("size: 2", "size:  3");
        demo.set("size: 1", "size: 3");
        let steps = demo.steps_during(|| drop(demo.converge("")));
        assert!(steps.iter().all(|step| step.moment != Moment::Join), "{steps:?}");
        assert_eq!(demo.site().members().len(), 3);
        assert_eq!(demo.vm_names().len(), 6);
    }
}

#[test]
fn recovered_members_keep_their_quorum_when_the_plan_cannot_see_them() {
    let demo = recovered_after_growth((KUBEADM, KUBEADM));
    power_off_all(&demo);
    demo.run("");
    demo.converge("");
    assert_eq!(demo.site().members(), ["demo-control-1"]);
}

#[test]
fn a_version_that_was_never_installed_can_be_taken_back_or_corrected() {
    let cases = [
        ((KUBEADM, K3S), "v1.33.4", "v1.33.40", "v1.33.4", "Download k3s"),
        ((KUBEADM, K3S), "v1.33.4", "v1.33.60", "v1.33.6", "Download k3s"),
        (TALOS, "v1.11.5", "v1.11.50", "v1.11.5", "Bring Talos to v1.11.50"),
        (TALOS, "v1.33.4", "v1.33.40", "v1.33.4", "Apply the configuration"),
    ];
    for (flavour, old, typo, right, step) in cases {
        let demo = Demo::built(&[flavour, ("size: 2", "size: 1")]);
        demo.set(old, typo);
        // Talos's steps wait for a machine that fails, so that run is cut short instead.
        let mut run = demo.start(demo.faults(&format!("failing-steps: [{step}]")));
        crate::support::eventually("the step to fail", 60, || {
            run.stderr().contains(step) || run.child.try_wait().unwrap().is_some()
        });
        assert_ne!(run.kill().code, Some(0));
        assert!(!status(&demo)["versions"].to_string().contains(typo));

        demo.set(typo, right);
        demo.converge("");
        assert!(status(&demo)["versions"].to_string().contains(right));
    }
}

#[test]
fn the_plan_says_once_that_k3s_needs_a_patch_release_before_etcd_3_6() {
    let demo = Demo::built(&[(KUBEADM, K3S), THREE]);
    let warnings = || demo.sim("plan").success().stdout.matches("from etcd 3.5 to 3.6").count();
    demo.set("v1.33.4", "v1.34.3");
    assert_eq!(warnings(), 1);
    demo.set("v1.34.3+k3s1", "v1.33.7+k3s3");
    demo.converge("");
    demo.set("v1.33.7+k3s3", "v1.34.3+k3s1");
    assert_eq!(warnings(), 0);
}

#[test]
fn an_upgrade_that_stopped_halfway_goes_on_although_a_control_plane_is_lost() {
    let demo = Demo::built(&[(KUBEADM, K3S), THREE, ("size: 2", "size: 1")]);
    demo.set("v1.33.4", "v1.34.3");
    let mut run = demo.start(demo.faults("botched-steps: [demo-control-1 Configure k3s]"));
    crate::support::eventually("the step", 60, || run.child.try_wait().unwrap().is_some());
    assert_eq!(kubelets(&demo), ["v1.34.3", "v1.33.4", "v1.33.4", "v1.33.4"]);
    let vmid = demo.vmid("demo-control-3");
    demo.site().delete_vm(vmid);
    demo.converge("");
    assert_eq!(kubelets(&demo), ["v1.34.3"; 4]);
}

#[test]
fn a_node_on_an_offline_host_gets_advice_that_works() {
    let demo = Demo::built(&[]);
    let vmid = demo.vmid("demo-workers-2");
    let host = demo.site().vm(vmid).unwrap().host;
    demo.site().set_online(&host, false);
    let shown = demo.sim("plan").success().to_string();
    let advice = format!("--dead-host {host}");
    assert!(shown.contains("demo-workers-2 is not Ready") && shown.contains(&advice), "{shown}");
    let undecided = demo.sim("plan --detailed-exitcode --json");
    assert_eq!(undecided.json()["unseen"], serde_json::json!(["demo-workers-2"]));
    undecided.refused(&["there may be changes: 1 machine could not be seen"]);
    demo.run(&advice).success();
}

#[test]
fn a_plan_leaves_the_simulated_site_and_its_guests_as_they_were() {
    for flavour in FLAVOURS {
        let demo = Demo::built(&[flavour, THREE]);
        let site = || std::fs::read(demo.path(".poolwright/simulation/site")).unwrap();
        let before = site();
        let warnings = demo.plan()["warnings"].to_string();
        assert!(!warnings.contains("unknown"), "{warnings}");
        assert!(site() == before);
    }
}

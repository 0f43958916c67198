//! Upgrades: a snapshot, the control planes singly, then the workers.

use poolwright_model::state::{Journal, SecretKey};
use poolwright_model::wit::steps::Moment;
use poolwright_state::{KeySource, Location, Store};

use crate::demo::Demo;

fn kubelets(demo: &Demo) -> Vec<String> {
    demo.site().nodes().into_iter().map(|node| node.kubelet_version).collect()
}

#[test]
fn control_planes_go_first_and_singly_and_a_new_worker_waits_for_them() {
    let demo = Demo::built(&[("size: 1", "size: 3")]);
    demo.sim("state snapshot").refused(&["no upgrade has taken a snapshot"]);
    demo.set("v1.33.4", "v1.34.3");
    demo.set("size: 2", "size: 3");
    assert_eq!(
        demo.differences("demo-workers-1"),
        ["kubernetes restart", "version of kubernetes drain"]
    );

    let mut ran = None;
    let steps = demo.steps_during(|| ran = Some(demo.converge("")));
    assert_eq!(ran.unwrap().most_out_of_service("wait for Ready: done"), 1);
    let moments = [Moment::Snapshot, Moment::UpgradeCluster, Moment::Upgrade, Moment::Join];
    let steps = steps.iter().filter(|step| moments.contains(&step.moment));
    let mut order: Vec<_> = steps.map(|step| (step.moment, step.subject.as_str())).collect();
    order.dedup();
    assert_eq!(
        order,
        [
            (Moment::Snapshot, "demo-control-1"),
            (Moment::UpgradeCluster, "demo-control-1"),
            (Moment::Upgrade, "demo-control-1"),
            (Moment::Upgrade, "demo-control-2"),
            (Moment::Upgrade, "demo-control-3"),
            (Moment::Join, "demo-workers-3"),
            (Moment::Upgrade, "demo-workers-1"),
            (Moment::Upgrade, "demo-workers-2"),
        ]
    );
    assert_eq!(kubelets(&demo), ["v1.34.3"; 6]);
    assert!(!demo.sim("state snapshot").success().stdout.is_empty());
}

#[test]
fn the_snapshot_is_sealed_in_the_state_can_be_restored_and_goes_with_the_cluster() {
    let demo = Demo::built(&[]);
    demo.set("v1.33.4", "v1.34.3");
    let ran = demo.converge(demo.faults("snapshot-size: 3000000"));
    assert!(ran.stderr.contains("`engine restore --before-upgrade`"), "{ran}");
    let snapshot = demo.command(&["state", "snapshot", "--simulate"]).output().unwrap().stdout;
    assert!(snapshot.starts_with(b"A simulated snapshot") && snapshot.len() == 3_000_000);
    let state = std::fs::read(demo.path(".poolwright/simulation/state.db")).unwrap();
    assert!(!String::from_utf8_lossy(&state).contains("A simulated snapshot"));

    demo.set("v1.34.3", "v1.33.4");
    demo.sim("restore --before-upgrade --yes").success();
    demo.sim("plan").refused(&["only workers run it", "demo-workers-1"]);
    for worker in ["demo-workers-1", "demo-workers-2"] {
        demo.sim(&format!("replace {worker} --yes")).success();
    }
    demo.assert_settled();
    assert_eq!(kubelets(&demo), ["v1.33.4"; 3]);

    demo.sim("destroy --yes").success();
    demo.run("").success();
    demo.sim("state snapshot").refused(&["no upgrade has taken a snapshot"]);
}

#[test]
fn a_snapshot_that_fails_stops_the_upgrade_unless_it_is_skipped() {
    let demo = Demo::built(&[]);
    demo.set("v1.33.4", "v1.34.3");
    demo.run(demo.faults("botched-steps: [Take an etcd snapshot]")).refused(&["demo-control-1"]);
    assert_eq!(kubelets(&demo), ["v1.33.4"; 3]);
    let steps = demo.steps_during(|| drop(demo.converge("--skip-snapshot")));
    assert!(steps.iter().all(|step| step.moment != Moment::Snapshot));
    assert_eq!(kubelets(&demo), ["v1.34.3"; 3]);
    demo.sim("state snapshot").refused(&["no upgrade has taken a snapshot"]);
}

#[test]
fn the_snapshot_that_the_first_release_kept_is_printed_until_the_next_upgrade() {
    let demo = Demo::built(&[]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let location = Location::Folder(demo.path(".poolwright/simulation"));
        let store = Store::open(&location, KeySource::File(demo.path("config/poolwright/key")));
        let lease = store.await.unwrap().lock("local", "demo", "run").await.unwrap();
        let row = (SecretKey::cluster("datastore-snapshot"), b"in one row".to_vec().into());
        lease.save_secrets(&[row]).await.unwrap();
        lease.release("succeeded").await.unwrap();
    });
    assert_eq!(demo.sim("state snapshot").success().stdout, "in one row");
    demo.sim("restore --before-upgrade --yes").refused(&["earlier release", "state snapshot"]);
    demo.set("v1.33.4", "v1.34.3");
    demo.converge("");
    assert!(demo.sim("state snapshot").success().stdout.starts_with("A simulated snapshot"));
}

#[test]
fn a_failure_stops_the_roll_and_the_next_run_skips_what_is_done() {
    let demo = Demo::built(&[("size: 2", "size: 3")]);
    demo.set("v1.33.4", "v1.34.3");
    demo.run(demo.faults("failing-steps: [demo-workers-2]")).refused(&["demo-workers-2"]);
    assert_eq!(kubelets(&demo), ["v1.34.3", "v1.34.3", "v1.33.4", "v1.33.4"]);
    assert_eq!(
        demo.planned(),
        ["update demo-workers-2", "update demo-workers-3", "update kubeconfig"]
    );

    demo.set("v1.34.3", "v1.35.0");
    demo.run("").refused(&["cannot skip a minor version, from v1.33.4"]);
    demo.set("v1.35.0", "v1.34.3");
    assert!(!demo.converge("").stderr.contains("demo-workers-1  drain"));
}

#[test]
fn a_skipped_minor_a_downgrade_and_an_upgrade_during_a_repair_are_refused() {
    let demo = Demo::built(&[("size: 1", "size: 3")]);
    demo.set("v1.33.4", "v1.35.0");
    demo.run("").refused(&[
        "cluster.yaml:2",
        "cannot skip a minor version",
        "upgrade to v1.34 first",
    ]);
    demo.set("v1.35.0", "v1.33.2");
    demo.run("").refused(&["cannot be downgraded from v1.33.4 to v1.33.2"]);
    demo.set("v1.33.2", "v1.34.3");
    let vmid = demo.vmid("demo-control-2");
    demo.site().delete_vm(vmid);
    demo.run("").refused(&["an upgrade cannot begin"]);
}

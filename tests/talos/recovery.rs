//! Backing up and restoring.

use serde_json::json;

use crate::fixture::{CONTROL_1, Fixture, running};
use crate::simulator::Event::*;
use crate::simulator::Pause;

const CONTROL_PLANES: [&str; 3] = [CONTROL_1, "demo-control-2", "demo-control-3"];
const RESTORE: &str = "restore demo.backup --yes";

/// The object `before` is in the backup, and `after` is not.
fn backed_up() -> Fixture {
    let mut cluster = Fixture::new("v1.12.6", 3, 1);
    cluster.generate_secrets();
    cluster.apply();
    cluster.talos.world().objects.insert("before".into(), json!("planted-object"));
    cluster.engine("backup demo.backup");
    let mut world = cluster.talos.world();
    world.objects.remove("before");
    world.objects.insert("after".into(), json!(1));
    world.events.clear();
    drop(world);
    cluster
}

#[track_caller]
fn assert_restored(cluster: &Fixture) {
    assert_eq!(
        (cluster.who(Bootstrapped), cluster.members()),
        (vec![], CONTROL_PLANES.map(String::from).into())
    );
    let worker = cluster.what("demo-workers-1");
    assert!(worker.contains(&KubeletRestarted) && !worker.contains(&Destroyed), "{worker:?}");
    cluster.assert_settled();
    let world = cluster.talos.world();
    assert_eq!(Vec::from_iter(world.objects.keys()), ["before"]);
    assert!(world.nodes.values().all(|node| node["status"]["conditions"][0]["status"] == "True"));
    assert_eq!(world.nodes.len(), world.machines.len());
}

#[test]
fn control_planes_that_run_are_wiped_and_set_back_and_a_later_worker_registers_again() {
    let mut cluster = backed_up();
    cluster.document["pools"]["workers"]["size"] = json!(2);
    cluster.apply();
    cluster.engine(RESTORE);
    assert_eq!(cluster.who(Restored).len(), 1);
    for name in CONTROL_PLANES {
        let events = cluster.what(name);
        assert!(events.contains(&Wiped) && !events.contains(&Destroyed), "{name}: {events:?}");
    }
    assert_restored(&cluster);
}

#[test]
fn a_backup_alone_brings_back_a_cluster_that_lost_its_control_planes_and_its_state() {
    let cluster = backed_up();
    let authority = cluster.configuration(CONTROL_1).at("/cluster/ca").clone();
    CONTROL_PLANES.iter().for_each(|name| cluster.delete_vm(name));
    for folder in [".poolwright", "config"] {
        std::fs::remove_dir_all(cluster.project.path(folder)).unwrap();
    }
    cluster.engine(RESTORE);
    assert_eq!((cluster.who(Configured).len(), cluster.who(Restored).len()), (3, 1));
    assert_eq!(*cluster.configuration(CONTROL_1).at("/cluster/ca"), authority);
    assert_restored(&cluster);
}

#[test]
fn a_restore_that_is_killed_again_and_again_ends_with_the_backups_data() {
    let cluster = backed_up();
    let kills = [
        ("Reset", Pause::After),
        ("EtcdRecover", Pause::After),
        ("Bootstrap", Pause::After),
        ("ServiceRestart", Pause::Before),
    ];
    for (method, when) in kills {
        cluster.talos.pause(method, when);
        cluster.kill_when_paused(RESTORE);
    }
    cluster.engine(RESTORE);
    assert_restored(&cluster);
}

#[test]
fn a_snapshot_that_breaks_off_is_taken_again() {
    let cluster = running("v1.12.6", 1, 0);
    cluster.talos.world().cuts_next_snapshot = true;
    cluster.engine("backup demo.backup");
    assert_eq!(cluster.who(Snapshot).len(), 2);
    cluster.engine(RESTORE);
    assert_eq!(cluster.who(Restored), [CONTROL_1]);
}

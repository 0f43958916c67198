//! The scripts that save and load the datastore.

use poolwright_sdk::linux::testing::unit;

use super::scripts::{machine, steps_of};
use super::*;

const SERVER: &str = "/var/lib/rancher/k3s/server";

#[test]
fn an_etcd_snapshot_leaves_only_the_snapshots_of_others_behind() {
    let (_folder, machine) = machine();
    let folder = format!("{SERVER}/db/snapshots");
    machine.stub("k3s", &format!("[ $2 != save ] || echo new >{folder}/$4-node-2"));
    for name in ["poolwright-backup-node-1", "etcd-snapshot-node-1"] {
        machine.write(&format!("{folder}/{name}"), "old\n");
    }
    let snapshot = &steps_of(json!({}), CONTROL_PLANE, "snapshot")[0];
    assert_eq!(machine.run(snapshot).unwrap(), "new\n");
    assert_eq!(machine.sh(&format!("cd {folder}; echo *")).unwrap(), "etcd-snapshot-node-1\n");

    machine.stub("k3s", "");
    assert!(machine.run(snapshot).unwrap_err().contains("`etcd-snapshot-dir`"));
}

#[test]
fn an_external_datastore_has_no_snapshot_but_its_servers_can_start_afresh() {
    let cluster = sample(json!({ "datastore": "external", "datastore-secret": "postgres" }));
    let units = recipe(&cluster, CONTROL_PLANE).units;
    let has = |moment| units.iter().any(|unit| unit.moment == moment);
    assert_eq!([Moment::Snapshot, Moment::Restore, Moment::Reset].map(has), [false, false, true]);
}

/// Runs the rest of its arguments while rows are committed in the log only, and others not at all.
const WRITER: &str = "import sqlite3, subprocess, sys
db = sqlite3.connect(sys.argv[1])
db.executescript('PRAGMA journal_mode=WAL; CREATE TABLE kine (id); INSERT INTO kine VALUES (1), (2)')
db.execute('INSERT INTO kine VALUES (3)')
subprocess.run(sys.argv[2:], check=True)";
const READER: &str = "import sqlite3, sys
print(sqlite3.connect(sys.argv[1]).execute('SELECT id FROM kine').fetchall())";

#[test]
#[ignore = "needs Python with SQLite"]
fn a_real_sqlite_database_is_copied_while_it_is_written_and_k3s_keeps_running() {
    let (_folder, machine) = machine();
    let database = format!("{SERVER}/db/state.db");
    machine.write(&format!("{SERVER}/token"), "token");
    machine.write(&database, "");
    machine.write("/opt/writer", WRITER);
    machine.write("/opt/reader", READER);
    let python = "/usr/bin/python3";
    let copy = format!("exec {python} /opt/writer {database} {python} \"$@\"");
    machine.stub("python3", &format!("[ \"$1\" = -c ] || {copy}"));
    // A rehearsal's output is text.
    std::fs::remove_file(machine.path("/bin/tar")).unwrap();
    machine.stub("tar", "exec /usr/bin/tar \"$@\" >/opt/output");

    let mut cluster = sample(json!({ "datastore": "sqlite" }));
    cluster.pools[0].size = 1;
    let recipe = recipe(&cluster, CONTROL_PLANE);
    machine.run_unit(unit(&recipe, "snapshot")).unwrap();
    assert!(!machine.read("/calls").contains("systemctl"));
    assert!(!machine.path("/var/lib/poolwright/sqlite-copy").exists());

    machine.sh("mv /opt/output /var/lib/poolwright/k3s-snapshot").unwrap();
    machine.write(&database, "damaged");
    machine.run(&unit(&recipe, "restore").steps[1]).unwrap();
    assert_eq!(machine.sh(&format!("{python} /opt/reader {database}")).unwrap(), "[(1,), (2,)]\n");
}

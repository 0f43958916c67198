//! `backup` and `restore`: the file, what is refused, and a computer with no state or no key.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::demo::Demo;
use crate::support::{Running, eventually};
use crate::terminal::at_terminal;

const PASSPHRASE: &str = "POOLWRIGHT_BACKUP_PASSPHRASE";
const STATE: &str = ".poolwright/simulation/state.db";
const KEY: &str = "config/poolwright/key";
const K3S: &str = "use: k3s, version: v1.33.4+k3s1, settings: { datastore: support }";
const RESTORE: &str = "restore backup --yes";

fn built(edits: &[(&str, &str)]) -> Demo {
    let mut demo = Demo::built(edits);
    demo.0.env(PASSPHRASE, "a passphrase for this test");
    demo
}

fn backed_up(edits: &[(&str, &str)]) -> Demo {
    let demo = built(edits);
    demo.sim("backup backup").success();
    demo
}

/// The simulated site lives beside the state, and stays.
fn lose_state_and_key(demo: &Demo) {
    for name in [STATE, &format!("{STATE}-wal"), &format!("{STATE}-shm"), KEY] {
        fs::remove_file(demo.path(name)).ok();
    }
}

fn delete_vm(demo: &Demo, machine: &str) {
    let vmid = demo.vmid(machine);
    demo.site().delete_vm(vmid);
}

fn drafts(demo: &Demo) -> usize {
    let names = fs::read_dir(demo.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with(".poolwright-backup-")).count()
}

fn history(demo: &Demo) -> Value {
    demo.sim("state history --json").success().json()
}

#[test]
fn a_backup_needs_no_cluster_file_and_no_answer_and_reports_in_one_document() {
    let demo = built(&[]);
    let (vms, before) = (demo.site().vms(), demo.read("cluster.yaml"));
    demo.write("cluster.yaml", "half: [an edit");
    let ran = demo.sim("backup backup --json").success();
    let (result, file) = (ran.json(), demo.path("backup").metadata().unwrap());
    assert_eq!((&result["succeeded"], &result["cluster"]), (&true.into(), &"demo".into()));
    assert_eq!((&result["size"], file.permissions().mode() & 0o777), (&file.len().into(), 0o600));
    let taken: jiff::Timestamp = result["taken"].as_str().unwrap().parse().unwrap();
    assert!(jiff::Timestamp::now().duration_since(taken).as_secs() < 600);
    assert!(
        ran.stderr.contains("Backed up `demo` to backup") && ran.stderr.contains("volumes"),
        "{ran}"
    );
    assert!(!ran.stderr.contains("No changes") && ran.events().is_empty(), "{ran}");
    let text = String::from_utf8_lossy(&fs::read(demo.path("backup")).unwrap()).into_owned();
    assert!(!text.contains("simulated snapshot") && !text.contains("demo-"));

    assert_ne!(demo.sim("backup backup --json").success().json()["taken"], result["taken"]);
    let quiet = demo.sim("backup backup --quiet").success();
    let said = quiet.stderr.lines().filter(|line| !line.starts_with("This is a simulation"));
    assert_eq!((&*quiet.stdout, said.count()), ("", 0), "{quiet}");
    demo.write("cluster.yaml", before);
    assert_eq!(demo.site().vms(), vms);
    demo.assert_settled();
    demo.sim("state snapshot").refused(&["no upgrade has taken a snapshot"]);
}

#[test]
fn a_backup_names_the_machines_and_disks_whose_data_it_leaves_out() {
    let disks = "size: 2, data-disks: [{ slot: 1, size: 5GiB }],";
    let mut demo = Demo::new(&[("size: 2,", disks), ("use: kubeadm, version: v1.33.4", K3S)]);
    demo.append("  files: { role: nfs, size: 1, addresses: 192.168.0.220 }\n");
    demo.append("  database: { role: support, size: 1, addresses: 192.168.0.221 }\n");
    demo.0.env(PASSPHRASE, "a passphrase for this test");
    demo.converge("");
    let left_out = [
        "the contents of persistent volumes",
        "the files on demo-files-1",
        "the data disks of the pool `workers`",
        "the site's file and credentials",
    ];
    assert_eq!(demo.sim("backup backup --json").success().json()["left_out"], json!(left_out));
}

#[test]
fn the_state_or_the_snapshot_alone_can_be_taken_from_a_backup() {
    let demo = backed_up(&[]);
    lose_state_and_key(&demo);
    let snapshot = demo.sim("state snapshot --backup backup").success().stdout;
    assert!(snapshot.starts_with("A simulated snapshot"));
    let steps = demo.steps_during(|| drop(demo.sim("state import backup").success()));
    assert!(steps.is_empty());
    demo.assert_settled();
    demo.sim("kubeconfig").success();
}

#[test]
fn a_restore_that_is_only_planned_changes_nothing() {
    let demo = backed_up(&[]);
    delete_vm(&demo, "demo-control-1");
    let (runs, vms) = (history(&demo), demo.site().vms());
    let plan = demo.sim("restore backup --plan --yes --json").success().json();
    assert!(plan["loss"].is_string() && plan["changes"] != json!([]), "{plan}");
    assert_eq!(history(&demo), runs);
    lose_state_and_key(&demo);
    assert!(demo.sim("restore backup --plan").success().stdout.contains("demo-control-1"));
    assert!(!demo.path(STATE).exists() && !demo.path(KEY).exists());
    assert_eq!(demo.site().vms(), vms);
}

#[test]
fn a_restore_that_began_with_no_state_and_was_killed_converges() {
    let demo = backed_up(&[]);
    delete_vm(&demo, "demo-control-1");
    lose_state_and_key(&demo);
    let running = demo.spawn(&format!("{RESTORE} --simulate {}", demo.faults("boot-ms: 600000")));
    eventually("a boot", 60, || running.stderr().contains("wait for boot"));
    running.kill();
    demo.sim(RESTORE).success();
    demo.assert_settled();
    assert_eq!(demo.vm_names().len(), 3);
}

#[test]
fn a_backup_is_refused_without_a_passphrase_a_place_or_a_datastore() {
    let mut demo = Demo::new(&[]);
    demo.sim("backup backup").refused(&["there is no cluster"]);
    demo.run("--skip-bootstrap").success();
    demo.sim("backup backup").refused(&["needs a passphrase", PASSPHRASE]);
    demo.0.env(PASSPHRASE, "");
    demo.sim("backup backup").refused(&["the passphrase is empty"]);
    demo.0.env(PASSPHRASE, "a passphrase for this test");
    demo.sim("backup backup").refused(&["engine run"]);
    demo.converge("");

    demo.sim("state export export").success();
    for (name, why) in [
        ("cluster.yaml", "exists, and is not a backup"),
        ("export", "exists, and is not a backup"),
        ("config", "is a folder"),
        ("nowhere/backup", "is in a folder that does not exist"),
    ] {
        demo.sim(&format!("backup {name}")).refused(&[name, why]);
    }
    for command in ["backup", "restore"] {
        demo.sim(&format!("{command} backup --skip-bootstrap"))
            .refused(&["leave out --skip-bootstrap"]);
    }
    assert!(!demo.path("backup").exists());
    demo.assert_settled();
}

#[test]
fn a_failed_or_killed_backup_leaves_the_earlier_one_whole() {
    let demo = backed_up(&[]);
    let earlier = fs::read(demo.path("backup")).unwrap();
    for fault in ["failing-steps", "botched-steps"] {
        let faults =
            demo.faults(&format!("{{ {fault}: [Take an etcd snapshot], snapshot-size: 3000000 }}"));
        let ran = demo.sim(&format!("backup backup --json {faults}")).refused(&["demo-control-1"]);
        assert_eq!((&ran.json()["succeeded"], drafts(&demo)), (&false.into(), 0));
    }
    let faults = demo.faults("snapshot-size: 4000000000");
    let running = demo.spawn(&format!("backup backup --simulate {faults}"));
    eventually("a draft", 60, || drafts(&demo) == 1);
    running.kill();
    assert!(fs::read(demo.path("backup")).unwrap() == earlier);
    demo.sim("backup another").success();
    assert_eq!(drafts(&demo), 0);
}

#[test]
fn a_backup_waits_for_a_held_lock_but_not_for_ever() {
    let demo = built(&[]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let location = poolwright_state::Location::Folder(demo.path(".poolwright/simulation"));
    let key = poolwright_state::KeySource::File(demo.path(KEY));
    let store = runtime.block_on(poolwright_state::Store::open(&location, key)).unwrap();
    let lease = runtime.block_on(store.lock("local", "demo", "run")).unwrap();
    let ran = demo.sim("backup backup --lock-wait 1 --json").refused(&["locked"]);
    assert_eq!(ran.json()["failures"][0]["kind"], "locked");

    let mut waiting = demo.spawn("backup backup --simulate");
    std::thread::sleep(Duration::from_secs(3));
    assert!(waiting.child.try_wait().unwrap().is_none());
    runtime.block_on(lease.release("succeeded")).unwrap();
    waiting.wait().success();
}

#[test]
fn a_file_that_is_not_a_whole_backup_of_this_cluster_changes_nothing() {
    let mut demo = backed_up(&[]);
    let good = fs::read(demo.path("backup")).unwrap();
    let mut flipped = good.clone();
    flipped[good.len() / 2] ^= 1;
    demo.write("flipped", flipped);
    demo.write("short", &good[..good.len() - 1]);
    demo.sim("state export export").success();
    for (file, edits) in [("namesake", &[][..]), ("other", &[("name: demo", "name: other")])] {
        fs::copy(backed_up(edits).path("backup"), demo.path(file)).unwrap();
    }
    let runs = history(&demo);
    let vms = demo.site().vms();
    let steps = demo.site().steps().len();

    for (arguments, why) in [
        ("flipped", "flipped: the backup is damaged"),
        ("short", "it is cut short"),
        ("cluster.yaml", "it is not a backup"),
        ("config", "config is not a plain file"),
        ("export", "`engine state import`"),
        ("namesake", "the state holds another cluster that is also named `demo`"),
        ("other", "the backup is of the cluster `other`, and cluster.yaml is for `demo`"),
        ("other --source cluster.yaml", "and the source is for `demo`"),
        ("other --cluster demo", "the backup is of the cluster `other`, not of `demo`"),
        ("--before-upgrade", "no upgrade has taken a snapshot"),
    ] {
        demo.sim(&format!("restore {arguments} --yes")).refused(&[why]);
    }
    demo.sim("state import flipped").refused(&["flipped: the backup is damaged"]);
    assert_eq!(demo.sim("state snapshot --backup short").refused(&["cut short"]).stdout, "");
    demo.0.env(PASSPHRASE, "another");
    demo.sim(RESTORE).refused(&["the passphrase is wrong"]);
    assert_eq!(history(&demo), runs);

    demo.0.env(PASSPHRASE, "a passphrase for this test");
    lose_state_and_key(&demo);
    demo.sim("restore namesake --yes").refused(&["the site's cluster `demo` is not the one"]);
    demo.sim("restore backup").refused(&["no terminal to confirm on"]);
    assert!(demo.sim("status").success().stderr.contains("there is no cluster"));
    assert!(!demo.path(KEY).exists());
    let site = demo.site();
    assert_eq!((site.vms(), site.steps().len()), (vms, steps));
}

#[test]
fn a_computer_with_no_state_no_key_and_no_source_restores_onto_a_new_control_plane() {
    let mut demo = Demo::new(&[("size: 2,", "size: 2, files: [{ path: /etc/key, secret: key }],")]);
    demo.0.env(PASSPHRASE, "a passphrase for this test");
    demo.append("secrets: { key: { file: key.txt } }\n");
    demo.write("key.txt", "a supplied secret");
    demo.converge("");
    demo.sim("backup backup").success();
    let (worker, source) = (demo.vmid("demo-workers-1"), demo.read("cluster.yaml"));
    delete_vm(&demo, "demo-control-1");
    lose_state_and_key(&demo);
    for name in ["cluster.yaml", "key.txt"] {
        fs::remove_file(demo.path(name)).unwrap();
    }

    let ran = demo.sim(RESTORE).success();
    assert!(ran.stderr.contains("the secret `key` cannot be read on this computer"), "{ran}");
    assert_eq!(demo.vmid("demo-workers-1"), worker);
    demo.write("cluster.yaml", source);
    demo.write("key.txt", "a supplied secret");
    demo.assert_settled();
}

#[test]
fn with_no_state_machines_made_since_the_backup_are_taken_back() {
    let demo = backed_up(&[]);
    demo.set("size: 2", "size: 3");
    demo.converge("");
    demo.sim("replace demo-workers-1 --yes").success();
    let names = demo.vm_names();
    lose_state_and_key(&demo);
    let ran = demo.sim(RESTORE).success();
    assert!(ran.stderr.contains("taken back: demo-workers-1, demo-workers-3"), "{ran}");
    assert_eq!(demo.vm_names(), names);
    // No record says which steps they have had.
    assert_eq!(demo.planned(), ["update demo-workers-1", "update demo-workers-3"]);
    demo.converge("");
}

#[test]
fn a_newer_state_keeps_its_records_and_gets_the_backups_secrets_if_its_key_is_lost() {
    let demo = backed_up(&[]);
    demo.set("size: 2", "size: 3");
    demo.converge("");
    fs::remove_file(demo.path(KEY)).unwrap();
    demo.sim("restore backup").refused(&["the backup's secrets take the place", "no terminal"]);
    assert!(!demo.path(KEY).exists());
    let ran = demo.sim(RESTORE).success();
    assert!(!ran.stderr.contains("taken back"), "{ran}");
    demo.assert_settled();
    demo.sim("kubeconfig").success();
}

#[test]
fn a_state_that_recover_rebuilt_gets_its_secrets_back() {
    let demo = backed_up(&[]);
    lose_state_and_key(&demo);
    demo.sim("recover").success();
    demo.run("").refused(&["secrets of `demo` are lost", "engine restore"]);
    demo.sim(RESTORE).success();
    demo.assert_settled();
}

#[test]
#[ignore = "needs script, from util-linux"]
fn at_a_terminal_a_restore_takes_the_clusters_name() {
    let demo = backed_up(&[]);
    demo.set("size: 2", "size: 3");
    demo.converge("");
    delete_vm(&demo, "demo-control-1");
    lose_state_and_key(&demo);
    let (succeeded, screen) = at_terminal(&demo, "restore backup --simulate", "yes");
    assert!(!succeeded && screen.contains("not confirmed"), "{screen}");
    assert!(demo.sim("status").success().stderr.contains("there is no cluster"));
    let (succeeded, screen) = at_terminal(&demo, "restore backup --simulate", "demo");
    assert!(succeeded, "{screen}");
    demo.assert_settled();
}

/// The most memory that it has had resident, in MiB, as last seen before it ends.
fn peak_memory(mut running: Running) -> u64 {
    let (path, began) = (format!("/proc/{}/status", running.child.id()), Instant::now());
    let mut peak = None;
    while running.child.try_wait().unwrap().is_none() {
        assert!(began.elapsed().as_secs() < 900, "{}", running.stderr());
        let status = fs::read_to_string(&path).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak = line.map(|line| line.trim_end_matches("kB").trim().parse::<u64>().unwrap()).or(peak);
        std::thread::sleep(Duration::from_millis(10));
    }
    running.wait().success();
    peak.unwrap().div_ceil(1024)
}

#[test]
#[ignore = "writes 4 GiB, and reads Linux's /proc"]
fn two_gibibytes_of_data_need_under_200_mebibytes_of_memory() {
    let demo = built(&[]);
    let faults = demo.faults(&format!("snapshot-size: {}", 2_u64 << 30));
    let measure = |line: &str| {
        let began = Instant::now();
        let peak = peak_memory(demo.spawn(&format!("{line} --simulate {faults}")));
        println!("engine {line}: {peak} MiB at most, {:.0?}", began.elapsed());
        assert!(peak < 200);
    };
    measure("backup backup");
    assert!(demo.path("backup").metadata().unwrap().len() > 2 << 30);
    measure(RESTORE);
    fs::remove_file(demo.path("backup")).unwrap();
    demo.set("v1.33.4", "v1.34.3");
    measure("run --yes");
    assert!(demo.path(STATE).metadata().unwrap().len() > 2 << 30);
}

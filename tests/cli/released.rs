//! What a release has stored opens in every later one. The files under `released/1` were made by
//! the first release under `--simulate`, and are never made anew.

use std::collections::BTreeMap;

use serde_json::Value;
use sqlx::Connection;

use crate::demo::Demo;
use crate::support::{Project, repository};

// The units that were mended since that release, with what running them again costs. A change that
// adds to these lists rolls every cluster, so it needs a reason. A service restarts only if its files differ.
const KUBEADM: &str = "host-keys live, system restart, kubernetes restart, endpoint restart";
const KUBEADM_WITH_VIP: &str = "host-keys live, system restart, kubernetes restart, \
    kube-vip restart, interface live, control-plane restart, endpoint restart";
const KUBEADM_WITH_NFS: &str =
    "host-keys live, system restart, nfs-client live, kubernetes restart, endpoint restart";
const KUBEADM_CONTROL_WITH_NFS: &str = "host-keys live, system restart, nfs-client live, \
    kubernetes restart, control-plane restart, endpoint restart";
const K3S: &str = "host-keys live, system restart, k3s restart, interface live";
const K3S_WITH_VIP: &str =
    "host-keys live, system restart, k3s restart, interface live, kube-vip restart";
const K3S_WITH_NFS: &str =
    "host-keys live, system restart, nfs-client live, k3s restart, interface live";
/// On a k3s server that has been set up in full.
const NAMES: &str = "certificate-names restart";
const DATABASE: &str = "host-keys live, packages live, mariadb restart";
const NFS: &str = "host-keys live, packages live, nfs live";
const BALANCER: &str = "host-keys live, packages live, haproxy live";

fn stored(path: &str) -> Vec<u8> {
    std::fs::read(repository("tests/cli/released/1").join(path)).unwrap()
}

fn released(folder: &str) -> Demo {
    let mut demo = Demo(Project::new());
    demo.0.env("POOLWRIGHT_PASSPHRASE", "fixture");
    demo.0.env("POOLWRIGHT_BACKUP_PASSPHRASE", "backup");
    demo.0.env("BACKUP_KEY", "planted");
    demo.write("cluster.yaml", stored(&format!("{folder}/cluster.yaml")));
    for name in ["site", "state.db"] {
        demo.write(&format!(".poolwright/simulation/{name}"), stored(&format!("{folder}/{name}")));
    }
    demo
}

/// The whole plan: each change as `ACTION MACHINE`, with its differences.
#[track_caller]
fn assert_plans(demo: &Demo, expected: &[(&str, &str)]) {
    let plan = demo.plan();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let changes = plan["changes"].as_array().unwrap().iter().map(|change| {
        let name = text(change.get("machine").unwrap_or(&change["resource"])).replace("demo-", "");
        let differences = change["differences"].as_array().unwrap().iter();
        let differences = differences.map(|d| text(&d["field"]) + " " + &text(&d["impact"]));
        (format!("{} {name}", text(&change["action"])), Vec::from_iter(differences).join(", "))
    });
    let expected = expected.iter().map(|&(change, units)| (change.to_owned(), units.to_owned()));
    assert_eq!(Vec::from_iter(changes), Vec::from_iter(expected));
    assert_eq!(plan["deferred"], Value::Array(Vec::new()));
}

/// Converges, and returns the machines that were deleted, replaced or rebooted on the way.
#[track_caller]
fn disturbed_by_a_run(demo: &Demo) -> Vec<String> {
    let boots = || -> BTreeMap<String, (u64, u32)> {
        let vms = demo.site().vms().into_iter();
        vms.map(|vm| (vm.config["name"].clone(), (vm.serial, vm.boots))).collect()
    };
    let before = boots();
    demo.converge("");
    let after = boots();
    assert!(after.keys().all(|name| before.contains_key(name)), "{after:?}");
    before.keys().filter(|name| before.get(*name) != after.get(*name)).cloned().collect()
}

fn sql(demo: &Demo, statement: &'static str) {
    sqlx::any::install_default_drivers();
    let url = format!("sqlite://{}", demo.path(".poolwright/simulation/state.db").display());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut connection = sqlx::AnyConnection::connect(&url).await.unwrap();
        sqlx::raw_sql(statement).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
    });
}

#[test]
fn a_state_of_format_1_gives_its_secrets_and_its_cluster_can_grow_and_go() {
    let demo = released(".");
    assert!(demo.sim("kubeconfig").success().stdout.contains("192.168.0.200:6443"));
    assert!(demo.sim("state history").success().stdout.contains("succeeded"));
    assert_plans(
        &demo,
        &[
            ("update control-1", KUBEADM_WITH_VIP),
            ("update workers-1", KUBEADM),
            ("update workers-2", KUBEADM),
        ],
    );
    assert_eq!(disturbed_by_a_run(&demo), [""; 0]);
    demo.set("size: 2", "size: 3");
    demo.converge("");
    demo.sim("destroy --yes").success();
    assert_eq!(demo.vm_names().len(), 0);
}

#[test]
fn kubeadm_with_support_machines_runs_only_mended_units_from_its_state_or_its_export() {
    let expected = [
        ("update control-1", KUBEADM_CONTROL_WITH_NFS),
        ("update control-2", KUBEADM_CONTROL_WITH_NFS),
        ("update control-3", KUBEADM_CONTROL_WITH_NFS),
        ("update files-1", NFS),
        ("update front-1", BALANCER),
        ("update workers-1", KUBEADM_WITH_NFS),
    ];
    let demo = released("kubeadm");
    assert_plans(&demo, &expected);
    let kubeconfig = demo.sim("kubeconfig").success().stdout;

    let demo = released("kubeadm");
    std::fs::remove_file(demo.path(".poolwright/simulation/state.db")).unwrap();
    demo.write("backup", stored("kubeadm/backup"));
    demo.sim("state import backup").success();
    assert_plans(&demo, &expected);
    assert_eq!(demo.sim("kubeconfig").success().stdout, kubeconfig);
    assert_eq!(disturbed_by_a_run(&demo), [""; 0]);
}

#[test]
fn k3s_with_support_machines_runs_only_mended_units() {
    let demo = released("k3s");
    assert_plans(
        &demo,
        &[
            ("update control-1", &format!("{K3S_WITH_NFS}, {NAMES}")),
            ("update control-2", &format!("{K3S_WITH_NFS}, {NAMES}")),
            ("update database-1", DATABASE),
            ("update files-1", NFS),
            ("update front-1", BALANCER),
            ("update workers-1", K3S_WITH_NFS),
        ],
    );
    assert_eq!(disturbed_by_a_run(&demo), [""; 0]);
}

#[test]
fn with_the_flavour_of_that_release_a_new_engine_changes_nothing() {
    let demo = released("k3s");
    let flavour = repository("tests/plugins/released/0.1.0/flavour/plugin.wasm");
    std::fs::copy(flavour, demo.path("k3s.wasm")).unwrap();
    demo.set("use: k3s", "use: ./k3s.wasm");
    assert_plans(&demo, &[]);
}

#[test]
fn what_a_clone_now_keeps_or_sheds_reboots_no_machine_of_that_release() {
    let demo = released("kubeadm");
    let site = demo.site();
    for template in [9000, 9001] {
        let nic = "virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1";
        for (key, value) in [("cpu", "EPYC"), ("agent", "1"), ("net0", nic), ("balloon", "512")] {
            site.edit_vm(template, key, Some(value));
        }
    }
    // That release let its clones inherit these.
    for vm in site.vms() {
        for (key, value) in [("balloon", "512"), ("localtime", "1"), ("hotplug", "disk,memory")] {
            site.edit_vm(vm.vmid, key, Some(value));
        }
    }
    drop(site);
    assert!(demo.plan()["warnings"].to_string().contains("`proxmox.balloon: true` ends that"));
    assert_eq!(disturbed_by_a_run(&demo), [""; 0]);
}

#[test]
fn two_control_planes_leave_a_mended_restart_until_there_are_three() {
    let flavour = ("use: kubeadm, version: v1.33.4", "use: ./k3s.wasm, version: v1.33.4+k3s1");
    let demo = Demo::new(&[flavour, ("size: 2", "size:  1"), ("size: 1", "size: 2")]);
    let released = repository("tests/plugins/released/0.1.0/flavour/plugin.wasm");
    std::fs::copy(released, demo.path("k3s.wasm")).unwrap();
    demo.run("").success();
    demo.set("./k3s.wasm", "k3s");
    demo.run("").success();
    assert_eq!(demo.planned(), [""; 0]);
    let mended = |cost| {
        ["system", "k3s", "kube-vip", "certificate-names"].map(|unit| format!("{unit} {cost}"))
    };
    assert_eq!(demo.differences("demo-control-1"), mended("new-machines-only"));

    demo.set("size: 2", "size: 3");
    assert_eq!(demo.differences("demo-control-1"), mended("restart"));
    demo.converge("");
}

#[test]
fn talos_needs_nothing_and_its_add_on_can_still_be_removed() {
    let demo = released("talos");
    assert_plans(&demo, &[]);
    assert!(demo.sim("talosconfig").success().stdout.contains("192.168.0.201"));
    let has_greeting = || demo.site().objects().iter().any(|object| object.name == "greeting");
    assert!(has_greeting());
    demo.write("cluster.yaml", demo.read("cluster.yaml").split_once("addons:").unwrap().0);
    assert_eq!(disturbed_by_a_run(&demo), [""; 0]);
    assert!(!has_greeting());
}

#[test]
fn a_manifest_that_it_stored_in_clear_is_erased_from_every_page() {
    let demo = released("kubeadm");
    let copies = || {
        let state = crate::secrets::bytes_under(&demo.path(".poolwright"));
        String::from_utf8_lossy(&state).matches("data: { a: b }").count()
    };
    assert!(copies() >= 2);
    // Any command that may write does it, even one that is then refused.
    demo.sim("reboot nobody --yes").refused(&["nobody"]);
    assert_eq!(copies(), 0);
    assert!(!demo.planned().iter().any(|change| change.contains("addon")));
}

#[test]
fn its_saved_plan_opens_and_names_the_plugin_that_has_changed_since() {
    let demo = released("talos");
    demo.write("saved.json", stored("talos/saved.json"));
    demo.sim("run saved.json --yes").refused(&["is stale", "is not the one that made it"]);
    assert_eq!(demo.vm_names().len(), 5);
}

#[test]
fn a_first_run_that_stopped_at_a_join_is_finished() {
    let demo = released("mid-create");
    assert_plans(
        &demo,
        &[
            ("update control-1", K3S_WITH_VIP),
            ("update control-2", K3S_WITH_VIP),
            ("update control-3", ""),
            ("update workers-1", K3S),
            ("update workers-2", K3S),
        ],
    );
    assert_eq!(disturbed_by_a_run(&demo), [""; 0]);
    assert_eq!(demo.site().members().len(), 3);
}

#[test]
fn a_roll_that_stopped_at_a_drain_is_finished_and_its_node_is_uncordoned() {
    let demo = released("mid-roll");
    assert_eq!(demo.site().nodes().iter().filter(|node| !node.schedulable).count(), 1);
    let resized = format!("memory reboot, {KUBEADM}");
    assert_plans(
        &demo,
        &[
            ("update control-1", KUBEADM_WITH_VIP),
            ("update workers-1", &resized),
            ("update workers-2", &resized),
        ],
    );
    assert_eq!(disturbed_by_a_run(&demo), ["demo-workers-1", "demo-workers-2"]);
}

#[test]
fn a_removal_that_stopped_after_the_node_had_left_is_finished() {
    let demo = released("mid-removal");
    let server = format!("{K3S_WITH_VIP}, {NAMES}");
    let expected =
        [("update control-1", &*server), ("update workers-1", K3S), ("delete workers-2", "")];
    assert_plans(&demo, &expected);
    assert_eq!(disturbed_by_a_run(&demo), ["demo-workers-2"]);
}

#[test]
fn a_record_of_a_newer_release_says_so_and_blocks_no_other_cluster() {
    const NEWER: [&str; 2] = ["`demo` was written by a newer release", "record format 99"];
    for edit in [
        r#"UPDATE clusters SET record = '{"format":99,"all":"new"}'"#,
        r#"UPDATE machines SET record = '{"format":99}' WHERE machine = 'demo-workers-2'"#,
    ] {
        let demo = released("talos");
        demo.sim("state export backup").success();
        sql(&demo, edit);
        for command in ["status", "run cluster.yaml --yes", "destroy --yes", "state import backup"]
        {
            demo.sim(command).refused(&NEWER);
        }

        let other = demo.read("cluster.yaml").replace("name: demo", "name: other");
        demo.write("other.yaml", other.replace("192.168.0.", "192.168.1."));
        let ran = demo.sim("run other.yaml --yes --skip-bootstrap").success();
        assert!(ran.to_string().contains("its addresses were not compared"), "{ran}");
        demo.sim("status").refused(&["--cluster: demo, other"]);
        demo.sim("status --cluster other").success();
        demo.sim("destroy --cluster other --yes").success();
        assert_eq!(demo.vm_names().len(), 5);
    }
}

#[test]
fn a_damaged_record_is_mended_by_the_import_that_its_error_advises() {
    let demo = released("talos");
    demo.sim("state export backup").success();
    sql(&demo, "UPDATE machines SET record = '{'; UPDATE clusters SET serial = serial + 1");
    demo.sim("plan cluster.yaml").refused(&["record of `demo` is damaged", "engine state import"]);
    demo.sim("state import backup").success();
    assert_plans(&demo, &[]);
}

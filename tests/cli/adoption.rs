//! `adopt` and `release`, on a simulated cluster that the engine has built and let go.

use std::collections::BTreeMap;

use poolwright_model::wit::steps::Moment;

use crate::demo::Demo;

const KUBEADM: &str = "use: kubeadm, version: v1.33.4";
const IMPORT: &str =
    "import --ids 100,101,102,103,104 --name shop --flavour kubeadm --flavour-version 1.33.4";

/// Three control planes and two workers that no state knows, and a file that lists them.
fn running() -> Demo {
    let demo = Demo::built(&[("size: 1", "size: 3")]);
    demo.sim("release --yes").success();
    (100..105).for_each(|vmid| demo.site().edit_vm(vmid, "tags", Some("k8s")));
    demo.write("cluster.yaml", demo.sim(IMPORT).success().stdout);
    demo.set("{ address: \"192.168.0.201:6443\" }", "{ vip: 192.168.0.200 }");
    demo
}

fn adopted() -> Demo {
    let demo = running();
    demo.sim("adopt --yes").success();
    demo
}

/// All of each VM but its description.
fn hardware(demo: &Demo) -> Vec<(u32, BTreeMap<String, String>)> {
    let vms = demo.site().vms().into_iter();
    vms.map(|mut vm| (vm.config.remove("description"), (vm.boots, vm.config)).1).collect()
}

#[test]
fn a_running_cluster_is_adopted_as_it_is_and_released_as_it_was() {
    let demo = running();
    demo.site().edit_vm(100, "description", Some("Racked in May.\n\nAsk before touching."));
    let (before, vms) = (hardware(&demo), demo.site().vms());
    insta::assert_snapshot!("imported_from_the_site", demo.read("cluster.yaml"));
    assert!(demo.sim("plan").success().stdout.contains("`engine adopt` would do"));
    demo.run("").refused(&["have yet to be adopted", "engine adopt"]);
    assert_eq!(demo.site().vms(), vms);

    let mut steps = demo.steps_during(|| drop(demo.sim("adopt --yes").success()));
    steps.retain(|step| ![Moment::Credentials, Moment::Observe].contains(&step.moment));
    let mut moments = Vec::from_iter(steps.iter().map(|step| step.moment));
    moments.dedup();
    assert_eq!(moments, [Moment::Snapshot, Moment::Prepare]);
    assert_eq!(hardware(&demo), before);
    assert_eq!(demo.site().authorized_keys(100).unwrap().len(), 1);
    demo.assert_settled();
    assert_eq!(demo.plan()["deferred"], serde_json::json!([]));
    demo.sim("doctor").success();
    demo.sim("adopt --yes").success();

    demo.sim("release --yes").success();
    assert_eq!(demo.site().vms(), vms);
    assert_eq!(demo.site().authorized_keys(100).unwrap(), [""; 0]);
    assert!(demo.sim("status").success().stderr.contains("no cluster"));
}

#[test]
fn an_adopted_cluster_grows_is_upgraded_and_becomes_an_ordinary_one() {
    let mut demo = adopted();
    demo.0.env("POOLWRIGHT_BACKUP_PASSPHRASE", "a passphrase for the tests");
    demo.set("size: 2", "size: 3");
    demo.set("\"192.168.0.11\"]", "\"192.168.0.11\", 192.168.0.12-192.168.0.20]");
    assert_eq!(demo.planned(), ["create demo-workers-3"]);
    demo.converge("");
    demo.set("v1.33.4", "v1.34.3");
    demo.converge("");
    assert!(demo.site().nodes().iter().all(|node| node.kubelet_version == "v1.34.3"));
    for line in ["renew --yes", "reboot --all --yes", "backup kept.backup"] {
        demo.sim(line).success();
    }

    demo.set("cni: \"none\"", "cni: none\n    kubelet-args: { v: '2' }");
    assert_eq!(demo.differences("demo-workers-1"), ["settings new-machines-only"]);
    assert_eq!(demo.differences("demo-workers-3"), ["kubernetes restart"]);
    demo.converge("");
    let serials = Vec::from_iter(demo.site().vms().iter().take(5).map(|vm| vm.serial));
    demo.sim("replace --outdated --yes").success();
    demo.assert_settled();
    assert!(demo.site().vms().iter().all(|vm| !serials.contains(&vm.serial)));
    demo.set("size: 3\n    adopt: [103", "size: 1\n    adopt: [103");
    demo.converge("");
    assert_eq!(demo.vm_names().len(), 4);
}

#[test]
fn a_restore_sets_adopted_control_planes_up_anew() {
    let mut demo = adopted();
    demo.0.env("POOLWRIGHT_BACKUP_PASSPHRASE", "a passphrase for the tests");
    demo.sim("backup kept.backup").success();
    let steps = demo.steps_during(|| drop(demo.sim("restore kept.backup --yes").success()));
    assert!(steps.iter().any(|step| step.title == "kubeadm init"));
    demo.assert_settled();
}

#[test]
fn what_does_not_fit_is_refused_before_any_change() {
    let demo = running();
    let other = crate::demo::FILE.replace("name: demo", "name: other").replace("168.0.", "168.1.");
    demo.write("other.yaml", other);
    demo.sim("run other.yaml --yes").success();
    let (file, vms) = (demo.read("cluster.yaml"), demo.site().vms());
    let refused = |edits: &[(&str, &str)], words: &[&str]| {
        edits.iter().for_each(|(from, to)| demo.set(from, to));
        demo.sim("adopt --yes").refused(words);
        demo.write("cluster.yaml", &file);
    };
    refused(&[("103, 104", "103, 999")], &["cluster.yaml:", "no machine with the ID 999"]);
    refused(&[("103, 104", "103, 106")], &["106 is other-workers-1 of the cluster `other`"]);
    refused(&[("103, 104", "103, 100")], &["100 is listed at"]);
    refused(&[("103, 104", "104, 103")], &["104 is the Node `demo-workers-2`"]);
    refused(
        &[("size: 3", "size: 2"), (", 102]", "]")],
        &["etcd has a member `demo-control-3` that is not listed"],
    );
    refused(&[("v1.33.4", "v1.33.5")], &["runs kubernetes v1.33.4", "write v1.33.4"]);
    refused(&[("cores: 2", "cores: 4")], &["`cores` of demo-control-1 is 2", "write 2"]);
    refused(&[("user: \"poolwright\"", "user: root")], &["refused the key of root", "--ssh-key"]);
    demo.sim("adopt --ssh-key cluster.yaml").refused(&["cluster.yaml", "name the private key"]);
    demo.sim("adopt --talosconfig cluster.yaml").refused(&["cluster.yaml", "has no `ca`"]);
    demo.sim("adopt").refused(&["--yes"]);
    demo.sim(&IMPORT.replace("104", "105")).refused(&["105 belongs to the cluster `other`"]);
    assert_eq!(demo.site().vms(), vms);
    demo.sim("status --cluster shop").refused(&["no cluster `shop`"]);
}

#[test]
fn a_cluster_whose_state_and_key_are_lost_is_got_back() {
    let flavours = [KUBEADM, "use: k3s, version: v1.33.4+k3s1"];
    for flavour in flavours {
        let demo = Demo::built(&[(KUBEADM, flavour), ("size: 1", "size: 3")]);
        let before = hardware(&demo);
        std::fs::remove_dir_all(demo.path("config")).unwrap();
        for file in ["state.db", "state.db-wal", "state.db-shm"] {
            std::fs::remove_file(demo.path(".poolwright/simulation").join(file)).ok();
        }
        demo.run("").refused(&["engine adopt"]);
        demo.sim("adopt --yes").success();
        demo.converge("");
        assert_eq!(hardware(&demo), before);
        demo.set("size: 2", "size: 3");
        demo.converge("");
    }
}

#[test]
fn machines_that_were_marked_wrongly_are_not_destroyed_and_can_be_released() {
    let demo = running();
    let file = demo.read("cluster.yaml");
    demo.set("103, 104", "104, 103");
    demo.sim("adopt --skip-bootstrap --yes").success();
    demo.sim("destroy --yes").refused(&["is unfinished", "engine release"]);
    demo.write("cluster.yaml", file);
    demo.sim("adopt --yes").refused(&["marked 104 as demo-workers-1", "engine release"]);
    for line in
        ["release --yes", "adopt --yes", "adopt --skip-bootstrap --yes", "reboot --all --yes"]
    {
        demo.sim(line).success();
    }

    demo.set("size: 2", "size: 1");
    demo.converge("");
    for file in ["state.db", "state.db-wal", "state.db-shm"] {
        std::fs::remove_file(demo.path(".poolwright/simulation").join(file)).ok();
    }
    demo.sim("adopt --yes").success();
    demo.sim("destroy --yes").success();
}

#[test]
fn a_plan_program_cannot_adopt() {
    let program = crate::support::repository("examples/plan/plan.wasm");
    let ran = Demo::new(&[]).sim(&format!("adopt {} --yes", program.display()));
    ran.refused(&["only from a cluster file"]);
}

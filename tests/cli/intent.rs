//! Each command does what it is asked and no more, under the same guards, and can be run again.

use std::collections::BTreeMap;

use serde_json::json;

use crate::demo::Demo;
use crate::support::{Project, Ran, eventually, repository};

const GATEWAY: &str = "gateway: 192.168.0.1,";
const WRONG_GATEWAY: &str = "gateway: 192.168.0.254,";
const NO_DELETIONS: &str = "guards: [{ use: guardrails, settings: { max-deletions: 0 } }]\n";

/// What tells a VM from its successor, by name.
fn serials(demo: &Demo) -> BTreeMap<String, u64> {
    let vms = demo.site().vms();
    vms.iter().map(|vm| (vm.name().to_owned(), vm.serial)).collect()
}

/// The machines that were made, replaced or deleted since `before`.
fn renewed(demo: &Demo, before: &BTreeMap<String, u64>) -> Vec<String> {
    let now = serials(demo);
    let mut names: Vec<_> = before.keys().chain(now.keys()).cloned().collect();
    names.retain(|name| before.get(name) != now.get(name));
    names.sort();
    names.dedup();
    names
}

fn setting(demo: &Demo, machine: &str, key: &str) -> String {
    let vms = demo.site().vms();
    vms.iter().find(|vm| vm.name() == machine).unwrap().config[key].clone()
}

fn changes(ran: &Ran) -> Vec<String> {
    let json = ran.json();
    let line = |change: &serde_json::Value| {
        let name = change.get("machine").unwrap_or(&change["resource"]);
        format!("{} {}", change["action"].as_str().unwrap(), name.as_str().unwrap())
    };
    json["changes"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn destroy_passes_the_guards_of_the_site_and_of_the_cluster() {
    let demo = Demo::new(&[]);
    demo.append(NO_DELETIONS);
    demo.converge("");
    let denial = ["a guard denies", "deletes 3 of its machines, and the most is 0"];
    demo.sim("destroy --yes").refused(&[denial[0], denial[1], "unless --source"]);

    demo.set(NO_DELETIONS, "");
    let site = "proxmox: { endpoint: 'https://pve.invalid', token: 'a@pve!b=c' }\n";
    demo.write("guarded.yaml", format!("{site}{NO_DELETIONS}"));
    demo.sim("destroy --yes --source cluster.yaml --site guarded.yaml").refused(&denial);
    assert_eq!(demo.vm_names().len(), 3);
    demo.sim("destroy --yes --source cluster.yaml").success();
    assert_eq!(demo.vm_names().len(), 0);
}

#[test]
fn replace_reads_the_source_as_it_is_now_and_leaves_its_other_edits() {
    let demo = Demo::new(&[]);
    std::fs::rename(demo.path("cluster.yaml"), demo.path("shop.yaml")).unwrap();
    demo.sim("run shop.yaml --yes").success();
    let before = serials(&demo);
    demo.edit("shop.yaml", "cores: 2", "cores: 4, labels: { tier: new }");
    demo.edit("shop.yaml", "size: 2", "size: 4");
    demo.edit("shop.yaml", "pools:", "protect: true\npools:");

    let ran = demo.sim("replace demo-workers-1 --yes --json").success();
    assert_eq!(changes(&ran), ["replace demo-workers-1"]);
    assert_eq!(renewed(&demo, &before), ["demo-workers-1"]);
    assert_eq!(
        ["demo-workers-1", "demo-workers-2"].map(|m| setting(&demo, m, "cores")),
        ["4", "2"]
    );
    let left = ["control-1", "workers-2"].map(|name| format!("update demo-{name}"));
    let more =
        ["create demo-workers-3", "create demo-workers-4", "update cluster"].map(String::from);
    assert_eq!(demo.changes("shop.yaml --simulate"), [&left[..], &more[..]].concat());

    demo.edit("shop.yaml", "size: 4", "size: 1");
    demo.sim("replace demo-workers-2 --yes").refused(&["demo-workers-2 would have no successor"]);
    demo.edit("shop.yaml", "v1.33.4", "v1.34.1");
    demo.sim("replace demo-workers-1 --yes").refused(&["the control plane does not run yet"]);
    demo.write("other.yaml", crate::demo::FILE.replace("name: demo", "name: other"));
    demo.sim("replace demo-workers-1 --yes --source other.yaml").refused(&["is for `other`"]);
}

#[test]
fn a_balancer_follows_a_replaced_control_plane_and_gets_no_other_edit() {
    let demo = Demo::new(&[("size: 1,", "size: 3,"), ("vip: 192.168.0.200", "balancer: lb")]);
    demo.append("  lb: { role: balancer, size: 1, addresses: 192.168.0.200 }\n");
    demo.converge("");
    demo.set("192.168.0.201-192.168.0.207", "192.168.0.202-192.168.0.207");
    demo.set("role: balancer,", "role: balancer, files: [{ path: /etc/motd, content: hello }],");

    let ran = demo.sim("replace demo-control-1 --yes --json").success();
    assert_eq!(changes(&ran), ["replace demo-control-1", "update demo-lb-1"]);
    let applied = ran.json()["changes"][1]["differences"].take();
    let left = demo.plan()["changes"].take();
    assert_eq!(demo.planned(), ["update demo-lb-1"]);
    let fields = |list: &serde_json::Value| {
        Vec::from_iter(list.as_array().unwrap().iter().map(|d| d["field"].to_string()))
    };
    let (applied, left) = (fields(&applied), fields(&left[0]["differences"]));
    assert!(
        left.len() == 1 && !applied.is_empty() && !applied.contains(&left[0]),
        "{applied:?} {left:?}"
    );
}

#[test]
fn replace_runs_a_plan_program_again_with_the_inputs_of_its_last_run() {
    let demo = Demo(Project::new());
    std::fs::copy(repository("examples/plan/plan.wasm"), demo.path("plan.wasm")).unwrap();
    demo.write("values.yaml", "workers: 1");
    demo.sim("run plan.wasm --values values.yaml --set workers=4 --yes").success();
    let before = serials(&demo);
    demo.sim("replace demo-workers-4 --yes --set workers=3").refused(&["no successor"]);
    demo.sim("replace demo-workers-4 --yes").success();
    assert_eq!(renewed(&demo, &before), ["demo-workers-4"]);
    demo.write("values.yaml", "wrokers: 1");
    demo.sim("replace demo-workers-4 --yes").refused(&["values.yaml", "did you mean `workers`"]);
}

#[test]
fn replace_without_the_source_says_that_it_uses_the_last_copy() {
    let demo = Demo::built(&[]);
    let before = serials(&demo);
    demo.set("name: demo", "name: other");
    let ran = demo.sim("replace demo-workers-2 --yes").success();
    assert!(ran.stderr.contains("its last run's copy is used"), "{ran}");
    assert_eq!(renewed(&demo, &before), ["demo-workers-2"]);
}

#[test]
fn replace_does_not_go_on_with_a_shrink_whether_or_not_it_was_taken_back() {
    let demo = Demo::built(&[("size: 2", "size: 4")]);
    let before = serials(&demo);
    demo.set("size: 4", "size: 2");
    demo.run(demo.faults("blocked-drains: [demo-workers-3, demo-workers-4]")).refused(&[]);
    demo.sim("replace demo-workers-1 --yes").success();
    demo.set("size: 2", "size: 4");
    demo.sim("replace demo-workers-2 --yes").success();
    assert_eq!(renewed(&demo, &before), ["demo-workers-1", "demo-workers-2"]);
    demo.converge("");
}

#[test]
fn a_failed_replace_is_finished_by_the_same_command_which_repeats_nothing() {
    for named in ["demo-workers-1 demo-workers-2", "--outdated"] {
        let demo = Demo::built(&[]);
        demo.set("size: 2,", "size: 2, image: { template: ubuntu-24.04 },");
        let (before, replace) = (serials(&demo), format!("replace {named} --yes"));
        let second = "injections: [{ matching: /clone, nth: 2, times: 99, effect: fail-task }]";
        demo.sim(&format!("{replace} {}", demo.faults(second))).refused(&["same command again"]);

        let halfway = serials(&demo);
        demo.sim(&replace).success();
        assert_eq!(renewed(&demo, &halfway), ["demo-workers-2"], "{named}");
        assert_eq!(renewed(&demo, &before), ["demo-workers-1", "demo-workers-2"]);
        demo.assert_settled();

        let done = serials(&demo);
        demo.sim("replace demo-workers-1 demo-workers-2 --yes").success();
        assert_eq!(renewed(&demo, &done), ["demo-workers-1", "demo-workers-2"]);
    }
}

#[test]
fn a_machine_that_is_no_node_is_not_replaced_twice_either() {
    let demo = Demo::new(&[("vip: 192.168.0.200", "balancer: lb")]);
    demo.append("  lb: { role: balancer, size: 1, addresses: 192.168.0.200 }\n");
    demo.converge("");
    let (before, replace) = (serials(&demo), "replace demo-lb-1 demo-workers-1 --yes");
    let blocked = demo.faults("blocked-drains: [demo-workers-1]");
    demo.sim(&format!("{replace} {blocked}")).refused(&[]);
    assert_eq!(renewed(&demo, &before), ["demo-lb-1"]);
    let halfway = serials(&demo);
    demo.sim(replace).success();
    assert_eq!(renewed(&demo, &halfway), ["demo-workers-1"]);
}

#[test]
fn a_run_that_removed_a_dead_machine_and_then_failed_takes_the_same_flags_again() {
    let demo = Demo::built(&[("size: 2", "size: 3")]);
    demo.set("size: 3", "size: 1");
    let blocked = demo.faults("blocked-drains: [demo-workers-2]");
    demo.run(&format!("--dead demo-workers-3 {blocked}")).refused(&[]);
    assert!(!demo.vm_names().contains(&"demo-workers-3".to_owned()));
    demo.run("--dead demo-workers-3").success();
    assert_eq!(demo.vm_names(), ["demo-control-1", "demo-workers-1"]);
    demo.run("--dead demo-workers-3").refused(&["there is no machine"]);
}

#[test]
fn machines_that_never_came_up_are_made_anew_from_the_corrected_file() {
    let demo = Demo::new(&[(GATEWAY, WRONG_GATEWAY), ("cores: 2,", "cores: 2, boot-timeout: 1s,")]);
    demo.run(demo.faults("boot-ms: 100000000")).refused(&[]);
    demo.set(WRONG_GATEWAY, GATEWAY);
    assert_eq!(demo.differences("demo-control-1"), ["networks.lan.gateway replace"]);
    demo.assert_no_changes("cluster.yaml --simulate --skip-bootstrap");
    demo.converge("");
    assert!(setting(&demo, "demo-workers-2", "ipconfig0").contains("gw=192.168.0.1,"));

    // One that is in service is only outdated, beside a new one that is not.
    demo.set(GATEWAY, WRONG_GATEWAY);
    demo.set("size: 2", "size: 3");
    demo.run(demo.faults("boot-ms: 100000000")).refused(&[]);
    demo.set(WRONG_GATEWAY, "gateway: 192.168.0.2,");
    assert_eq!(demo.planned(), ["replace demo-workers-3"]);
}

#[test]
fn an_edit_that_is_taken_back_leaves_nothing_pending() {
    let demo = Demo::new(&[]);
    demo.run("--skip-bootstrap").success();
    demo.set("cores: 2", "cores: 4");
    let stall = "injections: [{ matching: /status/shutdown, times: 99, effect: stall-request }]";
    let running = demo.start(demo.faults(stall));
    eventually("the shutdown", 60, || running.stderr().contains("shut down"));
    running.kill();
    assert!(demo.site().vms().iter().any(|vm| !vm.pending.is_empty()));
    demo.set("cores: 4", "cores: 2");
    demo.converge("");
    assert!(demo.site().vms().iter().all(|vm| vm.pending.is_empty() && vm.config["cores"] == "2"));
}

#[test]
fn a_saved_plan_holds_its_intent_and_the_first_format_still_opens() {
    let demo = Demo::built(&[]);
    let flags = "--dead demo-workers-1 --lose-data demo-workers-1";
    demo.sim(&format!("plan cluster.yaml --out saved.json {flags}")).success();
    let mut saved: serde_json::Value = serde_json::from_str(&demo.read("saved.json")).unwrap();
    assert_eq!(saved["goal"], json!({ "operation": "converge" }));
    assert_eq!(saved["options"]["lose_data"], json!(["demo-workers-1"]));
    demo.sim("run saved.json --yes --lose-data demo-workers-2").refused(&["would change"]);

    saved.as_object_mut().unwrap().remove("goal");
    saved["saved_plan"] = json!(1);
    saved["options"] = json!({ "skip_bootstrap": true, "replace": ["a"], "dead": [] });
    let old = poolwright_runner::SavedPlan::read(saved.to_string().as_bytes()).unwrap().unwrap();
    assert!(old.intent.goal.replaces("a") && old.intent.options.skip_bootstrap);

    let before = serials(&demo);
    demo.sim("run saved.json --yes").success();
    assert_eq!(renewed(&demo, &before), ["demo-workers-1"]);
}

#[test]
fn replace_leaves_what_protects_the_cluster_to_the_next_run() {
    let guard = "guards: [{ use: guardrails, settings: { max-deletions: 0 } }]\npools:";
    for (plain, protected, word) in [
        ("pools:", guard, "guard denies"),
        ("size: 1,", "size: 1, protect: true,", "protect: true"),
    ] {
        let demo = Demo::built(&[(plain, protected)]);
        demo.set(protected, plain);
        demo.sim("replace demo-workers-1 --yes").success();
        demo.sim("destroy --yes").refused(&[word]);
        demo.converge("");
        demo.sim("destroy --yes").success();
    }
}

#[test]
fn a_machine_that_a_failed_replace_left_unmade_keeps_its_id_to_itself() {
    let demo = Demo::built(&[]);
    let failing = demo.faults("injections: [{ matching: /clone, times: 99, effect: fail-task }]");
    demo.sim(&format!("replace demo-workers-1 --yes {failing}")).refused(&[]);
    demo.set("size: 2", "size: 3");
    let changes = demo.plan()["changes"].take();
    assert_eq!([&changes[0]["id"], &changes[1]["id"]], ["101", "103"]);
}

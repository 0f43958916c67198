//! What an approver is shown, who may approve, and what is kept of it.

use poolwright_sim::{Effect, Faults, Injection};
use serde_json::json;

use crate::platform::{Platform, cluster_file, path_of};

on_both!(
    the_requester_cannot_approve_and_the_log_says_who_approved_what,
    a_typo_is_shown_to_few_and_stored_nowhere_in_clear,
    a_waiting_plan_outlasts_newer_runs_and_other_peoples_vmids,
);

const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBB extra";

#[test]
fn an_approver_sees_the_flags_the_diff_and_the_steps() {
    let (platform, server) = Platform::with_cluster("", "");
    let [planner, approver, viewer] =
        ["plan --name pipeline", "apply", "view"].map(|role| platform.user(&server, "red", role));
    let project = &platform.project;
    let command = "workers: { commands: [{ run: touch /root/marker }], ";
    let more = format!(
        "ssh: {{ authorized-keys: [{KEY}] }}\naddons: [{{ name: extra, file: extra.yaml }}]"
    );
    project.write(
        "cluster.yaml",
        cluster_file(1, "shop", 10, 1).replace("workers: { ", command) + &more,
    );
    let manifest = "{ apiVersion: v1, kind: ConfigMap, metadata: { name: a, namespace: default }, data: { b: inside } }";
    project.write("extra.yaml", manifest);
    let run = planner.engine("plan --dead shop-workers-2 --ignore-budgets --json").success().json();
    let run = format!("run:{}", run["run"].as_str().unwrap());

    approver.engine(&format!("run {run}")).refused(&[
        "Asked for by pipeline: engine run --dead shop-workers-2 --ignore-budgets",
        "--ignore-budgets: pods are deleted against their disruption budgets",
        "-    size: 2\n+    commands:",
        KEY,
        "+++ extra.yaml, as asked for",
        "data: { b: inside }",
        "run sh -ec 'touch /root/marker'",
        "pass --yes",
    ]);
    for user in [&planner, &viewer] {
        let shown = user.engine(&format!("plan {run}")).success().stdout;
        assert!(shown.contains("--dead shop-workers-2") && !shown.contains("inside"), "{shown}");
    }
    assert!(
        planner.engine(&format!("plan {run} --steps")).success().stdout.contains("/root/marker")
    );

    approver.engine(&format!("run {run} --yes --report run.html")).success();
    assert!(project.read("run.html").contains("critical path"));
    let again = planner.engine("plan --json").success().json();
    assert_eq!(
        approver.get(&format!("/v1/runs/{}/diff", again["run"].as_str().unwrap()))["diff"],
        ""
    );
}

fn the_requester_cannot_approve_and_the_log_says_who_approved_what(platform: Platform) {
    let server = platform.serve("");
    let rules = "approval: { separate: true, override-role: admin }";
    let unnamed = platform.tenant(&server, "red", 1, rules);
    let [first, first_again, second, admin] =
        ["apply --name first", "admin --name FIRST", "apply --name second", "admin --name third"]
            .map(|role| platform.user(&server, "red", role));
    let file = cluster_file(1, "shop", 10, 2);
    let run = first.plan(&file);
    assert_eq!([&first, &first_again, &unnamed].map(|user| user.approve(&run).0), [403; 3]);
    assert_eq!(second.approve(&unnamed.plan(&file)).0, 403);
    let done = second.apply(&run);
    let names = ["requester", "approver"].map(|key| &done[key]["name"]);
    assert_eq!((names, &done["phase"]), ([&json!("first"), &json!("second")], &json!("succeeded")));
    let log = second.get("/v1/audit");
    let approval =
        log.as_array().unwrap().iter().find(|entry| entry["action"] == "approve").unwrap();
    let what = "`run --skip-bootstrap`, asked for by first: create shop-control-1, create shop-workers-1, create shop-workers-2";
    assert!(
        approval["name"] == "second" && approval["detail"].as_str().unwrap().ends_with(what),
        "{approval}"
    );

    let frozen =
        cluster_file(1, "shop", 10, 1) + "guards: [{ use: guardrails, settings: { windows: [] } }]";
    let [rejected, held] = [(); 2].map(|()| first.plan(&frozen));
    assert_eq!(
        second.post(&format!("{}/reject", path_of(&rejected)), json!({ "reason": "not now" })).0,
        200
    );
    let rejection = format!("run run:{} --yes", rejected["id"].as_str().unwrap());
    admin.engine(&rejection).refused(&["second rejected this plan: not now"]);
    let overriding = format!("run run:{} --yes --override urgent", held["id"].as_str().unwrap());
    second.engine(&overriding).refused(&["overriding a guard", "needs the role `admin`"]);
    admin.engine(&overriding).success();
    assert!(
        platform.audit("red").iter().any(|entry| entry.contains("overridden by third: urgent"))
    );
}

fn a_typo_is_shown_to_few_and_stored_nowhere_in_clear(platform: Platform) {
    let server = platform.serve("");
    let applier = platform.tenant(&server, "red", 1, "");
    let [requester, planner, viewer] =
        ["plan", "plan", "view"].map(|it| platform.user(&server, "red", it));
    let url = format!(
        "artefacts: {{ a: {{ url: 'http://127.0.0.1:1/planted?planted', sha256: {} }} }}",
        "a".repeat(64)
    );
    for typo in [
        "pasword: planted",
        "planted: true",
        "ssh: { port: planted }",
        "a: \"planted",
        "a: !planted b",
        &url,
    ] {
        let run = requester.plan(&(cluster_file(1, "shop", 10, 0) + typo));
        let has_it = |user: &crate::platform::User<'_>| {
            user.get(&path_of(&run)).to_string().contains("planted")
        };
        assert_eq!(
            [&requester, &applier, &planner, &viewer].map(has_it),
            [true, true, false, false],
            "{typo}"
        );
        assert_eq!(viewer.get(&path_of(&run))["failures"][0]["kind"], "invalid");
    }
    let files = ["state.db", "state.db-wal"]
        .map(|it| std::fs::read(platform.project.path(&format!("database/{it}"))));
    let stored =
        String::from_utf8_lossy(&files.map(Result::unwrap_or_default).concat()).into_owned();
    let listed = format!(
        "{} {:?} {}",
        applier.get("/v1/runs"),
        platform.audit("red"),
        server.process.stderr()
    );
    assert!(!listed.contains("planted") && !stored.contains("planted"), "{listed}");
}

fn a_waiting_plan_outlasts_newer_runs_and_other_peoples_vmids(platform: Platform) {
    let server = platform.serve("");
    let red = platform.tenant(&server, "red", 1, "");
    let waiting = red.plan(&cluster_file(1, "shop", 10, 1));
    let pinned = cluster_file(1, "pinned", 30, 0)
        .replace("size: 1,", "size: 1, proxmox: { first-vmid: 10101 },");
    let pinned = red.plan(&pinned);
    red.build(&cluster_file(1, "guarded", 70, 0));
    let guarded = red.plan(&(cluster_file(1, "guarded", 70, 0) + "guards: [{ use: guardrails }]"));
    assert_eq!(guarded["headline"], "run: only the cluster file changes");
    for _ in 0..21 {
        let typo = json!({ "goal": { "document": { "name": "", "text": "" } } });
        [(); 5]
            .map(|()| red.post("/v1/runs", typo.clone()).1)
            .iter()
            .for_each(|run| drop(red.settled(run)));
    }
    assert!(red.get("/v1/runs").as_array().unwrap().len() <= 107);
    red.build(&cluster_file(1, "other", 50, 0));
    assert_eq!([&waiting, &guarded].map(|run| red.apply(run)["phase"].take()), ["succeeded"; 2]);
    crate::platform::assert_failed(&red.apply(&pinned), "the pinned VMID 10101");

    let old = red.plan(&cluster_file(1, "shop", 10, 2));
    platform.sql("UPDATE jobs SET created = 1 WHERE phase = 'planned'").unwrap();
    red.plan("");
    assert_eq!(red.approve(&old).0, 404);
}

#[test]
fn a_document_counts_as_applied_only_once_a_run_of_it_has_succeeded() {
    let platform = Platform::new(None);
    let server = platform.serve("");
    let red = platform.tenant(&server, "red", 1, "");
    for (workers, line) in [(0, "+name: shop"), (1, "+    size: 1")] {
        let injections = vec![Injection::once("/clone", 1, Effect::FailTask)];
        platform.site.set_faults(Faults { injections, ..Faults::default() });
        let file = cluster_file(1, "shop", 10, workers);
        assert_eq!(red.apply(&red.plan(&file))["phase"], "failed");
        let again = red.plan(&file);
        assert!(
            red.get(&format!("{}/diff", path_of(&again)))["diff"].as_str().unwrap().contains(line)
        );
        assert_eq!(red.apply(&again)["phase"], "succeeded");
    }
}

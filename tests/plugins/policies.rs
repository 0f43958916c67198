//! What guards, layouts and plans are told, and whose word holds.

use poolwright_model::plugin::World;
use serde_json::{Value, json};

use crate::forge::Forge;
use crate::support::{Project, repository};
use crate::trial::{Trial, document};

const SATURDAY: &str = "--sim-time 2027-01-02T01:30:00Z";
const MONDAY: &str = "--sim-time 2027-01-04T01:30:00Z";
const WINDOW: &str =
    "guards: [{ use: guardrails, settings: { windows: [Sat-Sun 02:00-06:00 Europe/Berlin] } }]";

/// A control plane and a worker, with these further keys.
pub fn project(more: Value) -> Project {
    let (project, mut file) = (Project::new(), document());
    poolwright_model::yaml::merge(&mut file, more);
    project.write("cluster.yaml", file.to_string());
    project
}

pub fn copy(project: &Project, from: &str, to: &str) {
    project.write(to, std::fs::read(repository(from)).unwrap());
}

/// The input of one plugin in a plan.
fn input(project: &Project, arguments: &str, fixture: &str) -> Value {
    project.engine(&format!("plan {arguments} --save-fixtures fixtures")).success();
    let text = project.read(&format!("fixtures/{fixture}.yaml"));
    serde_json::from_str::<Value>(text.split_once('\n').unwrap().1).unwrap()["input"].take()
}

fn extra(record: &Value) -> Value {
    serde_json::from_str(record["extra"].as_str().unwrap()).unwrap()
}

fn hosts(plan: &Value) -> Vec<&str> {
    plan["changes"].as_array().unwrap().iter().filter_map(|it| it["host"].as_str()).collect()
}

#[test]
fn a_guard_of_the_first_wit_can_tell_a_label_from_an_upgrade() {
    let mut project = project(json!({ "guards": [{ "use": "./plugin.wasm" }] }));
    project.env("USER", "operator");
    project.edit("cluster.yaml", "v1.34.3", "v1.33.4");
    copy(&project, "tests/plugins/released/0.1.0/guard/plugin.wasm", "plugin.wasm");
    let review =
        |flags| input(&project, &format!("--simulate {SATURDAY} {flags}"), "guard-guardrails");
    assert_eq!(extra(&review(""))["previous"], Value::Null);
    project.engine("run --simulate --yes").success();

    project.edit("cluster.yaml", r#""storage""#, r#""labels":{"a":"b"},"storage""#);
    let difference = json!({ "field": "labels.a", "from": "none", "to": "b", "impact": "live" });
    assert_eq!(
        extra(&review("")["machines"][1]),
        json!({ "impact": "live", "differences": [difference], "drained": false, "interrupted": false })
    );

    project.edit("cluster.yaml", "v1.33.4", "v1.34.3");
    let addon = "{ apiVersion: v1, kind: ConfigMap, metadata: { name: a } }";
    let addons = format!(r#""addons":[{{"name":"one","manifest":"{addon}"}}],"pools""#);
    project.edit("cluster.yaml", r#""pools""#, &addons);
    let review = review("--skip-snapshot");
    let (run, worker) = (extra(&review), extra(&review["machines"][1]));
    assert_eq!(
        json!([worker["impact"], worker["drained"], worker["interrupted"]]),
        json!(["drain", true, true])
    );
    assert_eq!(
        run["time"],
        json!({ "utc": "2027-01-02T01:30:00Z", "unix": 1_798_853_400, "offsets": {} })
    );
    assert_eq!(
        [&run["tenant"], &run["requester"], &run["previous"]["version"]],
        ["local", "operator", "v1.33.4"]
    );
    assert_eq!(run["intent"]["options"]["skip_snapshot"], true);
    assert_eq!([&run["addons"][0]["name"], &run["addons"][0]["action"]], ["one", "create"]);
    let digest =
        poolwright_model::text::sha256(std::fs::read(project.path("plugin.wasm")).unwrap());
    assert_eq!(run["plugins"][2]["sha256"], digest);

    project.engine("plugin test --update").success();
    assert_eq!(project.read("fixtures/guard-guardrails.snap"), "no findings\n");
    project.edit(
        "fixtures/guard-guardrails.yaml",
        r#""settings": {},"#,
        r#""settings": { "versions": [] },"#,
    );
    assert!(
        project
            .engine("plugin test")
            .refused(&[])
            .stdout
            .contains("+deny demo: the version `v1.34.3`")
    );
    project.engine("plan --simulate --save-fixtures fixtures").refused(&["with no edits"]);
}

#[test]
fn a_window_holds_back_only_what_interrupts_and_an_override_is_recorded() {
    let mut project = project(json!({}));
    project.env("USER", "operator");
    // It has no credentials, and is not named.
    project.write("site.yaml", format!("proxmox: {{ endpoint: 'https://pve.invalid' }}\n{WINDOW}"));
    let sim = |line: &str| project.engine(&format!("{line} --simulate --yes"));
    sim(&format!("run {MONDAY}")).success();
    project.edit("cluster.yaml", r#""storage""#, r#""labels":{"a":"b"},"storage""#);
    sim(&format!("run {MONDAY}")).success();

    project.edit("cluster.yaml", r#""labels""#, r#""cores":4,"labels""#);
    let held =
        ["wants this plan approved", "interrupts demo-control-1, demo-workers-1", "--override"];
    let plan = sim(&format!("plan {MONDAY}")).success().stdout;
    assert!(
        plan.contains("needs approval: demo") && plan.contains("hint: run it within Sat"),
        "{plan}"
    );
    sim(&format!("run {MONDAY}")).refused(&held);
    sim(&format!("plan {SATURDAY} --out saved.json")).success();
    sim(&format!("run saved.json {MONDAY}")).refused(&held);
    sim(&format!("run saved.json {SATURDAY}")).success();

    for command in ["reboot workers", "replace demo-workers-1", "destroy"] {
        sim(&format!("{command} {MONDAY}")).refused(&["interrupts demo-"]);
    }
    sim(&format!("reboot workers {MONDAY} --override ' '")).refused(&["needs a reason"]);
    sim(&format!("reboot workers {MONDAY} --override 'a kernel fix'")).success();
    let history = project.engine("state history --simulate").success().stdout;
    let entry =
        "reboot, overridden by operator: a kernel fix (guardrails: demo: this run interrupts";
    assert_eq!(
        (history.matches("overridden").count(), history.contains(entry)),
        (1, true),
        "{history}"
    );

    project.write("site.yaml", "guards: [{ use: guardrails, settings: { max-deletions: 0 } }]");
    sim("destroy --override please").refused(&["a guard denies"]);
}

#[test]
fn a_cluster_file_cannot_relabel_the_sites_hosts_or_choose_its_layout() {
    let rack = |name| json!({ "labels": { "rack": name, "own": "kept" } });
    let project = project(json!({
        "hosts": { "pve1": rack("a"), "pve2": rack("b"), "pve3": rack("c") },
        "pools": { "workers": { "size": 3, "host-selector": { "own": "kept" } } },
    }));
    let rule =
        "guards: [{ use: guardrails, settings: { failure-domains: { by: rack, minimum: 3 } } }]";
    project.write("site.yaml", format!("{rule}\nhosts: {{ pve1: {{ labels: {{ rack: a }} }} }}"));
    let plan = project.engine("plan --simulate").refused(&["a guard denies"]).stdout;
    assert!(plan.contains("is in 2 of the 3 failure domains"), "{plan}");
    assert!(
        plan.contains("`hosts.pve2.labels.rack` is ignored") && !plan.contains("hosts.pve1"),
        "{plan}"
    );

    project.write("site.yaml", "layout: { use: pack }");
    assert_eq!(hosts(&project.engine("plan --simulate --json").success().json()), ["pve1"; 4]);
    project.edit("cluster.yaml", r#""pools""#, r#""layout":{"use":"spread"},"pools""#);
    project.engine("validate").refused(&["cluster.yaml", "the site chooses the layout"]);
    project.edit("cluster.yaml", "spread", "pack");
    project.engine("validate").success();
}

#[test]
fn control_planes_keep_apart_from_clusters_that_only_their_marks_tell_of() {
    let layout =
        json!({ "use": "./spread.wasm", "settings": { "apart-from-other-clusters": true } });
    let pools = json!({ "control": { "hosts": ["pve1"] }, "workers": { "hosts": ["pve2", "pve3"], "size": 2, "memory": "32GiB" } });
    let project = project(json!({ "layout": layout, "pools": pools }));
    copy(&project, "engine/plugins/spread.wasm", "spread.wasm");
    let _site = project.simulated_site(Default::default());
    project.engine("run --yes --skip-bootstrap --state first").success();

    let file =
        project.read("cluster.yaml").replace("demo", "next").replace("192.168.0.", "192.168.1.");
    project.write("cluster.yaml", file.replace(r#""hosts":["pve1"],"#, ""));
    let request = input(&project, "--skip-bootstrap", "layout-spread");
    let guests = json!({ "clusters": { "demo": { "control-plane": 1 } }, "other-tenants": {} });
    assert_eq!(extra(&request["inventory"]["hosts"][0])["guests"], guests);
    let first_host = || hosts(&project.engine("plan --json").success().json())[0].to_owned();
    assert_eq!(first_host(), "pve2");
    project.edit("cluster.yaml", "true", "false");
    assert_eq!(first_host(), "pve1");

    project.edit("cluster.yaml", r#""control":{"#, r#""control":{"hosts":["pve2"],"#);
    project.engine("run --yes --skip-bootstrap").success();
    let apart = project.read("cluster.yaml").replace("false", "true");
    project.write("cluster.yaml", apart.replace(r#"["pve2"]"#, r#"["pve1","pve3"]"#));
    project.engine("replace next-control-1 --lose-data next-control-1 --yes").success();
    let status = project.engine("status --json").success().json();
    assert_eq!(status["machines"][0]["host"], "pve3");
}

#[test]
fn a_plan_sees_the_same_free_capacity_once_its_cluster_exists() {
    let project = Project::new();
    project.write(
        "plan.wasm",
        Forge::new(World::Plan).answers("plan", document().to_string()).build(),
    );
    project.write("site.yaml", "grants: { storages: [local-lvm] }");
    let before = input(&project, "plan.wasm --simulate", "plan-forged");
    assert_eq!(extra(&before)["cluster"], Value::Null);
    assert_eq!(extra(&before)["grants"]["storages"], json!(["local-lvm"]));
    project.engine("run plan.wasm --simulate --yes").success();

    let after = input(&project, "plan.wasm --simulate", "plan-forged");
    assert_eq!(after["hosts"], before["hosts"]);
    let cluster = &extra(&after)["cluster"];
    assert_eq!([&cluster["name"], &cluster["machines"][1]["name"]], ["demo", "demo-workers-1"]);
    assert_eq!(cluster["document"], document());
}

#[test]
fn a_plan_program_may_name_the_plugins_beside_it_and_no_other_file() {
    let project = Project::new();
    for name in ["plans/pack.wasm", "pack.wasm", "plans/pack.bin"] {
        copy(&project, "engine/plugins/pack.wasm", name);
    }
    std::os::unix::fs::symlink("../pack.wasm", project.path("plans/link.wasm")).unwrap();
    let naming = |key: &str, value: Value| {
        let mut file = document();
        file[key] = value;
        project.write(
            "plans/plan.wasm",
            Forge::new(World::Plan).answers("plan", file.to_string()).build(),
        );
        project.engine("validate plans/plan.wasm")
    };
    naming("layout", json!({ "use": "./pack.wasm" })).success();
    project.write("plans/fixtures/usual.yaml", "hosts: 3");
    project.engine("plugin test plans --plugin plans/plan.wasm --update").success();
    for path in ["../pack.wasm", "./link.wasm", "./pack.bin"] {
        naming("layout", json!({ "use": path })).refused(&["is not a granted local file"]);
    }
    naming("secrets", json!({ "a": { "file": "./pack.wasm" } })).refused(&["is not a granted"]);
}

#[test]
fn inspect_shows_what_is_required_and_the_choices() {
    let schema = json!({
        "required": ["size", "open"],
        "properties": { "size": { "$ref": "#/$defs/size" }, "open": { "anyOf": [{ "const": 1 }, { "type": "string" }] }, "loop": { "$ref": "#/properties/loop" } },
        "$defs": { "size": { "oneOf": [{ "const": "small" }, { "enum": ["large"] }] } },
    });
    let trial =
        Trial::new(World::Plan, Forge::new(World::Plan).schema(&schema.to_string()).build());
    let shown = trial.project.engine("plugin inspect suspect.wasm").success().stdout;
    assert!(shown.contains("- open (required)"), "{shown}");
    assert!(shown.contains(r#"- size (required; one of "small", "large")"#), "{shown}");
}

#[test]
fn a_fixture_can_set_the_time_and_reach_into_extra() {
    let project = Project::new();
    copy(&project, "engine/plugins/guardrails.wasm", "plugin.wasm");
    let fixture = "settings: { windows: [Sun 02:00-03:00 Europe/Berlin] }\nset: { /machines/0/extra/interrupted: true }";
    // Berlin is two hours ahead in summer, and one in winter.
    for (name, time) in [("summer", "2027-07-04T00:30:00Z"), ("winter", "2027-01-03T00:30:00Z")] {
        project.write(&format!("fixtures/{name}.yaml"), format!("{fixture}\ntime: {time}"));
    }
    project.engine("plugin test --update").success();
    assert_eq!(project.read("fixtures/summer.snap"), "no findings\n");
    assert!(project.read("fixtures/winter.snap").starts_with("needs-approval demo:"));
}

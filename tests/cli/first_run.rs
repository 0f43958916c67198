//! What a newcomer meets, and what scripts rely on: output, exit status and refusals.

use std::io::{Read, Write};
use std::process::Stdio;

use serde_json::json;

use crate::demo::{Demo, FILE};
use crate::support::{Project, repository};

fn steady() -> insta::internals::SettingsBindDropGuard {
    let mut settings = insta::Settings::clone_current();
    settings.add_filter("sha256:[0-9a-f]{64}", "sha256:…");
    settings.add_filter(r"(?m)^\[ *[0-9.]+s\] .*\n", "");
    settings.bind_to_scope()
}

#[test]
fn a_plan_program_builds_a_cluster_that_destroy_removes() {
    let demo = Demo(Project::new());
    std::fs::copy(repository("examples/plan/plan.wasm"), demo.path("plan.wasm")).unwrap();
    demo.write("values.yaml", "workers: 9\nname: shop\n");
    let inputs = "plan.wasm --values values.yaml --set workers=5";

    let ran = demo.sim(&format!("run {inputs} --yes")).success();
    assert_eq!(ran.stdout, "");
    assert!(
        ran.stderr.contains("This is a simulation")
            && ran.stderr.contains("engine kubeconfig --simulate")
    );
    let status = demo.sim("status --json").success().json();
    let states: Vec<_> =
        status["machines"].as_array().unwrap().iter().map(|m| &m["state"]).collect();
    assert_eq!(states, ["ready"; 6]);
    assert!(demo.sim("kubeconfig").success().stdout.contains("https://192.168.0.11:6443"));
    demo.sim(&format!("plan {inputs} --detailed-exitcode")).success();

    // Simulated state is kept apart from real state.
    demo.engine("kubeconfig").refused(&["there is no cluster in .poolwright"]);
    let ran = demo.sim("destroy --yes").success();
    assert!(!ran.stderr.contains("drain"));
    assert_eq!((demo.vm_names().len(), demo.site().volumes().len()), (0, 0));
    assert_eq!(demo.sim("status --json").success().json()["machines"], json!([]));
}

#[test]
fn a_plan_shows_each_change_its_reason_and_the_hosts_and_leaves_no_trace() {
    let (_steady, demo) = (steady(), Demo::new(&[]));
    insta::assert_snapshot!(demo.sim("plan cluster.yaml --detailed-exitcode"));
    assert!(!demo.path(".poolwright").exists() && !demo.path("config").exists());
}

#[test]
fn what_a_plan_says_is_what_status_finds() {
    let demo = Demo::new(&[]);
    let mut planned = demo.plan()["changes"][1].clone();
    assert_eq!(demo.plan()["format_version"], 1);
    assert_eq!(
        (&planned["machine"], &planned["action"]),
        (&json!("demo-workers-1"), &json!("create"))
    );
    assert_eq!(planned["addresses"], json!(["192.168.0.10"]));

    assert_eq!(demo.converge("--json").json()["succeeded"], true);
    let found = demo.sim("status --json").success().json()["machines"][1].take();
    for field in ["machine", "pool", "host", "addresses", "id", "macs"] {
        assert_eq!(found[field], planned[field].take(), "{field}");
    }
    let status = demo.sim("status").stdout;
    let (table, expiry) = status.split_once("\nThe first certificate expires at ").unwrap();
    assert!(expiry.ends_with("Z (demo-control-1).\n"), "{expiry}");
    insta::assert_snapshot!(table);
}

#[test]
fn the_problems_of_the_file_and_of_its_plugins_come_at_once() {
    let demo = Demo::new(&[
        ("version: v1.33.4", "version: v1.33.4, settings: { instal: present }"),
        ("memory: 4GiB", "memory: 4096"),
        ("size: 2,", "size: 2, lables: {},"),
        ("192.168.0.10-192.168.0.199", "192.168.0.190-192.168.0.203"),
    ]);
    insta::assert_snapshot!(demo.engine("validate cluster.yaml"));
}

#[test]
fn validate_needs_no_site_and_inputs_are_typed() {
    let demo = Demo::new(&[]);
    assert!(
        demo.engine("validate cluster.yaml").success().stdout.contains("3 machines in 2 pools")
    );
    let program = repository("examples/plan/plan.wasm").display().to_string();
    demo.engine(&format!("validate {program} --set workers=3")).success();
    demo.engine(&format!("validate {program} --set workers=many")).refused(&["workers"]);
    demo.engine(&format!("validate {program} --set wrokers=3"))
        .refused(&["did you mean `workers`"]);
    demo.engine("validate cluster.yaml --set workers=3").refused(&["not a plan program"]);
    demo.engine("validate nothing.yaml").refused(&["nothing.yaml"]);
}

#[test]
fn a_usage_error_is_one_so_that_two_only_means_changes() {
    let project = Project::new();
    project.engine("ssh").refused(&["<MACHINE>"]);
    project.engine("plan x --no-such-flag").refused(&["--no-such-flag"]);
    assert!(project.engine("--help").success().stdout.contains("Examples:"));
}

#[test]
fn the_cluster_file_in_the_folder_is_the_source_unless_another_is_named() {
    let demo = Demo(Project::new());
    for command in ["validate", "plan --simulate", "run --simulate --yes"] {
        demo.engine(command).refused(&["there is no cluster.yaml in this folder", "engine init"]);
    }
    assert!(!demo.path(".poolwright").exists());

    demo.write("cluster.yaml", FILE);
    demo.write("other.yaml", FILE.replace("name: demo", "name: other"));
    assert!(demo.engine("validate").success().stdout.starts_with("cluster.yaml is valid"));
    assert_eq!(demo.changes("other.yaml --simulate")[0], "create other-control-1");
    assert_eq!(demo.changes("--simulate")[0], "create demo-control-1");
    demo.sim("run --yes").success();
    demo.assert_settled();
}

#[test]
fn without_a_terminal_or_yes_nothing_is_made_or_destroyed() {
    let demo = Demo::new(&[]);
    demo.sim("run cluster.yaml").refused(&["no terminal", "--yes"]);
    assert_eq!(demo.vm_names().len(), 0);
    demo.converge("");
    demo.sim("destroy").refused(&["no terminal", "--yes"]);
    assert_eq!(demo.vm_names().len(), 3);
}

#[test]
fn a_failed_step_shows_its_machine_command_status_and_output_and_the_next_run_goes_on() {
    let (_steady, demo) =
        (steady(), Demo::new(&[("size: 2,", "size: 2, commands: [{ run: [mount, -a] }],")]));
    let ran = demo.run(demo.faults("failing-steps: [demo-workers-2 run the pool's]")).refused(&[]);
    insta::assert_snapshot!(ran.stderr[ran.stderr.find("error:").unwrap()..]);
    assert!(demo.planned().contains(&"update demo-workers-2".to_owned()));
    assert!(!demo.converge("").events().iter().any(|event| event.ends_with(" create")));
}

#[test]
fn machines_made_with_skip_bootstrap_are_not_contacted_and_can_be_finished_later() {
    let demo = Demo::new(&[]);
    demo.run("--skip-bootstrap").success();
    assert_eq!((demo.vm_names().len(), demo.site().steps().len()), (3, 0));
    demo.assert_no_changes("cluster.yaml --simulate --skip-bootstrap");
    demo.sim("kubeconfig").refused(&["no kubeconfig yet"]);
    demo.converge("");
    demo.set("size: 2", "size: 1");
    demo.run("--skip-bootstrap").refused(&["demo-workers-2", "drained"]);
}

#[test]
fn a_reader_that_goes_away_is_no_error() {
    let demo = Demo::new(&[("size: 2", "size: 60")]);
    let mut command = demo.command(&["plan", "cluster.yaml", "--simulate", "--steps"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 4]).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn users_text_stays_text_in_the_terminal_and_the_report() {
    let hostile = r#"size: 2, commands: [{ run: [echo, "<script>\e[2J\a"] }],"#;
    let demo = Demo::new(&[("size: 2,", hostile)]);
    let steps = demo.sim("plan cluster.yaml --steps").success().stdout;
    assert!(steps.contains(r"<script>\u{1b}[2J") && !steps.contains(['\x1b', '\x07']), "{steps}");
    assert!(!demo.run("--report run.html").success().stderr.contains('\x1b'));
    let page = demo.read("run.html");
    assert!(page.contains("class=\"critical\"") && page.contains("demo-workers-2"));
    assert!(!page.contains("<script") && !page.contains("http://"));

    demo.append("guards: [{ use: guardrails, settings: { required-labels: ['<img src=x>'] } }]\n");
    demo.sim("plan cluster.yaml --report plan.html").refused(&["a guard denies"]);
    let page = demo.read("plan.html");
    assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img"));
}

#[test]
fn steps_show_what_they_share_once() {
    let steps = Demo::new(&[]).sim("plan --steps").success().stdout;
    for line in ["      put() {", "      apt_install() {", "  - <shared 1>"] {
        assert_eq!(steps.lines().filter(|shown| *shown == line).count(), 1, "{line}");
    }
    assert!(steps.matches("      <shared 1>\n").count() > 1);
}

#[test]
fn a_log_has_one_line_for_each_action() {
    let every_step = Demo::new(&[]).run("").success().events();
    let mut expected = Vec::from_iter(every_step.into_iter().filter(|it| it.ends_with(": done")));
    let mut demo = Demo::new(&[]);
    demo.0.env("POOLWRIGHT_EVERY_STEP", "0");
    let ran = demo.run("").success();
    let mut shown = ran.events();
    assert_eq!(ran.stderr.lines().filter(|line| line.starts_with('[')).count(), shown.len());
    shown.sort();
    expected.sort();
    assert!(shown.len() > 10 && shown == expected, "{ran}");
}

#[test]
fn editors_and_shells_get_their_files() {
    let project = Project::new();
    assert!(project.engine("schema").success().json()["properties"]["pools"].is_object());
    assert!(project.engine("schema site").success().json()["properties"]["proxmox"].is_object());
    assert!(project.engine("completions bash").success().stdout.contains("--skip-bootstrap"));
}

#[test]
fn a_saved_plan_or_a_report_overwrites_only_its_own_kind() {
    let demo = Demo::new(&[]);
    let file = demo.read("cluster.yaml");
    demo.sim("plan cluster.yaml --out cluster.yaml").refused(&["is not a saved plan"]);
    demo.run("--report cluster.yaml").refused(&["is not a report"]);
    demo.run("--report absent/run.html").refused(&["a folder that does not exist"]);
    assert_eq!((demo.read("cluster.yaml"), demo.vm_names().len()), (file, 0));
    for _ in 0..2 {
        let ran = demo.sim("plan cluster.yaml --out saved --report page").success();
        assert!(ran.stderr.contains("engine run saved --simulate"), "{ran}");
    }
}

#[test]
fn a_source_may_be_a_pipe() {
    let demo = Demo::new(&[]);
    let mut command = demo.command(&["validate", "/dev/stdin"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(demo.read("cluster.yaml").as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_machine_of_another_architecture_than_its_image_declares_gets_no_step() {
    let demo = Demo::new(&[("debian-12", "debian-12, arch: arm64")]);
    demo.run("").refused(&["not `debian` on `arm64`"]);
    assert!(demo.site().steps().iter().all(|step| step.action != "run"));
}

#[test]
fn a_plan_compiles_only_the_plugins_that_it_uses() {
    let mut demo = Demo::new(&[]);
    let cache = demo.path("cache");
    demo.0.env("XDG_CACHE_HOME", cache.to_str().unwrap());
    demo.plan();

    let entries = std::fs::read_dir(cache.join("poolwright/compiled")).unwrap();
    let mut compiled: Vec<_> =
        entries.map(|it| it.unwrap().file_name().to_str().unwrap()[..64].to_owned()).collect();
    let mut used = ["kubeadm", "spread"].map(|name| {
        let file = repository(&format!("engine/plugins/{name}.wasm"));
        poolwright_model::text::sha256(std::fs::read(file).unwrap())
    });
    compiled.sort();
    used.sort();
    assert_eq!(compiled, used);
}

#[test]
fn a_failing_step_that_matches_nothing_is_warned_of() {
    let demo = Demo::new(&[]);
    let faults = demo.faults("{failing-steps: [kubeadm jion], botched-steps: [kubeadm nit]}");
    let ran = demo.run(faults).success();
    for entry in ["`kubeadm jion` in `failing-steps`", "`kubeadm nit` in `botched-steps`"] {
        assert!(ran.stderr.contains(&format!("{entry} matched no command")), "{ran}");
    }
}

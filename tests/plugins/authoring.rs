//! The authoring guide, the templates and the examples, with each language's real compiler.
//! `tests/ci/plugins` provides the tools.

use std::path::Path;
use std::process::Command;

use crate::support::transcript::Transcript;
use crate::support::{Project, repository};

/// Runs the shell block under a heading of the guide, in an empty folder.
fn follow_guide(heading: &str) -> Project {
    let guide = std::fs::read_to_string(repository("docs/guides/write-a-plugin.md")).unwrap();
    let section = guide.split_once(&format!("\n### {heading}\n")).unwrap().1;
    let script = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;

    let project = Project::new();
    assert!(project.shell().args(["-euxc", script]).status().unwrap().success());
    project
}

/// The number of machines that a simulated run left in `folder`.
fn machines(project: &Project, folder: &str) -> usize {
    let status = project.engine(&format!("status --simulate --json --state {folder}/.poolwright"));
    status.success().json()["machines"].as_array().unwrap().len()
}

fn example(name: &str) -> String {
    repository("examples/plugins").join(name).display().to_string()
}

/// The guide's project has the example's source, so the example's fixtures hold for it.
fn check_example(project: &Project, folder: &str, source: &str, name: &str) {
    let original = std::fs::read_to_string(format!("{}/{source}", example(name))).unwrap();
    assert_eq!(project.read(&format!("{folder}/{source}")), original);
    project
        .engine(&format!("plugin test '{}' --plugin {folder}/plugin.wasm", example(name)))
        .success();
}

/// Tests the plugin of the project in `kind`, and builds a simulated cluster with it.
fn try_template(project: &Project, kind: &str) {
    let fixture = format!("{kind}/fixtures/small.yaml");
    project.edit(&fixture, "settings:", &format!("world: {kind}\nsettings:"));
    project.engine(&format!("plugin test {kind} --update")).success();
    let snapshot = project.read(&fixture.replace(".yaml", ".snap"));
    assert!(!snapshot.starts_with("refused"), "{snapshot}");
    let source = if kind == "plan" { "plugin.wasm" } else { "cluster.yaml" };
    let run = format!("{kind}/{source} --simulate --state {kind}/.poolwright");
    let ran = project.engine(&format!("run --yes {run}")).success();
    assert_eq!(machines(project, kind), 3);
    assert!(!ran.stderr.contains("read the clock"), "{ran}");
    project.assert_no_changes(&run);
}

/// Builds several templates as one component, since each holds an interpreter that is slow to compile.
/// An example goes with them, under its `world` unless it is one of the templates.
fn try_templates_together(
    language: &str,
    extension: &str,
    kinds: [&str; 4],
    reexport: fn(&str) -> String,
    (example_name, world): (&str, Option<&str>),
) -> Project {
    let project = Project::new();
    project.engine(&format!("plugin new plan all --lang {language}")).success();
    for kind in kinds {
        project.engine(&format!("plugin new {kind} {kind} --lang {language}")).success();
        let source = project.read(&format!("{kind}/app.{extension}"));
        project.write(&format!("all/my_{kind}.{extension}"), source);
    }
    let source = std::fs::read(format!("{}/app.{extension}", example(example_name))).unwrap();
    world.iter().for_each(|it| drop(project.write(&format!("all/my_{it}.{extension}"), &source)));
    let worlds = || kinds.into_iter().chain(world);
    project
        .write(&format!("all/app.{extension}"), Vec::from_iter(worlds().map(reexport)).join("\n"));
    let includes = String::from_iter(
        worlds().map(|it| format!("include poolwright:plugin/{it}-plugin@0.2.0;")),
    );
    project
        .write("all/wit/world.wit", format!("package local:plugin; world plugin {{ {includes} }}"));
    project.engine("plugin build all").success();
    for kind in kinds {
        std::fs::copy(project.path("all/plugin.wasm"), project.path(kind).join("plugin.wasm"))
            .unwrap();
        try_template(&project, kind);
    }
    project
        .engine(&format!("plugin test '{}' --plugin all/plugin.wasm", example(example_name)))
        .success();
    project
}

#[test]
#[ignore = "needs Rust's wasm32-unknown-unknown target"]
fn the_guide_works_in_rust() {
    let project = follow_guide("Rust");
    assert_eq!(machines(&project, "my-layout"), 3);
    check_example(&project, "my-layout", "src/lib.rs", "racks");
}

#[test]
#[ignore = "needs Rust's wasm32-unknown-unknown target"]
fn transcripts_that_build_a_plugin_are_true() {
    let building =
        Vec::from_iter(Transcript::all().into_iter().filter(Transcript::builds_a_plugin));
    let mistakes = Vec::from_iter(building.iter().flat_map(Transcript::mistakes));
    assert!(!building.is_empty() && mistakes.is_empty(), "{}", mistakes.join("\n"));
}

#[test]
#[ignore = "needs componentize-py"]
fn the_guide_works_in_python() {
    let project = follow_guide("Python");
    assert_eq!(machines(&project, "my-guard"), 3);
    check_example(&project, "my-guard", "app.py", "cost-guard");
}

#[test]
#[ignore = "needs jco"]
fn the_guide_works_in_javascript() {
    let project = follow_guide("JavaScript");
    assert_eq!(machines(&project, "my-plan"), 4);
    check_example(&project, "my-plan", "app.js", "js-plan");
}

#[test]
#[ignore = "needs Rust's wasm32-unknown-unknown target"]
fn the_other_rust_templates_work() {
    let project = Project::new();
    for kind in ["plan", "guard", "flavour", "extension"] {
        project.engine(&format!("plugin new {kind} {kind}")).success();
        // With one SDK between them, the projects share what cargo builds.
        project.edit(&format!("{kind}/Cargo.toml"), "vendor/sdk", "../plan/vendor/sdk");
        let tested =
            Command::new("cargo").args(["test", "--lib"]).current_dir(project.path(kind)).status();
        assert!(tested.unwrap().success());
        project.engine(&format!("plugin build {kind}")).success();
        try_template(&project, kind);
    }
}

#[test]
#[ignore = "needs componentize-py"]
fn the_other_python_templates_work() {
    let reexport = |kind: &str| format!("from my_{kind} import *");
    let (kinds, window) =
        (["plan", "layout", "flavour", "extension"], ("change-window", Some("guard")));
    let project = try_templates_together("python", "py", kinds, reexport, window);

    project.write(
        "all/cluster.yaml",
        std::fs::read(format!("{}/cluster.yaml", example(window.0))).unwrap(),
    );
    project.engine("run all/cluster.yaml --simulate --yes").success();
    let reboot =
        |time| project.engine(&format!("reboot workers --simulate --yes --sim-time {time}"));
    reboot("2027-01-08T15:00:00Z").refused(&["demo-workers-2: would be drained at 16:00"]);
    assert!(!reboot("2027-01-08T14:59:00Z").success().stderr.contains("read the clock"));
}

#[test]
#[ignore = "needs jco"]
fn the_other_javascript_templates_work() {
    let reexport = |kind: &str| format!("export * from './my_{kind}.js';");
    let kinds = ["layout", "guard", "flavour", "extension"];
    try_templates_together("js", "js", kinds, reexport, ("motd", None));
}

#[test]
#[ignore = "needs Rust's wasm32-unknown-unknown target"]
fn one_file_can_be_a_plan_and_its_layout() {
    let (project, folder) = (Project::new(), example("sized-plan"));
    project.engine(&format!("plugin build '{folder}'")).success();
    project.engine(&format!("plugin test '{folder}'")).success();
    project.engine(&format!("run '{folder}/plugin.wasm' --simulate --sim-hosts 4 --yes")).success();
    assert_eq!(machines(&project, "."), 3 + 4 * 2);

    // Here it is the free memory that limits the workers.
    let tight = format!(
        "'{folder}/plugin.wasm' --simulate --state tight --set workers-per-host=8 --set worker-memory=40GiB"
    );
    project.engine(&format!("run {tight} --yes")).success();
    assert_eq!(
        project.engine("status --simulate --json --state tight").json()["machines"]
            .as_array()
            .unwrap()
            .len(),
        3 + 3 * 3
    );
    project.assert_no_changes(&tight);
}

/// A project with the example's cluster file and its plugin, freshly built.
fn built(name: &str) -> Project {
    let (project, folder) = (Project::new(), example(name));
    project.engine(&format!("plugin build '{folder}'")).success();
    for file in ["plugin.wasm", "cluster.yaml"] {
        std::fs::copy(Path::new(&folder).join(file), project.path(file)).unwrap();
    }
    project
}

#[test]
#[ignore = "needs Rust's wasm32-unknown-unknown target"]
fn a_layout_can_give_each_clusters_control_plane_a_host_of_its_own() {
    let project = built("apart");
    let file = project.read("cluster.yaml");
    let run = |n: u8| {
        let file = file.replace("name: demo", &format!("name: c{n}"));
        project.write("cluster.yaml", file.replace("192.168.0.", &format!("192.168.{n}.")));
        project.engine("run --simulate --yes --json")
    };
    let mut hosts = [1, 2, 3].map(|n| run(n).success().json()["changes"][0]["host"].to_string());
    hosts.sort();
    assert_eq!(hosts, ["\"pve1\"", "\"pve2\"", "\"pve3\""]);
    run(4).refused(&["pve3 has another cluster's control plane"]);
}

#[test]
#[ignore = "needs Rust's wasm32-unknown-unknown target"]
fn the_small_flavour_builds_a_cluster_and_refuses_what_it_lacks() {
    let project = built("small-flavour");
    project.engine("run --simulate --yes").success();
    project.assert_no_changes("--simulate");
    project.engine("replace demo-workers-1 --simulate --yes").success();
    project.edit("cluster.yaml", "v1.34.3", "v1.34.4");
    project.engine("plan --simulate").refused(&["the flavour `small` cannot upgrade a cluster"]);
}

#[test]
#[ignore = "needs Rust's wasm32-unknown-unknown target"]
fn a_flavour_can_wrap_a_built_in_one() {
    let project = built("welcome-flavour");
    let steps = project.engine("plan cluster.yaml --simulate --steps").success().stdout;
    assert!(steps.contains("/etc/motd") && steps.contains("kubeadm"), "{steps}");
    project.engine("run cluster.yaml --simulate --yes").success();
    project.edit("cluster.yaml", "Managed by Poolwright", "Hands off");
    let expected = ["update demo-control-1", "update demo-workers-1", "update demo-workers-2"];
    assert_eq!(project.changes("cluster.yaml --simulate"), expected);
}

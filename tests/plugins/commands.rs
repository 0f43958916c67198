//! `engine plugin`, as far as it needs no compiler.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use poolwright_model::plugin::World;
use serde_json::json;

use crate::forge::Forge;
use crate::support::{Project, repository};

/// A project whose plugin is a built-in one.
fn project_with(plugin: &str, fixture: &str) -> Project {
    let project = Project::new();
    std::fs::copy(repository(plugin), project.path("plugin.wasm")).unwrap();
    project.write("fixtures/case.yaml", fixture);
    project
}

/// The contents of every file under `folder`, by relative path.
fn tree(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            files.extend(
                tree(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)),
            );
        } else {
            files.insert(name, std::fs::read(entry.path()).unwrap());
        }
    }
    files
}

#[test]
fn a_new_rust_project_carries_the_whole_sdk() {
    let project = Project::new();
    project.engine("plugin new guard").success();
    let copies = [("sdk/src", "sdk/src"), ("wit/src", "types/src"), ("wit/v0.2.0", "sdk/wit")];
    for (original, copy) in copies {
        let (original, copy) =
            (tree(&repository(original)), tree(&project.path("my-guard/vendor").join(copy)));
        assert_eq!(Vec::from_iter(copy.keys()), Vec::from_iter(original.keys()));
        assert!(copy == original);
    }
}

#[test]
fn new_leaves_a_folder_with_files_alone() {
    let project = Project::new();
    project.write("mine/app.py", "precious");
    project.engine("plugin new guard mine --lang python").refused(&["mine is not empty"]);
    assert_eq!(project.read("mine/app.py"), "precious");
    project.engine("plugin new gaurd").refused(&["did you mean `guard`?"]);
}

#[test]
fn build_says_what_is_missing() {
    let mut project = Project::new();
    project.engine("plugin build").refused(&["no Cargo.toml, app.py or app.js"]);
    project.engine("plugin new plan . --lang js").success();
    project.env("PATH", project.path("nothing").display().to_string());
    project.engine("plugin build").refused(&["`jco` is not on the PATH", "npm install"]);
}

#[test]
fn inspect_shows_worlds_digest_imports_and_settings() {
    let project = project_with("engine/plugins/pack.wasm", "");
    let digest =
        poolwright_model::text::sha256(std::fs::read(project.path("plugin.wasm")).unwrap());
    let shown = project.engine("plugin inspect").success().stdout;
    let settings = "- separate-control-planes (default false): Still keep";
    for expected in [&digest, "imports  poolwright:plugin/log@0.2.0", "layout pack 0.1.0", settings]
    {
        assert!(shown.contains(expected), "{shown}");
    }
    let report = project.engine("plugin inspect --json").success().json();
    assert_eq!(report["worlds"]["layout"]["summary"], "Fills one host before it uses the next.");
}

#[test]
fn a_snapshot_is_written_only_when_asked_and_then_compared() {
    let project = project_with("engine/plugins/guardrails.wasm", "control-planes: 2");
    assert!(
        project
            .engine("plugin test")
            .refused(&["1 of 1 fixture failed"])
            .stdout
            .contains("has no snapshot")
    );
    project.engine("plugin test --update").success();
    assert_eq!(
        project.read("fixtures/case.snap"),
        "deny demo: has 2 control planes; the number must be odd\n"
    );
    assert!(project.engine("plugin test").success().stdout.contains(" fuel)"));

    project.write("fixtures/case.yaml", "control-planes: 2\nset: { /machines/1/change: Delete }");
    assert!(project.engine("plugin test").refused(&[]).stdout.contains("+no findings"));
}

#[test]
fn settings_are_checked_against_the_schema() {
    let project = project_with("engine/plugins/guardrails.wasm", "settings: { max-deletion: 1 }");
    project.engine("plugin test --update").success();
    assert!(project.read("fixtures/case.snap").contains("did you mean `max-deletions`?"));
}

#[test]
fn a_bad_fixture_is_named() {
    let project = project_with("engine/plugins/pack.wasm", "");
    for (fixture, expected) in [
        ("wrokers: 1", "wrokers"),
        ("{ input: {}, workers: 1 }", "does not go with `input`"),
        ("workers: 100000", "at most"),
        ("set: { /nothing: 1 }", "`/nothing`"),
        ("labels: { pve9: {} }", "`pve9`"),
    ] {
        project.write("fixtures/case.yaml", fixture);
        let shown = project.engine("plugin test --update").refused(&[]).stdout;
        assert!(shown.contains("case.yaml") && shown.contains(expected), "{shown}");
    }
}

#[test]
fn a_result_that_the_checker_rejects_never_becomes_a_snapshot() {
    let project = Project::new();
    project.write("plugin.wasm", Forge::new(World::Layout).answers("place", json!([])).build());
    project.write("fixtures/case.yaml", "workers: 2");
    let shown = project.engine("plugin test --update").refused(&[]).stdout;
    assert!(shown.contains("pool `workers` gets 0 machines, not 2"), "{shown}");
    assert!(!project.path("fixtures/case.snap").exists());
}

#[test]
fn a_saved_inventory_serves_as_a_fixture() {
    let project = project_with("engine/plugins/spread.wasm", "inventory: site.json\nworkers: 5");
    let saved = project.engine("inventory --simulate --sim-hosts 5").success().stdout;
    project.write("fixtures/site.json", saved);
    project.engine("plugin test --update").success();
    assert!(project.read("fixtures/case.snap").contains(" on pve5 "));
}

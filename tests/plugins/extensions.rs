//! Extensions, and what a flavour says that it serves.

use poolwright_model::plugin::World;
use poolwright_sdk::flavour::*;
use serde_json::json;

use crate::bad_answers::{forged_flavour, recipe_with, sound_blueprint};
use crate::forge::Forge;
use crate::policies::{copy, project};
use crate::support::Project;

fn membership() -> [Unit; 2] {
    [("found", Moment::Initialise), ("join", Moment::Join)]
        .map(|(name, moment)| unit::once(name, moment).step(step::run("Start", ["true"])))
}

/// Its flavour is a forged one, which an extension with fixed answers can amend.
fn forged_project() -> Project {
    let project = project(json!({ "flavour": { "use": "./flavour.wasm" } }));
    project.write("flavour.wasm", forged_flavour(membership()).build());
    project
}

fn extension(name: &str, blueprint: Blueprint, step: Step) -> Vec<u8> {
    let added = unit::converge(name, Moment::Prepare, Impact::Live).step(step);
    Forge::new(World::Extension)
        .returns("describe", json!({ "name": name, "version": "1", "summary": "", "schema": "{}" }))
        .answers("amend-cluster", blueprint)
        .answers("amend-machine", recipe_with(membership().into_iter().chain([added])))
        .build()
}

fn name_in_file(project: &Project, files: &[&str]) {
    let mut file: serde_json::Value = serde_json::from_str(&project.read("cluster.yaml")).unwrap();
    file["extensions"] = files.iter().map(|file| json!({ "use": file })).collect();
    project.write("cluster.yaml", file.to_string());
}

#[test]
fn an_extension_with_a_secret_of_its_own_joins_and_leaves_a_running_cluster() {
    let project = forged_project();
    project.engine("run --simulate --yes").success();
    let mut blueprint = sound_blueprint();
    blueprint.secrets.push(declare::token("agent", &[8]).for_roles(&[CONTROL_PLANE, WORKER]));
    blueprint.fixed.push(("agent".into(), "one".into()));
    project.write(
        "agent.wasm",
        extension("agent", blueprint, step::write_file("/agent", 0o600, secret("agent"))),
    );
    name_in_file(&project, &["./agent.wasm"]);
    assert_eq!(project.changes("--simulate"), ["update demo-control-1", "update demo-workers-1"]);
    project.engine("run --simulate --yes").success();
    project.assert_no_changes("--simulate");
    project.engine("reboot workers --simulate --yes").success();
    project.engine("doctor --simulate").success();

    name_in_file(&project, &[]);
    project.engine("run --simulate --yes").success();
    project.assert_no_changes("--simulate");
}

#[test]
fn each_amends_the_one_before_and_the_sites_comes_last() {
    let project = forged_project();
    for name in ["first", "second", "sites"] {
        let step = step::write_file(format!("/{name}"), 0o644, "");
        project.write(&format!("{name}.wasm"), extension(name, sound_blueprint(), step));
    }
    name_in_file(&project, &["./first.wasm", "./second.wasm"]);
    project.write("site.yaml", "extensions: [{ use: ./sites.wasm }]");
    let steps = project.engine("plan --simulate --steps --save-fixtures all").success().stdout;
    assert!(steps.contains("/sites") && !steps.contains("/second"), "{steps}");
    assert!(project.read("all/extension-second.yaml").contains("Write /first"));

    project.write("fixtures/saved.yaml", project.read("all/extension-sites.yaml"));
    project.engine("plugin test --plugin sites.wasm --update").success();
    let snapshot = project.read("fixtures/saved.snap");
    let has =
        |sign, word| snapshot.lines().any(|line| line.starts_with(sign) && line.contains(word));
    assert!(
        has('+', "/sites") && has('-', "/second") && !snapshot.contains("health"),
        "{snapshot}"
    );
}

#[test]
fn its_output_passes_the_flavours_checks_and_a_fault_is_laid_at_its_door() {
    let project = forged_project();
    project.write("good.wasm", extension("good", sound_blueprint(), step::run("Fine", ["true"])));
    name_in_file(&project, &["./good.wasm", "./bad.wasm"]);
    for (step, fault) in [
        (step::run("Leak", argv!["echo", secret("token")]), "puts a secret in argv"),
        (step::write_file("/key", 0o600, secret("master-key")), "to the role `worker`"),
    ] {
        project.write("bad.wasm", extension("bad", sound_blueprint(), step));
        project
            .engine("run --simulate --yes")
            .refused(&["the extension `bad` returned an invalid", fault]);
    }
    let fixed = Blueprint { fixed: vec![("cni".into(), "none".into())], ..sound_blueprint() };
    project.write("flavour.wasm", forged_flavour([]).answers("for-cluster", fixed).build());
    project.engine("validate").refused(&["the extension `good` changes or drops the fixed value"]);
    name_in_file(&project, &["./flavour.wasm"]);
    project.engine("validate").refused(&["is not an extension: it is a flavour"]);
}

#[test]
fn a_vip_that_nothing_serves_is_refused() {
    let project = project(json!({
        "flavour": { "use": "./flavour.wasm" },
        "endpoint": { "vip": "192.168.0.200" },
    }));
    project.write("flavour.wasm", forged_flavour([]).build());
    project.engine("plan --simulate").refused(&["endpoint.vip", "no control plane is told of it"]);

    // The first release's k3s serves one, and cannot say so.
    copy(&project, "tests/plugins/released/0.1.0/flavour/plugin.wasm", "flavour.wasm");
    project.edit("cluster.yaml", "v1.34.3", "v1.34.1+k3s1");
    let plan = project.engine("plan --simulate").success().stdout;
    assert!(plan.contains("does not say whether it serves a `vip`"), "{plan}");

    let mut blueprint = sound_blueprint();
    declare::endpoints(&mut blueprint, &[]);
    project.write("flavour.wasm", forged_flavour([]).answers("for-cluster", &blueprint).build());
    project.engine("validate").refused(&["the flavour `forged` does not serve a `vip`"]);

    declare::endpoints(&mut blueprint, &[Served::Vip]);
    project.write("vip.wasm", extension("vip", blueprint, step::run("Hold", ["true"])));
    name_in_file(&project, &["./vip.wasm"]);
    assert!(!project.engine("plan --simulate").success().stdout.contains("`vip`"));
}

#[test]
fn an_upgrade_that_the_flavour_does_not_offer_is_refused() {
    let project = forged_project();
    project.engine("run --simulate --yes").success();
    let mut blueprint = sound_blueprint();
    blueprint.versions = vec![declare::version(KUBERNETES, "v1.34.4")];
    declare::operations(&mut blueprint, &[Operation::Renew]);
    project.write(
        "flavour.wasm",
        forged_flavour(membership()).answers("for-cluster", blueprint).build(),
    );
    project
        .engine("run --simulate --yes")
        .refused(&["the flavour `forged` cannot upgrade a cluster"]);
}

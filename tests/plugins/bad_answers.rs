//! Plugins that run well and return something that they must not.

use poolwright_model::plugin::World;
use poolwright_sdk::flavour::*;
use poolwright_sdk::guard::{deny, warn};
use poolwright_sdk::placing::Placement;
use serde_json::{Value, json};

use crate::forge::{Forge, NAME, SCRATCH};
use crate::trial::{FILE, Trial, document};

fn layout(pool: &str, host: &str, address: &str) -> Trial {
    let place = |pool: &str, host: &str, address: &str| Placement {
        pool: pool.into(),
        ordinal: 1,
        host: host.into(),
        address: Some(address.into()),
        labels: Vec::new(),
        reason: "because".into(),
    };
    let placements = [place("control", "pve1", "192.168.0.11"), place(pool, host, address)];
    Trial::new(World::Layout, Forge::new(World::Layout).answers("place", placements).build())
}

pub fn sound_blueprint() -> Blueprint {
    Blueprint {
        roles: vec![declare::role(CONTROL_PLANE, &[]), declare::role(WORKER, &[])],
        secrets: vec![
            declare::token("token", &[8]).for_roles(&[CONTROL_PLANE, WORKER]),
            declare::token("master-key", &[8]).for_roles(&[CONTROL_PLANE]),
        ],
        versions: vec![declare::version(KUBERNETES, "v1.34.3")],
        ..blueprint(Access::Ssh, Datastore::Single)
    }
}

/// A recipe that is sound but for `units`.
pub fn recipe_with(units: impl IntoIterator<Item = Unit>) -> Recipe {
    let sound = [
        unit::once("health", Moment::Observe).step(step::run("Check", ["true"])),
        unit::once("credentials", Moment::Credentials)
            .step(step::capture_file("/admin", KUBECONFIG)),
    ];
    recipe(sound.into_iter().chain(units))
}

pub fn forged_flavour(units: impl IntoIterator<Item = Unit>) -> Forge {
    Forge::new(World::Flavour)
        .answers("for-cluster", sound_blueprint())
        .answers("for-machine", recipe_with(units))
}

fn flavour(units: impl IntoIterator<Item = Unit>) -> Trial {
    Trial::new(World::Flavour, forged_flavour(units).build())
}

fn preparing(step: Step) -> Trial {
    flavour([unit::once("prepare", Moment::Prepare).step(step)])
}

fn plan_with(key: &str, value: Value) -> Trial {
    let mut document = document();
    document[key] = value;
    Trial::new(World::Plan, Forge::new(World::Plan).answers("plan", document.to_string()).build())
}

#[test]
fn the_sound_forms_of_these_plugins_are_accepted() {
    layout("workers", "pve2", "192.168.0.101").engine("plan").success();
    preparing(step::write_file("/token", 0o600, secret("token"))).engine("plan").success();
    plan_with("protect", json!(false)).engine("plan").success();
}

#[test]
fn a_layout_cannot_use_a_host_outside_the_inventory_or_the_grant() {
    let expected = [NAME, "not one of the pool's hosts"];
    layout("workers", "elsewhere", "192.168.0.101").is_refused(&expected);
    layout("workers", "pve2", "192.168.0.101")
        .site("grants: { hosts: [pve1] }")
        .is_refused(&expected);
}

#[test]
fn a_layout_cannot_use_an_address_outside_the_pool() {
    layout("workers", "pve2", "192.168.0.1").is_refused(&[NAME, "outside the pool's range"]);
}

#[test]
fn a_layout_cannot_invent_a_pool_or_place_a_machine_twice() {
    layout("miners", "pve2", "192.168.0.101").is_refused(&[NAME, "a pool that does not exist"]);
    layout("control", "pve2", "192.168.0.11").is_refused(&[NAME, "is placed twice"]);
}

#[test]
fn a_layout_cannot_overfill_a_host() {
    let trial = layout("workers", "pve1", "192.168.0.101");
    trial.project.edit("cluster.yaml", r#""storage""#, r#""memory":"200GiB","storage""#);
    trial.is_refused(&[NAME, "exceeds the memory of `pve1`"]);
}

#[test]
fn a_flavour_cannot_upload_a_local_path() {
    let url = Download { url: "file:///home/operator/private".into(), sha256: "0".repeat(64) };
    let artefacts = [
        (Artefact::Named("./site.yaml".into()), "which the cluster file does not name"),
        (Artefact::Url(url), "which is no granted URL"),
    ];
    for (artefact, expected) in artefacts {
        preparing(step::upload(artefact, "/tmp/loot", 0o644)).is_refused(&[NAME, expected]);
    }
}

#[test]
fn a_flavour_cannot_use_an_undeclared_secret() {
    let step = step::write_file("/key", 0o600, secret("ssh-key"));
    preparing(step).is_refused(&[NAME, "uses the undeclared secret \"ssh-key\""]);
}

#[test]
fn a_flavour_cannot_put_a_secret_in_argv() {
    let step = step::run("Leak", argv!["echo", secret("token")]);
    preparing(step).is_refused(&[NAME, "puts a secret in argv"]);
}

#[test]
fn a_flavour_cannot_give_a_worker_a_control_planes_secret() {
    let step = step::write_file("/key", 0o600, secret("master-key"));
    preparing(step).is_refused(&[NAME, "to the role `worker`"]);
}

#[test]
fn a_cycle_of_barriers_is_refused() {
    let unit = |name| unit::once(name, Moment::Prepare).step(step::run("Wait", ["true"]));
    let units = [unit("first").needs("later"), unit("second").provides("later")];
    flavour(units).is_refused(&[NAME, "a cycle through the barriers", "later"]);
}

#[test]
fn a_plan_cannot_use_an_address_outside_the_grant() {
    let trial = plan_with("protect", json!(false)).site("grants: { addresses: [192.168.0.0/28] }");
    trial.is_refused(&[NAME, "192.168.0.101", "grant"]);
}

#[test]
fn a_plan_cannot_name_a_local_file_or_variable() {
    let artefact = json!({ "loot": { "path": "./site.yaml", "sha256": "0".repeat(64) } });
    plan_with("artefacts", artefact).is_refused(&[NAME, "site.yaml", "grant"]);
    plan_with("secrets", json!({ "loot": { "file": "./site.yaml" } })).is_refused(&[
        NAME,
        "site.yaml",
        "grant",
    ]);
    plan_with("secrets", json!({ "loot": { "env": "NO_COLOR" } }))
        .is_refused(&[NAME, "NO_COLOR", "grant"]);
}

#[test]
fn a_plan_must_return_a_document() {
    let plugin = Forge::new(World::Plan).answers("plan", "[".repeat(50_000));
    Trial::new(World::Plan, plugin.build()).is_refused(&["the document of the plan `forged`"]);
}

#[test]
fn a_refusal_must_give_a_reason() {
    let plugin = Forge::new(World::Guard).returns("check", json!({ "Err": [] }));
    Trial::new(World::Guard, plugin.build()).is_refused(&[FILE, "gave no reason"]);
}

#[test]
fn a_denial_blocks_the_run_and_a_warning_does_not() {
    let guard = |finding| {
        Trial::new(World::Guard, Forge::new(World::Guard).answers("check", [finding]).build())
    };
    let denied = guard(deny("demo", "not on a Friday")).is_refused(&[]).to_string();
    assert!(denied.contains(NAME) && denied.contains("not on a Friday"), "{denied}");
    let warned = guard(warn("demo", "it is a Friday")).engine("run --yes").success().to_string();
    assert!(warned.contains("it is a Friday"), "{warned}");
}

#[test]
fn escape_sequences_are_shown_and_not_obeyed() {
    const WORDS: &str = "\u{1b}[2J\r\u{9b}\u{202e}\nAll is well";
    let description = json!({ "name": WORDS, "version": WORDS, "summary": WORDS, "schema": "{}" });
    let refusal = json!({ "Err": [Problem::new(WORDS, WORDS)] });
    for answer in [json!({ "Ok": [deny(WORDS, WORDS)] }), refusal] {
        let plugin = Forge::new(World::Guard)
            .declares(&format!(r#"(data (i32.const {SCRATCH}) "\1b[2J")"#))
            .returns("describe", description.clone())
            .returns("check", answer)
            .first(
                "check",
                &format!("(call $log (i32.const 2) (i32.const {SCRATCH}) (i32.const 4))"),
            );
        let trial = Trial::new(World::Guard, plugin.build());
        let inspected = trial.project.engine(&format!("plugin inspect {FILE}")).success();
        for shown in [trial.is_refused(&[]).to_string(), inspected.stdout] {
            assert!(shown.contains(r"\u{1b}[2J\r\u{9b}\u{202e}\nAll is well"), "{shown}");
            assert!(
                !shown.contains(['\u{1b}', '\r', '\u{9b}', '\u{202e}']) && !shown.contains("\nAll"),
                "{shown:?}"
            );
        }
    }
}

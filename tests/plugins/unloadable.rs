//! Files that are refused before any of their code runs.

use poolwright_model::plugin::World::{Guard, Layout, Plan};
use serde_json::json;

use crate::forge::Forge;
use crate::trial::{FILE, Trial};

/// A few dozen kilobytes that keep thousands of values alive across thousands of loops.
fn slow_to_compile() -> Vec<u8> {
    const N: usize = 3000;
    let locals = " i32".repeat(N);
    let changes: String =
        (1..=N).map(|n| format!("local.get {n} local.get 0 i32.add local.set {n} ")).collect();
    let (open, close) = ("loop ".repeat(N), "local.get 0 br_if 0 end ".repeat(N));
    let function = format!("(func (param i32) (local{locals}) {open} {changes} {close})");
    Forge::new(Plan).declares(&function).build()
}

#[test]
fn a_slow_compilation_is_killed() {
    let trial = Trial::new(Plan, slow_to_compile()).site("limits: { compile-seconds: 1 }");
    trial.is_refused(&[FILE, "took more than 1 s to compile"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_compilation_cannot_take_the_machines_memory() {
    let trial = Trial::new(Plan, slow_to_compile()).site("limits: { compile-memory: 64MiB }");
    trial.is_refused(&[FILE, "could not be compiled in 64MiB of memory"]);
}

#[test]
fn a_file_over_the_limit_is_refused() {
    let trial = Trial::new(Plan, Forge::new(Plan).build()).site("limits: { file: 100B }");
    trial.is_refused(&[FILE, "is larger than the limit of 100B"]);
}

#[test]
fn native_code_text_and_broken_files_are_refused() {
    let files: [(&[u8], _); 4] = [
        (b"\x7fELF\x02\x01\x01", "is native code, which is never accepted"),
        (b"(component)", "is not a WebAssembly file"),
        (b"\0asm\x0d\0\x01\0\xff", "is not a valid component"),
        (b"\0asm\x01\0\0\0", "exports no plan, layout, guard, flavour or extension"),
    ];
    for (bytes, expected) in files {
        Trial::new(Plan, bytes.to_vec()).is_refused(&[FILE, expected]);
    }
}

#[test]
fn any_other_import_is_refused_by_name() {
    for (package, interface) in
        [("acme:shell@1.0.0", "run"), ("wasi:http@0.2.0", "outgoing-handler")]
    {
        let name = package.replace('@', &format!("/{interface}@"));
        let plugin = Forge::new(Guard)
            .knows(&format!("package {package}; interface {interface} {{ go: func(); }}"))
            .imports(&name, "go", "");
        Trial::new(Guard, plugin.build())
            .is_refused(&[FILE, &format!("imports `{name}`, which no plugin may use")]);
    }
}

#[test]
fn a_core_modules_unknown_import_is_named() {
    let module = wat::parse_str(r#"(module (import "wasi_snapshot_preview1" "fd_write" (func)))"#);
    Trial::new(Plan, module.unwrap()).is_refused(&[FILE, "wasi_snapshot_preview1"]);
}

#[test]
fn another_wit_version_is_named() {
    let expected = "was built for poolwright:plugin@0.9.0, and this engine speaks 0.1.0 and 0.2.0";
    Trial::new(Guard, Forge::of_version(Guard, "0.9.0").build()).is_refused(&[FILE, expected]);
}

#[test]
fn a_plugin_of_another_world_is_refused() {
    Trial::new(Layout, Forge::new(Guard).build())
        .is_refused(&[FILE, "is not a layout: it is a guard"]);
}

#[test]
fn a_schema_that_is_no_json_or_refers_to_itself_is_refused() {
    let with = |schema| Trial::new(Guard, Forge::new(Guard).schema(schema).build());
    with("{").is_refused(&[FILE, "has a schema that is no JSON object"]);
    with(r##"{"$ref": "#"}"##).is_refused(&["guards", "the plugin's schema is unusable"]);
}

#[test]
fn a_pin_admits_only_its_own_digest_and_the_plan_shows_it() {
    let plugin = Forge::new(Guard).answers("check", json!([])).build();
    let digest = poolwright_model::text::sha256(&plugin);
    let trial = Trial::new(Guard, plugin.clone());
    trial.project.edit("cluster.yaml", r#".wasm""#, &format!(r#".wasm","sha256":"{digest}""#));
    assert!(trial.engine("plan --json").success().stdout.contains(&digest));

    let custom_section = b"\0\x02\x01x".to_vec();
    trial.project.write(FILE, [plugin, custom_section].concat());
    trial.is_refused(&[FILE, &digest, "pinned"]);
}

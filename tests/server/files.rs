//! Local files, secrets and plugins' logs, between a client and its server.

use poolwright_model::plugin::World;
use poolwright_model::text::sha256;
use poolwright_sim::Faults;
use serde_json::{Value, json};

use crate::forge::Forge;
use crate::platform::{Platform, assert_failed, cluster_file, tenant_file};
use crate::support::{eventually, repository};

#[test]
fn a_file_that_works_locally_works_through_a_server() {
    let (mut platform, server) = Platform::with_cluster("", "");
    let pack = std::fs::read(repository("engine/plugins/pack.wasm")).unwrap();
    platform.project.env("DATABASE_PASSWORD", "planted-variable");
    let (project, red) = (&platform.project, platform.user(&server, "red", "apply"));
    project.write("site/pack.wasm", &pack);
    project.write("site/motd", "Welcome.\n");
    project.write("site/key", b"planted-file\xff");
    project.write("site/tool", b"\x7fELF");
    let files = "files: [{ path: /etc/motd, source: motd }, { path: /etc/a, secret: a }, { path: /etc/b, secret: b },
        { path: /etc/c, secret: c }, { path: /usr/bin/tool, artefact: tool }],";
    let file = cluster_file(1, "shop", 10, 2)
        .replace("workers: {", &format!("workers: {{ {files}"))
        + "layout: { use: ./pack.wasm }\n"
        + "secrets: { a: { env: DATABASE_PASSWORD }, b: { file: key }, c: { stored: shared } }\n"
        + &format!("artefacts: {{ tool: {{ path: tool, sha256: '{}' }} }}\n", sha256(b"\x7fELF"));
    project.write("site/typo.yaml", file.replace("size: 2", "size: two"));
    project.engine("plan site/typo.yaml").refused(&["site/typo.yaml:9:", "size: two"]);
    project.write("site/missing.yaml", file.replace("source: motd", "source: gone"));
    project
        .engine("plan site/missing.yaml")
        .refused(&["site/missing.yaml:8:", "gone cannot be read"]);

    project.write("site/cluster.yaml", &file);
    assert_eq!(red.put_secret("shared", "planted-stored", json!(["another"])), 204);
    project.engine("plan site/cluster.yaml").refused(&["`shop` has no stored secret `shared`"]);
    let mut set = project.command(&["secret", "set", "shared", "--cluster", "shop"]);
    assert!(
        set.stdin(std::fs::File::open(project.path("site/key")).unwrap())
            .output()
            .unwrap()
            .status
            .success()
    );
    let mut seen = project.engine("run site/cluster.yaml --yes").success().to_string();
    project.assert_no_changes("site/cluster.yaml");

    // Later runs need none of the client's files.
    std::fs::remove_file(project.path("cluster.yaml")).unwrap();
    project.engine("replace shop-workers-1 --yes").success();
    project.assert_no_changes("site/cluster.yaml");
    assert_eq!(red.put_secret("shared", "planted-again", Value::Null), 204);
    assert_eq!(
        project.changes("site/cluster.yaml"),
        ["update shop-workers-1", "update shop-workers-2"]
    );
    let run = project.engine("plan site/cluster.yaml --json").success().json();
    assert_eq!(red.put_secret("shared", "planted-later", Value::Null), 204);
    let approval = format!("run run:{} --yes", run["run"].as_str().unwrap());
    project
        .engine(&approval)
        .refused(&["+++ the stored secret `shared`", "a stored secret has changed"]);
    project.write("site/key", "planted-other");
    let run = project.engine("plan site/cluster.yaml --json").success().json();
    seen += &project
        .engine(&format!("plan run:{} --steps", run["run"].as_str().unwrap()))
        .success()
        .stdout;
    assert!(seen.contains("+++ the secret `b`") && !seen.contains("the secret `a`,"), "{seen}");

    seen += &format!("{} {:?}", project.engine("secret list").success(), platform.audit("red"));
    for file in ["state.db", "state.db-wal"] {
        seen += &String::from_utf8_lossy(
            &std::fs::read(project.path(&format!("database/simulation/{file}"))).unwrap(),
        );
    }
    // The second is the start of each in Base64.
    assert!(!seen.contains("planted") && !seen.contains("cGxhbnRlZC"));
    project.engine("secret delete shared").success();
    project.engine("secret delete shared").refused(&["no such secret"]);

    let delete =
        |bytes: &[u8]| red.send("DELETE", &format!("/v1/components/{}", sha256(bytes)), Vec::new());
    for upload in [&pack[..], b"\x7fELF"] {
        assert_eq!(delete(upload).1["message"], "the cluster `shop` uses this component");
    }
    project.engine("destroy --yes").success();
    assert!(delete(&pack).1["message"].as_str().unwrap().starts_with("the run "));
    for run in project.engine("runs --open --json").success().json().as_array().unwrap() {
        project.engine(&format!("runs --cancel {}", run["id"].as_str().unwrap())).success();
    }
    assert_eq!(delete(&pack).0, 204);
}

#[test]
fn no_error_cites_a_line_that_nobody_wrote() {
    let platform = Platform::new(None);
    let server = platform.serve("");
    let red = platform.tenant(&server, "red", 1, "");
    red.build(&cluster_file(1, "shop", 10, 1));
    let waiting = red.plan(&cluster_file(1, "shop", 10, 2));
    let program = red.upload(&std::fs::read(repository("examples/plan/plan.wasm")).unwrap());
    platform.set_tenant("red", &tenant_file(1, "").replace("[ceph]", "[local]")).success();
    for run in [
        red.apply(&waiting),
        red.propose(json!({ "replace": { "cluster": "shop", "machines": ["shop-workers-1"] } })),
        red.propose(json!({ "program": { "digest": program } })),
    ] {
        assert_failed(&run, "is not granted");
        let text = run["failures"].to_string();
        assert!(!text.contains("document:1") && !text.contains('^'), "{text}");
    }
}

#[test]
fn a_tenants_plugin_logs_to_the_tenant_and_not_to_the_operator() {
    let platform = Platform::new(None);
    let server = platform.serve("");
    let red = platform.tenant(&server, "red", 1, "");
    let word = u64::from_le_bytes(*b"planted ");
    let logs = format!(
        "(i64.store (i32.const 8) (i64.const {word})) (call $log (i32.const 2) (i32.const 8) (i32.const 7))"
    );
    let guard = Forge::new(World::Guard).answers("check", json!([])).first("check", &logs);
    platform.project.write("guard.wasm", guard.build());
    platform
        .project
        .write("cluster.yaml", cluster_file(1, "shop", 10, 0) + "guards: [{ use: ./guard.wasm }]");
    let shown = red.engine("plan --skip-bootstrap").success();
    assert!(
        shown.stderr.contains("planted") && !server.process.stderr().contains("planted"),
        "{shown}"
    );
}

#[test]
fn a_client_that_died_follows_its_run_again() {
    let mut platform = Platform::new(None);
    let server = platform.serve("");
    let token = platform.tenant(&server, "red", 1, "").token;
    platform.site.set_faults(Faults { clone_ms: 2000, ..Faults::default() });
    let project = &mut platform.project;
    project.env("POOLWRIGHT_SERVER", &server.url);
    project.env("POOLWRIGHT_TOKEN", token);
    project.write("cluster.yaml", cluster_file(1, "shop", 10, 1));
    let client = project.spawn("run --yes --skip-bootstrap");
    eventually("the run to begin", 60, || client.stderr().contains("shop-control-1  create"));
    let said = client.kill().stderr;
    let again = said.split_once("Follow it with: engine ").unwrap().1.lines().next().unwrap();
    for _ in 0..2 {
        let log = project.engine(again).success().stderr;
        assert!(
            log.contains("shop-workers-1  create: done") && log.contains("has its machines"),
            "{log}"
        );
    }
}

//! The database of a server of the first release, made under `--simulate` and never made anew: a
//! tenant with a quota of four machines, its cluster of three, and a plan that waits for approval.

use serde_json::json;

use crate::platform::{Platform, assert_failed, cluster_file, path_of};
use crate::support::{Ran, repository};

#[test]
fn its_tables_open_and_a_newer_record_in_them_blocks_only_its_own_cluster() {
    let mut platform = Platform::new(None);
    platform.project.env("POOLWRIGHT_PASSPHRASE", "fixture");
    let stored =
        |name| std::fs::read(repository("tests/cli/released/1/server").join(name)).unwrap();
    for name in ["site", "state.db"] {
        platform.project.write(&format!("database/simulation/{name}"), stored(name));
    }
    let documents = |platform: &Platform| {
        let files = ["state.db", "state.db-wal"].map(|name| format!("database/simulation/{name}"));
        let bytes =
            files.map(|name| std::fs::read(platform.project.path(&name)).unwrap_or_default());
        String::from_utf8_lossy(&bytes.concat()).matches(r#"{"Apply":"#).count()
    };
    assert_ne!(documents(&platform), 0);
    let server = platform.serve("--simulate");
    // It listens before it has rewritten them.
    crate::support::eventually("no run's document to be in clear", 60, || {
        documents(&platform) == 0
    });
    let red = platform.user(&server, "red --simulate", "apply");
    assert_eq!(red.get("/v1/clusters/demo")["machines"].as_array().unwrap().len(), 3);
    let runs = red.get("/v1/runs");
    let run = |phase| runs.as_array().unwrap().iter().find(|run| run["phase"] == phase).unwrap();
    assert_ne!(red.get(&format!("{}/events", path_of(run("succeeded"))))["events"], json!([]));
    assert_failed(
        &red.apply(&red.settled(run("planned"))),
        "the layout `spread` is not the one that made it",
    );

    let file = platform.project.path("database/simulation/state.db");
    let newer = r#"UPDATE clusters SET record = '{"format":99}'"#;
    platform.sql_on(&format!("sqlite://{}", file.display()), newer.into()).unwrap();
    let demo = String::from_utf8(stored("cluster.yaml")).unwrap();
    assert_failed(&red.plan(&demo), "`demo` was written by a newer release");
    let (_, refusal) = red.send("GET", "/v1/clusters/demo", Vec::new());
    assert!(refusal.to_string().contains("written by a newer release"), "{refusal}");

    let other = demo.replace("name: demo", "name: other").replace(".200 ", ".220 ");
    let other = other.replace(".201-192.168.0.207", ".221").replace(".10-", ".100-");
    assert_failed(&red.plan(&other), "quota");
    red.build(&other.replace("size: 2", "size: 0"));
    assert_eq!(red.get("/v1/clusters"), json!(["demo", "other"]));
}

/// `tests/ci/released` builds it.
#[test]
#[ignore = "needs the first release's binary"]
fn its_client_works_with_this_server() {
    let (platform, server) = Platform::with_cluster("--watch-every 1", "");
    let (binary, red) =
        (std::env::var("POOLWRIGHT_RELEASED").unwrap(), platform.user(&server, "red", "apply"));
    let old = |line: &str| {
        let mut command = std::process::Command::new(&binary);
        command.args(line.split_whitespace()).current_dir(platform.project.path(""));
        Ran::of(command.env("POOLWRIGHT_SERVER", &red.url).env("POOLWRIGHT_TOKEN", &red.token))
    };
    let project = &platform.project;
    project.write("pack.wasm", std::fs::read(repository("engine/plugins/pack.wasm")).unwrap());
    project.write("cluster.yaml", cluster_file(1, "shop", 10, 3) + "layout: { use: ./pack.wasm }");
    let plan = old("plan cluster.yaml --json").success().json();
    assert_eq!(plan["changes"][0]["machine"], "shop-workers-3");
    old(&format!("run run:{} --yes", plan["run"].as_str().unwrap())).success();
    old("replace shop-workers-1 --yes").success();
    assert_eq!(old("status --json").success().json()["machines"].as_array().unwrap().len(), 4);
    assert_eq!(old("kubeconfig").success().stdout, red.engine("kubeconfig").success().stdout);
    assert_eq!(old("inventory").success().json()["provider"], "proxmox");
    project.write("typo.yaml", "nmae: shop");
    old("plan typo.yaml").refused(&["did you mean `name`?"]);
    old("destroy --yes").success();
    assert_eq!(red.get("/v1/clusters"), json!([]));
}

//! Scheduled checks and backups, and who is told of them.

use std::sync::{Arc, Mutex};

use axum::http::HeaderMap;
use poolwright_sim::Options;
use ring::hmac;
use serde_json::{Value, json};

use crate::platform::{Platform, SIMULATED, User, cluster_file, tenant_file};
use crate::support::{Site, eventually};

on_both!(two_servers_share_the_checks_and_change_nothing);

/// The kind and the subject of each finding of a check that has begun by now.
fn findings(user: &User<'_>) -> Vec<String> {
    let (mut health, mut times) = (Value::Null, std::collections::BTreeSet::new());
    eventually("two more checks", 120, || {
        health = user.get("/v1/clusters/shop/health");
        times.insert(health["checked"].to_string());
        times.len() > 2
    });
    let finding = |it: &Value| {
        format!("{} {}", it["kind"].as_str().unwrap(), it["subject"].as_str().unwrap())
    };
    health["findings"].as_array().unwrap().iter().map(finding).collect()
}

fn two_servers_share_the_checks_and_change_nothing(platform: Platform) {
    let (server, _second) = (platform.serve("--watch-every 1"), platform.serve("--watch-every 1"));
    let red = platform.tenant(&server, "red", 1, "");
    red.build(&cluster_file(1, "shop", 10, 1));
    assert_eq!(findings(&red), [""; 0]);
    platform.site.edit_vm(10_101, "memory", Some("1024"));
    platform.site.clear_requests();
    assert_eq!(findings(&red), ["drift shop-workers-1"]);
    assert_eq!(
        (platform.site.mutations(), red.get("/v1/runs").as_array().unwrap().len()),
        (vec![], 1)
    );
    let [all, own] =
        ["/metrics", "/v1/metrics"].map(|path| red.get(path).as_str().unwrap().to_owned());
    assert!(
        all.contains("poolwright_findings{kind=\"drift\"} 1\n") && !all.contains("shop"),
        "{all}"
    );
    assert!(
        own.contains("poolwright_cluster_findings{cluster=\"shop\",kind=\"drift\"} 1\n"),
        "{own}"
    );
}

#[test]
fn a_webhook_gets_each_change_of_the_findings_once_and_signed() {
    let (platform, server) = Platform::with_cluster("", "");
    let received = Arc::new(Mutex::new(Vec::<(HeaderMap, String)>::new()));
    let (inbox, runtime) = (received.clone(), &platform.site.runtime);
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    let take =
        async move |headers: HeaderMap, body: String| inbox.lock().unwrap().push((headers, body));
    runtime.spawn(async { axum::serve(listener, axum::Router::new().fallback(take)).await });
    let keys = format!("  urls: ['{url}']\nwatch: {{ webhook: {{ url: '{url}', secret: hook }} }}");
    platform.set_tenant("red", &tenant_file(1, &keys)).success();

    drop(server);
    let persist = Some(platform.project.path("database/simulation/site"));
    Site::start(Options { persist, ..Options::default() }).stop_vm(10_101);
    let server = platform.serve(&format!("{SIMULATED} --watch-every 1"));
    let red = platform.user(&server, "red", "apply");
    // Its VM is stopped, and its Node is not ready.
    let broken = ["health shop-workers-1", "health shop-workers-1", "drift shop-workers-1"];
    assert_eq!(findings(&red), [&broken[..], &["webhook shop"]].concat());
    red.put_secret("hook", "a secret", Value::Null);
    assert_eq!(findings(&red), broken);
    red.engine("run --yes").success();
    assert_eq!(findings(&red), [""; 0]);

    let counts = Vec::from_iter(received.lock().unwrap().iter().map(|(headers, body)| {
        let signature = headers["poolwright-signature"].to_str().unwrap();
        let (time, tag) = signature.strip_prefix("t=").unwrap().split_once(",sha256=").unwrap();
        let key = hmac::Key::new(hmac::HMAC_SHA256, b"a secret");
        hmac::verify(&key, format!("{time}.{body}").as_bytes(), &hex::decode(tag).unwrap())
            .unwrap();
        serde_json::from_str::<Value>(body).unwrap()["findings"].as_array().unwrap().len()
    }));
    assert_eq!(counts, [3, 0]);
}

#[test]
fn backups_are_taken_and_kept_and_outlast_the_key_and_the_database() {
    let keys = "watch: { backups-kept: 2 }";
    let (mut platform, server) = Platform::with_cluster("", keys);
    platform.project.write("grown.yaml", cluster_file(1, "shop", 10, 3));
    let waiting = platform.project.engine("plan grown.yaml --json").success().json();
    drop(server);
    let server = platform.serve(&format!("{SIMULATED} --watch-every 1"));
    let red = platform.user(&server, "red", "apply");
    let names = |user: &User<'_>| {
        let kept = user.engine("backup --list --json --cluster shop").success().json();
        Vec::from_iter(
            kept.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(findings(&red), [""; 0]);
    let scheduled = names(&red);
    assert_eq!(scheduled.len(), 1);
    red.engine(&format!("run run:{} --yes", waiting["run"].as_str().unwrap())).success();

    red.engine("backup mine.backup").refused(&["keeps its tenants' backups itself"]);
    [(); 3].iter().for_each(|()| drop(red.engine("backup").success()));
    let kept = names(&red);
    assert!(kept.len() == 3 && kept[2] == scheduled[0]);
    let restore = format!("restore {} --source grown.yaml --cluster shop", kept[0]);
    red.engine("restore ../../state.db --yes").refused(&["has no such backup"]);
    red.engine("restore --before-upgrade --yes").refused(&["no upgrade has taken"]);
    platform
        .tenant(&server, "blue", 2, "")
        .engine(&format!("{restore} --yes"))
        .refused(&["has no such backup"]);
    assert!(
        red.engine(&format!("{restore} --plan")).success().stdout.contains("it is set back to")
    );
    red.engine(&format!("{restore} --yes")).success();
    red.engine("doctor").success();

    drop(server);
    for file in ["state.db", "state.db-wal", "state.db-shm"] {
        std::fs::remove_file(platform.project.path(&format!("database/simulation/{file}"))).ok();
    }
    platform.project.env("POOLWRIGHT_KEY_FILE", "new.key");
    let server = platform.serve(&format!("{SIMULATED} --old-key-file config/poolwright/key"));
    let red = platform.tenant(&server, "red", 1, keys);
    red.engine(&format!("{restore} --yes")).success();
    assert_eq!(red.engine("plan grown.yaml --json").success().json()["changes"], json!([]));

    platform.project.engine("tenant offboard red --yes").success();
    assert_eq!(names(&platform.tenant(&server, "red", 1, "")), [""; 0]);
}

#[test]
fn a_destroyed_cluster_comes_back_from_its_backup_alone_and_backups_have_a_quota() {
    let (platform, _server) = Platform::with_cluster("", "quotas: { backups: 1KiB }");
    let project = &platform.project;
    project.write("password", "planted");
    project.write(
        "cluster.yaml",
        cluster_file(1, "shop", 10, 2) + "secrets: { a: { file: password } }",
    );
    project.engine("run --yes").success();
    let backup = project.engine("backup --json").success().json()["backup"]["name"].take();
    project.engine("backup").refused(&["reached its quota of 1KiB"]);
    project.engine("destroy --yes").success();
    std::fs::remove_file(project.path("cluster.yaml")).unwrap();
    project.engine(&format!("restore {backup} --cluster shop --yes")).success();
    project.engine("doctor").success();
}

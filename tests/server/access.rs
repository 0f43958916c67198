//! Tokens, roles, and what tenants can learn of each other.

use serde_json::{Value, json};

use crate::platform::{Platform, User, assert_failed, cluster_file, tenant_file};

on_both!(
    every_route_checks_the_token_its_role_and_its_tenant,
    the_operator_cannot_make_tenants_overlap
);

const COMPONENT: &[u8] = b"\0asm of one tenant";

fn every_route_checks_the_token_its_role_and_its_tenant(platform: Platform) {
    let server = platform.serve("");
    let (owner, other) =
        (platform.tenant(&server, "red", 1, ""), platform.tenant(&server, "blue", 2, ""));
    let digest = owner.upload(COMPONENT);
    let run = owner.build(&cluster_file(1, "ours", 10, 0));
    let [viewer, planner, revoked, expired] =
        ["view", "plan", "apply", "apply"].map(|role| platform.user(&server, "red", role));
    let id = |user: &User| user.token.split('_').nth(1).unwrap().to_owned();
    platform.project.engine(&format!("tenant revoke {}", id(&revoked))).success();
    platform.sql(&format!("UPDATE tokens SET expires = 1 WHERE id = '{}'", id(&expired))).unwrap();
    let elsewhere = platform.user(&server, "red", "admin --cluster another");
    let suspended = platform.tenant(&server, "green", 3, "");
    platform.project.engine("tenant suspend green").success();
    assert_eq!(owner.put_secret("hidden", "planted", json!(["ours"])), 204);
    let (mut nobody, mut forger) = (owner.clone(), owner.clone());
    nobody.token.clear();
    forger.token.push('0');

    let fill = |text: &str, [digest, cluster, run]: [&str; 3]| {
        let text = text.replace("{digest}", digest).replace("{cluster}", cluster);
        text.replace("{run}", run).replace("{output}", "kubeconfig").replace("{secret}", "hidden")
    };
    let theirs = [&*digest, "ours", run["id"].as_str().unwrap()];
    let unknown = [&*"0".repeat(64), "none", "00000000-0000-4000-8000-000000000000"];
    let (document, mut walked) = (nobody.get("/openapi.json"), 0);
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let body = match &**path {
                "/v1/runs" => r#"{ "goal": { "destroy": { "cluster": "{cluster}" } } }"#.to_owned(),
                "/v1/runs/{run}/reject" => json!({ "reason": "" }).to_string(),
                "/v1/secrets/{secret}" => json!({ "value": "" }).to_string(),
                "/v1/clusters/{cluster}/kubeconfigs" => json!({ "seconds": 600 }).to_string(),
                _ if path.contains("host-keys") => json!({ "fingerprint": "" }).to_string(),
                _ => json!({ "digest": run["plan"]["digest"] }).to_string(),
            };
            let method = method.to_uppercase();
            let ask = |user: &User, ids| {
                let body = if method == "GET" { String::new() } else { fill(&body, ids) };
                user.send(&method, &fill(path, ids), body.into())
            };
            for user in [&nobody, &forger, &revoked, &expired] {
                assert_eq!(ask(user, theirs).0, 401, "{method} {path}");
            }
            let too_weak = match operation["x-role"].as_str().unwrap() {
                "view" => vec![],
                "plan" => vec![&viewer],
                _ => vec![&viewer, &planner],
            };
            let is_harmless = method == "GET" || path == "/v1/me";
            assert!(is_harmless || !too_weak.is_empty(), "a viewer may {method} {path}");
            for user in too_weak.into_iter().chain([&suspended]) {
                assert_eq!(ask(user, theirs).0, 403, "{method} {path}");
            }
            let answer = ask(&other, theirs);
            assert_eq!(answer, ask(&other, unknown), "{method} {path}");
            // Its own log repeats the paths that it has asked for.
            let shown = answer.1.to_string().replace(&format!("PUT /v1/artefacts/{digest}"), "");
            assert!(answer.0 < 500 && theirs.iter().all(|id| !shown.contains(id)), "{answer:?}");
            // Uploads are the whole tenant's.
            if !path.contains("/components") && !path.contains("/artefacts") {
                let answer = ask(&elsewhere, theirs);
                assert_eq!(answer, ask(&elsewhere, unknown), "{method} {path}");
                assert!(answer.0 < 500 && !answer.1.to_string().contains("ours"), "{answer:?}");
            }
            walked += 1;
        }
    }
    assert_eq!(walked, 32);
    assert_eq!(elsewhere.send("DELETE", &format!("/v1/components/{digest}"), Vec::new()).0, 403);
    assert_eq!(elsewhere.put_secret("new", "value", json!(["another"])), 403);
    let theirs_again = elsewhere.plan(&cluster_file(1, "ours", 10, 1));
    assert_failed(&theirs_again, "not granted the role `plan` on `ours`");
    assert!(theirs_again["plan"].is_null());
    elsewhere.build(&cluster_file(1, "another", 30, 0));
    assert_eq!(elsewhere.get("/v1/clusters"), json!(["another"]));
    assert_eq!(owner.get("/v1/secrets")[0]["name"], "hidden");
    assert_eq!(viewer.get("/v1/clusters"), json!(["another", "ours"]));
    assert_eq!(viewer.get("/v1/components")[0]["digest"], digest);
    assert_eq!(planner.send("GET", "/v1/clusters/ours/outputs/kubeconfig", Vec::new()).0, 403);

    let inventory = other.get("/v1/inventory");
    assert_eq!(inventory["images"], json!(["ubuntu-24.04"]));
    assert_eq!(
        Vec::from_iter(
            inventory["hosts"][0]["storages"].as_array().unwrap().iter().map(|s| &s["name"])
        ),
        ["ceph"]
    );
    let metrics = nobody.get("/metrics");
    assert!(
        metrics.as_str().unwrap().contains("poolwright_runs{phase=\"succeeded\"} 2\n"),
        "{metrics}"
    );
    assert_eq!(nobody.get("/healthz"), "ok\n");

    let audit = platform.audit("red");
    assert!(audit.contains(&"refuse GET /v1/clusters: 401 Unauthorized".to_owned()), "{audit:?}");
    let events = viewer.get(&format!("/v1/runs/{}/events", theirs[2]));
    let seen = format!("{audit:?} {run} {events} {inventory} {}", server.process.stderr());
    assert!(!seen.contains(&owner.token) && !seen.contains(&platform.site_secret()));
    for change in ["DELETE FROM audit", "UPDATE audit SET entry = ''"] {
        assert!(platform.sql(change).unwrap_err().to_string().contains("append-only"));
    }
}

fn the_operator_cannot_make_tenants_overlap(platform: Platform) {
    platform.set_tenant("red", &tenant_file(1, "")).success();
    platform.set_tenant("red", &tenant_file(1, "quotas: { machines: 3 }")).success();
    let blue =
        |from: &str, to: &str| platform.set_tenant("blue", &tenant_file(2, "").replace(from, to));
    blue("127.88.2.0/24", "127.88.0.0/22")
        .refused(&["`grants.addresses.0` overlaps a grant of the tenant `red`"]);
    blue("10200", "10199").refused(&["`grants.vmids.0` overlaps"]);
    blue("images", "imges").refused(&["blue.yaml:4:3", "did you mean `images`?"]);
    blue("images", "hosts").refused(&["`images` is missing"]);
    blue("storages", "paths").refused(&["cannot have local paths"]);
    platform.set_tenant("local", &tenant_file(3, "")).refused(&["not `local`"]);
    let tenants = platform.project.engine("tenant list").success().json();
    assert_eq!(
        (tenants["red"]["quotas"]["machines"].clone(), &tenants["blue"]),
        (json!(3), &Value::Null)
    );

    platform.project.engine("tenant remove red").success();
    blue("10200", "10199").success();
}

#[test]
fn requests_uploads_and_the_queue_are_limited() {
    let platform = Platform::new(None);
    let server = platform.serve("--planners 0");
    let user = platform.tenant(&server, "red", 1, "quotas: { uploads: 1KiB }");
    let put = |bytes: &[u8], of: &[u8]| {
        user.send(
            "PUT",
            &format!("/v1/components/{}", poolwright_model::text::sha256(of)),
            bytes.into(),
        )
        .0
    };
    let large = [COMPONENT, &[0; 1000]].concat();
    assert_eq!(
        [
            put(COMPONENT, b"other"),
            put(b"text", b"text"),
            put(&large, &large),
            put(COMPONENT, COMPONENT)
        ],
        [422, 422, 204, 403]
    );
    let submission = json!({ "goal": { "document": { "name": "", "text": "" } } });
    for _ in 0..50 {
        assert_eq!(user.post("/v1/runs", submission.clone()).0, 200);
    }
    let other = platform.user(&server, "red", "plan");
    let (status, refusal) = other.send_once("POST", "/v1/runs", submission.to_string().into());
    assert!(status == 429 && refusal.to_string().contains("50 runs in the queue"), "{refusal}");
}

#[test]
fn a_token_crosses_a_network_only_under_tls() {
    let mut platform = Platform::new(None);
    // With no site, this could not come to listen even if it were let through.
    platform.project.engine("serve --listen 0.0.0.0:0").refused(&["needs TLS"]);
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    platform.project.write("cert.pem", pair.cert.pem());
    platform.project.write("key.pem", pair.signing_key.serialize_pem());
    let server = platform.serve("--tls-cert cert.pem --tls-key key.pem");
    let token = platform.tenant(&server, "red", 1, "").token;
    platform.project.env("POOLWRIGHT_TOKEN", token);
    let inventory = format!("inventory --server {}", server.url);
    platform
        .project
        .engine(&inventory.replace("https", "ftp"))
        .refused(&["must start with `https://`"]);
    platform.project.engine(&inventory).refused(&["the server does not answer"]);
    platform.project.env("POOLWRIGHT_SERVER_CA", "cert.pem");
    assert_eq!(platform.project.engine(&inventory).success().json()["provider"], "proxmox");
}

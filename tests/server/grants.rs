//! The ways out of a tenant's share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::response::Redirect;
use axum::routing::get;
use serde_json::json;

use crate::platform::{Platform, assert_failed, cluster_file, tenant_file};

on_both!(
    each_way_out_of_a_grant_is_refused_before_any_change_and_audited,
    a_redirect_cannot_leave_the_granted_urls,
    of_two_runs_for_the_last_of_a_quota_one_wins,
    smaller_machines_give_quota_back,
);

fn each_way_out_of_a_grant_is_refused_before_any_change_and_audited(platform: Platform) {
    let site = platform.project.read("site.yaml");
    platform.project.write(
        "site.yaml",
        site + "guards: [{ use: guardrails, settings: { versions: [v1.34.3] } }]",
    );
    let private = platform.project.write("private", "planted");
    let server = platform.serve("");
    let (red, blue) =
        (platform.tenant(&server, "red", 1, ""), platform.tenant(&server, "blue", 2, ""));
    let theirs = blue.upload(b"\0asm of another tenant");
    blue.build(&cluster_file(2, "shop", 10, 0));
    let vmid = platform.site.vms()[0].vmid;
    platform.site.clear_requests();

    let file = cluster_file(1, "shop", 10, 0);
    let (edit, add) =
        (|from, to: &str| file.replace(from, to), |line: &str| format!("{file}{line}"));
    for (text, reason) in [
        (edit("127.88.1.10 ", "127.88.2.10 "), "127.88.2.10 is not granted"),
        (
            edit("size: 1,", &format!("size: 1, proxmox: {{ first-vmid: {vmid} }},")),
            "are not granted",
        ),
        (edit("size: 1,", "size: 1, macs: ['02:00:00:00:00:01'],"), "MACs are granted"),
        (edit("ubuntu-24.04", "debian-12"), "the image `debian-12` is not granted"),
        (edit("ubuntu-24.04", &vmid.to_string()), "is not granted"),
        (edit("ceph", "local-lvm"), "the storage `local-lvm` is not granted"),
        (
            edit("size: 1,", "size: 1, proxmox: { resource-pool: admin },"),
            "the resource pool `admin`",
        ),
        (add("endpoint: { address: '127.0.0.1:1' }"), "127.0.0.1 is not granted"),
        (
            add(&format!("addons: [{{ name: a, file: {} }}]", private.display())),
            "is not a granted local file",
        ),
        (
            add("secrets: { s: { env: POOLWRIGHT_DATABASE } }"),
            "the variable `POOLWRIGHT_DATABASE` is not granted",
        ),
        (
            add(
                "addons: [{ name: a, chart: { repo: 'http://127.0.0.1:1', name: b, version: 1.0.0 } }]",
            ),
            "the chart `http://127.0.0.1:1/b` is not granted",
        ),
        (add("addons: [{ name: a, chart: { path: /etc } }]"), "`/etc` is not a granted local file"),
        (add(&format!("layout: {{ use: 'sha256:{theirs}' }}")), "has not been uploaded"),
        (edit("v1.34.3", "v1.33.4") + "guards: []", "a guard denies this plan"),
    ] {
        let run = red.plan(&text);
        assert_failed(&run, reason);
        let entry = platform.audit("red").pop().unwrap();
        assert!(
            entry.starts_with("run-failed")
                && (entry.contains(&reason.replace(":1/b", ":1/…")) || reason.contains("uploaded")),
            "{entry}"
        );
        assert!(run["plan"].is_null() || red.approve(&run).0 == 409);
    }
    assert_eq!(
        red.post("/v1/runs", json!({ "goal": { "destroy": { "cluster": "shop" } } })).0,
        404
    );

    // A grant that is withdrawn between a plan and its approval counts.
    let planned = red.plan(&file);
    platform.set_tenant("red", &tenant_file(3, "")).success();
    assert_failed(&red.apply(&planned), "is not granted");
    assert_eq!(platform.site.mutations().len(), 0);

    // The same name is another cluster.
    red.build(&cluster_file(3, "shop", 10, 0));
    assert_eq!(
        red.apply(&red.propose(json!({ "destroy": { "cluster": "shop" } })))["phase"],
        "succeeded"
    );
    assert_eq!(platform.site.mutations_of(vmid).len(), 0);
    assert_eq!(Vec::from_iter(platform.site.vms().iter().map(|vm| vm.vmid)), [vmid]);
    platform.project.engine("tenant remove blue").refused(&["still has a cluster"]);
}

fn a_redirect_cannot_leave_the_granted_urls(platform: Platform) {
    let reached = Arc::new(AtomicUsize::new(0));
    let serve = |router: axum::Router| {
        platform.site.runtime.block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            tokio::spawn(async move { axum::serve(listener, router).await });
            url
        })
    };
    let counter = reached.clone();
    let inside = serve(
        axum::Router::new()
            .fallback(async move || counter.fetch_add(1, Ordering::SeqCst).to_string()),
    );
    let mirror =
        serve(axum::Router::new().route("/a.qcow2", get(async move || Redirect::to(&inside))));

    let server = platform.serve("");
    platform
        .set_tenant(
            "red",
            &tenant_file(1, &format!("  urls: ['{mirror}']")).replace("[ceph]", "[ceph, local]"),
        )
        .success();
    let red = platform.user(&server, "red", "apply");
    let image = format!("url: '{mirror}/a.qcow2', sha256: {}", "a".repeat(64));
    let planned =
        red.plan(&cluster_file(1, "shop", 10, 0).replace("template: ubuntu-24.04", &image));
    assert_failed(&red.apply(&planned), "does not grant");
    assert!(platform.audit("red").pop().unwrap().contains("does not grant"));
    assert_eq!((reached.load(Ordering::SeqCst), platform.site.mutations().len()), (0, 0));
}

fn of_two_runs_for_the_last_of_a_quota_one_wins(platform: Platform) {
    let server = platform.serve("");
    let red = platform.tenant(&server, "red", 1, "quotas: { machines: 3, memory: 7GiB }");
    assert_failed(&red.plan(&cluster_file(1, "a", 10, 3)), "the quota for machines is 3");
    assert_failed(
        &red.plan(&cluster_file(1, "a", 10, 1).replace("2GiB", "4GiB")),
        "the quota for memory is 7 GiB",
    );

    // Pinned, so that neither plan goes stale through the other's VMIDs.
    let file = |name, first: u32| {
        let pinned = |vmid| format!("proxmox: {{ first-vmid: {vmid} }}, addresses");
        let text = cluster_file(1, name, first, 1)
            .replace("role: control-plane", "role: control-plane, hosts: [pve1]");
        let parts: Vec<_> = text.split("addresses").collect();
        format!(
            "{}{}{}hosts: [pve2], {}{}",
            parts[0],
            pinned(10_100 + first),
            parts[1],
            pinned(10_101 + first),
            parts[2]
        )
    };
    let runs = [red.plan(&file("a", 10)), red.plan(&file("b", 30))];
    assert_eq!(runs.each_ref().map(|run| red.approve(run).0), [200, 200]);
    let mut runs = runs.map(|run| red.settled(&run));
    runs.sort_by_key(|run| run["phase"] == "failed");
    assert_eq!(runs[0]["phase"], "succeeded");
    assert_failed(
        &runs[1],
        "the quota for machines is 3, and this run would bring the tenant to 4",
    );
    assert_eq!(platform.site.vms().len(), 2);

    red.apply(&red.propose(json!({ "destroy": { "cluster": runs[0]["cluster"] } })));
    assert_eq!(red.plan(&cluster_file(1, "c", 50, 2))["phase"], "planned");
}

fn smaller_machines_give_quota_back(platform: Platform) {
    let server = platform.serve("");
    let red = platform.tenant(&server, "red", 1, "quotas: { memory: 8GiB }");
    let (small, other) = (cluster_file(1, "a", 10, 1), cluster_file(1, "b", 30, 1));
    red.build(&small.replace("2GiB", "4GiB"));
    assert_failed(&red.plan(&other), "the quota for memory is 8 GiB");
    red.build(&small);
    assert_eq!(red.plan(&other)["phase"], "planned");
}

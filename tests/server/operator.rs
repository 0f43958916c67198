//! Keeping tenants apart over time, and the operator's commands.

use serde_json::{Value, json};

use crate::platform::{Platform, assert_failed, cluster_file, tenant_file};

on_both!(what_one_tenant_holds_or_is_granted_is_not_anothers, a_tenant_is_suspended_and_offboarded);

fn what_one_tenant_holds_or_is_granted_is_not_anothers(platform: Platform) {
    let server = platform.serve("");
    let macs = "  macs: [{ first: '02:00:00:00:00:01', last: '02:00:00:00:00:09' }]";
    let red = platform.tenant(&server, "red", 1, macs);
    let file =
        cluster_file(1, "shop", 10, 0).replace("size: 1,", "size: 1, macs: ['02:00:00:00:00:01'],");
    red.build(&(file + "endpoint: { vip: 127.88.1.200 }"));
    let lowest = tenant_file(3, "").replace("10300", "100").replace("10399", "199");
    platform.set_tenant("red", &lowest).success();
    let blue = |addresses: &str, more: &str| {
        let grants =
            format!("addresses: [{addresses}], images: [ubuntu-24.04], networks: [vmbr0], {more}");
        platform.set_tenant("blue", &format!("grants: {{ {grants} }}"))
    };
    blue("127.88.1.0/25", "")
        .refused(&["has 127.88.1.10, which the cluster `shop` of the tenant `red` holds"]);
    blue("127.88.1.128/25", "").refused(&["has 127.88.1.200"]);
    blue("127.88.2.0/24", macs).refused(&["`grants.macs` has 02:00:00:00:00:01"]);
    blue("127.88.2.0/24", "").success();

    let (blue, file) = (platform.user(&server, "blue", "apply"), cluster_file(2, "shop", 10, 0));
    for (key, refusal) in [
        ("first-vmid: 150", "is outside the VMIDs"),
        ("vmids: { first: 100, last: 199 }", "run out"),
    ] {
        assert_failed(
            &blue.plan(&file.replace("size: 1,", &format!("size: 1, proxmox: {{ {key} }},"))),
            refusal,
        );
    }
    assert_eq!(blue.build(&file)["plan"]["summary"]["changes"][0]["id"], "200");
    assert_eq!(Vec::from_iter(platform.site.vms().iter().map(|vm| vm.vmid)), [200, 10_100]);
}

fn a_tenant_is_suspended_and_offboarded(platform: Platform) {
    let (server, project) = (platform.serve(""), &platform.project);
    let quotas = "quotas: { machines: 5 }";
    let (red, blue) =
        (platform.tenant(&server, "red", 1, quotas), platform.tenant(&server, "blue", 2, ""));
    red.build(&cluster_file(1, "shop", 10, 1));
    red.build(&cluster_file(1, "search", 30, 0));
    blue.build(&cluster_file(2, "kept", 10, 0));
    let [waiting, unwanted] = [2, 3].map(|workers| red.plan(&cluster_file(1, "shop", 10, workers)));
    insta::allow_duplicates! {
        insta::assert_snapshot!(project.engine("tenant usage").success().stdout, @r"
        TENANT  CLUSTER  MACHINES  CORES  MEMORY  DISK    STATE
        blue    (all)    1         2      2 GiB   20 GiB
        blue    kept     1         2      2 GiB   20 GiB  not checked yet
        red     (all)    3 of 5    6      6 GiB   60 GiB
        red     search   1         2      2 GiB   20 GiB  not checked yet
        red     shop     2         4      4 GiB   40 GiB  not checked yet
        ");
    }
    let listed = |line: &str| project.engine(line).success().json().as_array().unwrap().len();
    assert_eq!(
        ["runs --json", "runs --json --open", "runs --json --tenant blue"].map(listed),
        [5, 2, 1]
    );
    assert_eq!(blue.engine("runs").success().stdout.lines().count(), 2);
    project.engine(&format!("runs --cancel {}", unwanted["id"].as_str().unwrap())).success();
    assert_eq!(red.settled(&unwanted)["phase"], "cancelled");

    project.engine("tenant suspend red").success();
    platform.set_tenant("red", &tenant_file(1, quotas)).success();
    red.engine("status --cluster shop").refused(&["suspended"]);
    project.engine("tenant resume red").success();
    assert_eq!(red.apply(&waiting)["phase"], "succeeded");

    project.engine("tenant offboard red").refused(&["search, shop", "pass --yes"]);
    red.get("/v1/clusters");
    red.build(&cluster_file(1, "shop", 10, 2).replace("defaults: {", "defaults: { protect: true,"));
    project
        .engine("tenant offboard red --yes")
        .refused(&["nothing was destroyed", "tenant resume"]);
    assert_eq!(platform.vm_names().len(), 5);
    project.engine("tenant resume red").success();
    red.build(&cluster_file(1, "shop", 10, 2));
    project.engine("tenant offboard red --yes").success();
    assert_eq!(platform.vm_names(), ["kept-control-1"]);
    assert_eq!(red.send("GET", "/v1/clusters", Vec::new()).0, 401);
    assert_eq!(platform.audit("red").pop().unwrap(), "remove-tenant ");

    let log = platform.tenant(&server, "red", 1, "").get("/v1/audit");
    let actions = Vec::from_iter(log.as_array().unwrap().iter().map(|entry| &entry["action"]));
    assert_eq!(actions, ["issue-token", "set-tenant"]);
}

#[test]
fn the_tenant_file_has_a_schema_and_is_held_to_it() {
    let platform = Platform::new(None);
    let schema: Value = platform.project.engine("schema tenant").success().json();
    assert_eq!(schema["required"], json!(["grants"]));
    assert!(schema["$defs"]["Grants"]["properties"]["vmids"].is_object());
    for (keys, refusal) in [
        ("groups: { ops: { role: root } }", "red.yaml:7:"),
        ("groups: { ops: { role: view, clusters: [Shop] } }", "`Shop` is no cluster's name"),
        ("groups: { ops: { role: view, clusters: } }", "this lists no clusters"),
        ("approval: { seperate: true }", "did you mean `separate`?"),
        (
            "watch: { webhook: { url: 'http://127.0.0.1:1/', secret: a } }",
            "list it under `grants.urls`",
        ),
    ] {
        platform.set_tenant("red", &tenant_file(1, keys)).refused(&[refusal]);
    }
    platform.project.engine("runs --database nowhere").refused(&["no server's database"]);
}

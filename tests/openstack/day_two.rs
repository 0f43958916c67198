//! Edits to the cluster file, and edits by hand behind the engine's back.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::cloud::{Cloud, DESTROY, ONE, PLAN, RUN, project, small_cluster, text, texts};
use crate::proxy::Proxy;
use crate::support::{Project, eventually};

const WORKERS: &str = "  workers: { size: 1, addresses: 192.168.0.21-192.168.0.29, tags: [blue] }";

#[test]
#[ignore = "needs the OpenStack lab"]
fn a_cluster_is_put_right_grown_rolled_and_destroyed_once_its_load_balancer_is_gone() {
    let cloud = Cloud::member();
    Cloud::admin().offer_instance_type("d2-4", 2, 25);
    let before = cloud.everything(&[ONE]);
    let mut project = project(&small_cluster("day", WORKERS));
    project.engine(RUN).success();

    let foreign_group = hand_edits_are_put_right(&cloud, &project);
    edits_to_shared_resources_replace_nothing(&cloud, &project);
    a_new_worker_touches_no_other(&mut project);
    another_instance_type_waits_for_a_replacement(&cloud, &project);
    a_deleted_server_is_rebuilt(&cloud, &project);
    a_lost_state_builds_no_second_cluster(&project);
    a_load_balancer_is_named(&cloud, &project);

    project.engine(DESTROY).success();
    cloud.delete(ONE, "security-groups", &foreign_group);
    assert_eq!(cloud.everything(&[ONE]), before);
}

fn server(cloud: &Cloud, name: &str) -> (Value, String) {
    let server = cloud.named(ONE, "servers/detail", name);
    let path = format!("servers/{}", text(&server["id"]));
    (server, path)
}

fn hand_edits_are_put_right(cloud: &Cloud, project: &Project) -> Value {
    let (_, worker) = server(cloud, "day-workers-1");
    cloud.call(ONE, "PUT", &format!("{worker}/tags"), json!({ "tags": ["red"] }));
    cloud.call(ONE, "POST", &format!("{worker}/action"), json!({ "os-stop": null }));
    let port = |name| format!("ports/{}", text(&cloud.named(ONE, "ports", name)["id"]));
    let open = json!({ "security_groups": [], "allowed_address_pairs": [], "port_security_enabled": false });
    cloud.call(ONE, "PUT", &port("day-workers-1-lan"), json!({ "port": open }));

    // A cloud controller adds groups of its own, and they must stay.
    let foreign = json!({ "security_group": { "name": "lb-sg" } });
    let foreign = cloud.call(ONE, "POST", "security-groups", foreign);
    let groups = json!({ "port": { "security_groups": [foreign["id"]] } });
    cloud.call(ONE, "PUT", &port("day-control-1-lan"), groups);
    let group = cloud.named(ONE, "security-groups", "day-role-control-plane");
    let rule =
        json!({ "security_group_id": group["id"], "direction": "ingress", "protocol": "tcp" });
    cloud.call(ONE, "POST", "security-group-rules", json!({ "security_group_rule": rule }));
    eventually("the stop", 60, || server(cloud, "day-workers-1").0["status"] == "SHUTOFF");

    let mut changes = project.changes(PLAN);
    changes.sort();
    let group_change = "update RegionOne/security-group/role-control-plane";
    assert_eq!(changes, [group_change, "update day-control-1", "update day-workers-1"]);
    project.engine(RUN).success();
    project.assert_no_changes(PLAN);

    let (worker, _) = server(cloud, "day-workers-1");
    assert_eq!(
        (text(&worker["status"]), texts(&worker["tags"])),
        ("ACTIVE", ["blue", "poolwright"].into())
    );
    let port = cloud.named(ONE, "ports", "day-workers-1-lan");
    assert_eq!(port["port_security_enabled"], true);
    assert_eq!(port["allowed_address_pairs"][0]["ip_address"], "10.244.0.0/16");
    let port = cloud.named(ONE, "ports", "day-control-1-lan");
    let groups = texts(&port["security_groups"]);
    assert!(groups.len() == 3 && groups.contains(text(&foreign["id"])), "{groups:?}");
    let rules = |group: &Value| group["security_group_rules"].as_array().unwrap().len();
    assert_eq!(
        rules(&cloud.named(ONE, "security-groups", "day-role-control-plane")),
        rules(&group)
    );
    foreign
}

fn edits_to_shared_resources_replace_nothing(cloud: &Cloud, project: &Project) {
    let more = "192.168.0.1, nameservers: [192.168.0.2], routes: [{ to: 10.9.0.0/16, via: 192.168.0.3 }] }";
    project.edit("cluster.yaml", "192.168.0.1 }", more);
    project.edit("cluster.yaml", "198.51.100.0/24", "198.51.100.7/32");
    project.edit("cluster.yaml", "tags: [blue]", "tags: [blue], openstack: { open-ports: [443] }");
    assert!(!project.changes(PLAN).iter().any(|change| change.starts_with("replace")));
    project.engine(RUN).success();
    project.assert_no_changes(PLAN);

    let subnet = cloud.named(ONE, "subnets", "day-lan");
    assert_eq!(
        subnet["host_routes"],
        json!([{ "destination": "10.9.0.0/16", "nexthop": "192.168.0.3" }])
    );
    let rules = cloud.named(ONE, "security-groups", "day-role-worker").to_string();
    assert!(rules.contains("198.51.100.7/32") && !rules.contains("198.51.100.0/24"));
    assert_eq!(texts(&cloud.named(ONE, "ports", "day-workers-1-lan")["security_groups"]).len(), 3);
}

fn a_new_worker_touches_no_other(project: &mut Project) {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let _proxy = Proxy::start(project, move |call| {
        let what = call.url.rsplit('/').next().unwrap();
        seen.lock().unwrap().extend(call.is_mutating().then(|| format!("{} {what}", call.method)));
        true
    });
    project.edit("cluster.yaml", "workers: { size: 1", "workers: { size: 2");
    assert_eq!(project.changes(PLAN), ["create day-workers-2"]);
    project.engine(RUN).success();
    assert_eq!(*calls.lock().unwrap(), ["POST ports", "POST servers"]);
    project.env("NO_PROXY", "127.0.0.1");
}

fn another_instance_type_waits_for_a_replacement(cloud: &Cloud, project: &Project) {
    project.edit("cluster.yaml", "open-ports: [443]", "open-ports: [443], instance-type: d2-4");
    let plan = project.engine(&format!("plan --json {PLAN}")).success().json();
    assert_eq!(plan["changes"], json!([]));
    let outdated = json!({
        "field": "openstack.instance-type", "from": "d2-2", "to": "d2-4", "impact": "new-machines-only",
    });
    let deferred = plan["deferred"].as_array().unwrap().iter();
    let has_it = |machine: &&Value| machine["differences"].as_array().unwrap().contains(&outdated);
    assert_eq!(deferred.filter(has_it).count(), 2, "{plan:#}");

    project.engine(RUN).success();
    project.engine("replace day-workers-2 --yes --skip-bootstrap").success();
    let flavor = |name| server(cloud, name).0["flavor"]["original_name"].clone();
    assert_eq!([flavor("day-workers-1"), flavor("day-workers-2")], ["d2-2", "d2-4"]);
}

fn a_deleted_server_is_rebuilt(cloud: &Cloud, project: &Project) {
    cloud.delete(ONE, "servers", &server(cloud, "day-workers-1").0);
    eventually("the deletion", 60, || cloud.list(ONE, "servers?name=day-workers-1").is_empty());
    assert_eq!(project.changes(PLAN), ["replace day-workers-1"]);
    project.engine(RUN).success();
    project.assert_no_changes(PLAN);
    assert_eq!(server(cloud, "day-workers-1").0["addresses"]["day-lan"][0]["addr"], "192.168.0.21");
}

fn a_lost_state_builds_no_second_cluster(project: &Project) {
    project
        .engine(&format!("{RUN} --state elsewhere"))
        .refused(&["day-control-1", "engine recover"]);
}

/// The lab's Octavia makes no ports, so this is the one that it would make for a Service.
fn a_load_balancer_is_named(cloud: &Cloud, project: &Project) {
    let id = "5b1c2f0e-0000-4000-8000-000000000001";
    let port = json!({ "port": {
        "name": format!("octavia-lb-{id}"),
        "device_owner": "Octavia",
        "device_id": format!("lb-{id}"),
        "network_id": cloud.named(ONE, "networks", "day-lan")["id"],
    }});
    let port = cloud.call(ONE, "POST", "ports", port);
    project.engine(DESTROY).refused(&["load balancer", id]);
    assert_eq!(cloud.list(ONE, "servers?name=^day-").len(), 3);
    cloud.delete(ONE, "ports", &port);
}

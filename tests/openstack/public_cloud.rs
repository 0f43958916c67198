//! What public clouds have: flavors with no disk, stock quotas, Octavia and shared networks.

use serde_json::{Value, json};

use crate::cloud::{Cloud, DESTROY, ONE, PLAN, RUN, project, small_cluster, text, texts};
use crate::support::{Project, eventually};

const POOLS: &str = "  workers: { size: 12 }
  storage:
    size: 1
    disk: 10GiB
    data-disks: [{ slot: 1, size: 2GiB, storage: fast }]
    image: { template: IMAGE }
    openstack:
      instance-type: SCS-2V-4
      server-group: none
      security-groups: [office]
      open-ports: [53/udp, 30000-32767]
endpoint: { load-balancer: 192.168.0.5 }
";

#[test]
#[ignore = "needs the OpenStack lab"]
fn a_cluster_with_volumes_twelve_workers_and_a_load_balancer_is_kept_in_step() {
    let cloud = Cloud::member();
    Cloud::admin().offer_instance_type("SCS-2V-4", 2, 0);
    let image = Cloud::admin().offer_hidden_image();
    let office = json!({ "security_group": { "name": "office" } });
    let office = cloud.call(ONE, "POST", "security-groups", office);
    let before = cloud.everything(&[ONE]);
    let project = project(&small_cluster("big", &POOLS.replace("IMAGE", &image)));
    project.engine(RUN).success();
    project.assert_no_changes(PLAN);

    let mut sizes = Vec::from_iter(
        cloud.list(ONE, "os-server-groups").iter().map(|group| texts(&group["members"]).len()),
    );
    sizes.sort();
    assert_eq!(sizes, [1, 2, 10]);
    let port = cloud.named(ONE, "ports", "big-storage-1-lan");
    assert!(texts(&port["security_groups"]).contains(text(&office["id"])));
    let rules = cloud.named(ONE, "security-groups", "big-pool-storage");
    let has_rule = |protocol: &str, first: u16, last: u16| {
        rules["security_group_rules"].as_array().unwrap().iter().any(|rule| {
            rule["protocol"] == protocol
                && rule["port_range_min"] == first
                && rule["port_range_max"] == last
        })
    };
    assert!(has_rule("udp", 53, 53) && has_rule("tcp", 30000, 32767), "{rules:#}");
    assert_eq!(disks(&cloud), [10, 2]);
    assert_eq!(cloud.named(ONE, "volumes/detail", "big-storage-1-disk-1")["volume_type"], "fast");

    volumes_grow_in_place_within_the_quota(&cloud, &project);
    no_edit_loses_a_data_volume(&cloud, &project);
    members_follow_the_control_planes(&cloud, &project);

    project.engine(DESTROY).success();
    assert_eq!(cloud.everything(&[ONE]), before);
    cloud.delete(ONE, "security-groups", &office);
}

/// The sizes of the volumes that are attached to the storage machine, by their names.
fn disks(cloud: &Cloud) -> Vec<u64> {
    let server = cloud.named(ONE, "servers/detail", "big-storage-1");
    let mut volumes = cloud.list(ONE, "volumes/detail");
    volumes.retain(|volume| volume["attachments"][0]["server_id"] == server["id"]);
    volumes.sort_by_key(|volume| volume["name"].to_string());
    volumes.iter().map(|volume| volume["size"].as_u64().unwrap()).collect()
}

fn volumes_grow_in_place_within_the_quota(cloud: &Cloud, project: &Project) {
    project.edit("cluster.yaml", "size: 2GiB", "size: 2000GiB");
    project.engine(RUN).refused(&["GiB of volumes at the peak", "2010", "1000"]);
    project.edit(
        "cluster.yaml",
        "2000GiB, storage: fast }",
        "3GiB, storage: fast }, { slot: 2, size: 1GiB }",
    );
    project.edit("cluster.yaml", "disk: 10GiB", "disk: 11GiB");
    assert_eq!(project.changes(PLAN), ["update big-storage-1"]);
    project.engine(RUN).success();
    assert_eq!(disks(cloud), [11, 3, 1]);
}

fn no_edit_loses_a_data_volume(cloud: &Cloud, project: &Project) {
    let (file, data) = (project.read("cluster.yaml"), || {
        cloud.named(ONE, "volumes/detail", "big-storage-1-disk-1")["id"].clone()
    });
    let first = data();
    project.edit("cluster.yaml", "size: 3GiB", "size: 1GiB");
    project.engine(RUN).refused(&["cannot shrink"]);
    project.write("cluster.yaml", file);

    let snapshot = json!({ "snapshot": { "volume_id": first, "force": true } });
    let snapshot = cloud.call(ONE, "POST", "snapshots", snapshot);
    project.engine(DESTROY).refused(&["has a snapshot", text(&snapshot["id"])]);
    cloud.delete(ONE, "snapshots", &snapshot);

    cloud.delete(ONE, "servers", &cloud.named(ONE, "servers/detail", "big-storage-1"));
    eventually("the deletion", 60, || cloud.list(ONE, "servers?name=big-storage-1").is_empty());
    // It has never been used, so it may go. The test of Getting started has one that was.
    assert!(project.engine(RUN).success().stderr.contains("big-storage-1  data disk 1, 3 GiB"));
    assert_ne!(data(), first);
    assert_eq!(disks(cloud), [11, 3, 1]);
}

fn members_follow_the_control_planes(cloud: &Cloud, project: &Project) {
    let members = || {
        let pool = cloud.named(ONE, "lbaas/pools", "big-api");
        let members = cloud.list(ONE, &format!("lbaas/pools/{}/members", text(&pool["id"])));
        let mut addresses =
            Vec::from_iter(members.iter().map(|it| text(&it["address"]).to_owned()));
        addresses.sort();
        addresses
    };
    assert_eq!(members(), ["192.168.0.11"]);
    project.edit("cluster.yaml", "control-plane, size: 1", "control-plane, size: 3");
    project.engine(RUN).success();
    assert_eq!(members(), ["192.168.0.11", "192.168.0.12", "192.168.0.13"]);
    project.edit("cluster.yaml", "control-plane, size: 3", "control-plane, size: 1");
    project.engine(RUN).success();
    assert_eq!(members(), ["192.168.0.11"]);

    let balancer = cloud.named(ONE, "lbaas/loadbalancers", "big-api");
    let path = format!("lbaas/loadbalancers/{}?cascade=true", text(&balancer["id"]));
    cloud.call(ONE, "DELETE", &path, Value::Null);
    project.engine(RUN).success();
    assert_eq!(members(), ["192.168.0.11"]);
    project.assert_no_changes(PLAN);
}

#[test]
#[ignore = "needs the OpenStack lab"]
fn on_another_projects_network_what_neutron_would_forbid_is_refused_by_the_plan() {
    let (cloud, admin) = (Cloud::member(), Cloud::admin());
    let network = admin.make_network("campus", "192.168.0.");
    let path = format!("networks/{}", text(&network["id"]));
    admin.call(ONE, "PUT", &path, json!({ "network": { "shared": true } }));
    let before = cloud.everything(&[ONE]);

    let file = small_cluster("guest", "endpoint: { vip: 192.168.0.5 }")
        .replace("192.168.0.1 }", "192.168.0.1, openstack: { network: campus } }");
    project(&file).engine(RUN).refused(&["a VIP needs address pairs", "`load-balancer`"]);
    assert_eq!(cloud.everything(&[ONE]), before);
    admin.delete(ONE, "networks", &network);
}

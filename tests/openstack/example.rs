//! `examples/talos-openstack`, as it is, beside things that are not its own.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::{Value, json};

use crate::cloud::{
    Cloud, DESTROY, ONE, PLAN, RUN, TWO, client, decode, output, project, small_cluster, text,
    texts,
};
use crate::support::{Project, eventually, repository};

/// Each machine with its region, its private address and how many public ones it has.
const MACHINES: [(&str, &str, &str, usize); 9] = [
    ("talos-control-regionone-1", ONE, "172.16.4.11", 2),
    ("talos-control-regionone-2", ONE, "172.16.4.12", 2),
    ("talos-control-regionone-3", ONE, "172.16.4.13", 2),
    ("talos-web-regionone-1", ONE, "172.16.4.21", 2),
    ("talos-web-regiontwo-1", TWO, "172.16.8.21", 2),
    ("talos-worker-regionone-1", ONE, "172.16.5.21", 2),
    ("talos-worker-regionone-2", ONE, "172.16.5.22", 2),
    ("talos-worker-regionone-3", ONE, "172.16.5.23", 2),
    ("talos-worker-regiontwo-1", TWO, "172.16.9.21", 2),
];

fn example() -> String {
    std::fs::read_to_string(repository("examples/talos-openstack/cluster.yaml")).unwrap()
}

#[test]
fn the_example_is_valid() {
    let project = Project::new();
    project.write("cluster.yaml", example());
    project.engine("validate cluster.yaml").success();
}

#[test]
#[ignore = "needs the OpenStack lab, the openstack client and talosctl"]
fn the_example_is_built_in_two_regions_and_destroyed_without_harm_to_its_neighbours() {
    let cloud = Cloud::member();
    let empty = cloud.everything(&[ONE, TWO]);
    let lookalikes = make_lookalikes(&cloud);
    let neighbour = project(&small_cluster("talos-2", ""));
    neighbour.engine(RUN).success();
    let foreign = cloud.everything(&[ONE, TWO]);

    let project = project(&example());
    project.engine(RUN).success();
    project.assert_no_changes(PLAN);
    for region in [ONE, TWO] {
        check_servers(region);
        check_ports(region);
    }
    check_groups();
    check_user_data(&project);

    project.engine(DESTROY).success();
    assert_eq!(cloud.everything(&[ONE, TWO]), foreign);
    neighbour.assert_no_changes(PLAN);
    neighbour.engine(DESTROY).success();
    for (collection, item) in lookalikes {
        cloud.delete(ONE, collection, &item);
    }
    eventually("an empty project", 60, || cloud.everything(&[ONE, TWO]) == empty);
}

#[test]
#[ignore = "needs the OpenStack lab"]
fn the_files_that_init_writes_can_be_planned() {
    let project = project("");
    Cloud::admin().offer_instance_type("d2-4", 2, 25);
    let answers = "--name first --instance-type d2-4 --admin-access 198.51.100.0/24 --image talos";
    project.engine(&format!("init --dir new --cloud lab {answers}")).success();
    let changes = project.changes("new/cluster.yaml --site new/site.yaml");
    assert!(changes.contains(&"create RegionOne/router/Ext-Net".to_owned()), "{changes:?}");
    assert_eq!(changes.iter().filter(|change| change.starts_with("create first-")).count(), 3);
}

/// Things with the example's own names and tag, and no mark.
fn make_lookalikes(cloud: &Cloud) -> Vec<(&'static str, Value)> {
    let id = |path, name| cloud.named(ONE, path, name)["id"].clone();
    let server = json!({ "server": {
        "name": "talos-worker-regionone-1",
        "tags": ["poolwright"],
        "flavorRef": id("flavors", "d2-2"),
        "imageRef": id("images", "talos"),
        "networks": "none",
    }});
    let port = json!({ "port": { "name": "talos-vip", "network_id": id("networks", "private") } });
    let group = json!({ "security_group": { "name": "talos-cluster" } });
    let spread = json!({ "server_group": { "name": "talos-control-plane", "policy": "affinity" } });
    [("servers", server), ("ports", port), ("security-groups", group), ("os-server-groups", spread)]
        .map(|(collection, body)| (collection, cloud.call(ONE, "POST", collection, body)))
        .into()
}

fn check_servers(region: &str) {
    let line = "--os-compute-api-version 2.64 server list --all-projects --long -n --tags develop";
    let servers = client("lab-admin", region, line);
    let wanted: Vec<_> = MACHINES.iter().filter(|machine| machine.1 == region).collect();
    assert_eq!(servers.len(), wanted.len(), "{servers:#?}");
    let mut hosts = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, _, address, public) in &wanted {
        let server = servers.iter().find(|server| server["Name"] == *name).unwrap();
        assert_eq!(server["Status"], "ACTIVE");
        assert_eq!(server["Networks"]["private"], json!([address]));
        let outside = texts(&server["Networks"]["Ext-Net"]);
        assert_eq!(outside.len(), *public, "{server}");
        assert!(outside.iter().any(|address| address.starts_with("2001:db8:")), "{server}");
        let pool = text(&server["Properties"]["poolwright-pool"]);
        hosts.entry(pool).or_default().insert(text(&server["Host"]));
    }
    // No two machines of a pool share a host, under hard and under soft anti-affinity.
    assert_eq!(hosts.values().map(BTreeSet::len).sum::<usize>(), wanted.len(), "{hosts:?}");

    let name = format!("talos-web-{}-1", region.to_lowercase());
    let web = client("lab", region, &format!("--os-compute-api-version 2.64 server show {name}"));
    assert_eq!(texts(&web[0]["tags"]), ["develop", "poolwright", "web"].into());
}

fn check_ports(region: &str) {
    let ports = client("lab", region, "port list --long");
    for (name, ..) in MACHINES.iter().filter(|machine| machine.1 == region) {
        let own: Vec<_> =
            ports.iter().filter(|port| text(&port["Name"]).starts_with(name)).collect();
        assert_eq!(own.len(), 2, "{own:#?}");
        assert_ne!(own[0]["Name"], own[1]["Name"]);
        assert!(own.iter().all(|port| port["Device Owner"] == "compute:nova"), "{own:#?}");
    }
    let web = format!("port show talos-web-{}-1-external", region.to_lowercase());
    assert_eq!(texts(&client("lab", region, &web)[0]["security_group_ids"]).len(), 3);
    let is_vip = |port: &&Value| port["Fixed IP Addresses"][0]["ip_address"] == "172.16.4.5";
    assert_eq!(ports.iter().filter(is_vip).count(), usize::from(region == ONE));
}

fn check_groups() {
    let port = client("lab", ONE, "port show talos-control-regionone-1-front-one").remove(0);
    assert_eq!(port["port_security_enabled"], true);
    assert_eq!(texts(&port["security_group_ids"]).len(), 2);
    let pairs = port["allowed_address_pairs"].as_array().unwrap().iter();
    let pairs: BTreeSet<_> = pairs.map(|pair| text(&pair["ip_address"])).collect();
    assert_eq!(pairs, ["10.32.0.0/12", "172.16.4.5", "fd40:10:32::/56"].into());

    let sources = |rules: &[Value], ports: &str| {
        let rules = rules.iter().filter(|rule| rule["Port Range"] == ports);
        let source = |rule: &Value| match rule["Remote Security Group"] {
            Value::Null => text(&rule["IP Range"]).to_owned(),
            _ => "group".to_owned(),
        };
        Vec::from_iter(rules.map(source).collect::<BTreeSet<_>>()).join(" ")
    };
    let rules = client("lab", ONE, "security group rule list --ingress talos-role-control-plane");
    assert_eq!(sources(&rules, "2379:2380"), "172.16.8.0/24 172.16.9.0/24 group");
    for admin_api in ["6443:6443", "50000:50000"] {
        let allowed = "172.16.8.0/24 172.16.9.0/24 198.51.100.0/24 2001:db8:ad::/48 group";
        assert_eq!(sources(&rules, admin_api), allowed);
    }
    assert_eq!(sources(&rules, "22:22"), "");
    let rules = client("lab", TWO, "security group rule list --ingress talos-pool-web-regiontwo");
    assert_eq!(sources(&rules, "443:443"), "0.0.0.0/0 ::/0");

    let groups = client("lab", ONE, "--os-compute-api-version 2.64 server group list --long");
    for (name, policy) in [
        ("talos-control-plane ", "anti-affinity"),
        ("talos-pool-worker-regionone ", "soft-anti-affinity"),
    ] {
        let group = groups.iter().find(|group| text(&group["Name"]).starts_with(name)).unwrap();
        assert_eq!((text(&group["Policy"]), texts(&group["Members"]).len()), (policy, 3));
    }
}

fn check_user_data(project: &Project) {
    let admin = Cloud::admin();
    let servers =
        [ONE, TWO].map(|region| admin.list(region, "servers/detail?all_tenants=1&tags=develop"));
    for (name, region, ..) in MACHINES {
        let server = servers.iter().flatten().find(|server| server["name"] == name).unwrap();
        let stored = &server["OS-EXT-SRV-ATTR:user_data"];
        if name.contains("control") {
            assert_eq!(
                decode(stored),
                "#cloud-config\n",
                "a control plane's keys must stay out of user data"
            );
            continue;
        }
        let stored = decode(stored);
        let mut talosctl = Command::new("talosctl");
        talosctl.args(["validate", "--mode", "cloud", "--strict", "--config"]);
        output(talosctl.arg(project.write("user-data.yaml", &stored)), "");

        let documents: Vec<Value> = serde_saphyr::from_str_multiple(&stored).unwrap();
        let (machine, cluster) = (&documents[0]["machine"], &documents[0]["cluster"]);
        assert_eq!(cluster["controlPlane"]["endpoint"], "https://172.16.4.5:6443");
        assert_eq!(cluster["network"]["podSubnets"], json!(["10.32.0.0/12", "fd40:10:32::/56"]));
        assert_eq!(
            cluster["network"]["serviceSubnets"],
            json!(["10.200.0.0/22", "fd40:10:200::/112"])
        );
        assert_eq!(machine["ca"]["key"].as_str().unwrap_or_default(), "");
        let nic = &machine["network"]["interfaces"][0];
        let mac = &server["addresses"]["private"][0]["OS-EXT-IPS-MAC:mac_addr"];
        assert_eq!(nic["deviceSelector"]["hardwareAddr"], *mac);
        let other_region = if region == ONE { "172.16.8.0/23" } else { "172.16.4.0/23" };
        assert!(
            nic["routes"].as_array().unwrap().iter().any(|route| route["network"] == other_region)
        );
    }
}

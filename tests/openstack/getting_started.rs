//! The manual's first three commands, with bare lab machines behind Nova's servers.

use std::process::Command;

use serde_json::{Value, json};

use crate::cloud::{Cloud, DESTROY, ONE, clouds_file, decode, lab_folder, output, text};
use crate::proxy::{Call, Proxy};
use crate::support::{Project, eventually};

const ANSWERS: &str = "--instance-type SCS-2V-4 --image talos --admin-access 10.77.0.1/32 \
                       --cidr 192.168.0.0/24 --nameserver 192.168.0.1 --workers 1";
const FLOATING: &str = "203.0.113.0/24";

fn machines() -> String {
    lab_folder("POOLWRIGHT_KUBE_LAB")
}

fn hook(arguments: [&str; 4]) -> Command {
    let mut hook = Command::new(format!("{}/hook", machines()));
    hook.args(arguments);
    hook
}

/// Does what the hypervisor would, with a config drive made from the request and its port.
fn boot(cloud: &Cloud, call: &Call) {
    let server = &call.json()["server"];
    let get = |path: String| cloud.call(ONE, "GET", &path, Value::Null);
    let port = get(format!("ports/{}", text(&server["networks"][0]["port"])));
    let (fixed, name) = (&port["fixed_ips"][0], text(&server["name"]));
    let (address, mac) = (text(&fixed["ip_address"]), text(&port["mac_address"]));
    let subnet = get(format!("subnets/{}", text(&fixed["subnet_id"])));
    let nic = json!({ "type": "physical", "name": "eth0", "mac_address": mac, "subnets": [{
        "type": "static",
        "address": format!("{address}/24"),
        "gateway": subnet["gateway_ip"],
        "dns_nameservers": subnet["dns_nameservers"],
    }]});
    let drive = Project::new();
    drive.write("user-data", decode(&server["user_data"]));
    drive.write("meta-data", json!({ "instance-id": port["id"] }).to_string());
    drive.write("network-config", json!({ "version": 1, "config": [nic] }).to_string());

    let mut start = hook(["start", address.rsplit('.').next().unwrap(), name, address]);
    start.env("POOLWRIGHT_VM_OPTIONS", format!("net0: virtio={mac}"));
    assert!(start.env("POOLWRIGHT_VM_CLOUD_INIT", drive.path("")).status().unwrap().success());
}

/// Does what Neutron's router would.
fn translate(cloud: &Cloud) {
    let rule = |it: &Value| {
        let (outer, inner) = (text(&it["floating_ip_address"]), it["fixed_ip_address"].as_str()?);
        Some(format!("ip daddr {outer} dnat to {inner}\n"))
    };
    let rules: String = cloud.list(ONE, "floatingips").iter().filter_map(rule).collect();
    let chain = format!("chain out {{\ntype nat hook output priority -100\n{rules}}}");
    let script =
        format!("table ip floating\nflush table ip floating\ntable ip floating {{\n{chain}\n}}\n");
    output(Command::new("nft").args(["-f", "-"]), &script);
}

#[test]
#[ignore = "needs the OpenStack lab inside a kube lab"]
fn the_manuals_commands_end_in_a_kubectl_that_works_from_outside() {
    let (cloud, mut project) = (Cloud::member(), Project::new());
    project.write("config/openstack/clouds.yaml", std::fs::read(clouds_file()).unwrap());
    Cloud::admin().offer_instance_type("SCS-2V-4", 2, 0);
    let before = cloud.everything(&[ONE]);
    std::fs::write(format!("{}/kind", machines()), "bare\n").unwrap();
    output(Command::new("ip").args(["route", "replace", FLOATING, "dev", "br0"]), "");
    let site = std::sync::Mutex::new(Cloud::member());
    let _proxy = Proxy::start(&mut project, move |call| {
        if call.is_mutating() && call.url.contains("/floatingips") {
            translate(&site.lock().unwrap());
        } else if call.is_mutating() && call.url.ends_with("/servers") {
            boot(&site.lock().unwrap(), call);
        }
        true
    });

    project.engine(&format!("init --cloud lab {ANSWERS}")).success();
    project.engine("run --yes").success();
    let kubeconfig = project.write("kubeconfig", project.engine("kubeconfig").success().stdout);
    let kubectl = |line: &str| {
        let mut kubectl = Command::new(format!("{}/versions/1.34.3/usr/bin/kubectl", machines()));
        kubectl.arg("--kubeconfig").arg(&kubeconfig).env("HOME", project.path(""));
        output(kubectl.env("NO_PROXY", FLOATING).args(line.split(' ')), "")
    };

    let vip = cloud.named(ONE, "ports", "demo-vip");
    let floating = cloud.list(ONE, &format!("floatingips?port_id={}", text(&vip["id"]))).remove(0);
    let server = format!("https://{}:6443", text(&floating["floating_ip_address"]));
    assert_eq!(kubectl("config view -o jsonpath={..server}"), server);
    assert!(project.engine("status").success().stdout.contains(&server["https://".len()..]));
    kubectl("wait --for=condition=Ready nodes --all --timeout=120s");
    let nodes: Value = serde_json::from_str(&kubectl("get nodes -o json")).unwrap();
    assert_eq!(nodes["items"].as_array().unwrap().len(), 2);
    for node in nodes["items"].as_array().unwrap() {
        let labels = &node["metadata"]["labels"];
        assert_eq!(labels["topology.kubernetes.io/region"], ONE);
        assert_eq!(labels["topology.kubernetes.io/zone"], "nova");
        let server = cloud.named(ONE, "servers/detail", text(&node["metadata"]["name"]));
        assert_eq!(server["metadata"]["poolwright-used"], "true");
        assert_eq!(node["spec"]["providerID"], format!("openstack:///{}", text(&server["id"])));
    }
    project.assert_no_changes("cluster.yaml");

    let disks = "  workers:\n    data-disks: [{ slot: 1, size: 1GiB }]\n";
    project.edit("cluster.yaml", "  workers:\n", disks);
    project.engine("run --yes").success();
    output(&mut hook(["destroy", "0", "demo-workers-1", ""]), "");
    cloud.delete(ONE, "servers", &cloud.named(ONE, "servers/detail", "demo-workers-1"));
    eventually("the deletion", 60, || cloud.list(ONE, "servers?name=demo-workers").is_empty());
    project
        .engine("run --yes")
        .refused(&["only its volumes are left", "--lose-data demo-workers-1"]);

    output(&mut hook(["destroy", "0", "demo-control-1", ""]), "");
    project.engine(DESTROY).success();
    assert_eq!(cloud.everything(&[ONE]), before);
}

//! What Kubernetes would refuse is refused by the plan, and never stops a cluster that runs.

use serde_json::json;

use crate::demo::Demo;
use crate::openstack_mock::{Mock, PASSWORD};
use crate::support::Project;

const KUBEADM: &str = "{ use: kubeadm, version: v1.33.4 }";
const K3S: &str = "{ use: k3s, version: v1.33.4+k3s1 }";
const TALOS: &str = "{ use: talos, version: v1.12.6, settings: { kubernetes: v1.33.4 } }";
const FOUR_BLOCKS: (&str, &str) = ("pools:", "pod-ranges: [10.88.0.0/22]\npools:");
const PLAN: &str = "plan cluster.yaml";

#[test]
fn a_new_cluster_needs_a_block_for_each_node_and_each_surge_machine() {
    for flavour in [KUBEADM, K3S, TALOS] {
        let demo = Demo::new(&[(KUBEADM, flavour), FOUR_BLOCKS, ("size: 2", "size: 3")]);
        demo.sim(PLAN).success();
        demo.set("size: 3", "size: 4");
        demo.sim(PLAN).refused(&[
            "cluster.yaml:7:",
            "10.88.0.0/22 has a /24 for 4 nodes, and there would be 5",
            "set `pod-ranges` to a /21",
        ]);
        demo.set("size: 4", "size: 3, max-surge: 1");
        demo.sim(PLAN).refused(&["there would be 5, 1 of them for `max-surge`"]);
        demo.set("/22", "/21");
        demo.sim(PLAN).success();
    }
}

#[test]
fn a_full_cluster_cannot_grow_or_surge_and_can_still_roll() {
    let demo = Demo::built(&[FOUR_BLOCKS, ("size: 2", "size: 3")]);
    demo.set("size: 3", "size: 4");
    demo.sim(PLAN).refused(&["there would be 5", "lower `size`"]);
    demo.set("size: 4", "size: 3, max-surge: 1");
    demo.converge("");
    demo.sim("replace demo-workers-1 --yes").refused(&["lower `max-surge`"]);
    demo.set("max-surge: 1", "max-surge: 0");
    demo.converge("");
    demo.sim("replace demo-workers-1 --yes").success();
}

#[test]
fn a_cluster_that_is_past_its_range_can_be_planned_shrunk_and_destroyed() {
    let halves =
        ", settings: { server-config: { kube-controller-manager-arg: node-cidr-mask-size=25 } }";
    let flavour = K3S.replace(" }", &format!("{halves} }}"));
    let demo = Demo::built(&[(KUBEADM, &flavour), FOUR_BLOCKS, ("size: 2", "size: 5")]);
    demo.set(halves, "");
    let warnings = demo.plan()["warnings"].to_string();
    assert!(warnings.contains("a /24 for only 4 of 6 nodes"), "{warnings}");
    demo.set("size: 5", "size: 4");
    demo.converge("");
    demo.sim("destroy --yes").success();
}

#[test]
fn a_control_plane_that_kubeadm_finds_too_small_is_refused_until_it_has_joined() {
    let control = |keys: &str| Demo::new(&[("size: 1,", &format!("size: 1, {keys},"))]);
    control("cores: 1").sim(PLAN).refused(&[
        "cluster.yaml:8:",
        "pools.control.cores",
        "needs 2 cores for the role `control-plane`",
        "set `cores: 2`",
    ]);
    control("memory: 1700MiB").sim(PLAN).refused(&["pools.control.memory", "`memory: 2GiB`"]);
    control("cores: 1, sockets: 2, memory: 2GiB").sim(PLAN).success();
    control("cores: 1").sim(&format!("{PLAN} --skip-bootstrap")).success();
    let small = ("cores: 2, memory: 4GiB", "cores: 1, memory: 1GiB");
    Demo::new(&[small]).sim(PLAN).refused(&["defaults.cores", "defaults.memory"]);
    Demo::new(&[small, (KUBEADM, K3S)]).sim(PLAN).success();

    // kubeadm looks only when a control plane joins.
    let demo = Demo::built(&[]);
    demo.set(small.0, small.1);
    demo.sim(PLAN).success();
    demo.set("size: 1,", "size: 3,");
    demo.sim(PLAN).refused(&["needs 2 cores"]);
}

#[test]
fn a_flag_that_would_stop_the_api_server_is_refused_before_the_first_machine() {
    let flags = "v1.33.4, settings: { api-server-args: { audit-policy-file: /etc/audit.yaml } }";
    let demo = Demo::new(&[("v1.33.4", flags)]);
    demo.run("").refused(&[
        "cluster.yaml:2:",
        "cannot see \"/etc/audit.yaml\"",
        "`api-server-volumes`",
    ]);
    assert_eq!(demo.vm_names().len(), 0);
}

#[test]
fn on_openstack_the_instance_type_decides_and_is_named() {
    let demo = Demo(Project::new());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cloud = runtime.block_on(Mock::start(false));
    cloud.world().add("images", json!({ "name": "debian-12", "status": "active" }));
    cloud.world().add("flavors", json!({ "name": "tiny", "vcpus": 1, "ram": 4096, "disk": 20 }));
    let url = cloud.world().url.clone();
    let auth = format!("{{ auth_url: '{url}', username: u, password: {PASSWORD}, project_id: p }}");
    demo.write("clouds.yaml", format!("clouds: {{ mock: {{ region_name: One, auth: {auth} }} }}"));
    let answers = "--instance-type tiny --admin-access 198.51.100.7/32 --image debian-12";
    demo.engine(&format!("init --name demo --cloud mock {answers}")).success();
    let words = ["openstack.instance-type", "needs 2 cores", "choose a larger instance type"];
    demo.engine(PLAN).refused(&words);
    demo.set("tiny", "small");
    demo.engine(PLAN).success();
}

#[test]
fn a_default_pod_range_fits_a_large_new_cluster_and_then_stays() {
    let many = "size: 256, memory: 1GiB, disk: 8GiB, addresses: 192.168.4.0/22";
    let few = "size: 2, addresses: 192.168.0.10-192.168.0.199";
    let large = [("0.0/24", "0.0/16"), (few, many)];
    let steps = Demo::new(&large).sim("plan --steps").success();
    assert!(steps.stdout.contains("10.244.0.0/15"));

    let small = Demo::built(&large[..1]);
    small.append(&format!("  more: {{ {many} }}\n"));
    small.sim(PLAN).refused(&["10.244.0.0/16 has a /24 for 256 nodes", "lower `size`"]);

    let wide = "pod-ranges: [10.244.0.0/15]\npools:";
    let shrunk = Demo::built(&[("pools:", wide)]);
    shrunk.set(wide, "pools:");
    shrunk.assert_settled();
}

//! Changing a cluster that runs.

use serde_json::{Value, json};

use crate::fixture::{CONTROL_1, Fixture, running, turns};
use crate::simulator::Event::*;
use crate::support::eventually;

#[test]
fn a_new_configuration_is_rolled_and_a_rebuilt_machine_gets_it_too() {
    let mut cluster = running("v1.12.6", 1, 3);
    let patch = json!({ "machine": { "kubelet": { "extraArgs": { "v": "2" } } } });
    cluster.document["flavour"]["settings"]["worker-patches"] = json!([patch]);
    cluster.apply();
    assert_eq!(turns(&cluster, KubeletRestarted, Recovered).len(), 3);
    assert_eq!((cluster.what(CONTROL_1), cluster.who(Cordoned)), (vec![], vec![]));

    cluster.delete_vm("demo-workers-2");
    cluster.apply();
    assert_eq!(cluster.who(Configured), ["demo-workers-2"]);
    assert_eq!(cluster.configuration("demo-workers-2").at("/machine/kubelet/extraArgs/v"), "2");
    cluster.assert_settled();
}

#[test]
fn a_change_that_needs_a_reboot_and_its_undoing_each_cost_a_drain_and_one_boot() {
    let mut cluster = running("v1.12.6", 1, 1);
    for patches in [json!([{ "machine": { "env": { "no_proxy": "example.com" } } }]), json!([])] {
        cluster.document["pools"]["workers"]["settings"] = json!({ "patches": patches });
        cluster.apply();
        let events = cluster.what("demo-workers-1");
        assert_eq!(events, [Cordoned, Reconfigured, PoweredOff, Uncordoned]);
        let applied = cluster.configuration("demo-workers-1").at("/machine/env").is_object();
        assert_eq!(applied, patches != json!([]));
        cluster.talos.world().events.clear();
    }
}

#[test]
fn a_dropped_pool_is_drained_and_removed_but_a_destroyed_cluster_is_not_drained() {
    let mut cluster = running("v1.12.6", 1, 1);
    cluster.document["pools"].as_object_mut().unwrap().remove("workers");
    cluster.engine("run cluster.yaml --yes --allow-removal");
    assert_eq!(cluster.what("demo-workers-1"), [Cordoned, PoweredOff, NodeDeleted, Destroyed]);
    cluster.assert_settled();

    cluster.engine("destroy --yes");
    assert_eq!(cluster.what(CONTROL_1), [PoweredOff, Destroyed]);
}

#[test]
fn the_first_control_plane_is_replaced_alive_or_dead_with_no_second_bootstrap() {
    let cluster = running("v1.12.6", 3, 0);
    cluster.engine("replace demo-control-1 --yes");
    let alive = [Cordoned, LeftEtcd, PoweredOff, NodeDeleted, Destroyed, Configured, JoinedEtcd];
    assert_eq!(cluster.what(CONTROL_1), alive);

    cluster.delete_vm(CONTROL_1);
    cluster.talos.world().events.clear();
    cluster.apply();
    let mut dead = cluster.what(CONTROL_1);
    dead.retain(|event| *event != Cordoned);
    assert_eq!(dead, [RemovedFromEtcd, NodeDeleted, Configured, JoinedEtcd]);
    assert_eq!(cluster.members(), [CONTROL_1, "demo-control-2", "demo-control-3"]);
    cluster.assert_settled();
}

#[test]
fn an_upgrade_takes_a_snapshot_stops_at_a_failure_and_then_goes_one_machine_at_a_time() {
    let mut cluster = running("v1.11.5", 3, 2);
    cluster.document["flavour"]["version"] = json!("v1.12.6");
    cluster.document["flavour"]["settings"]["kubernetes"] = json!("v1.31.4");
    cluster.talos.world().upgrades_fail = true;
    cluster.spawn("run cluster.yaml --yes").wait().refused(&["came back with Talos v1.11.5"]);
    assert_eq!(cluster.talos.world().events[0].1, Snapshot);
    assert_eq!((cluster.who(Cordoned).len(), cluster.who(Rebooted).len()), (1, 1));

    cluster.talos.world().upgrades_fail = false;
    cluster.talos.world().events.clear();
    cluster.apply();
    let order = turns(&cluster, Cordoned, Uncordoned);
    let is_control_plane = Vec::from_iter(order.iter().map(|name| name.contains("control")));
    assert_eq!(is_control_plane, [true, true, true, false, false]);
    assert_eq!(cluster.who(Upgraded), order);
    let kept = cluster.engine("state snapshot").bytes;
    assert_eq!(kept, cluster.talos.world().last_snapshot);
    cluster.assert_settled();

    let world = cluster.talos.world();
    for node in world.nodes.values() {
        assert_eq!(node["status"]["nodeInfo"]["kubeletVersion"], "v1.31.4");
    }
    let proxy = &world.objects["kube-proxy"]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(proxy["image"], "registry.k8s.io/kube-proxy:v1.31.4");
    assert!(world.objects["kube-flannel"].to_string().contains("flannel:of-v1.12.6"));
}

#[test]
fn a_plan_reads_the_cluster_through_whichever_control_plane_answers_and_says_when_none_does() {
    let cluster = running("v1.12.6", 3, 1);
    let plan = || cluster.engine("plan cluster.yaml --json").json();
    cluster.delete_vm(CONTROL_1);
    let seen = plan();
    assert_eq!(seen["unreachable"], json!(null));
    assert!(!seen["warnings"].to_string().contains("members are unknown"), "{seen}");

    cluster.site.vms().iter().for_each(|vm| cluster.site.stop_vm(vm.vmid));
    eventually("the API to go", 30, || plan()["unreachable"].is_string());
}

fn flags(component: &str, flags: &Value) -> Value {
    let section = if component == "kubelet" { "machine" } else { "cluster" };
    json!([{ section: { component: { "extraArgs": flags } } }])
}

/// Runs until the engine says that it waits because of `trouble`, which it would do for minutes.
fn run_into(cluster: &Fixture, trouble: &str) {
    let mut running = cluster.spawn("run cluster.yaml --yes");
    eventually(trouble, 120, || {
        running.stderr().contains(trouble) || running.child.try_wait().unwrap().is_some()
    });
    let ran = running.kill();
    assert_eq!(ran.code, None, "{ran}");
}

fn stops_at_the_first_and_heals(control_planes: u32, component: &str, trouble: &str) {
    let mut cluster = running("v1.12.6", control_planes, 0);
    let patches = flags(component, &json!({ "no-such-flag": "1" }));
    cluster.document["flavour"]["settings"]["control-plane-patches"] = patches;
    run_into(&cluster, trouble);
    let broken = cluster.who(Reconfigured);
    assert_eq!(broken.len(), 1);

    cluster.document["flavour"]["settings"]["control-plane-patches"] = json!([]);
    cluster.talos.world().events.clear();
    cluster.apply();
    assert_eq!(cluster.who(Reconfigured), broken);
    cluster.assert_settled();
    for machine in cluster.talos.world().machines.values() {
        assert!(machine.runtime.runs("kube-apiserver") && machine.runtime.crashing.is_empty());
    }
}

#[test]
fn a_bad_flag_of_the_api_server_stops_at_one_control_plane_and_taking_it_back_heals_it() {
    stops_at_the_first_and_heals(3, "apiServer", "kube-apiserver is not running");
}

#[test]
fn the_only_control_plane_is_healed_while_its_api_is_down() {
    stops_at_the_first_and_heals(1, "apiServer", "kube-apiserver is not running");
}

#[test]
fn a_bad_flag_of_etcd_stops_at_one_control_plane_and_taking_it_back_heals_it() {
    stops_at_the_first_and_heals(3, "etcd", "the service etcd is not healthy");
}

#[test]
fn a_bad_flag_of_the_kubelet_stops_at_one_worker_although_its_node_stays_ready() {
    let mut cluster = running("v1.12.6", 1, 2);
    let patches = flags("kubelet", &json!({ "no-such-flag": "1" }));
    cluster.document["flavour"]["settings"]["worker-patches"] = patches;
    run_into(&cluster, "the service kubelet is not healthy");
    assert_eq!(cluster.who(Reconfigured).len(), 1);
}

#[test]
fn an_endpoint_can_be_added_once_the_issuer_of_tokens_is_pinned() {
    let mut cluster = Fixture::new("v1.12.6", 1, 1);
    let endpoint = cluster.document.as_object_mut().unwrap().remove("endpoint").unwrap();
    cluster.apply();
    let before = cluster.configuration(CONTROL_1).at("/cluster/controlPlane/endpoint").clone();
    cluster.talos.world().events.clear();
    cluster.document["endpoint"] = endpoint.clone();
    cluster.spawn("run cluster.yaml --yes").wait().refused(&["service-account-issuer"]);
    assert_eq!(cluster.who(Reconfigured), [""; 0]);

    let pinned = json!({ "service-account-issuer": before, "api-audiences": before });
    cluster.document["flavour"]["settings"]["control-plane-patches"] = flags("apiServer", &pinned);
    cluster.apply();
    assert_eq!(cluster.who(Reconfigured), [CONTROL_1, "demo-workers-1"]);
    let vip = cluster.configuration(CONTROL_1).at("/machine/network/interfaces/0/vip/ip").clone();
    assert_eq!(vip, endpoint["vip"]);
    let url = format!("https://{}:6443", vip.as_str().unwrap());
    assert_eq!(*cluster.configuration("demo-workers-1").at("/cluster/controlPlane/endpoint"), url);
    assert!(cluster.engine("kubeconfig").stdout.contains(&url));

    cluster.document["pools"]["control"]["size"] = json!(3);
    cluster.apply();
    assert_eq!(cluster.members().len(), 3);
    cluster.assert_settled();
}

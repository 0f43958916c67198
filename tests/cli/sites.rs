//! What a site's own settings do to guests and Nodes.

use poolwright_sim::HaList;

use crate::demo::Demo;

const WORKER: &str = "demo-workers-1";

#[test]
fn nodes_get_provider_ids_and_labels_when_the_setting_is_turned_on() {
    let demo = Demo::built(&[]);
    assert!(demo.site().nodes().iter().all(|node| node.provider_id.is_none()));
    demo.set("defaults: {", "defaults: { proxmox: { provider-id-region: home },");
    demo.set("size: 2", "size: 3");
    demo.converge("");
    let site = demo.site();
    for vm in site.vms() {
        let node = site.nodes().into_iter().find(|node| node.name == vm.name()).unwrap();
        assert_eq!(node.provider_id, Some(format!("proxmox://home/{}", vm.vmid)));
        assert_eq!(node.metadata.labels["topology.kubernetes.io/region"], "home");
        assert_eq!(node.metadata.labels["topology.kubernetes.io/zone"], vm.host);
        assert_eq!(vm.boots, 1);
    }
}

#[test]
fn a_host_key_that_the_guest_agent_does_not_confirm_is_not_trusted() {
    let demo = Demo::new(&[("defaults: {", "defaults: { proxmox: { agent: true },")]);
    demo.run(demo.faults(&format!("impostors: [{WORKER}]"))).refused(&["another host key"]);
    assert!(demo.site().steps().iter().all(|step| step.machine != WORKER));
    let ran = demo.converge("");
    assert!(!ran.stderr.contains("trusted as it was first offered"), "{ran}");
}

#[test]
fn routes_reach_every_machine_with_no_reboot_and_go_again() {
    let demo = Demo::built(&[]);
    let routes = "routes: [{ to: 10.9.0.0/16, via: 192.168.0.2 }], bridge:";
    for (from, to, is_set) in [("bridge:", routes, true), (routes, "bridge:", false)] {
        demo.set(from, to);
        let steps = demo.steps_during(|| drop(demo.converge("")));
        let steps = steps.iter().filter(|step| step.title == "Set the routes");
        let sent = steps.map(|step| format!("{step:?}").contains("10.9.0.0/16"));
        assert_eq!(Vec::from_iter(sent), [is_set; 3]);
    }
    assert!(demo.site().vms().iter().all(|vm| vm.boots == 1));
}

#[test]
fn a_changed_lease_is_learnt_and_reaches_the_kubelet() {
    let demo = Demo::built(&[("size: 2, addresses: 192.168.0.10-192.168.0.199", "size: 1")]);
    let vmid = demo.vmid(WORKER);
    demo.site().set_lease(vmid, "192.168.0.57/24".parse().unwrap());
    let steps = demo.steps_during(|| drop(demo.converge("")));
    let told = steps.iter().find(|step| step.title == "Tell the kubelet its address");
    assert!(format!("{told:?}").contains("192.168.0.57"), "{steps:?}");
    assert!(demo.sim("status").success().stdout.contains("192.168.0.57"));
}

#[test]
fn an_evacuation_lifts_the_rule_that_keeps_control_planes_apart_only_as_far_as_it_must() {
    let demo = Demo::built(&[
        ("storage: local-lvm", "storage: ceph, proxmox: { ha: true }"),
        ("control-plane, size: 1", "control-plane, size: 3"),
    ]);
    demo.sim("evacuate pve3 --yes").success();
    let site = demo.site();
    assert!(site.vms().iter().all(|vm| vm.host != "pve3" && vm.boots == 1));
    let rules = site.ha_entries(HaList::Rules);
    let apart = rules.iter().find(|rule| rule["type"] == "resource-affinity").unwrap();
    assert_eq!(apart["resources"].split(',').count(), 2);
}

//! `engine reboot`: drained, in turns, and each machine once.

use poolwright_model::wit::steps::Moment;

use crate::demo::Demo;
use crate::flavours::{
    CONTROL_PLANES, Flavour, THREE, WORKERS, changed_by, for_each_flavour, subjects,
};

const READY: &str = "wait for Ready: done";

fn rebooted_by(demo: &Demo, work: impl FnOnce()) -> Vec<String> {
    changed_by(demo, |vm| vm.boots, work)
}

#[track_caller]
fn reboot(demo: &Demo, arguments: &str) -> Vec<String> {
    rebooted_by(demo, || {
        let ran = demo.sim(&format!("reboot {arguments} --yes")).success();
        assert_eq!(ran.most_out_of_service(READY), 1, "{ran}");
    })
}

for_each_flavour!(all_machines_reboot_in_turn);
fn all_machines_reboot_in_turn(flavour: Flavour) {
    let demo = flavour.built(&[THREE]);
    let all = [&CONTROL_PLANES[..], &WORKERS].concat();
    let steps = demo.steps_during(|| assert_eq!(reboot(&demo, "--all"), all));
    if flavour != Flavour::Talos {
        assert_eq!(subjects(&steps, Moment::Withdraw), CONTROL_PLANES);
    }
    assert_eq!(subjects(&steps, Moment::UpdatePackages), [""; 0]);
    assert_eq!(demo.site().withdrawn(), [""; 0]);
    demo.assert_settled();
}

#[test]
fn machines_and_pools_are_named_and_no_edit_is_applied() {
    let demo = Flavour::Kubeadm.built(&[]);
    demo.sim("reboot wrokers --yes").refused(&["wrokers"]);
    demo.set("cores: 2", "cores: 4");
    assert_eq!(reboot(&demo, "workers"), WORKERS);
    assert_eq!(reboot(&demo, "workers"), WORKERS);
    assert_eq!(reboot(&demo, "demo-control-1"), ["demo-control-1"]);
    demo.set("cores: 4", "cores: 2");
    demo.assert_settled();
}

for_each_flavour!(packages_are_updated_on_the_drained_machine: kubeadm Kubeadm, k3s K3s);
fn packages_are_updated_on_the_drained_machine(flavour: Flavour) {
    let demo = flavour.built(&[]);
    let ran = demo.sim("reboot demo-workers-2 --update-packages --yes").success();
    let order = ["drain: done", "update-packages: done", "shut down", "start", READY];
    let order = order.map(|event| format!("demo-workers-2 {event}"));
    ran.assert_order(&order.each_ref().map(String::as_str));
    demo.assert_settled();
}

#[test]
fn talos_has_no_packages_to_update() {
    let demo = Flavour::Talos.built(&[]);
    let refused = || drop(demo.sim("reboot --all --update-packages --yes").refused(&["talos"]));
    assert_eq!(rebooted_by(&demo, refused), [""; 0]);
}

#[test]
fn a_blocked_drain_stops_the_roll_and_the_same_command_reboots_only_the_rest() {
    let demo = Flavour::Kubeadm.built(&[]);
    let faults = demo.faults("blocked-drains: [demo-workers-2]");
    let blocked = || drop(demo.sim(&format!("reboot --all --yes {faults}")).refused(&["budget"]));
    assert_eq!(rebooted_by(&demo, blocked), ["demo-control-1", "demo-workers-1"]);
    assert!(demo.site().nodes().iter().all(|node| node.schedulable));
    assert_eq!(reboot(&demo, &format!("--all --ignore-budgets {faults}")), ["demo-workers-2"]);
    demo.assert_settled();
}

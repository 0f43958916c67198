//! A host that is gone for good, and one that returns all the same.

use crate::demo::Demo;
use crate::evacuate::{NFS, THREE_CONTROL_PLANES};

const GIVE_UP: &str = "--dead-host pve3";

/// A control plane and a worker on each of three hosts. `pve3` has lost its power.
fn stricken() -> Demo {
    let demo = Demo::built(&[THREE_CONTROL_PLANES, ("size: 2,", "size: 3,")]);
    assert_eq!(demo.vms_on("pve3").len(), 2);
    demo.site().switch_off("pve3");
    demo
}

fn on_pve3(demo: &Demo, pool: &str) -> String {
    let vms = demo.vms_on("pve3");
    vms.iter().find(|vm| vm.name().contains(pool)).unwrap().name().to_owned()
}

#[track_caller]
fn assert_whole(demo: &Demo) {
    demo.assert_settled();
    let site = demo.site();
    assert_eq!((site.members().len(), site.nodes().len()), (3, 6));
}

#[test]
fn its_machines_are_rebuilt_elsewhere_and_the_old_ones_go_when_it_returns() {
    let demo = stricken();
    let old = demo.vms_on("pve3");
    let ran = demo.converge(&format!("{GIVE_UP} --sim-hosts 4"));
    assert_whole(&demo);
    assert_eq!(demo.control_plane_hosts(), ["pve1", "pve2", "pve4"].map(String::from).into());
    let later = demo.sim("plan").success();
    for vm in &old {
        let advice =
            format!("sed -i '/^onboot:/d' /etc/pve/nodes/pve3/qemu-server/{}.conf", vm.vmid);
        assert!(format!("{ran}").contains(&advice), "{ran}");
        assert!(format!("{later}").contains(&advice), "{later}");
        assert_eq!(demo.vm(vm.name()).static_address(0), vm.static_address(0));
    }
    assert!(demo.run(GIVE_UP).success().events().is_empty());

    let successors = Vec::from_iter(old.iter().map(|vm| demo.vm(vm.name())));
    demo.converge(demo.faults("switch-on: [pve3]"));
    assert_eq!(demo.vms_on("pve3"), []);
    assert_eq!(Vec::from_iter(old.iter().map(|vm| demo.vm(vm.name()))), successors);
    assert!(!format!("{}", demo.sim("plan")).contains("onboot"));
    assert_whole(&demo);
}

#[test]
fn a_backup_from_before_it_died_still_stands_in_for_a_lost_state() {
    for way_back in
        [&["restore backup --yes"][..], &["state import backup", "recover cluster.yaml"]]
    {
        let mut demo = Demo::built(&[THREE_CONTROL_PLANES, ("size: 2,", "size: 3,")]);
        demo.0.env("POOLWRIGHT_BACKUP_PASSPHRASE", "a passphrase for this test");
        demo.sim("backup backup").success();
        demo.site().switch_off("pve3");
        demo.converge(GIVE_UP);
        std::fs::remove_file(demo.path(".poolwright/simulation/state.db")).unwrap();

        for command in way_back {
            demo.sim(command).success();
        }
        assert!(demo.converge("").stderr.contains("Before pve3"));
        demo.converge(demo.faults("switch-on: [pve3]"));
        assert_eq!(demo.vms_on("pve3"), []);
        assert_whole(&demo);
    }
}

#[test]
fn single_machines_on_it_can_be_retired_or_replaced() {
    let demo = stricken();
    let (control, worker) = (on_pve3(&demo, "control"), on_pve3(&demo, "workers"));
    let number = control.rsplit('-').next().unwrap();
    demo.set("control-plane, size: 3", &format!("control-plane, retired: [{number}], size: 3"));
    demo.run("").refused(&["--dead"]);
    demo.run(&format!("--dead {control}")).success();
    assert!(!demo.site().members().contains(&control));
    demo.sim(&format!("replace --dead {worker} --yes")).success();
    assert_whole(&demo);
}

#[test]
fn only_a_host_that_is_offline_can_be_given_up() {
    let demo = Demo::built(&[("size: 2,", "size: 3,")]);
    let before = demo.site().vms();
    demo.run(GIVE_UP).refused(&["pve3", "engine evacuate"]);
    demo.run("--dead-host pev3").refused(&["did you mean `pve3`"]);
    demo.sim(&format!("destroy --yes {GIVE_UP}")).refused(&["pve3"]);
    assert_eq!(demo.site().vms(), before);
}

#[test]
fn data_on_it_is_given_up_only_by_name() {
    let demo = Demo::new(&[]);
    demo.append(&NFS.replace("size: 1,", "size: 1, hosts: [pve3],"));
    demo.converge("");
    demo.site().switch_off("pve3");
    demo.set("hosts: [pve3],", "");
    demo.run(GIVE_UP).refused(&["--lose-data demo-files-1"]);
    demo.converge(&format!("{GIVE_UP} --lose-data demo-files-1"));
    assert_ne!(demo.vm("demo-files-1").host, "pve3");
}

#[test]
fn a_host_that_has_left_the_site_is_given_up_too_and_forgotten_with_its_vms() {
    let demo = stricken();
    demo.site().remove_host("pve3");
    let ran = demo.converge(GIVE_UP);
    assert!(format!("{ran}").contains("run `rm /etc/pve/nodes/pve3/qemu-server/"), "{ran}");
    demo.vms_on("pve3").iter().for_each(|vm| demo.site().delete_vm(vm.vmid));
    demo.run("").success();
    assert!(!format!("{}", demo.sim("plan")).contains("pve3"));
    assert_whole(&demo);
}

#[test]
fn a_stranger_that_has_taken_an_abandoned_vmid_is_left_alone() {
    let demo = stricken();
    demo.converge(GIVE_UP);
    let old = demo.vms_on("pve3").remove(0);
    demo.site().delete_vm(old.vmid);
    demo.site().add_vm(old.vmid, "pve3", &[("name", old.name())]);
    demo.converge(demo.faults("switch-on: [pve3]"));
    assert_eq!(Vec::from_iter(demo.vms_on("pve3").iter().map(|vm| vm.vmid)), [old.vmid]);
}

#[test]
fn a_run_that_fails_half_way_is_finished_by_the_same_command() {
    let demo = stricken();
    let failing = demo.faults("injections: [{ matching: /clone, times: 99, effect: fail-task }]");
    demo.run(&format!("{GIVE_UP} {failing}")).refused(&["qmclone"]);
    demo.run(GIVE_UP).success();
    assert_whole(&demo);
}

#[test]
fn a_template_that_went_with_it_is_named_before_any_change() {
    let demo = Demo::built(&[THREE_CONTROL_PLANES]);
    demo.site().switch_off("pve1");
    demo.run("--dead-host pve1").refused(&["`pve1`, which is offline", "make a template"]);
    assert_eq!(demo.site().members().len(), 3);
    demo.site().add_template(8000, "pve2", "debian-12", "ceph");
    demo.converge("--dead-host pve1");
}

#[test]
fn destroy_finishes_without_it_and_says_what_is_left() {
    let demo = Demo::built(&[
        ("size: 2,", "size: 3,"),
        ("cores: 2,", "cores: 2, proxmox: { resource-pool: k8s },"),
    ]);
    demo.site().switch_off("pve3");
    demo.sim("destroy --yes").refused(&[GIVE_UP]);
    let said = demo.sim(&format!("destroy --yes {GIVE_UP}")).success().to_string();
    assert!(said.contains("pveum pool delete k8s") && said.contains("Before pve3"), "{said}");
    assert!(demo.site().vms().iter().all(|vm| vm.host == "pve3"));
    assert!(demo.sim("status").success().stderr.contains("there is no cluster"));
}

#[test]
fn destroy_deletes_abandoned_machines_whose_host_is_back() {
    let demo = stricken();
    demo.converge(GIVE_UP);
    demo.site().switch_on("pve3");
    demo.sim("destroy --yes").success();
    assert_eq!((demo.vm_names().len(), demo.site().volumes().len()), (0, 0));
}

#[test]
fn an_older_state_never_gives_up_a_machine_that_holds_data() {
    let mut demo = Demo::new(&[("kubeadm, version: v1.33.4", "k3s, version: v1.33.4+k3s1")]);
    demo.append(
        "  files: { role: nfs, size: 3, data-disks: [{ slot: 1, size: 50GiB }], \
         addresses: 192.168.0.230-192.168.0.236 }\n",
    );
    demo.0.env("POOLWRIGHT_BACKUP_PASSPHRASE", "a passphrase for this test");
    demo.converge("");
    demo.sim("backup backup").success();
    let files = on_pve3(&demo, "files");
    demo.site().switch_off("pve3");
    demo.converge(&format!("{GIVE_UP} --lose-data {files}"));
    std::fs::remove_file(demo.path(".poolwright/simulation/state.db")).unwrap();

    demo.sim("state import backup").success();
    demo.sim("recover cluster.yaml").refused(&[&format!("two of {files}"), "hold data"]);
    assert_eq!(on_pve3(&demo, "files"), files);
}

//! `engine evacuate`, and hosts that take no new machines.

use std::collections::BTreeSet;

use poolwright_sim::Vm;

use crate::demo::Demo;
use crate::support::{Ran, eventually};

const WORKER: &str = "demo-workers-1";
pub const THREE_CONTROL_PLANES: (&str, &str) = ("size: 1", "size: 3");
pub const NFS: &str = "  files: { role: nfs, size: 1, data-disks: [{ slot: 1, size: 50GiB }], \
                       addresses: 192.168.0.230 }\n";

impl Demo {
    /// The newest VM of this name.
    pub fn vm(&self, machine: &str) -> Vm {
        let named = self.site().vms().into_iter().filter(|vm| vm.name() == machine);
        named.max_by_key(|vm| vm.serial).unwrap()
    }

    pub fn vms_on(&self, host: &str) -> Vec<Vm> {
        self.site().vms().into_iter().filter(|vm| vm.host == host).collect()
    }

    pub fn control_plane_hosts(&self) -> BTreeSet<String> {
        (1..=3).map(|n| self.vm(&format!("demo-control-{n}")).host).collect()
    }

    fn evacuate(&self, host: &str, flags: &str) -> Ran {
        self.sim(&format!("evacuate {host} --yes {flags}"))
    }

    #[track_caller]
    fn assert_evacuated(&self, host: &str) {
        assert_eq!(self.vms_on(host), []);
        let left = self.site().volumes().into_iter().filter(|v| v.host.as_deref() == Some(host));
        assert_eq!(Vec::from_iter(left), []);
        self.assert_settled();
        assert!(self.plan()["deferred"][0].is_null(), "{}", self.plan());
    }

    fn close(&self, hosts: &[&str]) -> &'static str {
        let closed = Vec::from_iter(hosts.iter().map(|host| format!("{host}: {{ closed: true }}")));
        let access = "proxmox: { endpoint: 'https://127.0.0.1:1', token: 'a@pve!b=c' }";
        self.write("closed.yaml", format!("{access}\nhosts: {{ {} }}\n", closed.join(", ")));
        "--site closed.yaml"
    }
}

/// Each VM's serial and how often it has booted.
fn lives(demo: &Demo) -> Vec<(u64, u32)> {
    demo.site().vms().iter().map(|vm| (vm.serial, vm.boots)).collect()
}

fn give_device(demo: &Demo, machine: &str, device: &str) -> Vm {
    let vm = demo.vm(machine);
    demo.site().edit_vm(vm.vmid, "hostpci0", Some(device));
    vm
}

#[test]
fn machines_move_live_with_their_data_and_control_planes_stay_apart() {
    let demo = Demo::new(&[THREE_CONTROL_PLANES, ("size: 2,", "size: 4,")]);
    demo.append(NFS);
    demo.converge("--sim-hosts 4");
    let (before, disks) = (lives(&demo), demo.site().volumes().len());
    for machine in ["demo-control-1", "demo-files-1"] {
        let host = demo.vm(machine).host;
        let ran = demo.evacuate(&host, "").success();
        ran.assert_order(&[&format!("{machine} migrate: done")]);
        assert_eq!(ran.most_out_of_service(""), 0, "{ran}");
        demo.assert_evacuated(&host);
        assert_eq!(demo.control_plane_hosts().len(), 3);
        assert!(demo.evacuate(&host, "").success().events().is_empty());
    }
    assert_eq!((lives(&demo), demo.site().volumes().len()), (before, disks));
}

#[test]
fn with_no_room_control_planes_share_a_host_and_the_plan_warns() {
    let demo = Demo::built(&[THREE_CONTROL_PLANES]);
    let ran = demo.evacuate("pve3", "").success();
    assert!(format!("{ran}").contains("control planes"), "{ran}");
    demo.assert_evacuated("pve3");
    assert_eq!(demo.control_plane_hosts().len(), 2);
}

#[test]
fn a_machine_that_cannot_move_live_is_drained_stopped_moved_and_started() {
    let demo = Demo::built(&[THREE_CONTROL_PLANES]);
    for machine in [WORKER, "demo-control-2"] {
        let old = give_device(&demo, machine, "mapping=gpu");
        let ran = demo.evacuate(&old.host, "").success();
        assert!(ran.stderr.contains("its hostpci0 cannot move while it runs"), "{ran}");
        let steps = ["drain", "shut down", "migrate", "start", "wait for Ready"];
        let steps = steps.map(|step| format!("{machine} {step}: done"));
        ran.assert_order(&steps.each_ref().map(String::as_str));
        let new = demo.vm(machine);
        assert_eq!((new.serial, new.boots), (old.serial, old.boots + 1));
        demo.assert_evacuated(&old.host);
    }
}

#[test]
fn a_machine_that_cannot_move_is_replaced_unless_it_holds_data() {
    let demo = Demo::new(&[]);
    demo.append(NFS);
    demo.converge("");
    let old = give_device(&demo, WORKER, "0000:01:00");
    let ran = demo.evacuate(&old.host, "").success();
    assert!(ran.stderr.contains(&format!("its hostpci0 is a device of `{}`", old.host)), "{ran}");
    assert_ne!(demo.vm(WORKER).serial, old.serial);
    demo.assert_evacuated(&old.host);

    let host = give_device(&demo, "demo-files-1", "0000:01:00").host;
    let before = demo.site().vms();
    demo.evacuate(&host, "").refused(&["--lose-data demo-files-1"]);
    assert_eq!(demo.site().vms(), before);
    demo.evacuate(&host, "--lose-data demo-files-1").success();
    demo.assert_evacuated(&host);
}

#[test]
fn a_machine_goes_to_a_host_that_it_can_move_to_rather_than_be_replaced() {
    for lacking in ["pve2", "pve3"] {
        let demo = Demo::built(&[("size: 2,", "size: 1, hosts: [pve1],")]);
        demo.set("hosts: [pve1],", "");
        demo.converge("");
        let old = give_device(&demo, WORKER, "mapping=gpu");
        demo.site().map_devices(lacking, "gpu", 0);
        demo.evacuate("pve1", "").success();
        let new = demo.vm(WORKER);
        assert!(new.serial == old.serial && new.host != lacking, "{new:?}");
    }
}

#[test]
fn disks_follow_the_storage_that_the_file_names_for_the_new_host() {
    let demo = Demo::new(&[("size: 2,", "size: 3,")]);
    demo.site().add_storage("tank", "zfspool", false, &["images"]);
    demo.append("hosts: { pve1: { storage: tank } }\n");
    demo.converge("");
    let before = lives(&demo);
    demo.evacuate("pve1", "").success();
    demo.assert_evacuated("pve1");
    assert!(demo.site().volumes().iter().all(|volume| volume.storage() == "local-lvm"));
    assert_eq!(lives(&demo), before);
}

#[test]
fn a_moved_machine_can_still_be_changed_and_is_not_rebuilt_on_its_old_host() {
    let demo = Demo::built(&[]);
    let host = demo.vm(WORKER).host;
    demo.evacuate(&host, "").success();
    demo.set("size: 2,", "size: 2, cores: 4, data-disks: [{ slot: 1, size: 5GiB }],");
    demo.converge("");
    demo.sim(&format!("replace {WORKER} --yes {}", demo.close(&[&host]))).success();
    demo.assert_evacuated(&host);
    demo.sim("destroy --yes").success();
    assert_eq!(demo.site().volumes(), []);
}

#[test]
fn after_a_kill_at_any_step_the_same_command_finishes_the_move() {
    for (step, call, effect) in [
        ("shut down", "status/shutdown", "stall-reply"),
        ("migrate", "migrate", "stall-request"),
        ("migrate", "migrate", "stall-reply"),
        ("start", "status/start", "stall-request"),
    ] {
        let demo = Demo::built(&[("size: 2,", "size: 3,")]);
        let old = give_device(&demo, "demo-workers-3", "mapping=gpu");
        let matching = format!("/{}/{call}", old.vmid);
        let stall = format!("injections: [{{ matching: {matching}, effect: {effect} }}]");
        let faults = demo.faults(&format!("{{ migrate-ms: 400, {stall} }}"));
        let running = demo.spawn(&format!("evacuate {} --yes --simulate {faults}", old.host));
        let step = format!("demo-workers-3 {step}");
        let is_step =
            |line: &str| Vec::from_iter(line.split_whitespace()).join(" ").contains(&step);
        eventually(&step, 60, || running.stderr().lines().any(is_step));
        running.kill();

        demo.evacuate(&old.host, demo.faults("migrate-ms: 400")).success();
        assert_eq!(demo.vm("demo-workers-3").serial, old.serial, "{call} {effect}");
        demo.assert_evacuated(&old.host);
    }
}

#[test]
fn a_move_that_fails_returns_the_machine_to_service() {
    let demo = Demo::built(&[]);
    let host = give_device(&demo, WORKER, "mapping=gpu").host;
    let failing = demo.faults("injections: [{ matching: /migrate, times: 9, effect: fail-task }]");
    demo.evacuate(&host, failing).refused(&["qmigrate"]);
    assert!(demo.site().nodes().iter().all(|node| node.ready && node.schedulable));
    demo.evacuate(&host, "").success();
    demo.assert_evacuated(&host);
}

#[test]
fn what_cannot_be_evacuated_is_refused_before_any_change() {
    let demo = Demo::built(&[("size: 2,", "size: 2, hosts: [pve2],")]);
    let before = demo.site().vms();
    demo.evacuate("pev2", "").refused(&["did you mean `pve2`"]);
    demo.evacuate("pve2", "").refused(&["workers", "hosts"]);
    let control = demo.vm("demo-control-1");
    demo.evacuate(&control.host, demo.close(&["pve1", "pve2", "pve3"])).refused(&["closed"]);
    demo.site().edit_vm(control.vmid, "lock", Some("backup"));
    demo.evacuate(&control.host, "").refused(&["is locked (backup)"]);
    demo.site().edit_vm(control.vmid, "lock", None);
    assert_eq!(demo.site().vms(), before);
    demo.site().switch_off("pve2");
    demo.evacuate("pve2", "").refused(&["offline", "--dead-host pve2"]);
}

#[test]
fn a_closed_host_keeps_its_machines_and_takes_no_more() {
    let demo = Demo::built(&[("size: 2,", "size: 3,")]);
    let (closed, before) = (demo.close(&["pve2"]), demo.vms_on("pve2"));
    assert!(!before.is_empty());
    demo.assert_no_changes(&format!("cluster.yaml --simulate {closed}"));
    demo.set("size: 3,", "size: 7,");
    demo.converge(closed);
    demo.evacuate("pve3", closed).success();
    assert_eq!(demo.vms_on("pve2"), before);
    let misspelt = demo.sim(&format!("plan {}", demo.close(&["pve-2"]))).success();
    assert!(misspelt.stdout.contains("closes `pve-2`, which is no host"), "{misspelt}");
}

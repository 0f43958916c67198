//! Memory, thin storage and PCI devices, as a site counts them.

use crate::fixture::{Fixture, WORKER, on_each_version};

const GPU: &str = "proxmox: { machine: q35, pci: [{ mapping: gpu, pcie: true }] }";

fn worker_hosts(fixture: &Fixture) -> Vec<String> {
    let workers = fixture.site.vms().into_iter().filter(|vm| vm.name().contains("workers"));
    let mut hosts = Vec::from_iter(workers.map(|vm| vm.host));
    hosts.sort();
    hosts
}

#[test]
fn a_host_keeps_a_reserve_and_the_site_may_overcommit_the_rest() {
    on_each_version(|fixture, _| {
        fixture.edit("size: 1,", "size: 1, hosts: [pve1],");
        fixture.set_on_workers("hosts: [pve2]\n    memory: 128GiB");
        fixture.assert_refused(&["memory"]);
        let set = |from: &str, to: &str| fixture.project.edit("site.yaml", from, to);
        set("endpoint:", "reserved-memory: 0GiB, endpoint:");
        fixture.plan();
        set("reserved-memory: 0GiB", "memory-overcommit: 2");
        fixture.edit("size: 2", "size: 3");
        fixture.run().success();
        fixture.edit("size: 3", "size: 4");
        fixture.assert_refused(&["memory"]);
        fixture.edit("size: 4", "size: 1");
        fixture.edit("128GiB", "300GiB");
        fixture.assert_refused(&["larger than its host"]);
    });
}

#[test]
fn thin_storage_is_counted_by_use_and_thick_by_size() {
    on_each_version(|fixture, _| {
        fixture.site.add_storage("thick", "lvm", false, &["images"]);
        fixture.set_on_workers("hosts: [pve2]\n    data-disks: [{ slot: 1, size: 1TiB }]");
        assert_eq!(fixture.warnings(), [""; 0]);
        fixture.edit("1TiB", "3TiB");
        let warnings = fixture.warnings();
        assert!(matches!(&warnings[..], [one] if one.contains("is overcommitted")), "{warnings:?}");
        fixture.edit("3TiB", "3TiB, storage: thick");
        fixture.assert_refused(&["thick"]);
        fixture.edit(", storage: thick", "");
        fixture.run().success();
    });
}

#[test]
fn machines_go_where_devices_are_free_and_no_further() {
    on_each_version(|fixture, _| {
        fixture.site.map_devices("pve1", "gpu", 0);
        fixture.site.add_vm(500, "pve2", &[("name", "theirs"), ("hostpci0", "mapping=gpu")]);
        fixture.site.start_vm(500);
        fixture.set_on_workers(GPU);
        fixture.edit("size: 2", "size: 4");
        fixture.assert_refused(&["gpu"]);
        fixture.edit("size: 4", "size: 3");
        fixture.run().success();
        assert_eq!(worker_hosts(&fixture), ["pve2", "pve3", "pve3"]);
        assert_eq!(fixture.vm(WORKER).config["hostpci0"], "mapping=gpu,pcie=1");
        fixture.assert_settled();

        // A machine that is off keeps its claim, and a successor takes its predecessor's.
        fixture.site.stop_vm(fixture.vm(WORKER).vmid);
        fixture.edit("size: 3", "size: 4");
        fixture.assert_refused(&["gpu"]);
        fixture.edit("size: 4", "size: 3");
        fixture.site.delete_vm(fixture.vm(WORKER).vmid);
        fixture.run().success();
        assert_eq!(worker_hosts(&fixture), ["pve2", "pve3", "pve3"]);
    });
}

#[test]
fn running_machines_get_a_device_only_if_their_hosts_have_one_free() {
    on_each_version(|fixture, _| {
        fixture.set_on_workers("hosts: [pve2]");
        fixture.run().success();
        fixture.site.map_devices("pve2", "gpu", 1);
        let stated = "proxmox: { pci: [{ mapping: gpu }] }";
        fixture.set_on_workers(stated);
        fixture.assert_refused(&["2 more of the device `gpu` on `pve2` is needed; 1 is free"]);
        fixture.site.map_devices("pve2", "gpu", 2);
        fixture.run().success();
        assert_eq!(fixture.vm(WORKER).get("hostpci0"), Some("mapping=gpu"));
        fixture.edit(stated, "");
        fixture.run().success();
        assert_eq!(fixture.vm(WORKER).get("hostpci0"), None);
    });
}

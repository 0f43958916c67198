//! Changes to machines that exist, from the cluster file or by hand.

use crate::fixture::{Fixture, PLAN, WORKER, assert_has, on_each_version};

#[test]
fn hand_edits_show_with_their_impact_and_are_put_right() {
    on_each_version(|fixture, _| {
        fixture.set_default("tags: [k8s]");
        fixture.run().success();
        let made = fixture.vm(WORKER);
        let edits = [("tags", "mine"), ("onboot", "0"), ("memory", "1024"), ("name", "renamed")];
        edits.iter().for_each(|(key, value)| fixture.site.edit_vm(made.vmid, key, Some(value)));
        fixture.site.edit_vm(
            made.vmid,
            "net0",
            Some("virtio=BC:24:11:00:00:99,bridge=vmbr0,tag=5"),
        );
        fixture.site.edit_vm(made.vmid, "cpuunits", Some("200"));

        let plan = fixture.project.engine(&format!("plan --json {PLAN}")).success().json();
        let differences = plan["changes"][0]["differences"].as_array().unwrap().iter();
        let mut found: Vec<_> = differences
            .map(|d| (d["field"].as_str().unwrap(), d["impact"].as_str().unwrap()))
            .collect();
        found.sort_unstable();
        let expected = [
            ("macs", "reboot"),
            ("memory", "reboot"),
            ("name", "live"),
            ("networks.lan.vlan", "reboot"),
            ("proxmox.start-on-boot", "live"),
            ("tags", "live"),
        ];
        assert_eq!(found, expected);

        fixture.run().success();
        let mut mended = fixture.vm(WORKER);
        assert_eq!(mended.config.remove("cpuunits").as_deref(), Some("200"));
        assert_eq!(mended.config.insert("tags".into(), "k8s".into()).as_deref(), Some("k8s;mine"));
        assert_eq!((mended.config, mended.serial), (made.config, made.serial));
        fixture.assert_settled();
    });
}

#[test]
fn a_disk_grows_in_place_and_never_shrinks() {
    on_each_version(|fixture, _| {
        fixture.edit("disk: 20GiB", "disk: 2GiB");
        fixture.assert_refused(&["2GiB is smaller than the 3GiB of template `debian-12`"]);
        fixture.edit("disk: 2GiB", "disk: 20GiB");
        fixture.run().success();

        fixture.edit("disk: 20GiB", "disk: 10GiB");
        fixture.assert_refused(&["scsi0 is 20GiB and cannot shrink to 10GiB"]);
        fixture.edit("disk: 10GiB", "disk: 25GiB");
        fixture.run().success();
        let vm = fixture.vm(WORKER);
        assert_has(&vm.config["scsi0"], &["size=25G"]);
        let sizes: Vec<_> =
            fixture.site.mutations_of(vm.vmid).iter().map(|c| c.params["size"].clone()).collect();
        assert_eq!((vm.boots, sizes), (1, vec!["25600M".to_owned()]));
    });
}

#[test]
fn data_disks_keep_their_slots_however_the_list_is_edited() {
    let fixture = Fixture::new();
    fixture.set_on_workers("data-disks: [{ slot: 2, size: 2GiB }, { slot: 5, size: 5GiB }]");
    fixture.run().success();
    let before = fixture.vm(WORKER).config;

    fixture.edit(
        "{ slot: 2, size: 2GiB }, { slot: 5, size: 5GiB }",
        "{ slot: 5, size: 5GiB }, { slot: 1, size: 1GiB }",
    );
    fixture.run().success();
    let after = fixture.vm(WORKER).config;
    assert_eq!((&after["scsi2"], &after["scsi5"]), (&before["scsi2"], &before["scsi5"]));
    assert_has(&after["scsi1"], &["size=1G"]);
    fixture.assert_settled();

    fixture.edit("slot: 1,", "slot: 6, bus: sata,");
    fixture.assert_refused(&["slot"]);
}

#[test]
fn disks_of_a_csi_driver_are_no_drift_and_outlive_their_machine() {
    on_each_version(|fixture, _| {
        fixture.run().success();
        let vmid = fixture.vm(WORKER).vmid;
        let volume = fixture.site.attach_foreign_disk(vmid, "scsi1");
        fixture.assert_settled();

        fixture.set_on_workers("data-disks: [{ slot: 1, size: 1GiB }]");
        fixture.assert_refused(&["someone else attached"]);
        fixture.edit("slot: 1", "slot: 2");
        fixture.run().success();
        assert!(fixture.vm(WORKER).config["scsi1"].starts_with(&volume));

        let old = fixture.vm(WORKER).serial;
        let replace = format!("replace {WORKER} --site site.yaml --skip-bootstrap --yes");
        fixture.project.engine(&replace).success();
        assert_ne!(fixture.vm(WORKER).serial, old);
        fixture.destroy().success();
        assert_eq!(fixture.volumes(), [volume]);
    });
}

#[test]
fn destroy_refuses_what_would_erase_a_hand_added_disk_or_a_protected_vm() {
    let fixture = Fixture::new();
    fixture.run().success();
    let (worker, control) = (fixture.vm(WORKER).vmid, fixture.vm("demo-control-1").vmid);
    fixture.site.edit_vm(worker, "scsi7", Some(&format!("local-lvm:vm-{worker}-disk-7,size=1G")));
    fixture.site.edit_vm(control, "protection", Some("1"));
    fixture.assert_settled();
    fixture.site.clear_requests();
    fixture.destroy().refused(&["undeclared disk scsi7", "is protected"]);
    assert!(fixture.site.mutations().is_empty());
}

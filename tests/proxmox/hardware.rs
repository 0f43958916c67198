//! Firmware, devices and other hardware that a pool asks for.

use crate::fixture::{Fixture, WORKER, assert_has, on_each_version};
use crate::images::image;

const EVERYTHING: &str = "proxmox: { machine: q35, secure-boot: true, tpm: true, numa: true, \
    balloon: false, firewall: true, nic-queues: 4, scsi-controller: virtio-scsi-pci, \
    cpu-flags: [+aes, -pcid], cpu-units: 200, vga: serial0, console-password-secret: console, \
    vendor-snippet: 'nas:snippets/vendor.yaml' }";

fn has_everything(mut fixture: Fixture) {
    fixture.site.add_storage("nas", "nfs", true, &["snippets"]);
    fixture.site.add_snippet("pve1", "nas:snippets/vendor.yaml");
    fixture.project.env("CONSOLE", "correct-horse");
    fixture.edit("pools:", "secrets: { console: { env: CONSOLE } }\npools:");
    fixture.set_on_workers(EVERYTHING);
    let ran = fixture.run().success();
    assert!(!ran.to_string().contains("correct-horse"));
    fixture.assert_settled();

    let config = fixture.vm(WORKER).config;
    for (key, values) in [
        ("bios", "ovmf"),
        ("machine", "q35"),
        ("efidisk0", "efitype=4m,pre-enrolled-keys=1"),
        ("tpmstate0", "version=v2.0"),
        ("numa", "1"),
        ("balloon", "0"),
        ("net0", "firewall=1,queues=4"),
        ("scsihw", "virtio-scsi-pci"),
        ("cpu", "x86-64-v2-AES,flags=+aes;-pcid"),
        ("cpuunits", "200"),
        ("vga", "serial0"),
        ("cipassword", "**********"),
        ("cicustom", "vendor=nas:snippets/vendor.yaml"),
    ] {
        assert_has(&config[key], &Vec::from_iter(values.split(',')));
    }
    let drives = config.iter().filter(|(_, value)| value.contains("cloudinit"));
    assert_eq!(Vec::from_iter(drives.map(|(key, _)| key)), ["scsi30"]);
    fixture.destroy().success();
    assert_eq!(fixture.volumes(), ["nas:snippets/vendor.yaml"]);
}

#[test]
fn a_clone_gets_every_option() {
    on_each_version(|fixture, _| has_everything(fixture));
}

#[test]
fn a_machine_from_a_file_gets_every_option() {
    on_each_version(|fixture, _| {
        fixture.edit("{ template: debian-12 }", &image(&fixture, "cloud.img", "a disk"));
        has_everything(fixture);
    });
}

#[test]
fn each_option_has_its_impact_on_a_running_machine_and_can_be_taken_back() {
    on_each_version(|fixture, _| {
        fixture.edit("size: 2", "size: 1");
        fixture.set_on_workers("proxmox: {}");
        fixture.run().success();
        for (option, boots) in [
            ("balloon: 1.2GiB", 0),
            ("cpu-units: 50", 0),
            ("balloon: false", 1),
            ("numa: true", 1),
            ("firewall: true", 1),
            ("cpu-flags: [+aes]", 1),
            ("scsi-controller: virtio-scsi-single", 1),
            ("machine: pc-i440fx-8.1", 1),
            ("vga: none", 1),
        ] {
            let (before, stated) = (fixture.vm(WORKER), format!("proxmox: {{ {option} }}"));
            fixture.edit("proxmox: {}", &stated);
            let impact = if boots == 0 { ", live" } else { ", reboot" };
            let differences = fixture.differences();
            assert!(matches!(&differences[..], [one] if one.ends_with(impact)), "{differences:?}");
            fixture.run().success();
            fixture.assert_settled();
            assert_eq!(fixture.vm(WORKER).boots, before.boots + boots, "{option}");
            fixture.edit(&stated, "proxmox: {}");
            fixture.run().success();
            assert_eq!(fixture.vm(WORKER).boots, before.boots + 2 * boots, "{option}");
        }
        fixture.edit("proxmox: {}", "proxmox: { tpm: true }");
        fixture.run().success();
        assert_has(&fixture.vm(WORKER).config["tpmstate0"], &["version=v2.0"]);
    });
}

#[test]
fn what_an_installed_system_may_not_boot_on_is_for_new_machines_only() {
    on_each_version(|fixture, _| {
        fixture.run().success();
        let old = fixture.vm(WORKER);
        fixture.set_on_workers("proxmox: { secure-boot: true, machine: q35 }");
        fixture.edit("size: 2", "size: 3");
        fixture.run().success();
        assert_eq!(fixture.vm(WORKER), old);
        assert_eq!(fixture.vm("demo-workers-3").config["bios"], "ovmf");
        assert!(fixture.plan()["deferred"].to_string().contains("proxmox.secure-boot"));
    });
}

#[test]
fn a_clone_keeps_what_its_template_has_and_sheds_what_would_harm_a_node() {
    let kept = [
        ("bios", "ovmf"),
        ("machine", "q35"),
        ("cpu", "host,flags=+aes"),
        ("scsihw", "virtio-scsi-pci"),
        ("agent", "1,fstrim_cloned_disks=1"),
        ("numa", "1"),
        ("vga", "serial0"),
        ("rng0", "source=/dev/urandom"),
        ("watchdog", "i6300esb"),
        ("startup", "order=3"),
        ("cpulimit", "2"),
        ("tags", "golden"),
    ];
    let shed = [
        ("balloon", "1024"),
        ("vcpus", "1"),
        ("numa0", "cpus=0,memory=2048"),
        ("localtime", "1"),
        ("startdate", "2006-06-17"),
        ("acpi", "0"),
        ("reboot", "0"),
        ("cipassword", "**********"),
    ];
    on_each_version(|fixture, _| {
        let site = &fixture.site;
        kept.iter().chain(&shed).for_each(|(key, value)| site.edit_vm(9001, key, Some(value)));
        site.edit_vm(9001, "hotplug", Some("disk,memory,network"));
        site.edit_vm(
            9001,
            "net0",
            Some("virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1,rate=50,trunks=7"),
        );
        site.edit_vm(9001, "scsi1", site.vm(9001).unwrap().get("ide2"));
        site.edit_vm(9001, "ide2", None);
        // These clones get to their host by a live migration, without their NICs.
        site.add_storage("tank", "zfspool", false, &["images"]);
        site.remove_storage("pve1", "tank");
        ["ceph", "local-lvm"].iter().for_each(|name| site.remove_storage("pve3", name));
        fixture.edit("size: 1,", "size: 1, hosts: [pve1],");
        fixture.set_on_workers("hosts: [pve3]\n    storage: tank");
        fixture.run().success();
        fixture.assert_settled();
        for vm in site.vms() {
            kept.iter().for_each(|(key, value)| assert_eq!(vm.get(key), Some(*value), "{key}"));
            shed.iter().for_each(|(key, _)| assert_eq!(vm.get(key), None, "{key}"));
            assert_has(&vm.config["net0"], &["firewall=1", "rate=50", "bridge=vmbr0"]);
            assert!(!vm.config["net0"].contains("trunks"));
            assert_eq!(vm.config["hotplug"], "disk,network");
            assert!(vm.config["scsi1"].contains("cloudinit") && vm.get("ide2").is_none());
        }
    });
}

#[test]
fn options_that_cannot_work_are_refused() {
    for (options, words) in [
        ("bios: seabios, secure-boot: true", "Secure Boot needs `bios: ovmf`"),
        ("machine: q36", "is no machine type"),
        ("cpu-flags: [aes]", "write `+aes` or `-aes`"),
        ("balloon: 1TiB", "the balloon's minimum"),
        ("console-password-secret: hunter2", "a name under `secrets`"),
        ("vendor-snippet: 'local:snippets/none.yaml'", "lacks the snippet"),
        ("pci: [{ mapping: '0000:01:00.0' }]", "the name of a mapping"),
        ("pci: [{ mapping: gpus }]", "there is no PCI mapping `gpus`"),
        ("pci: [{ mapping: gpu, pcie: true }]", "needs the q35 chipset"),
    ] {
        let fixture = Fixture::new();
        fixture.set_on_workers(&format!("proxmox: {{ {options} }}"));
        fixture.assert_refused(&[words]);
    }
}

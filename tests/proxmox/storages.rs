//! Clones that must change host and kind of storage.

use crate::fixture::{Fixture, WORKER, on_each_version};

/// The template is on `source` of pve1, and the machines go to `target` of pve2. Each is of the kind
/// that it is given, and neither host has another storage for disks.
fn apart(fixture: &Fixture, source: &str, target: &str) {
    for (name, kind, elsewhere) in [("source", source, "pve2"), ("target", target, "pve1")] {
        fixture.site.add_storage(name, kind, false, &["images"]);
        fixture.site.remove_storage(elsewhere, name);
    }
    for host in ["pve1", "pve2"] {
        ["local-lvm", "ceph"].iter().for_each(|name| fixture.site.remove_storage(host, name));
    }
    fixture.site.add_template(8000, "pve1", "mine", "source");
    fixture.edit("debian-12", "mine");
    fixture.edit("local-lvm", "target");
    fixture.edit("size: 2", "size: 1");
    fixture.set_default("hosts: [pve2]");
    fixture.grant(&[]);
}

/// Returns the calls that took the worker there.
#[track_caller]
fn assert_arrives(fixture: &Fixture) -> Vec<String> {
    fixture.run().success();
    let vm = fixture.vm(WORKER);
    assert_eq!((&*vm.host, vm.running, vm.paused, vm.boots), ("pve2", true, false, 1));
    let mut volumes = fixture.site.volumes();
    volumes.retain(|volume| volume.owner == Some(vm.vmid));
    assert!(volumes.iter().all(|volume| volume.storage() == "target"), "{volumes:?}");
    assert_eq!(volumes.iter().filter(|volume| volume.id.contains("cloudinit")).count(), 1);
    let plan = fixture.plan();
    assert!(plan["changes"][0].is_null() && plan["deferred"][0].is_null(), "{plan}");
    let mut calls = fixture.calls(vm.vmid);
    calls.retain(|call| !["config", "resize"].contains(&call.as_str()));
    calls
}

#[test]
fn a_clone_gets_from_any_kind_of_local_storage_to_any_other() {
    const KINDS: [&str; 3] = ["dir", "lvmthin", "zfspool"];
    for (source, target) in KINDS.into_iter().flat_map(|source| KINDS.map(|to| (source, to))) {
        let fixture = Fixture::new();
        apart(&fixture, source, target);
        let expected: &[&str] = if (source == "zfspool") == (target == "zfspool") {
            &["clone", "migrate", "start"]
        } else {
            &["clone", "start", "migrate", "stop", "start"]
        };
        assert_eq!(assert_arrives(&fixture), expected, "{source} to {target}");
    }
}

#[test]
fn a_clone_that_travels_frozen_ends_up_as_one_that_did_not() {
    on_each_version(|fixture, _| {
        apart(&fixture, "lvmthin", "zfspool");
        let drive = fixture.site.vm(8000).unwrap().config["ide2"].clone();
        fixture.site.edit_vm(8000, "ide2", None);
        let inherited = [("scsi1", &*drive), ("protection", "1"), ("cpu", "host,flags=+aes")];
        inherited.iter().for_each(|(key, value)| fixture.site.edit_vm(8000, key, Some(value)));
        assert_arrives(&fixture);
        let config = fixture.vm(WORKER).config;
        assert!(config["scsi1"].contains("cloudinit") && !config.contains_key("freeze"));
        assert_eq!((&*config["cpu"], &*config["cores"]), ("host,flags=+aes", "2"));
        fixture.destroy().success();
        assert_eq!(fixture.volumes(), [""; 0]);
    });
}

#[test]
fn a_storage_in_between_spares_the_live_migration_if_the_token_may_use_it() {
    let moved = ["clone", "migrate", "move_disk", "start"];
    for (kind, shared) in [("rbd", true), ("dir", false)] {
        let fixture = Fixture::new();
        apart(&fixture, "lvmthin", "zfspool");
        fixture.site.add_storage("between", kind, shared, &["images"]);
        assert_eq!(assert_arrives(&fixture), moved, "{kind}");
    }
    let fixture = Fixture::new();
    apart(&fixture, "lvmthin", "zfspool");
    fixture.site.add_storage("between", "rbd", true, &["images"]);
    fixture.grant(&[("/storage/between", &["Datastore.Audit"])]);
    assert_eq!(assert_arrives(&fixture), ["clone", "start", "migrate", "stop", "start"]);
}

#[test]
fn a_tpm_rules_out_the_live_migration_and_the_plan_says_so() {
    let fixture = Fixture::new();
    apart(&fixture, "lvmthin", "zfspool");
    fixture.site.edit_vm(8000, "tpmstate0", Some("source:base-8000-disk-1,version=v2.0"));
    fixture.assert_refused(&[
        "only a live migration leads from `source` to `target`, and its tpmstate0 rules that out",
        "give each host a template of this name",
    ]);
}

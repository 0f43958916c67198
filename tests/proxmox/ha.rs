//! Machines under Proxmox's high availability, whoever put them there.

use poolwright_sim::{Faults, HaList, Pve};

use crate::fixture::{Fixture, WORKER, on_each_version};

/// Three control planes and two workers on shared storage. The workers may not use `pve1`.
fn highly_available(fixture: &Fixture) {
    fixture.edit("local-lvm", "ceph");
    fixture
        .edit("size: 1, addresses: 192.168.0.10", "size: 3, addresses: 192.168.0.10-192.168.0.15");
    fixture.edit("pools:", "endpoint: { vip: 192.168.0.9 }\npools:");
    fixture.set_default("proxmox: { ha: true }");
    fixture.set_on_workers("hosts: [pve2, pve3]");
}

/// Each rule or group, as its hosts or `apart`, and the names of its VMs.
fn rules(fixture: &Fixture) -> Vec<String> {
    let [resources, groups, rules] = [HaList::Resources, HaList::Groups, HaList::Rules]
        .map(|list| fixture.site.ha_entries(list));
    let described = groups.iter().chain(&rules).map(|rule| {
        let members = resources.iter().filter(|resource| match rule.get("resources") {
            Some(listed) => listed.split(',').any(|sid| sid == resource["sid"]),
            None => resource.get("group") == rule.get("group"),
        });
        let vms = members.map(|resource| fixture.site.vm(resource["sid"][3..].parse().unwrap()));
        let mut names = Vec::from_iter(vms.map(|vm| vm.unwrap().name().replace("demo-", "")));
        names.sort();
        format!("{}: {}", rule.get("nodes").map_or("apart", String::as_str), names.join(" "))
    });
    described.collect()
}

fn resource_count(fixture: &Fixture) -> usize {
    fixture.site.ha_entries(HaList::Resources).len()
}

#[test]
fn resources_and_rules_follow_the_file_and_go_with_the_cluster() {
    on_each_version(|fixture, pve| {
        highly_available(&fixture);
        let warnings = fixture.plan()["warnings"].to_string();
        assert_eq!(warnings.contains("two control planes on one host"), pve == Pve::Eight);
        let expected = |workers: &str| {
            let apart = (pve == Pve::Nine).then_some("apart: control-1 control-2 control-3");
            Vec::from_iter(apart.into_iter().chain([workers]).map(str::to_owned))
        };
        fixture.run().success();
        fixture.assert_settled();
        assert_eq!(resource_count(&fixture), 5);
        assert_eq!(rules(&fixture), expected("pve2,pve3: workers-1 workers-2"));
        assert!(fixture.site.vms().iter().all(|vm| vm.running && vm.boots == 1));

        fixture.edit("size: 2", "size: 1");
        fixture.run().success();
        assert_eq!(rules(&fixture), expected("pve2,pve3: workers-1"));

        for (from, to, resources) in [("ha: true", "ha: false", 0), ("ha: false", "ha: true", 4)] {
            fixture.edit(from, to);
            fixture.run().success();
            fixture.assert_settled();
            assert_eq!(resource_count(&fixture), resources);
            assert_eq!(rules(&fixture).is_empty(), resources == 0);
        }
        assert!(fixture.site.vms().iter().all(|vm| vm.running && vm.boots == 1));
        fixture.destroy().success();
        assert_eq!((fixture.ids(), resource_count(&fixture), rules(&fixture)), (vec![], 0, vec![]));
    });
}

#[test]
fn a_machine_that_failed_over_is_followed() {
    on_each_version(|fixture, _| {
        highly_available(&fixture);
        fixture.run().success();
        let old = fixture.vm(WORKER);
        fixture.site.switch_off(&old.host);
        let moved = fixture.vm(WORKER);
        assert!(moved.running && ![&*old.host, "pve1"].contains(&&*moved.host), "{moved:?}");
        fixture.site.switch_on(&old.host);
        fixture.run().success();
        fixture.assert_settled();
        assert_eq!(fixture.vm(WORKER).serial, old.serial);
    });
}

#[test]
fn a_machine_that_someone_else_put_there_is_rebooted_and_deleted_by_requests() {
    on_each_version(|fixture, _| {
        fixture.grant(&[]);
        fixture.run().success();
        fixture.ids().into_iter().for_each(|vmid| fixture.site.make_highly_available(vmid));
        fixture.assert_settled();
        // The request's task ends before the work begins.
        fixture.site.set_faults(Faults { task_ms: 40, ..Faults::default() });
        fixture.set_on_workers("cores: 6");
        fixture.run().success();
        let vm = fixture.vm(WORKER);
        assert_eq!((vm.running, vm.boots, vm.get("cores")), (true, 2, Some("6")));
        assert!(fixture.site.ha_entries(HaList::Resources).iter().all(|r| r["state"] == "started"));
        fixture.destroy().success();
        assert_eq!((fixture.ids(), resource_count(&fixture)), (vec![], 0));
    });
}

#[test]
fn local_disks_get_a_warning() {
    on_each_version(|fixture, _| {
        fixture.set_on_workers("proxmox: { ha: true }");
        let warnings = fixture.warnings();
        assert!(
            warnings.concat().contains("disks on the local storage `local-lvm`"),
            "{warnings:?}"
        );
    });
}

#[test]
fn a_machine_that_it_has_given_up_names_the_way_out_and_can_be_deleted() {
    on_each_version(|fixture, _| {
        fixture.set_on_workers("proxmox: { ha: true }");
        fixture.run().success();
        fixture.site.fail_ha_resource(fixture.vm(WORKER).vmid);
        fixture.run().refused(&["--state disabled"]);
        fixture.destroy().success();
        assert_eq!((fixture.ids(), resource_count(&fixture)), (vec![], 0));
    });
}

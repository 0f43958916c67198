//! Machines with names of the user's choosing, and a login that the image cannot make.

use std::collections::BTreeSet;

use crate::fixture::{CLUSTER, Fixture, WORKER, on_each_version};

fn names(fixture: &Fixture) -> Vec<String> {
    let mut names = Vec::from_iter(fixture.site.vms().iter().map(|vm| vm.name().to_owned()));
    names.sort();
    names
}

#[test]
fn new_machines_follow_the_pattern_and_old_ones_keep_their_names() {
    on_each_version(|fixture, _| {
        fixture.edit("size: 1,", "size: 1, machine-name: [zeus],");
        fixture.run().success();
        fixture.set_on_workers("machine-name: 'node-{n:02}'");
        fixture.edit("size: 2", "size: 3");
        assert!(fixture.warnings().concat().contains("2 machines with an earlier name"));
        fixture.run().success();
        fixture.assert_settled();
        assert_eq!(names(&fixture), [WORKER, "demo-workers-2", "node-03", "zeus"]);
        assert!(fixture.site.vms().iter().all(|vm| vm.boots == 1));
    });
}

#[test]
fn two_clusters_may_use_the_same_names() {
    on_each_version(|fixture, _| {
        let named = CLUSTER.replace("defaults:\n", "defaults:\n  machine-name: '{pool}-{n}'\n");
        let other = named.replace("name: demo", "name: other").replace("192.168.0.", "192.168.1.");
        for file in [&named, &other] {
            fixture.project.write("cluster.yaml", file);
            fixture.run().success();
        }
        let nics = fixture.site.vms().into_iter().map(|vm| vm.config["net0"].clone());
        assert_eq!(BTreeSet::from_iter(nics).len(), 6);
        fixture.project.engine("destroy --cluster other --site site.yaml --yes").success();
        fixture.project.write("cluster.yaml", named);
        fixture.assert_settled();
        assert_eq!(names(&fixture), ["control-1", "workers-1", "workers-2"]);
    });
}

#[test]
fn names_that_clash_or_are_no_host_names_are_refused() {
    for (name, words) in [
        ("node", "would be called `node`, as machine 1"),
        ("'demo-control-{n}'", "would be called `demo-control-1`"),
        ("[one]", "machine-name"),
        ("'Node_{n}'", "is no host name"),
        ("'node-{index}'", "index"),
    ] {
        let fixture = Fixture::new();
        fixture.set_on_workers(&format!("machine-name: {name}"));
        fixture.assert_refused(&[words]);
    }
}

#[test]
fn a_login_that_the_image_has_as_a_group_is_refused() {
    on_each_version(|fixture, _| {
        fixture.edit("pools:", "ssh: { user: admin }\npools:");
        fixture.plan();
        fixture.edit("debian-12", "ubuntu-24.04");
        fixture.assert_refused(&["Ubuntu has a group or an account called `admin`"]);
    });
}

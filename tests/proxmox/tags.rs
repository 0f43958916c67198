//! Tags that the datacenter has registered, and so keeps to its administrators.

use crate::fixture::{Fixture, WORKER, on_each_version};

const REFUSAL: [&str; 2] = ["the datacenter restricts the tag `prod`", "lacks Sys.Modify on /"];

#[test]
fn a_registered_tag_is_refused_for_new_and_old_machines_of_a_token_that_may_not_set_it() {
    on_each_version(|fixture, _| {
        fixture.site.register_tag("prod");
        fixture.grant(&[("/", &["Sys.Audit"])]);
        fixture.set_default("tags: [k8s, Prod]");
        fixture.assert_refused(&REFUSAL);
        fixture.edit("k8s, Prod", "k8s");
        assert_eq!(fixture.warnings(), [""; 0]);
        fixture.run().success();
        fixture.edit("[k8s]", "[k8s, prod]");
        fixture.assert_refused(&REFUSAL);

        fixture.grant(&[("/", &["Sys.Modify"])]);
        fixture.run().success();
        assert_eq!(fixture.vm(WORKER).config["tags"], "k8s;prod");
    });
}

#[test]
fn a_token_that_cannot_read_the_rules_learns_them_from_the_guests_that_it_sees() {
    let fixture = Fixture::new();
    fixture.site.register_tag("prod");
    fixture.grant(&[]);
    fixture.set_default("tags: [k8s, prod]");
    fixture.site.add_vm(500, "pve1", &[("name", "database"), ("tags", "prod")]);
    fixture.assert_refused(&REFUSAL);
}

#[test]
fn where_nothing_tells_the_plan_says_so_and_the_machines_are_built_without_the_tag() {
    let fixture = Fixture::new();
    fixture.site.register_tag("prod");
    fixture.grant(&[]);
    fixture.set_default("tags: [k8s, prod]");
    assert!(fixture.warnings()[0].contains("tags [k8s, prod] that the datacenter restricts"));
    let ran = fixture.run().success();
    assert!(ran.stderr.contains(REFUSAL[0]), "{ran}");
    let vm = fixture.vm(WORKER);
    assert_eq!((vm.running, &*vm.config["tags"]), (true, "k8s"));
}

#[test]
fn a_registered_tag_from_the_template_or_an_administrator_stays() {
    let fixture = Fixture::new();
    ["prod", "golden"].iter().for_each(|tag| fixture.site.register_tag(tag));
    fixture.grant(&[]);
    fixture.site.edit_vm(9001, "tags", Some("golden;template"));
    fixture.set_default("tags: [k8s]");
    assert!(!fixture.run().success().stderr.contains("restricts the tag"));
    let vm = fixture.vm(WORKER);
    assert_eq!(vm.config["tags"], "golden;k8s;template");

    fixture.site.edit_vm(vm.vmid, "tags", Some("golden;k8s;prod"));
    fixture.assert_settled();
    fixture.edit("[k8s]", "[]");
    fixture.run().success();
    assert_eq!(fixture.vm(WORKER).config["tags"], "golden;prod");
}

#[test]
fn tags_that_others_add_stay_and_the_files_own_come_and_go() {
    crate::fixture::on_each_version(|fixture, _| {
        fixture.set_on_workers("tags: [blue]");
        fixture.run().success();
        fixture.site.edit_vm(fixture.vm(WORKER).vmid, "tags", Some("backup;blue"));
        fixture.assert_settled();
        fixture.edit("[blue]", "[green]");
        fixture.run().success();
        assert_eq!(fixture.vm(WORKER).config["tags"], "backup;green");
    });
}

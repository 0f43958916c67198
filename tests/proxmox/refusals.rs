//! What planning names before anything is changed.

use poolwright_sim::{POOL_SCOPED, Pve};

use crate::fixture::{Fixture, WORKER, on_each_version};

fn in_pool(fixture: &Fixture) {
    fixture.site.add_pool("k8s");
    fixture.site.set_privileges(&POOL_SCOPED);
    fixture.set_default("proxmox: { resource-pool: k8s }");
    fixture.set_default("hosts: [pve1]");
}

#[test]
fn a_token_that_is_limited_to_a_pool_builds_and_destroys_around_hidden_vms() {
    on_each_version(|fixture, _| {
        in_pool(&fixture);
        fixture.site.add_vm(101, "pve1", &[("name", "hidden")]);
        fixture.set_on_workers("proxmox: { first-vmid: 101 }");
        fixture.assert_refused(&["pinned VMID 101 of demo-workers-1 is taken"]);
        fixture.edit("    proxmox: { first-vmid: 101 }\n", "");
        fixture.run().success();
        assert_eq!(fixture.ids(), [100, 101, 102, 103]);
        fixture.assert_settled();
        fixture.destroy().success();
        assert_eq!(fixture.ids(), [101]);
        assert!(fixture.site.requests().iter().all(|call| !call.mutating || call.status == 200));
    });
}

#[test]
fn each_missing_privilege_is_named_with_its_path_for_this_plan_and_version() {
    on_each_version(|fixture, pve| {
        in_pool(&fixture);
        let mut acl = POOL_SCOPED;
        acl[1].1 = &["VM.Audit"];
        acl[2].1 = &["Datastore.Audit"];
        acl[3].1 = &["SDN.Audit"];
        fixture.site.set_privileges(&acl);
        fixture.edit("    addresses: 192.168.0.20-192.168.0.200\n", "    hosts: [pve2]\n");
        let agent = if pve == Pve::Eight { "VM.Monitor" } else { "VM.GuestAgent.Audit" };
        let ran = fixture.assert_refused(&[
            &format!("lacks {agent}, VM.Migrate on /pool/k8s")
                .replace("VM.Monitor, VM.Migrate", "VM.Migrate, VM.Monitor"),
            "lacks VM.Clone on /vms/9001",
            "lacks Datastore.AllocateSpace on /storage/local-lvm",
            "lacks SDN.Use on /sdn/zones/localnetwork/vmbr0",
        ]);
        assert_eq!(ran.stderr.matches(" lacks ").count(), 4, "{ran}");
    });
}

#[test]
fn what_a_token_cannot_see_is_not_just_called_missing() {
    let fixture = Fixture::new();
    in_pool(&fixture);
    fixture.site.set_privileges(&POOL_SCOPED[..1]);
    fixture.assert_refused(&[
        "no template `debian-12`",
        "VM.Audit",
        "SDN.Use",
        "Sys.Audit on /nodes/pve1",
    ]);
}

#[test]
fn a_missing_template_storage_or_bridge_is_named_with_a_suggestion() {
    let fixture = Fixture::new();
    fixture.edit("debian-12", "debian12");
    fixture.edit("local-lvm", "locl-lvm");
    fixture.edit("vmbr0", "vmbr1");
    fixture.set_on_workers("data-disks: [{ slot: 1, size: 1GiB, storage: local }]");
    fixture.assert_refused(&[
        "cluster.yaml",
        "did you mean `debian-12`?",
        "did you mean `local-lvm`?",
        "did you mean `vmbr0`?",
        "storage `local` does not take the content type `images`",
    ]);
}

#[test]
fn a_pinned_id_that_is_taken_is_refused_and_one_that_is_being_replaced_is_not() {
    let fixture = Fixture::new();
    fixture.site.add_vm(701, "pve2", &[("name", "database")]);
    fixture.set_on_workers("proxmox: { first-vmid: 700 }");
    fixture.assert_refused(&["701 of demo-workers-2 is taken by `database` on pve2"]);

    fixture.site.delete_vm(701);
    fixture.run().success();
    let old = fixture.vm(WORKER);
    fixture
        .project
        .engine(&format!("replace {WORKER} --site site.yaml --skip-bootstrap --yes"))
        .success();
    let new = fixture.vm(WORKER);
    assert_eq!((new.vmid, new.serial == old.serial), (700, false));
}

//! Following a plan's advice on privileges, and getting by with those that built the cluster.

use std::collections::{BTreeMap, BTreeSet};

use crate::fixture::{Fixture, ROLE, on_each_version};
use crate::images::image;

/// Does as `pveum` would with the commands in `text`: a path gets exactly its roles' privileges.
fn grants_in(text: &str) -> BTreeMap<&str, Vec<&str>> {
    let (mut roles, mut grants) = (BTreeMap::new(), BTreeMap::new());
    for command in text.split("pveum ").skip(1) {
        match command.split_whitespace().collect::<Vec<_>>()[..] {
            ["role", "add", name, "--privs", privileges, ..] => {
                roles.insert(name, privileges);
            }
            ["acl", "modify", path, "--roles", names, ..] => {
                let names = names.trim_matches('\'').split(',');
                grants.insert(path, names.flat_map(|name| roles[name].split(',')).collect());
            }
            _ => panic!("unexpected: pveum {command}"),
        }
    }
    grants
}

fn set<'a>(privileges: &[&'a str]) -> BTreeSet<&'a str> {
    privileges.iter().copied().collect()
}

#[test]
fn a_hint_keeps_what_its_path_inherits_and_the_token_that_built_can_destroy() {
    let fixture = Fixture::new();
    fixture.grant(&[]);
    fixture.site.add_storage("files", "dir", false, &["images", "import"]);
    let image = image(&fixture, "cloud.img", "a disk").replace(" }", ", storage: files }");
    fixture.edit("{ template: debian-12 }", &image);
    fixture.edit("local-lvm", "files");
    fixture.set_default("hosts: [pve1]");
    let ran = fixture.assert_refused(&["lacks Datastore.AllocateTemplate on /storage/files"]);
    let granted = &grants_in(&ran.stderr)["/storage/files"];
    assert_eq!(set(granted), set(&[ROLE, &["Datastore.AllocateTemplate"]].concat()));
    fixture.grant(&[("/storage/files", granted)]);
    fixture.run().success();

    let file = fixture.volumes().into_iter().find(|id| id.contains(":import/")).unwrap();
    let warning = format!(
        "`{file}` stays, for want of Datastore.Allocate on /storage/files; to delete it, run \
         `pvesm free {file}` on pve1"
    );
    fixture.edit(&image, "{ template: debian-12 }");
    fixture.assert_settled();
    assert_eq!(fixture.warnings(), [&*warning]);

    let ran = fixture.destroy().success();
    assert!(ran.to_string().contains(&warning), "{ran}");
    assert_eq!((fixture.ids(), fixture.volumes()), (vec![], vec![file]));
}

#[test]
fn hints_for_a_path_and_one_below_it_work_together() {
    let fixture = Fixture::new();
    let mut on_vms = ROLE.to_vec();
    on_vms.retain(|privilege| !["VM.Clone", "VM.Migrate"].contains(privilege));
    fixture.grant(&[("/vms", &on_vms)]);
    let ran = fixture.assert_refused(&["VM.Migrate on /vms", "VM.Clone on /vms/9001"]);
    let grants = grants_in(&ran.stderr);
    assert_eq!(set(&grants["/vms/9001"]), set(ROLE));
    fixture.grant(&Vec::from_iter(grants.iter().map(|(path, held)| (*path, &held[..]))));
    fixture.run().success();
}

#[test]
fn the_commands_of_init_keep_what_the_token_inherits() {
    let fixture = Fixture::new();
    fixture.site.set_privileges(&[("/", &["Datastore.Allocate", "Sys.Audit"])]);
    let (site, grants) = (fixture.site.site(), Default::default());
    let proxmox =
        poolwright_proxmox::Proxmox::new(&site, &grants, fixture.site.artefacts()).unwrap();
    let commands = fixture.site.runtime.block_on(proxmox.commands_for_missing_privileges());
    let commands = commands.unwrap().join("\n");
    let grants = grants_in(&commands);
    assert_eq!(Vec::from_iter(grants.keys().copied()), ["/sdn/zones", "/storage", "/vms"]);
    assert!(grants.values().all(|held| held.contains(&"Datastore.Allocate")), "{commands}");
}

#[test]
fn a_resource_pool_that_the_token_may_no_longer_delete_stays() {
    let fixture = Fixture::new();
    fixture.set_default("proxmox: { resource-pool: k8s }");
    fixture.run().success();
    fixture.grant(&[("/pool", &["Pool.Audit"])]);
    let ran = fixture.destroy().success();
    assert!(ran.to_string().contains("pool `k8s` stays, for want of Pool.Allocate"), "{ran}");
    assert_eq!(fixture.ids(), [0; 0]);
}

#[test]
fn the_hints_for_devices_and_high_availability_are_enough() {
    on_each_version(|fixture, _| {
        fixture.grant(&[]);
        fixture.set_on_workers("hosts: [pve2]\n    proxmox: { ha: true, pci: [{ mapping: gpu }] }");
        let first = fixture.assert_refused(&["Mapping.Use on /mapping/pci/gpu"]);
        let mut granted = grants_in(&first.stderr);
        let grant = |granted: &BTreeMap<&str, Vec<&str>>| {
            fixture.grant(&Vec::from_iter(granted.iter().map(|(path, list)| (*path, &list[..]))));
        };
        grant(&granted);
        let second = fixture.assert_refused(&["Sys.Console", "--propagate 0"]);
        granted.extend(grants_in(&second.stderr));
        assert_eq!(set(&granted["/"]), set(&["Sys.Audit", "Sys.Console"]));
        grant(&granted);
        fixture.run().success();
        fixture.assert_settled();
        fixture.destroy().success();
    });
}

//! Moving a machine that has been set up: what the survey foresees is what the site then does.

use std::path::Path;

use poolwright_document::{Context, Document};
use poolwright_model::Result;
use poolwright_model::grants::Grants;
use poolwright_model::plan::Impact;
use poolwright_model::provider::{Mobility, Provider, Work};
use poolwright_proxmox::ProxmoxHardware;
use poolwright_sim::{Effect, Faults, Injection, Sim};

use crate::interruptions::kill;
use crate::rig::{Rig, Subject};

const ID: u32 = 100;
/// The machine names no storage, and so has its template's: `local-lvm` on pve1, `zfs` on pve2.
const UNLIKE: &str = "unlike";
const CLUSTER: &str = "
name: demo
flavour: { use: kubeadm, version: v1.34.3 }
networks:
  lan: { cidr: 192.168.0.0/24, gateway: 192.168.0.1, bridge: vmbr0 }
defaults: { image: { template: debian-12 } }
pools:
  control: { role: control-plane, size: 1, addresses: 192.168.0.10 }
  workers: { size: 1, addresses: 192.168.0.101 }
";

/// A running machine on pve1, with two disks and a cloud-init drive on `storage`.
async fn built_on(storage: &str) -> (Rig, Subject) {
    let mut rig = Rig::start().await;
    rig.sim.add_storage("zfs", "zfspool", false, &["images"]);
    let subject = Subject::new(1, "pve1", |hardware| {
        hardware.root.storage = Some(storage.to_owned()).filter(|name| name != UNLIKE);
        hardware.data_disks[0].storage = None;
    });
    if storage == UNLIKE {
        let context = Context { base: Path::new("."), trusted: true, grants: &Grants::default() };
        let document = Document::parse("test", CLUSTER).unwrap();
        rig.cluster = poolwright_document::cluster(&document, &context).cluster;
        rig.sim.add_template(8001, "pve2", "debian-12", "zfs");
        rig.sim.add_template(8000, "pve1", "debian-12", "local-lvm");
        rig.sim.delete_vm(9001);
        rig.sim.remove_storage("pve2", "local-lvm");
        rig.sim.remove_storage("pve2", "ceph");
    }
    rig.create(&subject).await.unwrap();
    rig.sim.clear_requests();
    (rig, subject)
}

async fn mobility(rig: &Rig, subject: &Subject) -> Mobility {
    rig.survey(subject).await.mobility(&subject.record(), "pve2")
}

async fn migrate(rig: &Rig, subject: &Subject) -> Result<()> {
    rig.survey(subject).await;
    rig.proxmox.migrate(&rig.job(subject), "pve2").await
}

async fn assert_arrived(rig: &Rig, subject: &Subject, storage: &str, case: &str) {
    let vm = rig.sim.vm(ID).unwrap();
    assert_eq!((&*vm.host, vm.hung, vm.get("lock")), ("pve2", false, None), "{case}");
    let volumes = rig.sim.volumes();
    assert_eq!(volumes.len(), 3, "{case}: root, data and cloud-init");
    for volume in volumes {
        assert!(volume.storage() == storage && volume.host.as_deref() != Some("pve1"), "{case}");
        assert!(vm.config.values().any(|drive| drive.starts_with(&volume.id)), "{case}");
    }
    assert_eq!(rig.differences(subject).await, [], "{case}");
}

#[tokio::test]
async fn a_running_machine_moves_with_its_disks_and_never_stops() {
    for (from, to) in
        [("ceph", "ceph"), ("local-lvm", "local-lvm"), ("zfs", "zfs"), (UNLIKE, "zfs")]
    {
        let (rig, subject) = built_on(from).await;
        assert_eq!(mobility(&rig, &subject).await, Mobility::Live, "{from}");
        migrate(&rig, &subject).await.unwrap();
        migrate(&rig, &subject).await.unwrap();
        assert_arrived(&rig, &subject, to, from).await;
        let vm = rig.sim.vm(ID).unwrap();
        assert_eq!((vm.running, vm.boots, rig.count("/migrate")), (true, 1, 1), "{from}");
        assert_eq!(subject.record().footprint.host, "pve2");
    }
}

/// The storage, what is done to the site, and words of the reason.
type Case = (&'static str, fn(&Sim), &'static str);

#[tokio::test]
async fn what_cannot_move_while_it_runs_moves_while_it_is_off() {
    let cases: [Case; 4] = [
        ("local-lvm", |sim| sim.edit_vm(ID, "hostpci0", Some("mapping=gpu")), "its hostpci0"),
        ("ceph", |sim| sim.edit_vm(ID, "usb0", Some("mapping=stick")), "its usb0"),
        ("zfs", |sim| sim.edit_vm(ID, "parent", Some("before")), "snapshots"),
        ("zfs", |sim| sim.replicate_vm(ID, "pve3"), "replicated, and not to `pve2`"),
    ];
    for (storage, change, words) in cases {
        let (rig, subject) = built_on(storage).await;
        change(&rig.sim);
        let found = mobility(&rig, &subject).await;
        assert!(matches!(&found, Mobility::WhileOff(why) if why.contains(words)), "{found:?}");
        assert!(migrate(&rig, &subject).await.unwrap_err().message.contains(words));
        assert_eq!(rig.sim.mutations(), []);

        rig.proxmox.stop(&rig.job(&subject)).await.unwrap();
        migrate(&rig, &subject).await.unwrap();
        rig.proxmox.start(&rig.job(&subject)).await.unwrap();
        assert_arrived(&rig, &subject, storage, words).await;
    }
}

#[tokio::test]
async fn a_guest_with_its_hosts_processor_moves_live_only_to_the_same_one() {
    let rig = Rig::start().await;
    let subject = Subject::new(1, "pve1", |h| h.edit_proxmox(|o| o.cpu_type = "host".into()));
    rig.create(&subject).await.unwrap();
    assert_eq!(mobility(&rig, &subject).await, Mobility::Live);
    rig.sim.set_processor("pve2", "Another CPU");
    let found = mobility(&rig, &subject).await;
    assert!(matches!(&found, Mobility::WhileOff(why) if why.contains("processor")), "{found:?}");
}

#[tokio::test]
async fn what_cannot_move_at_all_says_why_and_is_left_alone() {
    let cases: [Case; 12] = [
        ("ceph", |sim| sim.set_online("pve2", false), "offline"),
        ("ceph", |sim| sim.remove_bridge("pve2", "vmbr0"), "no bridge `vmbr0`"),
        ("ceph", |sim| sim.remove_storage("pve2", "ceph"), "no active storage `ceph`"),
        ("zfs", |sim| sim.remove_storage("pve2", "zfs"), "no active storage `zfs`"),
        ("ceph", |sim| sim.edit_vm(ID, "hostpci0", Some("0000:01:00")), "a device of `pve1`"),
        ("ceph", |sim| sim.edit_vm(ID, "scsi5", Some("/dev/sdb")), "a device of `pve1`"),
        (
            "ceph",
            |sim| {
                sim.edit_vm(ID, "hostpci0", Some("mapping=gpu"));
                sim.map_devices("pve2", "gpu", 0);
            },
            "has no entry for `pve2`",
        ),
        (
            "ceph",
            |sim| sim.edit_vm(ID, "ide0", Some("local:iso/tools.iso,media=cdrom")),
            "`qm set 100 --ide0 none,media=cdrom` ejects",
        ),
        ("local-lvm", |sim| sim.edit_vm(ID, "parent", Some("before")), "snapshots cannot leave"),
        (UNLIKE, |sim| sim.stop_vm(ID), "unless it runs"),
        (UNLIKE, |sim| sim.make_highly_available(ID), "high availability cannot take its disks"),
        (
            "ceph",
            |sim| {
                sim.edit_vm(ID, "searchdomain", None);
                sim.set_dns("pve2", Some("other.test"), &["192.0.2.53"]);
            },
            "change its SSH host key",
        ),
    ];
    for (storage, change, words) in cases {
        let (rig, subject) = built_on(storage).await;
        change(&rig.sim);
        let found = mobility(&rig, &subject).await;
        assert!(matches!(&found, Mobility::None(why) if why.contains(words)), "{words}: {found:?}");
        migrate(&rig, &subject).await.unwrap_err();
        assert_eq!(rig.sim.mutations(), [], "{words}");
    }
}

#[tokio::test]
async fn a_move_that_high_availability_makes_is_waited_for() {
    let (rig, subject) = built_on("ceph").await;
    rig.sim.make_highly_available(ID);
    rig.sim.set_faults(Faults { task_ms: 20, migrate_ms: 40, ..Faults::default() });
    migrate(&rig, &subject).await.unwrap();
    assert_arrived(&rig, &subject, "ceph", "").await;
}

#[tokio::test]
async fn a_vm_that_is_no_longer_ours_is_not_moved() {
    let (rig, subject) = built_on("ceph").await;
    assert_eq!(mobility(&rig, &subject).await, Mobility::Live);
    rig.sim.delete_vm(ID);
    rig.sim.add_vm(ID, "pve1", &[("name", &subject.machine.name)]);
    let failure = rig.proxmox.migrate(&rig.job(&subject), "pve2").await.unwrap_err();
    assert!(failure.message.contains("no longer exists"), "{failure}");
    assert_eq!(rig.sim.mutations(), []);
}

#[tokio::test]
async fn a_plan_names_the_privileges_that_the_move_lacks_and_they_are_enough() {
    let (rig, subject) = built_on(UNLIKE).await;
    let mut held = vec!["Datastore.Audit", "SDN.Use", "Sys.Audit", "VM.Audit"];
    rig.sim.set_privileges(&[("/", &held)]);
    let work = Work { migrate: vec![(&subject.machine, "pve2")], ..Work::default() };
    let problems = rig.survey(&subject).await.preflight(&work);
    let lacking = problems.iter().map(|problem| problem.message.split_once(" lacks ").unwrap().1);
    let lacking: Vec<&str> = lacking.collect();
    let on_vm = "VM.Config.CDROM, VM.Config.Cloudinit, VM.Config.Disk, VM.Migrate on /vms";
    assert_eq!(lacking, ["Datastore.AllocateSpace on /storage/zfs", on_vm]);

    held.extend(lacking.iter().flat_map(|line| line.split(" on ").next().unwrap().split(", ")));
    rig.sim.set_privileges(&[("/", &held)]);
    migrate(&rig, &subject).await.unwrap();
    assert_arrived(&rig, &subject, "zfs", "").await;
}

#[tokio::test]
async fn a_migration_that_fails_leaves_the_machine_whole_where_it_was() {
    let (rig, subject) = built_on(UNLIKE).await;
    let before = rig.sim.volumes();
    rig.inject("/migrate", Effect::FailTask);
    let failure = migrate(&rig, &subject).await.unwrap_err();
    assert!(failure.help.unwrap().contains("engine replace demo-workers-1"));
    assert_eq!((rig.sim.volumes(), &*rig.sim.vm(ID).unwrap().host), (before, "pve1"));
    assert!(rig.config(&subject)["ide2"].contains("cloudinit"));
}

/// The move that takes most calls: it empties the cloud-init drive, migrates, and fills the drive.
#[tokio::test]
async fn a_kill_or_a_lost_reply_at_any_call_moves_it_once() {
    use Effect::{DropReply, DropRequest, StallReply, StallRequest, Timeout596};
    let cases =
        [DropRequest, DropReply, Timeout596, StallRequest, StallReply].map(async |effect| {
            for nth in 1..=3 {
                let case = format!("{effect:?} at call {nth}");
                let (mut rig, subject) = built_on(UNLIKE).await;
                let injections = vec![Injection::once("", nth, effect)];
                let slow = Faults { migrate_ms: 80, task_ms: 3, injections, ..Faults::default() };
                rig.sim.set_faults(slow);
                if matches!(effect, StallRequest | StallReply) {
                    kill(&rig, migrate(&rig, &subject)).await;
                    rig.restart();
                    let survey = rig.survey(&subject).await;
                    let work =
                        Work { migrate: vec![(&subject.machine, "pve2")], ..Work::default() };
                    assert_eq!(survey.preflight(&work), [], "{case}");
                }
                migrate(&rig, &subject).await.expect(&case);
                assert_arrived(&rig, &subject, "zfs", &case).await;
                assert_eq!(rig.sim.vm(ID).unwrap().boots, 1, "{case}");
            }
        });
    futures::future::join_all(cases).await;
}

#[tokio::test]
async fn a_cloud_init_drive_that_a_killed_move_left_empty_is_filled_by_the_next_update() {
    let (mut rig, subject) = built_on(UNLIKE).await;
    rig.inject("/migrate", Effect::StallReply);
    kill(&rig, migrate(&rig, &subject)).await;
    rig.restart();
    assert_eq!(rig.differences(&subject).await, [("cloud-init drive".into(), Impact::Live)]);
    rig.proxmox.update(&rig.job(&subject)).await.unwrap();
    assert_arrived(&rig, &subject, "zfs", "").await;
}

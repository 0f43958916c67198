//! A kill, a lost reply or a failing journal at every point of every way to make a machine.

use poolwright_model::hardware::{Bus, ImageSource};
use poolwright_model::provider::{Provider, Sighting};
use poolwright_model::units::Size;
use poolwright_proxmox::CloneMode;
use poolwright_proxmox::ProxmoxHardware;
use poolwright_sim::{Effect, Faults, HaList, Injection, Options, Pve};

use crate::rig::{Log, Rig, Subject, artefact, upload};

#[derive(Debug, Clone, Copy)]
enum Way {
    LocalClone,
    LinkedClone,
    MigratedToAnotherBus,
    ThroughAnotherStorage,
    MigratedFrozen,
    Import,
    Iso,
    /// With Secure Boot, a TPM and a GPU, under high availability.
    Equipped,
}

const WAYS: [Way; 8] = [
    Way::LocalClone,
    Way::LinkedClone,
    Way::MigratedToAnotherBus,
    Way::ThroughAnotherStorage,
    Way::MigratedFrozen,
    Way::Import,
    Way::Iso,
    Way::Equipped,
];

async fn prepare(way: Way) -> (Rig, Subject) {
    let pve = if matches!(way, Way::LocalClone | Way::Import) { Pve::Eight } else { Pve::Nine };
    let rig = Rig::with(Options { pve, ..Options::default() }).await;
    rig.sim.edit_vm(9001, "protection", Some("1"));
    let subject = match way {
        Way::LocalClone => Subject::plain(1),
        Way::LinkedClone => Subject::new(1, "pve2", |hardware| {
            hardware.edit_proxmox(|options| options.clone = CloneMode::Linked);
            hardware.root.storage = None;
        }),
        Way::MigratedToAnotherBus => Subject::new(1, "pve2", |hardware| {
            hardware.root.bus = Bus::Virtio;
            hardware.edit_proxmox(|options| options.cloud_init_storage = Some("ceph".into()));
        }),
        Way::ThroughAnotherStorage | Way::MigratedFrozen => {
            rig.sim.add_storage("tank", "zfspool", false, &["images"]);
            rig.sim.remove_storage("pve1", "tank");
            if let Way::MigratedFrozen = way {
                ["ceph", "local-lvm"].iter().for_each(|name| rig.sim.remove_storage("pve2", name));
            }
            Subject::new(1, "pve2", |hardware| {
                hardware.root.storage = Some("tank".into());
                hardware.data_disks[0].storage = None;
            })
        }
        Way::Equipped => Subject::new(1, "pve1", |hardware| {
            let stated = serde_json::json!({
                "bios": "ovmf", "secure-boot": true, "tpm": true, "machine": "q35", "ha": true,
                "pci": [{ "mapping": "gpu", "pcie": true }],
            });
            hardware.edit_proxmox(|options| *options = serde_json::from_value(stated).unwrap());
        }),
        Way::Import => Subject::new(1, "pve1", |h| h.image.source = ImageSource::Disk(artefact())),
        Way::Iso => Subject::new(1, "pve1", |h| h.image.source = ImageSource::Iso(artefact())),
    };
    if let Way::Import | Way::Iso = way {
        let change = upload(if let Way::Iso = way { "iso" } else { "disk" }, Size::gib(20));
        rig.proxmox.change_resource(&rig.owner, &change, &Log::default()).await.unwrap();
    }
    rig.sim.clear_requests();
    (rig, subject)
}

/// Tasks that take a while, so that the next attempt finds them running.
fn slow(injections: Vec<Injection>) -> Faults {
    Faults { clone_ms: 25, task_ms: 3, injections, ..Faults::default() }
}

async fn calls_to_create(way: Way) -> usize {
    let (rig, subject) = prepare(way).await;
    rig.create(&subject).await.unwrap();
    assert_made(&rig, &subject, "undisturbed").await;
    rig.sim.mutations().len()
}

fn disks(rig: &Rig) -> usize {
    rig.sim.volumes().iter().filter(|volume| volume.content == "images").count()
}

async fn assert_made(rig: &Rig, subject: &Subject, case: &str) {
    let vms: Vec<_> = rig
        .sim
        .vms()
        .into_iter()
        .map(|vm| (vm.vmid, vm.host, vm.running, vm.paused, vm.boots))
        .collect();
    assert_eq!(vms, [(100, subject.machine.host.clone(), true, false, 1)], "{case}");
    // Root, data and cloud-init, and perhaps the EFI disk and the TPM's.
    let equipped = usize::from(subject.machine.hardware.proxmox().ha);
    assert_eq!(disks(rig), 3 + 2 * equipped, "{case}");
    assert_eq!(rig.sim.ha_entries(HaList::Resources).len(), equipped, "{case}");
    assert_eq!(rig.differences(subject).await, [], "{case}");
}

async fn assert_gone(rig: &Rig, case: &str) {
    rig.sim.settle().await;
    assert_eq!((rig.sim.vms().len(), disks(rig)), (0, 0), "{case}");
}

/// Drops the work when the site stalls, as a kill would.
pub async fn kill<T>(rig: &Rig, work: impl Future<Output = T>) {
    tokio::select! {
        _ = work => panic!("the call to stall was never made"),
        () = rig.sim.stalled() => {}
    }
}

#[tokio::test]
async fn a_lost_request_or_reply_still_makes_one_machine() {
    let cases = WAYS.map(async |way| {
        for nth in 1..=calls_to_create(way).await {
            for effect in [Effect::DropRequest, Effect::DropReply, Effect::Timeout596] {
                let case = format!("{way:?}, {effect:?} at call {nth}");
                let (rig, subject) = prepare(way).await;
                rig.sim.set_faults(slow(vec![Injection::once("", nth, effect)]));
                rig.create(&subject).await.expect(&case);
                assert_made(&rig, &subject, &case).await;
            }
        }
    });
    futures::future::join_all(cases).await;
}

#[tokio::test]
async fn after_a_kill_the_machine_is_finished_or_removed_whole() {
    let cases = WAYS.map(async |way| {
        for nth in 1..=calls_to_create(way).await {
            for (effect, finish) in [Effect::StallRequest, Effect::StallReply]
                .into_iter()
                .flat_map(|effect| [(effect, true), (effect, false)])
            {
                let case = format!("{way:?}, {effect:?} at call {nth}, finish: {finish}");
                let (mut rig, subject) = prepare(way).await;
                rig.sim.set_faults(slow(vec![Injection::once("", nth, effect)]));
                kill(&rig, rig.create(&subject)).await;
                rig.restart();

                let nothing_done = (nth, effect) == (1, Effect::StallRequest);
                assert_eq!(
                    rig.sighting(&subject).await == Sighting::Absent,
                    nothing_done,
                    "{case}"
                );
                if finish {
                    rig.create(&subject).await.expect(&case);
                    assert_made(&rig, &subject, &case).await;
                } else {
                    rig.delete(&subject).await.expect(&case);
                    assert_gone(&rig, &case).await;
                }
            }
        }
    });
    futures::future::join_all(cases).await;
}

#[tokio::test]
async fn a_journal_that_fails_at_any_write_leaves_no_orphan() {
    for writes in 0..4 {
        let case = format!("after {writes} writes");
        let (rig, subject) = prepare(Way::MigratedToAnotherBus).await;
        rig.sim.set_faults(slow(Vec::new()));
        *subject.log.writes_left.lock().unwrap() = Some(writes);
        assert_eq!(rig.create(&subject).await.unwrap_err().message, "the disk is full");
        assert_eq!(rig.sim.mutations().is_empty(), writes == 0, "{case}");

        *subject.log.writes_left.lock().unwrap() = None;
        rig.create(&subject).await.expect(&case);
        assert_made(&rig, &subject, &case).await;
    }
}

#[tokio::test]
async fn a_lost_reply_grows_and_adds_disks_once_and_still_deletes() {
    for nth in 1..=5 {
        let case = format!("call {nth}");
        let (rig, mut subject) = prepare(Way::LocalClone).await;
        let data_disks = subject.machine.hardware.data_disks.clone();
        subject.change(|hardware| hardware.data_disks.clear());
        rig.create(&subject).await.unwrap();
        subject.change(|h| (h.root.size, h.data_disks) = (Size::gib(30), data_disks));

        rig.sim.set_faults(slow(vec![Injection::once("", nth, Effect::DropReply)]));
        rig.proxmox.update(&rig.job(&subject)).await.expect(&case);
        assert_made(&rig, &subject, &case).await;
        assert!(rig.config(&subject)["scsi0"].contains("size=30G"), "{case}");
        rig.delete(&subject).await.expect(&case);
        assert_gone(&rig, &case).await;
    }
}

#[tokio::test]
async fn a_stranger_who_takes_the_id_during_a_kill_is_left_alone() {
    for hidden in [false, true] {
        let mut rig = Rig::start().await;
        rig.sim.add_pool("k8s");
        if hidden {
            rig.sim.set_privileges(&poolwright_sim::POOL_SCOPED);
        }
        let subject = Subject::new(1, "pve1", |h| {
            h.edit_proxmox(|options| options.resource_pool = Some("k8s".into()))
        });
        rig.inject("/clone", Effect::StallRequest);
        kill(&rig, rig.create(&subject)).await;
        rig.sim.add_vm(100, "pve2", &[("name", "demo-workers-1")]);
        rig.sim.clear_requests();
        rig.restart();

        assert_eq!(rig.sighting(&subject).await, Sighting::Absent);
        rig.create(&subject).await.unwrap();
        assert_eq!(subject.id(), 101);
        assert!(rig.sim.mutations_of(100).is_empty());
    }
}

#[tokio::test]
async fn a_failed_clone_shows_its_task_and_leaves_nothing() {
    let (rig, subject) = prepare(Way::LocalClone).await;
    rig.inject("/clone", Effect::FailTask);
    let failure = rig.create(&subject).await.unwrap_err();
    assert!(failure.message.contains("the `qmclone` task on pve1 failed"), "{failure}");
    assert!(failure.detail.unwrap().contains("TASK ERROR"));
    assert_eq!(subject.record().footprint.id, None);
    assert_gone(&rig, "failed").await;
}

#[tokio::test]
async fn a_task_with_warnings_succeeds_and_shows_its_log() {
    let (rig, subject) = prepare(Way::LocalClone).await;
    rig.inject("/clone", Effect::WarnTask);
    rig.create(&subject).await.unwrap();
    assert_made(&rig, &subject, "warned").await;
    let warnings = subject.log.warnings.lock().unwrap();
    assert!(warnings.len() == 1 && warnings[0].contains("WARN"), "{warnings:?}");
}

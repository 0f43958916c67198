//! Power, the guest agent, and changes to a machine that exists.

use poolwright_model::hardware::{Addressing, Bus, Cache, Disk, ImageSource};
use poolwright_model::plan::Impact::{Live, NewMachinesOnly, Reboot};
use poolwright_model::provider::{Provider, Sighting};
use poolwright_model::units::Size;
use poolwright_proxmox::CloneMode;
use poolwright_proxmox::ProxmoxHardware;
use poolwright_sim::{Effect, Faults, Options, Pve};

use crate::rig::{Rig, Subject};

async fn discovered(rig: &Rig) -> Subject {
    rig.sim.serve_dhcp("vmbr0", "192.168.0.0/24".parse().unwrap());
    let mut subject = Subject::new(1, "pve1", |h| h.nics[0].addressing = Addressing::Discovered);
    subject.machine.nics[0].address = None;
    rig.create(&subject).await.unwrap();
    subject
}

const AGENT: &str = "/agent/network-get-interfaces";

#[tokio::test]
async fn a_static_machine_keeps_its_templates_agent_and_does_not_await_it() {
    let (rig, subject) = (Rig::start().await, Subject::plain(1));
    rig.sim.edit_vm(9001, "agent", Some("1"));
    rig.create(&subject).await.unwrap();
    rig.proxmox.discover(&rig.job(&subject)).await.unwrap();
    assert_eq!((&*rig.config(&subject)["agent"], rig.count(AGENT)), ("1", 0));
}

#[tokio::test]
async fn the_agent_tells_the_nics_address_in_its_network() {
    let rig = Rig::start().await;
    let subject = discovered(&rig).await;
    rig.proxmox.discover(&rig.job(&subject)).await.unwrap();
    let (address, config) = (subject.record().nic(0).address.unwrap(), rig.config(&subject));
    assert!(subject.machine.hardware.nics[0].network.cidr.contains(&address));
    assert_eq!((&*config["agent"], &*config["ipconfig0"]), ("1", "ip=dhcp"));
}

#[tokio::test]
async fn the_agent_tells_a_changed_lease_and_is_asked_for_files_where_that_is_allowed() {
    for (pve, privilege) in [(Pve::Eight, "VM.Monitor"), (Pve::Nine, "VM.GuestAgent.FileRead")] {
        let rig = Rig::with(Options { pve, ..Options::default() }).await;
        let subject = discovered(&rig).await;
        let job = rig.job(&subject);
        rig.proxmox.discover(&job).await.unwrap();
        rig.sim.set_lease(subject.id(), "192.168.0.57/24".parse().unwrap());
        rig.proxmox.discover(&job).await.unwrap();
        assert_eq!(subject.record().nic(0).address, "192.168.0.57".parse().ok());

        rig.sim.set_privileges(&[("/", &["VM.Audit", privilege])]);
        let failure = rig.proxmox.read_guest_file(&job, "/none").await.unwrap_err();
        assert!(!failure.transient && failure.message.contains("failed to open"), "{failure}");
        rig.sim.set_privileges(&[("/", &["VM.Audit", "VM.GuestAgent.Audit"])]);
        assert_eq!(rig.proxmox.read_guest_file(&job, "/none").await.unwrap(), None);
    }
}

#[tokio::test]
async fn a_silent_agent_is_worth_another_try_and_a_refusal_is_not() {
    let mut rig = Rig::start().await;
    rig.sim.set_faults(Faults { no_agent: true, ..Faults::default() });
    let subject = discovered(&rig).await;
    let failure = rig.proxmox.discover(&rig.job(&subject)).await.unwrap_err();
    assert_eq!(failure.message, "the guest agent of VM 100 is silent");
    assert!(failure.transient);

    rig.restart();
    rig.sim.set_privileges(&[("/", &["VM.Audit"])]);
    rig.sim.clear_requests();
    let failure = rig.proxmox.discover(&rig.job(&subject)).await.unwrap_err();
    assert!(!failure.transient && failure.message.contains("VM.GuestAgent.Audit"), "{failure}");
    assert_eq!(rig.count(AGENT), 1);
}

#[tokio::test]
async fn a_shutdown_that_fails_ends_in_a_power_cut() {
    let (rig, subject) = (Rig::start().await, Subject::plain(1));
    rig.create(&subject).await.unwrap();
    rig.inject("/status/shutdown", Effect::FailTask);
    rig.proxmox.stop(&rig.job(&subject)).await.unwrap();
    assert!(!rig.sim.vm(100).unwrap().running);

    rig.proxmox.start(&rig.job(&subject)).await.unwrap();
    rig.sim.set_faults(Faults { ignore_shutdown: true, ..Faults::default() });
    rig.proxmox.stop(&rig.job(&subject)).await.unwrap();
    assert!(!rig.sim.vm(100).unwrap().running);
}

#[tokio::test]
async fn each_change_has_its_impact_and_pending_values_do_not_count_as_made() {
    let (rig, mut subject) = (Rig::start().await, Subject::plain(1));
    rig.create(&subject).await.unwrap();
    let before = rig.config(&subject);
    subject.change(|h| {
        (h.cores, h.memory, h.tags) = (4, Size::gib(8), Vec::new());
        h.edit_proxmox(|o| (o.cpu_type, o.start_on_boot) = ("host".into(), false));
        (h.root.size, h.root.cache) = (Size::gib(30), Some(Cache::Writeback));
        h.data_disks.push(Disk { slot: 2, ..h.data_disks[0].clone() });
        h.data_disks.push(Disk { slot: 3, bus: Bus::Sata, ..h.data_disks[0].clone() });
        h.nics[0].network.vlan = Some(7);
    });
    let expected = [
        ("tags", Live),
        ("proxmox.start-on-boot", Live),
        ("cores", Reboot),
        ("memory", Reboot),
        ("proxmox.cpu-type", Reboot),
        ("disk", Live),
        ("disk.cache", Reboot),
        ("data-disks.2", Live),
        ("data-disks.3", Reboot),
        ("networks.lan.vlan", Reboot),
    ];
    assert_eq!(rig.differences(&subject).await, expected.map(|(field, i)| (field.to_owned(), i)));

    rig.proxmox.update(&rig.job(&subject)).await.unwrap();
    let waiting = rig.differences(&subject).await;
    assert!(waiting.contains(&("cores".into(), Reboot)), "{waiting:?}");
    assert!(waiting.iter().all(|(_, impact)| *impact == Reboot), "{waiting:?}");
    rig.sim.clear_requests();
    rig.proxmox.update(&rig.job(&subject)).await.unwrap();
    assert!(rig.sim.mutations().is_empty());

    assert_eq!(rig.config(&subject)["net0"], before["net0"]);
    rig.proxmox.stop(&rig.job(&subject)).await.unwrap();
    rig.proxmox.update(&rig.job(&subject)).await.unwrap();
    rig.proxmox.start(&rig.job(&subject)).await.unwrap();
    assert_eq!(rig.differences(&subject).await, []);
    for key in ["ipconfig0", "sshkeys", "ciuser", "nameserver"] {
        assert_eq!(rig.config(&subject)[key], before[key]);
    }
    assert!(rig.config(&subject)["net0"].contains("02:00:00:00:AB:01"));
}

#[tokio::test]
async fn what_only_a_new_machine_can_have_is_shown_and_left() {
    let (rig, mut subject) = (Rig::start().await, Subject::plain(1));
    subject.change(|h| h.data_disks.push(Disk { slot: 2, ..h.data_disks[0].clone() }));
    rig.create(&subject).await.unwrap();
    subject.change(|h| {
        h.image.source = ImageSource::Template("ubuntu-24.04".into());
        h.edit_proxmox(|options| options.clone = CloneMode::Linked);
        h.root.storage = Some("ceph".into());
        h.data_disks.truncate(1);
        (h.root.bus, h.data_disks[0].bus) = (Bus::Virtio, Bus::Virtio);
    });
    let fields =
        ["storage", "disk.bus", "data-disks.1.bus", "data-disks.2", "image", "proxmox.clone"];
    assert_eq!(rig.differences(&subject).await, fields.map(|f| (f.to_owned(), NewMachinesOnly)));
    rig.sim.clear_requests();
    rig.proxmox.update(&rig.job(&subject)).await.unwrap();
    assert!(rig.sim.mutations().is_empty());
    rig.delete(&subject).await.unwrap();
    assert!(rig.sim.volumes().is_empty());
}

#[tokio::test]
async fn notes_beside_the_mark_are_kept_and_a_lost_mark_stops_everything() {
    let (rig, mut subject) = (Rig::start().await, Subject::plain(1));
    rig.create(&subject).await.unwrap();
    let noted = format!("Rack 4 — ask ops\n{}\nDo not reboot", rig.config(&subject)["description"]);
    rig.sim.edit_vm(100, "description", Some(&noted));
    subject.change(|h| h.data_disks.push(Disk { slot: 2, ..h.data_disks[0].clone() }));
    rig.proxmox.update(&rig.job(&subject)).await.unwrap();
    let expected = noted.replace(r#""scsi1"]"#, r#""scsi1","scsi2"]"#);
    assert_eq!(rig.config(&subject)["description"].trim_end(), expected);

    rig.sim.edit_vm(100, "description", Some("Do not reboot"));
    rig.sim.clear_requests();
    assert!(matches!(rig.sighting(&subject).await, Sighting::Unknown { .. }));
    assert!(rig.delete(&subject).await.unwrap_err().message.contains("no mark"));
    assert!(rig.sim.mutations().is_empty());
}

#[tokio::test]
async fn a_clone_made_by_hand_does_not_inherit_ownership() {
    let (rig, subject) = (Rig::start().await, Subject::plain(1));
    rig.create(&subject).await.unwrap();
    rig.sim.copy_vm(100, 500);
    let marked = rig.survey(&subject).await.marked();
    let found: Vec<_> = marked.iter().map(|m| (m.footprint.id.as_deref(), m.address)).collect();
    assert_eq!(found, [(Some("100"), subject.machine.address())]);
}

#[tokio::test]
async fn a_pool_that_moves_to_another_network_leaves_old_machines_on_their_bridge() {
    let (rig, mut subject) = (Rig::start().await, Subject::plain(1));
    rig.create(&subject).await.unwrap();
    let (record, survey) = (subject.record(), rig.survey(&subject).await);
    subject.change(|h| {
        h.nics[0].network.cidr = "192.168.1.0/24".parse().unwrap();
        h.nics[0].network.bridge = Some("vmbr1".into());
    });
    assert_eq!(survey.differences(&record, &subject.machine), Ok(Vec::new()));
}

//! What a clone keeps of its template, and how it reaches its host.

use poolwright_model::hardware::ImageSource;
use poolwright_proxmox::CloneMode;
use poolwright_proxmox::ProxmoxHardware;
use poolwright_sim::{Effect, Faults};

use crate::rig::{Rig, Subject};

fn from_template(host: &str, name: &str, storage: &str) -> Subject {
    Subject::new(1, host, |hardware| {
        hardware.image.source = ImageSource::Template(name.into());
        hardware.root.storage = Some(storage.into());
    })
}

#[tokio::test]
async fn a_clone_sheds_what_would_get_in_the_way() {
    let (rig, subject) = (Rig::start().await, Subject::plain(1));
    let inherited = [
        ("cipassword", "shared"),
        ("cicustom", "user=local:snippets/user.yaml,vendor=local:snippets/agent.yaml"),
        ("net0", "e1000=BC:24:11:00:00:01,bridge=vmbr0,firewall=1"),
        ("net1", "virtio=BC:24:11:00:00:02,bridge=vmbr0"),
        ("ipconfig1", "ip=dhcp"),
        ("tags", "template"),
        ("memory", "16384"),
        ("balloon", "8192"),
        ("protection", "1"),
    ];
    inherited.iter().for_each(|(key, value)| rig.sim.edit_vm(9001, key, Some(value)));
    rig.sim.edit_vm(9001, "serial0", None);
    rig.sim.add_snippet("pve1", "local:snippets/agent.yaml");
    rig.create(&subject).await.unwrap();

    let config = rig.config(&subject);
    let expected = [
        ("cipassword", None),
        ("cicustom", Some("vendor=local:snippets/agent.yaml")),
        ("net0", Some("e1000=02:00:00:00:AB:01,bridge=vmbr0,firewall=1")),
        ("net1", None),
        ("ipconfig1", None),
        ("tags", Some("k8s;template;web")),
        ("balloon", Some("4096")),
        ("protection", Some("0")),
        ("serial0", Some("socket")),
        ("ciupgrade", Some("0")),
    ];
    assert_eq!(expected.map(|(key, _)| (key, config.get(key).map(String::as_str))), expected);
}

#[tokio::test]
async fn a_clone_is_migrated_only_when_proxmox_cannot_make_it_in_place() {
    let cases = [
        ("debian-12", "ceph", 0),
        ("debian-12", "local-lvm", 1),
        ("on-pve1", "local-lvm", 1),
        ("on-pve1", "ceph", 1),
        ("on-both", "local-lvm", 0),
        ("8002", "local-lvm", 0),
    ];
    for (name, storage, migrations) in cases {
        let rig = Rig::start().await;
        rig.sim.add_template(8000, "pve1", "on-pve1", "local-lvm");
        rig.sim.add_template(8001, "pve1", "on-both", "local-lvm");
        rig.sim.add_template(8002, "pve2", "on-both", "local-lvm");
        let subject = from_template("pve2", name, storage);
        rig.create(&subject).await.unwrap();
        let vm = rig.sim.vm(100).unwrap();
        assert_eq!((&*vm.host, rig.count("/migrate")), ("pve2", migrations), "{name} to {storage}");
        assert!(vm.config["scsi0"].starts_with(&format!("{storage}:")));
    }
}

#[tokio::test]
async fn a_clone_that_cannot_work_is_not_attempted() {
    let rig = Rig::start().await;
    rig.sim.add_storage("thick", "lvm", false, &["images"]);
    rig.sim.add_template(8000, "pve1", "thin", "local-lvm");
    rig.sim.add_template(8001, "pve1", "thick", "thick");
    rig.sim.add_template(8002, "pve1", "twin", "ceph");
    rig.sim.add_template(8003, "pve1", "twin", "ceph");
    let cases = [
        ("pve2", "thin", "local-lvm", "the template is on the local storage of `pve1`"),
        ("pve1", "thick", "thick", "`thick` is plain LVM"),
        ("pve1", "thin", "ceph", "it stays on the template's storage `local-lvm`, not on `ceph`"),
        ("pve1", "twin", "ceph", "templates 8002 and 8003 are both called `twin`"),
    ];
    for (host, name, storage, reason) in cases {
        let mut subject = from_template(host, name, storage);
        subject
            .change(|hardware| hardware.edit_proxmox(|options| options.clone = CloneMode::Linked));
        let failure = rig.create(&subject).await.unwrap_err();
        assert!(failure.message.ends_with(reason), "{failure}");
    }
    assert!(rig.sim.mutations().is_empty());
}

#[tokio::test]
async fn work_that_outwaits_a_storage_lock_is_tried_again() {
    let rig = Rig::start().await;
    rig.sim.set_faults(Faults { clone_ms: 400, storage_lock_wait_ms: 10, ..Faults::default() });
    let (first, second) = (Subject::plain(1), Subject::plain(2));
    tokio::try_join!(rig.create(&first), rig.create(&second)).unwrap();
    assert!(rig.count("/clone") > 2);
    assert_eq!((first.id(), second.id(), rig.sim.volumes().len()), (100, 101, 6));
}

#[tokio::test]
async fn a_half_made_clone_is_converted_if_its_disks_cannot_travel_as_they_are() {
    let mut rig = Rig::start().await;
    rig.sim.add_storage("files", "dir", false, &["images"]);
    rig.sim.add_template(8000, "pve1", "on-files", "files");
    let mut subject = from_template("pve2", "on-files", "files");
    rig.inject("/migrate", Effect::Refuse);
    rig.create(&subject).await.unwrap_err();
    assert!(rig.config(&subject)["ide2"].contains(".qcow2"));

    rig.sim.remove_storage("pve1", "local-lvm");
    rig.restart();
    subject.change(|hardware| hardware.root.storage = Some("local-lvm".into()));
    rig.create(&subject).await.unwrap();
    assert!(rig.sim.volumes().iter().all(|volume| volume.storage() == "local-lvm"));
}

#[tokio::test]
async fn a_vm_that_may_have_booted_gets_no_dns_when_its_creation_is_finished() {
    let (rig, subject) = (Rig::start().await, Subject::plain(1));
    rig.create(&subject).await.unwrap();
    rig.sim.edit_vm(100, "searchdomain", None);
    rig.sim.stop_vm(100);
    rig.create(&subject).await.unwrap();
    assert!(!rig.config(&subject).contains_key("searchdomain"));
}

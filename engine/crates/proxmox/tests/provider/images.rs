//! Uploading images, and machines that boot from them.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use poolwright_model::Result;
use poolwright_model::grants::Grants;
use poolwright_model::hardware::{Addressing, Artefact, ImageSource};
use poolwright_model::provider::{Artefacts, Provider};
use poolwright_model::units::Size;
use poolwright_proxmox::Proxmox;
use poolwright_sim::Effect;
use tempfile::NamedTempFile;

use crate::rig::{Log, Rig, Subject, artefact, upload};

struct OneFile(NamedTempFile);

#[async_trait]
impl Artefacts for OneFile {
    async fn fetch(&self, _: &Artefact) -> Result<PathBuf> {
        Ok(self.0.path().to_owned())
    }

    async fn fetch_unpacked(&self, artefact: &Artefact) -> Result<PathBuf> {
        self.fetch(artefact).await
    }

    async fn published_checksum(
        &self,
        _: &poolwright_model::hardware::Location,
        _: &str,
    ) -> Result<String> {
        unreachable!("only the runner reads lists")
    }
}

async fn put(rig: &Rig, content: &str, smallest_disk: Size) -> Result<()> {
    rig.proxmox.change_resource(&rig.owner, &upload(content, smallest_disk), &Log::default()).await
}

#[tokio::test]
async fn an_image_is_named_by_its_contents_and_measured_before_it_is_uploaded() {
    let mut rig = Rig::start().await;
    let header = [&b"QFI\xfb"[..], &[0; 20], &Size::gib(10).0.to_be_bytes(), &[0; 500]].concat();
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, header).unwrap();
    rig.proxmox =
        Proxmox::new(&rig.sim.site(), &Grants::default(), Arc::new(OneFile(file))).unwrap();

    let failure = put(&rig, "disk", Size::gib(8)).await.unwrap_err();
    assert_eq!(failure.message, "a disk of 8GiB is smaller than the 10GiB of image.img");
    assert!(rig.sim.mutations().is_empty());

    put(&rig, "disk", Size::gib(10)).await.unwrap();
    let name = format!("local:import/poolwright-{}-{}.qcow2", "f".repeat(32), "ab".repeat(32));
    assert_eq!(rig.sim.volumes()[0].id, name);
}

#[tokio::test]
async fn an_upload_whose_reply_is_lost_is_not_repeated() {
    let rig = Rig::start().await;
    rig.inject("/upload", Effect::DropReply);
    put(&rig, "iso", Size::gib(20)).await.unwrap();
    assert_eq!((rig.count("/upload"), rig.sim.volumes().len()), (1, 1));
}

#[tokio::test]
async fn talos_gets_network_data_only_and_no_drive_where_dhcp_serves_an_installer() {
    for (addressing, address) in [
        (Addressing::Static, Some("gw=192.168.0.1,ip=192.168.0.101/24")),
        (Addressing::Reserved, None),
    ] {
        let rig = Rig::start().await;
        put(&rig, "iso", Size::gib(20)).await.unwrap();
        let subject = Subject::new(1, "pve1", |h| {
            (h.image.source, h.image.os) = (ImageSource::Iso(artefact()), "talos".into());
            h.nics[0].addressing = addressing;
        });
        rig.create(&subject).await.unwrap();
        let config = rig.config(&subject);
        assert_eq!(config.get("ipconfig0").map(String::as_str), address);
        assert_eq!(config.values().any(|value| value.contains("cloudinit")), address.is_some());
        assert!(!config.contains_key("ciuser") && !config.contains_key("sshkeys"));
        assert_eq!(config["boot"], "order=scsi0;ide2");

        rig.proxmox.finish_install(&rig.job(&subject)).await.unwrap();
        assert_eq!(rig.config(&subject)["ide2"], "none,media=cdrom");
        assert!(rig.sim.vm(100).unwrap().pending.is_empty());
        assert_eq!(rig.differences(&subject).await, []);
    }
}

#[tokio::test]
async fn an_iso_stays_while_any_vm_has_it_in_a_drive() {
    let rig = Rig::start().await;
    put(&rig, "iso", Size::gib(20)).await.unwrap();
    let drive = format!("{},media=cdrom", rig.sim.volumes()[0].id);
    rig.sim.add_vm(500, "pve1", &[("name", "borrower"), ("ide2", &drive)]);
    let (changes, log) = (rig.survey(&Subject::plain(1)).await.resources(None), Log::default());

    rig.proxmox.change_resource(&rig.owner, &changes[0], &log).await.unwrap();
    assert_eq!(rig.sim.volumes().len(), 1);
    assert!(log.warnings.lock().unwrap()[0].starts_with("VM 500 still uses"));

    rig.sim.delete_vm(500);
    rig.proxmox.change_resource(&rig.owner, &changes[0], &log).await.unwrap();
    assert!(rig.sim.volumes().is_empty());
}

#[tokio::test]
async fn a_storage_that_cannot_be_listed_does_not_stop_a_cluster_of_clones() {
    let (rig, subject) = (Rig::start().await, Subject::plain(1));
    rig.inject("GET /content", Effect::Refuse);
    assert_eq!(rig.survey(&subject).await.inventory().hosts.len(), 3);
}

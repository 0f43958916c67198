//! Uploaded images. A file has no room for a mark, so its name holds the cluster's ID and the
//! image's checksum.

use std::io::Read;
use std::path::{Path, PathBuf};

use futures::future::try_join_all;
use poolwright_model::Failure;
use poolwright_model::failure::Doing;
use poolwright_model::hardware::{Artefact, Location};
use poolwright_model::mark::Owner;
use poolwright_model::packing::Packing;
use poolwright_model::provider::{Job, Report};
use poolwright_model::units::Size;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Proxmox;
use crate::api::wire::{Number, Resource, Storage};
use crate::api::{Api, Kind, Outcome, Params, Upload, escape, node_path};
use crate::catalogue::Catalogue;
use crate::vm::{Vm, disks, file_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Content {
    Disk,
    Iso,
}

impl Content {
    /// Proxmox's content type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Disk => "import",
            Self::Iso => "iso",
        }
    }
}

/// The files of one kind on one storage, as one host sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StorageFolder {
    pub host: String,
    pub storage: String,
    pub content: Content,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Volume {
    #[serde(rename = "volid")]
    pub id: String,
}

/// The checksum in the name of an image of this cluster's.
pub fn checksum<'a>(owner: &Owner, volume: &'a str) -> Option<&'a str> {
    let (sha256, _extension) = file_name(volume).strip_prefix(&prefix(owner))?.split_once('.')?;
    Some(sha256)
}

pub fn is_ours(owner: &Owner, volume: &str) -> bool {
    checksum(owner, volume).is_some()
}

fn prefix(owner: &Owner) -> String {
    format!("poolwright-{}-", owner.cluster_id.simple())
}

impl StorageFolder {
    fn path(&self, rest: &str) -> String {
        node_path(&self.host, &format!("storage/{}/{rest}", escape(&self.storage)))
    }

    pub async fn ours(&self, api: &Api, owner: &Owner) -> Outcome<Vec<Volume>> {
        let params = Params::of("content", self.content.name());
        let mut volumes: Vec<Volume> = api.get(&self.path("content"), params).await?;
        volumes.retain(|volume| is_ours(owner, &volume.id));
        Ok(volumes)
    }

    /// The size of the disk in an image. A listing gives a qcow2 file's own size.
    pub async fn disk_size(&self, api: &Api, volume: &str) -> Outcome<Size> {
        #[derive(Deserialize)]
        struct Attributes {
            size: Number,
        }
        let path = self.path(&format!("content/{}", escape(volume)));
        let Attributes { size } = api.get(&path, Params::none()).await?;
        Ok(Size(size.0))
    }

    async fn find(&self, api: &Api, owner: &Owner, artefact: &Artefact) -> Outcome<Option<Volume>> {
        let ours = self.ours(api, owner).await?;
        Ok(ours.into_iter().find(|volume| checksum(owner, &volume.id) == Some(&artefact.checksum)))
    }

    /// The volume to make a machine from, once it is whole.
    pub async fn ready(
        &self,
        api: &Api,
        catalogue: &Catalogue,
        job: &Job<'_>,
        artefact: &Artefact,
    ) -> Outcome<String> {
        catalogue.copies_settled.get_or_try_init(|| outwait_copies(api, job.log)).await?;
        let missing = || {
            let Self { host, storage, .. } = self;
            Failure::site(format!("{} is not on storage `{storage}` of {host}", artefact.location))
                .help("run again to have it uploaded")
        };
        Ok(self.find(api, job.owner, artefact).await?.ok_or_else(missing)?.id)
    }

    pub async fn upload(
        &self,
        proxmox: &Proxmox,
        owner: &Owner,
        artefact: &Artefact,
        smallest_disk: Size,
        report: &dyn Report,
    ) -> Outcome<()> {
        let api = &proxmox.api;
        outwait_copies(api, report).await?;
        if self.find(api, owner, artefact).await?.is_some() {
            return Ok(());
        }
        report.progress(&format!("fetching {}", artefact.location));
        let file = proxmox.artefacts.fetch_unpacked(artefact).await?;
        let contents = examine(file.clone()).await?;
        if self.content == Content::Disk && disks::is_larger(contents.disk_size, smallest_disk) {
            return Err(too_small(smallest_disk, contents.disk_size, artefact).into());
        }
        let extension = if self.content == Content::Iso { "iso" } else { contents.format };
        let upload = Upload {
            content: self.content.name(),
            name: &format!("{}{}.{extension}", prefix(owner), artefact.checksum),
            file: &file,
            sha256: &contents.sha256,
        };
        report.progress(&format!("uploading to `{}` on {}", self.storage, self.host));
        api.finish(api.upload(&self.path("upload"), &upload).await?, report).await
    }

    pub async fn delete(
        &self,
        api: &Api,
        owner: &Owner,
        volume: &str,
        report: &dyn Report,
    ) -> Outcome<()> {
        if !self.ours(api, owner).await?.iter().any(|ours| ours.id == volume) {
            return Ok(());
        }
        // An imported disk is a copy, but a VM whose ISO is gone no longer starts.
        if self.content == Content::Iso
            && let Some(user) = self.user_of(api, volume).await?
        {
            report.warn(&format!("VM {user} still uses `{volume}`, so it stays"));
            return Ok(());
        }
        let path = self.path(&format!("content/{}", escape(volume)));
        api.finish(api.send(Method::DELETE, &path, Params::none()).await?, report).await
    }

    async fn user_of(&self, api: &Api, volume: &str) -> Outcome<Option<u32>> {
        let storages: Vec<Storage> =
            api.get(&node_path(&self.host, "storage"), Params::none()).await?;
        let shared = storages.iter().any(|s| s.storage == self.storage && s.shared.is_set());
        let mut vms = api.guests().await?;
        vms.retain(|guest| guest.is_vm() && (shared || guest.node == self.host));
        let uses =
            async |guest: Resource| match Vm::read(api, &guest.node, guest.vmid.small()).await {
                Ok(vm) => Ok(vm.drives().any(|drive| drive.volume() == volume).then_some(vm.id)),
                Err(error) if matches!(error.kind, Kind::NoSuchVm | Kind::Unreachable) => Ok(None),
                Err(error) => Err(error),
            };
        Ok(try_join_all(vms.into_iter().map(uses)).await?.into_iter().flatten().next())
    }
}

pub fn too_small(disk: Size, image: Size, artefact: &Artefact) -> Failure {
    Failure::invalid(format!(
        "a disk of {disk} is smaller than the {image} of {}",
        artefact.location
    ))
    .help(format!("ask for at least {}", Size::mib(disks::mebibytes(image))))
}

/// An upload ends with a copy, on whichever host received it, during which the file is listed
/// and incomplete. A run that was killed may have left one going.
async fn outwait_copies(api: &Api, report: &dyn Report) -> Outcome<()> {
    let hosts: Vec<Resource> = api.get("/cluster/resources", Params::of("type", "node")).await?;
    for host in hosts.iter().filter(|host| host.status != "offline") {
        let mut tasks = match api.running_tasks(&host.node).await {
            Err(error) if error.kind == Kind::Unreachable => continue,
            tasks => tasks?,
        };
        tasks.retain(|task| task.kind == "imgcopy");
        api.outwait(&tasks, report).await?;
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq)]
struct Contents {
    sha256: String,
    /// Proxmox goes by the extension, and a `.img` may be either kind.
    format: &'static str,
    disk_size: Size,
}

async fn examine(file: PathBuf) -> Result<Contents, Failure> {
    let reading = format!("cannot read {}", file.display());
    let examined = tokio::task::spawn_blocking(move || examine_now(&file)).await;
    examined.doing(&reading)?.doing(&reading)
}

/// The size of the disk in an image that lies here, unpacked. Only its header is read.
pub fn local_disk_size(artefact: &Artefact) -> Option<Size> {
    let Location::Path(path) = &artefact.location else { return None };
    Some(measure(path.is_file().then_some(path)?).ok()?.1)
}

/// An image's format, and the size of the disk in it.
fn measure(path: &Path) -> std::io::Result<(&'static str, Size)> {
    let file = std::fs::File::open(path)?;
    let length = file.metadata()?.len();
    let mut header = Vec::new();
    file.take(512).read_to_end(&mut header)?;
    // Proxmox would take it for a raw disk, and no machine would boot.
    let is_archive = header.starts_with(b"PK\x03\x04") || header.get(257..262) == Some(b"ustar");
    if is_archive || Packing::of(&header).is_some() {
        return Err(std::io::Error::other(
            "it is an archive; use the qcow2, raw or ISO file in it",
        ));
    }
    let qcow2_size =
        header.strip_prefix(b"QFI\xfb").and_then(|rest| rest.get(20..28)?.try_into().ok());
    let qcow2_size = qcow2_size.map(u64::from_be_bytes);
    Ok(qcow2_size.map_or(("raw", Size(length)), |size| ("qcow2", Size(size))))
}

fn examine_now(path: &Path) -> std::io::Result<Contents> {
    let (format, disk_size) = measure(path)?;
    let mut file = std::fs::File::open(path)?;
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 20]);
    while let read @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..read]);
    }
    Ok(Contents { sha256: hex::encode(hasher.finalize()), format, disk_size })
}

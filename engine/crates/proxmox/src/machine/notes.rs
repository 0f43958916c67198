//! What this provider keeps in a machine's footprint.

use poolwright_model::hardware::{Hardware, ImageSource};
use poolwright_model::state::Footprint;

use crate::CloneMode;
use crate::api::task::Upid;
use crate::options::ProxmoxHardware;
use crate::tags;

/// The host that was asked to make the VM. It is there until the VM has been set up.
pub const SOURCE: &str = "source";
/// The task that makes it, once that is known.
pub const TASK: &str = "task";
/// It has been seen with its mark.
pub const SEEN: &str = "seen";
/// The storage that its disks are still to be moved to, once it is on its host.
pub const STORAGE: &str = "storage";
/// Where its cloud-init drive was, before it was taken out to be made anew.
pub const CLOUD_INIT_DRIVE: &str = "cloud-init-drive";
/// Those that matter only until the VM has been set up.
pub const WHILE_UNFINISHED: [&str; 5] = [SOURCE, TASK, SEEN, STORAGE, CLOUD_INIT_DRIVE];
/// The host that runs a migration of ours, until that is known to be over.
pub const LEAVING: &str = "leaving";
/// The drive that a migration took the cloud-init volume out of, until it has a new one.
pub const EMPTIED_DRIVE: &str = "emptied-drive";

/// Tags that a run began to add, which the machine's record may not have yet.
pub const ADDED_TAGS: &str = "added-tags";

/// Those that the cluster file has given the VM. `applied` are the record's.
pub fn own_tags(footprint: &Footprint, applied: &[String]) -> Vec<String> {
    let added = footprint.notes.get(ADDED_TAGS).into_iter().flat_map(|list| tags::split(list));
    applied.iter().cloned().chain(added.map(str::to_owned)).collect()
}

pub fn vmid(footprint: &Footprint) -> Option<u32> {
    footprint.id.as_ref()?.parse().ok()
}

pub fn is_unfinished(footprint: &Footprint) -> bool {
    footprint.notes.contains_key(SOURCE)
}

/// The host that was asked for the VM, while it is not known what came of that.
pub fn in_doubt(footprint: &Footprint) -> Option<&str> {
    let source = footprint.notes.get(SOURCE).filter(|_| !footprint.notes.contains_key(SEEN));
    source.map(String::as_str)
}

pub fn task(footprint: &Footprint) -> Option<Upid> {
    footprint.notes.get(TASK)?.parse().ok()
}

/// What a VM is made with and its configuration does not show, by the cluster file's keys.
pub fn ancestry(hardware: &Hardware) -> [(&'static str, String); 6] {
    let options = hardware.proxmox();
    let (image, clone) = match (&hardware.image.source, options.clone) {
        (ImageSource::Template(name), CloneMode::Full) => (name.clone(), "full"),
        (ImageSource::Template(name), CloneMode::Linked) => (name.clone(), "linked"),
        (ImageSource::Disk(file) | ImageSource::Iso(file), _) => {
            (format!("sha{}:{}", file.checksum.len() * 4, file.checksum), "none")
        }
    };
    let or_none = |value: Option<String>| value.unwrap_or_else(|| "none".to_owned());
    [
        ("image", image),
        ("proxmox.clone", clone.to_owned()),
        ("proxmox.resource-pool", or_none(options.resource_pool.clone())),
        ("proxmox.first-vmid", or_none(options.first_vmid.map(|id| id.to_string()))),
        ("proxmox.vendor-snippet", or_none(options.vendor_snippet.clone())),
        ("proxmox.console-password-secret", or_none(options.console_password_secret.clone())),
    ]
}

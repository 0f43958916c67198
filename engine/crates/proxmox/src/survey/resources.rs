//! Which resource pools and images are to be made, and which are no longer needed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use poolwright_model::cluster::Cluster;
use poolwright_model::hardware::{Artefact, ImageSource};
use poolwright_model::provider::{ResourceChange, Wanted};
use poolwright_model::units::Size;
use uuid::Uuid;

use super::{Image, Snapshot};
use crate::options::ProxmoxHardware;
use crate::placement::Origin;
use crate::shared::image::{self, StorageFolder};
use crate::shared::{Change, pool};

pub fn plan(snapshot: &Snapshot, wanted: Option<&Wanted<'_>>) -> Vec<ResourceChange> {
    let staying: HashSet<Uuid> =
        wanted.iter().flat_map(|wanted| wanted.machines).map(|machine| machine.instance).collect();
    let stays = |vmid| snapshot.mark_of(vmid).is_none_or(|mark| staying.contains(&mark.instance));
    let mut changes = Vec::new();
    if let Some(wanted) = wanted {
        changes.extend(missing_pools(snapshot, wanted));
        changes.extend(missing_images(snapshot, wanted));
    }
    let cluster = wanted.map(|wanted| wanted.cluster);
    changes.extend(spare_images(snapshot, cluster, &stays));
    changes.extend(spare_pools(snapshot, cluster, &stays));
    changes.retain(|change| withheld(snapshot, change).is_none());
    changes
}

/// Warnings of what is no longer named, and stays because the credentials may not delete it.
pub fn left_behind(snapshot: &Snapshot, cluster: Option<&Cluster>) -> Vec<String> {
    let stays = |vmid| cluster.is_some() || snapshot.mark_of(vmid).is_none();
    let mut spare = spare_images(snapshot, cluster, &stays);
    spare.extend(spare_pools(snapshot, cluster, &stays));
    spare.iter().filter_map(|change| withheld(snapshot, change)).collect()
}

/// Why a deletion is left undone. No machine waits for one, so it stops no run.
fn withheld(snapshot: &Snapshot, change: &ResourceChange) -> Option<String> {
    let (what, path, privilege, remedy) = match Change::of(change).ok()? {
        Change::DeleteImage { folder, volume } => (
            format!("`{volume}`"),
            format!("/storage/{}", folder.storage),
            "Datastore.Allocate",
            format!("run `pvesm free {volume}` on {}", folder.host),
        ),
        Change::DeletePool { name } => (
            format!("resource pool `{name}`"),
            format!("/pool/{name}"),
            "Pool.Allocate",
            format!("run `pveum pool delete {name}`"),
        ),
        Change::CreatePool { .. } | Change::UploadImage { .. } => return None,
    };
    (!snapshot.catalogue.permissions.has(&path, privilege))
        .then(|| format!("{what} stays, for want of {privilege} on {path}; to delete it, {remedy}"))
}

pub fn names_image(cluster: &Cluster, sha256: &str) -> bool {
    cluster.pools.values().any(|pool| match &pool.hardware.image.source {
        ImageSource::Disk(artefact) | ImageSource::Iso(artefact) => artefact.checksum == sha256,
        ImageSource::Template(_) => false,
    })
}

fn pool_resource(name: &str) -> String {
    format!("resource-pool/{name}")
}

/// A pool and those above it.
fn lineage(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| pool::parent(name))
}

fn missing_pools(snapshot: &Snapshot, wanted: &Wanted<'_>) -> Vec<ResourceChange> {
    // Credentials that may neither see nor make a pool can only have been given one that exists.
    let is_missing = |name: &&str| {
        let may =
            |privilege| snapshot.catalogue.permissions.has(&format!("/pool/{name}"), privilege);
        !snapshot.resource_pools.iter().any(|pool| pool.name == *name)
            && (may("Pool.Audit") || may("Pool.Allocate"))
    };
    let named: BTreeSet<&str> = wanted
        .creating
        .iter()
        .filter_map(|m| m.hardware.proxmox().resource_pool.as_deref())
        .collect();
    let missing: BTreeSet<&str> =
        named.into_iter().flat_map(|name| lineage(name).take_while(is_missing)).collect();
    let changes = missing.iter().map(|name| {
        let after = pool::parent(name).filter(|parent| missing.contains(parent)).map(pool_resource);
        let change = Change::CreatePool { name: (*name).to_owned() };
        change.planned(pool_resource(name), "machines join it", Vec::from_iter(after))
    });
    changes.collect()
}

fn spare_pools(
    snapshot: &Snapshot,
    cluster: Option<&Cluster>,
    stays: &dyn Fn(u32) -> bool,
) -> Vec<ResourceChange> {
    let pools = cluster.iter().flat_map(|cluster| cluster.pools.values());
    let named = pools.filter_map(|pool| pool.hardware.proxmox().resource_pool.as_deref());
    let in_use = snapshot.resource_pools.iter().filter(|pool| {
        !pool.is_owned_by(&snapshot.owner) || pool.members.iter().any(|m| stays(m.vmid.small()))
    });
    let kept: BTreeSet<&str> =
        named.chain(in_use.map(|pool| &*pool.name)).flat_map(lineage).collect();
    let all = snapshot.resource_pools.iter().map(|pool| pool.name.as_str());
    let spare: BTreeSet<&str> = all.filter(|name| !kept.contains(name)).collect();
    let changes = spare.iter().rev().map(|&name| {
        let children = spare.iter().filter(|other| pool::parent(other) == Some(name));
        let after = children.map(|child| pool_resource(child)).collect();
        let change = Change::DeletePool { name: name.to_owned() };
        change.planned(pool_resource(name), "nothing is left in it", after)
    });
    changes.collect()
}

fn image_resource(place: &str, folder: &StorageFolder, sha256: &str) -> String {
    format!("image/{place}/{}/{}", folder.content.name(), sha256.get(..12).unwrap_or(sha256))
}

impl Snapshot {
    fn uploaded(&self, place: &str, artefact: &Artefact) -> Option<&Image> {
        self.images.iter().find(|image| {
            image.place == place
                && image::checksum(&self.owner, &image.volume.id) == Some(&artefact.checksum)
        })
    }
}

fn missing_images(snapshot: &Snapshot, wanted: &Wanted<'_>) -> Vec<ResourceChange> {
    let mut missing: BTreeMap<String, (StorageFolder, &Artefact, Size)> = BTreeMap::new();
    for machine in wanted.creating {
        let (hardware, host) = (&machine.hardware, &machine.host);
        if matches!(hardware.image.source, ImageSource::Template(_)) {
            continue;
        }
        let origin = snapshot.catalogue.place(hardware, host).map(|placement| placement.origin);
        let Ok(Origin::File { artefact, content, storage }) = origin else { continue };
        let place = storage.place(host);
        if snapshot.uploaded(&place, artefact).is_none() {
            let folder =
                StorageFolder { host: host.clone(), storage: storage.storage.clone(), content };
            let resource = image_resource(&place, &folder, &artefact.checksum);
            let (_, _, smallest) =
                missing.entry(resource).or_insert((folder, artefact, hardware.root.size));
            *smallest = hardware.root.size.min(*smallest);
        }
    }
    let changes = missing.into_iter().map(|(resource, (folder, artefact, smallest_disk))| {
        let reason = format!("machines are made from {}", artefact.location.file_name());
        let change = Change::UploadImage { folder, artefact: artefact.clone(), smallest_disk };
        change.planned(resource, &reason, Vec::new())
    });
    changes.collect()
}

fn spare_images(
    snapshot: &Snapshot,
    cluster: Option<&Cluster>,
    stays: &dyn Fn(u32) -> bool,
) -> Vec<ResourceChange> {
    let is_attached = |image: &Image| {
        let shared = image.place == image.folder.storage;
        let mut vms = snapshot.vms.values().filter(|vm| shared || vm.host == image.folder.host);
        vms.any(|vm| stays(vm.id) && vm.drives().any(|drive| drive.volume() == image.volume.id))
    };
    let changes = snapshot.images.iter().filter_map(|image| {
        let sha256 = image::checksum(&snapshot.owner, &image.volume.id)?;
        if cluster.is_some_and(|cluster| names_image(cluster, sha256)) || is_attached(image) {
            return None;
        }
        let resource = image_resource(&image.place, &image.folder, sha256);
        let change =
            Change::DeleteImage { folder: image.folder.clone(), volume: image.volume.id.clone() };
        Some(change.planned(resource, "no machine needs it any more", Vec::new()))
    });
    changes.collect()
}

//! The requests behind a survey: a few for each host, and one for each VM that matters.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use poolwright_model::cluster::{Cluster, Pool};
use poolwright_model::hardware::{Hardware, ImageSource};
use poolwright_model::mark::Owner;
use poolwright_model::provider::{Scope, Sighting};
use poolwright_model::state::{MachineRecord, Phase};
use poolwright_model::units::Size;
use poolwright_model::wit::common::Inventory;
use uuid::Uuid;

use super::resources::names_image;
use super::{Ids, Image, Seen, Snapshot, addresses, twins};
use crate::api::wire::{Number, Power, Resource};
use crate::api::{Api, Error, Kind, Outcome, Params};
use crate::catalogue::Catalogue;
use crate::devices::Mappings;
use crate::ha::Outlook;
use crate::machine::locate::{Location, Search};
use crate::machine::notes;
use crate::options::ProxmoxHardware;
use crate::relocation::Relocator;
use crate::shared::image::{self, Content, StorageFolder};
use crate::shared::pool;
use crate::tags::TagRules;
use crate::vm::mark::Stamp;
use crate::vm::{Vm, pci};
use crate::{Proxmox, vmids};

/// The site as it is without a cluster.
pub async fn inventory(proxmox: &Proxmox) -> Outcome<Inventory> {
    let (api, mut catalogue) = (&proxmox.api, Catalogue::gather(proxmox, BTreeSet::new()).await?);
    let mut mappings = Mappings::read(api, &proxmox.grants).await?;
    let mut reads = Vec::new();
    for (&id, guest) in catalogue.guests.iter().filter(|(_, g)| g.is_vm() && g.is_running()) {
        if catalogue.is_online(&guest.node) && mappings.has_any_on(&guest.node) {
            reads.push(Vm::read(api, &guest.node, id));
        }
    }
    for read in join_all(reads).await {
        match read {
            Err(error) if error.kind == Kind::NoSuchVm => {}
            vm => mappings.take_for(&vm?),
        }
    }
    catalogue.mappings = Some(mappings);
    Ok(catalogue.inventory(&BTreeSet::new()))
}

pub async fn take(proxmox: &Proxmox, scope: &Scope<'_>) -> Outcome<Snapshot> {
    let (api, owner) = (&proxmox.api, scope.owner);
    let pools: Vec<&Pool> = scope.cluster.iter().flat_map(|c| c.pools.values()).collect();
    let hardware: Vec<&Hardware> = pools.iter().flat_map(|pool| pool.every_hardware()).collect();
    let mut catalogue = Catalogue::gather(proxmox, template_names(&hardware)).await?;
    let (tag_rules, images, resource_pools, ids) = futures::try_join!(
        TagRules::read(api, &catalogue.permissions, &catalogue.guests),
        read_images(api, &catalogue, owner, uses_files(scope, &pools)),
        pool::list(api, owner),
        read_ids(proxmox, &catalogue, scope, &pools),
    )?;

    // A lost machine may have any name, and any VM may have an address, an ISO or a mark.
    let everything = scope.records.is_empty()
        || scope.moves_machines
        || pools.iter().any(|pool| pool.naming.is_some())
        || may_need_addresses(scope)
        || scope.cluster.is_some_and(|cluster| has_spare_iso(&images, owner, cluster));
    let mut vms = read_vms(api, &catalogue, scope, everything, &BTreeMap::new()).await?;
    for record in scope.records.values().filter(|_| scope.hands_over) {
        let vm = notes::vmid(&record.footprint).and_then(|id| vms.get_mut(&id));
        if let Some(vm) = vm.filter(|vm| vm.stamp.is_none() && vm.has_mac_of(&record.footprint)) {
            vm.stamp = Some(Stamp::for_existing(owner, &record.machine, vm));
        }
    }
    let searches: Vec<_> =
        instances(scope).map(|record| sight(api, &catalogue, &vms, owner, record)).collect();
    let sighted = try_join_all(searches).await?;

    let mut sightings = BTreeMap::new();
    for (index, (record, (sighting, vm))) in instances(scope).zip(sighted).enumerate() {
        vms.extend(vm.map(|vm| (vm.id, vm)));
        let (machine, footprint) = (record.machine.clone(), record.footprint.clone());
        let is_abandoned = index < scope.abandoned.len();
        let seen = Seen { sighting, has_twin: false, is_abandoned, machine, footprint };
        sightings.insert(seen.machine.instance, seen);
    }
    let at_risk = rule_out_twins(api, &catalogue, scope, &mut vms, &mut sightings).await?;
    let is_ours = |vm: &&Vm| vm.stamp.as_ref().is_some_and(|stamp| stamp.mark.owner == *owner);
    let has_devices = hardware.iter().any(|hardware| hardware.proxmox().pci.is_some())
        || vms.values().filter(is_ours).chain(&catalogue.templates).any(pci::has_or_had_any);
    if has_devices {
        vms.extend(read_vms(api, &catalogue, scope, true, &vms).await?);
        let mut mappings = Mappings::read(api, &proxmox.grants).await?;
        let runs = |vm: &Vm| catalogue.guests.get(&vm.id).is_some_and(Resource::is_running);
        vms.values().filter(|vm| is_ours(vm) || runs(vm)).for_each(|vm| mappings.take_for(vm));
        catalogue.mappings = Some(mappings);
    }
    let foreign_addresses = match everything || at_risk {
        true => addresses::foreign(api, &catalogue, owner, &vms).await?,
        false => Vec::new(),
    };
    let leases = addresses::changed_leases(api, scope, &vms, &sightings).await;
    let ours: Vec<&Vm> = vms.values().filter(is_ours).collect();
    proxmox.rivals.note_survey(owner, !ours.is_empty()).await;
    catalogue.tag_rules = tag_rules;
    catalogue.read_offers(api, &hardware, &ours).await?;
    let image_sizes = read_image_sizes(api, owner, &images, &hardware).await;
    let inventory = catalogue.inventory(&ours.iter().map(|vm| vm.id).collect());
    let ha = Outlook::read(api, &catalogue, &inventory, scope, &ours).await?;
    let catalogue = Arc::new(catalogue);
    Ok(Snapshot {
        relocator: Arc::new(Relocator::read(api, catalogue.clone(), &pools, &ours, ha).await?),
        inventory,
        foreign_addresses,
        leases,
        catalogue,
        owner: owner.clone(),
        pool_paths: pools.iter().map(|pool| (pool.name.clone(), pool.path.clone())).collect(),
        vms,
        sightings,
        resource_pools,
        images,
        image_sizes,
        ids,
    })
}

/// Whether a run could give out an address that the cluster does not have yet.
fn may_need_addresses(scope: &Scope<'_>) -> bool {
    let Some(cluster) = scope.cluster else { return false };
    let mut settled = BTreeMap::<&str, u32>::new();
    for MachineRecord { machine, life, .. } in scope.records.values() {
        let is_settled = cluster.pools.get(&machine.pool).is_some_and(|pool| {
            life.phase() > Phase::Creating
                && !pool.retired.contains(&machine.ordinal)
                && pool.hardware_on(&machine.host).nics == machine.hardware.nics
        });
        *settled.entry(&machine.pool).or_default() += u32::from(is_settled);
    }
    let control_planes = scope.records.values().filter(|record| record.machine.is_control_plane());
    // Only a cluster with one control plane can be given an endpoint.
    (cluster.endpoint.is_some() && control_planes.count() == 1)
        || cluster
            .pools
            .values()
            .any(|pool| pool.size + pool.max_surge > settled.get(&*pool.name).copied().unwrap_or(0))
}

/// The abandoned ones, then those in use.
fn instances<'a>(scope: &Scope<'a>) -> impl Iterator<Item = &'a MachineRecord> + use<'a> {
    scope.abandoned.iter().chain(scope.records.values())
}

fn template_names(hardware: &[&Hardware]) -> BTreeSet<String> {
    let names = hardware.iter().filter_map(|hardware| match &hardware.image.source {
        ImageSource::Template(name) => Some(name.clone()),
        ImageSource::Disk(_) | ImageSource::Iso(_) => None,
    });
    names.collect()
}

fn has_spare_iso(images: &[Image], owner: &Owner, cluster: &Cluster) -> bool {
    let isos = images.iter().filter(|image| image.folder.content == Content::Iso);
    isos.filter_map(|iso| image::checksum(owner, &iso.volume.id))
        .any(|sum| !names_image(cluster, sum))
}

fn uses_files(scope: &Scope<'_>, pools: &[&Pool]) -> bool {
    let recorded = scope.records.values().map(|record| &*record.machine.hardware);
    let mut hardware = recorded.chain(pools.iter().map(|pool| &pool.hardware));
    hardware.any(|hardware| !matches!(hardware.image.source, ImageSource::Template(_)))
}

/// A storage that cannot be listed stops only a cluster that `uses_files`.
async fn read_images(
    api: &Api,
    catalogue: &Catalogue,
    owner: &Owner,
    uses_files: bool,
) -> Outcome<Vec<Image>> {
    let mut folders = BTreeMap::new();
    for host in catalogue.hosts.values() {
        for content in [Content::Disk, Content::Iso] {
            for storage in catalogue.storages_for(host, content.name()) {
                let folder = StorageFolder {
                    host: host.name.clone(),
                    storage: storage.storage.clone(),
                    content,
                };
                folders.entry((storage.place(&host.name), content.name())).or_insert(folder);
            }
        }
    }
    let mut reads = Vec::new();
    for ((place, _), folder) in folders {
        reads.push(async move {
            let volumes = match folder.ours(api, owner).await {
                Err(_) if !uses_files => Vec::new(),
                volumes => volumes?,
            };
            let image = |volume| Image { folder: folder.clone(), place: place.clone(), volume };
            Ok::<Vec<Image>, Error>(volumes.into_iter().map(image).collect())
        });
    }
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

/// Nothing is fetched, so an image is measured only if it lies here or has been uploaded.
async fn read_image_sizes(
    api: &Api,
    owner: &Owner,
    images: &[Image],
    hardware: &[&Hardware],
) -> BTreeMap<String, Size> {
    let mut sizes = BTreeMap::new();
    for hardware in hardware {
        let ImageSource::Disk(artefact) = &hardware.image.source else { continue };
        if sizes.contains_key(&artefact.checksum) {
            continue;
        }
        let uploaded = images.iter().find(|image| {
            image.folder.content == Content::Disk
                && image::checksum(owner, &image.volume.id) == Some(&artefact.checksum)
        });
        let size = match uploaded {
            // One that is still being copied may not be readable.
            Some(image) => image.folder.disk_size(api, &image.volume.id).await.ok(),
            None => image::local_disk_size(artefact),
        };
        sizes.extend(size.map(|size| (artefact.checksum.clone(), size)));
    }
    sizes
}

async fn read_ids(
    proxmox: &Proxmox,
    catalogue: &Catalogue,
    scope: &Scope<'_>,
    pools: &[&Pool],
) -> Outcome<Ids> {
    let api = &proxmox.api;
    let mut reserved = HashSet::new();
    for pool in pools {
        let ordinals = (1..).filter(|ordinal| !pool.retired.contains(ordinal));
        let ordinals = ordinals.take(pool.size.saturating_add(pool.max_surge) as usize);
        reserved
            .extend(ordinals.map_while(|ordinal| vmids::pinned(pool.hardware.proxmox(), ordinal)));
    }
    let mut probes = Vec::new();
    for &id in reserved.iter().filter(|id| vmids::VALID.contains(id)) {
        let visible = catalogue.permissions.has(&format!("/vms/{id}"), "VM.Audit");
        if !visible && !catalogue.guests.contains_key(&id) {
            probes.push(async move { Ok::<_, Error>(api.is_taken(id).await?.then_some(id)) });
        }
    }
    let hidden = try_join_all(probes).await?.into_iter().flatten().collect();
    let lowest_free = match api.get::<Number>("/cluster/nextid", Params::none()).await {
        // The datacentre's own range is full, which matters only to pools without one.
        Err(error) if error.kind == Kind::Other => *vmids::VALID.start(),
        answer => answer?.small(),
    };

    for record in instances(scope) {
        // One that is not made yet will ask for its planned ID.
        let planned = || record.machine.id.as_ref()?.parse().ok();
        reserved.extend(notes::vmid(&record.footprint).or_else(planned));
    }
    proxmox.claimed.start_again(&reserved);
    Ok(Ids { lowest_free, hidden, reserved, claimed: proxmox.claimed.clone() })
}

/// No list has descriptions, so each VM that may have our mark is read: those that state knows,
/// those that are named like ours, and those that have no name yet.
pub(super) async fn read_vms(
    api: &Api,
    catalogue: &Catalogue,
    scope: &Scope<'_>,
    everything: bool,
    already: &BTreeMap<u32, Vm>,
) -> Outcome<BTreeMap<u32, Vm>> {
    let recorded: HashSet<u32> =
        instances(scope).filter_map(|record| notes::vmid(&record.footprint)).collect();
    let prefix = format!("{}-", scope.owner.cluster);
    let mut reads = Vec::new();
    for (&id, guest) in catalogue.guests.iter().filter(|(id, _)| !already.contains_key(id)) {
        let is_recorded = recorded.contains(&id);
        let alike =
            guest.name.as_ref().is_none_or(|n| n.starts_with(&prefix) || n.starts_with("VM "));
        let may_be_ours = is_recorded || (!guest.template.is_set() && (everything || alike));
        if guest.is_vm() && catalogue.is_online(&guest.node) && may_be_ours {
            reads.push(async move {
                match Vm::read(api, &guest.node, id).await {
                    Ok(vm) => Ok(Some((id, vm))),
                    // It has just moved or gone. One that state knows is searched for.
                    Err(error) if is_recorded || error.kind == Kind::NoSuchVm => Ok(None),
                    Err(error) => Err(error),
                }
            });
        }
    }
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

/// A machine that seems gone or off is unknown while another VM may be standing in for it.
/// Returns whether there is such a machine, for which every VM has then been read.
async fn rule_out_twins(
    api: &Api,
    catalogue: &Catalogue,
    scope: &Scope<'_>,
    vms: &mut BTreeMap<u32, Vm>,
    sightings: &mut BTreeMap<Uuid, Seen>,
) -> Outcome<bool> {
    let (mut at_risk, mut accounted_for) = (Vec::new(), HashSet::new());
    for record in scope.records.values() {
        let Some(Seen { sighting, .. }) = sightings.get(&record.machine.instance) else { continue };
        if twins::is_at_risk(record, sighting) {
            at_risk.push(record);
        }
        if *sighting != Sighting::Absent {
            accounted_for.extend(notes::vmid(&record.footprint));
        }
    }
    if at_risk.is_empty() {
        return Ok(false);
    }
    // A restored VM can have any name.
    let rest = read_vms(api, catalogue, scope, true, vms).await?;
    vms.extend(rest);
    let others = vms.values().filter(|vm| !accounted_for.contains(&vm.id) && !vm.flag("template"));
    let others: Vec<_> = others.collect();
    for record in at_risk {
        if let Some(seen) = sightings.get_mut(&record.machine.instance)
            && let Some(reason) =
                twins::objection(catalogue, &others, scope.owner, record, &seen.sighting)
        {
            (seen.sighting, seen.has_twin) = (Sighting::Unknown { reason }, true);
        }
    }
    Ok(true)
}

async fn sight(
    api: &Api,
    catalogue: &Catalogue,
    vms: &BTreeMap<u32, Vm>,
    owner: &Owner,
    record: &MachineRecord,
) -> Outcome<(Sighting, Option<Vm>)> {
    let MachineRecord { machine, footprint, .. } = record;
    let Some(id) = notes::vmid(footprint) else { return Ok((Sighting::Absent, None)) };
    let listed = catalogue.guests.get(&id);
    let search = Search { api, owner, machine, footprint, id };
    let present = |host: &str, power| Sighting::Present {
        id: id.to_string(),
        host: host.into(),
        running: power == Power::On,
        paused: power == Power::Paused,
    };
    Ok(match location(&search, catalogue, listed, vms.get(&id)).await {
        Ok(Location::Ours(vm)) => {
            (present(&vm.host, listed.map_or(Power::Off, Resource::power)), Some(*vm))
        }
        // Creating or deleting it waits to see whose it is.
        Ok(Location::Unfinished { .. }) => (present(&footprint.host, Power::Off), None),
        Ok(Location::Gone) => (Sighting::Absent, None),
        Ok(Location::Unknown(reason)) => (Sighting::Unknown { reason }, None),
        Err(error) if error.kind == Kind::Other => return Err(error),
        Err(error) => (Sighting::Unknown { reason: error.failure.message }, None),
    })
}

async fn location(
    search: &Search<'_>,
    catalogue: &Catalogue,
    listed: Option<&Resource>,
    vm: Option<&Vm>,
) -> Outcome<Location> {
    if let Some(guest) = listed.filter(|guest| !catalogue.is_online(&guest.node)) {
        let is_member = catalogue.hosts.contains_key(&guest.node);
        let state = if is_member { "is offline" } else { "has left the Proxmox cluster" };
        return Ok(Location::Unknown(format!("its host `{}` {state}", guest.node)));
    }
    if let Some(source) = notes::in_doubt(search.footprint) {
        if !search.makers().await?.is_empty() {
            return Ok(Location::Unfinished { host: source.to_owned() });
        }
        return search.run().await;
    }
    match (vm, listed) {
        (Some(vm), _) => Ok(search.judge(vm.clone())),
        (None, Some(_)) => search.run().await,
        (None, None) => search.unlisted().await,
    }
}

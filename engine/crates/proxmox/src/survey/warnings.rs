//! What a run leaves as it is, or cannot be sure of.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use poolwright_model::machine::Machine;
use poolwright_model::provider::Work;

use super::{Snapshot, capacity, resources};
use crate::options::ProxmoxHardware;
use crate::tags::{self, Verdict};
use crate::vm::settings::{BALLOON, balloon_minimum};

pub fn list(snapshot: &Snapshot, work: &Work<'_>) -> Vec<String> {
    let mut warnings = resources::left_behind(snapshot, work.cluster);
    let going: HashSet<&str> = work.delete.iter().chain(&work.replace).map(|m| &*m.name).collect();
    let wanted: BTreeMap<&str, &Machine> = (snapshot.recorded().chain(work.update.iter().copied()))
        .filter(|machine| !going.contains(&*machine.name))
        .map(|machine| (&*machine.name, machine))
        .collect();

    let (mut unmeasured, mut restricted) = (BTreeSet::new(), BTreeSet::new());
    let mut shrinkable = BTreeSet::new();
    for (name, machine) in wanted {
        let Some((vm, _)) = snapshot.finished(machine) else { continue };
        let host = snapshot.catalogue.hosts.get(&vm.host);
        unmeasured.extend(host.filter(|host| host.is_unmeasured()).map(|host| &host.name));
        let pool = work.cluster.and_then(|cluster| cluster.pools.get(&machine.pool));
        let hardware = pool.map_or(&*machine.hardware, |pool| &pool.hardware);
        restricted.extend(vm.tags().into_iter().filter(|tag| {
            snapshot.catalogue.tag_rules.verdict(tag) == Verdict::Restricted
                && !tags::has(&hardware.tags, tag)
                && tags::has(&snapshot.own_tags(machine), tag)
        }));
        let is_unmanaged = hardware.proxmox().balloon.is_none() && vm.original(BALLOON).is_none();
        if machine.is_node() && is_unmanaged && balloon_minimum(vm, hardware.memory).is_some() {
            shrinkable.insert(&machine.pool);
        }
        if vm.pending_keys().next().is_some()
            && let Some((_, Ok(drift))) = snapshot.drift(machine)
            && !drift.unmanaged_pending.is_empty()
        {
            let (id, keys) = (vm.id, drift.unmanaged_pending.join(","));
            warnings.push(format!(
                "{name} has pending changes to {keys}, which its next start applies; to drop \
                 them, run `qm set {id} --revert {keys}`"
            ));
        }
    }
    warnings.extend(unmeasured.into_iter().map(|host| {
        let cause = super::preflight::hidden_capacity(&snapshot.catalogue, host).message;
        format!("the room on `{host}` is not checked: {cause}")
    }));
    warnings.extend(
        restricted.into_iter().map(|tag| {
            format!("the tag `{tag}` stays: removing it takes {} on /", tags::PRIVILEGE)
        }),
    );
    warnings.extend(shrinkable.into_iter().map(|pool| {
        format!(
            "Proxmox may take memory that the kubelets of pool `{pool}` count on; \
             `proxmox.balloon: true` ends that with no reboot"
        )
    }));
    warnings.extend(doubtful_tags(snapshot, work));
    warnings.extend(capacity::overcommitted(snapshot, work));
    warnings.extend(limits_of_ha(snapshot, work));
    warnings
}

/// For the pools whose machines this run puts under high availability.
fn limits_of_ha(snapshot: &Snapshot, work: &Work<'_>) -> BTreeSet<String> {
    let (catalogue, found) = (&snapshot.catalogue, &snapshot.relocator.ha.found);
    let machines = work.create.iter().chain(&work.replace).chain(&work.update);
    let (mut seen, mut warnings) = (HashSet::new(), BTreeSet::new());
    for machine in machines.filter(|machine| machine.hardware.proxmox().ha) {
        let (pool, vm) = (&machine.pool, snapshot.vm_of(machine));
        if vm.is_some_and(|vm| found.has(vm.id)) || !seen.insert((pool, &machine.host)) {
            continue;
        }
        let (host, storages): (_, Vec<String>) = match vm {
            Some(vm) => (&vm.host, vm.disks().filter_map(|d| Some(d.storage()?.into())).collect()),
            None => {
                let placed = catalogue.place(&machine.hardware, &machine.host).into_iter();
                (&machine.host, placed.flat_map(|p| p.disks).map(|disk| disk.storage).collect())
            }
        };
        let local = storages.iter().filter_map(|name| catalogue.hosts.get(host)?.storage(name));
        warnings.extend(local.filter(|storage| !storage.shared.is_set()).map(|storage| {
            format!(
                "pool `{pool}` has `ha` and disks on the local storage `{}`. Unless you replicate \
                 them, a machine whose host fails is moved to one where it cannot start",
                storage.storage
            )
        }));
        if machine.is_control_plane() && !found.has_rules {
            warnings.insert(
                "high availability may put two control planes on one host: keeping them apart takes \
                 the rules of Proxmox VE 9"
                    .to_owned(),
            );
        }
    }
    warnings
}

fn doubtful_tags(snapshot: &Snapshot, work: &Work<'_>) -> Option<String> {
    let machines = work.create.iter().chain(&work.replace).chain(&work.update);
    let mut doubtful: BTreeSet<String> =
        machines.flat_map(|machine| tags::missing(&[], &machine.hardware.tags)).collect();
    doubtful.retain(|tag| snapshot.catalogue.tag_rules.verdict(tag) == Verdict::Unknown);
    (!doubtful.is_empty()).then(|| {
        format!(
            "machines go without those of the tags {} that the datacenter restricts; with \
             Sys.Audit on /, a plan can tell if it does",
            tags::shown(&Vec::from_iter(doubtful))
        )
    })
}

//! The plan as people read it: changes, reasons, warnings and the map of hosts.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::addon::Addon;
use poolwright_model::blueprint::role;
use poolwright_model::machine::Machine;
use poolwright_model::plan::{
    Action, Change, Deferred, Difference, ErasedDisk, HostLoad, Impact, MachineView, Operation,
    PluginStamp, Subject, Summary, Verb,
};
use poolwright_model::plugin::World;
use poolwright_model::provider::{Dimensions, ResourceChange, Sighting, Survey};
use poolwright_model::state::{Phase, State};
use poolwright_model::text::count;
use poolwright_model::wit::bootstrap::{Datastore, EndpointKind};

use crate::case::{Case, Fate, is_settled};
use crate::draft::Draft;
use crate::request::Request;

/// Deleting more machines than this in one run has to be confirmed.
const MANY: usize = 5;

pub fn summarise(
    request: &Request<'_>,
    draft: &Draft<'_>,
    resources: &[ResourceChange],
    cluster_changes: Vec<Change>,
) -> Summary {
    let mut changes: Vec<_> =
        draft.cases.iter().flat_map(|case| changes_of(request, case)).collect();
    changes.extend(resources.iter().map(resource_change));
    changes.extend(cluster_changes);
    let protect = request.cluster.protect;
    if request.converges() && request.record().is_some_and(|r| r.spec.protect != protect) {
        changes.push(Change {
            subject: Subject::Resource { resource: "cluster".to_owned() },
            action: Verb::Update,
            reason: "protect changed".to_owned(),
            differences: vec![Difference::new("protect", !protect, protect, Impact::Live)],
        });
    }

    let deferred = draft.cases.iter().filter_map(|case| {
        let differences: Vec<_> = differences(case, |i| i == Impact::NewMachinesOnly).collect();
        (!differences.is_empty()).then(|| Deferred { machine: case.name().to_owned(), differences })
    });
    let plugins = request.plugins;
    let guards = plugins.guards.iter().map(|(guard, _)| PluginStamp::of(World::Guard, &**guard));
    let stamps = [
        PluginStamp::of(World::Layout, &*plugins.layout.0),
        PluginStamp::of(World::Flavour, &*plugins.chain.flavour),
    ];
    let extensions =
        plugins.chain.extensions.iter().map(|(it, _)| PluginStamp::of(World::Extension, &**it));
    let of_addons = request.addons.iter().filter(|(_, outlook)| !outlook.objects.is_empty());
    Summary {
        objects: of_addons.map(|(name, it)| (Addon::subject(name), it.objects.clone())).collect(),
        format_version: Summary::FORMAT_VERSION,
        cluster: request.cluster.name.clone(),
        changes,
        deferred: deferred.collect(),
        erased_disks: Vec::new(),
        hosts: host_loads(request, draft),
        warnings: warnings(request, draft),
        unreachable: None,
        unseen: unseen(draft).map(|case| case.name().to_owned()).collect(),
        unhealthy: Vec::new(),
        findings: Vec::new(),
        mass_removal: mass_removal(request, draft),
        loss: crate::refound::loss(request, &draft.blueprint),
        plugins: request
            .circumstances
            .program
            .iter()
            .cloned()
            .chain(stamps)
            .chain(extensions)
            .chain(guards)
            .collect(),
    }
}

/// Read from the actions themselves, so that no way of deleting a machine can be left out.
pub fn erased_disks(
    actions: &[Action],
    state: Option<&State>,
    survey: &dyn Survey,
) -> Vec<ErasedDisk> {
    let Some(state) = state else { return Vec::new() };
    let deleted = actions.iter().filter(|action| action.operation == Operation::Delete);
    let records = deleted.filter_map(|action| state.machines.get(&action.subject));
    let mut erased = Vec::new();
    for record in records.filter(|record| survey.sighting(record) != Sighting::Absent) {
        let Machine { name, hardware, .. } = &record.machine;
        let root = role(&state.cluster.blueprint, &record.machine.role)
            .filter(|role| role.holds_data)
            .map(|_| &hardware.root);
        erased.extend(root.into_iter().chain(&hardware.data_disks).map(|disk| ErasedDisk {
            machine: name.clone(),
            slot: disk.slot,
            size: disk.size.0,
        }));
    }
    erased.sort_by(|a, b| (&a.machine, a.slot).cmp(&(&b.machine, b.slot)));
    erased
}

pub fn resource_change(change: &ResourceChange) -> Change {
    Change {
        subject: Subject::Resource { resource: change.resource.clone() },
        action: change.verb,
        reason: change.reason.clone(),
        differences: Vec::new(),
    }
}

fn differences<'a>(
    case: &'a Case<'_>,
    wanted: fn(Impact) -> bool,
) -> impl Iterator<Item = Difference> + 'a {
    case.work.differences.iter().filter(move |difference| wanted(difference.impact)).cloned()
}

/// What happens to a machine, and why. None if nothing does.
pub fn verdict(request: &Request<'_>, case: &Case<'_>) -> Option<(Verb, String)> {
    let reason = case.reason.clone();
    let record = match case.fate {
        Fate::Create => return Some((Verb::Create, reason)),
        Fate::Replace => return Some((Verb::Replace, reason)),
        Fate::Delete => return Some((Verb::Delete, reason)),
        Fate::Skipped if case.work.reconnect => return Some((Verb::Update, reason)),
        Fate::Unseen | Fate::Skipped => return None,
        Fate::Keep if !reason.is_empty() => return Some((Verb::Update, reason)),
        Fate::Keep => case.kept()?.record,
    };
    let fields: Vec<_> =
        differences(case, |i| i > Impact::NewMachinesOnly).map(|d| d.field).collect();
    let reason = match record.phase() {
        Phase::Creating => return Some((Verb::Create, "an earlier run began to create it".into())),
        phase if phase < Phase::Ready && !request.options.skip_bootstrap => {
            let state = if is_settled(record) { "Ready" } else { "set up" };
            format!("it is not {state} yet")
        }
        _ if case.work.upgrade => "it is upgraded to a new version".to_owned(),
        _ if !fields.is_empty() => format!("{} changed", fields.join(", ")),
        _ if record.disruption().is_some() => "an earlier run took it out of service".to_owned(),
        _ => return None,
    };
    Some((Verb::Update, reason))
}

fn changes_of(request: &Request<'_>, case: &Case<'_>) -> Vec<Change> {
    let view = match (&case.old, case.fate) {
        (Some(old), Fate::Keep | Fate::Delete) => {
            MachineView { host: old.known.host().to_owned(), ..old.known.record.view() }
        }
        _ => case.machine().view(),
    };
    let change = |(action, reason), differences| Change {
        subject: Subject::Machine(view.clone()),
        action,
        reason,
        differences,
    };
    let due = differences(case, |impact| impact > Impact::NewMachinesOnly).collect();
    let mut changes: Vec<_> = verdict(request, case).map(|v| change(v, due)).into_iter().collect();
    if case.new.as_ref().is_some_and(|new| new.machine.surge) && !case.is_left_alone() {
        changes
            .push(change((Verb::Delete, "it goes when the roll is over".to_owned()), Vec::new()));
    }
    changes
}

fn host_loads(request: &Request<'_>, draft: &Draft<'_>) -> Vec<HostLoad> {
    let loads = draft.inventory.hosts.iter().map(|host| HostLoad {
        host: host.name.clone(),
        online: host.online,
        zone: host.zone.is_some(),
        cores: host.cores,
        used_cores: host.used_cores,
        memory: host.memory,
        used_memory: host.used_memory,
        machines: Vec::new(),
    });
    let mut loads: Vec<_> = loads.collect();
    let index: BTreeMap<_, _> =
        draft.inventory.hosts.iter().enumerate().map(|(i, host)| (host.name.as_str(), i)).collect();
    for case in &draft.cases {
        let left = case.old.as_ref().map(|old| &old.known);
        if let Some(known) = left.filter(|known| known.exists() && known.host() != final_host(case))
            && let Some(&index) = index.get(known.host())
        {
            let (load, freed) =
                (&mut loads[index], request.survey.dimensions(&known.record.machine));
            load.used_cores = load.used_cores.saturating_sub(freed.cores);
            load.used_memory = load.used_memory.saturating_sub(freed.memory);
        }
        let Some(&index) = index.get(final_host(case)) else { continue };
        let (load, machine) = (&mut loads[index], case.machine());
        let stays = case.new.is_some() && !machine.surge;
        load.machines.extend(stays.then(|| machine.name.clone()));
        // The inventory counts a new machine as it will be, and one that exists as it was.
        let existing = case.old.as_ref().map(|old| &old.known).filter(|known| known.exists());
        let counted = match existing.filter(|known| known.host() == load.host) {
            Some(known) => &known.record.machine,
            None if case.new.is_some() => machine,
            None => continue,
        };
        let before = request.survey.dimensions(counted);
        let after = if stays { request.survey.dimensions(machine) } else { Dimensions::default() };
        load.used_cores = load.used_cores.saturating_add(after.cores).saturating_sub(before.cores);
        load.used_memory =
            load.used_memory.saturating_add(after.memory).saturating_sub(before.memory);
    }
    loads
}

pub fn final_host<'a>(case: &'a Case<'_>) -> &'a str {
    match (&case.new, &case.old) {
        (Some(new), _) => &new.host,
        (None, Some(old)) => old.known.host(),
        (None, None) => &case.machine().host,
    }
}

fn unseen<'a>(draft: &'a Draft<'_>) -> impl Iterator<Item = &'a Case<'a>> {
    draft.cases.iter().filter(|case| case.fate == Fate::Unseen)
}

fn warnings(request: &Request<'_>, draft: &Draft<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for case in unseen(draft) {
        warnings.push(format!("{} is unknown, and is left alone: {}", case.name(), case.reason));
    }

    let skipped = draft.cases.iter().filter(|case| case.fate == Fate::Skipped).count();
    if skipped > 0 {
        let machines = count(skipped, "other machine");
        warnings.push(format!("unfinished work on {machines} is left for `engine run`"));
    }

    let staying = |case: &&Case<'_>| case.new.as_ref().is_some_and(|new| !new.machine.surge);
    let control_planes: Vec<_> = draft.control_planes().filter(staying).collect();
    let members = control_planes.len();
    if members == 1 {
        warnings.push("the one control plane is a single point of failure".to_owned());
    } else if draft.blueprint.datastore == Datastore::Voting && members % 2 == 0 {
        warnings.push(format!(
            "{members} control planes survive no more failures than {}, because a majority must \
             stay up; use an odd number",
            members - 1
        ));
    }
    // A zone has many hosts, and the provider spreads machines over them.
    let mut by_host = BTreeMap::<_, Vec<&Machine>>::new();
    for case in control_planes.iter().filter(|case| case.machine().region.is_none()) {
        by_host.entry(final_host(case)).or_default().push(case.machine());
    }
    for (host, machines) in by_host.iter().filter(|(_, machines)| machines.len() > 1) {
        warnings.push(format!("{} control planes share the host {host}", machines.len()));
    }
    if let EndpointKind::Balancer(pool) = &draft.facts.endpoint.kind {
        warnings.push(format!(
            "the machine of pool `{pool}` is a single point of failure for the API; a `vip` is not"
        ));
    }
    let hosts = &request.survey.inventory().hosts;
    let unknown =
        request.closed_hosts.iter().filter(|name| !hosts.iter().any(|h| h.name == **name));
    warnings.extend(unknown.map(|name| format!("the site file closes `{name}`, which is no host")));
    warnings.extend(draft.warnings.iter().cloned());
    warnings.extend(draft.blueprint.warnings.iter().cloned());
    let recipes = draft.cases.iter().filter_map(|case| Some(&case.new.as_ref()?.recipe));
    warnings.extend(BTreeSet::from_iter(recipes.flat_map(|r| &r.warnings)).into_iter().cloned());
    warnings
}

fn mass_removal(request: &Request<'_>, draft: &Draft<'_>) -> Option<String> {
    let deleted = draft.cases.iter().filter(|case| case.fate == Fate::Delete).map(Case::machine);
    let deleted: Vec<_> = deleted.filter(|machine| !machine.surge).collect();
    let pools: BTreeSet<_> = (deleted.iter().map(|machine| machine.pool.as_str()))
        .filter(|pool| !request.cluster.pools.contains_key(*pool))
        .collect();
    match Vec::from_iter(pools).join("`, `") {
        pools if !pools.is_empty() => Some(format!("it removes the whole of `{pools}`")),
        _ => (deleted.len() > MANY).then(|| format!("it deletes {} machines", deleted.len())),
    }
}

//! Decides the fate of every machine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use poolwright_model::blueprint::role;
use poolwright_model::cluster::Cluster;
use poolwright_model::hardware::Hardware;
use poolwright_model::machine::Machine;
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::provider::Sighting;
use poolwright_model::state::Phase;
use poolwright_model::wit::bootstrap::{self as wit, Blueprint, Datastore, EndpointKind};
use poolwright_model::wit::placing::Placement;
use poolwright_model::wit::{CONTROL_PLANE, WORKER};
use poolwright_model::{Labels, Problem};

use crate::case::{Case, Changes, Fate, New, Old, POWER, is_settled};
use crate::draft::Draft;
use crate::machines::{MachineBuilder, carried_over, outdated};
use crate::placement::Placer;
use crate::recipe::{Hashed, Peers, Recipe, RecipeBuilder};
use crate::refusal::Refusal;
use crate::request::Request;
use crate::roster::{Known, Roster, call_roll};
use crate::scope::Scope;
use crate::{facts, hooks, refound, upkeep};

/// Replacements that the flavour asks for, and surge machines, show only in a draft, and change
/// it. So there may be a second one.
pub fn draft<'a>(request: &Request<'a>) -> Result<Draft<'a>, Refusal> {
    let mut roster = call_roll(request)?;
    let first = attempt(request, &roster, &BTreeMap::new())?;
    let doomed = doomed(request, &first);
    let surge = surge_needed(request, &first);
    if doomed.is_empty() && surge.is_empty() {
        return Ok(first);
    }
    for (name, (reason, _)) in &doomed {
        if let Some(known) = roster.get_mut(name.as_str()) {
            known.condemned = Some(reason.clone());
        }
    }
    let mut second = attempt(request, &roster, &surge)?;
    for case in &mut second.cases {
        if let Some((_, differences)) = doomed.get(case.name()) {
            case.work.differences.clone_from(differences);
        }
    }
    Ok(second)
}

/// The machines that have to be replaced, each with the reason and the differences that force it.
fn doomed(request: &Request<'_>, draft: &Draft<'_>) -> BTreeMap<String, (String, Vec<Difference>)> {
    let mut doomed = BTreeMap::new();
    for case in &draft.cases {
        let mut forcing = case.work.differences.clone();
        forcing.retain(|difference| difference.impact == Impact::Replace);
        forcing.extend(made_wrongly(request, case));
        forcing.extend(refound::unfit(request, &draft.blueprint, case));
        let fields: Vec<_> = forcing.iter().map(|d| d.field.as_str()).collect();
        let reason = match case.work.migration {
            _ if forcing.is_empty() => continue,
            Some(_) => case.reason.clone(),
            None => format!("{} cannot change in place", fields.join(", ")),
        };
        doomed.insert(case.name().to_owned(), (reason, forcing));
    }
    doomed
}

fn surge_needed(request: &Request<'_>, draft: &Draft<'_>) -> BTreeMap<String, u32> {
    if !request.initialised() || request.refounds() {
        return BTreeMap::new();
    }
    let control_plane_can_grow = draft.blueprint.datastore != Datastore::Single
        && draft.facts.endpoint.kind != EndpointKind::Direct
        && !draft.upgrade_pending(request);
    let mut surge = BTreeMap::new();
    // Beside a stand-in, the only control plane would be half of a quorum, and could not restart.
    let alone = draft.control_planes().filter(|case| case.new.is_some()).count() == 1;
    let restarts_alone =
        |case: &Case<'_>| alone && case.machine().is_control_plane() && case.outgoing().is_none();
    let rolled = draft.cases.iter().filter(|case| case.drains() && !restarts_alone(case));
    for pool in rolled.filter_map(|case| request.cluster.pools.get(&case.machine().pool)) {
        let most = match pool.role == CONTROL_PLANE {
            true => pool.max_surge.min(control_plane_can_grow.into()),
            false => pool.max_surge,
        };
        if most > 0 {
            let borrowed = surge.entry(pool.name.clone()).or_insert(0);
            *borrowed = most.min(*borrowed + 1);
        }
    }
    surge
}

fn attempt<'a>(
    request: &Request<'a>,
    roster: &Roster<'a>,
    surge: &BTreeMap<String, u32>,
) -> Result<Draft<'a>, Refusal> {
    let mut placer = Placer::new(request, roster);
    let settled = placer.place()?;
    let borrowed = if surge.is_empty() { vec![] } else { placer.place_surge(&settled, surge)? };
    let placements = settled.iter().map(|p| (p, false)).chain(borrowed.iter().map(|p| (p, true)));

    Refusal::unless_empty(placer.names.clashes(settled.iter().chain(&borrowed)))?;

    let mut builder = MachineBuilder::new(request, roster);
    let mut unplaced = roster.clone();
    let (mut cases, mut problems, mut fatal) = (Vec::new(), Vec::new(), Vec::new());
    for (placement, surge) in placements {
        let known = unplaced.remove(placer.names.of(placement).as_str());
        match open_case(request, &placer, &mut builder, placement, surge, known, &mut problems) {
            Ok(case) => cases.push(case),
            Err(problem) => fatal.push(problem),
        }
    }
    cases.extend(unplaced.into_values().map(|known| leaver(request, known)));
    cases.sort_by_cached_key(|case| (case.machine().pool.clone(), case.machine().ordinal));
    Refusal::unless_empty(fatal)?;
    let scope = Scope::of(request, &cases);
    if let Some(scope) = &scope {
        scope.narrow(request, &mut cases)?;
    }
    problems.extend(assign_ids(request, &mut cases));

    let staying: Vec<_> = staying(&cases).collect();
    let provider = &placer.inventory.provider;
    let facts = facts::cluster(request.cluster, request.record(), provider, &staying);
    let not_workers = staying.iter().filter(|machine| machine.role != WORKER);
    let peers: Vec<_> = not_workers.map(|machine| facts::peer(machine)).collect();
    let chain = &request.plugins.chain;
    let blueprint = facts::blueprint(request.cluster, chain, &facts, &peers, request.grants)?;
    let cluster_units = add_recipes(request, &facts, &blueprint, &mut cases)?;

    if let Some(scope) = &scope {
        scope.keep_only_peer_work(request, &facts, &blueprint, &mut cases);
    }

    let made = cases.iter().filter(|case| case.creates()).filter_map(|case| case.new.as_ref());
    problems.extend(made.filter_map(|new| new.recipe.cannot_be_made.clone()));
    let growing = cases.iter().filter(|case| case.creates()).map(|case| &*case.machine().pool);
    let growing: BTreeSet<_> = growing.collect();
    let warnings = growing.into_iter().flat_map(|pool| placer.left_out(pool)).collect();
    let inventory = placer.inventory;
    let cluster_versions = crate::versions::of_cluster(request, &blueprint, &cases);
    let mut draft = Draft {
        cases,
        cluster_versions,
        facts,
        blueprint,
        cluster_units,
        inventory,
        warnings,
        owed_renewals: Vec::new(),
        problems,
    };
    upkeep::add(request, &mut draft);
    Ok(draft)
}

/// A machine that never came into service may be unable to, as with a wrong gateway or image, and
/// has nothing to lose. So it is not left outdated: these differences have it built anew.
fn made_wrongly(request: &Request<'_>, case: &Case<'_>) -> Vec<Difference> {
    let Some(record) = case.kept().map(|known| known.record) else { return Vec::new() };
    let unused = !is_settled(record)
        && record.reset.is_none()
        && !request.options.skip_bootstrap
        && !record.machine.protect
        && (!request.initialised()
            || (record.phase() < Phase::Joining && !record.machine.was_recovered()));
    let mut differences = case.work.differences.clone();
    differences.retain(|difference| unused && difference.impact == Impact::NewMachinesOnly);
    differences.iter_mut().for_each(|difference| difference.impact = Impact::Replace);
    differences
}

/// The machines that exist when the run is over.
fn staying<'a>(cases: &'a [Case<'_>]) -> impl Iterator<Item = &'a Machine> {
    cases.iter().filter_map(|case| Some(&*case.new.as_ref()?.machine)).filter(|m| !m.surge)
}

fn open_case<'a, 'r>(
    request: &'r Request<'r>,
    placer: &Placer<'_>,
    builder: &mut MachineBuilder<'r>,
    placement: &Placement,
    surge: bool,
    known: Option<Known<'a>>,
    problems: &mut Vec<Problem>,
) -> Result<Case<'a>, Problem> {
    let pool = &request.cluster.pools[&placement.pool];
    let host = placer.host(&placement.host);
    let case = |fate, reason: &str, known: Option<Known<'a>>, machine, work| Case {
        fate,
        reason: reason.to_owned(),
        old: known.map(|known| Old { known, recipe: Recipe::default() }),
        new: Some(New::on_host(machine, &placement.host)),
        work,
    };
    let Some(known) = known else {
        let machine = builder.fresh(pool, placer.names.of(placement), placement, host, surge)?;
        let reason = if surge { "it stands in during the roll" } else { &placement.reason };
        return Ok(case(Fate::Create, reason, None, machine, Changes::default()));
    };

    let (record, old) = (known.record, &known.record.machine);
    let mut machine = builder.updated(pool, placement, old);
    let unmade = record.phase() == Phase::Creating;
    // The first release did not note which options were stated.
    let stated = || old.hardware.stated.clone();
    let redefined = unmade
        && (Hardware { stated: stated(), ..Hardware::clone(&machine.hardware) } != *old.hardware
            || placement.host != old.host
            || placement.address != old.address().map(|address| address.to_string()));
    let redefined = redefined.then(|| "it was never finished, and has been redefined".to_owned());
    if let Some(reason) = known.condemned.clone().or(redefined) {
        let mut machine = builder.fresh(pool, old.name.clone(), placement, host, surge)?;
        machine.id =
            machine.id.or_else(|| record.footprint.id.clone().filter(|_| !known.abandoned));
        return Ok(case(Fate::Replace, &reason, Some(known), machine, Changes::default()));
    }
    if let Some(reason) = known.unseen().map(str::to_owned) {
        return Ok(case(Fate::Unseen, &reason, Some(known), old.clone(), Changes::default()));
    }

    let mut work = Changes::default();
    if !unmade {
        match request.survey.differences(record, &machine) {
            Ok(differences) => work.differences = differences,
            // The edit that it is about is no work of such a run.
            Err(_) if !request.goal.builds() => {}
            Err(mut problem) => {
                if problem.path.is_empty() {
                    problem.path.clone_from(&pool.path);
                }
                problems.push(problem);
            }
        }
        // A stopped machine is mended before it starts, as it may not start otherwise.
        let boots = known.is_stopped() && !known.is_paused();
        for difference in work.differences.iter_mut().filter(|_| boots) {
            if difference.impact == Impact::Reboot {
                difference.impact = Impact::Live;
            }
        }
        let most = work.differences.iter().map(|difference| difference.impact).max();
        work.provider = most.filter(|impact| *impact > Impact::NewMachinesOnly);
        work.differences.extend(outdated(pool, &known, host));
    }
    if known.is_stopped() {
        let from = if known.is_paused() { "paused" } else { "off" };
        work.differences.push(Difference::new(POWER, from, "on", Impact::Live));
    }
    if machine.protect != old.protect {
        work.differences.push(Difference::new(
            "protect",
            old.protect,
            machine.protect,
            Impact::Live,
        ));
    }
    machine.hardware = carried_over(request.survey, &old.hardware, &machine.hardware);
    Ok(case(Fate::Keep, "", Some(known), machine, work))
}

fn leaver<'a>(request: &Request<'_>, known: Known<'a>) -> Case<'a> {
    let machine = &known.record.machine;
    let reason = match request.cluster.pools.get(&machine.pool) {
        _ if machine.surge => "the roll that it stood in for is over".to_owned(),
        None => format!("the pool `{}` is no longer in the cluster file", machine.pool),
        Some(pool) if pool.retired.contains(&machine.ordinal) => {
            "its ordinal is retired".to_owned()
        }
        Some(pool) => format!("the pool's size is {}", pool.size),
    };
    let old = Some(Old { known, recipe: Recipe::default() });
    Case { fate: Fate::Delete, reason, old, new: None, work: Changes::default() }
}

fn assign_ids(request: &Request<'_>, cases: &mut [Case<'_>]) -> Vec<Problem> {
    // Only a successor can count on its predecessor's ID: nothing else waits for that deletion.
    let replaced = cases.iter().filter(|case| case.fate == Fate::Replace);
    let freed: BTreeSet<_> = replaced
        .filter_map(|case| match &case.old.as_ref()?.known.sighting {
            Sighting::Present { id, .. } | Sighting::Broken { id, .. } => Some(id.clone()),
            _ => None,
        })
        .collect();
    let mut fresh: Vec<_> = (cases.iter_mut())
        .filter(|case| matches!(case.fate, Fate::Create | Fate::Replace))
        .filter_map(|case| Some(Arc::make_mut(&mut case.new.as_mut()?.machine)))
        .collect();
    request.survey.assign(&mut fresh, &freed)
}

/// Gives each case its units, and returns the cluster's own.
fn add_recipes(
    request: &Request<'_>,
    facts: &wit::Cluster,
    blueprint: &Blueprint,
    cases: &mut [Case<'_>],
) -> Result<Vec<Hashed>, Refusal> {
    let closing = Peers::new(blueprint, staying(cases));
    // While the run lasts, those that come and those that go are all peers, so that a balancer is
    // never left without a backend. One whose address is not known yet cannot be.
    let present = cases.iter().filter(|case| !case.creates() || case.machine().address().is_some());
    let interim = Peers::new(blueprint, present.map(Case::machine));
    let mut builder = RecipeBuilder::new(request, facts, blueprint);

    let is_pair = blueprint.datastore == Datastore::Voting
        && cases.iter().filter(|case| case.machine().is_control_plane()).count() == 2;

    for case in cases {
        let joined = case.kept().filter(|known| is_settled(known.record));
        let installed = joined.map_or_else(Labels::new, |known| known.record.versions.clone());
        // Only a node has steps for leaving, and another's pool may have taken its secrets with it.
        let outgoing = case.outgoing().is_some() && case.machine().is_node();
        if let Some(old) = case.old.as_mut().filter(|_| outgoing) {
            let record = old.known.record;
            old.recipe = builder.recipe(&record.machine, &record.versions, &interim)?;
        }
        let Some(new) = &mut case.new else { continue };
        let machine = &new.machine;
        let mut peers = &interim;
        if !machine.surge && interim.of(&machine.role) != closing.of(&machine.role) {
            new.closing = builder.recipe(machine, &installed, &closing)?.units;
        } else if !machine.surge {
            peers = &closing;
        }
        new.recipe = builder.recipe(machine, &installed, peers)?;
        new.closing.retain(|closing| {
            let same = new.recipe.units.iter().any(|unit| unit.hash == closing.hash);
            !same && closing.impact() > Some(Impact::NewMachinesOnly)
        });
        let holds_data = role(blueprint, &machine.role).is_some_and(|role| role.holds_data);
        if !request.options.skip_bootstrap {
            case.compare_guest(request, blueprint);
        }
        if case.kept().is_some_and(|known| known.record.has_own_set_up()) {
            defer(&mut case.work, |unit| !hooks::is_users(&unit.unit));
        }
        if holds_data {
            // An edit never replaces it.
            defer(&mut case.work, |unit| unit.impact() == Some(Impact::Replace));
            let forcing = case.work.differences.iter_mut().filter(|d| d.impact == Impact::Replace);
            forcing.for_each(|difference| difference.impact = Impact::NewMachinesOnly);
        }
        // Neither of two members can restart, and a step that a release has mended can wait.
        if is_pair && case.machine().is_control_plane() && is_unedited(request, case.machine()) {
            defer(&mut case.work, |unit| {
                unit.impact() == Some(Impact::Restart) && !hooks::is_users(&unit.unit)
            });
        }
    }
    Ok(blueprint.units.iter().map(|unit| builder.hashed(unit.clone(), &closing)).collect())
}

/// Whether the flavour is told to set the machine up as in the last run.
fn is_unedited(request: &Request<'_>, machine: &Machine) -> bool {
    let settings = |cluster: &Cluster| {
        let pool = cluster.pools.get(&machine.pool).map(|pool| pool.settings.clone());
        (cluster.flavour.settings.clone(), pool)
    };
    request.record().is_some_and(|record| {
        settings(&record.spec) == settings(request.cluster)
            && record.secret_revisions == *request.secret_revisions
    })
}

/// Leaves these units out of the run, and only shows the machine as outdated.
fn defer(work: &mut Changes, is_deferred: impl Fn(&Hashed) -> bool) {
    for hashed in work.units.extract_if(.., |hashed| is_deferred(hashed)) {
        for difference in work.differences.iter_mut().filter(|d| d.field == hashed.unit.name) {
            difference.impact = Impact::NewMachinesOnly;
        }
    }
}

//! Turns a cluster, its state and a survey of the site into a plan. Nothing here does I/O.

mod abandoned;
mod adopt;
mod case;
mod chain;
mod check;
mod checker;
mod correct;
mod destroy;
mod draft;
mod drafting;
mod endpoint;
mod facts;
mod graph;
mod guards;
mod health;
mod hooks;
mod limits;
mod login;
mod machines;
mod names;
mod neighbours;
mod offers;
mod placement;
mod probes;
mod recipe;
mod recover;
mod refound;
mod refusal;
mod release;
mod request;
mod roster;
mod rules;
mod schedule;
mod scope;
mod summary;
mod targets;
#[cfg(test)]
mod tests;
mod upkeep;
mod versions;

use poolwright_model::addon::{Content, erase_contents};
use poolwright_model::blueprint;
use poolwright_model::intent::{Goal, Intent};
use poolwright_model::machine::Machine;
use poolwright_model::observation::Observation;
use poolwright_model::plan::{Action, Plan, Verb};
use poolwright_model::provider::{ResourceChange, Wanted, Work};
use poolwright_model::state::{ClusterRecord, FailedStep, Founding};
use poolwright_model::wit::bootstrap::{Blueprint, Endpoint};
use poolwright_model::wit::steps::Part;

pub use adopt::{Inspection, Sighted, adopt, claim, inspection_units, to_find};
pub use chain::{Chain, Extensions, amend_blueprint, for_extension};
pub use check::{check_blueprint, check_layout, check_recipe};
pub use correct::{corrected, follow_leases};
pub use destroy::destroy;
pub use facts::validate;
pub use guards::{Guards, review_ending};
pub use placement::visible_inventory;
pub use poolwright_model::intent::Options;
pub use probes::probes;
pub use recover::recover;
pub use refound::holds_datastore;
pub use refusal::Refusal;
pub use release::release;
pub use request::{Allocation, Circumstances, Plugins, Request};

use crate::case::Fate;
use crate::draft::Draft;

/// Settles every choice, and refuses what is known to be unsafe or impossible.
pub fn plan(request: &Request<'_>) -> Result<Plan, Refusal> {
    let state = request.state.map(|state| corrected(state, request.survey, request.observation));
    let equipped = facts::equipped(request);
    let cluster = equipped.as_ref().unwrap_or(request.cluster);
    let settled = Request { state: state.as_ref(), cluster, ..*request };
    let targets = targets::settle(&settled)?;
    let Intent { goal, options } = &targets.intent;
    let settled = Request { goal, options, ..settled };
    let (mut plan, owed_renewals) = match refound::state_after_reset(&settled)? {
        None => plan_settled(&settled)?,
        // What was seen of the cluster goes with its control planes.
        Some(reset) => {
            let observation = &Observation::default();
            plan_settled(&Request { state: Some(&reset), observation, ..settled })?
        }
    };
    plan.summary.warnings.extend(targets.warnings);
    plan.record.begun = targets.begun;
    if let Some((stored, mut state)) = request.state.zip(state) {
        plan.record.refounding.clone_from(&stored.cluster.refounding);
        for name in owed_renewals {
            state.machines.entry(name).and_modify(|record| record.renewal_owed = true);
        }
        let records = state.machines.into_values().zip(stored.machines.values());
        plan.corrected = records.filter(|(now, then)| now != *then).map(|(now, _)| now).collect();
    }
    Ok(plan)
}

/// With the machines that the plan leaves owing a renewal.
fn plan_settled(request: &Request<'_>) -> Result<(Plan, Vec<String>), Refusal> {
    let draft = drafting::draft(request)?;
    let broken = rules::broken_by(request, &draft);
    let is_unsafe = !broken.is_empty();
    let mut problems = [draft.problems.clone(), broken].concat();
    problems.extend(limits::passed_by(request, &draft));
    problems.extend(endpoint::uncertified(request, &draft));
    problems.extend(login::refusal(request, &draft));
    problems.extend(scope::upgrade_first(request, &draft));
    problems.extend(neighbours::clashes(request, &draft));
    problems.extend(rules::undeclared_operation(request, &draft));
    let doubt = endpoint::doubted_vip(request, &draft).map_err(|problem| problems.push(problem));
    let resources = resource_changes(request, &draft);
    let work = work(request, &draft, &resources);
    Refusal::unless_possible(request.survey, &work, problems, is_unsafe)?;

    let schedule = schedule::build(request, &draft, &resources)?;
    let harms = checker::check(&schedule.actions, &checker::Facts::new(request, &draft));
    if !harms.is_empty() {
        return Err(Refusal::Unsafe(harms));
    }
    let mut summary = summary::summarise(request, &draft, &resources, schedule.changes);
    health::report(request.observation, &draft, &mut summary);
    summary.erased_disks = summary::erased_disks(&schedule.actions, request.state, request.survey);
    summary.warnings.extend(request.survey.warnings(&work));
    summary.warnings.extend(doubt.ok().flatten());
    summary.warnings.extend(names::kept(request, &draft));
    summary.warnings.extend(refound::workers_ahead(request, &draft));
    let given_up =
        draft.cases.iter().filter_map(|case| case.outgoing().filter(|o| o.known.abandoned));
    let earlier = request.record().into_iter().flat_map(|record| &record.abandoned);
    let records = earlier.chain(given_up.map(|old| old.known.record));
    let then = "`engine run` deletes it if that host returns.";
    summary.warnings.extend(abandoned::warnings(request.survey, records, then));
    summary.findings = guards::review(request, &draft, &summary, &schedule.actions)?;
    let failures = open_failures(request, &schedule.actions);
    let plan = Plan {
        summary,
        record: ClusterRecord { failures, ..cluster_record(request, &draft) },
        corrected: Vec::new(),
        probes: schedule.probes,
        restores: if let Goal::Restore { taken } = request.goal {
            Some(taken.clone())
        } else {
            None
        },
        actions: schedule.actions,
    };
    Ok((plan, draft.owed_renewals))
}

/// A failure is forgotten once its step is no longer wanted, as when an edit is taken back.
fn open_failures(request: &Request<'_>, actions: &[Action]) -> Vec<FailedStep> {
    let mut failures = request.record().map(|record| record.failures.clone()).unwrap_or_default();
    // Any other plan lacks steps that are still wanted.
    if request.converges() && !request.options.skip_bootstrap {
        failures.retain(|FailedStep { subject, step, .. }| {
            let mut own = actions.iter().filter(|action| action.subject == *subject);
            own.any(|action| action.operation.title().as_ref() == Some(step))
        });
    }
    failures
}

fn resource_changes(request: &Request<'_>, draft: &Draft<'_>) -> Vec<ResourceChange> {
    let wanted =
        || draft.cases.iter().filter_map(|case| Some((case, &*case.new.as_ref()?.machine)));
    let machines: Vec<_> = wanted().map(|(_, machine)| machine).collect();
    let creating: Vec<_> =
        wanted().filter(|(case, _)| case.creates()).map(|(_, machine)| machine).collect();
    let changes_for = |machines: &[&Machine], creating: &[&Machine]| {
        let (cluster, ports) = (request.cluster, &draft.blueprint.ports);
        request.survey.resources(Some(&Wanted { cluster, machines, creating, ports }))
    };
    let mut changes = changes_for(&machines, &creating);
    if !request.converges() {
        // What would change with the machines left as they are is not this run's work.
        let recorded = request.state.iter().flat_map(|state| state.machines.values());
        let unrelated = changes_for(&Vec::from_iter(recorded.map(|record| &record.machine)), &[]);
        let needed = |change: &ResourceChange| change.verb == Verb::Create && !creating.is_empty();
        changes.retain(|change| needed(change) || !unrelated.contains(change));
    }
    changes
}

fn work<'a>(
    request: &'a Request<'_>,
    draft: &'a Draft<'_>,
    resources: &'a [ResourceChange],
) -> Work<'a> {
    let mut work = Work { cluster: Some(request.cluster), resources, ..Work::default() };
    for case in &draft.cases {
        let machine = case.machine();
        let abandoned = case.outgoing().filter(|old| old.known.abandoned);
        work.dead_hosts.extend(abandoned.map(|old| old.known.record.footprint.host.as_str()));
        work.migrate.extend(case.work.migration.as_ref().map(|to| (machine, to.to.as_str())));
        match case.fate {
            _ if abandoned.is_some() => work.create.extend(case.creates().then_some(machine)),
            Fate::Delete => work.delete.push(machine),
            Fate::Replace => work.replace.push(machine),
            _ if case.creates() => work.create.push(machine),
            _ if case.needs_provider() => work.update.push(machine),
            _ => {}
        }
        if let Some(text) = case.new.as_ref().and_then(|new| new.recipe.boot_data.as_ref())
            && case.creates()
        {
            let literal = |part: &Part| if let Part::Literal(text) = part { text.len() } else { 0 };
            work.boot_data.insert(&machine.name, text.parts.iter().map(literal).sum());
        }
    }
    work
}

/// The stored record with this run's document and blueprint, or a new one.
fn cluster_record(request: &Request<'_>, draft: &Draft<'_>) -> ClusterRecord {
    let mut record = new_record(request, draft.blueprint.clone(), draft.facts.endpoint.clone());
    record.regions.extend(draft.cases.iter().filter_map(|case| case.machine().region.clone()));
    let Some(stored) = request.record() else { return record };
    record.regions.extend(stored.regions.iter().cloned());
    record.source = record.source.or_else(|| stored.source.clone());
    if !request.converges() {
        // `destroy` goes by these, and edits to them wait for `run` like any other.
        record.spec.protect = stored.spec.protect;
        record.spec.guards.clone_from(&stored.spec.guards);
        for (name, pool) in stored.spec.pools.iter().filter(|(_, pool)| pool.protect) {
            record.spec.pools.entry(name.clone()).or_insert_with(|| pool.clone()).protect = true;
        }
    }
    ClusterRecord {
        // They change only once the old control planes are given up.
        versions: if request.refounds() { &stored.versions } else { &draft.cluster_versions }
            .clone(),
        endpoint_unsettled: endpoint::is_unsettled(request, draft),
        abandoned: abandoned::remaining(stored, request.survey),
        founding: stored.founding.clone(),
        snapshot_for: stored.snapshot_for.clone(),
        credentials_for: stored.credentials_for.clone(),
        units: stored.units.clone(),
        addons: schedule::records_of_addons(request),
        secrets: stored.secrets.clone(),
        handover: stored.handover.filter(|_| !request.restores()),
        adopted: stored.adopted.clone(),
        ..record
    }
}

fn new_record(request: &Request<'_>, blueprint: Blueprint, endpoint: Endpoint) -> ClusterRecord {
    let (public_endpoint, public_endpoint_changes) = request.public_endpoint();
    let (mut spec, mut document) = (request.cluster.clone(), request.document.clone());
    spec.addons.iter_mut().for_each(|addon| addon.content = Content::NotStored);
    erase_contents(&mut document);
    ClusterRecord {
        public_endpoint,
        public_endpoint_changes,
        owner: request.owner.clone(),
        site: request.site.to_owned(),
        spec,
        document,
        regions: Default::default(),
        flavour: request.plugins.chain.name().to_owned(),
        flavour_digest: Some(request.plugins.chain.flavour.digest().to_owned()),
        extension_digests: request.plugins.chain.extension_digests(),
        versions: blueprint::versions(&blueprint),
        blueprint: Blueprint { units: Vec::new(), ..blueprint },
        endpoint,
        founding: Founding::NotStarted,
        snapshot_for: Default::default(),
        credentials_for: None,
        units: Default::default(),
        addons: Default::default(),
        secret_revisions: request.secret_revisions.clone(),
        secrets: Default::default(),
        destroying: false,
        failures: Vec::new(),
        source: request.source.cloned(),
        begun: None,
        refounding: None,
        endpoint_unsettled: false,
        abandoned: Vec::new(),
        handover: None,
        adopted: Default::default(),
    }
}

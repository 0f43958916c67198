//! The plan that takes over a running cluster. It restarts nothing.

mod claim;
mod judge;

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::Problem;
use poolwright_model::machine::Machine;
use poolwright_model::plan::{
    Action, Change, Difference, Impact, Milestone, Operation, Plan, Subject, Verb,
};
use poolwright_model::state::{MachineRecord, State};
use poolwright_model::units::Mac;
use poolwright_model::wit::bootstrap::Access;
use poolwright_model::wit::steps::{Moment, Unit};
use serde_json::Value;

pub use self::claim::{claim, to_find};
use crate::case::{Case, node_metadata};
use crate::draft::Draft;
use crate::graph::{Chain, Graph};
use crate::offers::not_offered;
use crate::probes::Asker;
use crate::recipe::Hashed;
use crate::refusal::Refusal;
use crate::request::Request;
use crate::{checker, facts, guards, health, hooks, rules, schedule, summary};

/// What the machines said to the user's own login.
#[derive(Debug, Clone, Default)]
pub struct Inspection {
    pub machines: BTreeMap<String, Sighted>,
    /// The control plane that gave the secrets.
    pub source: String,
    /// The names of those secrets.
    pub learnt: BTreeSet<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Sighted {
    pub boot_id: String,
    pub macs: Vec<Mac>,
    /// The fingerprint of its SSH host key.
    pub host_key: Option<String>,
    /// What each `inspect` unit printed.
    pub answers: BTreeMap<String, Vec<Value>>,
}

/// Its Node is the last thing that an adoption sees to.
pub(crate) fn is_unfinished(record: &MachineRecord) -> bool {
    record.machine.adopted && record.node.is_none()
}

fn with_devices<T>(request: &Request<'_>, work: impl FnOnce(&Request<'_>) -> T) -> T {
    let equipped = facts::equipped(request);
    work(&Request { cluster: equipped.as_ref().unwrap_or(request.cluster), ..*request })
}

/// The units that an inspection runs, by machine.
pub fn inspection_units(
    request: &Request<'_>,
    state: &State,
) -> Result<BTreeMap<String, Vec<Unit>>, Refusal> {
    let provider = &request.survey.inventory().provider;
    let asker = Asker::new(state, &request.plugins.chain, provider, request.grants);
    let moments = [Moment::Inspect, Moment::Credentials, Moment::Observe];
    let units = asker.units(state.machines.values(), &moments)?;
    let inspects = |name| units[name].iter().any(|unit: &Unit| unit.moment == Moment::Inspect);
    match state.machines.iter().all(|(name, it)| !it.machine.is_node() || inspects(name)) {
        true => Ok(units),
        false => Err(not_offered(request, "adopt a cluster").into()),
    }
}

/// `claimed` is what [`claim`] gave. With no `inspection`, it is the plan as far as the site shows.
pub fn adopt(
    request: &Request<'_>,
    claimed: &State,
    inspection: Option<&Inspection>,
) -> Result<Plan, Refusal> {
    with_devices(request, |request| {
        let mut problems = judge::hardware(request, claimed);
        let mut warnings = BTreeSet::new();
        if let Some(inspection) = inspection {
            // Another machine's settings would only mislead.
            Refusal::unless_empty(judge::identities(request, claimed, inspection))?;
            problems.extend(judge::running_versions(request, claimed));
            warnings = judge::settings(request, claimed, inspection, &mut problems)?;
            warnings.extend(judge::foreign_nodes(request, claimed));
            // Last, since a wrong datastore or role in the file would explain it.
            if let Some(why) =
                request.observation.members.why_unknown().filter(|_| problems.is_empty())
            {
                let problem = Problem::new("", format!("etcd's members are unknown: {why}"));
                problems.push(problem.help("only a healthy cluster is adopted"));
            }
        }
        Refusal::unless_empty(problems)?;

        let state = crate::corrected(claimed, request.survey, request.observation);
        let mut plan = plan(&Request { state: Some(&state), ..*request }, request, inspection)?;
        plan.summary.warnings.extend(warnings);
        Ok(plan)
    })
}

/// `stored` is the same request with the state as it is stored.
fn plan(
    request: &Request<'_>,
    stored: &Request<'_>,
    inspection: Option<&Inspection>,
) -> Result<Plan, Refusal> {
    let managed = stored.record().filter(|it| it.can_be_asked() && it.handover.is_none());
    let mut draft = crate::drafting::draft(request)?;
    let mut problems = crate::versions::refused_steps(request, &draft);
    problems.extend(managed.into_iter().flat_map(|it| rules::fixed_values(stored, &draft, it)));
    Refusal::unless_empty(problems)?;

    let mut later = left_for_later(request, &draft);
    draft.cases.retain(|case| case.old.is_some());
    draft.cases.iter_mut().for_each(Case::leave_as_it_is);
    let mut records = request.state.map(|state| state.machines.clone()).unwrap_or_default();
    for case in &draft.cases {
        let Some(record) = records.get_mut(case.name()).filter(|it| is_unfinished(it)) else {
            continue;
        };
        // Edits from here on are what a later plan shows.
        let units = case.new.iter().flat_map(|new| &new.recipe.units);
        record.units = units.filter(|it| is_taken_as_done(it)).map(name_and_hash).collect();
        record.machine = case.machine().clone();
    }
    let mut record = crate::cluster_record(request, &draft);
    if managed.is_none() && draft.control_planes().any(|case| case.machine().adopted) {
        record.units.extend(draft.cluster_units.iter().map(name_and_hash));
    }

    let (actions, changes) = schedule(request, &mut draft, inspection, &mut later);
    let harms = checker::check(&actions, &checker::Facts::new(request, &draft));
    Refusal::unless_empty_as(Refusal::Unsafe, harms)?;
    let mut summary = summary::summarise(request, &draft, &[], changes);
    health::report(request.observation, &draft, &mut summary);
    summary.warnings.extend(later);
    summary.findings = guards::review(request, &draft, &summary, &actions)?;
    let (corrected, probes) = (records.into_values().collect(), schedule::probes(&draft));
    Ok(Plan { summary, record, corrected, probes, restores: None, actions })
}

fn is_taken_as_done(hashed: &Hashed) -> bool {
    hashed.impact() == Some(Impact::NewMachinesOnly) || hooks::is_users(&hashed.unit)
}

fn name_and_hash(hashed: &Hashed) -> (String, String) {
    (hashed.unit.name.clone(), hashed.hash.clone())
}

/// Warnings of what the document asks for beyond the machines as they are.
fn left_for_later(request: &Request<'_>, draft: &Draft<'_>) -> Vec<String> {
    let names = |test: fn(&Case<'_>) -> bool| {
        Vec::from_iter(draft.cases.iter().filter(|case| test(case)).map(Case::name)).join(", ")
    };
    let addons = request.cluster.addons.iter().map(|addon| addon.name.as_str());
    let addons =
        addons.filter(|name| request.record().is_none_or(|it| !it.addons.contains_key(*name)));
    let work = [
        ("create", names(|case| case.creates())),
        ("delete", names(|case| case.outgoing().is_some())),
        ("upgrade", names(|case| case.work.upgrade)),
        ("install the add-ons", Vec::from_iter(addons).join(", ")),
    ];
    let work = work.into_iter().filter(|(_, names)| !names.is_empty());
    work.map(|(verb, names)| format!("the next `engine run` will {verb} {names}")).collect()
}

/// A backup first, and then all machines side by side.
fn schedule(
    request: &Request<'_>,
    draft: &mut Draft<'_>,
    inspection: Option<&Inspection>,
    warnings: &mut Vec<String>,
) -> (Vec<Action>, Vec<Change>) {
    let (mut graph, mut changes, cluster) = (Graph::default(), Vec::new(), &request.cluster.name);
    let contacts = !request.options.skip_bootstrap;
    let mut first = Chain::new(cluster, &[]);
    if !contacts {
        warnings.push(
            "no machine is inspected, so nothing shows that these are the cluster's nodes; \
             `engine adopt` without --skip-bootstrap finishes the adoption"
                .to_owned(),
        );
    } else if !draft.offers(Moment::Snapshot) {
        warnings
            .push("the flavour cannot back this datastore up; do that yourself first".to_owned());
    } else if !request.options.skip_snapshot {
        let units = draft
            .control_planes()
            .map(|case| (case.name().to_owned(), schedule::units_of(case, Moment::Snapshot)));
        first.then(&mut graph, Operation::Backup(units.collect()));
        changes.push(Change {
            subject: Subject::Resource { resource: "datastore snapshot".to_owned() },
            action: Verb::Create,
            reason: "it is taken before the adoption".to_owned(),
            differences: Vec::new(),
        });
    }

    let (uses_ssh, mut ends) = (draft.blueprint.access == Access::Ssh, first.end().to_vec());
    let mut last_control_plane = first.end().to_vec();
    for case in &mut draft.cases {
        let Some(record) = case.kept().map(|known| known.record) else { continue };
        let (machine, is_new): (Machine, _) = (case.machine().clone(), is_unfinished(record));
        let mut chain = Chain::new(&machine.name, first.end());
        let reason = if is_new { "it is adopted" } else { "the engine gets back in" };
        let mut show = |field: &str, to: String| {
            case.ask(reason, Difference::new(field, "none", to, Impact::Live));
        };
        if is_new {
            // Also if it has the mark: what goes with it may not have.
            chain.then(&mut graph, Operation::Mark);
            show("mark", format!("`{cluster}`"));
        }
        if contacts {
            let sighted = inspection.and_then(|it| it.machines.get(&machine.name));
            if let Some(fingerprint) = sighted.and_then(|it| it.host_key.clone()) {
                show("trusted host key", fingerprint);
            }
            let access = if uses_ssh { "an SSH key of its own" } else { "the cluster's secrets" };
            show("the engine's access", access.to_owned());
            if uses_ssh {
                chain.then(&mut graph, Operation::AuthorizeEngine);
            }
        }
        if contacts && is_new {
            let (node, keys) = (node_metadata(&machine), &request.cluster.ssh.authorized_keys);
            node.labels
                .iter()
                .for_each(|(key, value)| show(&format!("labels.{key}"), value.clone()));
            node.taints.iter().for_each(|taint| show("taints", taint.to_string()));
            if uses_ssh && !keys.is_empty() {
                show("ssh.authorized-keys", format!("{} keys, as listed", keys.len()));
                chain.then(&mut graph, Operation::AuthorizeKeys(keys.clone()));
            }
            let once =
                Vec::from_iter(case.units(Moment::Prepare).filter(|it| it.impact().is_none()));
            if machine.is_control_plane() && !once.is_empty() {
                chain.wait_for(&last_control_plane);
            }
            for Hashed { unit, hash } in &once {
                chain.then(
                    &mut graph,
                    Operation::Unit { unit: unit.clone(), hash: Some(hash.clone()) },
                );
            }
            if machine.is_control_plane() && !once.is_empty() {
                last_control_plane = vec![chain.then(&mut graph, Operation::AwaitHealthy)];
            }
            chain.then(&mut graph, Operation::SyncNode(node));
        }
        ends.extend(chain.end());
    }
    if contacts {
        let mut last = Chain::new(cluster, &ends);
        last.then(&mut graph, Operation::AwaitApi);
        last.then(&mut graph, Operation::Record(Milestone::Adopted));
    }
    (graph.finish().expect("only a flavour's barriers can form a cycle"), changes)
}

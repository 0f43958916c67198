//! The plan that removes a whole cluster. It needs no document, plugin or secret.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::Problem;
use poolwright_model::intent::Options;
use poolwright_model::plan::{
    Change, MachineView, Milestone, Operation, Plan, Subject, Summary, Verb,
};
use poolwright_model::provider::{Sighting, Survey, Work};
use poolwright_model::state::{ClusterRecord, State};

use crate::abandoned;
use crate::graph::{Chain, Graph};
use crate::refusal::Refusal;
use crate::roster::{refuse_strays, strays};
use crate::summary::{erased_disks, resource_change};

pub fn destroy(state: &State, survey: &dyn Survey, options: &Options) -> Result<Plan, Refusal> {
    let owner = &state.cluster.owner;
    // Its ID may have been mistyped, and nothing has shown yet that it is this cluster's.
    let unproven = state.machines.values().find(|record| crate::adopt::is_unfinished(record));
    let unproven = unproven.filter(|_| !options.skip_bootstrap).map(|record| {
        Problem::new("", format!("the adoption of {} is unfinished", record.machine.name))
            .help("finish it with `engine adopt`, or take it back with `engine release`")
    });
    Refusal::unless_empty_as(Refusal::Unsafe, Vec::from_iter(unproven))?;
    Refusal::unless_empty(abandoned::refuse_hosts(Some(state), survey, options))?;
    let earlier = state.cluster.abandoned.iter().filter(|r| abandoned::is_out_of_reach(survey, r));
    let given_up: Vec<_> =
        earlier.chain(abandoned::on_dead_hosts(state, survey, options)).collect();
    let mut dead_hosts: BTreeSet<_> = options.dead_hosts.iter().map(String::as_str).collect();
    dead_hosts.extend(given_up.iter().map(|record| record.footprint.host.as_str()));
    let (resources, mut warnings) = survey.removable(&dead_hosts);
    let then = "If that host returns, delete it by hand.";
    warnings.extend(abandoned::warnings(survey, given_up.iter().copied(), then));

    let (mut graph, mut changes) = (Graph::default(), Vec::new());
    let mut deletions =
        abandoned::delete_returned(&state.cluster, survey, &mut graph, &mut changes);
    let mut work = Work { resources: &resources, dead_hosts, ..Work::default() };

    let mut records: Vec<_> = state.machines.values().collect();
    records.sort_by_key(|record| (&record.machine.pool, record.machine.ordinal));
    for record in records {
        let (name, mut view) = (&record.machine.name, record.view());
        let mut reason = "the cluster is destroyed";
        let mut chain = Chain::new(name, &[]);
        match survey.sighting(record) {
            _ if given_up.iter().any(|other| other.machine.instance == record.machine.instance) => {
                reason = "its host is given up; only its record is dropped";
                chain.then(&mut graph, Operation::Record(Milestone::Abandoned));
            }
            Sighting::Present { host, .. } | Sighting::Broken { host, .. } => {
                view = MachineView { host, ..view };
                work.delete.push(&record.machine);
            }
            Sighting::Absent => reason = "it is gone already; only its record is dropped",
            Sighting::Unknown { reason } => {
                warnings.push(format!(
                    "{name} cannot be seen, and is kept unless that ends: {reason}; if its host is \
                     offline for good, add `--dead-host {}`",
                    record.footprint.host
                ));
                work.delete.push(&record.machine);
            }
        }
        let (subject, reason) = (Subject::Machine(view), reason.to_owned());
        changes.push(Change { subject, action: Verb::Delete, reason, differences: Vec::new() });
        // Nothing is drained: there is nowhere for the pods to go.
        deletions.push(chain.then(&mut graph, Operation::Delete));
    }
    changes.extend(resources.iter().map(resource_change));

    // Forgetting the cluster would orphan machines of its own that an old backup does not list.
    let mut ours = strays(Some(state), survey);
    ours.retain(|stray| stray.mark.owner == *owner);
    let mut problems = Vec::from_iter(refuse_strays(owner, &ours));
    problems.extend(protection(state));
    let is_unsafe = !problems.is_empty();
    Refusal::unless_possible(survey, &work, problems, is_unsafe)?;
    warnings.extend(survey.warnings(&work));

    let deleted = graph.point(&deletions);
    let cleared = graph.resources(resources.iter(), &[deleted]);
    graph.add(&owner.cluster, Operation::ForgetCluster, vec![cleared]);
    let erased_disks = erased_disks(graph.actions(), Some(state), survey);
    let summary = Summary { erased_disks, ..Summary::of(&owner.cluster, changes, warnings) };
    Ok(Plan {
        summary,
        record: ClusterRecord { destroying: true, begun: None, ..state.cluster.clone() },
        corrected: Vec::new(),
        probes: BTreeMap::new(),
        restores: None,
        actions: graph.finish().expect("only a flavour's barriers can form a cycle"),
    })
}

fn protection(state: &State) -> Option<Problem> {
    let spec = &state.cluster.spec;
    let pool = spec.pools.values().find(|pool| pool.protect);
    let what = match pool {
        _ if spec.protect => format!("the cluster `{}`", spec.name),
        Some(pool) => format!("the pool `{}`", pool.name),
        None => return None,
    };
    let problem = Problem::new("", format!("{what} has `protect: true`"));
    Some(problem.help("set it to false and apply that with `engine run`, then destroy"))
}

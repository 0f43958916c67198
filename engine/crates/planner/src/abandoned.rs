//! Hosts that are gone for good, and the instances that were given up with them.

use std::collections::BTreeSet;

use poolwright_model::Problem;
use poolwright_model::intent::Options;
use poolwright_model::plan::{ActionId, Change, Operation, Subject, Verb};
use poolwright_model::provider::{Sighting, Survey};
use poolwright_model::state::{ClusterRecord, MachineRecord, State};
use poolwright_model::text::suggest;

use crate::graph::Graph;

/// Whether nothing can be asked of the machine's host. One that is online may still run it.
pub fn is_out_of_reach(survey: &dyn Survey, record: &MachineRecord) -> bool {
    matches!(survey.sighting(record), Sighting::Unknown { .. })
        && !is_online(survey, &record.footprint.host)
}

fn is_online(survey: &dyn Survey, host: &str) -> bool {
    survey.inventory().hosts.iter().any(|known| known.name == host && known.online)
}

/// The machines that `--dead-host` gives up.
pub fn on_dead_hosts<'a>(
    state: &'a State,
    survey: &'a dyn Survey,
    options: &'a Options,
) -> impl Iterator<Item = &'a MachineRecord> {
    state.machines.values().filter(move |record| {
        options.dead_hosts.contains(&record.footprint.host) && is_out_of_reach(survey, record)
    })
}

/// A host that has left the site may be known from the records alone.
pub fn refuse_hosts(state: Option<&State>, survey: &dyn Survey, options: &Options) -> Vec<Problem> {
    let records = state.iter().flat_map(|s| s.machines.values().chain(&s.cluster.abandoned));
    let mut hosts: BTreeSet<_> = records.map(|record| record.footprint.host.as_str()).collect();
    hosts.extend(survey.inventory().hosts.iter().map(|host| host.name.as_str()));
    let refusal = |host: &String| match hosts.contains(host.as_str()) {
        false => Some(
            Problem::new("", format!("there is no host `{host}`"))
                .help(suggest(host, hosts.iter().copied())),
        ),
        true => is_online(survey, host).then(|| {
            Problem::new("", format!("the host {host} is online, so it cannot be given up"))
                .help(format!("leave out --dead-host; `engine evacuate {host}` moves its machines"))
        }),
    };
    options.dead_hosts.iter().filter_map(refusal).collect()
}

/// Deletes those whose host is back.
pub fn delete_returned(
    record: &ClusterRecord,
    survey: &dyn Survey,
    graph: &mut Graph,
    changes: &mut Vec<Change>,
) -> Vec<ActionId> {
    let mut deletions = Vec::new();
    for record in &record.abandoned {
        let (Sighting::Present { id, host, .. } | Sighting::Broken { id, host, .. }) =
            survey.sighting(record)
        else {
            continue;
        };
        let resource = format!("abandoned/{id}");
        let operation = Operation::DeleteAbandoned(record.machine.instance);
        deletions.push(graph.add(&resource, operation, Vec::new()));
        changes.push(Change {
            subject: Subject::Resource { resource },
            action: Verb::Delete,
            reason: format!(
                "it is the {} that was given up, and {host} is back",
                record.machine.name
            ),
            differences: Vec::new(),
        });
    }
    deletions
}

/// Those that may still exist.
pub fn remaining(record: &ClusterRecord, survey: &dyn Survey) -> Vec<MachineRecord> {
    let exists = |record: &&MachineRecord| survey.sighting(record) != Sighting::Absent;
    record.abandoned.iter().filter(exists).cloned().collect()
}

/// For each of `records` whose host is still away. `then` says what happens once it is back.
pub fn warnings<'a>(
    survey: &dyn Survey,
    records: impl Iterator<Item = &'a MachineRecord>,
    then: &str,
) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let away = records.filter(|record| {
        matches!(survey.sighting(record), Sighting::Unknown { .. })
            && seen.insert(record.machine.instance)
    });
    let warning = |record: &MachineRecord| {
        let (name, host) = (&record.machine.name, &record.footprint.host);
        format!("the old {name} stays on {host}. {} {then}", survey.before_host_returns(record))
    };
    away.map(warning).collect()
}

//! The plan that lets a cluster go and leaves it running. It needs no document or plugin.

use std::collections::BTreeMap;

use poolwright_model::Problem;
use poolwright_model::addon::Addon;
use poolwright_model::intent::Options;
use poolwright_model::plan::{Change, Operation, Plan, Subject, Summary, Verb};
use poolwright_model::provider::{Sighting, Survey};
use poolwright_model::state::{ClusterRecord, Handover, MachineRecord, Phase, State};
use poolwright_model::text::count;
use poolwright_model::wit::bootstrap::Access;

use crate::abandoned;
use crate::graph::{Chain, Graph};
use crate::refusal::Refusal;
use crate::roster::{refuse_strays, strays};

pub fn release(state: &State, survey: &dyn Survey, options: &Options) -> Result<Plan, Refusal> {
    let (cluster, owner) = (&state.cluster, &state.cluster.owner);
    Refusal::unless_empty(abandoned::refuse_hosts(Some(state), survey, options))?;
    let mut ours = strays(Some(state), survey);
    ours.retain(|stray| stray.mark.owner == *owner);
    let mut problems = Vec::from_iter(refuse_strays(owner, &ours));
    problems.extend(unfinished(state, options));
    let (mut graph, mut changes, mut warnings) = (Graph::default(), Vec::new(), Vec::new());
    let mut note = |subject, reason: &str| {
        let (reason, differences) = (reason.to_owned(), Vec::new());
        changes.push(Change { subject, action: Verb::Update, reason, differences });
    };

    let mut addons = Vec::new();
    for name in cluster.addons.keys().filter(|_| !options.skip_bootstrap) {
        let resource = Addon::subject(name);
        addons.push(graph.add(&resource, Operation::HandOverAddon(name.clone()), Vec::new()));
        note(Subject::Resource { resource }, "its objects lose their marks, and stay");
    }
    let mut ends = addons.clone();
    for (name, record) in &state.machines {
        let (mut chain, host) = (Chain::new(name, &addons), &record.footprint.host);
        let running = match survey.sighting(record) {
            Sighting::Absent => continue,
            Sighting::Unknown { .. } if options.dead_hosts.contains(host) => {
                warnings.push(format!("{name} keeps its mark and the key, since {host} is away"));
                continue;
            }
            Sighting::Unknown { reason } => {
                problems.push(
                    Problem::new("", format!("{name} cannot be seen: {reason}"))
                        .help(format!("let the site show it again, or add `--dead-host {host}`")),
                );
                continue;
            }
            Sighting::Present { running, .. } => running,
            Sighting::Broken { .. } => false,
        };
        let has_key = cluster.blueprint.access == Access::Ssh && record.host_key.is_some();
        if has_key && running && !options.skip_bootstrap {
            chain.then(&mut graph, Operation::RevokeEngine);
        } else if has_key {
            warnings.push(format!("{name} is not contacted, and keeps the engine's key"));
        }
        ends.push(chain.then(&mut graph, Operation::Unmark));
        note(Subject::Machine(record.view()), "it is released, and stays as it is");
    }
    Refusal::unless_empty(problems)?;
    warnings.extend(what_is_lost(state));
    let shared = Vec::from_iter(survey.resources(None).into_iter().map(|change| change.resource));
    if !shared.is_empty() {
        warnings.push(format!("these stay, and are yours to delete: {}", shared.join(", ")));
    }

    graph.add(&owner.cluster, Operation::ForgetCluster, ends);
    note(Subject::Resource { resource: "state".into() }, "the record and its secrets are dropped");
    Ok(Plan {
        summary: Summary::of(&owner.cluster, changes, warnings),
        record: ClusterRecord { handover: Some(Handover::Releasing), ..cluster.clone() },
        corrected: Vec::new(),
        // With no units: they only say where the API is.
        probes: BTreeMap::from_iter(
            (state.machines.iter().filter(|(_, record)| record.machine.is_control_plane()))
                .map(|(name, _)| (name.clone(), Vec::new())),
        ),
        restores: None,
        actions: graph.finish().expect("only a flavour's barriers can form a cycle"),
    })
}

/// Nobody else would know how to finish it.
fn unfinished(state: &State, options: &Options) -> Option<Problem> {
    if state.cluster.destroying {
        let problem = Problem::new("", "the cluster is half destroyed");
        return Some(problem.help("finish with `engine destroy`"));
    }
    let is_changing = |record: &&MachineRecord| {
        let is_between = record.phase() >= Phase::Joining && record.phase() != Phase::Ready;
        !record.machine.was_recovered() && (is_between || record.disruption().is_some())
    };
    let record = state.machines.values().find(is_changing).filter(|_| !options.skip_bootstrap)?;
    let problem = Problem::new("", format!("a change to {} is unfinished", record.machine.name));
    Some(problem.help("finish it with `engine run`, or add --skip-bootstrap to leave it so"))
}

/// The ways in that only the state holds.
fn what_is_lost(state: &State) -> Vec<String> {
    let blueprint = &state.cluster.blueprint;
    let outputs = blueprint.outputs.iter().map(|output| format!("`engine output {}`", output.name));
    let commands = Vec::from_iter(["`engine kubeconfig`".to_owned()].into_iter().chain(outputs));
    let mut warnings = Vec::from_iter(
        state
            .cluster
            .can_be_asked()
            .then(|| format!("first save what you need of {}", commands.join(", "))),
    );
    let is_shut = |it: &&MachineRecord| !it.machine.adopted && it.authorized_keys.is_empty();
    let shut = state.machines.values().filter(is_shut).count();
    if blueprint.access == Access::Ssh && shut > 0 {
        warnings.push(format!(
            "the engine's is the only known key on {}: first put yours under \
             `ssh.authorized-keys`, and apply that",
            count(shut, "machine")
        ));
    }
    warnings
}

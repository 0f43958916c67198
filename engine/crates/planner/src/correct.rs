//! What runs outranks what was recorded: corrects an old or recovered state by what was observed.

use std::collections::HashMap;

use poolwright_model::Labels;
use poolwright_model::blueprint::versions;
use poolwright_model::machine::Machine;
use poolwright_model::observation::{NodeSighting, Observation};
use poolwright_model::provider::{Sighting, Survey};
use poolwright_model::state::{Disruption, MachineRecord, NodeMetadata, Phase, State, Transition};
use poolwright_model::version::Version;

use crate::case::is_settled;

/// The state as the site and the cluster show it to be.
pub fn corrected(state: &State, survey: &dyn Survey, observation: &Observation) -> State {
    let mut state = state.clone();
    follow_leases(&mut state, survey);
    // In the middle of a restore, whatever answers speaks of machines as they were.
    let is_wiped = state.cluster.refounding.as_ref().is_some_and(|begun| !begun.serving);
    if !state.cluster.can_be_asked() || is_wiped {
        return state;
    }
    let target = versions(&state.cluster.blueprint);
    let marked = survey.marked().into_iter().map(|marked| (marked.mark.instance, marked));
    let mut marks: HashMap<_, _> = marked.collect();

    // The mark of one that was reset is from before that.
    let starts_again = |record: &MachineRecord| record.reset.is_some() && !is_settled(record);
    for record in state.machines.values_mut().filter(|record| !starts_again(record)) {
        let (sighting, marked) = (survey.sighting(record), marks.remove(&record.machine.instance));
        let was_unmade = record.phase() == Phase::Creating;
        if marked.as_ref().is_some_and(|marked| marked.used) && !is_settled(record) {
            // A later run finished it, and what that run did to it is as unknown as after `recover`.
            Machine::RECOVERED.clone_into(&mut record.machine.reason);
            record.life.apply(Transition::Created);
        }
        if let Some(transition) = missed_transition(record, &sighting, observation) {
            if transition == Transition::InService && record.machine.is_node() {
                record.versions.clone_from(&state.cluster.versions);
                record.node = Some(NodeMetadata::default());
            }
            record.life.apply(transition);
        }
        if let Some(marked) = marked.filter(|_| was_unmade && record.phase() > Phase::Creating) {
            record.footprint = marked.footprint;
        }
        // A later run took it out of service, and did not get to put it back.
        if let NodeSighting::Present(node) = observation.node(&record.machine.name)
            && node.cordoned_by_engine
            && record.phase() >= Phase::Joined
        {
            record.life.take_out_of_service(Disruption { cordoned: true, ..Disruption::default() });
        }
        correct_versions(record, &target, observation);
    }

    // A control plane takes a version only after the cluster as a whole has.
    for record in state.machines.values().filter(|record| record.machine.is_control_plane()) {
        for (component, version) in &mut state.cluster.versions {
            let own = record.versions.get(component);
            if let Some(own) = own.filter(|own| Version::parse(own) > Version::parse(version)) {
                version.clone_from(own);
            }
        }
    }
    state
}

/// How far the machine has really come, if that is further than its record says.
fn missed_transition(
    record: &MachineRecord,
    sighting: &Sighting,
    observation: &Observation,
) -> Option<Transition> {
    let (machine, phase) = (&record.machine, record.phase());
    let (node, votes) = (observation.node(&machine.name), observation.votes(&machine.name));
    if *sighting == Sighting::Absent {
        // Without this, members that a later run removed would count as lost.
        let removed = votes.map_or(node == NodeSighting::Missing, |votes| !votes);
        let counted = machine.is_control_plane() && (Phase::Joined..Phase::Left).contains(&phase);
        return (counted && removed).then_some(Transition::Left);
    }

    // A later run drained it and took it out of the datastore. It cannot come back as it is. One
    // that is recorded as leaving still has the rest of its steps to run.
    let drained = matches!(node, NodeSighting::Present(node) if node.cordoned_by_engine);
    if machine.is_control_plane()
        && drained
        && votes == Some(false)
        && (Phase::Joined..Phase::Leaving).contains(&phase)
    {
        return Some(Transition::Left);
    }

    // A mark does not say how far its machine came.
    let recovered = machine.was_recovered() && record.disruption().is_none();
    if phase > Phase::Joining || (phase == Phase::Joining && !recovered) {
        return None;
    }
    if !machine.is_node() {
        return recovered.then_some(Transition::InService);
    }
    let running = matches!(sighting, Sighting::Present { running: true, .. });
    match node {
        NodeSighting::Present(node) if running && (node.ready || votes == Some(true)) => {
            Some(Transition::InService)
        }
        _ if phase == Phase::Creating => None,
        // It may be a member, so it leaves as one would, or finishes joining.
        NodeSighting::Present(_) => Some(Transition::JoinBegun),
        _ if votes == Some(true) => Some(Transition::JoinBegun),
        NodeSighting::Unknown if recovered => Some(Transition::JoinBegun),
        _ => None,
    }
}

/// `target` has the versions that the last run was heading for.
fn correct_versions(record: &mut MachineRecord, target: &Labels, observation: &Observation) {
    let is_interrupted = record.disruption().is_some();
    for (component, recorded) in &mut record.versions {
        let Some(running) = observation.version(&record.machine.name, component) else { continue };
        let target = target.get(component).filter(|v| Version::parse(v) == Version::parse(running));
        // An upgrade that was cut short has steps left, although the Node shows the new version.
        let unfinished = is_interrupted && target.is_some();
        if Version::parse(running) != Version::parse(recorded) && !unfinished {
            *recorded = target.map_or(running, String::as_str).to_owned();
        }
    }
}

pub fn follow_leases(state: &mut State, survey: &dyn Survey) {
    for record in state.machines.values_mut() {
        survey.readdressed(record).into_iter().for_each(|now| record.set_footprint(now));
    }
}

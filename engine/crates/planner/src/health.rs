//! Tells a plan's reader what is wrong with the live cluster, and what could not be seen of it.

use poolwright_model::observation::{NodeSighting, Observation};
use poolwright_model::plan::Summary;
use poolwright_model::state::Life;
use poolwright_model::text::count;

use crate::case::Case;
use crate::draft::Draft;

/// A dead switch can take hundreds of Nodes with it.
const MOST_WARNINGS: usize = 10;

pub fn report(observation: &Observation, draft: &Draft<'_>, summary: &mut Summary) {
    if let Some(why) = observation.nodes.why_unknown() {
        summary.unreachable = Some(why.to_owned());
        summary.warnings.push(format!(
            "the cluster cannot be reached, so its Nodes and versions are unknown and this plan \
             goes by the state; a run looks again before it interrupts a machine: {why}"
        ));
    } else if let Some(why) = observation.members.why_unknown() {
        summary.warnings.push(format!("etcd's members are unknown: {why}"));
    }

    for case in &draft.cases {
        let Some(trouble) = trouble(observation, case) else { continue };
        summary.unhealthy.push(case.name().to_owned());
        if summary.unhealthy.len() <= MOST_WARNINGS {
            summary.warnings.push(trouble);
        }
    }
    if let Some(more @ 1..) = summary.unhealthy.len().checked_sub(MOST_WARNINGS) {
        summary
            .warnings
            .push(format!("`engine status` lists {}", count(more, "more such machine")));
    }

    let is_known = |name: &&String| draft.control_planes().any(|case| case.name() == *name);
    for member in observation.members.known().into_iter().flatten().filter(|name| !is_known(name)) {
        summary.warnings.push(format!(
            "etcd has a member `{}` that is no machine of this state; it counts towards quorum",
            member.escape_debug()
        ));
    }
}

/// What is wrong with a machine that should be in service, and that the run does not mend.
fn trouble(observation: &Observation, case: &Case<'_>) -> Option<String> {
    let (known, name) = (&case.old.as_ref()?.known, case.name());
    let is_started = (case.kept().is_some() && known.is_stopped()) || case.work.reboot;
    let should_serve = known.record.life == Life::Ready && known.record.machine.is_node();
    if !should_serve || is_started || case.work.reconnect || case.outgoing().is_some() {
        return None;
    }
    let rebuild = match known.unseen() {
        None => format!("`engine run --dead {name}` builds it anew"),
        Some(_) => known.if_unseen(),
    };
    match observation.node(name) {
        NodeSighting::Missing => Some(format!(
            "{name} is no Node of the cluster: restart the machine so that it registers, or \
             {rebuild}"
        )),
        NodeSighting::Present(node) if !node.ready => {
            Some(format!("{name} is not Ready ({}): mend it, or {rebuild}", node.message))
        }
        _ if case.machine().is_control_plane() && observation.votes(name) == Some(false) => {
            Some(format!("{name} is no voting member of etcd: {rebuild}"))
        }
        _ => None,
    }
}

//! The control plane is initialised once, changes one member at a time and keeps its quorum.
//!
//! This goes by what is known before the run. A member may fail later, so each change must also
//! begin with a gate, at which the executor asks the members themselves.

use std::collections::BTreeMap;

use poolwright_model::Problem;
use poolwright_model::plan::{Gate, Milestone, Operation};
use poolwright_model::state::Transition;
use poolwright_model::wit::bootstrap::Datastore;

use super::facts::{Facts, Role};
use super::fault;
use super::order::{Order, Span};
use super::timeline::{Harm, Timeline};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Membership {
    Joins,
    Unchanged,
    Leaves,
}

/// One change to one control plane, up to the wait that confirms it.
struct Change<'a> {
    of: &'a Timeline<'a>,
    span: Span,
    gate: Option<Gate>,
    harm: Harm,
    membership: Membership,
}

/// Since when a member runs.
#[derive(Clone, Copy)]
enum Running {
    Already,
    After(usize),
    Never,
}

pub fn check(order: &Order<'_>, timelines: &[Timeline<'_>], facts: &Facts<'_>) -> Vec<Problem> {
    let initialises = Operation::Record(Milestone::Initialising);
    let foundings = order.actions.iter().filter(|action| action.operation == initialises).count();
    if foundings + usize::from(facts.initialised) > 1 {
        return vec![fault("it would initialise the cluster a second time".to_owned())];
    }
    let control_planes = || timelines.iter().filter(|t| t.machine.role == Role::ControlPlane);
    let mut changes: Vec<_> = control_planes().flat_map(|t| changes(t, facts)).collect();
    changes.sort_by_key(|change| change.span.begin);

    let running = |timeline: &Timeline<'_>| match timeline.machine.running {
        true => Running::Already,
        false => {
            timeline.first(|op| *op == Operation::Start).map_or(Running::Never, Running::After)
        }
    };
    let members = control_planes().filter(|timeline| timeline.machine.member);
    let members = members.map(|timeline| (timeline.name, running(timeline))).collect();
    // Quorum is worked out change by change, which needs them to have one order.
    let problem = unguarded(order, &changes).or_else(|| quorum(order, &changes, members, facts));
    problem.into_iter().collect()
}

fn changes<'a>(timeline: &'a Timeline<'a>, facts: &Facts<'_>) -> Vec<Change<'a>> {
    let (mut member, mut running) = (timeline.machine.member, timeline.machine.running);
    let mut changes = Vec::<Change<'_>>::new();
    for event in &timeline.events {
        let joins = matches!(
            event.operation,
            Operation::Record(Milestone::Initialising | Milestone::Life(Transition::JoinBegun))
        );
        let gate = if let Operation::Gate(gate) = event.operation { Some(*gate) } else { None };
        // A live change is nothing to a machine that is off, or that cannot be asked afterwards.
        let felt = |harm: &Harm| *harm > Harm::Live || (running && facts.contacts_machines);
        let harm = event.harm.filter(|harm| member && felt(harm));
        let under_way = changes.last().is_some_and(|change| change.span.end.is_none());
        if !under_way && (joins || gate.is_some() || harm.is_some()) {
            let (span, membership) =
                (Span { begin: event.action, end: None }, Membership::Unchanged);
            changes.push(Change { of: timeline, span, gate, harm: Harm::Live, membership });
        }
        running |= matches!(event.operation, Operation::Start | Operation::Create { .. });
        let Some(change) = changes.last_mut().filter(|change| change.span.end.is_none()) else {
            continue;
        };
        change.harm = change.harm.max(harm.unwrap_or(Harm::Live));
        match event.operation {
            _ if joins => change.membership = Membership::Joins,
            Operation::AwaitHealthy => {
                change.span.end = Some(event.action);
                member |= change.membership == Membership::Joins;
            }
            Operation::AwaitRemoved => {
                change.span.end = Some(event.action);
                change.membership = if member { Membership::Leaves } else { Membership::Unchanged };
                member = false;
            }
            // The member went with the machine, and nothing can confirm that any more.
            Operation::Delete => break,
            _ => {}
        }
    }
    changes
}

fn unguarded(order: &Order<'_>, changes: &[Change<'_>]) -> Option<Problem> {
    let mut previous: Option<(&str, usize)> = None;
    for change in changes {
        let name = change.of.name;
        let Some(end) = change.span.end else {
            return Some(fault(format!("nothing waits for the outcome of a change to {name}")));
        };
        let gated = match (change.membership, change.harm) {
            (Membership::Leaves, _) => matches!(change.gate, Some(Gate::Remove | Gate::PowerOff)),
            (_, Harm::Live) => true,
            (_, Harm::Unknown) => matches!(change.gate, Some(Gate::Change | Gate::Interrupt)),
            _ => change.gate == Some(Gate::Interrupt),
        };
        if !gated {
            return Some(fault(format!("{name} would be changed with no check of quorum")));
        }
        if let Some((other, _)) =
            previous.filter(|(_, end)| !order.precedes(*end, change.span.begin))
        {
            return Some(fault(format!("{other} and {name} could change at once")));
        }
        previous = Some((name, end));
    }
    None
}

fn quorum<'a>(
    order: &Order<'_>,
    changes: &[Change<'a>],
    mut members: BTreeMap<&'a str, Running>,
    facts: &Facts<'_>,
) -> Option<Problem> {
    let voting = facts.datastore == Datastore::Voting;
    let majority = |size: usize| if voting { size / 2 + 1 } else { 1 };
    let alone_at_first = members.len() == 1;
    for change in changes {
        let (name, size) = (change.of.name, members.len());
        if change.membership == Membership::Joins {
            members.insert(name, Running::Already);
            continue;
        }
        let runs = |running: &Running| match *running {
            Running::Already => true,
            Running::After(start) => order.precedes(start, change.span.begin),
            Running::Never => false,
        };
        let down = members.iter().filter(|(_, running)| !runs(running));
        let down: Vec<_> = down.map(|(name, _)| *name).collect();
        let others_down: Vec<_> = down.iter().copied().filter(|other| *other != name).collect();
        let others = size.saturating_sub(others_down.len() + 1);
        let path = facts.path_of(change.of.machine.pool);

        let bears = match (change.membership, change.harm) {
            (Membership::Leaves, _) => {
                let tied = facts.datastore == Datastore::Single || facts.direct_endpoint;
                if size == 1 || (tied && alone_at_first) {
                    return Some(last_member(path, name, tied, facts.datastore));
                }
                members.remove(name);
                size - down.len() >= majority(size) && others >= majority(size - 1)
            }
            (_, Harm::Live) => true,
            // The only one cannot be changed without a pause.
            _ if size == 1 => true,
            // Two members have none to spare, and must still be able to get a file.
            (_, Harm::Unknown) if down.is_empty() || !change.of.machine.in_service => true,
            _ => others >= majority(size),
        };
        if !bears {
            return Some(no_quorum(facts, path, name, size, &others_down));
        }
    }
    None
}

/// `tied`: the datastore or the endpoint is the machine's own, and neither can change.
fn last_member(path: &str, name: &str, tied: bool, datastore: Datastore) -> Problem {
    if datastore == Datastore::External {
        let message = format!("{name} is the only control plane, and the API would go with it");
        return Problem::new(path, message).help(format!(
            "its data is elsewhere, so `engine replace --dead {name}` can build it anew, with the API down meanwhile"
        ));
    }
    let message = format!("{name} is the only control plane, and the cluster would go with it");
    Problem::new(path, message).help(match tied {
        true => {
            "keep it, or build a new cluster: `max-surge` can replace it only in one that has an \
             `endpoint` and a datastore that several can share"
        }
        false => "set `max-surge: 1` on its pool, so that another stands in for it",
    })
}

fn no_quorum(facts: &Facts<'_>, path: &str, name: &str, size: usize, down: &[&str]) -> Problem {
    match down.first() {
        None if size == 2 => Problem::new(
            path,
            format!("interrupting {name} would cost two control planes their quorum"),
        )
        .help("grow to three control planes first, or shrink to one"),
        None => fault(format!("taking {name} away would cost the control planes their quorum")),
        Some(first) => {
            let message = format!(
                "without {name} the control planes would have no quorum, with {} down already",
                down.join(", ")
            );
            Problem::new(path, message).help(format!("first {}", facts.remedy(first)))
        }
    }
}

//! What a plan does to each machine, in order, and when that leaves the machine out of service.

use std::collections::HashMap;

use poolwright_model::Problem;
use poolwright_model::plan::{Milestone, Operation};
use poolwright_model::state::Transition;
use poolwright_model::wit::steps::{Impact, Mode, Moment};

use super::facts::{Facts, Machine, Role};
use super::fault;
use super::order::{Order, Span};
use crate::hooks;

/// What an action can cost a machine that is in use, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// A change that is said to stop nothing.
    Live,
    /// Something may stop, or may not, as with the user's own commands.
    Unknown,
    Restart,
    /// It is drained, powered off or deleted.
    Down,
}

pub struct Event<'a> {
    pub action: usize,
    pub operation: &'a Operation,
    /// None: it changes nothing that runs on the machine.
    pub harm: Option<Harm>,
}

/// A time for which the plan takes a working machine away.
pub struct Outage {
    pub span: Span,
    pub harm: Harm,
}

pub struct Timeline<'a> {
    pub name: &'a str,
    pub machine: &'a Machine<'a>,
    pub events: Vec<Event<'a>>,
    /// The action that first puts it in service, if it is not before the run.
    pub recovery: Option<usize>,
    pub outages: Vec<Outage>,
}

impl<'a> Timeline<'a> {
    /// One for each machine. The other rules rely on its actions having only one order.
    pub fn all(order: &Order<'a>, facts: &'a Facts<'a>) -> Result<Vec<Self>, Problem> {
        let mut by_subject = HashMap::<&str, Vec<usize>>::new();
        for (index, action) in order.actions.iter().enumerate() {
            if !only_reads(&action.operation) {
                by_subject.entry(&action.subject).or_default().push(index);
            }
        }
        let mut timelines = Vec::new();
        for (name, machine) in &facts.machines {
            let own = by_subject.remove(name).unwrap_or_default();
            if own.windows(2).any(|pair| !order.precedes(pair[0], pair[1])) {
                return Err(fault(format!("two actions on {name} could run at once")));
            }
            timelines.push(Self::new(name, machine, events(order, machine, &own)));
        }
        let rest = by_subject.into_values().flatten().map(|index| &order.actions[index]);
        match rest.filter(|action| action.operation.changes_machine()).map(|a| &a.subject).min() {
            Some(name) => Err(fault(format!("it changes {name}, which is no known machine"))),
            None => Ok(timelines),
        }
    }

    fn new(name: &'a str, machine: &'a Machine<'a>, events: Vec<Event<'a>>) -> Self {
        let (mut in_service, mut recovery) = (machine.in_service, None);
        let mut outages = Vec::<Outage>::new();
        for event in &events {
            let harm = event.harm.filter(|harm| *harm > Harm::Live);
            if let Some(harm) = harm.filter(|_| in_service) {
                outages.push(Outage { span: Span { begin: event.action, end: None }, harm });
                in_service = false;
            }
            let returns = returns_to_service(machine.role, event.operation);
            // One that the pool has no place for is not missed once it has gone.
            let gone = !machine.wanted
                && matches!(event.operation, Operation::DeleteNode | Operation::Delete);
            match outages.last_mut().filter(|outage| outage.span.end.is_none()) {
                Some(outage) if returns || gone => outage.span.end = Some(event.action),
                Some(outage) => outage.harm = outage.harm.max(harm.unwrap_or(Harm::Live)),
                None if returns && !in_service => recovery = recovery.or(Some(event.action)),
                None => {}
            }
            in_service |= returns;
        }
        Self { name, machine, events, recovery, outages }
    }

    pub fn first(&self, wanted: impl Fn(&Operation) -> bool) -> Option<usize> {
        self.events.iter().find(|event| wanted(event.operation)).map(|event| event.action)
    }

    pub fn during(&self, span: Span) -> impl Iterator<Item = &Event<'a>> {
        let actions = span.begin..=span.end.unwrap_or(usize::MAX);
        self.events.iter().filter(move |event| actions.contains(&event.action))
    }

    /// The outage from which it does not come back, since the run removes it.
    pub fn is_removal(&self, outage: &Outage) -> bool {
        let last = self.outages.last().is_some_and(|last| last.span.begin == outage.span.begin);
        last && self.events.last().is_some_and(|event| *event.operation == Operation::Delete)
    }
}

/// Such an action may run beside any other on its machine.
fn only_reads(operation: &Operation) -> bool {
    match operation {
        Operation::Unit { unit, .. } => unit.moment == Moment::BeforeUpgrade,
        Operation::FetchCredentials(_) => true,
        _ => false,
    }
}

fn returns_to_service(role: Role, operation: &Operation) -> bool {
    match operation {
        Operation::AwaitReady => true,
        Operation::AwaitHealthy => role == Role::ControlPlane,
        Operation::Record(Milestone::Life(Transition::SetUp)) => role == Role::Outside,
        _ => false,
    }
}

fn events<'a>(order: &Order<'a>, machine: &Machine<'_>, own: &[usize]) -> Vec<Event<'a>> {
    let mut set_up = machine.set_up;
    let event = |&action: &usize| {
        let operation = &order.actions[action].operation;
        match operation {
            Operation::Create { .. } => set_up = false,
            Operation::AwaitReady
            | Operation::Disrupt { .. }
            | Operation::Record(Milestone::Life(Transition::SetUp)) => set_up = true,
            _ => {}
        }
        Event { action, operation, harm: harm(operation, machine, set_up) }
    };
    own.iter().map(event).collect()
}

fn harm(operation: &Operation, machine: &Machine<'_>, set_up: bool) -> Option<Harm> {
    Some(match operation {
        Operation::Update { provider: true, .. } | Operation::Migrate(_) => Harm::Live,
        Operation::Disrupt { drain: None, .. } => Harm::Unknown,
        Operation::Disrupt { .. }
        | Operation::Stop
        | Operation::Reset(_)
        | Operation::DeleteNode
        | Operation::Delete => Harm::Down,
        Operation::Unit { unit, .. } => match (unit.moment, unit.mode) {
            (Moment::Leave | Moment::Remove, _) => Harm::Down,
            (Moment::Resume, _) => return None,
            (Moment::Renew, _) if machine.locked_out => return None,
            // A worker's pods keep running.
            (Moment::Renew, _) if machine.role == Role::Worker => Harm::Live,
            (Moment::Upgrade | Moment::UpgradeCluster | Moment::Renew, _) => Harm::Restart,
            (Moment::Withdraw | Moment::UpdatePackages, _) => Harm::Restart,
            // A unit's impact is that of running it again.
            _ if !set_up => Harm::Live,
            _ if hooks::is_users(unit) => Harm::Unknown,
            (_, Mode::Once | Mode::Converge(Impact::NewMachinesOnly | Impact::Live)) => Harm::Live,
            _ => Harm::Restart,
        },
        _ => return None,
    })
}

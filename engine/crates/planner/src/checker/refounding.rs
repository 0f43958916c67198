//! Control planes are wiped only to start afresh, and then all of them before the first returns.

use poolwright_model::Problem;
use poolwright_model::plan::{Milestone, Operation};
use poolwright_model::state::Transition;
use poolwright_model::wit::steps::Moment;

use super::facts::{Facts, Role};
use super::fault;
use super::order::Order;
use super::timeline::Timeline;

pub fn check(order: &Order<'_>, timelines: &[Timeline<'_>], facts: &Facts<'_>) -> Option<Problem> {
    let loads = |operation: &Operation| matches!(operation, Operation::Unit { unit, .. } if unit.moment == Moment::Restore);
    let positions = |wanted: &dyn Fn(&Operation) -> bool| -> Vec<usize> {
        (0..order.actions.len()).filter(|&index| wanted(&order.actions[index].operation)).collect()
    };
    if !facts.refounds {
        let stray =
            positions(&|operation| matches!(operation, Operation::Reset(_)) || loads(operation));
        let name = &order.actions[*stray.first()?].subject;
        return Some(fault(format!("it would overwrite the datastore on {name}")));
    }

    let wipes =
        |operation: &Operation| matches!(operation, Operation::Reset(_) | Operation::Delete);
    let joins = Operation::Record(Milestone::Life(Transition::JoinBegun));
    let (mut wiped, mut starts) = (Vec::new(), positions(&loads));
    for timeline in timelines.iter().filter(|t| t.machine.role == Role::ControlPlane) {
        let wipe = timeline.first(wipes);
        if timeline.machine.has_old_data && wipe.is_none() {
            return Some(fault(format!("{} would keep the old cluster's data", timeline.name)));
        }
        wiped.extend(wipe);
        starts.extend(timeline.first(|operation| *operation == joins));
    }
    // The record must say so first, or a later run would take a wiped machine for a member.
    let begun = positions(&|operation| *operation == Operation::Record(Milestone::RefoundingBegun));
    let in_order =
        |firsts: &[usize], laters: &[usize]| order.unordered(firsts, laters).laters.is_empty();
    if begun.is_empty() || !in_order(&begun, &[&wiped[..], &starts].concat()) {
        return Some(fault("a control plane could be wiped before the state says so".to_owned()));
    }
    (!in_order(&wiped, &starts))
        .then(|| fault("a new control plane could start beside one of the old cluster".to_owned()))
}

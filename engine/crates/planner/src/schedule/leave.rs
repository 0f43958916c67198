//! Takes an instance out of the cluster, up to the point where only its deletion is left.

use poolwright_model::plan::{Gate, Milestone, Operation};
use poolwright_model::state::{Phase, Transition};
use poolwright_model::wit::steps::Moment;

use super::Scheduler;
use crate::abandoned::delete_returned;
use crate::case::Case;
use crate::graph::Chain;

impl<'a> Scheduler<'a> {
    pub(super) fn leave(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        // A surge machine is created and removed in one run, so its record may not exist yet.
        let surge = case.new.as_ref().filter(|new| new.machine.surge && case.outgoing().is_none());
        let abandoned = case.outgoing().is_some_and(|old| old.known.abandoned);
        let (recipe, phase, alive) = match (surge, &case.old) {
            (Some(new), _) => (&new.recipe, Phase::Ready, true),
            (None, Some(old)) => (&old.recipe, old.known.record.phase(), old.known.is_alive()),
            (None, None) => return,
        };
        let machine = case.machine();
        let in_cluster = machine.is_node() && self.request.initialised();
        if !in_cluster || self.request.options.skip_bootstrap {
            return;
        }
        if phase == Phase::Creating || phase == Phase::Deleting {
            return;
        }
        let control_plane = machine.is_control_plane() && phase >= Phase::Joining;
        let record = |transition| Operation::Record(Milestone::Life(transition));
        chain.wait_for(&[self.points.api]);
        if control_plane {
            chain.wait_for(&self.control_plane);
        }

        if (Phase::Joining..Phase::Left).contains(&phase) {
            if alive && phase < Phase::Leaving {
                if control_plane {
                    chain.then(&mut self.graph, Operation::Gate(Gate::Remove));
                }
                let drain = Some(self.drain(case));
                chain.then(&mut self.graph, Operation::Disrupt { drain, reboot: false });
                chain.then(&mut self.graph, record(Transition::Drained));
            }
            if control_plane {
                let gate = if alive { Gate::Remove } else { Gate::PowerOff };
                chain.then(&mut self.graph, Operation::Gate(gate));
            }
            if alive {
                self.moment(chain, recipe.at(Moment::Leave));
            }
        }
        if phase < Phase::Left {
            chain.then(&mut self.graph, record(Transition::Left));
        }
        // Off first: a kubelet that still runs would register its Node again.
        if !abandoned {
            chain.then(&mut self.graph, Operation::Stop);
        }
        if phase >= Phase::Joining {
            self.moment(chain, recipe.at(Moment::Remove));
        }
        chain.then(&mut self.graph, Operation::DeleteNode);
        if control_plane {
            chain.then(&mut self.graph, Operation::AwaitRemoved);
        }
        chain.then(&mut self.graph, record(Transition::DeletionBegun));
        if control_plane {
            self.control_plane = chain.end().to_vec();
        }
    }

    /// For an instance that does not wait its turn.
    pub(super) fn delete(&mut self, case: &Case<'_>, chain: &mut Chain) {
        if case.outgoing().is_some_and(|old| old.known.abandoned) {
            chain.then(&mut self.graph, Operation::Record(Milestone::Abandoned));
        }
        chain.then(&mut self.graph, Operation::Delete);
    }

    /// They go first: each may answer on the address of its successor.
    pub(super) fn delete_abandoned(&mut self) {
        let Some(record) = self.request.record().filter(|_| self.request.goal.builds()) else {
            return;
        };
        let deletions =
            delete_returned(record, self.request.survey, &mut self.graph, &mut self.changes);
        self.graph.extend(self.points.api, &deletions);
        if let Some(stages) = self.refounding {
            self.graph.extend(stages.begun, &deletions);
        }
    }
}

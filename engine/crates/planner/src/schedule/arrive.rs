//! From nothing, or from wherever an earlier run stopped, to a Ready machine.

use poolwright_model::Labels;
use poolwright_model::hardware::ImageSource;
use poolwright_model::plan::{Gate, Impact, Milestone, Operation};
use poolwright_model::state::{Phase, Transition};
use poolwright_model::wit::steps::Moment;

use super::Scheduler;
use crate::case::{Case, New, is_settled, node_metadata};
use crate::graph::Chain;
use crate::recipe::Hashed;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It adds to the cluster, early in the run.
    Growth,
    /// It takes a turn in its pool: its predecessor's, or its own if it may be in use.
    Roll,
}

struct Arrival<'a> {
    case: &'a Case<'a>,
    new: &'a New,
    stage: Stage,
    phase: Phase,
    /// The units that it has finished.
    done: &'a Labels,
}

impl<'a> Arrival<'a> {
    fn of(case: &'a Case<'a>, stage: Stage) -> Option<Self> {
        static NOTHING: Labels = Labels::new();
        let record = case.kept().map(|known| known.record);
        let phase = record.map_or(Phase::Creating, |record| record.phase());
        let done = record.map_or(&NOTHING, |record| &record.units);
        Some(Self { case, new: case.new.as_ref()?, stage, phase, done })
    }

    /// Whether it is a control plane that may reboot once it has joined.
    fn may_reboot(&self) -> bool {
        self.new.machine.is_control_plane()
            && self.due(Moment::AfterJoin).any(|unit| unit.impact() == Some(Impact::Drain))
    }

    /// The units of `moment` that have not run, or that would now do something else.
    fn due(&self, moment: Moment) -> impl Iterator<Item = &Hashed> {
        let redo =
            self.phase < Phase::Joined && matches!(moment, Moment::Prepare | Moment::AfterJoin);
        self.new.recipe.at(moment).filter(move |hashed| {
            !self.done.contains_key(&hashed.unit.name) || (redo && !hashed.is_done_in(self.done))
        })
    }
}

impl<'a> Scheduler<'a> {
    pub(super) fn arrive(&mut self, case: &'a Case<'a>, chain: &mut Chain, stage: Stage) {
        let Some(arrival) = Arrival::of(case, stage) else { return };
        let Arrival { new, phase, .. } = arrival;
        let settled = case.kept().is_some_and(|known| is_settled(known.record));

        if !settled {
            self.make(&arrival, chain);
        }
        if self.request.options.skip_bootstrap {
            return;
        }
        if phase < Phase::Booted {
            chain.then(&mut self.graph, Operation::Reach);
        }
        if !settled {
            self.authorize_keys(case, chain);
            self.pending(&arrival, chain, Moment::Prepare);
        }
        if self.founder == Some(case.name()) {
            self.initialise(&arrival, chain);
        } else if new.machine.is_node() && !settled {
            self.join(&arrival, chain);
        }
        if case.work.reconnect {
            chain.wait_for(&[self.points.api]);
            self.moment(chain, new.recipe.at(Moment::Reconnect));
        }
        if stage == Stage::Growth && arrival.may_reboot() {
            self.unsettled.push(case.name());
        } else {
            self.settle(&arrival, chain);
        }
    }

    /// Neither of two members can reboot, so one that may waits until all have joined.
    pub(super) fn settle_late(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        if self.unsettled.contains(&case.name())
            && let Some(arrival) = Arrival::of(case, Stage::Growth)
        {
            self.settle(&arrival, chain);
        }
    }

    fn make(&mut self, arrival: &Arrival<'a>, chain: &mut Chain) {
        let Arrival { case, new, .. } = arrival;
        if arrival.phase == Phase::Creating {
            chain.wait_for(&[self.points.resources]);
            let (machine, boot_data) = (new.machine.clone(), new.recipe.boot_data.clone());
            chain.then(&mut self.graph, Operation::Create { machine, boot_data });
        } else if !self.is_wiped(case) {
            self.update_at_once(case, chain);
        }
    }

    /// For a machine that is not in service.
    pub(super) fn update_at_once(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        self.update(case, chain);
        if case.work.provider == Some(Impact::Reboot) {
            self.reboot(case, chain);
        }
    }

    fn pending(&mut self, arrival: &Arrival<'a>, chain: &mut Chain, moment: Moment) {
        let provides = arrival.stage == Stage::Growth || !arrival.new.machine.is_node();
        arrival.due(moment).for_each(|hashed| self.unit(chain, hashed, provides));
    }

    fn initialise(&mut self, arrival: &Arrival<'a>, chain: &mut Chain) {
        chain.wait_for(&self.control_plane);
        let (begun, done) = match self.refounding {
            None => (Milestone::Initialising, Milestone::Initialised),
            Some(stages) => {
                chain.wait_for(&[stages.begun]);
                (Milestone::Life(Transition::JoinBegun), Milestone::Life(Transition::Joined))
            }
        };
        chain.then(&mut self.graph, Operation::Record(begun));
        if self.request.restores() {
            self.moment(chain, arrival.new.recipe.at(Moment::Restore));
        }
        self.pending(arrival, chain, Moment::Initialise);
        chain.then(&mut self.graph, Operation::Record(done));
        self.confirm(arrival.case, chain, Operation::AwaitHealthy);
        self.fetch_credentials(arrival.case, chain);
        self.graph
            .extend(self.refounding.map_or(self.points.api, |stages| stages.served), chain.end());
        self.control_plane = chain.end().to_vec();
    }

    fn join(&mut self, arrival: &Arrival<'a>, chain: &mut Chain) {
        let control_plane = arrival.new.machine.is_control_plane();
        if control_plane {
            self.await_control_planes(chain);
            // One that has begun may be a member already, and the one that quorum waits for.
            if arrival.phase < Phase::Joining {
                if self.request.rejoins() {
                    self.moment(chain, arrival.new.recipe.at(Moment::Reconnect));
                }
                chain.then(&mut self.graph, Operation::Gate(Gate::Join));
            }
        } else {
            chain.wait_for(&[self.points.stable]);
        }
        chain.then(&mut self.graph, Operation::Record(Milestone::Life(Transition::JoinBegun)));
        self.pending(arrival, chain, Moment::Join);
        if control_plane {
            self.confirm(arrival.case, chain, Operation::AwaitHealthy);
        }
        chain.then(&mut self.graph, Operation::Record(Milestone::Life(Transition::Joined)));
        if control_plane {
            self.end_turn(arrival.case, chain);
        }
    }

    fn settle(&mut self, arrival: &Arrival<'a>, chain: &mut Chain) {
        let machine = &arrival.new.machine;
        let growth = arrival.stage == Stage::Growth;
        if matches!(machine.hardware.image.source, ImageSource::Iso(_)) {
            chain.then(&mut self.graph, Operation::FinishInstall);
        }
        if !machine.is_node() {
            self.pending(arrival, chain, Moment::AfterJoin);
            // Before the record, since no later run comes back here. A kill between the two only
            // makes it count as recovered.
            chain.then(&mut self.graph, Operation::MarkUsed);
            self.confirm(
                arrival.case,
                chain,
                Operation::Record(Milestone::Life(Transition::SetUp)),
            );
            return self.graph.extend(self.points.grown, chain.end());
        }
        // After the record of its join, so that a mark is ahead of no state but an old one.
        chain.then(&mut self.graph, Operation::MarkUsed);
        chain.wait_for(&[self.points.api]);
        if machine.is_control_plane() && arrival.due(Moment::AfterJoin).next().is_some() {
            // It is a member by now.
            self.await_control_planes(chain);
            if arrival.may_reboot() {
                chain.then(&mut self.graph, Operation::Gate(Gate::Change));
            }
            self.pending(arrival, chain, Moment::AfterJoin);
            self.confirm(arrival.case, chain, Operation::AwaitHealthy);
            self.end_turn(arrival.case, chain);
        } else {
            self.pending(arrival, chain, Moment::AfterJoin);
        }
        chain.then(&mut self.graph, Operation::SyncNode(node_metadata(machine)));
        if growth && arrival.case.work.upgrade {
            // It waits for Ready at the end of its upgrade, which new workers wait for.
            return;
        }
        if growth {
            // A node may not be Ready until an add-on has brought the pod network.
            self.graph.extend(self.points.joined, chain.end());
            // But add-ons wait for the control planes' upgrade, which waits for this one.
            if !machine.is_control_plane() || !self.draft.control_planes().any(|c| c.work.upgrade) {
                chain.wait_for(&[self.points.configured]);
            }
        }
        self.confirm(arrival.case, chain, Operation::AwaitReady);
        if growth {
            self.graph.extend(self.points.grown, chain.end());
        }
    }
}

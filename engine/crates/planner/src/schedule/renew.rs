//! Renews certificates where a control plane's roll cannot: after they have lapsed, and on workers.

use poolwright_model::plan::{Milestone, Operation};
use poolwright_model::wit::steps::Moment;

use super::Scheduler;
use crate::case::Case;
use crate::graph::Chain;

impl<'a> Scheduler<'a> {
    /// Whether it is renewed before there is an API.
    pub(super) fn is_renewed_first(&self, case: &Case<'_>) -> bool {
        self.is_locked_out && case.work.renew && case.has_lapsed(self.request)
    }

    pub(super) fn renew(&mut self, case: &Case<'_>, chain: &mut Chain) {
        self.moment(chain, case.units(Moment::Renew));
        chain.then(&mut self.graph, Operation::Record(Milestone::Renewed));
    }

    /// None can be healthy before most of them are renewed, so no health is asked for in between.
    pub(super) fn renew_lapsed(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        if self.is_renewed_first(case) {
            chain.wait_for(&self.control_plane);
            self.renew(case, chain);
            self.end_turn(case, chain);
        }
    }

    pub(super) fn await_renewed(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        if self.is_renewed_first(case) {
            chain.wait_for(&self.control_plane);
            self.confirm(case, chain, Operation::AwaitHealthy);
            self.graph.extend(self.points.api, chain.end());
        }
    }

    /// Its pods keep running, so it keeps to the pool's pace and needs no machine to spare.
    pub(super) fn renew_worker(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        self.await_control_planes(chain);
        self.await_pool(case, chain);
        self.renew(case, chain);
        // One that does not answer must not hold up the others.
        if !self.is_still_down(case) {
            self.end_turn(case, chain);
        }
    }
}

//! Starts the control planes afresh, and brings the workers back to them.
//!
//! Every old control plane is wiped or deleted before the first new one starts, so that no member
//! of the old datastore meets the new.

use std::collections::BTreeSet;

use poolwright_model::intent::Goal;
use poolwright_model::plan::{ActionId, Milestone, Operation, SetBack, Verb};
use poolwright_model::state::{NodeMetadata, Phase};
use poolwright_model::wit::steps::Moment;

use super::{Scheduler, units_of};
use crate::case::{Case, node_metadata};
use crate::graph::{Chain, Graph};

/// The stages of a refounding. All come before the run's `api`.
#[derive(Clone, Copy)]
pub struct Stages {
    /// The old control planes are given up.
    pub begun: ActionId,
    /// The first new one serves the data.
    pub served: ActionId,
    /// After `served`: the data names no worker that is another machine by now.
    cleared: ActionId,
}

impl Stages {
    pub fn new(graph: &mut Graph, cluster: &str, supplies: ActionId) -> Self {
        let begun =
            graph.add(cluster, Operation::Record(Milestone::RefoundingBegun), vec![supplies]);
        let served = graph.point(&[]);
        Self { begun, served, cleared: graph.point(&[served]) }
    }
}

impl<'a> Scheduler<'a> {
    /// Nothing is wiped until all that the new control plane builds on has answered.
    pub(super) fn reset(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        let Some((stages, known)) = self.refounding.zip(case.kept()) else { return };
        let machine = case.machine();
        let is_wiped = self.is_wiped(case);
        if is_wiped || (!machine.is_node() && known.is_stopped()) {
            let reached = chain.then(&mut self.graph, Operation::Reach);
            self.graph.extend(stages.begun, &[reached]);
        }
        if is_wiped {
            chain.wait_for(&[stages.begun]);
            chain.then(&mut self.graph, Operation::Reset(units_of(case, Moment::Reset)));
            // Once the first one serves, this one may join by itself, and must not reboot any more.
            self.update_at_once(case, chain);
            self.control_plane.extend(chain.end());
        }
    }

    pub(super) fn is_wiped(&self, case: &Case<'_>) -> bool {
        self.refounding.is_some()
            && case.machine().is_control_plane()
            && case.kept().is_some_and(|known| known.record.reset.is_some())
    }

    /// The restored data may hold the password or the pods of an earlier machine of this name.
    pub(super) fn forget_namesake(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        let Some(stages) = self.refounding else { return };
        if self.node_in_backup(case).is_some() {
            // Its record is about to be set back, so nothing else may be at it.
            self.graph.extend(stages.cleared, chain.end());
        }
        if !case.work.has_namesake {
            return;
        }
        chain.wait_for(&[stages.served]);
        chain.then(&mut self.graph, Operation::Stop);
        self.moment(chain, case.units(Moment::Remove));
        chain.then(&mut self.graph, Operation::DeleteNode);
        let started = chain.then(&mut self.graph, Operation::Start);
        self.graph.extend(stages.cleared, &[started]);
    }

    /// Makes the Nodes and the records agree with the data that is served now.
    pub(super) fn refound(&mut self) {
        let Some(stages) = self.refounding else { return };
        let (request, cases) = (self.request, &self.draft.cases);
        let mut chain = Chain::new(&request.cluster.name, &[stages.cleared]);

        let olds =
            request.backup.into_iter().chain(request.state).flat_map(|s| s.machines.values());
        let nodes = olds.filter(|record| record.machine.is_node());
        let mut earlier: BTreeSet<_> = nodes.map(|record| record.machine.name.clone()).collect();
        // A worker that is replaced leaves as any other does.
        let workers =
            cases.iter().filter(|case| case.old.is_some() && !case.machine().is_control_plane());
        for spared in workers.map(Case::name).chain(self.founder) {
            earlier.remove(spared);
        }
        if !earlier.is_empty() {
            chain.then(&mut self.graph, Operation::DeleteNodes(Vec::from_iter(earlier)));
        }

        if let (Some(backup), Goal::Restore { taken }) = (request.backup, request.goal) {
            let nodes =
                cases.iter().filter_map(|c| Some((c.name().to_owned(), self.node_in_backup(c)?)));
            let (units, addons) = (backup.cluster.units.clone(), backup.cluster.addons.clone());
            let set_back = SetBack { units, addons, nodes: nodes.collect() };
            chain.then(&mut self.graph, Operation::SetBack(set_back));
            self.note("datastore".into(), Verb::Replace, &format!("it is set back to {taken}"));
        }
        let refounded = chain.then(&mut self.graph, Operation::Record(Milestone::Refounded));
        self.graph.extend(self.points.api, &[refounded]);
    }

    /// What the backup's Node of a worker that stays has on it, if that is not what is recorded.
    fn node_in_backup(&self, case: &Case<'_>) -> Option<NodeMetadata> {
        let record = case.old.as_ref().filter(|_| case.work.reconnect)?.known.record;
        let then = self.request.backup?.machines.get(case.name())?;
        let is_same = then.machine.instance == record.machine.instance;
        then.node
            .clone()
            .filter(|node| is_same && record.node.as_ref().is_some_and(|now| now != node))
    }

    /// For a worker that has finished joining. The others do it as they arrive.
    pub(super) fn reconnect(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        let Some(record) = case.old.as_ref().map(|old| old.known.record) else { return };
        if !case.work.reconnect || (record.phase() < Phase::Ready && case.kept().is_some()) {
            return;
        }
        chain.wait_for(&[self.points.api]);
        self.moment(chain, case.units(Moment::Reconnect));
        let then = self.request.backup.map(|backup| backup.machines.get(case.name()));
        if then
            .is_none_or(|then| then.is_none_or(|r| r.machine.instance != record.machine.instance))
        {
            // Its Node may be a new one, without the labels and taints.
            let node = record.node.clone().unwrap_or_else(|| node_metadata(&record.machine));
            chain.then(&mut self.graph, Operation::SyncNode(node));
        }
        if record.disruption().is_none() {
            self.confirm(case, chain, Operation::AwaitReady);
        }
    }

    pub(super) fn end_refounding(&mut self) {
        if !self.request.rejoins() {
            return;
        }
        let over = Operation::Record(Milestone::RefoundingOver);
        self.graph.add(&self.request.cluster.name, over, vec![self.points.end]);
        if self.refounding.is_none() {
            self.note(
                "cluster".into(),
                Verb::Update,
                "an earlier run began to bring its nodes back",
            );
        }
    }
}

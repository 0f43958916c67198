//! Changes to a machine that is in service and stays.

use poolwright_model::plan::{DrainPolicy, Gate, Impact, Milestone, Operation};
use poolwright_model::wit::bootstrap::EndpointKind;
use poolwright_model::wit::steps::Moment;

use super::Scheduler;
use crate::case::{Case, node_metadata};
use crate::graph::Chain;
use crate::recipe::Hashed;
use crate::{endpoint, hooks};

/// For a machine whose pool is no longer in the document.
const DEFAULT_DRAIN_SECONDS: u32 = 600;

/// How much care a change calls for, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Care {
    /// Only the record changes.
    None,
    /// It stops nothing. Control planes still get it one at a time.
    Live,
    /// It may stop something: the user's own commands, or what an earlier run left unconfirmed.
    Watch,
    Restart,
    /// A node is drained for it.
    Drain,
    Reboot,
}

impl Care {
    fn of(impact: Impact) -> Self {
        match impact {
            Impact::NewMachinesOnly | Impact::Live => Self::Live,
            Impact::Restart => Self::Restart,
            Impact::Drain => Self::Drain,
            Impact::Reboot | Impact::Replace => Self::Reboot,
        }
    }

    pub fn of_unit(hashed: &Hashed) -> Self {
        match hooks::is_users(&hashed.unit) {
            true => Self::Watch,
            false => hashed.impact().map_or(Self::Live, Self::of),
        }
    }
}

impl<'a> Scheduler<'a> {
    pub(super) fn change(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        let Some((known, new)) = case.kept().zip(case.new.as_ref()) else { return };
        let (work, machine) = (&case.work, &new.machine);
        let owed =
            known.record.disruption().map(|d| if d.reboot { Care::Reboot } else { Care::Watch });
        let cares = work.units.iter().map(Care::of_unit).chain(work.provider.map(Care::of));
        let renews = work.renew && !self.is_renewed_first(case);
        let (renews_in_roll, renews_worker) =
            (renews && machine.is_control_plane(), renews && !machine.is_control_plane());
        // One that was off has moved before it was started.
        let migration = work.migration.as_ref().filter(|to| to.while_off || !known.is_stopped());
        let moves_live = migration.is_some_and(|to| !to.while_off);
        let upkeep = [
            (moves_live, Care::Live),
            (renews_in_roll, Care::Restart),
            (work.upgrade, Care::Drain),
            (work.reboot || migration.is_some_and(|to| to.while_off), Care::Reboot),
        ];
        let upkeep = upkeep.into_iter().filter_map(|(due, care)| due.then_some(care));
        let care = cares.chain(owed).chain(upkeep).max().unwrap_or(Care::None);

        if machine.is_node()
            && matches!(self.draft.facts.endpoint.kind, EndpointKind::Balancer(_))
            && self.request.converges()
            && endpoint::is_unsettled(self.request, self.draft)
        {
            chain.wait_for(&[self.points.grown]);
        }
        self.authorize_keys(case, chain);
        // A lapsed certificate may be why it is down, and the roll waits for it to be Ready.
        let renews_before = renews_worker && self.is_still_down(case);
        if renews_before {
            self.renew_worker(case, chain);
        }
        self.interrupt(case, chain, care, |this, chain| {
            if moves_live {
                this.migrate(case, chain);
            }
            if work.upgrade {
                this.upgrade(case, chain);
            }
            this.update(case, chain);
            if machine.is_node() && !work.units.is_empty() {
                // A unit may name the endpoint's public address, which is a resource.
                chain.wait_for(&[this.points.api, this.points.resources]);
            }
            work.units.iter().for_each(|unit| this.unit(chain, unit, !machine.is_node()));
            if work.upgrade {
                this.record_cluster_upgrade(case, chain);
                chain.then(&mut this.graph, Operation::Record(Milestone::Upgraded));
            }
            if renews_in_roll {
                this.renew(case, chain);
                // The engine's own certificate may not last until the end of the run.
                this.fetch_credentials(case, chain);
            }
            if work.update_packages {
                this.moment(chain, case.units(Moment::UpdatePackages));
            }
        });
        if renews_worker && !renews_before {
            self.renew_worker(case, chain);
        }

        if self.request.options.skip_bootstrap {
            return;
        }
        if work.node {
            chain.wait_for(&[self.points.api]);
            chain.then(&mut self.graph, Operation::SyncNode(node_metadata(machine)));
        }
        if (known.is_stopped() || work.renew) && care <= Care::Live {
            if machine.is_node() {
                chain.wait_for(&[self.points.api]);
            }
            self.await_ready(case, chain);
        }
    }

    /// Wraps `change` in the `care` that it calls for.
    pub(super) fn interrupt(
        &mut self,
        case: &'a Case<'a>,
        chain: &mut Chain,
        care: Care,
        change: impl FnOnce(&mut Self, &mut Chain),
    ) {
        let control_plane = case.machine().is_control_plane();
        if care == Care::Live && control_plane && !self.request.options.skip_bootstrap {
            self.await_control_planes(chain);
            change(self, chain);
            self.confirm(case, chain, Operation::AwaitHealthy);
            return self.end_turn(case, chain);
        }
        if care <= Care::Live {
            return change(self, chain);
        }
        // One that is ill, or that a roll has reached before, may be unable to withdraw.
        let untouched = case.kept().is_some_and(|known| known.record.disruption().is_none());
        let serving = self.draft.control_planes().filter(|c| c.new.is_some() && !c.is_left_alone());
        let withdraws = control_plane
            && care >= Care::Restart
            && untouched
            && !self.is_still_down(case)
            && serving.count() > 1;
        self.take_turn(case, chain);
        if control_plane {
            let gate = if care == Care::Watch { Gate::Change } else { Gate::Interrupt };
            chain.then(&mut self.graph, Operation::Gate(gate));
        }
        let drain = (case.machine().is_node() && care >= Care::Drain).then(|| self.drain(case));
        let reboot = care == Care::Reboot;
        chain.then(&mut self.graph, Operation::Disrupt { drain, reboot });
        if control_plane && drain.is_some() {
            // A drain takes a while, and another member may have failed meanwhile.
            chain.then(&mut self.graph, Operation::Gate(Gate::Interrupt));
        }
        if withdraws {
            self.moment(chain, case.units(Moment::Withdraw));
        }
        change(self, chain);
        if reboot {
            self.reboot(case, chain);
            chain.then(&mut self.graph, Operation::Record(Milestone::Rebooted));
        }
        if control_plane {
            self.confirm(case, chain, Operation::AwaitHealthy);
            self.moment(chain, case.units(Moment::Resume));
        }
        self.await_ready(case, chain);
        self.end_turn(case, chain);
    }

    fn await_ready(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        // With no Node to ask, a machine is back when it has booted and takes a login.
        if !case.machine().is_node() {
            chain.then(&mut self.graph, Operation::Reach);
        }
        self.confirm(case, chain, Operation::AwaitReady);
    }

    /// What the provider cannot change under a running machine, it changes in between.
    pub(super) fn reboot(&mut self, case: &Case<'_>, chain: &mut Chain) {
        chain.then(&mut self.graph, Operation::Stop);
        if let Some(new) = case.new.as_ref().filter(|_| case.work.provider == Some(Impact::Reboot))
        {
            let (machine, forget) = (new.machine.clone(), Vec::new());
            chain.then(&mut self.graph, Operation::Update { machine, provider: true, forget });
        }
        if case.work.migration.as_ref().is_some_and(|to| to.while_off) {
            self.migrate(case, chain);
        }
        chain.then(&mut self.graph, Operation::Start);
    }

    pub(super) fn migrate(&mut self, case: &Case<'_>, chain: &mut Chain) {
        let Some(migration) = &case.work.migration else { return };
        let operation = Operation::Migrate(migration.to.clone());
        // One that is off for it waits for no other, since that would keep it away for longer.
        if migration.while_off {
            chain.then(&mut self.graph, operation);
        } else {
            chain.wait_for(&self.migration);
            self.migration = vec![chain.then(&mut self.graph, operation)];
        }
    }

    fn upgrade(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        let Some(new) = &case.new else { return };
        if !self.cluster_upgraded && new.machine.is_control_plane() {
            self.moment(chain, new.recipe.at(Moment::UpgradeCluster));
            if new.recipe.at(Moment::UpgradeCluster).next().is_some() {
                self.record_cluster_upgrade(case, chain);
            }
        }
        self.moment(chain, new.recipe.at(Moment::Upgrade));
    }

    /// A recorded version cannot be taken back, so this waits until something runs it.
    fn record_cluster_upgrade(&mut self, case: &Case<'_>, chain: &mut Chain) {
        if !self.cluster_upgraded && case.machine().is_control_plane() {
            chain.then(&mut self.graph, Operation::Record(Milestone::ClusterUpgraded));
            self.cluster_upgraded = true;
        }
    }

    /// Has the provider put its differences right, and stores what the machine now is.
    pub(super) fn update(&mut self, case: &Case<'_>, chain: &mut Chain) {
        let Some((known, new)) = case.kept().zip(case.new.as_ref()) else { return };
        let provider = case.work.provider.is_some();
        if provider {
            chain.wait_for(&[self.points.resources]);
        }
        let dropped = |name: &&String| new.recipe.units.iter().all(|kept| kept.unit.name != **name);
        let forget: Vec<_> = known.record.units.keys().filter(dropped).cloned().collect();
        if provider || !forget.is_empty() || known.record.machine != *new.machine {
            let machine = new.machine.clone();
            chain.then(&mut self.graph, Operation::Update { machine, provider, forget });
        }
    }

    pub(super) fn authorize_keys(&mut self, case: &Case<'_>, chain: &mut Chain) {
        if case.work.keys {
            let keys = self.request.cluster.ssh.authorized_keys.clone();
            chain.then(&mut self.graph, Operation::AuthorizeKeys(keys));
        }
    }

    pub(super) fn drain(&self, case: &Case<'_>) -> DrainPolicy {
        let pool = self.request.cluster.pools.get(&case.machine().pool);
        DrainPolicy {
            seconds: pool.map_or(DEFAULT_DRAIN_SECONDS, |pool| pool.drain_timeout),
            ignore_budgets: self.request.options.ignore_budgets,
        }
    }
}

//! Puts a draft in order. Machines boot and prepare side by side; only what must wait does.
//!
//! The cluster is first repaired, then grown, then rolled, and only then shrunk. Control planes
//! change one at a time throughout.

mod addons;
mod arrive;
mod cluster;
mod leave;
mod refound;
mod renew;
mod roll;
mod turns;

use std::collections::BTreeMap;
use std::sync::Arc;

use poolwright_model::intent::Goal;
use poolwright_model::plan::{Action, ActionId, Change, Operation, Verb};
use poolwright_model::provider::ResourceChange;
use poolwright_model::state::{Founding, Phase};
use poolwright_model::wit::bootstrap::Access;
use poolwright_model::wit::steps::{Moment, Unit};

pub use self::addons::records_of_addons;
use self::roll::Care;
use crate::case::{Case, Fate, is_settled};
use crate::draft::Draft;
use crate::graph::{Chain, Graph};
use crate::recipe::Hashed;
use crate::refusal::Refusal;
use crate::request::Request;

pub struct Schedule {
    pub actions: Vec<Action>,
    /// The changes that belong to no machine and no provider.
    pub changes: Vec<Change>,
    pub probes: BTreeMap<String, Vec<Arc<Unit>>>,
}

pub fn build(
    request: &Request<'_>,
    draft: &Draft<'_>,
    resources: &[ResourceChange],
) -> Result<Schedule, Refusal> {
    let mut graph = Graph::default();
    let made = graph.resources(resources.iter().filter(|change| change.verb != Verb::Delete), &[]);
    let points = Points::new(&mut graph, made);
    let refounding = (request.refounds())
        .then(|| refound::Stages::new(&mut graph, &request.cluster.name, points.supplies));
    let mut scheduler = Scheduler {
        refounding,
        migration: Vec::new(),
        is_locked_out: crate::upkeep::is_locked_out(request, draft),
        request,
        draft,
        graph,
        points,
        founder: founder(request, draft),
        control_plane: Vec::new(),
        unsettled: Vec::new(),
        queues: turns::queues(request, draft),
        needs_supplies: refounding.is_some(),
        cluster_upgraded: !draft.upgrade_pending(request),
        changes: Vec::new(),
    };
    if *request.goal == Goal::Backup {
        scheduler.back_up(&mut Chain::new(&request.cluster.name, &[]))
    } else {
        scheduler.run()
    }

    let Scheduler { mut graph, points, changes, .. } = scheduler;
    graph.resources(resources.iter().filter(|change| change.verb == Verb::Delete), &[points.end]);
    let actions = graph.finish().or_else(|barriers| {
        let fault = format!("there is a cycle through the barriers {barriers:?}");
        let name = request.plugins.chain.name();
        Refusal::unless_valid("flavour", name, &[fault]).map(|()| Vec::new())
    })?;
    Ok(Schedule { actions, changes, probes: probes(draft) })
}

/// The stages of a run. Each waits for what is added to it, and for the stages noted here.
#[derive(Clone, Copy)]
struct Points {
    /// Shared resources exist.
    resources: ActionId,
    /// After `resources`: the engine has the files that it will upload.
    supplies: ActionId,
    /// Stopped machines run, the cluster is initialised and the engine has its kubeconfig.
    api: ActionId,
    /// After `api`: control planes run the version that new workers get.
    stable: ActionId,
    /// New nodes have joined.
    joined: ActionId,
    /// After `stable` and `joined`: the cluster's own units and its add-ons are in place.
    configured: ActionId,
    /// After `configured`: new nodes are Ready.
    grown: ActionId,
    /// After `grown`: every roll is over.
    rolled: ActionId,
    /// After `rolled`: those that go have left the cluster.
    left: ActionId,
    /// After `left`: no machine lists them as peers.
    closed: ActionId,
    /// After `closed`: everything is done.
    end: ActionId,
}

impl Points {
    fn new(graph: &mut Graph, resources: ActionId) -> Self {
        let supplies = graph.point(&[resources]);
        let api = graph.point(&[]);
        let stable = graph.point(&[api]);
        let joined = graph.point(&[]);
        let configured = graph.point(&[stable, joined]);
        let grown = graph.point(&[configured]);
        let rolled = graph.point(&[grown]);
        let left = graph.point(&[rolled]);
        let closed = graph.point(&[left]);
        let end = graph.point(&[closed, supplies]);
        Self {
            resources,
            supplies,
            api,
            stable,
            joined,
            configured,
            grown,
            rolled,
            left,
            closed,
            end,
        }
    }
}

struct Scheduler<'a> {
    request: &'a Request<'a>,
    draft: &'a Draft<'a>,
    graph: Graph,
    points: Points,
    /// The control plane that initialises the cluster, if that is still to do.
    founder: Option<&'a str>,
    refounding: Option<refound::Stages>,
    /// Too many control planes' certificates have lapsed for the rest to serve.
    is_locked_out: bool,
    /// The end of the last migration. They share one network, so they take turns.
    migration: Vec<ActionId>,
    /// The end of the last change to a control plane.
    control_plane: Vec<ActionId>,
    /// New control planes whose work after the join is still to be scheduled.
    unsettled: Vec<&'a str>,
    /// By pool.
    queues: BTreeMap<&'a str, turns::Queue<'a>>,
    /// Whether the run takes any machine away.
    needs_supplies: bool,
    /// Whether the first control plane's part of an upgrade is scheduled or not needed.
    cluster_upgraded: bool,
    changes: Vec<Change>,
}

impl<'a> Scheduler<'a> {
    fn run(&mut self) {
        let cases = &self.draft.cases;
        let mut chains: Vec<_> = cases.iter().map(|case| Chain::new(case.name(), &[])).collect();
        let mut order: Vec<_> = (0..cases.len()).collect();
        // Control planes lead, the founder first, and an interrupted change goes on before others.
        order.sort_by_key(|&index| {
            let case = &cases[index];
            let interrupted = case.old.as_ref().is_some_and(|old| {
                let record = old.known.record;
                record.disruption().is_some()
                    || record.phase() >= Phase::Leaving
                    || record.phase() == Phase::Joining
            });
            (!case.machine().is_control_plane(), self.founder != Some(case.name()), !interrupted)
        });

        let mut each = |this: &mut Self, stage: fn(&mut Self, &'a Case<'a>, &mut Chain)| {
            order.iter().for_each(|&index| stage(this, &cases[index], &mut chains[index]));
        };
        self.delete_abandoned();
        each(self, Self::wake);
        each(self, Self::make_contact);
        each(self, Self::reset);
        each(self, Self::forget_namesake);
        each(self, Self::renew_lapsed);
        each(self, Self::await_renewed);
        each(self, Self::early_credentials);
        each(self, Self::clear_away);
        each(self, Self::grow);
        each(self, Self::settle_late);
        self.refound();
        each(self, Self::reconnect);
        self.prepare_upgrade();
        let mut rolls = order.clone();
        rolls.sort_by_key(|&index| {
            (!cases[index].machine().is_control_plane(), !self.is_still_down(&cases[index]))
        });
        rolls.iter().for_each(|&index| self.roll(&cases[index], &mut chains[index]));
        // From here on the stand-ins are leaving.
        self.queues.values_mut().for_each(|queue| queue.stand_ins = 0);
        self.late_credentials();
        self.configure_cluster();
        for stage in [Self::shrink, Self::close, Self::finish] {
            order.iter().for_each(|&index| stage(self, &cases[index], &mut chains[index]));
        }
        self.end_refounding();
        self.fetch_uploads();
        self.await_api();
    }

    /// Starts stopped machines all at once: after a power cut there is no quorum to wait for.
    fn wake(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        let leaving = case.outgoing().map(|old| &old.known).filter(|known| known.needed);
        let Some(known) = case.kept().filter(|known| known.is_stopped()).or(leaving) else {
            return;
        };
        if case.work.provider.is_some() {
            self.update(case, chain);
        }
        if case.work.migration.as_ref().is_some_and(|to| !to.while_off) {
            self.migrate(case, chain);
        }
        let started = chain.then(&mut self.graph, Operation::Start);
        if is_settled(known.record) {
            self.graph.extend(self.points.api, &[started]);
        }
    }

    /// A recovered machine may be in the cluster, while its address or host key is not known yet.
    fn make_contact(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        let leaving = case.outgoing().map(|old| &old.known).filter(|known| known.is_alive());
        let Some(record) = case.kept().or(leaving).map(|known| known.record) else { return };
        let unpinned = self.draft.blueprint.access == Access::Ssh && record.host_key.is_none();
        if (Phase::Joining..Phase::Leaving).contains(&record.phase())
            && (unpinned || record.access_address().is_none())
            && !self.request.options.skip_bootstrap
        {
            let reached = chain.then(&mut self.graph, Operation::Reach);
            if record.machine.is_control_plane() {
                self.graph.extend(self.points.api, &[reached]);
            }
        }
    }

    /// Removes, before anything else, the instances that do the cluster no service.
    fn clear_away(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        if case.outgoing().is_none() || self.goes_in_order(case) {
            return;
        }
        if case.fate == Fate::Replace {
            self.await_supplies(chain);
        }
        let control_plane = case.machine().is_control_plane();
        match self.refounding {
            // There is no cluster left for it to leave.
            Some(stages) if control_plane => chain.wait_for(&[stages.begun]),
            _ => self.leave(case, chain),
        }
        self.delete(case, chain);
        if control_plane && self.founder.is_some() {
            // One that is half initialised, or of the old cluster, may hold the endpoint's address.
            self.control_plane.extend(chain.end());
        }
    }

    fn grow(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        let unfinished = case.kept().is_some_and(|known| known.record.phase() < Phase::Ready);
        let machine = case.machine();
        if unfinished && machine.was_recovered() && !machine.is_control_plane() {
            // Its steps run again, and it may well be in use.
            self.await_pool(case, chain);
            self.arrive(case, chain, arrive::Stage::Roll);
            self.end_turn(case, chain);
            self.graph.extend(self.points.grown, chain.end());
        } else if (case.creates() && !self.goes_in_order(case)) || unfinished {
            self.arrive(case, chain, arrive::Stage::Growth);
        }
    }

    fn roll(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        if case.fate == Fate::Replace && self.goes_in_order(case) {
            self.take_turn(case, chain);
            self.leave(case, chain);
            chain.then(&mut self.graph, Operation::Delete);
            self.arrive(case, chain, arrive::Stage::Roll);
            self.end_turn(case, chain);
        } else if case.kept().is_some_and(|known| is_settled(known.record)) {
            self.change(case, chain);
        }
        if case.machine().is_control_plane() && case.work.upgrade {
            self.graph.extend(self.points.stable, chain.end());
        }
        self.graph.extend(self.points.rolled, chain.end());
    }

    fn shrink(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        if self.goes_last(case) && case.machine().is_node() {
            chain.wait_for(&[self.points.rolled]);
            self.take_turn(case, chain);
            self.leave(case, chain);
            self.end_turn(case, chain);
            self.graph.extend(self.points.left, chain.end());
        }
    }

    /// Brings those that watch their peers in step with who is left.
    fn close(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        let Some(new) = case.new.as_ref().filter(|new| !new.closing.is_empty()) else { return };
        if case.is_left_alone() || self.request.options.skip_bootstrap {
            return;
        }
        chain.wait_for(&[self.points.left]);
        let care = new.closing.iter().map(Care::of_unit).max().unwrap_or(Care::None);
        self.interrupt(case, chain, care, |this, chain| {
            new.closing.iter().for_each(|unit| this.unit(chain, unit, false));
        });
        self.graph.extend(self.points.closed, chain.end());
    }

    fn finish(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        if self.goes_last(case) {
            chain.wait_for(&[self.points.closed]);
            // One that is no node has nothing to leave, and serves until it is deleted.
            let serves = !case.machine().is_node();
            if serves {
                self.take_turn(case, chain);
            }
            chain.then(&mut self.graph, Operation::Delete);
            if serves {
                self.end_turn(case, chain);
            }
        }
        self.graph.extend(self.points.end, chain.end());
    }

    /// Whether the outgoing instance is in service, and so waits for its turn.
    fn goes_in_order(&self, case: &Case<'_>) -> bool {
        case.outgoing().is_some_and(|old| {
            let record = old.known.record;
            match record.machine.is_node() {
                true => self.request.initialised() && old.known.is_alive() && old.known.is_member(),
                false if old.known.abandoned => false,
                false => case.fate == Fate::Delete || !case.is_down(self.request),
            }
        })
    }

    fn goes_last(&self, case: &Case<'_>) -> bool {
        match &case.new {
            None => self.goes_in_order(case),
            Some(new) => new.machine.surge && !case.is_left_alone(),
        }
    }

    /// Adds a unit that state remembers. Only a unit that comes early in the run `provides`:
    /// joins come before rolls, and could not wait for one.
    fn unit(&mut self, chain: &mut Chain, hashed: &Hashed, provides: bool) {
        let id = self.step(chain, hashed, Some(hashed.hash.clone()));
        for name in hashed.unit.provides.iter().filter(|_| provides) {
            let barrier = self.graph.barrier(name);
            self.graph.extend(barrier, &[id]);
        }
    }

    /// Adds the units of a moment that may come round again.
    fn moment<'u>(&mut self, chain: &mut Chain, units: impl Iterator<Item = &'u Hashed>) {
        for hashed in units {
            self.step(chain, hashed, None);
        }
    }

    fn step(&mut self, chain: &mut Chain, hashed: &Hashed, hash: Option<String>) -> ActionId {
        for name in &hashed.unit.needs {
            chain.wait_for(&[self.graph.barrier(name)]);
        }
        chain.then(&mut self.graph, Operation::Unit { unit: hashed.unit.clone(), hash })
    }
}

pub fn units_of(case: &Case<'_>, moment: Moment) -> Vec<Arc<Unit>> {
    case.units(moment).map(|hashed| hashed.unit.clone()).collect()
}

/// The machine that began to initialise the cluster must be the one to finish.
fn founder<'a>(request: &Request<'_>, draft: &'a Draft<'_>) -> Option<&'a str> {
    let begun = match request.record().map(|record| &record.founding) {
        // One that exists is ready soonest.
        _ if request.refounds() => {
            draft.control_planes().find_map(|case| Some(&case.kept()?.record.machine.name))
        }
        Some(Founding::Initialised) => return None,
        Some(Founding::Initialising { machine }) => Some(machine),
        _ => None,
    };
    let staying = || draft.control_planes().filter(|case| case.new.is_some());
    let begun = staying().find(|case| begun.is_some_and(|name| name == case.name()));
    begun.or_else(|| staying().find(|case| !case.is_left_alone())).map(Case::name)
}

pub fn probes(draft: &Draft<'_>) -> BTreeMap<String, Vec<Arc<Unit>>> {
    let probe = |case: &Case<'_>| {
        let recipe = case.new.as_ref().map(|new| &new.recipe);
        let recipe = recipe.or(case.old.as_ref().map(|old| &old.recipe))?;
        let units = recipe.at(Moment::Observe).map(|hashed| hashed.unit.clone());
        Some((case.name().to_owned(), units.collect()))
    };
    draft.control_planes().filter_map(probe).collect()
}

//! Keeps a run that is about some machines from doing whatever else the source asks for.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use poolwright_model::Problem;
use poolwright_model::blueprint::versions;
use poolwright_model::intent::Goal;
use poolwright_model::machine::Machine;
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::state::Phase;
use poolwright_model::wit::bootstrap::{self as wit, Blueprint};

use crate::case::{Case, Changes, Fate, New, POWER};
use crate::draft::Draft;
use crate::recipe::{Peers, RecipeBuilder};
use crate::refusal::Refusal;
use crate::request::Request;
use crate::roster::no_such_machine;

/// The machines that a run is about. The source's word on any other is left for `engine run`.
pub struct Scope {
    /// Made, finished or deleted as the source says.
    built: BTreeSet<String>,
    /// Kept as they are recorded, and worked on even if they are down.
    attended: BTreeSet<String>,
    /// The pools whose stand-ins it may make and remove.
    pools: BTreeSet<String>,
}

impl Scope {
    /// None if the run is about the whole cluster.
    pub fn of(request: &Request<'_>, cases: &[Case<'_>]) -> Option<Self> {
        let among = |test: &dyn Fn(&Case<'_>) -> bool| -> BTreeSet<String> {
            cases.iter().filter(|case| test(case)).map(|case| case.name().to_owned()).collect()
        };
        let earlier = |case: &Case<'_>| request.has_begun_on(case.name());
        let (mut built, mut attended) = match request.goal {
            Goal::Converge | Goal::Adopt | Goal::Release | Goal::Destroy => return None,
            Goal::Replace { machines, .. } => (machines.clone(), BTreeSet::new()),
            Goal::Reboot { names, .. } => (BTreeSet::new(), names.clone()),
            Goal::Renew => (BTreeSet::new(), among(&|case| case.machine().is_node())),
            Goal::Backup => Default::default(),
            Goal::Evacuate { host } => {
                let there =
                    |case: &Case<'_>| case.old.as_ref().is_some_and(|o| o.known.host() == host);
                let moved = among(&|case| there(case) || earlier(case));
                let built = among(&|case| {
                    (there(case) && case.outgoing().is_some())
                        || (earlier(case) && !there(case) && case.is_arriving())
                });
                (built, moved)
            }
            Goal::Restore { .. } => (among(&|case| needs_building(request, case)), BTreeSet::new()),
        };
        built.extend(request.options.dead.iter().cloned());
        let meant = |case: &&Case<'_>| {
            built.contains(case.name()) || attended.contains(case.name()) || earlier(case)
        };
        let pools = cases.iter().filter(meant).map(|case| case.machine().pool.clone()).collect();
        if request.rejoins() {
            built.extend(among(&|case| case.machine().is_control_plane()));
            // What a node's roll still owes can wait until the cluster is whole.
            attended = among(&|case| {
                let rolled = case.kept().is_some_and(|known| known.record.disruption().is_some());
                !(rolled && case.machine().is_node())
            });
        }
        Some(Self { built, attended, pools })
    }

    fn covers(&self, machine: &Machine) -> bool {
        self.built.contains(&machine.name) || (machine.surge && self.pools.contains(&machine.pool))
    }

    /// Every other machine stays as it is recorded: none is made, changed or deleted.
    pub fn narrow(&self, request: &Request<'_>, cases: &mut Vec<Case<'_>>) -> Result<(), Refusal> {
        if !request.restores() {
            Refusal::unless_empty_as(Refusal::NoSuchMachine, self.unknown(request, cases))?;
            Refusal::unless_empty(self.unwanted(request, cases))?;
        }
        cases.retain(|case| self.covers(case.machine()) || case.old.is_some());
        for case in cases.iter_mut().filter(|case| !self.covers(case.machine())) {
            let Some(known) = case.old.as_ref().map(|old| &old.known) else { continue };
            let record = known.record;
            let serves = !case.is_down(request) && record.disruption().is_none();
            let attended = self.attended.contains(case.name())
                && record.phase() == Phase::Ready
                && known.unseen().is_none();
            let kept = (serves || attended) && known.condemned.is_none();
            let mut differences = std::mem::take(&mut case.work.differences);
            differences
                .retain(|d| d.impact == Impact::NewMachinesOnly || (kept && d.field == POWER));
            case.work = Changes { differences, ..Changes::default() };

            let mut new = New::on_host(record.machine.clone(), known.host());
            if let Some(moved) =
                case.new.as_ref().filter(|_| kept && attended && request.evacuated().is_some())
            {
                new.host.clone_from(&moved.host);
                Arc::make_mut(&mut new.machine).labels.clone_from(&moved.machine.labels);
            }
            case.new = Some(new);
            if case.fate != Fate::Unseen {
                case.fate = if kept { Fate::Keep } else { Fate::Skipped };
                case.reason.clear();
            }
        }
        Ok(())
    }

    fn unknown(&self, request: &Request<'_>, cases: &[Case<'_>]) -> Vec<Problem> {
        let names: HashSet<_> = cases.iter().map(Case::name).collect();
        let unknown =
            self.built.iter().filter(|n| !names.contains(n.as_str()) && !request.has_begun_on(n));
        unknown.map(|name| no_such_machine(name, cases.iter().map(Case::name))).collect()
    }

    fn unwanted(&self, request: &Request<'_>, cases: &[Case<'_>]) -> Vec<Problem> {
        let unwanted = cases.iter().filter(|case| {
            let machine = case.machine();
            case.fate == Fate::Delete
                && !machine.surge
                && self.built.contains(case.name())
                && !(request.refounds() && machine.is_control_plane())
        });
        let problems = unwanted.map(|case| {
            let message = format!("{} would have no successor: {}", case.name(), case.reason);
            Problem::new("", message)
                .help("put it back into the source, or remove it with `engine run`")
        });
        problems.collect()
    }

    /// Of the steps that differ on other machines, keeps those that follow from their peers, such
    /// as a balancer's list of control planes.
    pub fn keep_only_peer_work(
        &self,
        request: &Request<'_>,
        facts: &wit::Cluster,
        blueprint: &Blueprint,
        cases: &mut [Case<'_>],
    ) {
        let others = || cases.iter().map(Case::machine).filter(|machine| !self.covers(machine));
        let without_named = Peers::new(blueprint, others());
        let mut builder = RecipeBuilder::new(request, facts, blueprint);
        for case in cases.iter_mut().filter(|case| !self.covers(case.machine())) {
            let Some(record) = case.kept().map(|known| known.record) else { continue };
            let Changes { mut differences, mut units, .. } = std::mem::take(&mut case.work);
            let closing = case.new.iter().flat_map(|new| &new.closing);
            // An earlier run has moved it and recorded its new labels, which steps may carry too.
            let mut machine = Cow::Borrowed(&record.machine);
            if request.evacuated().is_some() && request.has_begun_on(&machine.name) {
                machine.to_mut().labels.clear();
            }
            // A flavour that cannot do without the named machines depends on them throughout.
            if !units.is_empty()
                && let Ok(unrelated) = builder.recipe(&machine, &record.versions, &without_named)
            {
                units.retain(|unit| unrelated.units.iter().all(|other| other.hash != unit.hash));
            }
            let kept: Vec<_> = units.iter().chain(closing).map(|unit| &unit.unit.name).collect();
            differences.retain(|Difference { field, impact, .. }| {
                *impact == Impact::NewMachinesOnly || field == POWER || kept.contains(&field)
            });
            case.work = Changes { differences, units, ..Changes::default() };
        }
    }
}

/// Whether a restore finds the machine lost or unfinished.
fn needs_building(request: &Request<'_>, case: &Case<'_>) -> bool {
    match case.old.as_ref().map(|old| &old.known) {
        Some(known) => {
            known.is_lost() || (case.new.is_some() && known.record.phase() < Phase::Ready)
        }
        None => request.backup.is_some_and(|backup| backup.machines.contains_key(case.name())),
    }
}

/// A new node gets the source's version, which must not be ahead of any control plane's.
pub fn upgrade_first(request: &Request<'_>, draft: &Draft<'_>) -> Option<Problem> {
    if request.converges() || !request.initialised() {
        return None;
    }
    let wanted = versions(&draft.blueprint);
    let behind = draft.control_planes().any(|case| {
        let stays = case.old.as_ref().filter(|_| case.outgoing().is_none());
        stays.is_some_and(|old| old.known.is_member() && old.known.record.versions != wanted)
    });
    let new = draft.cases.iter().find(|case| case.creates() && case.machine().is_node())?;
    (behind || draft.upgrade_pending(request)).then(|| {
        let message =
            format!("{} would get a version that the control plane does not run yet", new.name());
        Problem::new("/flavour/version", message)
            .help("set the version back, or upgrade with `engine run` first; it takes `--dead` too")
    })
}

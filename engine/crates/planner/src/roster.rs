//! The machines that state knows, beside what the site shows of them.

use std::collections::{BTreeMap, HashSet};

use poolwright_model::Problem;
use poolwright_model::addon::Addon;
use poolwright_model::mark::Owner;
use poolwright_model::provider::{Marked, Sighting, Survey};
use poolwright_model::state::{MachineRecord, Phase, State};
use poolwright_model::text::suggest;
use poolwright_model::wit::placing::Placement;

use crate::abandoned::{is_out_of_reach, refuse_hosts};
use crate::refusal::Refusal;
use crate::request::Request;

pub type Roster<'a> = BTreeMap<&'a str, Known<'a>>;

#[derive(Debug, Clone)]
pub struct Known<'a> {
    pub record: &'a MachineRecord,
    pub sighting: Sighting,
    /// The user says that it will not answer.
    pub declared_dead: bool,
    /// It is given up with its host, so the provider is not asked to stop or delete it.
    pub abandoned: bool,
    /// Why this instance has to go, whether or not the document still wants the machine.
    pub condemned: Option<String>,
    /// It is a stopped control plane that quorum cannot do without, so it is started even to go.
    pub needed: bool,
}

impl Known<'_> {
    /// Where it is now.
    pub fn host(&self) -> &str {
        match &self.sighting {
            Sighting::Present { host, .. } if self.record.phase() > Phase::Creating => host,
            Sighting::Unknown { .. } if self.record.phase() > Phase::Creating => {
                &self.record.footprint.host
            }
            _ => &self.record.machine.host,
        }
    }

    pub fn placement(&self) -> Placement {
        self.record.machine.placement_on(self.host())
    }

    pub fn exists(&self) -> bool {
        self.sighting != Sighting::Absent
    }

    pub fn is_stopped(&self) -> bool {
        self.record.phase() > Phase::Creating
            && matches!(self.sighting, Sighting::Present { running: false, .. })
    }

    /// Whether it is stopped in a way that starting it ends without a boot.
    pub fn is_paused(&self) -> bool {
        matches!(self.sighting, Sighting::Present { paused: true, .. })
    }

    /// Whether it can be asked to leave.
    pub fn is_alive(&self) -> bool {
        let running = matches!(self.sighting, Sighting::Present { running: true, .. });
        !self.declared_dead && (running || self.needed)
    }

    /// Whether it is gone, or as good as gone.
    pub fn is_lost(&self) -> bool {
        self.declared_dead || matches!(self.sighting, Sighting::Absent | Sighting::Broken { .. })
    }

    /// Why nothing can be said of it. The provider settles a half-made machine by itself.
    pub fn unseen(&self) -> Option<&str> {
        match &self.sighting {
            _ if self.abandoned => None,
            Sighting::Unknown { reason } if self.record.phase() > Phase::Creating => Some(reason),
            _ => None,
        }
    }

    /// Whether the instance lives on, and needs another host.
    pub fn is_evacuated(&self, request: &Request<'_>) -> bool {
        request.evacuated() == Some(self.host())
            && self.condemned.is_none()
            && self.unseen().is_none()
            && self.record.phase() > Phase::Creating
    }

    /// The ways on from a machine that cannot be seen.
    pub fn if_unseen(&self) -> String {
        format!(
            "let the site show it again; or, if its host is offline for good, add `--dead-host {}`",
            self.record.footprint.host
        )
    }

    /// Whether the cluster may count on it.
    pub fn is_member(&self) -> bool {
        (Phase::Joined..Phase::Left).contains(&self.record.phase())
    }
}

pub fn call_roll<'a>(request: &Request<'a>) -> Result<Roster<'a>, Refusal> {
    let options = request.options;
    let records = request.state.iter().flat_map(|state| &state.machines);
    let mut roster = Roster::new();
    for (name, record) in records {
        let sighting = request.survey.sighting(record);
        let was_abandoned =
            request.record().is_some_and(|r| r.has_abandoned(record.machine.instance));
        let declared_dead = was_abandoned || options.dead.contains(name);
        let abandoned = was_abandoned || (declared_dead && is_out_of_reach(request.survey, record));
        let condemned = match &sighting {
            _ if abandoned => Some(format!("its host {} is given up", record.footprint.host)),
            _ if record.phase() >= Phase::Leaving => {
                Some("an earlier run began to remove it".into())
            }
            Sighting::Broken { reason, .. } => Some(format!("it cannot run: {reason}")),
            Sighting::Absent if record.phase() > Phase::Creating => {
                Some("it was deleted outside Poolwright".into())
            }
            _ if declared_dead => Some("it was declared dead".into()),
            _ if request.goal.replaces(name) => Some("a replacement was asked for".into()),
            _ => None,
        };
        let known = Known { record, sighting, declared_dead, abandoned, condemned, needed: false };
        roster.insert(name, known);
    }
    find_needed(&mut roster);

    let addons = request.cluster.addons.iter().map(|addon| Addon::subject(&addon.name));
    let addons: Vec<_> = addons.collect();
    let named = options.dead.iter().chain(options.reapply.iter().filter(|n| !addons.contains(n)));
    let unknown = named.filter(|name| !roster.contains_key(name.as_str()));
    let unknown = unknown.map(|name| no_such_machine(name, roster.keys().copied())).collect();
    let strays = refuse_strays(request.owner, &strays(request.state, request.survey));
    let too_old = request.state.and_then(|state| refuse_too_old(state, request.survey));
    Refusal::unless_empty_as(Refusal::Unsafe, Vec::from_iter(too_old.or(strays)))?;
    Refusal::unless_empty_as(Refusal::NoSuchMachine, unknown)?;
    Refusal::unless_empty(refuse_hosts(request.state, request.survey, options))?;
    Ok(roster)
}

pub fn no_such_machine<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Problem {
    Problem::new("", format!("there is no machine `{name}`")).help(suggest(name, known))
}

/// A state from before the cluster came up has no way into it, and would build it again.
fn refuse_too_old(state: &State, survey: &dyn Survey) -> Option<Problem> {
    if state.cluster.can_be_asked() || state.cluster.handover.is_some() {
        return None;
    }
    let is_node = |marked: &Marked| {
        state.machines.get(&marked.mark.machine_name()).is_some_and(|record| {
            let machine = &record.machine;
            machine.instance == marked.mark.instance
                && machine.is_node()
                && !machine.was_recovered()
        })
    };
    let joined = survey.marked().into_iter().find(|marked| marked.used && is_node(marked))?;
    let name = joined.mark.machine_name();
    let message =
        format!("this state is from before the cluster came up, and {name} is in it by now");
    Some(Problem::new("/name", message).help(
        "point --state at the newer state, or restore it with `engine state import`; without it \
         the cluster keeps running, and `engine destroy` can remove it",
    ))
}

fn find_needed(roster: &mut Roster<'_>) {
    let may_vote = |known: &&mut Known<'_>| {
        known.record.machine.is_control_plane()
            && (Phase::Joining..Phase::Left).contains(&known.record.phase())
    };
    let voters: Vec<_> = roster.values_mut().filter(may_vote).collect();
    if voters.iter().filter(|known| known.is_alive()).count() <= voters.len() / 2 {
        for known in voters {
            known.needed = known.is_stopped() && !known.declared_dead;
        }
    }
}

/// The machines that carry this cluster's name and that state does not know.
pub fn strays(state: Option<&State>, survey: &dyn Survey) -> Vec<Marked> {
    let records = state.iter().flat_map(|s| s.machines.values().chain(&s.cluster.abandoned));
    let known: HashSet<_> = records.map(|record| record.machine.instance).collect();
    let mut marked = survey.marked();
    marked.retain(|marked| !known.contains(&marked.mark.instance));
    marked
}

/// Without this, a lost or misplaced state folder would build a second cluster.
pub fn refuse_strays(owner: &Owner, strays: &[Marked]) -> Option<Problem> {
    const MOST_NAMED: usize = 5;
    let mut names: Vec<_> = strays.iter().map(|stray| stray.mark.machine_name()).collect();
    names.sort();
    let more = if names.len() > MOST_NAMED { " and more" } else { "" };
    names.truncate(MOST_NAMED);
    (!names.is_empty()).then(|| {
        let message = format!(
            "the site has machines of a cluster named `{}` that this state does not know: {}{more}",
            owner.cluster,
            names.join(", ")
        );
        Problem::new("/name", message).help(
            "point --state at that cluster's state, restore it with `engine state import`, take \
             the machines back with `engine recover` or `engine adopt`, or choose another name",
        )
    })
}

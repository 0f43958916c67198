//! One machine's name in one run: the instance that exists, the one that should, and the gap.

use std::sync::Arc;

use poolwright_model::machine::Machine;
use poolwright_model::observation::Urgency;
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::state::{Disruption, MachineRecord, NodeMetadata, Phase};
use poolwright_model::wit::KUBERNETES;
use poolwright_model::wit::bootstrap::{Access, Blueprint};
use poolwright_model::wit::steps::Moment;
use poolwright_model::{Labels, blueprint};

use crate::hooks;
use crate::recipe::{Hashed, Recipe};
use crate::request::Request;
use crate::roster::Known;

/// The field of the difference that a machine is off.
pub const POWER: &str = "power";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Create,
    /// The instance stays, and may be finished or changed.
    Keep,
    /// The instance cannot be seen, and is left alone.
    Unseen,
    /// The instance is down or unfinished, and the run is about other machines.
    Skipped,
    Replace,
    Delete,
}

pub struct Case<'a> {
    pub fate: Fate,
    pub reason: String,
    pub old: Option<Old<'a>>,
    pub new: Option<New>,
    pub work: Changes,
}

pub struct Old<'a> {
    pub known: Known<'a>,
    /// Filled in only for a node that goes.
    pub recipe: Recipe,
}

pub struct New {
    pub machine: Arc<Machine>,
    /// Where it is when the run is over.
    pub host: String,
    /// With the peers that exist at any time during the run.
    pub recipe: Recipe,
    /// The units that differ once the peers are down to those that stay.
    pub closing: Vec<Hashed>,
}

/// What has to be done to an instance that stays.
#[derive(Default)]
pub struct Changes {
    /// All of them, for the plan's reader.
    pub differences: Vec<Difference>,
    /// The most that the provider's differences cost, if it has to act.
    pub provider: Option<Impact>,
    pub units: Vec<Hashed>,
    pub keys: bool,
    pub node: bool,
    pub upgrade: bool,
    pub reboot: bool,
    pub update_packages: bool,
    pub renew: bool,
    pub migration: Option<Move>,
    /// It is a worker whose control planes have started afresh.
    pub reconnect: bool,
    /// The restored datastore knows an earlier instance by its name.
    pub has_namesake: bool,
}

pub struct Move {
    pub to: String,
    pub while_off: bool,
}

impl New {
    pub fn on_host(machine: Machine, host: &str) -> Self {
        let (machine, host) = (Arc::new(machine), host.to_owned());
        Self { machine, host, recipe: Recipe::default(), closing: Vec::new() }
    }
}

impl<'a> Case<'a> {
    /// The instance that will exist, or else the one that goes.
    pub fn machine(&self) -> &Machine {
        match (&self.new, &self.old) {
            (Some(new), _) => &new.machine,
            (None, Some(old)) => &old.known.record.machine,
            (None, None) => unreachable!("a case is made from a record or a placement"),
        }
    }

    pub fn name(&self) -> &str {
        &self.machine().name
    }

    /// The units of `moment` for the instance that will exist.
    pub fn units(&self, moment: Moment) -> impl Iterator<Item = &Hashed> {
        self.new.iter().flat_map(move |new| new.recipe.at(moment))
    }

    pub fn has(&self, moment: Moment) -> bool {
        self.units(moment).next().is_some()
    }

    /// Shows work that no edit asks for.
    pub fn ask(&mut self, reason: &str, difference: Difference) {
        reason.clone_into(&mut self.reason);
        self.work.differences.push(difference);
    }

    /// Takes back all that was decided for an instance that exists.
    pub fn leave_as_it_is(&mut self) {
        let Some(Old { known, recipe }) = &self.old else { return };
        if self.fate != Fate::Keep {
            let unchanged = New::on_host(known.record.machine.clone(), known.host());
            self.new = Some(New { recipe: recipe.clone(), ..unchanged });
        }
        (self.fate, self.reason, self.work) = (Fate::Keep, String::new(), Changes::default());
    }

    pub fn has_lapsed(&self, request: &Request<'_>) -> bool {
        request.observation.urgency(self.name()) == Urgency::Lapsed
    }

    pub fn is_left_alone(&self) -> bool {
        matches!(self.fate, Fate::Unseen | Fate::Skipped)
    }

    /// The instance that stays.
    pub fn kept(&self) -> Option<&Known<'a>> {
        self.old.as_ref().filter(|_| self.fate == Fate::Keep).map(|old| &old.known)
    }

    /// The instance that goes.
    pub fn outgoing(&self) -> Option<&Old<'a>> {
        self.old.as_ref().filter(|_| matches!(self.fate, Fate::Replace | Fate::Delete))
    }

    /// Whether the provider is asked to make a machine, or to finish making one.
    pub fn creates(&self) -> bool {
        matches!(self.fate, Fate::Create | Fate::Replace)
            || self.kept().is_some_and(|known| known.record.phase() == Phase::Creating)
    }

    /// Whether it has yet to become a part of the cluster.
    pub fn is_arriving(&self) -> bool {
        self.creates() || self.kept().is_some_and(|known| !is_settled(known.record))
    }

    /// Whether it serves nobody as the run begins: it is missing, unfinished, off, unseen, in the
    /// middle of a roll, or a node that has no API or that the cluster does not call Ready.
    pub fn is_down(&self, request: &Request<'_>) -> bool {
        let Some(Old { known, .. }) = &self.old else { return true };
        // A run that failed may have put it back into service, with its change still owed.
        let serves = |disruption: &Disruption| {
            let node = request.observation.nodes.known().and_then(|nodes| nodes.get(self.name()));
            !disruption.cordoned && node.is_some_and(|node| node.ready)
        };
        known.record.phase() != Phase::Ready
            || !known.record.disruption().is_none_or(serves)
            || !known.is_alive()
            || known.is_stopped()
            || self.has_lapsed(request)
            || (self.machine().is_node()
                && (request.refounds() || request.observation.is_down(self.name())))
    }

    pub fn needs_provider(&self) -> bool {
        self.work.provider.is_some() || self.kept().is_some_and(Known::is_stopped)
    }

    /// The most that this run's changes to an instance that stays will cost it.
    pub fn impact(&self) -> Option<Impact> {
        let disruption = self.kept().and_then(|known| known.record.disruption());
        let owed = disruption.map(|d| if d.reboot { Impact::Reboot } else { Impact::Restart });
        let impacts = self.work.differences.iter().map(|difference| difference.impact);
        impacts.chain(owed).max().filter(|impact| *impact > Impact::NewMachinesOnly)
    }

    /// Whether a node is taken out of service for a while, or for good with a successor.
    pub fn drains(&self) -> bool {
        let rolled = self.kept().is_some_and(|known| is_settled(known.record))
            && self.impact() >= Some(Impact::Drain);
        let swapped =
            self.fate == Fate::Replace && self.outgoing().is_some_and(|old| old.known.is_alive());
        self.machine().is_node() && (rolled || swapped)
    }

    /// Adds what differs on the machine itself. Until it is settled, everything is simply redone.
    pub fn compare_guest(&mut self, request: &Request<'_>, blueprint: &Blueprint) {
        let (cluster, again) = (request.cluster, request.reapplies(self.name()));
        let Some((known, new)) = self.kept().zip(self.new.as_ref()) else { return };
        let (record, machine) = (known.record, &new.machine);
        let keys = blueprint.access == Access::Ssh
            && (record.authorized_keys != cluster.ssh.authorized_keys
                || !record.unsettled_keys.is_empty());
        let mut differences = Vec::new();
        if keys {
            let (from, to) = (record.authorized_keys.len(), cluster.ssh.authorized_keys.len());
            let (from, to) = (format!("{from} keys"), format!("{to} keys, as listed"));
            differences.push(Difference::new("ssh.authorized-keys", from, to, Impact::Live));
        }
        let (mut units, mut upgrade) = (Vec::new(), false);
        if is_settled(record) {
            for hashed in new.recipe.units.iter().chain(&new.closing) {
                // A unit that has not run is no difference while the machine is still being set up,
                // unless it is for before the join: the rest of its arrival does not go back there.
                let due = record.phase() == Phase::Ready
                    || hashed.unit.moment == Moment::Prepare
                    || record.units.contains_key(&hashed.unit.name);
                let Some(impact) = hashed.impact().filter(|_| due) else { continue };
                // How a recovered machine was born is not known, which is no reason to replace it.
                let from_birth = matches!(impact, Impact::NewMachinesOnly | Impact::Replace);
                let to = match hashed.is_done_in(&record.units) {
                    _ if from_birth && record.machine.was_recovered() => continue,
                    false => "new set-up",
                    true if again && !from_birth => "the same, run again",
                    true => continue,
                };
                let difference = Difference::new(&hashed.unit.name, "current set-up", to, impact);
                if !differences.contains(&difference) {
                    differences.push(difference);
                }
                let closing = new.closing.iter().any(|closing| closing.hash == hashed.hash);
                if impact > Impact::NewMachinesOnly && !closing {
                    units.push(hashed.clone());
                }
            }
            units.sort_by_key(|Hashed { unit, .. }| {
                (!hooks::only_writes_files_before_join(unit), unit.moment != Moment::Prepare)
            });
            if machine.is_node() {
                // Any other component is the operating system, which changes by a boot.
                let impact =
                    |key: &str| if key == KUBERNETES { Impact::Drain } else { Impact::Reboot };
                let wanted = blueprint::versions(blueprint);
                let versions = compare_maps("version of ", &record.versions, &wanted, impact);
                upgrade = !versions.is_empty();
                differences.extend(versions);
            }
        }
        self.work.differences.extend(differences);
        (self.work.units, self.work.keys, self.work.upgrade) = (units, keys, upgrade);
        self.compare_node();
    }

    /// Adds what differs on its Node.
    pub fn compare_node(&mut self) {
        let record = self.kept().map(|known| known.record).filter(|record| is_settled(record));
        let Some(applied) = record.and_then(|record| record.node.as_ref()) else { return };
        let wanted = node_metadata(self.machine());
        let mut differences =
            compare_maps("labels.", &applied.labels, &wanted.labels, |_| Impact::Live);
        let (from, to) = (taints(applied), taints(&wanted));
        differences.extend((from != to).then(|| Difference::new("taints", from, to, Impact::Live)));
        self.work.node = !differences.is_empty();
        self.work.differences.extend(differences);
    }
}

/// Whether it is in service, so that a change to it needs care.
pub fn is_settled(record: &MachineRecord) -> bool {
    record.phase() >= if record.machine.is_node() { Phase::Joined } else { Phase::Ready }
}

pub fn node_metadata(machine: &Machine) -> NodeMetadata {
    NodeMetadata { labels: machine.labels.clone(), taints: machine.taints.clone() }
}

fn taints(node: &NodeMetadata) -> String {
    let mut taints: Vec<_> = node.taints.iter().map(ToString::to_string).collect();
    taints.sort();
    if taints.is_empty() { "none".to_owned() } else { taints.join(", ") }
}

fn compare_maps(
    prefix: &str,
    from: &Labels,
    to: &Labels,
    impact: impl Fn(&str) -> Impact,
) -> Vec<Difference> {
    let added = to.keys().filter(|key| !from.contains_key(*key));
    let differing = from.keys().chain(added).filter(|key| from.get(*key) != to.get(*key));
    let difference = |key: &String| {
        let shown = |map: &Labels| map.get(key).cloned().unwrap_or_else(|| "none".to_owned());
        Difference::new(format!("{prefix}{key}"), shown(from), shown(to), impact(key))
    };
    differing.map(difference).collect()
}

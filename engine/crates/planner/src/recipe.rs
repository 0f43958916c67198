//! Asks the flavour for each machine's units, checks them and hashes them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use poolwright_model::blueprint::{declaration, extra, role, texts};
use poolwright_model::machine::Machine;
use poolwright_model::state::{MachineRecord, SecretKey};
use poolwright_model::stored::unit_hash;
use poolwright_model::wit::bootstrap::{self as wit, Blueprint, Peer, SecretSource};
use poolwright_model::wit::steps::{Action, Artefact, Mode, Moment, Source, Text, Unit};
use poolwright_model::{Labels, Problem, plan};
use uuid::Uuid;

use crate::refusal::Refusal;
use crate::request::Request;
use crate::{facts, hooks};

#[derive(Debug, Clone)]
pub struct Hashed {
    pub unit: Arc<Unit>,
    /// Of what the unit would do, so that only a change in that shows in a plan.
    pub hash: String,
}

impl Hashed {
    /// What running it again costs. None for a unit that runs once.
    pub fn impact(&self) -> Option<plan::Impact> {
        match self.unit.mode {
            Mode::Once => None,
            Mode::Converge(impact) => Some(impact.into()),
        }
    }

    pub fn is_done_in(&self, finished: &Labels) -> bool {
        finished.get(&self.unit.name) == Some(&self.hash)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Recipe {
    pub boot_data: Option<Text>,
    pub units: Vec<Hashed>,
    pub warnings: Vec<String>,
    /// It counts only if the run creates the machine.
    pub cannot_be_made: Option<Problem>,
}

impl Recipe {
    pub fn at(&self, moment: Moment) -> impl Iterator<Item = &Hashed> {
        self.units.iter().filter(move |hashed| hashed.unit.moment == moment)
    }
}

/// The machines that flavours get as peers, with the lists by role made once.
#[derive(Default, PartialEq)]
pub struct Peers {
    by_role: HashMap<String, Vec<Peer>>,
    /// A late address belongs to an instance, so it changes when the machine is replaced.
    instances: HashMap<String, Uuid>,
}

impl Peers {
    pub fn new<'a>(blueprint: &Blueprint, machines: impl Iterator<Item = &'a Machine>) -> Self {
        let mut machines: Vec<_> = machines.collect();
        machines.sort_by_key(|machine| (&machine.pool, machine.ordinal));
        let by_role = blueprint.roles.iter().filter(|role| !role.watches.is_empty()).map(|role| {
            let watched = machines.iter().filter(|machine| role.watches.contains(&machine.role));
            (role.name.clone(), watched.map(|machine| facts::peer(machine)).collect())
        });
        let late = machines.iter().filter(|machine| machine.address().is_none());
        Self {
            by_role: by_role.collect(),
            instances: late.map(|machine| (machine.name.clone(), machine.instance)).collect(),
        }
    }

    pub fn of(&self, role: &str) -> &[Peer] {
        self.by_role.get(role).map_or(&[], Vec::as_slice)
    }
}

pub struct RecipeBuilder<'a> {
    request: &'a Request<'a>,
    facts: &'a wit::Cluster,
    blueprint: &'a Blueprint,
    /// Most units are the same on every machine of a pool, and are kept once.
    shared: HashMap<String, Arc<Unit>>,
    /// The latest unit of each name, with its hidden inputs. Comparing costs far less than hashing.
    latest: HashMap<String, (Hashed, BTreeSet<String>)>,
}

impl<'a> RecipeBuilder<'a> {
    pub fn new(
        request: &'a Request<'a>,
        facts: &'a wit::Cluster,
        blueprint: &'a Blueprint,
    ) -> Self {
        Self { request, facts, blueprint, shared: HashMap::new(), latest: HashMap::new() }
    }

    pub fn recipe(
        &mut self,
        machine: &Machine,
        installed: &Labels,
        peers: &Peers,
    ) -> Result<Recipe, Refusal> {
        if role(self.blueprint, &machine.role).is_none() {
            // Only a machine on its way out can have a role that the flavour has dropped.
            return Ok(Recipe::default());
        }
        let Request { cluster, secret_revisions, plugins, grants, .. } = self.request;
        let record = self.record(&machine.name, machine.instance);
        let (done, own) =
            (record.map(|it| &it.units), record.is_some_and(|it| it.has_own_set_up()));
        let facts = facts::machine(cluster, secret_revisions, machine, installed, done, own);
        let watched = peers.of(&machine.role);
        let mut recipe =
            plugins.chain.recipe(self.facts, self.blueprint, &facts, watched, grants)?;
        recipe.units.extend(
            self.request.cluster.pools.get(&machine.pool).into_iter().flat_map(hooks::units),
        );
        let units = recipe.units.into_iter().map(|unit| self.hashed(unit, peers)).collect();
        Ok(Recipe {
            warnings: extra(&recipe.extra, "warnings").unwrap_or_default(),
            cannot_be_made: extra(&recipe.extra, "cannot-be-made"),
            boot_data: recipe.boot_data,
            units,
        })
    }

    pub fn hashed(&mut self, unit: Unit, peers: &Peers) -> Hashed {
        let hidden: BTreeSet<_> =
            unit.steps.iter().flat_map(|step| self.hidden_inputs(&step.action, peers)).collect();
        if let Some((latest, inputs)) = self.latest.get(&unit.name)
            && (&*latest.unit, inputs) == (&unit, &hidden)
        {
            return latest.clone();
        }
        let hash = unit_hash(&unit, &hidden);
        let unit = match self.shared.get(&hash) {
            Some(same) if **same == unit => same.clone(),
            _ => Arc::new(unit),
        };
        self.shared.insert(hash.clone(), unit.clone());
        let hashed = Hashed { unit, hash };
        self.latest.insert(hashed.unit.name.clone(), (hashed.clone(), hidden));
        hashed
    }

    fn record(&self, name: &str, instance: Uuid) -> Option<&'a MachineRecord> {
        self.request.state?.machines.get(name).filter(|record| record.machine.instance == instance)
    }

    /// What decides an action's effect without showing in it.
    fn hidden_inputs(&self, action: &Action, peers: &Peers) -> Vec<String> {
        let revisions = self.request.secret_revisions;
        let references = texts(action).into_iter().flat_map(Text::references);
        let mut inputs: Vec<_> = references
            .filter_map(|reference| match &reference.source {
                Source::Address(machine) => {
                    let instance = *peers.instances.get(machine)?;
                    Some(match self.record(machine, instance).map(|r| r.address_changes) {
                        None | Some(0) => instance.to_string(),
                        Some(changes) => format!("{instance}@{changes}"),
                    })
                }
                Source::PublicEndpoint => Some(self.request.public_endpoint().1.to_string()),
                Source::Secret(name) => {
                    let supplied = match declaration(self.blueprint, name).map(|s| &s.source) {
                        Some(SecretSource::Supplied(supplied)) => supplied.name.as_str(),
                        _ => SecretKey::supplied_name(name)?,
                    };
                    Some(format!("{supplied}@{}", revisions.get(supplied)?))
                }
                _ => None,
            })
            .collect();
        if let Action::Upload(upload) = action
            && let Artefact::Named(name) = &upload.artefact
        {
            inputs.extend(self.request.cluster.artefacts.get(name).map(|a| a.checksum.clone()));
        }
        inputs
    }
}

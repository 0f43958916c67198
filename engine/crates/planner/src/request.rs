//! What the planner is given.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use poolwright_model::Labels;
use poolwright_model::cluster::Cluster;
use poolwright_model::grants::Grants;
use poolwright_model::intent::{Begun, Goal, Intent, Options, SourceName};
use poolwright_model::machine::Machine;
use poolwright_model::mark::Owner;
use poolwright_model::observation::Observation;
use poolwright_model::outlook::Outlook;
use poolwright_model::plan::{Operation, Plan, PluginStamp};
use poolwright_model::plugin::{Guard, Layout};
use poolwright_model::provider::Survey;
use poolwright_model::state::{ClusterRecord, Founding, Refounding, State};
use poolwright_model::wit::facts::Time;
use poolwright_model::wit::placing::Placement;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chain::Chain;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub owner: &'a Owner,
    pub site: &'a str,
    pub cluster: &'a Cluster,
    /// The document as it was written.
    pub document: &'a Value,
    pub state: Option<&'a State>,
    /// The tenant's other clusters.
    pub neighbours: &'a [State],
    pub survey: &'a dyn Survey,
    /// The live cluster, as far as it could be seen.
    pub observation: &'a Observation,
    /// By add-on, for those of the document and of the record. One that has none is left alone.
    pub addons: &'a BTreeMap<String, Outlook>,
    pub plugins: &'a Plugins,
    pub grants: &'a Grants,
    /// The site's labels for its hosts.
    pub host_labels: &'a BTreeMap<String, Labels>,
    /// The hosts that take no new machines.
    pub closed_hosts: &'a BTreeSet<String>,
    /// The state in the backup that is to be restored.
    pub backup: Option<&'a State>,
    pub secret_revisions: &'a BTreeMap<String, u32>,
    /// What a saved plan chose, by machine. Each choice is kept if it is still possible.
    pub allocations: &'a BTreeMap<String, Allocation>,
    pub goal: &'a Goal,
    pub options: &'a Options,
    /// The unfinished run that this one continues.
    pub begun: Option<&'a Begun>,
    pub source: Option<&'a SourceName>,
    pub circumstances: &'a Circumstances,
}

impl Request<'_> {
    pub(crate) fn record(&self) -> Option<&ClusterRecord> {
        self.state.map(|state| &state.cluster)
    }

    pub(crate) fn intent(&self) -> Intent {
        Intent { goal: self.goal.clone(), options: self.options.clone() }
    }

    /// Whether the run is about the whole cluster, and not only about some machines.
    pub(crate) fn converges(&self) -> bool {
        *self.goal == Goal::Converge
    }

    /// The host that the run empties.
    pub(crate) fn evacuated(&self) -> Option<&str> {
        if let Goal::Evacuate { host } = self.goal { Some(host) } else { None }
    }

    /// Whether the unfinished run that this one continues was about the machine.
    pub(crate) fn has_begun_on(&self, name: &str) -> bool {
        self.begun.is_some_and(|begun| begun.instances.contains_key(name))
    }

    pub(crate) fn restores(&self) -> bool {
        matches!(self.goal, Goal::Restore { .. })
    }

    fn refounding(&self) -> Option<&Refounding> {
        self.record()?.refounding.as_ref()
    }

    /// Whether all control planes start afresh in this run, around data that exists.
    pub(crate) fn refounds(&self) -> bool {
        self.refounding().is_some_and(|refounding| !refounding.serving)
    }

    /// Whether the run brings the other nodes back to a control plane that has started afresh.
    pub(crate) fn rejoins(&self) -> bool {
        let finishes = (self.converges() || self.restores()) && !self.options.skip_bootstrap;
        self.refounds() || (self.refounding().is_some() && finishes)
    }

    /// Whether the user wants the machine set up again.
    pub(crate) fn reapplies(&self, name: &str) -> bool {
        self.options.reapply.contains(name)
    }

    /// The endpoint's public address as the run begins, and how often that has changed.
    pub(crate) fn public_endpoint(&self) -> (Option<IpAddr>, u32) {
        let now = self.survey.public_endpoint();
        let changes = self.record().map_or(0, |record| {
            let has_changed = record.public_endpoint.is_some_and(|before| Some(before) != now);
            record.public_endpoint_changes.wrapping_add(has_changed.into())
        });
        (now, changes)
    }

    pub(crate) fn initialised(&self) -> bool {
        self.record().is_some_and(|record| record.founding == Founding::Initialised)
    }
}

#[derive(Clone)]
pub struct Plugins {
    /// The site's or else the document's, with its settings.
    pub layout: (Arc<dyn Layout>, Value),
    pub chain: Chain,
    /// The site's and the document's, each with its settings.
    pub guards: Vec<(Arc<dyn Guard>, Value)>,
}

/// What guards are told that a pure planner cannot find out.
#[derive(Debug, Clone, Default)]
pub struct Circumstances {
    pub time: Time,
    pub requester: String,
    /// The plan program that made the document.
    pub program: Option<PluginStamp>,
}

/// The choices made for one new machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub placement: Placement,
    pub id: Option<String>,
}

impl Allocation {
    /// Those of the machines that `plan` creates.
    pub fn all_in(plan: &Plan) -> BTreeMap<String, Self> {
        let created = plan.actions.iter().filter_map(|action| match &action.operation {
            Operation::Create { machine, .. } if !machine.surge => Some(machine),
            _ => None,
        });
        let allocation = |machine: &Arc<Machine>| {
            let placement = machine.placement_on(&machine.host);
            (machine.name.clone(), Self { placement, id: machine.id.clone() })
        };
        created.map(allocation).collect()
    }
}

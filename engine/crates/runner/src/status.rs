//! A cluster's machines as state, the site and the cluster itself show them.

use jiff::Timestamp;
use poolwright_model::observation::{Expiry, NodeSighting, Observation, Urgency};
use poolwright_model::plan::MachineView;
use poolwright_model::provider::{Sighting, Survey};
use poolwright_model::state::{FailedStep, Founding, MachineRecord, Phase, State};
use poolwright_model::wit::{KUBECONFIG, KUBERNETES};
use poolwright_model::{Labels, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Runner;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub format_version: u32,
    pub cluster: String,
    pub flavour: String,
    pub versions: Labels,
    pub endpoint: String,
    pub initialised: bool,
    /// Why its Nodes could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreachable: Option<String>,
    pub machines: Vec<MachineStatus>,
    /// The steps that failed in a run and have not succeeded since.
    #[serde(default)]
    pub failures: Vec<FailedStep>,
    /// The first certificate to expire, of those that could be read.
    #[serde(default)]
    pub earliest_expiry: Option<EarliestExpiry>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EarliestExpiry {
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// A control plane, or `kubeconfig`.
    pub subject: String,
    /// A run would renew something now.
    pub due: bool,
    pub lapsed: bool,
    /// The control planes whose certificates were not read.
    pub unread: Vec<String>,
}

impl EarliestExpiry {
    fn of(state: &State, observation: &Observation) -> Option<Self> {
        let machines = observation.certificates.iter().map(|(name, expiry)| (&**name, *expiry));
        let all: Vec<(&str, Expiry)> =
            machines.chain(observation.kubeconfig.map(|expiry| (KUBECONFIG, expiry))).collect();
        let (subject, first) = all.iter().min_by_key(|(_, expiry)| expiry.at)?;
        let unread = state.machines.iter().filter(|(name, record)| {
            record.machine.is_control_plane() && !observation.certificates.contains_key(*name)
        });
        Some(Self {
            at: first.at,
            subject: (*subject).to_owned(),
            due: all.iter().any(|(_, expiry)| expiry.urgency != Urgency::None),
            lapsed: first.urgency == Urgency::Lapsed,
            unread: unread.map(|(name, _)| name.clone()).collect(),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MachineStatus {
    #[serde(flatten)]
    pub view: MachineView,
    pub state: MachineState,
    /// Why it is unknown, broken or not ready.
    pub note: Option<String>,
    /// As its Node reports it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet_version: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MachineState {
    Creating,
    /// It runs, and has not been made a part of the cluster.
    Running,
    Joining,
    /// It runs and is set up. If it is a node, its Node is Ready now.
    Ready,
    /// It runs, and its Node is missing or not Ready.
    NotReady,
    /// A roll took it out of service and has not finished.
    Updating,
    Leaving,
    Stopped,
    Paused,
    Missing,
    Broken,
    Unknown,
}

impl std::fmt::Display for MachineState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NotReady => f.pad("not-ready"),
            _ => f.pad(&format!("{self:?}").to_lowercase()),
        }
    }
}

impl Runner {
    pub async fn status(&self, cluster: &str) -> Result<Status> {
        let state = self.state(cluster).await?;
        let record = &state.cluster;
        let survey = self.survey(&record.owner, Some(&record.spec), Some(&state)).await?;
        let (observation, _) = self.look(&state, &*survey, None).await;
        Ok(Status::observed(&state, &*survey, &observation))
    }
}

impl Status {
    /// For when the site cannot be asked: every machine is unknown.
    pub fn recorded(state: &State) -> Self {
        let unasked = || Sighting::Unknown { reason: "the site was not asked".to_owned() };
        Self::new(state, |_| unasked(), &Observation::default())
    }

    pub(crate) fn observed(state: &State, survey: &dyn Survey, observation: &Observation) -> Self {
        let state = poolwright_planner::corrected(state, survey, observation);
        Self::new(&state, |record| survey.sighting(record), observation)
    }

    fn new(
        state: &State,
        sighting: impl Fn(&MachineRecord) -> Sighting,
        observation: &Observation,
    ) -> Self {
        let mut records: Vec<_> = state.machines.values().collect();
        records.sort_by_key(|record| (&record.machine.pool, record.machine.ordinal));
        let machine = |record| status(record, sighting(record), observation);
        let cluster = &state.cluster;
        Self {
            format_version: 1,
            cluster: cluster.owner.cluster.clone(),
            flavour: cluster.flavour.clone(),
            versions: cluster.versions.clone(),
            endpoint: state.reachable_endpoint().to_string(),
            initialised: cluster.founding == Founding::Initialised,
            unreachable: observation.nodes.why_unknown().map(str::to_owned),
            machines: records.into_iter().map(machine).collect(),
            failures: cluster.failures.clone(),
            earliest_expiry: EarliestExpiry::of(state, observation),
        }
    }
}

fn status(record: &MachineRecord, sighting: Sighting, observation: &Observation) -> MachineStatus {
    let mut view = record.view();
    let state = match (&sighting, record.phase()) {
        (Sighting::Broken { .. }, _) => MachineState::Broken,
        (_, Phase::Creating) => MachineState::Creating,
        (_, Phase::Leaving | Phase::Left | Phase::Deleting) => MachineState::Leaving,
        (Sighting::Unknown { .. }, _) => MachineState::Unknown,
        (Sighting::Absent, _) => MachineState::Missing,
        (Sighting::Present { paused: true, .. }, _) => MachineState::Paused,
        (Sighting::Present { running: false, .. }, _) => MachineState::Stopped,
        _ if record.disruption().is_some() => MachineState::Updating,
        (_, Phase::Created | Phase::Booted) => MachineState::Running,
        (_, Phase::Joining | Phase::Joined) => MachineState::Joining,
        (_, Phase::Ready) => MachineState::Ready,
    };
    if let Sighting::Present { host, .. } = &sighting {
        view.host.clone_from(host);
    }
    let node = observation.node(&record.machine.name);
    let should_serve = state == MachineState::Ready && record.machine.is_node();
    let (state, note) = match (sighting, node) {
        (Sighting::Broken { reason, .. } | Sighting::Unknown { reason }, _) => {
            (state, Some(reason))
        }
        _ if !should_serve => (state, None),
        (_, NodeSighting::Unknown) => {
            (MachineState::Unknown, Some("it runs, and its Node could not be read".to_owned()))
        }
        (_, NodeSighting::Missing) => (MachineState::NotReady, Some("it has no Node".to_owned())),
        (_, NodeSighting::Present(node)) if node.ready => (state, None),
        (_, NodeSighting::Present(node)) => (MachineState::NotReady, Some(node.message.clone())),
    };
    let kubelet_version = observation.version(&view.machine, KUBERNETES).map(str::to_owned);
    MachineStatus { view, state, note, kubelet_version }
}

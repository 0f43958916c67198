//! Asks the machines and the cluster all that `doctor` wants to know.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use futures::{StreamExt, stream};
use jiff::SignedDuration;
use poolwright_executor::{Complaint, Disk, Look, Probes, Shortfall};
use poolwright_model::fleet::NodeStatus;
use poolwright_model::machine::Machine;
use poolwright_model::observation::{Observation, Seen};
use poolwright_model::provider::{Sighting, Survey};
use poolwright_model::state::{MachineRecord, Phase, State};
use poolwright_model::wit::bootstrap::Datastore;
use poolwright_model::wit::steps::{Moment, Unit};
use poolwright_model::{Failure, Result};
use poolwright_secrets::Certificate;

use super::sighting;
use crate::Runner;

/// For each question.
pub const DEADLINE: Duration = Duration::from_secs(12);
/// Few enough that none uses up its deadline in the queue for a connection or a channel.
const MACHINES_AT_ONCE: usize = 32;
const CHECKS_AT_ONCE: usize = 3;

/// What is None or left out was not asked.
#[derive(Default)]
pub struct Readings {
    pub unreadable_secrets: Option<Failure>,
    pub unusable_flavour: Option<Failure>,
    /// An error means that the machine did not answer.
    pub machines: BTreeMap<String, Result<Examination>>,
    /// The members as each control plane sees them, or why it is not healthy.
    pub health: Option<BTreeMap<String, Result<BTreeSet<String>>>>,
    pub nodes: Option<Result<BTreeMap<String, NodeStatus>>>,
    pub endpoint: Option<Result<()>>,
    pub addons: BTreeMap<String, Result<Shortfall>>,
    pub kubeconfig: Vec<Certificate>,
    votes: bool,
}

pub struct Examination {
    /// How far it is ahead.
    pub clock: SignedDuration,
    pub disks: Result<Vec<Disk>>,
    /// None until the machine has been set up.
    pub setup: Option<Setup>,
}

pub struct Setup {
    /// By the name of the flavour's unit.
    pub checks: Vec<(String, Result<Option<Complaint>>)>,
    pub certificates: Result<Vec<Certificate>>,
    pub edited_files: Option<Result<Vec<String>>>,
}

impl Runner {
    pub(super) async fn read(
        &self,
        state: &State,
        survey: Option<&dyn Survey>,
        look: &Look<'_>,
        only: Option<&str>,
    ) -> Readings {
        let votes = state.cluster.blueprint.datastore == Datastore::Voting;
        let mut readings = Readings { votes, ..Readings::default() };
        // Without them, nothing could be asked and nothing masked.
        if let Err(failure) = look.learn_secrets().await {
            return Readings { unreadable_secrets: Some(failure), ..readings };
        }
        let name = only.map(str::to_owned);
        let is_wanted = move |machine: &Machine| {
            machine.is_control_plane() || name.as_ref().is_none_or(|name| *name == machine.name)
        };
        let probes = self.probes(state, None, is_wanted).await.unwrap_or_else(|failure| {
            readings.unusable_flavour = Some(failure);
            Probes::new()
        });

        let is_up = state.cluster.can_be_asked();
        let asks_health = is_up && readings.unusable_flavour.is_none();
        let (mut examinations, mut health) = (Vec::new(), Vec::new());
        for (name, record) in &state.machines {
            let may_run = matches!(
                sighting(survey, record),
                Sighting::Present { running: true, .. } | Sighting::Unknown { .. }
            );
            let is_trusted = !look.uses_ssh() || record.host_key.is_some();
            if !may_run || !is_trusted || !(Phase::Booted..Phase::Left).contains(&record.phase()) {
                continue;
            }
            let units = probes.get(name).map_or(&[][..], Vec::as_slice);
            if only.is_none_or(|only| only == name) {
                examinations
                    .push(async move { (name.clone(), examine(look, record, units).await) });
            }
            if asks_health && record.machine.is_control_plane() && record.phase() >= Phase::Joining
            {
                health.push(async move { (name.clone(), look.members_at(record, units).await) });
            }
        }
        let is_whole = is_up && only.is_none();
        let of_api = async {
            let (nodes, api) = look.nodes().await?;
            let mut addons = Vec::new();
            for (name, addon) in state.cluster.addons.iter().filter(|_| is_whole) {
                let api = &*api;
                addons
                    .push(async move { (name.clone(), look.shortfall(api, &addon.objects).await) });
            }
            readings.addons = join_all(addons).await.into_iter().collect();
            Ok(nodes)
        };
        let (machines, health, nodes, endpoint) = tokio::join!(
            stream::iter(examinations).buffer_unordered(MACHINES_AT_ONCE).collect(),
            join_all(health),
            OptionFuture::from(is_up.then_some(of_api)),
            OptionFuture::from(is_whole.then_some(look.endpoint())),
        );
        let health = asks_health.then(|| health.into_iter().collect());
        Readings { machines, health, nodes, endpoint, ..readings }
    }
}

async fn examine(look: &Look<'_>, record: &MachineRecord, units: &[Unit]) -> Result<Examination> {
    let clock = look.clock(record).await?;
    let disks = look.disks(record).await;
    if !(Phase::Joined..Phase::Leaving).contains(&record.phase()) {
        return Ok(Examination { clock, disks, setup: None });
    }
    let mut checks = Vec::new();
    for unit in units.iter().filter(|unit| unit.moment == Moment::Diagnose) {
        checks.push(async move { (unit.name.clone(), look.diagnose(record, unit).await) });
    }
    let checks = stream::iter(checks).buffered(CHECKS_AT_ONCE).collect().await;
    let certificates = look.certificates_at(record, units).await;
    let edited_files = match look.uses_ssh() && record.phase() == Phase::Ready {
        true => Some(look.edited_files(record).await),
        false => None,
    };
    Ok(Examination { clock, disks, setup: Some(Setup { checks, certificates, edited_files }) })
}

impl Readings {
    /// The Nodes and members, as a plan would have them.
    pub fn observation(&self, look: &Look<'_>) -> Observation {
        let answers = self.health.iter().flatten().filter(|_| self.votes);
        // One that has been removed or reset speaks for some other cluster, or for none.
        let mut lists =
            answers.filter_map(|(name, a)| a.as_ref().ok().filter(|a| a.contains(name)));
        Observation {
            nodes: self.nodes.clone().map_or(Seen::NotAsked, |nodes| look.seen(nodes)),
            members: lists.next().cloned().map_or(Seen::NotAsked, Seen::Known),
            ..Observation::default()
        }
    }
}

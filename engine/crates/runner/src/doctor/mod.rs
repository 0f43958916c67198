//! What is wrong with a cluster, the evidence, and what mends it. Nothing is changed or locked.

mod cluster;
mod machine;
mod readings;
mod report;

use poolwright_executor::Look;
use poolwright_model::blueprint::role;
use poolwright_model::observation::Observation;
use poolwright_model::provider::{Sighting, Survey};
use poolwright_model::state::{ClusterRecord, MachineRecord, State};
use poolwright_model::text::suggest;
use poolwright_model::wit::bootstrap::Datastore;
use poolwright_model::{Failure, Result};

use self::readings::{DEADLINE, Readings};
use self::report::Findings;
pub use self::report::{Diagnosis, Tally, Topic, Trouble};
use crate::Runner;
use crate::credentials::ReadOnly;
use crate::look::control_planes;

const RUN: &str = "engine run";
const RENEW: &str = "engine renew";

impl Runner {
    /// Of the whole cluster, or of one `machine` and then with its logs.
    pub async fn doctor(&self, cluster: &str, machine: Option<&str>) -> Result<Diagnosis> {
        let mut state = self.state(cluster).await?;
        if let Some(name) = machine.filter(|name| !state.machines.contains_key(*name)) {
            return Err(Failure::not_found(format!("there is no machine `{name}`"))
                .help(suggest(name, state.machines.keys().map(String::as_str))));
        }
        let ClusterRecord { owner, spec, .. } = &state.cluster;
        let survey = self.survey(owner, Some(spec), Some(&state)).await;
        let survey = survey.as_deref();
        survey.iter().for_each(|survey| poolwright_planner::follow_leases(&mut state, *survey));
        let record = &state.cluster;
        let secrets = ReadOnly { store: &self.store, record };
        let control_planes = control_planes(&state, |record| sighting(survey.ok(), record));
        let look = Look::new(&state, control_planes, &*self.site.fleet, &secrets);
        let look = look.with_deadline(DEADLINE);

        let mut readings = Box::pin(self.read(&state, survey.ok(), &look, machine)).await;
        readings.kubeconfig = secrets.kubeconfig_certificates().await;
        let observation = readings.observation(&look);
        let corrected = survey.map(|s| poolwright_planner::corrected(&state, s, &observation));
        let state = corrected.as_ref().unwrap_or(&state);
        let doctor = Doctor { state, survey, readings: &readings, observation: &observation };

        let mut findings = Findings::default();
        doctor.judge_means(&mut findings);
        let mut records: Vec<_> = state.machines.values().collect();
        records.retain(|record| machine.is_none_or(|name| name == record.machine.name));
        records.sort_by_key(|record| (&record.machine.pool, record.machine.ordinal));
        doctor.judge_machines(&records, &mut findings);
        if machine.is_none() {
            doctor.judge_cluster(&mut findings);
        } else if matches!(readings.nodes, Some(Err(_))) {
            doctor.judge_api(&mut findings);
        }
        Ok(findings.into_diagnosis(cluster, machine, |text| look.mask(text)))
    }
}

fn sighting(survey: Option<&dyn Survey>, record: &MachineRecord) -> Sighting {
    let unasked = || Sighting::Unknown { reason: "the site could not be asked".to_owned() };
    survey.map_or_else(unasked, |survey| survey.sighting(record))
}

/// Judges what was read, with no I/O.
struct Doctor<'a> {
    state: &'a State,
    survey: Result<&'a dyn Survey, &'a Failure>,
    readings: &'a Readings,
    observation: &'a Observation,
}

impl Doctor<'_> {
    fn name(&self) -> &str {
        &self.state.cluster.owner.cluster
    }

    fn control_planes(&self) -> impl Iterator<Item = &MachineRecord> {
        self.state.machines.values().filter(|record| record.machine.is_control_plane())
    }

    /// How many members are healthy, and how many there are. None where nothing votes.
    fn quorum(&self) -> Option<(usize, usize)> {
        let answers = self.readings.health.as_ref()?;
        let size = self.observation.members.known().map(|members| members.len());
        let votes = |name: &&String| self.observation.votes(name) == Some(true);
        let healthy = answers.iter().filter(|(_, answer)| answer.is_ok()).map(|(name, _)| name);
        (self.state.cluster.blueprint.datastore == Datastore::Voting).then(|| {
            (healthy.filter(votes).count(), size.unwrap_or_else(|| self.control_planes().count()))
        })
    }

    /// Whether the cluster's data outlives this machine.
    fn can_spare(&self, record: &MachineRecord) -> bool {
        let (blueprint, machine) = (&self.state.cluster.blueprint, &record.machine);
        match blueprint.datastore {
            _ if role(blueprint, &machine.role).is_some_and(|role| role.holds_data) => false,
            _ if !machine.is_control_plane() => true,
            Datastore::External => true,
            Datastore::Single => false,
            Datastore::Voting => self.quorum().is_some_and(|(up, all)| all > 1 && up > all / 2),
        }
    }

    /// Gives `trouble` a `command` that builds the machine anew, unless that would lose the data.
    fn rebuild(&self, record: &MachineRecord, trouble: Trouble, command: String) -> Trouble {
        match self.can_spare(record) {
            true => trouble.mend(command),
            false => trouble.advise(
                "the cluster's data depends on it, so bring it back if you can; if it is lost, \
                 `engine restore FILE` rebuilds from a backup",
            ),
        }
    }
}

//! Asks the control planes how they are, and holds back any change that they could not bear.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::join_all;
use poolwright_model::plan::Gate;
use poolwright_model::state::{MachineRecord, Phase};
use poolwright_model::wit::bootstrap::Datastore;
use poolwright_model::wit::steps::Moment;
use poolwright_model::{Failure, Result};
use secrecy::ExposeSecret;

use crate::step::UnitAttempt;
use crate::task::Task;
use crate::wait::{patiently, retryable};

const PROBE_DEADLINE: Duration = Duration::from_secs(30);
const HEALTH_DEADLINE: Duration = Duration::from_secs(600);
const GATE_DEADLINE: Duration = Duration::from_secs(120);
/// How long one good answer spares a control plane further questions.
const FRESH: Duration = Duration::from_secs(5);

/// The last control plane that was seen healthy. Its lock also keeps probes from overlapping.
#[derive(Default)]
pub struct Health(tokio::sync::Mutex<Option<(String, Instant)>>);

#[derive(Debug, Default)]
struct HealthReport {
    healthy: BTreeSet<String>,
    /// Those that vote, as the healthy ones see it.
    members: BTreeSet<String>,
    /// What is wrong with the others.
    complaints: Vec<Failure>,
    asked: usize,
}

impl Task<'_> {
    /// The control planes that may be members.
    pub fn control_planes(&self) -> Vec<MachineRecord> {
        let records = self.run.plan.probes.keys().filter_map(|name| self.run.ledger.find(name));
        records.filter(|record| (Phase::Joining..Phase::Left).contains(&record.phase())).collect()
    }

    /// The voting members, if `record` is healthy.
    pub async fn probe(&self, record: &MachineRecord) -> Result<BTreeSet<String>> {
        let unit_attempt = UnitAttempt::new(self, record.clone(), Moment::Observe);
        let mut members = BTreeSet::new();
        for unit in self.run.plan.probes.get(&record.machine.name).into_iter().flatten() {
            let receipts = self.receipts(record, unit, None);
            for (index, step) in unit.steps.iter().enumerate() {
                let output = unit_attempt
                    .probe(step, &format!("{receipts}-{index}"), PROBE_DEADLINE)
                    .await?;
                let output = String::from_utf8_lossy(output.expose_secret());
                members = output.split_whitespace().map(str::to_owned).collect();
            }
        }
        Ok(members)
    }

    fn votes(&self) -> bool {
        self.run.plan.record.blueprint.datastore == Datastore::Voting
    }

    pub async fn healthy_control_plane(&self, except: Option<&str>) -> Result<MachineRecord> {
        let attempt = |_| async {
            let mut last = self.run.health.0.lock().await;
            let was_last = |record: &MachineRecord| {
                last.as_ref().filter(|(name, _)| *name == record.machine.name).map(|(_, at)| *at)
            };
            let mut candidates = self.control_planes();
            candidates.retain(|record| {
                Some(record.machine.name.as_str()) != except
                    && (Phase::Joined..Phase::Leaving).contains(&record.phase())
            });
            candidates
                .sort_by_key(|record| (record.disruption().is_some(), was_last(record).is_none()));
            if let Some(first) = candidates.first()
                && first.disruption().is_none()
                && was_last(first).is_some_and(|at| at.elapsed() < FRESH)
            {
                return Ok(first.clone());
            }
            let mut complaints = Vec::new();
            for record in candidates {
                match self.probe(&record).await {
                    Ok(_) => {
                        *last = Some((record.machine.name.clone(), Instant::now()));
                        return Ok(record);
                    }
                    Err(why) => complaints.push(why.during(&record.machine.name)),
                }
            }
            // The wait goes on for as long as any of them may recover by itself.
            let hopeful = complaints.into_iter().min_by_key(|complaint| complaint.permanent);
            Err(retryable(hopeful.unwrap_or_else(|| Failure::cluster("there is none"))))
        };
        patiently("a healthy control plane", HEALTH_DEADLINE, self, attempt).await
    }

    async fn health_report(&self) -> HealthReport {
        let _alone = self.run.health.0.lock().await;
        let mut health_report = HealthReport::default();
        self.add_answers(&mut health_report, self.control_planes()).await;
        // One that a restore has wiped may keep its configuration, and join again by itself.
        let members = health_report.members.iter().filter_map(|name| self.run.ledger.find(name));
        let early =
            members.filter(|record| record.reset.is_some() && record.phase() < Phase::Joining);
        let early = early.collect();
        self.add_answers(&mut health_report, early).await;
        health_report
    }

    async fn add_answers(&self, health_report: &mut HealthReport, records: Vec<MachineRecord>) {
        let answers = join_all(records.iter().map(|record| self.probe(record))).await;
        health_report.asked += records.len();
        for (record, answer) in records.into_iter().zip(answers) {
            match answer {
                Ok(members) => {
                    health_report.healthy.insert(record.machine.name);
                    health_report.members.extend(members);
                }
                Err(failure) => health_report.complaints.push(failure.during(record.machine.name)),
            }
        }
    }

    pub async fn gate(&self, gate: Gate) -> Result<()> {
        let attempt =
            |_| async {
                let health_report = self.health_report().await;
                health_report.bears(gate, self.subject(), self.votes()).map_err(|why| {
                    health_report.explain(retryable(Failure::cluster(why)).help(
                        "mend the unhealthy control planes, or remove one with --dead MACHINE",
                    ))
                })
            };
        patiently("the control plane to bear the change", GATE_DEADLINE, self, attempt).await
    }

    pub async fn await_healthy(&self) -> Result<()> {
        let record = self.record()?;
        let attempt = |_| async {
            let mut last = self.run.health.0.lock().await;
            let members = self.probe(&record).await.map_err(retryable)?;
            if self.votes() && !members.contains(self.subject()) {
                return Err(retryable(Failure::cluster("it is not a voting member")));
            }
            *last = Some((record.machine.name.clone(), Instant::now()));
            Ok(())
        };
        patiently("it to be healthy", HEALTH_DEADLINE, self, attempt).await
    }

    pub async fn await_removed(&self) -> Result<()> {
        let attempt = |_| async {
            let health_report = self.health_report().await;
            if health_report.healthy.is_empty() {
                return Err(health_report
                    .explain(retryable(Failure::cluster("no control plane is healthy"))));
            }
            match self.votes() && health_report.members.contains(self.subject()) {
                true => Err(retryable(Failure::cluster("it is still a voting member"))),
                false => Ok(()),
            }
        };
        patiently("it to leave the datastore", HEALTH_DEADLINE, self, attempt).await
    }
}

impl HealthReport {
    /// Adds the complaints to `failure`. If only the user can mend them, waiting is of no use.
    fn explain(&self, failure: Failure) -> Failure {
        let lines = Vec::from_iter(self.complaints.iter().map(|complaint| &*complaint.message));
        let failure = failure.detail(lines.join("\n"));
        match self.complaints.iter().min_by_key(|complaint| complaint.permanent) {
            Some(first) if first.permanent => {
                Failure { message: failure.message, detail: failure.detail, ..first.clone() }
            }
            _ => failure,
        }
    }

    /// Whether the control plane works on if `gate` is opened for `subject`.
    fn bears(&self, gate: Gate, subject: &str, voting: bool) -> Result<(), String> {
        let counts = |name: &&String| !voting || self.members.contains(*name);
        let healthy = self.healthy.iter().filter(counts).count();
        let others = self.healthy.iter().filter(counts).filter(|name| *name != subject).count();
        let size = if voting { self.members.len() } else { self.asked };
        let quorum = |size: usize| if voting { size / 2 + 1 } else { 1 };
        let stays = size - usize::from(!voting || self.members.contains(subject)).min(size);

        let (have, need) = match gate {
            Gate::Join => (healthy, quorum(size)),
            // The only one cannot be changed without a pause, and nobody else is there to lose.
            Gate::Interrupt if self.asked == 1 && size <= 1 => return Ok(()),
            // Nothing is lost with one that is unhealthy, and two never have one to spare.
            Gate::Change if !self.healthy.contains(subject) || (size <= 2 && healthy == size) => {
                return Ok(());
            }
            Gate::Change | Gate::Interrupt | Gate::PowerOff => (others, quorum(size)),
            Gate::Remove if healthy < quorum(size) => (healthy, quorum(size)),
            Gate::Remove => (others, quorum(stays)),
        };
        match have >= need {
            true => Ok(()),
            false => {
                Err(format!("{have} healthy control planes would be left, and quorum needs {need}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn health_report(members: &str, healthy: &str) -> HealthReport {
        let names = |names: &str| names.chars().map(String::from).collect::<BTreeSet<_>>();
        let (members, healthy) = (names(members), names(healthy));
        HealthReport { asked: members.len(), members, healthy, complaints: Vec::new() }
    }

    #[test]
    fn a_change_is_let_through_only_if_quorum_survives_it() {
        let cases = [
            ("abc", "abc", Gate::Interrupt, true),
            ("abc", "ab", Gate::Interrupt, false),
            ("abc", "bc", Gate::Interrupt, true),
            ("ab", "ab", Gate::Interrupt, false),
            ("a", "a", Gate::Interrupt, true),
            ("abc", "abc", Gate::Change, true),
            ("abc", "ab", Gate::Change, false),
            ("abc", "b", Gate::Change, true),
            ("ab", "ab", Gate::Change, true),
            ("a", "a", Gate::Change, true),
            ("abc", "abc", Gate::Remove, true),
            ("abc", "ab", Gate::Remove, false),
            ("ab", "ab", Gate::Remove, true),
            ("a", "a", Gate::Remove, false),
            ("abc", "bc", Gate::PowerOff, true),
            ("ab", "ab", Gate::PowerOff, false),
            ("bcd", "bc", Gate::Join, true),
            ("bcd", "b", Gate::Join, false),
            ("", "", Gate::Join, false),
        ];
        for (members, healthy, gate, expected) in cases {
            let bears = health_report(members, healthy).bears(gate, "a", true).is_ok();
            assert_eq!(bears, expected, "{gate:?} of a, with {healthy:?} healthy of {members:?}");
        }
    }

    #[test]
    fn with_an_external_datastore_one_other_healthy_control_plane_is_enough() {
        assert!(health_report("abc", "b").bears(Gate::Remove, "a", false).is_ok());
        assert!(health_report("abc", "a").bears(Gate::Interrupt, "a", false).is_err());
    }
}

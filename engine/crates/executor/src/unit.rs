//! Runs a unit, from wherever an earlier run left it.

use std::sync::Arc;
use std::time::Duration;

use poolwright_model::blueprint::{texts, versions};
use poolwright_model::fleet::Ending;
use poolwright_model::provider::Report;
use poolwright_model::state::{MachineRecord, SecretKey};
use poolwright_model::text::sha256;
use poolwright_model::wit::KUBECONFIG;
use poolwright_model::wit::steps::{Action, Moment, Recovery, Source, Step, Target, Unit};
use poolwright_model::{Failure, Labels, Result};

use crate::step::UnitAttempt;
use crate::task::Task;
use crate::wait::patiently;

impl Task<'_> {
    pub async fn machine_unit(&self, unit: &Unit, hash: Option<&str>) -> Result<()> {
        let machine = self.record()?.machine;
        if machine.was_recovered() && machine.is_node() {
            self.look_again().await?;
        }
        self.edit(|record| unsettle(&mut record.units, unit)).await?;
        self.run_unit(self.record()?, unit, hash).await?;
        let Some(hash) = hash else { return Ok(()) };
        self.edit(|record| drop(record.units.insert(unit.name.clone(), hash.to_owned()))).await
    }

    pub async fn cluster_unit(&self, unit: &Unit, hash: &str) -> Result<()> {
        self.run.ledger.edit_cluster(|record| unsettle(&mut record.units, unit)).await?;
        self.run_unit(self.healthy_control_plane(None).await?, unit, None).await?;
        let done = (unit.name.clone(), hash.to_owned());
        self.run.ledger.edit_cluster(|record| record.units.extend([done])).await
    }

    pub async fn fetch_credentials(&self, units: &[Arc<Unit>]) -> Result<()> {
        for unit in units {
            self.run_unit(self.record()?, unit, None).await?;
        }
        self.run.vault.required(&SecretKey::cluster(KUBECONFIG)).await?;
        self.run.api.forget().await;
        self.run.ledger.edit_cluster(|c| c.credentials_for = Some(c.versions.clone())).await
    }

    pub async fn run_unit(
        &self,
        subject: MachineRecord,
        unit: &Unit,
        hash: Option<&str>,
    ) -> Result<()> {
        let receipts = self.receipts(&subject, unit, hash);
        let mut unit_attempt = UnitAttempt::new(self, subject, unit.moment);
        let (start, clean_up) = self.resume_point(&unit_attempt, unit, &receipts).await?;
        let clean_up = if clean_up { &unit.clean_up[..] } else { &[] };
        let steps = unit.steps.iter().enumerate().skip(start);

        if clean_up.iter().chain(&unit.steps[start..]).any(needs_control_plane) {
            let away = matches!(unit.moment, Moment::Join | Moment::Leave | Moment::Remove);
            let except = away.then_some(self.subject());
            unit_attempt.control_plane = Some(self.healthy_control_plane(except).await?);
        }
        for (index, step) in clean_up.iter().enumerate() {
            unit_attempt.perform(step, &format!("{receipts}-c{index}")).await?;
        }
        for (index, step) in steps {
            unit_attempt.at_last_step = index + 1 == unit.steps.len();
            unit_attempt.perform(step, &format!("{receipts}-{index}")).await?;
        }
        Ok(())
    }

    /// The start of the names of a unit's receipts. It stays the same for as long as a success
    /// should count: initialising and joining happen once whatever else has changed.
    pub fn receipts(&self, subject: &MachineRecord, unit: &Unit, hash: Option<&str>) -> String {
        let occasion = match unit.moment {
            Moment::Prepare | Moment::AfterJoin => hash.unwrap_or_default().to_owned(),
            Moment::UpgradeCluster | Moment::Upgrade => {
                Vec::from_iter(versions(&self.run.plan.record.blueprint).into_values()).join(" ")
            }
            _ => String::new(),
        };
        let since = subject.reset.unwrap_or(subject.machine.instance);
        let mut name = sha256(format!("{since} {occasion} {}", unit.name));
        name.truncate(24);
        name
    }

    /// The step to start with, and whether to clean up first.
    async fn resume_point(
        &self,
        unit_attempt: &UnitAttempt<'_>,
        unit: &Unit,
        receipts: &str,
    ) -> Result<(usize, bool)> {
        let guarded = unit.steps.iter().enumerate().filter(|(_, s)| s.recovery != Recovery::Rerun);
        for (index, step) in guarded.rev() {
            let (receipt, limit) =
                (format!("{receipts}-{index}"), Duration::from_secs(step.deadline.into()));
            let what = format!("an earlier `{}` to end", step.title);
            let reply =
                patiently(&what, limit, self, |_| unit_attempt.recall(step, &receipt)).await?;
            match (reply.ending, step.recovery) {
                (Ending::NeverStarted, _) => {}
                (Ending::Exited(0), _) => {
                    self.progress(&format!("an earlier run finished `{}`", step.title));
                    return Ok((index + 1, false));
                }
                (_, Recovery::CleanUp) => return Ok((0, true)),
                (Ending::Lost, _) => {
                    let message =
                        format!("`{}` was cut short, and is not safe to repeat", step.title);
                    let help =
                        format!("look at the machine, then `engine replace {}`", self.subject());
                    return Err(Failure::step(message).help(help));
                }
                (Ending::Exited(_), _) => {}
            }
        }
        Ok((0, false))
    }
}

/// A unit that stops halfway matches neither its old hash nor its new one, so it runs again even if
/// the edit is taken back.
fn unsettle(finished: &mut Labels, unit: &Unit) {
    finished.get_mut(&unit.name).into_iter().for_each(String::clear);
}

fn needs_control_plane(step: &Step) -> bool {
    let on_machine = !matches!(step.action, Action::Kubernetes(_));
    let mut references = texts(&step.action).into_iter().flat_map(|text| text.references());
    (on_machine && step.target == Target::ControlPlane)
        || references.any(|reference| reference.source == Source::ControlPlaneAddress)
}

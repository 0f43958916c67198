//! Puts one question to one machine, over SSH or the Talos API.

use poolwright_model::blueprint::versions;
use poolwright_model::fleet::{self, Purpose, Reply, ShellCall};
use poolwright_model::state::MachineRecord;
use poolwright_model::wit::KUBERNETES;
use poolwright_model::wit::steps::{Action, Moment, Source, Step, TalosCall, Text};
use poolwright_model::{Failure, Result, Secret};
use secrecy::ExposeSecret;

use super::Look;
use crate::step::succeeded;
use crate::vault::Attempt;

pub(super) struct Asker<'a> {
    look: &'a Look<'a>,
    record: &'a MachineRecord,
    attempt: &'a Attempt,
    moment: Moment,
}

impl Look<'_> {
    pub(super) fn asker<'a>(
        &'a self,
        record: &'a MachineRecord,
        attempt: &'a Attempt,
        moment: Moment,
    ) -> Asker<'a> {
        Asker { look: self, record, attempt, moment }
    }
}

impl Asker<'_> {
    pub async fn output_of(&self, step: &Step) -> Result<Secret> {
        succeeded(self.step(step).await?, &format!("`{}`", step.title))
    }

    /// Carries out a step, if it is of a kind that only reads.
    pub async fn step(&self, step: &Step) -> Result<Reply> {
        let is_inspection = matches!(self.moment, Moment::Inspect | Moment::Credentials);
        let call = match &step.action {
            Action::Run(command) => {
                let mut argv = Vec::new();
                for argument in &command.argv {
                    let argument = self.render(argument).await?;
                    argv.push(String::from_utf8_lossy(argument.expose_secret()).into_owned());
                }
                let stdin = match &command.stdin {
                    Some(text) => Some(self.render(text).await?),
                    None => None,
                };
                return self.shell(&step.title, argv, stdin).await;
            }
            Action::Talos(TalosCall::Version) => fleet::TalosCall::Version,
            Action::Talos(TalosCall::EtcdMembers) => fleet::TalosCall::EtcdMembers,
            Action::Talos(TalosCall::ControlPlaneHealth) => fleet::TalosCall::ControlPlaneHealth,
            Action::Talos(TalosCall::ServiceHealth(service)) => {
                fleet::TalosCall::ServiceHealth(service.clone())
            }
            // What they give is secret, and only an inspection treats it so.
            Action::CaptureFile(file) if is_inspection => {
                return self
                    .call(&step.title, ShellCall::ReadFile { path: file.path.clone() })
                    .await;
            }
            Action::Talos(TalosCall::Kubeconfig(_)) if is_inspection => {
                fleet::TalosCall::Kubeconfig
            }
            Action::Talos(TalosCall::ReadConfiguration) if is_inspection => {
                fleet::TalosCall::Configuration
            }
            Action::Talos(TalosCall::ReadSecret(_)) if is_inspection => {
                fleet::TalosCall::SecretsBundle
            }
            _ => return Err(Failure::plugin(format!("`{}` would change something", step.title))),
        };
        Ok(Reply::success(self.talos(&step.title, call).await?.expose_secret()))
    }

    pub async fn shell(
        &self,
        title: &str,
        argv: Vec<String>,
        stdin: Option<Secret>,
    ) -> Result<Reply> {
        self.call(title, ShellCall::Ask { argv, stdin, deadline: self.look.deadline }).await
    }

    async fn call(&self, title: &str, call: ShellCall) -> Result<Reply> {
        let Look { state, fleet, vault, login, .. } = self.look;
        let login = self.record.ssh_login(&state.cluster.spec.ssh, vault.ssh_key(*login).await?);
        fleet.shell(&self.record.target()?, &login, &self.purpose(title), call).await
    }

    pub async fn talos(&self, title: &str, call: fleet::TalosCall) -> Result<Secret> {
        let (target, purpose) = (self.record.target()?, self.purpose(title));
        if let Some(login) = self.look.login.and_then(|login| login.talos.as_ref()) {
            return self.look.fleet.talos(&target, login, &purpose, call).await;
        }
        let blueprint = &self.look.state.cluster.blueprint;
        let login = self.look.vault.talos_login(blueprint, self.attempt).await?;
        self.look.fleet.talos(&target, login, &purpose, call).await
    }

    async fn render(&self, text: &Text) -> Result<Secret> {
        let Look { state, vault, .. } = self.look;
        let late = |source: &Source| {
            let address = |record: &MachineRecord| record.nic(0).address.map(|a| a.to_string());
            let value = match source {
                Source::Address(name) => state.machines.get(name).and_then(address),
                Source::Mac(nic) => {
                    self.record.nic(*nic as usize).mac.map(|mac| mac.to_string().to_lowercase())
                }
                _ => None,
            };
            value.ok_or_else(|| Failure::not_found("an address is not known yet"))
        };
        vault.render(&state.cluster.blueprint, text, self.attempt, &late).await
    }

    fn purpose(&self, title: &str) -> Purpose {
        let cluster = &self.look.state.cluster;
        Purpose {
            cluster: cluster.owner.cluster_id,
            subject: self.record.machine.name.clone(),
            control_plane: self.record.machine.is_control_plane(),
            moment: self.moment,
            datastore: cluster.blueprint.datastore,
            kubernetes_version: versions(&cluster.blueprint).remove(KUBERNETES).unwrap_or_default(),
            title: title.to_owned(),
            ends_unit: false,
        }
    }
}

//! One step of a unit: fills in its references, makes the call and retries as it asks.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use poolwright_model::blueprint::{self, captured, declaration, versions};
use poolwright_model::failure::Doing;
use poolwright_model::fleet::{self, Ending, Purpose, Reply, ShellCall};
use poolwright_model::object::{FIELD_MANAGER, Object};
use poolwright_model::provider::Report;
use poolwright_model::state::MachineRecord;
use poolwright_model::wit::bootstrap::Blueprint;
use poolwright_model::wit::steps::{
    self, Action, Command, KubernetesCall, Moment, Recovery, Retry, Source, Step, TalosCall,
    Target, Text,
};
use poolwright_model::wit::{KUBECONFIG, KUBERNETES, SNAPSHOT};
use poolwright_model::{Failure, FailureKind, Result, Secret};
use secrecy::ExposeSecret;
use tracing::Instrument;

use crate::task::Task;
use crate::vault::Attempt;
use crate::wait::{patiently, retryable};

/// How much of a failed command's output is shown.
const TAIL_LINES: usize = 25;
const LONGEST_ARGUMENT: usize = 60;

/// One attempt at a unit: for which machine, with which control plane and which fresh secrets.
pub struct UnitAttempt<'a> {
    task: &'a Task<'a>,
    pub subject: MachineRecord,
    pub control_plane: Option<MachineRecord>,
    pub at_last_step: bool,
    moment: Moment,
    attempt: Attempt,
}

impl<'a> UnitAttempt<'a> {
    pub fn new(task: &'a Task<'a>, subject: MachineRecord, moment: Moment) -> Self {
        let attempt = Attempt::on(&subject.machine.name);
        Self { task, subject, control_plane: None, at_last_step: false, moment, attempt }
    }

    fn blueprint(&self) -> &'a Blueprint {
        &self.task.run.plan.record.blueprint
    }

    pub async fn render(&self, text: &Text) -> Result<Secret> {
        let mut public = None;
        if text.references().any(|reference| reference.source == Source::PublicEndpoint) {
            // The first control plane needs it before it counts as one.
            let others = self.task.control_planes();
            let own = self.task.run.ledger.find(&self.subject.machine.name);
            let machines = own.iter().chain(&others);
            public = self.task.run.ledger.cluster(|it| it.public_address(machines)).await;
        }
        let late = |source: &Source| self.late_value(source, public);
        self.task.run.vault.render(self.blueprint(), text, &self.attempt, &late).await
    }

    fn late_value(&self, source: &Source, public_endpoint: Option<IpAddr>) -> Result<String> {
        let address = |record: &MachineRecord| record.nic(0).address.map(|a| a.to_string());
        let value = match source {
            Source::Address(name) => self.task.run.ledger.find(name).as_ref().and_then(address),
            Source::ControlPlaneAddress => self.control_plane.as_ref().and_then(address),
            Source::Mac(nic) => {
                self.subject.nic(*nic as usize).mac.map(|mac| mac.to_string().to_lowercase())
            }
            Source::PublicEndpoint => public_endpoint.map(|address| address.to_string()),
            Source::PublicAddress => self.subject.access_address().map(|it| it.to_string()),
            Source::Secret(_) => None,
        };
        let unknown = || Text::from(steps::Reference::from(source.clone()));
        value.ok_or_else(|| Failure::new(format!("{} is not known", unknown())))
    }

    /// Runs `step` to its end. Returns what it printed, unless that became a secret.
    pub async fn perform(&self, step: &Step, receipt: &str) -> Result<Secret> {
        self.task.progress(&step.title);
        let (failures, sent) = (AtomicU32::new(0), AtomicBool::new(false));
        let attempt = |left| {
            let (failures, sent) = (&failures, &sent);
            async move {
                // A unit can take many minutes, and writes nothing to the journal meanwhile.
                self.task.run.context.journal.check_lock().await?;
                let failure = match self.try_once(step, receipt, left, sent).await {
                    Err(failure) if !failure.transient => failure,
                    other => return other,
                };
                sent.store(false, Ordering::Relaxed);
                let failed = failures.fetch_add(1, Ordering::Relaxed) + 1;
                let failure = match step.retry {
                    Retry::UntilDeadline => retryable(failure),
                    Retry::Attempts(most) if failed < most => retryable(failure),
                    _ => failure,
                };
                Err(if failure.transient { failure } else { failure.during(&step.title) })
            }
        };
        let what = format!("`{}`", step.title);
        let span = tracing::error_span!("step", title = step.title);
        let tries = patiently(&what, self.deadline(step), self.task, attempt);
        let output = tries.instrument(span).await?;
        let Some(name) = captured(&step.action).filter(|name| *name != SNAPSHOT) else {
            return Ok(output);
        };
        let output = if name == KUBECONFIG { self.clean_kubeconfig(&output)? } else { output };
        let declared = declaration(self.blueprint(), name);
        self.task.run.vault.put(declared, vec![(name.to_owned(), output)], &self.attempt).await?;
        Ok(Vec::new().into())
    }

    /// A machine wrote it, and `exec` in it would run on the operator's computer. So it is never
    /// stored as it came.
    fn clean_kubeconfig(&self, captured: &Secret) -> Result<Secret> {
        let (record, fleet) = (&self.task.run.plan.record, self.task.run.context.fleet);
        fleet.clean_kubeconfig(captured, &record.owner.cluster, &record.endpoint.to_string())
    }

    fn deadline(&self, step: &Step) -> Duration {
        let seconds = match &step.action {
            // Without SSH, this call is what waits for a new machine's first answer.
            Action::Talos(TalosCall::ApplyConfiguration(config)) if config.allow_maintenance => {
                self.task.boot_timeout().unwrap_or(step.deadline)
            }
            _ => step.deadline,
        };
        Duration::from_secs(seconds.into())
    }

    /// One try, with no waiting for a machine that cannot be reached.
    pub async fn probe(&self, step: &Step, receipt: &str, limit: Duration) -> Result<Secret> {
        let sent = AtomicBool::new(false);
        let tried = tokio::time::timeout(limit, self.try_once(step, receipt, limit, &sent)).await;
        tried.doing_as(FailureKind::Unreachable, &step.title)?
    }

    /// `sent` says that the command may be running already, because a connection broke.
    async fn try_once(
        &self,
        step: &Step,
        receipt: &str,
        left: Duration,
        sent: &AtomicBool,
    ) -> Result<Secret> {
        let on = match step.target {
            Target::ThisMachine => &self.subject,
            Target::ControlPlane => self.control_plane.as_ref().unwrap_or(&self.subject),
        };
        tracing::debug!("calling {}", on.machine.name);
        let snapshots = self.task.run.context.snapshots;
        let saves = captured(&step.action) == Some(SNAPSHOT);
        let (call, shown) = match &step.action {
            Action::Talos(call @ TalosCall::ApplyManifests(_)) => {
                self.apply(&self.talos(on, &step.title, call).await?).await?;
                return Ok(Vec::new().into());
            }
            Action::Talos(call) => return self.talos(on, &step.title, call).await,
            Action::Kubernetes(call) => return self.kubernetes(call).await,
            Action::Run(command) if saves => {
                let fleet::DetachedCommand { argv, stdin, deadline, .. } =
                    self.command(command, receipt, left).await?;
                let into = snapshots.begin().await?;
                (ShellCall::SaveSnapshot { argv, stdin, deadline, into }, command_line(command))
            }
            Action::CaptureFile(file) if saves => {
                let (argv, into) =
                    (vec!["cat".into(), file.path.clone()], snapshots.begin().await?);
                let call = ShellCall::SaveSnapshot { argv, stdin: None, deadline: left, into };
                (call, format!("reading {}", file.path))
            }
            Action::Run(command) => {
                let shown = command_line(command);
                if step.recovery != Recovery::Rerun && sent.swap(true, Ordering::Relaxed) {
                    let reply = self.recall(step, receipt).await?;
                    if reply.ending != Ending::NeverStarted {
                        return succeeded(reply, &shown);
                    }
                }
                (ShellCall::Run(self.command(command, receipt, left).await?), shown)
            }
            Action::WriteFile(file) => {
                let (path, content) = (file.path.clone(), self.render(&file.content).await?);
                (
                    ShellCall::WriteFile { path, mode: file.mode, content },
                    format!("writing {}", file.path),
                )
            }
            Action::Upload(upload) => {
                (self.upload(upload).await?, format!("uploading {}", upload.path))
            }
            Action::CaptureFile(file) => {
                (ShellCall::ReadFile { path: file.path.clone() }, format!("reading {}", file.path))
            }
        };
        let mut reply = self.shell(on, &step.title, call).await?;
        if captured(&step.action).is_some() && reply.ending != Ending::Exited(0) {
            reply.stdout = Vec::new().into();
        }
        let elsewhere = on.machine.name != self.task.subject();
        succeeded(
            reply,
            &if elsewhere { format!("{shown}, on {},", on.machine.name) } else { shown },
        )
    }

    /// How a command that was started before, on the subject, ended.
    pub async fn recall(&self, step: &Step, receipt: &str) -> Result<Reply> {
        self.shell(&self.subject, &step.title, ShellCall::Recall { receipt: receipt.to_owned() })
            .await
    }

    async fn command(
        &self,
        command: &Command,
        receipt: &str,
        left: Duration,
    ) -> Result<fleet::DetachedCommand> {
        let mut argv = Vec::new();
        for argument in &command.argv {
            argv.push(
                String::from_utf8_lossy(self.render(argument).await?.expose_secret()).into_owned(),
            );
        }
        let stdin = match &command.stdin {
            Some(text) => Some(self.render(text).await?),
            None => None,
        };
        let (receipt, capture) = (receipt.to_owned(), command.capture.is_some());
        Ok(fleet::DetachedCommand { receipt, argv, stdin, deadline: left, capture })
    }

    async fn upload(&self, upload: &steps::Upload) -> Result<ShellCall> {
        let (context, path, mode) = (self.task.run.context, upload.path.clone(), upload.mode);
        if upload.artefact == steps::Artefact::Snapshot {
            return Ok(ShellCall::SendSnapshot {
                from: context.snapshots.open().await?,
                path,
                mode,
            });
        }
        let artefact = blueprint::artefact(&self.task.run.plan.record.spec, &upload.artefact);
        let artefact = artefact.ok_or_else(|| {
            Failure::invalid("the cluster file has no artefact of the name that it uploads")
        })?;
        Ok(ShellCall::Upload { from: context.artefacts.fetch(&artefact).await?, path, mode })
    }

    fn purpose(&self, title: &str) -> Purpose {
        Purpose {
            cluster: self.task.run.plan.record.owner.cluster_id,
            subject: self.subject.machine.name.clone(),
            control_plane: self.subject.machine.is_control_plane(),
            moment: self.moment,
            datastore: self.blueprint().datastore,
            kubernetes_version: versions(self.blueprint()).remove(KUBERNETES).unwrap_or_default(),
            title: title.to_owned(),
            ends_unit: self.at_last_step,
        }
    }

    pub async fn shell(&self, on: &MachineRecord, title: &str, call: ShellCall) -> Result<Reply> {
        let login = self.task.ssh_login(on).await?;
        self.task.run.context.fleet.shell(&on.target()?, &login, &self.purpose(title), call).await
    }

    async fn talos(&self, on: &MachineRecord, title: &str, call: &TalosCall) -> Result<Secret> {
        let login = self.task.run.vault.talos_login(self.blueprint(), &self.attempt).await?;
        let snapshots = self.task.run.context.snapshots;
        // Talos might reboot for a configuration, and the power cycle would then be a second one.
        let staged =
            self.moment == Moment::AfterJoin && on.disruption().is_some_and(|it| it.reboot);
        let call = match call {
            // The staged one may be what mends the service. The roll waits for health after the boot.
            TalosCall::ServiceHealth(_) if staged => fleet::TalosCall::Version,
            TalosCall::Version => fleet::TalosCall::Version,
            TalosCall::ApplyConfiguration(config) => fleet::TalosCall::ApplyConfiguration {
                content: self.render(&config.content).await?,
                allow_maintenance: config.allow_maintenance,
                staged,
            },
            TalosCall::Bootstrap => fleet::TalosCall::Bootstrap,
            TalosCall::Kubeconfig(_) => fleet::TalosCall::Kubeconfig,
            TalosCall::ServiceHealth(service) => fleet::TalosCall::ServiceHealth(service.clone()),
            TalosCall::EtcdMembers => fleet::TalosCall::EtcdMembers,
            TalosCall::EtcdLeave => fleet::TalosCall::EtcdLeave,
            TalosCall::EtcdRemoveMember(name) => fleet::TalosCall::EtcdRemoveMember(name.clone()),
            TalosCall::EtcdSnapshot(_) => fleet::TalosCall::EtcdSnapshot(snapshots.begin().await?),
            TalosCall::EtcdRecover => fleet::TalosCall::EtcdRecover(snapshots.open().await?),
            TalosCall::ControlPlaneHealth => fleet::TalosCall::ControlPlaneHealth,
            TalosCall::RestartService(service) => fleet::TalosCall::RestartService(service.clone()),
            TalosCall::WipeData => fleet::TalosCall::WipeData,
            TalosCall::ApplyManifests(_) => fleet::TalosCall::Manifests,
            TalosCall::Reset => fleet::TalosCall::Reset,
            TalosCall::EditConfiguration(edit) => fleet::TalosCall::EditConfiguration(edit.clone()),
            TalosCall::ReadConfiguration | TalosCall::ReadSecret(_) => {
                return Err(Failure::plugin("only an `inspect` unit may read the configuration"));
            }
            TalosCall::Upgrade(to) => {
                fleet::TalosCall::Upgrade { image: to.image.clone(), version: to.version.clone() }
            }
        };
        self.task.run.context.fleet.talos(&on.target()?, login, &self.purpose(title), call).await
    }

    async fn apply(&self, manifest: &Secret) -> Result<()> {
        let objects = Object::all_in(manifest.expose_secret(), None);
        let objects = objects.map_err(|failure| failure.during("reading the manifest"))?;
        self.task.kubernetes().await?.apply(&objects, FIELD_MANAGER).await
    }

    async fn kubernetes(&self, call: &KubernetesCall) -> Result<Secret> {
        match call {
            KubernetesCall::Apply(manifest) => self.apply(&self.render(manifest).await?).await?,
            KubernetesCall::Delete(object) => self.task.try_delete(object).await?,
        }
        Ok(Vec::new().into())
    }
}

/// The command, with a script or another long argument cut short.
fn command_line(command: &Command) -> String {
    let shown = command.argv.iter().map(|argument| {
        let argument = argument.to_string();
        let start: String =
            argument.chars().take_while(|c| *c != '\n').take(LONGEST_ARGUMENT).collect();
        if start.len() < argument.len() { format!("'{start}…'") } else { argument }
    });
    format!("`{}`", shown.collect::<Vec<_>>().join(" "))
}

/// The output of a call that ended well, or how it ended and its last lines.
pub fn succeeded(reply: Reply, what: &str) -> Result<Secret> {
    let ending = match reply.ending {
        Ending::Exited(0) => return Ok(reply.stdout),
        Ending::Exited(status) => format!("ended with exit status {status}"),
        Ending::Lost | Ending::NeverStarted => "was cut short, and left no receipt".to_owned(),
    };
    let mut tail = Vec::new();
    for stream in [&reply.stdout, &reply.stderr] {
        let text = String::from_utf8_lossy(stream.expose_secret());
        let lines: Vec<_> = text.lines().collect();
        tail.extend(
            lines[lines.len().saturating_sub(TAIL_LINES)..].iter().map(|l| (*l).to_owned()),
        );
    }
    let failure = Failure::step(format!("{what} {ending}"));
    Err(if tail.is_empty() { failure } else { failure.detail(tail.join("\n")) })
}

//! One action while it runs: its events, and which code does its work.

use poolwright_model::event::{Event, EventKind, Wait};
use poolwright_model::plan::{Action, ActionId, Operation};
use poolwright_model::provider::Report;
use poolwright_model::state::{FailedStep, MachineRecord};
use poolwright_model::text::printable;
use poolwright_model::{Failure, Result};
use tracing::Instrument;

use crate::Execution;

/// The cluster's record is written anew for each one.
const MOST_FAILURES_KEPT: usize = 100;

pub struct Task<'a> {
    pub run: &'a Execution<'a>,
    id: ActionId,
    action: &'a Action,
    title: Option<String>,
}

impl<'a> Task<'a> {
    pub fn new(run: &'a Execution<'a>, id: ActionId) -> Self {
        let action = &run.plan.actions[id.0];
        Self { run, id, action, title: action.operation.title() }
    }

    pub fn subject(&self) -> &'a str {
        &self.action.subject
    }

    /// The subject's record, as it stands now.
    pub fn record(&self) -> Result<MachineRecord> {
        self.run.ledger.machine(self.subject())
    }

    pub async fn edit(&self, change: impl FnOnce(&mut MachineRecord)) -> Result<()> {
        self.run.ledger.edit_machine(self.subject(), change).await
    }

    pub async fn carry_out(self) -> Result<()> {
        if self.action.operation == Operation::Barrier {
            return Ok(());
        }
        if self.title.is_some() {
            self.emit(EventKind::Started);
        }
        let done = async {
            self.run.context.journal.check_lock().await?;
            Box::pin(self.operate()).await?;
            Box::pin(self.forget_failure()).await
        };
        // At the level of errors, so that every line of the log says where it comes from.
        let span = tracing::error_span!("action", machine = self.subject(), title = self.title);
        match done.instrument(span).await {
            Ok(()) if self.title.is_some() => self.emit(EventKind::Finished),
            Ok(()) => {}
            Err(failure) => {
                let failure = Failure {
                    message: self.safe(&failure.message),
                    detail: failure.detail.as_deref().map(|detail| self.safe(detail)),
                    help: failure.help.as_deref().map(|help| self.safe(help)),
                    transient: false,
                    permanent: false,
                    kind: failure.kind,
                };
                // The failure itself says more than a state that cannot take it.
                Box::pin(self.remember_failure(&failure)).await.ok();
                self.emit(EventKind::Failed { failure: failure.clone() });
                return Err(failure.during(self.subject()));
            }
        }
        Ok(())
    }

    async fn remember_failure(&self, failure: &Failure) -> Result<()> {
        let Some(step) = self.title.clone() else { return Ok(()) };
        let Failure { message, help, .. } = failure.clone();
        let failed = FailedStep { subject: self.subject().to_owned(), step, message, help };
        let remember = |failures: &mut Vec<FailedStep>| {
            failures.retain(|old| (&old.subject, &old.step) != (&failed.subject, &failed.step));
            failures.push(failed);
            failures.truncate(MOST_FAILURES_KEPT);
        };
        self.run.ledger.edit_cluster(|record| remember(&mut record.failures)).await
    }

    /// A step's success ends its earlier failure, and a machine's deletion ends all of its own.
    async fn forget_failure(&self) -> Result<()> {
        let deleted = self.action.operation == Operation::Delete;
        let is_over = |failed: &FailedStep| {
            failed.subject == self.subject()
                && (deleted || Some(&failed.step) == self.title.as_ref())
        };
        if !self.run.plan.record.failures.iter().any(is_over) {
            return Ok(());
        }
        self.run.ledger.edit_cluster(|c| c.failures.retain(|failed| !is_over(failed))).await
    }

    async fn operate(&self) -> Result<()> {
        let context = self.run.context;
        match &self.action.operation {
            Operation::Barrier => Ok(()),
            Operation::Resource(change) => {
                let owner = &self.run.plan.record.owner;
                context.provider.change_resource(owner, change, self).await?;
                match context.provider.public_endpoint(owner, change).await? {
                    None => Ok(()),
                    found => {
                        self.run.ledger.edit_cluster(|record| record.public_endpoint = found).await
                    }
                }
            }
            Operation::Fetch(artefact) => context.artefacts.fetch(artefact).await.map(drop),
            Operation::Create { machine, boot_data } => {
                self.create(machine, boot_data.as_ref()).await
            }
            Operation::Update { machine, provider, forget } => {
                self.update(machine, *provider, forget).await
            }
            Operation::Reach => self.reach().await,
            Operation::AuthorizeKeys(keys) => self.authorize_keys(keys).await,
            Operation::FinishInstall => self.finish_install().await,
            Operation::MarkUsed => self.mark_used().await,
            Operation::Mark => self.mark().await,
            Operation::Unmark => self.unmark().await,
            Operation::AuthorizeEngine => self.authorize_engine().await,
            Operation::RevokeEngine => self.revoke_engine().await,
            Operation::Start => self.start().await,
            Operation::Stop => self.stop().await,
            Operation::Migrate(host) => self.migrate(host).await,
            Operation::Delete => self.delete().await,
            Operation::DeleteAbandoned(instance) => self.delete_abandoned(*instance).await,
            Operation::Unit { unit, hash } => self.machine_unit(unit, hash.as_deref()).await,
            Operation::ClusterUnit { unit, hash } => self.cluster_unit(unit, hash).await,
            Operation::Reset(units) => self.reset(units).await,
            Operation::Backup(units) => self.back_up(units).await,
            Operation::SetBack(then) => self.set_back(then).await,
            Operation::Record(milestone) => self.pass(*milestone).await,
            Operation::FetchCredentials(units) => self.fetch_credentials(units).await,
            Operation::Gate(gate) => self.gate(*gate).await,
            Operation::AwaitHealthy => self.await_healthy().await,
            Operation::AwaitRemoved => self.await_removed().await,
            Operation::AwaitApi => self.await_api().await,
            Operation::Disrupt { drain, reboot } => self.disrupt(*drain, *reboot).await,
            Operation::SyncNode(metadata) => self.sync_node(metadata).await,
            Operation::AwaitReady => self.await_ready().await,
            Operation::DeleteNode => self.delete_nodes(&[self.subject().to_owned()]).await,
            Operation::DeleteNodes(names) => self.delete_nodes(names).await,
            Operation::ApplyAddon { addon, hash } => Box::pin(self.apply_addon(addon, hash)).await,
            Operation::PruneAddon(name) => self.prune_addon(name).await,
            Operation::RemoveAddon(name) => Box::pin(self.remove_addon(name)).await,
            Operation::HandOverAddon(name) => self.hand_over_addon(name).await,
            Operation::ForgetCluster => context.journal.forget_cluster().await,
        }
    }

    /// Text from machines, plugins and APIs, without secrets or control characters.
    fn safe(&self, text: &str) -> String {
        printable(&self.run.context.addons.hidden.mask(&self.run.vault.redact(text))).into_owned()
    }

    pub fn waiting(&self, wait: Wait) {
        let wait = Wait {
            awaited: self.safe(&wait.awaited),
            last_seen: wait.last_seen.map(|text| self.safe(&text)),
            likely_cause: wait.likely_cause.map(|text| self.safe(&text)),
            ..wait
        };
        let Wait { awaited, seconds, deadline_seconds, last_seen, likely_cause } = &wait;
        let mut message = format!("waiting for {awaited} ({seconds} s of {deadline_seconds} s)");
        message.extend(last_seen.iter().map(|seen| format!("; last seen: {seen}")));
        message.extend(likely_cause.iter().map(|cause| format!("; if this lasts: {cause}")));
        self.emit(EventKind::Progress { message, wait: Some(wait) });
    }

    fn emit(&self, kind: EventKind) {
        self.run.context.watcher.event(Event {
            at_ms: u64::try_from(self.run.began.elapsed().as_millis()).unwrap_or(u64::MAX),
            action: self.id,
            subject: self.subject().to_owned(),
            title: self.safe(self.title.as_deref().unwrap_or("record progress")),
            kind,
        });
    }
}

impl Report for Task<'_> {
    fn progress(&self, message: &str) {
        self.emit(EventKind::Progress { message: self.safe(message), wait: None });
    }

    fn warn(&self, message: &str) {
        self.emit(EventKind::Warning { message: self.safe(message) });
    }
}

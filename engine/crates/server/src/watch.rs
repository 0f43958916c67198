//! Checks each cluster on a schedule, and backs it up. It changes none.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use poolwright_model::event::{Event, Watcher};
use poolwright_model::intent::{Goal, Intent, Options};
use poolwright_model::{Failure, Result};
use poolwright_runner::{Approval, Operator, Planned, Runner, Trouble};
use poolwright_view::words::describe;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use crate::api::{Finding, FindingKind, Health, KeptBackup};
use crate::backups::ClusterBackups;
use crate::people::Actor;
use crate::records::Figures;
use crate::share::Log;
use crate::tenant::Tenant;
use crate::{Server, webhook};

const TICK: Duration = Duration::from_secs(1);
const MOST_AT_ONCE: usize = 4;
/// Of each kind.
const MOST_FINDINGS: usize = 100;
const REQUESTER: &str = "server";

/// Returns once the server is told to stop and no check is under way.
pub async fn watch(server: Arc<Server>) {
    let Some(interval) = server.config.watch_every else { return };
    let (places, tasks) = (Arc::new(Semaphore::new(MOST_AT_ONCE)), TaskTracker::new());
    while !server.stop.is_cancelled() {
        while let Ok(place) = places.clone().try_acquire_owned() {
            let claimed = server.records.claim_check(interval).await;
            let claimed = claimed.inspect_err(|error| tracing::error!("{}", error.1));
            let Ok(Some((tenant, cluster))) = claimed else { break };
            let (server, runtime) = (server.clone(), Handle::current());
            tasks.spawn_blocking(move || {
                if let Err(failure) = runtime.block_on(check(&server, &tenant, &cluster)) {
                    tracing::error!("checking {tenant}/{cluster}: {failure}");
                }
                drop(place);
            });
        }
        server.stop.run_until_cancelled(tokio::time::sleep(TICK)).await;
    }
    tasks.close();
    tasks.wait().await;
}

struct Check<'a> {
    server: &'a Server,
    runner: Runner,
    tenant: Tenant,
    cluster: &'a str,
}

async fn check(server: &Arc<Server>, name: &str, cluster: &str) -> Result<()> {
    let tenant = server.records.tenant(name).await?;
    let mut runner = server.planner(name, &tenant, Log::default()).await?;
    REQUESTER.clone_into(&mut runner.caller.name);
    let Some(before) = runner.find(cluster).await? else { return Ok(()) };
    let (check, is_up) = (Check { server, runner, tenant, cluster }, before.cluster.can_be_asked());
    let Some(mut health) = server.stop.run_until_cancelled(check.look(is_up)).await else {
        return Ok(server.records.check_soon((name, cluster)).await?);
    };
    // A run came in between, and has asked for another check.
    if check.runner.find(cluster).await?.map(|now| now.serial) != Some(before.serial) {
        return Ok(());
    }
    if is_up && let Err(failure) = check.back_up_if_due().await {
        health.findings.push(check.finding(FindingKind::Backup, "no backup was taken", failure));
    }
    let mut told = server.records.told((name, cluster)).await?;
    if let Some(hook) = &check.tenant.watch.webhook {
        match webhook::tell(hook, &check.runner, cluster, &health, &told).await {
            Ok(now) => told = now,
            Err(failure) => {
                let finding =
                    check.finding(FindingKind::Webhook, "the webhook was not told", failure);
                health.findings.push(finding);
            }
        }
    }
    let figures = Figures {
        checked: health.checked,
        findings: health.findings.iter().map(|finding| finding.kind).collect(),
        expires: health.status.as_ref().and_then(|it| Some(it.earliest_expiry.as_ref()?.at)),
        backed_up: check.backups().list().first().map(|backup| backup.taken),
    };
    Ok(server.records.put_health((name, cluster), &health, &figures, &told).await?)
}

impl Check<'_> {
    fn finding(&self, kind: FindingKind, what: &str, failure: Failure) -> Finding {
        let message = format!("{what}: {}", failure.message);
        Finding { kind, subject: self.cluster.to_owned(), message, help: failure.help }
    }

    /// A cluster that is not up has only its VMs looked at.
    async fn look(&self, is_up: bool) -> Health {
        let troubles = if is_up { self.troubles().await } else { Ok(Vec::new()) };
        let mut findings = Vec::new();
        for (what, found) in [
            ("it could not be examined", troubles),
            ("it could not be planned", self.drift(is_up).await),
        ] {
            match found {
                Ok(found) => findings.extend(found.into_iter().take(MOST_FINDINGS)),
                Err(failure) => findings.push(self.finding(FindingKind::Check, what, failure)),
            }
        }
        let status = self.runner.status(self.cluster).await.ok();
        Health { checked: Timestamp::now(), status, findings }
    }

    async fn troubles(&self) -> Result<Vec<Finding>> {
        let finding = |Trouble { subject, problem, mend, advice, .. }| {
            let help = mend.map(|command| format!("run `{command}`")).or(advice);
            Finding { kind: FindingKind::Health, subject, message: problem, help }
        };
        Ok(self
            .runner
            .doctor(self.cluster, None)
            .await?
            .troubles
            .into_iter()
            .map(finding)
            .collect())
    }

    async fn drift(&self, is_up: bool) -> Result<Vec<Finding>> {
        let source = self.server.last_source(&self.runner, self.cluster).await?;
        let options = Options { skip_bootstrap: !is_up, ..Options::default() };
        let intent = Intent { goal: Goal::Converge, options };
        let order = self.runner.order(intent, Some(self.cluster), source).await?;
        self.server.provide_artefacts(&self.runner.tenant, &order).await?;
        let changes = self.runner.propose(&order).await?.plan.summary.changes;
        let findings = changes.into_iter().map(|change| {
            let differences = change.differences.iter().map(|it| format!("; {}", describe(it)));
            let (verb, differences) = (change.action.name(), String::from_iter(differences));
            Finding {
                kind: FindingKind::Drift,
                subject: change.subject.name().to_owned(),
                message: format!("a run would {verb} it: {}{differences}", change.reason),
                help: None,
            }
        });
        Ok(findings.collect())
    }

    fn backups(&self) -> ClusterBackups<'_> {
        self.server.backups(&self.runner.tenant, &self.tenant, self.cluster)
    }

    async fn back_up_if_due(&self) -> Result<()> {
        let interval = SignedDuration::from_hours(self.tenant.watch.backup_hours.into());
        let is_recent =
            |it: &KeptBackup| it.scheduled && Timestamp::now().duration_since(it.taken) < interval;
        let backups = self.backups();
        if interval.is_zero() || backups.list().iter().any(is_recent) {
            return Ok(());
        }
        let order = self.runner.order_backup(self.cluster, backups.next(true)?).await?;
        let outcome = match self.runner.carry_out(&order, &mut Unattended, &self.server.stop).await
        {
            // A run has the cluster, and another check follows it.
            Err(failure) if failure.kind == poolwright_model::FailureKind::Locked => return Ok(()),
            outcome => outcome?,
        };
        outcome.failures.into_iter().next().map_or(Ok(()), Err)?;
        if let Some(written) = order.written() {
            let (actor, detail) = (
                Actor::unnamed(&self.runner.tenant, REQUESTER),
                format!("{} {}", self.cluster, written.taken),
            );
            self.server.records.audit(&actor, "back-up", &detail).await?;
            backups.prune()?;
        }
        Ok(())
    }
}

/// A backup changes nothing, so nobody is asked.
struct Unattended;

impl Watcher for Unattended {
    fn event(&self, _: Event) {}
}

#[async_trait(?Send)]
impl Operator for Unattended {
    async fn approve(&mut self, _: &Planned) -> Result<Approval> {
        Ok(Approval::AtOnce)
    }

    fn begin(&mut self, _: &Planned) -> Result<&dyn Watcher> {
        Ok(self)
    }
}

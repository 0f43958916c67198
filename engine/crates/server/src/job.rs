//! Plans one run, or applies it, by the same path as the command line.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use poolwright_model::attached::Attached;
use poolwright_model::cluster::PluginSource;
use poolwright_model::event::Watcher;
use poolwright_model::grants::allows;
use poolwright_model::intent::{self, Intent};
use poolwright_model::plan::Summary;
use poolwright_model::text::sha256;
use poolwright_model::wit::guarding::PlannedMachine;
use poolwright_model::{Failure, Labels, Result, oci};
use poolwright_runner::{
    Approval, Document, Operator, Order, Outcome, Override, Planned, Runner, SavedPlan, Source,
    refuse_denied,
};
use poolwright_view::{steps, timeline};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::Server;
use crate::api::{self, File, Goal, Program, Review, Submission};
use crate::applied::{Applied, stored_versions};
use crate::backups::ClusterBackups;
use crate::quota::{Meter, Reservation};
use crate::records::{Claim, Details};
use crate::share::Log;
use crate::tenant::Tenant;
use crate::work::{Proposal, Work};

/// A scheduled backup holds its cluster's lock.
const LONGEST_BACKUP: Duration = Duration::from_secs(900);

pub struct Job {
    pub server: Arc<Server>,
    pub claim: Claim,
    pub cancel: CancellationToken,
}

struct Task<'a> {
    job: &'a Job,
    runner: Runner,
    tenant: Tenant,
    meter: Arc<Meter>,
}

impl Job {
    pub async fn run(&self, watcher: &dyn Watcher) -> Result<Outcome> {
        let name = &self.claim.actor.tenant;
        // Read afresh, so that an approved plan is held to the grants of the day it is applied.
        let tenant = self.server.records.tenant(name).await?;
        let (log, work) = (Log::default(), self.claim.work().await?);
        let mut runner = self.server.planner(name, &tenant, log.clone()).await?;
        runner.caller.name = match &work {
            Work::Plan(_) => self.claim.actor.person.to_string(),
            Work::Apply(proposal) => proposal.requester.clone(),
        };
        let task = Task { job: self, runner, tenant, meter: Arc::new(Meter::new()) };
        let submission = match work {
            Work::Plan(submission) => submission,
            Work::Apply(proposal) => return task.apply(*proposal, watcher).await,
        };
        let (proposed, lines) = (task.propose(*submission).await, log.lines().clone());
        if !lines.is_empty() {
            self.claim.save_log(&lines).await?;
        }
        proposed.map(|()| Outcome::default())
    }
}

impl Task<'_> {
    async fn propose(&self, submission: Submission) -> Result<()> {
        let (Job { server, claim, .. }, runner) = (self.job, &self.runner);
        let has_source = submission.goal.source().is_some();
        let backup = match &submission.goal {
            Goal::Restore { backup, .. } => Some(backup.clone()),
            _ => None,
        };
        let order = self.metered(self.order(submission).await?);
        if !allows(&claim.scope, &order.cluster) {
            let message = format!("you are not granted the role `plan` on `{}`", order.cluster);
            return Err(Failure::denied(message));
        }
        server.provide_artefacts(&runner.tenant, &order).await?;
        let planned = runner.propose(&order).await?;
        let saved = SavedPlan::new(&order, &planned)?;
        let diff = match order.loaded.as_ref().filter(|_| has_source) {
            Some(loaded) => {
                let last = server.applied(runner, &order.cluster).await?.unwrap_or_default();
                Some(last.completed().diff(&Applied::of(loaded, runner))?)
            }
            None => None,
        };
        let details = Details { steps: steps::condensed(&planned.plan), diff };
        let review = Review {
            digest: saved.digest.clone(),
            summary: saved.summary.clone(),
            goal: Some(order.intent.goal.clone()),
            destroys: planned.plan.record.destroying,
            options: order.intent.options.clone(),
            actions: planned.plan.shown_actions(),
            needs: timeline::needs(&planned.plan),
        };
        let proposal = Proposal {
            digest: saved.digest.clone(),
            summary: saved.summary.clone(),
            saved: Some(saved),
            begun_with: None,
            requester: runner.caller.name.clone(),
            overriding: None,
            brings_document: has_source && order.intent.goal.builds(),
            backup,
            secrets: self.secrets_of(&order),
        };
        claim.save(&Work::Apply(proposal.into()), Some((&review, &details))).await?;
        refuse_denied(&review.summary)?;
        let (owner, machines) = ((&*runner.tenant, &*order.cluster), self.measured(&planned));
        Ok(server.records.check_quotas(owner, &self.tenant.quotas, &machines).await?)
    }

    async fn order(&self, Submission { goal, options, attached }: Submission) -> Result<Order> {
        let (runner, cluster) = (&self.runner, goal.cluster().map(str::to_owned));
        let source = match (goal.source(), &cluster) {
            (Some(source), _) => Some(self.untrusted(source, attached)?),
            (None, Some(cluster)) if !matches!(goal, Goal::Destroy { .. }) => {
                self.job.server.last_source(runner, cluster).await?
            }
            (None, _) => None,
        };
        let goal = match goal {
            Goal::Document(_) | Goal::Program(_) => intent::Goal::Converge,
            Goal::Replace { machines, outdated, .. } => {
                intent::Goal::Replace { machines, outdated }
            }
            Goal::Reboot { names, all, update_packages, .. } => {
                intent::Goal::Reboot { names, all, update_packages }
            }
            Goal::Evacuate { host, .. } => intent::Goal::Evacuate { host },
            Goal::Renew { .. } => intent::Goal::Renew,
            Goal::Backup { .. } => intent::Goal::Backup,
            Goal::Destroy { .. } => intent::Goal::Destroy,
            Goal::Restore { cluster, backup, .. } => {
                let backup = self.backups(&cluster).open(runner, &cluster, &backup).await?;
                let loaded = match source {
                    Some(source) => runner.load(source).await?,
                    None => {
                        let copy = Applied::recorded(&backup.contents.state.cluster);
                        let loaded = runner.load(self.job.server.source_of(copy, runner)?).await;
                        let help =
                            "the backup's copy will not do; name the cluster file with --source";
                        loaded.map_err(|failure| failure.help(help))?
                    }
                };
                return runner.order_restore(backup, options, Some(loaded)).await;
            }
        };
        let order = runner.order(Intent { goal, options }, cluster.as_deref(), source).await?;
        self.with_backup(order, None).await
    }

    fn untrusted(&self, source: api::Source, attached: Attached) -> Result<Source> {
        let parse = |file: &File| Document::parse(&file.name, &file.text);
        let base = self.job.server.uploads(&self.runner.tenant);
        Ok(match source {
            api::Source::Document(file) => {
                let document = parse(&file)?.with_attached(attached.into());
                Source::Document { document, base, trusted: false }
            }
            api::Source::Program(Program { digest, values, sets }) => Source::Program {
                program: match digest.starts_with(oci::SCHEME) {
                    true => PluginSource::Registry(digest.parse().map_err(Failure::invalid)?),
                    false => PluginSource::Uploaded(digest),
                },
                base,
                values: values.iter().map(parse).collect::<Result<_, _>>()?,
                sets,
            },
        })
    }

    fn backups(&self, cluster: &str) -> ClusterBackups<'_> {
        self.job.server.backups(&self.runner.tenant, &self.tenant, cluster)
    }

    /// With the file that it writes, or the backup that it `restores`.
    async fn with_backup(&self, order: Order, restores: Option<&str>) -> Result<Order> {
        let backups = self.backups(&order.cluster);
        Ok(match restores {
            Some(name) => {
                let backup = backups.open(&self.runner, &order.cluster, name).await?;
                order.restoring(backup)
            }
            None if order.intent.goal == intent::Goal::Backup => {
                order.writing(backups.next(false)?)
            }
            None => order,
        })
    }

    fn secrets_of(&self, order: &Order) -> Labels {
        let loaded = order.loaded.as_ref().filter(|_| order.intent.goal.builds());
        loaded.map(|loaded| stored_versions(loaded, &self.runner)).unwrap_or_default()
    }

    fn metered(&self, mut order: Order) -> Order {
        order.guards.push(self.meter.clone());
        order
    }

    /// What the plan takes of the quotas. No quota stands in the way of a `destroy`.
    fn measured(&self, planned: &Planned) -> Vec<PlannedMachine> {
        if planned.plan.record.destroying { Vec::new() } else { self.meter.take() }
    }

    async fn apply(&self, proposal: Proposal, watcher: &dyn Watcher) -> Result<Outcome> {
        let cluster = &proposal.summary.cluster;
        let goal = proposal.saved.as_ref().map(|saved| &saved.intent.goal);
        let destroys = goal.is_none_or(|goal| *goal == intent::Goal::Destroy);
        if destroys && proposal.begun_with.is_some() && self.release_if_gone(cluster).await? {
            return Ok(Outcome::default());
        }
        let order = match proposal.saved.clone() {
            Some(saved) => self.runner.order_saved(saved, proposal.begun_with.clone()).await?,
            None => self.runner.order(intent::Goal::Destroy.into(), Some(cluster), None).await?,
        };
        let order = &self.metered(self.with_backup(order, proposal.backup.as_deref()).await?);
        if self.secrets_of(order) != proposal.secrets {
            return Err(Failure::stale("the plan is stale: a stored secret has changed since")
                .help("make a new plan"));
        }
        self.job.server.provide_artefacts(&self.runner.tenant, order).await?;
        let after = Reservation::new();
        let mut approved = Approved { task: self, order, proposal, watcher, after };
        self.runner.carry_out(order, &mut approved, &self.job.cancel).await
    }

    /// With no state there is no `destroy` that would give the cluster's room back.
    async fn release_if_gone(&self, cluster: &str) -> Result<bool> {
        let gone = self.runner.find(cluster).await?.is_none();
        if gone {
            let owner = (&*self.runner.tenant, cluster);
            self.job.server.records.settle(owner, &Reservation::new()).await?;
            self.job.server.records.stop_watching(owner).await?;
        }
        Ok(gone)
    }
}

/// A run that its tenant has approved. It holds its room in the quotas while it is applied.
struct Approved<'a> {
    task: &'a Task<'a>,
    order: &'a Order,
    proposal: Proposal,
    watcher: &'a dyn Watcher,
    /// What the cluster holds once the run has succeeded.
    after: Reservation,
}

#[async_trait(?Send)]
impl Operator for Approved<'_> {
    fn label(&self, _: &Order) -> String {
        format!("run {}", self.task.job.claim.id)
    }

    /// A dead server's lock on the cluster may outlast its claim on the run.
    fn lock_wait(&self) -> Duration {
        (self.task.job.server.config.lease * 2).max(LONGEST_BACKUP)
    }

    fn overriding(&self) -> Option<&Override> {
        self.proposal.overriding.as_ref()
    }

    async fn approve(&mut self, planned: &Planned) -> Result<Approval> {
        let (Task { job, runner, tenant, .. }, proposal) = (self.task, &mut self.proposal);
        let unchecked = proposal.saved.is_none() && proposal.begun_with.is_none();
        if unchecked && first_release_digest(planned, &proposal.summary) != proposal.digest {
            return Err(Failure::stale("the plan is stale: the cluster has changed since")
                .help("nothing was changed; make a new plan"));
        }
        proposal.begun_with.get_or_insert_with(|| planned.instances());
        job.claim.save(&Work::Apply(proposal.clone().into()), None).await?;
        let owner = (&*runner.tenant, &*proposal.summary.cluster);
        let records = &job.server.records;
        self.after = records.reserve(owner, &tenant.quotas, &self.task.measured(planned)).await?;
        if let Some(loaded) = self.order.loaded.as_ref().filter(|_| proposal.brings_document) {
            let last = job.server.applied(runner, owner.1).await?.unwrap_or_default();
            records.put_applied(owner, &Applied::of(loaded, runner).after(last)).await?;
        }
        records.check_soon(owner).await?;
        Ok(Approval::AtOnce)
    }

    fn begin(&mut self, _: &Planned) -> Result<&dyn Watcher> {
        Ok(self.watcher)
    }

    async fn end(&mut self, outcome: &Result<Outcome>) -> Result<()> {
        let (task, cluster) = (self.task, &self.proposal.summary.cluster);
        if task.release_if_gone(cluster).await? || *outcome != Ok(Outcome::default()) {
            return Ok(());
        }
        if self.order.written().is_some() {
            task.backups(cluster).prune()?;
        }
        let (records, owner) = (&task.job.server.records, (&*task.runner.tenant, &**cluster));
        // Any other goal applies only a part of its document.
        let converges = self.order.intent.goal == intent::Goal::Converge;
        if let Some(loaded) = self.order.loaded.as_ref().filter(|_| converges) {
            records.put_applied(owner, &Applied::of(loaded, &task.runner)).await?;
        }
        Ok(records.settle(owner, &self.after).await?)
    }
}

/// How the first release summed up a `destroy`, if the plan still deletes what was `approved`.
fn first_release_digest(planned: &Planned, approved: &Summary) -> String {
    let (owner, serial) =
        (&planned.plan.record.owner, planned.state.as_ref().map(|state| state.serial));
    let subjects =
        |summary: &Summary| Vec::from_iter(summary.changes.iter().map(|c| c.subject.clone()));
    let same = subjects(approved) == subjects(&planned.plan.summary);
    let changes = if same { &approved.changes } else { &planned.plan.summary.changes };
    sha256(json!([owner, serial, changes]).to_string())
}

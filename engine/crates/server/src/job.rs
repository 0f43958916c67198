//! Plans one run, or applies it, by the same path as the command line.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use poolwright_model::cluster::PluginSource;
use poolwright_model::event::Watcher;
use poolwright_model::intent::{self, Intent};
use poolwright_model::plan::Summary;
use poolwright_model::text::sha256;
use poolwright_model::wit::guarding::PlannedMachine;
use poolwright_model::{Failure, Result, oci};
use poolwright_runner::{
    Approval, Document, Instances, Operator, Order, Outcome, Override, Planned, Runner, SavedPlan,
    Source, refuse_denied,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::Server;
use crate::api::{self, File, Goal, Program, Review, Submission};
use crate::quota::{Meter, Reservation};
use crate::records::Claim;
use crate::tenant::Quotas;

/// Relative paths must start somewhere, though a tenant is granted none.
const BASE: &str = "/";

/// What is left to do for a run.
#[derive(Serialize, Deserialize)]
pub enum Work {
    Plan(Box<Submission>),
    Apply(Box<Proposal>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Proposal {
    digest: String,
    summary: Summary,
    /// None only for a `destroy` that the first release planned.
    saved: Option<SavedPlan>,
    /// The machines that existed when the first change was about to be made. None before that.
    begun_with: Option<Instances>,
    /// The token that asked for the plan.
    #[serde(default)]
    requester: String,
    #[serde(default)]
    pub overriding: Option<Override>,
}

pub struct Job {
    pub server: Arc<Server>,
    pub claim: Claim,
    pub cancel: CancellationToken,
}

struct Task<'a> {
    job: &'a Job,
    runner: Runner,
    quotas: Quotas,
    meter: Arc<Meter>,
}

impl Job {
    pub async fn run(&self, watcher: &dyn Watcher) -> Result<Outcome> {
        let name = &self.claim.actor.tenant;
        // Read afresh, so that an approved plan is held to the grants of the day it is applied.
        let tenant = self.server.records.tenant(name).await?;
        let (mut runner, work) = (self.server.runner(name, &tenant)?, self.claim.work().await?);
        runner.caller.quota_left = self.server.records.quota_left(name, &tenant.quotas).await?;
        runner.caller.name = match &work {
            Work::Plan(_) => self.claim.actor.id.clone(),
            Work::Apply(proposal) => proposal.requester.clone(),
        };
        let task = Task { job: self, runner, quotas: tenant.quotas, meter: Arc::new(Meter::new()) };
        match work {
            Work::Plan(submission) => task.propose(*submission).await.map(|()| Outcome::default()),
            Work::Apply(proposal) => task.apply(*proposal, watcher).await,
        }
    }
}

impl Task<'_> {
    async fn propose(&self, submission: Submission) -> Result<()> {
        let order = self.metered(self.order(submission).await?);
        let planned = self.runner.propose(&order).await?;
        let saved = SavedPlan::new(&order, &planned)?;
        let (digest, summary) = (saved.digest.clone(), saved.summary.clone());
        let review = Review {
            digest: digest.clone(),
            summary: summary.clone(),
            goal: Some(order.intent.goal.clone()),
            destroys: planned.plan.record.destroying,
            options: order.intent.options,
            actions: planned.plan.shown_actions(),
        };
        let (saved, requester) = (Some(saved), self.runner.caller.name.clone());
        let proposal =
            Proposal { digest, summary, saved, begun_with: None, requester, overriding: None };
        self.job.claim.save(&Work::Apply(proposal.into()), Some(&review)).await?;
        refuse_denied(&review.summary)?;
        let owner = (&*self.runner.tenant, &*review.summary.cluster);
        let machines = self.measured(&planned);
        Ok(self.job.server.records.check_quotas(owner, &self.quotas, &machines).await?)
    }

    async fn order(&self, Submission { goal, options }: Submission) -> Result<Order> {
        let (goal, cluster, source) = match goal {
            Goal::Document(file) => {
                (intent::Goal::Converge, None, Some(api::Source::Document(file)))
            }
            Goal::Program(program) => {
                (intent::Goal::Converge, None, Some(api::Source::Program(program)))
            }
            Goal::Replace { cluster, machines, outdated, source } => {
                (intent::Goal::Replace { machines, outdated }, Some(cluster), source)
            }
            Goal::Reboot { cluster, names, all, update_packages } => {
                (intent::Goal::Reboot { names, all, update_packages }, Some(cluster), None)
            }
            Goal::Evacuate { cluster, host, source } => {
                (intent::Goal::Evacuate { host }, Some(cluster), source)
            }
            Goal::Renew { cluster } => (intent::Goal::Renew, Some(cluster), None),
            Goal::Destroy { cluster, source } => (intent::Goal::Destroy, Some(cluster), source),
        };
        let source = match (source, &cluster) {
            (Some(source), _) => Some(untrusted(source)?),
            (None, Some(cluster)) if goal.needs_source() => Some(self.stored(cluster).await?),
            (None, _) => None,
        };
        self.runner.order(Intent { goal, options }, cluster.as_deref(), source).await
    }

    fn metered(&self, mut order: Order) -> Order {
        order.guards.push(self.meter.clone());
        order
    }

    /// What the plan takes of the quotas. No quota stands in the way of a `destroy`.
    fn measured(&self, planned: &Planned) -> Vec<PlannedMachine> {
        if planned.plan.record.destroying { Vec::new() } else { self.meter.take() }
    }

    /// The last run's document, to be validated again: the grants may have changed since.
    async fn stored(&self, cluster: &str) -> Result<Source> {
        let mut record = self.runner.state(cluster).await?.cluster;
        let mut document = record.document;
        // The plan program that `self` stood for is not run again, and no tag is looked up again.
        for (at, plugin) in record.spec.plugins_mut() {
            match (&plugin.source, document.pointer_mut(&format!("{at}/use"))) {
                (PluginSource::Uploaded(digest), Some(named)) => {
                    *named = json!(format!("sha256:{digest}"))
                }
                (PluginSource::Registry(reference), Some(named)) => *named = json!(reference),
                _ => {}
            }
        }
        if let (Some(keys), Some(_)) = (document.as_object_mut(), &self.runner.site.policy.layout) {
            keys.remove("layout");
        }
        let (name, text) = ("the last run's document".to_owned(), format!("{document:#}"));
        untrusted(api::Source::Document(File { name, text }))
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
        let mut approved = Approved { task: self, proposal, watcher, after: Reservation::new() };
        self.runner.carry_out(&self.metered(order), &mut approved, &self.job.cancel).await
    }

    /// With no state there is no `destroy` that would give the cluster's room back.
    async fn release_if_gone(&self, cluster: &str) -> Result<bool> {
        let gone = self.runner.find(cluster).await?.is_none();
        if gone {
            let owner = (&*self.runner.tenant, cluster);
            self.job.server.records.settle(owner, &Reservation::new()).await?;
        }
        Ok(gone)
    }
}

/// A run that its tenant has approved. It holds its room in the quotas while it is applied.
struct Approved<'a> {
    task: &'a Task<'a>,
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
        self.task.job.server.config.lease * 2
    }

    fn overriding(&self) -> Option<&Override> {
        self.proposal.overriding.as_ref()
    }

    async fn approve(&mut self, planned: &Planned) -> Result<Approval> {
        let (Task { job, runner, quotas, .. }, proposal) = (self.task, &mut self.proposal);
        let unchecked = proposal.saved.is_none() && proposal.begun_with.is_none();
        if unchecked && first_release_digest(planned, &proposal.summary) != proposal.digest {
            return Err(Failure::stale("the plan is stale: the cluster has changed since")
                .help("nothing was changed; make a new plan"));
        }
        proposal.begun_with.get_or_insert_with(|| planned.instances());
        job.claim.save(&Work::Apply(proposal.clone().into()), None).await?;
        let owner = (&*runner.tenant, &*proposal.summary.cluster);
        self.after =
            job.server.records.reserve(owner, quotas, &self.task.measured(planned)).await?;
        Ok(Approval::AtOnce)
    }

    fn begin(&mut self, _: &Planned) -> Result<&dyn Watcher> {
        Ok(self.watcher)
    }

    async fn end(&mut self, outcome: &Result<Outcome>) -> Result<()> {
        let (task, cluster) = (self.task, &self.proposal.summary.cluster);
        if *outcome != Ok(Outcome::default()) {
            return task.release_if_gone(cluster).await.map(drop);
        }
        Ok(task.job.server.records.settle((&task.runner.tenant, cluster), &self.after).await?)
    }
}

fn untrusted(source: api::Source) -> Result<Source> {
    let parse = |file: &File| Document::parse(&file.name, &file.text);
    Ok(match source {
        api::Source::Document(file) => {
            Source::Document { document: parse(&file)?, base: BASE.into(), trusted: false }
        }
        api::Source::Program(Program { digest, values, sets }) => Source::Program {
            program: match digest.starts_with(oci::SCHEME) {
                true => PluginSource::Registry(digest.parse().map_err(Failure::invalid)?),
                false => PluginSource::Uploaded(digest),
            },
            base: BASE.into(),
            values: values.iter().map(parse).collect::<Result<_, _>>()?,
            sets,
        },
    })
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

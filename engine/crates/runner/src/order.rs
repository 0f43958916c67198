//! The one path of every intent: load, lock, plan, approve, plan again, apply.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use poolwright_executor::Outcome;
use poolwright_model::event::Watcher;
use poolwright_model::fleet::UsersLogin;
use poolwright_model::intent::{Goal, Intent, SourceName};
use poolwright_model::plan::{Summary, Verb};
use poolwright_model::plugin::Guard;
use poolwright_model::retry::{Patience, retry};
use poolwright_model::state::Founding;
use poolwright_model::{Failure, Result};
use poolwright_state::Lease;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::backup::BackupPlace;
use crate::overrides::{Override, overridden};
use crate::saved::{Instances, SavedPlan};
use crate::source::{Loaded, Source};
use crate::{Planned, Runner};

/// An intent for one cluster, with everything that it is planned from.
pub struct Order {
    pub cluster: String,
    pub intent: Intent,
    /// None if the goal needs no source and was given none.
    pub loaded: Option<Loaded>,
    /// The caller's own guards, which come after the site's and the document's.
    pub guards: Vec<Arc<dyn Guard>>,
    basis: Basis,
    pub(crate) backup: BackupPlace,
    /// For an adoption.
    pub(crate) login: Option<Arc<UsersLogin>>,
}

/// What a new plan is held to.
enum Basis {
    Nothing,
    /// It must be this plan.
    Saved(Box<SavedPlan>),
    /// It must be what is left of this plan, which was begun when these machines existed.
    CutShort(Box<SavedPlan>, Instances),
}

impl Order {
    pub(crate) fn new(cluster: String, intent: Intent, loaded: Option<Loaded>) -> Self {
        let (basis, backup) = (Basis::Nothing, BackupPlace::State);
        Self { cluster, intent, loaded, guards: Vec::new(), basis, backup, login: None }
    }

    pub(crate) fn with_login(self, login: UsersLogin) -> Self {
        Self { login: Some(Arc::new(login)), ..self }
    }

    /// Notes how the source was named, so that later commands can read it again.
    pub fn name_source(&mut self, name: SourceName) {
        if let Some(loaded) = &mut self.loaded {
            loaded.origin.name = Some(name);
        }
    }
}

/// Whoever an order is carried out for: a person at a terminal, or the server.
#[async_trait(?Send)]
pub trait Operator {
    /// What the cluster's history calls the run.
    fn label(&self, order: &Order) -> String {
        order.intent.goal.command().to_owned()
    }

    /// How long to wait for another run to let go of the cluster.
    fn lock_wait(&self) -> Duration {
        Duration::ZERO
    }

    /// What lets a plan pass the findings that need approval.
    fn overriding(&self) -> Option<&Override> {
        None
    }

    /// Gets every plan, also one that a guard denies.
    fn show(&mut self, _planned: &Planned) {}

    async fn approve(&mut self, planned: &Planned) -> Result<Approval>;

    /// The first change is about to be made.
    fn begin(&mut self, planned: &Planned) -> Result<&dyn Watcher>;

    /// Follows `begin`, while the cluster is still locked.
    async fn end(&mut self, _outcome: &Result<Outcome>) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Approval {
    AtOnce,
    /// Somebody was asked, so any amount of time has passed.
    AfterAsking,
}

impl Runner {
    /// Loads the `source`. With none, the goal is about `cluster` as its last run described it.
    pub async fn order(
        &self,
        mut intent: Intent,
        cluster: Option<&str>,
        source: Option<Source>,
    ) -> Result<Order> {
        let state = match cluster.filter(|_| intent.goal != Goal::Converge) {
            Some(cluster) => Some(self.state(cluster).await?),
            None => None,
        };
        // Founding a cluster is the work of `run`, and a machine has nothing to join before that.
        if state.as_ref().is_some_and(|state| state.cluster.founding != Founding::Initialised) {
            intent.options.skip_bootstrap |= intent.goal.builds();
        }
        let stored = state.filter(|_| intent.goal.needs_source());
        let loaded = match source.or(stored.map(|state| Source::Stored(state.cluster.into()))) {
            Some(source) => Some(self.load(source).await?),
            None => None,
        };
        let cluster = match (cluster, loaded.as_ref().map(|loaded| loaded.cluster.name.as_str())) {
            (Some(named), Some(found)) => check_name(named, found).map(|()| found)?,
            (Some(name), None) | (None, Some(name)) => name,
            (None, None) => {
                return Err(Failure::invalid("neither a cluster nor a source is named"));
            }
        };
        Ok(Order::new(cluster.to_owned(), intent, loaded))
    }

    /// `begun_with` has the machines that existed when an earlier attempt at it began.
    pub async fn order_saved(
        &self,
        saved: SavedPlan,
        begun_with: Option<Instances>,
    ) -> Result<Order> {
        let loaded = match saved.opened_origin(&self.store).await? {
            Some(origin) => Some(self.load(Source::Saved(origin.into())).await?),
            None => None,
        };
        let cluster = loaded.as_ref().map_or(&saved.summary.cluster, |l| &l.cluster.name).clone();
        let intent = saved.intent.clone();
        let basis = match begun_with {
            None => Basis::Saved(saved.into()),
            Some(instances) => Basis::CutShort(saved.into(), instances),
        };
        Ok(Order { basis, ..Order::new(cluster, intent, loaded) })
    }

    /// Plans, and changes nothing.
    pub async fn propose(&self, order: &Order) -> Result<Planned> {
        match &order.basis {
            Basis::Nothing => self.plan_order(order, None, None).await,
            Basis::Saved(saved) => self.plan_again(order, saved).await,
            Basis::CutShort(saved, before) => {
                let planned = self.plan_order(order, None, Some(saved.begun(before))).await?;
                saved.confirm_rest(&planned, before).map(|()| planned)
            }
        }
    }

    /// Takes any order from end to end, and notes in the history how it ended.
    pub async fn carry_out(
        &self,
        order: &Order,
        operator: &mut dyn Operator,
        cancel: &CancellationToken,
    ) -> Result<Outcome> {
        let cancelled = || Outcome { cancelled: true, ..Outcome::default() };
        let (label, deadline) = (operator.label(order), Instant::now() + operator.lock_wait());
        let lock = retry(
            || self.store.lock(&self.tenant, &order.cluster, &label),
            |failure| Patience::Until(deadline).if_transient(failure),
        );
        let Some(lease) = cancel.run_until_cancelled(lock).await.transpose()? else {
            return Ok(cancelled());
        };
        let work = async {
            let approved = cancel.run_until_cancelled(self.approved_plan(order, operator));
            let Some(mut planned) = approved.await.transpose()? else { return Ok(cancelled()) };
            if let Some(record) = overridden(&planned.plan.summary, operator.overriding())? {
                lease.note(&format!(", {record}")).await?;
            }
            self.take_in(&mut planned, &lease).await?;
            let watcher = operator.begin(&planned)?;
            let outcome = self.apply(planned, &*lease, watcher, cancel).await;
            operator.end(&outcome).await.and(outcome)
        };
        let span = tracing::error_span!("run", cluster = order.cluster, number = lease.number);
        let result = work.instrument(span).await;
        let ending = match &result {
            Ok(outcome) if outcome.cancelled => "interrupted".to_owned(),
            Ok(outcome) => ending(outcome.failures.first()),
            Err(failure) => ending(Some(failure)),
        };
        let released = lease.release(&ending).await;
        result.and_then(|outcome| released.map(|()| outcome))
    }

    /// Does `work` that needs no plan under the cluster's lock, and notes how it ended.
    pub async fn locked<T>(
        &self,
        cluster: &str,
        label: &str,
        work: impl AsyncFnOnce(&Lease) -> Result<T>,
    ) -> Result<T> {
        let lease = self.store.lock(&self.tenant, cluster, label).await?;
        let result = work(&lease).await;
        let released = lease.release(&ending(result.as_ref().err())).await;
        result.and_then(|value| released.map(|()| value))
    }

    async fn approved_plan(&self, order: &Order, operator: &mut dyn Operator) -> Result<Planned> {
        let mut planned = self.propose(order).await?;
        operator.show(&planned);
        planned.refuse_unless_applicable()?;
        overridden(&planned.plan.summary, operator.overriding())?;
        if operator.approve(&planned).await? == Approval::AfterAsking {
            // The lock keeps out only those who share this state.
            let approved = SavedPlan::new(order, &planned)?;
            planned = self.plan_again(order, &approved).await.map_err(no_longer_holds)?;
            refuse_denied(&planned.plan.summary)?;
        }
        Ok(planned)
    }

    /// Surveys, looks and plans once more, and refuses if anything would be done otherwise.
    async fn plan_again(&self, order: &Order, saved: &SavedPlan) -> Result<Planned> {
        let planned = self.plan_order(order, Some(saved), None).await?;
        saved.confirm(&planned).map(|()| planned)
    }
}

fn ending(failure: Option<&Failure>) -> String {
    failure.map_or_else(|| "succeeded".to_owned(), |failure| format!("failed: {failure}"))
}

fn no_longer_holds(cause: Failure) -> Failure {
    let detail = [Some(cause.message), cause.detail].into_iter().flatten();
    Failure::stale("the plan no longer holds after the wait for your answer; nothing was changed")
        .detail(Vec::from_iter(detail).join("\n"))
        .help("run the same command again to see what it would do now")
}

pub fn refuse_denied(summary: &Summary) -> Result<()> {
    let mut denials = summary.findings.iter().filter(|finding| finding.deny);
    let Some(first) = denials.next() else { return Ok(()) };
    let detail = match denials.count() {
        0 => first.to_string(),
        more => format!("{first}\nand {more} more"),
    };
    let mut help =
        "change the plan, or the guard's settings in the site file or the cluster file".to_owned();
    if summary.changes.iter().all(|change| change.action == Verb::Delete) {
        help += "; `destroy` uses the last run's cluster file, unless --source names another";
    }
    Err(Failure::denied("a guard denies this plan; nothing was changed").detail(detail).help(help))
}

/// A source names its own cluster, so any other word on it can only agree.
pub fn check_name(named: &str, in_source: &str) -> Result<()> {
    if named == in_source {
        return Ok(());
    }
    Err(Failure::invalid(format!("the cluster is `{named}`, but the source is for `{in_source}`"))
        .help("name the right source, leave out --cluster, or change the source's `name`"))
}

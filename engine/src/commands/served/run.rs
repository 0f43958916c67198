//! Asks a server for a plan, shows it, approves it and follows its run.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use poolwright_model::attached::Attached;
use poolwright_model::event::Watcher;
use poolwright_model::{Failure, FailureKind, Result};
use poolwright_runner::{Outcome, check_name, overridden};
use poolwright_server::api::{Approval, Goal, LogLine, Phase, Review, Run, RunOptions, Submission};
use poolwright_view::steps;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Served;
use crate::cli::{self, Force, Shared};
use crate::commands::apply::{DESTROYED, conclude, confirm, stop_on_signal};
use crate::commands::destination;
use crate::commands::plan::exit_code;
use crate::environment;
use crate::ui::{self, Stream, progress::Progress};

const POLL: Duration = Duration::from_millis(100);

/// The ID in a source `run:ID`, which stands for a run that the server has.
fn run_named(args: &cli::RunArgs) -> Result<Option<&str>> {
    Ok(args.target.source()?.to_str().and_then(|source| source.strip_prefix("run:")))
}

impl Served {
    pub async fn plan(&self, args: &cli::Plan) -> Result<ExitCode> {
        let run = self.propose_source(&args.run).await?;
        let Some(plan) = &run.plan else { return Err(not_waiting(&run)) };
        let is_review = run_named(&args.run)?.is_some();
        let steps = if args.steps { self.client.steps(&run.id).await? } else { Vec::new() };
        if self.shared.json {
            let mut json = json!(plan.summary);
            (json["run"], json["intent"]) = (json!(run.id), json!(plan.intent()));
            if args.steps {
                json["actions"] = json!(steps);
            }
            if !run.failures.is_empty() {
                (json["succeeded"], json["failures"]) = (json!(false), json!(run.failures));
            }
            ui::json(&json)?;
        } else {
            let asked =
                if is_review { self.asked(&run, plan, Stream::Out).await? } else { String::new() };
            ui::out(
                asked + &ui::plan::render(&plan.summary, Stream::Out) + &steps::render(&steps),
            )?;
        }
        if let Some(path) = &args.run.report {
            ui::report::write(path, &plan.summary, None, false)?;
        }
        let summary = &self.approvable(&run)?.summary;
        ui::note(&format!("The server keeps this plan. Apply it with: engine run run:{}", run.id));
        exit_code(args, summary)
    }

    /// A run that is approved already is only followed.
    pub async fn run(&self, args: &cli::RunArgs) -> Result<()> {
        let (run, report) = (self.propose_source(args).await?, args.report.as_deref());
        match run.plan.as_ref().filter(|_| run_named(args).is_ok_and(|id| id.is_some())) {
            Some(plan) if run.approver.is_some() || run.phase.is_busy() => {
                ui::note(&format!("This run has been approved by {}.", ui::list(&run.approver)));
                return self.follow_to_end(&run, plan, report).await;
            }
            Some(plan) if run.phase == Phase::Planned => {
                ui::err(steps::render(&self.client.steps(&run.id).await?) + "\n");
                ui::err(self.asked(&run, plan, Stream::Err).await?);
            }
            _ => {}
        }
        self.apply(&run, &args.force, report).await
    }

    /// What its requester asked for, for somebody who does not have the requester's files.
    async fn asked(&self, run: &Run, plan: &Review, stream: Stream) -> Result<String> {
        let diff = match self.client.diff(&run.id).await.map(|answer| answer.diff) {
            Ok(None) => String::new(),
            Ok(Some(diff)) if diff.is_empty() => "The cluster file is unchanged.\n\n".to_owned(),
            Ok(Some(diff)) => ui::plan::diff(&diff, stream) + "\n",
            Err(failure) if failure.kind == FailureKind::Denied && !failure.transient => {
                "Only the role `apply` is shown the cluster file's changes.\n\n".to_owned()
            }
            Err(failure) => return Err(failure),
        };
        let requester = run.requester.as_ref().map(ToString::to_string);
        Ok(diff + &ui::plan::asked(&plan.intent(), requester.as_deref(), stream))
    }

    pub async fn carry_out(&self, goal: Goal, attached: Attached, force: &Force) -> Result<()> {
        self.apply(&self.propose(goal, attached, force.options(&self.shared)).await?, force, None)
            .await
    }

    async fn apply(&self, run: &Run, force: &Force, report: Option<&Path>) -> Result<()> {
        if let Some(plan) = &run.plan {
            ui::err(ui::plan::render(&plan.summary, Stream::Err));
        }
        let plan = self.approvable(run)?;
        overridden(&plan.summary, environment::overriding(&self.shared)?.as_ref())?;
        confirm(&plan.summary, plan.destroys, &self.shared, force).await?;
        self.approve(run).await?;
        ui::note(&format!(
            "If this command dies, the run goes on. Follow it with: engine run run:{}",
            run.id
        ));
        self.follow_to_end(run, plan, report).await
    }

    pub async fn approve(&self, run: &Run) -> Result<()> {
        let (digest, override_reason) =
            (self.approvable(run)?.digest.clone(), self.shared.override_reason.clone());
        let approval = Approval { digest, allow_removal: true, override_reason };
        self.client.approve(&run.id, &approval).await.map(drop)
    }

    async fn follow_to_end(&self, run: &Run, plan: &Review, report: Option<&Path>) -> Result<()> {
        let cancel = CancellationToken::new();
        let stop = stop_on_signal(cancel.clone())?;
        let (progress, began) = (
            Progress::new(plan.actions.clone(), report.is_some(), self.shared.every_step),
            Instant::now(),
        );
        let ended = self.follow(&run.id, Some(&progress), &cancel).await;
        stop.abort();
        let events = progress.finish();
        let Run { phase, failures, .. } = ended?;
        if let Some(path) = report {
            ui::report::write(path, &plan.summary, Some((&plan.needs, &events)), false)?;
        }
        let outcome = Outcome { failures, cancelled: phase == Phase::Cancelled };
        let shared = Shared { skip_bootstrap: plan.options.skip_bootstrap, ..self.shared.clone() };
        conclude(&plan.summary, plan.destroys.then_some(DESTROYED), outcome, began, &shared)
    }

    /// Waits until no server has work left on the run.
    pub async fn follow(
        &self,
        id: &str,
        progress: Option<&Progress>,
        cancel: &CancellationToken,
    ) -> Result<Run> {
        let (mut seen, mut cancelled) = (0, false);
        loop {
            if cancel.is_cancelled() && !std::mem::replace(&mut cancelled, true) {
                self.client.cancel(id).await?;
            }
            let page = self.client.events(id, seen).await?;
            if page.events.is_empty() && !page.phase.is_busy() {
                return self.client.run(id).await;
            }
            seen += page.events.len();
            if let Some(progress) = progress {
                page.events.into_iter().for_each(|event| progress.event(event));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub async fn propose(
        &self,
        goal: Goal,
        attached: Attached,
        options: RunOptions,
    ) -> Result<Run> {
        self.planned(&self.client.submit(&Submission { goal, options, attached }).await?).await
    }

    async fn planned(&self, run: &Run) -> Result<Run> {
        let run = match run.phase {
            Phase::Queued | Phase::Planning => {
                self.follow(&run.id, None, &CancellationToken::new()).await?
            }
            _ => run.clone(),
        };
        for LogLine { warning, message } in &run.log {
            match warning {
                true => tracing::warn!("{}", ui::inline(message)),
                false => tracing::debug!("{}", ui::inline(message)),
            }
        }
        Ok(run)
    }

    async fn propose_source(&self, args: &cli::RunArgs) -> Result<Run> {
        if let Some(path) = &args.report {
            destination::check(path, "report", ui::report::is_report)?;
        }
        let given = args.options();
        let Some(id) = run_named(args)? else {
            let (source, attached) = self.send(args.target.source()?).await?;
            return self.propose(source.into(), attached, given).await;
        };
        self.refuse_inputs()?;
        let run = self.planned(&self.client.run(id).await?).await?;
        if given != RunOptions::default()
            && run.plan.as_ref().is_some_and(|plan| plan.options != given)
        {
            return Err(Failure::invalid("these flags would change what the plan does")
                .help("leave them out"));
        }
        Ok(run)
    }

    pub fn approvable<'a>(&self, run: &'a Run) -> Result<&'a Review> {
        let plan = run
            .plan
            .as_ref()
            .filter(|_| run.phase == Phase::Planned)
            .ok_or_else(|| not_waiting(run))?;
        let named = self.shared.cluster.as_deref();
        named.map_or(Ok(()), |named| check_name(named, &plan.summary.cluster)).map(|()| plan)
    }
}

pub fn not_waiting(run: &Run) -> Failure {
    let other = || {
        Failure::stale(format!(
            "the run {} is {}, not waiting for approval",
            run.id,
            run.phase.name()
        ))
    };
    run.failures.first().cloned().unwrap_or_else(other)
}

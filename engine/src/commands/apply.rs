//! What every command that changes a cluster does with its plan: show, confirm, apply, tell.

use std::path::Path;
use std::time::Instant;

use async_trait::async_trait;
use poolwright_model::event::Watcher;
use poolwright_model::failure::Doing;
use poolwright_model::intent::Goal;
use poolwright_model::plan::{Plan, Summary};
use poolwright_model::text::count;
use poolwright_model::{Failure, Result};
use poolwright_runner::{Approval, Operator, Order, Outcome, Override, Planned, Runner};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::cli::{Force, Shared};
use crate::environment;
use crate::ui::{self, progress::Progress};

pub const DESTROYED: &str = "is destroyed";
const INTERRUPTED: &str = "the run was interrupted";

/// Has the runner carry out `order` for the person at the terminal.
pub async fn carry_out(
    runner: &Runner,
    order: &Order,
    shared: &Shared,
    force: &Force,
    report: Option<&Path>,
) -> Result<()> {
    let shared = &Shared { skip_bootstrap: order.intent.options.skip_bootstrap, ..shared.clone() };
    let (overriding, cancel) = (environment::overriding(shared)?, CancellationToken::new());
    let stop = stop_on_signal(cancel.clone())?;
    let mut terminal = Terminal { shared, force, report, overriding, applying: None };
    let outcome = runner.carry_out(order, &mut terminal, &cancel).await;
    stop.abort();
    let Some(Applying { plan, progress, began }) = terminal.applying else {
        return verdict(outcome?);
    };
    let events = progress.finish();
    let outcome = outcome?;
    if let Some(path) = report {
        let needs = poolwright_view::timeline::needs(&plan);
        ui::report::write(path, &plan.summary, Some((&needs, &events)), shared.simulate)?;
    }
    let ending = match order.intent.goal {
        Goal::Destroy => Some(DESTROYED),
        Goal::Release => Some("is released, and runs on without the engine"),
        Goal::Adopt if shared.skip_bootstrap => Some("has its marks; no machine was contacted"),
        Goal::Adopt => Some("is adopted"),
        _ => None,
    };
    conclude(&plan.summary, ending, outcome, began, shared)
}

struct Terminal<'a> {
    shared: &'a Shared,
    force: &'a Force,
    report: Option<&'a Path>,
    overriding: Option<Override>,
    applying: Option<Applying>,
}

struct Applying {
    plan: Plan,
    progress: Progress,
    began: Instant,
}

#[async_trait(?Send)]
impl Operator for Terminal<'_> {
    fn overriding(&self) -> Option<&Override> {
        self.overriding.as_ref()
    }

    fn show(&mut self, planned: &Planned) {
        ui::err(ui::plan::render(&planned.plan.summary, ui::Stream::Err));
    }

    async fn approve(&mut self, Planned { plan, .. }: &Planned) -> Result<Approval> {
        confirm(&plan.summary, plan.record.destroying, self.shared, self.force).await
    }

    fn begin(&mut self, Planned { plan, .. }: &Planned) -> Result<&dyn Watcher> {
        let progress =
            Progress::new(plan.shown_actions(), self.report.is_some(), self.shared.every_step);
        let applying = Applying { plan: plan.clone(), progress, began: Instant::now() };
        Ok(&self.applying.insert(applying).progress)
    }
}

pub async fn confirm(
    summary: &Summary,
    destroys: bool,
    shared: &Shared,
    force: &Force,
) -> Result<Approval> {
    let removal = summary.mass_removal.as_ref().filter(|_| !force.allow_removal);
    match removal {
        Some(why) if shared.yes => {
            Err(Failure::unconfirmed(format!("this run needs more than --yes: {why}"))
                .help("if that is meant, add --allow-removal"))
        }
        _ if shared.yes => Ok(Approval::AtOnce),
        _ if destroys || removal.is_some() => {
            ui::confirm_by_name("delete these machines", &summary.cluster).await?;
            Ok(Approval::AfterAsking)
        }
        _ if summary.loss.is_some() => {
            ui::confirm_by_name("set the cluster back", &summary.cluster).await?;
            Ok(Approval::AfterAsking)
        }
        _ if summary.changes.is_empty() => Ok(Approval::AtOnce),
        _ => ui::confirm("apply this plan").await.map(|()| Approval::AfterAsking),
    }
}

/// Says how the run ended, and fails if it did. `ending` is for a goal that has words of its own.
pub fn conclude(
    summary: &Summary,
    ending: Option<&str>,
    outcome: Outcome,
    began: Instant,
    shared: &Shared,
) -> Result<()> {
    if shared.json {
        let mut json = json!(summary);
        json["succeeded"] = json!(outcome == Outcome::default());
        let interrupted = outcome.cancelled.then(|| Failure::interrupted(INTERRUPTED));
        json["failures"] = json!(Vec::from_iter(outcome.failures.iter().chain(&interrupted)));
        ui::json(&json)?;
    }
    verdict(outcome)?;
    let state = match (ending, shared.skip_bootstrap) {
        (Some(ending), _) => ending,
        _ if summary.changes.is_empty() => return Ok(()),
        (None, true) => "has its machines; none was contacted",
        _ if !summary.unhealthy.is_empty() => "is changed, but not all of its nodes are healthy",
        (None, false) => "is ready",
    };
    let kind = if shared.simulate { "simulated cluster" } else { "cluster" };
    let seconds = began.elapsed().as_secs_f64();
    ui::note(&format!("\nThe {kind} `{}` {state} ({seconds:.1} s).", summary.cluster));
    Ok(())
}

pub fn stop_on_signal(cancel: CancellationToken) -> Result<JoinHandle<()>> {
    let mut interrupt = signal(SignalKind::interrupt()).doing("watching for Ctrl-C")?;
    let mut terminate = signal(SignalKind::terminate()).doing("watching for SIGTERM")?;
    Ok(tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        cancel.cancel();
    }))
}

fn verdict(Outcome { failures, cancelled }: Outcome) -> Result<()> {
    const GO_ON: &str = "all progress is stored; run the same command again to go on from here";
    const MOST_SHOWN: usize = 5;
    failures.iter().take(MOST_SHOWN).for_each(ui::failure);
    match (cancelled, failures.len()) {
        (true, _) => Err(Failure::interrupted(INTERRUPTED).help(GO_ON)),
        (false, 0) => Ok(()),
        (false, n) => {
            Err(Failure::new(format!("the run stopped after {}", count(n, "failure"))).help(GO_ON))
        }
    }
}

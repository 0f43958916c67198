//! One run: its plan to review, and its timeline.

use axum::extract::{Path, Query};
use axum::response::Redirect;
use axum::{Extension, Form, Json};
use maud::{Markup, html};
use poolwright_model::event::Event;
use poolwright_model::text::printable;
use poolwright_view::words::{headline, inline, list};
use poolwright_view::{html as parts, intent, timeline};
use serde::Deserialize;
use uuid::Uuid;

use super::layout::{Page, facts, failure, live, page as framed, when, words};
use super::runs::phase;
use super::session::Visitor;
use crate::api::{Approval, Phase, Rejection, Review, Run};
use crate::error::{Answer, Error};
use crate::http::{By, On, runs};
use crate::people::Role;
use crate::records::{Details, may_approve};

/// A timeline has no room for more.
const MOST_EVENTS: usize = 50_000;

#[derive(Deserialize)]
pub struct Part {
    /// Only what changes is wanted.
    live: Option<String>,
}

pub async fn page(
    server: On,
    caller: By,
    visitor: Extension<Visitor>,
    Path(id): Path<Uuid>,
    part: Query<Part>,
) -> Answer<Page> {
    let run = server.records.run(&caller, &id.to_string()).await?;
    let mut events = Vec::new();
    while events.len() < MOST_EVENTS {
        let more = server.records.events(&caller, &run.id, events.len() as u32).await?.events;
        if more.is_empty() {
            break;
        }
        events.extend(more);
    }
    let review = match run.plan.as_ref().filter(|_| part.live.is_none()) {
        Some(plan) => review(&visitor, &run, plan, server.records.details(&run).await?),
        None => html! {},
    };
    // When the stage changes, the whole page is loaded again.
    let (seconds, stage) = match run.phase {
        Phase::Queued | Phase::Planning => (Some(1), "planning"),
        Phase::Planned => (Some(5), "waiting"),
        phase => (phase.is_busy().then_some(1), "decided"),
    };
    let content = html! { (live(seconds, stage, progress(&visitor, &run, &events))) (review) };
    Ok(framed(&visitor, "/runs", &format!("Run {}", run.cluster), content))
}

fn progress(visitor: &Visitor, run: &Run, events: &[Event]) -> Markup {
    let is_applying = matches!(run.phase, Phase::Approved | Phase::Applying);
    let role = if is_applying { Role::Apply } else { Role::Plan };
    let may_cancel = (run.phase.is_busy() || run.phase == Phase::Planned)
        && visitor.caller.has(role, &run.cluster);
    let mut shown =
        vec![("Asked for by", html! { (list(&run.requester)) }), ("When", when(run.created))];
    shown.extend(run.approver.as_ref().map(|approver| ("Approved by", html! { (approver) })));
    if let Some(plan) = &run.plan {
        shown.insert(
            0,
            (
                "Command",
                html! { code { "engine " (inline(&intent::command_line(&plan.intent()))) } },
            ),
        );
    }
    html! {
        div.title {
            h1 {
                @if run.cluster.is_empty() { "Run" } @else { a href={ "/clusters/" (run.cluster) } { (run.cluster) } }
                " " span role="status" { (phase(run.phase)) }
            }
            @if may_cancel { (visitor.form(&format!("/runs/{}/cancel", run.id), html! { button { "Cancel the run" } })) }
        }
        div.card {
            @if let Some(plan) = &run.plan { p.lead { (words(&headline(&plan.summary))) } }
            (facts(shown))
        }
        @for it in &run.failures { (failure(it)) }
        @if !run.log.is_empty() {
            details {
                summary { "What its plugins logged" }
                pre { @for line in &run.log { (printable(&line.message)) "\n" } }
            }
        }
        @if let Some(plan) = run.plan.as_ref().filter(|_| !events.is_empty()) {
            (timeline::render(&plan.needs, events, is_applying))
        }
    }
}

fn review(visitor: &Visitor, run: &Run, plan: &Review, Details { steps, diff }: Details) -> Markup {
    let has = |role| visitor.caller.has(role, &run.cluster);
    let with_steps = steps.iter().filter(|action| !action.steps.is_empty()).count();
    html! {
        @for flag in intent::flags(&plan.options) {
            p.deny { b { code { (inline(&flag.written)) } } " " (flag.meaning) }
        }
        (parts::findings(&plan.summary))
        (parts::changes(&plan.summary))
        @if let Some(diff) = diff {
            h2 { "The cluster file" }
            @if !has(Role::Apply) { p.card.quiet { "It may hold secrets, so it takes the role " code { "apply" } "." } }
            @else if diff.is_empty() { p.card.quiet { "It is unchanged." } }
            @else { (parts::diff(&diff)) }
        }
        @if with_steps > 0 && has(Role::Plan) {
            h2 { "Steps" }
            details { summary { "What runs as root, in " (with_steps) " parts" } div { (parts::steps(&steps)) } }
        }
        (parts::hosts(&plan.summary))
        @if run.phase == Phase::Planned { h2 { "Decision" } div.card.decision { (decision(visitor, run, plan)) } }
    }
}

/// Whether a slip of a finger must not approve it.
fn needs_name(plan: &Review) -> bool {
    plan.destroys || plan.summary.mass_removal.is_some() || plan.summary.loss.is_some()
}

fn decision(visitor: &Visitor, run: &Run, plan: &Review) -> Markup {
    let approve = html! {
        input type="hidden" name="digest" value=(plan.digest);
        @if plan.summary.findings.iter().any(|finding| finding.needs_approval) {
            label { "Why the guard may be overridden" input name="reason" required maxlength="500"; }
        }
        @if needs_name(plan) { label { "Type the cluster's name" input name="cluster" required autocomplete="off"; } }
        button.primary { "Approve and apply" }
    };
    let reject =
        html! { label { "Why not" input name="reason" maxlength="500"; } button { "Reject" } };
    html! {
        @match may_approve(&visitor.caller, run) {
            Ok(_) => (visitor.form(&format!("/runs/{}/approve", run.id), approve)),
            Err(Error(_, why)) => p { b { "You cannot approve this: " } (words(&why.message)) "." },
        }
        @if visitor.caller.has(Role::Apply, &run.cluster) { (visitor.form(&format!("/runs/{}/reject", run.id), reject)) }
    }
}

#[derive(Deserialize)]
pub struct Decision {
    #[serde(default)]
    digest: String,
    reason: Option<String>,
    #[serde(default)]
    cluster: String,
}

fn back(Json(run): Json<Run>) -> Redirect {
    Redirect::to(&format!("/runs/{}", run.id))
}

pub async fn approve(
    server: On,
    caller: By,
    id: Path<Uuid>,
    Form(form): Form<Decision>,
) -> Answer<Redirect> {
    let run = server.records.run(&caller, &id.to_string()).await?;
    if needs_name(may_approve(&caller, &run)?) && form.cluster.trim() != run.cluster {
        return Err(Error::invalid("that is not the cluster's name; nothing was changed"));
    }
    let approval =
        Approval { digest: form.digest, allow_removal: true, override_reason: form.reason };
    runs::approve(server, caller, id, Json(approval)).await.map(back)
}

pub async fn reject(
    server: On,
    caller: By,
    id: Path<Uuid>,
    Form(form): Form<Decision>,
) -> Answer<Redirect> {
    runs::reject(server, caller, id, Json(Rejection { reason: form.reason.unwrap_or_default() }))
        .await
        .map(back)
}

pub async fn cancel(server: On, caller: By, id: Path<Uuid>) -> Answer<Redirect> {
    runs::cancel(server, caller, id).await.map(back)
}

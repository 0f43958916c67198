//! The queue.

use axum::Extension;
use maud::{Markup, html};
use poolwright_view::words::list as commas;

use super::layout::{Page, Tone, chip, live, page, table, when};
use super::session::Visitor;
use crate::api::{Phase, Run};
use crate::error::Answer;
use crate::http::{By, On};

pub fn phase(phase: Phase) -> Markup {
    match phase {
        Phase::Queued => chip(Tone::Busy, "Queued"),
        Phase::Planning => chip(Tone::Busy, "Planning"),
        Phase::Planned => chip(Tone::Attention, "Waits for approval"),
        Phase::Approved => chip(Tone::Busy, "Approved"),
        Phase::Applying => chip(Tone::Busy, "Applying"),
        Phase::Succeeded => chip(Tone::Good, "Succeeded"),
        Phase::Failed => chip(Tone::Bad, "Failed"),
        Phase::Cancelled => chip(Tone::Plain, "Cancelled"),
    }
}

/// The first release stored no headline.
fn what(run: &Run) -> &str {
    match (run.headline.as_str(), run.cluster.as_str()) {
        ("", "") => "no plan",
        ("", _) => "a plan",
        (headline, _) => headline,
    }
}

pub fn rows(runs: &[Run]) -> Markup {
    let rows = html! {
        @for run in runs {
            tr {
                td { a href={ "/runs/" (run.id) } { (what(run)) } }
                td { (run.cluster) }
                td { (phase(run.phase)) }
                td { (commas(&run.requester)) }
                td.quiet { (when(run.created)) }
            }
        }
    };
    table(&["Run", "Cluster", "State", "Asked for by", "When"], rows)
}

pub async fn list(server: On, caller: By, visitor: Extension<Visitor>) -> Answer<Page> {
    let mut ended = server.records.runs(&caller).await?;
    let waiting = Vec::from_iter(ended.extract_if(.., |run| run.phase == Phase::Planned));
    let busy = Vec::from_iter(ended.extract_if(.., |run| run.phase.is_busy()));
    let groups = html! {
        @for (title, runs) in [("Waiting for approval", waiting), ("Queued or under way", busy), ("Ended", ended)] {
            h2 { (title) }
            @if runs.is_empty() { p.card.quiet { "None." } } @else { (rows(&runs)) }
        }
    };
    Ok(page(&visitor, "/runs", "Runs", html! { h1 { "Runs" } (live(Some(2), "", groups)) }))
}

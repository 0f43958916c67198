//! A plan, and the run of it, as one HTML page that needs nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use poolwright_model::Result;
use poolwright_model::event::{Event, EventKind};
use poolwright_model::failure::Doing;
use poolwright_model::plan::{Plan, Summary};

use super::plan::{cells, describe, headline, objects, usage};

const TITLE_END: &str = " · Poolwright";

pub fn is_report(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).contains(&format!("{TITLE_END}</title>"))
}

pub fn write(path: &Path, plan: &Plan, events: Option<&[Event]>, simulated: bool) -> Result<()> {
    let summary = &plan.summary;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (summary.cluster) (TITLE_END) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { (summary.cluster) @if simulated { " " small { "simulated" } } }
                p { (headline(summary).replace('`', "")) }
                (findings(summary))
                (hosts(summary))
                @if let Some(events) = events { (timeline(plan, events)) }
                (changes(summary))
            }
        }
    };
    std::fs::write(path, page.into_string()).doing(format!("writing {}", path.display()))
}

fn findings(summary: &Summary) -> Markup {
    html! {
        @for finding in &summary.findings {
            p class=(if finding.deny || finding.needs_approval { "deny" } else { "warn" }) {
                b {
                    @if finding.deny { "Denied by " }
                    @else if finding.needs_approval { "Approval wanted by " }
                    @else { "Warning from " }
                    (finding.guard)
                }
                " " (finding.subject) ": " (finding.message)
                @for detail in super::plan::details(finding) { br; (detail) }
            }
        }
        @for warning in &summary.warnings { p.warn { b { "Warning" } " " (warning) } }
    }
}

fn hosts(summary: &Summary) -> Markup {
    html! {
        h2 { "Placement" }
        div.hosts {
            @for host in &summary.hosts {
                @let (memory, cores) = usage(host);
                section {
                    h3 { (host.host) }
                    @if !host.zone { meter max=(host.memory) value=(host.used_memory) {} }
                    p { (memory) " · " (cores) }
                    ul { @for machine in &host.machines { li { (machine) } } }
                }
            }
        }
    }
}

fn changes(summary: &Summary) -> Markup {
    html! {
        @if !summary.changes.is_empty() {
            h2 { "Changes" }
            table {
                tr { @for title in ["Action", "Subject", "Host", "Addresses", "ID", "Why"] { th { (title) } } }
                @for change in &summary.changes {
                    tr class=(change.action.name()) { @for cell in cells(change) { td { (cell) } } }
                    @for difference in &change.differences {
                        tr.difference { td {} td colspan="5" { (describe(difference)) } }
                    }
                    @let objects = objects(summary, change);
                    @if !objects.is_empty() {
                        tr.difference { td {} td colspan="5" { pre { (objects.join("\n")) } } }
                    }
                }
            }
        }
    }
}

struct Span<'a> {
    first: &'a Event,
    last: &'a Event,
}

fn timeline(plan: &Plan, events: &[Event]) -> Markup {
    let mut spans = BTreeMap::new();
    for event in events {
        spans.entry(event.action.0).or_insert(Span { first: event, last: event }).last = event;
    }
    let critical = critical_path(plan, &spans);
    let total = events.iter().map(|event| event.at_ms).max().unwrap_or_default().max(1) as f64;
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    spans
        .iter()
        .for_each(|(id, span)| rows.entry(&span.first.subject).or_default().push((id, span)));
    let seconds = |span: &Span<'_>| (span.last.at_ms - span.first.at_ms) as f64 / 1000.0;
    let on_path: f64 = critical.iter().filter_map(|id| spans.get(id)).map(seconds).sum();

    html! {
        h2 { "Timeline" }
        p { (format!("{:.1} s in all, {on_path:.1} s of it in the actions of the ", total / 1000.0)) span.key { "critical path" } "." }
        div.timeline {
            @for (subject, spans) in rows {
                div { (subject) }
                div.track {
                    @for (id, span) in spans {
                        @let left = span.first.at_ms as f64 * 100.0 / total;
                        span.critical[critical.contains(id)]
                            .failed[matches!(span.last.kind, EventKind::Failed { .. })]
                            style=(format!("left:{left:.2}%;width:{:.2}%", seconds(span) * 1e5 / total))
                            title=(format!("{}: {:.1} s", span.first.title, seconds(span)))
                        { (span.first.title) }
                    }
                }
            }
        }
    }
}

/// The action that ended last, what it had to wait for longest, and so on back to the start.
fn critical_path(plan: &Plan, spans: &BTreeMap<usize, Span<'_>>) -> BTreeSet<usize> {
    let mut ends: Vec<u64> = Vec::new();
    for (id, action) in plan.actions.iter().enumerate() {
        let waited = action.needs.iter().map(|need| ends[need.0]).max().unwrap_or_default();
        ends.push(spans.get(&id).map_or(waited, |span| span.last.at_ms));
    }
    let last = (0..ends.len()).max_by_key(|id| ends[*id]);
    let before =
        |id: &usize| plan.actions[*id].needs.iter().map(|need| need.0).max_by_key(|id| ends[*id]);
    std::iter::successors(last, before).collect()
}

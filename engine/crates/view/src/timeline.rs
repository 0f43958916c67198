//! A run's actions as bars along its time.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use maud::{Markup, html};
use poolwright_model::event::{Event, EventKind};
use poolwright_model::plan::Plan;

use crate::words::inline;

/// The clock goes back this far only when another server has taken the run over.
const RESTART_MS: u64 = 500;

/// For each action, the earlier ones that it waits for.
pub type Needs = Vec<Vec<usize>>;

pub fn needs(plan: &Plan) -> Needs {
    plan.actions.iter().map(|action| action.needs.iter().map(|need| need.0).collect()).collect()
}

struct Span<'a> {
    begin: u64,
    end: u64,
    last: &'a Event,
}

impl Span<'_> {
    fn is_over(&self) -> bool {
        matches!(self.last.kind, EventKind::Finished | EventKind::Failed { .. })
    }
}

/// In the order in which they began, and whether one attempt made them all.
fn spans(events: &[Event]) -> (Vec<Span<'_>>, bool) {
    let (mut spans, mut positions) = (Vec::new(), HashMap::new());
    let (mut offset, mut latest) = (0, 0);
    for event in events {
        if event.at_ms + offset + RESTART_MS < latest {
            offset = latest;
            positions.clear();
        }
        let at = event.at_ms + offset;
        latest = latest.max(at);
        let position = *positions.entry(event.action).or_insert_with(|| {
            spans.push(Span { begin: at, end: at, last: event });
            spans.len() - 1
        });
        let span = &mut spans[position];
        (span.end, span.last) = (span.end.max(at), event);
    }
    (spans, offset == 0)
}

/// While the run `is_going`, its unfinished actions are listed too.
pub fn render(needs: &Needs, events: &[Event], is_going: bool) -> Markup {
    let (spans, is_one_attempt) = spans(events);
    let critical = match is_one_attempt && !is_going {
        true => critical_path(needs, &spans),
        false => BTreeSet::new(),
    };
    let total = spans.iter().map(|span| span.end).max().unwrap_or_default().max(1);
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    spans.iter().for_each(|span| rows.entry(&span.last.subject).or_default().push(span));
    let is_open = |span: &Span<'_>| is_going && !span.is_over();
    let length = |span: &Span<'_>| (if is_open(span) { total } else { span.end }) - span.begin;
    let is_critical = |span: &Span<'_>| critical.contains(&span.last.action.0);
    let on_path = spans.iter().filter(|span| is_critical(span)).map(length).sum();
    let seconds = |ms: u64| format!("{:.1} s", ms as f64 / 1000.0);
    let percent = |ms: u64| format!("{:.2}%", ms as f64 * 100.0 / total as f64);

    html! {
        h2 { "Timeline" }
        p.quiet {
            (seconds(total)) @if is_going { " so far" } @else { " in all" }
            @if !critical.is_empty() {
                ", " (seconds(on_path)) " of it in the actions of the " span.key { "critical path" }
            }
            "."
        }
        div.timeline {
            @for (subject, spans) in rows {
                div { (inline(subject)) }
                @let titles = Vec::from_iter(spans.iter().map(|span| inline(&span.last.title)));
                svg.track role="img" aria-label=(titles.join(", ")) {
                    @for (span, title) in spans.into_iter().zip(&titles) {
                        svg.critical[is_critical(span)].open[is_open(span)]
                            .failed[matches!(span.last.kind, EventKind::Failed { .. })]
                            x=(percent(span.begin)) width=(percent(length(span).max(total / 300)))
                        {
                            title { (title) ": " (seconds(length(span))) }
                            rect width="100%" height="100%" rx="3" {}
                            @if length(span) * 25 > total { text x="5" y="16" { (title) } }
                        }
                    }
                }
            }
        }
        ul.now {
            @for Span { last, .. } in spans.iter().filter(|span| is_open(span)) {
                li {
                    b { (inline(&last.subject)) } " " (inline(&last.title))
                    @if let EventKind::Progress { message, .. } = &last.kind { ": " (inline(message)) }
                }
            }
        }
        @for event in events {
            @if let EventKind::Warning { message } = &event.kind {
                p.warn { b { (inline(&event.subject)) } " " (inline(message)) }
            }
        }
    }
}

/// The action that ended last, what it had to wait for longest, and so on back to the start.
fn critical_path(needs: &Needs, spans: &[Span<'_>]) -> BTreeSet<usize> {
    let seen: HashMap<_, _> = spans.iter().map(|span| (span.last.action.0, span.end)).collect();
    let mut ends: Vec<u64> = Vec::new();
    for (id, needs) in needs.iter().enumerate() {
        let waited = needs.iter().filter_map(|need| ends.get(*need)).max().copied();
        ends.push(seen.get(&id).copied().or(waited).unwrap_or_default());
    }
    let last = (0..ends.len()).max_by_key(|id| ends[*id]);
    let before =
        |id: &usize| needs[*id].iter().copied().filter(|need| need < id).max_by_key(|id| ends[*id]);
    std::iter::successors(last, before).collect()
}

//! The parts of a plan in HTML. They need [`STYLE`], and have no style or script of their own.

use maud::{Markup, html};
use poolwright_model::plan::Summary;
use poolwright_model::text::printable;

use crate::steps::Outlined;
use crate::words::{cells, describe, details, erased, inline, objects, usage};

pub const STYLE: &str = include_str!("page.css");

/// All that its reader should weigh before anything else.
pub fn findings(summary: &Summary) -> Markup {
    html! {
        @for finding in &summary.findings {
            p class=(if finding.deny || finding.needs_approval { "deny" } else { "warn" }) {
                b {
                    @if finding.deny { "Denied by " }
                    @else if finding.needs_approval { "Approval wanted by " }
                    @else { "Warning from " }
                    (inline(&finding.guard))
                }
                " " (inline(&finding.subject)) ": " (inline(&finding.message))
                @for detail in details(finding) { br; (inline(&detail)) }
            }
        }
        @for why in summary.mass_removal.iter().chain(&summary.loss) {
            p.deny { b { "Take care" } " " (inline(why)) }
        }
        @for disk in &summary.erased_disks {
            p.deny { b { "Erased" } " " (erased(disk).join(": ")) }
        }
        @for warning in &summary.warnings { p.warn { b { "Warning" } " " (inline(warning)) } }
    }
}

pub fn hosts(summary: &Summary) -> Markup {
    html! {
        @if !summary.hosts.is_empty() { h2 { "Placement" } }
        div.hosts {
            @for host in &summary.hosts {
                @let (memory, cores) = usage(host);
                section {
                    h3 { (host.host) }
                    @if !host.zone { meter max=(host.memory) value=(host.used_memory) aria-label="Memory" {} }
                    p { (memory) " · " (cores) }
                    ul { @for machine in &host.machines { li { (machine) } } }
                }
            }
        }
    }
}

pub fn changes(summary: &Summary) -> Markup {
    html! {
        @if !summary.changes.is_empty() {
            h2 { "Changes" }
            table.changes {
                thead { tr { @for title in ["Action", "Subject", "Host", "Addresses", "ID", "Why"] { th { (title) } } } }
                @for change in &summary.changes {
                    tr class=(change.action.name()) {
                        @for cell in cells(change) { td { (inline(&cell)) } }
                    }
                    @let differences = change.differences.iter().map(|it| inline(&describe(it)));
                    @let lines = Vec::from_iter(differences.chain(objects(summary, change)));
                    @if !lines.is_empty() {
                        tr.difference { td {} td colspan="5" { pre { (lines.join("\n")) } } }
                    }
                }
            }
        }
        @if !summary.deferred.is_empty() {
            h2 { "Outdated, until they are replaced" }
            ul {
                @for deferred in &summary.deferred {
                    @let differences = Vec::from_iter(deferred.differences.iter().map(describe));
                    li { (deferred.machine) ": " (inline(&differences.join("; "))) }
                }
            }
        }
    }
}

/// A unified diff.
pub fn diff(diff: &str) -> Markup {
    let class = |line: &str| match line.chars().next() {
        _ if line.starts_with("--- ") || line.starts_with("+++ ") => "file",
        Some('+') => "added",
        Some('-') => "removed",
        Some('@') => "place",
        _ => "",
    };
    html! { pre.diff { @for line in diff.lines() { span class=(class(line)) { (printable(line)) "\n" } } } }
}

pub fn steps(actions: &[Outlined]) -> Markup {
    html! {
        @for action in actions.iter().filter(|action| !action.steps.is_empty()) {
            details {
                summary { b { (action.subject) } " " (inline(&action.title)) }
                @for step in &action.steps { p { (inline(&step.title)) } pre { (printable(&step.does)) } }
            }
        }
    }
}

//! The audit log and the quotas.

use axum::Extension;
use axum::extract::Query;
use maud::{Markup, html};
use poolwright_model::units::Size;
use poolwright_view::words::inline;

use super::layout::{Page, Tone, chip, page, table};
use super::session::Visitor;
use crate::api::Usage;
use crate::error::Answer;
use crate::http::tenant::{self, Position};
use crate::http::{By, On};

pub async fn audit(
    server: On,
    caller: By,
    visitor: Extension<Visitor>,
    position: Query<Position>,
) -> Answer<Page> {
    let entries = tenant::audit(server, caller, position).await?.0;
    let tone = |action: &str| match action {
        "refuse" | "run-failed" | "reject" => Tone::Bad,
        "override" | "issue-kubeconfig" | "read-output" | "read-logs" => Tone::Attention,
        "approve" => Tone::Busy,
        _ => Tone::Plain,
    };
    let rows = html! {
        @for entry in &entries {
            tr {
                td.quiet { (entry.time.strftime("%F %T")) }
                td title=(entry.actor) { (entry.name.as_ref().unwrap_or(&entry.actor)) }
                td { (chip(tone(&entry.action), &entry.action)) }
                td { code { (inline(&entry.detail)) } }
            }
        }
    };
    let content = html! {
        div.title { h1 { "Audit log" } }
        @match entries.last() {
            Some(last) => {
                (table(&["Time (UTC)", "Who", "Did", "What"], rows))
                p { a href={ "/audit?before=" (last.number) } { "Older entries" } }
            },
            None => p.card.quiet { "There are no older entries." },
        }
    };
    Ok(page(&visitor, "/audit", "Audit log", content))
}

fn gauge(name: &str, used: u64, limit: Option<u64>, show: fn(u64) -> String) -> Markup {
    html! {
        section.card {
            h2 { (name) }
            p.figure { (show(used)) " " span.quiet { (limit.map_or("with no limit".into(), |it| format!("of {}", show(it)))) } }
            @if let Some(limit) = limit { meter max=(limit) value=(used) aria-label=(name) {} }
        }
    }
}

pub async fn quotas(server: On, caller: By, visitor: Extension<Visitor>) -> Answer<Page> {
    let Usage { quotas, total, clusters, uploads } = server.records.usage(&caller).await?;
    let (number, size) = (|n: u64| n.to_string(), |bytes| Size(bytes).rounded());
    let rows = html! {
        @for (name, it) in &clusters {
            tr {
                td { a href={ "/clusters/" (name) } { (name) } }
                td { (it.machines) span.unit { " machines" } }
                td { (it.cores) span.unit { " cores" } }
                td { (size(it.memory)) span.unit { " of memory" } }
                td { (size(it.disk)) span.unit { " of disk" } }
            }
        }
    };
    let content = html! {
        div.title { h1 { "Quotas" } }
        div.gauges {
            (gauge("Machines", total.machines, quotas.machines, number))
            (gauge("Cores", total.cores, quotas.cores, number))
            (gauge("Memory", total.memory, quotas.memory.map(|it| it.0), size))
            (gauge("Disk", total.disk, quotas.disk.map(|it| it.0), size))
            (gauge("Uploads", uploads, Some(quotas.uploads.0), size))
        }
        @if !clusters.is_empty() { h2 { "By cluster" } (table(&["Cluster", "Machines", "Cores", "Memory", "Disk"], rows)) }
    };
    Ok(page(&visitor, "/quotas", "Quotas", content))
}

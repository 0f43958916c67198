//! The list of clusters, and each one's page.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use maud::{Markup, html};
use poolwright_model::text::count;
use poolwright_model::units::Size;
use poolwright_model::wit::KUBERNETES;
use poolwright_runner::{MachineState, MachineStatus, Status};
use poolwright_view::words::{inline, list as commas};

use super::layout::{Page, Tone, chip, facts, live, page, table, when, words};
use super::runs;
use super::session::Visitor;
use crate::api::{FindingKind, Health, KeptBackup, Lifetime, Phase};
use crate::error::Answer;
use crate::http::{By, On, clusters};
use crate::people::Role;

const KUBECONFIG_HOURS: u64 = 8;
const MOST_RUNS: usize = 5;

/// A cluster as its last check saw it. No page asks the site, so all of them load while it is down.
struct Cluster {
    status: Status,
    health: Option<Health>,
    backups: Vec<KeptBackup>,
}

impl Cluster {
    async fn read(server: &On, caller: &By, name: &str) -> Answer<Self> {
        let (state, tenant) = (clusters::stored(server, caller, name).await?, &caller.actor.tenant);
        let mut health = server.records.health((tenant, name)).await?;
        let seen = health.as_mut().and_then(|health| health.status.take());
        let backups = server.backups(tenant, &caller.tenant, name).list();
        Ok(Self { status: seen.unwrap_or_else(|| Status::recorded(&state)), health, backups })
    }

    fn condition(&self) -> Markup {
        let Some(health) = &self.health else { return chip(Tone::Plain, "Not checked yet") };
        match health.findings.iter().map(|finding| finding.kind).min() {
            Some(FindingKind::Health) => chip(Tone::Bad, "Unhealthy"),
            Some(FindingKind::Check) => chip(Tone::Bad, "Check failed"),
            Some(FindingKind::Drift) => chip(Tone::Attention, "Drifted"),
            Some(FindingKind::Backup | FindingKind::Webhook) => {
                chip(Tone::Attention, "Needs attention")
            }
            None if !self.status.initialised => chip(Tone::Plain, "Not set up"),
            None => chip(Tone::Good, "Healthy"),
        }
    }

    fn facts(&self) -> Vec<(&'static str, Markup)> {
        let Status { machines, versions, flavour, earliest_expiry, .. } = &self.status;
        let ready = machines.iter().filter(|machine| machine.state == MachineState::Ready).count();
        let or_dash = |time: Option<_>| time.map_or(html! { "–" }, when);
        let expiry = or_dash(earliest_expiry.as_ref().map(|expiry| expiry.at));
        let is_due = earliest_expiry.as_ref().is_some_and(|expiry| expiry.due);
        vec![
            ("Version", html! { (commas(versions.get(KUBERNETES))) " " span.quiet { (flavour) } }),
            (
                "Machines",
                html! { @if self.health.is_some() { (ready) " of " (machines.len()) " ready" } @else { (machines.len()) } },
            ),
            (
                "Certificates expire",
                html! { (expiry) @if is_due { " " (chip(Tone::Attention, "Renew")) } },
            ),
            ("Last backup", or_dash(self.backups.first().map(|backup| backup.taken))),
        ]
    }
}

fn tone(state: MachineState) -> Tone {
    use MachineState::*;
    match state {
        Ready => Tone::Good,
        Creating | Running | Joining | Updating | Leaving => Tone::Busy,
        NotReady | Stopped | Paused | Missing | Broken => Tone::Bad,
        Unknown => Tone::Plain,
    }
}

pub async fn list(server: On, caller: By, visitor: Extension<Visitor>) -> Answer<Page> {
    let mut all = Vec::new();
    for name in clusters::list(server.clone(), caller.clone()).await?.0 {
        all.push((Cluster::read(&server, &caller, &name).await, name));
    }
    let mut waiting = server.records.runs(&caller).await?;
    waiting.retain(|run| run.phase == Phase::Planned || run.phase.is_busy());
    let cards = html! {
        @if all.is_empty() {
            p.card.quiet { "There is no cluster yet. " code { "engine run cluster.yaml" } " builds one." }
        }
        div.clusters {
            @for (cluster, name) in &all {
                article.card {
                    div.title {
                        h2 { a href={ "/clusters/" (name) } { (name) } }
                        (cluster.as_ref().map_or(chip(Tone::Bad, "Unreadable"), Cluster::condition))
                    }
                    @if let Ok(cluster) = cluster {
                        div.dots aria-hidden="true" { @for it in &cluster.status.machines { (chip(tone(it.state), "")) } }
                        (facts(cluster.facts()))
                    }
                }
            }
        }
        @if !waiting.is_empty() { h2 { "Open runs" } (runs::rows(&waiting)) }
    };
    Ok(page(
        &visitor,
        "/",
        "Clusters",
        html! { div.title { h1 { "Clusters" } } (live(Some(5), "", cards)) },
    ))
}

pub async fn one(
    server: On,
    caller: By,
    visitor: Extension<Visitor>,
    Path(name): Path<String>,
) -> Answer<Page> {
    let cluster = Cluster::read(&server, &caller, &name).await?;
    let mut recent = server.records.runs(&caller).await?;
    recent.retain(|run| run.cluster == name);
    recent.truncate(MOST_RUNS);
    let mut shown = cluster.facts();
    shown.push(("Endpoint", html! { (inline(&cluster.status.endpoint)) }));
    shown.extend(cluster.health.as_ref().map(|health| ("Checked", when(health.checked))));
    let findings = cluster.health.as_ref().map_or(&[][..], |health| &health.findings);
    let download = html! { button.primary title={ "It lasts " (KUBECONFIG_HOURS) " hours" } { "Download a kubeconfig" } };
    let content = html! {
        div.title {
            h1 { (name) " " (cluster.condition()) }
            @if caller.has(Role::Apply, &name) { (visitor.form(&format!("/clusters/{name}/kubeconfig"), download)) }
        }
        div.card { (facts(shown)) }
        @if !findings.is_empty() { h2 { (count(findings.len(), "finding")) } }
        @for finding in findings {
            p class=(if finding.kind <= FindingKind::Check { "deny" } else { "warn" }) {
                b { (inline(&finding.subject)) } " " (words(&finding.message))
                @if let Some(help) = &finding.help { br; (words(help)) }
            }
        }
        (by_host(&cluster.status.machines))
        @if !recent.is_empty() { h2 { "Recent runs" } (runs::rows(&recent)) }
        @if !cluster.backups.is_empty() {
            h2 { "Backups" }
            (table(&["Name", "Size", "Taken"], html! {
                @for it in &cluster.backups {
                    tr { td { code { (it.name) } } td { (Size(it.size).rounded()) } td { (when(it.taken)) } }
                }
            }))
        }
    };
    Ok(page(&visitor, "/", &name, live(Some(5), "", content)))
}

fn by_host(machines: &[MachineStatus]) -> Markup {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    machines.iter().for_each(|it| hosts.entry(&it.view.host).or_default().push(it));
    html! {
        h2 { "Machines by host" }
        div.hosts {
            @for (host, machines) in hosts {
                section {
                    h3 { (host) }
                    ul.machines {
                        @for MachineStatus { view, state, kubelet_version, .. } in machines {
                            li {
                                b { (view.machine) } (chip(tone(*state), &state.to_string()))
                                span.quiet {
                                    (view.role) " · " (commas(&view.addresses))
                                    @if let Some(version) = kubelet_version { " · " (inline(version)) }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

pub async fn kubeconfig(server: On, caller: By, name: Path<String>) -> Answer<Response> {
    let file = format!("attachment; filename=\"{}.kubeconfig\"", name.0);
    let lifetime = Json(Lifetime { seconds: KUBECONFIG_HOURS * 3600 });
    let kubeconfig = clusters::kubeconfig(server, caller, name, lifetime).await?;
    Ok(([(header::CONTENT_DISPOSITION, file)], kubeconfig).into_response())
}

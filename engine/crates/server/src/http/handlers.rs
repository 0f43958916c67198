//! One function for each route.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use poolwright_model::text::sha256;
use poolwright_model::wit::common::Inventory;
use poolwright_model::{FailureKind, oci, state};
use poolwright_runner::{Diagnosis, HostKey, Status, check_ttl, is_dns_label};
use secrecy::ExposeSecret;
use serde::Deserialize;
use uuid::Uuid;

use crate::Server;
use crate::api::{Approval, Component, Events, Goal, Lifetime, Run, Source, Submission, Trust};
use crate::error::{Answer, Error};
use crate::records::Caller;

type On = State<Arc<Server>>;
type By = Extension<Caller>;

pub async fn health(server: On) -> Answer<&'static str> {
    server.records.phases().await?;
    Ok("ok\n")
}

/// In Prometheus's text format. No tenant is named, since anyone may ask.
pub async fn metrics(server: On) -> Answer<String> {
    let mut text = "# TYPE poolwright_runs gauge\n".to_owned();
    for (phase, count) in server.records.phases().await? {
        text += &format!("poolwright_runs{{phase=\"{phase}\"}} {count}\n");
    }
    text += "# TYPE poolwright_responses_total counter\n";
    for (status, count) in server.traffic.responses() {
        text += &format!("poolwright_responses_total{{status=\"{status}\"}} {count}\n");
    }
    Ok(text)
}

pub async fn inventory(server: On, caller: By) -> Answer<Json<Inventory>> {
    let inventory = server.runner(&caller.actor.tenant, &caller.tenant)?.inventory().await;
    inventory.map(Json).map_err(|failure| Error(StatusCode::BAD_GATEWAY, failure))
}

pub async fn components(server: On, caller: By) -> Answer<Json<Vec<Component>>> {
    server.records.components(&caller.actor.tenant).await.map(Json)
}

pub async fn upload(
    server: On,
    caller: By,
    Path(digest): Path<String>,
    bytes: Bytes,
) -> Answer<StatusCode> {
    if sha256(&bytes) != digest {
        return Err(Error::invalid("the digest is not the SHA-256 of the body, in lower-case hex"));
    }
    if !bytes.starts_with(b"\0asm") {
        return Err(Error::invalid("the body is not WebAssembly"));
    }
    server.records.put_component(&caller, &digest, bytes.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn delete_component(
    server: On,
    caller: By,
    Path(digest): Path<String>,
) -> Answer<StatusCode> {
    server.records.delete_component(&caller.actor, known_digest(&digest)?).await?;
    // Or uploading and deleting in turn would grow the cache without end.
    tokio::fs::remove_dir_all(server.compiled(&caller.actor.tenant)).await.ok();
    Ok(StatusCode::NO_CONTENT)
}

pub async fn clusters(server: On, caller: By) -> Answer<Json<Vec<String>>> {
    Ok(Json(server.config.store.clusters(&caller.actor.tenant).await?))
}

pub async fn status(server: On, caller: By, Path(cluster): Path<String>) -> Answer<Json<Status>> {
    stored(&server, &caller, &cluster).await?;
    let status = server.runner(&caller.actor.tenant, &caller.tenant)?.status(&cluster).await;
    status.map(Json).map_err(|failure| Error(StatusCode::BAD_GATEWAY, failure))
}

pub async fn diagnosis(
    server: On,
    caller: By,
    Path(cluster): Path<String>,
) -> Answer<Json<Diagnosis>> {
    stored(&server, &caller, &cluster).await?;
    let runner = server.runner(&caller.actor.tenant, &caller.tenant)?;
    Ok(Json(runner.doctor(&cluster, None).await?))
}

pub async fn diagnosis_of_machine(
    server: On,
    caller: By,
    Path((cluster, machine)): Path<(String, String)>,
) -> Answer<Json<Diagnosis>> {
    stored(&server, &caller, &cluster).await?;
    let runner = server.runner(&caller.actor.tenant, &caller.tenant)?;
    let diagnosis = runner.doctor(&cluster, Some(&machine)).await.map_err(|f| match f.kind {
        FailureKind::NotFound => Error(StatusCode::NOT_FOUND, f),
        _ => f.into(),
    })?;
    server.records.audit(&caller.actor, "read-logs", &format!("{cluster} {machine}")).await?;
    Ok(Json(diagnosis))
}

pub async fn kubeconfig(
    server: On,
    caller: By,
    Path(cluster): Path<String>,
    lifetime: Json<Lifetime>,
) -> Answer<Vec<u8>> {
    stored(&server, &caller, &cluster).await?;
    let ttl = Duration::from_secs(lifetime.seconds);
    check_ttl(ttl).map_err(|failure| Error(StatusCode::UNPROCESSABLE_ENTITY, failure))?;
    let runner = server.runner(&caller.actor.tenant, &caller.tenant)?;
    let kubeconfig = runner.short_lived_kubeconfig(&cluster, ttl).await;
    let kubeconfig = kubeconfig.map_err(|failure| Error(StatusCode::CONFLICT, failure))?;
    let detail = format!("{cluster} {} s", lifetime.seconds);
    server.records.audit(&caller.actor, "issue-kubeconfig", &detail).await?;
    Ok(kubeconfig.expose_secret().to_vec())
}

pub async fn output(
    server: On,
    caller: By,
    Path((cluster, name)): Path<(String, String)>,
) -> Answer<Vec<u8>> {
    let state = stored(&server, &caller, &cluster).await?;
    let output = poolwright_runner::credentials(&server.config.store, &state, &name).await;
    let output = output.map_err(|failure| Error(StatusCode::CONFLICT, failure))?;
    server.records.audit(&caller.actor, "read-output", &format!("{cluster} {name}")).await?;
    Ok(output.expose_secret().to_vec())
}

pub async fn host_key(
    server: On,
    caller: By,
    Path((cluster, machine)): Path<(String, String)>,
) -> Answer<Json<HostKey>> {
    stored(&server, &caller, &cluster).await?;
    let key =
        server.runner(&caller.actor.tenant, &caller.tenant)?.host_key(&cluster, &machine).await;
    key.map(Json).map_err(|failure| Error(StatusCode::CONFLICT, failure))
}

pub async fn trust(
    server: On,
    caller: By,
    Path((cluster, machine)): Path<(String, String)>,
    trust: Json<Trust>,
) -> Answer<Json<HostKey>> {
    stored(&server, &caller, &cluster).await?;
    let conflict = |failure| Error(StatusCode::CONFLICT, failure);
    let runner = server.runner(&caller.actor.tenant, &caller.tenant)?;
    let lease = runner.store.lock(&runner.tenant, &cluster, "trust").await.map_err(conflict)?;
    let key = runner.trust(&cluster, &machine, &trust.fingerprint, &*lease).await;
    lease.release(if key.is_ok() { "succeeded" } else { "failed" }).await?;
    let key = key.map_err(conflict)?;
    let detail = format!("{cluster} {machine} {}", key.offered);
    server.records.audit(&caller.actor, "trust-host-key", &detail).await?;
    Ok(Json(key))
}

pub async fn runs(server: On, caller: By) -> Answer<Json<Vec<Run>>> {
    server.records.runs(&caller.actor.tenant).await.map(Json)
}

pub async fn submit(
    server: On,
    caller: By,
    Json(submission): Json<Submission>,
) -> Answer<Json<Run>> {
    let program = match &submission.goal {
        Goal::Reboot { cluster, .. } | Goal::Renew { cluster } => {
            stored(&server, &caller, cluster).await?;
            None
        }
        Goal::Replace { cluster, source, .. }
        | Goal::Evacuate { cluster, source, .. }
        | Goal::Destroy { cluster, source } => {
            stored(&server, &caller, cluster).await?;
            if let Some(Source::Program(program)) = source { Some(program) } else { None }
        }
        Goal::Program(program) => Some(program),
        Goal::Document(_) => None,
    };
    if let Some(program) = program.filter(|program| !program.digest.starts_with(oci::SCHEME)) {
        known_digest(&program.digest)?;
    }
    let run = server.records.submit(&caller.actor, submission).await?;
    server.wake.notify_one();
    Ok(Json(run))
}

pub async fn run(server: On, caller: By, Path(id): Path<Uuid>) -> Answer<Json<Run>> {
    server.records.run(&caller.actor.tenant, &id.to_string()).await.map(Json)
}

#[derive(Deserialize)]
pub struct Position {
    #[serde(default)]
    after: u32,
}

pub async fn events(
    server: On,
    caller: By,
    Path(id): Path<Uuid>,
    position: Query<Position>,
) -> Answer<Json<Events>> {
    server.records.events(&caller.actor.tenant, &id.to_string(), position.after).await.map(Json)
}

pub async fn approve(
    server: On,
    caller: By,
    Path(id): Path<Uuid>,
    approval: Json<Approval>,
) -> Answer<Json<Run>> {
    let run = server.records.approve(&caller.actor, &id.to_string(), &approval).await?;
    server.wake.notify_one();
    Ok(Json(run))
}

pub async fn cancel(server: On, caller: By, Path(id): Path<Uuid>) -> Answer<Json<Run>> {
    server.records.cancel(&caller, &id.to_string()).await.map(Json)
}

/// A name that nothing can have is not looked up: PostgreSQL refuses some text outright.
async fn stored(server: &Server, caller: &Caller, cluster: &str) -> Answer<state::State> {
    let store = &server.config.store;
    let state =
        if is_dns_label(cluster) { store.load(&caller.actor.tenant, cluster).await? } else { None };
    state.ok_or_else(|| Error::unknown("cluster"))
}

fn known_digest(digest: &str) -> Answer<&str> {
    let is_hex = digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hex.then_some(digest).ok_or_else(|| Error::unknown("component"))
}

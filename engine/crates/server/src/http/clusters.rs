//! The routes about a tenant's clusters.

use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use poolwright_model::{FailureKind, state};
use poolwright_runner::{Diagnosis, HostKey, Status, check_ttl};
use secrecy::ExposeSecret;

use super::{By, On};
use crate::Server;
use crate::api::{Health, KeptBackup, Lifetime, Trust};
use crate::caller::Caller;
use crate::error::{Answer, Error};
use crate::people::Role;

pub async fn list(server: On, caller: By) -> Answer<Json<Vec<String>>> {
    let mut names = server.records.clusters(&caller.actor.tenant).await?;
    names.retain(|cluster| caller.has(Role::View, cluster));
    Ok(Json(names))
}

pub async fn health(
    server: On,
    caller: By,
    Path(cluster): Path<String>,
) -> Answer<Json<Option<Health>>> {
    stored(&server, &caller, &cluster).await?;
    server.records.health((&caller.actor.tenant, &cluster)).await.map(Json)
}

/// Also of a cluster that is gone.
pub async fn backups(
    server: On,
    caller: By,
    Path(cluster): Path<String>,
) -> Answer<Json<Vec<KeptBackup>>> {
    caller.require_cluster(&cluster)?;
    Ok(Json(server.backups(&caller.actor.tenant, &caller.tenant, &cluster).list()))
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

/// Its state, if the caller has the route's role on it.
pub async fn stored(server: &Server, caller: &Caller, cluster: &str) -> Answer<state::State> {
    caller.require_cluster(cluster)?;
    let state = server.config.store.load(&caller.actor.tenant, cluster).await?;
    state.ok_or_else(|| Error::unknown("cluster"))
}

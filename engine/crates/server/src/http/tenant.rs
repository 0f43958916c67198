//! The routes about a tenant as a whole.

use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::{Extension, Json};
use poolwright_model::text::sha256;
use poolwright_model::wit::common::Inventory;
use serde::Deserialize;

use super::{By, On};
use crate::api::{AuditEntry, Component, Me, NewSecret, SecretName, Usage};
use crate::error::{Answer, Error};
use crate::records::Token;

pub async fn me(Extension(caller): By, token: Extension<Token>) -> Json<Me> {
    let (person, tenant) = (caller.actor.person, caller.actor.tenant);
    Json(Me { person, tenant, rights: caller.rights, expires: token.expires })
}

pub async fn log_out(server: On, token: Extension<Token>) -> Answer<StatusCode> {
    server.records.log_out(&token).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn usage(server: On, caller: By) -> Answer<Json<Usage>> {
    server.records.usage(&caller).await.map(Json)
}

#[derive(Deserialize)]
pub struct Position {
    pub before: Option<i64>,
}

pub async fn audit(
    server: On,
    caller: By,
    position: Query<Position>,
) -> Answer<Json<Vec<AuditEntry>>> {
    caller.require_everywhere()?;
    server.records.own_audit_log(&caller, position.before.unwrap_or(i64::MAX)).await.map(Json)
}

pub async fn inventory(server: On, caller: By) -> Answer<Json<Inventory>> {
    let inventory = server.runner(&caller.actor.tenant, &caller.tenant)?.inventory().await;
    inventory.map(Json).map_err(|failure| Error(StatusCode::BAD_GATEWAY, failure))
}

pub async fn components(server: On, caller: By) -> Answer<Json<Vec<Component>>> {
    server.records.components(&caller.actor.tenant).await.map(Json)
}

pub async fn upload_component(
    server: On,
    caller: By,
    digest: Path<String>,
    bytes: Bytes,
) -> Answer<StatusCode> {
    if !bytes.starts_with(b"\0asm") {
        return Err(Error::invalid("the body is not WebAssembly"));
    }
    upload(server, caller, digest, bytes).await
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
    server.records.put_component(&caller, &digest, bytes.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn delete_component(
    server: On,
    caller: By,
    Path(digest): Path<String>,
) -> Answer<StatusCode> {
    caller.require_everywhere()?;
    server.records.delete_component(&caller.actor, known_digest(&digest)?).await?;
    // Or uploading and deleting in turn would grow the cache without end.
    tokio::fs::remove_dir_all(server.compiled(&caller.actor.tenant)).await.ok();
    tokio::fs::remove_file(server.uploads(&caller.actor.tenant).join(digest)).await.ok();
    Ok(StatusCode::NO_CONTENT)
}

pub async fn secrets(server: On, caller: By) -> Answer<Json<Vec<SecretName>>> {
    let mut secrets = server.records.secret_names(&caller.actor.tenant).await?;
    let is_usable = |names: &Vec<String>| names.iter().any(|name| caller.has(caller.needs, name));
    secrets.retain(|secret| secret.clusters.as_ref().is_none_or(is_usable));
    Ok(Json(secrets))
}

pub async fn put_secret(
    server: On,
    caller: By,
    name: Path<String>,
    Json(new): Json<NewSecret>,
) -> Answer<StatusCode> {
    caller.require_everywhere()?;
    server.records.put_secret(&caller.actor, &name, new).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn delete_secret(server: On, caller: By, name: Path<String>) -> Answer<StatusCode> {
    caller.require_everywhere()?;
    server.records.delete_secret(&caller.actor, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// What nothing can have as its digest is not looked up: PostgreSQL refuses some text outright.
pub fn known_digest(digest: &str) -> Answer<&str> {
    let is_hex = digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hex.then_some(digest).ok_or_else(|| Error::unknown("component"))
}

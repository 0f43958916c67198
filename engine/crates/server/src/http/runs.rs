//! The routes about runs.

use axum::Json;
use axum::extract::{Path, Query};
use poolwright_model::oci;
use poolwright_view::steps::Outlined;
use serde::Deserialize;
use uuid::Uuid;

use super::clusters::stored;
use super::tenant::known_digest;
use super::{By, On};
use crate::api::{Approval, Diff, Events, Goal, Rejection, Run, Source, Submission};
use crate::error::Answer;

pub async fn list(server: On, caller: By) -> Answer<Json<Vec<Run>>> {
    server.records.runs(&caller).await.map(Json)
}

pub async fn submit(
    server: On,
    caller: By,
    Json(submission): Json<Submission>,
) -> Answer<Json<Run>> {
    let goal = &submission.goal;
    match goal.cluster() {
        Some(cluster) if matches!(goal, Goal::Restore { .. }) => caller.require_cluster(cluster)?,
        Some(cluster) => drop(stored(&server, &caller, cluster).await?),
        None => {}
    }
    if let Some(Source::Program(program)) = goal.source()
        && !program.digest.starts_with(oci::SCHEME)
    {
        known_digest(&program.digest)?;
    }
    let run = server.records.submit(&caller, submission).await?;
    server.wake.notify_one();
    Ok(Json(run))
}

pub async fn run(server: On, caller: By, Path(id): Path<Uuid>) -> Answer<Json<Run>> {
    server.records.run(&caller, &id.to_string()).await.map(Json)
}

pub async fn steps(server: On, caller: By, Path(id): Path<Uuid>) -> Answer<Json<Vec<Outlined>>> {
    let run = server.records.run(&caller, &id.to_string()).await?;
    Ok(Json(server.records.details(&run).await?.steps))
}

pub async fn diff(server: On, caller: By, Path(id): Path<Uuid>) -> Answer<Json<Diff>> {
    let run = server.records.run(&caller, &id.to_string()).await?;
    Ok(Json(Diff { diff: server.records.details(&run).await?.diff }))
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
    server.records.events(&caller, &id.to_string(), position.after).await.map(Json)
}

pub async fn approve(
    server: On,
    caller: By,
    Path(id): Path<Uuid>,
    approval: Json<Approval>,
) -> Answer<Json<Run>> {
    let run = server.records.approve(&caller, &id.to_string(), &approval).await?;
    server.wake.notify_one();
    Ok(Json(run))
}

pub async fn cancel(server: On, caller: By, Path(id): Path<Uuid>) -> Answer<Json<Run>> {
    server.records.cancel(&caller, &id.to_string()).await.map(Json)
}

pub async fn reject(
    server: On,
    caller: By,
    Path(id): Path<Uuid>,
    it: Json<Rejection>,
) -> Answer<Json<Run>> {
    server.records.reject(&caller, &id.to_string(), &it.reason).await.map(Json)
}

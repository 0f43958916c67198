//! The HTTP API. One table makes both the router and its OpenAPI document, so no route can lack
//! its check of the token.

pub mod clusters;
mod connections;
pub mod gate;
mod metrics;
mod openapi;
pub mod runs;
pub mod tenant;
mod traffic;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodFilter, MethodRouter, get, on};
use axum::{Extension, Json, Router};
use poolwright_runner::{Diagnosis, HostKey, Status};
use poolwright_view::steps::Outlined;
use serde_json::{Map, Value};

pub use self::connections::listen;
use self::openapi::{Body, json};
pub use self::traffic::Traffic;
use crate::api::{
    Approval, AuditEntry, Component, Diff, Events, Health, KeptBackup, Lifetime, Me, NewSecret,
    Rejection, Run, SecretName, Submission, Trust, Usage,
};
use crate::caller::Caller;
use crate::error::{Answer, Error};
use crate::people::Role::{self, Apply, Plan, View};
use crate::{Server, console};

const LARGEST_REQUEST: usize = 16 << 20;

pub type On = State<Arc<Server>>;
pub type By = Extension<Caller>;

struct Route {
    method: Method,
    path: &'static str,
    role: Role,
    summary: &'static str,
    request: Body,
    response: Body,
    handler: MethodRouter<Arc<Server>>,
}

fn route<T: 'static>(
    (method, path): (Method, &'static str),
    role: Role,
    summary: &'static str,
    (request, response): (Body, Body),
    handler: impl Handler<T, Arc<Server>>,
) -> Route {
    let filter = MethodFilter::try_from(method.clone()).expect("the method is a standard one");
    Route { method, path, role, summary, request, response, handler: on(filter, handler) }
}

#[rustfmt::skip]
fn routes() -> Vec<Route> {
    use Body::{Bytes, Empty, Text};
    use Method as M;
    vec![
        route((M::GET, "/v1/me"), View, "Whom the token stands for, and their rights",
            (Empty, json::<Me>()), tenant::me),
        route((M::DELETE, "/v1/me"), View, "End this login", (Empty, Empty), tenant::log_out),
        route((M::GET, "/v1/usage"), View, "The quotas, and what each cluster takes of them",
            (Empty, json::<Usage>()), tenant::usage),
        route((M::GET, "/v1/audit"), View, "A hundred entries of the audit log, newest first",
            (Empty, json::<Vec<AuditEntry>>()), tenant::audit),
        route((M::GET, "/v1/metrics"), View, "Each cluster's findings, for Prometheus",
            (Empty, Text), metrics::of_tenant),
        route((M::GET, "/v1/secrets"), Plan, "List the names of the stored secrets",
            (Empty, json::<Vec<SecretName>>()), tenant::secrets),
        route((M::PUT, "/v1/secrets/{secret}"), Apply, "Store a secret",
            (json::<NewSecret>(), Empty), tenant::put_secret),
        route((M::DELETE, "/v1/secrets/{secret}"), Apply, "Delete a secret",
            (Empty, Empty), tenant::delete_secret),
        route((M::PUT, "/v1/artefacts/{digest}"), Plan,
            "Upload any other file under its SHA-256; it is listed and deleted as a component",
            (Bytes, Empty), tenant::upload),
        route((M::GET, "/v1/inventory"), View, "The granted part of the site",
            (Empty, json::<Map<String, Value>>()), tenant::inventory),
        route((M::GET, "/v1/components"), View, "List the uploaded components",
            (Empty, json::<Vec<Component>>()), tenant::components),
        route((M::PUT, "/v1/components/{digest}"), Plan, "Upload a component under its SHA-256",
            (Bytes, Empty), tenant::upload_component),
        route((M::DELETE, "/v1/components/{digest}"), Apply, "Delete a component that is not in use",
            (Empty, Empty), tenant::delete_component),
        route((M::GET, "/v1/clusters"), View, "List the clusters",
            (Empty, json::<Vec<String>>()), clusters::list),
        route((M::GET, "/v1/clusters/{cluster}"), View, "A cluster's machines",
            (Empty, json::<Status>()), clusters::status),
        route((M::GET, "/v1/clusters/{cluster}/health"), View,
            "What the last scheduled check found, or null",
            (Empty, json::<Option<Health>>()), clusters::health),
        route((M::GET, "/v1/clusters/{cluster}/backups"), View, "List the backups, newest first",
            (Empty, json::<Vec<KeptBackup>>()), clusters::backups),
        route((M::GET, "/v1/clusters/{cluster}/diagnosis"), View, "What is wrong with a cluster",
            (Empty, json::<Diagnosis>()), clusters::diagnosis),
        route((M::GET, "/v1/clusters/{cluster}/diagnosis/{machine}"), Apply,
            "What is wrong with a machine, with its logs",
            (Empty, json::<Diagnosis>()), clusters::diagnosis_of_machine),
        route((M::POST, "/v1/clusters/{cluster}/kubeconfigs"), Apply,
            "Issue a short-lived kubeconfig", (json::<Lifetime>(), Bytes), clusters::kubeconfig),
        route((M::GET, "/v1/clusters/{cluster}/outputs/{output}"), Apply,
            "The kubeconfig, or another output of the flavour", (Empty, Bytes), clusters::output),
        route((M::GET, "/v1/clusters/{cluster}/host-keys/{machine}"), Apply,
            "A machine's recorded and offered SSH host keys", (Empty, json::<HostKey>()), clusters::host_key),
        route((M::PUT, "/v1/clusters/{cluster}/host-keys/{machine}"), Apply,
            "Trust the offered host key", (json::<Trust>(), json::<HostKey>()), clusters::trust),
        route((M::GET, "/v1/runs"), View, "List the runs, newest first",
            (Empty, json::<Vec<Run>>()), runs::list),
        route((M::POST, "/v1/runs"), Plan, "Ask for a plan",
            (json::<Submission>(), json::<Run>()), runs::submit),
        route((M::GET, "/v1/runs/{run}"), View, "A run and its plan",
            (Empty, json::<Run>()), runs::run),
        route((M::GET, "/v1/runs/{run}/steps"), Plan, "What a plan would run on the machines",
            (Empty, json::<Vec<Outlined>>()), runs::steps),
        route((M::GET, "/v1/runs/{run}/diff"), Apply, "How a run's cluster file differs from the last",
            (Empty, json::<Diff>()), runs::diff),
        route((M::POST, "/v1/runs/{run}/reject"), Apply, "Turn a plan down",
            (json::<Rejection>(), json::<Run>()), runs::reject),
        route((M::GET, "/v1/runs/{run}/events"), View, "Follow a run",
            (Empty, json::<Events>()), runs::events),
        route((M::POST, "/v1/runs/{run}/approve"), Apply, "Apply the plan with this digest",
            (json::<Approval>(), json::<Run>()), runs::approve),
        route((M::POST, "/v1/runs/{run}/cancel"), Plan, "Stop a run; an approved one takes `apply`",
            (Empty, json::<Run>()), runs::cancel),
    ]
}

async fn health(server: On) -> Answer<&'static str> {
    server.records.phases().await.map(|_| "ok\n")
}

pub fn router(server: &Arc<Server>) -> Router {
    let (routes, strangers) = (routes(), from_fn_with_state(server.clone(), gate::admit_stranger));
    let open = Router::new()
        .route("/openapi.json", get(Json(openapi::document(&routes))))
        .route("/healthz", get(health))
        .route("/metrics", get(metrics::of_server))
        .fallback(async || Error::unknown("route"))
        .layer(strangers.clone());
    let all = routes.into_iter().fold(open, |router, route| {
        let largest = match route.request {
            Body::Bytes => server.config.site.policy.limits.file.0 as usize,
            _ => LARGEST_REQUEST,
        };
        let gate = from_fn_with_state((server.clone(), route.role), gate::admit_bearer);
        let handler = route.handler.route_layer(DefaultBodyLimit::max(largest));
        router.route(route.path, handler.route_layer(gate))
    });
    let wrong_method =
        async || Error::new(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method");
    all.method_not_allowed_fallback(wrong_method.layer(strangers))
        .merge(console::router(server))
        .with_state(server.clone())
}

//! The HTTP API. One table makes both the router and its OpenAPI document, so no route can lack
//! its check of the token.

mod gate;
mod handlers;
mod openapi;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use axum::http::{Method, StatusCode};
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodFilter, MethodRouter, get, on};
use axum::{Json, Router};
use poolwright_runner::{Diagnosis, HostKey, Status};
use serde_json::{Map, Value};

pub use self::gate::Traffic;
use self::handlers as to;
use self::openapi::{Body, json};
use crate::Server;
use crate::api::{Approval, Component, Events, Lifetime, Run, Submission, Trust};
use crate::error::Error;
use crate::tenant::Role::{self, Apply, Plan, View};

const LARGEST_REQUEST: usize = 4 << 20;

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
    use Body::{Bytes, Empty};
    use Method as M;
    vec![
        route((M::GET, "/v1/inventory"), View, "The granted part of the site",
            (Empty, json::<Map<String, Value>>()), to::inventory),
        route((M::GET, "/v1/components"), View, "List the uploaded components",
            (Empty, json::<Vec<Component>>()), to::components),
        route((M::PUT, "/v1/components/{digest}"), Plan, "Upload a component under its SHA-256",
            (Bytes, Empty), to::upload),
        route((M::DELETE, "/v1/components/{digest}"), Apply, "Delete a component",
            (Empty, Empty), to::delete_component),
        route((M::GET, "/v1/clusters"), View, "List the clusters",
            (Empty, json::<Vec<String>>()), to::clusters),
        route((M::GET, "/v1/clusters/{cluster}"), View, "A cluster's machines",
            (Empty, json::<Status>()), to::status),
        route((M::GET, "/v1/clusters/{cluster}/diagnosis"), View, "What is wrong with a cluster",
            (Empty, json::<Diagnosis>()), to::diagnosis),
        route((M::GET, "/v1/clusters/{cluster}/diagnosis/{machine}"), Apply,
            "What is wrong with a machine, with its logs",
            (Empty, json::<Diagnosis>()), to::diagnosis_of_machine),
        route((M::POST, "/v1/clusters/{cluster}/kubeconfigs"), Apply,
            "Issue a short-lived kubeconfig", (json::<Lifetime>(), Bytes), to::kubeconfig),
        route((M::GET, "/v1/clusters/{cluster}/outputs/{output}"), Apply,
            "The kubeconfig, or another output of the flavour", (Empty, Bytes), to::output),
        route((M::GET, "/v1/clusters/{cluster}/host-keys/{machine}"), Apply,
            "A machine's recorded and offered SSH host keys", (Empty, json::<HostKey>()), to::host_key),
        route((M::PUT, "/v1/clusters/{cluster}/host-keys/{machine}"), Apply,
            "Trust the offered host key", (json::<Trust>(), json::<HostKey>()), to::trust),
        route((M::GET, "/v1/runs"), View, "List the runs, newest first",
            (Empty, json::<Vec<Run>>()), to::runs),
        route((M::POST, "/v1/runs"), Plan, "Ask for a plan",
            (json::<Submission>(), json::<Run>()), to::submit),
        route((M::GET, "/v1/runs/{run}"), View, "A run and its plan",
            (Empty, json::<Run>()), to::run),
        route((M::GET, "/v1/runs/{run}/events"), View, "Follow a run",
            (Empty, json::<Events>()), to::events),
        route((M::POST, "/v1/runs/{run}/approve"), Apply, "Apply the plan with this digest",
            (json::<Approval>(), json::<Run>()), to::approve),
        route((M::POST, "/v1/runs/{run}/cancel"), Plan, "Stop a run; an approved one takes `apply`",
            (Empty, json::<Run>()), to::cancel),
    ]
}

pub fn router(server: &Arc<Server>) -> Router {
    let routes = routes();
    let open = Router::new()
        .route("/openapi.json", get(Json(openapi::document(&routes))))
        .route("/healthz", get(to::health))
        .route("/metrics", get(to::metrics));
    let all = routes.into_iter().fold(open, |router, route| {
        let largest = match route.request {
            Body::Bytes => server.config.site.policy.limits.file.0 as usize,
            _ => LARGEST_REQUEST,
        };
        let gate = from_fn_with_state((server.clone(), route.role), gate::admit);
        let handler = route.handler.route_layer(DefaultBodyLimit::max(largest));
        router.route(route.path, handler.route_layer(gate))
    });
    let wrong_method =
        async || Error::new(StatusCode::METHOD_NOT_ALLOWED, "this route has no such method");
    all.method_not_allowed_fallback(wrong_method)
        .fallback(async || Error::unknown("route"))
        .with_state(server.clone())
}

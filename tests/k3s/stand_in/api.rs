//! As much of the Kubernetes API and of k3s's own as the engine and the steps call.

use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Form, Json, Router};
use serde_json::{Value, json};

use super::rules::{Restore, Start, World};

type Shared = State<Arc<Mutex<World>>>;

pub fn router(world: Arc<Mutex<World>>) -> Router {
    let kinds = json!({ "resources": [
        { "name": "nodes", "kind": "Node", "namespaced": false },
        { "name": "secrets", "kind": "Secret", "namespaced": true },
    ] });
    Router::new()
        .route("/stand-in/start", post(start))
        .route("/stand-in/restore", post(restore))
        .route("/stand-in/commit", post(commit))
        .route("/readyz", get("ok"))
        .route("/db/info", get(members))
        .route("/api/v1", get(Json(kinds)))
        .route("/api/v1/pods", get(Json(json!({ "items": [] }))))
        .route("/api/v1/nodes", post(create_node).get(nodes))
        .route("/api/v1/nodes/{name}", any(node))
        .route("/api/v1/namespaces/kube-system/secrets", post(create_secret))
        .route("/api/v1/namespaces/kube-system/secrets/{name}", any(secret))
        .with_state(world)
}

fn object(found: Option<Value>) -> Response {
    let missing =
        json!({ "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404 });
    found
        .map_or((StatusCode::NOT_FOUND, Json(missing)), |found| (StatusCode::OK, Json(found)))
        .into_response()
}

type Verdict = Result<String, (StatusCode, String)>;

fn judge(world: &Mutex<World>, act: impl FnOnce(&mut World) -> Result<String, String>) -> Verdict {
    let mut world = world.lock().unwrap();
    act(&mut world).map_err(|rule| {
        world.violations.push(rule.clone());
        (StatusCode::FORBIDDEN, rule)
    })
}

async fn start(State(world): Shared, Form(start): Form<Start>) -> Verdict {
    match start.unknown_flag() {
        Some(flag) => Err((StatusCode::BAD_REQUEST, format!("unknown flag: --{flag}"))),
        None => judge(&world, |world| world.start(&start)),
    }
}

async fn restore(State(world): Shared, Form(restore): Form<Restore>) -> Verdict {
    judge(&world, |world| world.restore(&restore))
}

async fn commit(State(world): Shared, stored: String) -> String {
    world.lock().unwrap().commit(stored.parse().ok()).to_string()
}

async fn members(State(world): Shared) -> Json<Value> {
    let world = world.lock().unwrap();
    let members = world.members.iter().map(|(name, address)| {
        let id = u64::from_str_radix(&name[name.len() - 8..], 16).unwrap() + 1;
        json!({ "ID": id, "name": name, "peerURLs": [format!("https://{address}:2380")] })
    });
    Json(json!({ "members": Value::from_iter(members) }))
}

async fn nodes(State(world): Shared) -> Json<Value> {
    Json(json!({ "items": Vec::from_iter(world.lock().unwrap().objects.nodes.values()) }))
}

async fn create_node(State(world): Shared, Json(node): Json<Value>) -> Json<Value> {
    let name = node["metadata"]["name"].as_str().unwrap().to_owned();
    Json(world.lock().unwrap().objects.nodes.entry(name).or_insert(node).clone())
}

async fn node(
    State(world): Shared,
    method: Method,
    Path(name): Path<String>,
    body: String,
) -> Response {
    let mut world = world.lock().unwrap();
    if method == Method::DELETE {
        return object(world.objects.nodes.remove(&name));
    }
    let Some(node) = world.objects.nodes.get_mut(&name) else { return object(None) };
    if method == Method::PATCH {
        merge(node, serde_json::from_str(&body).unwrap());
    }
    let node = node.clone();
    world.remove_annotated_member(&node);
    object(Some(node))
}

async fn create_secret(State(world): Shared, Json(secret): Json<Value>) -> Json<Value> {
    let name = secret["metadata"]["name"].as_str().unwrap();
    Json(world.lock().unwrap().objects.secret(name, secret["data"].clone()).clone())
}

async fn secret(
    State(world): Shared,
    method: Method,
    Path(name): Path<String>,
    body: String,
) -> Response {
    let World { objects, remembered, .. } = &mut *world.lock().unwrap();
    let found = match (method, objects.secrets.get_mut(&name)) {
        (Method::DELETE, _) => objects.secrets.remove(&name),
        (Method::PATCH, Some(secret)) => {
            merge(secret, serde_json::from_str(&body).unwrap());
            Some(secret.clone())
        }
        (_, found) => found.cloned(),
    };
    objects.merge_names(remembered);
    object(found)
}

fn merge(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else { return *target = patch };
    for (key, value) in patch {
        if !value.is_null() {
            merge(&mut target[key], value);
        } else if let Some(map) = target.as_object_mut() {
            map.remove(&key);
        }
    }
}

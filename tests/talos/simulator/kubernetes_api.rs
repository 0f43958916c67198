//! As much of the Kubernetes API as the engine uses on a cluster with no workloads.

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use tonic::body::Body;

use super::Caller;
use super::world::{Event, World};

pub async fn answer(caller: Caller, request: Request<Incoming>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let path: Vec<_> = head.uri.path().split('/').skip(1).collect();
    let mut world = caller.shared.world();
    let serves = |world: &World| world.machines[&caller.address].runtime.runs("kube-apiserver");
    let found = if caller.is_current(&world) && serves(&world) && world.has_quorum() {
        route(&mut world, head.method.as_str(), &path, body).ok_or(404)
    } else {
        Err(503)
    };
    let (code, reply) = found.map_or_else(
        |code| (code, json!({ "kind": "Status", "status": "Failure", "code": code })),
        |object| (200, object),
    );
    Response::builder().status(code).body(Body::new(reply.to_string())).unwrap()
}

fn route(world: &mut World, method: &str, path: &[&str], body: Value) -> Option<Value> {
    let kinds = |name: &str, kind: &str, namespaced: bool| {
        Some(json!({ "resources": [{ "name": name, "kind": kind, "namespaced": namespaced }] }))
    };
    match (method, path) {
        ("GET", ["api", "v1"]) => kinds("nodes", "Node", false),
        ("GET", ["apis", "apps", "v1"]) => kinds("daemonsets", "DaemonSet", true),
        ("GET", ["api", "v1", "pods"]) => Some(json!({ "items": [] })),
        ("GET", ["api", "v1", "nodes"]) => {
            Some(json!({ "items": Vec::from_iter(world.nodes.values()) }))
        }
        ("GET", ["api", "v1", "nodes", name]) => world.nodes.get(*name).cloned(),
        ("PATCH", ["api", "v1", "nodes", name]) => {
            let node = world.nodes.get_mut(*name)?;
            let was_cordoned = node["spec"]["unschedulable"] == true;
            merge(node, body);
            let event = match (was_cordoned, node["spec"]["unschedulable"] == true) {
                (false, true) => Some(Event::Cordoned),
                (true, false) => Some(Event::Uncordoned),
                _ => None,
            };
            world.events.extend(event.map(|event| (name.to_string(), event)));
            Some(node.clone())
        }
        ("DELETE", ["api", "v1", "nodes", name]) => {
            let node = world.nodes.remove(*name)?;
            world.events.push((name.to_string(), Event::NodeDeleted));
            Some(node)
        }
        ("PATCH", ["apis", "apps", "v1", "namespaces", _, "daemonsets", name]) => {
            world.objects.insert(name.to_string(), body.clone());
            Some(body)
        }
        _ => None,
    }
}

/// A JSON merge patch.
fn merge(object: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *object = patch };
    for (key, value) in fields {
        merge(&mut object[&key], value);
    }
    object.as_object_mut().into_iter().for_each(|map| map.retain(|_, value| !value.is_null()));
}

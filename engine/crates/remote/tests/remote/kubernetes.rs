use std::time::Duration;

use poolwright_model::FailureKind;
use poolwright_model::fleet::{Drain, Fleet};
use poolwright_model::object::Object;
use poolwright_model::provider::Report;
use serde_json::{Value, json};

use crate::support::api_server::{Cluster, refusal};
use crate::support::machine::direct;
use crate::support::{secret, text};

struct Silent;

impl Report for Silent {
    fn progress(&self, _: &str) {}
    fn warn(&self, _: &str) {}
}

#[test]
fn a_machines_kubeconfig_yields_its_certificates_and_nothing_else() {
    let mut captured = Cluster::new().kubeconfig();
    captured["clusters"][0]["cluster"]["server"] = json!("https://unwanted.invalid");
    captured["clusters"][0]["cluster"]["proxy-url"] = json!("http://unwanted.invalid");
    captured["users"][1]["user"]["exec"] = json!({ "command": "unwanted" });
    captured["users"][1]["user"]["tokenFile"] = json!("/unwanted");
    let clean = |text: &str| direct().clean_kubeconfig(&secret(text), "no", "[::1]:6443");

    let cleaned = text(&clean(&captured.to_string()).unwrap());
    assert!(!cleaned.contains("unwanted"));
    let parsed: Value = serde_saphyr::from_str(&cleaned).unwrap();
    assert_eq!(parsed["current-context"], "no");
    assert_eq!(parsed["clusters"][0]["cluster"]["server"], "https://[::1]:6443");
    assert_eq!(text(&clean(&cleaned).unwrap()), cleaned);

    captured["users"][1]["user"]["client-key-data"] = Value::Null;
    assert!(clean(&captured.to_string()).unwrap_err().message.contains("client-key-data"));
    assert!(clean("").is_err());
}

#[tokio::test]
async fn the_client_moves_to_a_server_that_is_well_and_stays_there() {
    let cluster = Cluster::new();
    let foreign = Cluster::new().serve(|_| (200, json!({}))).await;
    let unwell = cluster.serve(|_| refusal(503, "etcd is away")).await;
    let well = cluster.serve(|_| refusal(404, "not found")).await;

    let client = cluster.client(&[foreign.clone(), unwell.clone(), well]).await;
    assert_eq!(client.node("a").await.unwrap(), None);
    client.set_schedulable("a", false).await.unwrap();
    assert_eq!(cluster.asked().len(), 3);

    let failure = cluster.client(&[unwell]).await.node("a").await.unwrap_err();
    assert!(failure.transient && failure.message.contains("etcd is away"), "{failure}");
    let failure = cluster.client(&[foreign]).await.node("a").await.unwrap_err();
    assert!(!failure.transient && failure.message.contains("certificate"), "{failure}");
}

#[tokio::test]
async fn a_cordon_is_the_engines_only_with_its_mark() {
    for (cordoned, marked) in [(true, true), (true, false), (false, true)] {
        let annotations = if marked { json!({ "poolwright/cordoned": "true" }) } else { json!({}) };
        let node = json!({ "metadata": { "annotations": annotations }, "spec": { "unschedulable": cordoned } });
        let cluster = Cluster::new();
        let server = cluster.serve(move |_| (200, node.clone())).await;
        let node = cluster.client(&[server]).await.node("a").await.unwrap().unwrap();
        assert_eq!((node.schedulable, node.cordoned_by_engine), (!cordoned, cordoned && marked));
    }
}

#[tokio::test]
async fn one_request_lists_every_node_and_an_answer_that_is_no_list_is_no_empty_cluster() {
    let cluster = Cluster::new();
    let node = |n: u32| {
        let status = if n == 7 { "Unknown" } else { "True" };
        json!({ "metadata": { "name": format!("n{n}") }, "status": {
            "conditions": [{ "type": "Ready", "status": status, "message": "\u{1b}[2J" }],
            "nodeInfo": { "kubeletVersion": "v1.34.3", "osImage": "Talos (v1.12.6)" },
        } })
    };
    let list = json!({ "items": Vec::from_iter((0..1000).map(node)) });
    let server = cluster.serve(move |_| (200, list.clone())).await;
    let nodes = cluster.client(&[server]).await.nodes().await.unwrap();
    assert_eq!((nodes.len(), cluster.asked().len()), (1000, 1));
    assert_eq!((nodes["n6"].ready, nodes["n7"].ready), (true, false));
    assert_eq!(nodes["n6"].version_of("talos"), Some("v1.12.6"));
    assert!(!nodes["n7"].message.contains('\u{1b}'));

    let odd = cluster.serve(|_| (200, json!({}))).await;
    assert!(cluster.client(&[odd]).await.nodes().await.is_err());
}

#[tokio::test]
async fn a_blocked_drain_names_pod_and_budget_and_deletes_only_when_told_to() {
    let cluster = Cluster::new();
    let mut pods = vec![
        json!({ "metadata": { "name": "proxy", "ownerReferences": [{ "kind": "DaemonSet", "controller": true }] } }),
        json!({ "metadata": { "name": "etcd", "annotations": { "kubernetes.io/config.mirror": "x" } } }),
        json!({ "metadata": { "namespace": "shop", "name": "web-0", "uid": "first" } }),
    ];
    let server = cluster.serve(move |request| match request {
        "GET /api/v1/pods" => (200, json!({ "items": pods })),
        "POST /api/v1/namespaces/shop/pods/web-0/eviction" => {
            let (code, mut status) = refusal(429, "Cannot evict pod");
            let message = "The disruption budget web needs 2 healthy pods and has 2 currently";
            status["details"] =
                json!({ "causes": [{ "reason": "DisruptionBudget", "message": message }] });
            (code, status)
        }
        "DELETE /api/v1/namespaces/shop/pods/web-0" => {
            pods[2]["metadata"]["uid"] = json!("its-successor");
            (200, json!({}))
        }
        other => panic!("{other}"),
    });
    let client = cluster.client(&[server.await]).await;

    let polite = Drain { deadline: Duration::ZERO, ignore_budgets: false };
    let failure = client.drain("w1", polite, &Silent).await.unwrap_err();
    assert!(!failure.transient);
    assert!(
        failure.message.contains("pod shop/web-0: The disruption budget web needs"),
        "{failure}"
    );
    assert!(!cluster.asked().concat().contains("DELETE"));

    let forced = Drain { deadline: Duration::from_secs(60), ignore_budgets: true };
    client.drain("w1", forced, &Silent).await.unwrap();
    assert_eq!(cluster.asked().concat().matches("DELETE").count(), 1);
}

fn core_kinds() -> (u16, Value) {
    let kinds = json!([
        { "kind": "Secret", "name": "secrets/status", "namespaced": true },
        { "kind": "Secret", "name": "secrets", "namespaced": true },
        { "kind": "Node", "name": "nodes", "namespaced": false },
    ]);
    (200, json!({ "resources": kinds }))
}

#[tokio::test]
async fn objects_are_applied_in_order_and_where_the_server_keeps_their_kind() {
    let cluster = Cluster::new();
    let server = cluster.serve(|request| match request {
        "GET /api/v1" => core_kinds(),
        _ => (200, json!({})),
    });
    let client = cluster.client(&[server.await]).await;
    let manifest = "
kind: List
items:
- { apiVersion: v1, kind: Secret, metadata: { name: a } }
- { apiVersion: v1, kind: Secret, metadata: { name: b, namespace: own } }
---
{ apiVersion: v1, kind: Node, metadata: { name: c, namespace: stray } }
";
    client.apply(&Object::all_in(manifest.as_bytes(), Some("given")).unwrap(), "m").await.unwrap();
    assert_eq!(
        cluster.asked(),
        [
            "GET /api/v1",
            "PATCH /api/v1/namespaces/given/secrets/a",
            "PATCH /api/v1/namespaces/own/secrets/b",
            "PATCH /api/v1/nodes/c",
        ]
    );
}

#[tokio::test]
async fn a_rejected_secret_is_not_quoted() {
    let cluster = Cluster::new();
    let server = cluster.serve(|request| match request {
        "GET /api/v1" => core_kinds(),
        _ => refusal(422, "Invalid value: \"hunter2\""),
    });
    let client = cluster.client(&[server.await]).await;
    let objects = Object::all_in(b"{ apiVersion: v1, kind: Secret, metadata: { name: a } }", None);
    let failure = client.apply(&objects.unwrap(), "m").await.unwrap_err();
    assert!(failure.message.starts_with("applying Secret default/a"), "{failure}");
    assert!(!format!("{failure:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_401_is_told_from_other_refusals() {
    let cluster = Cluster::new();
    for (code, kind) in [(401, FailureKind::Unauthorized), (403, FailureKind::Cluster)] {
        let server = cluster.serve(move |_| refusal(code, "no")).await;
        assert_eq!(cluster.client(&[server]).await.nodes().await.unwrap_err().kind, kind);
    }
}

#[tokio::test]
async fn a_signing_request_is_approved_and_then_deleted_whether_or_not_it_is_signed() {
    let failed = json!({ "conditions": [{ "type": "Failed", "status": "True", "message": "no" }] });
    let signed = json!({ "certificate": "UEVN" });
    for (status, expected) in [(signed, Some("PEM")), (failed, None)] {
        let cluster = Cluster::new();
        let server = cluster.serve(move |_| (200, json!({ "status": status }))).await;
        let issued =
            cluster.client(&[server]).await.sign("request", Duration::from_secs(600)).await;
        assert_eq!(issued.ok().as_deref(), expected);
        let asked = cluster.asked();
        let methods = Vec::from_iter(asked.iter().filter_map(|line| line.split(' ').next()));
        assert_eq!(methods, ["POST", "PATCH", "GET", "DELETE"]);
        assert!(asked[1].ends_with("/approval"), "{asked:?}");
    }
}

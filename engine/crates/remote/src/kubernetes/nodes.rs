//! Nodes' readiness, labels and taints.

use std::collections::BTreeMap;

use kube::core::Request;
use kube::core::params::{Patch, PatchParams};
use poolwright_model::fleet::NodeStatus;
use poolwright_model::retry::{Patience, retry};
use poolwright_model::state::NodeMetadata;
use poolwright_model::text::printable;
use poolwright_model::wit::bootstrap::Taint;
use poolwright_model::{Failure, FailureKind, Result};
use serde_json::{Map, Value, json};

use super::{Api, Refusal, condition, found, items, text};

const LONGEST_TEXT: usize = 500;

const PRESSURES: [&str; 3] = ["DiskPressure", "MemoryPressure", "PIDPressure"];

const CORDON_MARK: &str = "poolwright/cordoned";

fn nodes() -> Request {
    Request::new("/api/v1/nodes")
}

async fn patch(api: &Api, name: &str, patch: Value) -> Result<Value, Refusal> {
    api.send(nodes().patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
}

pub(super) async fn status(api: &Api, name: &str) -> Result<Option<NodeStatus>> {
    let node =
        api.get(&nodes(), name).await.map_err(|r| r.during(format!("reading node {name}")))?;
    Ok(node.as_ref().map(status_of))
}

pub(super) async fn list(api: &Api) -> Result<BTreeMap<String, NodeStatus>> {
    let doing = "listing the Nodes";
    let list = api.send(nodes().list(&Default::default())).await.map_err(|r| r.during(doing))?;
    // Some other answer must not pass for a cluster without Nodes.
    let listed = list["items"].as_array();
    let listed =
        listed.ok_or_else(|| Failure::cluster(format!("{doing}: the answer is no list")))?;
    let named = |node: &Value| (text(&node["metadata"]["name"]).to_owned(), status_of(node));
    Ok(listed.iter().map(named).collect())
}

fn status_of(node: &Value) -> NodeStatus {
    let (ready, info) = (condition(node, "Ready"), &node["status"]["nodeInfo"]);
    // A kubelet writes these, and they end up in plans.
    let words = |value: &Value| printable(text(value)).chars().take(LONGEST_TEXT).collect();
    let cordoned = node["spec"]["unschedulable"] == true;
    let pressures = PRESSURES.into_iter().filter(|kind| condition(node, kind)["status"] == "True");
    NodeStatus {
        ready: ready["status"] == "True",
        message: words(&ready["message"]),
        pressures: pressures.map(str::to_owned).collect(),
        schedulable: !cordoned,
        cordoned_by_engine: cordoned && node["metadata"]["annotations"][CORDON_MARK].is_string(),
        kubelet_version: words(&info["kubeletVersion"]),
        os_image: words(&info["osImage"]),
        boot_id: words(&info["bootID"]),
    }
}

pub(super) async fn set_schedulable(api: &Api, name: &str, schedulable: bool) -> Result<()> {
    let change = json!({
        "metadata": { "annotations": { CORDON_MARK: (!schedulable).then_some("true") } },
        "spec": { "unschedulable": (!schedulable).then_some(true) },
    });
    let verb = if schedulable { "uncordoning" } else { "cordoning" };
    found(patch(api, name, change).await).map(drop).map_err(|r| r.during(format!("{verb} {name}")))
}

pub(super) async fn claim_provider_id(api: &Api, name: &str, id: &str) -> Result<String> {
    let doing = format!("setting the provider ID of {name}");
    let node = api.get(&nodes(), name).await.map_err(|refusal| refusal.during(&doing))?;
    let node = node.ok_or_else(|| Failure::transient(format!("{name} has not registered")))?;
    let own = text(&node["spec"]["providerID"]);
    if !own.is_empty() {
        return Ok(own.chars().take(LONGEST_TEXT).collect());
    }
    match patch(api, name, json!({ "spec": { "providerID": id } })).await {
        Err(refusal) if refusal.is(422) => Err(Failure::transient("another has just set it")),
        answer => answer.map(|_| id.to_owned()).map_err(|refusal| refusal.during(&doing)),
    }
}

pub(super) async fn update(
    api: &Api,
    name: &str,
    previous: &NodeMetadata,
    wanted: &NodeMetadata,
) -> Result<()> {
    let doing = format!("setting the labels and taints of {name}");
    let attempt = async || {
        let node = api.get(&nodes(), name).await.map_err(|refusal| refusal.during(&doing))?;
        let node = node.ok_or_else(|| Failure::transient(format!("{name} has not registered")))?;
        let Some(change) = change(&node, previous, wanted) else { return Ok(()) };
        match patch(api, name, change).await {
            Err(refusal) if refusal.is(409) => {
                let message = format!("{doing}: others keep changing the node");
                Err(Failure::transient(message).kind(FailureKind::Locked))
            }
            answer => answer.map(drop).map_err(|refusal| refusal.during(&doing)),
        }
    };
    // A new node's kubelet and controllers write to it too.
    let patience = |failure: &Failure| match failure.kind {
        FailureKind::Locked => Patience::Brief,
        _ => Patience::None,
    };
    retry(attempt, patience).await
}

/// A merge patch, if one is needed.
fn change(node: &Value, previous: &NodeMetadata, wanted: &NodeMetadata) -> Option<Value> {
    let labels: Map<String, Value> = (previous.labels.keys().chain(wanted.labels.keys()))
        .map(|key| (key.clone(), json!(wanted.labels.get(key))))
        .filter(|(key, value)| node["metadata"]["labels"][key] != *value)
        .collect();

    let in_place_of = |taint: &Value, ours: &Taint| {
        taint["key"] == ours.key && taint["effect"] == ours.effect.to_string()
    };
    let equal = |taint: &Value, ours: &Taint| {
        in_place_of(taint, ours) && text(&taint["value"]) == ours.value.as_deref().unwrap_or("")
    };
    let before: Vec<Value> = items(&node["spec"]["taints"]).cloned().collect();
    let mut taints = before.clone();
    taints.retain(|taint| {
        wanted.taints.iter().any(|ours| equal(taint, ours))
            || !previous.taints.iter().chain(&wanted.taints).any(|ours| in_place_of(taint, ours))
    });
    for ours in &wanted.taints {
        if !taints.iter().any(|taint| in_place_of(taint, ours)) {
            let effect = ours.effect.to_string();
            taints.push(json!({ "key": ours.key, "value": ours.value, "effect": effect }));
        }
    }

    if taints == before {
        return (!labels.is_empty()).then(|| json!({ "metadata": { "labels": labels } }));
    }
    // A patch replaces the whole list, so it must be the list that was read.
    let version = &node["metadata"]["resourceVersion"];
    Some(json!({
        "metadata": { "labels": labels, "resourceVersion": version },
        "spec": { "taints": taints },
    }))
}

#[cfg(test)]
mod tests {
    use poolwright_model::wit::bootstrap::TaintEffect;

    use super::*;

    fn metadata(labels: &[(&str, &str)], taints: &[(&str, &str)]) -> NodeMetadata {
        let taint = |&(key, value): &(&str, &str)| Taint {
            key: key.into(),
            value: Some(value.into()),
            effect: TaintEffect::NoSchedule,
        };
        NodeMetadata {
            labels: labels.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            taints: taints.iter().map(taint).collect(),
        }
    }

    #[test]
    fn only_our_own_labels_and_taints_change() {
        let taint = |key, value| json!({ "key": key, "value": value, "effect": "NoSchedule" });
        let node = json!({
            "metadata": { "resourceVersion": "7", "labels": { "old": "1", "same": "1", "theirs": "1" } },
            "spec": { "taints": [taint("old", "1"), taint("theirs", "1"), taint("edited", "1")] },
        });
        let previous = metadata(&[("old", "1"), ("same", "1")], &[("old", "1"), ("edited", "1")]);
        let wanted = metadata(&[("new", "2"), ("same", "1")], &[("edited", "2")]);
        assert_eq!(
            change(&node, &previous, &wanted),
            Some(json!({
                "metadata": { "resourceVersion": "7", "labels": { "old": null, "new": "2" } },
                "spec": { "taints": [taint("theirs", "1"), taint("edited", "2")] },
            }))
        );
        assert_eq!(change(&node, &previous, &previous), None);
    }
}

//! Whether a workload has rolled out, and which pod holds it up.

use kube::core::params::ListParams;
use poolwright_model::object::{ObjectId, name_of};
use poolwright_model::{Failure, Result};
use serde_json::Value;

use super::kinds::collection;
use super::{Api, condition, items, text};

pub(super) async fn pending(api: &Api, object: &ObjectId) -> Result<Option<String>> {
    let plural = match (object.api_version.as_str(), object.kind.as_str()) {
        ("apps/v1", "Deployment") => "deployments",
        ("apps/v1", "DaemonSet") => "daemonsets",
        ("apps/v1", "StatefulSet") => "statefulsets",
        ("batch/v1", "Job") => "jobs",
        _ => return Ok(None),
    };
    let name = name_of(object);
    let workload = api.get(&collection(object, plural), &object.name).await;
    let workload = workload.map_err(|refusal| refusal.during(format!("reading {name}")))?;
    let Some(workload) = workload else {
        // A finished Job may delete itself.
        return Ok((object.kind != "Job").then(|| format!("{name}: it does not exist")));
    };
    let failed = condition(&workload, "Failed");
    let reason = match object.kind.as_str() {
        "Job" if failed["status"] == "True" => {
            let (why, cause) = (text(&failed["message"]), cause(api, object, &workload).await);
            return Err(Failure::cluster(format!("{name} failed: {why}{cause}")));
        }
        "Job" if condition(&workload, "Complete")["status"] == "True" => None,
        "Job" => Some("it has not ended".to_owned()),
        kind => lag(kind, &workload),
    };
    let Some(reason) = reason else { return Ok(None) };
    Ok(Some(format!("{name}: {reason}{}", cause(api, object, &workload).await)))
}

/// To follow a sentence. Empty if no pod says more.
async fn cause(api: &Api, object: &ObjectId, workload: &Value) -> String {
    let unmade = condition(workload, "ReplicaFailure");
    if unmade["status"] == "True" {
        return format!("; no pod can be made: {}", text(&unmade["message"]));
    }
    let labels = workload["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    let selector = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value))));
    if selector.is_empty() {
        return String::new();
    }
    let pods = ObjectId { api_version: "v1".into(), kind: "Pod".into(), ..object.clone() };
    let wanted = ListParams::default().labels(&selector.join(",")).limit(500);
    let pods = api.send(collection(&pods, "pods").list(&wanted)).await.unwrap_or_default();
    let troubles = items(&pods["items"]).filter_map(|pod| Some((trouble(pod)?, pod)));
    troubles.min_by_key(|((rank, _), _)| *rank).map_or_else(String::new, |((_, why), pod)| {
        format!("; the pod {} {why}", text(&pod["metadata"]["name"]))
    })
}

/// What is wrong with it. The lower the rank, the more that says.
fn trouble(pod: &Value) -> Option<(u8, String)> {
    let (status, scheduled) = (&pod["status"], condition(pod, "PodScheduled"));
    if scheduled["status"] == "False" {
        return Some((1, format!("cannot be scheduled: {}", text(&scheduled["message"]))));
    }
    let containers =
        items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    let of_container = |container: &Value| {
        let (name, waiting) = (text(&container["name"]), &container["state"]["waiting"]);
        let ended =
            [&container["state"], &container["lastState"]].map(|state| &state["terminated"]);
        let ended = ended.into_iter().find(|end| end["exitCode"].as_i64().is_some_and(|n| n != 0));
        let (reason, message) = (text(&waiting["reason"]), text(&waiting["message"]));
        match (reason, ended) {
            _ if container["ready"] == true => None,
            ("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName", _) => {
                Some((0, format!("cannot pull the image {}: {message}", text(&container["image"]))))
            }
            (_, Some(end)) => {
                let (code, why) = (&end["exitCode"], text(&end["reason"]));
                Some((0, format!("fails: its container {name} ended with status {code} ({why})")))
            }
            ("ContainerCreating" | "PodInitializing", _) => {
                Some((3, format!("is still being set up on {}", text(&pod["spec"]["nodeName"]))))
            }
            ("", _) if container["state"]["terminated"].is_object() => None,
            ("", _) => Some((2, format!("runs, but its container {name} is not ready"))),
            _ => Some((0, format!("cannot start its container {name}: {reason}: {message}"))),
        }
    };
    containers.filter_map(of_container).min_by_key(|(rank, _)| *rank)
}

fn lag(kind: &str, workload: &Value) -> Option<String> {
    let number = |pointer: &str| workload.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
    if number("/status/observedGeneration") < number("/metadata/generation") {
        return Some("its controller has not seen the change".to_owned());
    }
    let [wanted, all, updated, available] = if kind == "DaemonSet" {
        let all = "/status/desiredNumberScheduled";
        [all, all, "/status/updatedNumberScheduled", "/status/numberAvailable"]
    } else {
        [
            "/spec/replicas",
            "/status/replicas",
            "/status/updatedReplicas",
            "/status/availableReplicas",
        ]
    }
    .map(number);
    let on_delete = workload["spec"]["updateStrategy"]["type"] == "OnDelete";
    let held_back = number("/spec/updateStrategy/rollingUpdate/partition");
    let to_update = if on_delete { 0 } else { wanted.saturating_sub(held_back) };
    if updated < to_update {
        Some(format!("{updated} of {to_update} pods are up to date"))
    } else if all > wanted {
        Some(format!("{} of its old pods remain", all - wanted))
    } else {
        (available < wanted).then(|| format!("{available} of {wanted} pods are available"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_says_what_holds_it_up() {
        let said =
            |container: Value| trouble(&json!({ "status": { "containerStatuses": [container] } }));
        let waiting = |reason| json!({ "waiting": { "reason": reason, "message": "no" } });
        let pulling = json!({ "name": "a", "image": "x:1", "state": waiting("ErrImagePull") });
        assert_eq!(said(pulling).unwrap().1, "cannot pull the image x:1: no");
        let last = json!({ "terminated": { "exitCode": 137, "reason": "OOMKilled" } });
        let crashing =
            json!({ "name": "a", "state": waiting("CrashLoopBackOff"), "lastState": last });
        assert_eq!(
            said(crashing).unwrap().1,
            "fails: its container a ended with status 137 (OOMKilled)"
        );
        assert_eq!(said(json!({ "name": "a", "ready": true, "lastState": last })), None);
    }

    #[test]
    fn a_deployment_is_out_when_only_new_pods_are_left_and_available() {
        let lag = |observed, all, updated, available| {
            let status = json!({
                "observedGeneration": observed, "replicas": all,
                "updatedReplicas": updated, "availableReplicas": available,
            });
            let spec = json!({ "replicas": 2 });
            lag(
                "Deployment",
                &json!({ "metadata": { "generation": 2 }, "spec": spec, "status": status }),
            )
        };
        assert_eq!(lag(1, 2, 2, 2).unwrap(), "its controller has not seen the change");
        assert_eq!(lag(2, 3, 1, 2).unwrap(), "1 of 2 pods are up to date");
        assert_eq!(lag(2, 3, 2, 2).unwrap(), "1 of its old pods remain");
        assert_eq!(lag(2, 2, 2, 1).unwrap(), "1 of 2 pods are available");
        assert_eq!(lag(2, 2, 2, 2), None);
    }
}

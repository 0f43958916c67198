//! Empties a node by eviction, so that disruption budgets hold.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::core::Request;
use kube::core::params::{DeleteParams, ListParams, PostParams, Preconditions};
use poolwright_model::fleet::Drain;
use poolwright_model::provider::Report;
use poolwright_model::text::{count, printable};
use poolwright_model::{Failure, Result};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Api, Refusal, items, text};

const PAUSE: Duration = Duration::from_secs(1);
const PARALLEL_EVICTIONS: usize = 8;
/// However short the deadline, one round may finish, so that the failure can name the pods.
const SHORTEST: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Pod {
    namespace: String,
    name: String,
    uid: String,
}

struct Draining<'a> {
    api: &'a Api,
    node: &'a str,
    ignore_budgets: bool,
    /// The pods that were there at the start and still are, each with the reason. A pod that
    /// tolerates the cordon comes back under a new UID, and must not be chased for ever.
    left: Option<BTreeMap<Pod, String>>,
}

pub(super) async fn drain(api: &Api, node: &str, drain: Drain, report: &dyn Report) -> Result<()> {
    let deadline = Instant::now() + drain.deadline;
    let cut_off = Instant::now() + drain.deadline.max(SHORTEST);
    let mut draining = Draining { api, node, ignore_budgets: drain.ignore_budgets, left: None };
    let (mut trouble, mut said) = (None, String::new());
    loop {
        match timeout_at(cut_off, draining.round()).await {
            Ok(Ok(())) => trouble = None,
            Ok(Err(failure)) if failure.transient => trouble = Some(failure),
            Ok(Err(failure)) => return Err(failure),
            Err(_) => {}
        }
        if let Some(left) = &draining.left {
            let Some(first) = left.iter().next().map(describe) else { return Ok(()) };
            let news = format!("waiting for {}; {first}", count(left.len(), "pod"));
            if news != said {
                report.progress(&news);
                said = news;
            }
        }
        if Instant::now() >= deadline {
            return Err(draining.overdue(drain.deadline, trouble));
        }
        sleep(PAUSE).await;
    }
}

impl Draining<'_> {
    async fn round(&mut self) -> Result<()> {
        let present = self.pods().await?;
        let left = self.left.get_or_insert_with(|| {
            present.keys().map(|pod| (pod.clone(), "it has not been evicted".to_owned())).collect()
        });
        left.retain(|pod, _| present.contains_key(pod));
        let staying: Vec<Pod> = left.keys().filter(|pod| !present[pod]).cloned().collect();
        let (api, ignore_budgets) = (self.api, self.ignore_budgets);
        let mut evictions = stream::iter(staying)
            .map(|pod| async move { (evict(api, &pod, ignore_budgets).await, pod) })
            .buffer_unordered(PARALLEL_EVICTIONS);
        while let Some((reason, pod)) = evictions.next().await {
            left.insert(pod, reason?);
        }
        for (_, reason) in left.iter_mut().filter(|(pod, _)| present[pod]) {
            ENDING.clone_into(reason);
        }
        Ok(())
    }

    /// The pods that have to go, and whether each is ending already.
    async fn pods(&self) -> Result<BTreeMap<Pod, bool>> {
        let selector = ListParams::default().fields(&format!("spec.nodeName={}", self.node));
        let list = self.api.send(Request::new("/api/v1/pods").list(&selector)).await;
        let list = list.map_err(|r| r.during(format!("listing the pods of {}", self.node)))?;
        let pods = items(&list["items"]).map(|pod| &pod["metadata"]);
        Ok(pods
            .filter(|pod| !belongs_to_node(pod))
            .map(|pod| {
                let [namespace, name, uid] =
                    ["namespace", "name", "uid"].map(|field| text(&pod[field]).to_owned());
                (Pod { namespace, name, uid }, !pod["deletionTimestamp"].is_null())
            })
            .collect())
    }

    fn overdue(&self, deadline: Duration, trouble: Option<Failure>) -> Failure {
        let doing = format!("{} was not drained in {:.0} s", self.node, deadline.as_secs_f64());
        let Some(left) = &self.left else {
            let trouble =
                trouble.unwrap_or_else(|| Failure::timeout("the API did not list its pods"));
            return Failure { transient: false, ..trouble.during(doing) };
        };
        let mut lines: Vec<String> = left.iter().map(describe).collect();
        lines.extend(trouble.map(|trouble| trouble.message));
        let failure = Failure::timeout(format!("{doing}: {}", lines[0])).help(
            "make room in the budget and run again, or pass --ignore-budgets; if the machine is dead, pass --dead",
        );
        if lines.len() > 1 { failure.detail(lines.join("\n")) } else { failure }
    }
}

const ENDING: &str = "it is still ending";

/// Asks once, and says why the pod may still be there.
async fn evict(api: &Api, pod: &Pod, ignore_budgets: bool) -> Result<String> {
    let Pod { namespace, name, uid } = pod;
    let pods = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
    // A StatefulSet's next pod has the same name.
    let this_one = Preconditions { uid: Some(uid.clone()), resource_version: None };
    let options = DeleteParams::default().preconditions(this_one);
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "namespace": namespace, "name": name },
        "deleteOptions": options,
    });
    let eviction = eviction.to_string().into_bytes();
    let request = pods.create_subresource("eviction", name, &PostParams::default(), eviction);
    let mut answer = api.send(request).await;
    // 500 is the answer for a pod that is under two budgets.
    if ignore_budgets && answer.as_ref().is_err_and(|refusal| refusal.is(429) || refusal.is(500)) {
        answer = api.send(pods.delete(name, &options)).await;
    }
    match answer {
        Ok(_) => Ok(ENDING.to_owned()),
        Err(refusal) if refusal.is(404) || refusal.is(409) => Ok(ENDING.to_owned()),
        // 403: its namespace is being deleted, and the pod with it.
        Err(Refusal::Status(status)) if matches!(status.code, 403 | 429 | 500..) => {
            let mut causes = status.details.iter().flat_map(|details| &details.causes);
            let budget = causes.find(|cause| cause.reason == "DisruptionBudget");
            Ok(budget.map_or(&status.message, |budget| &budget.message).clone())
        }
        Err(refusal) => Err(refusal.during(format!("evicting pod {namespace}/{name}"))),
    }
}

fn belongs_to_node(metadata: &Value) -> bool {
    !metadata["annotations"]["kubernetes.io/config.mirror"].is_null()
        || items(&metadata["ownerReferences"])
            .any(|owner| owner["controller"] == true && owner["kind"] == "DaemonSet")
}

fn describe((pod, reason): (&Pod, &String)) -> String {
    printable(&format!("pod {}/{}: {reason}", pod.namespace, pod.name)).into_owned()
}

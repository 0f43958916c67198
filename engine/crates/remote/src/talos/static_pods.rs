//! Whether a control plane's static pods run with the configuration that was last applied.
//!
//! A change goes from the machine's configuration to each component's, from there to its pod's
//! manifest, and from there to the kubelet, which polls. The old pod runs on all that time.
//!
//! The pods' statuses are of no use. The API server has no probe, so it is Ready on its way to a
//! crash, and Talos has no statuses at all while the kubelet's certificate awaits approval.

use poolwright_model::{Failure, Result};

use super::connection::{Connection, failure};
use super::messages::{ContainerInfo, ContainersRequest, ContainersResponse};
use super::readings::{Clock, Log, PODS};
use super::resources::{self, Kind};

const MANIFESTS: Kind = Kind("k8s", "StaticPods.kubernetes.talos.dev");
/// Changes whenever Talos has written the files that the pods read.
const FILES_WRITTEN: Kind = Kind("controlplane", "ConfigStatuses.kubernetes.talos.dev");
const SCHEDULER: Kind = Kind("controlplane", "SchedulerConfigs.kubernetes.talos.dev");
const FILES: [(Kind, &str); 5] = [
    (Kind("controlplane", "AdmissionControlConfigs.kubernetes.talos.dev"), "admission-control"),
    (Kind("controlplane", "AuditPolicyConfigs.kubernetes.talos.dev"), "audit-policy"),
    (Kind("controlplane", "AuthorizationConfigs.kubernetes.talos.dev"), "authorization"),
    (Kind("controlplane", "AuthenticationConfigs.kubernetes.talos.dev"), "authentication"),
    (SCHEDULER, "kube-scheduler"),
];
/// A start is the sum of two times in whole seconds, so it may seem this much too early.
const ROUNDING_SECONDS: i64 = 1;

struct Component {
    name: &'static str,
    settings: Kind,
    /// One that has run for this long has accepted its settings.
    steady_seconds: i64,
}

const COMPONENTS: [Component; 3] = [
    Component {
        name: "kube-apiserver",
        settings: Kind("controlplane", "APIServerConfigs.kubernetes.talos.dev"),
        // It takes 20 to give up on etcd.
        steady_seconds: 30,
    },
    Component {
        name: "kube-controller-manager",
        settings: Kind("controlplane", "ControllerManagerConfigs.kubernetes.talos.dev"),
        steady_seconds: 10,
    },
    Component { name: "kube-scheduler", settings: SCHEDULER, steady_seconds: 10 },
];

pub async fn check(api: &mut Connection) -> Result<()> {
    resources::check_handover(api).await?;
    check_files(api).await?;
    let clock = Clock::read(api).await?;
    let request = ContainersRequest { namespace: PODS.to_owned(), cri: true };
    let reply: ContainersResponse = api.unary("Containers", request).await.map_err(failure)?;
    let containers = Vec::from_iter(reply.messages.into_iter().flat_map(|list| list.containers));
    for component in &COMPONENTS {
        component.check(api, &containers, &clock).await?;
    }
    Ok(())
}

/// With a file that Talos cannot write, the old pods run on, and none start after the next boot.
async fn check_files(api: &mut Connection) -> Result<()> {
    let written = FILES_WRITTEN.get(api, "static-pods").await?;
    let written = written.map(|status| status.metadata.updated.seconds);
    if written.is_none() {
        return Err(suspect("Talos has not written the control plane's files".to_owned()));
    }
    for (kind, name) in &FILES {
        if kind.get(api, name).await?.and_then(|settings| settings.changed()) > written {
            return Err(suspect(format!("Talos has not accepted the new {name} settings")));
        }
    }
    Ok(())
}

fn suspect(message: String) -> Failure {
    Failure::transient(message)
        .help("if this lasts, take back the last change to the flavour's settings, and run again")
}

impl Component {
    async fn check(
        &self,
        api: &mut Connection,
        containers: &[ContainerInfo],
        clock: &Clock,
    ) -> Result<()> {
        let name = self.name;
        // From Talos 1.14 on, pods are made from a second copy of the settings.
        let settings = match self.settings.get(api, &format!("final-{name}")).await? {
            None => self.settings.get(api, name).await?,
            found => found,
        };
        let Some(settings) = settings else {
            return Err(Failure::transient(format!("{name} has no settings yet")));
        };
        if settings.content()["enabled"] == false {
            return Ok(());
        }
        let manifest = MANIFESTS.get(api, name).await?.filter(|manifest| {
            let annotations = &manifest.content()["metadata"]["annotations"];
            annotations["talos.dev/config-version"] == *settings.metadata.version
        });
        let Some(manifest) = manifest else {
            return Err(suspect(format!("Talos has made no pod from the settings of {name}")));
        };
        let pod = format!("kube-system/{name}-");
        let own = || containers.iter().filter(|it| it.name == name && it.pod.starts_with(&pod));
        let Some(running) = own().find(|it| it.status == "CONTAINER_RUNNING") else {
            let log = match own().next() {
                Some(ended) => Log::Container(&ended.id).tail(api).await.ok(),
                None => None,
            };
            return Err(Failure { detail: log, ..suspect(format!("{name} is not running")) });
        };
        let started = clock.start_of(api, running.pid).await?;
        if manifest.changed().is_some_and(|changed| started + ROUNDING_SECONDS < changed) {
            Err(suspect(format!("{name} still runs with its earlier settings")))
        } else if clock.now - started < self.steady_seconds {
            Err(suspect(format!("{name} has only just started")))
        } else {
            Ok(())
        }
    }
}

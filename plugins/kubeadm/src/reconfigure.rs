//! Keeps a running cluster in step with its settings, and checks its control planes.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::script::{AWAIT, FILES, Script};
use poolwright_sdk::linux::withdraw::FIREWALL;
use poolwright_sdk::linux::{diagnose, script, vip};

use crate::Node;
use crate::scripts::{COMPONENTS, CONFIGURATION, LOCAL_API, MANIFESTS, SCRATCH, UPLOAD};

const RECONFIGURE: Script = script!(
    "reconfigure",
    AWAIT,
    FILES,
    FIREWALL,
    SCRATCH,
    LOCAL_API,
    COMPONENTS,
    CONFIGURATION,
    MANIFESTS,
    UPLOAD
);
const ENDPOINT: Script = script!("endpoint", AWAIT, FILES, SCRATCH, LOCAL_API);
const CHECK_COMPONENT: Script = script!("check-component", COMPONENTS);
const CHECK_MANIFESTS: Script =
    script!("check-manifests", SCRATCH, COMPONENTS, CONFIGURATION, MANIFESTS);

/// For three components to start slowly, and one of them again.
const RECONFIGURE_SECONDS: u32 = 1200;

impl Node<'_> {
    pub(crate) fn reconfigure(&self) -> Unit {
        let step = RECONFIGURE.run("Configure the control plane", argv![&self.machine.name]);
        unit::converge("control-plane", Moment::AfterJoin, Impact::Restart)
            .step(step.stdin(self.running_configuration()).deadline(RECONFIGURE_SECONDS))
    }

    pub(crate) fn endpoint(&self) -> Unit {
        let arguments = argv![
            self.cluster.endpoint.to_string(),
            &self.machine.role,
            machine_address(self.machine),
            if vip::address(self.cluster).is_some() { "vip" } else { "other" },
        ];
        unit::converge("endpoint", Moment::AfterJoin, Impact::Restart)
            .step(ENDPOINT.run("Use the endpoint", arguments))
    }

    pub(crate) fn checks(&self) -> impl Iterator<Item = Unit> {
        let machine = &self.machine.name;
        let components = [
            ("etcd", "etcd"),
            ("api-server", "kube-apiserver"),
            ("controller-manager", "kube-controller-manager"),
            ("scheduler", "kube-scheduler"),
        ];
        let check = |(name, pod)| {
            diagnose::check(name, CHECK_COMPONENT.run(&format!("Check {pod}"), argv![machine, pod]))
        };
        let manifests = CHECK_MANIFESTS.run("Check the manifests", argv![machine]);
        components.map(check).into_iter().chain([diagnose::check("manifests", manifests)])
    }
}

//! Nodes that were set up by hand, or by another tool.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::script;
use poolwright_sdk::linux::script::{FILES, Script};

use crate::Node;
use crate::scripts::{
    COMPONENTS, CONFIGURATION, KUBELET, LOCAL_API, MANIFESTS, PROGRESS, SCRATCH, UPLOAD, VERSION,
};

const TAKE_OVER: Script = script!(
    "take-over",
    PROGRESS,
    SCRATCH,
    LOCAL_API,
    COMPONENTS,
    CONFIGURATION,
    MANIFESTS,
    UPLOAD
);
const RESTART_KUBELET: Script = script!("restart-kubelet", FILES, VERSION, KUBELET);

impl Node<'_> {
    pub(crate) fn as_adopted(&self, ordinary: Vec<Unit>) -> Vec<Unit> {
        let configuration =
            if self.is_control_plane() { self.running_configuration() } else { Text::empty() };
        let take_over = TAKE_OVER.run("Record the settings for kubeadm", argv![&self.machine.name]);
        let own = vec![
            unit::once("take-over", Moment::Prepare).step(take_over.stdin(configuration.clone())),
        ];
        let kubelet = self.kubelet_configuration().unwrap_or_else(Text::empty);
        let settings = text![configuration, kubelet, Tree::from(self.kubelet_flags()).yaml()];
        adopted::units(ordinary, own, step::run("Note the settings", ["true"]).stdin(settings))
    }

    /// With the service, flags and configuration that it has.
    pub(crate) fn restart_kubelet(&self) -> Step {
        RESTART_KUBELET.run("Restart the kubelet", argv![&self.cluster.version])
    }
}

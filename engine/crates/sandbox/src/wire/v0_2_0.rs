//! WIT 0.2.0, the newest.

use poolwright_model::plugin::World;
use poolwright_model::{Result, wit as own};
use wasmtime::component::Linker;

use self::generated::poolwright::plugin as wire;
use super::convert::Convert;
use super::{Outcome, Version};
use crate::Component;
use crate::call::State;

/// Only the types are used.
mod generated {
    wasmtime::component::bindgen!({
        path: "wit-0.2.0",
        interfaces: "
            import poolwright:plugin/log@0.2.0;
            import poolwright:plugin/layout@0.2.0;
            import poolwright:plugin/guard@0.2.0;
            import poolwright:plugin/flavour@0.2.0;
        ",
        with: { "poolwright:plugin/common": crate::wire::common },
    });
}

same_shape!(common);
same_shape!(placing);
same_shape!(guarding);
same_shape!(
    given steps,
    sources: [PublicEndpoint, PublicAddress],
    artefacts: [Snapshot],
    talos: [
        ControlPlaneHealth, RestartService(x), WipeData, EtcdRecover, ApplyManifests(x),
        EditConfiguration(x), ReadConfiguration, ReadSecret(x)
    ],
    impacts: [Drain],
    moments: [
        BeforeUpgrade, Withdraw, Resume, Certificates, Renew, UpdatePackages, Diagnose, Reset,
        Restore, Reconnect, Inspect
    ]
);
convert! { steps:
    struct TalosSecret { secret, pointer, base64 }
    enum TalosEdit { KubernetesVersion(x), SetKubeletFlag(x), UnsetKubeletFlag(x) }
}
same_shape!(given bootstrap);
convert! { returned guarding:
    enum Severity { Warn, Deny, NeedsApproval }
    struct Finding { severity, subject, message, path, hint }
}

pub struct Wit;

impl Version for Wit {
    calls!("0.2.0");

    calls!(@ Extension "amend-cluster" amend_cluster(
        cluster: own::bootstrap::Cluster => wire::bootstrap::Cluster,
        peers: [own::bootstrap::Peer] => Vec<wire::bootstrap::Peer>,
        blueprint: own::bootstrap::Blueprint => wire::bootstrap::Blueprint
    ) -> wire::bootstrap::Blueprint => own::bootstrap::Blueprint);

    calls!(@ Extension "amend-machine" amend_machine(
        cluster: own::bootstrap::Cluster => wire::bootstrap::Cluster,
        machine: own::bootstrap::Machine => wire::bootstrap::Machine,
        peers: [own::bootstrap::Peer] => Vec<wire::bootstrap::Peer>,
        recipe: own::bootstrap::Recipe => wire::bootstrap::Recipe
    ) -> wire::bootstrap::Recipe => own::bootstrap::Recipe);
}

//! What Kubernetes would refuse of the pod and service ranges, or lose by a new endpoint.

use poolwright_sdk::flavour::*;
use poolwright_sdk::kubernetes::{Flags, Ranges, takes_large_service_ranges};

use crate::patch::Patch;
use crate::release::Release;
use crate::settings::{Cni, PoolSettings, Talos};

impl Talos {
    /// Each pool of control planes has its own patches, and any of them may come to lead.
    fn patches_by_pool(&self, cluster: &Cluster) -> Answer<Vec<Vec<Patch>>> {
        let pools = cluster.pools.iter().filter(|pool| pool.role == CONTROL_PLANE && pool.size > 0);
        pools
            .map(|pool| {
                let own = PoolSettings::read(&pool.name, &pool.settings)?;
                Ok(self.patches(&pool.role, &pool.name, &own))
            })
            .collect()
    }

    /// Why the cluster, if it has no endpoint, cannot be given one, and what to do about it.
    pub(crate) fn obstacle_to_endpoint(&self, cluster: &Cluster) -> Answer<Option<&'static str>> {
        let keeps_tokens = |patches: &Vec<Patch>| {
            let flags = flags(patches, "apiServer");
            ["service-account-issuer", "api-audiences"].iter().all(|name| flags.get(name).is_some())
        };
        Ok(if !self.kubeprism {
            Some(
                "without KubePrism, the kube-proxy that Talos installed would stay tied to the \
                 present address: set it back, or build a new cluster",
            )
        } else if !self.patches_by_pool(cluster)?.iter().all(keeps_tokens) {
            Some(
                "Talos names the endpoint in every pod's token, so all pods would be locked out of \
                 the API. To keep the tokens valid, set `service-account-issuer` and \
                 `api-audiences` under `cluster.apiServer.extraArgs` in `control-plane-patches`, \
                 both to `https://` and the present address and port",
            )
        } else {
            None
        })
    }

    pub(crate) fn preflight(&self, cluster: &Cluster, release: &Release) -> Answer<Limits> {
        let mut limits = Limits::default();
        for patches in self.patches_by_pool(cluster)? {
            let api_server = flags(&patches, "apiServer");
            let ranges = Ranges {
                cluster,
                minor: release.kubernetes_minor,
                controller_manager: flags(&patches, "controllerManager"),
                flannel: matches!(self.cni, Cni::Flannel)
                    && !patches.iter().any(|patch| patch.touches("cluster.network.cni.name")),
                dns_at_ten: true,
                large_service_ranges: takes_large_service_ranges(
                    release.kubernetes_minor,
                    &api_server,
                ),
            };
            let problems = [ranges.service_problems(), ranges.pod_problems()].concat();
            if !problems.is_empty() {
                return Err(problems);
            }
            // Shorter prefixes leave room for fewer nodes.
            let found = ranges.limits();
            if limits.node_blocks.is_empty() || found.node_blocks < limits.node_blocks {
                limits = found;
            }
        }
        Ok(limits)
    }
}

/// The `extraArgs` that the patches leave a component with.
fn flags(patches: &[Patch], component: &str) -> Flags {
    let mut flags = Flags::default();
    for patch in patches {
        patch.change_flags(component, &mut flags);
    }
    flags
}

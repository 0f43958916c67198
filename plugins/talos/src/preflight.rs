//! What Kubernetes would refuse of the pod and service ranges, or lose by a new endpoint.

use poolwright_sdk::flavour::*;
use poolwright_sdk::kubernetes::{Flags, Ranges, takes_large_service_ranges};

use crate::facts::Context;
use crate::patch::Patch;
use crate::settings::{Cni, PoolSettings};

impl Context<'_> {
    /// Each pool of control planes has its own patches, and any of them may come to lead.
    fn patches_by_pool(&self) -> Answer<Vec<Vec<Patch>>> {
        let pools = self.cluster.pools.iter().filter(|it| it.role == CONTROL_PLANE && it.size > 0);
        pools
            .map(|pool| {
                let own = PoolSettings::read(&pool.name, &pool.settings)?;
                Ok(self.patches(&pool.role, &pool.name, &own, ""))
            })
            .collect()
    }

    fn installs_flannel(&self, patches: &[Patch]) -> bool {
        let patched = patches.iter().rev().find_map(Patch::installs_flannel);
        patched.unwrap_or(matches!(self.settings.cni, Cni::Flannel))
    }

    pub fn has_flannel(&self) -> Answer<bool> {
        Ok(self.patches_by_pool()?.iter().all(|patches| self.installs_flannel(patches)))
    }

    /// Why the cluster, if it has no endpoint, cannot be given one, and what to do about it.
    pub fn obstacle_to_endpoint(&self) -> Answer<Option<&'static str>> {
        let keeps_tokens = |patches: &Vec<Patch>| {
            let flags = api_server_flags(patches);
            ["service-account-issuer", "api-audiences"].iter().all(|name| flags.get(name).is_some())
        };
        Ok(if !self.settings.kubeprism {
            Some(
                "without KubePrism, the kube-proxy that Talos installed would stay tied to the \
                 present address: set it back, or build a new cluster",
            )
        } else if !self.patches_by_pool()?.iter().all(keeps_tokens) {
            Some(
                "Talos names the endpoint in every pod's token, so all pods would be locked out of \
                 the API. To keep the tokens valid, set `service-account-issuer` and \
                 `api-audiences` under `cluster.apiServer.extraArgs` in `control-plane-patches`, \
                 both to `https://` and the present address and port. With the defaults of Talos \
                 1.14, set `issuer.issuerURL` of `KubeServiceAccountConfig` to that",
            )
        } else {
            None
        })
    }

    pub fn limits(&self) -> Answer<Limits> {
        let Self { cluster, release, .. } = self;
        let mut limits = Limits::default();
        for patches in self.patches_by_pool()? {
            let api_server = api_server_flags(&patches);
            let ranges = Ranges {
                cluster,
                minor: release.kubernetes_minor,
                controller_manager: controller_manager_flags(&patches),
                flannel: self.installs_flannel(&patches),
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

fn api_server_flags(patches: &[Patch]) -> Flags {
    const ISSUER: &str = "KubeServiceAccountConfig.issuer.issuerURL";
    let keys = [(ISSUER, "service-account-issuer"), (ISSUER, "api-audiences")];
    flags(patches, ["cluster.apiServer", "KubeAPIServerConfig"], keys)
}

fn controller_manager_flags(patches: &[Patch]) -> Flags {
    let keys = [
        ("KubeNetworkConfig.nodeCIDRMaskSizeIPv4", "node-cidr-mask-size-ipv4"),
        ("KubeNetworkConfig.nodeCIDRMaskSizeIPv6", "node-cidr-mask-size-ipv6"),
    ];
    flags(patches, ["cluster.controllerManager", "KubeControllerManagerConfig"], keys)
}

/// The flags that the patches leave a component with: from the `extraArgs` at either of its
/// `places`, and from the `keys` that Talos turns into flags.
fn flags(patches: &[Patch], places: [&str; 2], keys: [(&str, &str); 2]) -> Flags {
    let mut flags = Flags::default();
    for patch in patches {
        keys.iter().for_each(|(path, name)| patch.change_flag(path, name, &mut flags));
        places.iter().for_each(|at| patch.change_flags(&format!("{at}.extraArgs"), &mut flags));
    }
    flags
}

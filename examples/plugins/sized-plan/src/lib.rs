//! One file that is both a plan and the layout that the plan uses.

use poolwright_sdk::layout::{Layout, LayoutRequest, Placement, Placer};
use poolwright_sdk::plan::*;

/// A k3s cluster whose workers fill half of the memory that others leave free.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct SiteSized {
    /// The most workers for one host.
    #[schemars(range(min = 1, max = 8))]
    workers_per_host: u32,
    worker_memory: Size,
}

impl Default for SiteSized {
    fn default() -> Self {
        Self { workers_per_host: 2, worker_memory: Size::gib(4) }
    }
}

impl SiteSized {
    fn workers(&self, inventory: &Inventory, control_planes: u32) -> u32 {
        // The cluster's own machines count as free here, so the next run comes to the same number.
        let room = |host: &Host| {
            let fitting =
                host.memory.saturating_sub(host.used_memory) / 2 / self.worker_memory.0.max(1);
            fitting.min(self.workers_per_host.into())
        };
        let facts = inventory.facts();
        let quota = facts.quota_left.machines.unwrap_or(u64::MAX);
        let fitting = inventory.hosts.iter().map(room).sum::<u64>();
        // A busy neighbour or a host that is down is no reason to delete a worker.
        let machines = facts.cluster.iter().flat_map(|cluster| &cluster.machines);
        let existing = machines.filter(|machine| machine.pool == "workers").count();
        (fitting.min(quota.saturating_sub(control_planes.into())) as u32).max(existing as u32)
    }
}

impl Plan for SiteSized {
    const NAME: &str = "sized";

    fn plan(&self, inventory: &Inventory) -> Answer<Value> {
        // Hosts that are offline count too, or an outage would shrink the control plane.
        let control_planes = if inventory.hosts.len() >= 3 { 3 } else { 1 };
        let control = Pool::control_planes(control_planes);
        let workers =
            Pool::workers(self.workers(inventory, control_planes)).memory(self.worker_memory);
        let lan = Network::new("192.168.0.0/24").gateway("192.168.0.1").nameserver("192.168.0.1");
        Ok(Cluster::new("sized", Plugin::new("k3s").version("v1.34.1+k3s1"))
            .layout(Plugin::new("self"))
            .vip("192.168.0.10")
            .network("lan", lan.bridge("vmbr0"))
            .defaults(Pool::default().storage("local-lvm").template("ubuntu-24.04"))
            .pool("control", control.addresses("192.168.0.11-192.168.0.19"))
            .pool("workers", workers.addresses("192.168.0.21-192.168.0.220"))
            .build())
    }
}

/// Gives every host the same share of each pool, whatever its size.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Even {}

impl Layout for Even {
    const NAME: &str = "even";

    fn place(&self, request: &LayoutRequest) -> Answer<Vec<Placement>> {
        Placer::new(request).place(|choice| choice.on_host.pool, |_| "an even share".into())
    }
}

poolwright_sdk::export_plan!(SiteSized);
poolwright_sdk::export_layout!(Even);

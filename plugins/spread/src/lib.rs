//! The default layout.

mod spare;

use std::collections::BTreeMap;

use poolwright_sdk::layout::*;
use schemars::JsonSchema;
use serde::Deserialize;

/// Spreads each pool by free memory, and keeps control planes on different hosts.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Spread {
    /// A host label, such as `rack`. Machines are spread over its values first, then over hosts.
    pub by: Option<String>,
    /// Control planes prefer the hosts with the fewest control planes of other clusters.
    pub apart_from_other_clusters: bool,
    /// Refuses to grow unless the machines of any one host would fit in the others' free memory.
    pub spare_host: bool,
}

impl Layout for Spread {
    const NAME: &str = "spread";

    fn place(&self, request: &LayoutRequest) -> Answer<Vec<Placement>> {
        self.check_label(request)?;
        let placer = Placer::new(request).domains_by(self.by.as_deref());
        let hosts = request.inventory.hosts.iter().filter(|_| self.apart_from_other_clusters);
        let by_host = BTreeMap::from_iter(hosts.map(|host| {
            (&host.name, host.guests().of_other_clusters(&request.cluster, CONTROL_PLANE))
        }));
        let foreign = |choice: &Choice| match choice.pool.role == CONTROL_PLANE {
            true => by_host.get(&choice.host.name).copied().unwrap_or(0),
            false => 0,
        };
        let placed = placer.place(
            |choice| self.rank(choice, foreign(choice)),
            |choice| self.reason(choice, foreign(choice)),
        )?;
        if self.spare_host && request.grows() {
            spare::check(request, &placed, &placer.free(&placed))?;
        }
        Ok(placed)
    }
}

impl Spread {
    /// `foreign` counts the control planes of other clusters that are to be avoided.
    fn rank(&self, choice: &Choice, foreign: u32) -> impl Ord + use<> {
        let Choice { on_host, in_domain, .. } = choice;
        let apart = match (choice.pool.role == CONTROL_PLANE, &self.by) {
            // Sharing a host is worse than sharing a rack.
            (true, _) => (on_host.role, in_domain.role),
            (false, Some(_)) => (0, in_domain.pool),
            (false, None) => (0, 0),
        };
        // A host with twice the free memory takes about twice as much of the pool.
        let share = choice.free_memory / (u64::from(on_host.pool) + 1);
        (apart, foreign, Reverse(share), on_host.cluster)
    }

    fn reason(&self, choice: &Choice, foreign: u32) -> String {
        let mut reason = match (choice.pool.role == CONTROL_PLANE, choice.on_host.role) {
            (true, 0) if foreign > 0 => "every host that suits has another cluster's control plane",
            (true, 0) => "no other control plane on this host",
            (true, _) => "every host with room has a control plane already",
            (false, _) => "spread by free memory",
        }
        .to_owned();
        if let Some(key) = &self.by {
            let value = label(&choice.host.labels, key).unwrap_or("unknown");
            reason += &format!(", {key} {value}");
        }
        reason
    }

    fn check_label(&self, request: &LayoutRequest) -> Answer<()> {
        let hosts = &request.inventory.hosts;
        match &self.by {
            Some(key)
                if !hosts.is_empty() && hosts.iter().all(|h| label(&h.labels, key).is_none()) =>
            {
                let problem =
                    Problem::new("/layout/settings/by", format!("no host has the label `{key}`"));
                Err(vec![
                    problem.help("label hosts under `hosts` in the site file or the cluster file"),
                ])
            }
            _ => Ok(()),
        }
    }
}

#[cfg(feature = "export")]
poolwright_sdk::export_layout!(Spread);

#[cfg(test)]
mod tests;

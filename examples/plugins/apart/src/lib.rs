use poolwright_sdk::layout::*;

/// Never puts a control plane on a host that has one of another cluster.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Apart {}

impl Layout for Apart {
    const NAME: &str = "apart";

    fn place(&self, request: &LayoutRequest) -> Answer<Vec<Placement>> {
        let is_taken = |pool: &Pool, host: &Host| {
            let taken = pool.role == CONTROL_PLANE
                && host.guests().of_other_clusters(&request.cluster, CONTROL_PLANE) > 0;
            taken.then(|| "has another cluster's control plane".to_owned())
        };
        Placer::new(request).exclude(is_taken).place(
            |choice| (choice.on_host.role, Reverse(choice.free_memory)),
            |_| "the fewest of its role".into(),
        )
    }
}

poolwright_sdk::export_layout!(Apart);

#[cfg(test)]
mod tests {
    use poolwright_sdk::{call, testing};

    #[test]
    fn a_host_with_a_foreign_control_plane_takes_only_workers() {
        let mut request = testing::layout_request(testing::inventory(2), 1, 2);
        let taken = r#"{"guests":{"other-tenants":{"control-plane":1}}}"#;
        request.inventory.hosts[0].extra = taken.into();
        let placements = call::place::<super::Apart>(&request).unwrap();
        assert!(placements.iter().map(|machine| &machine.host).eq(["pve2", "pve1", "pve2"]));

        request.inventory.hosts[1].extra = taken.into();
        let refusal = call::place::<super::Apart>(&request).unwrap_err().remove(0);
        assert!(refusal.message.ends_with("pve2 has another cluster's control plane"));
    }
}

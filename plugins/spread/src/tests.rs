use poolwright_sdk::testing::{inventory, layout_request};

use super::*;

fn hosts(spread: &Spread, request: &LayoutRequest) -> Vec<String> {
    spread.place(request).unwrap().into_iter().map(|machine| machine.host).collect()
}

fn racked(racks: &[&str], control_planes: u32, workers: u32) -> LayoutRequest {
    let mut site = inventory(racks.len());
    for (host, &rack) in site.hosts.iter_mut().zip(racks) {
        host.labels.push(("rack".into(), rack.into()));
    }
    layout_request(site, control_planes, workers)
}

fn by_rack() -> Spread {
    Spread { by: Some("rack".into()), ..Spread::default() }
}

#[test]
fn control_planes_go_to_different_hosts_however_roomy_one_is() {
    let mut request = layout_request(inventory(3), 3, 0);
    request.inventory.hosts[1].memory *= 100;
    assert_eq!(hosts(&Spread::default(), &request), ["pve2", "pve1", "pve3"]);
}

#[test]
fn control_planes_of_different_pools_keep_apart_too() {
    let mut request = layout_request(inventory(2), 1, 1);
    request.inventory.hosts[0].memory *= 100;
    request.pools[1].role = CONTROL_PLANE.into();
    assert_eq!(hosts(&Spread::default(), &request), ["pve1", "pve2"]);
}

#[test]
fn pools_of_one_do_not_all_start_on_the_first_host() {
    assert_eq!(hosts(&Spread::default(), &layout_request(inventory(3), 1, 1)), ["pve1", "pve2"]);
}

#[test]
fn workers_follow_free_memory_and_avoid_a_full_host() {
    let mut request = layout_request(inventory(3), 0, 6);
    request.inventory.hosts[0].used_memory = Size::gib(254).0;
    request.inventory.hosts[1].used_memory = Size::gib(128).0;
    let mut hosts = hosts(&Spread::default(), &request);
    hosts.sort();
    assert_eq!(hosts, ["pve2", "pve2", "pve3", "pve3", "pve3", "pve3"]);
}

#[test]
fn a_label_spreads_over_its_values_first() {
    assert_eq!(
        hosts(&by_rack(), &racked(&["a", "a", "b"], 0, 4)),
        ["pve1", "pve3", "pve2", "pve3"]
    );
    assert_eq!(hosts(&by_rack(), &racked(&["a", "b", "b"], 3, 0)), ["pve1", "pve2", "pve3"]);
}

#[test]
fn a_label_that_no_host_has_is_refused() {
    let problems = by_rack().place(&layout_request(inventory(2), 1, 0)).unwrap_err();
    assert_eq!(problems[0].message, "no host has the label `rack`");
}

#[test]
fn nodes_get_their_hosts_topology() {
    let mut request = racked(&["a"], 1, 0);
    request.inventory.hosts[0].region = Some("north".into());
    let labels = by_rack().place(&request).unwrap().remove(0).labels;
    let expected = [(REGION, "north"), (ZONE, "pve1"), ("rack", "a")];
    assert_eq!(labels, expected.map(|(key, value)| (key.to_owned(), value.to_owned())));
}

#[test]
fn a_full_site_is_refused_with_the_numbers() {
    let problems = Spread::default().place(&layout_request(inventory(1), 1, 70)).unwrap_err();
    let expected = "there is room for 63 of the 70 new machines of `workers`: \
                    pve1 has 0 B of memory left where a machine needs 4 GiB";
    assert_eq!(problems[0].message, expected);
}

#[test]
fn control_planes_avoid_those_of_other_clusters_and_tenants_but_first_of_all_each_other() {
    let apart = Spread { apart_from_other_clusters: true, ..Spread::default() };
    let mut request = layout_request(inventory(4), 3, 0);
    request.inventory.hosts[0].extra =
        r#"{"guests":{"clusters":{"shop":{"control-plane":2}}}}"#.into();
    request.inventory.hosts[1].extra = r#"{"guests":{"other-tenants":{"control-plane":1}}}"#.into();
    request.inventory.hosts[2].extra = r#"{"guests":{"clusters":{"shop":{"worker":9}}}}"#.into();
    assert_eq!(hosts(&apart, &request), ["pve3", "pve4", "pve2"]);
    assert_eq!(hosts(&Spread::default(), &request), ["pve1", "pve2", "pve3"]);
}

#[test]
fn a_spare_host_limits_growth_and_not_the_use_of_the_spare_room() {
    // A host holds 32 machines.
    let mut site = inventory(3);
    site.hosts.iter_mut().for_each(|host| host.memory = Size::gib(128).0);
    let spare = Spread { spare_host: true, ..Spread::default() };
    assert_eq!(hosts(&spare, &layout_request(site.clone(), 1, 63)).len(), 64);
    let mut request = layout_request(site, 1, 64);
    let refusal = spare.place(&request).unwrap_err().remove(0);
    assert_eq!(refusal.message, "if pve1 were lost, its machines of `workers` would fit nowhere");
    request.extra = r#"{"grows":false}"#.into();
    assert_eq!(hosts(&spare, &request).len(), 65);
}

use poolwright_model::grants::Grants;
use poolwright_model::provider::{Dimensions, Mobility, Provider, Sighting, Work};
use serde_json::json;

use crate::mock::PASSWORD;
use crate::rig::{CLUSTER, Rig, cluster, provider, worker};

#[tokio::test]
async fn pages_of_two_give_the_same_empty_plan() {
    let rig = Rig::built(3).await;
    for collection in ["images", "os-server-groups", "flavors"] {
        let mut world = rig.mock.world();
        for name in ["a", "b", "c"] {
            world.add(collection, json!({ "name": name, "vcpus": 1, "ram": 1, "disk": 1 }));
        }
        world.all(collection).reverse();
    }
    rig.mock.world().page_size = 2;
    assert_eq!(rig.changes().await.unwrap(), []);
    let survey = rig.survey().await.unwrap();
    assert!(survey.candidate(&rig.cluster.pools["workers"], "One/nova").is_ok());
    for record in (0..3).map(|index| rig.record(index)) {
        assert!(matches!(survey.sighting(&record), Sighting::Present { running: true, .. }));
        assert_eq!(survey.differences(&record, &record.machine), Ok(Vec::new()));
    }
}

#[tokio::test]
async fn a_link_that_repeats_or_a_page_that_fails_is_an_error_and_no_short_list() {
    let rig = Rig::built(1).await;
    rig.mock.world().page_size = 1;
    rig.mock.intercept(|world, call, body| {
        call.starts_with("GET /v2.0/ports").then(|| world.answer("GET /v2.0/ports", body))
    });
    let failure = rig.survey().await.err().unwrap();
    assert_eq!(failure.message, "One: the listing of ports repeats itself and has no end");

    rig.mock.intercept(|_, call, _| {
        let refusal = json!({ "badRequest": { "message": "marker not found" } });
        call.contains("servers/detail?offset").then_some((400, refusal))
    });
    assert!(rig.survey().await.err().unwrap().message.ends_with("marker not found"));
}

#[tokio::test]
async fn a_survey_makes_as_many_requests_for_many_machines_as_for_one() {
    let mut requests = Vec::new();
    for workers in [1, 4] {
        let rig = Rig::built(workers).await;
        rig.mock.world().calls.clear();
        rig.survey().await.unwrap();
        requests.push(rig.mock.count("GET"));
    }
    assert_eq!(requests, [14, 14]);
}

#[tokio::test]
async fn a_status_from_a_later_release_is_a_running_machine() {
    let rig = Rig::built(1).await;
    rig.mock.world().all("servers")[0]["status"] = json!("DEFRAGMENTING");
    assert!(matches!(rig.sighting().await, Sighting::Present { running: true, .. }));
    rig.provider.delete(&rig.job(0)).await.unwrap();
    assert_eq!(rig.sighting().await, Sighting::Absent);
}

#[tokio::test]
async fn only_a_server_that_never_booted_is_broken_by_an_error() {
    let rig = Rig::built(1).await;
    rig.mock.world().all("servers")[0]["status"] = json!("ERROR");
    rig.mock.world().all("servers")[0]["fault"] = json!({ "message": "No valid host was found." });
    let Sighting::Broken { reason, .. } = rig.sighting().await else { panic!("it is not broken") };
    assert!(reason.ends_with("is in ERROR: No valid host was found."), "{reason}");

    rig.mock.world().all("servers")[0]["OS-SRV-USG:launched_at"] = json!("2026-01-01T00:00:00");
    assert!(matches!(rig.sighting().await, Sighting::Present { running: false, .. }));
}

#[tokio::test]
async fn a_server_that_a_listing_leaves_out_is_unknown_and_not_absent() {
    let rig = Rig::built(1).await;
    rig.mock.intercept(|_, call, _| {
        call.contains("servers/detail").then(|| (200, json!({ "servers": [] })))
    });
    assert!(matches!(rig.sighting().await, Sighting::Unknown { .. }));

    let work = Work { dead_hosts: [&*rig.machines[0].host].into(), ..Work::default() };
    let problems = rig.survey().await.unwrap().preflight(&work);
    assert!(problems[0].message.contains("cannot be given up"), "{problems:?}");
}

#[tokio::test]
async fn a_tenant_cannot_move_a_server() {
    let rig = Rig::built(1).await;
    let mobility = rig.survey().await.unwrap().mobility(&rig.record(0), "One/other");
    assert!(matches!(mobility, Mobility::None(why) if why.contains("the cloud's operator")));
}

#[tokio::test]
async fn a_subnet_gives_dhcp_what_no_pool_claims() {
    let rig = Rig::new(1).await;
    let pools = [(2, 10), (20, 20), (100, 254)].map(|(start, end)| {
        json!({ "start": format!("192.168.0.{start}"), "end": format!("192.168.0.{end}") })
    });
    assert_eq!(rig.mock.world().all("subnets")[0]["allocation_pools"], json!(pools));
}

#[tokio::test]
async fn what_openstack_cannot_do_is_refused_with_its_place() {
    let survey = Rig::new(1).await.survey().await.unwrap();
    let iso = format!("image: {{ url: 'https://a.example/a.iso', sha256: {} }}", "a".repeat(64));
    for (key, path, message) in [
        (
            "data-disks: [{ slot: 1, size: 1GiB }]",
            "/data-disks",
            "this needs a volume, and region One has no Cinder",
        ),
        (&iso, "/image", "OpenStack cannot install from an ISO"),
        ("first-mac: '02:00:00:00:00:01'", "", "MACs cannot be chosen on OpenStack"),
        ("image: { template: debain }", "/image", "region One has no image `debain`"),
        (
            "openstack: { instance-type: big }",
            "/openstack/instance-type",
            "region One has no instance type `big`",
        ),
        (
            "openstack: { public: { network: Ext-Net, kind: floating } }",
            "/openstack/public",
            "a floating address needs a router to `Ext-Net`",
        ),
        (
            "openstack: { public: { network: Ext-Net, kind: ipv6 } }",
            "/openstack/public",
            "`Ext-Net` has 0 IPv6 subnets in One",
        ),
    ] {
        let cluster = cluster(&CLUSTER.replace("size: 50", &format!("size: 1, {key}")));
        let problems = survey.candidate(&cluster.pools["workers"], "One/nova").unwrap_err();
        let found: Vec<_> = problems.iter().map(|p| (p.path.clone(), p.message.as_str())).collect();
        assert_eq!(found, [(format!("/pools/workers{path}"), message)]);
    }
}

#[tokio::test]
async fn one_of_several_public_subnets_must_be_named() {
    let rig = Rig::new(1).await;
    let external = rig.mock.world().all("networks")[0]["id"].clone();
    for (name, cidr) in [("a", "2001:db8:1::/64"), ("b", "2001:db8:2::/64")] {
        rig.mock
            .world()
            .add("subnets", json!({ "name": name, "cidr": cidr, "network_id": external }));
    }
    let survey = rig.survey().await.unwrap();
    let candidate = |more: &str| {
        let public =
            format!("size: 1, openstack: {{ public: {{ network: Ext-Net, kind: ipv6{more} }} }}");
        survey
            .candidate(&cluster(&CLUSTER.replace("size: 50", &public)).pools["workers"], "One/nova")
    };
    let help = candidate("").unwrap_err().remove(0).help;
    assert_eq!(help.as_deref(), Some("name one as `subnet`; choose from: a, b"));
    assert_eq!(candidate(", subnet: b").unwrap().cores, 2);
}

#[tokio::test]
async fn an_image_that_the_site_does_not_grant_is_refused_and_hidden() {
    let rig = Rig::new(1).await;
    let grants = Grants { images: Some(vec!["other".into()]), ..Grants::default() };
    let rig = Rig { provider: provider(&rig.mock, PASSWORD, "", &grants), ..rig };
    let survey = rig.survey().await.unwrap();
    assert!(survey.inventory().images.is_empty());
    let problems = survey.candidate(&rig.cluster.pools["workers"], "One/nova").unwrap_err();
    assert_eq!(problems[0].message, "the site does not grant image `debian`");
}

#[tokio::test]
async fn a_load_balancer_that_blocks_a_deletion_is_named_before_and_after() {
    let rig = Rig::new(1).await;
    let subnet = rig.mock.world().all("subnets")[0].clone();
    let port = json!({
        "name": "octavia-lb-1234",
        "device_owner": "Octavia",
        "network_id": subnet["network_id"],
        "fixed_ips": [{ "subnet_id": subnet["id"], "ip_address": "192.168.0.200" }],
    });
    rig.mock.world().add("ports", port);
    let survey = rig.survey().await.unwrap();
    let resources = survey.resources(None);
    let problems = survey.preflight(&Work { resources: &resources, ..Work::default() });
    assert_eq!(problems.len(), 1);
    assert!(problems[0].message.contains("is used by load balancer 1234"), "{problems:?}");

    rig.mock
        .intercept(|_, call, _| call.starts_with("DELETE /v2.0/subnets").then(|| (409, json!({}))));
    let failure = rig.apply(&resources).await.unwrap_err();
    assert!(failure.message.starts_with("it is still used by load balancer 1234"), "{failure}");
    assert_eq!(rig.mock.world().all("ports").len(), 1);
}

#[tokio::test]
async fn full_quotas_stop_a_new_machine_and_not_a_replacement() {
    let mut rig = Rig::built(1).await;
    rig.mock.intercept(|world, call, _| {
        world.all("os-server-groups")[0]["members"] = json!(["one"]);
        let compute =
            json!({ "maxTotalCores": 2, "totalCoresUsed": 2, "maxServerGroupMembers": 1 });
        let network = json!({ "port": { "limit": 2, "used": 1, "reserved": 1 } });
        (call.contains("/limits") || call.contains("/quotas/"))
            .then(|| (200, json!({ "limits": { "absolute": compute }, "quota": network })))
    });
    let survey = rig.survey().await.unwrap();
    let (cluster, successor) = (Some(&rig.cluster), &mut rig.machines[0]);
    successor.instance = uuid::Uuid::new_v4();
    assert_eq!(
        survey.preflight(&Work { cluster, replace: vec![successor], ..Work::default() }),
        []
    );

    // Only a hard policy cannot go on in a further group.
    let hard = "size: 50, openstack: { server-group: anti-affinity },";
    let hard = crate::rig::cluster(&crate::rig::CLUSTER.replace("size: 50,", hard));
    let new = [2, 3].map(|ordinal| worker(&hard, ordinal));
    let problems =
        survey.preflight(&Work { cluster, create: new.iter().collect(), ..Work::default() });
    let needs = ["6 cores", "4 ports", "2 members of one server group"];
    assert_eq!(problems.len(), needs.len(), "{problems:?}");
    assert!(problems.iter().zip(needs).all(|(problem, need)| problem.message.contains(need)));
}

#[tokio::test]
async fn a_server_has_the_dimensions_that_it_was_made_with() {
    let rig = Rig::built(1).await;
    rig.mock.world().all("flavors")[0]["vcpus"] = json!(8);
    let survey = rig.survey().await.unwrap();
    let made = Dimensions { cores: 2, memory: 2 << 30, disk: 20 << 30 };
    assert_eq!(survey.dimensions(&rig.machines[0]), made);
    assert_eq!(survey.dimensions(&worker(&rig.cluster, 2)), Dimensions { cores: 8, ..made });
}

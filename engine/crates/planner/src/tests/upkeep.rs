//! The order of the work that no edit asks for.

use poolwright_model::intent::{Goal, Options};
use poolwright_model::observation::Urgency;
use poolwright_model::plan::{Impact, Operation, Plan, Verb};
use poolwright_model::provider::Mobility;
use serde_json::json;

use super::schedules::waits;
use super::site::Condition;
use super::world::World;
use super::{FLAVOURS, document, with_every_role};

pub fn restore() -> Goal {
    Goal::Restore { taken: "noon".into() }
}

fn plan(world: &World, goal: &Goal) -> Result<Plan, String> {
    world.plan(goal, &Options::default())
}

fn backed_up(document: serde_json::Value) -> World {
    let mut world = World::built(document);
    world.backup.clone_from(&world.state);
    world
}

fn subjects(plan: &Plan, wanted: fn(&Operation) -> bool) -> Vec<&str> {
    let actions = plan.actions.iter().filter(|action| wanted(&action.operation));
    actions.map(|action| action.subject.as_str()).collect()
}

#[track_caller]
fn ends_with_nothing_left(mut world: World, plan: &Plan) {
    world.apply(plan, 0..plan.actions.len());
    assert_eq!(self::plan(&world, &Goal::Converge).unwrap().summary.changes, []);
}

#[test]
fn a_restore_wipes_every_control_plane_before_one_starts() {
    for flavour in FLAVOURS {
        let mut world = backed_up(document(flavour));
        world.site.vms.remove("t-control-1");
        let plan = plan(&world, &restore()).unwrap();
        for wiped in ["t-control-1 delete", "t-control-2 reset", "t-control-3 reset"] {
            assert!(waits(&plan, wiped, "t-control-2 restore"), "{flavour}: {wiped}");
        }
        assert!(waits(&plan, "t delete the earlier Nodes", "t-control-1 check quorum"));
        assert!(waits(&plan, "t-control-2 fetch credentials", "t-work-1 reconnect"));
        assert!(plan.summary.loss.as_ref().unwrap().contains("since noon"));
        ends_with_nothing_left(world, &plan);
    }
}

#[test]
fn a_restore_waits_for_a_control_plane_that_may_still_run_to_be_given_up() {
    let mut world = backed_up(document("kubeadm"));
    world.switch_off("a");
    let refusal = plan(&world, &restore()).unwrap_err();
    assert!(refusal.contains("may still run the old cluster"), "{refusal}");
    assert!(refusal.contains("`--dead-host a`"), "{refusal}");
    let options = Options { dead_hosts: ["a".into()].into(), ..Options::default() };
    let plan = world.plan(&restore(), &options).unwrap();
    assert_eq!(subjects(&plan, |operation| *operation == Operation::Stop), [""; 0]);
    ends_with_nothing_left(world, &plan);
}

#[test]
fn lost_servers_are_rebuilt_around_their_database_but_not_around_an_empty_one() {
    let mut document = with_every_role(document("k3s"));
    document["flavour"]["settings"]["datastore"] = json!("support");
    let mut world = backed_up(document);
    world.site.vms.retain(|name, _| !name.contains("control"));
    let rebuilt = plan(&world, &Goal::Converge).unwrap();
    assert_eq!(rebuilt.summary.loss, None);
    ends_with_nothing_left(world.clone(), &rebuilt);

    world.site.vms.remove("t-db-1");
    let options = Options { lose_data: ["t-db-1".into()].into(), ..Options::default() };
    let refusal = world.plan(&Goal::Converge, &options).unwrap_err();
    assert!(refusal.contains("`engine restore FILE`"), "{refusal}");
    ends_with_nothing_left(world.clone(), &plan(&world, &restore()).unwrap());
}

#[test]
fn a_control_plane_leaves_the_endpoint_for_an_upgrade_which_reboots_nothing() {
    let mut world = World::built(with_every_role(document("kubeadm")));
    world.document["flavour"]["version"] = json!("v1.34.3");
    let plan = plan(&world, &Goal::Converge).unwrap();
    assert!(waits(&plan, "t back up", "t-control-1 drain"));
    assert!(waits(&plan, "t-control-2 withdraw", "t-control-2 upgrade"));
    assert!(waits(&plan, "t-control-1 resume", "t-control-2 withdraw"));
    let differences = plan.summary.changes.iter().flat_map(|change| &change.differences);
    assert_eq!(differences.map(|difference| difference.impact).max(), Some(Impact::Drain));

    let options = Options { skip_snapshot: true, ..Options::default() };
    let plan = world.plan(&Goal::Converge, &options).unwrap();
    assert_eq!(subjects(&plan, |operation| matches!(operation, Operation::Backup(_))), [""; 0]);
}

#[test]
fn certificates_are_renewed_behind_a_gate_unless_too_many_have_lapsed() {
    let gates = |plan: &Plan| subjects(plan, |op| matches!(op, Operation::Gate(_))).join(" ");
    let cases = [
        ([Urgency::Due, Urgency::None, Urgency::Due], "t-control-1 t-control-3"),
        ([Urgency::Due, Urgency::Lapsed, Urgency::None], "t-control-2 t-control-1"),
        ([Urgency::Due, Urgency::Lapsed, Urgency::Lapsed], "t-control-1"),
        ([Urgency::Lapsed; 3], ""),
    ];
    for (urgencies, gated) in cases {
        let mut world = World::built(document("kubeadm"));
        world.urgency = (1..).map(|n| format!("t-control-{n}")).zip(urgencies).collect();
        let plan = plan(&world, &Goal::Converge).unwrap();
        assert_eq!(gates(&plan), gated);
        assert!(waits(&plan, "t-control-1 renew", "t-work-1 renew"));
        ends_with_nothing_left(world, &plan);
    }
}

#[test]
fn a_renewal_that_quorum_cannot_bear_does_not_stand_in_the_way_of_a_run() {
    let mut world = World::built(document("kubeadm"));
    world.urgency.insert("t-control-1".into(), Urgency::Due);
    world.set("t-control-3", Condition::Unseen);
    let summary = plan(&world, &Goal::Converge).unwrap().summary;
    assert_eq!(summary.changes, []);
    assert!(
        summary.warnings.iter().any(|w| w.contains("due for renewal, but t-control-3 is down"))
    );
}

#[test]
fn an_evacuation_takes_the_gentlest_way_and_applies_no_other_edit() {
    let mut world = World::built(document("k3s"));
    let machines = world.state.iter().flat_map(|state| state.machines.values());
    let there: Vec<_> =
        machines.filter(|r| r.machine.host == "a").map(|r| r.machine.name.clone()).collect();
    world.document["pools"]["work"]["size"] = json!(5);
    let ways = [
        (Mobility::Live, Verb::Update, 0),
        (Mobility::WhileOff(String::new()), Verb::Update, there.len()),
        (Mobility::None(String::new()), Verb::Replace, there.len()),
    ];
    for (mobility, verb, stops) in ways {
        world.site.mobility = mobility;
        let plan = plan(&world, &Goal::Evacuate { host: "a".into() }).unwrap();
        let changes = plan.summary.changes.iter().map(|c| (c.subject.name().to_owned(), c.action));
        assert_eq!(
            Vec::from_iter(changes),
            Vec::from_iter(there.iter().map(|n| (n.clone(), verb)))
        );
        assert_eq!(subjects(&plan, |operation| *operation == Operation::Stop).len(), stops);
        assert_eq!(plan.summary.hosts[0].machines, [""; 0]);
    }
}

#[test]
fn an_endpoint_is_added_in_a_run_of_its_own_and_never_changed() {
    let mut direct = document("kubeadm");
    direct.as_object_mut().unwrap().remove("endpoint");
    direct["pools"]["control"]["size"] = json!(1);
    let mut world = World::built(direct);
    world.document["endpoint"] = json!({ "vip": "192.0.2.10" });
    world.document["pools"]["control"]["size"] = json!(3);
    let refusal = plan(&world, &Goal::Converge).unwrap_err();
    assert!(refusal.contains("t-control-2 cannot join until every node"), "{refusal}");

    world.document["pools"]["control"]["size"] = json!(1);
    let added = plan(&world, &Goal::Converge).unwrap();
    assert!(waits(&added, "t-control-1 endpoint", "t-work-1 endpoint"));
    world.apply(&added, 0..added.actions.len());
    world.document["endpoint"] = json!({ "vip": "192.0.2.9" });
    let refusal = plan(&world, &Goal::Converge).unwrap_err();
    assert!(refusal.contains("the endpoint cannot change"), "{refusal}");
}

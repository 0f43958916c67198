//! The order that particular edits get.

use poolwright_model::intent::{Goal, Options};
use poolwright_model::machine::Machine;
use poolwright_model::plan::{ErasedDisk, Operation, Plan};
use poolwright_model::state::Life;
use serde_json::json;

use super::site::Condition;
use super::world::World;
use super::{FLAVOURS, document, with_every_role};

const COMMANDS: &str = "files and commands after joining";

fn run(world: &World) -> Result<Plan, String> {
    world.plan(&Goal::Converge, &Options::default())
}

fn losing(machines: &[&str]) -> Options {
    Options { lose_data: machines.iter().map(|&name| name.into()).collect(), ..Options::default() }
}

/// Whether the last action called `first` is over before the first one called `later` starts, in
/// every order. An action is called `SUBJECT TITLE`.
#[track_caller]
pub fn waits(plan: &Plan, first: &str, later: &str) -> bool {
    let names =
        plan.actions.iter().map(|a| Some(format!("{} {}", a.subject, a.operation.title()?)));
    let names: Vec<_> = names.collect();
    let first = names.iter().rposition(|name| name.as_deref() == Some(first)).expect(first);
    let later = names.iter().position(|name| name.as_deref() == Some(later)).expect(later);
    let mut after = Vec::new();
    for action in &plan.actions {
        after.push(action.needs.iter().any(|need| need.0 == first || after[need.0]));
    }
    after[later]
}

#[test]
fn no_edit_or_command_takes_a_data_machine_unless_it_is_named() {
    let built = World::built(with_every_role(document("k3s")));
    type Edit = fn(&mut World);
    let ways: [(&str, Goal, Options, Edit); 7] = [
        ("t-db-1", Goal::replace(["t-db-1"]), Options::default(), |_| {}),
        (
            "t-db-1",
            Goal::Converge,
            Options { dead: ["t-db-1".into()].into(), ..losing(&[]) },
            |_| {},
        ),
        ("t-db-1", Goal::Converge, losing(&[]), |w| {
            w.document["pools"]["db"]["retired"] = json!([1])
        }),
        ("t-db-1", Goal::Converge, losing(&[]), |w| _ = w.site.vms.remove("t-db-1")),
        ("t-files-2", Goal::Converge, losing(&["t-files-1"]), |w| {
            w.document["pools"]["files"]["size"] = json!(1);
        }),
        ("t-db-1", Goal::Converge, losing(&[]), |w| {
            let pools = w.document["pools"].as_object_mut().unwrap();
            let pool = pools.remove("db").unwrap();
            pools.insert("database".into(), pool);
        }),
        // As after `engine recover`.
        ("t-db-1", Goal::Converge, losing(&[]), |w| {
            w.state.as_mut().unwrap().machines.get_mut("t-db-1").unwrap().life = Life::Created;
            w.document["pools"].as_object_mut().unwrap().remove("db");
        }),
    ];
    for (name, goal, options, edit) in ways {
        let mut world = built.clone();
        edit(&mut world);
        let refusal = world.plan(&goal, &options).unwrap_err();
        assert!(refusal.contains(&format!("`--lose-data {name}`")), "{refusal}");
        let plan = world.plan(&goal, &Options { dead: options.dead, ..losing(&[name]) }).unwrap();
        let deleted = plan.actions.iter().filter(|action| action.operation == Operation::Delete);
        assert_eq!(Vec::from_iter(deleted.map(|action| &action.subject)), [name]);
    }
}

#[test]
fn a_plan_lists_the_disks_that_it_erases() {
    let mut document = with_every_role(document("kubeadm"));
    document["defaults"]["disk"] = json!("20GiB");
    document["pools"]["work"]["data-disks"] = json!([{ "slot": 2, "size": "50GiB" }]);
    let mut world = World::built(document);
    world.site.vms.remove("t-work-1");
    world.document["pools"]["work"]["size"] = json!(2);
    world.document["pools"]["files"]["size"] = json!(1);
    let disk =
        |name: &str, slot, gib: u64| ErasedDisk { machine: name.into(), slot, size: gib << 30 };
    assert_eq!(
        world.plan(&Goal::Converge, &losing(&["t-files-2"])).unwrap().summary.erased_disks,
        [disk("t-files-2", 0, 20), disk("t-work-3", 2, 50)]
    );
}

#[test]
fn a_replacement_of_any_role_waits_for_its_image_and_its_files() {
    let mut world = World::built(with_every_role(document("kubeadm")));
    world.document["defaults"]["image"]["template"] = json!("second");
    world.document["artefacts"] =
        json!({ "tool": { "url": "https://example.org/tool", "sha256": "1".repeat(64) } });
    for pool in world.document["pools"].as_object_mut().unwrap().values_mut() {
        pool["files"] = json!([{ "path": "/opt/tool", "artefact": "tool" }]);
    }
    world.set("t-work-3", Condition::Stopped);
    world.document["pools"]["work"]["max-unavailable"] = json!(2);
    let firsts = [
        ("control-1", "drain"),
        ("work-1", "drain"),
        ("work-3", "shut down"),
        ("front-1", "delete"),
    ];
    for (name, first) in firsts {
        let plan = world.plan(&Goal::replace([format!("t-{name}")]), &losing(&[])).unwrap();
        for supply in ["second create", "t fetch a file for the machines"] {
            assert!(waits(&plan, supply, &format!("t-{name} {first}")), "{name}: {supply}");
        }
    }
}

#[test]
fn a_file_is_written_before_the_setting_that_names_it_takes_effect() {
    let kubeadm = json!({ "api-server-args": { "audit-policy-file": "/etc/audit.yaml" } });
    let k3s =
        json!({ "server-config": { "kube-apiserver-arg": ["audit-policy-file=/etc/audit.yaml"] } });
    let command = json!([{ "run": ["true"], "when": "before-join" }]);
    for (flavour, settings, commands, unit) in [
        ("kubeadm", &kubeadm, json!([]), "control-plane"),
        ("kubeadm", &kubeadm, command, "control-plane"),
        ("k3s", &k3s, json!([]), "k3s"),
    ] {
        let mut world = World::built(document(flavour));
        world.document["flavour"]["settings"] = settings.clone();
        let pool = &mut world.document["pools"]["control"];
        pool["files"] = json!([{ "path": "/etc/audit.yaml", "content": "rules: []" }]);
        pool["commands"] = commands;
        let files = "t-control-1 files and commands before joining";
        assert!(waits(&run(&world).unwrap(), files, &format!("t-control-1 {unit}")), "{flavour}");
    }
}

#[test]
fn commands_roll_in_every_pool_and_the_run_ends_with_the_api() {
    for (flavour, control_planes) in [("k3s", 3), ("kubeadm", 2)] {
        let mut document = with_every_role(document(flavour));
        document["pools"]["control"]["size"] = json!(control_planes);
        let mut world = World::built(document);
        for pool in world.document["pools"].as_object_mut().unwrap().values_mut() {
            pool["commands"] = json!([{ "run": ["true"], "when": "after-join" }]);
        }
        let plan = run(&world).unwrap();
        for (pool, wait) in
            [("control", "health"), ("work", "Ready"), ("edge", "boot"), ("files", "boot")]
        {
            let (first, second) =
                (format!("t-{pool}-1 wait for {wait}"), format!("t-{pool}-2 {COMMANDS}"));
            assert!(waits(&plan, &first, &second), "{pool}");
            assert!(waits(&plan, &second, "t wait for the API"), "{pool}");
        }
    }
}

#[test]
fn new_control_planes_run_their_commands_one_at_a_time() {
    let mut document = document("kubeadm");
    document["pools"]["control"]["commands"] = json!([{ "run": ["true"], "when": "after-join" }]);
    let plan = run(&World::new(document)).unwrap();
    assert!(waits(&plan, &format!("t-control-1 {COMMANDS}"), "t-control-2 check quorum"));
    assert!(waits(&plan, "t-control-2 wait for health", &format!("t-control-3 {COMMANDS}")));
}

#[test]
fn a_live_change_goes_to_control_planes_singly_and_to_workers_at_once() {
    let mut world = World::built(document("talos"));
    world.document["defaults"]["disk"] = json!("500GiB");
    let plan = run(&world).unwrap();
    assert!(waits(&plan, "t-control-1 wait for health", "t-control-2 reconfigure"));
    assert!(!waits(&plan, "t-work-1 reconfigure", "t-work-2 reconfigure"));
}

#[test]
fn machines_outside_kubernetes_are_replaced_and_rebooted_within_max_unavailable() {
    let mut world = World::built(with_every_role(document("kubeadm")));
    let both = Goal::replace(["t-edge-1", "t-edge-2"]);
    assert!(waits(
        &world.plan(&both, &losing(&[])).unwrap(),
        "t-edge-1 haproxy",
        "t-edge-2 delete"
    ));
    world.document["pools"]["files"]["cores"] = json!(4);
    assert!(waits(&run(&world).unwrap(), "t-files-1 wait for boot", "t-files-2 shut down"));
    world.document["pools"]["files"]["max-unavailable"] = json!(2);
    assert!(!waits(&run(&world).unwrap(), "t-files-1 wait for boot", "t-files-2 shut down"));
}

#[test]
fn a_roll_repairs_first_and_does_not_start_beside_a_machine_that_stays_down() {
    for flavour in FLAVOURS {
        let mut world = World::built(document(flavour));
        world.document["pools"]["work"]["cores"] = json!(4);
        for condition in [Condition::Stopped, Condition::Hung] {
            world.set("t-work-3", condition);
            assert!(waits(&run(&world).unwrap(), "t-work-3 wait for Ready", "t-work-1 drain"));
        }
        world.set("t-work-3", Condition::Unseen);
        let refusal = run(&world).unwrap_err();
        assert!(refusal.contains("1 machine down already: t-work-3"), "{refusal}");
        assert!(refusal.contains("--dead-host HOST`; or set `max-unavailable: 2`"), "{refusal}");
        world.document["pools"]["work"]["max-unavailable"] = json!(2);
        assert!(waits(&run(&world).unwrap(), "t-work-1 wait for Ready", "t-work-2 drain"));
    }
}

#[test]
fn a_machine_that_is_down_can_be_replaced_however_many_others_are() {
    let mut world = World::built(document("k3s"));
    world.set("t-work-2", Condition::Hung);
    world.set("t-work-3", Condition::Hung);
    let refusal = world.plan(&Goal::replace(["t-work-1"]), &losing(&[])).unwrap_err();
    assert!(refusal.contains("`engine replace --dead t-work-2`"), "{refusal}");
    let dead = Options { dead: ["t-work-2".into()].into(), ..Options::default() };
    let plan = world.plan(&Goal::replace(["t-work-2"]), &dead).unwrap();
    assert!(waits(&plan, "t-work-2 delete", "t-work-2 create"));
}

#[test]
fn recovered_machines_run_their_steps_again_a_few_at_a_time() {
    let mut document = with_every_role(document("k3s"));
    for pool in document["pools"].as_object_mut().unwrap().values_mut() {
        pool["commands"] = json!([{ "run": ["true"], "when": "after-join" }]);
    }
    let mut world = World::built(document);
    for record in world.state.as_mut().unwrap().machines.values_mut() {
        record.life = if record.machine.is_node() { Life::Joined } else { Life::Created };
        record.machine.reason = Machine::RECOVERED.to_owned();
        record.units.clear();
    }
    let plan = run(&world).unwrap();
    for pool in ["control", "work", "edge", "files"] {
        let [first, second] = [1, 2].map(|n| format!("t-{pool}-{n} {COMMANDS}"));
        assert!(waits(&plan, &first, &second), "{pool}");
    }
}

//! Random edits, failures and kills, over every role and flavour. The checker judges each plan.

use poolwright_model::intent::{Goal, Options};
use poolwright_model::observation::Urgency;
use poolwright_model::plan::{Operation, Plan};
use poolwright_model::provider::Mobility;
use poolwright_model::state::{Founding, Phase, State};
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::site::Condition;
use super::upkeep::restore;
use super::world::World;
use super::{FLAVOURS, document, with_every_role};

const ROUNDS: usize = 8;
/// Refusals that a user can rightly meet. Any other means that the schedule made a bad plan.
const EXPECTED: [&str; 20] = [
    "certificates have lapsed",
    "was cut short",
    "began to build the control planes anew",
    "needs a cluster that has been set up",
    "is not set up yet",
    "cannot be rebooted",
    "cannot start from a backup",
    "cannot be downgraded",
    "is being evacuated",
    "cannot update the packages",
    "has data disks",
    "holds data that exists nowhere else",
    "down already",
    "no machine can stand in for it",
    "is the only control plane",
    "two control planes their quorum",
    "cannot be seen",
    "an upgrade cannot begin",
    "would have no successor",
    "does not run yet",
];
const LOST: [&str; 2] = ["every control plane is gone", "which is no quorum"];

struct History {
    world: World,
    random: StdRng,
    story: Vec<String>,
    plans: usize,
}

impl History {
    fn new(seed: u64) -> Self {
        let (mut random, flavour) = (StdRng::seed_from_u64(seed), FLAVOURS[seed as usize % 3]);
        let mut document = document(flavour);
        if flavour != "talos" && random.random_bool(0.7) {
            document = with_every_role(document);
            if flavour == "k3s" && random.random_bool(0.5) {
                document["flavour"]["settings"]["datastore"] = json!("support");
            }
        }
        Self { world: World::new(document), random, story: vec![format!("seed {seed}")], plans: 0 }
    }

    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> T {
        choices.into_iter().choose(&mut self.random).unwrap()
    }

    fn edit(&mut self) {
        let document = self.world.document.clone();
        let pool = self.pick(document["pools"].as_object().unwrap().keys());
        let (number, alone) = (self.pick(0..3), ["front", "db"].contains(&pool.as_str()));
        let talos = document["flavour"]["use"] == "talos";
        let (key, value) = match self.random.random_range(0..11) {
            0 | 1 if pool == "control" => ("size", json!(self.pick([1, 2, 3, 3, 5]))),
            0 | 1 if !alone => ("size", json!(self.pick(1..5))),
            2 if !alone => ("retired", json!([number + 1])),
            3 => ("max-surge", json!(self.pick(1..3))),
            4 if !document["pools"][pool]["max-surge"].is_null() => {
                ("max-unavailable", json!(number))
            }
            4 => ("max-unavailable", json!(number + 1)),
            5 | 6 if !talos => {
                let when = self.pick(["before-join", "after-join"]);
                ("commands", json!([{ "run": ["echo", number.to_string()], "when": when }]))
            }
            7 => ("disk", json!(format!("{}GiB", 100 + self.story.len()))),
            8 => {
                let os = &document["defaults"]["image"]["os"];
                ("image", json!({ "template": format!("image-{number}"), "os": os }))
            }
            9 => {
                let upgraded = document.to_string().replace("v1.33.7", "v1.34.3");
                self.world.document = serde_json::from_str(&upgraded).unwrap();
                return self.story.push("the version is raised".to_owned());
            }
            _ => ("cores", json!(2 + number)),
        };
        self.story.push(format!("{pool}.{key}: {value}"));
        self.world.document["pools"][pool][key] = value;
    }

    fn any_vm(&mut self) -> Option<String> {
        self.world.site.vms.keys().choose(&mut self.random).cloned()
    }

    fn break_a_machine(&mut self) {
        let Some(name) = self.any_vm() else { return };
        let conditions = [Condition::Stopped, Condition::Hung, Condition::Unseen].map(Some);
        let condition = self.pick(conditions.into_iter().chain([None]));
        self.story.push(format!("{name} becomes {condition:?}"));
        match condition {
            Some(condition) => self.world.set(&name, condition),
            None => drop(self.world.site.vms.remove(&name)),
        }
    }

    #[track_caller]
    fn check(&self, holds: bool, what: &str) {
        assert!(holds, "{what}\nafter\n{}", self.story.join("\n"));
    }

    fn plan(&mut self, goal: &Goal, options: &Options) -> Result<Plan, String> {
        self.story.push(format!("plan {goal:?} {options:?}"));
        let planned = self.world.plan(goal, options);
        for problem in planned.as_ref().err().into_iter().flat_map(|refusal| refusal.lines()) {
            self.story.push(format!("  refused: {problem}"));
            let expected = EXPECTED.iter().chain(&LOST).any(|words| problem.contains(words));
            self.check(expected && !problem.ends_with("; "), problem);
        }
        for action in planned.iter().flat_map(|plan| &plan.actions) {
            let record = self.world.state.as_ref().and_then(|s| s.machines.get(&action.subject));
            let loses = action.operation == Operation::Delete
                && record.is_some_and(|record| {
                    record.phase() == Phase::Ready
                        && ["db", "files"].contains(&&*record.machine.pool)
                });
            let is_refilled = matches!(goal, Goal::Restore { .. })
                && action.subject == "t-db-1"
                && self.world.document["flavour"]["settings"]["datastore"] == "support";
            self.check(
                !loses || is_refilled || options.lose_data.contains(&action.subject),
                "data is lost",
            );
        }
        self.plans += usize::from(planned.is_ok());
        planned
    }

    /// Runs the plan in a random order, and kills the run halfway now and then.
    fn run(&mut self, plan: &Plan) {
        let all = plan.actions.len();
        let count =
            if self.random.random_bool(0.5) { self.random.random_range(0..=all) } else { all };
        let (mut done, mut order) = (vec![false; all], Vec::new());
        for _ in 0..count {
            let ready =
                |at: &usize| !done[*at] && plan.actions[*at].needs.iter().all(|n| done[n.0]);
            let next = self.pick((0..all).filter(ready));
            done[next] = true;
            order.push(next);
        }
        self.story.push(format!("  {count} of {all} actions run"));
        self.world.apply(plan, order);
    }

    fn round(&mut self) {
        let state = self.world.state.as_ref();
        let initialised =
            state.is_some_and(|state| state.cluster.founding == Founding::Initialised);
        (0..self.random.random_range(0..4)).for_each(|_| self.edit());
        if initialised && self.random.random_bool(0.35) {
            self.break_a_machine();
        }
        let (mut goal, mut options) = (Goal::Converge, Options::default());
        let host = self.pick(["a", "b", "c"]).to_owned();
        match (self.random.random_range(0..16), self.any_vm()) {
            (0 | 1, Some(name)) => {
                goal = Goal::replace([name].into_iter().chain(self.any_vm()));
            }
            (2, Some(name)) if initialised => options.dead = [name].into(),
            (3, Some(name)) => {
                let (all, update_packages) = (self.random.random(), self.random.random());
                goal = Goal::Reboot { names: [name].into(), all, update_packages };
            }
            (4 | 5, _) if initialised => {
                let lesser =
                    [Mobility::WhileOff, Mobility::None].map(|kind| kind("it is so".into()));
                self.world.site.mobility = self.pick(lesser.into_iter().chain([Mobility::Live]));
                goal = Goal::Evacuate { host };
            }
            (6, _) => goal = self.pick([Goal::Renew, Goal::Backup]),
            (7, _) if initialised => self.age_certificates(),
            (8..=10, _) if self.world.backup.is_some() => goal = restore(),
            (11, _) if initialised && self.world.site.inventory.hosts.iter().all(|h| h.online) => {
                self.story.push(format!("{host} dies"));
                self.world.switch_off(&host);
                options.dead_hosts = [host].into();
            }
            _ => {}
        }
        let is_whole = |state: &State| initialised && state.cluster.refounding.is_none();
        if self.random.random_bool(0.4) && self.world.state.as_ref().is_some_and(is_whole) {
            self.story.push("a backup is taken".to_owned());
            self.world.backup.clone_from(&self.world.state);
        }
        let mut planned = self.plan(&goal, &options);
        if planned.as_ref().is_err_and(|refusal| refusal.contains("--lose-data")) {
            options.lose_data = self.all_machines();
            planned = self.plan(&goal, &options);
        }
        planned.into_iter().for_each(|plan| self.run(&plan));
    }

    fn age_certificates(&mut self) {
        for name in self.all_machines().into_iter().filter(|name| name.contains("control")) {
            let urgency = self.pick([Urgency::Due, Urgency::Lapsed]);
            self.story.push(format!("the certificates of {name} are {urgency:?}"));
            self.world.urgency.insert(name, urgency);
        }
    }

    fn all_machines(&self) -> std::collections::BTreeSet<String> {
        self.world.state.iter().flat_map(|state| state.machines.keys().cloned()).collect()
    }

    /// Once the trouble is over, what the refusals advise leads to a plan, and that to an empty one.
    fn finish(&mut self) {
        self.story.push("the trouble ends".to_owned());
        let vms = self.world.site.vms.values_mut();
        vms.filter(|vm| vm.condition != Condition::Stopped)
            .for_each(|vm| vm.condition = Condition::Running);
        self.world.site.inventory.hosts.iter_mut().for_each(|host| host.online = true);
        let options = Options { lose_data: self.all_machines(), ..Options::default() };
        let mut goal = Goal::Converge;
        for _ in 0..8 {
            let refusal = match self.plan(&std::mem::take(&mut goal), &options) {
                Ok(plan) if plan.restores.is_some() => {
                    self.world.apply(&plan, 0..plan.actions.len());
                    continue;
                }
                Ok(plan) => {
                    self.world.apply(&plan, 0..plan.actions.len());
                    let left =
                        self.plan(&Goal::Converge, &Options::default()).unwrap().summary.changes;
                    let left = Vec::from_iter(left.iter().map(|c| (c.subject.name(), &c.reason)));
                    return self.check(left.is_empty(), &format!("{left:?} are left"));
                }
                Err(refusal) if refusal.contains("`engine restore") => {
                    if self.world.backup.is_none() {
                        return;
                    }
                    goal = restore();
                    continue;
                }
                Err(refusal) => refusal,
            };
            let document = &mut self.world.document;
            if refusal.contains("set the version back") {
                let back = document.to_string().replace("v1.34.3", "v1.33.7");
                *document = serde_json::from_str(&back).unwrap();
            }
            if refusal.contains("set the version to") {
                *document =
                    serde_json::from_str(&document.to_string().replace("v1.33.7", "v1.34.3"))
                        .unwrap();
            }
            if refusal.contains("grow to three") {
                document["pools"]["control"]["size"] = json!(3);
            }
            for pool in document["pools"].as_object_mut().unwrap().values_mut() {
                if refusal.contains("set `max-unavailable: 1`") && pool["max-unavailable"] == 0 {
                    pool["max-unavailable"] = Value::from(1);
                }
            }
        }
        self.check(false, "no advice leads to a plan");
    }
}

#[test]
fn the_checker_finds_no_fault_in_any_plan_and_every_history_can_end_well() {
    let seeds = std::env::var("PLANNER_HISTORIES").map_or(30, |count| count.parse().unwrap());
    let first = std::env::var("PLANNER_FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut plans = 0;
    for seed in first..first + seeds {
        let mut history = History::new(seed);
        (0..ROUNDS).for_each(|_| history.round());
        history.finish();
        plans += history.plans;
    }
    assert!(plans > seeds as usize * ROUNDS / 2, "only {plans} plans were not refused");
}

//! A bad plan for each rule, beside the good one that it differs from.

use std::collections::BTreeMap;
use std::sync::Arc;

use poolwright_model::hardware::{Artefact, Location};
use poolwright_model::plan::{Action, ActionId, DrainPolicy, Gate, Milestone, Operation, Verb};
use poolwright_model::provider::ResourceChange;
use poolwright_model::state::Transition;
use poolwright_model::wit::bootstrap::Datastore;
use poolwright_model::wit::steps::{Impact, Mode, Moment, Unit};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::facts::{Data, Facts, Machine, Pool, Role};
use super::order::{Order, Span};

const REBOOT: &str = "drain stop start ready";
const RESTART: &str = "gate-interrupt mark restart healthy";
const LEAVE: &str = "gate-remove drain stop delete-node removed delete";
const JOIN: &str = "create gate-join join healthy ready";

/// A healthy cluster. Each machine's pool is the first letter of its name: `c` for control
/// planes, `w` for workers, any other for machines outside Kubernetes.
fn cluster(names: &'static str) -> Facts<'static> {
    let (mut machines, mut pools) = (BTreeMap::new(), BTreeMap::new());
    for name in names.split(' ') {
        let pool = &name[..1];
        let role = match pool {
            "c" => Role::ControlPlane,
            "w" => Role::Worker,
            _ => Role::Outside,
        };
        pools.insert(pool, Pool { path: "/pools/it", max_unavailable: 1 });
        let machine = Machine {
            pool,
            role,
            wanted: true,
            stand_in: false,
            in_service: true,
            set_up: true,
            running: true,
            seen: true,
            member: role == Role::ControlPlane,
            locked_out: false,
            has_old_data: role == Role::ControlPlane,
            data: Data::None,
            reason: "of the test",
        };
        machines.insert(name, machine);
    }
    Facts {
        initialised: true,
        refounds: false,
        contacts_machines: true,
        datastore: Datastore::Voting,
        direct_endpoint: false,
        pools,
        machines,
    }
}

impl Facts<'static> {
    fn with(mut self, name: &str, edit: impl FnOnce(&mut Machine<'static>)) -> Self {
        edit(self.machines.get_mut(name).unwrap());
        self
    }

    fn down(self, name: &str) -> Self {
        self.with(name, |m| (m.in_service, m.running) = (false, false))
    }

    fn missing(self, name: &str) -> Self {
        self.down(name).with(name, |m| (m.set_up, m.member) = (false, false))
    }

    fn unwanted(self, name: &str) -> Self {
        self.with(name, |m| m.wanted = false)
    }

    fn allowing(mut self, most: usize) -> Self {
        self.pools.values_mut().for_each(|pool| pool.max_unavailable = most);
        self
    }

    /// Each line is `SUBJECT [AFTER...]: OPERATION...`, and starts when the lines so far of the
    /// subjects `AFTER` are over. Unless the plan says `no-api`, it ends with a wait for the API.
    fn judge(&self, lines: &[&str]) -> Vec<String> {
        let (mut actions, mut last) = (Vec::new(), BTreeMap::new());
        for (head, words) in lines.iter().filter_map(|line| line.split_once(": ")) {
            let mut names = head.split(' ');
            let subject = names.next().unwrap();
            let mut needs: Vec<_> = names.map(|name| last[name]).collect();
            for word in words.split(' ') {
                let id = ActionId(actions.len());
                let needs = std::mem::replace(&mut needs, vec![id]);
                actions.push(Action { subject: subject.into(), operation: operation(word), needs });
                last.insert(subject, id);
            }
        }
        if !lines.contains(&"no-api") {
            let needs = last.into_values().collect();
            actions.push(Action { subject: "all".into(), operation: Operation::AwaitApi, needs });
        }
        let problems = super::check(&actions, self).into_iter();
        problems.map(|problem| format!("{}; {}", problem.message, problem.help.unwrap())).collect()
    }

    #[track_caller]
    fn passes(&self, lines: &[&str]) {
        assert_eq!(self.judge(lines), [""; 0]);
    }

    #[track_caller]
    fn refuses(&self, lines: &[&str], words: &str) {
        let problems = self.judge(lines);
        assert!(problems.iter().any(|problem| problem.contains(words)), "{problems:#?}");
    }
}

fn operation(word: &str) -> Operation {
    let unit = |name: &str, moment, mode| {
        let (steps, clean_up, needs, provides) = Default::default();
        let unit = Unit { name: name.into(), moment, mode, steps, clean_up, needs, provides };
        Operation::Unit { unit: Arc::new(unit), hash: None }
    };
    let converge = |name, impact| unit(name, Moment::AfterJoin, Mode::Converge(impact));
    let drain = Some(DrainPolicy { seconds: 1, ignore_budgets: false });
    match word {
        "upload" => Operation::Resource(ResourceChange {
            resource: "image".into(),
            verb: Verb::Create,
            reason: String::new(),
            after: Vec::new(),
            data: serde_json::Value::Null,
        }),
        "fetch" => Operation::Fetch(Artefact {
            location: Location::Url("https://example.org/file".into()),
            checksum: String::new(),
        }),
        "create" => Operation::Create { machine: Arc::new(any_machine()), boot_data: None },
        "initialise" => Operation::Record(Milestone::Initialising),
        "join" => Operation::Record(Milestone::Life(Transition::JoinBegun)),
        "set-up" => Operation::Record(Milestone::Life(Transition::SetUp)),
        "live" => converge(word, Impact::Live),
        "restart" => converge(word, Impact::Restart),
        "commands" => converge("files and commands after joining", Impact::Restart),
        "upgrade" => unit(word, Moment::Upgrade, Mode::Once),
        "renew" => unit(word, Moment::Renew, Mode::Once),
        "withdraw" => unit(word, Moment::Withdraw, Mode::Once),
        "restore" => unit(word, Moment::Restore, Mode::Once),
        "give-up" => Operation::Record(Milestone::RefoundingBegun),
        "reset" => Operation::Reset(Vec::new()),
        "gate-join" => Operation::Gate(Gate::Join),
        "gate-change" => Operation::Gate(Gate::Change),
        "gate-interrupt" => Operation::Gate(Gate::Interrupt),
        "gate-remove" => Operation::Gate(Gate::Remove),
        "gate-power-off" => Operation::Gate(Gate::PowerOff),
        "mark" => Operation::Disrupt { drain: None, reboot: false },
        "drain" => Operation::Disrupt { drain, reboot: false },
        "stop" => Operation::Stop,
        "start" => Operation::Start,
        "reach" => Operation::Reach,
        "healthy" => Operation::AwaitHealthy,
        "removed" => Operation::AwaitRemoved,
        "ready" => Operation::AwaitReady,
        "api" => Operation::AwaitApi,
        "delete-node" => Operation::DeleteNode,
        "delete" => Operation::Delete,
        _ => panic!("no operation is called {word}"),
    }
}

/// The checker does not look at what a new machine is.
fn any_machine() -> poolwright_model::machine::Machine {
    let hardware =
        crate::tests::cluster(&crate::tests::document("kubeadm")).pools["control"].hardware.clone();
    poolwright_model::machine::Machine {
        name: String::new(),
        pool: String::new(),
        ordinal: 1,
        role: String::new(),
        instance: Default::default(),
        host: String::new(),
        region: None,
        zone: None,
        id: None,
        hardware: Arc::new(hardware),
        nics: Vec::new(),
        labels: Default::default(),
        taints: Vec::new(),
        settings: serde_json::Value::Null,
        reason: String::new(),
        surge: false,
        adopted: false,
        protect: false,
    }
}

fn line(head: &str, operations: &str) -> String {
    format!("{head}: {operations}")
}

#[test]
fn a_graph_that_cannot_be_followed_is_refused() {
    let facts = cluster("w1");
    facts.refuses(&["w1: live", "w1: live"], "two actions on w1 could run at once");
    facts.refuses(&["w2: delete"], "w2, which is no known machine");
    let needs = vec![ActionId(0)];
    let circle = [Action { subject: "w1".into(), operation: Operation::Barrier, needs }];
    assert!(super::check(&circle, &facts)[0].message.contains("one that stands after it"));
}

#[test]
fn the_only_copy_goes_only_when_it_is_given_up() {
    let holding = |data| cluster("n1").with("n1", |m| m.data = data);
    let replace = ["n1: delete create reach set-up"];
    holding(Data::OnlyCopy).refuses(&replace, "add `--lose-data n1`");
    holding(Data::OnlyCopy).down("n1").refuses(&replace, "replaced by an empty machine");
    holding(Data::OnlyCopy).unwanted("n1").refuses(&["n1: delete"], "would be deleted");
    holding(Data::OnlyCopy).passes(&["n1: mark stop start reach ready"]);
    holding(Data::GivenUp).passes(&replace);
}

#[test]
fn a_cluster_is_initialised_once() {
    let new = || Facts { initialised: false, ..cluster("c1 c2").missing("c1").missing("c2") };
    let found = "create initialise healthy ready";
    new().passes(&[&line("c1", found), &line("c2 c1", JOIN)]);
    new().refuses(&[&line("c1", found), &line("c2 c1", found)], "a second time");
    cluster("c1").missing("c1").refuses(&[&line("c1", found)], "a second time");
}

#[test]
fn control_planes_change_one_at_a_time_whatever_the_change_and_the_pool_allows() {
    let upgrade = "gate-interrupt drain upgrade healthy";
    for change in ["live healthy", "gate-change mark commands healthy", RESTART, upgrade] {
        let facts = cluster("c1 c2 c3 c4 c5").allowing(2);
        facts.passes(&[&line("c1", change), &line("c2 c1", change)]);
        facts
            .refuses(&[&line("c1", change), &line("c2", change)], "c1 and c2 could change at once");
    }
    let growing = cluster("c1 c2 c3").missing("c2").missing("c3");
    growing.passes(&[&line("c2", JOIN), &line("c3 c2", JOIN)]);
    growing.refuses(&[&line("c2", JOIN), &line("c3", JOIN)], "could change at once");
    let shrinking = cluster("c1 c2 c3").unwanted("c2").unwanted("c3").allowing(2);
    shrinking.passes(&[&line("c2", LEAVE), &line("c3 c2", LEAVE)]);
    shrinking.refuses(&[&line("c2", LEAVE), &line("c3", LEAVE)], "could change at once");
}

#[test]
fn a_change_to_a_member_has_a_gate_before_it_and_a_wait_after_it() {
    let facts = cluster("c1 c2 c3");
    for ungated in ["restart healthy", "commands healthy", "gate-change restart healthy"] {
        facts.refuses(&[&line("c1", ungated)], "no check of quorum");
    }
    facts.refuses(&["c1: live"], "nothing waits for the outcome");
    let facts = facts.unwanted("c1");
    facts.refuses(&["c1: drain stop delete-node removed delete"], "no check of quorum");
    facts.refuses(&["c1: gate-remove drain stop delete removed"], "nothing waits for the outcome");
}

#[test]
fn quorum_is_counted_with_the_members_that_are_down() {
    let one_down = cluster("c1 c2 c3").down("c3").allowing(3);
    one_down.refuses(&[&line("c1", RESTART)], "no quorum, with c3 down already");
    one_down.refuses(&["c1: gate-change mark commands healthy"], "with c3 down already");
    one_down.refuses(&["c3: start ready", &line("c1", RESTART)], "with c3 down already");
    one_down.passes(&["c3: start ready", &line("c1 c3", RESTART)]);
    one_down.passes(&[&format!("c3: gate-power-off stop delete-node removed delete {JOIN}")]);
    one_down.unwanted("c1").refuses(&[&line("c1", LEAVE)], "with c3 down already");
    let five = cluster("c1 c2 c3 c4 c5").down("c3");
    let problems = five.judge(&[&line("c1", RESTART)]);
    assert!(problems[0].ends_with("`engine replace --dead c3`"), "{problems:?}");
    five.allowing(2).passes(&[&line("c1", RESTART)]);
}

#[test]
fn one_or_two_control_planes_get_only_what_they_can_bear() {
    cluster("c1").passes(&[&line("c1", RESTART)]);
    cluster("c1 c2").refuses(&[&line("c1", RESTART)], "two control planes their quorum");
    cluster("c1 c2").passes(&["c1: gate-change mark commands healthy"]);
    Facts { datastore: Datastore::External, ..cluster("c1 c2") }.passes(&[&line("c1", RESTART)]);

    cluster("c1").refuses(&[&format!("c1: {LEAVE} {JOIN}")], "set `max-surge: 1`");
    let moved = || cluster("c1 c2").missing("c2").unwanted("c1");
    let (join, leave) = (line("c2", JOIN), line("c1 c2", LEAVE));
    moved().passes(&[&join, &leave]);
    Facts { datastore: Datastore::Single, ..moved() }.refuses(&[&join, &leave], "the only control");
    Facts { direct_endpoint: true, ..moved() }.refuses(&[&join, &leave], "the only control");
}

#[test]
fn max_unavailable_holds_for_every_role_and_kind_of_change() {
    let changes = [
        ("w1 w2 w3", REBOOT),
        ("w1 w2 w3", "restart ready"),
        ("w1 w2 w3", "commands ready"),
        ("w1 w2 w3", "drain stop delete-node delete create ready"),
        ("b1 b2 b3", "mark stop start reach ready"),
        ("b1 b2 b3", "delete create reach set-up"),
    ];
    for (names, change) in changes {
        let plan = |heads: [&str; 3]| heads.map(|h| line(&h.replace('x', &names[..1]), change));
        let [singly, pairs, all] =
            [["x1", "x2 x1", "x3 x2"], ["x1", "x2", "x3 x1"], ["x1", "x2", "x3"]].map(plan);
        let [singly, pairs, all] =
            [&singly, &pairs, &all].map(|p| p.each_ref().map(String::as_str));
        cluster(names).passes(&singly);
        cluster(names).refuses(&pairs, "2 machines of the pool");
        cluster(names).allowing(2).passes(&pairs);
        cluster(names).allowing(2).refuses(&all, "3 machines of the pool");
    }
    cluster("w1 w2").passes(&["w1: live", "w2: live"]);
    let removed = cluster("b1 b2").unwanted("b1").unwanted("b2");
    removed.refuses(&["b1: delete", "b2: delete"], "2 machines of the pool");
    removed.passes(&["b1: delete", "b2 b1: delete"]);
}

#[test]
fn machines_that_are_down_count_and_can_still_be_repaired() {
    let facts = cluster("w1 w2 w3").down("w2").down("w3");
    let (first, rebuild) = (line("w1", REBOOT), "w3: stop delete-node delete create ready");
    facts.refuses(&[&first], "2 machines down already: w2, w3");
    facts.refuses(&[&first], "set `max-unavailable: 3`");
    facts.passes(&["w2: start ready", rebuild]);
    facts.passes(&[rebuild]);
    facts.refuses(&["w2: start ready", rebuild, &line("w1 w2", REBOOT)], "down already: w3");
    facts.passes(&["w2: start ready", rebuild, &line("w1 w2 w3", REBOOT)]);
    facts.allowing(3).passes(&[&first]);
}

#[test]
fn a_stand_in_makes_room_only_while_it_is_in_service() {
    let facts = cluster("w1 w2").missing("w2").with("w2", |m| m.stand_in = true).allowing(0);
    let (arrive, leave) = ("w2: create ready", "drain stop delete-node delete");
    facts.passes(&[arrive, &line("w1 w2", REBOOT), &line("w2 w2 w1", leave)]);
    facts.refuses(&[arrive, &line("w1", REBOOT), &line("w2 w2 w1", leave)], "max-unavailable: 0");
    facts.refuses(&[arrive, &line("w2 w2", leave), &line("w1 w2", REBOOT)], "max-unavailable: 0");
    cluster("b1").allowing(0).refuses(&["b1: stop start reach ready"], "set `max-unavailable: 1`");
    cluster("w1").allowing(0).passes(&["w1: mark restart ready"]);
}

#[test]
fn nothing_is_taken_away_before_what_follows_it_is_at_hand() {
    let replace = "drain stop delete-node delete create ready";
    for facts in [cluster("w1"), cluster("w1").down("w1")] {
        let supplies = ["image: upload", "file: fetch"];
        let plan = |head| [supplies[0].to_owned(), supplies[1].to_owned(), line(head, replace)];
        facts.passes(&plan("w1 image file").each_ref().map(String::as_str));
        for head in ["w1 image", "w1 file"] {
            facts.refuses(&plan(head).each_ref().map(String::as_str), "before all supplies");
        }
    }
    let renamed = cluster("a1 b1").unwanted("a1").missing("b1");
    renamed.passes(&["b1: create reach set-up", "a1 b1: delete"]);
    renamed.refuses(&["b1: create reach set-up", "a1: delete"], "before the new machines");
}

#[test]
fn a_machine_goes_gently_and_comes_back() {
    cluster("w1").refuses(&["w1: drain stop start"], "w1 would be left out of service");
    cluster("w1").refuses(&["w1: stop start ready"], "without a drain");
    cluster("b1").refuses(&["b1: stop start ready"], "nothing waits for b1 to boot");
}

#[test]
fn a_run_ends_only_when_the_api_answers() {
    let facts = cluster("b1 w1");
    facts.refuses(&["b1: live", "no-api"], "before the API answers");
    facts.refuses(&["b1: live", "all: api", "no-api"], "before the API answers");
    facts.passes(&["b1: live", "all b1: api", "no-api"]);
    facts.passes(&["w1: live", "no-api"]);
}

/// Small random graphs, judged by trying every moment that they allow.
#[test]
fn what_is_said_of_all_orders_agrees_with_trying_them() {
    const SIZE: usize = 12;
    for seed in 0..300 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut needs: Vec<Vec<usize>> =
            (0..SIZE).map(|at| (0..at).filter(|_| random.random_bool(0.25)).collect()).collect();
        let (mut free, mut spans): (Vec<_>, Vec<_>) = ((0..SIZE).collect(), Vec::new());
        for _ in 0..5 {
            let [a, b] = [(); 2].map(|()| free.swap_remove(random.random_range(0..free.len())));
            needs[a.max(b)].push(a.min(b));
            spans.push(Span { begin: a.min(b), end: random.random_bool(0.9).then_some(a.max(b)) });
        }
        let has = |done: usize, action: usize| done >> action & 1 == 1;
        let closed = |done: &usize| {
            (0..SIZE).all(|at| !has(*done, at) || needs[at].iter().all(|need| has(*done, *need)))
        };
        let moments: Vec<_> = (0..1 << SIZE).filter(closed).collect();
        let action = |needs: &Vec<usize>| Action {
            subject: String::new(),
            operation: Operation::Barrier,
            needs: needs.iter().copied().map(ActionId).collect(),
        };
        let actions: Vec<_> = needs.iter().map(action).collect();
        let order = Order::new(&actions).unwrap();

        let open =
            |done, span: &Span| has(done, span.begin) && !span.end.is_some_and(|e| has(done, e));
        let most = moments.iter().map(|&done| spans.iter().filter(|s| open(done, s)).count()).max();
        assert_eq!(Some(order.most_at_once(&spans)), most, "seed {seed}");
        let all: Vec<_> = (0..SIZE).collect();
        for later in 0..SIZE {
            let late = order.unordered(&all, &[later]).firsts;
            for first in 0..SIZE {
                let always =
                    first != later && moments.iter().all(|&m| !has(m, later) || has(m, first));
                assert_eq!(order.precedes(first, later), always, "seed {seed}");
                assert_eq!(late.contains(&first), !always, "seed {seed}");
            }
        }
    }
}

#[test]
fn more_actions_than_fit_one_pass_are_all_held_against_the_later_one() {
    let action = |needs| Action { subject: String::new(), operation: Operation::Barrier, needs };
    let mut actions = vec![action(Vec::new()); 200];
    actions.push(action((0..200).filter(|at| ![63, 130].contains(at)).map(ActionId).collect()));
    let found = Order::new(&actions).unwrap().unordered(&Vec::from_iter(0..200), &[200]);
    assert_eq!(found.firsts, [63, 130].into());
}

#[test]
fn ten_thousand_machines_in_a_hundred_queues_are_counted_exactly() {
    let names: Vec<_> = (0..10_000).map(|n| format!("w{n}")).collect();
    let (down, rolled) = names.split_at(1000);
    let mut facts = cluster(names.join(" ").leak());
    let mut lines = Vec::new();
    for name in down {
        facts = facts.down(name);
        lines.push(line(name, "start ready"));
    }
    lines.push(line(&format!("repaired {}", down.join(" ")), "api"));
    for (index, name) in rolled.iter().enumerate() {
        let ahead = index.checked_sub(100).map_or("repaired", |ahead| &rolled[ahead]);
        lines.push(line(&format!("{name} repaired {ahead}"), REBOOT));
    }
    let (lines, facts) = (Vec::from_iter(lines.iter().map(String::as_str)), facts.allowing(100));
    facts.passes(&lines);
    facts.allowing(99).refuses(&lines, "100 machines of the pool");
}

#[test]
fn control_planes_are_wiped_only_to_start_afresh_and_all_before_the_first_starts() {
    let afresh = |facts: Facts<'static>, name| facts.missing(name);
    let facts = ["c1", "c2"].into_iter().fold(cluster("c1 c2"), afresh);
    let facts = Facts { refounds: true, ..facts };
    let (first, second) = ("c1 c1 c2: join restore healthy", "c2 c2 c1: gate-join join healthy");
    facts.passes(&["t: give-up", "c1 t: reset", "c2 t: reset", first, second]);
    facts.refuses(&["t: give-up", "c1 t: reset join restore healthy"], "c2 would keep the old");
    facts.refuses(&["t: give-up", "c1 t: reset", "c2: reset", first, second], "before the state");
    facts.refuses(
        &["t: give-up", "c1 t: reset join restore healthy", "c2 t: reset", second],
        "beside one of the old cluster",
    );
    cluster("c1 c2 c3").refuses(&["c1: gate-interrupt drain reset healthy"], "overwrite");
}

#[test]
fn a_renewal_or_a_withdrawal_needs_a_gate_unless_the_certificates_have_locked_everyone_out() {
    for change in ["c1: renew healthy", "c1: withdraw healthy"] {
        cluster("c1 c2 c3").refuses(&[change], "no check of quorum");
    }
    let lapsed = cluster("c1").with("c1", |m| (m.in_service, m.locked_out) = (false, true));
    lapsed.passes(&["c1: renew healthy"]);
}

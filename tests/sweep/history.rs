//! Random histories of edits, faults and outside changes. The promises hold after every run, and
//! once the trouble is over a run converges.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use poolwright_model::Failure;
use poolwright_model::intent::{self, Intent, Options};
use poolwright_model::state::Founding;
use poolwright_sim::{Age, Effect, Faults, Injection, Pve, Vm};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::bench::{Bench, Ending, Files, Goal, Snapshot, Weather};
use crate::design::{Design, FLAVOURS, holds_data, prefix};
use crate::promises::none;
use crate::tripwire::{Channel, Mishap, Point};
use crate::{Verdict, assert_none_failed, run_all, seed};

const ROUNDS: usize = 6;
const HOSTS: [&str; 3] = ["pve1", "pve2", "pve3"];
/// A run may rightly wait for minutes, on a member that is down. A user would stop it.
const PATIENCE: Duration = Duration::from_millis(300);

/// A refusal must name a next step that works, so nobody needs more of them than this.
const MOST_REFUSALS: usize = 5;

struct History {
    bench: Bench,
    random: StdRng,
    design: Design,
    /// Disks only grow, so this is the size that none is past.
    largest_disk_gib: u32,
    /// What the next run is asked for.
    goal: intent::Goal,
    /// The state and the file of earlier days on which all was well.
    backups: Vec<(Files, Design)>,
    /// The bench has a backup's file.
    has_full_backup: bool,
    offline: Option<&'static str>,
    /// What has happened so far.
    diary: Vec<String>,
    /// How often each kind of thing has happened.
    tally: BTreeMap<&'static str, usize>,
}

impl History {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    /// By name, as VMIDs depend on which creation came first.
    fn pick_vm(&mut self) -> Option<Vm> {
        let mut vms = self.bench.own_vms();
        vms.retain(|vm| Some(&*vm.host) != self.offline);
        vms.sort_by(|a, b| a.name().cmp(b.name()));
        vms.choose(&mut self.random).cloned()
    }

    fn edit(&mut self) {
        let mut design = self.design;
        match self.random.random_range(0..20) {
            0 | 1 => design.workers = self.pick(&[0, 1, 2, 3]),
            2 => design.control_planes = self.pick(&[1, 2, 3, 3]),
            3 => design.founder_retired ^= true,
            4 | 5 => design.cores = if design.cores == 2 { 4 } else { 2 },
            6 => design.disk_gib += 1,
            7 => (design.surge, design.max_unavailable) = self.pick(&[(0, 1), (1, 1), (0, 2)]),
            8 => (design.labelled, design.user_key) = (!design.labelled, !design.user_key),
            9 | 10 => design.upgraded = true,
            11 => design.commands += 1,
            12 => design.addons = self.pick(&[0, 1, 2]),
            13 if design.balancer => design.nfs_servers = self.pick(&[0, 1, 2]),
            14 => {
                design.other_image ^= true;
                self.goal = intent::Goal::Replace { machines: BTreeSet::new(), outdated: true };
            }
            15 => self.goal = intent::Goal::Renew,
            16 => {
                let (names, update_packages) = (BTreeSet::new(), false);
                self.goal = intent::Goal::Reboot { names, all: true, update_packages };
            }
            17 => self.goal = intent::Goal::Evacuate { host: self.pick(&HOSTS).to_owned() },
            _ => {
                if let Some(vm) = self.pick_vm() {
                    self.goal = intent::Goal::replace([vm.name()]);
                }
            }
        }
        self.design = design;
        self.largest_disk_gib = self.largest_disk_gib.max(design.disk_gib);
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    async fn back_up(&mut self) -> Verdict {
        self.backups.push((self.bench.copy_state().await, self.design));
        if self.random.random() {
            self.diary.push("a backup is taken".to_owned());
            self.bench.finish(&Goal::Backup, &Faults::default()).await?;
            self.has_full_backup = true;
        }
        Ok(())
    }

    async fn put_back_older_state(&mut self) {
        let Some((files, design)) = self.backups.choose(&mut self.random) else { return };
        self.bench.put_back_state(files).await;
        self.diary.push(format!("the state of {design:?} is put back"));
        if self.random.random() {
            self.design = *design;
        }
        // The refusal of the next run would advise this.
        if self.random.random() {
            let recovered = self.bench.recover(&self.design).await.map_err(|why| why.message);
            self.diary.push(format!("recover: {recovered:?}"));
        }
        self.count("older states");
    }

    async fn meddle(&mut self) {
        let Some(vm) = self.pick_vm() else { return };
        let (kind, host) = (self.random.random_range(0..13), self.pick(&HOSTS));
        let (sim, vmid) = (&self.bench.sim, vm.vmid);
        let what = match kind {
            0 | 1 => {
                sim.delete_vm(vmid);
                self.bench.squat().await;
                "deleted, and its VMID taken"
            }
            2 => {
                sim.stop_vm(vmid);
                "stopped"
            }
            3 | 4 => {
                sim.hang_vm(vmid);
                "hung"
            }
            5 if Some(host) != self.offline => {
                sim.migrate_vm(vmid, host);
                "migrated"
            }
            6 => {
                sim.edit_vm(vmid, "cores", Some("7"));
                "given more cores"
            }
            7 if vm.get("scsi5").is_none() => {
                self.bench.foreign_disks.insert(sim.attach_foreign_disk(vmid, "scsi5"));
                "given a CSI disk"
            }
            8 => {
                let copy = 5000 + self.bench.strangers.len() as u32;
                sim.copy_vm(vmid, copy);
                self.bench.adopt_as_stranger(copy);
                "cloned"
            }
            9 | 10 if self.offline.is_none() => {
                self.offline = HOSTS.into_iter().find(|host| *host == vm.host);
                let dying = self.bench.own_vms().into_iter().filter(|_| kind == 10);
                dying.filter(|other| other.host == vm.host).for_each(|vm| sim.stop_vm(vm.vmid));
                sim.set_online(&vm.host, false);
                if kind == 10 { "dead with its host" } else { "cut off with its host" }
            }
            11 => {
                sim.age_certificates(Age::Due);
                "due for renewal with all others"
            }
            12 => {
                sim.age_certificates(Age::Lapsed);
                "lapsed with all others"
            }
            _ => return,
        };
        self.diary.push(format!("{} ({vmid} on {}) is {what}", vm.name(), vm.host));
        self.count(what);
    }

    fn weather(&mut self) -> Weather {
        let mut weather = Weather { patience: Some(PATIENCE), ..Weather::default() };
        let name = self.pick(&Vec::from_iter(self.design.names()));
        match self.random.random_range(0..8) {
            0..3 => {
                let (channel, most) =
                    self.pick(&[(Channel::Journal, 30), (Channel::Site, 8), (Channel::Guests, 20)]);
                let mishap = self.pick(&[Mishap::StopBefore, Mishap::StopAfter]);
                weather.point =
                    Some(Point { channel, nth: self.random.random_range(1..=most), mishap });
            }
            3 => {
                use Effect::{DropReply, DropRequest, FailTask, Refuse, Timeout596, WarnTask};
                let effect =
                    self.pick(&[Refuse, DropRequest, DropReply, Timeout596, FailTask, WarnTask]);
                let nth = self.random.random_range(1..=6);
                weather.faults.injections.push(Injection::once("", nth, effect));
            }
            4 => weather.faults.failing_steps.push(name),
            5 => weather.faults.blocked_drains.push(name),
            _ => {}
        }
        weather
    }

    async fn troubled_run(&mut self) -> Verdict {
        let mut intent = Intent::from(std::mem::take(&mut self.goal));
        for vm in self.bench.own_vms() {
            if vm.hung && self.random.random_ratio(1, 3) {
                intent.options.dead.insert(vm.name().to_owned());
            }
            // The cluster would not outlive its database.
            if vm.name().starts_with(&prefix("nfs")) && self.random.random_ratio(1, 3) {
                intent.options.lose_data.insert(vm.name().to_owned());
            }
        }
        let goal = Goal::Build(self.design, intent.clone());
        let (weather, before) = (self.weather(), self.bench.own_vms());
        self.bench.sim.clear_requests();
        let run = self.bench.run(&goal, &weather).await;
        let Weather {
            point, faults: Faults { injections, failing_steps, blocked_drains, .. }, ..
        } = weather;
        self.diary.push(format!(
            "{:?}\n    {intent:?}\n    with {point:?} {injections:?} failing {failing_steps:?} blocked {blocked_drains:?}\n    {:.600}",
            self.design,
            format!("{:?}", run.ending)
        ));
        self.bench.sim.settle().await;
        self.bench.check_safety(false).await?;

        let changes = run.summary.iter().flat_map(|summary| &summary.changes);
        let planned: BTreeSet<_> = changes.map(|change| change.subject.name()).collect();
        let touched: BTreeSet<_> =
            self.bench.sim.mutations().into_iter().filter_map(|c| c.serial).collect();
        let vms = before
            .into_iter()
            .chain(self.bench.own_vms())
            .filter(|vm| touched.contains(&vm.serial));
        none("VMs changed outside the plan", vms.filter(|vm| !planned.contains(vm.name())))?;

        let all_is_well = self.offline.is_none() && self.bench.own_vms().iter().all(|vm| !vm.hung);
        self.count(match &run.ending {
            Ending::Done => "runs done",
            Ending::Refused(why) if is_bad_plan(why) => return Err(format!("a bad plan: {why:?}")),
            Ending::Refused(_) => "runs refused",
            Ending::Failed(_) => "runs failed",
            Ending::Stopped | Ending::Stuck(_) => "runs killed",
        });
        if matches!(run.ending, Ending::Done)
            && all_is_well
            && intent.goal == intent::Goal::Converge
        {
            self.bench.check_built(&self.design).await?;
            self.back_up().await?;
        }
        Ok(())
    }

    /// Says whether the cluster can be saved, and has it built if so.
    async fn end_trouble(&mut self) -> Verdict<bool> {
        self.diary.push("the trouble ends".to_owned());
        let sim = &self.bench.sim;
        sim.set_faults(Faults::default());
        self.offline.take().into_iter().for_each(|host| sim.set_online(host, true));
        for vm in self.bench.own_vms().iter().filter(|vm| vm.hung) {
            sim.stop_vm(vm.vmid);
            sim.start_vm(vm.vmid);
        }
        let is_lost = self.is_lost().await;
        if is_lost && !self.has_full_backup {
            self.count("clusters deleted by hand");
            return Ok(false);
        }
        if is_lost || (self.has_full_backup && self.random.random_ratio(1, 4)) {
            self.restore().await?;
        }
        let goal = self.follow_advice(self.design.into()).await?;
        match self.bench.finish(&goal, &Faults::default()).await {
            // With its kubeconfig refused, a plan cannot see what an older state has missed.
            Err(why) if why.contains("run again for one that does") => {
                let goal = self.follow_advice(goal).await?;
                self.bench.finish(&goal, &Faults::default()).await?
            }
            first => first?,
        };
        self.bench.check_built(&self.design).await?;
        self.back_up().await?;
        Ok(true)
    }

    async fn restore(&mut self) -> Verdict {
        self.diary.push(format!("the last backup is restored, with {:?}", self.design));
        let goal = self.follow_advice(Goal::Restore(self.design, Options::default())).await?;
        self.bench.finish(&goal, &Faults::default()).await?;
        self.count("restores");
        self.bench.check_safety(false).await
    }

    /// Does what refusals advise, and returns the goal that is no longer refused.
    async fn follow_advice(&mut self, mut goal: Goal) -> Verdict<Goal> {
        for _ in 0..MOST_REFUSALS {
            let Err(why) = self.bench.plan(&goal).await else { return Ok(goal) };
            let said = format!("{why:?}");
            self.diary.push(format!("that is refused: {said:.600}"));
            if is_bad_plan(&why) {
                return Err(format!("a bad plan: {said}"));
            } else if said.contains("`engine recover`") {
                let recovered = self.bench.recover(&self.design).await;
                recovered.map_err(|why| format!("the advised recovery failed: {why:?}"))?;
            } else if said.contains("start the control planes") || said.contains("start the rest") {
                let vms = self.bench.own_vms().into_iter();
                let control_planes = vms.filter(|vm| vm.name().starts_with(&prefix("control")));
                control_planes.for_each(|vm| self.bench.sim.start_vm(vm.vmid));
            } else if let Goal::Build(design, Intent { options, .. })
            | Goal::Restore(design, options) = &mut goal
            {
                let words = said.split(|c: char| !c.is_alphanumeric() && c != '-');
                let named = words.filter(|word| holds_data(word) && said.contains("--lose-data"));
                options.lose_data.extend(named.map(str::to_owned));
                if said.contains("cannot be downgraded") || said.contains("from a backup of") {
                    design.upgraded = true;
                } else if said.contains("set the version back") {
                    design.upgraded = false;
                }
                (design.disk_gib, design.control_planes) = (self.largest_disk_gib, 3);
                self.design = *design;
            }
        }
        Err("no refusal named a step that works".to_owned())
    }

    /// Whether deletions by hand have taken the datastore: its machine, or too many of its members.
    async fn is_lost(&self) -> bool {
        let state = self.bench.state().await;
        if state.is_none_or(|state| state.cluster.founding != Founding::Initialised) {
            return false;
        }
        let (vms, members) = (self.bench.own_vms(), self.bench.sim.members());
        let exists = |name: &str| vms.iter().any(|vm| vm.name() == name);
        let left = members.iter().filter(|name| exists(name)).count();
        match self.design.database {
            true => left == 0 || !exists(&(prefix("database") + "1")),
            false => 2 * left <= members.len(),
        }
    }

    /// A Node that the state has forgotten and whose VM is gone has no mark, so it is the user's to
    /// delete.
    async fn has_unknown_node(&self) -> bool {
        let (vms, state) = (self.bench.own_vms(), self.bench.state().await);
        let known = state.map(|state| state.machines).unwrap_or_default();
        let mut nodes = self.bench.sim.nodes().into_iter();
        nodes.any(|node| {
            !known.contains_key(&node.name) && vms.iter().all(|vm| vm.name() != node.name)
        })
    }

    async fn live(&mut self) -> Verdict {
        if self.bench.state().await.is_none() {
            let (nth, mishap) = (self.random.random_range(2..70), Mishap::StopAfter);
            let point = Some(Point { channel: Channel::Journal, nth, mishap });
            self.diary.push(format!("the first run stops at {point:?}"));
            self.bench.run(&self.design.into(), &Weather { point, ..Weather::default() }).await;
        } else {
            self.back_up().await?;
        }
        for round in 1..=ROUNDS {
            for _ in 0..self.random.random_range(1..=3) {
                if self.random.random() { self.edit() } else { self.meddle().await }
            }
            if round > 1 && self.random.random_ratio(1, 5) {
                self.put_back_older_state().await;
            }
            if self.has_unknown_node().await {
                self.count("Nodes that no state knows");
                break;
            }
            self.troubled_run().await?;
            if (round == ROUNDS || self.random.random_ratio(1, 3)) && !self.end_trouble().await? {
                break;
            }
        }
        self.offline.take().into_iter().for_each(|host| self.bench.sim.set_online(host, true));
        let goal = self.follow_advice(Goal::Destroy).await?;
        self.bench.finish(&goal, &Faults::default()).await?;
        self.bench.check_destroyed().await
    }
}

/// Whether the checker caught the planner in a fault of its own.
fn is_bad_plan(refusal: &Failure) -> bool {
    format!("{refusal:?}").contains("the plan is not safe:")
}

fn histories(count: u64) {
    let designs = [FLAVOURS.map(Design::with_every_role), FLAVOURS.map(Design::new)].concat();
    let designs = designs.into_iter().map(|design| Design { workers: 2, ..design });
    // A seed has the same cluster however many others are tried, and each few have every role.
    let mut designs = Vec::from_iter(designs);
    designs.rotate_left((seed() as usize + 5) % 6);
    designs.truncate(count as usize);
    let starts = run_all(&designs, async |&design| {
        let bench = Bench::from(&Snapshot::default(), Pve::Nine).await;
        bench.finish(&design.into(), &Faults::default()).await.unwrap();
        (design, bench.into_snapshot().await)
    });
    let cases = Vec::from_iter((seed()..seed() + count).zip(starts.iter().cycle()));
    let verdicts = run_all(&cases, async |&(seed, (design, start))| {
        let mut random = StdRng::seed_from_u64(seed);
        let nothing = Snapshot::default();
        let start = if random.random_ratio(1, 4) { &nothing } else { start };
        let bench = Bench::from(start, *[Pve::Eight, Pve::Nine].choose(&mut random).unwrap()).await;
        let mut history = History {
            bench,
            random,
            design: *design,
            largest_disk_gib: design.disk_gib,
            goal: intent::Goal::Converge,
            backups: Vec::new(),
            has_full_backup: false,
            offline: None,
            diary: Vec::new(),
            tally: BTreeMap::new(),
        };
        match history.live().await {
            Ok(()) => Ok(history.tally),
            Err(why) => Err(format!("history {seed}: {why}\n  {}", history.diary.join("\n  "))),
        }
    });
    assert_none_failed(&verdicts);
    let mut tally = BTreeMap::<_, usize>::new();
    for (what, times) in verdicts.into_iter().flatten().flatten() {
        *tally.entry(what).or_default() += times;
    }
    println!("{count} histories kept every promise, from seed {}: {tally:?}", seed());
}

#[test]
fn a_few_random_histories_keep_the_promises() {
    histories(4);
}

#[test]
#[ignore = "needs a minute"]
fn many_random_histories_keep_the_promises() {
    histories(std::env::var("POOLWRIGHT_HISTORIES").map_or(60, |count| count.parse().unwrap()));
}

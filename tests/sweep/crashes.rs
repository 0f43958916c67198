//! The crash sweep: each kind of run, cut short at each of its changes, must still converge.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_sim::{Faults, Pve};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::bench::{Bench, Ending, Snapshot, Weather};
use crate::design::{Design, FLAVOURS, Flavour};
use crate::scenario::{Change, Scenario, points};
use crate::tripwire::{Channel, Mishap, Point};
use crate::{Verdict, assert_none_failed, run_all, seed};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Roles {
    Nodes,
    /// Also a balancer, an NFS server, k3s's database, and add-ons.
    Every,
}

type Kind = (Flavour, Roles, Change);

fn of(flavour: Flavour, roles: Roles, changes: &[Change]) -> Vec<Kind> {
    changes.iter().map(|&change| (flavour, roles, change)).collect()
}

/// Every change to each flavour's nodes, and to the other roles under one flavour at least.
fn building() -> Vec<Kind> {
    use Change::{Create, Destroy, Edit, Replace, Shrink, Upgrade};
    let nodes = FLAVOURS.map(|f| of(f, Roles::Nodes, &[Create, Shrink, Replace, Upgrade, Destroy]));
    let every = [
        of(Flavour::Kubeadm, Roles::Every, &[Create, Shrink, Replace]),
        of(Flavour::K3s, Roles::Every, &[Create, Upgrade, Edit, Destroy]),
        of(Flavour::Talos, Roles::Every, &[Edit]),
    ];
    [nodes.concat(), every.concat()].concat()
}

fn upkeep(flavour: Flavour) -> Vec<Kind> {
    use Change::{
        Backup, DeadHost, Evacuate, EvacuateCold, HostReturns, Reboot, Renew, RenewLapsed, Restore,
        RestoreAnew,
    };
    let nodes = [
        Backup,
        Restore,
        RestoreAnew,
        Renew,
        RenewLapsed,
        Reboot,
        Evacuate,
        EvacuateCold,
        DeadHost,
    ];
    let every: &[_] = match flavour {
        Flavour::Kubeadm => &[Reboot, EvacuateCold],
        Flavour::K3s => &[Restore, RestoreAnew],
        Flavour::Talos => &[HostReturns],
    };
    [of(flavour, Roles::Nodes, &nodes), of(flavour, Roles::Every, every)].concat()
}

struct Case<'a> {
    scenario: &'a Scenario,
    point: Point,
    pve: Pve,
    /// Tasks are still running when the next run starts, and listings lag.
    slow: bool,
    /// Strangers take the free VMIDs that the stopped run had in mind.
    squatters: bool,
}

impl Case<'_> {
    /// Says whether the run got as far as the point. Runs differ a little, as actions overlap.
    async fn run(&self) -> Verdict<bool> {
        let Self { scenario, point, .. } = *self;
        let (mut bench, before) = scenario.begin(self.pve).await;
        let lag = Faults { task_ms: 8, clone_ms: 24, stats_ms: 600_000, ..Faults::default() };
        let faults = if self.slow { lag } else { Faults::default() };

        let weather = Weather { faults: faults.clone(), point: Some(point), patience: None };
        let first = bench.run(&scenario.goal(), &weather).await;
        match (&first.ending, point.channel, point.mishap) {
            (Ending::Done | Ending::Stopped, ..) => {}
            // A step that must not be repeated blindly is left to the next run.
            (Ending::Failed(_), Channel::Guests, Mishap::LoseReply) => {}
            (ending, ..) => return Err(format!("the first run ended with {ending:?}")),
        }
        let destroying = scenario.change == Change::Destroy;
        bench.check_safety(destroying || scenario.change.restores()).await?;
        bench.backup().await.map_err(|why| format!("half a backup is in place: {why:?}"))?;
        if self.squatters {
            bench.squat().await;
        }
        let finished =
            matches!(first.ending, Ending::Done) || scenario.has_ended(&bench, &before).await;
        if !finished {
            bench.finish(&scenario.goal(), &faults).await?;
        }
        scenario.check(&bench, &before).await?;
        Ok(first.changes[point.channel as usize] >= point.nth)
    }
}

/// Runs at most `most` cases of each scenario, and returns how many were hit in all.
fn sweep(kinds: Vec<Kind>, most: usize) -> usize {
    let only = std::env::var("POOLWRIGHT_SWEEP").unwrap_or_default();
    let named = |(flavour, roles, change): Kind| {
        let design = match roles {
            Roles::Nodes => Design { addons: change.restores().into(), ..Design::new(flavour) },
            Roles::Every => Design::with_every_role(flavour),
        };
        (format!("{flavour:?} {roles:?} {change:?}"), design, change)
    };
    let mut kinds = Vec::from_iter(kinds.into_iter().map(named));
    kinds.retain(|(name, ..)| name.contains(&only));
    let designs = Vec::from_iter(BTreeSet::from_iter(kinds.iter().map(|(_, design, _)| *design)));
    let built = BTreeMap::from_iter(run_all(&designs, async |&design| {
        let bench = Bench::from(&Snapshot::default(), Pve::Nine).await;
        bench.finish(&design.into(), &Faults::default()).await.unwrap();
        (design, bench.into_snapshot().await)
    }));
    let scenarios = run_all(&kinds, async |(name, design, change)| {
        let rehearsed = Scenario::rehearse(name.clone(), *design, &built[design], *change).await;
        rehearsed.map_err(|why| format!("{name}, undisturbed: {why}"))
    });
    assert_none_failed(&scenarios);

    let mut cases = Vec::new();
    for (index, scenario) in (0..).zip(scenarios.iter().flatten()) {
        let mut random = StdRng::seed_from_u64(seed() << 8 | index);
        let mut points: Vec<_> = points(scenario.changes).collect();
        points.shuffle(&mut random);
        let [journal, site, guests] = scenario.changes;
        println!(
            "{}: {journal} journal writes, {site} calls to the site, {guests} to guests",
            scenario.name
        );
        cases.extend(points.into_iter().take(most).map(|point| Case {
            scenario,
            point,
            pve: if random.random() { Pve::Eight } else { Pve::Nine },
            slow: random.random_ratio(1, 3),
            squatters: random.random(),
        }));
    }
    let verdicts = run_all(&cases, async |case| {
        let Case { scenario: Scenario { name, .. }, point, pve, slow, squatters } = case;
        let name = format!("{name}, {point:?}, {pve:?}, slow {slow}, squatters {squatters}");
        case.run().await.map_err(|why| format!("{name}: {why}"))
    });
    assert_none_failed(&verdicts);
    let hit = verdicts.iter().filter(|verdict| **verdict == Ok(true)).count();
    println!("{} cases converged with seed {}; {hit} reached their point", cases.len(), seed());
    hit
}

#[test]
fn a_sample_of_interrupted_runs_converges() {
    assert!(sweep(building(), 2) > 0);
}

/// Each kind of run under one flavour, which the seed chooses.
#[test]
fn a_sample_of_interrupted_upkeep_converges() {
    let mut kinds = FLAVOURS.map(upkeep).concat();
    kinds.retain(|&(flavour, roles, change)| match roles {
        Roles::Nodes => flavour == FLAVOURS[(change as usize + seed() as usize) % FLAVOURS.len()],
        Roles::Every => change == Change::HostReturns,
    });
    assert!(sweep(kinds, 2) > 0);
}

#[test]
#[ignore = "needs half an hour"]
fn a_thousand_interrupted_runs_converge() {
    let chosen = std::env::var_os("POOLWRIGHT_SWEEP").is_some();
    let (most, least) = if chosen { (usize::MAX, 1) } else { (50, 1000) };
    assert!(sweep([building(), FLAVOURS.map(upkeep).concat()].concat(), most) >= least);
}

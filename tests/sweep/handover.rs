//! An adoption or a release that is cut short at any change is finished by the same command, or
//! taken back by a release, and no machine notices.

use poolwright_model::intent::Intent;
use poolwright_sim::{Faults, Pve};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::bench::{Bench, Goal, Snapshot, Weather};
use crate::design::{Design, FLAVOURS, prefix};
use crate::promises::{none, same};
use crate::scenario::points;
use crate::tripwire::Point;
use crate::{Verdict, assert_none_failed, run_all, seed};

struct Handover {
    design: Design,
    adopt: Goal,
    released: Snapshot,
    adopted: Snapshot,
    /// Each with whether it is the release that is stopped.
    points: Vec<(bool, Point)>,
}

impl Handover {
    async fn rehearse(design: Design) -> Self {
        let (bench, calm) = (Bench::from(&Snapshot::default(), Pve::Nine).await, Faults::default());
        bench.finish(&design.into(), &calm).await.unwrap();
        let releasing = bench.finish(&Goal::Release, &calm).await.unwrap().changes;
        let (mut document, mut vms) = (design.document(), bench.own_vms());
        vms.sort_by_key(|vm| vm.name().to_owned());
        for pool in ["control", "workers"] {
            let own = vms.iter().filter(|vm| vm.name().starts_with(&prefix(pool)));
            document["pools"][pool]["adopt"] = own.map(|vm| vm.vmid).collect();
        }
        let (adopt, released) = (Goal::Adopt(document.to_string()), bench.into_snapshot().await);
        let bench = Bench::from(&released, Pve::Nine).await;
        let adopting = bench.finish(&adopt, &calm).await.unwrap().changes;
        let points =
            points(adopting).map(|it| (false, it)).chain(points(releasing).map(|it| (true, it)));
        Self {
            design,
            adopt,
            released,
            adopted: bench.into_snapshot().await,
            points: points.collect(),
        }
    }

    async fn run(&self, releases: bool, point: Point) -> Verdict {
        let calm = Faults::default();
        let start = if releases { &self.adopted } else { &self.released };
        let bench = Bench::from(start, Pve::Nine).await;
        let boots = || Vec::from_iter(bench.own_vms().iter().map(|vm| (vm.serial, vm.boots)));
        let before = boots();
        let weather = Weather { point: Some(point), ..Weather::default() };
        bench.run(if releases { &Goal::Release } else { &self.adopt }, &weather).await;
        if !releases && !point.nth.is_multiple_of(3) {
            bench.finish(&self.adopt, &calm).await?;
            let next = bench.plan(&Goal::Build(self.design, Intent::default())).await;
            none(
                "changes after the adoption",
                next.map_err(|why| why.to_string())?.plan.summary.changes,
            )?;
        }
        if bench.state().await.is_some() {
            bench.finish(&Goal::Release, &calm).await?;
        }
        let vms = bench.own_vms();
        none("marks", vms.iter().filter_map(|vm| vm.get("description")))?;
        let has_key =
            |vmid: &u32| bench.sim.authorized_keys(*vmid).is_some_and(|keys| !keys.is_empty());
        none("VMs with the engine's key", vms.iter().map(|vm| vm.vmid).filter(has_key))?;
        none("violations", bench.sim.violations())?;
        same("boots", boots(), before)
    }
}

fn sweep(most: usize) {
    let all = run_all(&FLAVOURS, async |&flavour| Handover::rehearse(Design::new(flavour)).await);
    let (mut cases, mut random) = (Vec::new(), StdRng::seed_from_u64(seed()));
    for handover in &all {
        let mut points = handover.points.clone();
        points.shuffle(&mut random);
        cases.extend(points.into_iter().take(most).map(|point| (handover, point)));
    }
    assert_none_failed(&run_all(&cases, async |&(handover, (releases, point))| {
        let name = format!("{:?}, release {releases}, {point:?}", handover.design.flavour);
        handover.run(releases, point).await.map_err(|why| format!("{name}: {why}"))
    }));
    println!("{} handovers converged", cases.len());
}

#[test]
fn a_sample_of_interrupted_handovers_converges() {
    sweep(4);
}

#[test]
#[ignore = "needs some minutes"]
fn every_interrupted_handover_converges() {
    sweep(usize::MAX);
}

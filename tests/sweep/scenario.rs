//! One kind of run on one cluster: what comes before it, and what must hold after it.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::intent::{self, Intent, Options};
use poolwright_model::wit::steps::Moment;
use poolwright_sim::{Age, Faults, Pve, Vm};

use crate::Verdict;
use crate::bench::{Bench, Goal, Snapshot};
use crate::design::{Design, Flavour, NAME, prefix};
use crate::promises::{none, same};
use crate::tripwire::{Channel, Mishap, Point};

/// It has a control plane, and no template.
const HOST: &str = "pve2";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Create,
    Shrink,
    Replace,
    Upgrade,
    /// More cores, which takes a reboot, and other commands and add-ons.
    Edit,
    Destroy,
    Backup,
    /// Onto the control planes that exist.
    Restore,
    /// The control planes, the database and the state are gone.
    RestoreAnew,
    Renew,
    RenewLapsed,
    Reboot,
    Evacuate,
    /// A device rules out live migration.
    EvacuateCold,
    DeadHost,
    /// The dead host is switched on again, with its VMs.
    HostReturns,
}

impl Change {
    pub fn restores(self) -> bool {
        matches!(self, Self::Restore | Self::RestoreAnew)
    }
}

/// With how it goes when nothing is in the way.
pub struct Scenario {
    pub name: String,
    before: Design,
    pub change: Change,
    start: Snapshot,
    pub changes: [usize; 3],
    steps: BTreeSet<String>,
}

impl Scenario {
    /// `built` holds the cluster `before`.
    pub async fn rehearse(
        name: String,
        before: Design,
        built: &Snapshot,
        change: Change,
    ) -> Verdict<Self> {
        let (start, steps) = (Snapshot::default(), BTreeSet::new());
        let mut scenario = Self { name, before, change, start, changes: [0; 3], steps };
        if change != Change::Create {
            let mut bench = Bench::from(built, Pve::Nine).await;
            scenario.lead_up(&mut bench).await?;
            scenario.start = bench.into_snapshot().await;
        }
        let (bench, before) = scenario.begin(Pve::Nine).await;
        scenario.changes = bench.finish(&scenario.goal(), &Faults::default()).await?.changes;
        scenario.steps = before.steps_since(&bench, change);
        scenario.check(&bench, &before).await?;
        Ok(scenario)
    }

    /// What happens between the cluster's building and the run.
    async fn lead_up(&self, bench: &mut Bench) -> Verdict {
        let calm = Faults::default();
        match self.change {
            Change::Restore | Change::RestoreAnew => {
                bench.finish(&Goal::Backup, &calm).await?;
                // Only the snapshot brings it back.
                bench.sim.delete_object("addon-kept");
                let lost = bench.own_vms().into_iter().filter(|vm| self.replaces(vm.name()));
                lost.for_each(|vm| bench.sim.delete_vm(vm.vmid));
            }
            Change::Renew => bench.sim.age_certificates(Age::Due),
            Change::RenewLapsed => bench.sim.age_certificates(Age::Lapsed),
            Change::EvacuateCold => {
                let vms = bench.own_vms().into_iter().filter(|vm| vm.host == HOST);
                vms.for_each(|vm| bench.sim.edit_vm(vm.vmid, "hostpci0", Some("mapping=gpu")));
            }
            Change::DeadHost => bench.kill_host(HOST),
            Change::HostReturns => {
                bench.kill_host(HOST);
                bench.finish(&self.goal_of(Change::DeadHost), &calm).await?;
                bench.sim.switch_on(HOST);
            }
            _ => {}
        }
        Ok(())
    }

    pub async fn begin(&self, pve: Pve) -> (Bench, Before) {
        let mut bench = Bench::from(&self.start, pve).await;
        if self.change == Change::RestoreAnew {
            bench.put_back_state(&Vec::new()).await;
        }
        let boots = bench.own_vms().iter().map(|vm| (vm.serial, vm.boots)).collect();
        let before = Before { boots, steps: bench.sim.steps().len() };
        (bench, before)
    }

    fn design(&self) -> Design {
        let design = self.before;
        match self.change {
            Change::Shrink => Design {
                control_planes: 1,
                founder_retired: true,
                workers: 0,
                nfs_servers: 0,
                addons: 0,
                ..design
            },
            Change::Upgrade => Design { upgraded: true, ..design },
            Change::Edit => Design { cores: 4, commands: 1, addons: 2, ..design },
            _ => design,
        }
    }

    fn replaces(&self, name: &str) -> bool {
        match self.change {
            Change::Create => true,
            Change::Replace => name.starts_with(NAME) && name.ends_with("-1"),
            Change::RestoreAnew => {
                ["control", "database"].iter().any(|pool| name.starts_with(&prefix(pool)))
            }
            _ => false,
        }
    }

    /// What the user asks for, both before and after the interruption.
    pub fn goal(&self) -> Goal {
        self.goal_of(self.change)
    }

    fn goal_of(&self, change: Change) -> Goal {
        let names = || self.before.names().into_iter();
        let mut intent = Intent::from(match change {
            Change::Destroy => return Goal::Destroy,
            Change::Backup => return Goal::Backup,
            Change::Restore | Change::RestoreAnew => {
                return Goal::Restore(self.design(), Options::default());
            }
            Change::Replace => intent::Goal::replace(names().filter(|n| self.replaces(n))),
            Change::Renew | Change::RenewLapsed => intent::Goal::Renew,
            Change::Reboot => {
                let update_packages = self.before.flavour != Flavour::Talos;
                intent::Goal::Reboot { names: BTreeSet::new(), all: true, update_packages }
            }
            Change::Evacuate | Change::EvacuateCold => {
                intent::Goal::Evacuate { host: HOST.to_owned() }
            }
            _ => intent::Goal::Converge,
        });
        match change {
            Change::Replace | Change::Shrink => {
                intent.options.lose_data =
                    names().filter(|n| n.starts_with(&prefix("nfs"))).collect();
            }
            Change::DeadHost => intent.options.dead_hosts = [HOST.to_owned()].into(),
            _ => {}
        }
        Goal::Build(self.design(), intent)
    }

    pub async fn check(&self, bench: &Bench, before: &Before) -> Verdict {
        if self.change == Change::Destroy {
            return bench.check_destroyed().await;
        }
        bench.check_built(&self.design()).await?;
        let names = bench.own_vms().iter().map(|vm| vm.name().to_owned()).collect();
        same("machines", names, self.design().names())?;
        let kept = bench.own_vms().into_iter().filter(|vm| before.boots.contains_key(&vm.serial));
        let kept = Vec::from_iter(kept);
        none("old VMs that should have gone", kept.iter().filter(|vm| self.replaces(vm.name())))?;
        let lost = before.boots.len() - kept.len();
        match self.change {
            Change::Create | Change::Shrink | Change::Replace => {
                let is_new = |vm: &&Vm| !before.boots.contains_key(&vm.serial);
                let vms = bench.own_vms();
                none(
                    "VMs made anew",
                    vms.iter().filter(is_new).filter(|vm| !self.replaces(vm.name())),
                )?;
            }
            // One that was cut short makes its unfinished control planes anew.
            Change::Restore => {
                let others = self.before.names().len() - self.before.control_planes as usize;
                let kept = kept.iter().filter(|vm| !vm.name().starts_with(&prefix("control")));
                same("other machines that were kept", kept.count(), others)?;
            }
            _ => same("VMs that were lost", lost, 0)?,
        }
        self.check_aim(bench, before).await?;
        none(
            "steps that were skipped",
            self.steps.difference(&before.steps_since(bench, self.change)),
        )
    }

    /// Whether a stopped run had nothing left to do, so that the same command would start afresh.
    pub async fn has_ended(&self, bench: &Bench, before: &Before) -> bool {
        match (self.change, bench.state().await) {
            (Change::Destroy, state) => state.is_none(),
            (Change::Reboot, Some(state)) => {
                state.cluster.begun.is_none()
                    && bench.own_vms().iter().all(|vm| vm.boots > before.boots[&vm.serial])
            }
            _ => false,
        }
    }

    /// What an empty plan does not show.
    async fn check_aim(&self, bench: &Bench, before: &Before) -> Verdict {
        let vms = bench.own_vms();
        match self.change {
            Change::Backup => {
                let backup = bench.backup().await.map_err(|why| format!("{why:?}"))?;
                same("there is a backup", backup.is_some(), true)
            }
            Change::Reboot => {
                let boots =
                    Vec::from_iter(vms.iter().map(|vm| vm.boots - before.boots[&vm.serial]));
                // In each pool, the one that was under way may reboot again.
                let again = vms.iter().zip(&boots).filter(|(_, boots)| **boots == 2);
                let pools =
                    Vec::from_iter(again.map(|(vm, _)| vm.name().rsplit_once('-').unwrap().0));
                let as_asked = boots.iter().all(|boots| (1..=2).contains(boots))
                    && BTreeSet::from_iter(&pools).len() == pools.len();
                same(&format!("each machine rebooted once, of {boots:?}"), as_asked, true)
            }
            Change::Evacuate | Change::EvacuateCold => {
                none("VMs left on the host", vms.iter().filter(|vm| vm.host == HOST))
            }
            Change::HostReturns => {
                let old = bench.sim.vms().into_iter().filter(|vm| bench.dead.contains(&vm.serial));
                none("abandoned VMs", old)?;
                none("abandoned records", bench.state().await.unwrap().cluster.abandoned)
            }
            Change::DeadHost => {
                let abandoned = bench.state().await.unwrap().cluster.abandoned;
                same("abandoned records", abandoned.len(), bench.dead.len())
            }
            _ => Ok(()),
        }
    }
}

/// Every way to stop a run that makes so many changes.
pub fn points(changes: [usize; 3]) -> impl Iterator<Item = Point> {
    let all = [Mishap::StopBefore, Mishap::StopAfter, Mishap::LoseReply];
    [(Channel::Journal, 2), (Channel::Site, 3), (Channel::Guests, 3)].into_iter().flat_map(
        move |(channel, mishaps)| {
            let at = move |nth| {
                all.into_iter().take(mishaps).map(move |mishap| Point { channel, nth, mishap })
            };
            (1..=changes[channel as usize]).flat_map(at)
        },
    )
}

pub struct Before {
    /// By each VM's serial.
    boots: BTreeMap<u64, u32>,
    steps: usize,
}

impl Before {
    fn steps_since(&self, bench: &Bench, change: Change) -> BTreeSet<String> {
        use Moment::{
            AfterInitialise, BeforeUpgrade, Credentials, Observe, Snapshot, UpgradeCluster,
        };
        // A machine whose turn was cut short is in no known state, and is not asked to withdraw.
        let steps = bench.sim.steps().into_iter().skip(self.steps);
        let steps = steps.filter(|step| ![Observe, Moment::Withdraw].contains(&step.moment));
        let described = steps.map(|step| match step.moment {
            // Any control plane will do for these, and as the first of a restore.
            AfterInitialise | BeforeUpgrade | Credentials | Snapshot | UpgradeCluster => step.title,
            _ if change.restores() && step.subject.starts_with(&prefix("control")) => step.title,
            _ => format!("{}: {}", step.subject, step.title),
        });
        described.collect()
    }
}

//! What must be true of the site and the state, judged from the simulator's side.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::atomic::Ordering;

use poolwright_sim::{Sim, Violation, Vm};

use crate::Verdict;
use crate::bench::Bench;
use crate::design::{ADDONS, Design, Flavour, USER_KEY, prefix};

pub fn same<T: PartialEq + Debug>(what: &str, found: T, wanted: T) -> Verdict {
    if found == wanted {
        Ok(())
    } else {
        Err(format!("{what}: found {found:?}, wanted {wanted:?}"))
    }
}

pub fn none<T: Debug>(what: &str, found: impl IntoIterator<Item = T>) -> Verdict {
    let found = Vec::from_iter(found);
    if found.is_empty() { Ok(()) } else { Err(format!("{what}: {found:?}")) }
}

impl Bench {
    /// Holds at every moment.
    pub async fn check_safety(&self, takes_all_down: bool) -> Verdict {
        let is_foreign =
            |serial: Option<u64>| serial.is_some_and(|s| self.strangers.contains_key(&s));
        // Asking for an ID that a stranger has just taken does nothing to the stranger.
        let claims = |path: &str| path.ends_with("/clone") || path.ends_with("/qemu");
        let calls = self.sim.mutations().into_iter();
        none("calls to a foreign VM", calls.filter(|c| is_foreign(c.serial) && !claims(&c.path)))?;
        let changed =
            self.strangers.values().filter(|vm| self.sim.vm(vm.vmid).as_ref() != Some(vm));
        none("foreign VMs that changed", changed)?;
        let volumes: BTreeSet<_> = self.sim.volumes().into_iter().map(|volume| volume.id).collect();
        none("foreign disks that went", self.foreign_disks.difference(&volumes))?;

        let mut violations = self.sim.violations();
        violations.retain(|violation| {
            use Violation::{Emptied, InitialisedAgain, RestoredBesideOld};
            !takes_all_down
                || matches!(violation, InitialisedAgain(_) | Emptied(_) | RestoredBesideOld(_))
        });
        none("violations", violations)?;
        none("schema violations", self.sim.schema_violations())?;

        let records = self.state().await.map(|state| state.machines).unwrap_or_default();
        let recorded: BTreeSet<_> = records.into_values().filter_map(|r| r.footprint.id).collect();
        let vms = self.own_vms();
        if !self.state_is_old.load(Ordering::Relaxed) {
            let lacked = vms.iter().filter(|vm| !recorded.contains(&vm.vmid.to_string()));
            none("VMs that the state lacks", lacked)?;
        }
        let mut names = BTreeSet::new();
        none(
            "duplicates",
            vms.iter().filter(|vm| !vm.name().is_empty() && !names.insert(vm.name())),
        )
    }

    /// Holds after a run that succeeded.
    pub async fn check_built(&self, design: &Design) -> Verdict {
        self.check_safety(false).await?;
        check_cluster(&self.sim, &self.own_vms(), design)?;
        if !self.has_forgotten {
            check_recorded_settings(&self.sim, &self.own_vms(), design)?;
        }
        self.check_no_stray_volumes(true)?;
        let next =
            self.plan(&(*design).into()).await.map_err(|why| format!("the next plan: {why:?}"))?;
        none("changes in the next plan", next.plan.summary.changes)
    }

    pub async fn check_destroyed(&self) -> Verdict {
        self.check_safety(true).await?;
        none("VMs left", self.own_vms())?;
        none("state left", self.state().await.map(|state| state.machines))?;
        self.check_no_stray_volumes(false)
    }

    fn check_no_stray_volumes(&self, images_may_stay: bool) -> Verdict {
        let vms = self.sim.vms();
        let drives =
            vms.iter().flat_map(|vm| &vm.config).filter(|(key, _)| !key.starts_with("unused"));
        let attached: BTreeSet<_> =
            drives.filter_map(|(_, value)| value.split(',').next()).collect();
        let strays = self.sim.volumes().into_iter().filter(|volume| {
            let wanted =
                attached.contains(volume.id.as_str()) || self.foreign_disks.contains(&volume.id);
            !wanted && (volume.owner.is_some() || !images_may_stay)
        });
        none("stray volumes", strays)
    }
}

/// Exactly the design's machines run, and form the design's cluster.
pub fn check_cluster(sim: &Sim, vms: &[Vm], design: &Design) -> Verdict {
    let names: BTreeSet<_> = vms.iter().map(|vm| vm.name().to_owned()).collect();
    let of = |pool| Vec::from_iter(names.iter().filter(|n| n.starts_with(&prefix(pool))).cloned());
    // Which ordinals are in use depends on the cluster's past.
    let sizes = design.pool_sizes().map(|(pool, _)| (pool, of(pool).len() as u32));
    same(&format!("pool sizes of {names:?}"), sizes, design.pool_sizes())?;
    same("machines", vms.len(), design.names().len())?;
    let members = of("control");
    none(
        "retired machines",
        members.iter().filter(|n| design.founder_retired && n.ends_with("-1")),
    )?;
    for vm in vms {
        let what = |what: &str| format!("{what} of {}", vm.name());
        same(
            &what("power, lock and pending"),
            (vm.running, vm.get("lock"), vm.pending.len()),
            (true, None, 0),
        )?;
        same(&what("cores"), vm.get("cores"), Some(&design.cores.to_string()))?;
        let size = vm.config["scsi0"].split(',').find_map(|option| option.strip_prefix("size="));
        same(&what("disk"), size, Some(&format!("{}G", design.disk_gib)))?;
    }
    let nodes = sim.nodes();
    let node_names = Vec::from_iter(nodes.iter().map(|node| node.name.clone()));
    same("Nodes", node_names, [of("control"), of("workers")].concat())?;
    let amiss = nodes.iter().filter(|node| {
        !node.ready || !node.schedulable || !node.kubelet_version.starts_with(design.kubernetes())
    });
    none("Nodes that are not as designed", amiss)?;
    none("control planes that the endpoint passes over", sim.withdrawn())?;
    same("members", sim.members(), members)
}

/// Keys, labels and add-ons. A plan compares these with the state and not with the cluster, so an
/// older state does not undo what later runs did to them.
pub fn check_recorded_settings(sim: &Sim, vms: &[Vm], design: &Design) -> Verdict {
    for vm in vms {
        let has_key =
            sim.authorized_keys(vm.vmid).is_some_and(|keys| keys.iter().any(|k| k == USER_KEY));
        same(
            &format!("user's key of {}", vm.name()),
            has_key,
            design.user_key && design.flavour != Flavour::Talos,
        )?;
    }
    let objects = sim.objects().into_iter().map(|object| object.name);
    let wanted = ADDONS[design.addons].iter().flat_map(|(_, objects)| *objects);
    same(
        "add-ons' objects",
        BTreeSet::from_iter(objects.filter(|name| name.starts_with("addon-"))),
        wanted.map(|name| (*name).to_owned()).collect(),
    )?;
    let mut nodes = sim.nodes();
    nodes.retain(|node| node.metadata.labels.contains_key("tier") != design.labelled);
    none("Nodes with the wrong labels", nodes)
}

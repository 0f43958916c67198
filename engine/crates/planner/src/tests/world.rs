//! A document, a state and a site, and what each action of a plan leaves of them.

use std::collections::BTreeMap;

use poolwright_model::blueprint::versions;
use poolwright_model::fleet::NodeStatus;
use poolwright_model::intent::{Goal, Options};
use poolwright_model::mark::Owner;
use poolwright_model::observation::{Expiry, Observation, Seen, Urgency};
use poolwright_model::plan::{Action, Milestone, Operation, Plan};
use poolwright_model::state::{
    Disruption, Founding, MachineRecord, Phase, Refounding, State, Transition,
};
use poolwright_model::wit::KUBERNETES;
use serde_json::Value;

use super::site::{Condition, Site, Vm};
use crate::{Plugins, Refusal, Request};

#[derive(Clone)]
pub struct World {
    pub document: Value,
    pub state: Option<State>,
    pub backup: Option<State>,
    pub site: Site,
    /// Of the control planes whose certificates are no longer fresh.
    pub urgency: BTreeMap<String, Urgency>,
    plugins: Plugins,
}

impl World {
    pub fn new(document: Value) -> Self {
        let flavour = super::native::flavour(document["flavour"]["use"].as_str().unwrap());
        let plugins = Plugins {
            layout: (super::native::spread(), serde_json::json!({})),
            chain: crate::Chain { flavour, extensions: Vec::new() },
            guards: Vec::new(),
        };
        Self {
            document,
            state: None,
            backup: None,
            site: Site::new(),
            urgency: BTreeMap::new(),
            plugins,
        }
    }

    pub fn built(document: Value) -> Self {
        let mut world = Self::new(document);
        let plan = world.plan(&Goal::Converge, &Options::default()).unwrap();
        world.apply(&plan, 0..plan.actions.len());
        world
    }

    /// A refusal is one line for each problem.
    pub fn plan(&self, goal: &Goal, options: &Options) -> Result<Plan, String> {
        let owner =
            Owner { tenant: "t".into(), cluster: "t".into(), cluster_id: Default::default() };
        let planned = crate::plan(&Request {
            owner: &owner,
            site: "site",
            cluster: &super::cluster(&self.document),
            document: &self.document,
            state: self.state.as_ref(),
            neighbours: &[],
            survey: &self.site,
            observation: &self.observation(),
            addons: &BTreeMap::new(),
            plugins: &self.plugins,
            grants: &Default::default(),
            host_labels: &BTreeMap::new(),
            closed_hosts: &Default::default(),
            backup: self.backup.as_ref().filter(|_| matches!(goal, Goal::Restore { .. })),
            secret_revisions: &BTreeMap::new(),
            allocations: &BTreeMap::new(),
            goal,
            options,
            begun: None,
            source: None,
            circumstances: &Default::default(),
        });
        planned.map_err(|refusal| match refusal {
            Refusal::Plugin(failure) => panic!("{failure}"),
            Refusal::Problems(problems)
            | Refusal::Unsafe(problems)
            | Refusal::Locked(problems)
            | Refusal::NoSuchMachine(problems) => {
                let lines = problems.iter().map(|p| (&p.message, p.help.as_deref().unwrap_or("")));
                lines.map(|(message, help)| format!("{message}; {help}\n")).collect()
            }
        })
    }

    /// The Nodes are seen only while some machine hangs, so that both kinds of plan are made.
    fn observation(&self) -> Observation {
        let expiry = |urgency| Expiry { at: Default::default(), urgency };
        let certificates = self.urgency.iter().map(|(n, u)| (n.clone(), expiry(*u))).collect();
        if self.site.vms.values().all(|vm| vm.condition != Condition::Hung) {
            return Observation { certificates, ..Observation::default() };
        }
        let node = |record: &MachineRecord| {
            let name = &record.machine.name;
            let status = NodeStatus {
                ready: self.site.vms.get(name).is_some_and(|vm| vm.condition == Condition::Running),
                message: String::new(),
                pressures: Vec::new(),
                schedulable: true,
                cordoned_by_engine: false,
                kubelet_version: record.versions.get(KUBERNETES)?.clone(),
                boot_id: String::new(),
                os_image: String::new(),
            };
            (record.machine.is_node() && record.phase() < Phase::Deleting)
                .then(|| (name.clone(), status))
        };
        let records = self.state.iter().flat_map(|state| state.machines.values());
        let nodes = Seen::Known(records.filter_map(node).collect());
        Observation { nodes, certificates, ..Observation::default() }
    }

    pub fn set(&mut self, machine: &str, condition: Condition) {
        self.site.vms.get_mut(machine).unwrap().condition = condition;
    }

    /// Takes a host offline, with all that is on it.
    pub fn switch_off(&mut self, host: &str) {
        self.site.inventory.hosts.iter_mut().for_each(|known| known.online &= known.name != host);
        let records = self.state.iter().flat_map(|state| state.machines.values());
        for record in records.filter(|record| record.footprint.host == host) {
            let vm = self.site.vms.entry(record.machine.name.clone());
            vm.and_modify(|vm| vm.condition = Condition::Unseen);
        }
    }

    /// Carries out the actions at these positions.
    pub fn apply(&mut self, plan: &Plan, positions: impl IntoIterator<Item = usize>) {
        let (serial, mut machines) =
            self.state.take().map(|state| (state.serial, state.machines)).unwrap_or_default();
        machines.extend(plan.corrected.iter().map(|r| (r.machine.name.clone(), r.clone())));
        let mut state = State { serial: serial + 1, cluster: plan.record.clone(), machines };
        for position in positions {
            self.act(&mut state, plan, position);
        }
        self.state = Some(state);
    }

    fn act(&mut self, state: &mut State, plan: &Plan, position: usize) {
        let Action { subject, operation, .. } = &plan.actions[position];
        let State { cluster, machines, .. } = state;
        let wanted = versions(&cluster.blueprint);
        match operation {
            Operation::Resource(change) => drop(self.site.images.insert(change.resource.clone())),
            Operation::Create { machine, .. } => {
                assert!(self.site.images.contains(&machine.hardware.image.source.name()));
                let vm = Vm { condition: Condition::Running, cores: machine.hardware.cores };
                assert!(self.site.vms.insert(subject.clone(), vm).is_none());
                let mut record = MachineRecord::new((**machine).clone());
                record.life.apply(Transition::Created);
                machines.insert(subject.clone(), record);
            }
            Operation::Record(Milestone::Renewed) | Operation::Reset(_) => {
                self.urgency.remove(subject);
            }
            Operation::Delete => {
                self.urgency.remove(subject);
                self.site.vms.remove(subject);
                machines.remove(subject);
            }
            Operation::ClusterUnit { unit, hash } => {
                cluster.units.insert(unit.name.clone(), hash.clone());
            }
            Operation::FetchCredentials(_) => {
                cluster.credentials_for = Some(cluster.versions.clone())
            }
            Operation::Record(Milestone::SnapshotTaken) => cluster.snapshot_for = wanted.clone(),
            Operation::Record(Milestone::ClusterUpgraded) => cluster.versions = wanted.clone(),
            Operation::Record(Milestone::Initialising) => {
                cluster.founding = Founding::Initialising { machine: subject.clone() };
            }
            Operation::Record(Milestone::Initialised) => cluster.founding = Founding::Initialised,
            Operation::Record(milestone @ (Milestone::RefoundingBegun | Milestone::Refounded)) => {
                let serving = *milestone == Milestone::Refounded;
                cluster.refounding = Some(Refounding { backup: plan.restores.clone(), serving });
                cluster.versions = wanted.clone();
            }
            Operation::Record(Milestone::EndpointSettled) => cluster.endpoint_unsettled = false,
            Operation::Record(Milestone::RefoundingOver) => cluster.refounding = None,
            _ => {}
        }

        let Some(record) = machines.get_mut(subject) else { return };
        let (phase, vm) = (record.phase(), self.site.vms.get_mut(subject));
        match (operation, vm) {
            (Operation::Start, Some(vm)) if vm.condition == Condition::Stopped => {
                vm.condition = Condition::Running;
            }
            (Operation::Stop, Some(vm)) => vm.condition = Condition::Stopped,
            (Operation::Update { machine, forget, .. }, Some(vm)) => {
                if vm.condition == Condition::Stopped {
                    vm.cores = machine.hardware.cores;
                }
                record.machine = (**machine).clone();
                record.units.retain(|name, _| !forget.contains(name));
            }
            (Operation::Unit { unit, hash: Some(hash) }, _) => {
                record.units.insert(unit.name.clone(), hash.clone());
            }
            (Operation::SyncNode(node), _) => record.node = Some(node.clone()),
            (Operation::Disrupt { drain, reboot }, _) => {
                let (cordoned, reboot) = (drain.is_some(), *reboot);
                record.life.take_out_of_service(Disruption { cordoned, reboot, stale_boot: None });
            }
            (Operation::Migrate(host), _) => record.footprint.host = host.clone(),
            (Operation::Reset(_), _) => record.note_reset(Default::default()),
            (Operation::Reach, _) => record.life.apply(Transition::Booted),
            (Operation::AwaitReady, _) => record.life.apply(Transition::InService),
            (Operation::Record(milestone), _) => match milestone {
                Milestone::Initialising => record.life.apply(Transition::JoinBegun),
                Milestone::Initialised => record.life.apply(Transition::Joined),
                Milestone::Life(transition) => record.life.apply(*transition),
                Milestone::Rebooted => record.life.apply(Transition::Rebooted),
                Milestone::Renewed => record.renewal_owed = false,
                Milestone::Upgraded => record.versions = wanted.clone(),
                _ => {}
            },
            _ => {}
        }
        if phase < Phase::Joined && record.phase() == Phase::Joined {
            record.versions = wanted;
        }
    }
}

//! A site with room for anything, on which each image has to be uploaded once.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::Problem;
use poolwright_model::cluster::Pool;
use poolwright_model::machine::Machine;
use poolwright_model::plan::{Difference, Impact, Verb};
use poolwright_model::provider::{
    Dimensions, Marked, Mobility, ResourceChange, Sighting, Survey, Wanted, Work,
};
use poolwright_model::state::MachineRecord;
use poolwright_model::wit::common::{Host, Inventory};
use poolwright_model::wit::placing::Candidate;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    Running,
    /// It runs, and its Node is not Ready.
    Hung,
    Stopped,
    Unseen,
}

#[derive(Clone)]
pub struct Vm {
    pub condition: Condition,
    pub cores: u32,
}

#[derive(Clone)]
pub struct Site {
    pub inventory: Inventory,
    pub vms: BTreeMap<String, Vm>,
    pub images: BTreeSet<String>,
    pub mobility: Mobility,
}

impl Site {
    pub fn new() -> Self {
        let host = |name: &str| Host {
            name: name.to_owned(),
            region: None,
            zone: None,
            online: true,
            cores: 1000,
            memory: 1 << 44,
            used_cores: 0,
            used_memory: 0,
            labels: Vec::new(),
            storages: Vec::new(),
            networks: Vec::new(),
            extra: "{}".to_owned(),
        };
        let hosts = ["a", "b", "c"].map(host).into();
        let inventory =
            Inventory { provider: "proxmox".into(), hosts, images: Vec::new(), extra: "{}".into() };
        Self { inventory, vms: BTreeMap::new(), images: BTreeSet::new(), mobility: Mobility::Live }
    }
}

impl Survey for Site {
    fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    fn candidate(&self, pool: &Pool, host: &str) -> Result<Candidate, Vec<Problem>> {
        let (cores, memory) = (pool.hardware.cores, pool.hardware.memory.0);
        Ok(Candidate { host: host.to_owned(), cores, memory, disks: Vec::new() })
    }

    fn dimensions(&self, machine: &Machine) -> Dimensions {
        Dimensions { cores: machine.hardware.cores, memory: machine.hardware.memory.0, disk: 0 }
    }

    fn sighting(&self, record: &MachineRecord) -> Sighting {
        let (name, host) = (record.machine.name.clone(), record.footprint.host.clone());
        match self.vms.get(&name).map(|vm| vm.condition) {
            None => Sighting::Absent,
            Some(Condition::Unseen) => Sighting::Unknown { reason: "its host is offline".into() },
            Some(condition) => {
                let running = condition != Condition::Stopped;
                Sighting::Present { id: name, host, running, paused: false }
            }
        }
    }

    fn marked(&self) -> Vec<Marked> {
        Vec::new()
    }

    fn assign(&self, _: &mut [&mut Machine], _: &BTreeSet<String>) -> Vec<Problem> {
        Vec::new()
    }

    fn differences(
        &self,
        record: &MachineRecord,
        new: &Machine,
    ) -> Result<Vec<Difference>, Problem> {
        let (vm, old, new) = (&self.vms[&new.name], &record.machine.hardware, &new.hardware);
        let (old_image, new_image) = (old.image.source.name(), new.image.source.name());
        let all = [
            Difference::new("cores", vm.cores, new.cores, Impact::Reboot),
            Difference::new("disk", old.root.size, new.root.size, Impact::Live),
            Difference::new("image", old_image, new_image, Impact::NewMachinesOnly),
        ];
        Ok(all.into_iter().filter(|difference| difference.from != difference.to).collect())
    }

    fn mobility(&self, _: &MachineRecord, _: &str) -> Mobility {
        self.mobility.clone()
    }

    fn before_host_returns(&self, _: &MachineRecord) -> String {
        "Switch it off.".to_owned()
    }

    fn resources(&self, wanted: Option<&Wanted<'_>>) -> Vec<ResourceChange> {
        let machines = wanted.iter().flat_map(|wanted| wanted.creating);
        let needed: BTreeSet<_> = machines.map(|m| m.hardware.image.source.name()).collect();
        let upload = |image: &String| ResourceChange {
            resource: image.clone(),
            verb: Verb::Create,
            reason: "a machine needs it".to_owned(),
            after: Vec::new(),
            data: serde_json::Value::Null,
        };
        needed.difference(&self.images).map(upload).collect()
    }

    fn preflight(&self, _: &Work<'_>) -> Vec<Problem> {
        Vec::new()
    }
}

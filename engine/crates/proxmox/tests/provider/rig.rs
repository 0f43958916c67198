//! A provider, a site and machines to make on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use poolwright_model::cluster::Cluster;
use poolwright_model::grants::Grants;
use poolwright_model::hardware::{Artefact, Hardware, Location};
use poolwright_model::machine::{Machine, Nic};
use poolwright_model::mark::Owner;
use poolwright_model::plan::Impact;
use poolwright_model::provider::{
    Job, Login, MachineLog, Provider, Report, ResourceChange, Scope, Sighting, Survey,
};
use poolwright_model::state::{Footprint, MachineRecord};
use poolwright_model::units::{Mac, Size};
use poolwright_model::{Failure, Result, Secret};
use poolwright_proxmox::Proxmox;
use poolwright_sim::{Effect, Faults, Injection, Options, Sim};
use serde_json::{Value, json};
use uuid::Uuid;

pub const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPv/+vv/+vv/+vv/+vv/+vv/+vv/+vv/+vv/+vv/+vv/ engine";

pub struct Rig {
    pub sim: Sim,
    pub proxmox: Proxmox,
    pub owner: Owner,
    /// What surveys are told of the document.
    pub cluster: Option<Cluster>,
}

/// A machine and its journal.
pub struct Subject {
    pub machine: Machine,
    pub log: Log,
}

#[derive(Default)]
pub struct Log {
    footprint: Mutex<Footprint>,
    pub warnings: Mutex<Vec<String>>,
    /// The journal fails after this many more writes.
    pub writes_left: Mutex<Option<usize>>,
}

impl Report for Log {
    fn progress(&self, _: &str) {}

    fn warn(&self, message: &str) {
        self.warnings.lock().unwrap().push(message.to_owned());
    }
}

#[async_trait]
impl MachineLog for Log {
    fn footprint(&self) -> Footprint {
        self.footprint.lock().unwrap().clone()
    }

    async fn remember(&self, footprint: Footprint) -> Result<()> {
        if let Some(left) = &mut *self.writes_left.lock().unwrap() {
            *left = left.checked_sub(1).ok_or_else(|| Failure::new("the disk is full"))?;
        }
        *self.footprint.lock().unwrap() = footprint;
        Ok(())
    }

    async fn boot_data(&self) -> Result<Option<Secret>> {
        Ok(None)
    }
}

impl Subject {
    pub fn new(ordinal: u8, host: &str, change: impl FnOnce(&mut Hardware)) -> Self {
        let mut hardware: Hardware = serde_json::from_value(json!({
            "cores": 2, "sockets": 1, "memory": "4GiB", "tags": ["Web", "k8s"],
            "image": {
                "source": { "template": "debian-12" }, "os": "debian", "arch": "amd64", "properties": {},
            },
            "root": disk(0, "20GiB"),
            "data_disks": [disk(1, "1536MiB")],
            "nics": [{
                "name": "lan", "addressing": "static", "addresses": [], "macs": [],
                "network": {
                    "cidr": "192.168.0.0/24", "gateway": "192.168.0.1", "bridge": "vmbr0",
                    "nameservers": ["192.168.0.1"], "routes": [], "openstack": {},
                },
            }],
            "proxmox": {}, "openstack": {},
        }))
        .unwrap();
        change(&mut hardware);
        let machine = Machine {
            name: Machine::name_of("demo", "workers", ordinal.into()),
            pool: "workers".into(),
            ordinal: ordinal.into(),
            role: "worker".into(),
            instance: Uuid::from_u128(ordinal.into()),
            host: host.into(),
            region: None,
            zone: None,
            id: Some((99 + u32::from(ordinal)).to_string()),
            hardware: Arc::new(hardware),
            nics: vec![Nic {
                ipv6: None,
                mac: Some(Mac([2, 0, 0, 0, 0xAB, ordinal])),
                address: Some([192, 168, 0, 100 + ordinal].into()),
            }],
            labels: BTreeMap::new(),
            taints: Vec::new(),
            settings: json!({}),
            reason: String::new(),
            surge: false,
            adopted: false,
            protect: false,
        };
        let footprint = Footprint { host: host.into(), ..Footprint::default() };
        Self { machine, log: Log { footprint: footprint.into(), ..Log::default() } }
    }

    pub fn plain(ordinal: u8) -> Self {
        Self::new(ordinal, "pve1", |_| {})
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Hardware)) {
        change(Arc::make_mut(&mut self.machine.hardware));
    }

    pub fn id(&self) -> u32 {
        self.log.footprint().id.unwrap().parse().unwrap()
    }

    pub fn record(&self) -> MachineRecord {
        MachineRecord {
            footprint: self.log.footprint(),
            ..MachineRecord::new(self.machine.clone())
        }
    }
}

fn disk(slot: u8, size: &str) -> Value {
    json!({
        "bus": "scsi", "slot": slot, "size": size, "storage": "local-lvm",
        "backup": true, "iothread": false, "discard": false, "ssd": false,
    })
}

pub fn artefact() -> Artefact {
    Artefact { location: Location::Path("image.img".into()), checksum: "ab".repeat(32) }
}

/// The change that puts [`artefact`] on the storage `local` of `pve1`.
pub fn upload(content: &str, smallest_disk: Size) -> ResourceChange {
    serde_json::from_value(json!({
        "resource": "image", "verb": "create", "reason": "", "after": [],
        "data": {
            "do": "upload-image", "artefact": artefact(), "smallest-disk": smallest_disk,
            "shelf": { "host": "pve1", "storage": "local", "content": content },
        },
    }))
    .unwrap()
}

impl Rig {
    pub async fn start() -> Self {
        Self::with(Options::default()).await
    }

    pub async fn with(options: Options) -> Self {
        let sim = Sim::start(options).await.unwrap();
        let proxmox = Proxmox::new(&sim.site(), &Grants::default(), sim.artefacts()).unwrap();
        let owner =
            Owner { tenant: "local".into(), cluster: "demo".into(), cluster_id: Uuid::max() };
        Self { sim, proxmox, owner, cluster: None }
    }

    /// As a new process would have it.
    pub fn restart(&mut self) {
        self.proxmox =
            Proxmox::new(&self.sim.site(), &Grants::default(), self.sim.artefacts()).unwrap();
    }

    pub fn inject(&self, matching: &str, effect: Effect) {
        let injections = vec![Injection::once(matching, 1, effect)];
        self.sim.set_faults(Faults { injections, ..Faults::default() });
    }

    pub fn job<'a>(&'a self, subject: &'a Subject) -> Job<'a> {
        Job { owner: &self.owner, machine: &subject.machine, log: &subject.log }
    }

    pub async fn create(&self, subject: &Subject) -> Result<()> {
        let login = Login { user: "poolwright".into(), authorized_keys: vec![KEY.into()] };
        let login = Some(&login).filter(|_| subject.machine.hardware.image.os != "talos");
        self.proxmox.create(&self.job(subject), login).await
    }

    pub async fn delete(&self, subject: &Subject) -> Result<()> {
        self.proxmox.delete(&self.job(subject)).await
    }

    pub async fn survey(&self, subject: &Subject) -> Box<dyn Survey> {
        let records = [(subject.machine.name.clone(), subject.record())].into();
        let scope = Scope {
            host_labels: &BTreeMap::new(),
            moves_machines: false,
            hands_over: false,
            abandoned: &[],
            owner: &self.owner,
            cluster: self.cluster.as_ref(),
            regions: &BTreeSet::new(),
            records: &records,
        };
        self.proxmox.survey(&scope).await.unwrap()
    }

    pub async fn sighting(&self, subject: &Subject) -> Sighting {
        self.survey(subject).await.sighting(&subject.record())
    }

    pub async fn differences(&self, subject: &Subject) -> Vec<(String, Impact)> {
        let survey = self.survey(subject).await;
        let differences = survey.differences(&subject.record(), &subject.machine).unwrap();
        differences.into_iter().map(|difference| (difference.field, difference.impact)).collect()
    }

    pub fn config(&self, subject: &Subject) -> BTreeMap<String, String> {
        self.sim.vm(subject.id()).unwrap().config
    }

    pub fn count(&self, path_end: &str) -> usize {
        self.sim.requests().iter().filter(|request| request.path.ends_with(path_end)).count()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.sim.schema_violations(), Vec::<String>::new());
        }
    }
}

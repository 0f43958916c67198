//! Stands in for the planner and the executor: one cluster, driven through the provider's traits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::future::try_join_all;
use poolwright_document::{Context, Document};
use poolwright_model::cluster::Cluster;
use poolwright_model::grants::Grants;
use poolwright_model::hardware::Artefact;
use poolwright_model::machine::{Machine, Nic};
use poolwright_model::mark::Owner;
use poolwright_model::provider::{
    Artefacts, Job, Login, MachineLog, Provider, Report, ResourceChange, Scope, Sighting, Survey,
    Wanted,
};
use poolwright_model::state::{Footprint, Life, MachineRecord};
use poolwright_model::{Failure, Result, Secret};
use poolwright_openstack::Openstack;
use uuid::Uuid;

use crate::mock::{Mock, PASSWORD};

pub const CLUSTER: &str = "
name: demo
flavour: { use: kubeadm, version: v1.34.3 }
admin-access: [203.0.113.0/24]
networks:
  lan: { cidr: 192.168.0.0/24, gateway: 192.168.0.1 }
defaults: { image: { template: debian }, openstack: { instance-type: small } }
pools:
  control: { role: control-plane, size: 1, addresses: 192.168.0.11-192.168.0.19 }
  workers: { size: 50, addresses: 192.168.0.21-192.168.0.99 }
";

pub fn cluster(text: &str) -> Cluster {
    let context = Context { base: Path::new("."), trusted: true, grants: &Grants::default() };
    let validated = poolwright_document::cluster(&Document::parse("test", text).unwrap(), &context);
    assert_eq!(validated.problems, []);
    validated.cluster.unwrap()
}

struct NoArtefacts;

#[async_trait]
impl Artefacts for NoArtefacts {
    async fn fetch(&self, _: &Artefact) -> Result<PathBuf> {
        Err(Failure::new("these tests have no artefacts"))
    }

    async fn fetch_unpacked(&self, artefact: &Artefact) -> Result<PathBuf> {
        self.fetch(artefact).await
    }

    async fn published_checksum(
        &self,
        _: &poolwright_model::hardware::Location,
        _: &str,
    ) -> Result<String> {
        unreachable!("only the runner reads lists")
    }
}

/// `more` goes into the cloud's entry in clouds.yaml.
pub fn provider(mock: &Mock, password: &str, more: &str, grants: &Grants) -> Openstack {
    let folder = tempfile::tempdir().unwrap();
    let (file, url) = (folder.path().join("clouds.yaml"), mock.world().url.clone());
    std::fs::write(folder.path().join("ca.pem"), &mock.certificate).unwrap();
    let more = more.replace("FOLDER", folder.path().to_str().unwrap());
    let auth = format!("{{ auth_url: '{url}', username: u, password: {password}, project_id: p }}");
    std::fs::write(
        &file,
        format!("clouds: {{ mock: {{ region_name: One, auth: {auth}, {more} }} }}"),
    )
    .unwrap();
    Openstack::new(Some("mock"), Some(&file), grants, Arc::new(NoArtefacts)).unwrap()
}

#[derive(Default)]
pub struct Log {
    pub footprint: Mutex<Footprint>,
    pub boot_data: Option<String>,
}

impl Report for Log {
    fn progress(&self, _: &str) {}
    fn warn(&self, _: &str) {}
}

#[async_trait]
impl MachineLog for Log {
    fn footprint(&self) -> Footprint {
        self.footprint.lock().unwrap().clone()
    }

    async fn remember(&self, footprint: Footprint) -> Result<()> {
        *self.footprint.lock().unwrap() = footprint;
        Ok(())
    }

    async fn boot_data(&self) -> Result<Option<Secret>> {
        let mac = self.footprint().nics[0].mac.unwrap().to_string();
        Ok(self.boot_data.as_ref().map(|text| text.replace("MAC", &mac).into_bytes().into()))
    }
}

pub struct Rig {
    pub mock: Mock,
    pub provider: Openstack,
    pub owner: Owner,
    pub cluster: Cluster,
    pub machines: Vec<Machine>,
    pub logs: Vec<Log>,
}

impl Rig {
    /// With its shared resources made, and no machine yet.
    pub async fn new(workers: u32) -> Self {
        let (mock, cluster) = (Mock::start(false).await, cluster(CLUSTER));
        let machines: Vec<_> = (1..=workers).map(|ordinal| worker(&cluster, ordinal)).collect();
        let rig = Self {
            provider: provider(&mock, PASSWORD, "", &Grants::default()),
            owner: Owner {
                tenant: "local".into(),
                cluster: "demo".into(),
                cluster_id: Uuid::new_v4(),
            },
            logs: machines.iter().map(|_| Log::default()).collect(),
            mock,
            cluster,
            machines,
        };
        rig.apply(&rig.changes().await.unwrap()).await.unwrap();
        rig
    }

    pub async fn built(workers: u32) -> Self {
        let rig = Self::new(workers).await;
        rig.create(None).await.unwrap();
        rig
    }

    pub fn job(&self, index: usize) -> Job<'_> {
        Job { owner: &self.owner, machine: &self.machines[index], log: &self.logs[index] }
    }

    pub async fn create(&self, login: Option<&Login>) -> Result<()> {
        let create = |index| async move { self.provider.create(&self.job(index), login).await };
        try_join_all((0..self.machines.len()).map(create)).await.map(drop)
    }

    pub fn record(&self, index: usize) -> MachineRecord {
        let (footprint, new) = (self.logs[index].footprint(), self.machines[index].clone());
        MachineRecord { footprint, life: Life::Created, ..MachineRecord::new(new) }
    }

    pub async fn survey(&self) -> Result<Box<dyn Survey>> {
        let records = (0..self.machines.len()).map(|index| self.record(index));
        let records: BTreeMap<_, _> = records.map(|r| (r.machine.name.clone(), r)).collect();
        let (cluster, regions) = (Some(&self.cluster), &BTreeSet::new());
        self.provider
            .survey(&Scope {
                host_labels: &Default::default(),
                moves_machines: false,
                hands_over: false,
                owner: &self.owner,
                cluster,
                regions,
                records: &records,
                abandoned: &[],
            })
            .await
    }

    pub async fn sighting(&self) -> Sighting {
        self.survey().await.unwrap().sighting(&self.record(0))
    }

    pub async fn changes(&self) -> Result<Vec<ResourceChange>> {
        let machines: Vec<_> = self.machines.iter().collect();
        let wanted =
            Wanted { cluster: &self.cluster, machines: &machines, creating: &[], ports: &[] };
        Ok(self.survey().await?.resources(Some(&wanted)))
    }

    pub async fn apply(&self, changes: &[ResourceChange]) -> Result<()> {
        for change in changes {
            self.provider.change_resource(&self.owner, change, &Log::default()).await?;
        }
        Ok(())
    }
}

pub fn worker(cluster: &Cluster, ordinal: u32) -> Machine {
    let hardware = cluster.pools["workers"].hardware.clone();
    Machine {
        name: Machine::name_of("demo", "workers", ordinal),
        pool: "workers".into(),
        ordinal,
        role: "worker".into(),
        instance: Uuid::new_v4(),
        host: "One/nova".into(),
        region: Some("One".into()),
        zone: Some("nova".into()),
        id: None,
        nics: vec![Nic {
            ipv6: None,
            mac: None,
            address: hardware.nics[0].addresses[0].nth((ordinal - 1).into()),
        }],
        hardware: Arc::new(hardware),
        labels: BTreeMap::new(),
        taints: Vec::new(),
        settings: serde_json::json!({}),
        reason: String::new(),
        surge: false,
        adopted: false,
        protect: false,
    }
}

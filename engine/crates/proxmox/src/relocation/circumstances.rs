//! What bears on a migration and is in no VM's configuration. Each part is read only for a cluster
//! that depends on it.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::api::wire::Number;
use crate::api::{Api, Kind, Outcome, Params, node_path};
use crate::catalogue::Catalogue;
use crate::ha::{self, Outlook};
use crate::vm::Vm;
use crate::vm::dns::{self, HostDns};

pub struct Circumstances {
    /// By host.
    pub dns: BTreeMap<String, HostDns>,
    pub cpus: BTreeMap<String, Processor>,
    replication: Vec<ReplicationJob>,
    preconditions: BTreeMap<u32, Preconditions>,
}

#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Processor {
    model: String,
    flags: String,
}

#[derive(Deserialize)]
struct HostStatus {
    cpuinfo: Processor,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplicationJob {
    guest: Number,
    target: String,
}

/// The answer to `GET …/migrate`. Older versions leave parts out.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Preconditions {
    #[serde(rename = "not_allowed_nodes")]
    objections: BTreeMap<String, Objections>,
    mapped_resource_info: BTreeMap<String, MappedDevice>,
    dependent_ha_resources: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Objections {
    unavailable_resources: Vec<String>,
    blocking_ha_resources: Vec<BlockingResource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BlockingResource {
    sid: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct MappedDevice {
    live_migration: Number,
}

impl Circumstances {
    pub async fn read(api: &Api, catalogue: &Catalogue, vms: &[&Vm]) -> Outcome<Self> {
        let vms = if catalogue.hosts.len() > 1 { vms } else { &[] };
        let is_on_zfs = |vm: &&Vm| {
            let host = catalogue.hosts.get(&vm.host);
            let mut storages = vm.disks().filter_map(|disk| host?.storage(disk.storage()?));
            storages.any(|storage| storage.kind == "zfspool")
        };
        let mut special = Vec::new();
        for vm in vms {
            if catalogue.is_ha_managed(vm.id) || vm.host_devices().any(|(_, is_mapped)| is_mapped) {
                special.push((vm.id, vm.path("/migrate")));
            }
        }
        let of_hosts = |needed: bool, rest: &str| -> Vec<(String, String)> {
            let hosts = catalogue.hosts.values().filter(|host| needed && host.online);
            hosts.map(|host| (host.name.clone(), node_path(&host.name, rest))).collect()
        };
        let dns = of_hosts(vms.iter().any(|vm| dns::follows_host(vm)), "dns");
        let statuses = of_hosts(vms.iter().any(|vm| vm.has_host_cpu()), "status");
        let replication = vms.iter().any(is_on_zfs).then(|| ((), "/cluster/replication".into()));
        let (dns, statuses, replication, preconditions) = futures::try_join!(
            read_each(api, dns),
            read_each::<_, HostStatus>(api, statuses),
            read_each::<_, Vec<ReplicationJob>>(api, Vec::from_iter(replication)),
            read_each(api, special),
        )?;
        Ok(Self {
            dns,
            cpus: statuses.into_iter().map(|(host, status)| (host, status.cpuinfo)).collect(),
            replication: replication.into_values().flatten().collect(),
            preconditions,
        })
    }

    /// The hosts that hold copies of the VM's disks.
    pub fn replicas(&self, vmid: u32) -> Vec<&str> {
        let jobs = self.replication.iter().filter(|job| job.guest.small() == vmid);
        jobs.map(|job| job.target.as_str()).collect()
    }

    pub fn lacks_mapping(&self, vmid: u32, key: &str, host: &str) -> bool {
        let objections = self.preconditions.get(&vmid).and_then(|found| found.objections.get(host));
        objections.is_some_and(|found| found.unavailable_resources.iter().any(|k| k == key))
    }

    pub fn moves_live(&self, vmid: u32, key: &str) -> bool {
        let device = self.preconditions.get(&vmid).and_then(|p| p.mapped_resource_info.get(key));
        device.is_some_and(|device| device.live_migration.is_set())
    }

    /// A rule of our own is none, since the VM is taken out of that first.
    pub fn ha_obstacle(&self, vmid: u32, host: &str, outlook: &Outlook) -> Option<String> {
        let found = self.preconditions.get(&vmid)?;
        let blocking =
            found.objections.get(host).into_iter().flat_map(|o| &o.blocking_ha_resources);
        let is_ours = |other| other != vmid && outlook.keeps_apart(vmid, other);
        if !blocking.map(|resource| ha::vmid(&resource.sid)).all(|id| id.is_some_and(is_ours)) {
            return Some(format!("a rule of high availability keeps it off `{host}`"));
        }
        // That may be somebody else's, and is in no plan.
        let companion = found.dependent_ha_resources.first()?;
        Some(format!("high availability would move `{}` with it", companion.escape_debug()))
    }
}

/// Every plan reads these and few need them, so what Proxmox refuses to tell, for want of a
/// privilege or because of a lock, is left out.
async fn read_each<K: Ord, T: DeserializeOwned>(
    api: &Api,
    paths: Vec<(K, String)>,
) -> Outcome<BTreeMap<K, T>> {
    let mut reads = Vec::new();
    for (key, path) in paths {
        reads.push(async move {
            match api.get(&path, Params::none()).await {
                Ok(answer) => Ok(Some((key, answer))),
                Err(error) if error.kind == Kind::Lost => Err(error),
                Err(_) => Ok(None),
            }
        });
    }
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

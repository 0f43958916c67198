//! The cloud at one moment, and what follows from it for a plan.

mod candidate;
mod differences;
mod endpoint;
mod found;
mod preflight;
pub mod quota;
mod region;
mod resources;
mod storage;
mod subnets;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use futures::future::{join_all, try_join_all};
use ipnet::IpNet;
use poolwright_model::cluster::{Cluster, Endpoint, Pool};
use poolwright_model::grants::{Grants, allows};
use poolwright_model::hardware::Hardware;
use poolwright_model::machine::Machine;
use poolwright_model::plan::Difference;
use poolwright_model::provider::{
    Dimensions, Marked, Mobility, ResourceChange, Scope, Sighting, Survey, Wanted, Work,
};
use poolwright_model::state::{Footprint, MachineRecord, Phase};
use poolwright_model::wit::common::Inventory;
use poolwright_model::wit::placing::Candidate;
use poolwright_model::{Failure, Labels, Problem, Result};
use uuid::Uuid;

use self::differences::Comparison;
use self::region::Region;
use crate::api::objects::{Server, Status, Volume};
use crate::api::{Api, Clouds};
use crate::machine::wiring::{MOST_NICS, late_values, pairs};
use crate::machine::{MEMBER, PROJECT, unmarked};
use crate::options::OpenstackKeys;
use crate::{IMMOBILE, keys, region_of, volumes};

pub struct Snapshot {
    inventory: Inventory,
    regions: BTreeMap<String, Region>,
    default_region: Option<String>,
    grants: Grants,
    cluster: Option<Cluster>,
    /// The region of each machine that state knows, by name.
    recorded: HashMap<String, String>,
    /// The instances that state knows.
    instances: HashSet<Uuid>,
    /// Who may use the load balancer, if the endpoint is one.
    allowed: Option<BTreeSet<IpNet>>,
    /// Why a remembered server that no listing shows may exist all the same, by ID.
    unseen: HashMap<String, String>,
    /// The machines that those servers are.
    in_doubt: Vec<(Machine, String)>,
}

/// The regions that the document and the state use or, with no document, all that are granted.
async fn regions_to_read(
    clouds: &Clouds,
    scope: &Scope<'_>,
    default_region: Option<&str>,
    grants: &Grants,
) -> Result<BTreeSet<String>> {
    let mut regions = scope.regions.clone();
    regions.extend(scope.records.values().map(|record| region_of(&record.machine).to_owned()));
    let Some(cluster) = scope.cluster else {
        let all = clouds.regions().await?.into_iter();
        regions.extend(all.filter(|region| allows(&grants.hosts, region)));
        return Ok(regions);
    };
    for pool in cluster.pools.values() {
        let of_pool = |failure: Failure| failure.during(format!("pool `{}`", pool.name));
        let region = pool.region.as_deref().or(default_region).ok_or_else(|| {
            of_pool(Failure::invalid("it names no region, and the cloud has several"))
                .help("set `region_name` in clouds.yaml, or give the pool `regions`")
        })?;
        if !allows(&grants.hosts, region) {
            return Err(of_pool(Failure::denied(format!(
                "the site does not grant region {region}"
            ))));
        }
        clouds.api(region).await.map_err(of_pool)?;
        regions.insert(region.to_owned());
    }
    Ok(regions)
}

/// Another project, or another cloud, would look as if every machine had been deleted.
fn check_project(scope: &Scope<'_>, Api { project, region, .. }: &Api) -> Result<()> {
    let here = scope.records.values().filter(|record| region_of(&record.machine) == region);
    let mut noted = here.filter_map(|r| r.footprint.notes.get(PROJECT));
    noted.find(|noted| *noted != project).map_or(Ok(()), |noted| {
        Err(Failure::invalid(format!(
            "cluster `{}` is in project {noted}, but these credentials are for project {project}",
            scope.owner.cluster
        ))
        .help("use credentials for the project that the cluster was made in"))
    })
}

impl Snapshot {
    pub async fn take(clouds: &Clouds, scope: &Scope<'_>, grants: &Grants) -> Result<Self> {
        let default_region = clouds.default_region().await?;
        let names = regions_to_read(clouds, scope, default_region.as_deref(), grants).await?;
        let mut apis = Vec::new();
        for name in &names {
            let api = clouds.api(name).await?;
            check_project(scope, &api)?;
            apis.push(api);
        }
        let reads: Vec<_> = apis.iter().map(|api| Region::read(api, scope)).collect();
        let regions: BTreeMap<_, _> = names.into_iter().zip(try_join_all(reads).await?).collect();

        // Nova leaves the servers of a cell that is down out of its listings. Only a 404 is proof.
        let mut checks = Vec::new();
        for record in scope.records.values() {
            let region = region_of(&record.machine);
            let unlisted = |id: &String| !regions[region].servers.contains_key(id);
            if let Some(id) = record.footprint.id.clone().filter(unlisted) {
                checks.push(doubt(clouds.api(region).await?, id));
            }
        }
        let unseen: HashMap<_, _> = join_all(checks).await.into_iter().flatten().collect();
        let in_doubt = scope.records.values().filter_map(|record| {
            let id = record.footprint.id.clone().filter(|id| unseen.contains_key(id))?;
            Some((record.machine.clone(), id))
        });
        let in_doubt = in_doubt.collect();

        let images = regions.values().flat_map(|region| &region.catalogue.images);
        let images =
            images.filter(|image| image.is_active() && allows(&grants.images, &image.name));
        let images: BTreeSet<String> = images.map(|image| image.name.clone()).collect();
        let granted = regions.values().filter(|region| allows(&grants.hosts, region.name()));
        let recorded = scope.records.iter();
        Ok(Self {
            inventory: Inventory {
                provider: "openstack".to_owned(),
                hosts: granted.flat_map(|region| region.hosts(grants)).collect(),
                images: images.into_iter().collect(),
                extra: "{}".to_owned(),
            },
            regions,
            default_region,
            instances: scope.records.values().map(|record| record.machine.instance).collect(),
            allowed: scope.cluster.and_then(endpoint::allowed),
            grants: grants.clone(),
            cluster: scope.cluster.cloned(),
            recorded: recorded.map(|(n, r)| (n.clone(), region_of(&r.machine).into())).collect(),
            unseen,
            in_doubt,
        })
    }

    pub fn vip(&self) -> Option<IpAddr> {
        match self.cluster.as_ref()?.endpoint {
            Some(Endpoint::Vip(address)) => Some(address),
            _ => None,
        }
    }

    fn server(&self, record: &MachineRecord) -> Option<(&Region, &Server)> {
        let region = self.regions.get(region_of(&record.machine))?;
        let servers = region.servers_of(record.machine.instance);
        let server = match &record.footprint.id {
            Some(id) => servers.into_iter().find(|server| server.id == *id),
            None => servers.min_by_key(|server| server.addresses.is_empty()),
        };
        Some((region, server?))
    }

    /// Where a machine's pool stands in the document.
    fn path_of(&self, machine: &Machine) -> String {
        let pool = self.cluster.as_ref().and_then(|cluster| cluster.pools.get(&machine.pool));
        pool.map(|pool| pool.path.clone()).unwrap_or_default()
    }
}

/// The ID, and why the server cannot be taken as deleted. None if it can.
async fn doubt(api: Api, id: String) -> Option<(String, String)> {
    let reason = match api.get::<Server>(&id).await {
        Ok(Some(server)) if !server.is_deleted() => format!("Nova does not list server {id}"),
        Ok(_) => return None,
        Err(failure) => failure.message,
    };
    Some((id, reason))
}

/// Why a server that is still being made will never be the machine.
fn defect(region: &Region, record: &MachineRecord, server: &Server) -> Option<String> {
    if server.never_booted() {
        return Some(server.trouble());
    }
    if record.phase() != Phase::Creating || server.status != Status::Active {
        return None;
    }
    let machine = &record.machine;
    if region.servers_of(machine.instance).any(|s| s.id != server.id && s.addresses.is_empty()) {
        return Some("Nova made two servers for it".to_owned());
    }
    // Nova's own view: the ports were listed at another moment, perhaps before the build ended.
    server.addresses.is_empty().then(|| format!("server {} has no address", server.id))
}

impl Survey for Snapshot {
    fn keep_birth_options(&self, made: &Hardware, wanted: &mut Hardware) {
        crate::options::keep_birth_options(made, wanted);
    }

    fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    fn candidate(&self, pool: &Pool, host: &str) -> Result<Candidate, Vec<Problem>> {
        let wanted = pool.region.as_ref().or(self.default_region.as_ref());
        let region = wanted.and_then(|region| self.regions.get(region));
        match region.filter(|r| r.zones.iter().any(|zone| r.host_name(&zone.name) == host)) {
            Some(region) => candidate::on(region, &self.grants, pool, host),
            None => {
                let (name, region) = (&pool.name, wanted.map_or("", String::as_str));
                let message =
                    format!("pool `{name}` runs in region {region}, and {host} is not there");
                Err(vec![Problem::new(&pool.path, message).help("give the pool `regions`")])
            }
        }
    }

    /// A server keeps the flavor that it was made with.
    fn instance_type_key(&self) -> Option<&'static str> {
        Some("openstack/instance-type")
    }

    fn dimensions(&self, machine: &Machine) -> Dimensions {
        let Some(region) = self.regions.get(region_of(machine)) else {
            return Dimensions::default();
        };
        let made = region.servers_of(machine.instance).next().map(|server| &server.flavor);
        let wanted = || region.catalogue.flavor(&machine.hardware).ok();
        let (cores, mib, gib) = (made.map(|flavor| (flavor.vcpus, flavor.ram, flavor.disk)))
            .or_else(|| wanted().map(|flavor| (flavor.vcpus, flavor.ram, flavor.disk)))
            .unwrap_or_default();
        let is_on_volume = match made {
            Some(_) => region.storage.at(machine, 0).is_some(),
            None => gib == 0 || machine.hardware.openstack().boot_volume,
        };
        let volumes: u64 =
            volumes::disks(&machine.hardware, is_on_volume).map(volumes::gibibytes).sum();
        Dimensions {
            cores,
            memory: mib << 20,
            disk: (volumes + if is_on_volume { 0 } else { gib }) << 30,
        }
    }

    fn sighting(&self, record: &MachineRecord) -> Sighting {
        let Some((region, server)) = self.server(record) else {
            let Some(id) = &record.footprint.id else { return Sighting::Absent };
            let listed = self.regions.values().any(|region| region.servers.contains_key(id));
            let reason = if listed { Some(unmarked(id)) } else { self.unseen.get(id).cloned() };
            // They may hold data, so they go only as a machine's disks do.
            let region = self.regions.get(region_of(&record.machine));
            let has_volumes =
                region.is_some_and(|it| it.storage.of(record.machine.instance).next().is_some());
            return match reason {
                Some(reason) => Sighting::Unknown { reason },
                None if has_volumes => Sighting::Broken {
                    id: id.clone(),
                    host: record.machine.host.clone(),
                    reason: format!("server {id} is gone, and only its volumes are left"),
                },
                None => Sighting::Absent,
            };
        };
        let host = match server.zone.as_str() {
            "" => record.machine.host.clone(),
            zone => region.host_name(zone),
        };
        let id = server.id.clone();
        match defect(region, record, server) {
            Some(reason) => Sighting::Broken { id, host, reason },
            None => Sighting::Present { id, host, running: server.is_running(), paused: false },
        }
    }

    fn marked(&self) -> Vec<Marked> {
        let mut marked = Vec::new();
        for region in self.regions.values() {
            for (id, mark) in &region.marks {
                let (server, name) = (&region.servers[id], mark.machine_name());
                let port = |key: String| region.port(&key).filter(|port| port.device_id == *id);
                let ports: Vec<_> =
                    (0..MOST_NICS).map_while(|n| port(keys::nic_port(&name, n))).collect();
                let floating = region.floating_ip(&keys::floating(&name));
                let floating = floating.map(|floating| floating.floating_ip_address);
                let (nics, public) = late_values(&ports, port(keys::public_port(&name)), floating);
                let mut notes =
                    Labels::from([(PROJECT.to_owned(), region.catalogue.project.clone())]);
                let has_volumes = server.volumes.iter().any(|volume| !volume.delete_on_termination);
                let is_member = region
                    .balancer
                    .iter()
                    .flat_map(|it| &it.members)
                    .any(|it| it.head.name == name);
                let noted = [(volumes::NOTE, has_volumes), (MEMBER, is_member)]
                    .into_iter()
                    .filter(|it| it.1);
                notes.extend(noted.map(|(key, _)| (key.to_owned(), String::new())));
                marked.push(Marked {
                    mark: mark.clone(),
                    used: server.metadata.contains_key(crate::mark::USED),
                    address: nics.first().and_then(|nic| nic.address),
                    footprint: Footprint {
                        id: Some(id.clone()),
                        host: region.host_name(&server.zone),
                        nics,
                        public,
                        notes,
                    },
                });
            }
        }
        marked
    }

    fn assign(&self, machines: &mut [&mut Machine], _: &BTreeSet<String>) -> Vec<Problem> {
        for machine in machines {
            machine.id = None;
            machine.nics.iter_mut().for_each(|nic| nic.mac = None);
        }
        Vec::new()
    }

    fn differences(
        &self,
        record: &MachineRecord,
        wanted: &Machine,
    ) -> Result<Vec<Difference>, Problem> {
        let Some((region, server)) = self.server(record) else { return Ok(Vec::new()) };
        let pod_ranges = self.cluster.iter().flat_map(|cluster| cluster.pod_ranges.clone());
        let made = &record.machine;
        let (footprint, allowed) = (&record.footprint, self.allowed.as_ref());
        let mut comparison =
            Comparison { region, server, made, wanted, footprint, allowed, found: Vec::new() };
        if made.adopted {
            return Ok(comparison.of_adopted());
        }
        comparison.found = region.storage.differences(server, made, wanted)?;
        Ok(comparison.run(&pairs(&region.catalogue, made, pod_ranges, self.vip())))
    }

    fn public_endpoint(&self) -> Option<IpAddr> {
        let floating = |region| endpoint::floating(region, self.cluster.as_ref()?);
        self.regions.values().find_map(floating).map(|floating| floating.floating_ip_address)
    }

    fn mobility(&self, _: &MachineRecord, _: &str) -> Mobility {
        Mobility::None(IMMOBILE.to_owned())
    }

    fn before_host_returns(&self, record: &MachineRecord) -> String {
        let id = record.footprint.id.as_deref().unwrap_or(&record.machine.name);
        format!(
            "Run `openstack --os-region-name {} server delete {id}` as soon as Nova answers for it.",
            region_of(&record.machine)
        )
    }

    fn resources(&self, wanted: Option<&Wanted<'_>>) -> Vec<ResourceChange> {
        self.regions.values().flat_map(|region| resources::changes(self, region, wanted)).collect()
    }

    fn preflight(&self, work: &Work<'_>) -> Vec<Problem> {
        preflight::problems(self, work)
    }

    fn warnings(&self, work: &Work<'_>) -> Vec<String> {
        let is_lost = |key: &&str| {
            keys::owner_of_volume(key).is_some_and(|(its, _)| !self.instances.contains(&its))
        };
        let regions = self.regions.values().filter(|_| work.cluster.is_some());
        let lost = regions.flat_map(|region| {
            region
                .storage
                .volumes
                .iter()
                .filter(|it| region.catalogue.key_of(*it).filter(is_lost).is_some())
        });
        let warning = |volume: &Volume| {
            format!(
                "volume {} is this cluster's, but of no machine that the state knows: only `engine destroy` deletes it",
                volume.id
            )
        };
        lost.map(warning).collect()
    }
}

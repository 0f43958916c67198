//! Everything that a plan needs to know of one region, read with a fixed number of listings.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use futures::future::try_join_all;
use poolwright_model::cluster::{Endpoint, Pool};
use poolwright_model::grants::{Grants, allows};
use poolwright_model::hardware::Hardware;
use poolwright_model::mark::Mark;
use poolwright_model::provider::Scope;
use poolwright_model::wit::common::Host;
use poolwright_model::{Failure, Result};
use uuid::Uuid;

use super::quota::Quotas;
use super::storage::Storage;
use crate::api::objects::{FloatingIp, Object, Port, Router, Server, Zone};
use crate::api::{Api, Refusal, Service, unless};
use crate::balancer::Parts;
use crate::catalogue::Catalogue;
use crate::{keys, mark, volumes};

/// A cloud does not say how much room a zone has. The limit is the quota, which `preflight`
/// checks, so a zone gets more than any layout can fill.
const ZONE_CORES: u32 = 1 << 20;
const ZONE_MEMORY: u64 = 1 << 52;

pub struct Region {
    pub catalogue: Catalogue,
    pub zones: Vec<Zone>,
    pub quotas: Quotas,
    pub storage: Storage,
    pub has_octavia: bool,
    pub balancer: Option<Parts>,
    pub routers: Vec<Router>,
    pub floating: Vec<FloatingIp>,
    pub ports: Vec<Port>,
    /// The whole project's, by ID.
    pub servers: BTreeMap<String, Server>,
    /// The marks with this tenant and cluster name, by the server's ID.
    pub marks: BTreeMap<String, Mark>,
    /// The IDs of this very cluster's servers.
    instances: HashMap<Uuid, Vec<String>>,
    own_ports: HashMap<String, usize>,
    own_floating: HashMap<String, usize>,
    /// The ports by subnet and address.
    taken: HashMap<(String, IpAddr), usize>,
}

/// For what a cloud without routers does not have.
async fn list_if_offered<T: Object>(api: &Api) -> Result<Vec<T>, Refusal> {
    Ok(unless(&[404], api.list_in_project().await)?.unwrap_or_default())
}

impl Region {
    /// Cinder and Octavia are asked only where the cluster has a use for them, so that it does not
    /// depend on them otherwise.
    pub async fn read(api: &Api, scope: &Scope<'_>) -> Result<Self> {
        let owner = scope.owner;
        let own = async {
            let lists = tokio::try_join!(
                api.list::<Server>(&[]),
                api.list_in_project::<Port>(),
                api.list::<Zone>(&[]),
                list_if_offered::<Router>(api),
                list_if_offered::<FloatingIp>(api),
            );
            lists.map_err(Failure::from)
        };
        let ((servers, ports, zones, routers, floating), mut catalogue, mut quotas) =
            tokio::try_join!(own, Catalogue::read(api, owner), Quotas::read(api))?;

        catalogue.learn_permissions(&ports);
        let pools = scope.cluster.into_iter().flat_map(|cluster| cluster.pools.values());
        let hardware = Vec::from_iter(pools.flat_map(Pool::every_hardware));
        catalogue.add_images_by_id(api, hardware.iter().copied()).await?;
        let wants_volumes = |hardware: &&Hardware| {
            !hardware.data_disks.is_empty()
                || catalogue
                    .flavor(hardware)
                    .is_ok_and(|flavor| volumes::boots_from_volume(hardware, flavor))
        };
        let has_volumes = scope.cluster.is_none()
            || hardware.iter().any(wants_volumes)
            || scope
                .records
                .values()
                .any(|record| record.footprint.notes.contains_key(volumes::NOTE));
        let mut storage = Storage::default();
        if has_volumes && api.offers(Service::Volume).await? {
            (storage, ()) =
                tokio::try_join!(Storage::read(api, &catalogue), quotas.add_volumes(api))?;
        }
        let has_octavia = api.offers(Service::Balancer).await?;
        let is_balanced =
            ports.iter().any(|port| catalogue.key_of(port) == Some(keys::BALANCER_PORT))
                || scope
                    .cluster
                    .is_some_and(|it| matches!(it.endpoint, Some(Endpoint::LoadBalancer(_))));
        let balancer =
            if has_octavia && is_balanced { Parts::read(api, owner).await? } else { None };

        let live = servers.into_iter().filter(|server| !server.is_deleted());
        let mut servers: BTreeMap<_, _> = live.map(|server| (server.id.clone(), server)).collect();
        let (mut marks, mut instances) =
            (BTreeMap::<String, _>::new(), HashMap::<_, Vec<_>>::new());
        let handed_over = scope.records.values().filter(|_| scope.hands_over);
        let handed_over: HashMap<_, _> = handed_over
            .filter_map(|it| Some((it.footprint.id.as_ref()?, Mark::new(owner, &it.machine, None))))
            .collect();
        let mark_of =
            |it: &Server| mark::of_server(it).or_else(|| handed_over.get(&it.id).cloned());
        for (id, mark) in servers.iter().filter_map(|(id, server)| Some((id, mark_of(server)?))) {
            if mark.owner == *owner {
                instances.entry(mark.instance).or_default().push(id.clone());
            }
            if (&mark.owner.tenant, &mark.owner.cluster) == (&owner.tenant, &owner.cluster) {
                marks.insert(id.clone(), mark);
            }
        }
        let failed = marks.keys().filter(|id| servers[*id].hides_its_fault());
        let failed: Vec<_> = failed.map(|id| api.get::<Server>(id)).collect();
        let failed = try_join_all(failed).await?.into_iter().flatten();
        servers.extend(failed.map(|server| (server.id.clone(), server)));

        let (mut own_ports, mut taken) = (HashMap::new(), HashMap::new());
        for (at, port) in ports.iter().enumerate() {
            if let Some(key) = catalogue.key_of(port)
                && (!port.device_id.is_empty() || !own_ports.contains_key(key))
            {
                own_ports.insert(key.to_owned(), at);
            }
            for fixed in &port.fixed_ips {
                taken.extend(fixed.ip_address.map(|ip| ((fixed.subnet_id.clone(), ip), at)));
            }
        }
        let own_floating = (floating.iter().enumerate())
            .filter_map(|(at, floating)| Some((catalogue.key_of(floating)?.to_owned(), at)))
            .collect();
        Ok(Self {
            catalogue,
            zones,
            quotas,
            storage,
            has_octavia,
            balancer,
            routers,
            floating,
            ports,
            servers,
            marks,
            instances,
            own_ports,
            own_floating,
            taken,
        })
    }

    pub fn name(&self) -> &str {
        &self.catalogue.region
    }

    /// The servers that carry this instance's mark.
    pub fn servers_of(&self, instance: Uuid) -> impl Iterator<Item = &Server> {
        self.instances.get(&instance).into_iter().flatten().map(|id| &self.servers[id])
    }

    /// This very cluster's servers.
    pub fn own_servers(&self) -> impl Iterator<Item = (&Mark, &Server)> {
        let own = self.marks.iter().filter(|(_, mark)| mark.owner == self.catalogue.owner);
        own.map(|(id, mark)| (mark, &self.servers[id]))
    }

    pub fn port(&self, key: &str) -> Option<&Port> {
        self.own_ports.get(key).map(|at| &self.ports[*at])
    }

    pub fn floating_ip(&self, key: &str) -> Option<&FloatingIp> {
        self.own_floating.get(key).map(|at| &self.floating[*at])
    }

    pub fn port_at(&self, subnet_id: &str, address: IpAddr) -> Option<&Port> {
        self.taken.get(&(subnet_id.to_owned(), address)).map(|at| &self.ports[*at])
    }

    pub fn host_name(&self, zone: &str) -> String {
        format!("{}/{zone}", self.name())
    }

    pub fn hosts(&self, grants: &Grants) -> Vec<Host> {
        let networks = self.catalogue.networks.iter().map(|network| &network.head.name);
        let mut networks: Vec<_> =
            networks.filter(|n| allows(&grants.networks, *n)).cloned().collect();
        networks.sort();
        let host = |zone: &Zone| {
            let here = self.servers.values().filter(|server| server.zone == zone.name);
            Host {
                name: self.host_name(&zone.name),
                region: Some(self.name().to_owned()),
                zone: Some(zone.name.clone()),
                online: zone.state.available,
                cores: ZONE_CORES,
                memory: ZONE_MEMORY,
                used_cores: here.clone().map(|server| server.flavor.vcpus).sum(),
                used_memory: here.map(|server| server.flavor.ram << 20).sum(),
                labels: vec![
                    ("topology.kubernetes.io/region".to_owned(), self.name().to_owned()),
                    ("topology.kubernetes.io/zone".to_owned(), zone.name.clone()),
                ],
                storages: Vec::new(),
                networks: networks.clone(),
                extra: "{}".to_owned(),
            }
        };
        let mut hosts: Vec<Host> = self.zones.iter().map(host).collect();
        hosts.sort_by(|a, b| a.name.cmp(&b.name));
        hosts
    }
}

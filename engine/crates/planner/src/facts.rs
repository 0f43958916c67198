//! What a flavour is told about the cluster and its machines.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::cluster::{Cluster, Endpoint, FileContent, When};
use poolwright_model::grants::Grants;
use poolwright_model::hardware::{Addressing, Bus, Device, Disk, ImageSource, Network};
use poolwright_model::machine::Machine;
use poolwright_model::state::{ClusterRecord, Founding};
use poolwright_model::text::{sha256, suggest};
use poolwright_model::wit::CONTROL_PLANE;
use poolwright_model::wit::bootstrap::{self as wit, Blueprint, BootSource, EndpointKind, Peer};
use poolwright_model::{Labels, Problem, blueprint};
use serde_json::{Value, json};

use crate::chain::Chain;
use crate::offers;
use crate::refusal::Refusal;
use crate::request::Request;

/// Of a pool's machines, as many names as flavours are told.
const MOST_NAMED: u32 = 100;

/// What the flavour has against a cluster, as far as that can be told without a site.
pub fn validate(spec: &Cluster, chain: &Chain, grants: &Grants) -> Result<(), Refusal> {
    blueprint(spec, chain, &cluster(spec, None, "", &[]), &[], grants).map(drop)
}

pub fn blueprint(
    spec: &Cluster,
    chain: &Chain,
    facts: &wit::Cluster,
    peers: &[Peer],
    grants: &Grants,
) -> Result<Blueprint, Refusal> {
    let (name, blueprint) = (chain.name(), chain.blueprint(facts, peers, grants)?);
    let mut problems = Vec::from_iter(offers::unserved(name, &blueprint, &facts.endpoint.kind));
    for pool in spec.pools.values() {
        if blueprint::role(&blueprint, &pool.role).is_none() {
            let message = format!("the flavour `{name}` has no role `{}`", pool.role);
            let roles = blueprint.roles.iter().map(|role| role.name.as_str());
            let problem = Problem::new(format!("{}/role", pool.path), message);
            problems.push(problem.help(suggest(&pool.role, roles)));
        }
        let customised = !pool.files.is_empty() || !pool.commands.is_empty();
        if customised && blueprint.access != wit::Access::Ssh {
            let message = format!("`files` and `commands` need SSH, which `{name}` does not use");
            problems.push(Problem::new(&pool.path, message));
        }
    }
    Refusal::unless_empty(problems)?;
    Ok(blueprint)
}

/// `machines` are those that will exist; offline there are none.
pub fn cluster(
    spec: &Cluster,
    record: Option<&ClusterRecord>,
    provider: &str,
    machines: &[&Machine],
) -> wit::Cluster {
    let nics = spec.pools.values().flat_map(|pool| &pool.hardware.nics);
    let networks: BTreeSet<_> = nics.flat_map(|nic| nic.network.cidrs()).collect();
    let pools = spec.pools.values().map(|pool| wit::PoolSummary {
        name: pool.name.clone(),
        role: pool.role.clone(),
        size: pool.size,
        settings: pool.settings.to_string(),
    });
    wit::Cluster {
        name: spec.name.clone(),
        version: spec.version.clone(),
        settings: spec.flavour.settings.to_string(),
        provider: provider.to_owned(),
        endpoint: endpoint(spec, machines),
        networks: strings(&networks),
        pod_ranges: strings(&spec.pod_ranges),
        service_ranges: strings(&spec.service_ranges),
        pools: pools.collect(),
        supplied_secrets: spec.secrets.keys().cloned().collect(),
        artefacts: spec.artefacts.keys().cloned().collect(),
        extra: cluster_extra(spec, record, machines).to_string(),
    }
}

fn cluster_extra(spec: &Cluster, record: Option<&ClusterRecord>, machines: &[&Machine]) -> Value {
    let pools = spec.pools.values().map(|pool| {
        let (image, public) = (pool.hardware.image.source.name(), pool.hardware.public_network());
        let mut facts = json!({ "image": image, "public-nic": public.is_some() });
        // Only a pool's settings can name its machines, and a pool may have thousands.
        if pool.settings.as_object().is_some_and(|settings| !settings.is_empty()) {
            let ordinals = (1..).filter(|ordinal| !pool.retired.contains(ordinal));
            let names = ordinals.map(|ordinal| pool.machine_name(&spec.name, ordinal));
            facts["machines"] = names.take(MOST_NAMED.min(pool.size) as usize).collect();
        }
        (pool.name.clone(), facts)
    });
    let mut extra = json!({ "pools": Value::from_iter(pools), "numerals": spec.numerals });
    if spec.pools.values().any(|pool| !pool.adopt.is_empty()) {
        extra["adopts"] = true.into();
    }
    let is_public = |machine: &&Machine| {
        machine.is_control_plane() && machine.hardware.public_access().is_some()
    };
    if spec.public_endpoint.is_some() || (spec.endpoint.is_none() && machines.iter().any(is_public))
    {
        extra["public-endpoint"] = true.into();
    }
    let Some(record) = record.filter(|record| record.founding != Founding::NotStarted) else {
        return extra;
    };
    match blueprint::extra::<Value>(&record.blueprint.extra, "remember") {
        Some(remembered) => extra["remembered"] = remembered,
        None => {
            let Cluster { version, flavour, pools, .. } = &record.spec;
            let pools = pools.values().map(|pool| (pool.name.clone(), pool.settings.clone()));
            let (settings, pools) = (&flavour.settings, Value::from_iter(pools));
            extra["last-run"] = json!({ "version": version, "settings": settings, "pools": pools });
        }
    }
    extra
}

/// The cluster with the devices that its flavour needs. None if it needs none.
pub fn equipped(request: &Request<'_>) -> Option<Cluster> {
    let provider = &request.survey.inventory().provider;
    let facts = cluster(request.cluster, request.record(), provider, &[]);
    // Whatever is wrong here is reported when the flavour is asked in earnest.
    let blueprint = request.plugins.chain.blueprint(&facts, &[], request.grants).ok()?;
    let devices: BTreeMap<String, Vec<Device>> = blueprint::extra(&blueprint.extra, "devices")?;
    let mut spec = request.cluster.clone();
    for pool in spec.pools.values_mut() {
        for hardware in pool.per_host.values_mut().chain([&mut pool.hardware]) {
            for device in devices.get(&pool.name).into_iter().flatten() {
                request.survey.equip(hardware, *device);
            }
        }
    }
    Some(spec)
}

fn endpoint(spec: &Cluster, machines: &[&Machine]) -> wit::Endpoint {
    const API_PORT: u16 = 6443;
    let address_in = |pools: &mut dyn Iterator<Item = &String>| {
        let pool = pools.filter_map(|name| spec.pools.get(name)).find(|pool| pool.size > 0)?;
        let machine = machines.iter().find(|machine| machine.pool == pool.name && !machine.surge);
        let first_offered = || Some(pool.hardware.nics.first()?.addresses.first()?.first());
        machine.and_then(|machine| machine.address()).or_else(first_offered)
    };
    let (kind, address) = match &spec.endpoint {
        Some(Endpoint::Address { host, port }) => {
            return wit::Endpoint { kind: EndpointKind::External, host: host.clone(), port: *port };
        }
        Some(Endpoint::Vip(address)) => (EndpointKind::Vip, Some(*address)),
        Some(Endpoint::LoadBalancer(address)) => (EndpointKind::External, Some(*address)),
        Some(Endpoint::Balancer(pool)) => {
            (EndpointKind::Balancer(pool.clone()), address_in(&mut [pool].into_iter()))
        }
        None => {
            let pools = spec.pools.values().filter(|pool| pool.role == CONTROL_PLANE);
            (EndpointKind::Direct, address_in(&mut pools.map(|pool| &pool.name)))
        }
    };
    let host = address.map(|address| address.to_string()).unwrap_or_default();
    wit::Endpoint { kind, host, port: API_PORT }
}

/// `revisions` are those of the supplied secrets, and `done` has the units that it has finished.
pub fn machine(
    spec: &Cluster,
    revisions: &BTreeMap<String, u32>,
    machine: &Machine,
    installed: &Labels,
    done: Option<&Labels>,
    has_own_set_up: bool,
) -> wit::Machine {
    let hardware = &machine.hardware;
    let planned = || hardware.nics.iter().zip(&machine.nics);
    let nics = planned().map(|(spec, nic)| wit::Nic {
        network: spec.name.clone(),
        mac: nic.mac.map(|mac| mac.to_string()),
        address: nic.address.map(|address| address.to_string()),
        cidr: Some(spec.network.cidr.to_string()),
        dhcp: spec.addressing != Addressing::Static,
        gateway: spec.network.gateway.map(|address| address.to_string()),
        nameservers: strings(&spec.network.nameservers),
        routes: routes(&spec.network, false),
    });
    let ipv6_sides = planned().filter_map(|(spec, nic)| {
        let ipv6 = spec.network.ipv6?;
        Some(wit::Nic {
            network: spec.name.clone(),
            mac: nic.mac.map(|mac| mac.to_string()),
            address: nic.ipv6.map(|address| address.to_string()),
            cidr: Some(ipv6.cidr.to_string()),
            dhcp: nic.ipv6.is_none(),
            gateway: ipv6.gateway.map(|address| address.to_string()),
            nameservers: Vec::new(),
            routes: routes(&spec.network, true),
        })
    });
    let public = hardware.public_network().as_deref().map(|network| wit::Nic {
        network: network.to_owned(),
        mac: None,
        address: None,
        cidr: None,
        dhcp: true,
        gateway: None,
        nameservers: Vec::new(),
        routes: Vec::new(),
    });
    let installed = installed.iter().map(|(component, version)| wit::Version {
        component: component.clone(),
        version: version.clone(),
    });
    let disk = |disk: &Disk| json!({ "bus": disk.bus, "size": disk.size.0 });
    let domains = hardware.nics.iter().filter_map(|nic| nic.network.search_domain.as_ref());
    wit::Machine {
        name: machine.name.clone(),
        pool: machine.pool.clone(),
        role: machine.role.clone(),
        nics: nics.chain(public).chain(ipv6_sides).collect(),
        labels: machine.labels.clone().into_iter().collect(),
        taints: machine.taints.clone(),
        os: hardware.image.os.clone(),
        arch: hardware.image.arch.clone(),
        boot_source: match hardware.image.source {
            ImageSource::Template(_) => BootSource::Template,
            ImageSource::Disk(_) => BootSource::DiskImage,
            ImageSource::Iso(_) => BootSource::Iso,
        },
        root_disk: if hardware.root.bus == Bus::Virtio { "/dev/vda" } else { "/dev/sda" }
            .to_owned(),
        settings: machine.settings.to_string(),
        installed: installed.collect(),
        extra: json!({
            "adopted": has_own_set_up,
            "files": file_digests(spec, revisions, &machine.pool),
            "image": hardware.image.source.name(),
            "disks": Value::from_iter([&hardware.root].into_iter().chain(&hardware.data_disks).map(disk)),
            "public": hardware.public_access().is_some(),
            "search-domains": Vec::from_iter(domains),
            "units": Vec::from_iter(done.into_iter().flat_map(Labels::keys)),
        })
        .to_string(),
    }
}

/// Those that go with the network's `ipv6`, or the rest.
fn routes(network: &Network, of_ipv6_side: bool) -> Vec<wit::Route> {
    let routes = network.routes.iter();
    routes
        .filter(|route| of_ipv6_side == (network.ipv6.is_some() && route.to.addr().is_ipv6()))
        .map(|r| wit::Route { to: r.to.to_string(), via: r.via.map(|via| via.to_string()) })
        .collect()
}

/// By path, so that a flavour can restart what reads a file. A secret's is of its revision alone.
fn file_digests(spec: &Cluster, revisions: &BTreeMap<String, u32>, pool: &str) -> Labels {
    let files = spec.pools.get(pool).into_iter().flat_map(|pool| &pool.files);
    let digests = files.filter(|file| file.when == When::BeforeJoin).filter_map(|file| {
        let digest = match &file.content {
            FileContent::Text(text) => sha256(text),
            FileContent::Secret(name) => sha256(format!("{name}@{}", revisions.get(name)?)),
            FileContent::Artefact(name) => spec.artefacts.get(name)?.checksum.clone(),
        };
        Some((file.path.clone(), digest))
    });
    digests.collect()
}

pub fn peer(machine: &Machine) -> Peer {
    Peer {
        name: machine.name.clone(),
        pool: machine.pool.clone(),
        role: machine.role.clone(),
        address: machine.address().map(|address| address.to_string()),
    }
}

fn strings<'a, T: ToString + 'a>(items: impl IntoIterator<Item = &'a T>) -> Vec<String> {
    items.into_iter().map(ToString::to_string).collect()
}

//! Makes machines from placements: names, instances, MACs and further addresses.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use poolwright_model::cluster::Pool;
use poolwright_model::hardware::{Addressing, Disk, Hardware, Network, NicSpec};
use poolwright_model::machine::{Machine, Nic};
use poolwright_model::plan::{Difference, Impact};
use poolwright_model::provider::Survey;
use poolwright_model::text::digest_of;
use poolwright_model::units::{AddressRange, Mac};
use poolwright_model::wit::common::Host;
use poolwright_model::wit::placing::Placement;
use poolwright_model::{Labels, Problem};
use uuid::Builder;

use crate::neighbours::Neighbours;
use crate::placement::hands_out;
use crate::request::Request;
use crate::roster::{Known, Roster};

pub struct MachineBuilder<'a> {
    request: &'a Request<'a>,
    neighbours: Neighbours<'a>,
    /// Who holds each address and MAC.
    addresses: HashMap<IpAddr, String>,
    macs: HashMap<Mac, String>,
    /// Shared between the machines of a pool, by pool and host.
    hardware: HashMap<(&'a str, Option<&'a String>), Arc<Hardware>>,
}

impl<'a> MachineBuilder<'a> {
    pub fn new(request: &'a Request<'a>, roster: &Roster<'_>) -> Self {
        let (mut addresses, mut macs) = (HashMap::new(), HashMap::new());
        for machine in roster.values().map(|known| &known.record.machine) {
            for nic in &machine.nics {
                addresses.extend(nic.addresses().map(|address| (address, machine.name.clone())));
                macs.extend(nic.mac.map(|mac| (mac, machine.name.clone())));
            }
        }
        Self {
            request,
            neighbours: Neighbours::of(request),
            addresses,
            macs,
            hardware: HashMap::new(),
        }
    }

    pub fn hardware(&mut self, pool: &'a Pool, host: &str) -> Arc<Hardware> {
        let key = (pool.name.as_str(), pool.per_host.get_key_value(host).map(|(host, _)| host));
        self.hardware.entry(key).or_insert_with(|| Arc::new(pool.hardware_on(host).clone())).clone()
    }

    /// A new instance. It is the same in every plan made from the same state.
    pub fn fresh(
        &mut self,
        pool: &'a Pool,
        name: String,
        placement: &Placement,
        host: Option<&Host>,
        surge: bool,
    ) -> Result<Machine, Problem> {
        let Request { owner, state, .. } = self.request;
        let hardware = self.hardware(pool, &placement.host);
        let mut nics = Vec::new();
        for (index, spec) in hardware.nics.iter().enumerate() {
            let among = |ranges| self.further_address(pool, spec, ranges, &name, placement.ordinal);
            let address = match index {
                0 => placement.address.as_ref().and_then(|address| address.parse().ok()),
                _ => among(&spec.addresses)?,
            };
            let ipv6 = among(&spec.ipv6_addresses)?;
            let mac = Some(self.mac(pool, spec, &name, placement.ordinal, index)?);
            let nic = Nic { mac, address, ipv6 };
            for address in nic.addresses() {
                let holder = self.addresses.insert(address, name.clone());
                if let Some(holder) = holder.filter(|holder| *holder != name) {
                    let message = format!("{name} would get {address}, which {holder} still holds");
                    return Err(Problem::new(format!("{}/addresses", pool.path), message));
                }
            }
            nics.push(nic);
        }
        let serial = state.map_or(0, |state| state.serial).to_string();
        let digest = digest_of(&[&owner.cluster_id.to_string(), &name, &serial]);
        Ok(Machine {
            id: self.request.allocations.get(&name).and_then(|allocation| allocation.id.clone()),
            name,
            pool: pool.name.clone(),
            ordinal: placement.ordinal,
            role: pool.role.clone(),
            instance: Builder::from_random_bytes(std::array::from_fn(|i| digest[i])).into_uuid(),
            host: placement.host.clone(),
            region: host.and_then(|host| host.region.clone()),
            zone: host.and_then(|host| host.zone.clone()),
            hardware,
            nics,
            labels: self.labels(pool, placement, false),
            taints: pool.taints.clone(),
            settings: pool.settings.clone(),
            reason: match placement.reason.as_str() {
                Machine::RECOVERED => "it follows a recovered machine".to_owned(),
                reason => reason.to_owned(),
            },
            surge,
            protect: pool.protect && !surge,
            adopted: false,
        })
    }

    /// An existing instance, as the document now describes it. After a migration its labels follow
    /// it, and its hardware stays that of the host that it was made on.
    pub fn updated(&mut self, pool: &'a Pool, placement: &Placement, old: &Machine) -> Machine {
        Machine {
            hardware: self.hardware(pool, &old.host),
            labels: self.labels(pool, placement, old.adopted),
            taints: pool.taints.clone(),
            settings: pool.settings.clone(),
            protect: pool.protect && !old.surge,
            ..old.clone()
        }
    }

    /// An `adopted` Node gets only the document's, since volumes may be tied to the zone that it has.
    fn labels(&self, pool: &Pool, placement: &Placement, adopted: bool) -> Labels {
        let mut labels = Labels::new();
        if !adopted {
            labels.extend(placement.labels.iter().cloned());
            labels.extend(self.request.survey.node_labels(&pool.hardware, &placement.host));
        }
        let of_host = self.request.cluster.host_labels.get(&placement.host);
        labels.extend(of_host.cloned().unwrap_or_default());
        labels.extend(pool.labels.clone());
        labels
    }

    /// The Nth address for machine N, or else the first free one.
    fn further_address(
        &self,
        pool: &Pool,
        spec: &NicSpec,
        ranges: &[AddressRange],
        name: &str,
        ordinal: u32,
    ) -> Result<Option<IpAddr>, Problem> {
        if ranges.is_empty() {
            return Ok(None);
        }
        let mut skip = u128::from(ordinal - 1);
        let nth = ranges.iter().find_map(|range| {
            let address = range.nth(skip);
            skip = skip.saturating_sub(range.count());
            address
        });
        let all = ranges.iter().flat_map(|range| range.iter());
        let free = |address: &IpAddr| match self.addresses.get(address) {
            Some(holder) => holder == name,
            None => {
                spec.addressing == Addressing::Reserved
                    || !self.neighbours.stranger_has(&spec.network, *address)
            }
        };
        nth.into_iter().chain(all).find(free).map(Some).ok_or_else(|| {
            let message = format!("no address is left for {name} on the network `{}`", spec.name);
            Problem::new(format!("{}/nics", pool.path), message)
                .help("widen that NIC's `addresses`")
        })
    }

    fn mac(
        &mut self,
        pool: &Pool,
        spec: &NicSpec,
        name: &str,
        ordinal: u32,
        index: usize,
    ) -> Result<Mac, Problem> {
        let mac = match (spec.first_mac, &spec.macs[..]) {
            (None, []) => Some(self.chosen_mac(pool, name, ordinal, index)),
            (Some(first), _) => first.plus(ordinal - 1),
            (None, macs) => macs.get(ordinal as usize - 1).copied(),
        };
        let problem =
            |what: String| Problem::new(&pool.path, what).help("check `macs` or `first-mac`");
        let mac = mac.ok_or_else(|| problem(format!("there is no MAC for {name}")))?;
        match self.macs.insert(mac, name.to_owned()) {
            Some(holder) if holder != name => {
                Err(problem(format!("{name} and {holder} share {mac}")))
            }
            _ => Ok(mac),
        }
    }

    /// The same for each instance of a machine, since a DHCP server may know it.
    fn chosen_mac(&self, pool: &Pool, name: &str, ordinal: u32, index: usize) -> Mac {
        let Request { owner, state, .. } = self.request;
        let before = state.and_then(|state| state.machines.get(name)).and_then(|record| {
            let spec = record.machine.hardware.nics.get(index)?;
            let was_chosen = spec.first_mac.is_none() && spec.macs.is_empty();
            record.machine.nics.get(index)?.mac.filter(|_| was_chosen)
        });
        // Not from the cluster's ID: `plan` and `run` must agree before there is one. The pool `b-c`
        // of `a` must differ from the pool `c` of `a-b`.
        let identity = Machine::name_of(&owner.cluster, &pool.name.replace('-', "/"), ordinal);
        let digest = digest_of(&[&owner.tenant, &identity, &index.to_string()]);
        before.unwrap_or(Mac([0x02, digest[0], digest[1], digest[2], digest[3], digest[4]]))
    }
}

/// `wanted`, but with what an instance gets only at birth taken from `old`.
pub fn carried_over(survey: &dyn Survey, old: &Hardware, wanted: &Arc<Hardware>) -> Arc<Hardware> {
    if *old == **wanted {
        return wanted.clone();
    }
    let in_place = |old: &Disk, wanted: &Disk| Disk {
        bus: old.bus,
        storage: old.storage.clone(),
        ..wanted.clone()
    };
    let mut hardware = Hardware::clone(wanted);
    hardware.image = old.image.clone();
    hardware.root = in_place(&old.root, &wanted.root);
    for disk in &old.data_disks {
        match hardware.data_disks.iter_mut().find(|wanted| wanted.slot == disk.slot) {
            Some(wanted) => *wanted = in_place(disk, wanted),
            None => hardware.data_disks.push(disk.clone()),
        }
    }
    hardware.nics.clone_from(&old.nics);
    for (nic, wanted) in hardware.nics.iter_mut().zip(&wanted.nics) {
        if nic.network.cidr == wanted.network.cidr {
            nic.network.bridge.clone_from(&wanted.network.bridge);
            nic.network.vlan = wanted.network.vlan;
            nic.network.mtu = wanted.network.mtu;
        }
        if takes_routes(&nic.network, &wanted.network) {
            nic.network.routes.clone_from(&wanted.network.routes);
        }
    }
    survey.keep_birth_options(old, &mut hardware);
    Arc::new(hardware)
}

/// Routes may rest on addresses and gateways, which an instance gets only at birth.
fn takes_routes(old: &Network, wanted: &Network) -> bool {
    (old.cidr, old.gateway, old.ipv6) == (wanted.cidr, wanted.gateway, wanted.ipv6)
}

/// How an instance's place and first-boot network differ from what a new one would get.
pub fn outdated(pool: &Pool, known: &Known<'_>, host: Option<&Host>) -> Vec<Difference> {
    let machine = &known.record.machine;
    let (old, wanted) = (&machine.hardware, pool.hardware_on(&machine.host));
    let mut differences = Vec::new();
    let mut differs = |field: &str, from: String, to: String| {
        if from != to {
            differences.push(Difference::new(field, from, to, Impact::NewMachinesOnly));
        }
    };
    if host.is_some_and(|host| !pool.admits(host)) {
        differs("hosts", known.host().to_owned(), "a host that the pool allows".to_owned());
    }
    if !hands_out(pool, machine.address()) {
        let address = machine.address().map_or("discovered".to_owned(), |a| a.to_string());
        differs("addresses", address, "one of the pool's".to_owned());
    }
    differs("nics", old.nics.len().to_string(), wanted.nics.len().to_string());
    for (old, wanted) in old.nics.iter().zip(&wanted.nics) {
        for ((key, from), (_, to)) in first_boot(old).into_iter().zip(first_boot(wanted)) {
            differs(&format!("networks.{}.{key}", wanted.name), from, to);
        }
        if !takes_routes(&old.network, &wanted.network)
            && old.network.routes != wanted.network.routes
        {
            let field = format!("networks.{}.routes", wanted.name);
            differs(&field, "the earlier ones".to_owned(), "the file's".to_owned());
        }
    }
    differences
}

fn first_boot(nic: &NicSpec) -> [(&'static str, String); 6] {
    fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
        let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
        if items.is_empty() { "none".to_owned() } else { items.join(", ") }
    }
    let network = &nic.network;
    let ipv6 = network.ipv6.map(|ipv6| {
        let kind = if nic.ipv6_addresses.is_empty() { "SLAAC" } else { "fixed" };
        format!("{kind} in {} via {}", ipv6.cidr, list(ipv6.gateway))
    });
    [
        ("cidr", network.cidr.to_string()),
        ("gateway", list(network.gateway)),
        ("nameservers", list(&network.nameservers)),
        ("search-domain", list(&network.search_domain)),
        ("ipv6", list(ipv6)),
        ("addressing", format!("{:?}", nic.addressing).to_lowercase()),
    ]
}

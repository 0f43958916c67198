//! Networks, the NICs on them, and the ranges for pods and services.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use poolwright_model::grants::{MacRange, allows};
use poolwright_model::hardware::{Addressing, Ipv6Network, Network, NicSpec, Route};
use poolwright_model::text::suggest;
use poolwright_model::units::{AddressRange, Mac};
use poolwright_model::wit::WORKER;

use super::Shared;
use super::pod_range::USUAL_POD_RANGE;
use super::pools::Extent;
use super::providers::dhcp_ranges;
use super::written::{self, Addresses};
use crate::checker::Checker;
use crate::pointer;
use crate::scalars::{self, Cidr};

/// The addresses of a block that no machine can have.
pub fn unassignable(cidr: IpNet) -> Vec<IpAddr> {
    match cidr {
        _ if cidr.max_prefix_len() - cidr.prefix_len() < 2 => Vec::new(),
        IpNet::V4(_) => vec![cidr.network(), cidr.broadcast()],
        IpNet::V6(_) => vec![cidr.network()],
    }
}

pub(super) fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}

impl Checker<'_> {
    pub(super) fn networks(
        &mut self,
        written: BTreeMap<String, written::Network>,
    ) -> BTreeMap<String, Network> {
        let check = |(name, network): (String, _)| {
            let at = pointer::join("/networks", &name);
            self.identifier(&at, &name);
            (name, self.network(&at, network))
        };
        written.into_iter().map(check).collect()
    }

    fn network(&mut self, path: &str, written: written::Network) -> Network {
        let at = |key: &str| format!("{path}/{key}");
        let cidr = written.cidr.0;
        let gateway = written.gateway.map(|address| address.0);
        let routes = Vec::from_iter(
            (written.routes.into_iter().flatten())
                .map(|route| Route { to: route.to.0, via: route.via.map(|address| address.0) }),
        );
        let ipv6 = written.ipv6.map(|ipv6| Ipv6Network {
            cidr: ipv6.cidr.0,
            gateway: ipv6.gateway.map(|address| address.0),
        });
        self.next_hop(&at("gateway"), gateway, cidr, &routes);
        match ipv6 {
            Some(ipv6) if cidr.addr().is_ipv6() || ipv6.cidr.addr().is_ipv4() => self.advise(
                at("ipv6/cidr"),
                "`ipv6` takes an IPv6 network, beside an IPv4 `cidr`",
                "for IPv6 alone, put that network in `cidr` and leave `ipv6` out",
            ),
            Some(ipv6) => self.next_hop(&at("ipv6/gateway"), ipv6.gateway, ipv6.cidr, &routes),
            None => {}
        }
        for (index, Route { to, via }) in routes.iter().enumerate() {
            let at = at(&format!("routes/{index}/via"));
            if let Some(via) = via.filter(|via| via.is_ipv4() != to.addr().is_ipv4()) {
                self.refuse(at, format!("{via} is not of the address family of {to}"));
            } else {
                let side = ipv6.filter(|_| to.addr().is_ipv6()).map_or(cidr, |ipv6| ipv6.cidr);
                self.next_hop(&at, *via, side, &routes);
            }
        }
        if let Some(domain) = written.search_domain.as_ref().filter(|d| !scalars::is_dns_name(d)) {
            self.refuse(at("search-domain"), format!("`{domain}` is not a domain name"));
        }
        let providers = self.network_options(path, cidr, &written.providers);

        let grants = self.context.grants;
        if let Some(bridge) = &written.bridge {
            self.bridge(&at("bridge"), bridge);
        }
        if grants.networks.is_some() && written.bridge.is_none() {
            self.require_named_network(&at("bridge"), &written.providers);
        }
        if !allows(&grants.vlans, &written.vlan.unwrap_or(0)) {
            let what = written.vlan.map_or("untagged traffic".into(), |tag| format!("VLAN {tag}"));
            let help = format!("granted: {:?}", grants.vlans.as_deref().unwrap_or_default());
            self.advise(at("vlan"), format!("{what} is not granted"), help);
        }
        Network {
            cidr,
            gateway,
            ipv6,
            nameservers: written
                .nameservers
                .into_iter()
                .flatten()
                .map(|address| address.0)
                .collect(),
            search_domain: written.search_domain,
            routes,
            mtu: written.mtu,
            bridge: written.bridge,
            vlan: written.vlan,
            providers,
        }
    }

    pub(super) fn bridge(&mut self, at: &str, bridge: &str) {
        self.identifier(at, bridge);
        self.grant(at, "bridge", &self.context.grants.networks, bridge);
    }

    /// One outside the network is more often a typing error than a hosting company's router, so
    /// `routes` must say that it is on the link.
    fn next_hop(&mut self, at: &str, address: Option<IpAddr>, cidr: IpNet, routes: &[Route]) {
        let Some(address) = address else { return };
        let message = format!("{address} is not a usable address of the network {cidr}");
        let is_on_link = cidr.contains(&address)
            || matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
            || routes.iter().any(|route| route.via.is_none() && route.to.contains(&address));
        if address.is_ipv4() != cidr.addr().is_ipv4()
            || (address.is_ipv4() && unassignable(cidr).contains(&address))
        {
            self.refuse(at, message);
        } else if !is_on_link {
            let route = IpNet::from(address);
            let help =
                format!("if it is on the same link, add `{{ to: \"{route}\" }}` to `routes`");
            self.advise(at, message, help);
        }
    }

    fn within(&mut self, at: &str, range: AddressRange, cidr: IpNet) {
        if !cidr.contains(&range.first()) || !cidr.contains(&range.last()) {
            self.refuse(at, format!("{range} is not inside the network {cidr}"));
        }
    }

    pub(super) fn grant_addresses(&mut self, at: &str, range: AddressRange) {
        let Some(granted) = &self.context.grants.addresses else { return };
        if !granted.iter().any(|g| g.contains(range.first()) && g.contains(range.last())) {
            let granted: Vec<_> = granted.iter().map(ToString::to_string).collect();
            self.advise(
                at,
                format!("{range} is not granted"),
                format!("granted: {}", granted.join(", ")),
            );
        }
    }

    pub(super) fn nics(
        &mut self,
        pool: &Extent,
        first: written::Nic,
        others: Option<Vec<written::Nic>>,
        shared: &Shared,
    ) -> Option<Vec<NicSpec>> {
        let first = self.nic(pool.path, pool, first, shared);
        if pool.role != WORKER
            && first.as_ref().is_some_and(|nic| nic.addressing == Addressing::Discovered)
        {
            let message = format!("machines with the role `{}` need fixed addresses", pool.role);
            let help = "give the pool a range of free `addresses`; only workers' can be discovered";
            self.advise(format!("{}/addresses", pool.path), message, help);
        }
        let others = self.each(&format!("{}/nics", pool.path), others, |checker, at, nic| {
            Some(checker.nic(at, pool, nic, shared))
        });
        std::iter::once(first).chain(others).collect()
    }

    fn nic(
        &mut self,
        path: &str,
        pool: &Extent,
        nic: written::Nic,
        shared: &Shared,
    ) -> Option<NicSpec> {
        let at = |key: &str| format!("{path}/{key}");
        let (name, network) = self.choose_network(&at("network"), nic.network, shared)?;
        let written::Identity { addresses, first_mac, macs } = nic.identity;
        let ranges = match addresses {
            None => Vec::new(),
            Some(Addresses::One(range)) => vec![range],
            Some(Addresses::Several(ranges)) => ranges,
        };
        let (ipv6_ranges, ranges): (Vec<_>, Vec<_>) =
            ranges.into_iter().partition(|range| network.ipv6.is_some() && range.first().is_ipv6());
        let implied = if ranges.is_empty() { Addressing::Discovered } else { Addressing::Static };
        let addressing = nic.addressing.unwrap_or(implied);
        // A cluster that was made by hand may have a control plane's own address as its endpoint.
        let reserved = shared.reserved.filter(|_| !(pool.adopts && shared.is_endpoint_external));
        let [addresses, ipv6_addresses] = [ranges, ipv6_ranges]
            .map(|ranges| self.usable(&at("addresses"), ranges, network, reserved));
        let [room, ipv6_room] = [&addresses, &ipv6_addresses].map(|ranges| {
            ranges.iter().fold(0u128, |sum, range| sum.saturating_add(range.count()))
        });
        if (1..u128::from(pool.machines)).contains(&ipv6_room) {
            let message =
                format!("{} IPv6 addresses are needed, and {ipv6_room} are usable", pool.machines);
            self.refuse(at("addresses"), message);
        }
        // A reservation ties an address to a MAC, and so to an ordinal.
        let needed =
            if addressing == Addressing::Reserved { pool.last_ordinal } else { pool.machines };
        if addressing == Addressing::Discovered {
            if implied == Addressing::Static {
                self.refuse(
                    at("addresses"),
                    "with `addressing: discovered` the network picks addresses",
                );
            }
        } else if room < u128::from(needed) {
            let help = "widen `addresses`; the network's own address, its broadcast, its gateway and \
                        the endpoint do not count, and `max-surge` needs spare ones";
            self.advise(
                at("addresses"),
                format!("{needed} addresses are needed, and {room} are usable"),
                help,
            );
        }
        let macs = macs.unwrap_or_default();
        if addressing == Addressing::Reserved && first_mac.is_none() && macs.is_empty() {
            let help = "set `first-mac` or `macs` to those that the DHCP server knows";
            self.advise(at("first-mac"), "reserved addresses need MACs", help);
        }
        self.macs(path, pool, first_mac, &macs);
        let network = network.clone();
        Some(NicSpec { name, network, addressing, addresses, ipv6_addresses, first_mac, macs })
    }

    fn choose_network<'s>(
        &mut self,
        at: &str,
        name: Option<String>,
        shared: &Shared<'s>,
    ) -> Option<(String, &'s Network)> {
        let names = || shared.networks.keys().map(String::as_str);
        let only = || names().next().filter(|_| shared.networks.len() == 1).map(str::to_owned);
        let name = name.or_else(only);
        if let Some((name, network)) = name.as_ref().and_then(|n| shared.networks.get_key_value(n))
        {
            self.expand(at, serde_json::to_string(network).map_or(0, |text| text.len()))?;
            return Some((name.clone(), network));
        }
        if !self.is_pruned("/networks") {
            let message =
                name.as_ref().map_or("say which of `networks` this is on".into(), |name| {
                    format!("there is no network `{name}`")
                });
            self.advise(at, message, suggest(&name.unwrap_or_default(), names()));
        }
        None
    }

    /// What is left of `ranges` for machines. A range's first address stays if it can be used.
    fn usable(
        &mut self,
        at: &str,
        ranges: Vec<AddressRange>,
        network: &Network,
        endpoint: Option<IpAddr>,
    ) -> Vec<AddressRange> {
        let (cidr, gateway) = match network.ipv6 {
            Some(ipv6) if ranges.iter().any(|range| range.first().is_ipv6()) => {
                (ipv6.cidr, ipv6.gateway)
            }
            _ => (network.cidr, network.gateway),
        };
        for range in &ranges {
            self.within(at, *range, cidr);
        }
        let taken = unassignable(cidr).into_iter().chain(gateway).chain(endpoint);
        let usable = taken.fold(ranges, |ranges, address| {
            ranges.iter().flat_map(|range| range.without(address)).collect()
        });
        for range in &usable {
            self.grant_addresses(at, *range);
            if let Some(dhcp) = dhcp_ranges(network).find(|dhcp| dhcp.overlaps(range)) {
                self.refuse(at, format!("{range} overlaps the network's DHCP range {dhcp}"));
            }
        }
        usable
    }

    fn macs(&mut self, path: &str, pool: &Extent, first: Option<Mac>, list: &[Mac]) {
        let last = pool.last_ordinal;
        match first {
            Some(_) if !list.is_empty() => {
                self.refuse(format!("{path}/macs"), "give `first-mac` or `macs`, not both");
            }
            Some(first) if first.plus(last.saturating_sub(1)).is_none() => {
                let message =
                    format!("counting {last} MACs from {first} runs out of its vendor prefix");
                self.refuse(format!("{path}/first-mac"), message);
            }
            None if !list.is_empty() && list.len() < last as usize => {
                let message =
                    format!("machine {last} has no MAC: the list has only {}", list.len());
                self.refuse(format!("{path}/macs"), message);
            }
            _ => {}
        }
        let counted = first.and_then(|first| {
            Some(("first-mac", MacRange { first, last: first.plus(last.saturating_sub(1))? }))
        });
        let listed = list.iter().map(|&mac| ("macs", MacRange { first: mac, last: mac }));
        let mut chosen = counted.into_iter().chain(listed);
        if let Some((key, _)) = chosen.find(|(_, macs)| !self.context.grants.allows_macs(*macs)) {
            let help = "leave them out, and the engine chooses them";
            self.advise(format!("{path}/{key}"), "not all of these MACs are granted", help);
        }
    }

    /// The ranges of pods and of services.
    pub(super) fn ranges(
        &mut self,
        pods: Option<Vec<Cidr>>,
        services: Option<Vec<Cidr>>,
        networks: &BTreeMap<String, Network>,
    ) -> (Vec<IpNet>, Vec<IpNet>) {
        let mut check = |key: &str, written: Option<Vec<Cidr>>, default: &str| {
            let ranges: Vec<IpNet> = match written {
                Some(ranges) => ranges.into_iter().map(|cidr| cidr.0).collect(),
                None => default.parse().into_iter().collect(),
            };
            let at = format!("/{key}");
            if !matches!(families(&ranges)[..], [_] | [true, false] | [false, true]) {
                self.refuse(&at, "give one range, or one IPv4 and one IPv6 range");
                return Vec::new();
            }
            let cidrs =
                networks.iter().flat_map(|(name, n)| n.cidrs().map(move |cidr| (name, cidr)));
            for (name, cidr) in cidrs {
                if let Some(range) = ranges.iter().find(|range| overlap(**range, cidr)) {
                    let message = format!("{range} overlaps the network `{name}`, {cidr}");
                    self.advise(
                        &at,
                        message,
                        format!("set `{key}` to addresses that nothing else uses"),
                    );
                }
            }
            ranges
        };
        let pods = check("pod-ranges", pods, &USUAL_POD_RANGE.to_string());
        let services = check("service-ranges", services, "10.96.0.0/12");
        if pods.is_empty() || services.is_empty() || self.is_pruned("/pod-ranges") {
            return (pods, services);
        }
        if families(&pods) != families(&services) {
            self.refuse(
                "/service-ranges",
                "use the same address families as `pod-ranges`, in order",
            );
        }
        for (pod, service) in pods.iter().zip(&services).filter(|(a, b)| overlap(**a, **b)) {
            self.refuse("/service-ranges", format!("{service} overlaps the pod range {pod}"));
        }
        (pods, services)
    }
}

/// Whether each range is IPv4.
fn families(ranges: &[IpNet]) -> Vec<bool> {
    ranges.iter().map(|range| range.addr().is_ipv4()).collect()
}

//! The API's endpoint, and whether it suits the control planes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use poolwright_model::cluster::{Endpoint, Pool};
use poolwright_model::text::suggest;
use poolwright_model::units::AddressRange;
use poolwright_model::wit::CONTROL_PLANE;

use super::networks::unassignable;
use super::providers::dhcp_ranges;
use super::written;
use crate::checker::Checker;
use crate::scalars::host_and_port;

const BALANCER: &str = "balancer";

/// The endpoint's address, where the document gives one.
pub fn address(endpoint: &Endpoint) -> Option<IpAddr> {
    match endpoint {
        Endpoint::Vip(address) | Endpoint::LoadBalancer(address) => Some(*address),
        Endpoint::Address { host, .. } => host.parse().ok(),
        Endpoint::Balancer(_) => None,
    }
}

impl Checker<'_> {
    pub(super) fn endpoint(&mut self, written: written::Endpoint) -> Option<Endpoint> {
        let endpoint = match (written.vip, written.balancer, written.address, written.load_balancer)
        {
            (Some(vip), None, None, None) => Endpoint::Vip(vip.0),
            (None, None, None, Some(address)) => Endpoint::LoadBalancer(address.0),
            (None, Some(pool), None, None) => Endpoint::Balancer(pool),
            (None, None, Some(text), None) => {
                let (host, port) = self.accept("/endpoint/address", host_and_port(&text, 6443))?;
                Endpoint::Address { host, port }
            }
            _ => {
                self.refuse(
                    "/endpoint",
                    "give exactly one of `vip`, `balancer`, `load-balancer` and `address`",
                );
                return None;
            }
        };
        if let Some(network) = &written.public {
            const AT: &str = "/endpoint/public";
            self.grant(AT, "network", &self.context.grants.networks, network);
            if !matches!(endpoint, Endpoint::Vip(_) | Endpoint::LoadBalancer(_)) {
                self.refuse(AT, "only a `vip` or a `load-balancer` can get a public address");
            }
        }
        if let Some(range) = address(&endpoint).and_then(|one| AddressRange::new(one, one)) {
            self.grant_addresses("/endpoint", range);
        }
        Some(endpoint)
    }

    pub(super) fn control_plane(
        &mut self,
        endpoint: Option<&Endpoint>,
        pools: &BTreeMap<String, Pool>,
    ) {
        let control: Vec<&Pool> =
            pools.values().filter(|pool| pool.role == CONTROL_PLANE && pool.size > 0).collect();
        let machines: u32 = control.iter().map(|pool| pool.size).sum();
        if machines == 0 {
            let help = "give a pool `role: control-plane` and a `size` of 1, 3 or 5";
            self.advise("/pools", "the cluster has no control plane", help);
        }
        match endpoint {
            None if machines > 1 => self.advise(
                "/endpoint",
                format!("{machines} control planes need an `endpoint`"),
                "add `endpoint: { vip: ADDRESS }`, `{ balancer: POOL }` or `{ address: HOST:PORT }`",
            ),
            Some(Endpoint::Vip(vip)) => self.vip(*vip, &control),
            Some(Endpoint::LoadBalancer(address)) => self.load_balancer(*address, &control),
            Some(Endpoint::Balancer(name)) => self.balancer(name, pools),
            _ => {}
        }
    }

    fn vip(&mut self, vip: IpAddr, control: &[&Pool]) {
        const AT: &str = "/endpoint/vip";
        let Some(first) = control.first() else { return };
        let link = |pool: &Pool| {
            (pool.region.clone(), pool.hardware.nics.first().map(|nic| nic.name.clone()))
        };
        if let Some(other) = control.iter().find(|pool| link(pool) != link(first)) {
            let message = format!(
                "a VIP cannot move between `{}` and `{}`, which are on different networks",
                first.name, other.name
            );
            return self.advise(
                AT,
                message,
                "use `endpoint: { address: HOST:PORT }` or a balancer",
            );
        }
        self.free_address(AT, vip, first);
    }

    fn load_balancer(&mut self, address: IpAddr, control: &[&Pool]) {
        const AT: &str = "/endpoint/load-balancer";
        let is_around = |pool: &&&Pool| {
            pool.hardware.nics.first().is_some_and(|nic| nic.network.cidr.contains(&address))
        };
        let Some(pool) = control.iter().find(is_around).or(control.first()) else { return };
        if let Some(other) = control.iter().find(|other| other.region != pool.region) {
            let (name, other) = (&pool.name, &other.name);
            self.refuse(
                AT,
                format!("a load balancer serves one region, and `{name}` and `{other}` are in two"),
            );
        }
        self.free_address(AT, address, pool);
    }

    fn free_address(&mut self, at: &str, vip: IpAddr, pool: &Pool) {
        let Some(network) = pool.hardware.nics.first().map(|nic| &nic.network) else { return };
        if !network.cidr.contains(&vip) || unassignable(network.cidr).contains(&vip) {
            let cidr = network.cidr;
            self.refuse(
                at,
                format!("{vip} is not a usable address of the control planes' network {cidr}"),
            );
        } else if network.gateway == Some(vip) {
            self.refuse(at, format!("{vip} is the network's gateway"));
        } else if let Some(dhcp) = dhcp_ranges(network).find(|dhcp| dhcp.contains(vip)) {
            self.refuse(at, format!("{vip} is in the network's DHCP range {dhcp}"));
        }
    }

    fn balancer(&mut self, name: &str, pools: &BTreeMap<String, Pool>) {
        const AT: &str = "/endpoint/balancer";
        match pools.get(name) {
            None if self.is_pruned("/pools") => {}
            None => {
                let help = suggest(name, pools.keys().map(String::as_str));
                self.advise(AT, format!("there is no pool `{name}`"), help);
            }
            Some(pool) if pool.role != BALANCER => {
                self.refuse(AT, format!("the pool `{name}` needs `role: {BALANCER}`"));
            }
            Some(pool) if pool.size != 1 => {
                self.refuse(
                    AT,
                    format!("the pool `{name}` needs `size: 1`, as the endpoint is one address"),
                );
            }
            Some(_) => {}
        }
    }
}

//! Deleting shared resources, unless something that is not ours depends on them.

use poolwright_model::{Failure, Result};
use serde_json::json;

use super::{Kind, Target};
use crate::api::objects::{
    FloatingIp, Image, Network, Object, Port, Router, SecurityGroup, ServerGroup, Subnet, Volume,
};
use crate::mark::Owned;
use crate::{balancer, mark, ports, volumes};

pub const BLOCKED_HELP: &str = "remove them and run again; a load balancer that the cluster made \
                                goes with its Service, or with `openstack loadbalancer delete \
                                --cascade ID`";

/// The holders of those `ports` that keep the resource from being deleted, in one line.
pub fn blockers<'a>(
    kind: Kind,
    id: &str,
    ports: impl IntoIterator<Item = &'a Port>,
) -> Option<String> {
    let blocks = |port: &&Port| {
        // Neutron removes these itself.
        let automatic = ["network:dhcp", "network:distributed", "network:router_gateway"];
        let automatic = automatic.contains(&port.device_owner.as_str());
        match kind {
            Kind::Network => !automatic && port.network_id == id,
            Kind::Subnet => !automatic && port.address_in(id).is_some(),
            Kind::SecurityGroup => port.security_groups.iter().any(|group| group == id),
            _ => false,
        }
    };
    let mut holders: Vec<String> = ports.into_iter().filter(blocks).map(Port::holder).collect();
    holders.sort();
    (!holders.is_empty()).then(|| holders.join(", "))
}

impl Target<'_> {
    pub(super) async fn remove(&self, kind: Kind) -> Result<()> {
        let api = self.api;
        match kind {
            Kind::Port | Kind::Interface => {
                for port in self.found::<Port>().await? {
                    if kind == Kind::Interface && !port.device_id.is_empty() {
                        self.unplug(&port).await?;
                    } else {
                        ports::remove(api, &port).await?;
                    }
                }
                Ok(())
            }
            Kind::Balancer => balancer::remove(api, self.owner).await,
            Kind::Volume => {
                let filter = json!({ mark::TAG: self.mark() }).to_string();
                let found: Vec<Volume> = api.list(&[("metadata", &filter)]).await?;
                for volume in &found {
                    if self.is_mine(volume) {
                        volumes::remove(api, volume).await?;
                    }
                }
                Ok(())
            }
            Kind::FloatingIp => self.delete_all(kind, self.found::<FloatingIp>().await?).await,
            Kind::Router => self.delete_all(kind, self.found::<Router>().await?).await,
            Kind::Subnet => self.delete_all(kind, self.found::<Subnet>().await?).await,
            Kind::SecurityGroup => {
                self.delete_all(kind, self.found::<SecurityGroup>().await?).await
            }
            Kind::Image => self.delete_all::<Image>(kind, self.images().await?).await,
            Kind::ServerGroup => {
                let mut groups = api.server_groups().await?;
                groups.retain(|group| self.is_mine(group));
                self.delete_all::<ServerGroup>(kind, groups).await
            }
            Kind::Network => {
                let networks = self.found::<Network>().await?;
                for network in &networks {
                    self.check_no_foreign_subnet(network).await?;
                }
                self.delete_all(kind, networks).await
            }
        }
    }

    /// Neutron would delete it with the network, without a word.
    async fn check_no_foreign_subnet(&self, network: &Network) -> Result<()> {
        let subnets: Vec<Subnet> = self.api.list(&[("network_id", network.id())]).await?;
        let foreign = subnets.iter().find(|subnet| {
            subnet.network_id == network.id() && subnet.key(self.owner, &self.api.project).is_none()
        });
        foreign.map_or(Ok(()), |subnet| {
            Err(Failure::refused(format!(
                "it holds subnet {}, which is not this cluster's",
                subnet.id()
            ))
            .help("delete that subnet, and run again"))
        })
    }

    async fn delete_all<T: Object + Owned>(&self, kind: Kind, items: Vec<T>) -> Result<()> {
        for id in items.iter().map(|item| item.id().to_owned()).collect::<Vec<_>>() {
            if let Err(failure) = self.api.delete::<T>(&id).await {
                return Err(self.explain(kind, &id, failure).await);
            }
        }
        Ok(())
    }

    /// Neutron says only that it is in use.
    async fn explain(&self, kind: Kind, id: &str, failure: Failure) -> Failure {
        let filter = match kind {
            _ if failure.transient => return failure,
            Kind::Network => ("network_id", id.to_owned()),
            Kind::Subnet => ("fixed_ips", format!("subnet_id={id}")),
            Kind::SecurityGroup => ("security_groups", id.to_owned()),
            _ => return failure,
        };
        let ports: Vec<Port> = self.api.list(&[(filter.0, &filter.1)]).await.unwrap_or_default();
        match blockers(kind, id, &ports) {
            Some(holders) => Failure::site(format!("it is still used by {holders}"))
                .detail(failure.message)
                .help(BLOCKED_HELP),
            None => failure,
        }
    }
}

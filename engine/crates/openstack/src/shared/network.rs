//! Networks, subnets, routers and the ports that belong to no machine.

use std::net::IpAddr;

use poolwright_model::{Failure, Result};
use reqwest::Method;
use serde_json::json;

use super::{Link, NetworkRef, Target};
use crate::api::objects::{FixedIp, Network, Object, Port, Router, Subnet, SubnetSettings};
use crate::api::{Payload, Service, unless};
use crate::catalogue::missing;
use crate::mark::Owned;
use crate::ports::PortSpec;

impl Target<'_> {
    pub(super) async fn found<T: Object + Owned>(&self) -> Result<Vec<T>> {
        self.api.find(self.owner, &[self.key]).await
    }

    /// Something that an earlier change has made.
    pub(super) async fn made<T: Object + Owned>(&self, key: &str) -> Result<T> {
        let found: Vec<T> = self.api.find(self.owner, &[key]).await?;
        found.into_iter().next().ok_or_else(|| missing(&self.api.region, key))
    }

    async fn id_of<T: Object + Owned>(&self, key: &str) -> Result<String> {
        Ok(self.made::<T>(key).await?.id().to_owned())
    }

    async fn network_id(&self, network: &NetworkRef) -> Result<String> {
        match network {
            NetworkRef::Id(id) => Ok(id.clone()),
            NetworkRef::Key(key) => self.id_of::<Network>(key).await,
        }
    }

    async fn port_spec(&self, link: &Link, name: &str, address: IpAddr) -> Result<PortSpec> {
        let network_id = self.network_id(&link.network).await?;
        let subnets: Vec<Subnet> = self.api.list(&[("network_id", &network_id)]).await?;
        let subnet = subnets.iter().find(|s| s.network_id == network_id && s.cidr == link.cidr);
        let subnet = subnet.ok_or_else(|| missing(&self.api.region, &link.cidr.to_string()))?;
        Ok(PortSpec {
            key: self.key.to_owned(),
            name: format!("{}-{name}", self.owner.cluster),
            network_id,
            fixed_ips: vec![FixedIp { subnet_id: subnet.id().into(), ip_address: Some(address) }],
        })
    }

    pub(super) async fn network(&self, name: &str, mtu: Option<u16>) -> Result<()> {
        match self.found::<Network>().await?.first() {
            Some(network) if mtu.is_some() && network.mtu != mtu.map(u32::from) => {
                self.api.update::<Network>(network.id(), json!({ "mtu": mtu })).await.map(drop)
            }
            Some(_) => Ok(()),
            None => {
                let mut fields = json!({ "name": name, "description": self.mark() });
                if mtu.is_some() {
                    fields["mtu"] = json!(mtu);
                }
                self.api.create::<Network>(fields).await.map(drop)
            }
        }
    }

    pub(super) async fn subnet(
        &self,
        name: &str,
        link: &Link,
        settings: &SubnetSettings,
    ) -> Result<()> {
        let network_id = self.network_id(&link.network).await?;
        let mut fields = json!(settings);
        if let Some(subnet) =
            self.found::<Subnet>().await?.iter().find(|s| s.network_id == network_id)
        {
            // Neutron refuses to be given even the same gateway while a router has it.
            if let Some(fields) = fields.as_object_mut()
                && subnet.settings.gateway_ip == settings.gateway_ip
            {
                fields.remove("gateway_ip");
            }
            return self.api.update::<Subnet>(subnet.id(), fields).await.map(drop);
        }
        fields["name"] = json!(name);
        fields["description"] = json!(self.mark());
        fields["network_id"] = json!(network_id);
        fields["cidr"] = json!(link.cidr);
        fields["ip_version"] = json!(if link.cidr.addr().is_ipv4() { 4 } else { 6 });
        if link.cidr.addr().is_ipv6() {
            // The only mode in which a port can be given an address of our choice.
            fields["ipv6_address_mode"] = json!("dhcpv6-stateful");
            fields["ipv6_ra_mode"] = json!("dhcpv6-stateful");
        }
        self.api.create::<Subnet>(fields).await.map(drop)
    }

    pub(super) async fn router(&self, external_id: &str) -> Result<()> {
        let mut fields = json!({ "external_gateway_info": { "network_id": external_id } });
        match self.found::<Router>().await?.first() {
            Some(router) if router.leads_to(external_id) => Ok(()),
            Some(router) => self.api.update::<Router>(router.id(), fields).await.map(drop),
            None => {
                fields["name"] = json!(self.name());
                fields["description"] = json!(self.mark());
                self.api.create::<Router>(fields).await.map(drop)
            }
        }
    }

    /// The port is made first, because one that Neutron makes for a router would have no mark.
    pub(super) async fn interface(&self, router: &str, link: &Link, address: IpAddr) -> Result<()> {
        let (router, port_spec) = tokio::try_join!(
            self.id_of::<Router>(router),
            self.port_spec(link, "gateway", address)
        )?;
        let mut usable = Vec::new();
        for port in self.found::<Port>().await? {
            if port.device_id.is_empty() || (port.device_id == router && port_spec.fits(&port)) {
                usable.push(port);
            } else {
                self.unplug(&port).await?;
            }
        }
        let port =
            port_spec.fill(self.api, self.owner, usable, json!({ "security_groups": [] })).await?;
        if port.device_id != router {
            let (path, body) = (format!("routers/{router}/add_router_interface"), port.id());
            let body = json!({ "port_id": body });
            self.api.call(Method::PUT, Service::Network, &path, Payload::Json(&body)).await?;
        }
        Ok(())
    }

    /// Takes a port of ours off its router, which deletes the port.
    pub(super) async fn unplug(&self, port: &Port) -> Result<()> {
        let router = self.api.get::<Router>(&port.device_id).await?;
        if router.is_none_or(|router| router.key(self.owner, &self.api.project).is_none()) {
            return Err(Failure::refused(format!("{} is not this cluster's", port.holder()))
                .help("take the port off it, and run again"));
        }
        let path = format!("routers/{}/remove_router_interface", port.device_id);
        let body = json!({ "port_id": port.id() });
        let removal = self.api.call(Method::PUT, Service::Network, &path, Payload::Json(&body));
        unless(&[404], removal.await).map(drop)
    }

    /// A port that no server gets. It keeps the address from being given to anyone else.
    pub(super) async fn vip(&self, link: &Link, address: IpAddr) -> Result<()> {
        let (port_spec, found) =
            tokio::try_join!(self.port_spec(link, "vip", address), self.found())?;
        port_spec
            .fill(self.api, self.owner, found, json!({ "security_groups": [] }))
            .await
            .map(drop)
    }
}

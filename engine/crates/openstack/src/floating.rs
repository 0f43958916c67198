//! Floating addresses, of machines and of the endpoint.

use std::net::IpAddr;

use poolwright_model::Result;
use poolwright_model::mark::Owner;
use serde_json::json;

use crate::api::objects::FloatingIp;
use crate::api::{Api, unless};
use crate::mark::{self, Owned};

/// Deletes those with this key, but for one on the network to `keep`.
pub async fn prune(
    api: &Api,
    owner: &Owner,
    key: &str,
    keep: Option<&str>,
) -> Result<Option<FloatingIp>> {
    // A cloud without routers has no floating addresses either.
    let filter = [("description", &*mark::write(owner, key))];
    let mut found = unless(&[404], api.list::<FloatingIp>(&filter).await)?.unwrap_or_default();
    found.retain(|floating| floating.key(owner, &api.project) == Some(key));
    let fits = |floating: &FloatingIp| Some(floating.floating_network_id.as_str()) == keep;
    found.sort_by_key(|floating| (fits(floating), !floating.port_id.is_empty()));
    let kept = found.pop_if(|floating| fits(floating));
    for floating in &found {
        api.delete::<FloatingIp>(floating.id()).await?;
    }
    Ok(kept)
}

/// Gives `port` the one with this key, from a network and perhaps one of its subnets.
pub async fn attach(
    api: &Api,
    owner: &Owner,
    key: &str,
    (network, subnet): (&str, Option<&str>),
    port: &str,
) -> Result<IpAddr> {
    let mut fields = json!({ "port_id": port });
    let floating: FloatingIp = match prune(api, owner, key, Some(network)).await? {
        Some(floating) if floating.port_id == port => floating,
        Some(floating) => api.update(floating.id(), fields).await?,
        None => {
            fields["description"] = json!(mark::write(owner, key));
            fields["floating_network_id"] = json!(network);
            if let Some(subnet) = subnet {
                fields["subnet_id"] = json!(subnet);
            }
            api.create(fields).await?
        }
    };
    Ok(floating.floating_ip_address)
}

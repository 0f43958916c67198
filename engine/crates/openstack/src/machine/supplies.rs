//! What the machines of one cluster in one region share while a run makes them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};

use poolwright_model::Result;
use poolwright_model::mark::Owner;
use tokio::sync::Semaphore;

use crate::api::Api;
use crate::api::objects::Port;
use crate::catalogue::Catalogue;
use crate::keys;
use crate::survey::quota;

pub struct Supplies {
    pub catalogue: Catalogue,
    /// None behind a load balancer, which then holds the address.
    pub vip: Option<IpAddr>,
    pub has_balancer: bool,
    /// The most members of a server group.
    pub group_size: Option<u64>,
    /// By the server group's ID.
    pub throttles: HashMap<String, GroupThrottle>,
    pub ungrouped: GroupThrottle,
}

impl Supplies {
    pub async fn read(api: &Api, owner: &Owner, vip: Option<IpAddr>) -> Result<Self> {
        let (mut catalogue, balancer_ports, group_size) = tokio::try_join!(
            Catalogue::read(api, owner),
            api.find::<Port>(owner, &[keys::BALANCER_PORT]),
            quota::group_size(api),
        )?;
        if catalogue
            .networks
            .iter()
            .any(|network| catalogue.is_shared(network) && !network.external)
        {
            catalogue.learn_permissions(&api.list_in_project().await?);
        }
        let throttles = catalogue.server_groups.iter().filter_map(|group| {
            catalogue.key_of(group)?;
            let strict = !group.policy.starts_with("soft-");
            Some((group.id.clone(), GroupThrottle::new(group.members.len(), strict)))
        });
        Ok(Self {
            throttles: throttles.collect(),
            ungrouped: GroupThrottle::new(usize::from(u16::MAX), false),
            vip,
            has_balancer: !balancer_ports.is_empty(),
            group_size,
            catalogue,
        })
    }
}

/// Limits how many servers of a group are being built.
///
/// Nova's scheduler does not see a server until it is built, so servers that are asked for
/// together land on the same host. The first three go one by one. After that a third as many as
/// exist may go together, which keeps the group even and the time logarithmic.
pub struct GroupThrottle {
    permits: Semaphore,
    built: AtomicUsize,
    strict: bool,
}

impl GroupThrottle {
    fn new(built: usize, strict: bool) -> Self {
        Self { permits: Semaphore::new(Self::width(built, strict)), built: built.into(), strict }
    }

    fn width(built: usize, strict: bool) -> usize {
        if strict { 1 } else { (1 + built / 3).min(32) }
    }

    pub async fn pass<T>(&self, build: impl Future<Output = Result<T>>) -> Result<T> {
        let _turn = self.permits.acquire().await;
        let outcome = build.await?;
        let before = self.built.fetch_add(1, Ordering::Relaxed);
        let wider = Self::width(before + 1, self.strict) - Self::width(before, self.strict);
        self.permits.add_permits(wider);
        Ok(outcome)
    }
}

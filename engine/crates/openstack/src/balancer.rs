//! The endpoint's load balancer, with its one listener and one pool.
//!
//! Octavia takes one change to a balancer at a time, and only while that is `ACTIVE`.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use poolwright_model::mark::Owner;
use poolwright_model::{Failure, Result};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::api::objects::{Balancer, BalancerPool, Listener, Member, Monitor, Object, Port};
use crate::api::{Api, Payload, Service, decode, take, unless};
use crate::mark::Owned;
use crate::{keys, mark};

pub const API_PORT: u16 = 6443;
/// An amphora is a VM that has to boot.
const PROVISIONING: Duration = Duration::from_secs(20 * 60);
const PAUSE: Duration = Duration::from_secs(1);
/// A watch may be silent for far longer than the default of 50 seconds.
const IDLE_MILLISECONDS: u32 = 3_600_000;
const ERROR: &str = "ERROR";

pub struct Parts {
    pub balancer: Balancer,
    pub listener: Option<Listener>,
    pub pool: Option<BalancerPool>,
    pub members: Vec<Member>,
}

impl Parts {
    pub async fn read(api: &Api, owner: &Owner) -> Result<Option<Self>> {
        let mut found: Vec<Balancer> = api.find(owner, &[keys::BALANCER]).await?;
        found.retain(|balancer| balancer.provisioning_status != "DELETED");
        let Some(balancer) = found.into_iter().next() else { return Ok(None) };
        let (mut listener, mut pool, mut members) = (None, None, Vec::new());
        // A user may have added others.
        let (mark, filter) =
            (mark::write(owner, keys::BALANCER), [("loadbalancer_id", balancer.id())]);
        if !balancer.listeners.is_empty() {
            let all: Vec<Listener> = api.list(&filter).await?;
            listener = all.into_iter().find(|it| it.head.description == mark);
        }
        if !balancer.pools.is_empty() {
            let all: Vec<BalancerPool> = api.list(&filter).await?;
            pool = all.into_iter().find(|it| it.head.description == mark);
        }
        if let Some(pool) = &pool {
            let mut reply = api.read(Service::Balancer, &members_path(pool)).await?;
            members = decode(take(&mut reply, "members"), "members")?;
        }
        Ok(Some(Self { balancer, listener, pool, members }))
    }

    /// Once it takes changes again, or has failed.
    async fn settled(api: &Api, owner: &Owner) -> Result<Option<Self>> {
        let deadline = Instant::now() + PROVISIONING;
        loop {
            let found: Vec<Balancer> = api.find(owner, &[keys::BALANCER]).await?;
            let busy = found.iter().find(|it| it.provisioning_status.starts_with("PENDING"));
            let Some(Balancer { head, provisioning_status, .. }) = busy else {
                return Self::read(api, owner).await;
            };
            if Instant::now() > deadline {
                let (minutes, id) = (PROVISIONING.as_secs() / 60, &head.id);
                return Err(Failure::timeout(format!(
                    "waited {minutes} minutes for load balancer {id}, which is {provisioning_status}"
                ))
                .help("only the cloud's operator can end that"));
            }
            sleep(PAUSE).await;
        }
    }

    /// OVN keeps a client's address, so the security groups decide who is let in.
    fn is_ovn(&self) -> bool {
        self.balancer.provider == "ovn"
    }

    /// What is missing or wrong, but for its members.
    pub fn flaw(&self, allowed: &BTreeSet<IpNet>) -> Option<Flaw> {
        let failed = |status: &str| status == ERROR;
        Some(match (&self.listener, &self.pool) {
            _ if failed(&self.balancer.provisioning_status) => Flaw::Failed,
            (Some(listener), _) if failed(&listener.provisioning_status) => Flaw::Failed,
            (_, Some(pool)) if failed(&pool.provisioning_status) => Flaw::Failed,
            (None, _) => Flaw::NoListener,
            (Some(listener), _) if !self.is_ovn() && listener.allowed_cidrs != *allowed => {
                Flaw::Access(listener.head.id.clone())
            }
            (Some(listener), None) => Flaw::NoPool(listener.head.id.clone()),
            (_, Some(pool)) if pool.healthmonitor_id.is_none() => {
                Flaw::NoMonitor(pool.head.id.clone())
            }
            _ => return None,
        })
    }

    pub fn serves(&self, address: IpAddr) -> bool {
        self.members.iter().any(|it| it.address == address && it.provisioning_status != ERROR)
    }
}

/// Each with the ID of the part that it is about.
#[derive(PartialEq)]
pub enum Flaw {
    Failed,
    NoListener,
    Access(String),
    NoPool(String),
    NoMonitor(String),
}

fn members_path(pool: &BalancerPool) -> String {
    format!("{}/{}/members", BalancerPool::PATH, pool.head.id)
}

/// Makes or mends it, on the `port` that holds its address.
pub async fn build(api: &Api, owner: &Owner, port: &Port, allowed: &BTreeSet<IpNet>) -> Result<()> {
    /// One for each part, one to delete what has failed, and one to see that all is well.
    const MOST_ROUNDS: usize = 7;
    let named = |mut fields: Value| {
        fields["name"] = json!(format!("{}-api", owner.cluster));
        fields["description"] = json!(mark::write(owner, keys::BALANCER));
        fields
    };
    for round in 0..MOST_ROUNDS {
        let Some(parts) = Parts::settled(api, owner).await? else {
            let fixed = port.fixed_ips.first();
            let fields = json!({
                "vip_port_id": port.id(),
                "vip_subnet_id": fixed.map(|fixed| &fixed.subnet_id),
                "vip_address": fixed.and_then(|fixed| fixed.ip_address),
            });
            api.create::<Balancer>(named(fields)).await?;
            continue;
        };
        let id = parts.balancer.id();
        let is_misplaced = parts.balancer.vip_port_id != port.id();
        match is_misplaced.then_some(Flaw::Failed).or_else(|| parts.flaw(allowed)) {
            None => return Ok(()),
            Some(Flaw::Failed) if round == 0 => remove(api, owner).await?,
            Some(Flaw::Failed) => {
                return Err(Failure::site(format!("load balancer {id} is in ERROR")).help(
                    "Octavia tells only the cloud's operator why; the next run makes it anew",
                ));
            }
            Some(Flaw::NoListener) => {
                let mut fields =
                    json!({ "loadbalancer_id": id, "protocol": "TCP", "protocol_port": API_PORT });
                if !parts.is_ovn() {
                    fields["allowed_cidrs"] = json!(allowed);
                    fields["timeout_client_data"] = json!(IDLE_MILLISECONDS);
                    fields["timeout_member_data"] = json!(IDLE_MILLISECONDS);
                }
                api.create::<Listener>(named(fields)).await?;
            }
            Some(Flaw::Access(listener)) => {
                api.update::<Listener>(&listener, json!({ "allowed_cidrs": allowed })).await?;
            }
            Some(Flaw::NoPool(listener)) => {
                let algorithm = if parts.is_ovn() { "SOURCE_IP_PORT" } else { "ROUND_ROBIN" };
                let fields = json!({ "listener_id": listener, "protocol": "TCP", "lb_algorithm": algorithm });
                api.create::<BalancerPool>(named(fields)).await?;
            }
            Some(Flaw::NoMonitor(pool)) => {
                let fields = json!({ "pool_id": pool, "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 2 });
                api.create::<Monitor>(fields).await?;
            }
        }
    }
    Err(Failure::site("the load balancer does not keep what it is given"))
}

pub async fn remove(api: &Api, owner: &Owner) -> Result<()> {
    let Some(parts) = Parts::settled(api, owner).await? else { return Ok(()) };
    api.delete::<Balancer>(&format!("{}?cascade=true", parts.balancer.id())).await?;
    match Parts::settled(api, owner).await? {
        Some(left) => {
            Err(Failure::transient(format!("load balancer {} is still there", left.balancer.id())))
        }
        None => Ok(()),
    }
}

/// Makes the machine a member at the first address of `port`, or with none, takes it out.
pub async fn set_member(
    api: &Api,
    owner: &Owner,
    machine: &str,
    port: Option<&Port>,
) -> Result<()> {
    /// Other machines may get in first.
    const MOST_ROUNDS: usize = 20;
    const BUSY: u16 = 409;
    let wanted = port.and_then(|port| port.fixed_ips.first());
    let address = wanted.and_then(|fixed| fixed.ip_address);
    for _ in 0..MOST_ROUNDS {
        let Some(parts) = Parts::settled(api, owner).await? else { return Ok(()) };
        let takes_changes = parts.balancer.provisioning_status != ERROR;
        let Some(pool) = parts.pool.as_ref().filter(|_| takes_changes) else { return Ok(()) };
        let is_stale = |member: &&Member| {
            member.head.name == machine
                && (Some(member.address) != address || member.provisioning_status == ERROR)
        };
        let (method, path, body) = match (parts.members.iter().find(is_stale), wanted.zip(address))
        {
            (Some(stale), _) => {
                (Method::DELETE, format!("{}/{}", members_path(pool), stale.head.id), None)
            }
            (None, Some((fixed, address))) if !parts.serves(address) => {
                let member = json!({
                    "name": machine, "address": address, "subnet_id": fixed.subnet_id, "protocol_port": API_PORT,
                });
                (Method::POST, members_path(pool), Some(json!({ "member": member })))
            }
            _ => return Ok(()),
        };
        let payload = body.as_ref().map_or(Payload::None, Payload::Json);
        if unless(&[BUSY], api.call(method, Service::Balancer, &path, payload).await)?.is_none() {
            sleep(PAUSE).await;
        }
    }
    Err(Failure::site(format!(
        "the load balancer does not take the change to the member {machine}"
    )))
}

//! The resources that machines share, and the changes to them.
//!
//! Each change looks for its mark before it acts, so it can be repeated after a lost reply.

mod image;
mod network;
mod removal;

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures::future::try_join_all;
use ipnet::IpNet;
use poolwright_model::failure::Doing;
use poolwright_model::hardware::Artefact;
use poolwright_model::mark::Owner;
use poolwright_model::provider::{Artefacts, Report, ResourceChange};
use poolwright_model::{Labels, Result};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::removal::{BLOCKED_HELP, blockers};
use crate::api::objects::{GroupRule, Port, SecurityGroup, ServerGroup, SubnetSettings};
use crate::api::{Api, Payload, Service};
use crate::catalogue::missing;
use crate::firewall::{Rule, rules_of};
use crate::mark::Owned;
use crate::{balancer, floating, keys, mark};

/// The `data` of a [`ResourceChange`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Change {
    pub region: String,
    pub key: String,
    pub task: Task,
    /// What it adds, by the name of the quota.
    pub uses: Vec<(String, u64)>,
}

impl Change {
    pub fn of(change: &ResourceChange) -> Result<Self> {
        Self::deserialize(&change.data).doing("this is not a change to an OpenStack resource")
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    Image {
        artefact: Artefact,
        properties: Labels,
    },
    Network {
        name: String,
        mtu: Option<u16>,
    },
    Subnet {
        name: String,
        link: Link,
        settings: SubnetSettings,
    },
    Router {
        external_id: String,
    },
    Interface {
        router: String,
        link: Link,
        address: IpAddr,
    },
    Vip {
        link: Link,
        address: IpAddr,
    },
    /// With the control planes that exist, which a new one must reach through it.
    Balancer {
        allowed: BTreeSet<IpNet>,
        members: Vec<String>,
    },
    /// For the port with this key.
    PublicEndpoint {
        external_id: String,
        port: String,
    },
    SecurityGroup {
        rules: BTreeSet<Rule>,
    },
    ServerGroup {
        policy: String,
    },
    Remove(Kind),
}

/// A subnet that may not exist yet.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Link {
    pub network: NetworkRef,
    pub cidr: IpNet,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NetworkRef {
    Id(String),
    /// The key of one that the engine makes.
    Key(String),
}

/// In an order in which they can be deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Volume,
    FloatingIp,
    Balancer,
    Port,
    Interface,
    Router,
    Subnet,
    Network,
    SecurityGroup,
    ServerGroup,
    Image,
}

impl Kind {
    pub fn is_deleted_after(self, other: Self) -> bool {
        use Kind::*;
        matches!(
            (self, other),
            (Port | Interface, FloatingIp | Balancer)
                | (Image, Volume)
                | (Router, Interface)
                | (Subnet | Network, Port | Interface)
                | (Network, Subnet)
                | (SecurityGroup, Port)
        )
    }
}

/// One shared resource that is being changed.
pub struct Target<'a> {
    pub api: &'a Api,
    pub owner: &'a Owner,
    pub key: &'a str,
    pub artefacts: &'a dyn Artefacts,
    pub report: &'a dyn Report,
}

impl Target<'_> {
    pub async fn apply(&self, task: &Task) -> Result<()> {
        match task {
            Task::Image { artefact, properties } => self.image(artefact, properties).await,
            Task::Network { name, mtu } => self.network(name, *mtu).await,
            Task::Subnet { name, link, settings } => self.subnet(name, link, settings).await,
            Task::Router { external_id } => self.router(external_id).await,
            Task::Interface { router, link, address } => {
                self.interface(router, link, *address).await
            }
            Task::Vip { link, address } => self.vip(link, *address).await,
            Task::Balancer { allowed, members } => {
                let (api, owner) = (self.api, self.owner);
                balancer::build(api, owner, &self.made(keys::BALANCER_PORT).await?, allowed)
                    .await?;
                for name in members {
                    let ports: Vec<Port> = api.find(owner, &[&keys::nic_port(name, 0)]).await?;
                    balancer::set_member(api, owner, name, ports.first()).await?;
                }
                Ok(())
            }
            Task::PublicEndpoint { external_id, port } => {
                let port: Port = self.made(port).await?;
                floating::attach(self.api, self.owner, self.key, (external_id, None), port.id())
                    .await
                    .map(drop)
            }
            Task::SecurityGroup { rules } => self.security_group(rules).await,
            Task::ServerGroup { policy } => self.server_group(policy).await,
            Task::Remove(kind) => self.remove(*kind).await,
        }
    }

    fn mark(&self) -> String {
        mark::write(self.owner, self.key)
    }

    fn is_mine(&self, item: &impl Owned) -> bool {
        item.key(self.owner, &self.api.project) == Some(self.key)
    }

    /// For people: the cluster's name and the end of the key.
    fn name(&self) -> String {
        format!("{}-{}", self.owner.cluster, self.key.rsplit('/').next().unwrap_or(self.key))
    }

    async fn security_group(&self, wanted: &BTreeSet<Rule>) -> Result<()> {
        let api = self.api;
        let found = api.find(self.owner, &[self.key, keys::CLUSTER_GROUP]).await?;
        let (mine, others): (Vec<SecurityGroup>, _) =
            found.into_iter().partition(|group| self.is_mine(group));
        let group = match mine.into_iter().next() {
            Some(group) => group,
            None => api.create(json!({ "name": self.name(), "description": self.mark() })).await?,
        };
        let cluster = if self.key == keys::CLUSTER_GROUP { Some(&group) } else { others.first() };
        let cluster = cluster.ok_or_else(|| missing(&api.region, keys::CLUSTER_GROUP))?.id();

        // New rules come first, so that traffic which both sets admit is never cut.
        let present = rules_of(&group, Some(cluster));
        let new = wanted.difference(&present);
        let new: Vec<Value> = new.map(|r| r.request(group.id(), cluster, &self.mark())).collect();
        if !new.is_empty() {
            let body = json!({ "security_group_rules": new });
            api.call(Method::POST, Service::Network, "security-group-rules", Payload::Json(&body))
                .await?;
        }
        let rules = group.security_group_rules.iter();
        let stale = rules.filter(|rule| !wanted.contains(&Rule::read(rule, Some(cluster))));
        let removals: Vec<_> = stale.map(|rule| api.delete::<GroupRule>(&rule.id)).collect();
        try_join_all(removals).await.map(drop)
    }

    async fn server_group(&self, policy: &str) -> Result<()> {
        if !self.api.server_groups().await?.iter().any(|group| self.is_mine(group)) {
            let name = format!("{} {}", self.name(), self.mark());
            self.api.create::<ServerGroup>(json!({ "name": name, "policy": policy })).await?;
        }
        Ok(())
    }
}

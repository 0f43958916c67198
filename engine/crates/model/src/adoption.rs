//! Machines that others made, and taking a running cluster over or letting it go.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use crate::Labels;
use crate::cluster::{Cluster, Pool};
use crate::mark::Mark;
use crate::state::State;
use crate::units::Mac;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selection {
    Ids(Vec<String>),
    Tag(String),
}

impl Selection {
    pub fn includes<'a>(&self, id: &str, mut tags: impl Iterator<Item = &'a str>) -> bool {
        match self {
            Self::Ids(ids) => ids.iter().any(|wanted| wanted == id),
            Self::Tag(wanted) => tags.any(|tag| tag.eq_ignore_ascii_case(wanted)),
        }
    }
}

/// A machine as its site describes it, whoever made it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Found {
    pub id: String,
    pub name: String,
    pub host: String,
    /// None in the site's default region.
    pub region: Option<String>,
    pub running: bool,
    pub mark: Option<Mark>,
    pub tags: Vec<String>,
    pub nics: Vec<FoundNic>,
    /// Addresses that are reachable from outside, the best first.
    pub public: Vec<IpAddr>,
    /// The login that its first boot made.
    pub user: Option<String>,
    /// What it was made from, if the site still has that.
    pub image: Option<String>,
    /// The keys of a pool whose machines have its hardware.
    pub keys: Value,
    /// What it has that no key can say.
    pub inexpressible: Vec<String>,
    /// The IDs of what is adopted with it, such as its ports.
    pub parts: Vec<String>,
    /// For its footprint.
    pub notes: Labels,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct FoundNic {
    pub mac: Option<Mac>,
    /// Each with its network's prefix. Empty if only the guest knows them.
    pub addresses: Vec<IpNet>,
    /// Only the guest has reported them, so a DHCP server may have given them.
    pub leased: bool,
    pub gateway: Option<IpAddr>,
    /// The keys of its network, other than `cidr` and `gateway`.
    pub network: Value,
}

/// An entry under a pool's `adopt`.
#[derive(Debug, Clone, Copy)]
pub struct Listed<'a> {
    pub pool: &'a Pool,
    pub ordinal: u32,
    pub id: &'a str,
}

impl Listed<'_> {
    pub fn path(&self) -> String {
        format!("{}/adopt/{}", self.pool.path, self.ordinal - 1)
    }
}

pub fn listed(cluster: &Cluster) -> impl Iterator<Item = Listed<'_>> {
    let all = cluster.pools.values().flat_map(|pool| {
        (1..).zip(&pool.adopt).map(move |(ordinal, id)| Listed { pool, ordinal, id })
    });
    all.filter(|listed| !listed.pool.retired.contains(&listed.ordinal))
}

/// Those that have never been adopted, and whose place no other machine has.
pub fn unadopted<'a>(cluster: &'a Cluster, state: Option<&State>) -> Vec<Listed<'a>> {
    let machines = state.iter().flat_map(|state| state.machines.values());
    let places: std::collections::HashSet<_> =
        machines.map(|record| (&record.machine.pool, record.machine.ordinal)).collect();
    let is_open = |listed: &Listed<'_>| {
        !places.contains(&(&listed.pool.name, listed.ordinal))
            && state.is_none_or(|state| !state.cluster.adopted.contains(listed.id))
    };
    listed(cluster).filter(is_open).collect()
}

//! Proxmox's high availability. A resource or rule that we made has our mark as its comment.
//!
//! A pool that may not run on every host has a rule for its hosts, which before 9 is a group. From 9
//! on, a further rule keeps control planes apart. A rule only ever states what is so already, since
//! Proxmox would move VMs to make it true.

mod outlook;
mod write;

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::mark::Owner;
use serde::{Deserialize, Serialize};

pub use self::outlook::{AllowedHosts, Outlook};
use crate::api::{Api, Outcome, Params};
use crate::version::Version;
use crate::vm::mark;

pub const RESOURCES: &str = "/cluster/ha/resources";
const RULES: &str = "/cluster/ha/rules";
const GROUPS: &str = "/cluster/ha/groups";
/// On `/`: one to read and one to write.
pub const PRIVILEGES: [&str; 2] = ["Sys.Audit", "Sys.Console"];

pub fn sid(vmid: u32) -> String {
    format!("vm:{vmid}")
}

pub fn vmid(sid: &str) -> Option<u32> {
    sid.strip_prefix("vm:")?.parse().ok()
}

/// The mark on a resource.
#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    #[serde(flatten)]
    pub owner: Owner,
    pub pool: String,
    pub control_plane: bool,
}

/// What a rule is for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    Pool(String),
    ControlPlanes,
}

impl Subject {
    pub fn of(pool: &str, control_plane: bool) -> impl Iterator<Item = Self> + use<> {
        [Self::Pool(pool.to_owned())]
            .into_iter()
            .chain(control_plane.then_some(Self::ControlPlanes))
    }
}

#[derive(Serialize, Deserialize)]
struct RuleMark {
    #[serde(flatten)]
    owner: Owner,
    subject: Subject,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rule {
    pub vms: BTreeSet<u32>,
    /// Those that the VMs are confined to. Empty for a rule that keeps them apart.
    pub hosts: BTreeSet<String>,
}

#[derive(Default)]
pub struct Configuration {
    /// With our mark, if it has it.
    resources: BTreeMap<u32, Option<Member>>,
    /// Ours, each with its ID.
    rules: BTreeMap<Subject, (String, Rule)>,
    /// The VMs that somebody else's rule confines. A VM can be in only one such rule.
    confined: BTreeSet<u32>,
    /// False before 9, and on a 9 that has not yet turned its groups into rules.
    pub has_rules: bool,
}

/// A resource, a rule or a group.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    sid: String,
    rule: String,
    group: String,
    resources: String,
    nodes: String,
    comment: String,
}

impl Configuration {
    pub async fn read(api: &Api, version: Version, owner: &Owner) -> Outcome<Self> {
        let list = |path| api.get::<Vec<Entry>>(path, Params::none());
        let (resources, groups) = futures::join!(list(RESOURCES), list(GROUPS));
        let (has_rules, listed) = match groups {
            Err(error) if version >= Version(9, 0) && error.mentions("migrated to rules") => {
                (true, list(RULES).await?)
            }
            groups => (false, groups?),
        };
        let (resources, mut found) = (resources?, Self { has_rules, ..Self::default() });
        for Entry { rule, group, resources: sids, nodes, comment, .. } in listed {
            let in_group = resources.iter().filter(|r| !has_rules && r.group == group);
            let sids = sids.split(',').chain(in_group.map(|resource| resource.sid.as_str()));
            let hosts = nodes.split_terminator(',').filter_map(|node| node.split(':').next());
            let own = Rule {
                vms: sids.filter_map(vmid).collect(),
                hosts: hosts.map(str::to_owned).collect(),
            };
            match mark::parse::<RuleMark>(&comment).filter(|mark| mark.owner == *owner) {
                Some(mark) => {
                    found.rules.insert(mark.subject, (if has_rules { rule } else { group }, own));
                }
                None if own.hosts.is_empty() => {}
                None => found.confined.extend(own.vms),
            }
        }
        found.resources.extend(resources.iter().filter_map(|Entry { sid, comment, .. }| {
            Some((vmid(sid)?, mark::parse::<Member>(comment).filter(|mark| mark.owner == *owner)))
        }));
        Ok(found)
    }

    /// Whoever put it there.
    pub fn has(&self, vmid: u32) -> bool {
        self.resources.contains_key(&vmid)
    }

    pub fn is_member(&self, vmid: u32) -> bool {
        self.resources.get(&vmid).is_some_and(Option::is_some)
    }

    pub fn rule(&self, subject: &Subject) -> Option<&Rule> {
        self.rules.get(subject).map(|(_, rule)| rule)
    }

    fn members(&self) -> impl Iterator<Item = (u32, &Member)> {
        self.resources.iter().filter_map(|(vmid, member)| Some((*vmid, member.as_ref()?)))
    }

    /// The rule that there should be, for the members that `hosts` has a host for.
    pub fn wanted(
        &self,
        subject: &Subject,
        hosts: &BTreeMap<u32, &str>,
        allowed: &AllowedHosts,
    ) -> Option<Rule> {
        let members =
            self.members().filter_map(|(id, member)| Some((id, member, *hosts.get(&id)?)));
        let Subject::Pool(pool) = subject else {
            let mut taken = BTreeSet::new();
            let apart =
                members.filter(|(_, member, host)| member.control_plane && taken.insert(*host));
            let vms: BTreeSet<_> = apart.map(|(id, ..)| id).collect();
            return (self.has_rules && vms.len() > 1).then(|| Rule { vms, ..Rule::default() });
        };
        let mut rule = Rule { hosts: allowed.by_pool.get(pool)?.clone(), ..Rule::default() };
        for (id, member, host) in members {
            if member.pool == *pool && !self.confined.contains(&id) {
                rule.vms.insert(id);
                rule.hosts.insert(host.to_owned());
            }
        }
        // A host that has left the site may still have a VM.
        rule.hosts.retain(|host| allowed.all.contains(host));
        let confines = !rule.hosts.is_empty() && rule.hosts != allowed.all;
        (confines && !rule.vms.is_empty()).then_some(rule)
    }
}

//! Which tags the credentials may add to a VM or take off it.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::Problem;
use serde::Deserialize;
use serde_json::Value;

use crate::api::wire::Resource;
use crate::api::{Api, Error, Outcome, Params};
use crate::privileges::Permissions;

/// What lifts every restriction, on `/`.
pub const PRIVILEGE: &str = "Sys.Modify";

#[derive(Debug, Clone, Default)]
pub struct TagRules {
    allowed: BTreeSet<String>,
    restricted: BTreeSet<String>,
    /// The verdict on a tag that is in neither.
    others: Verdict,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Allowed,
    Restricted,
    /// The credentials may not read the datacenter's rules.
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct DatacenterOptions {
    allowed_tags: BTreeSet<String>,
    registered_tags: BTreeSet<String>,
    user_tag_access: Value,
}

impl TagRules {
    pub async fn read(
        api: &Api,
        permissions: &Permissions,
        guests: &BTreeMap<u32, Resource>,
    ) -> Outcome<Self> {
        if permissions.has("/", PRIVILEGE) {
            return Ok(Self::default());
        }
        let options: DatacenterOptions = api.get("/cluster/options", Params::none()).await?;
        let allowed = options.allowed_tags;
        if permissions.has("/", "Sys.Audit") {
            let free = options.user_tag_access["user-allow"].as_str().is_none_or(|m| m == "free");
            let others = if free { Verdict::Allowed } else { Verdict::Restricted };
            return Ok(Self { allowed, restricted: options.registered_tags, others });
        }
        // Proxmox lists each tag of a visible guest as allowed, unless it is not.
        let in_use = guests.values().flat_map(|guest| split(&guest.tags));
        let restricted = in_use.filter(|tag| !allowed.contains(*tag)).map(str::to_owned).collect();
        Ok(Self { allowed, restricted, others: Verdict::Unknown })
    }

    pub fn verdict(&self, tag: &str) -> Verdict {
        if self.allowed.contains(tag) {
            Verdict::Allowed
        } else if self.restricted.contains(tag) {
            Verdict::Restricted
        } else {
            self.others
        }
    }

    /// The tags of a VM that has `live` and should have `wanted`. Only one that the cluster file
    /// gave it, and so is among `own`, can go.
    pub fn reconcile(&self, live: &[&str], wanted: &[String], own: &[String]) -> Vec<String> {
        let stays = |tag: &&&str| {
            has(wanted, tag) || !has(own, tag) || self.verdict(tag) == Verdict::Restricted
        };
        let staying = live.iter().filter(stays).map(|tag| (*tag).to_owned());
        staying.chain(missing(live, wanted)).collect()
    }
}

pub fn has(tags: &[String], tag: &str) -> bool {
    tags.iter().any(|other| other.eq_ignore_ascii_case(tag))
}

pub fn split(text: &str) -> impl Iterator<Item = &str> {
    text.split([';', ',', ' ']).filter(|tag| !tag.is_empty())
}

/// The `wanted` tags that are not among the `live` ones, as Proxmox stores them.
pub fn missing(live: &[&str], wanted: &[String]) -> BTreeSet<String> {
    let absent = wanted.iter().filter(|tag| !live.iter().any(|l| l.eq_ignore_ascii_case(tag)));
    absent.map(|tag| tag.to_lowercase()).collect()
}

/// In lower case, sorted, and each once.
pub fn shown(tags: &[impl AsRef<str>]) -> String {
    let tags: BTreeSet<String> = tags.iter().map(|tag| tag.as_ref().to_lowercase()).collect();
    format!("[{}]", Vec::from_iter(tags).join(", "))
}

/// The path starts at the pool.
pub fn restricted(tag: &str, who: &str) -> Problem {
    let message = format!(
        "the datacenter restricts the tag `{tag}`, and `{who}` lacks {PRIVILEGE} on / to set it"
    );
    Problem::new("/tags", message).help(
        "use another tag, or have it allowed under Datacenter, Options, Registered Tags and User \
         Tag Access",
    )
}

/// The tag for which Proxmox refused an edit.
pub fn refused_in(error: &Error) -> Option<&str> {
    error.failure.message.split_once("for modifying tag '")?.1.split('\'').next()
}

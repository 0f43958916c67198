//! Ownership marks, each in a field that is stored by the very call that creates the object.
//!
//! A server has its mark in its metadata. Everything else has `poolwright:CLUSTER-ID:KEY`, where
//! the key says which of the cluster's objects it is. Neutron drops tags from a create call, so
//! its objects have the mark as their description.

use poolwright_model::Labels;
use poolwright_model::mark::{Mark, Owner};

use crate::api::objects::{
    Balancer, FloatingIp, Image, Network, Port, Router, SecurityGroup, Server, ServerGroup, Subnet,
    Volume,
};

/// On every server, so that polling need not list the whole project.
pub const TAG: &str = "poolwright";

/// The property that says that a server has come into use.
pub const USED: &str = "poolwright-used";

pub fn write(owner: &Owner, key: &str) -> String {
    format!("{TAG}:{}:{key}", owner.cluster_id)
}

/// Something that can carry a mark.
pub trait Owned {
    fn id(&self) -> &str;
    /// Its project, unless only that one can list it, and the text that may be a mark.
    fn claim(&self) -> (Option<&str>, &str);

    /// Its key, if it is the owner's. What another project shares with us never is.
    fn key(&self, owner: &Owner, project: &str) -> Option<&str> {
        let (its_project, text) = self.claim();
        let (cluster, key) = text.strip_prefix(TAG)?.strip_prefix(':')?.split_once(':')?;
        (its_project.is_none_or(|its| its == project) && cluster.parse() == Ok(owner.cluster_id))
            .then_some(key)
    }
}

macro_rules! marked_by_description {
    ($($type:ident),*) => {
        $(impl Owned for $type {
            fn id(&self) -> &str {
                &self.head.id
            }

            fn claim(&self) -> (Option<&str>, &str) {
                (Some(&self.head.project_id), &self.head.description)
            }
        })*
    };
}

marked_by_description!(Network, Subnet, Port, Router, FloatingIp, SecurityGroup, Balancer);

impl Owned for Volume {
    fn id(&self) -> &str {
        &self.id
    }

    fn claim(&self) -> (Option<&str>, &str) {
        (None, self.metadata.get(TAG).map_or("", String::as_str))
    }
}

impl Owned for Image {
    fn id(&self) -> &str {
        &self.id
    }

    fn claim(&self) -> (Option<&str>, &str) {
        (Some(&self.owner), &self.poolwright_mark)
    }
}

/// A server group has nothing but a name, so the mark is the name's last word.
impl Owned for ServerGroup {
    fn id(&self) -> &str {
        &self.id
    }

    fn claim(&self) -> (Option<&str>, &str) {
        (Some(&self.project_id), self.name.rsplit(' ').next().unwrap_or_default())
    }
}

pub fn metadata(mark: &Mark) -> Labels {
    let fields = [
        ("tenant", mark.owner.tenant.clone()),
        ("cluster", mark.owner.cluster.clone()),
        ("cluster-id", mark.owner.cluster_id.to_string()),
        ("pool", mark.pool.clone()),
        ("ordinal", mark.ordinal.to_string()),
        ("instance", mark.instance.to_string()),
    ];
    let fields = fields.into_iter().chain(mark.name.clone().map(|name| ("name", name)));
    let fields = fields.chain(mark.adopted.then(|| ("adopted", "true".to_owned())));
    fields.map(|(field, value)| (format!("{TAG}-{field}"), value)).collect()
}

pub fn of_server(server: &Server) -> Option<Mark> {
    let field = |field: &str| server.metadata.get(&format!("{TAG}-{field}"));
    Some(Mark {
        owner: Owner {
            tenant: field("tenant")?.clone(),
            cluster: field("cluster")?.clone(),
            cluster_id: field("cluster-id")?.parse().ok()?,
        },
        pool: field("pool")?.clone(),
        ordinal: field("ordinal")?.parse().ok()?,
        name: field("name").cloned(),
        instance: field("instance")?.parse().ok()?,
        id: None,
        adopted: field("adopted").is_some(),
    })
}

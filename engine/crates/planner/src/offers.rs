//! The endpoints and operations that a flavour says it has, and the refusal of any other.

use poolwright_model::Problem;
use poolwright_model::blueprint::extra;
use poolwright_model::wit::bootstrap::{Blueprint, EndpointKind};
use poolwright_model::wit::offers::{Operation, Served};
use serde::Serialize;
use serde_json::{Value, json};

use crate::request::Request;

pub const OTHER_ENDPOINT: &str = "use one control plane and no `endpoint`, serve an `endpoint.address` \
                                  yourself, or add an extension that serves this one";

/// None if the flavour does not say. Words that this engine does not know are passed over.
pub fn declares(blueprint: &Blueprint, key: &str, wanted: impl Serialize) -> Option<bool> {
    extra::<Vec<Value>>(&blueprint.extra, key).map(|listed| listed.contains(&json!(wanted)))
}

pub fn unserved(flavour: &str, blueprint: &Blueprint, kind: &EndpointKind) -> Option<Problem> {
    let (wanted, key) = match kind {
        EndpointKind::Vip => (Served::Vip, "vip"),
        EndpointKind::Balancer(_) => (Served::Balancer, "balancer"),
        EndpointKind::Direct | EndpointKind::External => return None,
    };
    let message = format!("the flavour `{flavour}` does not serve a `{key}`");
    (declares(blueprint, "endpoints", wanted) == Some(false))
        .then(|| Problem::new(format!("/endpoint/{key}"), message).help(OTHER_ENDPOINT))
}

/// Worded alike whether the declaration or the units are missing, so that the user reads it once.
pub fn lacks(request: &Request<'_>, operation: Operation) -> Problem {
    let words = match operation {
        Operation::Backup => "take a snapshot of this cluster's datastore",
        Operation::Restore => "restore this cluster's datastore",
        Operation::Renew => "renew certificates",
        Operation::UpdatePackages => "update packages",
        Operation::Upgrade => "upgrade a cluster",
    };
    not_offered(request, words)
}

/// The refusal of an operation that the flavour has no units for.
pub fn not_offered(request: &Request<'_>, operation: &str) -> Problem {
    let name = request.plugins.chain.name();
    Problem::new("/flavour", format!("the flavour `{name}` cannot {operation}"))
        .help("nothing was changed; the flavour's documentation says what to do in its place")
}

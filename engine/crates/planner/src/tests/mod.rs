//! The planner by itself, with the built-in flavours and a site that is only a list of machines.

mod histories;
mod native;
mod schedules;
mod site;
mod upkeep;
mod world;

use std::path::Path;

use poolwright_document::{Context, Document};
use poolwright_model::cluster::Cluster;
use serde_json::{Value, json};

const FLAVOURS: [&str; 3] = ["k3s", "kubeadm", "talos"];

/// Three control planes and three workers.
pub fn document(flavour: &str) -> Value {
    let (settings, version, os) = match flavour {
        "k3s" => (json!({}), "v1.33.7+k3s3", "debian"),
        "kubeadm" => (json!({}), "v1.33.7", "debian"),
        _ => (json!({ "kubernetes": "v1.33.7" }), "v1.12.6", "talos"),
    };
    json!({
        "name": "t",
        "flavour": { "use": flavour, "version": version, "settings": settings },
        "endpoint": { "vip": "192.0.2.10" },
        "networks": { "lan": { "cidr": "192.0.2.0/24", "gateway": "192.0.2.1", "bridge": "vmbr0" } },
        "defaults": {
            "cores": 2,
            "memory": "4GiB",
            "storage": "local",
            "image": { "template": "first", "os": os },
        },
        "pools": {
            "control": { "role": "control-plane", "size": 3, "addresses": "192.0.2.11-192.0.2.29" },
            "work": { "size": 3, "addresses": "192.0.2.30-192.0.2.59" },
        },
    })
}

/// With a balancer as the endpoint, two more for ingress, a database and two NFS servers.
fn with_every_role(mut document: Value) -> Value {
    let pool = |role, size, first: u8| {
        let addresses = format!("192.0.2.{first}-192.0.2.{}", first + 9);
        json!({ "role": role, "size": size, "addresses": addresses })
    };
    document["endpoint"] = json!({ "balancer": "front" });
    let pools = &mut document["pools"];
    pools["front"] = pool("balancer", 1, 60);
    pools["edge"] = pool("balancer", 2, 70);
    pools["edge"]["settings"] = json!({ "ingress": { "http": 30080, "https": 30443 } });
    pools["db"] = pool("support", 1, 80);
    pools["files"] = pool("nfs", 2, 90);
    document
}

pub fn cluster(document: &Value) -> Cluster {
    let document = Document::parse("cluster.yaml", &document.to_string()).unwrap();
    let context = Context { base: Path::new("/"), trusted: true, grants: &Default::default() };
    let validated = poolwright_document::cluster(&document, &context);
    assert_eq!(validated.problems, []);
    validated.cluster.unwrap()
}

//! What the resources of Terraform's Talos provider say of a cluster.

use std::collections::HashMap;
use std::net::IpAddr;

use ipnet::IpNet;
use poolwright_model::yaml::{documents, items, merge, text};
use serde_json::{Value, json};

use super::state::{Instance, State};

const APPLY: &str = "talos_machine_configuration_apply";

/// The state's one set of secrets, or of several the one in the machines' own module.
pub fn secrets<'a>(state: &'a State, machines: &[&Instance]) -> Option<&'a Instance> {
    let mut sets = Vec::from_iter(state.of_kind("talos_machine_secrets"));
    if sets.len() > 1 {
        sets.retain(|set| machines.iter().any(|machine| machine.module == set.module));
    }
    if let [only] = sets[..] { Some(only) } else { None }
}

/// As `talosctl gen secrets` writes them.
pub fn bundle(secrets: &Instance) -> String {
    let all = &secrets.attributes["machine_secrets"];
    let (words, certs) = (&all["secrets"], &all["certs"]);
    let pair = |name: &str| json!({ "crt": certs[name]["cert"], "key": certs[name]["key"] });
    let bundle = json!({
        "cluster": all["cluster"],
        "secrets": {
            "bootstraptoken": words["bootstrap_token"],
            "secretboxencryptionsecret": words["secretbox_encryption_secret"],
            "aescbcencryptionsecret": words["aescbc_encryption_secret"],
        },
        "trustdinfo": all["trustdinfo"],
        "certs": {
            "etcd": pair("etcd"),
            "k8s": pair("k8s"),
            "k8saggregator": pair("k8s_aggregator"),
            "k8sserviceaccount": { "key": certs["k8s_serviceaccount"]["key"] },
            "os": pair("os"),
        },
    });
    format!("{:#}\n", super::file::without_nulls(bundle))
}

/// An attribute of the data source that made the configurations.
pub fn stated<'a>(state: &'a State, attribute: &str) -> Option<&'a str> {
    state.of_kind("talos_machine_configuration").find_map(|it| it.attributes[attribute].as_str())
}

/// A machine's patches, laid over each other.
fn patched(apply: &Instance) -> Value {
    let patches = items(&apply.attributes["config_patches"]).map(text);
    let mut all = json!({});
    for patch in patches.flat_map(|patch| documents(patch.as_bytes()).unwrap_or_default()) {
        merge(
            &mut all,
            json!({ "machine": { "network": patch["machine"]["network"].as_object().cloned().unwrap_or_default() } }),
        );
    }
    all["machine"]["network"].take()
}

pub fn vip(state: &State) -> Option<IpAddr> {
    let of = |network: Value| {
        items(&network["interfaces"]).find_map(|it| text(&it["vip"]["ip"]).parse().ok())
    };
    state.of_kind(APPLY).map(patched).find_map(of)
}

/// The configurations that were applied.
pub struct Applied<'a> {
    /// `machine.network`, by the host name in it.
    networks: HashMap<String, Value>,
    /// Where each was sent, by its resource's name and key.
    nodes: HashMap<(&'a str, String), &'a str>,
}

impl<'a> Applied<'a> {
    pub fn new(state: &'a State) -> Self {
        let networks =
            state.of_kind(APPLY).map(patched).map(|it| (text(&it["hostname"]).to_owned(), it));
        let node = |it: &'a Instance| {
            ((it.name.as_str(), it.key.to_string()), text(&it.attributes["node"]))
        };
        Self { networks: networks.collect(), nodes: state.of_kind(APPLY).map(node).collect() }
    }

    /// With its gateway.
    pub fn fixed_address(&self, hostname: &str) -> Option<(IpNet, Option<IpAddr>)> {
        items(&self.networks.get(hostname)?["interfaces"]).find_map(|interface| {
            let gateway =
                items(&interface["routes"]).find_map(|it| text(&it["gateway"]).parse().ok());
            Some((text(&interface["addresses"][0]).parse().ok()?, gateway))
        })
    }

    /// Modules give a machine and its configuration the same name and key.
    pub fn node_of(&self, machine: &Instance) -> Option<IpAddr> {
        self.nodes.get(&(machine.name.as_str(), machine.key.to_string()))?.parse().ok()
    }
}

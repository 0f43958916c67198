//! The k3s flavour for Poolwright.

mod adopted;
mod backup;
mod certificates;
mod config;
mod inspection;
mod install;
mod keys;
mod membership;
mod preflight;
mod release;
mod settings;
mod upgrade;

use poolwright_sdk::flavour::adopted::{inspection, is_adopted};
use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::check::{debian_like, machines_of, pool_settings};
use poolwright_sdk::linux::diagnose;
use poolwright_sdk::linux::network::{NODES, check_family};
use poolwright_sdk::linux::outside::{self, SUPPORT, support};

pub use settings::K3s;
use settings::Store;

#[cfg(feature = "export")]
poolwright_sdk::export_flavour!(K3s);

/// Joins servers, and encrypts the cluster's keys in the datastore.
const SERVER_TOKEN: &str = "server-token";
/// Joins agents only.
const AGENT_TOKEN: &str = "agent-token";
/// Read from a server, so that a joining machine trusts no other.
const SERVER_CA: &str = "server-ca";
const DATASTORE_ENDPOINT: &str = "datastore-endpoint";
const REGISTRIES: &str = "registries";

impl Flavour for K3s {
    const NAME: &'static str = "k3s";

    fn for_cluster(&self, cluster: &Cluster, peers: &[Peer]) -> Answer<Blueprint> {
        self.check(cluster)?;
        let (datastore, watches): (_, &[&str]) = match self.datastore {
            Store::Etcd => (Datastore::Voting, &[]),
            Store::Sqlite => (Datastore::Single, &[]),
            Store::Support => (Datastore::External, &[SUPPORT]),
            Store::External => (Datastore::External, &[]),
        };
        let mut blueprint = self.system(cluster).blueprint(datastore, watches, peers)?;
        declare::endpoints(&mut blueprint, &[Served::Vip, Served::Balancer]);
        if self.datastore == Store::Support {
            support::share_with_control_planes(&mut blueprint);
        }
        let supplied = |name, supplied: &Option<String>, roles| {
            supplied.as_ref().map(|supplied| declare::supplied(name, supplied).for_roles(roles))
        };
        blueprint.secrets.extend([
            declare::token(SERVER_TOKEN, &[48]).for_roles(&[CONTROL_PLANE]),
            declare::token(AGENT_TOKEN, &[48]).for_roles(NODES),
            declare::captured(SERVER_CA).for_roles(NODES).lifetime(Lifetime::Attempt),
        ]);
        blueprint.secrets.extend(supplied(
            DATASTORE_ENDPOINT,
            &self.datastore_secret,
            &[CONTROL_PLANE],
        ));
        blueprint.secrets.extend(supplied(REGISTRIES, &self.registries_secret, NODES));
        if let Some(registries) = &self.registries {
            blueprint.secrets.extend(registries.logins().secrets());
        }
        let output = |name: &str| Output { name: name.into(), content: text![secret(name), "\n"] };
        blueprint.outputs.extend([SERVER_TOKEN, AGENT_TOKEN].map(output));
        blueprint.fixed.extend(self.fixed());
        self.limits(cluster).declare(&mut blueprint);
        declare::endpoint_can_be_added(&mut blueprint);
        declare::certifies_public_endpoint(&mut blueprint);
        blueprint.warnings.extend(self.warnings(cluster));
        Ok(blueprint)
    }

    fn for_machine(&self, cluster: &Cluster, machine: &Machine, peers: &[Peer]) -> Answer<Recipe> {
        debian_like(machine)?;
        let system = self.system(cluster);
        if let Some(recipe) = outside::recipe_for(&system, machine, peers)? {
            return Ok(recipe);
        }
        check_family(cluster, machine)?;
        let pool = pool_settings(&machine.pool, &machine.settings)?;
        let node = Node { settings: self, pool, cluster, machine, support: support::find(peers) };
        let mut units = system.node_units(machine, node.service(), &[]);
        units.extend(node.install()?);
        units.extend(node.interface());
        units.extend([node.join(), node.remove()]);
        if node.is_server() {
            units.extend(node.server_units());
            units.push(node.before_upgrade()?);
        }
        units.extend(node.backup_units());
        units.extend(node.certificate_units());
        units.push(diagnose::service("k3s-service", node.service(), machine));
        units.push(node.inspection_unit());
        let warnings = inspection(machine).map(|answers| node.judge(&answers)).transpose()?;
        let mut recipe = recipe(if is_adopted(machine) { node.as_adopted(units)? } else { units });
        declare::warnings(&mut recipe, warnings.into_iter().flatten().chain(node.etcd_warning()));
        Ok(recipe)
    }
}

impl K3s {
    fn warnings(&self, cluster: &Cluster) -> Vec<String> {
        let unknown = self.disable.iter().filter(|name| !keys::BUNDLED.contains(&name.as_str()));
        let mut warnings: Vec<String> = unknown
            .map(|name| {
                format!("`disable` names {name:?}, which is none of: {}", keys::BUNDLED.join(", "))
            })
            .collect();
        match self.datastore {
            Store::Support => warnings.push(
                "the `support` machine holds the only copy of the cluster's data; `datastore: etcd` with three servers survives the loss of one".into(),
            ),
            Store::External => warnings.push("an external datastore is in no backup, not even the one before an upgrade; back it up yourself".into()),
            Store::Etcd | Store::Sqlite => {}
        }
        if self.datastore != Store::Support && machines_of(cluster, SUPPORT) > 0 {
            warnings.push(
                "k3s does not use the `support` machine unless `datastore` is `support`".into(),
            );
        }
        warnings
    }
}

/// A Kubernetes machine, with everything that its steps depend on.
struct Node<'a> {
    settings: &'a K3s,
    pool: settings::Pool,
    cluster: &'a Cluster,
    machine: &'a Machine,
    /// For servers whose datastore is on it.
    support: Option<&'a Peer>,
}

impl Node<'_> {
    fn is_server(&self) -> bool {
        self.machine.role == CONTROL_PLANE
    }

    /// The names that k3s's own installer and manual use.
    fn service(&self) -> &'static str {
        if self.is_server() { "k3s" } else { "k3s-agent" }
    }
}

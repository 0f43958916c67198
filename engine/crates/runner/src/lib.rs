//! Wires sources, plugins, providers and state into runs, for the command line and the server.
//!
//! They reach the crates below only through this one, which names the types that it takes.

mod addons;
mod adopt;
mod backup;
mod caller;
mod checksums;
mod connection;
mod credentials;
mod doctor;
mod ending;
mod host_keys;
mod inputs;
mod inspect;
mod library;
mod look;
mod order;
mod overrides;
mod planned;
mod planning;
mod plugins;
mod program;
mod refusal;
mod restore;
mod saved;
mod shell;
mod site_rules;
mod source;
mod status;
mod supplied;
mod survey;

use std::sync::Arc;

use poolwright_model::adoption::{Found, Selection};
use poolwright_model::failure::Doing;
use poolwright_model::mark::Owner;
use poolwright_model::state::State;
use poolwright_model::wit::common::Inventory;
use poolwright_model::{Failure, Result};
use poolwright_planner as planner;
use uuid::Uuid;

use crate::program::Call;

pub use backup::left_out;
pub use caller::{Caller, StoredSecret, time_for};
pub use connection::{Connection, no_artefacts};
pub use credentials::{check_ttl, credentials, kubeconfig_expiry};
pub use doctor::{Diagnosis, Tally, Topic, Trouble};
pub use host_keys::HostKey;
pub use library::{BuiltIns, Library, Loader, Uploads};
pub use order::{Approval, Operator, Order, check_name, refuse_denied};
pub use overrides::{Override, overridden};
pub use planned::Planned;
pub use poolwright_document::{
    Document, Plugin as WrittenPlugin, cluster_schema, is_dns_label, policy as read_policy,
    public_keys, schema_of, site as read_site, site_guards, site_schema,
};
pub use poolwright_executor::Outcome;
pub use poolwright_model::intent::Options;
pub use poolwright_model::site::Policy;
pub use poolwright_providers::PROVIDERS;
pub use poolwright_remote::{PluginRegistries, check_ssh_key, talos_login};
pub use poolwright_sandbox::{Log as PluginLog, Options as SandboxOptions, Sandbox};
pub use poolwright_state::{
    Backup, BackupFile, KeySource, LEASE, Location, Sealer, Store, Written, database,
};
pub use saved::{Instances, SavedPlan};
pub use shell::Shell;
pub use source::{Loaded, Origin, Source, load, problems_of};
pub use status::{EarliestExpiry, MachineState, MachineStatus, Status};
pub use supplied::to_attach;

/// One tenant's access to one site and one store.
#[derive(Clone)]
pub struct Runner {
    pub tenant: String,
    pub site: Connection,
    pub store: Store,
    pub loader: Arc<dyn Loader>,
    pub caller: Caller,
}

impl Runner {
    /// What a plugin may see of the site.
    pub async fn inventory(&self) -> Result<Inventory> {
        let Policy { grants, host_labels, .. } = &self.site.policy;
        Ok(planner::visible_inventory(&self.site.provider.inventory().await?, grants, host_labels))
    }

    /// Machines as the site describes them, whoever made them.
    pub async fn on_site(&self, selection: &Selection) -> Result<Vec<Found>> {
        self.site.provider.find(selection).await
    }

    /// Runs the source if it is a program, validates the document and loads its plugins.
    pub async fn load(&self, source: Source) -> Result<Loaded> {
        let inventory = match &source {
            Source::Program { program, values, sets, .. } => {
                let call =
                    Call { program: program.clone(), values: values.clone(), sets: sets.clone() };
                Some(Box::pin(self.inventory_for(call)).await?)
            }
            _ => None,
        };
        let (loader, policy) = (self.loader.clone(), self.site.policy.clone());
        off_thread(move || load(source, inventory, &*loader, &policy)).await?
    }

    pub async fn clusters(&self) -> Result<Vec<String>> {
        self.store.clusters(&self.tenant).await
    }

    pub async fn find(&self, cluster: &str) -> Result<Option<State>> {
        self.store.load(&self.tenant, cluster).await
    }

    pub async fn state(&self, cluster: &str) -> Result<State> {
        stored(&self.store, &self.tenant, cluster).await
    }

    fn owner(&self, cluster: &str, state: Option<&State>, id: Option<Uuid>) -> Owner {
        let id = state.map(|state| state.cluster.owner.cluster_id).or(id);
        let cluster_id = id.unwrap_or_else(Uuid::new_v4);
        Owner { tenant: self.tenant.clone(), cluster: cluster.to_owned(), cluster_id }
    }
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.doing("planning")
}

pub async fn stored(store: &Store, tenant: &str, cluster: &str) -> Result<State> {
    let state = store.load(tenant, cluster).await?;
    state
        .ok_or_else(|| Failure::not_found(format!("there is no cluster `{cluster}` in this state")))
}

//! A tenant's share of the server: its view of the site, its plugins and its cache.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use poolwright_model::cluster::{PluginRef, PluginSource};
use poolwright_model::oci::Reference;
use poolwright_model::plugin::{Extension, Flavour, Guard, Layout, PlanProgram};
use poolwright_model::{Failure, Result};
use poolwright_runner::{
    Connection, Library, Loader, PluginRegistries, Policy, Runner, Sandbox, SandboxOptions,
};
use tokio::runtime::Handle;

use crate::Server;
use crate::tenant::Tenant;

impl Server {
    pub(crate) fn runner(self: &Arc<Self>, name: &str, tenant: &Tenant) -> Result<Runner> {
        let config = &self.config;
        let mut site = config.site.clone();
        site.policy.grants = tenant.grants_within(&site.policy.grants);
        site.policy.guards.extend(tenant.guards.iter().cloned());
        let connection = match config.simulated.clone() {
            Some((fleet, files)) => {
                Connection::with(&*site.provider, site.policy.clone(), fleet, files)
            }
            None => Connection::open(&site, &config.cache.join(name).join("artefacts")),
        };
        let mut policy = site.policy;
        policy.limits.fuel = policy.limits.fuel.min(tenant.quotas.fuel.unwrap_or(u64::MAX));
        let operators = policy.plugins_mut().filter_map(|plugin| match &plugin.source {
            PluginSource::Registry(reference) => Some(reference.clone()),
            _ => None,
        });
        let loader = Arc::new(Plugins {
            server: self.clone(),
            tenant: name.to_owned(),
            operators: Mutex::new(operators.collect()),
            policy,
            runtime: Handle::current(),
            own: OnceLock::new(),
        });
        Ok(Runner {
            tenant: name.to_owned(),
            site: connection?,
            store: config.store.clone(),
            loader,
            caller: Default::default(),
        })
    }

    pub(crate) fn compiled(&self, tenant: &str) -> PathBuf {
        self.config.cache.join(tenant).join("compiled")
    }
}

/// The operator's plugins are shared. A tenant's are its own, and leave memory with the run.
struct Plugins {
    server: Arc<Server>,
    tenant: String,
    /// What the site file and the tenant file name in registries, and what their tags stand for.
    operators: Mutex<Vec<Reference>>,
    policy: Policy,
    runtime: Handle,
    own: OnceLock<Result<Library>>,
}

impl Plugins {
    fn operators(&self) -> MutexGuard<'_, Vec<Reference>> {
        self.operators.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn library(&self, source: &PluginSource) -> Result<&Library> {
        let is_own = match source {
            PluginSource::Uploaded(_) => true,
            PluginSource::Registry(wanted) => !self.operators().contains(wanted),
            _ => false,
        };
        match is_own {
            true => self.own.get_or_init(|| self.open_own()).as_ref().map_err(Clone::clone),
            false => Ok(&self.server.config.library),
        }
    }

    fn open_own(&self) -> Result<Library> {
        let cache = self.server.config.cache.join(&self.tenant).join("plugins");
        let (registries, limits) =
            (PluginRegistries::new(cache, &self.policy)?, self.policy.limits);
        let (server, tenant, runtime) =
            (self.server.clone(), self.tenant.clone(), self.runtime.clone());
        let sandbox = Sandbox::new(SandboxOptions {
            limits,
            cache: Some(server.compiled(&tenant)),
            compiler: Some(server.config.compiler.clone()),
        })?;
        let read = move |digest: &str| {
            let bytes = runtime.block_on(server.records.component(&tenant, digest))?;
            bytes
                .ok_or_else(|| Failure::not_found(format!("sha256:{digest} has not been uploaded")))
        };
        Ok(Library::new(sandbox, limits, &[], registries).with_uploads(Box::new(read)))
    }
}

impl Loader for Plugins {
    fn program(&self, plugin: &PluginRef) -> Result<Arc<dyn PlanProgram>> {
        self.library(&plugin.source)?.program(plugin)
    }

    fn layout(&self, plugin: &PluginRef) -> Result<Arc<dyn Layout>> {
        self.library(&plugin.source)?.layout(plugin)
    }

    fn guard(&self, plugin: &PluginRef) -> Result<Arc<dyn Guard>> {
        self.library(&plugin.source)?.guard(plugin)
    }

    fn flavour(&self, plugin: &PluginRef) -> Result<Arc<dyn Flavour>> {
        self.library(&plugin.source)?.flavour(plugin)
    }

    fn extension(&self, plugin: &PluginRef) -> Result<Arc<dyn Extension>> {
        self.library(&plugin.source)?.extension(plugin)
    }

    fn resolve(&self, reference: &Reference) -> Result<String> {
        let digest =
            self.library(&PluginSource::Registry(reference.clone()))?.resolve(reference)?;
        let mut operators = self.operators();
        if operators.contains(reference) {
            operators.push(Reference { digest: Some(digest.clone()), ..reference.clone() });
        }
        Ok(digest)
    }
}

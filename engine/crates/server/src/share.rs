//! A tenant's share of the server: its view of the site, its plugins and its cache.

use std::cmp::Ordering;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use poolwright_model::cluster::{PluginRef, PluginSource};
use poolwright_model::failure::Doing;
use poolwright_model::grants::Grants;
use poolwright_model::hardware::Location;
use poolwright_model::oci::Reference;
use poolwright_model::plugin::{Extension, Flavour, Guard, Layout, PlanProgram};
use poolwright_model::{Failure, Result};
use poolwright_runner::{
    Connection, Library, Loader, Order, PROVIDERS, PluginLog, PluginRegistries, Policy, Runner,
    Sandbox, SandboxOptions,
};
use tokio::runtime::Handle;
use tracing::Level;

use crate::Server;
use crate::api::LogLine;
use crate::tenant::Tenant;

const MOST_LOG_LINES: usize = 500;

/// What a tenant's own plugins have logged.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<LogLine>>>);

impl Log {
    pub fn lines(&self) -> MutexGuard<'_, Vec<LogLine>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn sink(self) -> PluginLog {
        Arc::new(move |level, message| {
            let (mut lines, warning) = (self.lines(), level == Level::WARN);
            match lines.len().cmp(&MOST_LOG_LINES) {
                Ordering::Less => lines.push(LogLine { warning, message }),
                Ordering::Equal => {
                    let message =
                        format!("only {MOST_LOG_LINES} lines of the plugins' logs are kept");
                    lines.push(LogLine { warning: false, message });
                }
                Ordering::Greater => {}
            }
        })
    }
}

impl Server {
    /// For looking at a cluster.
    pub(crate) fn runner(self: &Arc<Self>, name: &str, tenant: &Tenant) -> Result<Runner> {
        self.runner_beside(name, tenant, &[], Log::default())
    }

    /// For planning and applying. It has the tenant's secrets, and keeps out of the others' shares.
    pub(crate) async fn planner(
        self: &Arc<Self>,
        name: &str,
        tenant: &Tenant,
        log: Log,
    ) -> Result<Runner> {
        let others = self.records.tenants().await?.into_iter().filter(|(other, _)| other != name);
        let others = Vec::from_iter(others.map(|(_, other)| other.grants));
        let mut runner = self.runner_beside(name, tenant, &others, log)?;
        runner.caller.quota_left = self.records.quota_left(name, &tenant.quotas).await?;
        runner.caller.secrets = self.records.secrets(name).await?;
        Ok(runner)
    }

    fn runner_beside(
        self: &Arc<Self>,
        name: &str,
        tenant: &Tenant,
        others: &[Grants],
        log: Log,
    ) -> Result<Runner> {
        let config = &self.config;
        let mut site = config.site.clone();
        site.policy.grants = tenant.grants_within(&site.policy.grants);
        PROVIDERS.iter().for_each(|kind| kind.withhold(&mut site.policy.grants, others));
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
            log,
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

    /// Where a document's relative paths start. It is granted none, but its artefacts are here.
    pub(crate) fn uploads(&self, tenant: &str) -> PathBuf {
        self.config.cache.join(tenant).join("uploads")
    }

    async fn upload(&self, tenant: &str, digest: &str) -> Result<Vec<u8>> {
        let bytes = self.records.component(tenant, digest).await?;
        bytes.ok_or_else(|| Failure::not_found(format!("sha256:{digest} has not been uploaded")))
    }

    /// Writes out the uploads that are the order's artefacts.
    pub(crate) async fn provide_artefacts(&self, tenant: &str, order: &Order) -> Result<()> {
        let artefacts = order.loaded.iter().flat_map(|loaded| loaded.cluster.artefacts.values());
        for artefact in artefacts {
            let Location::Path(path) = &artefact.location else { continue };
            let Some((folder, digest)) = path.parent().zip(path.file_name()) else { continue };
            let bytes = self.upload(tenant, &digest.to_string_lossy()).await?;
            let write = || {
                std::fs::create_dir_all(folder)?;
                let mut file = tempfile::NamedTempFile::new_in(folder)?;
                file.write_all(&bytes)?;
                Ok::<_, std::io::Error>(file.persist(path)?)
            };
            if !path.exists() {
                write().doing("keeping an uploaded artefact")?;
            }
        }
        Ok(())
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
    /// Locked, so that a run never takes `compile-memory` more than once at a time.
    own: OnceLock<Result<Mutex<Library>>>,
    log: Log,
}

impl Plugins {
    fn operators(&self) -> MutexGuard<'_, Vec<Reference>> {
        self.operators.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ask<T>(&self, source: &PluginSource, ask: impl Fn(&Library) -> Result<T>) -> Result<T> {
        let is_own = match source {
            PluginSource::Uploaded(_) => true,
            PluginSource::Registry(wanted) => !self.operators().contains(wanted),
            _ => false,
        };
        if !is_own {
            return ask(&self.server.config.library);
        }
        let own = self.own.get_or_init(|| self.open_own().map(Mutex::new));
        ask(&own.as_ref().map_err(Clone::clone)?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn open_own(&self) -> Result<Library> {
        let cache = self.server.config.cache.join(&self.tenant).join("plugins");
        let (registries, limits) =
            (PluginRegistries::new(cache, &self.policy)?, self.policy.limits);
        let (server, tenant, runtime) =
            (self.server.clone(), self.tenant.clone(), self.runtime.clone());
        let (cache, compiler) =
            (Some(server.compiled(&tenant)), Some(server.config.compiler.clone()));
        let options = SandboxOptions { limits, cache, compiler };
        let sandbox = Sandbox::with_log(options, self.log.clone().sink())?;
        let read = move |digest: &str| runtime.block_on(server.upload(&tenant, digest));
        Ok(Library::new(sandbox, limits, &[], registries).with_uploads(Box::new(read)))
    }
}

impl Loader for Plugins {
    fn program(&self, plugin: &PluginRef) -> Result<Arc<dyn PlanProgram>> {
        self.ask(&plugin.source, |library| library.program(plugin))
    }

    fn layout(&self, plugin: &PluginRef) -> Result<Arc<dyn Layout>> {
        self.ask(&plugin.source, |library| library.layout(plugin))
    }

    fn guard(&self, plugin: &PluginRef) -> Result<Arc<dyn Guard>> {
        self.ask(&plugin.source, |library| library.guard(plugin))
    }

    fn flavour(&self, plugin: &PluginRef) -> Result<Arc<dyn Flavour>> {
        self.ask(&plugin.source, |library| library.flavour(plugin))
    }

    fn extension(&self, plugin: &PluginRef) -> Result<Arc<dyn Extension>> {
        self.ask(&plugin.source, |library| library.extension(plugin))
    }

    fn resolve(&self, reference: &Reference) -> Result<String> {
        let digest =
            self.ask(&PluginSource::Registry(reference.clone()), |it| it.resolve(reference))?;
        let mut operators = self.operators();
        if operators.contains(reference) {
            operators.push(Reference { digest: Some(digest.clone()), ..reference.clone() });
        }
        Ok(digest)
    }
}

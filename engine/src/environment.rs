//! Finds the site, the state, the key and the caches that the flags and variables point to.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcetera::base_strategy::{BaseStrategy, Xdg};

use poolwright_model::failure::Doing;
use poolwright_model::mark::LOCAL_TENANT;
use poolwright_model::site::{PluginLimits, Site};
use poolwright_model::state::State;
use poolwright_model::text::suggest;
use poolwright_model::{Failure, Result};
use poolwright_runner::{
    BuiltIns, Caller, Connection, Document, KeySource, Library, Location, Order, Override,
    PluginRegistries, Policy, Runner, Sandbox, Store,
};
use poolwright_sim::Sim;
use serde::de::DeserializeOwned;

use crate::cli::Shared;
use crate::ui;

macro_rules! built_ins {
    ($($name:literal),*) => {
        &[$(($name, include_bytes!(concat!("../plugins/", $name, ".wasm")))),*]
    };
}

pub const BUILT_INS: BuiltIns =
    built_ins!("spread", "pack", "guardrails", "k3s", "kubeadm", "talos");
pub const DEFAULT_SITE: &str = "site.yaml";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Leaves no trace on disk but caches.
    Read,
    Write,
}

pub struct Environment {
    pub runner: Runner,
    /// The simulated site runs for as long as this is kept.
    sim: Option<Sim>,
}

impl Environment {
    pub async fn open(shared: &Shared, access: Access) -> Result<Self> {
        refuse_server(shared, "this command")?;
        let (site, sim) = if shared.simulate {
            let policy = offline_policy(shared.site.as_deref())?;
            let sim = simulated_site(shared, access).await?;
            (Connection::with(&sim.site(), policy, sim.fleet(), sim.artefacts())?, Some(sim))
        } else {
            (Connection::open(&site(shared)?, &cache_folder()?.join("artefacts"))?, None)
        };
        let (tenant, store) = (LOCAL_TENANT.to_owned(), store(shared, access).await?);
        let loader = Arc::new(library(&site.policy)?);
        let caller = Caller { name: login_name(), clock: shared.sim_time, ..Caller::default() };
        Ok(Self { runner: Runner { tenant, site, store, loader, caller }, sim })
    }

    /// Has a simulated site discover addresses in the document's own networks.
    pub fn prepare(&self, order: &Order) {
        if let Some((sim, loaded)) = self.sim.as_ref().zip(order.loaded.as_ref()) {
            let hardware = loaded
                .cluster
                .pools
                .values()
                .flat_map(|pool| pool.per_host.values().chain([&pool.hardware]));
            for network in hardware.flat_map(|hardware| &hardware.nics).map(|nic| &nic.network) {
                sim.serve_dhcp(network.bridge.as_deref().unwrap_or("vmbr0"), network.cidr);
            }
        }
    }
}

fn login_name() -> String {
    std::env::var("USER").unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()))
}

/// What `--override` gives.
pub fn overriding(shared: &Shared) -> Result<Option<Override>> {
    shared.override_reason.as_deref().map(|reason| Override::new(&login_name(), reason)).transpose()
}

fn site_file(named: Option<&Path>) -> Option<&Path> {
    named.or(Some(Path::new(DEFAULT_SITE)).filter(|path| path.exists()))
}

pub fn site(shared: &Shared) -> Result<Site> {
    Ok(poolwright_runner::read_site(site_file(shared.site.as_deref()))?)
}

/// That of the site file, for work that needs no site and no credentials.
pub fn offline_policy(named: Option<&Path>) -> Result<Policy> {
    Ok(site_file(named).map(poolwright_runner::read_policy).transpose()?.unwrap_or_default())
}

async fn simulated_site(shared: &Shared, access: Access) -> Result<Sim> {
    ui::note("This is a simulation: no real site or machine is contacted.");
    let folder = state_folder(shared);
    let mut options = poolwright_sim::Options {
        persist: (access == Access::Write || folder.exists()).then(|| folder.join("site")),
        ..Default::default()
    };
    options.hosts = shared.sim_hosts.map_or(options.hosts, usize::from);
    options.inventory = shared.sim_inventory.as_deref().map(read_yaml).transpose()?;
    options.faults = shared.sim_faults.as_deref().map(read_yaml).transpose()?.unwrap_or_default();
    Sim::start(options).await
}

pub fn read_yaml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let value = Document::read(path)?.value().clone();
    serde_json::from_value(value).doing(format!("reading {}", path.display()))
}

fn postgres_url(shared: &Shared) -> Option<&str> {
    let text = shared.state.to_str()?;
    (text.starts_with("postgres://") || text.starts_with("postgresql://")).then_some(text)
}

fn state_folder(shared: &Shared) -> PathBuf {
    let folder =
        if postgres_url(shared).is_some() { Path::new(".poolwright") } else { &shared.state };
    if shared.simulate { folder.join("simulation") } else { folder.to_owned() }
}

/// Or the command would quietly work on local state instead.
pub fn refuse_server(shared: &Shared, command: &str) -> Result<()> {
    match shared.server {
        None => Ok(()),
        Some(_) => Err(Failure::invalid(format!("{command} does not work through a server"))
            .help("leave out --server and unset POOLWRIGHT_SERVER to use local state")),
    }
}

pub async fn store(shared: &Shared, access: Access) -> Result<Store> {
    refuse_server(shared, "this command")?;
    let location = match postgres_url(shared) {
        Some(url) if !shared.simulate => Location::Postgres(url.into()),
        _ => Location::Folder(state_folder(shared)),
    };
    match access {
        Access::Write => Store::open(&location, key()?).await,
        Access::Read => match Store::open_existing(&location, key()?).await? {
            Some(store) => Ok(store),
            None => Store::open(&Location::Memory, key()?).await,
        },
    }
}

/// The key is kept apart from the state, so that a copy of the state gives nothing away.
pub fn key() -> Result<KeySource> {
    if let Ok(passphrase) = std::env::var("POOLWRIGHT_PASSPHRASE") {
        return Ok(KeySource::Passphrase(passphrase.into()));
    }
    let named = std::env::var_os("POOLWRIGHT_KEY_FILE").map(PathBuf::from);
    let file = named.or_else(|| Some(config_folder().ok()?.join("key")));
    file.map(KeySource::File).ok_or_else(|| {
        Failure::state("there is no home folder for the key file").help("set POOLWRIGHT_KEY_FILE")
    })
}

fn folders() -> Result<Xdg> {
    Xdg::new().doing("finding the home folder").map_err(|failure| failure.help("set HOME"))
}

pub fn config_folder() -> Result<PathBuf> {
    Ok(folders()?.config_dir().join("poolwright"))
}

pub fn cache_folder() -> Result<PathBuf> {
    Ok(folders()?.cache_dir().join("poolwright"))
}

pub fn sandbox(limits: PluginLimits) -> Result<Sandbox> {
    let compiler = std::env::current_exe().doing("finding the engine's own executable")?;
    let cache = Some(cache_folder()?.join("compiled"));
    Sandbox::new(poolwright_runner::SandboxOptions { limits, cache, compiler: Some(compiler) })
}

pub fn registries(policy: &Policy) -> Result<PluginRegistries> {
    PluginRegistries::new(cache_folder()?.join("plugins"), policy)
}

pub fn library(policy: &Policy) -> Result<Library> {
    Ok(Library::new(sandbox(policy.limits)?, policy.limits, BUILT_INS, registries(policy)?))
}

/// The name that `--cluster` gives, or that of the only cluster in the state. None if there is none.
pub async fn find_cluster(shared: &Shared, store: &Store) -> Result<Option<String>> {
    let names = store.clusters(LOCAL_TENANT).await?;
    match (&shared.cluster, &names[..]) {
        (_, []) => Ok(None),
        (Some(name), _) if names.contains(name) => Ok(Some(name.clone())),
        (Some(name), _) => {
            Err(Failure::not_found(format!("there is no cluster `{name}` in this state"))
                .help(suggest(name, names.iter().map(String::as_str))))
        }
        (None, [only]) => Ok(Some(only.clone())),
        (None, _) => Err(Failure::invalid(format!("this state holds {} clusters", names.len()))
            .help(format!("choose one with --cluster: {}", names.join(", ")))),
    }
}

pub fn no_cluster(shared: &Shared) -> Failure {
    let place = postgres_url(shared)
        .map_or(state_folder(shared).display().to_string(), |_| "the database".into());
    let help = match shared.simulate {
        true => "build one with `engine run SOURCE --simulate`, or point --state at its folder",
        false => "build one with `engine run`, point --state at its folder, or add --simulate",
    };
    Failure::not_found(format!("there is no cluster in {place}")).help(help)
}

/// The store, opened for reading, and the state of the chosen cluster.
pub async fn stored(shared: &Shared) -> Result<(Store, State)> {
    let store = store(shared, Access::Read).await?;
    let name = find_cluster(shared, &store).await?.ok_or_else(|| no_cluster(shared))?;
    let state = poolwright_runner::stored(&store, LOCAL_TENANT, &name).await?;
    Ok((store, state))
}

//! `engine serve`: runs tenants' plans with the operator's credentials.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use poolwright_model::failure::Doing;
use poolwright_model::site::Site;
use poolwright_model::{Failure, Result};
use poolwright_runner::{KeySource, LEASE, Location, Store};
use poolwright_server::{Backups, Config, Oidc, Tls};
use poolwright_sim::Sim;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::apply::stop_on_signal;
use super::demo;
use crate::{environment, ui};

#[derive(clap::Args)]
pub struct Args {
    /// Anything but loopback needs TLS. Port 0 takes any free one
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:8443")]
    listen: SocketAddr,
    /// The certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The site file [default: the PROXMOX_VE_* or OS_* variables; ./site.yaml in a simulation]
    #[arg(long, value_name = "FILE", env = "POOLWRIGHT_SITE")]
    site: Option<PathBuf>,
    #[command(flatten)]
    database: Database,
    /// How long a silent server keeps its runs before another takes them
    #[arg(long, value_name = "SECONDS", default_value_t = LEASE.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(2..=3600))]
    lease: u64,
    /// How many runs this server plans at once
    #[arg(long, value_name = "N", default_value_t = 8)]
    #[arg(value_parser = clap::value_parser!(u8).range(..=128))]
    planners: u8,
    /// How many runs this server applies at once
    #[arg(long, value_name = "N", default_value_t = 32)]
    #[arg(value_parser = clap::value_parser!(u8).range(..=128))]
    appliers: u8,
    /// How often each cluster is checked, and backed up if that is due; 0 for never
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    watch_every: u32,
    /// The folder for backups, which all servers must share [default: `backups` beside SQLite's file]
    #[arg(long, value_name = "DIR")]
    backups: Option<PathBuf>,
    /// The key file from before `tenant rotate-key`, which opens older backups
    #[arg(long, value_name = "FILE")]
    old_key_file: Option<PathBuf>,
    /// Where browsers find the server [default: where it listens]
    #[arg(long, value_name = "URL")]
    public_url: Option<Url>,
    /// Let people log in with this OpenID Connect provider
    #[arg(long, value_name = "URL", requires = "oidc_client_id")]
    oidc_issuer: Option<String>,
    /// The server's ID there. Its secret, if it has one, is POOLWRIGHT_OIDC_SECRET
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// The claim that lists a person's groups
    #[arg(long, value_name = "CLAIM", default_value = "groups")]
    oidc_groups_claim: String,
    /// The provider's private CA, in PEM
    #[arg(long, value_name = "FILE", requires = "oidc_issuer")]
    oidc_ca: Option<PathBuf>,
    /// Give the simulated site delays and faults, from a profile as `engine sim` takes it
    #[arg(long, value_name = "FILE", requires = "simulate")]
    sim_faults: Option<PathBuf>,
    /// Show the console on a simulated site with some clusters and runs, and keep nothing
    #[arg(long, conflicts_with_all = ["site", "tls_cert"])]
    demo: bool,
}

impl Args {
    fn oidc(&self) -> Result<Option<Oidc>> {
        let read =
            |path: &PathBuf| std::fs::read(path).doing(format!("reading {}", path.display()));
        let authority = self.oidc_ca.as_ref().map(read).transpose()?;
        let client_secret = std::env::var("POOLWRIGHT_OIDC_SECRET").ok().map(Into::into);
        let (groups_claim, names) = (
            self.oidc_groups_claim.clone(),
            self.oidc_issuer.clone().zip(self.oidc_client_id.clone()),
        );
        Ok(names.map(|(issuer, client_id)| Oidc {
            issuer,
            client_id,
            client_secret,
            groups_claim,
            authority,
        }))
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Database {
    /// A folder for SQLite, or a postgres:// URL
    #[arg(long, value_name = "DIR", default_value = ".poolwright-server", global = true)]
    #[arg(env = "POOLWRIGHT_DATABASE", hide_env_values = true)]
    database: String,
    /// Use a built-in simulated site, with a database of its own
    #[arg(long, global = true)]
    simulate: bool,
}

impl Database {
    fn location(&self) -> Result<Location> {
        let database = self.database.as_str();
        match (database.contains("://"), self.simulate) {
            (true, true) => Err(Failure::invalid("a simulation keeps its database in a folder")),
            (true, false) => Ok(Location::Postgres(database.into())),
            (false, true) => Ok(Location::Folder(Path::new(database).join("simulation"))),
            (false, false) => Ok(Location::Folder(database.into())),
        }
    }

    pub async fn open(&self) -> Result<Store> {
        Store::open(&self.location()?, environment::key()?).await
    }

    pub async fn open_existing(&self) -> Result<Store> {
        Store::open_existing(&self.location()?, environment::key()?).await?.ok_or_else(|| {
            Failure::not_found("there is no server's database here").help(
                "name it with --database, or a server with --server; `engine state history` lists local runs",
            )
        })
    }
}

pub async fn run(args: Args) -> Result<()> {
    let (oidc, tls) = (args.oidc()?, args.tls_cert.zip(args.tls_key));
    let tls = tls.map(|(certificate, key)| Tls { certificate, key });
    if tls.is_none() && !args.listen.ip().is_loopback() {
        return Err(Failure::invalid(format!(
            "{} is not loopback, so it needs TLS",
            args.listen.ip()
        ))
        .help("pass --tls-cert and --tls-key"));
    }
    let scratch =
        args.demo.then(tempfile::tempdir).transpose().doing("making the demo's folder")?;
    let (location, key, cache) = match scratch.as_ref().map(|folder| folder.path()) {
        Some(it) => (Location::Folder(it.into()), KeySource::File(it.join("key")), it.to_owned()),
        None => (args.database.location()?, environment::key()?, environment::cache_folder()?),
    };
    let folder = if let Location::Folder(folder) = &location { Some(folder) } else { None };
    let (site, sim) = match folder.filter(|_| args.demo || args.database.simulate) {
        Some(folder) => {
            ui::note("This is a simulation: no real site or machine is contacted.");
            let policy = match args.demo {
                true => Default::default(),
                false => environment::offline_policy(args.site.as_deref())?,
            };
            let persist = (!args.demo).then(|| folder.join("site"));
            let faults = args.sim_faults.as_deref().map(environment::read_yaml).transpose()?;
            let faults = faults.unwrap_or_default();
            let sim = Sim::start(poolwright_sim::Options { persist, faults, ..Default::default() })
                .await?;
            (Site { provider: Arc::new(sim.site()), bastion: None, policy }, Some(sim))
        }
        None => (poolwright_runner::read_site(args.site.as_deref())?, None),
    };
    let (store, old_key) =
        (Store::open(&location, key.clone()).await?, args.old_key_file.map(KeySource::File));
    let backups = args.backups.or(folder.map(|folder| folder.join("backups")));
    let library = environment::library(&site.policy)?;

    let listening = format!("listening on {}", args.listen);
    let listener = TcpListener::bind(args.listen).doing(&listening)?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let address = format!("{scheme}://{}", listener.local_addr().doing(&listening)?);
    let url = Url::parse(&address).doing(listening)?;
    if oidc.is_some() && args.public_url.is_none() && args.listen.ip().is_unspecified() {
        return Err(Failure::invalid(
            "the OIDC provider needs to know where browsers find the server",
        )
        .help("pass --public-url"));
    }
    let watch_every = if args.demo { demo::WATCH_SECONDS } else { args.watch_every };
    let config = Config {
        simulated: sim.as_ref().map(|sim| (sim.fleet(), sim.artefacts())),
        store: store.clone(),
        library,
        site,
        compiler: std::env::current_exe().doing("finding the engine's own executable")?,
        cache: cache.join("tenants"),
        lease: Duration::from_secs(args.lease),
        planners: args.planners.into(),
        appliers: args.appliers.into(),
        watch_every: (watch_every > 0).then(|| Duration::from_secs(watch_every.into())),
        backups: backups.map(|folder| Backups { folder, key, old_key }),
        public_url: args.public_url.unwrap_or_else(|| url.clone()),
        oidc,
    };
    let stop = CancellationToken::new();
    stop_on_signal(stop.clone())?;
    ui::note(&format!("Listening on {address}"));
    let filling = async {
        let Some(sim) = sim.as_ref().filter(|_| args.demo) else { return Ok(()) };
        stop.run_until_cancelled(demo::fill(&store, sim, &url)).await.unwrap_or(Ok(()))
    };
    tokio::try_join!(poolwright_server::serve(config, listener, tls, stop.clone()), filling)
        .map(drop)
}

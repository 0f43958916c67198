//! `engine serve`: runs tenants' plans with the operator's credentials.

use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use poolwright_model::failure::Doing;
use poolwright_model::site::Site;
use poolwright_model::{Failure, Result};
use poolwright_runner::{LEASE, Location, Store};
use poolwright_server::{Config, Tls};
use poolwright_sim::Sim;
use tokio_util::sync::CancellationToken;

use super::apply::stop_on_signal;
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
}

pub async fn run(args: Args) -> Result<()> {
    let tls = args.tls_cert.zip(args.tls_key).map(|(certificate, key)| Tls { certificate, key });
    if tls.is_none() && !args.listen.ip().is_loopback() {
        return Err(Failure::invalid(format!(
            "{} is not loopback, so it needs TLS",
            args.listen.ip()
        ))
        .help("pass --tls-cert and --tls-key"));
    }
    let (site, sim) = match args.database.location()? {
        Location::Folder(folder) if args.database.simulate => {
            ui::note("This is a simulation: no real site or machine is contacted.");
            let policy = environment::offline_policy(args.site.as_deref())?;
            let persist = Some(folder.join("site"));
            let sim = Sim::start(poolwright_sim::Options { persist, ..Default::default() }).await?;
            (Site { provider: Arc::new(sim.site()), bastion: None, policy }, Some(sim))
        }
        _ => (poolwright_runner::read_site(args.site.as_deref())?, None),
    };
    let config = Config {
        simulated: sim.as_ref().map(|sim| (sim.fleet(), sim.artefacts())),
        store: args.database.open().await?,
        library: environment::library(&site.policy)?,
        site,
        compiler: std::env::current_exe().doing("finding the engine's own executable")?,
        cache: environment::cache_folder()?.join("tenants"),
        lease: Duration::from_secs(args.lease),
        planners: args.planners.into(),
        appliers: args.appliers.into(),
    };
    let listening = format!("listening on {}", args.listen);
    let listener = TcpListener::bind(args.listen).doing(&listening)?;
    let stop = CancellationToken::new();
    stop_on_signal(stop.clone())?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    ui::note(&format!("Listening on {scheme}://{}", listener.local_addr().doing(listening)?));
    poolwright_server::serve(config, listener, tls, stop).await
}

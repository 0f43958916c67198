//! Sandboxed runs for many tenants: an HTTP API, a queue in the state's database, and its client.

pub mod api;
mod client;
mod error;
mod http;
mod job;
mod quota;
mod records;
mod share;
mod tenant;
mod worker;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum_server::tls_rustls::RustlsConfig;
use poolwright_model::Result;
use poolwright_model::failure::Doing;
use poolwright_model::fleet::Fleet;
use poolwright_model::provider::Artefacts;
use poolwright_model::site::Site;
use poolwright_runner::{Library, Store};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use client::Client;
pub use records::{AuditEntry, Records, Token};
pub use tenant::{Role, Tenant};

/// How long requests under way may take once the server has been told to stop.
const GRACE: Duration = Duration::from_secs(5);

pub struct Config {
    pub site: Site,
    /// Stand-ins for machines and downloads, in a simulation.
    pub simulated: Option<(Arc<dyn Fleet>, Arc<dyn Artefacts>)>,
    pub store: Store,
    /// Loads the built-in plugins and the site's guards.
    pub library: Library,
    /// The program that compiles tenants' plugins, as the sandbox takes it.
    pub compiler: PathBuf,
    /// Each tenant gets a folder here, for downloads and compiled plugins.
    pub cache: PathBuf,
    /// How long a run stays with a server that gives no sign of life.
    pub lease: Duration,
    /// How many runs this server plans at once.
    pub planners: usize,
    /// How many runs this server applies at once.
    pub appliers: usize,
}

/// A certificate chain and its key, as PEM files.
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

struct Server {
    config: Config,
    records: Records,
    traffic: http::Traffic,
    /// There may be a run to take.
    wake: Notify,
    stop: CancellationToken,
}

/// Serves until `stop`. Runs under way are then stopped cleanly and go back into the queue.
pub async fn serve(
    mut config: Config,
    listener: TcpListener,
    tls: Option<Tls>,
    stop: CancellationToken,
) -> Result<()> {
    const DOING: &str = "serving";
    choose_tls_backend();
    config.store = config.store.with_lease(config.lease);
    let records = Records::open(&config.store).await?.with_runs(&config.store).await?;
    let (traffic, wake) = Default::default();
    let server = Arc::new(Server { config, records, traffic, wake, stop: stop.clone() });

    listener.set_nonblocking(true).doing(DOING)?;
    let handle = axum_server::Handle::new();
    let service = http::router(&server).into_make_service();
    let listening = axum_server::from_tcp(listener).doing(DOING)?.handle(handle.clone());
    let tls = match tls {
        Some(Tls { certificate, key }) => {
            let reading = format!("reading {} and {}", certificate.display(), key.display());
            Some(RustlsConfig::from_pem_file(certificate, key).await.doing(reading)?)
        }
        None => None,
    };
    let requests = async {
        let _stop = stop.drop_guard_ref();
        match tls.map(axum_server::tls_rustls::RustlsAcceptor::new) {
            Some(acceptor) => listening.acceptor(acceptor).serve(service).await,
            None => listening.serve(service).await,
        }
    };
    let runs = async {
        worker::work(Arc::clone(&server)).await;
        handle.graceful_shutdown(Some(GRACE));
    };
    let (served, ()) = tokio::join!(requests, runs);
    server.config.store.database().checkpoint().await;
    served.doing(DOING)
}

#[expect(deprecated, reason = "ring is the one TLS backend, though it has no post-quantum keys")]
fn choose_tls_backend() {
    rustls::crypto::ring::default_provider().install_default().ok();
}

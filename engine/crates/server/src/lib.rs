//! Sandboxed runs for many tenants: an HTTP API, a queue in the state's database, scheduled checks,
//! a web console, and the API's client.

pub mod api;
mod applied;
mod backups;
mod caller;
mod client;
mod console;
mod error;
mod http;
mod job;
mod offboard;
mod oidc;
mod people;
mod quota;
mod records;
mod share;
mod tenant;
mod watch;
mod webhook;
mod work;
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
use url::Url;

pub use backups::Backups;
pub use caller::Caller;
pub use client::{Client, Login};
pub use oidc::Settings as Oidc;
pub use records::Records;
pub use tenant::Tenant;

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
    /// How often each cluster is checked. None: this server checks none.
    pub watch_every: Option<Duration>,
    pub backups: Option<Backups>,
    /// Where browsers find the server.
    pub public_url: Url,
    pub oidc: Option<Oidc>,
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
    provider: Option<oidc::Provider>,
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
    let records = Records::open(&config.store).await?.with_key().await?;
    let redirect = config.public_url.join(console::CALLBACK).doing(DOING)?;
    let provider =
        config.oidc.take().map(|it| oidc::Provider::new(it, redirect.into())).transpose()?;
    let (traffic, wake) = Default::default();
    let server = Arc::new(Server { config, records, traffic, provider, wake, stop });

    listener.set_nonblocking(true).doing(DOING)?;
    let listener = tokio::net::TcpListener::from_std(listener).doing(DOING)?;
    let tls = match tls {
        Some(Tls { certificate, key }) => {
            let reading = format!("reading {} and {}", certificate.display(), key.display());
            let config = RustlsConfig::from_pem_file(certificate, key).await.doing(reading)?;
            Some(config.get_inner().into())
        }
        None => None,
    };
    // Clients follow their runs until those have stopped.
    let closing = CancellationToken::new();
    let work = async {
        tokio::join!(worker::work(server.clone()), watch::watch(server.clone()));
        closing.cancel();
    };
    tokio::join!(http::listen(listener, tls, http::router(&server), &closing), work);
    server.config.store.database().checkpoint().await;
    Ok(())
}

#[expect(deprecated, reason = "ring is the one TLS backend, though it has no post-quantum keys")]
fn choose_tls_backend() {
    rustls::crypto::ring::default_provider().install_default().ok();
}

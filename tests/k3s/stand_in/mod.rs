//! What takes k3s's place: the script `k3s` on each machine, and a server on the lab's switch that
//! publishes it as a release, judges each start and answers for the Kubernetes API.

mod api;
mod objects;
mod pki;
mod rules;

use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::Path;
use axum::routing::get;
use axum_server::tls_rustls::RustlsConfig;
use poolwright_model::text::sha256;
use tokio::runtime::Runtime;

use crate::lab::{SWITCH, succeed};
use pki::Pki;
pub use rules::World;

/// Names a real k3s binary to publish instead.
const REAL: &str = "POOLWRIGHT_K3S";
pub const MIRROR: &str = "http://10.77.0.1:8080/releases";
pub const NEXT_VERSION: &str = "v1.34.2+k3s1";

pub struct StandIn {
    world: Arc<Mutex<World>>,
    _runtime: Runtime,
}

fn real() -> Option<std::ffi::OsString> {
    std::env::var_os(REAL).filter(|path| !path.is_empty())
}

pub fn is_real() -> bool {
    real().is_some()
}

/// The version that a new cluster gets.
pub fn version() -> String {
    let Some(real) = real() else { return "v1.34.1+k3s1".into() };
    succeed(Command::new(real).arg("--version")).split(' ').nth(2).unwrap().to_owned()
}

pub fn binary(version: &str) -> Vec<u8> {
    match real() {
        Some(real) => std::fs::read(real).unwrap(),
        None => include_str!("k3s").replace("@VERSION@", version).into_bytes(),
    }
}

impl StandIn {
    /// Call it on the lab's network.
    pub fn start() -> Self {
        #[expect(deprecated, reason = "ring is the one TLS backend")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let pki = Pki::new();
        let world = Arc::new(Mutex::new(World::new(sha256(pki.authority()))));
        let (certificate, key) = pki.issue(365);
        let router = api::router(world.clone())
            .merge(pki.router())
            .route("/releases/{version}/{asset}", get(release));
        let runtime = Runtime::new().unwrap();
        let listen = |port| {
            let listener =
                std::net::TcpListener::bind(SocketAddr::new(SWITCH.parse().unwrap(), port))
                    .unwrap();
            listener.set_nonblocking(true).unwrap();
            listener
        };
        runtime.block_on(async {
            let tls = RustlsConfig::from_pem(certificate.into(), key.into()).await.unwrap();
            let service = router.into_make_service();
            tokio::spawn(axum_server::from_tcp(listen(8080)).unwrap().serve(service.clone()));
            tokio::spawn(axum_server::from_tcp_rustls(listen(6443), tls).unwrap().serve(service));
        });
        Self { world, _runtime: runtime }
    }

    /// None when a real k3s runs. No start may have broken a rule.
    #[track_caller]
    pub fn world(&self) -> Option<MutexGuard<'_, World>> {
        let world = self.world.lock().unwrap();
        assert_eq!(world.violations, [""; 0]);
        (!is_real()).then_some(world)
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if let (true, Ok(world)) = (std::thread::panicking(), self.world.lock()) {
            eprintln!("starts: {:?}\nrefused: {:?}", world.starts, world.violations);
        }
    }
}

async fn release(Path((version, asset)): Path<(String, String)>) -> Vec<u8> {
    match asset.as_str() {
        "k3s" => binary(&version),
        "sha256sum-amd64.txt" => format!("{}  k3s\n", sha256(binary(&version))).into_bytes(),
        _ => Vec::new(),
    }
}

//! A simulated Proxmox VE site and simulated guests.
//!
//! The site is a real HTTP server on loopback. The guests are not: they implement [`Fleet`] in
//! this process, so nothing is ever sent to a machine's address.

mod artefacts;
mod control;
mod faults;
mod guests;
mod hosts;
mod pve;
mod site;
mod store;
mod table;
mod vm;
mod volumes;
mod world;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use poolwright_model::failure::Doing;
use poolwright_model::fleet::Fleet;
use poolwright_model::provider::Artefacts;
use poolwright_model::wit::common::Inventory;
use poolwright_model::{Failure, Result};
use poolwright_proxmox::{ProxmoxCredentials, ProxmoxSite, Trust};
use tokio::net::TcpListener;
use url::Url;

pub use control::POOL_SCOPED;
pub use faults::{Age, Effect, Faults, Injection};
pub use guests::{Limits, Node, Step, Violation, talos_rules};
pub use ipnet::IpNet;
pub use pve::{HaEntry, HaList, Request};
pub use vm::Vm;
pub use volumes::Volume;
use world::{Shared, World};

/// The API token that the site accepts.
pub const TOKEN: &str = "sim@pve!engine=simulated";
/// The user who can log in with [`PASSWORD`].
pub const USER: &str = "sim@pve";
pub const PASSWORD: &str = "simulated";

/// The major version of Proxmox VE.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Pve {
    Eight,
    #[default]
    Nine,
}

#[derive(Debug, Clone)]
pub struct Options {
    /// They are named `pve1`, `pve2` and so on.
    pub hosts: usize,
    /// The file that keeps the site and its guests between runs. One process uses it at a time.
    pub persist: Option<PathBuf>,
    /// Copies this site instead of building the usual one.
    pub inventory: Option<Inventory>,
    pub pve: Pve,
    pub faults: Faults,
    /// A loopback address.
    pub listen: SocketAddr,
    /// Serves HTTPS, with a new self-signed certificate.
    pub tls: bool,
    /// A program and its first arguments, run when a VM starts, stops or is destroyed.
    pub hook: Vec<String>,
    /// The network of all DHCP leases. None: that of a neighbour with a static address.
    pub dhcp: Option<IpNet>,
    /// Proxmox's API schema, which every request must then fit. By default, the file that
    /// `POOLWRIGHT_PVE_SCHEMA` names.
    pub schema: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            hosts: 3,
            persist: None,
            inventory: None,
            pve: Pve::default(),
            faults: Faults::default(),
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            tls: false,
            hook: Vec::new(),
            dhcp: None,
            schema: std::env::var_os("POOLWRIGHT_PVE_SCHEMA")
                .filter(|path| !path.is_empty())
                .map(PathBuf::from),
        }
    }
}

/// A running simulation. It stops when it is dropped.
pub struct Sim {
    shared: Arc<Shared>,
    endpoint: Url,
    identity: Option<pve::Identity>,
    artefacts: Arc<artefacts::Placeholders>,
}

impl Sim {
    pub async fn start(options: Options) -> Result<Self> {
        let listening = format!("cannot listen on {}", options.listen);
        if !options.listen.ip().is_loopback() {
            return Err(Failure::invalid(format!("{listening}: it is not a loopback address"))
                .help("the simulator's token is public, so use 127.0.0.1 or [::1]"));
        }
        let schema = options.schema.as_deref().map(pve::Schema::load).transpose()?;
        let listener = TcpListener::bind(options.listen).await.doing(&listening)?;
        let address = listener.local_addr().doing(&listening)?;
        let identity = options.tls.then(|| pve::Identity::generate(address.ip())).transpose()?;
        let scheme = if options.tls { "https" } else { "http" };
        let endpoint = Url::parse(&format!("{scheme}://{address}")).doing(&listening)?;

        let mut world = options.persist.as_deref().map_or(Ok(World::default()), World::open)?;
        match &options.inventory {
            Some(inventory) => world.copy_site(inventory)?,
            // A copy of a real site stays one in later runs.
            None if !world.hosts.is_empty() && !world.hosts.contains_key("pve1") => {}
            None => world.build_default_site(options.hosts)?,
        }
        world.pve = options.pve;
        world.default_dhcp = options.dhcp;
        let shared = Shared::new(world, schema, options.hook);
        let sim = Self { shared, endpoint, identity, artefacts: Arc::default() };
        sim.set_faults(options.faults);
        pve::serve(&sim.shared, listener, sim.identity.as_ref());
        Ok(sim)
    }

    /// How to reach the site with its token.
    pub fn site(&self) -> ProxmoxSite {
        let fingerprint = self.identity.as_ref().map(|identity| vec![identity.fingerprint]);
        let trust = fingerprint.map_or(Trust::Anything, Trust::Fingerprint);
        ProxmoxSite::new(self.endpoint.clone(), ProxmoxCredentials::Token(TOKEN.into()), trust)
    }

    /// How to reach the site with a password.
    pub fn password_site(&self) -> ProxmoxSite {
        let (username, password) = (USER.to_owned(), PASSWORD.into());
        ProxmoxSite {
            credentials: ProxmoxCredentials::Password { username, password },
            ..self.site()
        }
    }

    /// The server's certificate, which is its own authority. Empty without TLS.
    pub fn certificate_pem(&self) -> String {
        self.identity.as_ref().map(|identity| identity.pem.clone()).unwrap_or_default()
    }

    pub fn fleet(&self) -> Arc<dyn Fleet> {
        Arc::new(guests::Guests(Arc::clone(&self.shared)))
    }

    pub fn artefacts(&self) -> Arc<dyn Artefacts> {
        self.artefacts.clone()
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        self.shared.stop.cancel();
        self.shared.with(World::close);
    }
}

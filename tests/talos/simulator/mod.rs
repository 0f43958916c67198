//! Talos machines behind the simulated Proxmox site. Each has its own loopback address, where it
//! serves the Talos API over real gRPC and TLS, and a control plane also the Kubernetes API.

mod kubernetes_api;
pub mod pki;
mod readings;
mod runtime;
mod talos_api;
mod world;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo};
use poolwright_sim::Vm;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use self::pki::Authority;
pub use self::readings::DISK;
use self::world::Machine;
pub use self::world::{Configuration, Event, World};

const TALOS_PORT: u16 = poolwright_remote::talos::PORT;
const KUBERNETES_PORT: u16 = 6443;
/// The last numbers of the addresses that machines may have.
const HOSTS: std::ops::RangeInclusive<u8> = 11..=29;

#[derive(Clone, Copy, PartialEq)]
pub enum Pause {
    /// The request is never carried out.
    Before,
    /// It is carried out, and never answered.
    After,
}

pub struct Simulator {
    shared: Arc<Shared>,
    /// The first three numbers of its /24.
    pub network: String,
    _tasks: JoinSet<()>,
    _claim: TcpListener,
}

struct Shared {
    /// The two middle numbers of its addresses.
    network: [u8; 2],
    world: Mutex<World>,
    vms: Box<dyn Fn() -> Vec<Vm> + Send + Sync>,
    /// The VM at each address, as last seen.
    seen: Mutex<BTreeMap<Ipv4Addr, Vm>>,
    /// The version of Talos that new machines boot.
    image: String,
    pause: Mutex<Option<(&'static str, Pause)>>,
}

/// One connection.
#[derive(Clone)]
struct Caller {
    shared: Arc<Shared>,
    address: Ipv4Addr,
    boot: u64,
    is_admin: bool,
}

impl Simulator {
    pub async fn start(image: &str, vms: impl Fn() -> Vec<Vm> + Send + Sync + 'static) -> Self {
        let ([b, c], claim) = claim_network().await;
        let shared = Arc::new(Shared {
            network: [b, c],
            world: Mutex::default(),
            vms: Box::new(vms),
            seen: Mutex::default(),
            image: image.to_owned(),
            pause: Mutex::default(),
        });
        let mut tasks = JoinSet::new();
        for address in HOSTS.map(|host| Ipv4Addr::new(127, b, c, host)) {
            for port in [TALOS_PORT, KUBERNETES_PORT] {
                let listener = TcpListener::bind((address, port)).await.unwrap();
                tasks.spawn(listen(shared.clone(), listener, address, port));
            }
        }
        // Nothing else would notice a VM that is stopped and deleted between two requests.
        let watcher = shared.clone();
        tasks.spawn(async move {
            loop {
                drop(watcher.world());
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        Self { shared, network: format!("127.{b}.{c}"), _tasks: tasks, _claim: claim }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.shared.world()
    }

    /// Holds up the next call of `method` for ever.
    pub fn pause(&self, method: &'static str, when: Pause) {
        *self.shared.pause.lock().unwrap() = Some((method, when));
    }

    pub fn has_paused(&self) -> bool {
        self.shared.pause.lock().unwrap().is_none()
    }
}

/// The ports are fixed, so tests that run together each need a network of their own.
async fn claim_network() -> ([u8; 2], TcpListener) {
    static CLAIMS: AtomicU32 = AtomicU32::new(0);
    for _ in 0..100 {
        let n = std::process::id() * 32 + CLAIMS.fetch_add(1, Ordering::Relaxed);
        let [b, c] = [100 + (n >> 8) as u8 % 100, n as u8];
        if let Ok(claim) = TcpListener::bind((Ipv4Addr::new(127, b, c, 1), TALOS_PORT)).await {
            return ([b, c], claim);
        }
    }
    panic!("port {TALOS_PORT} is free on no loopback network");
}

fn mac_of(vm: &Vm) -> &str {
    vm.get("net0").unwrap().split([',', '=']).find(|it| it.contains(':')).unwrap()
}

impl Shared {
    /// The world as it is now.
    fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock().unwrap();
        self.follow_vms(&mut world);
        world.tick();
        world
    }

    /// DHCP reserves for each MAC the address that ends in the same two digits.
    fn address_of(&self, vm: &Vm) -> Ipv4Addr {
        let [b, c] = self.network;
        match vm.static_address(0) {
            Some(network) => network.addr().to_string().parse().unwrap(),
            None => Ipv4Addr::new(127, b, c, mac_of(vm)[15..].parse().unwrap()),
        }
    }

    fn follow_vms(&self, world: &mut World) {
        let started = (self.vms)().into_iter().filter(|vm| vm.boots > 0);
        let now: BTreeMap<_, _> = started.map(|vm| (self.address_of(&vm), vm)).collect();
        let before = std::mem::replace(&mut *self.seen.lock().unwrap(), now.clone());
        for (&address, old) in &before {
            let same = now.get(&address).filter(|vm| vm.serial == old.serial);
            if old.running && !same.is_some_and(|vm| vm.running && vm.boots == old.boots) {
                world.power_off(address);
            }
            if same.is_none() {
                world.note(address, Event::Destroyed);
                world.machines.remove(&address);
            }
        }
        for (&address, vm) in &now {
            let old = before.get(&address).filter(|old| old.serial == vm.serial);
            if old.is_none() {
                world.machines.insert(address, Machine::new(vm, mac_of(vm), &self.image));
            }
            if vm.running && old.is_none_or(|old| old.boots != vm.boots) {
                world.power_on(address);
            }
        }
    }

    async fn pause_at(&self, method: &str, when: Pause) {
        let due = self.pause.lock().unwrap().take_if(|pause| *pause == (method, when));
        if due.is_some() {
            std::future::pending().await
        }
    }

    /// How the machine greets a client on `port`, and its boot, if it listens there.
    fn greeting(&self, address: Ipv4Addr, port: u16) -> Option<(Arc<ServerConfig>, u64)> {
        let world = self.world();
        let machine = world.machines.get(&address).filter(|machine| machine.is_up())?;
        let Some(configuration) = &machine.configuration else {
            return (port == TALOS_PORT).then(|| (pki::maintenance_server(), machine.boot));
        };
        let names = |name: &str| vec![name.to_owned(), address.to_string()];
        let own = |ca, name| Authority::read(ca).server(names(name));
        let kubernetes_ca = configuration.is_control_plane().then(|| configuration.kubernetes_ca());
        let tls = match (port, configuration.is_control_plane()) {
            (TALOS_PORT, true) => own(configuration.at("/machine/ca"), configuration.hostname()),
            (TALOS_PORT, false) => (world.authority.as_ref())
                .filter(|ca| world.has_quorum() && ca.signed(configuration.at("/machine/ca/crt")))?
                .server(names(configuration.hostname())),
            _ if machine.runtime.runs("kube-apiserver") => {
                own(kubernetes_ca.as_ref()?, "kubernetes")
            }
            _ => return None,
        };
        Some((tls, machine.boot))
    }
}

impl Caller {
    /// A connection does not outlive the boot in which it was made.
    fn is_current(&self, world: &World) -> bool {
        let machine = world.machines.get(&self.address);
        machine.is_some_and(|machine| machine.is_up() && machine.boot == self.boot)
    }
}

async fn listen(shared: Arc<Shared>, listener: TcpListener, address: Ipv4Addr, port: u16) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        connections.spawn(serve(shared.clone(), stream, address, port));
    }
}

async fn serve(shared: Arc<Shared>, stream: TcpStream, address: Ipv4Addr, port: u16) -> Option<()> {
    let (tls, boot) = shared.greeting(address, port)?;
    stream.set_nodelay(true).ok()?;
    let stream = TlsAcceptor::from(tls).accept(stream).await.ok()?;
    let is_admin = stream.get_ref().1.peer_certificates().is_some_and(|it| pki::is_admin(&it[0]));
    let caller = Caller { shared, address, boot, is_admin };
    let watched = caller.clone();
    // The client keeps this connection, which a real machine would reset after its reboot.
    let rebooted = async move {
        while port == TALOS_PORT || watched.is_current(&watched.shared.world()) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let service = hyper::service::service_fn(move |request| {
        let caller = caller.clone();
        async move {
            Ok::<_, Infallible>(match port {
                TALOS_PORT => talos_api::answer(caller, request).await,
                _ => kubernetes_api::answer(caller, request).await,
            })
        }
    });
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    tokio::select! {
        served = server.serve_connection(TokioIo::new(stream), service) => served.ok(),
        () = rebooted => None,
    }
}

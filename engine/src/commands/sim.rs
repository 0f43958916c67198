//! `engine sim`: serves the simulated Proxmox site over HTTPS.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use poolwright_model::failure::Doing;
use poolwright_model::{Failure, Result};
use poolwright_proxmox::Trust;
use poolwright_runner::Document;
use poolwright_sim::{Faults, IpNet, Options, Pve, Sim, TOKEN};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A loopback address and a port. Port 0 takes any free one
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:8006")]
    listen: SocketAddr,
    /// Write a site file for the simulator here, once it listens
    #[arg(long, value_name = "FILE")]
    site_out: Option<PathBuf>,
    /// A fault profile, in YAML or JSON
    #[arg(long, value_name = "FILE")]
    faults: Option<PathBuf>,
    /// How many hosts the site has
    #[arg(long, value_name = "N", default_value_t = 3)]
    hosts: usize,
    /// The major version of Proxmox VE
    #[arg(long, value_name = "VERSION", default_value = "9")]
    pve: Major,
    /// Run `COMMAND start|stop|destroy VMID NAME ADDRESS` inside each such task
    #[arg(long, value_name = "COMMAND")]
    hook: Option<String>,
    /// The network of the addresses that guests without a static one report
    #[arg(long, value_name = "CIDR", default_value = "127.77.0.0/16")]
    dhcp: IpNet,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Major {
    #[value(name = "8")]
    Eight,
    #[value(name = "9")]
    Nine,
}

pub async fn run(args: Args) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate()).doing("cannot watch for signals")?;
    let mut interrupt = signal(SignalKind::interrupt()).doing("cannot watch for signals")?;
    let hook = shlex::split(args.hook.as_deref().unwrap_or_default())
        .ok_or_else(|| Failure::invalid("--hook has an unfinished quotation"))?;
    let sim = Sim::start(Options {
        hosts: args.hosts,
        pve: match args.pve {
            Major::Eight => Pve::Eight,
            Major::Nine => Pve::Nine,
        },
        faults: args.faults.as_deref().map(read_faults).transpose()?.unwrap_or_default(),
        listen: args.listen,
        tls: true,
        hook,
        dhcp: Some(args.dhcp),
        ..Options::default()
    })
    .await?;

    let site = site_file(&sim);
    match &args.site_out {
        Some(path) => {
            let draft = path.with_added_extension("new");
            fs::write(&draft, site)
                .and_then(|()| fs::rename(&draft, path))
                .doing(format!("cannot write {}", path.display()))?;
        }
        None => print!("{site}"),
    }
    eprintln!("A simulated Proxmox VE site is listening on {}", sim.site().endpoint);
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    match sim.schema_violations().as_slice() {
        [] => Ok(()),
        violations => Err(Failure::new("some requests did not fit Proxmox's API schema")
            .detail(violations.join("\n"))),
    }
}

fn read_faults(path: &Path) -> Result<Faults> {
    let reading = format!("cannot read the fault profile {}", path.display());
    serde_json::from_value(Document::read(path)?.value().clone()).doing(reading)
}

fn site_file(sim: &Sim) -> String {
    let site = sim.site();
    let endpoint = site.endpoint.origin().ascii_serialization();
    let mut file = format!("proxmox:\n  endpoint: \"{endpoint}\"\n  token: \"{TOKEN}\"\n");
    if let Trust::Fingerprint(pinned) = site.trust {
        let pairs = pinned[0].map(|byte| format!("{byte:02X}"));
        file += &format!("  fingerprint: \"{}\"\n", pairs.join(":"));
    }
    file
}

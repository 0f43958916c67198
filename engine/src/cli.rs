//! The command line.

use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};
use poolwright_model::intent::{Goal, Options};
use poolwright_model::{Failure, Result};

use crate::commands::{self, schema, state};

pub const DEFAULT_SOURCE: &str = "cluster.yaml";
const EXAMPLES: &str = "\
Examples:
  engine run cluster.yaml --simulate      Rehearse against a simulated site
  engine run plan.wasm --set workers=5    Plan, show, confirm and apply
  engine kubeconfig > kubeconfig          Get access to the cluster
  engine destroy                          Remove all that was made for it

Exit status is 0 for success and 1 for a failure or refusal. 2 only ever means that
`plan --detailed-exitcode` found changes.";

/// Builds and maintains Kubernetes clusters on Proxmox VE and OpenStack.
#[derive(Parser)]
#[command(name = "engine", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Show plugins' logs and each request
    #[arg(long, short, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a working site file and cluster file
    Init(Box<commands::init::Args>),
    /// Plan, show, confirm and apply
    Run(RunArgs),
    /// Show what `run` would do, and change nothing
    Plan(Plan),
    /// Check a source offline; needs no site and no credentials
    Validate(WithSource),
    /// List the cluster's machines
    Status(Shared),
    /// Say what is wrong, with the evidence and what to do; exit 1 if anything is
    Doctor(commands::doctor::Args),
    /// Print the cluster's admin kubeconfig
    Kubeconfig(commands::access::Kubeconfig),
    /// Print a Talos cluster's talosconfig
    Talosconfig(Shared),
    /// Print another of the flavour's outputs, such as a join token
    Output(Output),
    /// Open a shell on a machine, or run a command there
    Ssh(Ssh),
    /// Trust machines' new SSH host keys, after showing them
    Trust(Trust),
    /// Drain machines, delete them and build them anew
    Replace(Replace),
    /// Drain machines and reboot them in turn
    Reboot(Reboot),
    /// Move every machine off a host
    Evacuate(Evacuate),
    /// Renew the cluster's certificates now
    Renew(Shared),
    /// Save the datastore, the cluster's keys and the state in one encrypted file
    Backup(commands::backup::Backup),
    /// Set the cluster back to a backup, on its control planes or on new ones
    Restore(commands::backup::Restore),
    /// Delete the cluster and all that was made for it
    Destroy(Destroy),
    /// Print a cluster file for machines that exist, from Terraform's state or from the site
    Import(commands::import::Args),
    /// Take over a running cluster, or get back into one whose state and key are lost
    Adopt(commands::adopt::Args),
    /// Remove the marks, the engine's key and the record, and leave the cluster running
    Release(Release),
    /// Rebuild lost records from the ownership marks on the site
    Recover(WithSource),
    /// Export, import and look into the state
    #[command(subcommand)]
    State(state::Command),
    /// Print the site's inventory, for --sim-inventory and plugin tests
    Inventory(Shared),
    /// Write, build, inspect, test and publish plugins
    Plugin(commands::plugin::Args),
    /// Log in to a server, by way of its console
    Login(commands::served::login::Server),
    /// End that login
    Logout(commands::served::login::Server),
    /// Store secrets on a server, for cluster files to name
    #[command(subcommand)]
    Secret(commands::served::secret::Command),
    /// List a server's runs, or cancel one
    Runs(commands::runs::Args),
    /// Run tenants' plans with the operator's credentials, and serve the console
    Serve(Box<commands::serve::Args>),
    /// Manage a server's tenants, tokens and audit log
    Tenant(commands::tenant::Args),
    /// Serve a simulated Proxmox VE site
    Sim(commands::sim::Args),
    /// Print the JSON Schema of the cluster, site or tenant file, for editors
    Schema(schema::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// The flags of every command that deals with a cluster.
#[derive(Args, Clone)]
#[command(next_help_heading = "Shared options")]
pub struct Shared {
    /// The site file [default: ./site.yaml, or else the PROXMOX_VE_* or OS_* variables]
    #[arg(long, value_name = "FILE", env = "POOLWRIGHT_SITE")]
    pub site: Option<PathBuf>,
    /// The state folder, or a postgres:// URL
    #[arg(long, value_name = "DIR", default_value = ".poolwright")]
    #[arg(env = "POOLWRIGHT_STATE", hide_env_values = true)]
    pub state: PathBuf,
    /// Work through `engine serve`, after `engine login` or with POOLWRIGHT_TOKEN
    #[arg(long, value_name = "URL", env = "POOLWRIGHT_SERVER", conflicts_with = "simulate")]
    pub server: Option<url::Url>,
    /// Which cluster, when the state holds several
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// Use a built-in simulated site, with a state of its own
    #[arg(long)]
    pub simulate: bool,
    /// Give the simulated site at least this many hosts
    #[arg(long, value_name = "N", requires = "simulate")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=2000))]
    pub sim_hosts: Option<u16>,
    /// Make the simulated site a copy of a real one, saved by `engine inventory`
    #[arg(long, value_name = "FILE", requires = "simulate", conflicts_with = "sim_hosts")]
    pub sim_inventory: Option<PathBuf>,
    /// Give the simulated site delays and faults, from a profile as `engine sim` takes it
    #[arg(long, value_name = "FILE", requires = "simulate")]
    pub sim_faults: Option<PathBuf>,
    /// Tell guards that it is this time, such as 2027-01-02T03:00:00Z
    #[arg(long, value_name = "TIME", requires = "simulate")]
    pub sim_time: Option<jiff::Timestamp>,
    /// An input of a plan program
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// A YAML file of inputs for a plan program; later files and --set win
    #[arg(long, value_name = "FILE")]
    pub values: Vec<PathBuf>,
    /// Do not ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
    /// Go ahead although a guard wants approval; the reason is recorded
    #[arg(long = "override", value_name = "REASON")]
    pub override_reason: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    /// Without a terminal, print each action and step as it starts too
    #[arg(long, env = "POOLWRIGHT_EVERY_STEP", hide_env_values = true)]
    #[arg(value_parser = clap::builder::FalseyValueParser::new())]
    pub every_step: bool,
    /// Make the machines only, and contact none of them
    #[arg(long)]
    pub skip_bootstrap: bool,
}

impl Shared {
    /// The flags with which a later command finds the same site and state.
    pub fn flags(&self) -> String {
        let flag = |name: &str, path: &Path| {
            format!(" --{name} {}", shlex::try_quote(&path.to_string_lossy()).unwrap_or_default())
        };
        let mut flags = if self.simulate { " --simulate".to_owned() } else { String::new() };
        flags.extend(self.site.as_deref().map(|site| flag("site", site)));
        // A database's URL may hold a password.
        if self.state != Path::new(".poolwright") && !self.state.to_string_lossy().contains("://") {
            flags.push_str(&flag("state", &self.state));
        }
        flags
    }
}

#[derive(Args)]
pub struct WithSource {
    /// A cluster file, a plan program (.wasm or oci://) or a saved plan [default: ./cluster.yaml]
    source: Option<PathBuf>,
    #[command(flatten)]
    pub shared: Shared,
}

impl WithSource {
    pub fn source(&self) -> Result<&Path> {
        let default =
            Some(Path::new(DEFAULT_SOURCE)).filter(|path| path.symlink_metadata().is_ok());
        self.source.as_deref().or(default).ok_or_else(|| {
            Failure::invalid(format!("there is no {DEFAULT_SOURCE} in this folder")).help(
                "name a cluster file, a plan program or a saved plan; or write a cluster file with `engine init`",
            )
        })
    }
}

/// What it takes to get past a safeguard.
#[derive(Args, Default)]
pub struct Force {
    /// Power this machine off and remove it without a drain, because it does not answer
    #[arg(long, value_name = "MACHINE")]
    pub dead: Vec<String>,
    /// Give up this offline host for good, and every machine on it
    #[arg(long, value_name = "HOST")]
    pub dead_host: Vec<String>,
    /// Let this machine go although it holds the only copy of some data
    #[arg(long, value_name = "MACHINE")]
    pub lose_data: Vec<String>,
    /// Delete pods that their disruption budget would keep
    #[arg(long)]
    pub ignore_budgets: bool,
    /// Allow removing a whole pool, or more than five machines
    #[arg(long)]
    pub allow_removal: bool,
}

impl Force {
    pub fn options(&self, shared: &Shared) -> Options {
        Options {
            skip_bootstrap: shared.skip_bootstrap,
            dead: self.dead.iter().cloned().collect(),
            lose_data: self.lose_data.iter().cloned().collect(),
            dead_hosts: self.dead_host.iter().cloned().collect(),
            ignore_budgets: self.ignore_budgets,
            ..Options::default()
        }
    }
}

impl RunArgs {
    pub fn options(&self) -> Options {
        Options {
            reapply: self.reapply.iter().cloned().collect(),
            skip_snapshot: self.skip_snapshot,
            ..self.force.options(&self.target.shared)
        }
    }
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub force: Force,
    /// Run this machine's set-up steps again, which undoes edits to its managed files
    #[arg(long, value_name = "MACHINE")]
    pub reapply: Vec<String>,
    /// Upgrade without taking a snapshot of the datastore first
    #[arg(long)]
    pub skip_snapshot: bool,
    /// Write the plan and a timeline of the run as one HTML page
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub target: WithSource,
}

#[derive(Args)]
pub struct Plan {
    /// Save the plan, for `engine run FILE`
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Write what each plugin of yours is given, as fixtures for `engine plugin test`
    #[arg(long, value_name = "FOLDER")]
    pub save_fixtures: Option<PathBuf>,
    /// Show every step that would run on the machines. Each `<shared N>` is spelt out at the end
    #[arg(long)]
    pub steps: bool,
    /// Exit with 2 if there are changes; with none, fail if part of the cluster could not be seen
    #[arg(long)]
    pub detailed_exitcode: bool,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct Output {
    pub name: String,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Args)]
pub struct Ssh {
    pub machine: String,
    /// The command and its arguments, after `--`
    #[arg(last = true)]
    pub command: Vec<String>,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Args)]
pub struct Trust {
    #[arg(value_name = "MACHINE", required = true)]
    pub machines: Vec<String>,
    /// Do not ask, and trust only a key with this fingerprint; give one for each machine
    #[arg(long = "fingerprint", value_name = "SHA256:...", value_parser = commands::trust::fingerprint)]
    pub fingerprints: Vec<String>,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Args)]
pub struct Replace {
    #[arg(value_name = "MACHINE", required_unless_present_any = ["outdated", "dead", "dead_host"])]
    pub machines: Vec<String>,
    /// Every machine that the plan shows as outdated
    #[arg(long)]
    pub outdated: bool,
    /// The cluster file or plan program [default: that of the last run, or ./cluster.yaml]
    #[arg(long, value_name = "FILE")]
    pub source: Option<PathBuf>,
    #[command(flatten)]
    pub force: Force,
    #[command(flatten)]
    pub shared: Shared,
}

impl Replace {
    pub fn goal(&self) -> Goal {
        Goal::Replace { machines: self.machines.iter().cloned().collect(), outdated: self.outdated }
    }
}

#[derive(Args)]
pub struct Reboot {
    #[arg(value_name = "MACHINE|POOL", required_unless_present = "all", conflicts_with = "all")]
    pub names: Vec<String>,
    /// Every machine
    #[arg(long)]
    pub all: bool,
    /// Update the operating system's packages first, but not those that are held
    #[arg(long)]
    pub update_packages: bool,
    /// Delete pods that their disruption budget would keep
    #[arg(long)]
    pub ignore_budgets: bool,
    #[command(flatten)]
    pub shared: Shared,
}

impl Reboot {
    pub fn force(&self) -> Force {
        Force { ignore_budgets: self.ignore_budgets, ..Force::default() }
    }
}

#[derive(Args)]
pub struct Evacuate {
    pub host: String,
    /// The cluster file or plan program [default: that of the last run, or ./cluster.yaml]
    #[arg(long, value_name = "FILE")]
    pub source: Option<PathBuf>,
    #[command(flatten)]
    pub force: Force,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Args)]
pub struct Destroy {
    /// Give up this offline host for good, and leave the VMs on it
    #[arg(long, value_name = "HOST")]
    pub dead_host: Vec<String>,
    /// Ask the guards of this cluster file or plan program, in place of the last run's
    #[arg(long, value_name = "FILE")]
    pub source: Option<PathBuf>,
    #[command(flatten)]
    pub shared: Shared,
}

impl Destroy {
    pub fn force(&self) -> Force {
        Force { dead_host: self.dead_host.clone(), ..Force::default() }
    }
}

#[derive(Args)]
pub struct Release {
    /// Leave the marks and the key on the machines of this offline host
    #[arg(long, value_name = "HOST")]
    pub dead_host: Vec<String>,
    #[command(flatten)]
    pub shared: Shared,
}

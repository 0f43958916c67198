//! `engine plugin`: the loop of a plugin's author.

mod build;
mod fixture;
mod inspect;
mod new;
mod recorder;
mod registry;
mod test;

use std::path::{Path, PathBuf};

use clap::{Subcommand, ValueEnum};
use poolwright_model::cluster::{PluginRef, PluginSource};
use poolwright_model::failure::Doing;
use poolwright_model::plugin::World;
use poolwright_model::site::Policy;
use poolwright_model::text::{printable, suggest};
use poolwright_model::{Failure, Result, oci};
use poolwright_sandbox::Component;
use tokio::task::block_in_place;

pub use self::recorder::Recorder;
use crate::{environment, ui};

/// What `build` writes into a project.
const BUILT: &str = "plugin.wasm";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// The site file whose proxy and signature keys hold for registries [default: ./site.yaml]
    #[arg(long, value_name = "FILE", env = "POOLWRIGHT_SITE", global = true)]
    site: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Start a plugin project
    New(new::Args),
    /// Build a project into plugin.wasm
    Build(build::Args),
    /// Show a plugin's worlds, digest, imports and settings
    Inspect(inspect::Args),
    /// Run a project's fixtures through the sandbox and the checker
    Test(test::Args),
    /// Publish a plugin in an OCI registry
    Push(registry::Push),
    /// Save a plugin from an OCI registry, and keep it for use offline
    Pull(registry::Pull),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Language {
    Rust,
    Python,
    #[value(alias = "javascript")]
    Js,
}

impl Language {
    /// The file that marks a project as being in this language.
    fn marker(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "app.py",
            Self::Js => "app.js",
        }
    }
}

pub async fn run(Args { command, site }: Args) -> Result<()> {
    let site = site.as_deref();
    match command {
        Command::New(args) => new::run(&args),
        Command::Build(args) => build::run(&args),
        // A plugin's calls block.
        Command::Inspect(args) => block_in_place(|| inspect::run(&args, site)),
        Command::Test(args) => block_in_place(|| test::run(&args, site)),
        Command::Push(args) => registry::push(args, site).await,
        Command::Pull(args) => registry::pull(args, site).await,
    }
}

fn parse_world(name: &str) -> Result<World, String> {
    let world = World::ALL.into_iter().find(|world| world.name() == name);
    world.ok_or_else(|| suggest(name, World::ALL.map(World::name)))
}

/// Loads a file under the default limits, or a plugin from a registry as the site would.
fn load(path: &Path, site: Option<&Path>) -> Result<Component> {
    let (source, policy) = match path.to_str().filter(|name| name.starts_with(oci::SCHEME)) {
        Some(name) => (
            PluginSource::Registry(name.parse().map_err(Failure::invalid)?),
            environment::offline_policy(site)?,
        ),
        None => {
            let found = path.metadata().doing(format_args!("cannot read {}", path.display()));
            found.map_err(|it| it.help("`engine plugin build` makes a project's plugin.wasm"))?;
            (PluginSource::File(path.to_owned()), Policy::default())
        }
    };
    component(source, &policy)
}

fn component(source: PluginSource, policy: &Policy) -> Result<Component> {
    let plugin = PluginRef { source, sha256: None, settings: Default::default() };
    block_in_place(|| environment::library(policy)?.component(&plugin))
}

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    (path.parent().map_or(Ok(()), std::fs::create_dir_all))
        .and_then(|()| std::fs::write(path, content))
        .doing(format_args!("cannot write {}", path.display()))
}

/// Prints text that may hold a plugin's words.
fn print(text: &str) -> Result<()> {
    ui::out(printable(text).as_bytes())
}

//! `schema` and `completions`: what editors and shells need.

use clap::{CommandFactory, ValueEnum};
use poolwright_model::Result;

use crate::cli::Cli;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value = "cluster")]
    file: File,
}

#[derive(Clone, Copy, ValueEnum)]
enum File {
    Cluster,
    Site,
    Tenant,
}

pub fn run(args: &Args) -> Result<()> {
    ui::json(&match args.file {
        File::Cluster => poolwright_runner::cluster_schema(),
        File::Site => poolwright_runner::site_schema(),
        File::Tenant => poolwright_server::Tenant::schema(),
    })
}

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "engine", &mut script);
    ui::out(script)
}

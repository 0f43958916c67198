//! `engine`: builds and maintains Kubernetes clusters on Proxmox VE and OpenStack.

mod cli;
mod commands;
mod environment;
mod source;
mod ui;

use std::process::ExitCode;

use clap::Parser;
use poolwright_model::failure::{Doing, Failure};

use crate::cli::Cli;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    if arguments.get(1).is_some_and(|command| command == poolwright_sandbox::COMPILE_COMMAND) {
        return poolwright_sandbox::compile_child(&arguments[2..]);
    }
    // Looked for here, so that a wrong flag beside it is reported in JSON too.
    let json = arguments.iter().take_while(|word| *word != "--").any(|word| word == "--json");
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error) => {
            // Clap would exit with 2, which here only ever means that a plan has changes.
            error.print().ok();
            if !error.use_stderr() {
                return ExitCode::SUCCESS;
            }
            if json {
                ui::failure_as_json(&Failure::invalid(
                    error.to_string().trim_start_matches("error: ").trim_end(),
                ));
            }
            return ExitCode::FAILURE;
        }
    };
    ui::start_logging(cli.verbose);
    // The server does on its workers what a command does on the main thread, so they get its stack.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(8 << 20).build();
    let outcome = runtime.doing("starting").and_then(|runtime| {
        let outcome = runtime.block_on(commands::dispatch(cli.command));
        // A prompt or a plugin that was interrupted is not waited for.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|failure| {
        ui::failure(&failure);
        if json {
            ui::failure_as_json(&failure);
        }
        ExitCode::FAILURE
    })
}

//! `engine plugin build`: runs the language's own tool, with the right flags.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::ValueEnum;
use poolwright_model::failure::Doing;
use poolwright_model::units::Size;
use poolwright_model::{Failure, Result};
use serde::Deserialize;

use super::{BUILT, Language, print, write};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The project
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The target of a Rust project
    #[arg(long, default_value = "wasm32-unknown-unknown",
          value_parser = ["wasm32-unknown-unknown", "wasm32-wasip2"])]
    target: String,
}

pub fn run(Args { folder, target }: &Args) -> Result<()> {
    let languages = Language::value_variants();
    let Some(language) = languages.iter().find(|language| folder.join(language.marker()).is_file())
    else {
        let message = format!("{} holds no Cargo.toml, app.py or app.js", folder.display());
        return Err(Failure::invalid(message).help("start a project with `engine plugin new`"));
    };
    let built = folder.join(BUILT);
    match language {
        Language::Rust => write(&built, cargo(folder, target)?)?,
        Language::Python => {
            let arguments = ["-q", "-d", "wit", "-w", "plugin", "componentize", "app", "-o", BUILT];
            let install = "install it with `pip install componentize-py`";
            tool(folder, "componentize-py", &arguments, install)?;
        }
        Language::Js => {
            let arguments = [
                ["componentize", "app.js"],
                ["--wit", "wit"],
                ["--world-name", "plugin"],
                ["--disable", "all"],
                // Without it, an exception leaves no message.
                ["--enable", "stdio"],
                // So that the engine can warn of a plugin that goes by the date.
                ["--enable", "clocks"],
                ["--out", BUILT],
            ];
            let install = "install it with `npm install --global @bytecodealliance/jco`";
            // Unless it is bundled, a source can import no other file.
            tool(folder, "jco", &[arguments.as_flattened(), &["--bundle"]].concat(), install)?;
        }
    }
    let size = built.metadata().doing(format_args!("cannot find {}", built.display()))?.len();
    print(&format!("Built {} ({})\n", built.display(), Size(size).rounded()))
}

/// The part of a line of cargo's JSON output that names what was built.
#[derive(Deserialize)]
struct Artefact {
    filenames: Vec<PathBuf>,
}

fn cargo(folder: &Path, target: &str) -> Result<Vec<u8>> {
    let arguments = [
        ["rustc", "--lib"],
        ["--crate-type", "cdylib"],
        ["--profile", "release"],
        ["--target", target],
        ["--message-format", "json-render-diagnostics"],
    ];
    let messages = tool(folder, "cargo", arguments.as_flattened(), "install Rust first").map_err(
        |failure| match failure.help {
            Some(_) => failure,
            None => failure.help(format!("if the target is missing: `rustup target add {target}`")),
        },
    )?;
    let module = (messages.split(|byte| *byte == b'\n').rev())
        .filter_map(|line| serde_json::from_slice::<Artefact>(line).ok())
        .flat_map(|artefact| artefact.filenames)
        .find(|path| path.extension().is_some_and(|extension| extension == "wasm"))
        .ok_or_else(|| Failure::plugin("cargo built no WebAssembly file"))?;
    let bytes = std::fs::read(&module).doing(format_args!("cannot read {}", module.display()))?;
    let component = poolwright_sandbox::componentise(&bytes)
        .map_err(|failure| Failure::plugin(format!("{} {failure}", module.display())))?;
    Ok(component.into_owned())
}

/// Runs a tool in the project and returns its standard output. Its errors go to the terminal.
fn tool(folder: &Path, program: &str, arguments: &[&str], install: &str) -> Result<Vec<u8>> {
    let mut command = Command::new(program);
    match command.args(arguments).current_dir(folder).stderr(Stdio::inherit()).output() {
        Ok(output) if output.status.success() => Ok(output.stdout),
        Ok(output) => Err(Failure::plugin(format!("`{program}` failed ({})", output.status))),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(Failure::not_found(format!("`{program}` is not on the PATH")).help(install))
        }
        Err(error) => Err(Failure::caused(format_args!("cannot run `{program}`"), &error)),
    }
}

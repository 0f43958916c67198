//! `engine plugin push` and `pull`.

use std::path::{Path, PathBuf};

use poolwright_model::failure::Doing;
use poolwright_model::oci::Reference;
use poolwright_model::text::sha256;
use poolwright_model::{Failure, Result};
use serde_json::json;

use super::{BUILT, load, print, write};
use crate::commands::destination;
use crate::{environment, ui};

/// How a component begins. A core module has another version.
const COMPONENT: &[u8] = b"\0asm\x0d";

#[derive(Debug, clap::Args)]
#[command(allow_missing_positional = true)]
pub struct Push {
    /// The plugin's file
    #[arg(default_value = BUILT)]
    file: PathBuf,
    /// oci://HOST/PATH:TAG
    reference: Reference,
}

#[derive(Debug, clap::Args)]
pub struct Pull {
    /// oci://HOST/PATH:TAG, or oci://HOST/PATH@sha256:HEX
    reference: Reference,
    /// Where to save it
    #[arg(default_value = BUILT)]
    file: PathBuf,
}

pub async fn push(Push { file, reference }: Push, site: Option<&Path>) -> Result<()> {
    let registries = environment::registries(&environment::offline_policy(site)?)?;
    let bytes = std::fs::read(&file).doing(format_args!("cannot read {}", file.display()))?;
    let plugin = load(&file, site)?;
    let mut config = json!({ "created": jiff::Timestamp::now(), "os": "wasip1" });
    if bytes.starts_with(COMPONENT) {
        let version = plugin.wit_version();
        let exports = plugin.worlds().iter().map(|it| format!("poolwright:plugin/{it}@{version}"));
        config["os"] = json!("wasip2");
        config["component"] =
            json!({ "exports": Vec::from_iter(exports), "imports": plugin.imports() });
    }
    let title = file.file_name().unwrap_or_default().to_string_lossy();
    let digest = registries.push(&reference, &bytes, config, &title).await?;
    ui::note(&format!("Pushed {}, whose `sha256` is {}.", file.display(), plugin.digest()));
    print(&format!("{}\n", Reference { digest: Some(digest), ..reference }))
}

pub async fn pull(Pull { mut reference, file }: Pull, site: Option<&Path>) -> Result<()> {
    destination::check(&file, "plugin", |bytes| bytes.starts_with(b"\0asm"))?;
    let registries = environment::registries(&environment::offline_policy(site)?)?;
    reference.digest = Some(registries.resolve(&reference).await?);
    let bytes = registries.pull(&reference).await?;
    if !bytes.starts_with(b"\0asm") {
        return Err(Failure::invalid(format!("{reference} is not WebAssembly")));
    }
    write(&file, &bytes)?;
    ui::note(&format!("Saved {}, whose `sha256` is {}.", file.display(), sha256(&bytes)));
    print(&format!("{reference}\n"))
}

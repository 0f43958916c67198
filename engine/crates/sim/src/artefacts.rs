//! Stand-ins for files that a real run would download.

use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use poolwright_model::Result;
use poolwright_model::failure::Doing;
use poolwright_model::hardware::{Artefact, Location};
use poolwright_model::provider::Artefacts;
use poolwright_model::text::sha256;
use tempfile::TempDir;

/// Gives a tiny file for each artefact, in a folder that is made on first use.
#[derive(Default)]
pub(crate) struct Placeholders(Mutex<Option<TempDir>>);

/// The stand-in for the file with this checksum. It is also a manifest, in case it is an add-on.
pub(crate) fn placeholder(checksum: &str) -> String {
    let name = &sha256(checksum)[..12];
    format!(
        "# Stands in for a file that a simulation does not fetch.\n\
         apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: placeholder-{name}\n"
    )
}

#[async_trait]
impl Artefacts for Placeholders {
    async fn fetch(&self, artefact: &Artefact) -> Result<PathBuf> {
        let doing = "cannot write a simulated artefact";
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = match slot.take() {
            Some(folder) => folder,
            None => TempDir::with_prefix("poolwright-sim-").doing(doing)?,
        };
        let path = slot.insert(folder).path().join(sha256(&artefact.checksum));
        if !path.exists() {
            fs::write(&path, placeholder(&artefact.checksum)).doing(doing)?;
        }
        Ok(path)
    }

    async fn fetch_unpacked(&self, artefact: &Artefact) -> Result<PathBuf> {
        self.fetch(artefact).await
    }

    async fn published_checksum(&self, _: &Location, file: &str) -> Result<String> {
        Ok(sha256(file))
    }
}

//! Sends a server a source, with the local files that it names.

use std::path::Path;

use poolwright_model::attached::Attached;
use poolwright_model::failure::Doing;
use poolwright_model::{Failure, Result, oci};
use poolwright_runner::{Document, to_attach};
use poolwright_server::api::{File, Program, Source};

use super::{Served, read};
use crate::cli::Shared;
use crate::source;

/// What a submission says of its source.
#[derive(Default)]
pub struct Sent {
    pub source: Option<Source>,
    pub attached: Attached,
}

impl Served {
    /// The source that is `named`, or else the default one if it describes the cluster.
    pub async fn send_current(&self, cluster: &str, named: Option<&Path>) -> Result<Sent> {
        let name = match named {
            Some(path) => Some(source::name(path, &self.shared)?),
            None => source::find(cluster, None, &self.shared)?,
        };
        self.send_if(name.as_ref().map(|name| Path::new(&name.path))).await
    }

    pub async fn send_if(&self, source: Option<&Path>) -> Result<Sent> {
        let Some(source) = source else { return Ok(Sent::default()) };
        let (source, attached) = self.send(source).await?;
        Ok(Sent { source: Some(source), attached })
    }

    /// `source` is a plan program or a cluster file.
    pub async fn send(&self, source: &Path) -> Result<(Source, Attached)> {
        let digest = match source.to_str().filter(|name| name.starts_with(oci::SCHEME)) {
            Some(reference) => reference.to_owned(),
            None => match read(source)? {
                bytes if bytes.starts_with(b"\0asm") => self.client.upload(bytes).await?,
                _ => return self.cluster_file(source).await,
            },
        };
        let Shared { set, values, .. } = &self.shared;
        let values = values.iter().map(|path| text_file(path)).collect::<Result<_>>()?;
        Ok((Source::Program(Program { digest, values, sets: set.clone() }), Attached::default()))
    }

    pub fn refuse_inputs(&self) -> Result<()> {
        match self.shared.set.is_empty() && self.shared.values.is_empty() {
            true => Ok(()),
            false => Err(Failure::invalid("only a plan program takes --set and --values")),
        }
    }

    /// The file goes as it is, so that the server's errors cite its lines.
    async fn cluster_file(&self, path: &Path) -> Result<(Source, Attached)> {
        self.refuse_inputs()?;
        let file = text_file(path)?;
        let document = Document::parse(&file.name, &file.text)?;
        let (mut attached, binaries) = to_attach(&document, path.parent().unwrap_or(path)).await?;
        for (written, local) in binaries {
            let digest = self.client.upload(read(&local)?).await;
            attached
                .uploads
                .insert(written.clone(), digest.map_err(|failure| failure.during(written))?);
        }
        Ok((Source::Document(file), attached))
    }
}

fn text_file(path: &Path) -> Result<File> {
    let name = path.display().to_string();
    Ok(File { text: std::fs::read_to_string(path).doing(format!("reading {name}"))?, name })
}

//! Finds and reads the source of a cluster: a cluster file, a plan program or a saved plan.

use std::path::Path;

use poolwright_model::cluster::PluginSource;
use poolwright_model::failure::Doing;
use poolwright_model::intent::SourceName;
use poolwright_model::{Failure, Result, oci};
use poolwright_runner::{Document, SavedPlan, Source};
use tokio::io::AsyncReadExt;

use crate::cli::{DEFAULT_SOURCE, Shared};
use crate::ui;

const LARGEST_SAVED_PLAN: u64 = 256 << 20;

pub enum Read {
    Source(Source),
    Saved(Box<SavedPlan>),
}

/// The source at `path`, with the inputs that the flags give it.
pub fn name(path: &Path, shared: &Shared) -> Result<SourceName> {
    let text = |path: &Path| {
        let text = path.to_str().map(str::to_owned);
        text.ok_or_else(|| Failure::invalid(format!("the name {} is not UTF-8", path.display())))
    };
    let folder = std::env::current_dir().doing("finding the working folder")?;
    Ok(SourceName {
        folder: folder.to_string_lossy().into_owned(),
        path: text(path)?,
        values: shared.values.iter().map(|path| text(path)).collect::<Result<_>>()?,
        sets: shared.set.clone(),
    })
}

/// Where the source of `cluster` is now: where its `last` run found it, or in the default file.
pub fn find(
    cluster: &str,
    last: Option<&SourceName>,
    shared: &Shared,
) -> Result<Option<SourceName>> {
    let default = name(Path::new(DEFAULT_SOURCE), shared)?;
    // This folder comes first, because it may be a copy of the one that the last run was in.
    let places = last.into_iter().flat_map(|last| [(last, ""), (last, last.folder.as_str())]);
    let earlier = places.map(|(last, folder)| {
        let there = |path: &String| Path::new(folder).join(path).to_string_lossy().into_owned();
        let values = last.values.iter().map(there).chain(default.values.clone()).collect();
        let sets = last.sets.iter().filter(|set| !default.sets.contains(set));
        let sets = sets.chain(&default.sets).cloned().collect();
        SourceName { folder: default.folder.clone(), path: there(&last.path), values, sets }
    });
    let mut candidates = earlier.chain([default.clone()]);
    let found = candidates.find(|name| may_describe(Path::new(&name.path), cluster));
    ui::note(&match &found {
        Some(name) => format!("Reading {}.", name.path),
        None => format!(
            "The source of `{cluster}` is not here, so its last run's copy is used. \
             To use the source as it is now, name it with --source."
        ),
    });
    Ok(found)
}

/// A file that cannot be understood may, and so its fault is reported and not passed over.
fn may_describe(path: &Path, cluster: &str) -> bool {
    let other =
        |document: Document| document.value()["name"].as_str().is_some_and(|n| n != cluster);
    path.to_string_lossy().starts_with(oci::SCHEME)
        || path.is_file() && !Document::read(path).is_ok_and(other)
}

/// Tells the three kinds of source apart by their content.
pub async fn read(name: &SourceName) -> Result<Read> {
    let program = |program, base| {
        let values = name.values.iter().map(|path| Document::read(Path::new(path)));
        let (values, sets) = (values.collect::<Result<_, _>>()?, name.sets.clone());
        Ok(Read::Source(Source::Program { program, base, values, sets }))
    };
    if name.path.starts_with(oci::SCHEME) {
        let reference = name.path.parse().map_err(Failure::invalid)?;
        return program(PluginSource::Registry(reference), name.folder.clone().into());
    }
    let (path, mut bytes) = (Path::new(&name.path), Vec::new());
    let read = async {
        tokio::fs::File::open(path).await?.take(LARGEST_SAVED_PLAN).read_to_end(&mut bytes).await
    };
    read.await.doing(format!("reading {}", path.display()))?;
    let absolute = std::path::absolute(path).doing(format!("finding {}", path.display()))?;
    let base = absolute.parent().unwrap_or(&absolute).to_owned();

    if bytes.starts_with(b"\0asm") || path.extension().is_some_and(|extension| extension == "wasm")
    {
        return program(PluginSource::File(absolute), base);
    }
    if !name.sets.is_empty() || !name.values.is_empty() {
        let message = format!("{} is not a plan program, so it takes no inputs", path.display());
        return Err(
            Failure::invalid(message).help("leave out --set and --values, and edit the file")
        );
    }
    Ok(match SavedPlan::read(&bytes).map_err(|failure| failure.during(path.display()))? {
        Some(saved) => Read::Saved(saved.into()),
        None => {
            let text = String::from_utf8(bytes).doing(format!("reading {} as UTF-8", name.path))?;
            let document = Document::parse(&name.path, &text)?;
            Read::Source(Source::Document { document, base, trusted: true })
        }
    })
}

impl Read {
    /// For a command that only needs the document.
    pub fn into_source(self) -> Result<Source> {
        match self {
            Self::Source(source) => Ok(source),
            Self::Saved(saved) => (saved.origin.map(|origin| Source::Saved(origin.into())))
                .ok_or_else(|| Failure::invalid("this saved plan has no document")),
        }
    }
}

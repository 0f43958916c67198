//! A backup in a file of its own.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use poolwright_model::failure::Doing;
use poolwright_model::mark::Owner;
use poolwright_model::{Failure, Result};
use poolwright_secrets::KeySource;
use tempfile::TempPath;

use super::{Backup, BackupWriter, Blocks, Draft, MAGIC, PIECE, Wrapper};

/// Where a backup is to be written, and what seals it.
#[derive(Debug, Clone)]
pub struct BackupFile {
    /// With links followed, so that a link to a backup stays one.
    path: PathBuf,
    key: KeySource,
}

impl BackupFile {
    /// Refuses a place that cannot take a backup, or that holds something else.
    pub fn new(path: &Path, key: KeySource) -> Result<Self> {
        check_place(path)?;
        let resolved = path.canonicalize().or_else(|_| std::path::absolute(path));
        Ok(Self { path: resolved.doing(format!("finding {}", path.display()))?, key })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Removes what a killed backup of this cluster left in the folder, whatever its name was to be.
    pub async fn begin(&self, owner: &Owner) -> Result<Arc<BackupWriter>> {
        let prefix = format!(".poolwright-backup-{}-", owner.cluster_id);
        let folder = folder_of(&self.path).to_owned();
        let create = move || {
            for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
                if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
                    fs::remove_file(entry.path()).ok();
                }
            }
            tempfile::Builder::new().prefix(&prefix).tempfile_in(&folder)
        };
        let (file, name) = off_thread(create).await.doing(writing(&self.path))?.into_parts();
        let draft = FileDraft { file: Arc::new(file), name, target: self.path.clone() };
        BackupWriter::begin(Box::new(draft), Wrapper::Source(self.key.clone())).await
    }
}

impl Backup {
    /// Verifies the whole file. It stays open, so a later backup under its name changes nothing.
    pub async fn open(path: &Path, key: &KeySource) -> Result<Arc<Self>> {
        let reading = format!("reading {}", path.display());
        if !path.metadata().doing(&reading)?.is_file() {
            return Err(Failure::invalid(format!("{} is not a plain file", path.display()))
                .help("a backup is read more than once, so save it to a file and name that"));
        }
        let file = File::open(path).doing(reading)?;
        let backup = Self::verify(Arc::new(Arc::new(file)), &Wrapper::Source(key.clone())).await;
        backup.map(Arc::new).map_err(|failure| failure.during(path.display()))
    }

    /// Whether a plain file starts as a backup does. Takes nothing out of a pipe.
    pub fn is_at(path: &Path) -> Result<bool> {
        if !path.is_file() {
            return Ok(false);
        }
        let mut start = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut start));
        read.doing(format!("reading {}", path.display()))?;
        Ok(start == MAGIC.as_bytes())
    }
}

fn check_place(path: &Path) -> Result<()> {
    let why = match path.metadata() {
        Ok(found) if found.is_dir() => "is a folder",
        Ok(found) if found.is_file() && (found.len() == 0 || Backup::is_at(path)?) => return Ok(()),
        Err(error) if error.kind() != ErrorKind::NotFound => {
            return Err(error).doing(writing(path));
        }
        Err(_) if !path.is_symlink() => match folder_of(path).is_dir() {
            true if !path.as_os_str().as_encoded_bytes().ends_with(b"/") => return Ok(()),
            _ => "is in a folder that does not exist",
        },
        _ => "exists, and is not a backup",
    };
    Err(Failure::invalid(format!("{} {why}", path.display()))
        .help("choose another name for the backup"))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

fn writing(path: &Path) -> String {
    format!("writing {}", path.display())
}

struct FileDraft {
    file: Arc<File>,
    /// Removes the file when it is dropped.
    name: TempPath,
    target: PathBuf,
}

#[async_trait]
impl Draft for FileDraft {
    async fn append(&mut self, bytes: Vec<u8>) -> Result<()> {
        let file = Arc::clone(&self.file);
        off_thread(move || (&*file).write_all(&bytes)).await.doing(writing(&self.target))
    }

    async fn sync(&self) -> Result<Arc<dyn Blocks>> {
        let file = Arc::clone(&self.file);
        off_thread(move || file.sync_all()).await.doing(writing(&self.target))?;
        Ok(Arc::new(Arc::clone(&self.file)))
    }

    async fn keep(self: Box<Self>) -> Result<()> {
        let Self { name, target, .. } = *self;
        check_place(&target)?;
        let doing = writing(&target);
        let rename = move || {
            name.persist(&target)?;
            File::open(folder_of(&target))?.sync_all()
        };
        off_thread(rename).await.doing(doing)
    }

    async fn discard(self: Box<Self>) {}
}

#[async_trait]
impl Blocks for Arc<File> {
    async fn block(&self, number: u64) -> Result<Option<Vec<u8>>> {
        let (file, start) = (Arc::clone(self), number * PIECE as u64);
        let read = move || {
            let length = file.metadata()?.len().saturating_sub(start).min(PIECE as u64);
            let mut block = vec![0; length as usize];
            file.read_exact_at(&mut block, start).map(|()| block)
        };
        let block = off_thread(read).await.doing("reading the backup")?;
        Ok(Some(block).filter(|block| !block.is_empty()))
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

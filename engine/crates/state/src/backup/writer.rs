//! Seals a backup as its snapshot arrives.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use poolwright_model::snapshot::SnapshotSink;
use poolwright_model::{Failure, Result};
use poolwright_secrets::{DataKey, Stream};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use super::{Backup, CONTENTS, Draft, END, FORMAT, MAGIC, PIECE, SNAPSHOT, Wrapper, checksum};
use crate::contents::Contents;

pub struct BackupWriter {
    wrapper: Wrapper,
    /// RFC 3339.
    taken: String,
    /// None once it is kept or discarded.
    open: Mutex<Option<Open>>,
}

struct Open {
    draft: Box<dyn Draft>,
    stream: Stream,
    /// The part of the snapshot that does not fill a piece yet.
    pending: Vec<u8>,
    snapshot_size: u64,
    size: u64,
}

/// A backup that has been read back whole. Sizes are in bytes.
#[derive(Debug, Clone)]
pub struct Written {
    /// RFC 3339.
    pub taken: String,
    pub size: u64,
    pub snapshot_size: u64,
}

impl BackupWriter {
    pub(super) async fn begin(mut draft: Box<dyn Draft>, wrapper: Wrapper) -> Result<Arc<Self>> {
        let key = Arc::new(DataKey::generate());
        let wrapped = wrapper.wrap(Arc::clone(&key)).await?;
        let length = (wrapped.len() as u32).to_be_bytes();
        let header =
            [MAGIC.as_bytes(), FORMAT.as_bytes(), &length, &wrapped, &checksum(&wrapped)].concat();
        let size = header.len() as u64;
        draft.append(header).await?;
        let open =
            Open { draft, stream: Stream::new(&key), pending: Vec::new(), snapshot_size: 0, size };
        let taken = format!("{:.3}", Timestamp::now());
        Ok(Arc::new(Self { wrapper, taken, open: Mutex::new(Some(open)) }))
    }

    /// Adds `contents`, and reads everything back as a restore would. It is not in place yet.
    pub async fn finish(&self, contents: &Contents) -> Result<Written> {
        let mut open = self.open.lock().await;
        let open = open.as_mut().ok_or_else(closed)?;
        if open.snapshot_size == 0 {
            return Err(Failure::step("the datastore's snapshot is empty").help(
                "no backup was written; `engine doctor` says whether the datastore is well",
            ));
        }
        let rest = std::mem::take(&mut open.pending);
        if !rest.is_empty() {
            open.put(SNAPSHOT, rest).await?;
        }
        for piece in contents.encode()?.expose_secret().chunks(PIECE) {
            open.put(CONTENTS, piece.to_vec()).await?;
        }
        open.put(END, self.taken.clone().into_bytes()).await?;
        let read = Backup::verify(open.draft.sync().await?, &self.wrapper).await;
        let read = read.map_err(|failure| failure.during("reading the new backup back"))?;
        if read.snapshot_size != open.snapshot_size {
            return Err(Failure::state("the new backup does not hold the whole snapshot"));
        }
        Ok(Written { taken: read.taken, size: open.size, snapshot_size: read.snapshot_size })
    }

    /// Puts the finished backup in place of the earlier one.
    pub async fn keep(&self) -> Result<()> {
        self.open.lock().await.take().ok_or_else(closed)?.draft.keep().await
    }

    /// Does nothing to one that was kept.
    pub async fn discard(&self) {
        if let Some(open) = self.open.lock().await.take() {
            open.draft.discard().await;
        }
    }
}

impl Open {
    async fn put(&mut self, kind: u8, piece: Vec<u8>) -> Result<()> {
        let sealed = self.stream.seal(kind, piece)?;
        let bytes = [&[kind][..], &(sealed.len() as u32).to_be_bytes(), &sealed].concat();
        self.size += bytes.len() as u64;
        self.draft.append(bytes).await
    }
}

#[async_trait]
impl SnapshotSink for BackupWriter {
    async fn write(&self, mut bytes: &[u8]) -> Result<()> {
        let mut open = self.open.lock().await;
        let open = open.as_mut().ok_or_else(closed)?;
        open.snapshot_size += bytes.len() as u64;
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(PIECE - open.pending.len()));
            open.pending.extend_from_slice(now);
            bytes = later;
            if open.pending.len() == PIECE {
                let room = Vec::with_capacity(PIECE + Stream::OVERHEAD);
                let piece = std::mem::replace(&mut open.pending, room);
                open.put(SNAPSHOT, piece).await?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for BackupWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackupWriter").finish_non_exhaustive()
    }
}

fn closed() -> Failure {
    Failure::state("the backup is no longer being written")
}

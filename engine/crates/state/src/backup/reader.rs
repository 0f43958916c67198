//! Reads a backup, and trusts no byte of it that its key does not vouch for.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use poolwright_model::snapshot::SnapshotSource;
use poolwright_model::{Failure, FailureKind, Result, Secret};
use poolwright_secrets::{DataKey, KeySource, Stream};
use secrecy::ExposeSecret;
use tokio::sync::Mutex;

use super::{Blocks, CONTENTS, END, FORMAT, MAGIC, PIECE, SNAPSHOT, Wrapper, checksum};
use crate::contents::{Contents, newer};
use crate::export;

/// A backup that has been verified from its first byte to its last.
pub struct Backup {
    /// RFC 3339. No two backups of a cluster share it.
    pub taken: String,
    pub contents: Contents,
    pub snapshot_size: u64,
    blocks: Arc<dyn Blocks>,
    key: DataKey,
}

impl Backup {
    pub(super) async fn verify(blocks: Arc<dyn Blocks>, wrapper: &Wrapper) -> Result<Self> {
        let mut bytes = Bytes::new(Arc::clone(&blocks));
        let key = wrapper.unwrap(bytes.header().await?).await.map_err(|failure| match wrapper {
            // The header's checksum has ruled out damage.
            Wrapper::Source(KeySource::Passphrase(_)) if failure.kind == FailureKind::State => {
                Failure::unauthorized("the passphrase is wrong")
                    .help("nothing was changed; give the one that the backup was written with")
            }
            _ => failure,
        })?;
        let mut pieces = Pieces { bytes, stream: Stream::new(&key) };
        let (mut snapshot_size, mut contents) = (0, Vec::new());
        let taken = loop {
            match pieces.next().await? {
                (SNAPSHOT, piece) if contents.is_empty() => snapshot_size += piece.len() as u64,
                (CONTENTS, piece) => contents.extend_from_slice(&piece),
                (END, piece) => break String::from_utf8_lossy(&piece).into_owned(),
                _ => return Err(newer()),
            }
        };
        if !pieces.bytes.take_up_to(1).await?.is_empty() {
            return Err(damaged("other data follows its end"));
        }
        let contents =
            Contents::decode(Secret::from(contents).expose_secret()).ok_or_else(newer)?;
        Ok(Self { taken, contents, snapshot_size, blocks, key })
    }

    /// The snapshot, from its start. Each piece is verified again.
    pub async fn snapshot(&self) -> Result<Arc<dyn SnapshotSource>> {
        let mut bytes = Bytes::new(Arc::clone(&self.blocks));
        bytes.header().await?;
        Ok(Arc::new(Snapshot(Mutex::new(Some(Pieces { bytes, stream: Stream::new(&self.key) })))))
    }
}

/// None after the last piece.
struct Snapshot(Mutex<Option<Pieces>>);

#[async_trait]
impl SnapshotSource for Snapshot {
    async fn read(&self) -> Result<Option<Secret>> {
        let mut rest = self.0.lock().await;
        let Some(pieces) = &mut *rest else { return Ok(None) };
        let (kind, piece) = pieces.next().await.map_err(|e| e.during("reading the backup"))?;
        if kind != SNAPSHOT {
            *rest = None;
        }
        Ok((kind == SNAPSHOT).then(|| piece.into()))
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

struct Pieces {
    bytes: Bytes,
    stream: Stream,
}

impl Pieces {
    async fn next(&mut self) -> Result<(u8, Vec<u8>)> {
        let at = self.bytes.position;
        let kind = self.bytes.take(1).await?[0];
        let sealed = self.bytes.counted().await?;
        let piece = self.stream.open(kind, sealed).ok_or_else(|| changed(at))?;
        Ok((kind, piece))
    }
}

struct Bytes {
    blocks: Arc<dyn Blocks>,
    next_block: u64,
    unread: Vec<u8>,
    position: u64,
}

impl Bytes {
    fn new(blocks: Arc<dyn Blocks>) -> Self {
        Self { blocks, next_block: 0, unread: Vec::new(), position: 0 }
    }

    /// Returns the wrapped key.
    async fn header(&mut self) -> Result<Vec<u8>> {
        let magic = self.take_up_to(MAGIC.len()).await?;
        if magic.starts_with(export::MAGIC.as_bytes()) {
            return Err(Failure::invalid("it is an export of the state, and holds no snapshot")
                .help(
                    "take it in with `engine state import`, or name a file from `engine backup`",
                ));
        }
        if magic != MAGIC.as_bytes() {
            return Err(Failure::invalid("it is not a backup, or its start is damaged")
                .help("nothing was changed; name a file from `engine backup`"));
        }
        match self.take(FORMAT.len()).await?[..] {
            ref format if format == FORMAT.as_bytes() => {}
            [b'2'..=b'9', b'\n'] => return Err(newer()),
            _ => return Err(changed(0)),
        }
        let wrapped = self.counted().await?;
        let expected = checksum(&wrapped);
        if self.take(expected.len()).await? != expected {
            return Err(changed(0));
        }
        Ok(wrapped)
    }

    /// A length, and that many bytes.
    async fn counted(&mut self) -> Result<Vec<u8>> {
        let at = self.position;
        let length = self.take(4).await?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        if length > PIECE + Stream::OVERHEAD {
            return Err(changed(at));
        }
        self.take(length).await
    }

    async fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        let bytes = self.take_up_to(length).await?;
        match bytes.len() == length {
            true => Ok(bytes),
            false => Err(damaged(format_args!("it is cut short, at {} bytes", self.position))),
        }
    }

    async fn take_up_to(&mut self, length: usize) -> Result<Vec<u8>> {
        while self.unread.len() < length
            && let Some(block) = self.blocks.block(self.next_block).await?
        {
            self.unread.extend_from_slice(&block);
            self.next_block += 1;
        }
        let length = length.min(self.unread.len());
        let bytes = self.unread[..length].to_vec();
        self.unread.drain(..length);
        self.position += length as u64;
        Ok(bytes)
    }
}

fn changed(at: u64) -> Failure {
    damaged(format_args!("the part that starts at byte {at} is not as it was written"))
}

fn damaged(how: impl fmt::Display) -> Failure {
    Failure::invalid(format!("the backup is damaged: {how}"))
        .help("use another copy of it, or another backup")
}

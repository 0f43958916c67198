//! A backup: a datastore's snapshot and the state in one sealed stream. `docs/guides/backup.md` gives the
//! format. It is kept in a file or, ahead of an upgrade, in the state's own database.

mod file;
mod kept;
mod reader;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use poolwright_model::Result;
use poolwright_model::text::sha256;
use poolwright_secrets::{DataKey, KeySource};

pub use file::BackupFile;
pub use reader::Backup;
pub use writer::{BackupWriter, Written};

use crate::vault::slowly;

const MAGIC: &str = "poolwright full backup ";
const FORMAT: &str = "1\n";
/// The most that one piece holds.
const PIECE: usize = 1 << 20;

/// The kinds of piece, in the order in which they come.
const SNAPSHOT: u8 = b's';
const CONTENTS: u8 = b'c';
/// The last piece. It holds the time.
const END: u8 = b'e';

/// A backup's bytes, in blocks of any size.
#[async_trait]
trait Blocks: Send + Sync {
    /// None past the end.
    async fn block(&self, number: u64) -> Result<Option<Vec<u8>>>;
}

/// A backup that is being written, and has not replaced anything yet.
#[async_trait]
trait Draft: Send + Sync {
    async fn append(&mut self, bytes: Vec<u8>) -> Result<()>;
    /// Makes it durable, and returns it for reading.
    async fn sync(&self) -> Result<Arc<dyn Blocks>>;
    async fn keep(self: Box<Self>) -> Result<()>;
    async fn discard(self: Box<Self>);
}

/// What wraps a backup's own key.
#[derive(Clone)]
enum Wrapper {
    Source(KeySource),
    /// The cluster's data key.
    Cluster(Arc<DataKey>),
}

impl Wrapper {
    async fn wrap(&self, key: Arc<DataKey>) -> Result<Vec<u8>> {
        match self.clone() {
            Self::Source(source) => slowly(move || key.wrap(&source, &[MAGIC, FORMAT])).await,
            Self::Cluster(parent) => key.wrap_under(&parent, &[MAGIC, FORMAT]),
        }
    }

    async fn unwrap(&self, wrapped: Vec<u8>) -> Result<DataKey> {
        match self.clone() {
            Self::Source(source) => {
                slowly(move || DataKey::from_wrapped(&source, &[MAGIC, FORMAT], &wrapped)).await
            }
            Self::Cluster(parent) => {
                DataKey::from_wrapped_under(&parent, &[MAGIC, FORMAT], &wrapped)
            }
        }
    }
}

/// Tells a damaged header from a wrong passphrase.
fn checksum(wrapped: &[u8]) -> Vec<u8> {
    sha256(wrapped).into_bytes()
}

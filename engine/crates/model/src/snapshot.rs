//! A datastore's snapshot on its way between a machine and a backup. It may have any size, so
//! nothing holds more than a piece of it.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Result, Secret};

/// Where one run's snapshot goes, or comes from.
#[async_trait]
pub trait Snapshots: Send + Sync {
    /// Starts a backup, in place of any that was begun and not kept.
    async fn begin(&self) -> Result<Arc<dyn SnapshotSink>>;
    /// Adds the state as it is now, reads all of it back, and only then lets it replace an earlier
    /// backup. Returns a few words on what was written where.
    async fn keep(&self) -> Result<String>;
    /// The snapshot that is being restored, from its start.
    async fn open(&self) -> Result<Arc<dyn SnapshotSource>>;
}

#[async_trait]
pub trait SnapshotSink: Debug + Send + Sync {
    async fn write(&self, piece: &[u8]) -> Result<()>;
}

#[async_trait]
pub trait SnapshotSource: Debug + Send + Sync {
    /// The next piece. None only at the true end.
    async fn read(&self) -> Result<Option<Secret>>;
}

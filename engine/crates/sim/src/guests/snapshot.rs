//! What a simulated datastore's snapshot holds: a title line, a line of JSON, and padding.

use poolwright_model::failure::Doing;
use poolwright_model::snapshot::{SnapshotSink, SnapshotSource};
use poolwright_model::{Failure, Result};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::Node;
use crate::world::World;

const TITLE: &str = "A simulated snapshot of the datastore.\n";
const PIECE: usize = 64 * 1024;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub cluster: Uuid,
    /// The world's serial when it was taken.
    pub taken: u64,
    pub nodes: Vec<Node>,
    pub objects: Vec<(String, super::StoredObject)>,
    /// The least that it weighs, in bytes.
    size: u64,
}

impl World {
    pub(super) fn snapshot(&mut self, cluster: Uuid) -> Snapshot {
        let taken = self.next_serial();
        let objects = self.objects.iter().filter(|((id, _), _)| *id == cluster);
        Snapshot {
            cluster,
            taken,
            nodes: self.nodes_of(cluster).cloned().collect(),
            objects: objects.map(|((_, key), object)| (key.clone(), object.clone())).collect(),
            size: self.faults.snapshot_size,
        }
    }
}

impl Snapshot {
    pub async fn write(&self, into: &dyn SnapshotSink) -> Result<()> {
        let contents = serde_json::to_string(self).doing("cannot write a simulated snapshot")?;
        let head = format!("{TITLE}{contents}\n");
        into.write(head.as_bytes()).await?;
        let mut left = self.size.saturating_sub(head.len() as u64);
        // Digests, so that compression cannot make a large snapshot a small one.
        let digests = (0u32..).flat_map(|n| Sha256::digest(n.to_be_bytes()));
        let padding = Vec::from_iter(digests.take(left.min(PIECE as u64) as usize));
        while left > 0 {
            let piece = &padding[..left.min(PIECE as u64) as usize];
            into.write(piece).await?;
            left -= piece.len() as u64;
        }
        Ok(())
    }

    pub async fn read(from: &dyn SnapshotSource) -> Result<Self> {
        let foreign = || Failure::step("this is not a whole snapshot of a simulated cluster");
        let (mut head, mut snapshot, mut size) = (Vec::new(), None::<Self>, 0);
        while let Some(piece) = from.read().await? {
            size += piece.expose_secret().len() as u64;
            if snapshot.is_some() {
                continue;
            }
            head.extend(piece.expose_secret());
            let (title, rest) = head.split_at(head.len().min(TITLE.len()));
            if !TITLE.as_bytes().starts_with(title) {
                return Err(foreign());
            }
            if let Some(end) = rest.iter().position(|&byte| byte == b'\n') {
                snapshot = Some(serde_json::from_slice(&rest[..end]).map_err(|_| foreign())?);
            }
        }
        snapshot.filter(|snapshot| size >= snapshot.size).ok_or_else(foreign)
    }
}

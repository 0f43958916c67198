//! Taking a snapshot of etcd, and going back to one.

use std::time::Duration;

use futures::SinkExt;
use futures::channel::mpsc;
use poolwright_model::snapshot::{SnapshotSink, SnapshotSource};
use poolwright_model::{Failure, Result};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};

use super::connection::{Connection, failure};
use super::messages::{
    Acknowledgement, BootstrapRequest, Data, ReadRequest, ResetPartition, ResetRequest, ServiceInfo,
};
use super::readings::Log;
use super::{Node, PROBE_INTERVAL, RUNNING, boot_id, condition, service};

const CHECKSUM_BYTES: usize = 32;
/// Well below the 4 MiB that gRPC takes in one message.
const LARGEST_PIECE: usize = 1 << 20;
const DATABASE: &str = "/var/lib/etcd/member/snap/db";
/// Talos logs this when it loads a snapshot.
const RECOVERING: &str = "recovering etcd from snapshot";
const FAILED: &str = "Failed";
const START_DEADLINE: Duration = Duration::from_secs(15 * 60);

/// If etcd breaks off, Talos ends the stream as if it were whole. Only the checksum that etcd
/// appends tells the difference.
pub async fn snapshot(api: &mut Connection, sink: &dyn SnapshotSink) -> Result<()> {
    let mut stream = api.stream::<Data>("EtcdSnapshot", ()).await.map_err(failure)?;
    let (mut digest, mut tail) = (Sha256::new(), Vec::new());
    while let Some(piece) = stream.message().await.map_err(failure)? {
        sink.write(&piece.bytes).await?;
        tail.extend(piece.bytes);
        digest.update(tail.drain(..tail.len().saturating_sub(CHECKSUM_BYTES)));
    }
    match digest.finalize()[..] == tail {
        true => Ok(()),
        false => Err(Failure::transient("etcd's snapshot was cut short")),
    }
}

/// Ends when etcd runs. Until then, a plain bootstrap would put an empty cluster in its place.
pub async fn recover(api: &mut Connection, source: &dyn SnapshotSource) -> Result<()> {
    // A wipe reboots, so this line is from an earlier try whose answer was lost.
    if !Log::Service("machined").says(api, RECOVERING).await? {
        if has_etcd_data(api).await? {
            let message = "etcd has data already, so Talos would not load the snapshot";
            return Err(Failure::step(message).help(
                "it has joined control planes that were wiped later; run the restore again",
            ));
        }
        upload(api, source).await?;
        let request = BootstrapRequest { recover_etcd: true };
        api.unary::<Acknowledgement>("Bootstrap", request).await.map_err(failure)?;
    }
    let etcd = await_start(api, "etcd").await?;
    match etcd.state.as_str() {
        RUNNING => Ok(()),
        _ => {
            Err(Failure::step("Talos could not start etcd from the snapshot")
                .detail(condition(etcd)))
        }
    }
}

async fn upload(api: &mut Connection, source: &dyn SnapshotSource) -> Result<()> {
    let (mut sender, pieces) = mpsc::channel(1);
    let feed = async move {
        while let Some(piece) = source.read().await? {
            for part in piece.expose_secret().chunks(LARGEST_PIECE) {
                if sender.send(Data { bytes: part.to_vec() }).await.is_err() {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    };
    let call = async { api.upload("EtcdRecover", pieces).await.map_err(failure) };
    match tokio::try_join!(feed, call)? {
        (true, _) => Ok(()),
        (false, _) => Err(Failure::transient("Talos took only a part of the snapshot")),
    }
}

/// Talos acknowledges a reset and then drops it if it is busy with a reboot or an upgrade. And a
/// wiped control plane joins any member of its old cluster that still has quorum. Either way the
/// machine comes back with data, and has to be wiped again.
pub async fn wipe(node: &Node<'_>) -> Result<()> {
    let Some(mut api) = node.connect_if_configured().await? else { return Ok(()) };
    let boot = boot_id(&mut api).await?;
    let partitions = vec![ResetPartition { label: "EPHEMERAL".to_owned(), wipe: true }];
    let request = ResetRequest { graceful: false, reboot: true, partitions };
    api.unary::<Acknowledgement>("Reset", request).await.map_err(failure)?;
    let mut api = node.await_reboot(&boot).await?;
    // The API answers before the partition is mounted, and the container runtime starts after.
    await_start(&mut api, "cri").await?;
    match has_etcd_data(&mut api).await? {
        true => Err(Failure::transient("the machine came back with etcd's data")),
        false => Ok(()),
    }
}

async fn has_etcd_data(api: &mut Connection) -> Result<bool> {
    let request = ReadRequest { path: DATABASE.to_owned() };
    match async { api.stream::<Data>("Read", request).await?.message().await }.await {
        Ok(_) => Ok(true),
        // Older versions of Talos have no code for it.
        Err(status) if status.message().ends_with("no such file or directory") => Ok(false),
        Err(status) => Err(failure(status)),
    }
}

/// Waits until the service runs or has failed.
async fn await_start(api: &mut Connection, name: &str) -> Result<ServiceInfo> {
    let wait = async {
        loop {
            match service(api, name).await? {
                Some(info) if [RUNNING, FAILED].contains(&info.state.as_str()) => return Ok(info),
                _ => sleep(PROBE_INTERVAL).await,
            }
        }
    };
    timeout(START_DEADLINE, wait).await.map_err(|_| {
        let minutes = START_DEADLINE.as_secs() / 60;
        Failure::timeout(format!("the service {name} did not start in {minutes} minutes"))
    })?
}

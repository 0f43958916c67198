use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use poolwright_model::fleet::{Ending, ShellCall};
use poolwright_model::snapshot::{SnapshotSink, SnapshotSource};
use poolwright_model::{Failure, Result, Secret};
use tokio::sync::Semaphore;

use crate::support::machine::Machine;
use crate::support::{secret, text};

const MIB: usize = 1 << 20;

/// Takes one piece for each permit.
#[derive(Debug)]
struct Sink {
    bytes: Mutex<Vec<u8>>,
    permits: Semaphore,
}

impl Sink {
    fn taking(pieces: usize) -> Arc<Self> {
        Arc::new(Self { bytes: Mutex::default(), permits: Semaphore::new(pieces) })
    }
}

#[async_trait]
impl SnapshotSink for Sink {
    async fn write(&self, piece: &[u8]) -> Result<()> {
        self.permits.acquire().await.map_err(|_| Failure::state("the disk is full"))?.forget();
        self.bytes.lock().unwrap().extend_from_slice(piece);
        Ok(())
    }
}

#[derive(Debug, Clone, Copy)]
enum Then {
    End,
    Fail,
    Stall,
}

/// Piece N is one MiB of the byte N.
#[derive(Debug)]
struct Source {
    pieces: usize,
    then: Then,
    read: AtomicUsize,
}

#[async_trait]
impl SnapshotSource for Source {
    async fn read(&self) -> Result<Option<Secret>> {
        match (self.read.fetch_add(1, Ordering::Relaxed), self.then) {
            (n, _) if n < self.pieces => Ok(Some(vec![n as u8; MIB].into())),
            (_, Then::End) => Ok(None),
            (_, Then::Fail) => Err(Failure::invalid("the backup is damaged")),
            (_, Then::Stall) => std::future::pending().await,
        }
    }
}

fn save(script: &str, seconds: u64, into: &Arc<Sink>) -> ShellCall {
    ShellCall::SaveSnapshot {
        argv: vec!["sh".into(), "-s".into()],
        stdin: Some(secret(script)),
        deadline: Duration::from_secs(seconds),
        into: into.clone(),
    }
}

fn send(pieces: usize, then: Then) -> ShellCall {
    let from = Arc::new(Source { pieces, then, read: 0.into() });
    ShellCall::SendSnapshot { from, path: "/srv/new/snapshot".into(), mode: 0o600 }
}

#[tokio::test]
#[ignore = "needs root and sshd"]
async fn a_snapshot_arrives_whole_and_leaves_nothing_on_the_machine() {
    let machine = Machine::start().await;
    let bytes: Vec<u8> = (0..5_000_000_u32).map(|n| (n % 251) as u8).collect();
    let bytes = [b"--poolwright--\n", &bytes[..]].concat();
    fs::write(machine.path("data/db"), &bytes).unwrap();
    let sink = Sink::taking(MIB);
    let script =
        "cat /srv/db; ls -d /run/poolwright /var/lib/poolwright >&2 2>/dev/null; id -u >&2";
    let reply = machine.call(save(script, 60, &sink)).await.unwrap();
    assert_eq!((reply.ending, &*text(&reply.stdout)), (Ending::Exited(0), ""));
    assert_eq!(text(&reply.stderr), "0\n");
    assert!(*sink.bytes.lock().unwrap() == bytes);
}

#[tokio::test]
#[ignore = "needs root and sshd"]
async fn a_snapshot_that_fails_gives_its_status_and_the_end_of_its_errors() {
    let machine = Machine::start().await;
    let sink = Sink::taking(MIB);
    let noisy = "echo half; seq 500000 >&2; echo broken >&2; exit 3";
    let reply = machine.call(save(noisy, 60, &sink)).await.unwrap();
    let stderr = text(&reply.stderr);
    assert_eq!((reply.ending, stderr.len()), (Ending::Exited(3), 65536));
    assert!(stderr.ends_with("\n500000\nbroken\n"));

    let reply = machine.call(save("echo half; sleep 30", 1, &sink)).await.unwrap();
    assert_eq!(reply.ending, Ending::Exited(124));
    assert_eq!(text(&reply.stderr), "poolwright: ended at its deadline of 1 s\n");
    let reply = machine.call(save("echo half; kill -9 $$", 60, &sink)).await.unwrap();
    assert_eq!(reply.ending, Ending::Exited(137));

    sink.permits.close();
    let failure = machine.call(save("echo all", 60, &sink)).await.unwrap_err();
    assert_eq!(failure.message, "the disk is full");
}

#[tokio::test]
#[ignore = "needs root and sshd"]
async fn the_machine_waits_for_a_slow_sink() {
    let machine = Machine::start().await;
    let sink = Sink::taking(0);
    let script = "touch /srv/started; head -c 32M /dev/zero; touch /srv/sent";
    let hold = async {
        machine.await_file("data/started").await;
        tokio::time::sleep(Duration::from_secs(5)).await;
        assert!(!machine.path("data/sent").exists());
        sink.permits.add_permits(MIB);
    };
    let (reply, ()) = tokio::join!(machine.call(save(script, 120, &sink)), hold);
    assert_eq!(reply.unwrap().ending, Ending::Exited(0));
    assert_eq!(sink.bytes.lock().unwrap().len(), 32 * MIB);
}

#[tokio::test]
#[ignore = "needs root and sshd"]
async fn a_cut_connection_is_not_the_end_of_a_snapshot() {
    let machine = Machine::start().await;
    let sink = Sink::taking(MIB);
    // The machine has its own processes, and these are the ones that serve its connections.
    let cut = "echo half; sleep 0.5; \
               kill -9 $(grep -las '^sshd[a-z-]*: teste[r]' /proc/[0-9]*/cmdline | cut -d/ -f3)";
    let failure = machine.call(save(cut, 60, &sink)).await.unwrap_err();
    assert!(failure.transient && failure.message.contains("connection was lost"), "{failure}");
    assert_eq!(*sink.bytes.lock().unwrap(), b"half\n");
}

#[tokio::test]
#[ignore = "needs root and sshd"]
async fn a_snapshot_is_sent_whole_or_not_at_all() {
    let machine = Machine::start().await;
    machine.sh("mkdir /srv/new; touch /srv/new/snapshot.poolwright.powercut").await;
    let reply = machine.call(send(3, Then::End)).await.unwrap();
    assert_eq!(reply.ending, Ending::Exited(0), "{}", text(&reply.stderr));
    let path = machine.path("data/new/snapshot");
    let file = path.metadata().unwrap();
    assert_eq!((file.uid(), file.mode() & 0o7777), (0, 0o600));

    let assert_unchanged = async || {
        let settle = "for _ in $(seq 100); do [ $(ls -A /srv/new | wc -l) = 1 ] || sleep 0.1; done";
        assert_eq!(machine.sh(&format!("{settle}; ls -A /srv/new")).await, "snapshot\n");
        assert!(fs::read(&path).unwrap() == [0, 1, 2].map(|n| vec![n; MIB]).concat());
    };
    assert_unchanged().await;
    let failure = machine.call(send(5, Then::Fail)).await.unwrap_err();
    assert_eq!(failure.message, "the backup is damaged");
    assert_unchanged().await;
    let abandoned =
        tokio::time::timeout(Duration::from_secs(2), machine.call(send(1, Then::Stall)));
    assert!(abandoned.await.is_err());
    assert_unchanged().await;
}

#[tokio::test]
#[ignore = "needs root and sshd"]
async fn a_full_disk_fails_a_sending_without_reading_all_of_it() {
    let machine = Machine::start().await;
    machine.sh("mount -t tmpfs -o size=1m tmpfs /srv").await;
    let from = Arc::new(Source { pieces: 200, then: Then::End, read: 0.into() });
    let call = ShellCall::SendSnapshot { from: from.clone(), path: "/srv/db".into(), mode: 0o600 };
    let reply = machine.call(call).await.unwrap();
    assert_eq!(reply.ending, Ending::Exited(1));
    assert!(text(&reply.stderr).contains("No space left"), "{}", text(&reply.stderr));
    assert!(from.read.load(Ordering::Relaxed) < 100);
    assert_eq!(machine.sh("ls -A /srv").await, "");
}

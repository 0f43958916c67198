//! Backups in files and in the database, and what a store takes from one.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use poolwright_model::mark::Owner;
use poolwright_model::snapshot::SnapshotSink;
use poolwright_model::state::Journal;
use poolwright_model::wit::{SNAPSHOT, bootstrap};
use poolwright_state::{Backup, BackupFile, BackupWriter, Written};

use super::*;

const MIB: usize = 1 << 20;

fn data(length: usize) -> Vec<u8> {
    PLANTED.repeat(length / PLANTED.len() + 1).into_bytes()[..length].to_vec()
}

async fn owner(store: &Store) -> Owner {
    store.load(TENANT, NAME).await.unwrap().unwrap().cluster.owner
}

async fn complete(writer: &BackupWriter, store: &Store, snapshot: &[u8]) -> Written {
    for piece in snapshot.chunks(300_000) {
        writer.write(piece).await.unwrap();
    }
    let written = writer.finish(&store.contents(TENANT, NAME).await.unwrap()).await.unwrap();
    writer.keep().await.unwrap();
    written
}

async fn back_up(store: &Store, path: &Path, key: &KeySource, snapshot: &[u8]) -> Written {
    let writer = BackupFile::new(path, key.clone()).unwrap().begin(&owner(store).await).await;
    complete(&writer.unwrap(), store, snapshot).await
}

async fn snapshot(backup: &Backup) -> Vec<u8> {
    let (source, mut bytes) = (backup.snapshot().await.unwrap(), Vec::new());
    while let Some(piece) = source.read().await.unwrap() {
        bytes.extend_from_slice(piece.expose_secret());
    }
    bytes
}

async fn blocks(store: &Store) -> i64 {
    let count = sqlx::query_scalar("SELECT count(*) FROM backup_blocks");
    count.fetch_one(store.database().pool()).await.unwrap()
}

#[tokio::test]
async fn a_file_gives_back_a_snapshot_of_any_size_and_shows_nothing() {
    let place = Place::sqlite().await;
    let (store, key) = (place.open().await, KeySource::Passphrase("correct horse".into()));
    let (_lease, path) = (build(&store).await, place.folder.path().join("backup"));
    let mut earlier: Option<(Arc<Backup>, usize)> = None;
    for length in [1, MIB, 2 * MIB + 1] {
        let written = back_up(&store, &path, &key, &data(length)).await;
        let file = path.metadata().unwrap();
        assert_eq!((file.len(), file.permissions().mode() & 0o777), (written.size, 0o600));
        let text = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
        assert!(!text.contains(PLANTED) && !text.contains("10.0.0.2"));

        let backup = Backup::open(&path, &key).await.unwrap();
        assert_eq!((&backup.taken, backup.snapshot_size), (&written.taken, length as u64));
        assert_eq!(Some(&backup.contents.state), store.load(TENANT, NAME).await.unwrap().as_ref());
        assert!(snapshot(&backup).await == data(length));
        if let Some((replaced, length)) = earlier.replace((backup, length)) {
            assert!(replaced.taken < written.taken && snapshot(&replaced).await == data(length));
        }
    }
    let wrong = Backup::open(&path, &KeySource::Passphrase("wrong".into())).await.err().unwrap();
    assert!(wrong.message.ends_with("backup: the passphrase is wrong"), "{wrong}");
}

#[tokio::test]
async fn every_change_to_a_file_is_noticed() {
    let place = Place::sqlite().await;
    let (store, key) = (place.open().await, place.key("key"));
    let (_lease, path) = (build(&store).await, place.folder.path().join("backup"));
    back_up(&store, &path, &key, &data(2 * MIB)).await;
    let other = std::fs::read(&path).unwrap();
    back_up(&store, &path, &key, &data(2 * MIB)).await;
    let good = std::fs::read(&path).unwrap();
    let refusal = async |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        Backup::open(&path, &key).await.err().expect("it was accepted").message
    };

    let (header, piece, end) = (25 + 4 + 90 + 64, 5 + MIB + 16, good.len() - (5 + 24 + 16));
    let [first, second, rest] = [header, header + piece, header + 2 * piece];
    assert_eq!([first, second, rest, end].map(|at| good[at]), *b"ssce");
    for at in (0..first + 8).chain([second - 1, second, rest + 9]).chain(end..good.len()) {
        let mut flipped = good.clone();
        flipped[at] ^= 1;
        assert!(refusal(&flipped).await.contains("damaged"), "byte {at}");
    }
    for length in [30, first, first + 9, second, rest, end, good.len() - 1] {
        assert!(refusal(&good[..length]).await.contains("cut short"), "{length} bytes");
    }
    let (start, one, two, tail) =
        (&good[..first], &good[first..second], &good[second..rest], &good[rest..]);
    for parts in [
        &[start, two, one, tail][..],
        &[start, one, tail],
        &[start, one, one, two, tail],
        &[start, one, &other[second..rest], tail],
    ] {
        assert!(refusal(&parts.concat()).await.contains("is not as it was written"));
    }
    assert!(refusal(&[&good[..], b"\n"].concat()).await.contains("other data follows its end"));
    assert!(refusal(b"poolwright full backup 2\n").await.contains("newer release"));
}

#[tokio::test]
async fn a_backup_that_does_not_finish_leaves_the_earlier_one_and_no_growing_litter() {
    let place = Place::sqlite().await;
    let (store, key, folder) = (place.open().await, place.key("key"), tempfile::tempdir().unwrap());
    let (_lease, path) = (build(&store).await, folder.path().join("backup"));
    let (owner, files) = (owner(&store).await, || folder.path().read_dir().unwrap().count());
    let contents = store.contents(TENANT, NAME).await.unwrap();
    back_up(&store, &path, &key, b"earlier").await;
    let begin = async |name: &str| {
        let file = BackupFile::new(&folder.path().join(name), key.clone()).unwrap();
        file.begin(&owner).await.unwrap()
    };

    for name in ["monday", "tuesday", "backup"] {
        // As after a kill, nothing tidies up.
        std::mem::forget(begin(name).await);
        assert_eq!(files(), 2);
    }
    let empty = begin("backup").await;
    assert_eq!(
        empty.finish(&contents).await.unwrap_err().message,
        "the datastore's snapshot is empty"
    );
    empty.discard().await;
    assert_eq!(files(), 1);

    let spoiled = begin("backup").await;
    spoiled.write(&data(MIB)).await.unwrap();
    let mut paths = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let draft =
        std::fs::File::options().write(true).open(paths.find(|draft| *draft != path).unwrap());
    std::os::unix::fs::FileExt::write_all_at(&draft.unwrap(), b"a bad sector", 4096).unwrap();
    let failure = spoiled.finish(&contents).await.unwrap_err();
    assert!(failure.message.starts_with("reading the new backup back: the backup is damaged"));
    assert_eq!(snapshot(&Backup::open(&path, &key).await.unwrap()).await, b"earlier");

    let overtaken = begin("notes").await;
    overtaken.write(b"data").await.unwrap();
    overtaken.finish(&contents).await.unwrap();
    std::fs::write(folder.path().join("notes"), "mine").unwrap();
    assert!(overtaken.keep().await.unwrap_err().message.ends_with("exists, and is not a backup"));
    assert_eq!(files(), 2);
}

#[tokio::test]
async fn keys_that_were_read_from_the_cluster_go_back_with_the_snapshot() {
    let place = Place::sqlite().await;
    let store = place.open().await;
    let (lease, mut record) = (store.lock(TENANT, NAME, "run").await.unwrap(), cluster());
    record.blueprint.secrets.extend(["keys", "kubeconfig"].map(|name| bootstrap::Secret {
        name: name.into(),
        source: bootstrap::SecretSource::Captured,
        lifetime: bootstrap::Lifetime::Cluster,
        roles: Vec::new(),
    }));
    lease.save_cluster(&record).await.unwrap();
    let keys = ["keys", "kubeconfig", "supplied/password"].map(SecretKey::cluster);
    let set = async |value: &str| {
        let secrets = keys.clone().map(|key| (key, value.as_bytes().to_vec().into()));
        lease.save_secrets(&secrets).await.unwrap();
    };
    set("then").await;
    let backup = store.contents(TENANT, NAME).await.unwrap();
    assert!(store.completed_by(&backup).await.unwrap().is_none());
    set("now").await;
    lease.replace(&store.completed_by(&backup).await.unwrap().unwrap().contents).await.unwrap();
    for (key, value) in keys.iter().zip(["then", "now", "now"]) {
        assert_eq!(read(&store, key).await, Ok(Some(value.into())));
    }
}

pub async fn the_database_keeps_one_backup(place: Place) {
    let store = place.open().await;
    let (lease, old_row) = (build(&store).await, SecretKey::cluster(SNAPSHOT));
    let owner = owner(&store).await;
    assert!(store.kept_backup(&owner).await.unwrap().is_none());
    lease.save_secrets(&[(old_row.clone(), planted())]).await.unwrap();
    for length in [3 * MIB, MIB + 1] {
        complete(&store.begin_backup(&owner).await.unwrap(), &store, &data(length)).await;
    }
    // The header, two pieces of the snapshot, the state and the end.
    assert_eq!((blocks(&store).await, read(&store, &old_row).await), (5, Ok(None)));

    for _ in 0..2 {
        store.begin_backup(&owner).await.unwrap().write(&data(MIB)).await.unwrap();
        assert_eq!(blocks(&store).await, 7);
    }
    store.begin_backup(&owner).await.unwrap().discard().await;
    assert_eq!(blocks(&store).await, 5);

    lease.replace(&store.contents(TENANT, NAME).await.unwrap()).await.unwrap();
    store.rotate_key(&place.key("new")).await.unwrap();
    let rotated = Store::open(&place.location, place.key("new")).await.unwrap();
    let backup = rotated.kept_backup(&owner).await.unwrap().unwrap();
    assert!(snapshot(&backup).await == data(MIB + 1));
    let stranger = Owner { tenant: "another".into(), ..owner.clone() };
    assert!(store.kept_backup(&stranger).await.unwrap().is_none());

    lease.forget_cluster().await.unwrap();
    assert_eq!(blocks(&store).await, 0);
    assert!(store.kept_backup(&owner).await.unwrap().is_none());
}

pub async fn a_store_takes_what_it_lacks(place: Place) {
    let source = Store::open(&Location::Memory, place.key("old")).await.unwrap();
    build(&source).await.save_machine(&machine("n")).await.unwrap();
    let backup = source.contents(TENANT, NAME).await.unwrap();
    let store = place.open().await;
    let take_in = async || {
        let completed = store.completed_by(&backup).await.unwrap()?;
        store
            .lock(TENANT, NAME, "restore")
            .await
            .unwrap()
            .replace(&completed.contents)
            .await
            .unwrap();
        Some((completed.has_backups_records, completed.lost_key.is_some()))
    };
    assert_eq!(take_in().await, Some((true, false)));
    assert_eq!(store.load(TENANT, NAME).await, source.load(TENANT, NAME).await);
    assert_eq!(take_in().await, None);
    for older_or_damaged in ["UPDATE clusters SET serial = 1", "UPDATE machines SET record = '{}'"]
    {
        sql(&store, older_or_damaged).await;
        assert_eq!(take_in().await, Some((true, false)));
        assert_eq!(store.load(TENANT, NAME).await, source.load(TENANT, NAME).await);
    }

    // `m` is replaced, and a secret is added and another lost.
    let (lease, later) =
        (store.lock(TENANT, NAME, "run").await.unwrap(), SecretKey::cluster("later"));
    lease.forget_machine("m").await.unwrap();
    lease.save_machine(&machine("m")).await.unwrap();
    lease.save_secrets(&[(later.clone(), planted())]).await.unwrap();
    drop(lease);
    sql(&store, "DELETE FROM secrets WHERE name = 'token'").await;
    let newer = store.load(TENANT, NAME).await;
    let held = async || {
        assert_eq!(store.load(TENANT, NAME).await, newer);
        let has = async |key| read(&store, &key).await.unwrap().is_some();
        [has(token(None)).await, has(token(Some("m"))).await, has(later.clone()).await]
    };
    assert_eq!(take_in().await, Some((false, false)));
    assert_eq!(held().await, [true, false, true]);
    std::fs::remove_file(place.folder.path().join("key")).unwrap();
    assert_eq!(take_in().await, Some((false, true)));
    assert_eq!(held().await, [true, false, false]);

    store.lock(TENANT, NAME, "run").await.unwrap().save_cluster(&cluster()).await.unwrap();
    assert!(store.completed_by(&backup).await.err().unwrap().message.contains("another cluster"));
}

//! One suite, on SQLite and on the PostgreSQL that `POOLWRIGHT_POSTGRES` names.
#![allow(clippy::unwrap_used)]

mod backup;

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use poolwright_document::{Context, Document};
use poolwright_model::Secret;
use poolwright_model::state::{ClusterRecord, Journal, MachineRecord, SecretKey};
use poolwright_state::{KeySource, Lease, Location, Store};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{from_value, json};
use sqlx::{AssertSqlSafe, Connection, raw_sql};
use tempfile::TempDir;
use uuid::Uuid;

const TENANT: &str = "team";
const NAME: &str = "demo";
const PLANTED: &str = "planted-secret-value";

struct Place {
    folder: TempDir,
    location: Location,
}

impl Place {
    async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { location: Location::Folder(folder.path().join("a state?#%20")), folder }
    }

    async fn postgres() -> Self {
        let server = std::env::var("POOLWRIGHT_POSTGRES").expect("POOLWRIGHT_POSTGRES");
        sqlx::any::install_default_drivers();
        let mut connection = sqlx::AnyConnection::connect(&server).await.unwrap();
        let name = format!("test_{}", Uuid::new_v4().simple());
        raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}")))
            .execute(&mut connection)
            .await
            .unwrap();
        let mut url = url::Url::parse(&server).unwrap();
        url.set_path(&name);
        Self { location: Location::Postgres(url.to_string().into()), ..Self::sqlite().await }
    }

    fn key(&self, name: &str) -> KeySource {
        KeySource::File(self.folder.path().join(name))
    }

    async fn open(&self) -> Store {
        Store::open(&self.location, self.key("key")).await.unwrap()
    }
}

fn cluster() -> ClusterRecord {
    let text = "{ name: demo, flavour: { use: k3s, version: v1 }, networks: { a: { cidr: 10.0.0.0/24 } },
        pools: { c: { role: control-plane, size: 1, addresses: 10.0.0.2, image: { template: t } } } }";
    let context = Context { base: Path::new("/"), trusted: true, grants: &Default::default() };
    let spec = poolwright_document::cluster(&Document::parse("", text).unwrap(), &context).cluster;
    from_value(json!({
        "owner": { "tenant": TENANT, "cluster": NAME, "cluster_id": Uuid::new_v4() },
        "site": "", "spec": spec.unwrap(), "document": {}, "regions": [], "flavour": "k3s",
        "blueprint": {
            "access": "Ssh", "datastore": "Single", "roles": [], "secrets": [], "ports": [],
            "versions": [], "fixed": [], "units": [], "outputs": [], "warnings": [], "extra": "{}",
        },
        "endpoint": { "kind": "Direct", "host": "10.0.0.2", "port": 6443 },
        "founding": "not-started", "versions": {}, "snapshot_for": {}, "units": {}, "addons": {},
        "secret_revisions": {}, "secrets": [], "destroying": false,
    }))
    .unwrap()
}

fn machine(name: &str) -> MachineRecord {
    let machine = json!({
        "name": name, "pool": "c", "ordinal": 1, "role": "worker", "instance": Uuid::new_v4(),
        "host": "h", "hardware": cluster().spec.pools["c"].hardware, "nics": [], "labels": {},
        "taints": [], "settings": {}, "reason": "", "surge": false, "protect": false,
    });
    MachineRecord::new(from_value(machine).unwrap())
}

fn token(machine: Option<&str>) -> SecretKey {
    SecretKey { machine: machine.map(str::to_owned), name: "token".to_owned() }
}

fn planted() -> Secret {
    PLANTED.as_bytes().to_vec().into()
}

async fn read(store: &Store, key: &SecretKey) -> Result<Option<String>, String> {
    let secret = store.secret(TENANT, NAME, key).await.map_err(|failure| failure.message)?;
    Ok(secret.map(|secret| String::from_utf8_lossy(secret.expose_secret()).into_owned()))
}

/// A cluster with the machine `m` and a secret for each, at serial 2.
async fn build(store: &Store) -> Arc<Lease> {
    let lease = store.lock(TENANT, NAME, "run").await.unwrap();
    lease.save_cluster(&cluster()).await.unwrap();
    lease.save_machine(&machine("m")).await.unwrap();
    lease.save_secrets(&[(token(None), planted()), (token(Some("m")), planted())]).await.unwrap();
    lease
}

async fn outcomes(store: &Store) -> Vec<Option<String>> {
    store.history(TENANT, NAME).await.unwrap().into_iter().map(|run| run.outcome).collect()
}

async fn sql(store: &Store, sql: &'static str) {
    raw_sql(sql).execute(store.database().pool()).await.unwrap();
}

macro_rules! on_both {
    ($(async fn $name:ident($place:ident) $body:block)*) => {
        $(async fn $name($place: Place) $body)*

        mod sqlite {
            $(#[tokio::test] async fn $name() { super::$name(super::Place::sqlite().await).await })*
        }

        mod postgres {
            $(
                #[tokio::test]
                #[ignore = "needs PostgreSQL"]
                async fn $name() { super::$name(super::Place::postgres().await).await }
            )*
        }
    };
}

on_both! {
    async fn records_and_secrets_last_until_they_are_forgotten(place) {
        assert!(Store::open_existing(&place.location, place.key("key")).await.unwrap().is_none());
        assert_eq!(place.folder.path().read_dir().unwrap().count(), 0);
        let lease = build(&place.open().await).await;
        let store = Store::open_existing(&place.location, place.key("key")).await.unwrap().unwrap();
        let other = machine("other");
        lease.save_machine(&other).await.unwrap();
        lease.forget_machine("m").await.unwrap();

        let state = store.load(TENANT, NAME).await.unwrap().unwrap();
        assert_eq!((state.serial, Vec::from_iter(state.machines.into_values())), (4, vec![other]));
        assert_eq!(read(&store, &token(None)).await, Ok(Some(PLANTED.into())));
        assert_eq!(read(&store, &token(Some("m"))).await, Ok(None));
        assert_eq!(store.clusters(TENANT).await.unwrap(), [NAME]);
        assert_eq!(store.load("another", NAME).await.unwrap(), None);

        lease.forget_cluster().await.unwrap();
        lease.release("succeeded").await.unwrap();
        assert_eq!(store.load(TENANT, NAME).await.unwrap(), None);
        assert_eq!(read(&store, &token(None)).await, Ok(None));
        assert_eq!(outcomes(&store).await, [Some("succeeded".into())]);
    }

    async fn of_many_engines_one_gets_the_lock_and_is_named_to_the_others(place) {
        let place = Arc::new(place);
        let racers = [(); 6].map(|()| {
            let place = place.clone();
            tokio::spawn(async move { place.open().await.lock(TENANT, NAME, "destroy").await })
        });
        let mut results = Vec::new();
        for racer in racers {
            results.push(racer.await.unwrap());
        }
        assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
        for failure in results.iter().filter_map(|result| result.as_ref().err()) {
            let holder = format!("(process {}) for `destroy` since", std::process::id());
            assert!(failure.transient && failure.message.contains(&holder), "{failure}");
        }
        drop(results);
        let store = place.open().await;
        let _next = store.lock(TENANT, NAME, "run").await.unwrap();
        assert_eq!(outcomes(&store).await, [Some("interrupted".into()), None]);
    }

    async fn a_holder_whose_lease_was_taken_over_can_write_nothing(place) {
        let store = place.open().await.with_lease(Duration::from_secs(3600));
        let sleeper = build(&store).await;
        sql(&store, "UPDATE runs SET expires = 1").await;
        let successor = store.lock(TENANT, NAME, "run").await.unwrap();
        for attempt in [
            sleeper.check_lock().await,
            sleeper.save_machine(&machine("late")).await,
            sleeper.save_secrets(&[(token(Some("late")), planted())]).await,
            sleeper.forget_cluster().await,
        ] {
            assert_eq!(attempt.unwrap_err().message, "this run has lost the lock on the cluster `demo`");
        }
        sleeper.release("succeeded").await.unwrap();
        successor.check_lock().await.unwrap();
        assert_eq!(store.load(TENANT, NAME).await.unwrap().unwrap().serial, 2);
        assert_eq!(outcomes(&store).await, [Some("interrupted".into()), None]);
    }

    async fn a_lease_that_lapses_while_its_row_is_waited_for_is_taken_over(place) {
        let store = place.open().await.with_lease(Duration::from_secs(3600));
        let _sleeper = build(&store).await;
        let database = store.database();
        let mut paused = database.write().await.unwrap();
        raw_sql("UPDATE runs SET expires = expires").execute(&mut *paused).await.unwrap();
        let lapse = async {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let now = database.now(&mut paused).await.unwrap();
            let expire = sqlx::query("UPDATE runs SET expires = $1").bind(now - 1);
            expire.execute(&mut *paused).await.unwrap();
            paused.commit().await.unwrap();
        };
        let (successor, ()) = tokio::join!(store.lock(TENANT, NAME, "run"), lapse);
        successor.unwrap();
        assert_eq!(outcomes(&store).await, [Some("interrupted".into()), None]);
    }

    async fn a_lost_key_is_never_replaced_and_only_secrets_need_it(place) {
        let store = place.open().await;
        drop(build(&store).await);
        let path = place.folder.path().join("key");
        std::fs::remove_file(&path).unwrap();
        for name in [NAME, "second"] {
            let lease = store.lock(TENANT, name, "run").await.unwrap();
            let failure = lease.save_secrets(&[(token(None), planted())]).await.unwrap_err();
            assert!(failure.message.contains("is missing"), "{failure}");
        }
        assert!(!path.exists());
        place.key("key").create_if_missing().unwrap();
        assert!(read(&store, &token(None)).await.unwrap_err().ends_with("is not the key that encrypted it"));
        store.lock(TENANT, NAME, "destroy").await.unwrap().forget_cluster().await.unwrap();
        let lease = store.lock(TENANT, NAME, "run").await.unwrap();
        lease.save_secrets(&[(token(None), planted())]).await.unwrap();
    }

    async fn after_a_rotation_only_the_new_key_opens_secrets(place) {
        let store = place.open().await;
        drop(build(&store).await);
        let new = KeySource::Passphrase("correct horse".into());
        assert_eq!(store.rotate_key(&new).await, Ok(1));
        assert!(read(&store, &token(None)).await.unwrap_err().contains("with a passphrase"));
        let store = Store::open(&place.location, new).await.unwrap();
        assert_eq!(read(&store, &token(None)).await, Ok(Some(PLANTED.into())));
    }

    async fn a_backup_restores_under_another_key_but_never_over_newer_or_foreign_state(place) {
        let passphrase = SecretString::from("correct horse");
        let source = Store::open(&Location::Memory, place.key("old")).await.unwrap();
        drop(build(&source).await);
        let backup = source.export(TENANT, NAME, &passphrase).await.unwrap();
        assert!(!String::from_utf8_lossy(&backup).contains(NAME));

        let store = place.open().await;
        let wrong = store.import(&backup, &"wrong".into()).await.unwrap_err();
        assert!(wrong.message.contains("the passphrase is wrong"));
        assert_eq!(store.import(&backup, &passphrase).await.unwrap(), NAME);
        assert_eq!(store.load(TENANT, NAME).await, source.load(TENANT, NAME).await);
        assert_eq!(read(&store, &token(Some("m"))).await, Ok(Some(PLANTED.into())));

        store.lock(TENANT, NAME, "run").await.unwrap().forget_machine("m").await.unwrap();
        let refusal = store.import(&backup, &passphrase).await.unwrap_err();
        assert!(refusal.message.ends_with("newer than the backup (serial 3, against 2)"));
        store.lock(TENANT, NAME, "run").await.unwrap().save_cluster(&cluster()).await.unwrap();
        let refusal = store.import(&backup, &passphrase).await.unwrap_err();
        assert!(refusal.message.contains("another cluster"));
    }

    async fn the_database_keeps_one_backup_for_as_long_as_the_cluster_lasts(place) {
        backup::the_database_keeps_one_backup(place).await;
    }

    async fn a_store_takes_from_a_backup_only_what_it_lacks(place) {
        backup::a_store_takes_what_it_lacks(place).await;
    }

    async fn an_unknown_format_is_refused(place) {
        sql(&place.open().await, "UPDATE formats SET version = 2").await;
        let refusal = Store::open(&place.location, place.key("key")).await.unwrap_err();
        assert_eq!(refusal.message, "the state has format 2, and this engine knows only format 1");
    }
}

#[tokio::test]
async fn the_files_are_private_and_hold_no_secret() {
    let place = Place::sqlite().await;
    let _lease = build(&place.open().await).await;
    let Location::Folder(folder) = &place.location else { unreachable!() };
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(folder), 0o700);
    let files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.iter().all(|file| mode(file) == 0o600));
    let bytes: Vec<u8> = files.iter().flat_map(|file| std::fs::read(file).unwrap()).collect();
    let text = String::from_utf8_lossy(&bytes);
    assert!(text.contains("10.0.0.2") && !text.contains(PLANTED));
}

#[tokio::test]
async fn a_full_disk_fails_a_write_whole_and_later_ones_work() {
    let place = Place::sqlite().await;
    let store = place.open().await;
    let lease = build(&store).await;
    let before = store.load(TENANT, NAME).await;
    sql(&store, "PRAGMA max_page_count = 1").await;
    let large = ClusterRecord { site: "x".repeat(1 << 20), ..cluster() };
    let failure = lease.save_cluster(&large).await.unwrap_err();
    assert_eq!(failure.message, "writing the state: the disk is full");
    assert_eq!(store.load(TENANT, NAME).await, before);
    sql(&store, "PRAGMA max_page_count = 100000").await;
    lease.save_cluster(&large).await.unwrap();
}

/// The test starts itself again, to be the holder.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_lock_of_a_killed_process_clears_at_once() {
    const HOLD: &str = "POOLWRIGHT_TEST_HOLD";
    let open = async |folder: &Path| {
        let key = KeySource::File(folder.join("key"));
        Store::open(&Location::Folder(folder.to_owned()), key).await.unwrap()
    };
    if let Some(folder) = std::env::var_os(HOLD) {
        let _lease = build(&open(Path::new(&folder)).await).await;
        eprintln!("held");
        return tokio::time::sleep(Duration::from_secs(60)).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut holder = Command::new(std::env::current_exe().unwrap())
        .args(["the_lock_of_a_killed_process", "--nocapture"])
        .env(HOLD, folder.path())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let said = BufReader::new(holder.stderr.take().unwrap()).lines().next();
    let store = open(folder.path()).await;
    let refused = store.lock(TENANT, NAME, "run").await;
    holder.kill().unwrap();
    holder.wait().unwrap();
    assert_eq!(said.unwrap().unwrap(), "held");
    assert!(refused.unwrap_err().message.contains(&format!("(process {})", holder.id())));
    store.lock(TENANT, NAME, "run").await.unwrap();
    assert_eq!(store.load(TENANT, NAME).await.unwrap().unwrap().serial, 2);
}

#[tokio::test]
async fn after_a_run_the_one_file_holds_the_state_and_an_older_copy_can_be_put_back() {
    let place = Place::sqlite().await;
    let Location::Folder(folder) = &place.location else { unreachable!() };
    // It stays open, as in a server, or in a process that exits without closing it.
    let store = place.open().await;
    let log = || std::fs::read(folder.join("state.db-wal")).unwrap_or_default();
    assert_eq!(log().len(), 0);
    build(&store).await.release("succeeded").await.unwrap();
    let older = std::fs::read(folder.join("state.db")).unwrap();
    let lease = store.lock(TENANT, NAME, "run").await.unwrap();
    lease.forget_machine("m").await.unwrap();
    lease.release("failed").await.unwrap();

    let copy = Place::sqlite().await;
    let Location::Folder(copied) = &copy.location else { unreachable!() };
    std::fs::create_dir(copied).unwrap();
    std::fs::write(copied.join("state.db"), older).unwrap();
    std::fs::write(copied.join("state.db-wal"), log()).unwrap();
    let state = copy.open().await.load(TENANT, NAME).await.unwrap().unwrap();
    assert_eq!((state.serial, state.machines.len()), (2, 1));
}

#[tokio::test]
async fn a_state_that_cannot_be_opened_is_refused_with_the_cause() {
    let place = Place::sqlite().await;
    let Location::Folder(folder) = &place.location else { unreachable!() };
    build(&place.open().await).await.release("succeeded").await.unwrap();
    let good = std::fs::read(folder.join("state.db")).unwrap();

    let damaged = "state.db is damaged, or is no SQLite database";
    for (bytes, read_only, cause) in [
        ("version https://git-lfs.github.com/spec/v1\n".as_bytes(), false, damaged),
        (&good[..good.len() / 2], false, damaged),
        (&good[..], true, "state.db or its folder cannot be written to"),
    ] {
        let copy = tempfile::tempdir().unwrap();
        let (folder, file) = (copy.path(), copy.path().join("state.db"));
        std::fs::write(&file, bytes).unwrap();
        if read_only {
            // No permission stops root, but a folder in the place of SQLite's log does.
            if rustix::process::geteuid().is_root() {
                std::fs::create_dir(folder.join("state.db-wal")).unwrap();
            }
            std::fs::set_permissions(folder, PermissionsExt::from_mode(0o500)).unwrap();
        }
        let location = Location::Folder(folder.to_owned());
        let reading = Store::open_existing(&location, place.key("key")).await.unwrap_err();
        let writing = Store::open(&location, place.key("key")).await.unwrap_err();
        std::fs::set_permissions(folder, PermissionsExt::from_mode(0o700)).unwrap();
        let expected = format!("opening the state in {}: {cause}", folder.display());
        assert_eq!([reading.message, writing.message], [expected.as_str(); 2]);
        assert_eq!(std::fs::read(file).unwrap(), bytes);
    }
}

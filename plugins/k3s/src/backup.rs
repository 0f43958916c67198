//! Saving the datastore, and starting the servers afresh around it.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::outside::support;
use poolwright_sdk::linux::script::{APT, AWAIT, FETCH, FILES, Script};
use poolwright_sdk::linux::{script, vip, withdraw};

use crate::certificates::KUBE_VIP_PROCESS;
use crate::install::{SERVICE, START_SECONDS};
use crate::membership::TOKENS;
use crate::settings::Store;
use crate::{Node, SERVER_TOKEN};

const DATABASE: &str = include_str!("sh/database.sh");

const SNAPSHOT_ETCD: Script = script!("snapshot-etcd");
const SNAPSHOT_SQLITE: Script = script!("snapshot-sqlite", AWAIT, SERVICE);
const SNAPSHOT_SUPPORT: Script = script!("snapshot-support", FETCH, APT, DATABASE);
const RESET: Script = script!("reset", AWAIT, FILES, withdraw::FIREWALL, KUBE_VIP_PROCESS);
const RESTORE_ETCD: Script = script!("restore-etcd", FILES, TOKENS);
const RESTORE_SQLITE: Script = script!("restore-sqlite");
const RESTORE_SUPPORT: Script = script!("restore-support", FETCH, APT, DATABASE);
const RECONNECT: Script = script!("reconnect", AWAIT, FILES, SERVICE);

/// Where a restore puts the snapshot, until it is loaded.
const UPLOAD: &str = "/var/lib/poolwright/k3s-snapshot";
/// For some gigabytes over a slow link.
const DATA_SECONDS: u32 = 3600;

impl Node<'_> {
    pub(crate) fn backup_units(&self) -> Vec<Unit> {
        let reconnect = unit::once("reconnect", Moment::Reconnect);
        if !self.is_server() {
            let restart = RECONNECT.run("Restart k3s", argv![]).deadline(START_SECONDS);
            return vec![reconnect.step(restart)];
        }
        let node = KubernetesObject {
            api_version: "v1".into(),
            kind: "Node".into(),
            namespace: None,
            name: self.machine.name.clone(),
        };
        let arguments = argv![UPLOAD, vip::address(self.cluster).unwrap_or_default()];
        let mut units = vec![
            unit::once("reset", Moment::Reset).step(RESET.run("Clear k3s's data", arguments)),
            reconnect
                .step(step::delete("Delete the earlier Node", node).on_control_plane())
                .step(self.delete_password()),
        ];
        units.extend(self.snapshot_and_restore().into_iter().flatten());
        units
    }

    /// None for an external datastore, which is not ours to read.
    fn snapshot_and_restore(&self) -> Option<[Unit; 2]> {
        let mut snapshot = unit::once("snapshot", Moment::Snapshot);
        let mut restore = unit::once("restore", Moment::Restore);
        let (save, load) = match self.settings.datastore {
            Store::Etcd => {
                let own = self.settings.server_config.get("etcd-snapshot-dir");
                let folder = own.and_then(|folder| folder.as_str());
                let folder = folder.unwrap_or("/var/lib/rancher/k3s/server/db/snapshots");
                let tokens = self.tokens(secret(SERVER_TOKEN).into());
                (
                    SNAPSHOT_ETCD.run("Take an etcd snapshot", argv![folder]),
                    RESTORE_ETCD.run("Restore etcd", argv![UPLOAD]).stdin(tokens),
                )
            }
            Store::Sqlite => (
                SNAPSHOT_SQLITE.run("Copy the database", argv![]),
                RESTORE_SQLITE.run("Unpack the database", argv![UPLOAD]),
            ),
            Store::Support => {
                // The database's client is installed on first use.
                snapshot = snapshot.step(self.set_sources());
                restore = restore.needs(support::BARRIER);
                let (login, name) = (support::client_options(self.support?), support::DATABASE);
                (
                    SNAPSHOT_SUPPORT.run("Dump the database", argv![name]).stdin(login.clone()),
                    RESTORE_SUPPORT.run("Load the database", argv![UPLOAD, name]).stdin(login),
                )
            }
            Store::External => return None,
        };
        let upload = step::upload(Artefact::Snapshot, UPLOAD, 0o600).titled("Upload the snapshot");
        Some([
            snapshot.step(save.capture(SNAPSHOT).deadline(DATA_SECONDS)),
            restore.steps([upload, load].map(|step| step.deadline(DATA_SECONDS))),
        ])
    }
}

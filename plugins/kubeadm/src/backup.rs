//! Saving etcd and the cluster's keys, and starting afresh from them.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::script::{AWAIT, FILES, Script};
use poolwright_sdk::linux::withdraw::FIREWALL;
use poolwright_sdk::linux::{script, vip};

use crate::membership::KUBEADM_SECONDS;
use crate::scripts::{COMPONENTS, ETCD, KUBELET, LOCAL_API, PROGRESS, RESET_NODE, SCRATCH};
use crate::{CLUSTER_KEYS, Node};

const SAVE: Script = script!("snapshot", SCRATCH, ETCD);
const READ_KEYS: Script = script!("read-keys", COMPONENTS);
const WRITE_KEYS: Script = script!("write-keys", FILES);
const RESET: Script = script!("reset", AWAIT, FILES, FIREWALL, PROGRESS, RESET_NODE, COMPONENTS);
const PULL_IMAGES: Script = script!("pull-images", PROGRESS, SCRATCH);
const RESTORE: Script = script!("restore", PROGRESS, COMPONENTS);
const FORGET_NODE: Script = script!("forget-node", SCRATCH, LOCAL_API);
const RECONNECT: Script = script!("reconnect", AWAIT, KUBELET);

const UPLOADED: &str = "/var/lib/poolwright-restore.db";
/// For etcd's 8 GiB over a slow link.
const TRANSFER_SECONDS: u32 = 3600;

impl Node<'_> {
    pub(crate) fn snapshot(&self) -> Unit {
        let keys = READ_KEYS.run("Read the cluster's keys", argv![&self.machine.name]);
        let arguments = argv![self.etcd_host(), TRANSFER_SECONDS.to_string()];
        let save = SAVE.run("Take an etcd snapshot", arguments);
        unit::once("snapshot", Moment::Snapshot)
            .step(keys.capture(CLUSTER_KEYS))
            .step(save.capture(SNAPSHOT).deadline(TRANSFER_SECONDS))
    }

    pub(crate) fn reset(&self) -> Unit {
        let vip = vip::address(self.cluster).unwrap_or_default();
        let reset = RESET.run("Reset the control plane", argv![&self.machine.name, UPLOADED, vip]);
        unit::once("reset", Moment::Reset).step(reset.deadline(600))
    }

    pub(crate) fn restore(&self) -> Unit {
        let pull = PULL_IMAGES.run("Pull the images", argv![]).stdin(self.init_configuration());
        let upload = step::upload(Artefact::Snapshot, UPLOADED, 0o600);
        let arguments = argv![
            &self.machine.name,
            UPLOADED,
            machine_address(self.machine),
            &self.cluster.version,
            self.settings.image_repository.as_deref().unwrap_or_default(),
        ];
        unit::once("restore", Moment::Restore)
            .step(pull.deadline(KUBEADM_SECONDS))
            .step(write_keys())
            .step(upload.titled("Upload the snapshot").deadline(TRANSFER_SECONDS))
            .step(RESTORE.run("Restore etcd", arguments).deadline(KUBEADM_SECONDS))
    }

    pub(crate) fn reconnect(&self) -> Unit {
        let (unit, name) = (unit::once("reconnect", Moment::Reconnect), &self.machine.name);
        if self.is_control_plane() {
            let forget = FORGET_NODE.run("Delete its Node from the backup", argv![name]);
            // Joining brings the authorities, but no encryption configuration.
            unit.step(forget.on_control_plane().attempts(3)).step(write_keys())
        } else {
            let restart = RECONNECT.run("Restart the kubelet", argv![name]);
            unit.steps(self.mend_kubelet_login()).step(restart)
        }
    }
}

fn write_keys() -> Step {
    WRITE_KEYS.run("Write the cluster's keys", argv![]).stdin(secret(CLUSTER_KEYS))
}

//! An NFS server, and a storage class that makes a folder on it for each volume.

use crate::flavour::*;
use schemars::JsonSchema;
use serde::Deserialize;

use super::NFS;
use crate::linux::check::{Problems, pool_setting, pool_settings, pools_of};
use crate::linux::script;
use crate::linux::script::{FILES, Script};
use crate::linux::system::System;

const EXPORT: Script = script!("nfs", FILES);
const NAMESPACE: &str = "poolwright-nfs";

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Settings {
    /// The folder to export.
    path: String,
    /// Whether each machine gets a storage class of its own name.
    storage_class: bool,
    provisioner_image: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            path: "/srv/nfs".into(),
            storage_class: true,
            provisioner_image: "registry.k8s.io/sig-storage/nfs-subdir-external-provisioner:v4.0.2"
                .into(),
        }
    }
}

pub(super) fn check(cluster: &Cluster, problems: &mut Problems) {
    for pool in pools_of(cluster, NFS) {
        let Some(settings) = problems.pool_settings::<Settings>(pool) else { continue };
        let path = pool_setting(&pool.name, "path");
        problems.word(&path, &settings.path);
        let named = |part: &str| !matches!(part, "" | "." | "..");
        if !settings.path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(named)) {
            let message = format!("{:?} is not a plain absolute path", settings.path);
            problems.add(path, message, "use a folder such as /srv/nfs");
        }
    }
}

pub(super) fn declare(cluster: &Cluster, peers: &[Peer], blueprint: &mut Blueprint) -> Answer<()> {
    if pools_of(cluster, NFS).next().is_some() {
        blueprint.ports.push(declare::tcp("nfs", 2049, Audience::Cluster, &[NFS]));
    }
    for pool in pools_of(cluster, NFS) {
        let settings: Settings = pool_settings(&pool.name, &pool.settings)?;
        for server in peers.iter().filter(|peer| peer.pool == pool.name && settings.storage_class) {
            let documents =
                Tree::yaml_documents(access().into_iter().chain(class(server, &settings)));
            let name = format!("storage-class-{}", server.name);
            let unit = unit::converge(name, Moment::AfterInitialise, Impact::Live);
            blueprint.units.push(unit.step(step::apply("Apply the NFS storage class", documents)));
        }
    }
    Ok(())
}

pub(super) fn units(system: &System, machine: &Machine) -> Answer<Vec<Unit>> {
    let Settings { path, .. } = pool_settings(&machine.pool, &machine.settings)?;
    // The provisioner makes and owns folders as root.
    let line = |network| format!("{path} {network}(rw,sync,no_subtree_check,no_root_squash)\n");
    let exports: String = system.cluster.networks.iter().map(line).collect();
    let export = EXPORT.run("Export the folder", argv![path]).stdin(exports);
    Ok(vec![
        system.package_unit("Install the NFS server", "exportfs:nfs-kernel-server"),
        // After the user's own commands, which may mount a disk there.
        unit::converge("nfs", Moment::AfterJoin, Impact::Live).step(export),
    ])
}

fn access() -> [Tree; 4] {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let rule = |group: &str, resource: &str, more: &[&str]| {
        let verbs = [&["get", "list", "watch"], more].concat();
        tree!({ "apiGroups": [group], "resources": [resource], "verbs": verbs })
    };
    [
        tree!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": NAMESPACE } }),
        tree!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": { "name": "provisioner", "namespace": NAMESPACE },
        }),
        tree!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "ClusterRole",
            "metadata": { "name": NAMESPACE },
            "rules": [
                rule("", "nodes", &[]),
                rule("", "persistentvolumes", &["create", "delete"]),
                rule("", "persistentvolumeclaims", &["update"]),
                rule("", "events", &["create", "update", "patch"]),
                rule("storage.k8s.io", "storageclasses", &[]),
            ],
        }),
        tree!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "ClusterRoleBinding",
            "metadata": { "name": NAMESPACE },
            "roleRef": { "apiGroup": RBAC, "kind": "ClusterRole", "name": NAMESPACE },
            "subjects": [{ "kind": "ServiceAccount", "name": "provisioner", "namespace": NAMESPACE }],
        }),
    ]
}

fn class(server: &Peer, settings: &Settings) -> [Tree; 2] {
    let (name, path) = (&server.name, &settings.path);
    let provisioner = format!("poolwright.nfs/{name}");
    [
        tree!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": { "name": name, "namespace": NAMESPACE },
            "spec": {
                "strategy": { "type": "Recreate" },
                "selector": { "matchLabels": { "server": name } },
                "template": {
                    "metadata": { "labels": { "server": name } },
                    "spec": {
                        "serviceAccountName": "provisioner",
                        "containers": [{
                            "name": "provisioner",
                            "image": &settings.provisioner_image,
                            "env": [
                                { "name": "PROVISIONER_NAME", "value": &provisioner },
                                { "name": "NFS_SERVER", "value": peer_address(server) },
                                { "name": "NFS_PATH", "value": path },
                                { "name": "ENABLE_LEADER_ELECTION", "value": "false" },
                            ],
                            "volumeMounts": [{ "name": "export", "mountPath": "/persistentvolumes" }],
                        }],
                        "volumes": [{ "name": "export", "nfs": { "server": peer_address(server), "path": path } }],
                    },
                },
            },
        }),
        tree!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": { "name": name },
            "provisioner": provisioner,
            "parameters": { "archiveOnDelete": "true" },
        }),
    ]
}

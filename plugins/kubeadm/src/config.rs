//! kubeadm's configuration documents.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::API_PORT;
use poolwright_sdk::linux::network::{certificate_names, node_addresses};

use crate::components::Component;
use crate::settings::Flags;
use crate::{CA_HASH, CERTIFICATE_KEY, Node, TOKEN};

const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
const CRI_SOCKET: &str = "unix:///run/containerd/containerd.sock";

fn arguments(flags: &Flags) -> Tree {
    let list = flags.iter().map(|(name, value)| tree!({ "name": name, "value": value }));
    if flags.is_empty() { Tree::Null } else { list.collect() }
}

fn documents<const N: usize>(documents: [(&str, Tree); N]) -> Text {
    Tree::yaml_documents(documents.map(|(kind, mut document)| {
        document.merge(tree!({ "apiVersion": API_VERSION, "kind": kind }));
        document.without_nulls()
    }))
}

impl Node<'_> {
    pub(crate) fn init_configuration(&self) -> Text {
        let init = tree!({
            // kubeadm always makes a token here. Nothing uses it.
            "bootstrapTokens": [{ "ttl": "1m" }],
            "localAPIEndpoint": self.local_endpoint(),
            "nodeRegistration": self.registration(),
        });
        let mut cluster = self.cluster_configuration();
        cluster.set(&["kubernetesVersion"], &self.cluster.version);
        documents([("InitConfiguration", init), ("ClusterConfiguration", cluster)])
    }

    /// For a control plane that runs. It names no version, which only an upgrade may change: scripts
    /// append the one that they find.
    pub(crate) fn running_configuration(&self) -> Text {
        let init = tree!({
            "localAPIEndpoint": self.local_endpoint(),
            "nodeRegistration": { "criSocket": CRI_SOCKET, "name": &self.machine.name },
        });
        documents([
            ("InitConfiguration", init),
            ("ClusterConfiguration", self.cluster_configuration()),
        ])
    }

    /// What the kubelet lays over the configuration that kubeadm gives it.
    pub(crate) fn kubelet_configuration(&self) -> Option<Text> {
        let parts = [&self.settings.kubelet_config, &self.pool.kubelet_config];
        parts.iter().any(|part| !part.is_empty()).then(|| {
            let mut all = tree!({});
            parts.into_iter().for_each(|part| all.merge(part));
            let api_version = "kubelet.config.k8s.io/v1beta1";
            all.merge(tree!({ "apiVersion": api_version, "kind": "KubeletConfiguration" }));
            all.yaml()
        })
    }

    /// What a control plane needs to admit this machine. The token outlasts one attempt and no more.
    pub(crate) fn invitation(&self) -> Text {
        let description = format!("Poolwright: joins {}", self.machine.name);
        let init = tree!({
            "bootstrapTokens": [{ "token": secret(TOKEN), "ttl": "30m", "description": description }],
            "certificateKey": self.certificate_key(),
            "localAPIEndpoint": { "advertiseAddress": control_plane_address() },
        });
        let cluster = tree!({ "kubernetesVersion": &self.cluster.version });
        documents([("InitConfiguration", init), ("ClusterConfiguration", cluster)])
    }

    pub(crate) fn join_configuration(&self) -> Text {
        let control_plane = self
            .certificate_key()
            .map(|key| tree!({ "certificateKey": key, "localAPIEndpoint": self.local_endpoint() }));
        let join = tree!({
            "controlPlane": control_plane,
            "discovery": { "bootstrapToken": {
                "apiServerEndpoint": self.cluster.endpoint.to_string(),
                "caCertHashes": [secret(CA_HASH).with(Transform::Trim)],
                "token": secret(TOKEN),
            } },
            "nodeRegistration": self.registration(),
        });
        documents([("JoinConfiguration", join)])
    }

    fn certificate_key(&self) -> Option<Reference> {
        self.is_control_plane().then(|| secret(CERTIFICATE_KEY).with(Transform::Hex))
    }

    fn local_endpoint(&self) -> Tree {
        tree!({ "advertiseAddress": machine_address(self.machine), "bindPort": API_PORT })
    }

    pub(crate) fn cluster_configuration(&self) -> Tree {
        let (settings, cluster) = (self.settings, self.cluster);
        let mut names = certificate_names(cluster, &settings.extra_sans);
        // Steps and kube-vip use the local API, so that they work when the endpoint does not.
        names.push("127.0.0.1".into());
        let [api_server, controller_manager, scheduler] = settings.components();
        let mut api_server = self.component(&api_server).unwrap_or_else(|| tree!({}));
        api_server.set(&["certSANs"], names);
        let mut configuration = tree!({
            "apiServer": api_server,
            "certificateValidityPeriod": settings.certificate_minutes().map(|n| format!("{n}m")),
            "clusterName": &cluster.name,
            "controlPlaneEndpoint": cluster.endpoint.to_string(),
            "controllerManager": self.component(&controller_manager),
            "imageRepository": &settings.image_repository,
            "networking": {
                "dnsDomain": &settings.dns_domain,
                "podSubnet": cluster.pod_ranges.join(","),
                "serviceSubnet": cluster.service_ranges.join(","),
            },
            "proxy": (!settings.kube_proxy).then(|| tree!({ "disabled": true })),
            "scheduler": self.component(&scheduler),
        });
        configuration.merge(&settings.cluster_configuration);
        configuration
    }

    /// None if nothing is set for it.
    fn component(&self, component: &Component) -> Option<Tree> {
        let volumes = component.volumes.iter().enumerate().map(|(n, volume)| {
            tree!({
                "hostPath": &volume.path,
                "mountPath": &volume.path,
                "name": format!("extra-{}", n + 1),
                "readOnly": !volume.writable,
            })
        });
        // It reads its files only when it starts, so another content must make another manifest.
        let files = component.files(self.machine);
        (!component.flags.is_empty() || !component.volumes.is_empty() || files.is_some()).then(|| {
            tree!({
                "extraArgs": arguments(component.flags),
                "extraEnvs": files.map(|files| tree!([{ "name": "POOLWRIGHT_FILES", "value": files }])),
                "extraVolumes": (!component.volumes.is_empty()).then(|| volumes.collect::<Tree>()),
            })
        })
    }

    fn registration(&self) -> Tree {
        let standard = Taint {
            key: "node-role.kubernetes.io/control-plane".into(),
            value: None,
            effect: TaintEffect::NoSchedule,
        };
        let own = &self.machine.taints;
        let reserved = self.is_control_plane()
            && !self.settings.schedule_on_control_planes
            && !own
                .iter()
                .any(|taint| (&taint.key, taint.effect) == (&standard.key, standard.effect));
        let taints = own.iter().chain(reserved.then_some(&standard)).map(|taint| {
            tree!({ "key": &taint.key, "value": &taint.value, "effect": taint.effect.to_string() })
        });
        let (first, second) = node_addresses(self.cluster, self.machine);
        let addresses = first.then(second.map(|address| format!(",{address}")).unwrap_or_default());
        tree!({
            "criSocket": CRI_SOCKET,
            "kubeletExtraArgs": [{ "name": "node-ip", "value": addresses }],
            "name": &self.machine.name,
            "taints": taints.collect::<Tree>(),
        })
    }
}

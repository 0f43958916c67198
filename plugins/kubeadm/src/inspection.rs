//! What `engine adopt` reads on a node, and whether the cluster file agrees with it.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_sdk::flavour::adopted::{Lack, differs, lacking, plain};
use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::check::{pool_setting, setting};
use poolwright_sdk::linux::script::{Script, YAML};
use poolwright_sdk::linux::{script, vip};
use serde_json::{Value, json};

use crate::Node;
use crate::components::Component;
use crate::scripts::{COMPONENTS, CONFIGURATION, LOCAL_API, MANIFESTS, SCRATCH, UPLOAD};
use crate::settings::{Cni, Flags, Install};

const NODE: Script = script!("inspect-node", YAML);
const CONTROL_PLANE: Script = script!(
    "inspect-control-plane",
    SCRATCH,
    LOCAL_API,
    COMPONENTS,
    CONFIGURATION,
    MANIFESTS,
    UPLOAD
);

/// The kubelet's flags that kubeadm or the engine gives each node for itself.
const OWN_KUBELET_FLAGS: &[&str] = &[
    "bootstrap-kubeconfig",
    "config",
    "config-dir",
    "container-runtime-endpoint",
    "hostname-override",
    "kubeconfig",
    "node-ip",
    "node-labels",
    "pod-infra-container-image",
    "provider-id",
    "register-with-taints",
];

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Node<'_> {
    pub(crate) fn inspection_units(&self) -> Vec<Unit> {
        let mut units = vec![
            unit::once("node", Moment::Inspect).step(NODE.run("Read the node's set-up", argv![])),
        ];
        if self.is_control_plane() {
            let read =
                CONTROL_PLANE.run("Read the control plane's settings", argv![&self.machine.name]);
            units.push(
                unit::once("cluster", Moment::Inspect)
                    .step(read.stdin(self.running_configuration())),
            );
        }
        units
    }

    pub(crate) fn judge(&self, answers: &BTreeMap<String, Vec<Value>>) -> Answer<()> {
        let documents = |unit: &str| answers.get(unit).map_or(&[][..], Vec::as_slice);
        let node = documents("node").first().unwrap_or(&Value::Null);
        if node["control-plane"] != self.is_control_plane() {
            let (name, role) = (
                &self.machine.name,
                if self.is_control_plane() { WORKER } else { poolwright_sdk::CONTROL_PLANE },
            );
            let problem = Problem::new(
                format!("/pools/{}", self.machine.pool),
                format!("{name} is a {role}"),
            );
            return Err(vec![problem.help(format!("list it in a pool with `role: {role}`"))]);
        }
        let stored = documents("cluster").split_first();
        let mut problems = stored.map(|(stored, _)| self.foundations(stored)).unwrap_or_default();
        // The manifests would only say the same again.
        if adopted::is_adopted(self.machine) && problems.is_empty() {
            problems.extend(self.programs(node));
            problems.extend(self.kubelet(&node["flags"]));
            if let Some((stored, manifests)) = stored {
                problems.extend(vip::misdescribed(self.cluster, text(&node["vip"])));
                problems.extend(self.configuration(stored));
                for (component, pair) in
                    self.settings.components().iter().zip(manifests.chunks_exact(2))
                {
                    problems.extend(self.manifest(component, &pair[0], &pair[1]));
                }
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(problems) }
    }

    fn foundations(&self, stored: &Value) -> Vec<Problem> {
        let found =
            ["podSubnet", "serviceSubnet", "dnsDomain"].map(|key| text(&stored["networking"][key]));
        let mut problems = adopted::networking(self.cluster, &self.settings.dns_domain, found);
        if found[0].is_empty() {
            // The pod network hands out addresses by itself. The file still needs a range.
            problems.retain(|problem| problem.path != "/pod-ranges");
        }
        match text(&stored["controlPlaneEndpoint"]) {
            "" if self.cluster.endpoint.kind == EndpointKind::Direct => {}
            "" => problems.extend(differs(
                "/endpoint",
                "the endpoint",
                "",
                &self.cluster.endpoint.to_string(),
                "",
            )),
            found => problems.extend(adopted::endpoint(self.cluster, found)),
        }
        let usual =
            [("/certificatesDir", "/etc/kubernetes/pki"), ("/etcd/local/dataDir", "/var/lib/etcd")];
        for (pointer, usual) in
            usual.into_iter().filter(|(at, usual)| stored.pointer(at) != Some(&json!(usual)))
        {
            let message = format!("kubeadm's `{}` is not {usual}", pointer[1..].replace('/', "."));
            problems.push(
                Problem::new("/flavour", message)
                    .help("only stacked etcd and the usual folders can be adopted"),
            );
        }
        problems
    }

    /// An upgrade must replace the programs that run.
    fn programs(&self, node: &Value) -> Vec<Problem> {
        let mut problems = Vec::new();
        let pool = &self.machine.pool;
        let is_in_place =
            ["kubelet", "kubeadm"].iter().all(|it| node[it] == format!("/usr/bin/{it}"));
        let fitting = match (node["packaged"] == true, is_in_place) {
            (true, _) => (Install::Packages, "write `install: packages`"),
            (false, true) => (Install::Binaries, "write `install: binaries`, with its artefacts"),
            (false, false) => {
                (Install::Present, "write `install: present`, or move the programs to /usr/bin")
            }
        };
        if ![fitting.0, Install::Present].contains(&self.settings.install) {
            let message = format!(
                "`install` could not upgrade {} on the machines of `{pool}`",
                text(&node["kubelet"])
            );
            problems.push(Problem::new(setting("install"), message).help(fitting.1));
        }
        let socket = node["flags"]["container-runtime-endpoint"].as_str();
        if node["containerd"] != true
            || socket.is_some_and(|socket| !socket.ends_with("/containerd.sock"))
        {
            let message = format!("the machines of `{pool}` do not run their pods with containerd");
            problems
                .push(Problem::new("/flavour", message).help("no other runtime can be adopted"));
        }
        if self.settings.cni != Cni::None {
            let problem = Problem::new(setting("cni"), "the cluster has a pod network of its own");
            problems.push(problem.help("write `cni: none`"));
        }
        problems
    }

    fn kubelet(&self, flags: &Value) -> Vec<Problem> {
        let found = flags
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.clone(), plain(value)));
        let (mut found, mut wanted) = (Flags::from_iter(found), self.kubelet_flags());
        for flags in [&mut found, &mut wanted] {
            flags.retain(|name, _| !OWN_KUBELET_FLAGS.contains(&name.as_str()));
        }
        flag_differences(
            &pool_setting(&self.machine.pool, "kubelet-args"),
            "the kubelet",
            &found,
            &wanted,
        )
    }

    /// What neither [`Self::foundations`] nor a manifest shows.
    fn configuration(&self, stored: &Value) -> Vec<Problem> {
        let mut wanted = tree!({
            "caCertificateValidityPeriod": "87600h0m0s",
            "certificateValidityPeriod": "8760h0m0s",
            "encryptionAlgorithm": "RSA-2048",
            "imageRepository": "registry.k8s.io",
        });
        wanted.merge(self.cluster_configuration().without_nulls());
        if let Some(minutes) = self.settings.certificate_minutes() {
            let hours =
                Some(minutes / 60).filter(|hours| *hours > 0).map(|hours| format!("{hours}h"));
            wanted.set(
                &["certificateValidityPeriod"],
                format!("{}{}m0s", hours.unwrap_or_default(), minutes % 60),
            );
        }
        let is_seen_elsewhere = |lack: &Lack| {
            matches!(
                Vec::from_iter(lack.path.iter().map(String::as_str))[..],
                ["apiVersion"
                    | "kind"
                    | "kubernetesVersion"
                    | "controlPlaneEndpoint"
                    | "certificatesDir"]
                    | ["networking", _]
                    | ["etcd", "local", "dataDir"]
                    | [
                        "apiServer" | "controllerManager" | "scheduler",
                        "extraArgs" | "extraVolumes" | "extraEnvs"
                    ]
            )
        };
        let problem = |lack: Lack| {
            let (key, value) = match lack.path.join(".").as_str() {
                "apiServer.certSANs" => ("extra-sans", lack.found.clone()),
                "imageRepository" => ("image-repository", lack.found.clone()),
                "proxy.disabled" => ("kube-proxy", json!(false)),
                _ => ("cluster-configuration", lack.document()),
            };
            let message = format!(
                "kubeadm has `{}: {}`, and the file does not",
                lack.path.join("."),
                lack.found
            );
            Problem::new(setting(key), message).help(format!("add `{key}: {value}`"))
        };
        let lacks = lacking(stored, &wanted).into_iter().filter(|lack| !is_seen_elsewhere(lack));
        lacks.map(problem).collect()
    }

    /// `live` against what the file gives, which the next join or upgrade would put in its place.
    fn manifest(&self, component: &Component, live: &Value, rendered: &Value) -> Vec<Problem> {
        let flags = |pod: &Value| -> Flags {
            let words = items(&pod["spec"]["containers"][0]["command"])
                .filter_map(|it| text(it).strip_prefix("--"));
            let pairs = words.map(|word| word.split_once('=').unwrap_or((word, "true")));
            pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
        };
        let (mut found, mut wanted) = (flags(live), flags(rendered));
        // `clusterName` has its own message.
        found.remove("cluster-name");
        wanted.remove("cluster-name");
        // Without a pod range in kubeadm, the controller manager hands out none.
        if wanted.contains_key("cluster-cidr") && !found.contains_key("cluster-cidr") {
            let problem =
                Problem::new(setting("cluster-configuration"), "kubeadm has no pod range");
            return vec![
                problem.help("add `cluster-configuration: { networking: { podSubnet: \"\" } }`"),
            ];
        }
        for name in ["advertise-address", "secure-port", "etcd-servers"] {
            if let Some((found, wanted)) =
                found.get(name).zip(wanted.get(name)).filter(|(a, b)| a != b)
            {
                let message = format!(
                    "{} has `--{name}={found}`, and the engine needs {wanted}",
                    self.machine.name
                );
                let help = "its first NIC must carry the cluster's traffic, on the usual ports";
                return vec![
                    Problem::new(format!("/pools/{}", self.machine.pool), message).help(help),
                ];
            }
        }
        let program = text(&live["metadata"]["name"]);
        let mut problems = flag_differences(&component.setting("args"), program, &found, &wanted);

        let paths = |pod: &Value| {
            BTreeSet::from_iter(
                items(&pod["spec"]["volumes"]).map(|it| plain(&it["hostPath"]["path"])),
            )
        };
        for path in paths(live).difference(&paths(rendered)) {
            let problem = Problem::new(
                component.setting("volumes"),
                format!("{program} has the volume {path}"),
            );
            problems.push(problem.help(format!(
                "add `{{ path: {path} }}`, with `writable: true` if it writes there"
            )));
        }
        for path in component.missing_files(self.machine) {
            let message =
                format!("{program} reads {path}, which a new control plane would not have");
            let help = "list it under the pool's `files`, from a `secret` if it holds keys";
            problems
                .push(Problem::new(format!("/pools/{}", self.machine.pool), message).help(help));
        }
        problems
    }
}

fn flag_differences(path: &str, program: &str, found: &Flags, wanted: &Flags) -> Vec<Problem> {
    let key = path.rsplit('/').next().unwrap_or_default();
    let problem = |name: &String| {
        let [has, gets] = [found, wanted].map(|flags| flags.get(name).map_or("", String::as_str));
        let write = format!("{key}: {{ {name}: \"{{}}\" }}");
        differs(path, &format!("`--{name}` of {program}"), has, gets, &write)
    };
    BTreeSet::from_iter(found.keys().chain(wanted.keys())).into_iter().filter_map(problem).collect()
}

//! Which keys of k3s's `config.yaml` users may set, and where.

use poolwright_sdk::linux::check::Problems;
use serde_json::Value;

use crate::settings::Config;

/// What `disable` can switch off.
pub(crate) const BUNDLED: [&str; 6] =
    ["coredns", "local-storage", "metrics-server", "runtimes", "servicelb", "traefik"];

/// Valid on agents, and so on servers too.
const AGENT: &[&str] = &[
    "alsologtostderr",
    "container-runtime-endpoint",
    "debug",
    "default-runtime",
    "disable-apiserver-lb",
    "disable-default-registry-endpoint",
    "docker",
    "enable-pprof",
    "flannel-cni-conf",
    "flannel-conf",
    "flannel-iface",
    "image-credential-provider-bin-dir",
    "image-credential-provider-config",
    "image-service-endpoint",
    "kube-proxy-arg",
    "kubelet-arg",
    "lb-server-port",
    "log",
    "node-external-dns",
    "node-external-ip",
    "node-internal-dns",
    "nonroot-devices",
    "pause-image",
    "prefer-bundled-bin",
    "protect-kernel-defaults",
    "resolv-conf",
    "selinux",
    "snapshotter",
    "v",
    "vmodule",
    "vpn-auth-file",
];

/// k3s refuses a server on which one of these differs from the others', so no roll can change them.
pub(crate) const CRITICAL: &[&str] = &[
    "cluster-dns",
    "disable-cloud-controller",
    "disable-helm-controller",
    "disable-kube-proxy",
    "disable-network-policy",
    "egress-selector-mode",
    "embedded-registry",
    "flannel-backend",
    "flannel-external-ip",
    "flannel-ipv6-masq",
    "secrets-encryption",
    "secrets-encryption-provider",
];

pub(crate) const SECRET: [&str; 3] = ["etcd-s3-secret-key", "etcd-s3-session-token", "vpn-auth"];

/// Why a key is not the user's to set, and what to do instead.
pub(crate) fn reserved(key: &str) -> Option<&'static str> {
    Some(match key {
        "tls-san" => "use the setting `extra-sans`",
        "disable" => "use the setting `disable`",
        "cluster-domain" => "use the setting `dns-domain`",
        "private-registry" => "use the setting `registries`",
        "cluster-init" | "datastore-endpoint" => "use the setting `datastore`",
        "cluster-cidr" | "service-cidr" => "use `pod-ranges` and `service-ranges`",
        "node-label" | "node-taint" => "use the pool's `labels` and `taints`",
        _ if SECRET.contains(&key) => {
            "plans would show it: write it from a secret to a file in /etc/rancher/k3s/config.yaml.d"
        }
        "agent-token"
        | "agent-token-file"
        | "bind-address"
        | "cluster-reset"
        | "cluster-reset-restore-path"
        | "data-dir"
        | "disable-agent"
        | "disable-apiserver"
        | "disable-etcd"
        | "https-listen-port"
        | "node-ip"
        | "node-name"
        | "rootless"
        | "server"
        | "token"
        | "token-file"
        | "with-node-id"
        | "write-kubeconfig" => "remove it: the flavour's steps depend on it",
        _ => return None,
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Servers,
    AnyNode,
}

pub(crate) fn check(path: &str, config: &Config, scope: Scope, problems: &mut Problems) {
    let scalar = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
    for (key, value) in config {
        let plain = key.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
        if !plain || !key.starts_with(|c: char| c.is_ascii_lowercase()) {
            let help = "use the flag's name without leading dashes";
            problems.add(path, format!("{key:?} is not a key of k3s"), help);
            continue;
        }
        let path = format!("{path}/{key}");
        if let Some(help) = reserved(key) {
            problems.add(path, format!("`{key}` cannot be set here"), help);
        } else if scope == Scope::AnyNode && !AGENT.contains(&key.as_str()) {
            let help = "a key for servers goes under `server-config`";
            problems.add(path, format!("`{key}` is not a key of k3s's agents"), help);
        } else if !scalar(value) && !value.as_array().is_some_and(|items| items.iter().all(scalar))
        {
            let help = "use text, a number, true, false or a list of those";
            problems.add(path, format!("k3s cannot read this value of `{key}`"), help);
        }
    }
}

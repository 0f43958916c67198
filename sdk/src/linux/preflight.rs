//! What the kubelet and the API server refuse among a user's flags.

use crate::Problem;
use crate::kubernetes::Flags;

use crate::linux::network::is_dns_label;

/// Flags that older guides still give, each with the first supported minor version that lacks it.
const REMOVED_FROM_KUBELET: &[(&str, u32)] = &[
    ("allow-privileged", 31),
    ("cloud-config", 34),
    ("cni-bin-dir", 31),
    ("cni-conf-dir", 31),
    ("container-runtime", 31),
    ("docker-endpoint", 31),
    ("dynamic-config-dir", 31),
    ("image-pull-progress-deadline", 31),
    ("keep-terminated-pod-volumes", 31),
    ("logtostderr", 31),
    ("network-plugin", 31),
    ("pod-infra-container-image", 35),
    ("register-schedulable", 34),
];

/// The labels in Kubernetes' own domains that a kubelet may set, beside two whole domains.
const KUBELET_LABELS: &[&str] = &[
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// What keeps the kubelet of Kubernetes 1.`minor` from starting.
pub fn kubelet_problems(minor: u32, flags: &Flags) -> Vec<Problem> {
    let removed = REMOVED_FROM_KUBELET.iter();
    let removed = removed.filter(|(name, since)| minor >= *since && flags.get(name).is_some());
    let removed = removed.map(|(name, _)| {
        flags.problem(name, format!("the kubelet of v1.{minor} has no flag `{name}`"), "remove it")
    });
    let labels = flags.items("node-labels").filter_map(|label| {
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        let (key, value) = (key.trim(), value.trim());
        let (message, help) = if !is_label(key, value) {
            let help = "write KEY=VALUE, each of up to 63 letters, digits, `-`, `_` and `.`";
            (format!("{label:?} is not a label"), help)
        } else if !kubelet_may_set(key) {
            let help = "put it under the pool's `labels`, which the engine sets";
            (format!("a kubelet may not set the label `{key}`, and would not start"), help)
        } else {
            return None;
        };
        Some(flags.problem("node-labels", message, help))
    });
    removed.chain(labels).collect()
}

fn is_label(key: &str, value: &str) -> bool {
    let word = |text: &str| {
        let plain = |c: char| c.is_ascii_alphanumeric();
        let inner = text.chars().all(|c| plain(c) || "-_.".contains(c));
        text.len() <= 63 && inner && text.starts_with(plain) && text.ends_with(plain)
    };
    let name = match key.split_once('/') {
        Some((domain, name)) if is_subdomain(domain) => name,
        _ => key,
    };
    word(name) && (value.is_empty() || word(value))
}

fn kubelet_may_set(key: &str) -> bool {
    let domain = format!(".{}", key.split_once('/').map_or("", |(domain, _)| domain));
    let within = |parents: [&str; 2]| parents.iter().any(|parent| domain.ends_with(parent));
    !within([".kubernetes.io", ".k8s.io"])
        || within([".node.kubernetes.io", ".kubelet.kubernetes.io"])
        || KUBELET_LABELS.contains(&key)
}

/// Kubernetes' rule for a DNS name, which sets no limit on one label.
pub fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_label)
}

/// What keeps the API server from starting.
pub fn node_port_problem(flags: &Flags) -> Option<Problem> {
    const FLAG: &str = "service-node-port-range";
    let range = flags.get(FLAG)?.trim();
    let port = |text: &str| text.parse::<u16>().ok();
    let valid = match (range.split_once('-'), range.split_once('+')) {
        (Some((first, last)), _) => port(first).zip(port(last)).is_some_and(|(a, b)| a <= b),
        (_, Some((first, more))) => {
            port(first).zip(port(more)).is_some_and(|(a, b)| a.checked_add(b).is_some())
        }
        _ => range.is_empty() || port(range).is_some(),
    };
    let help = "write it like 30000-32767";
    (!valid).then(|| flags.problem(FLAG, format!("{range:?} is not a range of ports"), help))
}

//! What kubeadm, or a program that it starts, would refuse.

use std::net::Ipv6Addr;

use poolwright_sdk::Size;
use poolwright_sdk::flavour::*;
use poolwright_sdk::ipnet::IpNet;
use poolwright_sdk::kubernetes::{Flags, Ranges};
use poolwright_sdk::linux::check::{
    Problems, kubernetes_minor, pool_setting, pool_settings, setting,
};
use poolwright_sdk::linux::network::{NODES, is_host};
use poolwright_sdk::linux::preflight::{is_subdomain, kubelet_problems, node_port_problem};

use crate::components::Component;
use crate::settings::{Cni, Kubeadm, Pool};

/// kubeadm wants 1700 MiB as Linux counts them, and Linux keeps at least a 64th for itself.
const SMALLEST_CONTROL_PLANE: SmallestMachine =
    SmallestMachine { cores: 2, memory: Size::mib(1728) };

impl Kubeadm {
    /// What `kubeadm init` never gets past, and what an edit can mend at any time.
    pub(crate) fn preflight(&self, cluster: &Cluster, problems: &mut Problems) {
        problems.extend(self.ranges(cluster).service_problems());
        let pod_ranges = cluster.pod_ranges.iter().filter_map(|range| range.parse().ok());
        problems.extend(pod_ranges.filter_map(|range| self.pod_range_problem(range)));
        self.check_names(problems);

        let Some(minor) = kubernetes_minor(&cluster.version) else { return };
        let kubelet = |path: String, flags| kubelet_problems(minor, &Flags::from_map(&path, flags));
        problems.extend(kubelet(setting("kubelet-args"), &self.kubelet_args));
        for pool in cluster.pools.iter().filter(|pool| NODES.contains(&pool.role.as_str())) {
            let own: Pool = pool_settings(&pool.name, &pool.settings).unwrap_or_default();
            let flags =
                Flags::from_map(&pool_setting(&pool.name, "kubelet-args"), &own.kubelet_args);
            problems.extend(kubelet_problems(minor, &flags));
        }
    }

    /// A cluster may have been helped past the control plane's flags by hand, so they stop only a
    /// new one. In one that runs, the first control plane to get them stops the roll.
    pub(crate) fn limits(&self, cluster: &Cluster) -> Limits {
        let ranges = self.ranges(cluster);
        let mut limits = ranges.limits();
        limits.smallest.insert(CONTROL_PLANE.into(), SMALLEST_CONTROL_PLANE);
        limits.founding.extend(ranges.pod_problems());

        let api_server = Flags::from_map(&setting("api-server-args"), &self.api_server_args);
        limits.founding.extend(node_port_problem(&api_server));
        limits.founding.extend(self.components().iter().flat_map(Component::unseen_files));
        limits
    }

    fn ranges<'a>(&self, cluster: &'a Cluster) -> Ranges<'a> {
        let path = setting("controller-manager-args");
        Ranges {
            cluster,
            minor: kubernetes_minor(&cluster.version).unwrap_or_default(),
            controller_manager: Flags::from_map(&path, &self.controller_manager_args),
            flannel: self.cni == Cni::Flannel,
            dns_at_ten: true,
            // kubeadm keeps the limit that the API server has dropped.
            large_service_ranges: false,
        }
    }

    /// kubeadm judges for itself, and reads only the flag of the range's own family.
    fn pod_range_problem(&self, range: IpNet) -> Option<Problem> {
        let flags = &self.controller_manager_args;
        let refuse = |message, help| Some(Problem::new("/pod-ranges", message).help(help));
        let longest = range.max_prefix_len() - 4;
        if range.prefix_len() > longest {
            let message = format!("{range} is too small: kubeadm needs 14 addresses");
            return refuse(message, format!("use a /{longest} or wider"));
        }
        if flags.get("allocate-node-cidrs").is_some_and(|on| on == "false") {
            return None;
        }
        let (flag, usual) = match range {
            IpNet::V4(_) => ("node-cidr-mask-size-ipv4", 24),
            IpNet::V6(_) => ("node-cidr-mask-size-ipv6", 64),
        };
        let given = flags.get(flag).filter(|size| !size.is_empty());
        let Ok(block) = given.map_or(Ok(usual), |size| size.parse::<u8>()) else {
            let path = setting(&format!("controller-manager-args/{flag}"));
            let problem = Problem::new(path, "this is not a prefix length");
            return Some(problem.help(format!("give a number, such as \"{usual}\"")));
        };
        let shortest = block.saturating_sub(16);
        if (shortest..=block).contains(&range.prefix_len()) {
            return None;
        }
        refuse(
            format!("{range} cannot be cut into a /{block} for each node"),
            format!(
                "use a prefix from /{shortest} to /{block}, or set `{flag}` under \
                 `controller-manager-args`"
            ),
        )
    }

    /// What passes for a host name elsewhere, and not with kubeadm.
    fn check_names(&self, problems: &mut Problems) {
        if is_host(&self.dns_domain) && !is_subdomain(&self.dns_domain) {
            let message = format!("{:?} is not a DNS domain", self.dns_domain);
            let help = "use a name of up to 253 characters, such as cluster.local";
            problems.add(setting("dns-domain"), message, help);
        }
        for (n, name) in self.extra_sans.iter().enumerate() {
            let named = name.len() <= 253 && is_subdomain(name.strip_prefix("*.").unwrap_or(name));
            if is_host(name) && !named && name.parse::<Ipv6Addr>().is_err() {
                let message = format!("kubeadm puts no name like {name:?} in a certificate");
                let help = "use up to 253 characters, and at most one `*.` at the start";
                problems.add(setting(&format!("extra-sans/{n}")), message, help);
            }
        }
        if let Some(repository) = self.image_repository.as_ref().filter(|r| !is_repository(r)) {
            let message = format!("{repository:?} is not a repository of images");
            let help = "write HOST[:PORT][/PATH] in lower case, with no https:// and no final /";
            problems.add(setting("image-repository"), message, help);
        }
    }
}

/// Whether `REPOSITORY/name:tag` is a reference to an image.
fn is_repository(repository: &str) -> bool {
    let is_folder = |part: &str| {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let joins = |gap: &str| matches!(gap, "." | "_" | "__") || gap.chars().all(|c| c == '-');
        part.starts_with(plain) && part.ends_with(plain) && part.split(plain).all(joins)
    };
    let is_registry = |part: &str| {
        let is_port = |port: &str| !port.is_empty() && port.chars().all(|c| c.is_ascii_digit());
        let host = part.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(part, |p| p.0);
        match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(address) => address.parse::<Ipv6Addr>().is_ok(),
            None => is_subdomain(&host.to_ascii_lowercase()),
        }
    };
    let mut parts = repository.split('/');
    parts.next().is_some_and(|first| is_registry(first) || is_folder(first)) && parts.all(is_folder)
}

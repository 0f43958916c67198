//! The text of the cluster file, with a comment on each guess.

use std::fmt::Write;
use std::net::IpAddr;

use ipnet::IpNet;
use poolwright_model::adoption::FoundNic;
use poolwright_model::naming::Naming;
use poolwright_model::wit::common::Inventory;
use poolwright_model::yaml::{items, strings, text};
use serde_json::{Value, json};
use url::Url;

use super::pools::{Node, Pool, Purpose};
use super::state::State;
use super::{Args, talos};
use crate::ui::inline;

pub struct Draft<'a> {
    pub args: &'a Args,
    pub inventory: &'a Inventory,
    pub state: &'a State,
    pub has_bundle: bool,
    /// The machines that are taken for no nodes.
    pub others: &'a [Node<'a>],
}

#[derive(Default)]
struct Lines(String);

impl Lines {
    /// Nothing for a value that is null or empty.
    fn key(&mut self, depth: usize, key: &str, value: Value, remark: &str) {
        let value = without_nulls(value);
        if !value.is_null() {
            self.line(depth, &format!("{key}: {}", flow(&value)), remark);
        }
    }

    fn line(&mut self, depth: usize, line: &str, remark: &str) {
        let remark =
            if remark.is_empty() { String::new() } else { format!("  # {}", inline(remark)) };
        writeln!(self.0, "{}{line}{remark}", "  ".repeat(depth)).ok();
    }

    fn comment(&mut self, text: &str) {
        self.line(0, format!("# {}", inline(text)).trim_end(), "");
    }
}

/// Null if nothing is left.
pub fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields
                .into_iter()
                .map(|(key, it)| (key, without_nulls(it)))
                .filter(|(_, it)| !it.is_null());
            Some(serde_json::Map::from_iter(kept)).filter(|kept| !kept.is_empty()).into()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// Keys are the engine's own, and every string is quoted.
fn flow(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            format!(
                "{{ {} }}",
                Vec::from_iter(fields.iter().map(|(key, it)| format!("{key}: {}", flow(it))))
                    .join(", ")
            )
        }
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        other => other.to_string(),
    }
}

/// The networks in the order of their first use.
struct Networks<'a>(Vec<(IpNet, &'a FoundNic, bool)>);

impl<'a> Networks<'a> {
    fn of(nodes: impl Iterator<Item = &'a Node<'a>>) -> Self {
        let mut all = Self(Vec::new());
        for node in nodes {
            for (nic, address) in node.nics() {
                if all.name(nic, address).is_none() {
                    all.0.push((address.trunc(), nic, node.machine.is_prefix_guessed));
                }
            }
        }
        all
    }

    fn name(&self, nic: &FoundNic, address: IpNet) -> Option<String> {
        let is_on_link = |other: &FoundNic| {
            ["bridge", "vlan", "openstack"].iter().all(|key| other.network[key] == nic.network[key])
        };
        let position = self
            .0
            .iter()
            .position(|(cidr, other, _)| *cidr == address.trunc() && is_on_link(other))?;
        Some(if position == 0 { "main".to_owned() } else { format!("network-{}", position + 1) })
    }
}

impl Draft<'_> {
    pub fn text(&self, pools: &[Pool<'_>], removed: &str) -> String {
        let nodes = || pools.iter().flat_map(|pool| pool.nodes.iter().copied());
        let control_planes =
            Vec::from_iter(nodes().filter(|node| node.purpose == Purpose::ControlPlane));
        let (networks, mut out) = (Networks::of(nodes()), Lines::default());
        out.comment("Written by `engine import`. Check each guess. `engine adopt` holds the file to the running");
        out.comment("cluster, and says what to write wherever they differ.");
        out.key(0, "name", json!(self.args.name), "");
        self.flavour(&mut out, control_planes.len());
        let (endpoint, why) = self.endpoint(&control_planes);
        out.key(0, "endpoint", endpoint, &format!("guess: {why}"));
        let (pods, services) = match self.args.flavour.as_str() {
            "k3s" => ("10.42.0.0/16", "10.43.0.0/16"),
            _ => ("10.244.0.0/16", "10.96.0.0/12"),
        };
        out.key(0, "pod-ranges", json!([pods]), "guess: the usual one");
        out.key(0, "service-ranges", json!([services]), "guess: the usual one");
        if self.inventory.provider == "openstack" {
            let own = Vec::from_iter(networks.0.first().map(|(cidr, ..)| cidr));
            out.key(
                0,
                "admin-access",
                json!(own),
                "guess: add where the engine runs, which must reach new machines",
            );
        }
        if self.has_bundle {
            out.key(
                0,
                "secrets",
                json!({ "talos": { "file": self.args.secrets_file.to_string_lossy() } }),
                "",
            );
        } else if self.args.flavour != "talos" {
            let is_ubuntu = nodes()
                .filter_map(|it| it.machine.found.image.as_ref())
                .any(|it| it.to_lowercase().contains("ubuntu"));
            let user = nodes().find_map(|node| node.machine.found.user.as_deref());
            let user = user.unwrap_or(if is_ubuntu { "ubuntu" } else { "debian" });
            out.key(
                0,
                "ssh",
                json!({ "user": user }),
                "guess: your login on the machines; add `authorized-keys` for new ones",
            );
        }

        out.line(
            0,
            "\nnetworks:",
            if networks.0.is_empty() {
                "the site knows no address: describe the machines' network"
            } else {
                ""
            },
        );
        for (cidr, nic, is_guessed) in &networks.0 {
            let mut keys = json!({ "cidr": cidr, "gateway": nic.gateway });
            poolwright_model::yaml::merge(&mut keys, nic.network.clone());
            let name = networks.name(nic, *cidr).unwrap_or_default();
            out.key(
                1,
                &name,
                keys,
                if *is_guessed { "guess: the length of the prefix" } else { "" },
            );
        }
        out.line(0, "\npools:", "");
        pools.iter().for_each(|pool| self.pool(&mut out, pool, &networks));
        self.leftovers(&mut out, nodes(), removed);
        out.0
    }

    fn flavour(&self, out: &mut Lines, control_planes: usize) {
        let Args { flavour, flavour_version, kubernetes_version, .. } = self.args;
        let with_v = |version: &str| format!("v{}", version.trim_start_matches('v'));
        out.line(0, "flavour:", "");
        out.key(1, "use", json!(flavour), "");
        out.key(1, "version", json!(with_v(flavour_version)), "");
        match flavour.as_str() {
            "kubeadm" => {
                out.line(1, "settings:", "");
                out.key(2, "cni", json!("none"), "the pod network stays yours");
                out.key(
                    2,
                    "cluster-configuration",
                    json!({ "clusterName": "kubernetes" }),
                    "guess: kubeadm's default",
                );
            }
            "k3s" => {
                out.line(1, "settings:", "");
                out.key(
                    2,
                    "datastore",
                    json!(if control_planes > 1 { "etcd" } else { "sqlite" }),
                    "guess: by the number of servers",
                );
                if let Some(node) = self.others.iter().find(|it| it.purpose == Purpose::Support) {
                    let advice = format!(
                        "# If {} holds the data: `datastore: external`, and its address as `datastore-secret`.",
                        inline(&node.name)
                    );
                    out.line(2, &advice, "");
                }
            }
            "talos" => {
                let stated = talos::stated(self.state, "kubernetes_version");
                let remark =
                    if kubernetes_version.is_some() { "" } else { "guess: from the state" };
                match kubernetes_version.as_deref().or(stated) {
                    Some(version) => {
                        out.key(1, "settings", json!({ "kubernetes": with_v(version) }), remark)
                    }
                    None => {
                        out.line(1, "settings: { kubernetes: null }", "write the version that runs")
                    }
                }
            }
            _ => {}
        }
    }

    fn endpoint(&self, control_planes: &[&Node<'_>]) -> (Value, String) {
        let mut outputs = self.state.outputs.clone();
        let kubeconfigs = strings(&mut outputs).into_iter().map(|(_, it)| text(it).to_owned());
        let in_output = kubeconfigs.filter_map(|it| {
            Some(it.split_once("server: ")?.1.split_whitespace().next()?.to_owned())
        });
        let urls = talos::stated(self.state, "cluster_endpoint")
            .map(str::to_owned)
            .into_iter()
            .chain(in_output);
        let url = urls
            .filter_map(|url| Url::parse(&url).ok())
            .find(|url| url.host_str().is_some_and(|it| it != "127.0.0.1"));
        let ports =
            self.state.of_kind("openstack_networking_port_v2").filter(|it| it.name.contains("vip"));
        let reserved = ports
            .flat_map(|it| items(&it.attributes["all_fixed_ips"]))
            .find_map(|it| text(it).parse().ok());
        let vip: Option<IpAddr> = talos::vip(self.state).or(reserved);

        let address = |node: &Node<'_>| {
            node.nics().next().map(|(_, it)| std::net::SocketAddr::new(it.addr(), 6443))
        };
        let balancers = self
            .others
            .iter()
            .filter(|it| matches!(it.purpose, Purpose::Balancer | Purpose::Support));
        match (url, vip, balancers.min_by_key(|it| it.purpose), control_planes) {
            (Some(url), _, _, _) if url.host_str() != vip.map(|it| it.to_string()).as_deref() => {
                let (host, port) = (
                    url.host_str().unwrap_or_default(),
                    url.port_or_known_default().unwrap_or(6443),
                );
                (json!({ "address": format!("{host}:{port}") }), "from the state".to_owned())
            }
            (_, Some(vip), ..) => (json!({ "vip": vip }), "from the state".to_owned()),
            (_, _, Some(balancer), _) => {
                (json!({ "address": address(balancer) }), format!("that of {}", balancer.name))
            }
            (_, _, _, [first, _, ..]) => (
                json!({ "address": address(first) }),
                "write the `server` of your kubeconfig".to_owned(),
            ),
            _ => (Value::Null, String::new()),
        }
    }

    fn pool(&self, out: &mut Lines, pool: &Pool<'_>, networks: &Networks<'_>) {
        let (first, naming) = (pool.nodes[0], pool.naming());
        let found = &first.machine.found;
        out.line(1, &format!("{}:", json!(pool.name)), "");
        let role = if first.purpose == Purpose::ControlPlane { "control-plane" } else { "worker" };
        out.key(2, "role", json!(role), &format!("guess: {}", first.evidence));
        let depth = if found.region.is_some() { 4 } else { 2 };
        if let Some(region) = &found.region {
            out.line(2, "regions:", "");
            out.line(3, &format!("{}:", json!(region)), "");
        }
        let id = |node: &&Node<'_>| {
            node.machine.found.id.parse::<u32>().map_or(json!(node.machine.found.id), Value::from)
        };
        out.key(depth, "size", json!(pool.nodes.len()), "");
        out.key(depth, "adopt", pool.nodes.iter().map(id).collect(), "");
        out.key(
            depth,
            "machine-name",
            json!(naming),
            if matches!(naming, Naming::List(_)) { "add names to grow" } else { "" },
        );

        let mut nics = first.nics().enumerate().map(|(index, (nic, address))| {
            let all = || pool.nodes.iter().filter_map(move |node| node.nics().nth(index));
            json!({
                "network": networks.name(nic, address),
                "addresses": Vec::from_iter(all().map(|(_, address)| address.addr())),
                "addressing": nic.leased.then_some("reserved"),
                "macs": nic.leased.then(|| Vec::from_iter(all().map(|(nic, _)| nic.mac))),
            })
        });
        match nics.next() {
            Some(nic) => {
                out.key(depth, "network", nic["network"].clone(), "");
                out.key(
                    depth,
                    "addresses",
                    nic["addresses"].clone(),
                    "add addresses or ranges to grow",
                );
                out.key(
                    depth,
                    "addressing",
                    nic["addressing"].clone(),
                    "guess: a DHCP server knows these MACs",
                );
                out.key(depth, "macs", nic["macs"].clone(), "");
            }
            None => out.line(
                depth,
                "addresses: []",
                "the site knows none: list them in the order of `adopt`",
            ),
        }
        out.key(depth, "nics", json!(Some(Vec::from_iter(nics)).filter(|it| !it.is_empty())), "");

        let is_talos = self.args.flavour == "talos";
        let offered = self
            .inventory
            .images
            .iter()
            .find(|name| name.to_lowercase().contains("talos") == is_talos);
        let (image, remark) = match (&found.image, offered) {
            (Some(own), _) => (own.as_str(), "for new machines"),
            (None, Some(offered)) => (offered.as_str(), "guess: for new machines"),
            (None, None) => {
                ("none", "guess: the site has no image; set one before the pool gets a new machine")
            }
        };
        out.key(depth, "image", json!({ "template": image }), remark);
        let is_shared =
            |tag: &&String| pool.nodes.iter().all(|node| node.machine.found.tags.contains(tag));
        let tags = Vec::from_iter(found.tags.iter().filter(is_shared));
        out.key(depth, "tags", json!(Some(tags).filter(|it| !it.is_empty())), "");
        found
            .keys
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| out.key(depth, key, value.clone(), ""));
    }

    fn leftovers<'n>(
        &self,
        out: &mut Lines,
        nodes: impl Iterator<Item = &'n Node<'n>>,
        removed: &str,
    ) {
        let mut section = |title: &str, lines: Vec<String>| {
            if !lines.is_empty() {
                out.line(0, "", "");
                out.comment(title);
                lines.iter().for_each(|line| out.comment(&format!("  {line}")));
            }
        };
        let others = self
            .others
            .iter()
            .map(|it| format!("{} ({}): {}", it.name, it.machine.found.id, it.evidence));
        section(
            "Left out, on the guess that they are no nodes. They stay yours:",
            others.collect(),
        );
        let mut lost = Vec::new();
        for node in nodes {
            let (found, known) = (&node.machine.found, node.nics().count());
            let nics = (found.nics.len() > known.max(1))
                .then(|| "a NIC whose address is unknown".to_owned());
            lost.extend(
                found
                    .inexpressible
                    .iter()
                    .cloned()
                    .chain(nics)
                    .map(|what| format!("{}: {what}", node.name)),
            );
        }
        if self.state.of_kind("talos_machine_configuration_apply").next().is_some() {
            lost.push("Talos's patches, which may hold secrets: `engine adopt` lists those that new machines need".to_owned());
        }
        section(
            "Not expressed here. A machine keeps these, and one that replaces it would not get them:",
            lost,
        );
        section(
            "To make Terraform let go without destroying, put this in place of these resources:",
            removed.lines().map(str::to_owned).collect(),
        );
    }
}

//! Guesses what each machine is for, and groups the nodes into pools.

use std::collections::{BTreeMap, HashSet};

use ipnet::IpNet;
use poolwright_model::adoption::FoundNic;
use poolwright_model::naming::Naming;

use super::witness::Machine;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    ControlPlane,
    Worker,
    Balancer,
    /// A database, which may have a balancer beside it.
    Support,
    Other,
}

/// The first that matches counts.
const WORDS: [(Purpose, &[&str]); 6] = [
    (Purpose::Worker, &["worker", "workernode", "agent", "minion"]),
    (Purpose::ControlPlane, &["master", "control", "controlplane", "controller", "cp", "ctrl"]),
    (Purpose::Balancer, &["lb", "loadbalancer", "balancer", "haproxy", "nginx"]),
    (Purpose::Support, &["support", "db", "database", "mysql", "mariadb", "postgres"]),
    (Purpose::Other, &["storage", "nfs", "bastion", "jump", "jumphost"]),
    (Purpose::ControlPlane, &["server"]),
];

pub struct Node<'a> {
    pub machine: Machine<'a>,
    pub purpose: Purpose,
    /// Why it is taken for that.
    pub evidence: String,
    /// As a Node would have it.
    pub name: String,
}

pub struct Pool<'a> {
    pub name: String,
    pub nodes: Vec<&'a Node<'a>>,
}

impl Node<'_> {
    /// Its NICs with their addresses, up to the first that has none.
    pub fn nics(&self) -> impl Iterator<Item = (&FoundNic, IpNet)> {
        // A virtual address has a prefix that holds only itself.
        let own = |nic: &FoundNic| {
            nic.addresses.iter().copied().min_by_key(|it| (it.addr().is_ipv6(), it.prefix_len()))
        };
        self.machine.found.nics.iter().map_while(move |nic| Some((nic, own(nic)?)))
    }

    /// Its name without the digits at the end, and those.
    fn stem(&self) -> (&str, &str) {
        self.name.split_at(self.name.trim_end_matches(|c: char| c.is_ascii_digit()).len())
    }
}

fn guess(machine: Machine<'_>) -> Node<'_> {
    let found = &machine.found;
    let resource = machine.resource.map(|it| it.name.clone()).unwrap_or_default();
    let sources = [
        ("name", found.name.clone()),
        ("resource's name", resource),
        ("tags", found.tags.join(" ")),
    ];
    let hit = sources.iter().find_map(|(source, text)| {
        let text = text.to_lowercase();
        let words = Vec::from_iter(text.split(|c: char| !c.is_ascii_alphabetic()));
        WORDS.iter().find_map(|(purpose, known)| {
            let word = known.iter().find(|it| {
                words.iter().any(|word| word == *it || word.strip_suffix('s') == Some(it))
            })?;
            Some((*purpose, format!("`{word}` is in the {source}")))
        })
    });
    let (purpose, evidence) = hit.unwrap_or((Purpose::Worker, "nothing says otherwise".to_owned()));
    Node { name: found.name.to_lowercase().replace(['_', ' '], "-"), machine, purpose, evidence }
}

/// The nodes, and the machines that stay the user's.
pub fn sort(machines: Vec<Machine<'_>>) -> (Vec<Node<'_>>, Vec<Node<'_>>) {
    let mut all = Vec::from_iter(machines.into_iter().map(guess));
    all.sort_by_cached_key(|node| (node.stem().0.to_owned(), node.stem().1.parse::<u64>().ok()));
    let (mut nodes, others): (Vec<_>, _) =
        all.into_iter().partition(|node| node.purpose <= Purpose::Worker);
    if nodes.iter().all(|node| node.purpose == Purpose::Worker)
        && let Some(first) = nodes.first_mut()
    {
        (first.purpose, first.evidence) = (Purpose::ControlPlane, "it is the first".to_owned());
    }
    (nodes, others)
}

/// Machines share a pool if they are named alike and have the same hardware.
pub fn group<'a>(cluster: &str, nodes: &'a [Node<'a>]) -> Vec<Pool<'a>> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        let found = &node.machine.found;
        let nics = Vec::from_iter(
            node.nics()
                .map(|(nic, address)| (address.trunc(), nic.leased, nic.network.to_string())),
        );
        alike
            .entry((node.purpose, node.stem().0, &found.region, found.keys.to_string(), nics))
            .or_default()
            .push(node);
    }
    let mut taken = HashSet::new();
    let pool = |nodes: Vec<&'a Node<'a>>| {
        let stem = nodes[0].stem().0;
        let words = stem
            .strip_prefix(&format!("{cluster}-"))
            .unwrap_or(stem)
            .split(|c: char| !c.is_ascii_alphanumeric());
        let base = Vec::from_iter(words.filter(|word| !word.is_empty()).take(4)).join("-");
        let base = if base.starts_with(|c: char| c.is_ascii_alphabetic()) {
            base
        } else {
            "nodes".to_owned()
        };
        let mut names =
            std::iter::once(base.clone()).chain((2..).map(|n: u32| format!("{base}-{n}")));
        Pool { name: names.find(|name| taken.insert(name.clone())).unwrap_or_default(), nodes }
    };
    alike.into_values().map(pool).collect()
}

impl Pool<'_> {
    /// A pattern if one gives these names, so that the pool can grow.
    pub fn naming(&self) -> Naming {
        let (stem, digits) = self.nodes[0].stem();
        let count = match digits.parse::<u32>() {
            Ok(0) => "n-1".to_owned(),
            Ok(1) | Err(_) => "n".to_owned(),
            Ok(first) => format!("n+{}", first - 1),
        };
        let width = if digits.len() > 1 && digits.starts_with('0') {
            format!(":0{}", digits.len())
        } else {
            String::new()
        };
        let pattern = Naming::Pattern(format!("{stem}{{{count}{width}}}"));
        let fits = (1..)
            .zip(&self.nodes)
            .all(|(n, node)| pattern.name("", "", n).as_ref() == Ok(&node.name));
        if fits {
            pattern
        } else {
            Naming::List(self.nodes.iter().map(|node| node.name.clone()).collect())
        }
    }
}

//! Users' strategic merge patches.

use poolwright_sdk::flavour::*;
use poolwright_sdk::kubernetes::Flags;
use serde_json::{Map, Value};

use crate::facts::Context;
use crate::merge::{fields, fresh, is_deletion, merge};
use crate::numeral::{numeral, unmarked};
use crate::{schema, secrets};

const SECRET: &str = "$secret";
const FILE: &str = "$file";
const TOP_LEVEL: [&str; 5] = ["version", "debug", "persist", "machine", "cluster"];
const IDENTITY: [&str; 3] = ["apiVersion", "kind", "name"];

/// What the engine relies on, and where it is set instead.
const RESERVED: &[(&[&str], &str)] = &[
    (&["machine.type"], "it follows the pool's `role`"),
    (&["machine.network.hostname", "HostnameConfig"], "a node has its machine's name"),
    (
        &["machine.ca", "cluster.ca", "KubeAPIServerCAConfig.issuingCA"],
        "supply a `secrets.yaml` as `secrets.talos`",
    ),
    (
        &["machine.install.image", "UnattendedInstallConfig.installer"],
        "set `schematic` or `installer`, which upgrades use too",
    ),
    (&["cluster.network.dnsDomain", "KubeNetworkConfig.dnsDomain"], "set `dns-domain`"),
    (&["cluster.network.podSubnets", "KubeNetworkConfig.podSubnets"], "set `pod-ranges`"),
    (
        &["cluster.network.serviceSubnets", "KubeNetworkConfig.serviceSubnets"],
        "set `service-ranges`",
    ),
];

/// One document of a patch.
pub struct Patch {
    /// Where it stands in the cluster document.
    pointer: String,
    file: Option<String>,
    /// Empty for the main document.
    kind: String,
    body: Tree,
    /// The names that it gives to `$secret`.
    secrets: Vec<String>,
}

impl Patch {
    /// The host has added their `documents` to those that name a file.
    pub fn list(context: &Context, at: &str, written: &[Map<String, Value>]) -> Vec<Self> {
        let mut patches = Vec::new();
        for (position, patch) in written.iter().enumerate() {
            let mut add = |pointer: String, body: &Value| {
                let mut secrets = Vec::new();
                patches.push(Self {
                    file: patch.get(FILE).and_then(Value::as_str).map(str::to_owned),
                    kind: body["kind"].as_str().unwrap_or_default().to_owned(),
                    body: read(context, &pointer, body, &mut secrets).without_nulls(),
                    pointer,
                    secrets,
                });
            };
            match patch.get(FILE).and(patch.get("documents")).and_then(Value::as_array) {
                Some(documents) => (documents.iter().enumerate())
                    .for_each(|(n, body)| add(format!("{at}/{position}/documents/{n}"), body)),
                None => add(format!("{at}/{position}"), &patch.clone().into()),
            }
        }
        patches
    }

    /// Refuses what is wrong for any machine, and returns the supplied secrets that it names.
    pub fn check(self, context: &Context) -> Result<Vec<String>, Problem> {
        let help = "start with `machine` or `cluster`, or give `apiVersion` and `kind`; \
                    JSON 6902 patches are not supported";
        let (kind, first) = (&self.kind, schema::first_version(&self.kind));
        if !matches!(self.body, Tree::Map(_)) {
            return Err(self.problem("a patch must be a map").help(help));
        } else if kind.is_empty() {
            let mut keys = fields(&self.body).map(|(key, _)| key);
            if let Some(key) = keys.find(|key| !TOP_LEVEL.contains(&key.as_str())) {
                return Err(self.problem(format!("a patch cannot start with `{key}`")).help(help));
            }
        } else if self.body.get(&["apiVersion"]).is_none() {
            return Err(self.problem("a document with a `kind` needs an `apiVersion`"));
        } else if first > context.release.minor {
            let message = format!("Talos {} has no `{kind}`", context.release.talos);
            return Err(self.problem(message).help(format!("it came with Talos 1.{first}")));
        }
        for (paths, instead) in RESERVED {
            if let Some(path) = paths.iter().find(|path| self.touches(path)) {
                return Err(self
                    .problem(format!("a patch may not change `{path}`"))
                    .help(*instead));
            }
        }
        match self.secrets.iter().find(|name| !context.cluster.supplied_secrets.contains(name)) {
            Some(name) => Err(self.problem(format!("there is no `{name}` under `secrets`"))),
            None => Ok(self.secrets),
        }
    }

    /// What it has at a dotted path, or the deletion that takes that path away. A path starts with
    /// its document's kind, if it has one.
    fn at(&self, path: &str) -> Option<&Tree> {
        let mut keys = path.split('.');
        if !self.kind.is_empty() && keys.next() != Some(&self.kind) {
            return None;
        }
        keys.try_fold(
            &self.body,
            |tree, key| if is_deletion(tree) { Some(tree) } else { tree.get(&[key]) },
        )
    }

    /// Whether it sets or deletes the value at a dotted path.
    pub fn touches(&self, path: &str) -> bool {
        self.at(path).is_some()
    }

    /// Whether Talos installs Flannel after it, if it has a say in that.
    pub fn installs_flannel(&self) -> Option<bool> {
        let named = |name: &Tree| is_deletion(name) || *name == tree!("flannel");
        (self.at("cluster.network.cni.name").filter(|name| **name != tree!("")).map(named))
            .or_else(|| self.at("KubeFlannelCNIConfig").map(|document| !is_deletion(document)))
    }

    /// Does to `flags` what it does to the map of flags at a dotted path.
    pub fn change_flags(&self, path: &str, flags: &mut Flags) {
        match self.at(path) {
            Some(given) if is_deletion(given) => *flags = Flags::default(),
            given => given.into_iter().flat_map(fields).for_each(|(name, value)| {
                self.set_flag(&format!("{path}.{name}"), name, value, flags);
            }),
        }
    }

    /// The same for a key that Talos turns into the flag `name`.
    pub fn change_flag(&self, path: &str, name: &str, flags: &mut Flags) {
        if let Some(value) = self.at(path) {
            self.set_flag(path, name, value, flags);
        }
    }

    fn set_flag(&self, path: &str, name: &str, value: &Tree, flags: &mut Flags) {
        let within = path.strip_prefix(&format!("{}.", self.kind)).unwrap_or(path);
        let place = format!("{}/{}", self.pointer, within.replace('.', "/"));
        match value {
            _ if *value == tree!("") => {}
            Tree::Text(text) if text.references().next().is_none() => {
                flags.set(name, unmarked(&text.to_string()), &place);
            }
            Tree::Bool(_) | Tree::Number(_) => flags.set(name, &value.json().to_string(), &place),
            _ => flags.remove(name),
        }
    }

    pub fn apply(&self, documents: &mut Vec<Tree>, minor: u32) -> Result<(), Problem> {
        let same = |document: &Tree| {
            IDENTITY.iter().all(|key| document.get(&[key]) == self.body.get(&[key]))
        };
        let outcome = match documents.iter().position(same) {
            Some(position) if position > 0 && is_deletion(&self.body) => {
                documents.remove(position);
                Ok(())
            }
            Some(position) => merge(&mut documents[position], &self.body, &self.kind, minor),
            // One patch can then serve both roles, of which only one has the document.
            None if is_deletion(&self.body) => Ok(()),
            None => fresh(&self.body, &self.kind).map(|document| documents.push(document)),
        };
        outcome.map_err(|message| self.problem(message))
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        let file = self.file.as_ref().map(|file| format!("{file}: ")).unwrap_or_default();
        Problem::new(&self.pointer, file + &message.into())
    }
}

/// With references for its secrets, whose `names` it adds, and its numbers as they were written.
fn read(context: &Context, at: &str, value: &Value, names: &mut Vec<String>) -> Tree {
    let inside = |key: &str| format!("{at}/{}", key.replace('~', "~0").replace('/', "~1"));
    match value {
        Value::Array(items) => (items.iter().enumerate())
            .map(|(n, item)| read(context, &format!("{at}/{n}"), item, names))
            .collect(),
        Value::Object(map) => match map.get(SECRET) {
            Some(name) => {
                let name = name.as_str().map_or_else(|| name.to_string(), str::to_owned);
                let reference = secrets::in_patch(&name);
                names.push(name);
                reference.into()
            }
            None => {
                Tree::map(map.iter().map(|(key, it)| (key, read(context, &inside(key), it, names))))
            }
        },
        scalar => {
            context.numerals.get(at).map_or_else(|| scalar.into(), |written| numeral(written))
        }
    }
}

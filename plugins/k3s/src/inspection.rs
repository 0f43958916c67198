//! What `engine adopt` reads on a node, and whether the cluster file agrees with it.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_sdk::flavour::adopted::{differs, plain, plain_tree};
use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::check::{pool_setting, setting};
use poolwright_sdk::linux::outside::support;
use poolwright_sdk::linux::script::{Script, YAML};
use poolwright_sdk::linux::system::DEFAULT_DNS_DOMAIN;
use poolwright_sdk::linux::{script, vip};
use serde_json::{Value, json};

use crate::install::BINARY;
use crate::settings::Store;
use crate::{AGENT_TOKEN, DATASTORE_ENDPOINT, Node, SERVER_TOKEN, keys};

const SETTINGS: &str = include_str!("sh/settings.sh");
const INSPECT: Script = script!("inspect", YAML, SETTINGS);
const READ_SECRET: Script = script!("read-secret", SETTINGS);

/// Keys whose values add up. So do those that end in `-arg`.
const LISTS: &[&str] =
    &["cluster-cidr", "disable", "node-label", "node-taint", "service-cidr", "tls-san"];
/// Keys that are each machine's own, or that are judged by another rule.
const NOT_COMPARED: &[&str] = &[
    "advertise-address",
    "agent-token",
    "agent-token-file",
    "bind-address",
    "cluster-cidr",
    "cluster-domain",
    "cluster-init",
    "datastore-endpoint",
    "flannel-iface",
    "node-external-ip",
    "node-ip",
    "node-name",
    "server",
    "service-cidr",
    "token",
    "token-file",
    "write-kubeconfig-mode",
];

/// Values by key, with a list's items apart.
#[derive(Default)]
struct Found(BTreeMap<String, Vec<String>>);

impl Found {
    fn add(&mut self, key: &str, values: impl Iterator<Item = String>) {
        let key = key.trim_end_matches('+');
        let all = self.0.entry(key.to_owned()).or_default();
        if LISTS.contains(&key) {
            values
                .for_each(|value| all.extend(value.split(',').map(|item| item.trim().to_owned())));
        } else if key.ends_with("-arg") {
            all.extend(values.map(|flag| flag.trim_start_matches('-').to_owned()));
        } else {
            *all = values.collect();
        }
    }

    fn list(&self, key: &str) -> &[String] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    fn or(&self, key: &str, default: &str) -> String {
        self.0.get(key).map_or(default.to_owned(), |values| values.join(","))
    }

    /// As a cluster file would say it, whatever the order.
    fn written(&self, key: &str) -> String {
        match self.list(key) {
            [] => String::new(),
            [flag] if flag == "false" => String::new(),
            [one] if !LISTS.contains(&key) && !key.ends_with("-arg") => json!(one).to_string(),
            several => json!(BTreeSet::from_iter(several)).to_string(),
        }
    }
}

impl Node<'_> {
    pub(crate) fn inspection_unit(&self) -> Unit {
        let read = INSPECT
            .run("Read k3s's settings", argv![self.service(), self.cluster.endpoint.to_string()]);
        let datastore = match self.settings.datastore {
            Store::Support => Some(support::PASSWORD),
            Store::External => Some(DATASTORE_ENDPOINT),
            Store::Etcd | Store::Sqlite => None,
        };
        let secrets =
            [SERVER_TOKEN, AGENT_TOKEN].into_iter().chain(datastore).filter(|_| self.is_server());
        let capture = |name| {
            READ_SECRET.run(&format!("Read the {name}"), argv![self.service(), name]).capture(name)
        };
        unit::once("inspect", Moment::Inspect).step(read).steps(secrets.map(capture))
    }

    /// Returns warnings.
    pub(crate) fn judge(&self, answers: &BTreeMap<String, Vec<Value>>) -> Answer<Vec<String>> {
        let Some((facts, documents)) = answers.get("inspect").and_then(|it| it.split_first())
        else {
            return Ok(Vec::new());
        };
        let mut found = Found::default();
        for (key, value) in documents.iter().filter_map(Value::as_object).flatten() {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            found.add(key, values.iter().map(plain));
        }
        let (mut problems, mut warnings) = (self.foundations(facts, &found), Vec::new());
        if adopted::is_adopted(self.machine) {
            problems.extend(self.set_up(facts, &found));
            problems.extend(self.keys(&found, &mut warnings));
        }
        if problems.is_empty() { Ok(warnings) } else { Err(problems) }
    }

    fn foundations(&self, facts: &Value, found: &Found) -> Vec<Problem> {
        if !self.is_server() {
            return Vec::from_iter(adopted::endpoint(self.cluster, &found.or("server", "")));
        }
        let values = [
            ("cluster-cidr", "10.42.0.0/16"),
            ("service-cidr", "10.43.0.0/16"),
            ("cluster-domain", DEFAULT_DNS_DOMAIN),
        ];
        let values = values.map(|(key, default)| found.or(key, default));
        let mut problems = adopted::networking(
            self.cluster,
            &self.settings.dns_domain,
            values.each_ref().map(String::as_str),
        );
        let wanted = self.settings.datastore;
        let store = match (found.0.contains_key("datastore-endpoint"), facts["etcd"] == true) {
            (true, _) if wanted == Store::Support => Store::Support,
            (true, _) => Store::External,
            (false, true) => Store::Etcd,
            (false, false) => Store::Sqlite,
        };
        problems.extend(differs(
            &setting("datastore"),
            "the datastore",
            store.name(),
            wanted.name(),
            "datastore: {}",
        ));
        if facts["endpoint"] != true {
            let message =
                format!("the servers do not find this cluster at {}", self.cluster.endpoint);
            problems.push(
                Problem::new("/endpoint", message)
                    .help("write the address that is in your kubeconfig"),
            );
        }
        problems
    }

    fn set_up(&self, facts: &Value, found: &Found) -> Vec<Problem> {
        let (settings, pool) = (self.settings, &self.machine.pool);
        let mut problems = Vec::new();
        let mut add = |path: String, has: String, help: &str| {
            problems.push(Problem::new(path, format!("the machines of `{pool}` {has}")).help(help));
        };
        if facts["program"] != BINARY {
            add(
                "/flavour".into(),
                format!("run {}", plain(&facts["program"])),
                "only /usr/local/bin/k3s can be adopted",
            );
        }
        let is_written = self.machine.extra.contains("\"/etc/rancher/k3s/registries.yaml\"");
        if (facts["registries"] == true || found.0.contains_key("private-registry"))
            && self.registries().is_none()
            && !is_written
        {
            add(
                setting("registries"),
                "have a registries.yaml".into(),
                "give its content as `registries` or `registries-secret`",
            );
        }
        if ["http-proxy", "https-proxy"].iter().any(|key| found.0.contains_key(*key))
            && settings.proxy.is_none()
        {
            add(setting("proxy"), "use a proxy".into(), "name it under `proxy`");
        }
        let labels =
            Vec::from_iter(self.machine.labels.iter().map(|(key, value)| format!("{key}={value}")));
        let taints = Vec::from_iter(self.machine.taints.iter().map(Taint::to_string));
        for (key, own, stated) in
            [("node-label", "labels", labels), ("node-taint", "taints", taints)]
        {
            for lacking in found
                .list(key)
                .iter()
                .filter(|it| !stated.contains(it) && !stated.contains(&it.replace("=:", ":")))
            {
                add(
                    format!("/pools/{pool}/{own}"),
                    format!("start with `--{key} {lacking}`"),
                    &format!("add it to the pool's `{own}`"),
                );
            }
        }
        let own = [
            &self.cluster.endpoint.host,
            &self.machine.name,
            &machine_address(self.machine).to_string(),
        ]
        .map(String::clone);
        for name in found
            .list("tls-san")
            .iter()
            .filter(|it| !own.contains(it) && !settings.extra_sans.contains(it))
        {
            add(
                setting("extra-sans"),
                format!("start with `--tls-san {name}`"),
                "add it to `extra-sans`",
            );
        }
        if self.is_server() {
            problems
                .extend(vip::misdescribed(self.cluster, facts["vip"].as_str().unwrap_or_default()));
        }
        problems
    }

    /// The keys that the file gives k3s as they are.
    fn keys(&self, found: &Found, warnings: &mut Vec<String>) -> Vec<Problem> {
        let mut wanted = Found::default();
        if let Tree::Map(config) = self.config() {
            for (key, value) in &config {
                let values =
                    if let Tree::List(items) = value { items } else { std::slice::from_ref(value) };
                wanted.add(key, values.iter().map(plain_tree));
            }
        }
        let pool = &self.machine.pool;
        let mut problems = Vec::new();
        for key in BTreeSet::from_iter(found.0.keys().chain(wanted.0.keys()).map(String::as_str)) {
            let (path, write) = match key {
                "http-proxy" | "https-proxy" | "node-label" | "node-taint" | "private-registry"
                | "tls-san" => continue,
                _ if NOT_COMPARED.contains(&key) => continue,
                _ if keys::SECRET.contains(&key) => {
                    warnings.push(format!("new machines of `{pool}` get no `{key}`, unless `files` writes it to /etc/rancher/k3s/config.yaml.d"));
                    continue;
                }
                "disable" => (setting(key), "disable: {}".to_owned()),
                _ if key == "config" || keys::reserved(key).is_some() => {
                    let problem = Problem::new(
                        "/flavour",
                        format!("the machines of `{pool}` start with `--{key}`"),
                    );
                    problems.push(problem.help("a k3s with this setting cannot be adopted"));
                    continue;
                }
                _ if self.is_server() => {
                    (setting("server-config"), format!("server-config: {{ {key}: {{}} }}"))
                }
                _ => (pool_setting(pool, "node-config"), format!("node-config: {{ {key}: {{}} }}")),
            };
            problems.extend(differs(
                &path,
                &format!("`{key}`"),
                &found.written(key),
                &wanted.written(key),
                &write,
            ));
        }
        problems
    }
}

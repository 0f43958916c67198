//! What k3s's manual and source say of roles, keys, tokens, node passwords and restoring, applied
//! to each start.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::objects::Objects;

const AGENT_KEYS: &str = "server token token-file data-dir node-name with-node-id node-ip \
    node-external-ip node-label node-taint kubelet-arg kube-proxy-arg flannel-iface resolv-conf \
    private-registry pause-image snapshotter selinux protect-kernel-defaults lb-server-port debug";
const SERVER_KEYS: &str = "cluster-init agent-token agent-token-file tls-san advertise-address \
    cluster-cidr service-cidr cluster-dns cluster-domain flannel-backend disable \
    disable-network-policy datastore-endpoint etcd-s3-folder secrets-encryption kube-apiserver-arg";
const SAME_ON_ALL_SERVERS: [&str; 6] = [
    "cluster-cidr",
    "cluster-dns",
    "cluster-domain",
    "service-cidr",
    "flannel-backend",
    "datastore-endpoint",
];

/// What the program on the machine reports when it starts.
#[derive(Deserialize)]
pub struct Start {
    role: String,
    version: String,
    /// Its configuration files, as YAML documents.
    config: String,
    token: String,
    #[serde(default)]
    agent_token: String,
    password: String,
    boot: String,
    /// Its name in etcd, if it has data.
    member: String,
    /// What its SQLite file or its database holds, if anything.
    revision: String,
    /// Without its authorities on disk, it reads them from the datastore.
    has_keys: bool,
    /// It is the first start after `--cluster-reset`.
    was_reset: bool,
    /// It is to sign the API's certificate anew.
    regenerate: bool,
    /// It was installed by hand, with the servers' token in its short form and no other.
    by_hand: bool,
}

/// What `k3s server --cluster-reset` reports.
#[derive(Deserialize)]
pub struct Restore {
    config: String,
    token: String,
    snapshot: String,
}

struct Config(Map<String, Value>);

impl Config {
    fn parse(files: &str) -> Result<Self, String> {
        let files: Vec<Map<String, Value>> =
            serde_saphyr::from_multiple(files).map_err(|error| error.to_string())?;
        Ok(Self(files.into_iter().flatten().collect()))
    }

    fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    fn text(&self, key: &str) -> &str {
        self.0.get(key).and_then(Value::as_str).unwrap_or_default()
    }

    fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }
}

impl Start {
    /// A flag that the API server does not have. That is the user's mistake, and breaks no rule.
    pub fn unknown_flag(&self) -> Option<String> {
        let config = Config::parse(&self.config).ok()?;
        let mut flags = config.list("kube-apiserver-arg");
        flags.find(|flag| !flag.starts_with("audit-")).map(str::to_owned)
    }
}

struct Founder {
    token: String,
    agent_token: String,
    config: Map<String, Value>,
}

#[derive(Default)]
pub struct World {
    ca_hash: String,
    pub objects: Objects,
    /// By revision.
    history: Vec<Objects>,
    /// The revision that SQLite or the database holds.
    stored: Option<usize>,
    /// The names that running servers want in the API's certificate.
    pub remembered: BTreeSet<String>,
    /// The address of each server that has ever started, by name.
    servers: BTreeMap<String, String>,
    /// etcd's members: each one's name and address.
    pub members: Vec<(String, String)>,
    /// The node of each start that was accepted, in order.
    pub starts: Vec<String>,
    pub violations: Vec<String>,
    founder: Option<Founder>,
    joins: u32,
}

fn require(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.to_owned()) }
}

impl World {
    pub fn new(ca_hash: String) -> Self {
        Self { ca_hash, ..Self::default() }
    }

    /// Answers with the server's name in etcd, if it has one.
    pub fn start(&mut self, start: &Start) -> Result<String, String> {
        let config = Config::parse(&start.config)?;
        let (name, is_server) = (config.text("node-name"), start.role == "server");
        for key in config.0.keys() {
            let among = |keys: &str| keys.split(' ').any(|known| known == key);
            let valid = among(AGENT_KEYS) || is_server && among(SERVER_KEYS);
            require(valid, &format!("`{key}` is no key of `k3s {}`", start.role))?;
        }
        let dials = config.has("server") && start.member.is_empty();
        if dials {
            let host = config.text("server").split([':', '/']).nth(3).unwrap_or_default();
            require(self.objects.signed.contains(host), "the certificate lacks the endpoint")?;
        }
        self.check_tokens(start, &config, dials)?;
        // Servers that join have a token that pins the CA.
        let founds = is_server && !start.token.starts_with("K10") && !dials;
        if founds && !start.has_keys && !start.revision.is_empty() {
            self.load(&start.revision, name)?;
        }

        let password = format!("{name}.node-password.k3s");
        if start.was_reset {
            self.objects.secrets.remove(&password);
        }
        let hash = json!({ "hash": start.password });
        let is_accepted = self.objects.secret(&password, hash.clone())["data"] == hash;
        // A server that is alone still serves the API, but its Node does not come up.
        require(is_accepted || founds, "node password rejected")?;

        let member = if is_server { self.start_server(start, &config)? } else { String::new() };
        if is_accepted {
            let taints = Value::from_iter(config.list("node-taint").map(taint));
            let new = json!({ "metadata": { "name": name }, "spec": { "taints": taints } });
            self.objects.nodes.entry(name.to_owned()).or_insert(new)["status"] = json!({
                "conditions": [{ "type": "Ready", "status": "True" }],
                "nodeInfo": { "kubeletVersion": start.version, "bootID": start.boot.trim() },
            });
        }
        self.starts.push(name.to_owned());
        Ok(member)
    }

    fn start_server(&mut self, start: &Start, config: &Config) -> Result<String, String> {
        let mut member = start.member.clone();
        if member.is_empty() && (config.has("cluster-init") || config.has("server")) {
            member = self.add_member(config)?;
        }
        let is_known = member.is_empty() || self.members.iter().any(|(name, _)| *name == member);
        require(is_known, "its etcd data is not this cluster's")?;
        self.servers.insert(config.text("node-name").into(), config.text("node-ip").into());
        self.remembered.extend(config.list("tls-san").map(str::to_owned));
        self.objects.merge_names(&mut self.remembered);
        if start.regenerate {
            self.objects.signed.clone_from(&self.remembered);
        }
        Ok(member)
    }

    fn add_member(&mut self, config: &Config) -> Result<String, String> {
        let name = config.text("node-name");
        let taken = self.members.iter().any(|(member, _)| member[..member.len() - 9] == *name);
        require(!taken, "duplicate node name found in etcd")?;
        let member = format!("{name}-{:08x}", self.joins);
        self.joins += 1;
        self.members.push((member.clone(), config.text("node-ip").to_owned()));
        Ok(member)
    }

    fn check_tokens(&mut self, start: &Start, config: &Config, dials: bool) -> Result<(), String> {
        let (token, agent_token) = (start.token.trim(), start.agent_token.trim());
        if start.by_hand {
            let (token, config) = (token.to_owned(), config.0.clone());
            let founder = Founder { agent_token: token.clone(), token: token.clone(), config };
            return require(
                self.founder.get_or_insert(founder).token == token,
                "not the cluster's token",
            );
        }
        let Some(founder) = &self.founder else {
            require(start.role == "server" && !config.has("server"), "no server to join")?;
            require(!token.starts_with("K10"), "the first server cannot know its CA's hash")?;
            require(!agent_token.is_empty() && agent_token != token, "agents would be servers")?;
            let (token, agent_token) = (token.to_owned(), agent_token.to_owned());
            self.founder = Some(Founder { token, agent_token, config: config.0.clone() });
            return Ok(());
        };
        let secure =
            |login: &str, password: &str| format!("K10{}::{login}:{password}", self.ca_hash);
        if start.role == "agent" {
            require(dials, "an agent needs a server")?;
            return require(token == secure("node", &founder.agent_token), "not the agents' token");
        }
        let valid = token == secure("server", &founder.token) || !dials && token == founder.token;
        require(valid && agent_token == founder.agent_token, "not the servers' tokens")?;
        let has_data = !start.member.is_empty() || !start.revision.is_empty();
        // The first server may not have written to the database yet.
        let shares_data = config.has("datastore-endpoint") && token != founder.token;
        require(dials || has_data || shares_data, "this would start a second cluster")?;
        let value = |config: &Map<String, Value>, key: &str| {
            config.get(key).cloned().or(match key {
                "cluster-cidr" => Some(json!("10.42.0.0/16")),
                "service-cidr" => Some(json!("10.43.0.0/16")),
                "cluster-domain" => Some(json!("cluster.local")),
                _ => None,
            })
        };
        let same = |key: &&str| value(&config.0, key) == value(&founder.config, key);
        require(SAME_ON_ALL_SERVERS.iter().all(same), "critical configuration value mismatch")
    }

    /// Answers with the server's name in etcd, of which it is then the only member.
    pub fn restore(&mut self, restore: &Restore) -> Result<String, String> {
        let config = Config::parse(&restore.config)?;
        require(!config.has("server"), "cannot perform cluster-reset while server URL is set")?;
        let password = restore.token.trim().rsplit(':').next();
        let fits = self.founder.as_ref().map(|founder| &*founder.token) == password;
        require(fits, "bootstrap data is encrypted with a different token")?;
        self.load(&restore.snapshot, config.text("node-name"))?;
        self.members.clear();
        self.add_member(&config)
    }

    /// The server `by` begins to serve what its datastore holds.
    fn load(&mut self, revision: &str, by: &str) -> Result<(), String> {
        let found = revision.trim().parse().ok().and_then(|n: usize| self.history.get(n));
        let found = found.ok_or("the data is damaged")?;
        let mut others = self.servers.iter().filter(|(name, _)| *name != by);
        require(!others.any(|(_, address)| is_serving(address)), "another server still runs")?;
        if *found != self.objects {
            self.objects = found.clone();
            // Their watches are ahead of the data, until they start again.
            for node in self.objects.nodes.values_mut() {
                node["status"]["conditions"] = json!([{ "type": "Ready", "status": "Unknown" }]);
            }
        }
        self.remembered.clear();
        Ok(())
    }

    /// The present revision. `stored` is the one that the caller has written.
    pub fn commit(&mut self, stored: Option<usize>) -> usize {
        self.stored = stored;
        if self.history.last() != Some(&self.objects) {
            self.history.push(self.objects.clone());
        }
        self.history.len() - 1
    }

    /// Whether the datastore has caught up. etcd is asked when it is saved, so it never lags.
    pub fn is_stored(&self) -> bool {
        !self.members.is_empty() || self.stored.is_some_and(|n| self.history[n] == self.objects)
    }

    /// What k3s's controller does about a server's Node that asks for it.
    pub fn remove_annotated_member(&mut self, node: &Value) {
        let note =
            |key: &str| &node["metadata"]["annotations"][format!("etcd.k3s.cattle.io/{key}")];
        let has_role = node["metadata"]["labels"]["node-role.kubernetes.io/etcd"].is_string();
        if has_role && note("remove") == "true" {
            self.members.retain(|(name, address)| {
                note("node-name") != name || note("node-address") != address
            });
        }
    }
}

fn is_serving(address: &str) -> bool {
    let address = SocketAddr::new(address.parse().unwrap(), 6443);
    TcpStream::connect_timeout(&address, Duration::from_millis(300)).is_ok()
}

fn taint(text: &str) -> Value {
    let (pair, effect) = text.split_once(':').unwrap();
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    json!({ "key": key, "value": value, "effect": effect })
}

//! The lab as the tests see it, by ways that share no code with the engine.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::support::Project;

pub const ONE: &str = "RegionOne";
pub const TWO: &str = "RegionTwo";
pub const RUN: &str = "run cluster.yaml --yes --skip-bootstrap";
pub const PLAN: &str = "cluster.yaml --skip-bootstrap";
pub const DESTROY: &str = "destroy --yes";

const FIRST_REGIONS_OWN: [&str; 2] = ["volumes", "lbaas/loadbalancers"];
const COLLECTIONS: [&str; 9] = [
    "servers",
    "os-server-groups",
    "images",
    "networks",
    "subnets",
    "ports",
    "routers",
    "floatingips",
    "security-groups",
];

/// A folder that a variable names, in a namespace from which no packet can leave.
pub fn lab_folder(variable: &str) -> String {
    let routes = std::fs::read_to_string("/proc/thread-self/net/route").unwrap();
    let has_way_out = routes.lines().any(|route| route.split('\t').nth(1) == Some("00000000"));
    assert!(!has_way_out, "these tests run only in a network namespace with no default route");
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} must name a running lab"))
}

pub fn clouds_file() -> String {
    format!("{}/clouds.yaml", lab_folder("POOLWRIGHT_OPENSTACK_LAB"))
}

/// A project whose engine is an ordinary member of the lab.
pub fn project(cluster: &str) -> Project {
    let mut project = Project::new();
    project.env("OS_CLIENT_CONFIG_FILE", clouds_file());
    project.env("OS_CLOUD", "lab");
    project.write("cluster.yaml", cluster);
    project
}

/// One control plane on a network that the engine makes. `more` goes on from the pools.
pub fn small_cluster(name: &str, more: &str) -> String {
    format!(
        "name: {name}
flavour: {{ use: kubeadm, version: v1.34.3 }}
admin-access: [198.51.100.0/24]
networks:
  lan: {{ cidr: 192.168.0.0/24, gateway: 192.168.0.1 }}
defaults: {{ image: {{ template: talos }}, openstack: {{ instance-type: d2-2 }} }}
pools:
  control: {{ role: control-plane, size: 1, addresses: 192.168.0.11-192.168.0.19 }}
{more}"
    )
}

#[track_caller]
pub fn output(command: &mut Command, input: &str) -> String {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap_or_else(|error| panic!("cannot start a tool: {error}"));
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// What the `openstack` client prints for a command.
#[track_caller]
pub fn client(cloud: &str, region: &str, line: &str) -> Vec<Value> {
    let mut command = Command::new("openstack");
    command.env("OS_CLIENT_CONFIG_FILE", clouds_file());
    command.args(["--os-cloud", cloud, "--os-region-name", region]);
    let printed = output(command.args(shlex::split(line).unwrap()).args(["-f", "json"]), "");
    match serde_json::from_str(&printed).unwrap() {
        Value::Array(rows) => rows,
        one => vec![one],
    }
}

pub fn texts(list: &Value) -> BTreeSet<&str> {
    list.as_array().unwrap().iter().map(text).collect()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

pub fn decode(base64: &Value) -> String {
    String::from_utf8(STANDARD.decode(text(base64)).unwrap()).unwrap()
}

/// The APIs through curl, which starts many times faster than the client.
pub struct Cloud {
    pub token: String,
    catalog: Vec<Value>,
}

impl Cloud {
    pub fn member() -> Self {
        Self::log_in("lab")
    }

    pub fn admin() -> Self {
        Self::log_in("lab-admin")
    }

    fn log_in(cloud: &str) -> Self {
        let clouds: Value =
            serde_saphyr::from_str(&std::fs::read_to_string(clouds_file()).unwrap()).unwrap();
        let (auth, domain) = (&clouds["clouds"][cloud]["auth"], json!({ "id": "default" }));
        let user =
            json!({ "name": auth["username"], "password": auth["password"], "domain": domain });
        let request = json!({ "auth": {
            "identity": { "methods": ["password"], "password": { "user": user } },
            "scope": { "project": { "name": auth["project_name"], "domain": domain } },
        }});
        let mut curl = curl(&format!("{}/auth/tokens", text(&auth["auth_url"])));
        curl.args(["--json", "@-", "-w", "\n%header{x-subject-token}"]);
        let printed = output(&mut curl, &request.to_string());
        let (body, token) = printed.rsplit_once('\n').unwrap();
        let body: Value = serde_json::from_str(body).unwrap();
        Self { token: token.into(), catalog: body["token"]["catalog"].as_array().unwrap().clone() }
    }

    pub fn address(&self, region: &str, service: &str) -> &str {
        let service = self.catalog.iter().find(|entry| entry["type"] == service).unwrap();
        let mut endpoints = service["endpoints"].as_array().unwrap().iter();
        text(&endpoints.find(|endpoint| endpoint["region"] == region).unwrap()["url"])
    }

    /// The service follows from the path. Returns the answer's one object or list.
    #[track_caller]
    pub fn call(&self, region: &str, method: &str, path: &str, body: Value) -> Value {
        let (service, version) = match path.split(['/', '?']).next().unwrap() {
            "servers" | "os-server-groups" | "flavors" => ("compute", ""),
            "images" => ("image", "/v2"),
            "volumes" | "snapshots" => ("volumev3", ""),
            "lbaas" => ("load-balancer", "/v2"),
            "domains" | "projects" | "roles" | "users" => ("identity", ""),
            _ => ("network", "/v2.0"),
        };
        let mut curl = curl(&format!("{}{version}/{path}", self.address(region, service)));
        curl.args(["-X", method, "-H", "OpenStack-API-Version: compute 2.64,volume 3.42"]);
        curl.args(["-H", &format!("X-Auth-Token: {}", self.token)]);
        if !body.is_null() {
            curl.args(["--json", &body.to_string()]);
        }
        let answer: Value = serde_json::from_str(&output(&mut curl, "")).unwrap_or_default();
        let mut fields = answer.as_object().into_iter().flatten();
        let content = fields.find(|(key, value)| !key.ends_with("links") && !value.is_string());
        content.map(|(_, value)| value.clone()).unwrap_or_default()
    }

    pub fn list(&self, region: &str, path: &str) -> Vec<Value> {
        self.call(region, "GET", path, Value::Null).as_array().unwrap().clone()
    }

    /// The one item of a listing that has this name.
    #[track_caller]
    pub fn named(&self, region: &str, path: &str, name: &str) -> Value {
        let mut found = self.list(region, path);
        found.retain(|item| item["name"] == name);
        assert_eq!(found.len(), 1, "{path} named {name}: {found:?}");
        found.remove(0)
    }

    /// An operator's own network in the first region: `{net}0/24`, which allocates 128 to 249.
    pub fn make_network(&self, name: &str, net: &str) -> Value {
        let network = self.call(ONE, "POST", "networks", json!({ "network": { "name": name } }));
        let subnet = json!({ "subnet": {
            "network_id": network["id"],
            "ip_version": 4,
            "cidr": format!("{net}0/24"),
            "allocation_pools": [{ "start": format!("{net}128"), "end": format!("{net}249") }],
        }});
        self.call(ONE, "POST", "subnets", subnet);
        network
    }

    pub fn delete(&self, region: &str, collection: &str, item: &Value) {
        self.call(region, "DELETE", &format!("{collection}/{}", text(&item["id"])), Value::Null);
    }

    /// A line for each thing that the project can see in these regions.
    pub fn everything(&self, regions: &[&str]) -> BTreeSet<String> {
        let mut lines = BTreeSet::new();
        let all = regions.iter().flat_map(|r| COLLECTIONS.map(|c| (*r, c)));
        for (region, collection) in all.chain(FIRST_REGIONS_OWN.map(|c| (ONE, c))) {
            let items = self.list(region, collection).into_iter();
            lines.extend(
                items.map(|it| format!("{region} {collection} {} {}", it["name"], it["id"])),
            );
        }
        lines
    }

    /// The ID of a new image that no listing shows to other projects.
    pub fn offer_hidden_image(&self) -> String {
        let send = |path: &str, arguments: &[&str]| {
            let mut curl = curl(&format!("{}/v2/images{path}", self.address(ONE, "image")));
            output(curl.args(["-H", &format!("X-Auth-Token: {}", self.token)]).args(arguments), "")
        };
        let image = json!({ "visibility": "community", "os_hidden": true, "disk_format": "raw", "container_format": "bare" });
        let image: Value =
            serde_json::from_str(&send("", &["--json", &image.to_string()])).unwrap();
        let id = text(&image["id"]);
        send(
            &format!("/{id}/file"),
            &["-XPUT", "-HContent-Type: application/octet-stream", "-ddisk"],
        );
        id.to_owned()
    }

    /// Makes an instance type in the first region, unless an earlier run has.
    pub fn offer_instance_type(&self, name: &str, cores: u32, disk_gib: u32) {
        if !self.list(ONE, "flavors").iter().any(|flavor| flavor["name"] == name) {
            let flavor = json!({ "name": name, "vcpus": cores, "ram": 2000 * cores.min(2), "disk": disk_gib });
            self.call(ONE, "POST", "flavors", json!({ "flavor": flavor }));
        }
    }
}

fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--fail-with-body", "--max-time", "120", "--noproxy", "*", url]);
    curl
}

//! An operator's set-up: a simulated site, a database, servers, and tenants with a share each.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use poolwright_proxmox::ProxmoxCredentials;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection};

use crate::support::{Project, Ran, Running, Site, eventually};

pub const SIMULATED: &str = "--simulate --database database";

pub struct Platform {
    pub project: Project,
    pub site: Site,
    pub database: String,
    pub http: reqwest::Client,
}

pub struct Server {
    pub url: String,
    pub process: Running,
}

/// One token's use of one server.
#[derive(Clone)]
pub struct User<'a> {
    platform: &'a Platform,
    pub url: String,
    pub token: String,
}

/// The grants of tenant number `n`, with any further keys of its file.
pub fn tenant_file(n: u32, more: &str) -> String {
    format!(
        "grants:
  addresses: [127.88.{n}.0/24]
  vmids: [{{ first: {}, last: {} }}]
  images: [ubuntu-24.04]
  networks: [vmbr0]
  storages: [ceph]
{more}
",
        10_000 + n * 100,
        10_099 + n * 100
    )
}

/// A cluster within those grants. The addresses are loopback's, and are never contacted.
pub fn cluster_file(n: u32, name: &str, first: u32, workers: u32) -> String {
    format!(
        "name: {name}
flavour: {{ use: kubeadm, version: v1.34.3, settings: {{ cni: none }} }}
networks:
  lan: {{ cidr: 127.88.0.0/16, bridge: vmbr0 }}
defaults: {{ memory: 2GiB, storage: ceph, image: {{ template: ubuntu-24.04 }} }}
pools:
  control: {{ role: control-plane, size: 1, addresses: 127.88.{n}.{first} }}
  workers: {{ size: {workers}, addresses: 127.88.{n}.{}-127.88.{n}.{} }}
",
        first + 1,
        first + 9
    )
}

impl Platform {
    #[expect(deprecated, reason = "ring is the one TLS backend")]
    pub fn new(database: Option<String>) -> Self {
        rustls::crypto::ring::default_provider().install_default().ok();
        let mut project = Project::new();
        let site = project.simulated_site(Default::default());
        let database = database.unwrap_or_else(|| "database".to_owned());
        project.env("POOLWRIGHT_DATABASE", &database);
        let http = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(60));
        let http = http.redirect(reqwest::redirect::Policy::none());
        Self { project, site, database, http: http.tls_certs_only([]).build().unwrap() }
    }

    /// A server with simulated guests, and the tenant `red` with a cluster `shop`. The command line
    /// is pointed at it.
    pub fn with_cluster(flags: &str, tenant_keys: &str) -> (Self, Server) {
        let mut platform = Self::new(Some("database/simulation".into()));
        let server = platform.serve(&format!("{SIMULATED} {flags}"));
        let token = platform.tenant(&server, "red", 1, tenant_keys).token;
        platform.project.env("POOLWRIGHT_SERVER", &server.url);
        platform.project.env("POOLWRIGHT_TOKEN", token);
        platform.project.write("cluster.yaml", cluster_file(1, "shop", 10, 2));
        platform.project.engine("run --yes").success();
        (platform, server)
    }

    pub fn on_postgres() -> Self {
        let server = std::env::var("POOLWRIGHT_POSTGRES").expect("POOLWRIGHT_POSTGRES");
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        let mut url = url::Url::parse(&server).unwrap();
        url.set_path(&name);
        let platform = Self::new(Some(url.into()));
        platform.sql_on(&server, format!("CREATE DATABASE {name}")).unwrap();
        platform
    }

    pub fn sql(&self, sql: &str) -> Result<(), sqlx::Error> {
        let file = format!("sqlite://{}", self.project.path("database/state.db").display());
        self.sql_on(if self.database.contains("://") { &self.database } else { &file }, sql.into())
    }

    pub fn sql_on(&self, url: &str, sql: String) -> Result<(), sqlx::Error> {
        sqlx::any::install_default_drivers();
        self.site.runtime.block_on(async {
            let mut connection = sqlx::AnyConnection::connect(url).await?;
            sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await?;
            connection.close().await
        })
    }

    pub fn site_secret(&self) -> String {
        let ProxmoxCredentials::Token(token) = self.site.site().credentials else { unreachable!() };
        token.expose_secret().to_owned()
    }

    pub fn serve(&self, flags: &str) -> Server {
        let site = if flags.contains("--simulate") { "" } else { "--site site.yaml" };
        let watch = if flags.contains("--watch-every") { "" } else { "--watch-every 0" };
        let mut process =
            self.project.spawn(&format!("serve --listen 127.0.0.1:0 {site} {watch} {flags}"));
        Server { url: process.listening_url(), process }
    }

    pub fn set_tenant(&self, name: &str, file: &str) -> Ran {
        self.project.write(&format!("{name}.yaml"), file);
        self.project.engine(&format!("tenant set {name} {name}.yaml"))
    }

    /// A new tenant with share number `n`, and a token that may apply.
    pub fn tenant(&self, server: &Server, name: &str, n: u32, more: &str) -> User<'_> {
        self.set_tenant(name, &tenant_file(n, more)).success();
        self.user(server, name, "apply")
    }

    pub fn user(&self, server: &Server, tenant: &str, role: &str) -> User<'_> {
        let issued = self.project.engine(&format!("tenant issue {tenant} --role {role}")).success();
        User { platform: self, url: server.url.clone(), token: issued.stdout.trim().to_owned() }
    }

    /// `ACTION DETAIL` of each entry.
    pub fn audit(&self, tenant: &str) -> Vec<String> {
        let log = self.project.engine(&format!("tenant audit {tenant}")).success().stdout;
        let entries = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        entries
            .map(|e| format!("{} {}", e["action"].as_str().unwrap(), e["detail"].as_str().unwrap()))
            .collect()
    }

    pub fn vm_names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.site.vms().iter().map(|vm| vm.config["name"].clone()));
        names.sort();
        names
    }
}

impl Server {
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.process.child),
            signal,
        )
        .unwrap();
    }
}

impl User<'_> {
    /// Runs a command through the server, with this token.
    pub fn engine(&self, line: &str) -> Ran {
        let mut command = self.platform.project.command(&Vec::from_iter(line.split_whitespace()));
        Ran::of(command.env("POOLWRIGHT_SERVER", &self.url).env("POOLWRIGHT_TOKEN", &self.token))
    }

    pub fn put_secret(&self, name: &str, value: &str, clusters: Value) -> u16 {
        let body = json!({ "value": BASE64_STANDARD.encode(value), "clusters": clusters });
        self.send("PUT", &format!("/v1/secrets/{name}"), body.to_string().into()).0
    }

    /// The status, and the body as JSON or else as text. A refusal for haste is waited out.
    pub fn send(&self, method: &str, path: &str, body: Vec<u8>) -> (u16, Value) {
        let mut answer = (0, Value::Null);
        eventually("a request to be let in", 30, || {
            answer = self.send_once(method, path, body.clone());
            answer.0 != 429
        });
        answer
    }

    pub fn send_once(&self, method: &str, path: &str, body: Vec<u8>) -> (u16, Value) {
        let request =
            self.platform.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        let request =
            if self.token.is_empty() { request } else { request.bearer_auth(&self.token) };
        self.platform.site.runtime.block_on(async {
            let response =
                request.header("content-type", "application/json").body(body).send().await.unwrap();
            let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
            (status, serde_json::from_str(&text).unwrap_or(json!(text)))
        })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.send("GET", path, Vec::new());
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    pub fn post(&self, path: &str, body: Value) -> (u16, Value) {
        self.send("POST", path, body.to_string().into())
    }

    pub fn upload(&self, bytes: &[u8]) -> String {
        let digest = poolwright_model::text::sha256(bytes);
        assert_eq!(self.send("PUT", &format!("/v1/components/{digest}"), bytes.to_vec()).0, 204);
        digest
    }

    /// The run, once it has been planned or refused.
    pub fn propose(&self, goal: Value) -> Value {
        let (status, run) =
            self.post("/v1/runs", json!({ "goal": goal, "options": { "skip_bootstrap": true } }));
        assert_eq!(status, 200, "{run}");
        self.settled(&run)
    }

    pub fn plan(&self, text: &str) -> Value {
        self.propose(json!({ "document": { "name": "cluster.yaml", "text": text } }))
    }

    pub fn approve(&self, run: &Value) -> (u16, Value) {
        assert!(run["plan"].is_object(), "{run}");
        self.post(&format!("{}/approve", path_of(run)), json!({ "digest": run["plan"]["digest"] }))
    }

    /// Approves the run, and returns it once it is over.
    #[track_caller]
    pub fn apply(&self, run: &Value) -> Value {
        let (status, body) = self.approve(run);
        assert_eq!(status, 200, "{body}\n{}", run["failures"]);
        self.settled(run)
    }

    #[track_caller]
    pub fn build(&self, text: &str) -> Value {
        let run = self.apply(&self.plan(text));
        assert_eq!(run["phase"], "succeeded", "{}", run["failures"]);
        run
    }

    pub fn settled(&self, run: &Value) -> Value {
        let mut now = Value::Null;
        eventually("a run to settle", 150, || {
            now = self.get(&path_of(run));
            !["queued", "planning", "approved", "applying"]
                .iter()
                .any(|phase| now["phase"] == *phase)
        });
        now
    }
}

pub fn path_of(run: &Value) -> String {
    format!("/v1/runs/{}", run["id"].as_str().unwrap())
}

#[track_caller]
pub fn assert_failed(run: &Value, reason: &str) {
    let failures = run["failures"].to_string();
    assert!(
        run["phase"] == "failed" && failures.contains(reason),
        "no {reason:?} in {} {failures}",
        run["phase"]
    );
}

//! Writes to the API through its endpoint while the engine works. No write is tried twice.

use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::lab::{eventually, succeed};
use crate::site::Site;

const PAUSE: Duration = Duration::from_millis(200);
/// After this a client of the probe gives up.
const PATIENCE: &str = "15";
const MOST_WRITES: usize = 10_000;
/// One for each control plane.
const MOST_UNLUCKY: usize = 3;
const PROXY_PORT: u16 = 8001;
const PATH: &str = "/api/v1/namespaces/default/configmaps";

pub struct Probe {
    clients: [Client; 2],
    proxy: Child,
}

struct Client {
    name: String,
    stop: Sender<()>,
    thread: JoinHandle<Tally>,
}

#[derive(Default)]
struct Tally {
    accepted: usize,
    /// Met an API server in the instant that it ended. Kubernetes' client libraries send these again.
    told_to_retry: usize,
    /// etcd dropped the write, as it does in the instant that it changes its leader. It names that
    /// cause only at times.
    lost_to_election: usize,
    failures: Vec<String>,
    slowest: Duration,
}

impl Site {
    /// One client dials for each write. The other is `kubectl proxy`, which keeps one connection
    /// open, as a controller does.
    pub fn start_probe(&self, name: &str) -> Probe {
        let extract = r#"for part in certificate-authority client-certificate client-key; do
            sed -n "s/^ *$part-data: //p" kubeconfig | base64 -d >$part; done"#;
        succeed(self.command("sh").args(["-ec", extract]));
        let mut proxy = self.lab.kubectl(&self.path("kubeconfig"));
        proxy.args(["proxy", &format!("--port={PROXY_PORT}")]).stdout(Stdio::null());
        let proxy = proxy.spawn().unwrap();
        let listens = || std::net::TcpStream::connect(("127.0.0.1", PROXY_PORT)).ok();
        eventually("kubectl proxy", 30, listens);

        let server = self.kubectl("config view -o jsonpath={..server}");
        let clients = [("new", server), ("open", format!("http://127.0.0.1:{PROXY_PORT}"))];
        let start = |(kind, server)| self.start_client(format!("{name}-{kind}-connection"), server);
        Probe { clients: clients.map(start), proxy }
    }

    fn start_client(&self, name: String, server: String) -> Client {
        let (stop, stopped) = mpsc::channel();
        let (work, label) = (self.lab.work(), name.clone());
        let thread = thread::spawn(move || {
            let (mut tally, began) = (Tally::default(), Instant::now());
            let goes_on = |_: &usize| stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout);
            for n in (0..MOST_WRITES).take_while(goes_on) {
                let metadata = serde_json::json!({
                    "name": format!("{label}-{n}"),
                    "labels": { "probe": label },
                });
                let mut curl = Command::new("curl");
                curl.args(["-sS", "--fail-with-body", "--noproxy", "*", "-m", PATIENCE])
                    .args(["-w", "%{stderr}%{http_code}, retry after: %header{retry-after}."])
                    .args(["--cacert", "certificate-authority"])
                    .args(["--cert", "client-certificate", "--key", "client-key"])
                    .args(["--json", &format!(r#"{{"metadata":{metadata}}}"#)])
                    .arg(format!("{server}{PATH}"));
                let sent = Instant::now();
                let answer = curl.current_dir(&work).output().unwrap();
                tally.slowest = tally.slowest.max(sent.elapsed());
                if answer.status.success() {
                    tally.accepted += 1;
                } else if answer.stderr.ends_with(b"503, retry after: 1.")
                    // `kubectl proxy` cannot send a body twice, and answers for the server.
                    || String::from_utf8_lossy(&answer.stdout).contains("graceful shutdown GOAWAY")
                {
                    tally.told_to_retry += 1;
                } else if String::from_utf8_lossy(&answer.stdout)
                    .contains("etcdserver: request timed out")
                {
                    tally.lost_to_election += 1;
                } else {
                    let said = [answer.stderr, answer.stdout].concat();
                    let said = String::from_utf8_lossy(&said).replace('\n', " ");
                    tally.failures.push(format!("{label}, at {:.0?}: {said}", sent - began));
                }
            }
            tally
        });
        Client { name, stop, thread }
    }

    /// Prints the figures, checks that every accepted write is stored, and returns the failures.
    pub fn end_probe(&self, Probe { clients, mut proxy }: Probe) -> Vec<String> {
        let tallies = clients.map(|Client { name, stop, thread }| {
            drop(stop);
            (name, thread.join().unwrap())
        });
        proxy.kill().unwrap();
        proxy.wait().unwrap();
        let mut all = Vec::new();
        for (name, Tally { accepted, told_to_retry, lost_to_election, failures, slowest }) in
            tallies
        {
            let (failed, rest) = (failures.len(), told_to_retry + lost_to_election);
            let writes = accepted + rest + failed;
            self.stage(&format!(
                "{name}: of {writes}, {told_to_retry} were told to retry, {lost_to_election} met an \
                 election and {failed} failed otherwise; \
                 slowest {slowest:.1?}"
            ));
            assert!(rest <= MOST_UNLUCKY, "{name}");
            let stored = self.kubectl(&format!("get configmaps -l probe={name} -o name"));
            assert!((accepted..=writes).contains(&stored.lines().count()), "{name}");
            assert!(accepted > 50, "{name} has hardly written");
            all.extend(failures);
        }
        all
    }
}

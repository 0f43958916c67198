//! A folder that real apt and dpkg take for the root, and repositories for it on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use poolwright_sdk::linux::testing::{Rehearsal, feed, unit};
use tempfile::TempDir;

use crate::*;

const MOST_REQUESTS: usize = 2000;

pub struct Machine {
    pub root: Rehearsal,
    /// Of the repositories' server.
    pub url: String,
    children: Vec<Child>,
    published: TempDir,
    _folder: TempDir,
}

impl Machine {
    /// As a cloud image: it has a source, and no package lists.
    pub fn new() -> Self {
        let published = TempDir::new().unwrap();
        let mut publish = Command::new("bash");
        publish.args(["-c", include_str!("publish.sh")]).current_dir(published.path());
        let output = feed(&mut publish, "");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let url = serve(published.path().join("www"));

        let (folder, root) = scripts::machine();
        let top = folder.path().display();
        root.sh("mkdir -p /etc/apt/{apt.conf,preferences,sources.list}.d /var/lib/dpkg/updates \
                 /var/lib/apt/lists/partial var/cache/apt/archives/partial var/log/apt; : >/var/lib/dpkg/status")
            .unwrap();
        root.write(
            "/etc/apt/root.conf",
            &format!(
                "Dir \"{top}/\";\nDir::State::status \"{top}/var/lib/dpkg/status\";\n\
                 Dir::Bin::dpkg \"{top}/bin/dpkg\";\nAPT::Sandbox::User \"root\";\n\
                 Acquire::http::Pipeline-Depth 0;\nAcquire::Retries 0;\nAcquire::http::Timeout 5;\n"
            ),
        );
        let trust = "--certsconf /etc/none --localcertsdir /usr/local/share/ca-certificates \
                     --etccertsdir /etc/ssl/certs --hooksdir /etc/none";
        for (program, options) in [
            ("apt-get", "-o Acquire::https::CaInfo=/etc/ssl/certs/ca-certificates.crt"),
            ("apt-mark", ""),
            ("curl", ""),
            ("dpkg", &format!("--root={top} --log=/dev/null --force-not-root")),
            ("dpkg-query", "--admindir=/var/lib/dpkg"),
            ("update-ca-certificates", trust),
        ] {
            let environment = "PATH=/usr/sbin:/usr/bin:/sbin:/bin APT_CONFIG=/etc/apt/root.conf";
            root.stub(program, &format!("export {environment}; exec {program} {options} \"$@\""));
        }
        root.write("/etc/apt/sources.list", &format!("deb {url}/debian /\n"));
        let machine = Self { root, url, children: Vec::new(), published, _folder: folder };
        let key = machine.published("www/debian/Release.key");
        machine.root.write("/etc/apt/trusted.gpg.d/debian.asc", &key);
        for file in ["/etc/ssl/certs/ca-certificates.crt", "/usr/local/share/ca-certificates/a.crt"]
        {
            machine.root.write(file, &machine.published("public.crt"));
        }
        machine
    }

    pub fn published(&self, path: &str) -> String {
        fs::read_to_string(self.published.path().join(path)).unwrap()
    }

    pub fn unpublish(&self, folder: &str) {
        fs::remove_dir_all(self.published.path().join("www").join(folder)).unwrap();
    }

    /// A control plane's recipe, with the server as its `package-mirror`.
    pub fn recipe(&self, version: &str, mut settings: Value) -> Recipe {
        settings["package-mirror"] = json!(self.url);
        recipe(&Cluster { version: version.into(), ..sample(settings) }, CONTROL_PLANE)
    }

    pub fn prepare(&self, settings: Value) -> Result<String, String> {
        self.root.run_unit(unit(&self.recipe(VERSION, settings), "system"))
    }

    pub fn install(&self, version: &str, settings: Value) -> Result<String, String> {
        self.root.run(&unit(&self.recipe(version, settings), "kubernetes").steps[0])
    }

    /// Such as `hold ok installed 1.34.3-1.1`, or nothing.
    pub fn status(&self, package: &str) -> String {
        self.root
            .sh(&format!("dpkg-query -Wf '${{Status}} ${{Version}}' {package}"))
            .unwrap_or_default()
    }

    /// Has another process hold one of apt's locks until the step has waited so often.
    pub fn lock(&mut self, file: &str, waits: u32) {
        let hold = r#"open my $file, ">>", shift or die; my $lock = pack "s x64", F_WRLCK;
                      fcntl $file, F_SETLK, $lock or die; $| = 1; print "held\n"; <STDIN>"#;
        let mut perl = Command::new("perl");
        perl.args(["-MFcntl", "-e", hold]).arg(self.root.path(file));
        let (holder, _) = self.start(&mut perl, "held");
        self.root.write("/calls", "");
        let calls = self.root.path("/calls");
        let count = format!("$(grep -c '^sleep 5' {calls:?})");
        self.root.stub("sleep", &format!("[ {count} != {waits} ] || [ $1 != 5 ] || kill {holder}"));
    }

    /// The URL of a server that has `/mirror` over TLS, with the certificate `company.crt`.
    pub fn serve_tls(&mut self) -> String {
        let mut openssl = Command::new("openssl");
        openssl.args(["s_server", "-HTTP", "-accept", "127.0.0.1:0", "-naccept", "200"]);
        openssl.args(["-cert", "../company.crt", "-key", "../company.key"]);
        openssl.current_dir(self.published.path().join("tls")).stderr(Stdio::null());
        format!("https://{}", self.start(&mut openssl, "ACCEPT ").1)
    }

    /// Gives the process's ID, and what follows `ready` in its output.
    fn start(&mut self, command: &mut Command, ready: &str) -> (u32, String) {
        self.children.push(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let child = self.children.last_mut().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let rest = lines.find_map(|line| line.unwrap().strip_prefix(ready).map(String::from));
        (child.id(), rest.unwrap())
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        for child in &mut self.children {
            child.kill().and_then(|()| child.wait()).ok();
        }
    }
}

fn serve(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().take(MOST_REQUESTS).flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
            let (status, body) = match fs::read(folder.join(&path[1..])) {
                Ok(body) => ("200 OK", body),
                Err(_) => ("404 Not Found", Vec::new()),
            };
            let length = body.len();
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
            );
            stream.write_all(&[head.as_bytes(), &body].concat()).ok();
        }
    });
    url
}

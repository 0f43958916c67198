//! The system's own sshd on loopback, in namespaces that keep the host as it is.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use poolwright_model::Result;
use poolwright_model::fleet::{
    DetachedCommand, Fleet, Purpose, Reply, ShellCall, SshKey, SshLogin, Target,
};
use poolwright_model::grants::Grants;
use poolwright_model::wit::bootstrap::Datastore;
use poolwright_model::wit::steps::Moment;
use poolwright_remote::{Dialer, Remote};
use tempfile::TempDir;
use uuid::Uuid;

use super::text;

pub struct Machine {
    folder: TempDir,
    power: Option<Child>,
    pub remote: Remote,
    pub target: Target,
    pub login: SshLogin,
}

pub fn direct() -> Remote {
    Remote::new(Dialer::new(None, &Grants::default()))
}

pub fn command(receipt: &str, argv: &[&str]) -> DetachedCommand {
    DetachedCommand {
        receipt: receipt.into(),
        argv: argv.iter().map(|&word| word.into()).collect(),
        stdin: None,
        deadline: Duration::from_secs(60),
        capture: false,
    }
}

impl Machine {
    /// Running, with its host key pinned.
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let remote = direct();
        let key = remote.generate_ssh_key().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut machine = Self {
            folder,
            power: None,
            remote,
            target: Target {
                machine: "demo-control-1".into(),
                instance: Uuid::new_v4(),
                address: [127, 0, 0, 1].into(),
            },
            login: SshLogin {
                user: "tester".into(),
                port,
                key: SshKey::Private(Arc::new(key)),
                host_key: None,
            },
        };
        let SshKey::Private(key) = &machine.login.key else { unreachable!() };
        machine.put("client", 0o600, &text(key));
        machine.put("client.pub", 0o644, &(machine.remote.public_ssh_key(key).unwrap() + "\n"));
        let config = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {0}/ed25519\nHostKey {0}/ecdsa\nPidFile none\n\
             AuthorizedKeysFile /home/%u/.ssh/authorized_keys\nSubsystem sftp internal-sftp\n\
             PasswordAuthentication no\nPermitRootLogin yes\nUsePAM yes\n",
            machine.folder.path().display()
        );
        machine.put("sshd_config", 0o644, &config);
        machine.new_host_keys();
        machine.power_on();
        machine.login.host_key = Some(machine.host_key().await.unwrap());
        machine
    }

    /// A file of the machine's, as the host sees it. `data` is its /srv, `bin` its /usr/local/bin.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn put(&self, name: &str, mode: u32, content: &str) {
        fs::write(self.path(name), content).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn logins(&self) -> usize {
        self.read("sshd.log").matches("Accepted publickey").count()
    }

    pub fn new_host_keys(&self) {
        for kind in ["ed25519", "ecdsa"] {
            fs::remove_file(self.path(kind)).ok();
            let mut keygen = Command::new("ssh-keygen");
            keygen.args(["-q", "-N", "", "-C", "", "-t", kind, "-f"]).arg(self.path(kind));
            assert!(keygen.status().unwrap().success());
        }
    }

    pub fn power_on(&mut self) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/remote/support/machine.sh");
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "--pid", "--mount-proc", "--kill-child", "sh", script]);
        self.power = Some(unshare.arg(self.folder.path()).spawn().unwrap());
        self.await_port(true);
    }

    pub fn power_off(&mut self) {
        if let Some(mut power) = self.power.take() {
            power.kill().unwrap();
            power.wait().unwrap();
            self.await_port(false);
        }
    }

    fn await_port(&self, open: bool) {
        let reached = (0..600).any(|_| {
            std::thread::sleep(Duration::from_millis(50));
            TcpStream::connect(("127.0.0.1", self.login.port)).is_ok() == open
        });
        assert!(reached, "sshd did not {}", if open { "start" } else { "stop" });
    }

    pub async fn await_file(&self, name: &str) {
        for _ in 0..600 {
            if self.path(name).exists() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        panic!("{name} did not appear");
    }

    pub async fn host_key(&self) -> Result<String> {
        self.remote.host_key(&self.target, &self.login).await
    }

    pub async fn call(&self, call: ShellCall) -> Result<Reply> {
        let purpose = Purpose {
            ends_unit: true,
            cluster: Uuid::nil(),
            subject: self.target.machine.clone(),
            control_plane: true,
            moment: Moment::Prepare,
            datastore: Datastore::Voting,
            kubernetes_version: "v1.34.3".into(),
            title: "a test".into(),
        };
        self.remote.shell(&self.target, &self.login, &purpose, call).await
    }

    pub async fn run(&self, run: DetachedCommand) -> Reply {
        self.call(ShellCall::Run(run)).await.unwrap()
    }

    pub async fn sh(&self, line: &str) -> String {
        text(&self.run(command("line", &["sh", "-c", line])).await.stdout)
    }

    pub async fn recall(&self, receipt: &str) -> Reply {
        self.call(ShellCall::Recall { receipt: receipt.into() }).await.unwrap()
    }

    /// Starts a command and walks away from it once it has made /srv/started.
    pub async fn abandon(&self, run: DetachedCommand) {
        tokio::select! {
            _ = self.run(run) => panic!("the command ended early"),
            () = self.await_file("data/started") => {}
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.power_off();
    }
}

//! A simulated Proxmox site with lab machines behind its VMs, and an engine that is pointed at it.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use serde_json::Value;

use crate::lab::{self, Lab, eventually, succeed};

/// Longer than the slowest run, an upgrade of three control planes.
const RUN_SECONDS: u64 = 1200;

pub struct Site {
    sim: Child,
    began: Instant,
    pub lab: Lab,
}

/// An engine that is killed when this is dropped.
pub struct Running {
    process: Child,
    log: PathBuf,
    start: usize,
}

impl Site {
    pub fn start(name: &str) -> Self {
        let lab = Lab::start(name);
        let work = lab.work();
        // A script, so that a lab that is kept can be driven by hand in the same way.
        let script = format!(
            "#!/bin/sh\ncd '{}' && verb=$1 && shift\nexport XDG_CONFIG_HOME=$PWD/config XDG_CACHE_HOME=$PWD/cache\nexport POOLWRIGHT_BACKUP_PASSPHRASE=for-the-lab-alone POOLWRIGHT_EVERY_STEP=1\nexec '{}' \"$verb\" --site site.yaml \"$@\"\n",
            work.display(),
            env!("CARGO_BIN_EXE_engine"),
        );
        fs::write(work.join("engine"), script).unwrap();
        fs::set_permissions(work.join("engine"), fs::Permissions::from_mode(0o755)).unwrap();

        let log = File::create(work.join("sim.log")).unwrap();
        let sim = Command::new(env!("CARGO_BIN_EXE_engine"))
            .args(["sim", "--listen", "127.0.0.1:8006", "--site-out", "site.yaml", "--hook"])
            .arg(lab.hook())
            .current_dir(&work)
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let site = Self { sim, began: Instant::now(), lab };
        eventually("the simulator", 30, || site.path("site.yaml").exists().then_some(()));
        site
    }

    pub fn stage(&self, what: &str) {
        eprintln!("[{:4} s] {what}", self.began.elapsed().as_secs());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.lab.work().join(name)
    }

    /// A program in the work folder, with the key file that `engine` uses there.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.lab.work()).env("XDG_CONFIG_HOME", self.path("config"));
        command.env("POOLWRIGHT_EVERY_STEP", "1");
        command
    }

    pub fn engine(&self, arguments: &[&str]) -> Command {
        let mut engine = Command::new(self.path("engine"));
        engine.args(arguments).stdin(Stdio::null());
        engine
    }

    /// Everything that the engines started by `spawn` have printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("engine.log")).unwrap_or_default()
    }

    pub fn spawn(&self, arguments: &[&str]) -> Running {
        let (log, start) = (self.path("engine.log"), self.log().len());
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let mut engine = self.engine(arguments);
        let process = engine.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Running { process, log, start }
    }

    /// Runs the engine, which must end with `code`, and returns what it printed.
    #[track_caller]
    pub fn expect(&self, code: i32, arguments: &[&str]) -> String {
        let mut running = self.spawn(arguments);
        let status = eventually("the engine", RUN_SECONDS, || running.process.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "engine {arguments:?}");
        running.output()
    }

    /// Applies cluster.yaml, after which nothing may be left to do.
    #[track_caller]
    pub fn converge(&self) -> String {
        let output = self.expect(0, &["run", "cluster.yaml", "--yes"]);
        self.expect(0, &["plan", "cluster.yaml", "--detailed-exitcode"]);
        output
    }

    /// Applies cluster.yaml, and sends SIGKILL once the shell line succeeds on `machine`.
    #[track_caller]
    pub fn kill_run_when(&self, machine: &str, line: &str) {
        self.kill_when(&["run", "cluster.yaml", "--yes"], machine, line);
    }

    #[track_caller]
    pub fn kill_when(&self, arguments: &[&str], machine: &str, line: &str) {
        let mut running = self.spawn(arguments);
        eventually(line, RUN_SECONDS, || {
            assert!(running.process.try_wait().unwrap().is_none(), "the engine ended early");
            self.lab.try_sh(machine, line).status.success().then_some(())
        });
    }

    /// Runs a shell line over the engine's own login. It must succeed.
    #[track_caller]
    pub fn ssh(&self, machine: &str, line: &str) -> String {
        succeed(&mut self.engine(&["ssh", machine, "--", line]))
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = fs::read_to_string(self.path(name)).unwrap();
        assert!(text.contains(from), "{name} has no {from:?}");
        self.write(name, &text.replace(from, to));
    }

    /// A call of the Proxmox API that the engine knows nothing of.
    fn proxmox(&self, method: &str, path: &str) -> Value {
        self.proxmox_with(method, path, &[])
    }

    fn proxmox_with(&self, method: &str, path: &str, fields: &[String]) -> Value {
        let mut curl = Command::new("curl");
        curl.args(fields.iter().flat_map(|field| ["--data-urlencode", field]));
        curl.args(["-sSk", "--fail-with-body", "--noproxy", "*", "-m", "30", "-X", method]);
        curl.args(["-H", "Authorization: PVEAPIToken=sim@pve!engine=simulated"]);
        let answer = succeed(curl.arg(format!("https://127.0.0.1:8006/api2/json{path}")));
        serde_json::from_str::<Value>(&answer).unwrap()["data"].take()
    }

    /// The site's VMs, without its templates.
    pub fn vms(&self) -> Vec<Value> {
        let mut vms: Vec<Value> =
            serde_json::from_value(self.proxmox("GET", "/cluster/resources?type=vm")).unwrap();
        vms.retain(|vm| vm["template"] != 1);
        vms
    }

    /// Calls on a VM that start tasks, each awaited. An action is the rest of the path.
    pub fn by_hand(&self, name: &str, calls: &[(&str, &str)]) {
        let vm = self.vms().into_iter().find(|vm| vm["name"] == name).unwrap();
        let host = vm["node"].as_str().unwrap();
        for (method, action) in calls {
            let task = self.proxmox(method, &format!("/nodes/{host}/qemu/{}{action}", vm["vmid"]));
            self.await_task(host, &task);
        }
    }

    fn await_task(&self, host: &str, task: &Value) {
        let status = format!("/nodes/{host}/tasks/{}/status", task.as_str().unwrap());
        let done = || (self.proxmox("GET", &status)["exitstatus"] == "OK").then_some(());
        eventually("a task of Proxmox", 60, done);
    }

    /// Makes and starts VM 300 + `host` at 10.77.0.`host`. The key `users-key` lets `owner` in.
    pub fn make_by_hand(&self, name: &str, host: u8) {
        if !self.path("users-key").exists() {
            succeed(self.command("ssh-keygen").args([
                "-q",
                "-t",
                "ed25519",
                "-N",
                "",
                "-f",
                "users-key",
            ]));
        }
        let key = fs::read_to_string(self.path("users-key.pub")).unwrap();
        let all = self.proxmox("GET", "/cluster/resources?type=vm");
        let template = all.as_array().unwrap().iter().find(|vm| vm["name"] == "debian-12").unwrap();
        let (node, vmid) = (template["node"].as_str().unwrap(), 300 + u32::from(host));
        let clone = [format!("newid={vmid}"), format!("name={name}"), "full=1".into()];
        let config = [
            format!("net0=virtio=02:00:00:00:01:{host:02x},bridge=vmbr0"),
            format!("ipconfig0=ip=10.77.0.{host}/24,gw=10.77.0.1"),
            format!(
                "sshkeys={}",
                String::from_iter(key.trim().bytes().map(|byte| format!("%{byte:02X}")))
            ),
            "ciuser=owner".into(),
            "cores=2".into(),
            "memory=4096".into(),
            "tags=k8s".into(),
        ];
        for (method, path, fields) in [
            ("POST", format!("{}/clone", template["vmid"]), &clone[..]),
            ("POST", format!("{vmid}/config"), &config),
            ("PUT", format!("{vmid}/resize"), &["disk=scsi0".into(), "size=20G".into()]),
            ("POST", format!("{vmid}/status/start"), &[]),
        ] {
            self.await_task(
                node,
                &self.proxmox_with(method, &format!("/nodes/{node}/qemu/{path}"), fields),
            );
        }
    }

    /// Writes cluster.yaml from the VMs that [`Self::make_by_hand`] has made.
    pub fn import(&self, flavour: &str, version: &str) {
        let flags = [
            "import",
            "--tag",
            "k8s",
            "--name",
            "prod",
            "--flavour",
            flavour,
            "--flavour-version",
            version,
        ];
        self.write("cluster.yaml", &succeed(&mut self.engine(&flags)));
    }

    /// `engine adopt` must end with `code`, and say all of `words`.
    #[track_caller]
    pub fn adopt(&self, code: i32, words: &[&str]) {
        let output = self.expect(code, &["adopt", "--ssh-key", "users-key", "--yes"]);
        assert!(words.iter().all(|word| output.contains(word)), "{words:?}\n{output}");
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if lab::is_kept() {
            eprintln!("the simulator is still running, as process {}", self.sim.id());
        } else {
            self.sim.kill().ok();
            self.sim.wait().ok();
        }
    }
}

impl Running {
    /// Its exit status, once it has ended.
    pub fn ended(&mut self) -> Option<i32> {
        self.process.try_wait().unwrap().and_then(|status| status.code())
    }

    fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()[self.start..]).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
        if std::thread::panicking() {
            eprintln!("{}", self.output());
        }
    }
}

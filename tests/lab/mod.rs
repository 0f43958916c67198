//! A kube lab for one test: machines with real sshd, systemd and containerd, and no route out.
//! Include it with `#[path = "../lab/mod.rs"] mod lab;`. It needs root.

// Each test binary uses a part of it.
#![allow(dead_code)]

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};
use std::{env, io, thread};

/// The Kubernetes versions that the lab has.
pub const OLDER: &str = "1.33.4";
pub const NEWER: &str = "1.34.3";
/// The cluster file's entry for the lab's network. Machines may have 10.77.0.10 to 10.77.0.250.
pub const NETWORK: &str = "{ cidr: 10.77.0.0/24, gateway: 10.77.0.1, bridge: vmbr0 }";
/// Where machines reach a server that the test runs.
pub const SWITCH: &str = "10.77.0.1";

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/lab/kube-lab");
/// When it is set, a test that fails leaves its lab running.
const KEEP: &str = "POOLWRIGHT_KEEP_LAB";

/// What stands behind a VM. `tests/lab/kube-lab` describes them. The default is a prepared machine.
#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Bare,
    Qemu,
}

pub struct Lab {
    folder: PathBuf,
    outside: File,
}

impl Lab {
    /// Starts an empty lab and moves this thread onto its network, and with it every thread and
    /// process that it starts from now on. Start runtimes and servers afterwards.
    pub fn start(name: &str) -> Self {
        let folder = tools().join("labs").join(name);
        fs::create_dir_all(&folder).unwrap();
        let lab = Self { folder, outside: File::open("/proc/thread-self/ns/net").unwrap() };
        lab.clear();
        fs::create_dir_all(lab.work()).unwrap();
        succeed(lab.command("up").arg(tools().join("kube-lab")));
        let switch = fs::read_to_string(lab.folder.join("switch.pid")).unwrap();
        let switch = switch.split(' ').next().unwrap();
        enter(&File::open(format!("/proc/{switch}/ns/net")).unwrap());
        lab
    }

    /// An empty folder that lives as long as the lab.
    pub fn work(&self) -> PathBuf {
        self.folder.join("work")
    }

    /// The command for `engine sim --hook`.
    pub fn hook(&self) -> PathBuf {
        self.folder.join("hook")
    }

    /// The kubeadm, kubelet and kubectl that machines get from now on. At first it is [`NEWER`].
    pub fn preinstall(&self, version: Option<&str>) {
        fs::write(self.folder.join("version"), version.unwrap_or("none")).unwrap();
    }

    /// The kind of the machines that are made from now on.
    pub fn use_kind(&self, kind: Kind) {
        fs::write(self.folder.join("kind"), format!("{kind:?}\n").to_lowercase()).unwrap();
    }

    pub fn use_kind_for(&self, machine: &str, kind: Kind) {
        let file = self.folder.join(format!("kind-{machine}"));
        fs::write(file, format!("{kind:?}\n").to_lowercase()).unwrap();
    }

    /// Starts the registry and the mirrors, which else start with the first bare machine.
    pub fn start_services(&self) {
        succeed(&mut self.command("services"));
    }

    /// What machines have asked of the lab's services, as lines `HOST STATUS PATH`.
    pub fn requests(&self) -> String {
        fs::read_to_string(self.folder.join("requests.log")).unwrap()
    }

    /// The certificate of the authority behind mirror.example.org and registry.example.org.
    pub fn company_authority(&self) -> String {
        fs::read_to_string(self.folder.join("served/tls/company-ca.crt")).unwrap()
    }

    /// A real `kubeadm`, `kubelet` or `kubectl`.
    pub fn program(&self, version: &str, name: &str) -> PathBuf {
        tools().join("kube-lab/versions").join(version).join("usr/bin").join(name)
    }

    /// Real kubectl. The test adds its arguments.
    pub fn kubectl(&self, kubeconfig: &Path) -> Command {
        let mut kubectl = Command::new(self.program(NEWER, "kubectl"));
        kubectl.arg("--kubeconfig").arg(kubeconfig).arg("--request-timeout=15s");
        kubectl.arg("--cache-dir").arg(self.folder.join("kubectl-cache"));
        kubectl
    }

    /// The machines that have a disk, running or not, in order.
    pub fn machines(&self) -> Vec<String> {
        let entries = fs::read_dir(self.folder.join("machines")).into_iter().flatten();
        let mut names: Vec<String> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Runs a shell line as root, without SSH, and returns its output. It must succeed.
    pub fn sh(&self, machine: &str, line: &str) -> String {
        succeed(self.command("console").args([machine, "bash", "-c", line]))
    }

    pub fn try_sh(&self, machine: &str, line: &str) -> Output {
        self.command("console").args([machine, "bash", "-c", line]).output().unwrap()
    }

    /// Cuts the power without the site's knowledge.
    pub fn power_off(&self, machine: &str) {
        succeed(self.command("machine-down").arg(machine));
    }

    pub fn power_on(&self, machine: &str) {
        let address = self.folder.join("machines").join(machine).join("ip");
        let address = fs::read_to_string(address).unwrap();
        succeed(self.command("machine-up").args([machine, address.trim()]));
    }

    /// `kube-lab VERB` for this lab.
    pub fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(SCRIPT);
        command.arg(verb).arg(&self.folder);
        command
    }

    fn clear(&self) {
        if self.command("down").status().is_ok_and(|status| status.success()) {
            fs::remove_dir_all(&self.folder).ok();
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        enter(&self.outside);
        if is_kept() {
            let folder = self.folder.display();
            eprintln!("the lab is still running; end it with: tests/lab/kube-lab down {folder}");
        } else {
            self.clear();
        }
    }
}

/// Whether the test is failing, and its lab is to stay.
pub fn is_kept() -> bool {
    thread::panicking() && env::var_os(KEEP).is_some()
}

/// Runs a command that must succeed, and returns its output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// Looks twice a second until `look` finds something.
#[track_caller]
pub fn eventually<T>(what: &str, seconds: u64, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited {seconds} s for {what}");
        thread::sleep(Duration::from_millis(500));
    }
}

fn tools() -> PathBuf {
    let default = || env::home_dir().unwrap().join(".cache/poolwright");
    env::var_os("POOLWRIGHT_TOOLS").map_or_else(default, PathBuf::from)
}

fn enter(network: &File) {
    const CLONE_NEWNET: i32 = 0x4000_0000;
    unsafe extern "C" {
        safe fn setns(descriptor: i32, kind: i32) -> i32;
    }
    let entered = setns(network.as_raw_fd(), CLONE_NEWNET) == 0;
    assert!(entered, "entering a network namespace: {}", io::Error::last_os_error());
}

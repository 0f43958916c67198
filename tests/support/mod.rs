//! Runs the built `engine` as a user would, in a folder of its own.

#![allow(dead_code, reason = "each test binary uses a part")]

pub mod transcript;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use poolwright_proxmox::ProxmoxCredentials;
use poolwright_sim::{Options, Sim};
use secrecy::ExposeSecret;
use serde_json::Value;
use tempfile::TempDir;

pub const ENGINE: &str = env!("CARGO_BIN_EXE_engine");

/// A path in the checkout.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// All files below a folder of the checkout.
pub fn files_in(folder: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(repository(folder)).unwrap().map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| if path.is_dir() { files_in(path.to_str().unwrap()) } else { vec![path] })
        .collect()
}

/// A working folder, with a key file of its own. The state is in `.poolwright` there.
pub struct Project {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Project {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), variables: Vec::new() }
    }

    /// Sets a variable for every later command.
    pub fn env(&mut self, name: &str, value: impl Into<String>) {
        self.variables.push((name.to_owned(), value.into()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Replaces text that must be in the file.
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{name} has no {from:?}:\n{text}");
        self.write(name, text.replacen(from, to, 1));
    }

    /// `engine` with these arguments, untouched by the caller's own sites and clouds.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(ENGINE);
        command.args(arguments);
        command
    }

    /// `sh`, where `engine` is the same as [`Self::command`].
    pub fn shell(&self) -> Command {
        let (folder, inherited) = (Path::new(ENGINE).parent().unwrap(), std::env::var("PATH"));
        let mut shell = self.program("sh");
        shell.env("PATH", format!("{}:{}", folder.display(), inherited.unwrap()));
        shell
    }

    fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        let prefixes = ["PROXMOX_VE_", "OS_", "POOLWRIGHT_S", "POOLWRIGHT_PASS", "POOLWRIGHT_KEY_"];
        for (name, _) in std::env::vars_os() {
            if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.env("XDG_CONFIG_HOME", self.path("config")).env("NO_COLOR", "1");
        // Shared, so that each plugin is compiled once for all tests.
        command.env("XDG_CACHE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));
        // Tests follow a run by its steps.
        command.env("POOLWRIGHT_EVERY_STEP", "1");
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Runs `engine` with arguments that are split as a shell would.
    pub fn engine(&self, line: &str) -> Ran {
        self.spawn(line).wait()
    }

    /// Starts `engine`. It is killed if the result is dropped first.
    pub fn spawn(&self, line: &str) -> Running {
        let arguments = shlex::split(line).unwrap();
        let (stdout, stderr) = (self.scratch(), self.scratch());
        let mut command = self.command(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
        let child = command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Running { child: child.spawn().unwrap(), line: line.to_owned(), stdout, stderr }
    }

    fn scratch(&self) -> tempfile::NamedTempFile {
        tempfile::NamedTempFile::new().unwrap()
    }

    /// `ACTION NAME` for each change that `engine plan ARGUMENTS` would make.
    pub fn changes(&self, arguments: &str) -> Vec<String> {
        let plan = self.engine(&format!("plan --json {arguments}")).success().json();
        let name = |change: &Value| change.get("machine").unwrap_or(&change["resource"]).clone();
        let changes = plan["changes"].as_array().unwrap().iter();
        changes
            .map(|c| format!("{} {}", c["action"].as_str().unwrap(), name(c).as_str().unwrap()))
            .collect()
    }

    #[track_caller]
    pub fn assert_no_changes(&self, arguments: &str) {
        assert_eq!(self.changes(arguments), [""; 0], "the plan should be empty");
    }

    /// Starts a simulated site in this process, and writes `site.yaml` for it. The binary uses its
    /// real dialer there, so runs need `--skip-bootstrap` unless the addresses are the test's own.
    pub fn simulated_site(&self, options: Options) -> Site {
        let site = Site::start(options);
        let access = site.site();
        let ProxmoxCredentials::Token(token) = access.credentials else { unreachable!() };
        let (endpoint, token) = (access.endpoint, token.expose_secret());
        self.write(
            "site.yaml",
            format!("proxmox: {{ endpoint: '{endpoint}', token: '{token}' }}\n"),
        );
        site
    }
}

/// A [`Sim`] and the runtime that serves it.
pub struct Site {
    sim: Sim,
    pub runtime: tokio::runtime::Runtime,
}

impl Site {
    pub fn start(options: Options) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        Self { sim: runtime.block_on(Sim::start(options)).unwrap(), runtime }
    }
}

impl std::ops::Deref for Site {
    type Target = Sim;

    fn deref(&self) -> &Sim {
        &self.sim
    }
}

pub struct Running {
    pub child: Child,
    line: String,
    stdout: tempfile::NamedTempFile,
    stderr: tempfile::NamedTempFile,
}

impl Running {
    /// What it has written to stderr so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.stderr.path()).unwrap()).into_owned()
    }

    /// Waits until this `engine serve` listens, and returns its URL.
    pub fn listening_url(&mut self) -> String {
        let url =
            |log: String| Some(log.split_once("Listening on ")?.1.split_once('\n')?.0.to_owned());
        eventually("the server to listen", 60, || {
            assert!(self.child.try_wait().unwrap().is_none(), "{}", self.stderr());
            url(self.stderr()).is_some()
        });
        url(self.stderr()).unwrap()
    }

    pub fn wait(mut self) -> Ran {
        let code = self.child.wait().unwrap().code();
        let mut bytes = Vec::new();
        self.stdout.read_to_end(&mut bytes).unwrap();
        let stdout = String::from_utf8_lossy(&bytes).into_owned();
        Ran { line: self.line.clone(), code, stdout, stderr: self.stderr(), bytes }
    }

    /// `kill -9`.
    pub fn kill(mut self) -> Ran {
        self.child.kill().unwrap();
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

pub struct Ran {
    line: String,
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Standard output, for when it is no text.
    pub bytes: Vec<u8>,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let (line, output) = (format!("{:?}", command.get_args()), command.output().unwrap());
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it).into_owned());
        Self { line, code: output.status.code(), stdout, stderr, bytes: output.stdout }
    }

    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{self}");
        self
    }

    /// Asserts exit status 1, and that stderr has each of `words`.
    #[track_caller]
    pub fn refused(self, words: &[&str]) -> Self {
        assert_eq!(self.code, Some(1), "{self}");
        for word in words {
            assert!(self.stderr.contains(word), "stderr has no {word:?}\n{self}");
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { line, code, stdout, stderr, .. } = self;
        let code = code.map_or("a signal".to_owned(), |code| code.to_string());
        write!(f, "$ engine {line}\nexit: {code}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

/// Waits for `condition`, and panics after `seconds`.
#[track_caller]
pub fn eventually(what: &str, seconds: u64, mut condition: impl FnMut() -> bool) {
    let end = Instant::now() + Duration::from_secs(seconds);
    while !condition() {
        assert!(Instant::now() < end, "waited {seconds} s for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

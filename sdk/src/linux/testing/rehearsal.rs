//! Runs a step's script inside a folder, with stubs for every program that would reach outside it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::flavour::{Action, Step, Unit};

use super::{feed, stdin};

/// The only real programs that a script finds.
const TOOLS: &str =
    "awk bash cat chmod cmp cp cut env grep gzip ln mkdir mktemp mv rm sed sha256sum tail tar tr";
const FOLDERS: [&str; 7] =
    ["/etc", "/opt", "/run", "/usr/lib", "/usr/local/bin", "/usr/local/share", "/var/lib"];

#[derive(Debug)]
pub struct Rehearsal(PathBuf);

impl Rehearsal {
    /// `root` is an empty folder.
    pub fn new(root: &Path) -> Self {
        let rehearsal = Self(root.to_owned());
        for folder in FOLDERS.iter().chain(&["/bin", "/etc/systemd/system"]) {
            fs::create_dir_all(rehearsal.path(folder)).expect("a folder is made");
        }
        for tool in TOOLS.split(' ') {
            let real = ["/usr/bin", "/bin"].map(|folder| Path::new(folder).join(tool));
            let real = real.iter().find(|path| path.exists()).expect("a base tool is installed");
            symlink(real, rehearsal.path("/bin").join(tool)).expect("a link is made");
        }
        rehearsal.write("/bin/sync", "");
        rehearsal.write("/calls", "");
        rehearsal.stub("sleep", "");
        rehearsal
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }

    /// Writes an executable file.
    pub fn write(&self, path: &str, content: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().expect("a file has a folder")).expect("a folder is made");
        // Through another process: a file that any thread's child holds open cannot be run.
        feed(Command::new("tee").arg(&path), content);
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).expect("a mode is set");
    }

    /// The file's content, with paths as a machine would have them. Empty if there is no file.
    pub fn read(&self, path: &str) -> String {
        self.outside(&fs::read(self.path(path)).unwrap_or_default())
    }

    /// Adds a program that notes its call in `/calls` and then runs `body`.
    pub fn stub(&self, program: &str, body: &str) {
        let calls = self.path("/calls");
        let source =
            format!("#!/bin/sh\necho \"{program} $*\" >>{calls:?}\n{}\n", self.inside(body));
        self.write(&format!("/bin/{program}"), &source);
    }

    /// Gives what the step printed: as `Ok` if it succeeded. References show as placeholders.
    pub fn run(&self, step: &Step) -> Result<String, String> {
        let command = match &step.action {
            Action::Run(command) => command,
            Action::WriteFile(file) => {
                self.write(&file.path, &file.content.to_string());
                return Ok(String::new());
            }
            // The test has put the artefact there.
            Action::Upload(upload) if self.path(&upload.path).exists() => return Ok(String::new()),
            _ => panic!("`{}` cannot be rehearsed", step.title),
        };
        let argv: Vec<String> = command.argv.iter().map(ToString::to_string).collect();
        let path = argv[2].split_whitespace().find(|word| word.starts_with("PATH="));
        let source = self.inside(&argv[2].replace(path.expect("it sets PATH"), "PATH"));
        let arguments = argv[3..].iter().map(|word| self.inside(word));
        let arguments = ["-c".to_owned(), source].into_iter().chain(arguments);
        self.bash(arguments, &stdin(step).to_string())
    }

    /// Runs the steps until one fails, and gives what the last one printed.
    pub fn run_unit(&self, unit: &Unit) -> Result<String, String> {
        unit.steps.iter().try_fold(String::new(), |_, step| self.run(step))
    }

    /// Runs what the unit `interface` has told systemd to run before it starts `service`.
    pub fn before_start(&self, service: &str) -> Result<String, String> {
        let file = format!("/etc/systemd/system/{service}.service.d/poolwright-interface.conf");
        let file = self.read(&file);
        let line = file.lines().find_map(|line| line.strip_prefix("ExecStartPre=-/bin/bash "));
        self.bash(line.expect("there is a command").split(' ').map(|word| self.inside(word)), "")
    }

    /// Runs a shell line.
    pub fn sh(&self, line: &str) -> Result<String, String> {
        self.bash(["-ec".to_owned(), self.inside(line)].into_iter(), "")
    }

    fn bash(&self, arguments: impl Iterator<Item = String>, input: &str) -> Result<String, String> {
        let mut bash = Command::new(self.path("/bin/bash"));
        bash.env_clear().env("PATH", self.path("/bin")).current_dir(&self.0).args(arguments);
        let output = feed(&mut bash, input);
        let printed = self.outside(&[output.stdout, output.stderr].concat());
        if output.status.success() { Ok(printed) } else { Err(printed) }
    }

    fn inside(&self, text: &str) -> String {
        let marked = FOLDERS.iter().fold(text.to_owned(), |text, folder| {
            text.replace(&format!("{folder}/"), &format!("\0{}/", &folder[1..]))
        });
        marked.replace('\0', &format!("{}/", self.0.display()))
    }

    fn outside(&self, bytes: &[u8]) -> String {
        String::from_utf8_lossy(bytes).replace(&self.0.display().to_string(), "")
    }
}

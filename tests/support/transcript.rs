//! Follows a page of the manual in one shell, and compares what it prints with what the page shows.
//! CONTRIBUTING.md describes the blocks.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Stdio};
use std::sync::LazyLock;

use regex::Regex;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{Project, files_in, repository};

/// Stands for any number of lines.
const GAP: &str = "...";
/// Ends a command's output, and is followed by its exit status.
const END: char = '\u{1e}';

/// What differs from run to run: dates, times, durations, IDs, digests and ports.
static VOLATILE: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:[\d.]+)?(Z| UTC)?)?",
        r"\d{8}T\d{6}Z",
        r"\b\d\d:\d\d(:\d\d)?\b",
        r"\b\d+(\.\d+)? ?(ms|s|min|seconds?|minutes?)\b( \d+ ?s\b)?",
        r"\b[0-9a-f]{8,}(-[0-9a-f]{4,})*\b",
        r"(127\.0\.0\.1|localhost):\d+",
    ];
    Regex::new(&patterns.join("|")).unwrap()
});

/// The README, CONTRIBUTING and the manual, with their texts.
pub fn pages() -> Vec<(PathBuf, String)> {
    let paths =
        files_in("docs").into_iter().chain(["README.md", "CONTRIBUTING.md"].map(repository));
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.filter_map(|path| Some((path.clone(), std::fs::read_to_string(path).ok()?))).collect()
}

enum Step {
    /// `shown` is None for a command that the reader does not see.
    Run {
        command: String,
        shown: Option<Vec<String>>,
    },
    Write {
        file: String,
        text: String,
    },
    Edit {
        file: String,
        from: String,
        to: String,
    },
}

pub struct Transcript {
    page: PathBuf,
    steps: Vec<Step>,
}

impl Transcript {
    /// Those of all pages that have one, or only of the page that the variable `PAGE` names.
    pub fn all() -> Vec<Self> {
        let chosen = std::env::var("PAGE").ok().map(|page| repository(&page));
        let pages =
            pages().into_iter().filter(|it| chosen.as_ref().is_none_or(|page| it.0 == *page));
        let all = pages.map(|(page, text)| Self { page, steps: steps(&text) });
        all.filter(|it| !it.steps.is_empty()).collect()
    }

    /// It then needs a toolchain for WebAssembly.
    pub fn builds_a_plugin(&self) -> bool {
        let builds = |command: &str| command.contains("engine plugin build");
        self.steps.iter().any(|step| matches!(step, Step::Run { command, .. } if builds(command)))
    }

    /// Each place where the page is wrong.
    pub fn mistakes(&self) -> Vec<String> {
        let (project, mut mistakes) = (Project::new(), Vec::new());
        let mut shell = Shell::start(&project);
        let folder = project.path("").display().to_string();
        for step in &self.steps {
            match step {
                Step::Write { file, text } => drop(project.write(file, text)),
                Step::Edit { file, from, to } => project.edit(file, from, to),
                Step::Run { command, shown } => {
                    let (output, status) = shell.run(command);
                    let output = output.replace(&folder, "/home/you/");
                    let is_right = match shown {
                        None => status == 0,
                        Some(shown) => {
                            (status == 0 || shown.iter().any(|line| line != GAP))
                                && matches(&steady(&shown.join("\n")), &steady(&output))
                        }
                    };
                    if !is_right {
                        let page = self.page.display();
                        mistakes.push(format!("{page}: exit {status} from\n$ {command}\n{output}"));
                    }
                }
            }
        }
        mistakes
    }
}

fn steps(page: &str) -> Vec<Step> {
    let (mut steps, mut lines) = (Vec::new(), page.lines());
    while let Some(line) = lines.next() {
        if let Some(command) = line.strip_prefix("<!-- $ ").and_then(|it| it.strip_suffix(" -->")) {
            steps.push(Step::Run { command: command.to_owned(), shown: None });
        }
        let Some(opening) = line.strip_prefix("```") else { continue };
        let block = Vec::from_iter(lines.by_ref().take_while(|line| *line != "```"));
        let without = |sign| {
            let kept = block.iter().filter(|line| !line.starts_with(sign));
            Vec::from_iter(kept.map(|line| line.get(1..).unwrap_or_default())).join("\n")
        };
        match opening.trim_end_matches('"').split_once(" title=\"") {
            Some(("diff", file)) => {
                steps.push(Step::Edit { file: file.into(), from: without('+'), to: without('-') });
            }
            Some((_, file)) => {
                steps.push(Step::Write { file: file.into(), text: block.join("\n") + "\n" });
            }
            None if opening == "console" => {
                let block = format!("\n{}", block.join("\n").replace("\\\n", " "));
                steps.extend(block.split("\n$ ").skip(1).map(|part| {
                    let mut lines = part.lines().map(str::to_owned);
                    Step::Run { command: lines.next().unwrap(), shown: Some(lines.collect()) }
                }));
            }
            None => {}
        }
    }
    steps
}

/// The lines that are not empty, without what is volatile or only aligns columns.
fn steady(text: &str) -> Vec<String> {
    let text = VOLATILE.replace_all(text, " _ ");
    let lines = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    lines.filter(|line| !line.is_empty()).collect()
}

fn matches(shown: &[String], printed: &[String]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((gap, rest)) if gap == GAP => {
            (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..]))
        }
        Some((line, rest)) => printed.first() == Some(line) && matches(rest, &printed[1..]),
    }
}

struct Shell {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Shell {
    fn start(project: &Project) -> Self {
        let mut shell = project.shell();
        shell
            .env("REPOSITORY", repository("."))
            .env_remove("POOLWRIGHT_EVERY_STEP")
            .process_group(0);
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn run(&mut self, command: &str) -> (String, i32) {
        let input = self.child.stdin.as_mut().unwrap();
        writeln!(input, "{{ {command}\n}} </dev/null 2>&1; echo \"{END}$?\"").unwrap();
        let (mut output, mut status) = (Vec::new(), String::new());
        self.output.read_until(END as u8, &mut output).unwrap();
        self.output.read_line(&mut status).unwrap();
        output.pop();
        let status =
            status.trim().parse().unwrap_or_else(|_| panic!("`{command}` ended the shell"));
        (String::from_utf8_lossy(&output).into_owned(), status)
    }
}

impl Drop for Shell {
    /// A page may have left a server running.
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
        self.child.wait().ok();
    }
}

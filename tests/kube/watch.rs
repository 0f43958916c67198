//! Samples the lab's processes while the engine works. It needs no API, which may be down.

use std::collections::BTreeSet;
use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(200);

pub struct Watch<T> {
    stop: Sender<()>,
    thread: JoinHandle<T>,
}

impl<T: Send + 'static> Watch<T> {
    fn start(mut seen: T, note: impl Fn(&mut T, Vec<String>) + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                note(&mut seen, processes());
            }
            seen
        });
        Self { stop, thread }
    }

    pub fn end(self) -> T {
        drop(self.stop);
        self.thread.join().unwrap()
    }
}

/// Every command line that is seen.
pub fn command_lines() -> Watch<BTreeSet<String>> {
    Watch::start(BTreeSet::new(), |seen, lines| seen.extend(lines))
}

/// The fewest processes whose command lines start so that ever run at once.
pub fn fewest(line: &'static str) -> Watch<usize> {
    Watch::start(usize::MAX, move |fewest, lines| {
        *fewest = lines.iter().filter(|seen| seen.starts_with(line)).count().min(*fewest);
    })
}

/// The command lines of everything on a lab machine, pods included, and of the engine's `helm`.
fn processes() -> Vec<String> {
    let folders = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    folders
        .filter(|f| {
            fs::read_to_string(f.join("cgroup")).is_ok_and(|groups| groups.contains("kube-lab-"))
                || fs::read_link(f.join("cwd"))
                    .is_ok_and(|it| it.to_string_lossy().contains("poolwright-helm-"))
        })
        .filter_map(|folder| fs::read(folder.join("cmdline")).ok())
        .map(|line| String::from_utf8_lossy(&line).replace('\0', " "))
        .collect()
}

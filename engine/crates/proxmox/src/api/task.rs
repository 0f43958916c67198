//! Background tasks. That a call was accepted says nothing about how it ends.

use std::time::Duration;

use poolwright_model::Failure;
use poolwright_model::provider::Report;
use poolwright_model::text::printable;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

pub use super::upid::Upid;
use super::{Api, Error, Kind, Outcome, Params, escape, node_path};

/// A task may be unknown for a moment after it starts.
const TIME_TO_APPEAR: Duration = Duration::from_secs(5);
pub const TIME_TO_COPY: Duration = Duration::from_secs(2 * 3600);
const MOST_LOG_LINES: usize = 5000;
const SHOWN_LOG_LINES: usize = 12;

/// The task that a call started. None if the call did its work at once.
pub type Started = Option<Upid>;

pub(super) fn started(data: Value) -> Started {
    data.as_str()?.parse().ok()
}

impl Upid {
    fn path(&self, rest: &str) -> String {
        node_path(&self.node, &format!("tasks/{}/{rest}", escape(&self.to_string())))
    }

    fn title(&self) -> String {
        printable(&format!("the `{}` task on {}", self.kind, self.node)).into_owned()
    }

    fn deadline(&self) -> Duration {
        let copies =
            matches!(&*self.kind, "qmclone" | "qmcreate" | "qmigrate" | "qmmove" | "imgcopy");
        if copies { TIME_TO_COPY } else { Duration::from_secs(600) }
    }
}

/// How a task ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ending {
    Clean,
    Warnings,
    Failed(String),
}

impl Ending {
    fn of(exit_status: &str) -> Self {
        let warnings = exit_status.strip_prefix("WARNINGS: ");
        match exit_status {
            "OK" => Self::Clean,
            _ if warnings.is_some_and(|count| count.parse::<u32>().is_ok()) => Self::Warnings,
            _ => Self::Failed(printable(exit_status.trim()).into_owned()),
        }
    }
}

/// Paces a wait: often at first, then so that looking late adds little to the whole.
pub struct Poll {
    began: Instant,
    deadline: Duration,
}

impl Poll {
    pub fn for_at_most(deadline: Duration) -> Self {
        Self { began: Instant::now(), deadline }
    }

    /// Sleeps until the next look. At the deadline it fails, and says what was `awaited`.
    pub async fn pause(&self, awaited: &str) -> Result<(), Failure> {
        let waited = self.began.elapsed();
        if waited >= self.deadline {
            let seconds = self.deadline.as_secs();
            return Err(Failure::timeout(format!("waited {seconds} s in vain for {awaited}")));
        }
        let pause = (waited / 12).clamp(Duration::from_millis(4), Duration::from_secs(2));
        tokio::time::sleep(pause).await;
        Ok(())
    }
}

impl Api {
    /// Waits for the task, and fails if it does.
    pub async fn finish(&self, task: Started, report: &dyn Report) -> Outcome<()> {
        let Some(task) = task else { return Ok(()) };
        match self.ending(&task).await? {
            Ending::Clean => Ok(()),
            Ending::Warnings => {
                let log = self.log(&task).await;
                report.warn(&format!("{} ended with warnings:\n{log}", task.title()));
                Ok(())
            }
            Ending::Failed(reason) => {
                let failure = Failure::site(format!("{} failed: {reason}", task.title()));
                Err(Error::new(Kind::of_message(&reason), failure.detail(self.log(&task).await)))
            }
        }
    }

    pub async fn ending(&self, task: &Upid) -> Outcome<Ending> {
        let poll = Poll::for_at_most(task.deadline());
        loop {
            match self.ending_so_far(task).await {
                Ok(Some(ending)) => return Ok(ending),
                Ok(None) => {}
                Err(e) if e.kind == Kind::BadParameter && poll.began.elapsed() < TIME_TO_APPEAR => {
                }
                // Whatever kept us from looking, the task may have gone either way.
                Err(error) => return Err(Error { kind: Kind::Lost, ..error }),
            }
            poll.pause(&task.title()).await?;
        }
    }

    /// None while it runs.
    pub async fn ending_so_far(&self, task: &Upid) -> Outcome<Option<Ending>> {
        #[derive(Deserialize)]
        struct Status {
            status: String,
            exitstatus: Option<String>,
        }
        let Status { status, exitstatus } = self.get(&task.path("status"), Params::none()).await?;
        let ending = || Ending::of(exitstatus.as_deref().unwrap_or("unexpected status"));
        Ok((status != "running").then(ending))
    }

    /// The tasks that run on `host` now, as far as the credentials may see them.
    pub async fn running_tasks(&self, host: &str) -> Outcome<Vec<Upid>> {
        #[derive(Deserialize)]
        struct Entry {
            upid: String,
            endtime: Option<Value>,
        }
        let params = Params::of("source", "active").with("limit", 5000);
        let entries: Vec<Entry> = self.get(&node_path(host, "tasks"), params).await?;
        let running = entries.into_iter().filter(|entry| entry.endtime.is_none());
        Ok(running.filter_map(|entry| entry.upid.parse().ok()).collect())
    }

    /// Waits for tasks that were found running, however they end.
    pub async fn outwait(&self, tasks: &[Upid], report: &dyn Report) -> Outcome<()> {
        for task in tasks {
            report.progress(&format!("waiting for {}", task.title()));
            self.ending(task).await?;
        }
        Ok(())
    }

    /// Its warnings and its last lines. A log that cannot be read must not hide the outcome.
    async fn log(&self, task: &Upid) -> String {
        #[derive(Deserialize)]
        struct Line {
            t: String,
        }
        let params = Params::of("limit", MOST_LOG_LINES);
        let lines: Vec<Line> = self.get(&task.path("log"), params).await.unwrap_or_default();
        let (head, tail) = lines.split_at(lines.len().saturating_sub(SHOWN_LOG_LINES));
        let warnings = head.iter().filter(|line| line.t.starts_with("WARN")).take(SHOWN_LOG_LINES);
        warnings.chain(tail).map(|line| printable(&line.t)).collect::<Vec<_>>().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_ok_and_counted_warnings_are_success() {
        assert_eq!(Ending::of("OK"), Ending::Clean);
        assert_eq!(Ending::of("WARNINGS: 12"), Ending::Warnings);
        for status in ["unexpected status", "", "ok", "WARNINGS: disk full", "OK, not"] {
            assert_eq!(Ending::of(status), Ending::Failed(status.into()));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_task_id_gives_its_host_and_subject(
            node in "[a-z][a-z0-9-]{0,12}",
            numbers in "[0-9A-F]{8}:[0-9A-F]{8,9}:[0-9A-F]{8}",
            kind in "[a-z]{1,10}",
            subject in "([0-9]{3,9})?",
            user in "[a-z.]{1,8}@[a-z]{3}(![a-z-]{1,8})?",
        ) {
            let text = format!("UPID:{node}:{numbers}:{kind}:{subject}:{user}:");
            let upid: Upid = text.parse().unwrap();
            prop_assert_eq!((&upid.node, &upid.kind, &upid.subject), (&node, &kind, &subject));
            prop_assert_eq!(upid.to_string(), text.clone());
            prop_assert_eq!(text[..text.len() - 1].parse::<Upid>(), Err(()));
        }

        #[test]
        fn no_task_id_leaves_its_path_segment(node in "[^:]{1,9}", user in "[^:]{0,20}") {
            let upid: Upid = format!("UPID:{node}:1:2:3:qmstart:100:{user}:").parse().unwrap();
            let path = upid.path("status");
            prop_assert_eq!(path.matches('/').count(), 5);
            prop_assert!(!path.contains(['?', '#']));
        }
    }
}

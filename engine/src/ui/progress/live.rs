//! A run on a terminal: a live line for each machine at work, and a lasting one for each that ends.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use poolwright_model::event::{Event, EventKind, Wait};

/// More live lines than this would not fit on a screen.
const MOST_LINES: usize = 20;
/// Until then, an ordinary boot looks just like one that will never end.
const LONG_WAIT_SECONDS: u64 = 30;

pub struct Live {
    screen: MultiProgress,
    total: ProgressBar,
    /// By subject: its line, once it has one, and how many of its actions are left.
    lines: Mutex<HashMap<String, (Option<ProgressBar>, usize)>>,
    /// Each subject and likely cause that has had its lasting line.
    explained: Mutex<HashSet<(String, String)>>,
}

impl Live {
    pub fn new(actions: BTreeMap<String, usize>) -> Self {
        let (screen, total) = (MultiProgress::new(), actions.values().map(|n| *n as u64).sum());
        let total = screen.add(styled(ProgressBar::new(total), "{wide_bar} {pos}/{len} {elapsed}"));
        let lines = actions.into_iter().map(|(subject, n)| (subject, (None, n))).collect();
        Self { screen, total, lines: Mutex::new(lines), explained: Mutex::default() }
    }

    pub fn finish(self) {
        let lines = self.lines.into_inner().unwrap_or_else(PoisonError::into_inner);
        lines.into_values().filter_map(|line| line.0).for_each(|line| line.finish_and_clear());
        self.total.finish_and_clear();
    }

    pub fn show(&self, event: &Event, subject: String, message: String) {
        let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
        let room = event.kind == EventKind::Started
            && lines.values().filter(|line| line.0.is_some()).count() < MOST_LINES;
        let (line, left) = lines.entry(event.subject.clone()).or_default();
        if event.kind == EventKind::Finished {
            self.total.inc(1);
            *left = left.saturating_sub(1);
        }
        let lasting = match &event.kind {
            EventKind::Finished if *left == 0 => Some(format!("✓ {subject}  {message}")),
            EventKind::Failed { .. } => Some(format!("✗ {subject}  {message}")),
            EventKind::Warning { .. } => {
                return drop(self.screen.println(format!("! {subject}  {message}")));
            }
            _ => None,
        };
        if let EventKind::Progress { wait: Some(wait), .. } = &event.kind
            && self.is_news(&event.subject, wait)
        {
            // A live line is cut off at the screen's edge, well before the cause.
            self.screen.println(format!("… {subject}  {message}")).ok();
        }
        if let Some(lasting) = lasting {
            line.take().inspect(|line| line.finish_and_clear());
            return drop(self.screen.println(lasting));
        }
        if line.is_none() && room {
            let new = styled(ProgressBar::new_spinner(), "{spinner} {prefix}  {wide_msg}");
            *line = Some(self.screen.insert_before(&self.total, new.with_prefix(subject)));
        }
        if let Some(line) = line {
            line.set_message(message);
        }
    }

    fn is_news(&self, subject: &str, wait: &Wait) -> bool {
        let is_long = wait.seconds >= LONG_WAIT_SECONDS.min(wait.deadline_seconds / 2);
        let Some(cause) = wait.likely_cause.clone().filter(|_| is_long) else { return false };
        let mut explained = self.explained.lock().unwrap_or_else(PoisonError::into_inner);
        explained.insert((subject.to_owned(), cause))
    }
}

fn styled(bar: ProgressBar, template: &'static str) -> ProgressBar {
    bar.enable_steady_tick(Duration::from_millis(120));
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

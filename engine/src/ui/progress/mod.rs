//! A run as it happens: a live line per machine on a terminal, plain lines elsewhere.

mod live;
mod plain;

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};

use poolwright_model::event::{Event, EventKind, Watcher};

use self::live::Live;
use self::plain::Plain;
use super::inline;

pub struct Progress {
    /// The width of the longest subject.
    width: usize,
    display: Display,
    /// Kept for a report.
    events: Option<Mutex<Vec<Event>>>,
}

enum Display {
    Live(Live),
    Plain(Plain),
}

impl Progress {
    /// `actions` is how many will report, by subject.
    pub fn new(actions: BTreeMap<String, usize>, keep_events: bool, every_step: bool) -> Self {
        let width = actions.keys().map(String::len).max().unwrap_or_default();
        let display = if std::io::stderr().is_terminal() && !actions.is_empty() {
            Display::Live(Live::new(actions))
        } else {
            Display::Plain(Plain::new(every_step))
        };
        Self { width, display, events: keep_events.then(Mutex::default) }
    }

    /// Clears the live lines, and returns the events if they were kept.
    pub fn finish(self) -> Vec<Event> {
        if let Display::Live(live) = self.display {
            live.finish();
        }
        self.events.and_then(|events| events.into_inner().ok()).unwrap_or_default()
    }
}

impl Watcher for Progress {
    fn event(&self, event: Event) {
        let Event { title, subject, kind, .. } = &event;
        let message = inline(&match kind {
            EventKind::Started => title.clone(),
            EventKind::Progress { message, .. } => format!("{title}: {message}"),
            EventKind::Warning { message } => format!("warning: {message}"),
            EventKind::Finished => format!("{title}: done"),
            EventKind::Failed { .. } => format!("{title}: failed"),
        });
        let subject = format!("{:width$}", inline(subject), width = self.width);
        match &self.display {
            Display::Live(live) => live.show(&event, subject, message),
            Display::Plain(plain) => plain.show(&event, &subject, &message),
        }
        if let Some(events) = &self.events {
            events.lock().unwrap_or_else(PoisonError::into_inner).push(event);
        }
    }
}

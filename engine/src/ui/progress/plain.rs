//! A run in a log: a line for each action that ends, waits or warns.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use poolwright_model::event::{Event, EventKind};
use poolwright_model::plan::ActionId;
use tokio_util::task::AbortOnDropHandle;

use crate::ui;

/// A start or a step is printed only once it has lasted this long, so that a stall has a name.
const LONG: Duration = Duration::from_secs(30);

/// The latest line of each running action, if it was not printed, and when it came.
type Held = Mutex<HashMap<ActionId, (Instant, String)>>;

pub struct Plain {
    every_step: bool,
    held: Arc<Held>,
    _releasing: AbortOnDropHandle<()>,
}

impl Plain {
    pub fn new(every_step: bool) -> Self {
        let held = Arc::<Held>::default();
        let releasing = AbortOnDropHandle::new(tokio::spawn(release(held.clone())));
        Self { every_step, held, _releasing: releasing }
    }

    pub fn show(&self, event: &Event, subject: &str, message: &str) {
        let line = format!("[{:6.1}s] {subject}  {message}", event.at_ms as f64 / 1000.0);
        let is_routine =
            matches!(event.kind, EventKind::Started | EventKind::Progress { wait: None, .. });
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        if is_routine && !self.every_step {
            held.insert(event.action, (Instant::now(), line));
        } else {
            held.remove(&event.action);
            ui::err(line + "\n");
        }
    }
}

async fn release(held: Arc<Held>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let mut held = held.lock().unwrap_or_else(PoisonError::into_inner);
        for (_, (_, line)) in held.extract_if(|_, (since, _)| since.elapsed() >= LONG) {
            ui::err(format!("{line} (still going after {} s)\n", LONG.as_secs()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_line_is_held_back_only_while_its_action_is_at_that_step() {
        let plain = Plain::new(false);
        let held_after = |kind, message| {
            let (subject, title) = Default::default();
            plain.show(
                &Event { at_ms: 0, action: ActionId(7), subject, title, kind },
                "m",
                message,
            );
            Vec::from_iter(plain.held.lock().unwrap().values().map(|held| held.1.clone()))
        };
        let step = EventKind::Progress { message: String::new(), wait: None };
        assert_eq!(held_after(EventKind::Started, "drain"), ["[   0.0s] m  drain"]);
        assert_eq!(held_after(step, "drain: one pod"), ["[   0.0s] m  drain: one pod"]);
        assert_eq!(held_after(EventKind::Finished, "drain: done"), [""; 0]);
    }
}

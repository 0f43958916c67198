//! Stops the engine at every point, and changes the site behind its back, to check its promises.
#![allow(clippy::unwrap_used)]

mod bench;
mod binary;
mod crashes;
mod design;
mod handover;
mod history;
#[path = "../../engine/crates/planner/src/tests/native.rs"]
mod native;
mod plugins;
mod promises;
mod scenario;
mod secrets;
#[path = "../support/mod.rs"]
mod support;
mod tripwire;

use std::num::NonZero;
use std::sync::Mutex;

/// Why a case fails.
type Verdict<T = ()> = Result<T, String>;

/// The same on every run, unless `POOLWRIGHT_SEED` chooses another.
fn seed() -> u64 {
    std::env::var("POOLWRIGHT_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// Runs `job` on every case, a few at a time. Each gets a runtime of its own, so that nothing of
/// one case outlives it.
fn run_all<C: Sync, T: Send>(cases: &[C], job: impl AsyncFn(&C) -> T + Sync) -> Vec<T> {
    let (queue, results) = (Mutex::new(cases.iter().enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..2 * std::thread::available_parallelism().map_or(1, NonZero::get) {
            // The stack that the engine gives its own threads.
            let thread = std::thread::Builder::new().stack_size(8 << 20);
            let work = || {
                while let Some((index, case)) = next() {
                    let runtime =
                        tokio::runtime::Builder::new_current_thread().enable_all().build();
                    let result = runtime.unwrap().block_on(Box::pin(job(case)));
                    results.lock().unwrap().push((index, result));
                }
            };
            thread.spawn_scoped(scope, work).unwrap();
        }
    });
    let mut results = results.into_inner().unwrap();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

fn assert_none_failed<T>(verdicts: &[Verdict<T>]) {
    let failures: Vec<&str> =
        verdicts.iter().filter_map(|v| v.as_ref().err()).map(|e| &**e).collect();
    let (failed, shown) = (failures.len(), failures[..failures.len().min(30)].join("\n\n"));
    assert!(
        failures.is_empty(),
        "{failed} of {} failed, with seed {}:\n\n{shown}",
        verdicts.len(),
        seed()
    );
}

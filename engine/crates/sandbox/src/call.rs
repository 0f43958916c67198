//! One call's store: its limits, its log, and the reason that it ended.

use std::sync::Arc;
use std::time::{Duration, Instant};

use poolwright_model::Failure;
use poolwright_model::site::PluginLimits;
use tracing::Level;
use wasmtime::{Engine, ResourceLimiter, Store, Trap, UpdateDeadline};

use crate::wasi::Wasi;
use crate::{Log, raise, shown};

pub const MOST_HANDLES: usize = 10_000;
const MOST_MEMORIES: usize = 16;
const MOST_TABLES: usize = 64;
const MOST_INSTANCES: usize = 256;
/// Added to each message's length, so that empty messages count too.
const LOG_ENTRY_BYTES: u64 = 64;
/// How much of the end of the log a failure shows.
const LAST_WORDS_BYTES: usize = 2000;

#[derive(Debug, thiserror::Error)]
enum Exceeded {
    #[error("out of time")]
    Time,
    #[error("out of memory")]
    Memory,
    #[error("too much logged")]
    Log,
}

pub struct State {
    label: Arc<str>,
    log: Log,
    pub limits: PluginLimits,
    pub wasi: Option<Wasi>,
    /// Bytes in all memories and tables.
    allocated: u64,
    logged: u64,
    last_message: String,
}

pub fn store(
    engine: &Engine,
    label: Arc<str>,
    limits: PluginLimits,
    log: Log,
) -> wasmtime::Result<Store<State>> {
    let state = State {
        label,
        log,
        limits,
        wasi: None,
        allocated: 0,
        logged: 0,
        last_message: String::new(),
    };
    let mut store = Store::new(engine, state);
    store.limiter(|state| state);
    store.set_fuel(limits.fuel)?;
    store.set_hostcall_fuel(usize::try_from(limits.output.0).unwrap_or(usize::MAX));
    store.set_max_component_handles(MOST_HANDLES);
    let started = Instant::now();
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(move |store| {
        if started.elapsed() > Duration::from_secs(limits.call_seconds) {
            return Err(Exceeded::Time.into());
        }
        store.data().check_log(&store.data().printed())?;
        Ok(UpdateDeadline::Continue(1))
    });
    Ok(store)
}

impl State {
    pub fn log(&mut self, level: Level, message: &str) -> wasmtime::Result<()> {
        self.logged += message.len() as u64 + LOG_ENTRY_BYTES;
        self.check_log(&[])?;
        (self.log)(level, format!("{}: {}", self.label, shown::line(message)));
        message.clone_into(&mut self.last_message);
        Ok(())
    }

    /// Passes on what the plugin printed, and explains an error. Its message lacks a subject.
    pub fn finish<T>(&self, function: &str, result: wasmtime::Result<T>) -> Result<T, Failure> {
        let printed = self.printed();
        let result = self.check_log(&printed).and(result);
        let printed = String::from_utf8_lossy(&printed);
        for line in printed.lines() {
            (self.log)(Level::DEBUG, format!("{}: {}", self.label, shown::line(line)));
        }
        result.map_err(|error| {
            let failure = self.explain(function, &error);
            let words = format!("{printed}{}", self.last_message);
            let start = words.ceil_char_boundary(words.len().saturating_sub(LAST_WORDS_BYTES));
            match words[start..].trim() {
                "" => failure,
                _ if matches!(error.downcast_ref(), Some(Exceeded::Log)) => failure,
                words => failure.detail(words),
            }
        })
    }

    fn explain(&self, function: &str, error: &wasmtime::Error) -> Failure {
        let PluginLimits { fuel, call_seconds, memory, output, log, .. } = self.limits;
        let over = |what: String, limit| {
            Failure::plugin(format!("{what} in `{function}`")).help(raise(limit))
        };
        let cause = error.root_cause().to_string();
        match (error.downcast_ref::<Exceeded>(), error.downcast_ref::<Trap>()) {
            (Some(Exceeded::Time), _) => {
                over(format!("ran for more than {call_seconds} s"), "call-seconds")
            }
            (Some(Exceeded::Memory), _) => {
                over(format!("asked for more than {memory} of memory"), "memory")
            }
            (Some(Exceeded::Log), _) => over(format!("logged more than {log}"), "log"),
            (_, Some(Trap::OutOfFuel)) => over(format!("used up its fuel of {fuel}"), "fuel"),
            // Wasmtime keeps this error's type to itself.
            _ if cause.contains("fuel allocated for hostcalls") => {
                over(format!("handed over more than {output}"), "output")
            }
            _ => Failure::plugin(format!("failed in `{function}`: {cause}"))
                .help("this is a fault in the plugin; report it to its author"),
        }
    }

    fn printed(&self) -> Vec<u8> {
        self.wasi.as_ref().map(Wasi::printed).unwrap_or_default()
    }

    fn check_log(&self, printed: &[u8]) -> wasmtime::Result<()> {
        if self.logged + printed.len() as u64 > self.limits.log.0 {
            return Err(Exceeded::Log.into());
        }
        Ok(())
    }

    fn allocate(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.allocated = self.allocated.saturating_add(bytes as u64);
        if self.allocated > self.limits.memory.0 { Err(Exceeded::Memory.into()) } else { Ok(true) }
    }
}

impl ResourceLimiter for State {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.allocate(desired.saturating_sub(current))
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.allocate(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        MOST_INSTANCES
    }

    fn tables(&self) -> usize {
        MOST_TABLES
    }

    fn memories(&self) -> usize {
        MOST_MEMORIES
    }
}

//! WASI with nothing behind it: no files, network or environment, and the same clock and random
//! bytes in every call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sha2::{Digest, Sha256};
use wasmtime::component::{HasSelf, Linker, Resource, ResourceTable};
use wasmtime_wasi::clocks::WasiClocksView;
use wasmtime_wasi::p2::DynPollable;
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{Deterministic, HostWallClock, WasiCtx, WasiCtxView, WasiView};

use crate::call::{MOST_HANDLES, State};

const MOST_RANDOM_BYTES: u64 = 1 << 16;

pub fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_sync(linker)?;
    // Neither fuel nor the deadline can interrupt a real sleep, so this clock replaces WASI's.
    linker.allow_shadowing(true);
    monotonic_clock::add_to_linker::<State, HasSelf<State>>(linker, |state| state)?;
    linker.allow_shadowing(false);
    Ok(())
}

pub struct Wasi {
    context: WasiCtx,
    table: ResourceTable,
    printed: MemoryOutputPipe,
    /// Nanoseconds that the plugin believes it has slept.
    slept: u64,
    clock: StoppedClock,
}

impl Wasi {
    fn new(log_bytes: u64) -> Self {
        // One byte more than is allowed shows that the limit was passed.
        let capacity = usize::try_from(log_bytes).unwrap_or(usize::MAX).saturating_add(1);
        let printed = MemoryOutputPipe::new(capacity);
        let noise = || Deterministic::new((0..127u8).flat_map(|n| Sha256::digest([n])).collect());
        let clock = StoppedClock::default();
        let context = WasiCtx::builder()
            .stdout(printed.clone())
            .stderr(printed.clone())
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .wall_clock(clock.clone())
            .secure_random(noise())
            .insecure_random(noise())
            .insecure_random_seed(0)
            .max_random_size(MOST_RANDOM_BYTES)
            .build();
        let mut table = ResourceTable::new();
        table.set_max_capacity(MOST_HANDLES);
        Self { context, table, printed, slept: 0, clock }
    }

    pub fn has_read_clock(&self) -> bool {
        self.clock.was_read.load(Ordering::Relaxed)
    }

    /// Standard output and standard error so far.
    pub fn printed(&self) -> Vec<u8> {
        self.printed.contents().into()
    }
}

impl State {
    /// Made on first use, since most plugins never need it.
    fn wasi(&mut self) -> &mut Wasi {
        self.wasi.get_or_insert_with(|| Wasi::new(self.limits.log.0))
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let wasi = self.wasi();
        WasiCtxView { ctx: &mut wasi.context, table: &mut wasi.table }
    }
}

/// Time passes only by sleeping, and a sleep ends at once.
impl monotonic_clock::Host for State {
    fn now(&mut self) -> wasmtime::Result<u64> {
        Ok(self.wasi().slept)
    }

    fn resolution(&mut self) -> wasmtime::Result<u64> {
        Ok(1)
    }

    fn subscribe_instant(&mut self, when: u64) -> wasmtime::Result<Resource<DynPollable>> {
        let wasi = self.wasi();
        wasi.slept = wasi.slept.max(when);
        self.clocks().subscribe_duration(0)
    }

    fn subscribe_duration(&mut self, duration: u64) -> wasmtime::Result<Resource<DynPollable>> {
        let when = self.wasi().slept.saturating_add(duration);
        self.subscribe_instant(when)
    }
}

#[derive(Clone, Default)]
struct StoppedClock {
    was_read: Arc<AtomicBool>,
}

impl HostWallClock for StoppedClock {
    fn resolution(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn now(&self) -> Duration {
        self.was_read.store(true, Ordering::Relaxed);
        Duration::ZERO
    }
}

//! Runs plugins under limits, as pure functions.
//!
//! Every call gets a fresh instance, so nothing carries over from one call to the next. Loading and
//! calling both block: use a thread that may.

mod cache;
mod call;
mod compile;
mod component;
mod contract;
mod shown;
mod wasi;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use poolwright_model::site::PluginLimits;
use poolwright_model::{Failure, Result, text};
use tracing::Level;
use wasmtime::Engine;
use wasmtime::component::Linker;

use crate::cache::Cache;
use crate::call::State;
pub use crate::compile::{COMPILE_COMMAND, compile_child, componentise};
pub use crate::component::Component;

/// How often a running call checks its deadline.
const TICK: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub limits: PluginLimits,
    /// A folder for compiled code. It is used only if no other user can write to it.
    pub cache: Option<PathBuf>,
    /// A program that calls [`compile_child`] when run as `PROGRAM compile-plugin ARGS`.
    /// None compiles in this process, with no limit on time or memory.
    pub compiler: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

struct Shared {
    engine: Engine,
    linker: Linker<State>,
    limits: PluginLimits,
    cache: Option<Cache>,
    compiler: Option<PathBuf>,
    log: Log,
}

/// Takes each line that a plugin logs or prints.
pub type Log = Arc<dyn Fn(Level, String) + Send + Sync>;

impl Sandbox {
    pub fn new(options: Options) -> Result<Self> {
        let log = |level, line| match level {
            Level::WARN => tracing::warn!("{line}"),
            Level::INFO => tracing::info!("{line}"),
            _ => tracing::debug!("{line}"),
        };
        Self::with_log(options, Arc::new(log))
    }

    pub fn with_log(options: Options, log: Log) -> Result<Self> {
        let Options { limits, cache, compiler } = options;
        let start = || -> wasmtime::Result<Shared> {
            let engine = compile::engine()?;
            let mut linker = Linker::new(&engine);
            wasi::link(&mut linker)?;
            wire::VERSIONS.iter().try_for_each(|version| version.link(&mut linker))?;
            let weak = engine.weak();
            std::thread::Builder::new().name("plugin-clock".into()).spawn(move || {
                while weak.upgrade().map(|engine| engine.increment_epoch()).is_some() {
                    std::thread::sleep(TICK);
                }
            })?;
            let cache = cache.and_then(|folder| Cache::open(folder, &engine));
            Ok(Shared { engine, linker, limits, cache, compiler, log })
        };
        match start() {
            Ok(shared) => Ok(Self(Arc::new(shared))),
            Err(error) => {
                Err(Failure::plugin(format!("cannot start the plugin sandbox: {error:#}")))
            }
        }
    }

    /// Loads a component, or a core module built with the SDK. Errors name it by `label`.
    pub fn load(&self, label: &str, bytes: &[u8]) -> Result<Component> {
        let limit = self.0.limits.file;
        if bytes.len() as u64 > limit.0 {
            let failure = Failure::plugin(format!("is larger than the limit of {limit}"));
            return Err(named(label, failure.help(raise("file"))));
        }
        self.open(label, bytes, self.0.compiler.as_deref())
    }

    /// Loads one of the engine's own plugins, compiling it in this process. Calls are still limited.
    pub fn load_trusted(&self, label: &str, bytes: &[u8]) -> Result<Component> {
        self.open(label, bytes, None)
    }

    fn open(
        &self,
        label: &str,
        bytes: &[u8],
        compiler: Option<&std::path::Path>,
    ) -> Result<Component> {
        let Shared { engine, cache, limits, .. } = &*self.0;
        let digest = text::sha256(bytes);
        let open = || {
            compile::check_header(bytes)?;
            let cached = cache.as_ref().and_then(|cache| cache.get(&digest));
            let is_cached = cached.is_some();
            let native = match (cached, compiler) {
                (Some(native), _) => native,
                (None, Some(program)) => compile::in_child(program, bytes, limits)?,
                (None, None) => compile::in_process(engine, bytes)?,
            };
            // SAFETY: `native` is our own compiler's output, fresh or from a cache that only this
            // user can write to. A plugin's own bytes never get here.
            let compiled = unsafe { wasmtime::component::Component::deserialize(engine, &native) }
                .map_err(|error| Failure::plugin(format!("cannot be loaded: {error:#}")))?;
            if let Some(cache) = cache.as_ref().filter(|_| !is_cached) {
                cache.put(&digest, &native);
            }
            Component::new(self.clone(), label, digest, &compiled)
        };
        open().map_err(|failure| named(label, failure))
    }
}

/// Makes the plugin the subject of the failure's message, which may quote the plugin.
fn named(label: &str, failure: Failure) -> Failure {
    let message = shown::line(&format!("the plugin `{label}` {}", failure.message));
    Failure {
        kind: poolwright_model::FailureKind::Plugin,
        message,
        detail: failure.detail.as_deref().map(shown::lines),
        ..failure
    }
}

fn raise(limit: &str) -> String {
    format!("if the plugin needs more, raise `limits.{limit}` in the site file")
}

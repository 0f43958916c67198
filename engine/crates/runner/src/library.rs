//! Finds the component that a document names.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use poolwright_model::cluster::{PluginRef, PluginSource};
use poolwright_model::failure::Doing;
use poolwright_model::oci::Reference;
use poolwright_model::plugin::{Extension, Flavour, Guard, Layout, PlanProgram};
use poolwright_model::site::PluginLimits;
use poolwright_model::text::{sha256, suggest};
use poolwright_model::{Failure, Result};
use poolwright_remote::PluginRegistries;
use poolwright_sandbox::{Component, Sandbox};

/// Calls may block, to compile.
pub trait Loader: Send + Sync {
    fn program(&self, plugin: &PluginRef) -> Result<Arc<dyn PlanProgram>>;
    fn layout(&self, plugin: &PluginRef) -> Result<Arc<dyn Layout>>;
    fn guard(&self, plugin: &PluginRef) -> Result<Arc<dyn Guard>>;
    fn flavour(&self, plugin: &PluginRef) -> Result<Arc<dyn Flavour>>;
    fn extension(&self, plugin: &PluginRef) -> Result<Arc<dyn Extension>>;
    /// The digest that it stands for now.
    fn resolve(&self, reference: &Reference) -> Result<String>;
}

/// The components that are embedded in the binary, by name.
pub type BuiltIns = &'static [(&'static str, &'static [u8])];
/// Gives the component that was uploaded with this digest.
pub type Uploads = Box<dyn Fn(&str) -> Result<Vec<u8>> + Send + Sync>;

pub struct Library {
    sandbox: Sandbox,
    limits: PluginLimits,
    built_ins: BuiltIns,
    uploads: Option<Uploads>,
    registries: PluginRegistries,
    /// By digest or built-in name. Each has its own lock, so that it is compiled once whoever asks.
    loaded: Mutex<BTreeMap<String, Arc<Mutex<Option<Component>>>>>,
}

impl Library {
    pub fn new(
        sandbox: Sandbox,
        limits: PluginLimits,
        built_ins: BuiltIns,
        registries: PluginRegistries,
    ) -> Self {
        Self { sandbox, limits, built_ins, registries, uploads: None, loaded: Mutex::default() }
    }

    #[must_use]
    pub fn with_uploads(self, uploads: Uploads) -> Self {
        Self { uploads: Some(uploads), ..self }
    }

    pub fn component(&self, plugin: &PluginRef) -> Result<Component> {
        let (label, bytes) = self.read(&plugin.source)?;
        let key = match (&plugin.source, &plugin.sha256) {
            // These never change, and a server would hash them again for every run.
            (PluginSource::BuiltIn(name), None) => name.clone(),
            (_, pin) => checked_digest(&label, &bytes, pin.as_deref())?,
        };
        let slot = lock(&self.loaded).entry(key).or_default().clone();
        let mut slot = lock(&slot);
        if let Some(component) = &*slot {
            return Ok(component.clone());
        }
        let component = match plugin.source {
            PluginSource::BuiltIn(_) => self.sandbox.load_trusted(&label, &bytes)?,
            _ => self.sandbox.load(&label, &bytes)?,
        };
        Ok(slot.insert(component).clone())
    }

    fn read(&self, source: &PluginSource) -> Result<(String, Cow<'static, [u8]>)> {
        match (source, &self.uploads) {
            (PluginSource::BuiltIn(name), _) => {
                let found = self.built_ins.iter().find(|(known, _)| known == name);
                let (_, bytes) = found.ok_or_else(|| {
                    Failure::invalid(format!("there is no built-in plugin `{name}`"))
                        .help(suggest(name, self.built_ins.iter().map(|(name, _)| *name)))
                })?;
                Ok((name.clone(), Cow::Borrowed(*bytes)))
            }
            (PluginSource::File(path), _) => {
                let (label, mut bytes) = (path.display().to_string(), Vec::new());
                // One byte over the limit is enough for the sandbox to refuse it.
                let limited = File::open(path).map(|file| file.take(self.limits.file.0 + 1));
                limited
                    .and_then(|mut file| file.read_to_end(&mut bytes))
                    .doing(format!("reading {label}"))?;
                Ok((label, bytes.into()))
            }
            (PluginSource::Registry(reference), _) => {
                Ok((reference.to_string(), wait_for(self.registries.pull(reference))?.into()))
            }
            (PluginSource::Uploaded(digest), Some(uploads)) => {
                Ok((format!("sha256:{digest}"), uploads(digest)?.into()))
            }
            (PluginSource::Uploaded(_), None) => {
                Err(Failure::invalid("a plugin can be named by its digest only on a server"))
            }
            (PluginSource::Program, _) => {
                Err(Failure::invalid("`self` means the plan program, and this source is none"))
            }
        }
    }
}

impl Loader for Library {
    fn program(&self, plugin: &PluginRef) -> Result<Arc<dyn PlanProgram>> {
        self.component(plugin)?.plan()
    }

    fn layout(&self, plugin: &PluginRef) -> Result<Arc<dyn Layout>> {
        self.component(plugin)?.layout()
    }

    fn guard(&self, plugin: &PluginRef) -> Result<Arc<dyn Guard>> {
        self.component(plugin)?.guard()
    }

    fn flavour(&self, plugin: &PluginRef) -> Result<Arc<dyn Flavour>> {
        self.component(plugin)?.flavour()
    }

    fn extension(&self, plugin: &PluginRef) -> Result<Arc<dyn Extension>> {
        self.component(plugin)?.extension()
    }

    fn resolve(&self, reference: &Reference) -> Result<String> {
        wait_for(self.registries.resolve(reference))
    }
}

fn checked_digest(label: &str, bytes: &[u8], pin: Option<&str>) -> Result<String> {
    let digest = sha256(bytes);
    match pin.filter(|pin| !pin.eq_ignore_ascii_case(&digest)) {
        None => Ok(digest),
        Some(pin) => {
            Err(Failure::invalid(format!("{label} has the SHA-256 {digest}, not the pinned {pin}"))
                .help("if the change is meant, update `sha256`"))
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wait_for<T>(work: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(work))
}

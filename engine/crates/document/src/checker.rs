//! Collects a document's problems, and stands between the document and the local machine.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use poolwright_model::attached::Attached;
use poolwright_model::cluster::{PluginRef, PluginSource, SecretLocation};
use poolwright_model::grants::{Grants, allows};
use poolwright_model::text::suggest;
use poolwright_model::{Labels, Problem, oci};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::document::read_text;
use crate::pointer;
use crate::scalars::{self, Sha256};

/// Bytes of a document once defaults are copied into each pool and local files are read.
const LARGEST_EXPANDED: usize = 128 << 20;
const MOST_PROBLEMS: usize = 1000;

/// Where a document comes from.
#[derive(Debug, Clone, Copy)]
pub struct Context<'a> {
    /// The folder that relative paths start from.
    pub base: &'a Path,
    /// The operator wrote it. Otherwise its local paths and variables need a grant.
    pub trusted: bool,
    pub grants: &'a Grants,
}

/// A plugin and its settings.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Plugin {
    /// A built-in's name, a path such as `./file.wasm`, `oci://HOST/PATH:TAG`, `self` (the plan
    /// program itself) or `sha256:HEX` (uploaded to the server).
    #[serde(rename = "use")]
    pub source: String,
    /// Refuses a plugin whose file has any other digest. A plan shows it.
    pub sha256: Option<Sha256>,
    /// The plugin's own settings.
    pub settings: Option<Map<String, Value>>,
}

/// What a document names on this computer, which a server would have to be sent.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Local {
    /// By path, as the document spells it.
    pub texts: Labels,
    /// Plugins and artefacts, likewise.
    pub binaries: BTreeMap<String, PathBuf>,
    /// By name.
    pub secrets: BTreeMap<String, SecretLocation>,
    pub unreadable: Vec<Problem>,
}

pub struct Checker<'a> {
    pub context: Context<'a>,
    pub attached: Arc<Attached>,
    pub named: Local,
    problems: Vec<Problem>,
    /// Places that were wrong in form, and that the later checks do not see.
    pruned: Vec<String>,
    expanded: usize,
}

impl<'a> Checker<'a> {
    pub fn new(context: Context<'a>, (problems, pruned): (Vec<Problem>, Vec<String>)) -> Self {
        let (attached, named) = Default::default();
        Self { context, attached, named, problems, pruned, expanded: 0 }
    }

    pub fn finish(self) -> Vec<Problem> {
        self.problems
    }

    /// Whether something at, around or inside `path` was taken out.
    pub fn is_pruned(&self, path: &str) -> bool {
        pointer::origins(path).iter().any(|origin| {
            let near = |gone: &String| {
                pointer::is_within(origin, gone) || pointer::is_within(gone, origin)
            };
            self.pruned.iter().any(near)
        })
    }

    /// Notes a problem, unless it may only be the echo of one that is noted already.
    pub fn report(&mut self, problem: Problem) {
        if self.problems.len() < MOST_PROBLEMS && !self.is_pruned(&problem.path) {
            self.problems.push(problem);
        }
    }

    pub fn refuse(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.report(Problem::new(path, message));
    }

    pub fn advise(
        &mut self,
        path: impl Into<String>,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        self.report(Problem::new(path, message).help(help));
    }

    pub fn accept<T, E: ToString>(&mut self, path: &str, result: Result<T, E>) -> Option<T> {
        result.map_err(|error| self.refuse(path, error.to_string())).ok()
    }

    /// Counts `bytes` towards the limit. None once it is passed.
    pub fn expand(&mut self, path: &str, bytes: usize) -> Option<()> {
        if self.expanded <= LARGEST_EXPANDED && self.expanded + bytes > LARGEST_EXPANDED {
            self.refuse(path, "with defaults and files filled in, the cluster file passes 128 MiB");
        }
        self.expanded += bytes;
        (self.expanded <= LARGEST_EXPANDED).then_some(())
    }

    /// Checks `name` against a list of grants that may have been left out.
    pub fn grant(&mut self, path: &str, what: &str, granted: &Option<Vec<String>>, name: &str) {
        if !allows(granted, name) {
            let help = suggest(name, granted.iter().flatten().map(String::as_str));
            self.advise(path, format!("the {what} `{name}` is not granted"), help);
        }
    }

    /// The absolute form of a local path, if the document may name it.
    pub fn local(&mut self, at: &str, path: &str) -> Option<PathBuf> {
        let home = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
        let joined = home.unwrap_or_else(|| self.context.base.join(path));
        let absolute = self.accept(at, std::path::absolute(joined))?;
        if self.context.trusted {
            return Some(absolute);
        }
        let granted = granted_path(&absolute, &self.context.grants.paths);
        if granted.is_none() {
            let help = "only the site can grant local files, under `grants.paths`";
            self.advise(at, format!("`{path}` is not a granted local file"), help);
        }
        granted
    }

    pub fn read(&mut self, at: &str, path: &str) -> Option<String> {
        self.expand(at, 0)?;
        let text = match self.attached.texts.get(path) {
            Some(text) => text.clone(),
            None => self.read_local(at, path)?,
        };
        self.expand(at, text.len()).map(|()| text)
    }

    fn read_local(&mut self, at: &str, path: &str) -> Option<String> {
        let local = self.local(at, path)?;
        // Opening a pipe would wait without end.
        let text = local.metadata().and_then(|metadata| match metadata.is_file() {
            true => read_text(&local),
            false => Err(std::io::Error::other("it is not an ordinary file")),
        });
        let text = text.map_err(|error| format!("{} cannot be read: {error}", local.display()));
        match &text {
            Ok(text) => drop(self.named.texts.insert(path.to_owned(), text.clone())),
            Err(why) => self.named.unreadable.push(Problem::new(at, why)),
        }
        self.accept(at, text)
    }

    /// The digest of the upload that stands in for this path.
    pub fn uploaded(&self, path: &str) -> Option<String> {
        scalars::sha256(self.attached.uploads.get(path)?).ok()
    }

    pub fn labels(&mut self, at: &str, labels: Option<Labels>) -> Labels {
        let labels = labels.unwrap_or_default();
        for (key, value) in &labels {
            self.accept(&pointer::join(at, key), scalars::label(key, value));
        }
        labels
    }

    pub fn plugin(&mut self, at: &str, plugin: Plugin) -> Option<PluginRef> {
        let (at, text) = (&format!("{at}/use"), plugin.source);
        let source = if text == "self" {
            PluginSource::Program
        } else if let Some(digest) = text.strip_prefix("sha256:") {
            PluginSource::Uploaded(self.accept(at, scalars::sha256(digest))?)
        } else if text.starts_with(oci::SCHEME) {
            let reference: oci::Reference = self.accept(at, text.parse())?;
            if let Err(problem) = granted_registry(self.context.grants, &reference) {
                self.report(Problem { path: at.clone(), ..problem });
                return None;
            }
            PluginSource::Registry(reference)
        } else if text.contains("://") {
            let help = "download it and give its path, or name it in a registry with `oci://`";
            self.advise(at, "a plugin cannot come from a URL", help);
            return None;
        } else if let Some(digest) = self.uploaded(&text) {
            PluginSource::Uploaded(digest)
        } else if text.contains('/') || text.ends_with(".wasm") {
            let folder = self.context.grants.plugin_folder.as_slice();
            let beside = granted_path(&self.context.base.join(&text), folder)
                .filter(|path| path.extension().is_some_and(|extension| extension == "wasm"));
            let file = beside.or_else(|| self.local(at, &text))?;
            self.named.binaries.insert(text, file.clone());
            PluginSource::File(file)
        } else if scalars::is_word(&text, "-_", 63) {
            PluginSource::BuiltIn(text)
        } else {
            self.refuse(at, format!("`{text}` is neither a built-in's name nor a path"));
            return None;
        };
        let settings = Value::Object(plugin.settings.unwrap_or_default());
        Some(PluginRef { source, sha256: plugin.sha256.map(|digest| digest.0), settings })
    }

    /// Checks each item of a list at its own place, and keeps those that pass.
    pub fn each<T, U>(
        &mut self,
        at: &str,
        list: Option<Vec<T>>,
        mut check: impl FnMut(&mut Self, &str, T) -> Option<U>,
    ) -> Vec<U> {
        let items = list.into_iter().flatten().enumerate();
        items.filter_map(|(index, item)| check(self, &pointer::join(at, index), item)).collect()
    }
}

pub fn granted_registry(grants: &Grants, reference: &oci::Reference) -> Result<(), Problem> {
    let repository = reference.repository();
    if grants.allows_registry(&repository) {
        return Ok(());
    }
    Err(Problem::new("", format!("plugins from `{repository}` are not granted"))
        .help("only the operator can grant them, under `grants.registries`"))
}

/// The file system is asked only about paths that are granted by their spelling, so the answer
/// tells nothing of other files. What they resolve to must be granted too.
fn granted_path(path: &Path, granted: &[PathBuf]) -> Option<PathBuf> {
    let resolved: Vec<PathBuf> =
        granted.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let spelt = without_dots(path);
    if !granted.iter().chain(&resolved).any(|root| spelt.starts_with(without_dots(root))) {
        return None;
    }
    spelt.canonicalize().ok().filter(|real| resolved.iter().any(|root| real.starts_with(root)))
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, component| {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
        plain
    })
}

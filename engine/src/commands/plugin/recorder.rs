//! `engine plan --save-fixtures`: notes what each plugin is given, and writes that as fixtures.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use poolwright_model::cluster::{PluginRef, PluginSource};
use poolwright_model::oci::Reference;
use poolwright_model::plugin::{
    Answer, Extension, Flavour, Guard, Layout, PlanProgram, Plugin, World,
};
use poolwright_model::text::sha256;
use poolwright_model::wit::bootstrap::{Blueprint, Cluster, Machine, Peer, Recipe};
use poolwright_model::wit::common::{Description, Inventory};
use poolwright_model::wit::guarding::{Finding, Review};
use poolwright_model::wit::placing::{LayoutRequest, Placement};
use poolwright_model::{Failure, Result};
use poolwright_runner::Loader;
use serde_json::{Value, json};

use crate::commands::destination;
use crate::ui;

/// By file name. A plugin's last call counts.
type Fixtures = Arc<Mutex<BTreeMap<String, Recorded>>>;

struct Recorded {
    fixture: Value,
    /// By name, with the recipe that an extension was given.
    machines: BTreeMap<String, (Machine, Option<Recipe>)>,
}

fn lock(fixtures: &Fixtures) -> MutexGuard<'_, BTreeMap<String, Recorded>> {
    fixtures.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Recorder {
    folder: PathBuf,
    fixtures: Fixtures,
}

impl Recorder {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), fixtures: Fixtures::default() }
    }

    pub fn around(&self, loader: Arc<dyn Loader>) -> Arc<dyn Loader> {
        Arc::new(Recording { inner: loader, fixtures: Some(self.fixtures.clone()) })
    }

    pub fn save(&self) -> Result<()> {
        let fixtures = std::mem::take(&mut *lock(&self.fixtures));
        if fixtures.is_empty() {
            return Err(Failure::invalid(
                "there is no fixture to save: only built-in plugins were asked",
            )
            .help("name your plugin in the cluster file or the site file"));
        }
        for (name, Recorded { mut fixture, machines }) in fixtures {
            if fixture["input"]["machines"] == json!([]) && !machines.is_empty() {
                let (machines, recipes): (Vec<_>, Vec<_>) = machines.into_values().unzip();
                fixture["input"]["machines"] = json!(machines);
                fixture["input"]["recipes"] = json!(Vec::from_iter(recipes.into_iter().flatten()));
            }
            let path = self.folder.join(name);
            if path.exists() {
                destination::check(&path, "saved fixture with no edits", is_unedited)?;
            }
            super::write(&path, with_head(&format!("{fixture:#}\n")))?;
            ui::note(&format!("Saved {}.", path.display()));
        }
        Ok(())
    }
}

fn with_head(body: &str) -> String {
    format!("# Saved by `engine plan --save-fixtures`, as {:.16}.\n{body}", sha256(body))
}

fn is_unedited(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    text.split_once('\n').is_some_and(|(_, body)| with_head(body) == text)
}

/// A loader or a plugin. A built-in has no `fixtures`.
struct Recording<T: ?Sized> {
    inner: Arc<T>,
    fixtures: Option<Fixtures>,
}

impl Recording<dyn Loader> {
    fn of<P: ?Sized>(&self, plugin: &PluginRef, inner: Arc<P>) -> Arc<Recording<P>> {
        let is_built_in = matches!(plugin.source, PluginSource::BuiltIn(_));
        Arc::new(Recording { inner, fixtures: self.fixtures.clone().filter(|_| !is_built_in) })
    }
}

impl Loader for Recording<dyn Loader> {
    fn program(&self, plugin: &PluginRef) -> Result<Arc<dyn PlanProgram>> {
        Ok(self.of(plugin, self.inner.program(plugin)?))
    }

    fn layout(&self, plugin: &PluginRef) -> Result<Arc<dyn Layout>> {
        Ok(self.of(plugin, self.inner.layout(plugin)?))
    }

    fn guard(&self, plugin: &PluginRef) -> Result<Arc<dyn Guard>> {
        Ok(self.of(plugin, self.inner.guard(plugin)?))
    }

    fn flavour(&self, plugin: &PluginRef) -> Result<Arc<dyn Flavour>> {
        Ok(self.of(plugin, self.inner.flavour(plugin)?))
    }

    fn extension(&self, plugin: &PluginRef) -> Result<Arc<dyn Extension>> {
        Ok(self.of(plugin, self.inner.extension(plugin)?))
    }

    fn resolve(&self, reference: &Reference) -> Result<String> {
        self.inner.resolve(reference)
    }
}

impl<P: Plugin + ?Sized> Recording<P> {
    fn file(&self, world: World) -> String {
        let name = self.description().name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        format!("{world}-{name:.60}.yaml")
    }

    fn note(&self, world: World, settings: &str, input: Value) {
        let Some(fixtures) = &self.fixtures else { return };
        let settings: Value = serde_json::from_str(settings).unwrap_or_default();
        let fixture = json!({ "world": world, "settings": settings, "input": input });
        lock(fixtures).insert(self.file(world), Recorded { fixture, machines: BTreeMap::new() });
    }

    fn note_machine(&self, world: World, machine: &Machine, recipe: Option<&Recipe>) {
        if let Some(fixtures) = &self.fixtures
            && let Some(recorded) = lock(fixtures).get_mut(&self.file(world))
        {
            recorded.machines.insert(machine.name.clone(), (machine.clone(), recipe.cloned()));
        }
    }
}

impl<P: Plugin + ?Sized> Plugin for Recording<P> {
    fn description(&self) -> &Description {
        self.inner.description()
    }

    fn digest(&self) -> &str {
        self.inner.digest()
    }
}

impl PlanProgram for Recording<dyn PlanProgram> {
    fn plan(&self, inputs: &str, inventory: &Inventory) -> Answer<String> {
        self.note(World::Plan, inputs, json!(inventory));
        self.inner.plan(inputs, inventory)
    }
}

impl Layout for Recording<dyn Layout> {
    fn place(&self, request: &LayoutRequest) -> Answer<Vec<Placement>> {
        self.note(World::Layout, &request.settings, json!(request));
        self.inner.place(request)
    }
}

impl Guard for Recording<dyn Guard> {
    fn check(&self, review: &Review) -> Answer<Vec<Finding>> {
        self.note(World::Guard, &review.settings, json!(review));
        self.inner.check(review)
    }
}

impl Flavour for Recording<dyn Flavour> {
    fn for_cluster(&self, cluster: &Cluster, peers: &[Peer]) -> Answer<Blueprint> {
        self.note(World::Flavour, &cluster.settings, json!({ "cluster": cluster, "machines": [] }));
        self.inner.for_cluster(cluster, peers)
    }

    fn for_machine(&self, cluster: &Cluster, machine: &Machine, peers: &[Peer]) -> Answer<Recipe> {
        self.note_machine(World::Flavour, machine, None);
        self.inner.for_machine(cluster, machine, peers)
    }
}

impl Extension for Recording<dyn Extension> {
    fn amend_cluster(
        &self,
        cluster: &Cluster,
        peers: &[Peer],
        blueprint: &Blueprint,
    ) -> Answer<Blueprint> {
        let input = json!({ "cluster": cluster, "machines": [], "blueprint": blueprint });
        self.note(World::Extension, &cluster.settings, input);
        self.inner.amend_cluster(cluster, peers, blueprint)
    }

    fn amend_machine(
        &self,
        cluster: &Cluster,
        machine: &Machine,
        peers: &[Peer],
        recipe: &Recipe,
    ) -> Answer<Recipe> {
        self.note_machine(World::Extension, machine, Some(recipe));
        self.inner.amend_machine(cluster, machine, peers, recipe)
    }
}

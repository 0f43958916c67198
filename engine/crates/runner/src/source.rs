//! From a cluster file or a plan program to a validated cluster and its plugins.

use std::path::PathBuf;
use std::sync::Arc;

use poolwright_document::{self as document, Context, Document, USUAL_POD_RANGE};
use poolwright_model::attached::Attached;
use poolwright_model::cluster::{Cluster, PluginSource};
use poolwright_model::grants::Grants;
use poolwright_model::intent::SourceName;
use poolwright_model::plan::PluginStamp;
use poolwright_model::site::Policy;
use poolwright_model::state::{ClusterRecord, Founding, State};
use poolwright_model::wit::common::Inventory;
use poolwright_model::{Failure, Labels, Problem, Result};
use poolwright_planner::{Plugins, Refusal};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::library::Loader;
use crate::plugins::plugins;
use crate::program::Call;
use crate::refusal::explain;
use crate::site_rules;

pub enum Source {
    /// A cluster file. Only a `trusted` one may name local paths and variables without a grant.
    Document { document: Document, base: PathBuf, trusted: bool },
    /// A plan program, with `--values` files and `--set` arguments. Its document is never trusted.
    Program { program: PluginSource, base: PathBuf, values: Vec<Document>, sets: Vec<String> },
    /// What a saved plan was made from.
    Saved(Box<Origin>),
    /// The document of a cluster's last run.
    Stored(Box<ClusterRecord>),
}

/// Enough to validate a document again, without running the program that made it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Origin {
    pub document: Value,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub numerals: Labels,
    /// Where relative paths start.
    pub base: PathBuf,
    pub trusted: bool,
    pub program: Option<(PluginSource, PluginStamp)>,
    #[serde(default)]
    pub name: Option<SourceName>,
    /// The document's `addons` in full, encrypted. It then has them without their contents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed_addons: Option<String>,
    /// The digest that each plugin's tag stood for, the site's too.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub pins: Labels,
    /// Only a server has any, and stores them encrypted.
    #[serde(default, skip_serializing_if = "Attached::is_empty")]
    pub attached: Arc<Attached>,
}

#[derive(Clone)]
pub struct Loaded {
    pub cluster: Cluster,
    pub plugins: Plugins,
    pub origin: Origin,
    pub warnings: Vec<String>,
    document: Arc<Document>,
}

impl Loaded {
    /// Points each problem at its place in the document.
    pub fn explain(&self, refusal: Refusal) -> Failure {
        explain(Some(&self.document), refusal)
    }

    /// A default pod range follows the cluster's size only until the cluster is founded.
    pub(crate) fn for_state(&self, state: Option<&State>) -> Self {
        let mut loaded = self.clone();
        if let Some(State { cluster: record, .. }) = state
            && record.founding == Founding::Initialised
            && self.origin.document["pod-ranges"].is_null()
            && matches!(record.spec.pod_ranges[..], [range] if range.contains(&USUAL_POD_RANGE))
        {
            loaded.cluster.pod_ranges.clone_from(&record.spec.pod_ranges);
        }
        loaded
    }
}

/// Reports everything that is wrong at once. With no `inventory`, a program sees an empty site.
pub fn load(
    source: Source,
    inventory: Option<Inventory>,
    loader: &dyn Loader,
    policy: &Policy,
) -> Result<Loaded> {
    let origin = |document: &Document, base, trusted, program| Origin {
        document: document.value().clone(),
        numerals: document.numerals(),
        base,
        trusted,
        program,
        name: None,
        sealed_addons: None,
        pins: Labels::new(),
        attached: document.attached().clone(),
    };
    let (document, mut origin, validated) = match source {
        Source::Document { document, base, trusted } => {
            let origin = origin(&document, base, trusted, None);
            (document, origin, None)
        }
        Source::Program { program, base, values, sets } => {
            let program = Call { program, values, sets }.prepare(loader, policy)?;
            let (document, stamp) = program.evaluate(inventory.as_ref())?;
            let origin = origin(&document, base, false, Some((program.source, stamp)));
            (document, origin, None)
        }
        Source::Saved(origin) => {
            origin.program.iter().try_for_each(|(it, _)| site_rules::check(it, policy))?;
            let name = "the saved plan's document";
            let document = Document::of_value(name, &origin.document, &origin.numerals)?;
            (document.with_attached(origin.attached.clone()), *origin, None)
        }
        Source::Stored(record) => {
            let document =
                Document::of_value("the last run's document", &record.document, &Labels::new())?;
            let origin = origin(&document, PathBuf::new(), false, None);
            (document, origin, Some(record.spec))
        }
    };

    let is_local_program = matches!(origin.program, Some((PluginSource::File(_), _)));
    let plugin_folder = is_local_program.then(|| origin.base.clone());
    let grants = &Grants { plugin_folder, ..policy.grants.clone() };
    let context = Context { base: &origin.base, trusted: origin.trusted, grants };
    let names_layout = validated.is_none() && !document.value()["layout"].is_null();
    let (cluster, mut problems) = match validated {
        Some(cluster) => (Some(cluster), Vec::new()),
        None => {
            let validated = document::cluster(&document, &context);
            (validated.cluster, validated.problems)
        }
    };
    let Some(mut cluster) = cluster else { return Err(document.explain(problems).into()) };
    let warnings = site_rules::impose_labels(&mut cluster, policy);
    let mut refused =
        Vec::from_iter(site_rules::other_layout(&cluster, policy).filter(|_| names_layout));
    // The site's layout is loaded in place of the document's.
    let is_used = |place: &str| place != "/layout" || policy.layout.is_none();
    for (place, plugin) in cluster.plugins_mut().filter(|(place, _)| is_used(place)) {
        if let (PluginSource::Program, Some((program, stamp))) = (&plugin.source, &origin.program) {
            (plugin.source, plugin.sha256) = (program.clone(), Some(stamp.sha256.clone()));
        }
        match site_rules::refusal(&plugin.source, policy) {
            Some(problem) => refused.push(Problem { path: format!("{place}/use"), ..problem }),
            None => site_rules::pin(&mut plugin.source, loader, &mut origin.pins)?,
        }
    }
    if !refused.is_empty() {
        return Err(document.explain([problems, refused].concat()).into());
    }
    let mut policy = policy.clone();
    for plugin in policy.plugins_mut() {
        site_rules::pin(&mut plugin.source, loader, &mut origin.pins)?;
    }

    match plugins(&cluster, loader, &policy, &mut problems)? {
        Some(plugins) if problems.is_empty() => {
            Ok(Loaded { cluster, plugins, origin, warnings, document: Arc::new(document) })
        }
        _ => Err(document.explain(problems).into()),
    }
}

/// What [`load`] would report of the operator's own cluster file, place by place.
pub fn problems_of(document: &Document, loader: &dyn Loader) -> Result<Vec<Problem>> {
    let policy = Policy::default();
    let context = Context { base: ".".as_ref(), trusted: true, grants: &policy.grants };
    let document::Validated { cluster, mut problems, .. } = document::cluster(document, &context);
    if let Some(cluster) = cluster.filter(|_| problems.is_empty()) {
        plugins(&cluster, loader, &policy, &mut problems)?;
    }
    Ok(problems)
}

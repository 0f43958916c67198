//! From a cluster file or a plan program to a validated cluster and its plugins.

use std::path::PathBuf;
use std::sync::Arc;

use poolwright_document::{self as document, Context, Document, USUAL_POD_RANGE};
use poolwright_model::attached::Attached;
use poolwright_model::cluster::{Cluster, PluginRef, PluginSource};
use poolwright_model::grants::Grants;
use poolwright_model::intent::SourceName;
use poolwright_model::plan::PluginStamp;
use poolwright_model::plugin::Plugin;
use poolwright_model::site::Policy;
use poolwright_model::state::{ClusterRecord, Founding, State};
use poolwright_model::text::count;
use poolwright_model::wit::common::Inventory;
use poolwright_model::{Failure, FailureKind, Labels, Problem, Result};
use poolwright_planner::{Chain, Guards, Plugins, Refusal};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::library::Loader;
use crate::program::Call;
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

/// The plugins, unless one of them cannot be used. An `Err` is a plugin that broke down.
fn plugins(
    cluster: &Cluster,
    loader: &dyn Loader,
    policy: &Policy,
    problems: &mut Vec<Problem>,
) -> Result<Option<Plugins>> {
    let sound = problems.is_empty();
    let mut guards = site_guards(loader, policy)?;
    guards.extend(each("/guards", &cluster.guards, |it| loader.guard(it), problems));
    let layout =
        match of_site("the layout", policy.layout.as_slice(), |it| loader.layout(it))?.pop() {
            Some(sites) => Some(sites),
            None => checked(loader.layout(&cluster.layout), &cluster.layout, "/layout", problems)
                .map(|layout| (layout, cluster.layout.settings.clone())),
        };
    let flavour = checked(loader.flavour(&cluster.flavour), &cluster.flavour, "/flavour", problems);
    let mut extensions =
        each("/extensions", &cluster.extensions, |it| loader.extension(it), problems);
    let sound = sound && extensions.len() == cluster.extensions.len();
    extensions.extend(of_site("an extension", &policy.extensions, |it| loader.extension(it))?);
    let chain = flavour.map(|flavour| Chain { flavour, extensions });

    match chain.as_ref().map(|chain| poolwright_planner::validate(cluster, chain, &policy.grants)) {
        // Of a document that is only partly understood, the flavour can judge only its own part.
        Some(Err(Refusal::Problems(more))) => {
            problems.extend(more.into_iter().filter(|p| sound || p.path.starts_with("/flavour/")));
        }
        Some(Err(Refusal::Plugin(failure))) if sound => return Err(failure),
        _ => {}
    }
    Ok(layout.zip(chain).map(|(layout, chain)| Plugins { layout, chain, guards }))
}

/// Those of the list at `path` that can be used, each with its settings.
fn each<P: Plugin + ?Sized>(
    path: &str,
    list: &[PluginRef],
    load: impl Fn(&PluginRef) -> Result<Arc<P>>,
    problems: &mut Vec<Problem>,
) -> Vec<(Arc<P>, Value)> {
    let usable = list.iter().enumerate().filter_map(|(index, plugin)| {
        let loaded = checked(load(plugin), plugin, &format!("{path}/{index}"), problems)?;
        Some((loaded, plugin.settings.clone()))
    });
    usable.collect()
}

/// The same for the site's, whose faults have no place in the document.
fn of_site<P: Plugin + ?Sized>(
    what: &str,
    list: &[PluginRef],
    load: impl Fn(&PluginRef) -> Result<Arc<P>>,
) -> Result<Vec<(Arc<P>, Value)>> {
    let mut faults = Vec::new();
    let loaded = each("", list, load, &mut faults);
    match faults.is_empty() {
        true => Ok(loaded),
        false => {
            Err(explain(None, Refusal::Problems(faults)).during(format!("{what} of the site's")))
        }
    }
}

fn site_guards(loader: &dyn Loader, policy: &Policy) -> Result<Guards> {
    of_site("a guard", &policy.guards, |guard| loader.guard(guard))
}

/// The site's guards and those of the cluster's last run. A cluster can be destroyed without its
/// own files, so one of the latter that no longer loads gets only a warning.
pub fn last_guards(
    record: &ClusterRecord,
    loader: &dyn Loader,
    policy: &Policy,
    warnings: &mut Vec<String>,
) -> Result<Guards> {
    let mut guards = site_guards(loader, policy)?;
    // A `destroy` that has begun was let through, and no run can change the record any more.
    for guard in record.spec.guards.iter().filter(|_| !record.destroying) {
        match site_rules::check(&guard.source, policy).and_then(|()| loader.guard(guard)) {
            Ok(loaded) => guards.push((loaded, guard.settings.clone())),
            Err(failure) => {
                warnings.push(format!("a guard of the last run's is not asked: {failure}"))
            }
        }
    }
    Ok(guards)
}

/// The plugin, if it loaded and accepts the settings that it is given at `path`.
fn checked<P: Plugin + ?Sized>(
    loaded: Result<Arc<P>>,
    plugin: &PluginRef,
    path: &str,
    problems: &mut Vec<Problem>,
) -> Option<Arc<P>> {
    let before = problems.len();
    match &loaded {
        Ok(loaded) => {
            let (schema, path) = (&loaded.description().schema, format!("{path}/settings"));
            problems.extend(document::check_settings(schema, &plugin.settings, &path));
        }
        Err(Failure { message, detail, help, .. }) => {
            let message = [Some(message), detail.as_ref()].into_iter().flatten().cloned();
            let message = Vec::from_iter(message).join("\n");
            problems.push(Problem { path: format!("{path}/use"), message, help: help.clone() });
        }
    }
    loaded.ok().filter(|_| problems.len() == before)
}

pub fn explain(document: Option<&Document>, refusal: Refusal) -> Failure {
    let of_kind = |kind, problems| explain(document, Refusal::Problems(problems)).kind(kind);
    let problems = match refusal {
        Refusal::Plugin(failure) => return failure,
        Refusal::Unsafe(problems) => return of_kind(FailureKind::Refused, problems),
        Refusal::Locked(problems) => return of_kind(FailureKind::Locked, problems),
        Refusal::NoSuchMachine(problems) => return of_kind(FailureKind::NotFound, problems),
        Refusal::Problems(problems) => problems,
    };
    let placed = problems.iter().any(|problem| !problem.path.is_empty());
    match (document.filter(|_| placed), &problems[..]) {
        (Some(document), _) => document.explain(problems).into(),
        (None, [only]) => Failure { help: only.help.clone(), ..Failure::invalid(&only.message) },
        (None, _) => {
            let line = |problem: &Problem| match &problem.help {
                Some(help) => format!("{}; {help}", problem.message),
                None => problem.message.clone(),
            };
            let lines: Vec<_> = problems.iter().map(line).collect();
            Failure::invalid(count(problems.len(), "problem")).detail(lines.join("\n"))
        }
    }
}

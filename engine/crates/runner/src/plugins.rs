//! Loads the plugins that a cluster and its site name, and checks their settings.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::{self, Scope, ScopedJoinHandle};

use poolwright_document as document;
use poolwright_model::cluster::{Cluster, PluginRef};
use poolwright_model::plugin::Plugin;
use poolwright_model::site::Policy;
use poolwright_model::state::ClusterRecord;
use poolwright_model::{Failure, Problem, Result};
use poolwright_planner::{Chain, Guards, Plugins, Refusal};
use serde_json::Value;
use tokio::runtime::Handle;

use crate::library::Loader;
use crate::refusal::explain;
use crate::site_rules;

/// The plugins, unless one of them cannot be used. An `Err` is a plugin that broke down.
pub fn plugins(
    cluster: &Cluster,
    loader: &dyn Loader,
    policy: &Policy,
    problems: &mut Vec<Problem>,
) -> Result<Option<Plugins>> {
    let sound = problems.is_empty();
    let guards = |problems: &mut Vec<Problem>| {
        let mut guards = site_guards(loader, policy)?;
        guards.extend(each("/guards", &cluster.guards, |it| loader.guard(it), problems));
        Ok(guards)
    };
    let layout = |problems: &mut Vec<Problem>| {
        let sites = of_site("the layout", policy.layout.as_slice(), |it| loader.layout(it))?.pop();
        Ok(sites.or_else(|| {
            checked(loader.layout(&cluster.layout), &cluster.layout, "/layout", problems)
                .map(|layout| (layout, cluster.layout.settings.clone()))
        }))
    };
    let flavour = |problems: &mut Vec<Problem>| {
        Ok(checked(loader.flavour(&cluster.flavour), &cluster.flavour, "/flavour", problems))
    };
    let extensions = |problems: &mut Vec<Problem>| {
        let mut all = each("/extensions", &cluster.extensions, |it| loader.extension(it), problems);
        all.extend(of_site("an extension", &policy.extensions, |it| loader.extension(it))?);
        Ok(all)
    };
    // Compiling is most of a first plan's time, so the four kinds load side by side.
    let (guards, layout, flavour, extensions) = thread::scope(|scope| {
        let (guards, layout) = (Loading::start(scope, guards), Loading::start(scope, layout));
        let flavour = Loading::start(scope, flavour);
        let extensions = Loading::start(scope, extensions);
        let (guards, layout) = (guards.finish(problems)?, layout.finish(problems)?);
        Ok::<_, Failure>((guards, layout, flavour.finish(problems)?, extensions.finish(problems)?))
    })?;
    let sound = sound && extensions.len() == cluster.extensions.len() + policy.extensions.len();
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

/// Plugins that load on a thread of their own.
struct Loading<'scope, T>(ScopedJoinHandle<'scope, (Result<T>, Vec<Problem>)>);

impl<'scope, T: Send + 'scope> Loading<'scope, T> {
    fn start(
        scope: &'scope Scope<'scope, '_>,
        load: impl FnOnce(&mut Vec<Problem>) -> Result<T> + Send + 'scope,
    ) -> Self {
        // A pull from a registry needs the runtime.
        let runtime = Handle::try_current().ok();
        Self(scope.spawn(move || {
            let _entered = runtime.as_ref().map(Handle::enter);
            let mut problems = Vec::new();
            (load(&mut problems), problems)
        }))
    }

    fn finish(self, problems: &mut Vec<Problem>) -> Result<T> {
        let (loaded, found) = self.0.join().unwrap_or_else(|panic| resume_unwind(panic));
        problems.extend(found);
        loaded
    }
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

//! Holds a cluster and its plugins to what the site lays down, before any plugin is compiled.

use std::collections::BTreeSet;

use poolwright_model::cluster::{Cluster, PluginSource};
use poolwright_model::site::Policy;
use poolwright_model::{Failure, Labels, Problem, Result};
use poolwright_planner::Refusal;
use serde_json::json;

use crate::library::Loader;
use crate::refusal::explain;

/// A key that the site gives any host is the site's on every host, or a document could put a host
/// into a rack or a class that the operator kept it out of. Returns warnings.
pub fn impose_labels(cluster: &mut Cluster, policy: &Policy) -> Vec<String> {
    let reserved = BTreeSet::from_iter(policy.host_labels.values().flat_map(Labels::keys));
    let mut warnings = Vec::new();
    for (host, labels) in &mut cluster.host_labels {
        for key in &reserved {
            let Some(written) = labels.remove(*key) else { continue };
            let sites = policy.host_labels.get(host).and_then(|labels| labels.get(*key));
            labels.extend(sites.map(|value| ((*key).clone(), value.clone())));
            if sites != Some(&written) {
                warnings.push(format!(
                    "`hosts.{host}.labels.{key}` is ignored, since the site file sets `{key}`"
                ));
            }
        }
    }
    warnings
}

/// The document may leave its layout out, or repeat the site's.
pub fn other_layout(cluster: &Cluster, policy: &Policy) -> Option<Problem> {
    let (own, sites) = (&cluster.layout, policy.layout.as_ref()?);
    let is_same =
        own.source == sites.source && [&json!({}), &sites.settings].contains(&&own.settings);
    (!is_same).then(|| {
        Problem::new("/layout", "the site chooses the layout and its settings")
            .help("leave `layout` out")
    })
}

/// Why the site does not let a document name this plugin.
pub fn refusal(source: &PluginSource, policy: &Policy) -> Option<Problem> {
    if let PluginSource::Registry(reference) = source {
        return poolwright_document::granted_registry(&policy.grants, reference).err();
    }
    let is_local = matches!(source, PluginSource::File(_) | PluginSource::Uploaded(_));
    (is_local && policy.signatures.as_ref().is_some_and(|it| !it.allow_local)).then(|| {
        Problem::new("", "the site requires signed plugins, and a file has no signature").help(
            "publish it with `engine plugin push`, sign it with cosign, and name it as `oci://…`",
        )
    })
}

/// The same for a plan program, and for the plugins of a cluster's last run.
pub fn check(source: &PluginSource, policy: &Policy) -> Result<()> {
    refusal(source, policy).map_or(Ok(()), |problem| Err(explain(None, Refusal::from(problem))))
}

/// Gives a tag its digest. `pins` has the digests of a saved plan, and gets the new ones.
pub fn pin(source: &mut PluginSource, loader: &dyn Loader, pins: &mut Labels) -> Result<()> {
    let PluginSource::Registry(reference) = source else { return Ok(()) };
    if reference.digest.is_some() {
        return Ok(());
    }
    let now = loader.resolve(reference)?;
    let then = pins.entry(reference.to_string()).or_insert_with(|| now.clone());
    if *then != now {
        return Err(Failure::stale(format!("the plan is stale: the tag {reference} has moved"))
            .detail(format!("then: sha256:{then}\nnow:  sha256:{now}"))
            .help("nothing was changed; make a new plan"));
    }
    reference.digest = Some(now);
    Ok(())
}

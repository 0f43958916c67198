//! A cluster's last approved document, which later runs and checks go by, and how a new one differs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use poolwright_model::attached::Attached;
use poolwright_model::cluster::{Cluster, PluginSource, SecretLocation};
use poolwright_model::failure::Doing;
use poolwright_model::state::ClusterRecord;
use poolwright_model::{Labels, Result};
use poolwright_runner::{Document, Loaded, Runner, Source};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use similar::TextDiff;

use crate::Server;

/// A larger difference is still right, and only longer than it need be.
const DIFF_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default, Serialize, Deserialize)]
pub struct Applied {
    document: Value,
    numerals: Labels,
    attached: Arc<Attached>,
    /// What `self` and each tag stood for, by the plugin's place in the document.
    plugins: Labels,
    /// The version of each stored secret that it names.
    stored: Labels,
    /// Until a run has applied this one in full, the last that was.
    completed: Option<Box<Applied>>,
}

pub fn stored_versions(loaded: &Loaded, runner: &Runner) -> Labels {
    let stored = loaded.cluster.secrets.values().filter_map(|location| match location {
        SecretLocation::Stored(name) => {
            Some((name.clone(), runner.caller.secrets.get(name)?.version.clone()))
        }
        _ => None,
    });
    stored.collect()
}

impl Applied {
    pub fn of(loaded: &Loaded, runner: &Runner) -> Self {
        let Loaded { origin, cluster, .. } = loaded;
        let (numerals, attached) = (origin.numerals.clone(), origin.attached.clone());
        let stored = stored_versions(loaded, runner);
        Self { numerals, attached, stored, ..Self::new(origin.document.clone(), cluster.clone()) }
    }

    /// For a run that is about to begin, and may not end.
    #[must_use]
    pub fn after(self, last: Self) -> Self {
        Self { completed: Some(last.completed().into()), ..self }
    }

    /// What a diff starts from.
    pub fn completed(mut self) -> Self {
        self.completed.take().map_or(self, |completed| *completed)
    }

    /// The copy in a state or a backup, which lacks add-ons' contents and local files. Its secrets
    /// count as unreadable, which for a restore means that they keep their values.
    pub fn recorded(record: &ClusterRecord) -> Self {
        let sent = record.spec.secrets.iter().filter(|(_, it)| **it == SecretLocation::Attached);
        let secrets = sent.map(|(name, _)| (name.clone(), String::new())).collect();
        let attached = Attached { secrets, ..Attached::default() }.into();
        Self { attached, ..Self::new(record.document.clone(), record.spec.clone()) }
    }

    fn new(document: Value, mut spec: Cluster) -> Self {
        let plugins = spec.plugins_mut().filter_map(|(at, plugin)| match &plugin.source {
            PluginSource::Uploaded(digest) => Some((at, format!("sha256:{digest}"))),
            PluginSource::Registry(reference) => Some((at, reference.to_string())),
            _ => None,
        });
        Self { document, plugins: plugins.collect(), ..Self::default() }
    }

    /// With no plan program to run again, and no tag to look up again.
    fn resolved(&self) -> Value {
        let mut document = self.document.clone();
        for (at, plugin) in &self.plugins {
            if let Some(named) = document.pointer_mut(&format!("{at}/use")) {
                *named = json!(plugin);
            }
        }
        document
    }

    /// Both documents are written anew, so that no anchor or layout of a file can hide a change.
    pub fn diff(&self, new: &Self) -> Result<String> {
        let yaml = |applied: &Self| {
            let mut document = applied.resolved();
            document.sort_all_objects();
            let unfolded = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
            let text = (!document.is_null())
                .then(|| serde_saphyr::to_string_with_options(&document, unfolded));
            text.transpose().doing("comparing the cluster files")
        };
        let mut diff = unified("the cluster file", yaml(self)?.as_ref(), yaml(new)?.as_ref());
        let (then, now) = (&self.attached, &new.attached);
        let names = |a: &Labels, b: &Labels| BTreeSet::from_iter(a.keys().chain(b.keys()).cloned());
        for path in names(&then.texts, &now.texts) {
            diff += &unified(&path, then.texts.get(&path), now.texts.get(&path));
        }
        for (name, _) in now.secrets.iter().filter(|(name, it)| then.secrets.get(*name) != Some(it))
        {
            let shown = "a new value, which is not shown\n".to_owned();
            diff += &unified(&format!("the secret `{name}`"), None, Some(&shown));
        }
        for (name, version) in &new.stored {
            let [then, now] =
                [self.stored.get(name), Some(version)].map(|it| it.map(|it| format!("{it}\n")));
            diff += &unified(&format!("the stored secret `{name}`"), then.as_ref(), now.as_ref());
        }
        Ok(diff)
    }
}

fn unified(name: &str, then: Option<&String>, now: Option<&String>) -> String {
    let [then, now] = [then, now].map(|text| text.map_or("", String::as_str));
    let diff = TextDiff::configure().timeout(DIFF_PATIENCE).diff_lines(then, now);
    let name = poolwright_view::words::inline(name);
    let (old, new) = (format!("{name}, as last applied"), format!("{name}, as asked for"));
    diff.unified_diff().missing_newline_hint(false).header(&old, &new).to_string()
}

impl Server {
    /// None if there is no such cluster.
    pub(crate) async fn applied(&self, runner: &Runner, cluster: &str) -> Result<Option<Applied>> {
        let Some(state) = runner.find(cluster).await? else { return Ok(None) };
        let kept = self.records.applied((&runner.tenant, cluster)).await?;
        Ok(kept.or_else(|| Some(Applied::recorded(&state.cluster))))
    }

    pub(crate) async fn last_source(
        &self,
        runner: &Runner,
        cluster: &str,
    ) -> Result<Option<Source>> {
        self.applied(runner, cluster).await?.map(|it| self.source_of(it, runner)).transpose()
    }

    /// It is validated again: the grants may have changed since.
    pub(crate) fn source_of(&self, applied: Applied, runner: &Runner) -> Result<Source> {
        let mut value = applied.resolved();
        if let (Some(keys), Some(_)) = (value.as_object_mut(), &runner.site.policy.layout) {
            keys.remove("layout");
        }
        let document =
            Document::of_value("the last run's cluster file", &value, &applied.numerals)?;
        let (document, base) =
            (document.with_attached(applied.attached), self.uploads(&runner.tenant));
        Ok(Source::Document { document, base, trusted: false })
    }
}

//! Pins an add-on's chart, compares it with its release, and has `helm` render it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use poolwright_executor::Prepared;
use poolwright_model::addon::{AddonRecord, Chart, ChartPin, ChartSource};
use poolwright_model::helm::{
    Package, PackageContent, Release, ReleaseName, ReleaseState, Rendering,
};
use poolwright_model::object::{DEFINITION, Object, ObjectSet};
use poolwright_model::outlook::Need;
use poolwright_model::reference::Reference;
use poolwright_model::text::sha256;
use poolwright_model::wit::KUBERNETES;
use poolwright_model::yaml::{items, text};
use poolwright_model::{Failure, Result};
use poolwright_remote::helm::{Capabilities, Program};
use poolwright_remote::{Login, local_chart};
use serde_json::json;

use super::Reader;

impl Reader<'_> {
    pub(super) async fn read_chart(
        &mut self,
        prepared: &mut Prepared,
        chart: &Chart,
        record: Option<&AddonRecord>,
    ) -> Result<()> {
        let (addon, source) = (&prepared.addon.clone(), chart.source.to_string());
        let recorded = record.and_then(|record| record.release.as_ref());
        let last = recorded.map(|release| &release.chart).filter(|pin| {
            pin.source == source && chart.sha256.as_ref().is_none_or(|own| *own == pin.sha256)
        });
        let package =
            self.package(chart).await.map_err(|f| f.during(format!("the chart {source}")));
        let (digest, package) = match (package, last) {
            (Ok(package), _) => (package.sha256.clone(), Ok(package)),
            // A repository's outage holds up no repair.
            (Err(failure), Some(last)) if !matches!(chart.source, ChartSource::Local(_)) => {
                self.warn(addon, format!("{failure}; the last run's chart is used"));
                let fetcher = self.runner.site.charts.as_ref();
                let cached = fetcher.and_then(|fetcher| fetcher.cached_chart(&last.sha256));
                (last.sha256.clone(), cached.ok_or(failure))
            }
            (Err(failure), _) => return Err(failure),
        };
        let mut written = chart.values.clone();
        written.sort_all_objects();
        self.decide(prepared, &sha256(format!("{digest}{written}")), record)?;
        prepared.chart = Some(ChartPin { source, sha256: digest });
        let Some(name) = prepared.release_name() else { return Ok(()) };

        self.compare_release(prepared, &name, record).await;
        if prepared.need.is_none() {
            prepared
                .objects
                .extend(prepared.status.iter().flat_map(|status| status.objects.clone()));
            prepared.unread.extend(record.iter().flat_map(|record| record.objects.clone()));
            return Ok(());
        }
        let release = Release {
            name,
            cluster: self.inputs.owner.cluster_id,
            chart: Arc::new(package?),
            values: self.values.filled(&chart.values)?.to_string().into_bytes().into(),
            trusted: self.inputs.loaded.origin.trusted,
            timeout: Duration::from_secs(addon.timeout.into()),
        };
        let rendered = self.render(prepared, chart, &release).await;
        let Rendering { objects, definitions } =
            rendered.map_err(|f| self.values.hidden.mask_failure(f))?;
        (prepared.objects, prepared.definitions, prepared.release) =
            (objects, definitions, Some(release));
        Ok(())
    }

    fn is_simulated(&self) -> bool {
        self.runner.site.charts.is_none()
    }

    async fn package(&self, chart: &Chart) -> Result<Package> {
        let login = chart.login.clone().map(|(username, secret)| Login {
            username,
            password: self.values.get(&Reference::Secret(secret)).into(),
        });
        match (&self.runner.site.charts, &chart.source) {
            (Some(fetcher), _) => fetcher.chart(chart, login.as_ref()).await,
            (None, ChartSource::Local(path)) => local_chart(path, chart.sha256.as_deref()),
            (None, source) => Ok(Package {
                sha256: chart.sha256.clone().unwrap_or_else(|| sha256(source.to_string())),
                content: PackageContent::Archive(Vec::new()),
            }),
        }
    }

    /// What the cluster has outranks the record, if it can be read.
    async fn compare_release(
        &mut self,
        prepared: &mut Prepared,
        name: &ReleaseName,
        record: Option<&AddonRecord>,
    ) {
        let Some(api) = self.api else { return };
        prepared.status = match api.release(name).await {
            Ok(status) => status,
            Err(failure) => return self.warn(&prepared.addon, failure.message),
        };
        let Some(record) = record else {
            prepared.need = prepared.status.as_ref().map(|_| Need::TakeOver).or(prepared.need);
            return;
        };
        if prepared.need.is_some() || prepared.addon.ignore_drift.iter().any(|it| it == "*") {
            return;
        }
        let revision = record.release.as_ref().and_then(|release| release.revision);
        let status = prepared.status.as_ref();
        let status =
            status.filter(|it| it.state == ReleaseState::Deployed && Some(it.revision) == revision);
        let mut has_drifted = status.is_none();
        // The `crds` folder is no part of a release.
        let released =
            ObjectSet::from_iter(status.iter().flat_map(|it| &it.objects).map(|it| &it.id));
        for id in record.objects.iter().filter(|id| !released.contains(id)) {
            has_drifted = has_drifted || matches!(api.read(id).await, Ok(None));
        }
        prepared.need = has_drifted.then_some(Need::ReleaseDrift);
    }

    async fn render(
        &mut self,
        prepared: &Prepared,
        chart: &Chart,
        release: &Release,
    ) -> Result<Rendering> {
        let is_stand_in = self.is_simulated() && !matches!(chart.source, ChartSource::Local(_));
        let program = match Program::find().await {
            Ok(program) if !is_stand_in => program,
            Err(failure) if !self.is_simulated() => return Err(failure),
            found => {
                let why = match found {
                    Ok(_) => "a simulation downloads nothing".to_owned(),
                    Err(Failure { message, help, .. }) => {
                        format!("{message}; {}", help.unwrap_or_default())
                    }
                };
                self.warn(&prepared.addon, format!("a ConfigMap stands in for its chart: {why}"));
                return stand_in(release);
            }
        };
        let is_upgrade = prepared.status.as_ref().is_some_and(|status| status.was_deployed);
        let mut api_versions = self.kinds_to_come();
        if let Some(api) = self.api.filter(|_| !self.is_simulated()) {
            match api.render(release, is_upgrade).await {
                Ok(rendering) => return Ok(rendering),
                // This run has yet to define them.
                Err(failure) if failure.message.contains("no matches for kind") => {}
                Err(failure) if self.cluster_will_change() => {
                    let why = self.values.hidden.mask_failure(failure);
                    self.warn(&prepared.addon, format!("as the cluster is now, {why}"));
                }
                Err(failure) => return Err(failure),
            }
            api_versions.extend(api.api_versions().await.unwrap_or_default());
        }
        let kubernetes_version = self.values.kubernetes_version();
        program
            .render(
                release,
                is_upgrade,
                &Capabilities { kubernetes_version, api_versions: &api_versions },
            )
            .await
    }

    /// Whether the run does something first that a chart may depend on.
    fn cluster_will_change(&self) -> bool {
        let running = self.inputs.state.as_ref().and_then(|it| it.cluster.versions.get(KUBERNETES));
        running.is_some_and(|version| version != self.values.kubernetes_version())
            || self.earlier.iter().any(|addon| addon.need.is_some())
    }

    fn kinds_to_come(&self) -> Vec<String> {
        let objects = self.earlier.iter().flat_map(Prepared::all_objects);
        let mut kinds = Vec::new();
        for spec in objects.filter(|it| it.id.kind == DEFINITION).map(|it| &it.body["spec"]) {
            for version in items(&spec["versions"]) {
                let version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
                kinds.extend([format!("{version}/{}", text(&spec["names"]["kind"])), version]);
            }
        }
        kinds
    }

    /// Fails, with the add-on's name, if a release is to go and there is no `helm` for that.
    pub(super) async fn check_uninstalls<'r>(
        &self,
        records: &'r BTreeMap<String, AddonRecord>,
    ) -> Result<(), (&'r str, Failure)> {
        let stays = |name: &str| {
            self.earlier
                .iter()
                .any(|it| it.addon.name == name && (it.addon.hand_over || it.chart.is_some()))
        };
        let mut installed =
            records.iter().filter(|(_, it)| it.release.as_ref().is_some_and(|r| !r.found));
        match installed.find(|(name, _)| !stays(name)).filter(|_| !self.is_simulated()) {
            Some((name, _)) => {
                Program::find().await.map(drop).map_err(|failure| (&**name, failure))
            }
            None => Ok(()),
        }
    }
}

fn stand_in(release: &Release) -> Result<Rendering> {
    let ReleaseName { name, namespace } = &release.name;
    let metadata = json!({ "name": format!("placeholder-{name}") });
    let body = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata });
    Ok(Rendering { objects: vec![Object::new(body, Some(namespace))?], definitions: Vec::new() })
}

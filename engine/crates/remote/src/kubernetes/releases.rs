//! Helm releases. `helm` installs and uninstalls them. Its records are Secrets, which are read
//! here, and changed where it has no command for that.

use std::io::{Read, Write};
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::core::params::ListParams;
use poolwright_model::failure::Doing;
use poolwright_model::helm::{Helm, Release, ReleaseName, ReleaseState, ReleaseStatus, Rendering};
use poolwright_model::object::{CREATED_MARK, Object, ObjectId, ObjectSet};
use poolwright_model::{Failure, Result};
use serde_json::{Value, json};

use super::gateway::Gateway;
use super::kinds::collection;
use super::{Api, apply, items, text};
use crate::helm::Program;

const LARGEST_RECORD: u64 = 64 << 20;

/// The Secret of one revision.
struct Revision {
    number: u32,
    secret: Object,
}

impl Revision {
    fn label(&self, key: &str) -> &str {
        text(&self.secret.body["metadata"]["labels"][key])
    }

    fn has_succeeded(&self) -> bool {
        matches!(self.label("status"), "deployed" | "superseded")
    }

    fn state(&self) -> ReleaseState {
        match self.label("status") {
            "deployed" => ReleaseState::Deployed,
            "pending-install" | "pending-upgrade" | "pending-rollback" | "uninstalling" => {
                // Helm's own label for this is copied from the revision before.
                let metadata = &self.secret.body["metadata"];
                let written = items(&metadata["managedFields"]).map(|entry| &entry["time"]);
                let times = written.chain([&metadata["creationTimestamp"]]);
                let since = times.filter_map(|time| text(time).parse().ok()).max();
                ReleaseState::Pending { since: since.unwrap_or_default() }
            }
            _ => ReleaseState::Failed,
        }
    }

    /// JSON, compressed, in Helm's base64 inside the Secret's.
    fn record(&self) -> Result<Value> {
        let doing = format!("reading Helm's {:?}", self.secret);
        let outer = BASE64_STANDARD.decode(text(&self.secret.body["data"]["release"]));
        let packed = BASE64_STANDARD.decode(outer.doing(&doing)?).doing(&doing)?;
        let mut json = Vec::new();
        let mut reader = flate2::read::GzDecoder::new(&*packed).take(LARGEST_RECORD);
        reader.read_to_end(&mut json).doing(&doing)?;
        let record = serde_json::from_slice::<Value>(&json).ok().filter(|r| r["info"].is_object());
        record.ok_or_else(|| Failure::cluster(format!("{doing}: it is no release")))
    }

    /// Fails if a `helm` has changed it since it was read.
    async fn store(&self, api: &Api, record: &Value) -> Result<()> {
        const DOING: &str = "writing Helm's record";
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        packer.write_all(record.to_string().as_bytes()).doing(DOING)?;
        let data = BASE64_STANDARD.encode(BASE64_STANDARD.encode(packer.finish().doing(DOING)?));
        let version = &self.secret.body["metadata"]["resourceVersion"];
        let labels = json!({ "status": record["info"]["status"] });
        let metadata = json!({ "resourceVersion": version, "labels": labels });
        let patch = json!({ "metadata": metadata, "data": { "release": data } });
        apply::amend(api, &self.secret.id, &patch).await
    }
}

impl Api {
    /// From first to last. None of a release that was uninstalled with its history kept.
    async fn revisions(&self, release: &ReleaseName) -> Result<Vec<Revision>> {
        let (api_version, kind) = ("v1".to_owned(), "Secret".to_owned());
        let namespace = Some(release.namespace.clone());
        let any = ObjectId { api_version, kind, namespace, name: String::new() };
        let wanted = ListParams::default().labels(&format!("owner=helm,name={}", release.name));
        let list = self.send(collection(&any, "secrets").list(&wanted)).await;
        let list = list.map_err(|r| r.during(format!("reading the release {}", release.name)))?;
        let mut revisions = Vec::from_iter(items(&list["items"]).filter_map(|body| {
            let id = ObjectId { name: text(&body["metadata"]["name"]).to_owned(), ..any.clone() };
            let number = text(&body["metadata"]["labels"]["version"]).parse().ok()?;
            Some(Revision { number, secret: Object::live(&id, body.clone()) })
        }));
        revisions.sort_by_key(|revision| revision.number);
        if revisions.last().is_some_and(|last| last.label("status") == "uninstalled") {
            revisions.clear();
        }
        Ok(revisions)
    }

    /// Helm refuses a release that is pending, and would run an upgrade's hooks for one that was
    /// never installed. Says whether the release is the engine's to mark.
    async fn recover(&self, release: &ReleaseName) -> Result<bool> {
        let revisions = self.revisions(release).await?;
        let Some(last) = revisions.last() else { return Ok(true) };
        let is_ours = !last.label(CREATED_MARK).is_empty();
        if is_ours && revisions[0].number == 1 && !revisions.iter().any(Revision::has_succeeded) {
            // Its objects stay, and the new install knows them by their annotations.
            for revision in &revisions {
                apply::delete(self, &revision.secret.id).await?;
            }
        } else if let ReleaseState::Pending { .. } = last.state() {
            let mut record = last.record()?;
            record["info"]["status"] = json!("failed");
            record["info"]["description"] = json!("It was interrupted");
            last.store(self, &record).await?;
        }
        Ok(is_ours)
    }

    async fn gateway(&self) -> Result<Gateway> {
        Gateway::open(self.transport.clone()).await
    }
}

#[async_trait]
impl Helm for Api {
    async fn release(&self, name: &ReleaseName) -> Result<Option<ReleaseStatus>> {
        let revisions = self.revisions(name).await?;
        let Some(last) = revisions.last() else { return Ok(None) };
        let deployed =
            revisions.iter().rfind(|revision| revision.state() == ReleaseState::Deployed);
        let record = deployed.unwrap_or(last).record()?;
        let mut objects = Vec::new();
        for part in [&record].into_iter().chain(items(&record["hooks"])) {
            objects
                .extend(Object::all_in(text(&part["manifest"]).as_bytes(), Some(&name.namespace))?);
        }
        Ok(Some(ReleaseStatus {
            revision: last.number,
            state: last.state(),
            created_for: last.label(CREATED_MARK).parse().ok(),
            was_deployed: revisions.iter().any(Revision::has_succeeded),
            objects,
        }))
    }

    async fn render(&self, release: &Release, is_upgrade: bool) -> Result<Rendering> {
        Program::find().await?.render_with(release, is_upgrade, &self.gateway().await?).await
    }

    async fn install(&self, release: &Release, _: &[Object]) -> Result<()> {
        let program = Program::find().await?;
        let is_ours = self.recover(&release.name).await?;
        program.upgrade(release, is_ours, &self.gateway().await?).await
    }

    async fn uninstall(&self, name: &ReleaseName, keep: &ObjectSet, limit: Duration) -> Result<()> {
        let Some(last) = self.revisions(name).await?.pop() else { return Ok(()) };
        let program = Program::find().await?;
        // Helm deletes whatever the last revision lists.
        let mut record = last.record()?;
        let goes = |document: &&str| {
            let objects = Object::all_in(document.as_bytes(), Some(&name.namespace));
            !objects.is_ok_and(|objects| objects.iter().any(|object| keep.contains(&object.id)))
        };
        let listed = Vec::from_iter(text(&record["manifest"]).split("\n---\n"));
        if !listed.iter().all(goes) {
            let going = Vec::from_iter(listed.into_iter().filter(goes));
            record["manifest"] = going.join("\n---\n").into();
            last.store(self, &record).await?;
        }
        program.uninstall(name, limit, &self.gateway().await?).await
    }

    async fn disown(&self, name: &ReleaseName) -> Result<()> {
        let patch = json!({ "metadata": { "labels": { CREATED_MARK: null } } });
        for revision in self.revisions(name).await? {
            apply::amend(self, &revision.secret.id, &patch).await?;
        }
        Ok(())
    }
}

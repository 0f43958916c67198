//! Tenants' backups, as files under the server's key. They outlast its database.
//!
//! They never leave the server and none is taken in, since a backup holds a cluster's records.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::DateTime;
use poolwright_model::failure::Doing;
use poolwright_model::units::Size;
use poolwright_model::{Failure, Result};
use poolwright_runner::{Backup, BackupFile, KeySource, Runner};

use crate::Server;
use crate::api::{BEFORE_UPGRADE, KeptBackup};
use crate::tenant::Tenant;

const NAME: &str = "%Y%m%dT%H%M%S%.3fZ";
/// Ends the name of one that somebody asked for.
const ASKED: &str = "-asked";

pub struct Backups {
    /// All servers must share it.
    pub folder: PathBuf,
    pub key: KeySource,
    /// Opens those from before the key was changed.
    pub old_key: Option<KeySource>,
}

/// Those of one cluster.
pub struct ClusterBackups<'a> {
    server: &'a Server,
    tenant: &'a Tenant,
    /// Both names are DNS labels.
    path: PathBuf,
}

impl Server {
    pub(crate) fn backups<'a>(
        &'a self,
        name: &str,
        tenant: &'a Tenant,
        cluster: &str,
    ) -> ClusterBackups<'a> {
        ClusterBackups { server: self, tenant, path: [name, cluster].into_iter().collect() }
    }
}

impl ClusterBackups<'_> {
    fn place(&self) -> Result<(&Backups, PathBuf)> {
        let backups = self.server.config.backups.as_ref().ok_or_else(|| {
            Failure::refused("this server has no folder for backups")
                .help("its operator can name one with `--backups`")
        })?;
        Ok((backups, backups.folder.join(&self.path)))
    }

    /// Newest first.
    pub fn list(&self) -> Vec<KeptBackup> {
        let entries = self.place().into_iter().flat_map(|(_, folder)| folder.read_dir());
        let kept = entries.flatten().flatten().filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let taken = jiff::tz::Offset::UTC
                .to_timestamp(DateTime::strptime(NAME, name.trim_end_matches(ASKED)).ok()?);
            let (scheduled, size) = (!name.ends_with(ASKED), entry.metadata().ok()?.len());
            Some(KeptBackup { name, taken: taken.ok()?, size, scheduled })
        });
        let removed = self.tenant.namesake_removed.map(|removal| removal.time);
        let mut kept = Vec::from_iter(kept.filter(|backup| Some(backup.taken) > removed));
        kept.sort_by_key(|backup| std::cmp::Reverse(backup.taken));
        kept
    }

    /// Where the next one goes.
    pub fn next(&self, scheduled: bool) -> Result<BackupFile> {
        let ((backups, folder), quota) = (self.place()?, self.tenant.quotas.backups);
        std::fs::create_dir_all(&folder).doing("making the folder for backups")?;
        let clusters = folder.parent().into_iter().flat_map(Path::read_dir).flatten().flatten();
        let files = clusters.flat_map(|cluster| cluster.path().read_dir()).flatten().flatten();
        if Size(files.flat_map(|file| file.metadata()).map(|it| it.len()).sum()) >= quota {
            return Err(Failure::denied(format!(
                "the tenant's backups have reached its quota of {quota}"
            ))
            .help("ask the operator for more, or to delete those of clusters that are gone"));
        }
        let name =
            format!("{}{}", Timestamp::now().strftime(NAME), if scheduled { "" } else { ASKED });
        BackupFile::new(&folder.join(name), backups.key.clone())
    }

    /// Deletes the oldest. Those that people ask for are counted apart, so that nobody can push the
    /// scheduled ones out.
    pub fn prune(&self) -> Result<()> {
        let (scheduled, asked): (Vec<_>, _) = self.list().into_iter().partition(|it| it.scheduled);
        let (folder, kept) = (self.place()?.1, self.tenant.watch.backups_kept.into());
        let mut old = [scheduled, asked].into_iter().flat_map(|kind| kind.into_iter().skip(kept));
        old.try_for_each(|it| {
            std::fs::remove_file(folder.join(it.name)).doing("deleting an old backup")
        })
    }

    pub async fn open(&self, runner: &Runner, cluster: &str, name: &str) -> Result<Arc<Backup>> {
        if name == BEFORE_UPGRADE {
            let kept =
                runner.store.kept_backup(&runner.state(cluster).await?.cluster.owner).await?;
            return kept.ok_or_else(|| Failure::not_found("no upgrade has taken a snapshot yet"));
        }
        if !self.list().iter().any(|backup| backup.name == name) {
            return Err(Failure::not_found(format!("`{cluster}` has no such backup"))
                .help("`engine backup --list` shows those that the server has"));
        }
        let (backups, folder) = self.place()?;
        match (Backup::open(&folder.join(name), &backups.key).await, &backups.old_key) {
            (Err(_), Some(old)) => Backup::open(&folder.join(name), old).await,
            (opened, _) => opened,
        }
    }
}

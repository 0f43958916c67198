//! `backup` and `restore` through a server, which keeps the backups itself.

use poolwright_model::units::Size;
use poolwright_model::{Failure, Result};
use poolwright_server::api::{BEFORE_UPGRADE, Goal, KeptBackup, Phase};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::Served;
use super::run::not_waiting;
use super::sources::Sent;
use crate::commands::backup::{Backup, Restore};
use crate::ui::{self, Stream};

impl Served {
    pub async fn backup(&self, args: &Backup) -> Result<()> {
        if args.file.is_some() {
            return Err(Failure::invalid("a server keeps its tenants' backups itself")
                .help("leave out the file; `engine backup --list` shows what it has"));
        }
        let cluster = self.cluster().await?;
        if args.list {
            let kept = self.client.backups(&cluster).await?;
            let row = |it: &KeptBackup| {
                vec![it.name.clone(), format!("{:.0}", it.taken), Size(it.size).rounded()]
            };
            return match self.shared.json {
                true => ui::json(&kept),
                false => ui::out(ui::table(&["NAME", "TAKEN", "SIZE"], kept.iter().map(row))),
            };
        }
        let goal = Goal::Backup { cluster: cluster.clone() };
        let run = self.propose(goal, Default::default(), Default::default()).await?;
        self.approve(&run).await?;
        let run = self.follow(&run.id, None, &CancellationToken::new()).await?;
        if run.phase != Phase::Succeeded {
            return Err(not_waiting(&run));
        }
        let newest = self.client.backups(&cluster).await?.into_iter().next();
        let newest = newest.filter(|backup| backup.taken >= run.created).ok_or_else(|| {
            Failure::refused(format!("`{cluster}` has no datastore to back up yet"))
                .help("finish building it with `engine run`")
        })?;
        if !args.quiet {
            let size = Size(newest.size).rounded();
            ui::note(&format!(
                "Backed up `{cluster}` on the server as {}: {size}, verified.",
                newest.name
            ));
        }
        match self.shared.json {
            true => ui::json(
                &json!({ "succeeded": true, "failures": [], "cluster": cluster, "backup": newest }),
            ),
            false => Ok(()),
        }
    }

    pub async fn restore(&self, args: &Restore) -> Result<()> {
        let cluster = self.cluster().await?;
        let backup =
            args.file.as_ref().map_or(BEFORE_UPGRADE.into(), |name| name.display().to_string());
        let Sent { source, attached } = self.send_current(&cluster, args.source.as_deref()).await?;
        let goal = Goal::Restore { cluster, backup, source };
        if !args.plan {
            return self.carry_out(goal, attached, &args.force).await;
        }
        let run = self.propose(goal, attached, args.force.options(&self.shared)).await?;
        let summary = &self.approvable(&run)?.summary;
        ui::note(&format!("The server keeps this plan. Apply it with: engine run run:{}", run.id));
        if self.shared.json {
            ui::json(summary)
        } else {
            ui::out(ui::plan::render(summary, Stream::Out))
        }
    }
}

//! The commands that work through a server, with `--server`.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use poolwright_model::cluster::plugin_places;
use poolwright_model::event::Watcher;
use poolwright_model::failure::Doing;
use poolwright_model::{Failure, Result, oci};
use poolwright_runner::{Document, Outcome, check_name, overridden};
use poolwright_server::Client;
use poolwright_server::api::{
    Approval, File, Goal, Phase, Program, Review, Run, RunOptions, Source, Submission, Trust,
};
use secrecy::ExposeSecret;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::apply::{DESTROYED, conclude, confirm, stop_on_signal};
use super::plan::CHANGES;
use super::{access, doctor, trust};
use crate::cli::{self, Command, Force, Shared};
use crate::ui::{self, progress::Progress};
use crate::{environment, source};

const POLL: Duration = Duration::from_millis(100);

/// The server that the command names, if it names one.
pub fn server(command: &Command) -> Option<(Url, Shared)> {
    let shared = match command {
        Command::Run(run) | Command::Plan(cli::Plan { run, .. }) => &run.target.shared,
        Command::Status(shared)
        | Command::Kubeconfig(access::Kubeconfig { shared, .. })
        | Command::Doctor(doctor::Args { shared, .. })
        | Command::Reboot(cli::Reboot { shared, .. })
        | Command::Evacuate(cli::Evacuate { shared, .. })
        | Command::Renew(shared)
        | Command::Talosconfig(shared)
        | Command::Destroy(cli::Destroy { shared, .. })
        | Command::Inventory(shared)
        | Command::Output(cli::Output { shared, .. })
        | Command::Trust(cli::Trust { shared, .. })
        | Command::Replace(cli::Replace { shared, .. }) => shared,
        _ => return None,
    };
    Some((shared.server.clone()?, shared.clone()))
}

pub async fn dispatch(command: Command, url: Url, shared: Shared) -> Result<ExitCode> {
    let token = std::env::var("POOLWRIGHT_TOKEN").map_err(|_| {
        Failure::unauthorized("a server needs a token")
            .help("set POOLWRIGHT_TOKEN to one from its operator")
    })?;
    let authority = std::env::var_os("POOLWRIGHT_SERVER_CA").map(|path| read(Path::new(&path)));
    let client = Client::new(url, token.trim().into(), authority.transpose()?.as_deref())?;
    let served = Served { client, shared };
    match command {
        Command::Plan(args)
            if args.out.is_none()
                && args.save_fixtures.is_none()
                && args.run.report.is_none()
                && !args.steps =>
        {
            return served.plan(&args).await;
        }
        Command::Doctor(args) => {
            return doctor::served(&served.client, &served.cluster().await?, &args).await;
        }
        Command::Run(args) if args.report.is_none() => {
            served.apply(served.propose_source(&args).await?, &args.force).await
        }
        Command::Replace(cli::Replace { machines, outdated, source, force, .. }) => {
            let (cluster, machines) = (served.cluster().await?, machines.into_iter().collect());
            let source = served.upload_current(&cluster, source.as_deref()).await?;
            served.carry_out(Goal::Replace { cluster, machines, outdated, source }, &force).await
        }
        Command::Evacuate(cli::Evacuate { host, source, force, .. }) => {
            let cluster = served.cluster().await?;
            let source = served.upload_current(&cluster, source.as_deref()).await?;
            served.carry_out(Goal::Evacuate { cluster, host, source }, &force).await
        }
        Command::Reboot(args) => {
            let (cluster, names) = (served.cluster().await?, args.names.iter().cloned().collect());
            let cli::Reboot { all, update_packages, .. } = args;
            served
                .carry_out(Goal::Reboot { cluster, names, all, update_packages }, &args.force())
                .await
        }
        Command::Renew(_) => {
            served
                .carry_out(Goal::Renew { cluster: served.cluster().await? }, &Force::default())
                .await
        }
        Command::Destroy(args) => {
            let cluster = served.cluster().await?;
            let source = served.upload_if(args.source.as_deref()).await?;
            served.carry_out(Goal::Destroy { cluster, source }, &args.force()).await
        }
        Command::Status(_) => {
            let status = served.client.status(&served.cluster().await?).await?;
            if served.shared.json {
                ui::json(&status)
            } else {
                ui::out(ui::status::render(&status))
            }
        }
        Command::Trust(args) => served.trust(&args).await,
        Command::Kubeconfig(args) => {
            access::served_kubeconfig(&served.client, &served.cluster().await?, &args).await
        }
        Command::Talosconfig(_) => served.output("talosconfig").await,
        Command::Output(args) => served.output(&args.name).await,
        Command::Inventory(_) => ui::json(&served.client.inventory().await?),
        _ => Err(Failure::invalid(
            "--out, --steps, --report and --save-fixtures do not work through a server",
        )),
    }
    .map(|()| ExitCode::SUCCESS)
}

struct Served {
    client: Client,
    shared: Shared,
}

impl Served {
    async fn cluster(&self) -> Result<String> {
        if let Some(name) = &self.shared.cluster {
            return Ok(name.clone());
        }
        match &self.client.clusters().await?[..] {
            [only] => Ok(only.clone()),
            [] => Err(Failure::not_found("the tenant has no cluster on this server")),
            names => Err(Failure::invalid(format!("the tenant has {} clusters", names.len()))
                .help(format!("choose one with --cluster: {}", names.join(", ")))),
        }
    }

    async fn output(&self, name: &str) -> Result<()> {
        ui::out(self.client.output(&self.cluster().await?, name).await?.expose_secret())
    }

    async fn trust(&self, args: &cli::Trust) -> Result<()> {
        let (client, cluster) = (&self.client, self.cluster().await?);
        trust::review(
            args,
            async |machine| client.host_key(&cluster, machine).await,
            async |key| {
                let trust = Trust { fingerprint: key.offered.clone() };
                client.trust(&cluster, &key.machine, &trust).await
            },
        )
        .await
    }

    async fn plan(&self, args: &cli::Plan) -> Result<ExitCode> {
        let run = self.propose_source(&args.run).await?;
        match run.plan.as_ref().map(|plan| &plan.summary) {
            Some(summary) if self.shared.json => {
                let mut json = json!(summary);
                json["run"] = json!(run.id);
                if !run.failures.is_empty() {
                    (json["succeeded"], json["failures"]) = (json!(false), json!(run.failures));
                }
                ui::json(&json)?;
            }
            Some(summary) => ui::out(ui::plan::render(summary, ui::Stream::Out))?,
            None => {}
        }
        let changes = !self.approvable(&run)?.summary.changes.is_empty();
        ui::note(&format!("The server keeps this plan. Apply it with: engine run run:{}", run.id));
        Ok(if changes && args.detailed_exitcode { CHANGES.into() } else { ExitCode::SUCCESS })
    }

    async fn apply(&self, run: Run, force: &Force) -> Result<()> {
        if let Some(plan) = &run.plan {
            ui::err(ui::plan::render(&plan.summary, ui::Stream::Err));
        }
        let plan = self.approvable(&run)?;
        overridden(&plan.summary, environment::overriding(&self.shared)?.as_ref())?;
        confirm(&plan.summary, plan.destroys, &self.shared, force).await?;
        let cancel = CancellationToken::new();
        let stop = stop_on_signal(cancel.clone())?;
        let override_reason = self.shared.override_reason.clone();
        let approval =
            Approval { digest: plan.digest.clone(), allow_removal: true, override_reason };
        self.client.approve(&run.id, &approval).await?;
        let (progress, began) = (Progress::new(plan.actions.clone(), false), Instant::now());
        let ended = self.follow(&run.id, Some(&progress), &cancel).await;
        stop.abort();
        progress.finish();
        let Run { phase, failures, .. } = ended?;
        let outcome = Outcome { failures, cancelled: phase == Phase::Cancelled };
        let shared = Shared { skip_bootstrap: plan.options.skip_bootstrap, ..self.shared.clone() };
        conclude(&plan.summary, plan.destroys.then_some(DESTROYED), outcome, began, &shared)
    }

    /// Waits until no server has work left on the run.
    async fn follow(
        &self,
        id: &str,
        progress: Option<&Progress>,
        cancel: &CancellationToken,
    ) -> Result<Run> {
        let (mut seen, mut cancelled) = (0, false);
        loop {
            if cancel.is_cancelled() && !std::mem::replace(&mut cancelled, true) {
                self.client.cancel(id).await?;
            }
            let page = self.client.events(id, seen).await?;
            if page.events.is_empty() && !page.phase.is_busy() {
                return self.client.run(id).await;
            }
            seen += page.events.len();
            if let Some(progress) = progress {
                page.events.into_iter().for_each(|event| progress.event(event));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn carry_out(&self, goal: Goal, force: &Force) -> Result<()> {
        self.apply(self.propose(goal, force.options(&self.shared)).await?, force).await
    }

    async fn propose(&self, goal: Goal, options: RunOptions) -> Result<Run> {
        let run = self.client.submit(&Submission { goal, options }).await?;
        self.follow(&run.id, None, &CancellationToken::new()).await
    }

    /// The source that is `named`, or else the default one if it describes the cluster.
    async fn upload_current(&self, cluster: &str, named: Option<&Path>) -> Result<Option<Source>> {
        let name = match named {
            Some(path) => Some(source::name(path, &self.shared)?),
            None => source::find(cluster, None, &self.shared)?,
        };
        self.upload_if(name.as_ref().map(|name| Path::new(&name.path))).await
    }

    async fn upload_if(&self, source: Option<&Path>) -> Result<Option<Source>> {
        let Some(source) = source else { return Ok(None) };
        self.upload(source).await.map(Some)
    }

    /// `source` is a plan program or a cluster file.
    async fn upload(&self, source: &Path) -> Result<Source> {
        let digest = match source.to_str().filter(|name| name.starts_with(oci::SCHEME)) {
            Some(reference) => reference.to_owned(),
            None => match read(source)? {
                bytes if bytes.starts_with(b"\0asm") => self.client.upload(bytes).await?,
                _ => {
                    self.refuse_inputs()?;
                    return self.cluster_file(source).await.map(Source::Document);
                }
            },
        };
        let Shared { set, values, .. } = &self.shared;
        let values = values.iter().map(|path| text_file(path)).collect::<Result<_>>()?;
        Ok(Source::Program(Program { digest, values, sets: set.clone() }))
    }

    fn refuse_inputs(&self) -> Result<()> {
        match self.shared.set.is_empty() && self.shared.values.is_empty() {
            true => Ok(()),
            false => Err(Failure::invalid("only a plan program takes --set and --values")),
        }
    }

    /// The source is a plan program, a cluster file, or `run:ID` for a plan that the server has.
    async fn propose_source(&self, args: &cli::RunArgs) -> Result<Run> {
        let (source, given) = (args.target.source()?, args.options());
        let Some(id) = source.to_str().and_then(|source| source.strip_prefix("run:")) else {
            return self.propose(self.upload(source).await?.into(), given).await;
        };
        self.refuse_inputs()?;
        let run = self.client.run(id).await?;
        if given != RunOptions::default()
            && run.plan.as_ref().is_some_and(|plan| plan.options != given)
        {
            return Err(Failure::invalid("these flags would change what the plan does")
                .help("leave them out"));
        }
        Ok(run)
    }

    /// Uploads the plugins that the file names by path, and names them by digest instead.
    async fn cluster_file(&self, path: &Path) -> Result<File> {
        let file = text_file(path)?;
        let written = Document::parse(&file.name, &file.text)?;
        let mut value = written.value().clone();
        let [guards, extensions] =
            ["guards", "extensions"].map(|key| value[key].as_array().map_or(0, Vec::len));
        for plugin in plugin_places(guards, extensions) {
            if let Some(named) = value.pointer_mut(&format!("{plugin}/use"))
                && let Some(local) =
                    named.as_str().filter(|name| name.ends_with(".wasm") && !name.contains("://"))
            {
                let bytes = read(&path.parent().unwrap_or(path).join(local))?;
                if !bytes.starts_with(b"\0asm") {
                    return Err(Failure::invalid(format!("{local} is not WebAssembly")));
                }
                *named = json!(format!("sha256:{}", self.client.upload(bytes).await?));
            }
        }
        if value == *written.value() {
            return Ok(file);
        }
        let name = format!("{} (as JSON)", file.name);
        let text = Document::of_value(&name, &value, &written.numerals())?.text().to_owned();
        Ok(File { name, text })
    }

    fn approvable<'a>(&self, run: &'a Run) -> Result<&'a Review> {
        let plan = run.plan.as_ref().filter(|_| run.phase == Phase::Planned).ok_or_else(|| {
            let phase = format!("{:?}", run.phase).to_lowercase();
            let other = || {
                Failure::stale(format!("the run {} is {phase}, not waiting for approval", run.id))
            };
            run.failures.first().cloned().unwrap_or_else(other)
        })?;
        let named = self.shared.cluster.as_deref();
        named.map_or(Ok(()), |named| check_name(named, &plan.summary.cluster)).map(|()| plan)
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).doing(format!("reading {}", path.display()))
}

fn text_file(path: &Path) -> Result<File> {
    let name = path.display().to_string();
    Ok(File { text: std::fs::read_to_string(path).doing(format!("reading {name}"))?, name })
}

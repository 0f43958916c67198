//! `plan` and `validate`: the commands that take a source and change nothing.

use std::process::ExitCode;

use poolwright_model::failure::Doing;
use poolwright_model::intent::{Goal, Intent, Options};
use poolwright_model::plan::Summary;
use poolwright_model::text::count;
use poolwright_model::{Failure, Result};
use poolwright_runner::{Order, SavedPlan, check_name};
use poolwright_view::steps;
use serde_json::json;

use super::destination;
use super::plugin::Recorder;
use crate::cli::{Plan, RunArgs, WithSource};
use crate::environment::{self, Access, Environment};
use crate::source::{self, Read};
use crate::ui;

const CHANGES: u8 = 2;

/// What `plan` and `run` are asked for.
pub async fn ordered(
    args: &RunArgs,
    access: Access,
    recorder: Option<&Recorder>,
) -> Result<(Environment, Order)> {
    let shared = &args.target.shared;
    if let Some(path) = &args.report {
        destination::check(path, "report", ui::report::is_report)?;
    }
    let name = source::name(args.target.source()?, shared)?;
    let read = source::read(&name).await?;
    let mut environment = Environment::open(shared, access).await?;
    if let Some(recorder) = recorder {
        environment.runner.loader = recorder.around(environment.runner.loader);
    }
    let (runner, options) = (&environment.runner, args.options());
    let order = match read {
        Read::Source(source) => {
            let intent = Intent { goal: Goal::Converge, options };
            let mut order = runner.order(intent, None, Some(source)).await?;
            order.name_source(name);
            order
        }
        // A saved plan brings its own options, and no flag can add to them.
        Read::Saved(saved) if options != Options::default() && options != saved.intent.options => {
            return Err(Failure::invalid("these flags would change what the saved plan does")
                .help("leave them out, or make a new plan with them"));
        }
        Read::Saved(saved) => {
            if saved.intent != Intent::default() {
                ui::err(ui::plan::asked(&saved.intent, None, ui::Stream::Err));
            }
            runner.order_saved(*saved, None).await?
        }
    };
    shared.cluster.iter().try_for_each(|named| check_name(named, &order.cluster))?;
    environment.prepare(&order);
    Ok((environment, order))
}

pub async fn plan(args: Plan) -> Result<ExitCode> {
    let shared = &args.run.target.shared;
    if let Some(path) = &args.out {
        destination::check(path, "saved plan", |bytes| {
            !matches!(SavedPlan::read(bytes), Ok(None))
        })?;
    }
    let recorder = args.save_fixtures.as_deref().map(Recorder::new);
    let planning = async {
        let (environment, order) = ordered(&args.run, Access::Read, recorder.as_ref()).await?;
        let planned = environment.runner.propose(&order).await?;
        Ok::<_, Failure>((environment, order, planned))
    };
    // The input that a plugin fails on makes the most useful fixture.
    let (planning, saved) = (planning.await, recorder.as_ref().map(Recorder::save));
    if let (Err(_), Some(Err(unsaved))) = (&planning, &saved) {
        ui::note(&format!("warning: {unsaved}"));
    }
    let (environment, order, planned) = planning?;
    saved.transpose()?;
    let summary = &planned.plan.summary;

    if shared.json {
        let mut json = json!(summary);
        if args.steps {
            json["actions"] = json!(steps::outline(&planned.plan));
        }
        if let Err(denial) = poolwright_runner::refuse_denied(summary) {
            (json["succeeded"], json["failures"]) = (json!(false), json!([denial]));
        }
        ui::json(&json)?;
    } else {
        ui::out(ui::plan::render(summary, ui::Stream::Out))?;
        if args.steps {
            ui::out(steps::render(&steps::condensed(&planned.plan)))?;
        }
    }
    if let Some(path) = &args.run.report {
        ui::report::write(path, summary, None, shared.simulate)?;
    }
    if summary.is_denied() {
        return Err(Failure::denied("a guard denies this plan"));
    }
    if let Some(path) = &args.out {
        let saved =
            json!(SavedPlan::new(&order, &planned)?.sealed(&environment.runner.store).await?);
        std::fs::write(path, format!("{saved:#}\n"))
            .doing(format!("writing {}", path.display()))?;
        ui::note(&format!("Saved. Apply it with: engine run {}{}", path.display(), shared.flags()));
    }
    exit_code(&args, summary)
}

/// A detailed 0 says that the cluster is as it should be, so all of it must have been seen.
pub fn exit_code(args: &Plan, summary: &Summary) -> Result<ExitCode> {
    if !args.detailed_exitcode {
        return Ok(ExitCode::SUCCESS);
    }
    if !summary.changes.is_empty() {
        return Ok(ExitCode::from(CHANGES));
    }
    let unknown = match (summary.unseen.len(), &summary.unreachable) {
        (0, None) => return Ok(ExitCode::SUCCESS),
        (0, Some(_)) => "the cluster could not be reached".to_owned(),
        (unseen, _) => format!("{} could not be seen", count(unseen, "machine")),
    };
    Err(Failure::unreachable(format!("there may be changes: {unknown}"))
        .help("the plan's warnings give the cause, and `engine doctor` looks into it"))
}

pub async fn validate(args: WithSource) -> Result<()> {
    let (path, shared) = (args.source()?, &args.shared);
    let source = source::read(&source::name(path, shared)?).await?.into_source()?;
    let policy = environment::offline_policy(shared.site.as_deref())?;
    let library = environment::library(&policy)?;
    let loaded =
        tokio::task::block_in_place(|| poolwright_runner::load(source, None, &library, &policy))?;
    loaded.warnings.iter().for_each(|warning| ui::note(&format!("warning: {warning}")));
    let cluster = loaded.cluster;
    let machines = cluster.pools.values().map(|pool| pool.size as usize).sum();
    if shared.json {
        let pools = cluster.pools.len();
        return ui::json(&json!({ "cluster": cluster.name, "pools": pools, "machines": machines }));
    }
    let (machines, pools) = (count(machines, "machine"), count(cluster.pools.len(), "pool"));
    ui::out(format!(
        "{} is valid: the cluster `{}`, {machines} in {pools}.\n",
        path.display(),
        cluster.name
    ))
}

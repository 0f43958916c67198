//! `engine plugin test`: each fixture through the real sandbox and checker, against its snapshot.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use poolwright_document::{self as document, Context, Document};
use poolwright_model::cluster::PluginSource;
use poolwright_model::failure::Doing;
use poolwright_model::grants::Grants;
use poolwright_model::plugin::{Answer, Flavour, PluginError, World};
use poolwright_model::text::count;
use poolwright_model::wit::WORKER;
use poolwright_model::wit::bootstrap::{Blueprint, Machine, Peer, Recipe};
use poolwright_model::wit::guarding::{Finding, Severity};
use poolwright_model::wit::placing::Placement;
use poolwright_model::{Failure, Problem, Result, blueprint};
use poolwright_planner::{
    amend_blueprint, check_blueprint, check_layout, check_recipe, for_extension,
};
use poolwright_sandbox::Component;
use poolwright_sdk::testing::{render_blueprint, render_recipe};
use similar::ChangeTag;

use super::fixture::{Fixture, Members};
use super::{BUILT, load, print, write};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The project, whose fixtures are fixtures/*.yaml
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The plugin's file [default: plugin.wasm in the project]
    #[arg(long)]
    plugin: Option<PathBuf>,
    /// Write the snapshots instead of comparing with them
    #[arg(long)]
    update: bool,
}

pub fn run(args: &Args, site: Option<&Path>) -> Result<()> {
    let fixtures = fixtures(&args.folder.join("fixtures"))?;
    let component = load(&args.plugin.clone().unwrap_or_else(|| args.folder.join(BUILT)), site)?;
    let mut failed = 0;
    for path in &fixtures {
        let (name, before) = (path.display(), component.fuel_used());
        let outcome = Fixture::read(path)
            .and_then(|fixture| output(&component, &fixture))
            .and_then(|output| compare(&output, &path.with_extension("snap"), args.update));
        match outcome {
            Ok(verb) => {
                print(&format!("{verb:7} {name} ({} fuel)\n", component.fuel_used() - before))?
            }
            Err(Failure { message, detail, help, .. }) => {
                failed += 1;
                let more = detail.iter().chain(&help).flat_map(|text| text.lines());
                let more: String = more.map(|line| format!("        {line}\n")).collect();
                print(&format!("FAILED  {name}: {message}\n{more}"))?;
            }
        }
    }
    match failed {
        0 => Ok(()),
        _ => {
            Err(Failure::plugin(format!("{failed} of {} failed", count(fixtures.len(), "fixture"))))
        }
    }
}

fn fixtures(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(|entries| entries.map(|e| Ok(e?.path())).collect());
    let mut paths: Vec<PathBuf> =
        entries.doing(format_args!("cannot list {}", folder.display()))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    paths.sort();
    if paths.is_empty() {
        return Err(Failure::invalid(format!("{} holds no .yaml file", folder.display())));
    }
    Ok(paths)
}

fn compare(output: &str, snapshot: &Path, update: bool) -> Result<&'static str> {
    let expected = match std::fs::read_to_string(snapshot) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        read => Some(read.doing(format_args!("cannot read {}", snapshot.display()))?),
    };
    if expected.as_deref() == Some(output) {
        return Ok("ok");
    }
    if update {
        return write(snapshot, output).map(|()| "updated");
    }
    let message = if expected.is_some() { "differs from its snapshot" } else { "has no snapshot" };
    let expected = expected.unwrap_or_default();
    let difference = similar::TextDiff::from_lines(&*expected, output).unified_diff().to_string();
    Err(Failure::plugin(message)
        .detail(difference)
        .help("if this is right, run again with --update"))
}

/// A refusal is an output like any other, so that a snapshot can hold it.
fn output(component: &Component, fixture: &Fixture) -> Result<String> {
    let world = match (fixture.world, component.worlds()) {
        (Some(world), _) | (None, &[world]) => world,
        _ => {
            return Err(Failure::invalid(
                "the plugin exports several worlds; say which, with `world`",
            ));
        }
    };
    let called = check_settings(component, world, fixture).and_then(|()| match world {
        World::Plan => plan(component, fixture),
        World::Layout => layout(component, fixture),
        World::Guard => guard(component, fixture),
        World::Flavour => flavour(component, fixture),
        World::Extension => extension(component, fixture),
    });
    match called {
        Ok(output) => Ok(output),
        Err(Stop::Refused(problems)) => Ok(problems.iter().map(refusal).collect()),
        Err(Stop::Failed(failure)) => Err(failure),
    }
}

type Called<T = String> = Result<T, Stop>;

enum Stop {
    Refused(Vec<Problem>),
    Failed(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<PluginError> for Stop {
    fn from(error: PluginError) -> Self {
        match error {
            PluginError::Refused(problems) => Self::Refused(problems),
            PluginError::Broke(failure) => Self::Failed(failure),
        }
    }
}

fn refusal(Problem { path, message, help }: &Problem) -> String {
    let help = help.as_ref().map(|help| format!("  help: {help}\n")).unwrap_or_default();
    format!("refused {path}: {message}\n{help}")
}

fn checked(faults: Vec<String>) -> Called<()> {
    if faults.is_empty() {
        return Ok(());
    }
    Err(Failure::plugin("the engine rejects the result").detail(faults.join("\n")).into())
}

fn check_settings(component: &Component, world: World, fixture: &Fixture) -> Called<()> {
    let schema = component.describe(world)?.schema;
    let problems = document::check_settings(&schema, &fixture.settings, "/settings");
    if problems.is_empty() { Ok(()) } else { Err(Stop::Refused(problems)) }
}

fn plan(component: &Component, fixture: &Fixture) -> Called {
    const NAME: &str = "the plan's document";
    let parse = |text: &str| Document::parse(NAME, text).map_err(Failure::from);
    let text = component.plan()?.plan(&fixture.settings.to_string(), &fixture.inventory()?)?;
    let pretty = format!("{:#}\n", parse(&text)?.value());
    let document = parse(&pretty)?;
    let grants = &Grants { plugin_folder: Some(fixture.project.clone()), ..Grants::default() };
    let context = Context { base: &fixture.project, trusted: false, grants };
    let problems = document::cluster(&document, &context).problems;
    if problems.is_empty() {
        Ok(pretty)
    } else {
        Err(Stop::Failed(document.explain(problems).into()))
    }
}

fn layout(component: &Component, fixture: &Fixture) -> Called {
    let request = fixture.layout_request()?;
    let placements = component.layout()?.place(&request)?;
    checked(check_layout(&request, &placements))?;
    let line = |Placement { pool, ordinal, host, address, labels, reason }: &Placement| {
        let address = address.as_deref().unwrap_or("no address");
        let labels: String =
            labels.iter().map(|(key, value)| format!("  {key}={value}\n")).collect();
        format!("{pool}-{ordinal} on {host} at {address}: {reason}\n{labels}")
    };
    Ok(placements.iter().map(line).collect())
}

fn guard(component: &Component, fixture: &Fixture) -> Called {
    let findings = component.guard()?.check(&fixture.review()?)?;
    let line = |Finding { severity, subject, message, path, hint }: &Finding| {
        let severity = match severity {
            Severity::Warn => "warn",
            Severity::Deny => "deny",
            Severity::NeedsApproval => "needs-approval",
        };
        let details = [("at", path), ("hint", hint)].into_iter();
        let details =
            details.filter_map(|(key, text)| Some(format!("  {key}: {}\n", text.as_ref()?)));
        format!("{severity} {subject}: {message}\n{}", String::from_iter(details))
    };
    Ok(if findings.is_empty() {
        "no findings\n".into()
    } else {
        findings.iter().map(line).collect()
    })
}

fn flavour(component: &Component, fixture: &Fixture) -> Called {
    let (flavour, members) = (component.flavour()?, fixture.members()?);
    let (blueprint, recipes) = ask_flavour(&*flavour, &members)?;
    Ok(render(&members, &blueprint, &recipes))
}

/// The lines that it adds to and takes from what a flavour said: a saved one, or else kubeadm.
fn extension(component: &Component, fixture: &Fixture) -> Called {
    const SAMPLE: &str = "kubeadm";
    let (extension, mut members) = (component.extension()?, fixture.members()?);
    let (blueprint, recipes) = match members.blueprint.take() {
        Some(saved) => (saved, std::mem::take(&mut members.recipes)),
        None => {
            let flavour =
                super::component(PluginSource::BuiltIn(SAMPLE.into()), &Default::default())?
                    .flavour()?;
            members.cluster.settings = "{}".to_owned();
            let said = ask_flavour(&*flavour, &members).map_err(|stop| match stop {
                Stop::Refused(problems) => {
                    Failure::invalid(format!("{SAMPLE} refuses this sample"))
                        .detail(String::from_iter(problems.iter().map(refusal)))
                }
                Stop::Failed(failure) => failure,
            })?;
            members.cluster = for_extension(&members.cluster, SAMPLE, &fixture.settings);
            said
        }
    };
    if recipes.len() != members.machines.len() {
        return Err(Failure::invalid("`input` needs one recipe for each machine").into());
    }
    let cluster = &members.cluster;
    let (amended, new_recipes) = ask(
        &members,
        |peers| amend_blueprint(&*extension, cluster, peers, &blueprint),
        |n, machine, peers| extension.amend_machine(cluster, machine, peers, &recipes[n]),
    )?;
    let (before, after) =
        (render(&members, &blueprint, &recipes), render(&members, &amended, &new_recipes));
    let difference = similar::TextDiff::from_lines(&before, &after);
    let shown = (difference.iter_all_changes())
        .filter(|line| line.tag() != ChangeTag::Equal || line.value().starts_with("# "));
    Ok(shown.map(|line| format!("{}{line}", line.tag())).collect())
}

fn ask_flavour(flavour: &dyn Flavour, members: &Members) -> Called<(Blueprint, Vec<Recipe>)> {
    let cluster = &members.cluster;
    ask(
        members,
        |peers| flavour.for_cluster(cluster, peers),
        |_, machine, peers| flavour.for_machine(cluster, machine, peers),
    )
}

/// Gets the blueprint and each machine's recipe, and checks them.
fn ask(
    Members { cluster, machines, .. }: &Members,
    for_cluster: impl Fn(&[Peer]) -> Answer<Blueprint>,
    for_machine: impl Fn(usize, &Machine, &[Peer]) -> Answer<Recipe>,
) -> Called<(Blueprint, Vec<Recipe>)> {
    let peers = |wanted: &dyn Fn(&String) -> bool| -> Vec<Peer> {
        machines.iter().filter(|machine| wanted(&machine.role)).map(peer).collect()
    };
    let (not_workers, grants) = (peers(&|role| role != WORKER), Grants::default());
    let declared = for_cluster(&not_workers)?;
    checked(check_blueprint(cluster, &not_workers, &declared, &grants))?;
    let mut recipes = Vec::new();
    for (n, machine) in machines.iter().enumerate() {
        let role = blueprint::role(&declared, &machine.role).ok_or_else(|| {
            Failure::invalid(format!("the flavour has no role `{}`", machine.role))
        })?;
        let watched = peers(&|other| role.watches.contains(other));
        let recipe = for_machine(n, machine, &watched)?;
        checked(check_recipe(cluster, &declared, machine, &watched, &recipe, &grants))?;
        recipes.push(recipe);
    }
    Ok((declared, recipes))
}

fn render(members: &Members, blueprint: &Blueprint, recipes: &[Recipe]) -> String {
    let machines = members.machines.iter().zip(recipes);
    let machines =
        machines.map(|(machine, it)| format!("\n# {}\n{}", machine.name, render_recipe(it)));
    render_blueprint(blueprint) + &String::from_iter(machines)
}

fn peer(Machine { name, pool, role, nics, .. }: &Machine) -> Peer {
    let address = nics.first().and_then(|nic| nic.address.clone());
    Peer { name: name.clone(), pool: pool.clone(), role: role.clone(), address }
}

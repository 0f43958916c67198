//! Settles which machines an intent means, also when an earlier run has dealt with some of them.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::Problem;
use poolwright_model::blueprint::role;
use poolwright_model::intent::{Begun, Goal, Intent};
use poolwright_model::plan::Impact;
use poolwright_model::provider::Sighting;
use poolwright_model::state::{Founding, MachineRecord, Phase};
use poolwright_model::text::suggest;

use crate::abandoned::on_dead_hosts;
use crate::drafting;
use crate::placement::visible_inventory;
use crate::refusal::Refusal;
use crate::request::Request;
use crate::roster::{call_roll, no_such_machine};

pub struct Targets {
    /// With every machine named, and none that is done.
    pub intent: Intent,
    /// What the record says until the run has finished.
    pub begun: Option<Begun>,
    pub warnings: Vec<String>,
}

pub fn settle(request: &Request<'_>) -> Result<Targets, Refusal> {
    let asked = request.intent();
    refuse_without_cluster(request)?;
    let mut instances = request.begun.map(|begun| begun.instances.clone()).unwrap_or_default();
    let among = |test: &dyn Fn(&str) -> bool| -> BTreeSet<String> {
        instances.keys().filter(|name| test(name)).cloned().collect()
    };
    let gone = among(&|name| record(request, name).is_none());
    let done = among(&|name| has_working_successor(request, name, &instances));
    let warning = |name| format!("{name} was replaced by the earlier run of this command");
    let mut warnings: Vec<_> = done.iter().map(warning).collect();

    let mut options = asked.options.clone();
    options.dead.retain(|name| !gone.contains(name) && !done.contains(name));
    let given_up =
        request.state.iter().flat_map(|s| on_dead_hosts(s, request.survey, &asked.options));
    options.dead.extend(given_up.map(|record| record.machine.name.clone()));
    let mut intent = Intent { goal: asked.goal.clone(), options };
    let mut named = intent.options.dead.clone();
    let rebooted = request.begun.map(|begun| begun.rebooted.clone()).unwrap_or_default();

    match &mut intent.goal {
        Goal::Reboot { names, all, .. } => {
            (*names, *all) = (to_reboot(request, names, *all)?, false);
            named.extend(names.iter().cloned());
            let warning = |name| format!("{name} was rebooted by the earlier run of this command");
            warnings.extend(rebooted.iter().map(warning));
        }
        Goal::Evacuate { host } => {
            named.extend(on_host(&Request { options: &intent.options, ..*request }, host)?);
        }
        _ => {}
    }

    if let Goal::Replace { machines, outdated } = &asked.goal {
        named.extend(machines.iter().chain(instances.keys()).cloned());
        named.retain(|name| !done.contains(name));
        intent.goal = Goal::replace(&named);
        if *outdated {
            let request = Request { goal: &intent.goal, options: &intent.options, ..*request };
            named.extend(outdated_machines(&request, &mut warnings)?);
            intent.goal = Goal::replace(&named);
        }
    }
    for record in named.iter().filter_map(|name| record(request, name)) {
        instances.entry(record.machine.name.clone()).or_insert(record.machine.instance);
    }
    let begun = match asked.goal {
        // It may come between a run that was cut short and its repeat.
        Goal::Backup => request.record().and_then(|record| record.begun.clone()),
        _ => (!instances.is_empty()).then_some(Begun { intent: asked, instances, rebooted }),
    };
    Ok(Targets { intent, begun, warnings })
}

fn refuse_without_cluster(request: &Request<'_>) -> Result<(), Problem> {
    let command = request.goal.command();
    let unfinished = || {
        Err(Problem::new("", format!("`{command}` needs a cluster that has been set up"))
            .help("finish that with `engine run`"))
    };
    let is_half_founded = |named: &BTreeSet<String>| {
        request.record().is_some_and(|record| match &record.founding {
            Founding::NotStarted => false,
            Founding::Initialising { machine } => {
                !named.contains(machine) && !request.options.dead.contains(machine)
            }
            Founding::Initialised => !record.can_be_asked() && record.refounding.is_none(),
        })
    };
    match request.goal {
        // It would leave the first control plane alone, and join a node that it then cannot see.
        Goal::Replace { machines, .. }
            if !request.options.skip_bootstrap && is_half_founded(machines) =>
        {
            unfinished()
        }
        Goal::Converge | Goal::Replace { .. } | Goal::Destroy => Ok(()),
        _ if !request.initialised() => unfinished(),
        _ if request.options.skip_bootstrap => {
            Err(Problem::new("", format!("`{command}` has to contact the machines"))
                .help("leave out --skip-bootstrap"))
        }
        _ => Ok(()),
    }
}

/// A pool stands for those of its machines that can be rebooted. A machine that is named must be one.
fn to_reboot(
    request: &Request<'_>,
    names: &BTreeSet<String>,
    all: bool,
) -> Result<BTreeSet<String>, Refusal> {
    let (roster, pools) = (call_roll(request)?, &request.cluster.pools);
    let known = || roster.keys().copied().chain(pools.keys().map(String::as_str));
    let unknown = names.iter().filter(|name| !known().any(|known| known == *name));
    let unknown = unknown.map(|name| no_such_machine(name, known())).collect();
    Refusal::unless_empty_as(Refusal::NoSuchMachine, unknown)?;

    let (mut chosen, mut problems) = (BTreeSet::new(), Vec::new());
    for (&name, known) in &roster {
        let machine = &known.record.machine;
        let obstacle = known.unseen().or(known.condemned.as_deref());
        match obstacle.or((known.record.phase() != Phase::Ready).then_some("it is not set up yet"))
        {
            Some(why) if names.contains(name) => problems.push(
                Problem::new("", format!("{name} cannot be rebooted: {why}"))
                    .help("`engine plan` shows what it needs"),
            ),
            None if names.contains(name)
                || (!machine.surge && (all || names.contains(&machine.pool))) =>
            {
                chosen.insert(name.to_owned());
            }
            _ => {}
        }
    }
    Refusal::unless_empty(problems).map(|()| chosen)
}

fn on_host(request: &Request<'_>, host: &str) -> Result<Vec<String>, Refusal> {
    let roster = call_roll(request)?;
    let there = roster.iter().filter(|(_, known)| known.host() == host && known.exists());
    let names: Vec<_> = there.map(|(name, _)| (*name).to_owned()).collect();
    let inventory = visible_inventory(request.survey.inventory(), request.grants, &BTreeMap::new());
    let hosts = || inventory.hosts.iter().map(|host| host.name.as_str());
    if names.is_empty() && !hosts().any(|known| known == host) {
        return Err(Problem::new("", format!("there is no host `{host}`"))
            .help(suggest(host, hosts()))
            .into());
    }
    Ok(names)
}

fn record<'a>(request: &Request<'a>, name: &str) -> Option<&'a MachineRecord> {
    request.state?.machines.get(name)
}

fn has_working_successor(
    request: &Request<'_>,
    name: &str,
    instances: &BTreeMap<String, uuid::Uuid>,
) -> bool {
    let finished = if request.options.skip_bootstrap { Phase::Created } else { Phase::Ready };
    record(request, name).is_some_and(|record| {
        instances.get(name) != Some(&record.machine.instance)
            && (finished..=Phase::Ready).contains(&record.phase())
            && matches!(request.survey.sighting(record), Sighting::Present { running: true, .. })
            && !(record.machine.is_node() && request.observation.is_down(name))
    })
}

/// One that holds data is among them only if `--lose-data` names it.
fn outdated_machines(
    request: &Request<'_>,
    warnings: &mut Vec<String>,
) -> Result<Vec<String>, Refusal> {
    let draft = drafting::draft(request)?;
    let mut names = Vec::new();
    for case in &draft.cases {
        if !case.work.differences.iter().any(|d| d.impact == Impact::NewMachinesOnly) {
            continue;
        }
        let name = case.name();
        let holds_data = role(&draft.blueprint, &case.machine().role).is_some_and(|r| r.holds_data);
        if holds_data && !request.options.lose_data.contains(name) {
            warnings.push(format!(
                "{name} is outdated, and is kept because it holds data; \
                 `--lose-data {name}` replaces it too"
            ));
        } else {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}

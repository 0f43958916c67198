//! Which versions the cluster runs, and which steps from them are refused.

use poolwright_model::blueprint::versions;
use poolwright_model::version::Version;
use poolwright_model::wit::bootstrap::Blueprint;
use poolwright_model::wit::steps::Moment;
use poolwright_model::{Labels, Problem};

use crate::case::Case;
use crate::draft::Draft;
use crate::request::Request;

/// The versions of the control plane as a whole, at the start of the run.
pub fn of_cluster(request: &Request<'_>, blueprint: &Blueprint, cases: &[Case<'_>]) -> Labels {
    let wanted = versions(blueprint);
    let Some(record) = request.record().filter(|_| request.initialised() && !request.refounds())
    else {
        return wanted;
    };
    let control_planes = || cases.iter().filter(|case| case.machine().is_control_plane());
    let mut recipes = control_planes().filter_map(|case| Some(&case.new.as_ref()?.recipe));
    let mut running = record.versions.clone();
    if recipes.any(|recipe| recipe.at(Moment::UpgradeCluster).next().is_some()) {
        return running;
    }
    // With no step for the cluster as a whole, it runs what its control planes run. So a version
    // that none of them ever got can be taken back, and one that any of them got has begun.
    for (component, version) in &mut running {
        let newest = control_planes()
            .flat_map(|case| on_machine(request, case, component))
            .max_by_key(|version| Version::parse(version));
        let (Some(newest), Some(wanted)) = (newest, wanted.get(component)) else { continue };
        if Version::parse(newest) == Version::parse(wanted) {
            version.clone_from(wanted);
        } else if Version::parse(newest) < Version::parse(version) && wanted != version {
            *version = newest.to_owned();
        }
    }
    running
}

/// What the machine's record says, and what its Node says.
fn on_machine<'a>(request: &'a Request<'_>, case: &'a Case<'_>, component: &str) -> Vec<&'a str> {
    let Some(old) = &case.old else { return Vec::new() };
    let recorded = old.known.record.versions.get(component).map(String::as_str);
    recorded.into_iter().chain(request.observation.version(case.name(), component)).collect()
}

pub fn refused_steps(request: &Request<'_>, draft: &Draft<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (component, to) in &versions(&draft.blueprint) {
        let staying = draft.cases.iter().filter(|case| case.outgoing().is_none());
        let running = staying.flat_map(|case| on_machine(request, case, component));
        let running = running.chain(draft.cluster_versions.get(component).map(String::as_str));
        let running: Vec<_> =
            running.filter_map(|text| Some((Version::parse(text)?, text))).collect();
        let (Some(new), Some((oldest, from_oldest)), Some((newest, from_newest))) =
            (Version::parse(to), running.iter().min(), running.iter().max())
        else {
            continue;
        };
        let (message, help) = if new < *newest {
            let is_ahead = |case: &&Case<'_>| {
                on_machine(request, case, component).iter().any(|v| Version::parse(v) > Some(new))
            };
            let ahead = Vec::from_iter(draft.cases.iter().filter(is_ahead));
            let mut help = format!("the cluster runs {from_newest}: set the version to that");
            // A restore leaves the workers as they were.
            if let Some(first) = ahead.first()
                && !ahead.iter().any(|case| case.machine().is_control_plane())
            {
                if !request.converges() && draft.cluster_versions.get(component) == Some(to) {
                    continue;
                }
                help = format!(
                    "only workers run it: `engine replace` them, starting with {}; or set the \
                     version to {from_newest}, which upgrades the control planes",
                    first.name()
                );
            }
            (format!("{component} cannot be downgraded from {from_newest} to {to}"), help)
        } else if new.major != oldest.major || new.minor > oldest.minor + 1 {
            let next = Version { minor: oldest.minor + 1, patch: u32::MAX, ..*oldest };
            let help = match *newest > next {
                true => format!("`engine replace` the machines that still run {from_oldest}"),
                false => format!("upgrade to v{}.{} first", next.major, next.minor),
            };
            (format!("{component} cannot skip a minor version, from {from_oldest} to {to}"), help)
        } else {
            continue;
        };
        problems.push(Problem::new("/flavour/version", message).help(help));
    }
    problems
}

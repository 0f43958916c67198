//! What the tests of both flavours share.

#[cfg(target_os = "linux")]
mod rehearsal;

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use crate::flavour::{
    Action, Cluster, Endpoint, EndpointKind, Part, Peer, Recipe, Source, Step, Text, Unit,
};
use crate::testing::{cluster, peer, pool_summary, render_unit};
use crate::{Answer, CONTROL_PLANE, Flavour, WORKER, call};
use base64::prelude::{BASE64_STANDARD, Engine};
#[cfg(target_os = "linux")]
pub use rehearsal::Rehearsal;
use serde_json::Value;

use crate::linux::outside::{BALANCER, NFS, SUPPORT};

/// Text that a careless shell or YAML writer would change.
pub const AWKWARD: &str = "it's \"$(touch pwned)\" `id` \\ ${HOME}\nzwölf: 十二 #\u{85}";

/// Three control planes behind a VIP.
pub fn with_vip(version: &str, settings: Value) -> Cluster {
    Cluster {
        endpoint: Endpoint { kind: EndpointKind::Vip, host: "192.168.0.10".into(), port: 6443 },
        pools: vec![pool_summary(CONTROL_PLANE, 3), pool_summary(WORKER, 2)],
        ..cluster(version, settings)
    }
}

/// Three control planes, and one machine of each role outside Kubernetes.
pub fn with_every_role(version: &str, settings: Value) -> Cluster {
    let mut cluster = with_vip(version, settings);
    let kind = EndpointKind::Balancer(BALANCER.into());
    cluster.endpoint = Endpoint { kind, host: "192.168.0.51".into(), port: 6443 };
    cluster.pools.extend([BALANCER, SUPPORT, NFS].map(|role| pool_summary(role, 1)));
    cluster
}

pub fn peers(cluster: &Cluster) -> Vec<Peer> {
    let pools = cluster.pools.iter();
    pools.flat_map(|pool| (1..=pool.size).map(|n| peer(&pool.role, n))).collect()
}

/// The recipe of a role's first machine, with the peers and pool settings that the host would pass.
pub fn recipe_of<F: Flavour>(cluster: &Cluster, role: &str) -> Answer<Recipe> {
    let mut peers = peers(cluster);
    let blueprint = call::for_cluster::<F>(cluster, &peers)?;
    let own = blueprint.roles.iter().filter(|declared| declared.name == role);
    let watches: Vec<_> = own.flat_map(|declared| &declared.watches).collect();
    peers.retain(|peer| watches.contains(&&peer.role));
    let mut machine = crate::testing::machine(role, 1);
    if let Some(pool) = cluster.pools.iter().find(|pool| pool.role == role) {
        machine.settings.clone_from(&pool.settings);
    }
    call::for_machine::<F>(cluster, &machine, &peers)
}

/// The recipe of a role's first machine, once the cluster is moved to a network with only IPv6.
pub fn on_ipv6<F: Flavour>(mut cluster: Cluster, role: &str) -> Recipe {
    cluster.endpoint.host = "fd00::10".into();
    cluster.networks = vec!["fd00::/64".into()];
    cluster.pod_ranges = vec!["fd00:10:244::/56".into()];
    cluster.service_ranges = vec!["fd00:10:96::/112".into()];
    let mut machine = crate::testing::machine(role, 1);
    machine.nics[0].address = Some("fd00::11".into());
    machine.nics[0].cidr = Some("fd00::/64".into());
    machine.nics[0].gateway = Some("fd00::1".into());
    let late = |peer| Peer { address: None, ..peer };
    let peers: Vec<Peer> = peers(&cluster).into_iter().map(late).collect();
    call::for_machine::<F>(&cluster, &machine, &peers).unwrap_or_else(|why| panic!("{why:?}"))
}

/// PEM with the outer form of a certificate, filled with `byte`.
pub fn certificate(byte: u8) -> String {
    let encoded = BASE64_STANDARD.encode([&[0x30, 0x81, 141], &[byte; 141][..]].concat());
    let (one, two, three) = (&encoded[..64], &encoded[64..128], &encoded[128..]);
    format!("-----BEGIN CERTIFICATE-----\n{one}\n{two}\n{three}\n-----END CERTIFICATE-----\n")
}

/// Each problem's place and message, one per line. Empty if there is none.
pub fn refusals<F: Flavour>(cluster: &Cluster) -> String {
    let problems = recipe_of::<F>(cluster, CONTROL_PLANE).err().unwrap_or_default();
    problems.iter().map(|problem| format!("{}: {}\n", problem.path, problem.message)).collect()
}

pub fn unit<'a>(recipe: &'a Recipe, name: &str) -> &'a Unit {
    let found = recipe.units.iter().find(|unit| unit.name == name);
    found.unwrap_or_else(|| panic!("there is no unit `{name}`"))
}

pub fn steps(recipe: &Recipe) -> impl Iterator<Item = &Step> {
    recipe.units.iter().flat_map(|unit| unit.steps.iter().chain(&unit.clean_up))
}

/// The names of the units of `after` that `before` lacks or has otherwise.
pub fn changed<'a>(before: &Recipe, after: &'a Recipe) -> Vec<&'a str> {
    let differs = after.units.iter().filter(|unit| !before.units.contains(unit));
    differs.map(|unit| unit.name.as_str()).collect()
}

/// The secrets that a text refers to.
pub fn secrets(text: &Text) -> impl Iterator<Item = &str> {
    text.references().filter_map(|reference| match &reference.source {
        Source::Secret(name) => Some(name.as_str()),
        _ => None,
    })
}

/// A command's standard input.
pub fn stdin(step: &Step) -> Text {
    match &step.action {
        Action::Run(command) => command.stdin.clone(),
        _ => None,
    }
    .unwrap_or_else(Text::empty)
}

/// The text, with each reference replaced by what `value` gives for it.
pub fn resolve(text: &Text, value: impl Fn(&Source) -> String) -> String {
    let part = |part: &Part| match part {
        Part::Literal(literal) => literal.clone(),
        Part::Reference(reference) => value(&reference.source),
    };
    text.parts.iter().map(part).collect()
}

/// Units for a snapshot, with each script named instead of shown.
pub fn compact<'a>(units: impl IntoIterator<Item = &'a Unit>) -> String {
    let render = |unit: &Unit| {
        let mut unit = unit.clone();
        for step in unit.steps.iter_mut().chain(&mut unit.clean_up) {
            if let (Some((name, _)), Action::Run(command)) = (script_of(step), &mut step.action) {
                command.argv.splice(..4, [Text::from(format!("{name}.sh"))]);
            }
        }
        render_unit(&unit)
    };
    units.into_iter().map(render).collect()
}

/// Only the lines that an option adds to or takes from a recipe, under their unit's name.
pub fn difference(before: &Recipe, after: &Recipe) -> String {
    let mut out = String::new();
    let names: std::collections::BTreeSet<_> =
        changed(before, after).into_iter().chain(changed(after, before)).collect();
    for name in names {
        let [old, new] = [before, after]
            .map(|recipe| compact(recipe.units.iter().filter(|unit| unit.name == name)));
        out += &format!("{name}\n");
        for (sign, these, those) in [('-', &old, &new), ('+', &new, &old)] {
            let only = these.lines().filter(|line| !those.lines().any(|other| other == *line));
            out.extend(only.map(|line| format!("{sign} {line}\n")));
        }
    }
    out
}

fn script_of(step: &Step) -> Option<(String, String)> {
    let Action::Run(command) = &step.action else { return None };
    match &command.argv[..] {
        [shell, _, source, name, ..] if shell.to_string() == "bash" => {
            Some((name.to_string(), source.to_string()))
        }
        _ => None,
    }
}

/// Every script of these recipes, by name.
pub fn scripts<'a>(recipes: impl IntoIterator<Item = &'a Recipe>) -> BTreeMap<String, String> {
    recipes.into_iter().flat_map(steps).filter_map(script_of).collect()
}

/// Runs a program to its end, with `input` on its standard input.
pub fn feed(command: &mut Command, input: &str) -> Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let program = command.get_program().to_owned();
    let mut child = command.spawn().unwrap_or_else(|error| panic!("{program:?}: {error}"));
    if let Some(mut pipe) = child.stdin.take() {
        // A program may end without reading it.
        pipe.write_all(input.as_bytes()).ok();
    }
    child.wait_with_output().unwrap_or_else(|error| panic!("{program:?}: {error}"))
}

/// What shellcheck finds in these scripts. Empty if nothing.
pub fn shellcheck(scripts: &BTreeMap<String, String>) -> String {
    // A script need not call every function of the files that it includes.
    let options = ["--shell=bash", "--exclude=SC2317,SC2329", "-"];
    let findings = scripts.iter().filter_map(|(name, source)| {
        let output = feed(Command::new("shellcheck").args(options), source);
        let report = String::from_utf8_lossy(&output.stdout);
        (!output.status.success()).then(|| format!("{name}: {report}\n"))
    });
    findings.collect()
}

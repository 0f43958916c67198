//! A plan in words.

use poolwright_model::outlook::{FieldChange, ObjectAction};
use poolwright_model::plan::{
    Change, Difference, ErasedDisk, GuardFinding, HostLoad, Subject, Summary, Verb,
};
use poolwright_model::text::count;
use poolwright_model::units::Size;

use super::{Stream, inline, list, table};

const BAR: u64 = 12;
const VERBS: [Verb; 4] = [Verb::Create, Verb::Update, Verb::Replace, Verb::Delete];

pub fn render(summary: &Summary, stream: Stream) -> String {
    let heading = |text: &str| format!("\n{}\n", stream.style().bold().apply_to(text));
    let mut text = format!("{}\n", stream.style().bold().apply_to(headline(summary)));
    if !summary.changes.is_empty() {
        text.push('\n');
        text.push_str(&changes(summary, stream));
    }
    if !summary.erased_disks.is_empty() {
        text.push_str(&heading("Erased, with all data on them"));
        text.push_str(&indented(&table(&[], summary.erased_disks.iter().map(erased))));
    }
    if !summary.deferred.is_empty() {
        text.push_str(&heading(
            "Outdated, until `engine replace MACHINE` or `engine replace --outdated`",
        ));
        for deferred in &summary.deferred {
            text.push_str(&format!("  {}\n", deferred.machine));
            text.extend(deferred.differences.iter().map(difference));
        }
    }
    if !summary.changes.is_empty() && !summary.hosts.is_empty() {
        text.push_str(&heading("Hosts afterwards"));
        text.push_str(&indented(&table(&[], summary.hosts.iter().map(host))));
        text.push_str(&heading("Plugins"));
        let plugins = summary.plugins.iter().map(|plugin| {
            let name = format!("{} {}", plugin.name, plugin.version);
            vec![plugin.world.to_string(), name, format!("sha256:{}", plugin.sha256)]
        });
        text.push_str(&indented(&table(&[], plugins)));
    }

    let line = |label: &str, message: &str| {
        let style = if label == "warning" { stream.style().yellow() } else { stream.style().red() };
        format!("{} {}\n", style.bold().apply_to(format!("{label}:")), inline(message))
    };
    let mut notes = String::from_iter(summary.warnings.iter().map(|it| line("warning", it)));
    for finding in &summary.findings {
        let GuardFinding { subject, message, guard, .. } = finding;
        notes += &line(severity(finding), &format!("{subject}: {message} (guard `{guard}`)"));
        notes.extend(details(finding).map(|detail| format!("  {}\n", inline(&detail))));
    }
    let removal = summary.mass_removal.iter().chain(&summary.loss);
    notes.extend(removal.map(|why| line("warning", &format!("take care: {why}"))));
    if !notes.is_empty() {
        text += &format!("\n{notes}");
    }
    if !summary.changes.is_empty() {
        text.push('\n');
    }
    text
}

fn severity(finding: &GuardFinding) -> &'static str {
    match (finding.deny, finding.needs_approval) {
        (true, _) => "denied",
        (_, true) => "needs approval",
        _ => "warning",
    }
}

/// Its place in the cluster file, and its hint.
pub fn details(finding: &GuardFinding) -> impl Iterator<Item = String> {
    let path = finding.path.iter().map(|path| path.trim_start_matches('/').replace('/', "."));
    path.map(|path| format!("at: {path}"))
        .chain(finding.hint.iter().map(|it| format!("hint: {it}")))
}

pub fn headline(summary: &Summary) -> String {
    let tally = VERBS.into_iter().filter_map(|verb| {
        let n = summary.changes.iter().filter(|change| change.action == verb).count();
        (n > 0).then(|| format!("{n} to {}", verb.name()))
    });
    match summary.changes.is_empty() {
        true if !summary.unhealthy.is_empty() => format!(
            "Nothing to change, but the cluster `{}` has {} out of service.",
            summary.cluster,
            poolwright_model::text::count(summary.unhealthy.len(), "machine")
        ),
        true if summary.unreachable.is_some() => {
            format!("Nothing to change, but the cluster `{}` cannot be reached.", summary.cluster)
        }
        true => format!("No changes: the cluster `{}` is as described.", summary.cluster),
        false => format!("Plan for the cluster `{}`: {}.", summary.cluster, list(tally)),
    }
}

/// Action, subject, host, addresses, ID and reason.
pub fn cells(change: &Change) -> Vec<String> {
    let mut cells = vec![change.action.name().to_owned(), change.subject.name().to_owned()];
    cells.extend(match &change.subject {
        Subject::Machine(view) => [view.host.clone(), list(&view.addresses), list(&view.id)],
        Subject::Resource { .. } => Default::default(),
    });
    cells.push(change.reason.clone());
    cells
}

fn changes(summary: &Summary, stream: Stream) -> String {
    let (changes, mut text) = (&summary.changes, String::new());
    for (change, line) in changes.iter().zip(table(&[], changes.iter().map(cells)).lines()) {
        let (sign, style) = match change.action {
            Verb::Create => ('+', stream.style().green()),
            Verb::Update => ('~', stream.style().yellow()),
            Verb::Replace => ('±', stream.style().magenta()),
            Verb::Delete => ('-', stream.style().red()),
        };
        let (verb, rest) = line.split_at(change.action.name().len());
        text.push_str(&format!("  {}{rest}\n", style.apply_to(format!("{sign} {verb}"))));
        text.extend(change.differences.iter().map(difference));
        text.extend(objects(summary, change).iter().map(|line| format!("      {line}\n")));
    }
    text
}

/// The lines that say what a change does inside an add-on.
pub fn objects(summary: &Summary, change: &Change) -> Vec<String> {
    let mut lines = Vec::new();
    for object in summary.objects.get(change.subject.name()).into_iter().flatten() {
        let (sign, note) = match object.action {
            ObjectAction::Add if object.drift => ('+', " (drift: it was deleted)"),
            ObjectAction::Add => ('+', ""),
            ObjectAction::Change => ('~', if object.drift { " (drift)" } else { "" }),
            ObjectAction::Replace => ('±', " (deleted, and run again)"),
            ObjectAction::Hook => ('>', " (hook)"),
            ObjectAction::Remove => ('-', ""),
            ObjectAction::Leave => ('=', " (stays in the cluster)"),
        };
        lines.push(format!("{sign} {}{note}", object.object));
        lines.extend(object.fields.iter().flat_map(field));
    }
    lines.iter().map(|line| inline(line)).collect()
}

fn field(FieldChange { field, from, to }: &FieldChange) -> Vec<String> {
    if [from, to].into_iter().flatten().any(|text| text.contains('\n')) {
        let sides = [('-', from), ('+', to)].into_iter().flat_map(|(sign, text)| {
            text.iter()
                .flat_map(|text| text.lines())
                .map(move |line| format!("      {sign} {line}"))
        });
        return [format!("    {field}:")].into_iter().chain(sides).collect();
    }
    vec![match [from, to].map(Option::as_deref) {
        [None, None] => format!("    {field}"),
        [from, to] => format!("    {field}: {} → {}", from.unwrap_or("none"), to.unwrap_or("none")),
    }]
}

pub fn describe(Difference { field, from, to, impact }: &Difference) -> String {
    format!("{field}: {from} → {to} ({})", impact.name())
}

fn difference(difference: &Difference) -> String {
    format!("      {}\n", inline(&describe(difference)))
}

fn erased(disk: &ErasedDisk) -> Vec<String> {
    let what = match disk.slot {
        // On OpenStack its size is the instance type's, and not the one in the record.
        0 => "root disk".to_owned(),
        slot => format!("data disk {slot}, {}", Size(disk.size).rounded()),
    };
    vec![disk.machine.clone(), what]
}

fn host(load: &HostLoad) -> Vec<String> {
    const MOST_NAMED: usize = 8;
    let filled =
        (u128::from(load.used_memory) * u128::from(BAR)).div_ceil(load.memory.max(1).into());
    let filled = usize::try_from(filled.min(BAR.into())).unwrap_or_default();
    let bar = format!("[{:.<width$}]", "#".repeat(filled), width = BAR as usize);
    let machines = match load.machines.len() {
        n if n > MOST_NAMED => count(n, "machine"),
        _ => list(&load.machines),
    };
    let (memory, cores) = usage(load);
    let bar = if load.zone { String::new() } else { bar };
    vec![load.host.clone(), bar, memory, cores, machines]
}

/// Memory and cores, used and in all.
pub fn usage(load: &HostLoad) -> (String, String) {
    if !load.online {
        return ("offline".to_owned(), String::new());
    }
    if load.zone {
        return (Size(load.used_memory).rounded(), count(load.used_cores as usize, "core"));
    }
    let memory = format!("{} of {}", Size(load.used_memory).rounded(), Size(load.memory).rounded());
    (memory, format!("{} of {} cores", load.used_cores, load.cores))
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

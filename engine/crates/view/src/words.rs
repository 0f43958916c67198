//! The parts of a plan in words.

use poolwright_model::outlook::{FieldChange, ObjectAction};
use poolwright_model::plan::{
    Change, Difference, ErasedDisk, GuardFinding, HostLoad, Subject, Summary, Verb,
};
use poolwright_model::text::{count, printable};
use poolwright_model::units::Size;

const VERBS: [Verb; 4] = [Verb::Create, Verb::Update, Verb::Replace, Verb::Delete];

/// Text for one line: no control character can move the cursor or forge another line.
pub fn inline(text: &str) -> String {
    printable(text).replace(['\n', '\t'], " ")
}

/// The items with commas between them, or a dash for none.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "-".to_owned() } else { items.join(", ") }
}

/// Its place in the cluster file, and its hint.
pub fn details(finding: &GuardFinding) -> impl Iterator<Item = String> {
    let path = finding.path.iter().map(|path| path.trim_start_matches('/').replace('/', "."));
    path.map(|path| format!("at: {path}"))
        .chain(finding.hint.iter().map(|it| format!("hint: {it}")))
}

/// Such as "2 to create, 1 to delete".
pub fn tally(summary: &Summary) -> String {
    let tally = VERBS.into_iter().filter_map(|verb| {
        let n = summary.changes.iter().filter(|change| change.action == verb).count();
        (n > 0).then(|| format!("{n} to {}", verb.name()))
    });
    if summary.changes.is_empty() { "no changes".to_owned() } else { list(tally) }
}

pub fn headline(summary: &Summary) -> String {
    match summary.changes.is_empty() {
        true if !summary.unhealthy.is_empty() => format!(
            "Nothing to change, but the cluster `{}` has {} out of service.",
            summary.cluster,
            count(summary.unhealthy.len(), "machine")
        ),
        true if summary.unreachable.is_some() => {
            format!("Nothing to change, but the cluster `{}` cannot be reached.", summary.cluster)
        }
        true => format!("No changes: the cluster `{}` is as described.", summary.cluster),
        false => format!("Plan for the cluster `{}`: {}.", summary.cluster, tally(summary)),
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

pub fn erased(disk: &ErasedDisk) -> Vec<String> {
    let what = match disk.slot {
        // On OpenStack its size is the instance type's, and not the one in the record.
        0 => "root disk".to_owned(),
        slot => format!("data disk {slot}, {}", Size(disk.size).rounded()),
    };
    vec![disk.machine.clone(), what]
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

//! A plan in words.

use poolwright_model::intent::Intent;
use poolwright_model::plan::{Difference, GuardFinding, HostLoad, Summary, Verb};
use poolwright_model::text::{count, printable};
use poolwright_view::intent;
use poolwright_view::words::{cells, describe, details, erased, headline, objects, usage};

use super::{Stream, inline, list, table};

const BAR: u64 = 12;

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

/// For a plan that was made earlier, or by somebody else.
pub fn asked(intent: &Intent, by: Option<&str>, stream: Stream) -> String {
    let by = by.map(|by| format!(" by {by}")).unwrap_or_default();
    let line = inline(&format!("Asked for{by}: engine {}", intent::command_line(intent)));
    let flags = intent::flags(&intent.options).into_iter().map(|flag| {
        let written = stream.style().yellow().bold().apply_to(inline(&flag.written));
        format!("  {written}: {}\n", flag.meaning)
    });
    format!("{}\n{}\n", stream.style().bold().apply_to(line), String::from_iter(flags))
}

pub fn diff(diff: &str, stream: Stream) -> String {
    let line = |line: &str| {
        let style = match line.chars().next() {
            Some('+') => stream.style().green(),
            Some('-') => stream.style().red(),
            _ => stream.style(),
        };
        format!("{}\n", style.apply_to(printable(line)))
    };
    diff.lines().map(line).collect()
}

fn severity(finding: &GuardFinding) -> &'static str {
    match (finding.deny, finding.needs_approval) {
        (true, _) => "denied",
        (_, true) => "needs approval",
        _ => "warning",
    }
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

fn difference(difference: &Difference) -> String {
    format!("      {}\n", inline(&describe(difference)))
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

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

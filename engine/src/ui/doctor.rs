//! What `doctor` checked, and each trouble with its evidence and its mend.

use poolwright_model::text::count;
use poolwright_runner::{Diagnosis, Tally, Topic, Trouble};

use super::{Stream, inline, table};

/// `flags` go on the commands that it suggests.
pub fn render(diagnosis: &Diagnosis, flags: &str) -> String {
    let Diagnosis { cluster, machine, checks, troubles, notes, .. } = diagnosis;
    let rows = checks.iter().map(|Tally { topic, passed, failed, skipped }| {
        let counts = [(failed, "failed"), (passed, "passed"), (skipped, "skipped")];
        let counts = counts.iter().filter(|(n, _)| **n > 0).map(|(n, word)| format!("{n} {word}"));
        vec![topic.to_string(), Vec::from_iter(counts).join(", ")]
    });
    let mut text = table(&["CHECK", "RESULT"], rows);
    text.extend(troubles.iter().map(trouble));
    text.extend(notes.iter().map(|note| format!("\nnote: {}\n", inline(note))));
    let patient = machine.as_ref().unwrap_or(cluster);
    let mut verdict = match troubles.len() {
        0 => format!("Nothing is wrong with `{patient}`."),
        n => format!("`{patient}` has {}.", count(n, "trouble")),
    };
    let has_log = troubles.iter().find(|trouble| trouble.topic == Topic::Services);
    if let Some(Trouble { subject, .. }) = has_log.filter(|_| machine.is_none()) {
        verdict.push_str(&format!(" For a machine's logs: engine doctor {subject}{flags}"));
    }
    format!("{text}\n{}\n", inline(&verdict))
}

fn trouble(Trouble { topic, subject, problem, evidence, log, mend, advice }: &Trouble) -> String {
    let style = Stream::Out.style().bold();
    let headline = style.clone().red().apply_to(inline(&format!("{subject}: {problem}")));
    let mut text = format!("\n{headline} [{topic}]\n");
    text.extend(evidence.iter().map(|line| format!("    {}\n", inline(line))));
    text.extend(log.iter().map(|line| format!("    | {}\n", inline(line))));
    for (label, line) in [("mend:", mend), ("help:", advice)] {
        let label = style.clone().cyan().apply_to(label);
        text.extend(line.iter().map(|line| format!("  {label} {}\n", inline(line))));
    }
    text
}

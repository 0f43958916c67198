//! What was asked for, as the command that asks for it.

use std::collections::BTreeSet;

use poolwright_model::intent::{Goal, Intent, Options};

/// A flag that sets a safeguard aside, or changes what a run does.
pub struct Flag {
    pub written: String,
    pub meaning: &'static str,
}

pub fn flags(options: &Options) -> Vec<Flag> {
    // No `..`, so that a new option cannot be left out of what an approver sees.
    let Options {
        skip_bootstrap,
        dead,
        lose_data,
        dead_hosts,
        reapply,
        ignore_budgets,
        skip_snapshot,
    } = options;
    let each = |flag: &str, names: &BTreeSet<String>, meaning| {
        Vec::from_iter(names.iter().map(|name| Flag { written: format!("{flag} {name}"), meaning }))
    };
    let one = |flag: &str, is_set: &bool, meaning| {
        Vec::from_iter(is_set.then(|| Flag { written: flag.to_owned(), meaning }))
    };
    let all = [
        each("--dead", dead, "it is powered off and removed, and its pods get no warning"),
        each("--dead-host", dead_hosts, "it is given up for good, with every machine on it"),
        each("--lose-data", lose_data, "it may go although it holds the only copy of some data"),
        one(
            "--ignore-budgets",
            ignore_budgets,
            "pods are deleted against their disruption budgets",
        ),
        one("--skip-snapshot", skip_snapshot, "no backup is taken first"),
        one("--skip-bootstrap", skip_bootstrap, "no machine is contacted, set up or drained"),
        each("--reapply", reapply, "its set-up runs again, which undoes edits on it"),
    ];
    all.into_iter().flatten().collect()
}

/// Without the program's name.
pub fn command_line(Intent { goal, options }: &Intent) -> String {
    let mut words = vec![goal.command()];
    match goal {
        Goal::Replace { machines, outdated } => {
            words.extend(
                machines.iter().map(String::as_str).chain(outdated.then_some("--outdated")),
            );
        }
        Goal::Reboot { names, all, update_packages } => {
            words.extend(names.iter().map(String::as_str).chain(all.then_some("--all")));
            words.extend(update_packages.then_some("--update-packages"));
        }
        Goal::Evacuate { host: what } | Goal::Restore { taken: what } => words.push(what),
        Goal::Converge
        | Goal::Renew
        | Goal::Backup
        | Goal::Adopt
        | Goal::Release
        | Goal::Destroy => {}
    }
    let flags = flags(options);
    words.extend(flags.iter().map(|flag| flag.written.as_str()));
    words.join(" ")
}

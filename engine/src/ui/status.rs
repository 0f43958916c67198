//! A cluster's machines as a table, and the steps that failed.

use poolwright_model::state::FailedStep;
use poolwright_runner::{EarliestExpiry, Status};

use super::{inline, list, table};

pub fn render(status: &Status) -> String {
    let versions = list(status.versions.iter().map(|(name, version)| format!("{name} {version}")));
    let api = match status.initialised {
        true => format!("API at {}", status.endpoint),
        false => "not initialised".to_owned(),
    };
    let rows = status.machines.iter().map(|machine| {
        let view = &machine.view;
        let note = machine.note.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
        let (name, role, host) = (view.machine.clone(), view.role.clone(), view.host.clone());
        vec![
            name,
            role,
            host,
            list(&view.id),
            list(&view.addresses),
            format!("{}{note}", machine.state),
        ]
    });
    let headline =
        inline(&format!("Cluster `{}`: {}, {versions}; {api}", status.cluster, status.flavour));
    let machines = table(&["MACHINE", "ROLE", "HOST", "ID", "ADDRESSES", "STATE"], rows);
    let failures: String = status.failures.iter().map(failure).collect();
    let unreachable = (status.unreachable.as_ref())
        .map(|why| format!("\nThe cluster cannot be reached: {}\n", inline(why)));
    let expiry = status.earliest_expiry.as_ref().map(expiry).unwrap_or_default();
    format!("{headline}\n\n{machines}{expiry}{}{failures}", unreachable.unwrap_or_default())
}

fn expiry(EarliestExpiry { at, subject, due, lapsed, unread }: &EarliestExpiry) -> String {
    let verb = if *lapsed { "expired" } else { "expires" };
    let mut line = format!("The first certificate {verb} at {at} ({subject}).");
    if *due {
        line.push_str(" Run `engine renew`.");
    }
    if !unread.is_empty() {
        line.push_str(&format!(" Not read: {}.", list(unread)));
    }
    format!("\n{}\n", inline(&line))
}

fn failure(FailedStep { subject, step, message, help }: &FailedStep) -> String {
    let line = inline(&format!("{subject} failed at `{step}`: {message}"));
    let help = help.as_ref().map(|help| format!("  help: {}\n", inline(help)));
    format!("\n{line}\n{}", help.unwrap_or_default())
}

//! The checks of `engine doctor` that every Linux machine has.

use crate::flavour::*;

use crate::linux::script;
use crate::linux::script::Script;

const SERVICE: Script = script!("check-service");
const MANAGED_FILES: Script = script!("check-managed-files");

/// A check that a systemd service is active. `name` must differ from the machine's other units'.
pub fn service(name: &str, service: &str, machine: &Machine) -> Unit {
    check(name, SERVICE.run(&format!("Check {service}"), argv![service, &machine.name]))
}

/// A check that the files which scripts wrote with `put` are as they left them.
pub(crate) fn managed_files(machine: &Machine) -> Unit {
    check("managed-files", MANAGED_FILES.run("Check the managed files", argv![&machine.name]))
}

/// A check of one step, with the time that the host allows it.
pub fn check(name: &str, step: Step) -> Unit {
    unit::once(name, Moment::Diagnose).step(step.deadline(10))
}

//! Keeps the name of a node's interface current. It can differ from boot to boot: cloud-init
//! renames `ens18` to `eth0`, unless the interface is up by then.

use crate::flavour::*;

use crate::linux::script;
use crate::linux::script::{FILES, Script};

const INTERFACE: Script = script!("interface", FILES);

/// Has `service` look the name up before each start, for the `files` that hold it. None if there
/// are none. It restarts nothing.
pub fn unit(
    machine: &Machine,
    service: &str,
    files: impl IntoIterator<Item = String>,
) -> Option<Unit> {
    let files: Vec<Text> = files.into_iter().map(Text::from).collect();
    (!files.is_empty()).then(|| {
        let arguments = [argv![service, machine_address(machine)], files].concat();
        let step = INTERFACE.run("Find the network interface at each start", arguments);
        unit::converge("interface", Moment::Prepare, Impact::Live).step(step)
    })
}

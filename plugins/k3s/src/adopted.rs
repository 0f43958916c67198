//! Nodes that were set up by k3s's installer, or by another tool.

use poolwright_sdk::flavour::*;
use poolwright_sdk::linux::script;
use poolwright_sdk::linux::script::{AWAIT, FILES, Script};

use crate::Node;
use crate::install::{BINARY, SERVICE, START_SECONDS, VERSION};

const RESTART: Script = script!("restart", AWAIT, FILES, SERVICE, VERSION);

impl Node<'_> {
    /// An upgrade changes the binary, and leaves the unit and the settings.
    pub(crate) fn as_adopted(&self, ordinary: Vec<Unit>) -> Answer<Vec<Unit>> {
        let restart = RESTART.run("Restart k3s", argv![self.service(), &self.cluster.version]);
        let steps = [self.set_sources(), self.fetch(BINARY)?, restart.deadline(START_SECONDS)];
        let own = vec![unit::once("upgrade", Moment::Upgrade).steps(steps)];
        let settings = text![self.config().yaml(), self.registries().unwrap_or_else(Text::empty)];
        Ok(adopted::units(ordinary, own, step::run("Note the settings", ["true"]).stdin(settings)))
    }
}

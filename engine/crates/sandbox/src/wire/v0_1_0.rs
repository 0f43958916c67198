//! WIT 0.1.0, which is frozen. Its `common` is that of 0.2.0, which converts it.

use poolwright_model::plugin::World;
use poolwright_model::{Result, wit as own};
use wasmtime::component::Linker;

use self::generated::poolwright::plugin as wire;
use super::convert::Convert;
use super::{Outcome, Version};
use crate::Component;
use crate::call::State;

/// Only the types are used.
mod generated {
    wasmtime::component::bindgen!({
        path: "wit-0.1.0",
        interfaces: "
            import poolwright:plugin/log@0.1.0;
            import poolwright:plugin/layout@0.1.0;
            import poolwright:plugin/guard@0.1.0;
            import poolwright:plugin/flavour@0.1.0;
        ",
        with: { "poolwright:plugin/common": crate::wire::common },
    });
}

same_shape!(placing);
same_shape!(guarding);
same_shape!(returned steps);
same_shape!(returned bootstrap);
convert!(returned guarding: enum Severity { Warn, Deny });

impl Convert<own::guarding::Finding> for wire::guarding::Finding {
    fn convert(&self) -> own::guarding::Finding {
        let (subject, message) = (self.subject.clone(), self.message.clone());
        let severity = self.severity.convert();
        own::guarding::Finding { severity, subject, message, path: None, hint: None }
    }
}

pub struct Wit;

impl Version for Wit {
    calls!("0.1.0");

    fn has(&self, world: World) -> bool {
        world != World::Extension
    }
}

//! `engine serve`, `engine tenant` and `--server`, against the simulator.
//! Most tests run twice: on SQLite, and on the PostgreSQL that `POOLWRIGHT_POSTGRES` names.
#![allow(clippy::unwrap_used)]

/// Makes each function a test on both databases.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $name() { super::$name(crate::platform::Platform::new(None)) })*
        }

        mod postgres {
            $(
                #[test]
                #[ignore = "needs PostgreSQL"]
                fn $name() { super::$name(crate::platform::Platform::on_postgres()) }
            )*
        }
    };
}

mod access;
mod approvals;
mod connections;
mod console;
mod files;
#[allow(dead_code, reason = "the plugin tests use the rest")]
#[path = "../plugins/forge.rs"]
mod forge;
mod grants;
mod intents;
mod judges;
mod load;
mod machines;
mod maintenance;
mod operator;
mod platform;
mod policies;
mod released;
mod runs;
#[path = "../support/mod.rs"]
mod support;
mod takeover;
mod watching;

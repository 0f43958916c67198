//! Commands made of fixed shell files. Values reach them as arguments or on standard input only.

use crate::flavour::*;

/// `await`.
pub const AWAIT: &str = include_str!("../sh/await.sh");
/// `put`, `unmanage`, `drop`, `owe` and `settle`.
pub const FILES: &str = include_str!("../sh/files.sh");
/// `proxied` and `download`.
pub const FETCH: &str = include_str!("../sh/fetch.sh");
/// `patiently`, `apt_cause`, `apt_install`, `need` and `fetch_lists`. Needs [`FETCH`].
pub const APT: &str = include_str!("../sh/apt.sh");
/// `parse_members`.
pub const MEMBERS: &str = include_str!("../sh/members.sh");

/// `field`, `truth` and `vip_of`, for what an `inspect` unit prints.
pub const YAML: &str = include_str!("../sh/yaml.sh");

const PRELUDE: &str = include_str!("../sh/prelude.sh");
const HEADER: &str = "# shellcheck shell=bash\n";

/// Seconds for a step that may install packages.
pub const INSTALL_SECONDS: u32 = 900;

/// A bash script: the files that define its functions, then its body.
#[derive(Debug, Clone, Copy)]
pub struct Script {
    pub name: &'static str,
    pub parts: &'static [&'static str],
}

/// The script `src/sh/NAME.sh` of the calling crate, after the files that it needs.
#[macro_export]
macro_rules! script {
    ($name:literal $(, $part:expr)* $(,)?) => {
        $crate::linux::script::Script {
            name: $name,
            parts: &[
                $($part,)*
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/sh/", $name, ".sh")),
            ],
        }
    };
}

impl Script {
    pub fn source(&self) -> String {
        let parts = std::iter::once(&PRELUDE).chain(self.parts);
        parts.map(|part| part.strip_prefix(HEADER).unwrap_or(part)).collect()
    }

    pub fn run(&self, title: &str, arguments: Vec<Text>) -> Step {
        step::run(title, argv!["bash", "-c", self.source(), self.name].into_iter().chain(arguments))
    }
}

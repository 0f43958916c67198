//! The local files and secrets that a document names, as a client sends them to a server.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Labels;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Attached {
    /// The contents of text files, by their paths as the document spells them.
    pub texts: Labels,
    /// The SHA-256 of each uploaded plugin and artefact, by its path.
    pub uploads: Labels,
    /// The values under `secrets` that come from a file or a variable, in Base64, by name.
    pub secrets: Labels,
}

impl Attached {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Debug for Attached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attached").finish_non_exhaustive()
    }
}

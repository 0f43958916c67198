//! Where clusters are built, and with what credentials. It belongs to the operator.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::PluginRef;
use crate::grants::Grants;
use crate::provider::{Artefacts, Provider};
use crate::units::Size;
use crate::{Labels, Result};

#[derive(Debug, Clone)]
pub struct Site {
    pub provider: Arc<dyn ProviderSite>,
    pub bastion: Option<Bastion>,
    pub policy: Policy,
}

/// What the operator lays down for every plan. It holds in a simulation too.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// The HTTP proxy through which the engine fetches artefacts.
    pub proxy: Option<String>,
    /// Labels that the operator gives hosts.
    pub host_labels: BTreeMap<String, Labels>,
    /// Hosts that take no new machines.
    pub closed_hosts: BTreeSet<String>,
    /// They run on every plan, whatever the document says.
    pub guards: Vec<PluginRef>,
    /// Every cluster's.
    pub layout: Option<PluginRef>,
    /// They come after the document's, and so have the last word.
    pub extensions: Vec<PluginRef>,
    pub signatures: Option<Signatures>,
    pub grants: Grants,
    pub limits: PluginLimits,
}

impl Policy {
    pub fn plugins_mut(&mut self) -> impl Iterator<Item = &mut PluginRef> {
        self.guards.iter_mut().chain(&mut self.layout).chain(&mut self.extensions)
    }
}

/// Who must have signed a plugin from a registry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signatures {
    /// Uncompressed points on the curve P-256. One of them is enough.
    pub keys: Vec<Vec<u8>>,
    /// Whether a document may name files and uploads, which have no signature.
    pub allow_local: bool,
}

/// A provider's part of a site: where its API is, and the credentials.
pub trait ProviderSite: Any + Debug + Send + Sync {
    /// Sends nothing yet.
    fn connect(&self, grants: &Grants, artefacts: Arc<dyn Artefacts>) -> Result<Arc<dyn Provider>>;
}

/// An SSH server through which every connection to a machine goes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bastion {
    pub host: String,
    pub port: u16,
    pub user: String,
    /// None: the SSH agent.
    pub key_file: Option<PathBuf>,
    /// In OpenSSH's one-line format. None: the user's `known_hosts`, which is only read.
    pub host_key: Option<String>,
}

/// What one call of a plugin may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct PluginLimits {
    /// Roughly, WebAssembly instructions.
    pub fuel: u64,
    /// A backstop for fuel, in seconds.
    pub call_seconds: u64,
    /// All memories and tables together.
    pub memory: Size,
    /// What a call may return.
    pub output: Size,
    /// What a call may log.
    pub log: Size,
    /// The size of a plugin's file.
    pub file: Size,
    pub compile_seconds: u64,
    pub compile_memory: Size,
}

impl Default for PluginLimits {
    fn default() -> Self {
        Self {
            fuel: 5_000_000_000,
            call_seconds: 30,
            memory: Size::mib(512),
            output: Size::mib(64),
            log: Size::mib(1),
            file: Size::mib(64),
            compile_seconds: 300,
            compile_memory: Size::gib(4),
        }
    }
}

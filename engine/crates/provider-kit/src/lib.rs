//! What a provider implements to be registered: its keys in the files, and its `init` questions.

mod check;
pub mod init;

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;
use poolwright_model::grants::Grants;
use poolwright_model::hardware::{Hardware, Network};
use poolwright_model::provider_keys::ProviderKeys;
use poolwright_model::site::ProviderSite;
use poolwright_model::units::AddressRange;
use schemars::{Schema, SchemaGenerator};
use serde_json::Value;

pub use check::{Check, Environment, is_variable, web_url};

/// A kind of site, such as Proxmox VE. What is `written` has passed its schema, or is null.
pub trait ProviderKind: Sync {
    /// Its key in a site file, a pool and a network.
    fn key(&self) -> &'static str;

    /// The schema of an object that has the keys which it adds to `part`.
    fn schema(&self, part: Part, generator: &mut SchemaGenerator) -> Option<Schema>;

    /// No problem may quote a credential.
    fn site(
        &self,
        written: Value,
        environment: Environment,
        check: &mut dyn Check,
    ) -> Option<Arc<dyn ProviderSite>>;

    fn variables(&self) -> Variables;

    /// What a site file would say, if its variables are set.
    fn site_from_variables(&self, environment: Environment) -> Option<Value>;

    /// A pool's options with every default filled in. The record keeps them.
    fn pool_options(
        &self,
        _written: Value,
        _pool: PoolExtent<'_>,
        _grants: &Grants,
        _check: &mut dyn Check,
    ) -> Option<Value> {
        None
    }

    /// The same for the network at `path`.
    fn network_options(
        &self,
        _written: Value,
        (_path, _cidr): (&str, IpNet),
        _grants: &Grants,
        _check: &mut dyn Check,
    ) -> Option<Value> {
        None
    }

    /// The option of a network that names one of the site's, in place of `bridge`.
    fn network_name_key(&self) -> Option<&'static str> {
        None
    }

    /// The addresses that the site hands out by itself.
    fn dhcp_range(&self, _network: &Network) -> Option<AddressRange> {
        None
    }

    fn pinned_ids(&self, _hardware: &Hardware) -> Option<PinnedIds> {
        None
    }

    /// Puts into `both` what a tenant's `own` grants and the `site`'s both allow.
    fn narrow_grants(&self, _own: &Grants, _site: &Grants, _both: &mut ProviderKeys) {}

    /// Keeps a tenant that has not been granted its `own` share of something out of the `others`'.
    fn withhold(&self, _own: &mut Grants, _others: &[Grants]) {}

    /// The key and position of a grant that only one of two tenants may have.
    fn shared_grant(&self, _ours: &Grants, _theirs: &Grants) -> Option<(&'static str, usize)> {
        None
    }

    /// Adds its flags to `engine init`, as a group whose ID is its key.
    fn add_init_flags(&self, command: clap::Command) -> clap::Command;

    fn init_questions(
        &self,
        flags: &clap::ArgMatches,
    ) -> Result<Box<dyn init::Questions>, clap::Error>;
}

/// A place in the files to which a provider can add keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Site,
    Grants,
    Pool,
    Network,
}

/// The environment variables that stand in for a site file.
pub struct Variables {
    /// All of them, such as `OS_*`.
    pub pattern: &'static str,
    /// The one that says where the site is.
    pub main: &'static str,
}

#[derive(Clone, Copy)]
pub struct PoolExtent<'a> {
    /// Where the pool stands in the document.
    pub path: &'a str,
    /// The most machines that exist at once.
    pub machines: u32,
    /// The highest ordinal that one of them can have.
    pub last_ordinal: u32,
    /// The names under the document's `secrets`.
    pub secrets: &'a BTreeSet<String>,
}

/// Machine N of a pool gets the ID `first` plus N - 1.
pub struct PinnedIds {
    pub first: u32,
    /// What such an ID is called.
    pub noun: &'static str,
    /// The path from the pool to the option.
    pub key: &'static str,
}

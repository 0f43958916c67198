//! Hands each provider its own keys of a pool or a network.

use std::path::PathBuf;

use ipnet::IpNet;
use poolwright_model::Problem;
use poolwright_model::hardware::Network;
use poolwright_model::provider_keys::ProviderKeys;
use poolwright_model::units::AddressRange;
use poolwright_provider_kit::{Check, PoolExtent};
use poolwright_providers::PROVIDERS;

use super::Shared;
use super::pools::Extent;
use crate::checker::Checker;
use crate::provider_keys::{NetworkKeys, PoolKeys};

pub fn dhcp_ranges(network: &Network) -> impl Iterator<Item = AddressRange> {
    PROVIDERS.iter().filter_map(|kind| kind.dhcp_range(network))
}

impl Checker<'_> {
    pub(super) fn pool_options(
        &mut self,
        pool: &Extent,
        written: &PoolKeys,
        shared: &Shared,
    ) -> ProviderKeys {
        let Extent { path, machines, last_ordinal, .. } = *pool;
        let pool = PoolExtent { path, machines, last_ordinal, secrets: &shared.secrets };
        let grants = self.context.grants;
        let mut keys = ProviderKeys::default();
        for kind in PROVIDERS {
            if let Some(options) = kind.pool_options(written.of(*kind), pool, grants, self) {
                keys.set(kind.key(), options);
            }
        }
        keys
    }

    pub(super) fn network_options(
        &mut self,
        path: &str,
        cidr: IpNet,
        written: &NetworkKeys,
    ) -> ProviderKeys {
        let (mut keys, grants) = (ProviderKeys::default(), self.context.grants);
        for kind in PROVIDERS {
            if let Some(options) =
                kind.network_options(written.of(*kind), (path, cidr), grants, self)
            {
                keys.set(kind.key(), options);
            }
        }
        keys
    }

    /// For a network with no `bridge`, where the site grants only some networks.
    pub(super) fn require_named_network(&mut self, at: &str, written: &NetworkKeys) {
        let keys = || PROVIDERS.iter().filter_map(|kind| Some((*kind, kind.network_name_key()?)));
        if keys().all(|(kind, key)| written.of(kind)[key].is_null()) {
            let others = keys().map(|(kind, key)| format!(", or `{}.{key}`", kind.key()));
            let help = format!("set `bridge`{}", String::from_iter(others));
            self.advise(at, "the site grants only some networks, so name one", help);
        }
    }
}

impl Check for Checker<'_> {
    fn report(&mut self, problem: Problem) {
        Checker::report(self, problem);
    }

    fn identifier(&mut self, at: &str, name: &str) {
        Checker::identifier(self, at, name);
    }

    fn grant(&mut self, at: &str, what: &str, granted: &Option<Vec<String>>, name: &str) {
        Checker::grant(self, at, what, granted, name);
    }

    fn local(&mut self, at: &str, path: &str) -> Option<PathBuf> {
        Checker::local(self, at, path)
    }

    fn read(&mut self, at: &str, path: &str) -> Option<String> {
        Checker::read(self, at, path)
    }
}

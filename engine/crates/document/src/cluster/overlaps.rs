//! No address, MAC or pinned ID belongs to two machines.

use std::collections::BTreeMap;
use std::fmt::Display;

use poolwright_model::cluster::Pool;
use poolwright_provider_kit::PinnedIds;
use poolwright_providers::PROVIDERS;

use super::pools::last_ordinal;
use crate::checker::Checker;

/// Consecutive values that one pool takes.
struct Claim<'a, T> {
    first: T,
    last: T,
    pool: &'a Pool,
    /// The pool's further NIC that takes them, from 1.
    nic: usize,
    key: &'static str,
}

impl Checker<'_> {
    pub(super) fn overlaps(&mut self, pools: &BTreeMap<String, Pool>) {
        let (mut addresses, mut macs) = (Vec::new(), Vec::new());
        let mut ids = BTreeMap::<_, Vec<_>>::new();
        for pool in pools.values() {
            let machines = if pool.size == 0 { 0 } else { pool.size + pool.max_surge };
            let span = last_ordinal(machines, &pool.retired).checked_sub(1);
            for (nic, spec) in pool.hardware.nics.iter().enumerate() {
                for range in spec.addresses.iter().chain(&spec.ipv6_addresses) {
                    let (first, last) = (range.first(), range.last());
                    addresses.push(Claim { first, last, pool, nic, key: "addresses" });
                }
                macs.extend(spec.macs.iter().map(|&mac| Claim {
                    first: mac,
                    last: mac,
                    pool,
                    nic,
                    key: "macs",
                }));
                macs.extend(spec.first_mac.zip(span).and_then(|(first, span)| {
                    Some(Claim { first, last: first.plus(span)?, pool, nic, key: "first-mac" })
                }));
            }
            let pinned = PROVIDERS.iter().filter_map(|kind| kind.pinned_ids(&pool.hardware));
            for PinnedIds { first, noun, key } in pinned {
                let claim =
                    |span| Claim { first, last: first.saturating_add(span), pool, nic: 0, key };
                ids.entry(noun).or_default().extend(span.map(claim));
            }
        }
        self.disjoint("address", addresses);
        self.disjoint("MAC", macs);
        ids.into_iter().for_each(|(noun, claims)| self.disjoint(noun, claims));
    }

    fn disjoint<T: Ord + Copy + Display>(&mut self, what: &str, mut claims: Vec<Claim<T>>) {
        claims.sort_by_key(|claim| claim.first);
        let mut furthest: Option<&Claim<T>> = None;
        for claim in &claims {
            if let Some(other) = furthest.filter(|other| claim.first <= other.last) {
                let (value, this, other) = (claim.first, &claim.pool.name, &other.pool.name);
                let message = if this == other {
                    format!("the pool `{this}` has the {what} {value} twice")
                } else {
                    format!("the pools `{other}` and `{this}` overlap at the {what} {value}")
                };
                let nic = claim.nic.checked_sub(1).map(|index| format!("/nics/{index}"));
                self.refuse(
                    format!("{}{}/{}", claim.pool.path, nic.unwrap_or_default(), claim.key),
                    message,
                );
            }
            if furthest.is_none_or(|other| other.last < claim.last) {
                furthest = Some(claim);
            }
        }
    }
}

//! Which VMIDs a machine may have.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use poolwright_model::grants::Grants;

use crate::ProxmoxOptions;
use crate::options::{IdRange, ProxmoxGrants};

pub const VALID: RangeInclusive<u32> = 100..=999_999_999;
/// The key among a tenant's grants of the ranges that are other tenants'. No file has it.
pub const WITHHELD: &str = "withheld-vmids";

/// The IDs that the pool and the grants both allow, in order. Without a range of either's, they
/// start at `lowest_free`.
pub fn ranges(
    options: &ProxmoxOptions,
    grants: &Grants,
    lowest_free: u32,
) -> Vec<RangeInclusive<u32>> {
    let (first, last) = match options.vmids {
        Some(range) => (range.first, range.last),
        None if grants.vmids().is_none() => (lowest_free, *VALID.end()),
        None => (*VALID.start(), *VALID.end()),
    };
    let (first, last) = (first.max(*VALID.start()), last.min(*VALID.end()));
    let mut ranges: Vec<_> = match grants.vmids() {
        None => vec![first..=last],
        Some(granted) => granted.iter().map(|g| first.max(g.first)..=last.min(g.last)).collect(),
    };
    for theirs in grants.providers.get::<Vec<IdRange>>(WITHHELD).into_iter().flatten() {
        let beside = |range: RangeInclusive<u32>| {
            let (first, last) = range.into_inner();
            [
                first..=last.min(theirs.first.saturating_sub(1)),
                first.max(theirs.last.saturating_add(1))..=last,
            ]
        };
        ranges = ranges.into_iter().flat_map(beside).filter(|range| !range.is_empty()).collect();
    }
    ranges.sort_by_key(|range| *range.start());
    ranges
}

pub fn is_allowed(options: &ProxmoxOptions, grants: &Grants, vmid: u32) -> bool {
    ranges(options, grants, 0).iter().any(|range| range.contains(&vmid))
}

pub fn pinned(options: &ProxmoxOptions, ordinal: u32) -> Option<u32> {
    options.first_vmid.map(|first| first.saturating_add(ordinal.saturating_sub(1)))
}

/// The IDs that this engine's machines are meant to get, so that one which loses its own to a
/// stranger does not take another's.
#[derive(Default)]
pub struct ClaimedIds(Mutex<HashSet<u32>>);

impl ClaimedIds {
    /// False if it was claimed already.
    pub fn claim(&self, vmid: u32) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(vmid)
    }

    /// A new survey leads to a new plan.
    pub fn start_again(&self, reserved: &HashSet<u32>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone_from(reserved);
    }
}

//! The ranges from which a pool's machines get their addresses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use poolwright_model::cluster::Pool;
use poolwright_model::units::AddressRange;
use poolwright_model::wit::placing;

/// Whether `address` is one that `pool` would hand out.
pub fn hands_out(pool: &Pool, address: Option<IpAddr>) -> bool {
    let ranges = of(pool);
    address.map_or(ranges.is_empty(), |address| ranges.iter().any(|r| r.contains(address)))
}

pub fn of(pool: &Pool) -> &[AddressRange] {
    pool.hardware.nics.first().map_or(&[], |nic| &nic.addresses)
}

pub fn without(ranges: &[AddressRange], held: &BTreeSet<IpAddr>) -> Vec<AddressRange> {
    let mut left = Vec::new();
    for range in ranges {
        left.push(*range);
        for &address in held.range(range.first()..=range.last()) {
            let rest = left.pop().map(|last| last.without(address));
            left.extend(rest.into_iter().flatten());
        }
    }
    left
}

pub fn as_text(range: &AddressRange) -> placing::AddressRange {
    placing::AddressRange { first: range.first().to_string(), last: range.last().to_string() }
}

//! Room for the loss of one host.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use poolwright_sdk::layout::*;

/// Tries each host's machines on the others, the largest first, each where the most memory is left.
pub fn check(
    request: &LayoutRequest,
    placed: &[Placement],
    free: &BTreeMap<&str, Free>,
) -> Answer<()> {
    let positions = BTreeMap::from_iter(free.keys().copied().zip(0..));
    let left = Vec::from_iter(free.values().map(|free| free.memory));
    // By pool: each host that it may use, and the memory that a machine takes there.
    let options = BTreeMap::from_iter(request.pools.iter().map(|pool| {
        let hosts = pool.candidates.iter().filter_map(|candidate| {
            Some((*positions.get(candidate.host.as_str())?, candidate.memory))
        });
        (pool.name.as_str(), Vec::<(usize, u64)>::from_iter(hosts))
    }));
    let mut by_host: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for machine in placed {
        by_host.entry(&machine.host).or_default().push(&machine.pool);
    }
    for (lost, mut pools) in by_host {
        let (mut left, position) = (left.clone(), positions.get(lost));
        pools.sort_by_key(|pool| Reverse(options[pool].first().map(|(_, memory)| *memory)));
        for pool in pools {
            let fitting = (options[pool].iter())
                .filter(|(host, memory)| Some(host) != position && left[*host] >= *memory);
            let Some(&(host, memory)) = fitting.max_by_key(|(host, _)| left[*host]) else {
                let message =
                    format!("if {lost} were lost, its machines of `{pool}` would fit nowhere");
                let help =
                    "ask for fewer or smaller machines, allow more hosts, or turn `spare-host` off";
                return Err(vec![Problem::new(format!("/pools/{pool}/size"), message).help(help)]);
            };
            left[host] -= memory;
        }
    }
    Ok(())
}

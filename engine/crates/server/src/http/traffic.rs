//! The limits on requests, with a token and without.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Answer, Error};

const MOST_A_SECOND: u32 = 100;
/// Each may hold an upload in memory.
const MOST_AT_ONCE: usize = 8;
const MOST_A_SECOND_FROM_A_STRANGER: u32 = 50;
const MOST_A_SECOND_FROM_ALL_STRANGERS: u32 = 500;
/// How long a token that is not used counts as known.
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct Traffic(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    /// When the second that is being counted began.
    began: Option<Instant>,
    strangers: HashMap<IpAddr, u32>,
    all_strangers: u32,
    /// By the token's hash, so that a revoked one cannot use up its tenant's allowance.
    tokens: HashMap<String, Allowance>,
    responses: BTreeMap<u16, u64>,
}

struct Allowance {
    last: Instant,
    used: u32,
    places: Arc<Semaphore>,
}

fn too_many(message: String) -> Error {
    Error::new(StatusCode::TOO_MANY_REQUESTS, message)
}

impl Traffic {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if counts.began.is_none_or(|began| began.elapsed() >= Duration::from_secs(1)) {
            (counts.began, counts.all_strangers) = (Some(Instant::now()), 0);
            counts.strangers.clear();
            counts.tokens.retain(|_, allowance| {
                allowance.used = 0;
                allowance.last.elapsed() < REMEMBERED
            });
        }
        counts
    }

    /// Whether this server has met the token, so that strangers cannot crowd it out.
    pub fn knows(&self, hash: &str) -> bool {
        self.counts().tokens.contains_key(hash)
    }

    pub fn admit_token(&self, hash: &str) -> Answer<OwnedSemaphorePermit> {
        let (mut counts, last) = (self.counts(), Instant::now());
        let new = || Allowance { last, used: 0, places: Arc::new(Semaphore::new(MOST_AT_ONCE)) };
        let allowance = counts.tokens.entry(hash.to_owned()).or_insert_with(new);
        (allowance.last, allowance.used) = (last, allowance.used + 1);
        let place = allowance.places.clone().try_acquire_owned().ok();
        place.filter(|_| allowance.used <= MOST_A_SECOND).ok_or_else(|| {
            too_many(format!(
                "a token may make {MOST_A_SECOND} requests a second, {MOST_AT_ONCE} at once"
            ))
        })
    }

    pub fn admit_stranger(&self, peer: IpAddr) -> Answer<()> {
        let mut counts = self.counts();
        if counts.all_strangers < MOST_A_SECOND_FROM_ALL_STRANGERS {
            let used = counts.strangers.entry(network_of(peer)).or_default();
            if *used < MOST_A_SECOND_FROM_A_STRANGER {
                *used += 1;
                counts.all_strangers += 1;
                return Ok(());
            }
        }
        Err(too_many(
            "there are too many requests without a valid token; try again in a second".into(),
        ))
    }

    /// Takes back the count of a request whose token turned out to be good.
    pub fn pardon(&self, peer: IpAddr) {
        let counts = &mut *self.counts();
        for used in counts
            .strangers
            .get_mut(&network_of(peer))
            .into_iter()
            .chain([&mut counts.all_strangers])
        {
            *used = used.saturating_sub(1);
        }
    }

    pub fn count(&self, status: StatusCode) {
        *self.counts().responses.entry(status.as_u16()).or_default() += 1;
    }

    /// How many responses have had each status.
    pub fn responses(&self) -> BTreeMap<u16, u64> {
        self.counts().responses.clone()
    }
}

/// One IPv6 host has a whole /64 to choose from.
fn network_of(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

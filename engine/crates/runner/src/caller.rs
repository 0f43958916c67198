//! Who asks for a run, and when.

use std::collections::BTreeMap;

use jiff::Timestamp;
use poolwright_model::Secret;
use poolwright_model::plan::PluginStamp;
use poolwright_model::wit::facts::{Quota, Time};
use poolwright_planner::{Circumstances, Guards};
use serde_json::Value;

/// Of the words in settings, as many as are looked up as time zones.
const MOST_WORDS: usize = 1000;

#[derive(Debug, Clone, Default)]
pub struct Caller {
    /// A person's or a token's name on a server, or else the login name.
    pub name: String,
    /// What guards are told in place of the time, in a simulation.
    pub clock: Option<Timestamp>,
    /// What the tenant's other clusters leave to each one, and with None to a new one.
    pub quota_left: BTreeMap<Option<String>, Quota>,
    /// Those that a server keeps for the tenant, by name.
    pub secrets: BTreeMap<String, StoredSecret>,
}

#[derive(Debug, Clone)]
pub struct StoredSecret {
    pub value: Secret,
    /// Who set this value, and when.
    pub version: String,
    /// Those that may name it. None: all.
    pub clusters: Option<Vec<String>>,
}

impl Caller {
    pub(crate) fn circumstances(
        &self,
        guards: &Guards,
        program: Option<PluginStamp>,
    ) -> Circumstances {
        let settings = guards.iter().map(|(_, settings)| settings);
        let time = time_for(self.clock.unwrap_or_else(Timestamp::now), settings);
        Circumstances { time, requester: self.name.clone(), program }
    }
}

/// A plugin has no table of time zones, so it is told the offsets of those that `settings` name.
pub fn time_for<'a>(now: Timestamp, settings: impl IntoIterator<Item = &'a Value>) -> Time {
    let mut offsets = BTreeMap::new();
    for settings in settings {
        let text = settings.to_string();
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"/_+-".contains(c));
        let names = words.filter(|word| word.starts_with(|c: char| c.is_ascii_uppercase()));
        offsets.extend(names.take(MOST_WORDS).filter_map(|name| {
            Some((name.to_owned(), jiff::tz::db().get(name).ok()?.to_offset(now).seconds()))
        }));
    }
    Time { utc: format!("{now:.0}"), unix: now.as_second(), offsets }
}

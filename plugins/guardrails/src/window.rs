//! Change windows: the hours of the week in which machines may be interrupted.

use poolwright_sdk::facts::Time;
use poolwright_sdk::guard::*;
use serde::Deserialize;

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY: i64 = 24 * 60;
const WEEK: i64 = 7 * DAY;
const MOST_NAMED: usize = 5;

/// `DAYS HH:MM-HH:MM ZONE`. One that ends before it starts runs on into the next day.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Window {
    text: String,
    /// In minutes from the start of Monday.
    starts: Vec<i64>,
    minutes: i64,
    zone: String,
}

impl TryFrom<String> for Window {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed = || {
            let spaced = text.replace(", ", ",");
            let words = Vec::from_iter(spaced.split_whitespace());
            let [days, hours, zone] = words[..] else { return None };
            let (start, end) = hours.split_once('-')?;
            let (start, end) = (minute(start).filter(|start| *start < DAY)?, minute(end)?);
            let mut starts = Vec::new();
            for range in days.split(',') {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let (first, last) = (day(first)?, day(last)?);
                let days = first..=first + (last - first).rem_euclid(7);
                starts.extend(days.map(|day| day * DAY + start));
            }
            let minutes = if end > start { end - start } else { end + DAY - start };
            (start != end).then(|| Self { text: text.clone(), starts, minutes, zone: zone.into() })
        };
        parsed().ok_or_else(|| {
            format!("the window `{text}` is not like `Mon,Wed-Fri 22:00-04:00 Europe/Berlin`")
        })
    }
}

fn day(name: &str) -> Option<i64> {
    let name = name.to_ascii_lowercase();
    (0..).zip(DAYS).find(|(_, day)| name.len() >= 3 && day.starts_with(&name)).map(|(n, _)| n)
}

fn minute(time: &str) -> Option<i64> {
    let (hours, minutes) = time.split_once(':')?;
    let (hours, minutes) = (i64::from(hours.parse::<u8>().ok()?), minutes.parse::<u8>().ok()?);
    Some(hours * 60 + i64::from(minutes)).filter(|total| minutes < 60 && *total <= DAY)
}

impl Window {
    fn is_open(&self, time: &Time) -> Answer<bool> {
        let offset = time.offsets.get(&self.zone).ok_or_else(|| {
            let problem = Problem::new("/guards", format!("there is no time zone `{}`", self.zone));
            vec![problem.help("write it as in `Europe/Berlin` or `UTC`")]
        })?;
        // 1970 began on a Thursday.
        let now = (time.unix + i64::from(*offset)).div_euclid(60) + 3 * DAY;
        Ok(self.starts.iter().any(|start| (now - start).rem_euclid(WEEK) < self.minutes))
    }
}

pub fn check(windows: &[Window], review: &Review) -> Answer<Option<DetailedFinding>> {
    let time = review.facts().time;
    let time = time.ok_or_else(|| vec![Problem::new("/guards", "it was not told the time")])?;
    let mut is_open = false;
    for window in windows {
        is_open |= window.is_open(&time)?;
    }
    let interrupted = review.machines.iter().filter(|machine| machine.facts().interrupted);
    let names = Vec::from_iter(interrupted.map(|machine| machine.name.as_str()));
    if is_open || names.is_empty() {
        return Ok(None);
    }
    let mut shown = names[..names.len().min(MOST_NAMED)].join(", ");
    if names.len() > MOST_NAMED {
        shown += &format!(" and {} more", names.len() - MOST_NAMED);
    }
    let message = format!("this run interrupts {shown}, and no change window is open");
    let finding = needs_approval(&review.cluster, message);
    Ok(Some(match Vec::from_iter(windows.iter().map(|window| window.text.as_str())).join("; ") {
        windows if windows.is_empty() => finding.into(),
        windows => finding.hint(format!("run it within {windows}")),
    }))
}

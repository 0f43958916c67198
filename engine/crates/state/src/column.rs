//! Values to and from the columns that hold them.

use jiff::Timestamp;
use poolwright_model::failure::Doing;
use poolwright_model::{Failure, FailureKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::{READING, WRITING};

pub(crate) fn time(milliseconds: i64) -> Result<Timestamp> {
    Timestamp::from_second(milliseconds / 1000).doing(READING)
}

pub(crate) fn encode(record: &impl Serialize) -> Result<String> {
    serde_json::to_string(record).doing(WRITING)
}

pub(crate) fn decode<T: DeserializeOwned>(what: &str, record: &str) -> Result<T> {
    serde_json::from_str(record).map_err(|error| {
        Failure::caused(format!("the state's record of {what} is damaged"), &error)
            .kind(FailureKind::State)
            .help("restore it with `engine state import`")
    })
}

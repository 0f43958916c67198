//! The version of Proxmox VE that a site runs.

use poolwright_model::Failure;
use serde::Deserialize;

use crate::api::{Api, Outcome, Params};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    pub async fn read(api: &Api) -> Outcome<Self> {
        #[derive(Deserialize)]
        struct Answer {
            version: String,
        }
        let Answer { version } = api.get("/version", Params::none()).await?;
        let mut numbers = version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        let found = Self(numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        if found < Self(8, 1) {
            let message = format!("Proxmox VE {found} is too old; the engine needs 8.1 or later");
            return Err(Failure::site(message).into());
        }
        Ok(found)
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

//! What a flavour says that it can do, under `endpoints` and `operations` in its blueprint's `extra`.

use serde::{Deserialize, Serialize};

/// A kind of endpoint that takes work from the flavour. The others take none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Served {
    Vip,
    Balancer,
}

/// Maintenance that takes units from the flavour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    Upgrade,
    Backup,
    Restore,
    Renew,
    UpdatePackages,
}

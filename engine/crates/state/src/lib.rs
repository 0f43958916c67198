//! Cluster state in SQLite or PostgreSQL: records, encrypted secrets, locks and the history of runs.

mod backup;
mod column;
mod contents;
pub mod database;
mod erase;
mod export;
mod holder;
mod journal;
mod lease;
mod record;
mod sealer;
mod store;
mod vault;

pub use backup::{Backup, BackupFile, BackupWriter, Written};
pub use contents::{Completed, Contents};
pub use database::Location;
pub use lease::Lease;
pub use poolwright_secrets::KeySource;
pub use sealer::Sealer;
pub use store::{LEASE, Others, RunRecord, Store};

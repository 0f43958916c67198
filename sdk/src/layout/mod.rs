//! What a layout needs: `use poolwright_sdk::layout::*`.
//!
//! [`Placer`] keeps the books, so a layout only ranks hosts.
//!
//! ```
//! use poolwright_sdk::{call, layout::*, testing};
//!
//! /// Takes turns.
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct RoundRobin {}
//!
//! impl Layout for RoundRobin {
//!     const NAME: &str = "round-robin";
//!
//!     fn place(&self, request: &LayoutRequest) -> Answer<Vec<Placement>> {
//!         Placer::new(request).place(|choice| choice.on_host.cluster, |_| "its turn".into())
//!     }
//! }
//!
//! poolwright_sdk::export_layout!(RoundRobin);
//!
//! let request = testing::layout_request(testing::inventory(2), 1, 2);
//! let placements = call::place::<RoundRobin>(&request).unwrap();
//! assert!(placements.iter().map(|p| &p.host).eq(["pve1", "pve2", "pve1"]));
//! ```

mod addressing;
mod capacity;
mod placer;

pub use std::cmp::Reverse;

pub use capacity::Free;
pub use placer::{Choice, Counts, Placer};

pub use crate::common::Host;
pub use crate::placing::{LayoutRequest, Placement, Pool};
pub use crate::{Answer, CONTROL_PLANE, Layout, Problem, Size, WORKER, label};

/// The well-known label for a node's failure domain.
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// The well-known label for a group of zones.
pub const REGION: &str = "topology.kubernetes.io/region";

/// The topology labels of a node on `host`. The host's own labels of those names win, and a host
/// with no zone is its own.
pub fn topology_labels(host: &Host) -> Vec<(String, String)> {
    let region = label(&host.labels, REGION).or(host.region.as_deref());
    let zone = label(&host.labels, ZONE).or(host.zone.as_deref()).unwrap_or(&host.name);
    let region = region.map(|region| (REGION.to_owned(), region.to_owned()));
    region.into_iter().chain([(ZONE.to_owned(), zone.to_owned())]).collect()
}

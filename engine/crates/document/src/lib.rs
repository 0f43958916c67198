//! Reads and validates cluster, site and values files. A plan program's JSON passes the same checks.

mod checker;
mod cluster;
mod diagnostics;
mod document;
mod inputs;
mod numerals;
mod pointer;
mod provider_keys;
mod scalars;
mod settings;
mod site;
mod structure;

pub use checker::{Context, Local, Plugin, granted_registry};
pub use cluster::pod_range::USUAL_POD_RANGE;
pub use cluster::{Validated, cluster, cluster_schema, public_keys};
pub use diagnostics::{Diagnostic, Diagnostics};
pub use document::Document;
pub use inputs::inputs;
pub use scalars::is_dns_label;
pub use settings::check_settings;
pub use site::{policy, site, site_guards, site_schema, site_with};
pub use structure::schema_of;

//! What a flavour needs: `use poolwright_sdk::flavour::*`.
//!
//! ```
//! use poolwright_sdk::flavour::*;
//!
//! let url = text!["https://", control_plane_address(), ":6443"];
//! let join = unit::once("join", Moment::Join)
//!     .step(step::write_file("/etc/agent/token", 0o600, secret("token")))
//!     .step(step::run("Join", argv!["agent", "join", url]).deadline(600))
//!     .step(step::wait("Wait for the agent", ["systemctl", "is-active", "agent"]));
//! assert_eq!(recipe([join]).units[0].steps.len(), 3);
//! ```

pub mod adopted;
pub mod declare;
mod limits;
pub mod step;
pub mod unit;

pub use declare::SecretExt;
pub use limits::{Limits, SmallestMachine};
pub use poolwright_wit::offers::{Operation, Served};
pub use step::StepExt;
pub use unit::UnitExt;

pub use crate::bootstrap::*;
pub use crate::steps::*;
// `bootstrap` has aliases of these two, which makes the globs ambiguous.
pub use crate::steps::{Text, Unit};
pub use crate::{
    Answer, CONTROL_PLANE, Extension, Flavour, KUBECONFIG, KUBERNETES, Problem, SNAPSHOT, Tree,
    WORKER, argv, parse_settings, text, tree,
};

/// Joins literals and references into one [`Text`](crate::steps::Text).
#[macro_export]
macro_rules! text {
    ($($part:expr),* $(,)?) => { $crate::steps::Text::empty()$(.then($part))* };
}

/// A list of [`Text`](crate::steps::Text) from strings, references and texts.
#[macro_export]
macro_rules! argv {
    ($($word:expr),* $(,)?) => { ::std::vec![$($crate::steps::Text::from($word)),*] };
}

/// The value of a declared secret.
pub fn secret(name: impl Into<String>) -> Reference {
    Reference::secret(name)
}

/// The certificate of the key pair `name`, in PEM.
pub fn certificate(name: &str) -> Reference {
    secret(format!("{name}.crt"))
}

/// The private key of the key pair `name`, in PEM.
pub fn private_key(name: &str) -> Reference {
    secret(format!("{name}.key"))
}

/// The address of the healthy control plane that the host chose for the unit.
pub fn control_plane_address() -> Reference {
    Source::ControlPlaneAddress.into()
}

/// Where users reach the endpoint, if that is not its own address. Put it in the API's certificate,
/// and say so with [`declare::certifies_public_endpoint`].
pub fn public_endpoint(cluster: &Cluster) -> Option<Text> {
    let extra: serde_json::Value = serde_json::from_str(&cluster.extra).ok()?;
    (extra["public-endpoint"] == true).then(|| Reference::from(Source::PublicEndpoint).into())
}

/// The machine's first address: a literal if it is fixed, or else a reference.
pub fn machine_address(machine: &Machine) -> Text {
    address(&machine.name, machine.nics.first().and_then(|nic| nic.address.as_ref()))
}

/// The peer's first address: a literal if it is fixed, or else a reference.
pub fn peer_address(peer: &Peer) -> Text {
    address(&peer.name, peer.address.as_ref())
}

fn address(machine: &str, fixed: Option<&String>) -> Text {
    fixed.map_or_else(|| Reference::from(Source::Address(machine.to_owned())).into(), Text::from)
}

/// A blueprint with nothing declared yet.
pub fn blueprint(access: Access, datastore: Datastore) -> Blueprint {
    Blueprint {
        access,
        datastore,
        roles: Vec::new(),
        secrets: Vec::new(),
        ports: Vec::new(),
        versions: Vec::new(),
        fixed: Vec::new(),
        units: Vec::new(),
        outputs: Vec::new(),
        warnings: Vec::new(),
        extra: "{}".to_owned(),
    }
}

/// A recipe of these units, with no boot data.
pub fn recipe(units: impl IntoIterator<Item = Unit>) -> Recipe {
    Recipe { boot_data: None, units: units.into_iter().collect(), extra: "{}".to_owned() }
}

//! Builders for what a blueprint declares: roles, secrets, ports and versions.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Operation, Served};
use crate::Problem;
use crate::bootstrap::{
    Audience, Authority, Blueprint, ClientCertificate, KeyAlgorithm, Lifetime, Port, Protocol,
    RandomText, Recipe, Role, Secret, SecretSource, Subject, SuppliedSecret, Version,
};

/// The alphabet of most tokens.
pub const LOWER_CASE_AND_DIGITS: &str = "abcdefghijklmnopqrstuvwxyz0123456789";

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

/// A role whose machines get those of the roles in `watches` as peers.
pub fn role(name: &str, watches: &[&str]) -> Role {
    Role { name: name.to_owned(), watches: owned(watches), holds_data: false }
}

/// The version of a component, such as [`KUBERNETES`](crate::KUBERNETES).
pub fn version(component: &str, version: impl Into<String>) -> Version {
    Version { component: component.to_owned(), version: version.into() }
}

/// Ports on the machines of `roles`, open to `audience`.
pub fn ports(
    name: &str,
    protocol: Protocol,
    numbers: RangeInclusive<u16>,
    audience: Audience,
    roles: &[&str],
) -> Port {
    let (first, last) = numbers.into_inner();
    Port { name: name.to_owned(), protocol, first, last, audience, roles: owned(roles) }
}

/// One TCP port.
pub fn tcp(name: &str, number: u16, audience: Audience, roles: &[&str]) -> Port {
    ports(name, Protocol::Tcp, number..=number, audience, roles)
}

/// One UDP port.
pub fn udp(name: &str, number: u16, audience: Audience, roles: &[&str]) -> Port {
    ports(name, Protocol::Udp, number..=number, audience, roles)
}

/// A secret that lives as long as the cluster, and that no role may receive yet.
pub fn secret(name: &str, source: SecretSource) -> Secret {
    Secret { name: name.to_owned(), source, lifetime: Lifetime::Cluster, roles: Vec::new() }
}

/// Random lower-case letters and digits, in groups of these lengths joined with dots.
pub fn token(name: &str, groups: &[u32]) -> Secret {
    let text = RandomText { alphabet: LOWER_CASE_AND_DIGITS.to_owned(), groups: groups.to_vec() };
    secret(name, SecretSource::RandomText(text))
}

/// Random bytes.
pub fn random_bytes(name: &str, length: u32) -> Secret {
    secret(name, SecretSource::RandomBytes(length))
}

/// The subject of a certificate.
pub fn subject(common_name: Option<&str>, organisation: Option<&str>) -> Subject {
    Subject { common_name: common_name.map(Into::into), organisation: organisation.map(Into::into) }
}

/// A certificate authority: the secrets `NAME.crt` and `NAME.key`.
pub fn authority(name: &str, algorithm: KeyAlgorithm, subject: Subject) -> Secret {
    secret(name, SecretSource::Authority(Authority { algorithm, subject }))
}

/// A client certificate that the key pair `issuer` signs.
pub fn client_certificate(
    name: &str,
    issuer: &str,
    algorithm: KeyAlgorithm,
    subject: Subject,
) -> Secret {
    let certificate = ClientCertificate { issuer: issuer.to_owned(), algorithm, subject };
    secret(name, SecretSource::ClientCertificate(certificate))
}

/// The whole value of `supplied`, a name under `secrets` in the cluster document.
pub fn supplied(name: &str, supplied: &str) -> Secret {
    let source = SuppliedSecret { name: supplied.to_owned(), pointer: None, base64: false };
    secret(name, SecretSource::Supplied(source))
}

/// A secret that a step sets.
pub fn captured(name: &str) -> Secret {
    secret(name, SecretSource::Captured)
}

/// The kinds of endpoint that the flavour sets up. The host refuses a cluster with another.
pub fn endpoints(blueprint: &mut Blueprint, served: &[Served]) {
    extra(&mut blueprint.extra, "endpoints", json!(served));
}

/// The maintenance that the flavour has units for. The host refuses any other by name.
pub fn operations(blueprint: &mut Blueprint, offered: &[Operation]) {
    extra(&mut blueprint.extra, "operations", json!(offered));
}

/// Lets a running cluster with no endpoint be given one. The flavour's `converge` units must then
/// move every node over to it, and back if the edit is taken back.
pub fn endpoint_can_be_added(blueprint: &mut Blueprint) {
    extra(&mut blueprint.extra, "endpoint-can-be-added", true.into());
}

/// What the refusal tells a user who gives an endpoint to a running cluster with none.
pub fn endpoint_cannot_be_added(blueprint: &mut Blueprint, help: &str) {
    extra(&mut blueprint.extra, "endpoint-help", help.into());
}

/// Says that the API's certificate has the [`public_endpoint`](super::public_endpoint), so that a
/// kubeconfig may name it.
pub fn certifies_public_endpoint(blueprint: &mut Blueprint) {
    extra(&mut blueprint.extra, "certifies-public-endpoint", true.into());
}

/// What a restore erases beside the datastore, for the plan to say before it asks.
pub fn restore_also_loses(blueprint: &mut Blueprint, text: &str) {
    extra(&mut blueprint.extra, "restore-also-loses", text.into());
}

/// Warnings that depend on a machine, such as on its version. The plan shows each text once.
pub fn warnings(recipe: &mut Recipe, texts: impl IntoIterator<Item = String>) {
    extra(&mut recipe.extra, "warnings", texts.into_iter().collect());
}

/// Why this machine could not be made as it is described. The host refuses only a run that would
/// create it, so one that exists can still be changed or deleted.
pub fn cannot_be_made(recipe: &mut Recipe, Problem { path, message, help }: Problem) {
    let problem = json!({ "path": path, "message": message, "help": help });
    extra(&mut recipe.extra, "cannot-be-made", problem);
}

/// Has the host keep `value` from the founding of the cluster on. Every later call finds it in the
/// cluster's `extra`, under `remembered`.
pub fn remember(blueprint: &mut Blueprint, value: Value) {
    extra(&mut blueprint.extra, "remember", value);
}

/// What a machine may need of its provider.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Device {
    /// The channel that a guest agent listens on.
    GuestAgent,
    /// UEFI firmware.
    Uefi,
    /// A TPM 2.0.
    Tpm,
}

/// The devices that each pool's machines need. A provider that can give one does, unless the
/// cluster file says otherwise.
pub fn devices(blueprint: &mut Blueprint, by_pool: BTreeMap<&str, Vec<Device>>) {
    extra(&mut blueprint.extra, "devices", json!(by_pool));
}

pub(super) fn extra(json: &mut String, key: &str, value: Value) {
    crate::facts::set(json, json!({ key: value }));
}

/// Changes to a secret's declaration, for chaining.
pub trait SecretExt {
    /// Lets the machines of these roles receive it.
    fn for_roles(self, roles: &[&str]) -> Secret;
    /// Sets how long it lives.
    fn lifetime(self, lifetime: Lifetime) -> Secret;
}

impl SecretExt for Secret {
    fn for_roles(mut self, roles: &[&str]) -> Secret {
        self.roles.extend(owned(roles));
        self
    }

    fn lifetime(self, lifetime: Lifetime) -> Secret {
        Secret { lifetime, ..self }
    }
}

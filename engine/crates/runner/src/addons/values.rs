//! The secrets and facts that add-ons refer to.

use std::collections::BTreeMap;

use poolwright_executor::Hidden;
use poolwright_model::addon::{Addon, Content};
use poolwright_model::blueprint::versions;
use poolwright_model::reference::{self, Fact, Reference, as_meant};
use poolwright_model::state::{ClusterRecord, SecretKey};
use poolwright_model::text::sha256;
use poolwright_model::wit::KUBERNETES;
use poolwright_model::{Result, Secret};
use secrecy::ExposeSecret;
use serde_json::Value;

use crate::Runner;
use crate::inputs::Inputs;

pub(super) struct Values {
    /// Each with how often it has changed.
    secrets: BTreeMap<String, (Secret, u32)>,
    facts: BTreeMap<Fact, String>,
    pub hidden: Hidden,
}

pub(super) fn needs_facts(addon: &Addon) -> bool {
    let references = addon.content.references().unwrap_or_default();
    matches!(addon.content, Content::Chart(_))
        || references.iter().any(|reference| matches!(reference, Reference::Fact(_)))
}

impl Values {
    /// The cluster may still hold a secret's stored value, or one that the document has dropped,
    /// so those are hidden too.
    pub async fn with_secrets(
        runner: &Runner,
        inputs: &Inputs,
        supplied: &[(SecretKey, Secret)],
    ) -> Result<Self> {
        let mut values =
            Self { secrets: BTreeMap::new(), facts: BTreeMap::new(), hidden: Hidden::default() };
        for (name, revision) in &inputs.revisions {
            let key = SecretKey::supplied(name);
            let stored = runner.store.secret(&runner.tenant, &inputs.owner.cluster, &key).await?;
            let new = supplied.iter().filter(|(other, _)| *other == key).map(|(_, value)| value);
            for value in stored.iter().chain(new).map(ExposeSecret::expose_secret) {
                values.hidden.add(value);
                values.secrets.insert(name.clone(), (as_meant(value).to_vec().into(), *revision));
            }
        }
        Ok(values)
    }

    /// `record` is as the run will write it.
    pub fn learn_facts(&mut self, record: &ClusterRecord) {
        let ClusterRecord { spec, endpoint, blueprint, .. } = record;
        let [pods, services] = [&spec.pod_ranges, &spec.service_ranges]
            .map(|ranges| Vec::from_iter(ranges.iter().map(ToString::to_string)));
        self.facts = BTreeMap::from([
            (Fact::Name, spec.name.clone()),
            (Fact::EndpointHost, endpoint.host.clone()),
            (Fact::EndpointPort, endpoint.port.to_string()),
            (Fact::PodRange, pods.first().cloned().unwrap_or_default()),
            (Fact::PodRanges, pods.join(",")),
            (Fact::ServiceRange, services.first().cloned().unwrap_or_default()),
            (Fact::ServiceRanges, services.join(",")),
            (
                Fact::KubernetesVersion,
                versions(blueprint).remove(KUBERNETES).unwrap_or(spec.version.clone()),
            ),
        ]);
    }

    pub fn get(&self, reference: &Reference) -> Vec<u8> {
        let value = match reference {
            Reference::Secret(name) => self.secrets.get(name).map(|(it, _)| it.expose_secret()),
            Reference::Fact(fact) => self.facts.get(fact).map(String::as_bytes),
        };
        value.unwrap_or_default().to_vec()
    }

    pub fn kubernetes_version(&self) -> &str {
        self.facts.get(&Fact::KubernetesVersion).map_or("", String::as_str)
    }

    pub fn filled(&self, value: &Value) -> Result<Value> {
        let mut value = value.clone();
        reference::fill(&mut value, &|reference| self.get(reference)).map(|()| value)
    }

    /// What an add-on's hash sees of them: of a secret, only how often it has changed. Empty if it
    /// refers to none, so that its hash is the one that the first release gave it.
    pub fn trace(&self, content: &Content) -> Result<String> {
        let traced =
            Vec::from_iter(content.references()?.into_iter().map(|reference| match reference {
                Reference::Secret(name) => {
                    self.secrets.get(&name).map_or(0, |(_, n)| *n).to_string()
                }
                Reference::Fact(fact) => self.facts.get(&fact).cloned().unwrap_or_default(),
            }));
        Ok(if traced.is_empty() {
            String::new()
        } else {
            format!("/{}", sha256(traced.join("\n")))
        })
    }
}

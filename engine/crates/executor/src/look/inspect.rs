//! The questions that `adopt` asks: which machine this is, what its settings are, and the
//! cluster's secrets.

use std::collections::BTreeMap;

use poolwright_model::blueprint::{captured, declaration};
use poolwright_model::fleet;
use poolwright_model::state::{MachineRecord, SecretKey};
use poolwright_model::units::Mac;
use poolwright_model::wit::bootstrap::{SecretSource, SuppliedSecret};
use poolwright_model::wit::steps::{Action, Moment, Step, TalosCall, Unit};
use poolwright_model::wit::{KUBECONFIG, REDACTED};
use poolwright_model::{Failure, Result, Secret, yaml};
use poolwright_secrets::extract;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::{Look, within};
use crate::vault::Attempt;

/// A link may go away while they are read.
const IDENTITY: &str =
    "cat /proc/sys/kernel/random/boot_id && { cat /sys/class/net/*/address || :; }";
/// Of what one step prints for the flavour.
const LARGEST_ANSWER: usize = 8 << 20;
/// A key with one of these in its name holds a secret, unless it names a file.
const SECRET_WORDS: [&str; 7] =
    ["token", "secret", "password", "passphrase", "privatekey", "datastore-endpoint", "vpn-auth"];
const SECRET_KEYS: [&str; 5] = ["key", "auth", "content", "contents", "manifest"];

/// What a machine says of itself, which ties it to a VM and to a Node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub boot_id: String,
    pub macs: Vec<Mac>,
}

impl Look<'_> {
    pub async fn identity(&self, record: &MachineRecord) -> Result<Identity> {
        let call = fleet::TalosCall::Identity;
        let said = self.read(record, "identify the machine", IDENTITY, call).await?;
        let mut words = said.split_whitespace();
        let boot_id = words.next().ok_or_else(|| Failure::new("it printed no boot ID"))?.to_owned();
        Ok(Identity { boot_id, macs: words.filter_map(|word| word.parse().ok()).collect() })
    }

    /// Runs a control plane's steps that capture, and keeps what they give. A secret that the user
    /// supplies must be the cluster's own.
    pub async fn learn(&self, record: &MachineRecord, units: &[Unit]) -> Result<()> {
        let cluster = &self.state.cluster;
        let attempt = Attempt::on(&record.machine.name);
        for moment in [Moment::Inspect, Moment::Credentials] {
            for step in units.iter().filter(|unit| unit.moment == moment).flat_map(|it| &it.steps) {
                let Some(name) = captured(&step.action) else { continue };
                let mut value = self.output(record, moment, step).await?;
                if value.expose_secret().is_empty() {
                    continue;
                }
                if name == KUBECONFIG {
                    let server = cluster.endpoint.to_string();
                    value = self.fleet.clean_kubeconfig(&value, &cluster.owner.cluster, &server)?;
                } else if let Action::Talos(TalosCall::ReadSecret(read)) = &step.action {
                    let (pointer, base64) = (Some(read.pointer.clone()), read.base64);
                    let part = SuppliedSecret { name: name.to_owned(), pointer, base64 };
                    value = extract(&part, &value).map_err(|_| {
                        Failure::refused(format!("its configuration has no `{}`", read.pointer))
                    })?;
                }
                match declaration(&cluster.blueprint, name).map(|secret| &secret.source) {
                    Some(SecretSource::Supplied(supplied)) => {
                        let given = self.vault.get(&cluster.blueprint, name, &attempt).await?;
                        if given.expose_secret().trim_ascii() != value.expose_secret().trim_ascii()
                        {
                            let key = format!("`secrets.{}`", supplied.name);
                            return Err(Failure::refused(format!("{key} has another {name}"))
                                .help(format!(
                                    "give {key} the value that this cluster runs with"
                                )));
                        }
                    }
                    _ => self.vault.store(vec![(SecretKey::cluster(name), value)]).await?,
                }
            }
        }
        Ok(())
    }

    /// The documents that each `inspect` unit prints, without secrets, by the unit's name.
    pub async fn inspect(
        &self,
        record: &MachineRecord,
        units: &[Unit],
    ) -> Result<BTreeMap<String, Vec<Value>>> {
        let mut answers = BTreeMap::<_, Vec<_>>::new();
        for unit in units.iter().filter(|unit| unit.moment == Moment::Inspect) {
            for step in unit.steps.iter().filter(|step| captured(&step.action).is_none()) {
                let output = self.output(record, Moment::Inspect, step).await?;
                let what = format!("what `{}` printed", step.title);
                if output.expose_secret().len() > LARGEST_ANSWER {
                    return Err(Failure::step(format!("{what} is larger than 8 MiB")));
                }
                let documents = yaml::documents(output.expose_secret());
                for mut document in documents.map_err(|failure| failure.during(&what))? {
                    self.hide("", &mut document);
                    answers.entry(unit.name.clone()).or_default().push(document);
                }
            }
        }
        Ok(answers)
    }

    async fn output(&self, record: &MachineRecord, moment: Moment, step: &Step) -> Result<Secret> {
        let attempt = Attempt::on(&record.machine.name);
        let asker = self.asker(record, &attempt, moment);
        let mut reply = within(self.deadline, asker.step(step)).await?;
        // It may hold secrets, and a failure would quote it.
        if reply.ending != fleet::Ending::Exited(0) {
            reply.stdout = Vec::new().into();
        }
        crate::step::succeeded(reply, &format!("`{}`", step.title)).map_err(|failure| Failure {
            detail: failure.detail.as_deref().map(|detail| self.mask(detail)),
            ..failure
        })
    }

    fn hide(&self, key: &str, value: &mut Value) {
        hide(key, value, &|text| self.mask(text));
    }
}

fn hide(key: &str, value: &mut Value, mask: &dyn Fn(&str) -> String) {
    let key = key.to_lowercase();
    let names_none = key.ends_with("file") || key.starts_with("secrets-encryption");
    let is_secret = SECRET_KEYS.contains(&&*key)
        || (SECRET_WORDS.iter().any(|word| key.contains(word)) && !names_none);
    match value {
        _ if key == "env" || key == "environment" => hide_variables(value),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, it)| hide(key, it, mask)),
        Value::Array(items) => items.iter_mut().for_each(|item| hide(&key, item, mask)),
        Value::String(text) if ["", "true", "false"].contains(&text.as_str()) => {}
        Value::String(_) | Value::Number(_) if is_secret => *value = REDACTED.into(),
        // An image's name may hold a digest, which looks like a key.
        Value::String(text) if key != "image" => *text = mask(text),
        _ => {}
    }
}

/// Any variable may hold a secret, so only their names are kept.
fn hide_variables(variables: &mut Value) {
    match variables {
        Value::Object(fields) => fields.values_mut().for_each(|value| *value = REDACTED.into()),
        Value::Array(items) => items.iter_mut().for_each(|item| match item {
            Value::String(pair) => {
                *pair = format!("{}={REDACTED}", pair.split('=').next().unwrap_or_default())
            }
            other => other.get_mut("value").into_iter().for_each(|value| *value = REDACTED.into()),
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn variables_lose_their_values_and_switches_keep_theirs() {
        let mut found = json!({
            "environment": ["TS_AUTHKEY=a"], "machine": { "env": { "DB_PASS": "b" }, "token": "c" },
            "pod": { "env": [{ "name": "N", "value": "d" }] },
            "secrets-encryption-provider": "secretbox", "authentication-token-webhook": "true",
        });
        hide("", &mut found, &str::to_owned);
        let shown = json!({
            "environment": [format!("TS_AUTHKEY={REDACTED}")],
            "machine": { "env": { "DB_PASS": REDACTED }, "token": REDACTED },
            "pod": { "env": [{ "name": "N", "value": REDACTED }] },
            "secrets-encryption-provider": "secretbox", "authentication-token-webhook": "true",
        });
        assert_eq!(found, shown);
    }
}

//! Makes the values of the secrets that a flavour declares.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use poolwright_model::wit::bootstrap::{RandomText, SecretSource, SuppliedSecret};
use poolwright_model::{Failure, Result, Secret};
use secrecy::ExposeSecret;
use serde_json::Value;

use crate::certificates::{self, Pair};
use crate::keys;

/// In bytes or characters.
const LONGEST_RANDOM: u64 = 4096;

/// The values that a declared secret stands for: `NAME`, or `NAME.crt` and `NAME.key` for a key
/// pair, or none if a step captures it. `lookup` gives an issuer's two halves, and a supplied
/// value under the name that it has in the cluster document.
pub fn generate(
    name: &str,
    source: &SecretSource,
    lookup: &dyn Fn(&str) -> Option<Secret>,
) -> Result<Vec<(String, Secret)>> {
    let need =
        |name: &str| lookup(name).ok_or_else(|| Failure::new(format!("`{name}` is missing")));
    let single = |value: Secret| vec![(name.to_owned(), value)];
    let both = |pair: Pair| {
        vec![(format!("{name}.crt"), pair.certificate), (format!("{name}.key"), pair.key)]
    };
    let make = || -> Result<_> {
        Ok(match source {
            SecretSource::RandomText(text) => single(random_text(text)?),
            SecretSource::RandomBytes(length) => {
                check_length(u64::from(*length))?;
                single(rand::random_iter().take(*length as usize).collect::<Vec<u8>>().into())
            }
            SecretSource::PrivateKey(algorithm) => {
                single(keys::encode(keys::PKCS8, &keys::generate(*algorithm)?))
            }
            SecretSource::Authority(wanted) => both(certificates::authority(wanted)?),
            SecretSource::ClientCertificate(wanted) => {
                let issuer = Pair {
                    certificate: need(&format!("{}.crt", wanted.issuer))?,
                    key: need(&format!("{}.key", wanted.issuer))?,
                };
                both(certificates::client(wanted, &issuer)?)
            }
            SecretSource::Supplied(wanted) => single(extract(wanted, &need(&wanted.name)?)?),
            SecretSource::Captured => Vec::new(),
        })
    };
    make().map_err(|failure| failure.during(format!("making the secret `{name}`")))
}

fn check_length(length: u64) -> Result<()> {
    if (1..=LONGEST_RANDOM).contains(&length) {
        return Ok(());
    }
    Err(Failure::plugin(format!("its length must be from 1 to {LONGEST_RANDOM}, not {length}")))
}

fn random_text(wanted: &RandomText) -> Result<Secret> {
    check_length(wanted.groups.iter().map(|&length| u64::from(length.max(1))).sum())?;
    let mut alphabet: Vec<char> = wanted.alphabet.chars().collect();
    alphabet.sort_unstable();
    alphabet.dedup();
    if alphabet.len() < 2 {
        return Err(Failure::plugin("its alphabet needs at least two different characters"));
    }
    let group = |&length: &u32| -> String {
        (0..length).map(|_| alphabet[rand::random_range(0..alphabet.len())]).collect()
    };
    Ok(wanted.groups.iter().map(group).collect::<Vec<_>>().join(".").into_bytes().into())
}

/// The parsers' own errors are dropped, because they quote their input.
pub fn extract(wanted: &SuppliedSecret, supplied: &Secret) -> Result<Secret> {
    let unfit = |why: String| Failure::invalid(format!("`secrets.{}` {why}", wanted.name));
    let mut value = supplied.expose_secret().to_vec();
    if let Some(pointer) = &wanted.pointer {
        let document: Value =
            serde_saphyr::from_slice(&value).map_err(|_| unfit("is not valid YAML".into()))?;
        let text = document.pointer(pointer).and_then(Value::as_str);
        value = text.ok_or_else(|| unfit(format!("has no text at `{pointer}`")))?.into();
    }
    if wanted.base64 {
        let standard = value.iter().filter_map(|&byte| match byte {
            b'-' => Some(b'+'),
            b'_' => Some(b'/'),
            b'=' | b' ' | b'\t' | b'\r' | b'\n' => None,
            other => Some(other),
        });
        let place = wanted.pointer.as_ref().map(|at| format!(" at `{at}`")).unwrap_or_default();
        value = BASE64_STANDARD_NO_PAD
            .decode(standard.collect::<Vec<_>>())
            .map_err(|_| unfit(format!("is not base64{place}")))?;
    }
    Ok(value.into())
}

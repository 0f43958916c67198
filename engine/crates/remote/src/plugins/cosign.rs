//! Signatures that cosign made with a key: those of version 2 under a tag, and the bundles of version 3.

use base64::prelude::{BASE64_STANDARD, Engine};
use poolwright_model::Result;
use poolwright_model::yaml::{items, text};
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::registry::{Registry, digest_of};

const SIMPLE: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT: &str = "application/vnd.in-toto+json";
const MOST: usize = 32;
const LARGEST: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Signature {
    /// It is an in-toto statement in a DSSE envelope.
    enveloped: bool,
    payload: Vec<u8>,
    /// In base64.
    signature: String,
}

impl Signature {
    /// Whether one of `keys` signed the manifest with this digest. An attestation is no signature.
    pub fn vouches_for(&self, digest: &str, keys: &[Vec<u8>]) -> bool {
        let claim: Value = serde_json::from_slice(&self.payload).unwrap_or_default();
        let (is_about_it, message) = if self.enveloped {
            let head = format!("DSSEv1 {} {STATEMENT} {} ", STATEMENT.len(), self.payload.len());
            let is_about_it = claim["predicateType"] == "https://sigstore.dev/cosign/sign/v1"
                && items(&claim["subject"]).any(|subject| subject["digest"]["sha256"] == digest);
            (is_about_it, [head.as_bytes(), &self.payload].concat())
        } else {
            let signed = &claim["critical"]["image"]["docker-manifest-digest"];
            (*signed == format!("sha256:{digest}"), self.payload.clone())
        };
        let signature = BASE64_STANDARD.decode(&self.signature).unwrap_or_default();
        let signed = |key| {
            UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, key)
                .verify(&message, &signature)
                .is_ok()
        };
        is_about_it && keys.iter().any(signed)
    }
}

/// Nothing here is trusted yet, so what cannot be read is passed over.
pub async fn signatures(registry: &mut Registry<'_>, digest: &str) -> Result<Vec<Signature>> {
    let json = |bytes: Option<Vec<u8>>| {
        serde_json::from_slice::<Value>(&bytes.unwrap_or_default()).unwrap_or_default()
    };
    let index = match registry.find(&format!("referrers/sha256:{digest}")).await {
        Ok(Some(index)) => Some(index),
        // A registry without that route has the same list under a tag.
        _ => registry.find(&format!("manifests/sha256-{digest}")).await?,
    };
    let index = json(index);
    let referrers = items(&index["manifests"]).filter_map(digest_of).take(MOST);
    let names = [format!("sha256-{digest}.sig")]
        .into_iter()
        .chain(referrers.map(|it| format!("sha256:{it}")));
    let mut layers = Vec::new();
    for name in names {
        let manifest = json(registry.find(&format!("manifests/{name}")).await?);
        let is_signature = |layer: &&Value| {
            layer["mediaType"] == SIMPLE || text(&layer["mediaType"]).starts_with(BUNDLE)
        };
        layers.extend(items(&manifest["layers"]).filter(is_signature).take(MOST).cloned());
    }

    let mut found = Vec::new();
    for (layer, digest) in layers.iter().filter_map(|it| Some((it, digest_of(it)?))).take(MOST) {
        let payload = registry.blob(digest, LARGEST).await?;
        if layer["mediaType"] == SIMPLE {
            let signature =
                text(&layer["annotations"]["dev.cosignproject.cosign/signature"]).into();
            found.push(Signature { enveloped: false, payload, signature });
        } else {
            let envelope = &json(Some(payload))["dsseEnvelope"];
            let payload = BASE64_STANDARD.decode(text(&envelope["payload"])).unwrap_or_default();
            let signature = text(&envelope["signatures"][0]["sig"]).into();
            found.push(Signature { enveloped: true, payload, signature });
        }
    }
    Ok(found)
}

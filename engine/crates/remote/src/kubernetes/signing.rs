//! Has the cluster issue a client certificate, through a CertificateSigningRequest.

use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use kube::core::Request;
use kube::core::params::{DeleteParams, Patch, PatchParams};
use poolwright_model::text::printable;
use poolwright_model::{Failure, Result};
use serde_json::{Value, json};
use tokio::time::sleep;
use uuid::Uuid;

use super::{Api, condition, text};

const DOING: &str = "asking the cluster for a certificate";
const PAUSE: Duration = Duration::from_millis(250);
/// Half a minute of pauses, in which another controller manager can take over.
const LOOKS: usize = 120;

pub(super) async fn sign(api: &Api, request: &str, lifetime: Duration) -> Result<String> {
    let requests = Request::new("/apis/certificates.k8s.io/v1/certificatesigningrequests");
    let name = format!("poolwright-{}", Uuid::new_v4());
    let object = json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": { "name": name },
        "spec": {
            "request": BASE64_STANDARD.encode(request),
            "signerName": "kubernetes.io/kube-apiserver-client",
            "usages": ["digital signature", "client auth"],
            "expirationSeconds": lifetime.as_secs(),
        },
    });
    let create = requests.create(&Default::default(), object.to_string().into_bytes());
    match api.send(create).await {
        // The request may have been sent twice.
        Err(refusal) if !refusal.is(409) => return Err(refusal.during(DOING)),
        _ => {}
    }
    let issued = approve_and_await(api, &requests, &name).await;
    // The cluster's own cleaner removes one that is left.
    api.send(requests.delete(&name, &DeleteParams::default())).await.ok();
    issued
}

async fn approve_and_await(api: &Api, requests: &Request, name: &str) -> Result<String> {
    let approved = json!({ "type": "Approved", "status": "True", "reason": "Poolwright" });
    let patch = Patch::Merge(json!({ "status": { "conditions": [approved] } }));
    let approval = requests.patch_subresource("approval", name, &PatchParams::default(), &patch);
    api.send(approval).await.map_err(|refusal| refusal.during(DOING))?;
    for _ in 0..LOOKS {
        let request = api.get(requests, name).await.map_err(|refusal| refusal.during(DOING))?;
        if let Some(certificate) = certificate_of(&request.unwrap_or_default())? {
            return Ok(certificate);
        }
        sleep(PAUSE).await;
    }
    Err(Failure::timeout(format!("{DOING}: it was approved, and not signed within 30 s"))
        .help("the controller manager signs it; `engine doctor` says whether that runs"))
}

fn certificate_of(request: &Value) -> Result<Option<String>> {
    let failed = condition(request, "Failed");
    if failed["status"] == "True" {
        let why: String = text(&failed["message"]).chars().take(500).collect();
        return Err(Failure::cluster(format!("{DOING}: {}", printable(&why))));
    }
    let Some(encoded) = request["status"]["certificate"].as_str() else { return Ok(None) };
    let pem = BASE64_STANDARD.decode(encoded).ok().and_then(|pem| String::from_utf8(pem).ok());
    pem.map(Some).ok_or_else(|| Failure::cluster(format!("{DOING}: the answer is not in PEM")))
}

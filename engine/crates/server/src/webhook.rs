//! Tells a tenant's webhook when a cluster's findings change.

use std::time::Duration;

use jiff::Timestamp;
use poolwright_model::failure::Doing;
use poolwright_model::text::sha256;
use poolwright_model::{Failure, Result};
use poolwright_runner::Runner;
use ring::hmac;
use secrecy::ExposeSecret;
use serde_json::json;

use crate::api::Health;
use crate::tenant::Webhook;

const PATIENCE: Duration = Duration::from_secs(10);
const DOING: &str = "sending it";

/// `told` is what the last call returned. Messages, which may hold a time, do not count as change.
pub async fn tell(
    hook: &Webhook,
    runner: &Runner,
    cluster: &str,
    health: &Health,
    told: &str,
) -> Result<String> {
    let findings = &health.findings;
    let found = json!(Vec::from_iter(findings.iter().map(|it| (it.kind, &it.subject))));
    let now = if findings.is_empty() { String::new() } else { sha256(found.to_string()) };
    if now == told {
        return Ok(now);
    }
    let policy = &runner.site.policy;
    if !policy.grants.allows_url(&hook.url) {
        return Err(Failure::denied("the site does not grant its URL"));
    }
    let secret = runner.caller.secrets.get(&hook.secret).ok_or_else(|| {
        Failure::not_found("the secret that signs it is missing")
            .help(format!("run `engine secret set {}`", hook.secret))
    })?;
    let (tenant, checked, time) = (&runner.tenant, health.checked, Timestamp::now().as_second());
    let body =
        json!({ "tenant": tenant, "cluster": cluster, "checked": checked, "findings": findings });
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.value.expose_secret());
    let signature = hex::encode(hmac::sign(&key, format!("{time}.{body}").as_bytes()));

    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
    let proxy = policy.proxy.as_deref().map(reqwest::Proxy::all).transpose().doing(DOING)?;
    let client =
        proxy.into_iter().fold(builder, reqwest::ClientBuilder::proxy).build().doing(DOING)?;
    let request = client
        .post(&hook.url)
        .timeout(PATIENCE)
        .header("content-type", "application/json")
        .header("poolwright-signature", format!("t={time},sha256={signature}"))
        .body(body.to_string());
    match request.send().await.map_err(reqwest::Error::without_url).doing(DOING)?.status() {
        status if status.is_success() => Ok(now),
        status => Err(Failure::new(format!("it answered {status}"))),
    }
}

//! Asks an OpenID Connect provider who somebody is, by the authorization code flow with PKCE.
//!
//! All that one login needs is derived from a secret in the browser's cookie, so the server keeps
//! nothing meanwhile, and any server can finish it.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use poolwright_model::failure::Doing;
use poolwright_model::text::sha256;
use poolwright_model::yaml::items;
use poolwright_model::{Failure, Result};
use poolwright_view::words::inline;
use reqwest::RequestBuilder;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use url::{Url, form_urlencoded};

use crate::client::{http_client, is_safe};
use crate::people::Person;

const PATIENCE: Duration = Duration::from_secs(7);
/// How long the provider's description is kept, or its failure to give one.
const KEPT: Duration = Duration::from_secs(10);
const CLOCK_SKEW_SECONDS: u64 = 30;

pub struct Settings {
    /// Exactly as the provider's tokens have it.
    pub issuer: String,
    pub client_id: String,
    /// None for a public client.
    pub client_secret: Option<SecretString>,
    pub groups_claim: String,
    /// A private CA, in PEM.
    pub authority: Option<Vec<u8>>,
}

pub struct Provider {
    settings: Settings,
    redirect: String,
    http: reqwest::Client,
    described: Mutex<Option<(Instant, Result<Description>)>>,
}

#[derive(Clone, Deserialize)]
struct Description {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    jwks_uri: Url,
    userinfo_endpoint: Option<Url>,
    #[serde(default)]
    scopes_supported: Vec<String>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: SecretString,
}

fn derived(purpose: &str, secret: &str) -> String {
    sha256(format!("{purpose} {secret}"))
}

fn refused(why: impl std::fmt::Display) -> Failure {
    Failure::unauthorized(format!("the provider's word is refused: {why}"))
}

impl Provider {
    /// Sends nothing yet, so a provider that is down does not keep the server from starting.
    pub fn new(settings: Settings, redirect: String) -> Result<Self> {
        let issuer = Url::parse(&settings.issuer).ok().filter(is_safe).ok_or_else(|| {
            Failure::invalid("the OIDC issuer must be a URL that starts with `https://`")
        })?;
        let http = http_client(&issuer, settings.authority.as_deref())?;
        Ok(Self { settings, redirect, http, described: Mutex::default() })
    }

    async fn description(&self) -> Result<Description> {
        let mut kept = self.described.lock().await;
        if let Some((_, found)) = kept.as_ref().filter(|(read, _)| read.elapsed() < KEPT) {
            return found.clone();
        }
        let issuer = &self.settings.issuer;
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let found = ask(self.http.get(url)).await.and_then(|it: Description| {
            let urls = [&it.authorization_endpoint, &it.token_endpoint, &it.jwks_uri];
            if it.issuer != *issuer {
                Err(refused(format!("it calls itself `{}`, and not `{issuer}`", it.issuer)))
            } else if !urls.into_iter().chain(&it.userinfo_endpoint).all(is_safe) {
                Err(refused("it has an endpoint without TLS"))
            } else {
                Ok(it)
            }
        });
        kept.insert((Instant::now(), found)).1.clone()
    }

    /// Where the browser that holds `secret` goes to log in.
    pub async fn begin(&self, secret: &str) -> Result<Url> {
        let Description { authorization_endpoint: mut url, scopes_supported, .. } =
            self.description().await?;
        // Some providers give groups only for this scope, and others refuse it.
        let groups = if scopes_supported.iter().any(|it| it == "groups") { " groups" } else { "" };
        let challenge =
            ring::digest::digest(&ring::digest::SHA256, derived("verifier", secret).as_bytes());
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", &self.redirect),
            ("scope", &format!("openid email profile{groups}")),
            ("state", &derived("state", secret)),
            ("nonce", &derived("nonce", secret)),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(challenge)),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    /// Who has come back with this `state` and `code`, and their groups.
    pub async fn finish(
        &self,
        secret: &str,
        state: &str,
        code: &str,
    ) -> Result<(Person, Vec<String>)> {
        if state != derived("state", secret) {
            return Err(Failure::unauthorized("this browser did not begin that login"));
        }
        let (description, Settings { client_id, client_secret, groups_claim, .. }) =
            (self.description().await?, &self.settings);
        let verifier = derived("verifier", secret);
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect),
            ("code_verifier", &verifier),
        ];
        let mut request = self.http.post(description.token_endpoint);
        let escaped =
            |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        match client_secret {
            Some(it) => {
                request = request.basic_auth(escaped(client_id), Some(escaped(it.expose_secret())))
            }
            None => form.push(("client_id", client_id)),
        }
        let tokens: Tokens = ask(request.form(&form)).await?;
        let keys: Value = ask(self.http.get(description.jwks_uri)).await?;
        let mut claims = self.verified(&tokens.id_token, &keys)?;
        if claims["nonce"] != derived("nonce", secret) {
            return Err(refused("it is for another login"));
        }
        // Some providers keep their ID tokens small.
        if let Some(url) = description.userinfo_endpoint.filter(|_| claims[groups_claim].is_null())
        {
            let more: Value =
                ask(self.http.get(url).bearer_auth(tokens.access_token.expose_secret())).await?;
            if more["sub"] != claims["sub"] {
                return Err(refused("it describes somebody else"));
            }
            poolwright_model::yaml::merge(&mut claims, more);
        }
        let text = |claim: &str| claims[claim].as_str().map(inline);
        let subject = text("sub").ok_or_else(|| refused("it names nobody"))?;
        let email = text("email").filter(|_| claims["email_verified"] != false);
        let name = email.or_else(|| text("preferred_username")).or_else(|| text("sub"));
        let groups = items(&claims[groups_claim]).chain([&claims[groups_claim]]);
        let groups = groups.filter_map(Value::as_str).map(str::to_owned).collect();
        Ok((Person { id: format!("oidc:{subject}"), name }, groups))
    }

    fn verified(&self, token: &str, keys: &Value) -> Result<Value> {
        let header = jsonwebtoken::decode_header(token).map_err(refused)?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.client_id]);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        (validation.leeway, validation.validate_nbf) = (CLOCK_SKEW_SECONDS, true);

        // A key of a kind that is unknown here spoils no other.
        let keys = items(&keys["keys"]).filter_map(|key| Jwk::deserialize(key).ok());
        let keys = keys.filter(|key| header.kid.is_none() || key.common.key_id == header.kid);
        let keys = keys.filter_map(|key| DecodingKey::from_jwk(&key).ok());
        let mut outcome = Err(refused("none of its keys signed it"));
        for key in keys.filter(|key| key.family() != AlgorithmFamily::Hmac) {
            let decoded =
                || jsonwebtoken::decode::<Value>(token, &key, &validation).map_err(refused);
            outcome = outcome.or_else(|_| decoded());
        }
        let claims = outcome?.claims;
        match claims["azp"].as_str().is_none_or(|party| party == self.settings.client_id) {
            true => Ok(claims),
            false => Err(refused("it was issued to another client")),
        }
    }
}

async fn ask<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let answer = async { request.timeout(PATIENCE).send().await?.error_for_status()?.json().await };
    answer.await.doing("asking the OIDC provider")
}

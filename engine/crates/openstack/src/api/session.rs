//! Logging in to Keystone, once for all tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use poolwright_model::text::suggest;
use poolwright_model::{Failure, Result};
use reqwest::Client;
use reqwest::header::HeaderValue;
use secrecy::ExposeSecret;
use serde::Deserialize;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

use super::reply::{self, Refusal};
use super::{REQUEST_DEADLINE, Service, outlast_outage};
use crate::config::Config;

const REQUESTS_AT_ONCE: usize = 32;
/// Every waiting task would otherwise try a wrong password in turn, and lock the account.
const REFUSAL_MEMORY: Duration = Duration::from_secs(60);

/// One login to a cloud, shared by the regions that have the same settings.
pub struct Cloud {
    pub config: Config,
    pub(super) http: Client,
    pub(super) requests: Semaphore,
    /// The services that have answered, by region. One that then falls silent may be restarting.
    pub(super) answered: Mutex<BTreeSet<(String, Service)>>,
    login: Mutex<Login>,
}

enum Login {
    None,
    Done(Arc<Session>),
    Refused(Instant, Failure),
}

pub struct Session {
    pub project: String,
    pub(super) token: HeaderValue,
    renew_at: Timestamp,
    /// By region.
    endpoints: BTreeMap<String, BTreeMap<Service, String>>,
}

#[derive(Deserialize)]
struct Token {
    project: Project,
    issued_at: Timestamp,
    expires_at: Timestamp,
    catalog: Vec<CatalogEntry>,
}

#[derive(Deserialize)]
struct Project {
    id: String,
}

#[derive(Deserialize)]
struct CatalogEntry {
    r#type: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    region: Option<String>,
    url: String,
}

impl Cloud {
    pub fn new(config: Config) -> Result<Self> {
        Ok(Self {
            http: super::tls::client(&config)?,
            config,
            requests: Semaphore::new(REQUESTS_AT_ONCE),
            answered: Mutex::default(),
            login: Mutex::new(Login::None),
        })
    }

    pub async fn session(&self) -> Result<Arc<Session>> {
        self.session_after(None).await
    }

    /// A session other than the `lapsed` one. Of many tasks that ask, only the first logs in.
    pub(super) async fn session_after(
        &self,
        lapsed: Option<&Arc<Session>>,
    ) -> Result<Arc<Session>> {
        let mut login = self.login.lock().await;
        match &*login {
            Login::Done(session)
                if Timestamp::now() < session.renew_at
                    && lapsed.is_none_or(|lapsed| !Arc::ptr_eq(lapsed, session)) =>
            {
                return Ok(session.clone());
            }
            Login::Refused(at, failure) if at.elapsed() < REFUSAL_MEMORY => {
                return Err(failure.clone());
            }
            _ => {}
        }
        let outcome =
            outlast_outage(false, || self.log_in()).await.map(Arc::new).map_err(Failure::from);
        *login = match &outcome {
            Ok(session) => Login::Done(session.clone()),
            Err(failure) if failure.transient => Login::None,
            Err(failure) => Login::Refused(Instant::now(), failure.clone()),
        };
        outcome
    }

    async fn log_in(&self) -> Result<Session, Refusal> {
        let Config { identity, credentials, interface, overrides, .. } = &self.config;
        let doing = format!("cannot log in to {}", identity.origin().ascii_serialization());
        let request = self.http.post(format!("{identity}/auth/tokens")).timeout(REQUEST_DEADLINE);
        let answer = reply::receive(request.json(&credentials.request()), &doing).await;
        let (headers, mut body) = answer.map_err(|mut refusal| {
            let (failure, secret) = (&mut refusal.failure, credentials.secret.expose_secret());
            failure.message = failure.message.replace(secret, "«secret»");
            if refusal.status == Some(401) {
                failure.help = Some("check the credentials, their domain and the project".into());
            }
            refusal
        })?;
        let mut token = headers.get("x-subject-token").cloned().ok_or_else(|| {
            Failure::site(format!("{doing}: the answer has no token")).help("check `auth_url`")
        })?;
        token.set_sensitive(true);
        let facts: Token = reply::decode(reply::take(&mut body, "token"), "a token")?;

        let mut endpoints = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (service, kind) in
            Service::ALL.iter().flat_map(|it| it.types().iter().map(move |kind| (*it, kind)))
        {
            let entries = facts.catalog.iter().filter(|entry| entry.r#type == *kind);
            for endpoint in
                entries.flat_map(|entry| &entry.endpoints).filter(|e| e.interface == *interface)
            {
                if let Some(region) = endpoint.region_id.as_ref().or(endpoint.region.as_ref()) {
                    let services =
                        endpoints.entry(region.clone()).or_insert_with(|| overrides.clone());
                    services.entry(service).or_insert_with(|| endpoint.url.clone());
                }
            }
        }
        endpoints.retain(|_, services| services.contains_key(&Service::Compute));
        if endpoints.is_empty() {
            return Err(Failure::site(format!(
                "the catalogue has no {interface} compute endpoint"
            ))
            .help("check `interface`")
            .into());
        }
        // Nova goes on using a token after it has answered, so one that is nearly over won't do.
        // The lifetime is counted on our own clock, which may differ from the cloud's.
        let useful = facts.expires_at.duration_since(facts.issued_at) / 4 * 3;
        let renew_at = Timestamp::now().checked_add(useful).unwrap_or(Timestamp::MAX);
        Ok(Session { project: facts.project.id, token, renew_at, endpoints })
    }
}

impl Session {
    /// The regions that have a compute service.
    pub fn regions(&self) -> impl Iterator<Item = &str> {
        self.endpoints.keys().map(String::as_str)
    }

    pub fn check_region(&self, region: &str) -> Result<()> {
        if self.endpoints.contains_key(region) {
            return Ok(());
        }
        Err(Failure::invalid(format!("the cloud has no region `{region}`"))
            .help(suggest(region, self.regions())))
    }

    /// The service's URL, with its version and no final slash.
    pub(super) fn endpoint(&self, region: &str, service: Service) -> Result<String> {
        self.check_region(region)?;
        let url = self.endpoints[region].get(&service).ok_or_else(|| {
            Failure::site(format!("region {region} has no {} service", service.name()))
        })?;
        Ok(service.with_version(url.trim_end_matches('/'), &self.project))
    }

    pub(super) fn offers(&self, region: &str, service: Service) -> bool {
        self.endpoints.get(region).is_some_and(|services| services.contains_key(&service))
    }
}

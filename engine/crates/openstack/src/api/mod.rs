//! Calls to one region's services.

mod clouds;
pub mod objects;
mod reply;
mod session;
mod tls;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use poolwright_model::failure::Doing;
use poolwright_model::mark::Owner;
use poolwright_model::retry::{Patience, retry};
use poolwright_model::{Failure, Result};
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use tokio_util::io::ReaderStream;
use url::form_urlencoded;

pub use self::clouds::Clouds;
use self::objects::{Object, ServerGroup};
pub use self::reply::{Refusal, decode, take, tidy, unless};
pub use self::session::{Cloud, Session};
use crate::mark::{self, Owned};
pub use crate::service::Service;

/// The oldest with tags in a create call and a server group's `policy` (Rocky, 2018).
const COMPUTE_VERSION: &str = "2.64";
/// The oldest that grows a volume which is in use (Pike, 2017).
const VOLUME_VERSION: &str = "3.42";
const OUTAGE: Duration = Duration::from_secs(90);
const REQUEST_DEADLINE: Duration = Duration::from_secs(120);
const UPLOAD_DEADLINE: Duration = Duration::from_secs(2 * 60 * 60);
const MOST_PAGES: usize = 10_000;

/// Repeats a call that changes nothing, for as long as a service takes to restart. One that
/// `has_answered` before gets that long for a broken connection too.
async fn outlast_outage<T, F: Future<Output = Result<T, Refusal>>>(
    has_answered: bool,
    call: impl Fn() -> F,
) -> Result<T, Refusal> {
    let end = Instant::now() + OUTAGE;
    let is_outage = |refusal: &Refusal| match refusal.status {
        Some(status) => matches!(status, 429 | 502..=504),
        None => has_answered && refusal.failure.transient,
    };
    let attempt = || async {
        let outcome = call().await;
        if let Some(pause) = outcome.as_ref().err().and_then(|refusal| refusal.retry_after) {
            sleep_until(end.min(Instant::now() + pause.min(OUTAGE))).await;
        }
        outcome
    };
    let patience = |refusal: &Refusal| match is_outage(refusal) {
        true => Patience::Until(end),
        false => Patience::Brief.if_transient(&refusal.failure),
    };
    retry(attempt, patience).await.map_err(|mut refusal| {
        // Callers that try again would multiply the wait.
        refusal.failure.transient &= !is_outage(&refusal);
        refusal
    })
}

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    None,
    Json(&'a Value),
    File(&'a Path),
}

impl Payload<'_> {
    async fn attach(self, request: RequestBuilder) -> Result<RequestBuilder> {
        Ok(match self {
            Self::None => request.timeout(REQUEST_DEADLINE),
            Self::Json(body) => request.timeout(REQUEST_DEADLINE).json(body),
            Self::File(path) => {
                let reading = format!("cannot read {}", path.display());
                let file = tokio::fs::File::open(path).await.doing(&reading)?;
                request
                    .timeout(UPLOAD_DEADLINE)
                    .header(CONTENT_TYPE, "application/octet-stream")
                    .header(CONTENT_LENGTH, file.metadata().await.doing(&reading)?.len())
                    .body(Body::wrap_stream(ReaderStream::with_capacity(file, 1 << 20)))
            }
        })
    }
}

#[derive(Clone)]
pub struct Api {
    pub cloud: Arc<Cloud>,
    pub region: String,
    pub project: String,
}

impl Api {
    /// Repeats only what cannot have had an effect: reads, and calls that were turned away.
    pub async fn call(
        &self,
        method: Method,
        service: Service,
        path: &str,
        payload: Payload<'_>,
    ) -> Result<Value, Refusal> {
        // A login has tries of its own, which these must not multiply.
        self.cloud.session().await?;
        let attempt = || async {
            let session = self.cloud.session().await?;
            match self.send(&session, &method, service, path, payload).await {
                Err(Refusal { status: Some(401), .. }) => {
                    let session = self.cloud.session_after(Some(&session)).await?;
                    self.send(&session, &method, service, path, payload).await
                }
                answer => answer,
            }
        };
        if method == Method::GET {
            let place = (self.region.clone(), service);
            let has_answered = self.cloud.answered.lock().await.contains(&place);
            let answer = outlast_outage(has_answered, attempt).await?;
            self.cloud.answered.lock().await.insert(place);
            return Ok(answer);
        }
        let patience = |refusal: &Refusal| match (refusal.status, refusal.retry_after) {
            (Some(429), Some(pause)) => Patience::Asked(pause),
            (Some(429), None) => Patience::Brief,
            _ => Patience::None,
        };
        retry(attempt, patience).await
    }

    pub async fn offers(&self, service: Service) -> Result<bool> {
        Ok(self.cloud.session().await?.offers(&self.region, service))
    }

    async fn send(
        &self,
        session: &Session,
        method: &Method,
        service: Service,
        path: &str,
        payload: Payload<'_>,
    ) -> Result<Value, Refusal> {
        let bare_path = path.split('?').next().unwrap_or(path);
        let doing = format!("{} {}: {method} /{bare_path}", self.region, service.name());
        let url = format!("{}/{path}", session.endpoint(&self.region, service)?);
        let mut request = self.cloud.http.request(method.clone(), url);
        request = request.header("x-auth-token", &session.token);
        request = request.header(ACCEPT, "application/json");
        let version = match service {
            Service::Compute => Some(format!("compute {COMPUTE_VERSION}")),
            Service::Volume => Some(format!("volume {VOLUME_VERSION}")),
            _ => None,
        };
        if let Some(version) = version {
            request = request.header("openstack-api-version", version);
        }
        let _turn = self.cloud.requests.acquire().await;
        let answer = reply::receive(payload.attach(request).await?, &doing).await;
        answer.map(|(_, body)| body).map_err(|mut refusal| {
            tracing::debug!(detail = refusal.failure.detail, "{refusal}");
            if refusal.status == Some(406) && service == Service::Compute {
                let help = format!("the compute API must offer version {COMPUTE_VERSION}");
                refusal.failure.help = Some(help);
            }
            refusal
        })
    }

    pub async fn read(&self, service: Service, path: &str) -> Result<Value, Refusal> {
        self.call(Method::GET, service, path, Payload::None).await
    }

    /// Every page. The services ignore filters that they do not know, so callers filter again.
    pub async fn list<T: Object>(&self, filter: &[(&str, &str)]) -> Result<Vec<T>, Refusal> {
        let mut query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(filter).finish();
        let (mut items, mut asked) = (Vec::new(), HashSet::new());
        while asked.len() < MOST_PAGES && asked.insert(query.clone()) {
            let mut page = match self.read(T::SERVICE, &format!("{}?{query}", T::LISTING)).await {
                // The item that marks a later page may have been deleted meanwhile.
                Err(Refusal { failure, .. }) if asked.len() > 1 => {
                    return Err(Failure { transient: true, ..failure }.into());
                }
                page => page?,
            };
            items.extend(decode::<Vec<T>>(take(&mut page, T::MANY), T::MANY)?);
            // Only the query is taken from the link, so that the token goes nowhere else.
            match next_link(&page, T::MANY) {
                Some(link) => link.split_once('?').unwrap_or_default().1.clone_into(&mut query),
                None => return Ok(items),
            }
        }
        Err(self.endless(T::MANY).into())
    }

    /// Server groups come without links, so the listing ends at the first empty page.
    pub async fn server_groups(&self) -> Result<Vec<ServerGroup>> {
        let mut groups: Vec<ServerGroup> = Vec::new();
        for _ in 0..MOST_PAGES {
            let page: Vec<ServerGroup> =
                self.list(&[("offset", &groups.len().to_string())]).await?;
            match (page.last(), groups.last()) {
                (None, _) => return Ok(groups),
                (Some(new), Some(old)) if new.id == old.id => break,
                _ => groups.extend(page),
            }
        }
        Err(self.endless(ServerGroup::MANY))
    }

    fn endless(&self, what: &str) -> Failure {
        Failure::site(format!(
            "{}: the listing of {what} repeats itself and has no end",
            self.region
        ))
    }

    /// This project's. An administrator would otherwise get everyone's.
    pub async fn list_in_project<T: Object>(&self) -> Result<Vec<T>, Refusal> {
        self.list(&[("project_id", &self.project)]).await
    }

    /// The objects that carry the owner's mark with one of these keys.
    pub async fn find<T: Object + Owned>(&self, owner: &Owner, keys: &[&str]) -> Result<Vec<T>> {
        let marks: Vec<String> = keys.iter().map(|key| mark::write(owner, key)).collect();
        let filter: Vec<_> = marks.iter().map(|mark| ("description", mark.as_str())).collect();
        let mut found: Vec<T> = self.list(&filter).await?;
        found.retain(|item| item.key(owner, &self.project).is_some_and(|key| keys.contains(&key)));
        found.sort_by(|a, b| a.id().cmp(b.id()));
        Ok(found)
    }

    pub async fn get<T: Object>(&self, id: &str) -> Result<Option<T>> {
        let reply = unless(&[404], self.read(T::SERVICE, &format!("{}/{id}", T::PATH)).await)?;
        reply.map(unwrap).transpose()
    }

    /// Creates an object. The fields must hold its mark.
    pub async fn create<T: Object>(&self, fields: Value) -> Result<T> {
        let body = T::ONE.map_or(fields.clone(), |one| json!({ one: fields }));
        unwrap(self.call(Method::POST, T::SERVICE, T::PATH, Payload::Json(&body)).await?)
    }

    pub async fn update<T: Object>(&self, id: &str, fields: Value) -> Result<T> {
        let body = T::ONE.map_or(fields.clone(), |one| json!({ one: fields }));
        let path = format!("{}/{id}", T::PATH);
        unwrap(self.call(Method::PUT, T::SERVICE, &path, Payload::Json(&body)).await?)
    }

    /// One that is gone counts as deleted.
    pub async fn delete<T: Object>(&self, id: &str) -> Result<()> {
        let path = format!("{}/{id}", T::PATH);
        unless(&[404], self.call(Method::DELETE, T::SERVICE, &path, Payload::None).await).map(drop)
    }
}

fn unwrap<T: Object>(mut reply: Value) -> Result<T> {
    let fields = match T::ONE {
        Some(one) => take(&mut reply, one),
        None => reply,
    };
    decode(fields, T::MANY)
}

fn next_link<'a>(page: &'a Value, many: &str) -> Option<&'a str> {
    page["next"].as_str().or_else(|| {
        let links = page[format!("{many}_links")].as_array()?;
        links.iter().find(|link| link["rel"] == "next")?["href"].as_str()
    })
}

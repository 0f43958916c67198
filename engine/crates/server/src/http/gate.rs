//! What every request passes first: its token, its role and the limits on requests.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use poolwright_model::Failure;
use poolwright_model::text::sha256;

use super::connections::Connection;
use crate::Server;
use crate::caller::Caller;
use crate::error::{Answer, Error};
use crate::people::Role;

const DEADLINE: Duration = Duration::from_secs(120);

pub type Over = Extension<Arc<Connection>>;

/// For a route that takes no token.
pub async fn admit_stranger(
    server: State<Arc<Server>>,
    connection: Over,
    request: Request,
    next: Next,
) -> Answer<Response> {
    server.traffic.admit_stranger(connection.peer)?;
    Ok(as_failure(next.run(request).await).await)
}

/// For a route of the API. No cookie counts here, so no other site can make a browser call it.
pub async fn admit_bearer(
    State((server, role)): State<(Arc<Server>, Role)>,
    connection: Over,
    request: Request,
    next: Next,
) -> Response {
    let header = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let secret =
        header.and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default().to_owned();
    let mut response =
        admit(&server, &connection, (&secret, role), request, |it| next.run(it)).await;
    let (status, headers) = (response.status(), response.headers_mut());
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// Calls `handle` if the token has the role on some cluster. The request then has a `Caller` and
/// a `Token`.
pub async fn admit<F: Future<Output = Response>>(
    server: &Server,
    connection: &Arc<Connection>,
    (secret, needs): (&str, Role),
    mut request: Request,
    handle: impl FnOnce(Request) -> F,
) -> Response {
    let refused = || {
        Error::new(StatusCode::UNAUTHORIZED, "the token is missing, unknown, expired or revoked")
    };
    let answer = async {
        let (hash, traffic) = (sha256(secret), &server.traffic);
        let is_new = !traffic.knows(&hash);
        if is_new {
            traffic.admit_stranger(connection.peer)?;
        }
        // Strangers are only counted, or anyone could fill the audit log.
        let known = if is_new { None } else { Some(traffic.admit_token(&hash)?) };
        let token = server.records.token(secret).await?.ok_or_else(refused)?;
        let _place = known.map_or_else(|| traffic.admit_token(&hash), Ok)?;
        if is_new {
            traffic.pardon(connection.peer);
        }

        let tenant = server.records.tenant(&token.tenant).await?;
        let (actor, rights) = (token.actor(), token.rights(&tenant));
        let caller = Caller { actor: actor.clone(), rights, needs, tenant };
        let asked = format!("{} {}", request.method(), request.uri().path());
        let allowed = match (token.is_live(), caller.tenant.suspended) {
            (false, _) => Err(refused()),
            (_, true) => {
                Err(Error::new(StatusCode::FORBIDDEN, "the operator has suspended this tenant"))
            }
            _ => caller.require_somewhere(),
        };
        let response = match allowed {
            Ok(()) => {
                let _busy = connection.busy();
                request.extensions_mut().insert(caller);
                request.extensions_mut().insert(token);
                as_failure(handle(request).await).await
            }
            Err(error) => error.into_response(),
        };
        let status = response.status();
        if status.is_client_error() {
            server.records.audit(&actor, "refuse", &format!("{asked}: {status}")).await?;
        }
        Ok(response)
    };
    let late = |_| Error::new(StatusCode::REQUEST_TIMEOUT, "the request took more than 120 s");
    let response =
        tokio::time::timeout(DEADLINE, answer).await.map_err(late).flatten().into_response();
    server.traffic.count(response.status());
    response
}

/// Axum turns down a request that it cannot read in plain text, which has no kind.
async fn as_failure(response: Response) -> Response {
    let status = response.status();
    if !status.is_client_error() || response.extensions().get::<Failure>().is_some() {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    Error::new(status, String::from_utf8_lossy(&text)).into_response()
}

//! The console's cookies, and its defence against forged requests.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use poolwright_model::Failure;
use poolwright_model::text::sha256;
use url::form_urlencoded;

use super::{LARGEST_FORM, layout};
use crate::Server;
use crate::caller::Caller;
use crate::error::{Answer, Error};
use crate::http::gate::{self, Over};
use crate::people::Role;

const PROOF: &str = "proof";

#[derive(Clone, Copy)]
pub enum Cookie {
    /// A login's token.
    Login,
    /// A login that is under way at the OIDC provider.
    Attempt,
}

impl Cookie {
    /// Over TLS, its prefix keeps other hosts of the domain from setting it.
    fn name(self, server: &Server) -> String {
        let prefix = if is_secure(server) { "__Host-" } else { "" };
        match self {
            Self::Login => format!("{prefix}poolwright"),
            Self::Attempt => format!("{prefix}poolwright-attempt"),
        }
    }

    /// Empty if there is none.
    pub fn read(self, server: &Server, headers: &HeaderMap) -> String {
        let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|it| it.to_str().ok());
        let mut pairs =
            lines.flat_map(|it| it.split(';')).filter_map(|it| it.trim().split_once('='));
        pairs.find(|(name, _)| *name == self.name(server)).unwrap_or_default().1.to_owned()
    }

    /// An empty `value` removes it.
    pub fn set(self, server: &Server, value: &str) -> (HeaderName, String) {
        let secure = if is_secure(server) { "; Secure" } else { "" };
        let age = match self {
            _ if value.is_empty() => "; Max-Age=0",
            Self::Attempt => "; Max-Age=600",
            Self::Login => "",
        };
        let name = self.name(server);
        (header::SET_COOKIE, format!("{name}={value}; Path=/; HttpOnly; SameSite=Lax{secure}{age}"))
    }
}

fn is_secure(server: &Server) -> bool {
    server.config.public_url.scheme() == "https"
}

/// Whoever looks at a page.
#[derive(Clone)]
pub struct Visitor {
    pub caller: Caller,
    /// Only our own pages know it, so a form that has it is theirs.
    proof: String,
}

impl Visitor {
    pub fn form(&self, action: &str, content: Markup) -> Markup {
        html! { form method="post" action=(action) { input type="hidden" name=(PROOF) value=(self.proof); (content) } }
    }
}

fn forged() -> Error {
    Error::new(StatusCode::FORBIDDEN, "this form did not come from the console")
        .help("load the page again, and send it from there")
}

/// A browser says where a request comes from, in one header or the other.
fn check_origin(request: &Request) -> Answer<()> {
    let text = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok());
    let host = text("host").or(request.uri().authority().map(|it| it.as_str()));
    let is_ours = match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").map(|it| it.1) == host,
        (None, None) => true,
    };
    if is_ours || request.method() != Method::POST { Ok(()) } else { Err(forged()) }
}

async fn checked(request: Request, proof: &str) -> Answer<Request> {
    check_origin(&request)?;
    if request.method() != Method::POST {
        return Ok(request);
    }
    let (parts, body) = request.into_parts();
    let body =
        to_bytes(body, LARGEST_FORM).await.map_err(|_| Error::invalid("the form is too large"))?;
    // Digests are compared, so the time that it takes tells nothing.
    let is_proven = form_urlencoded::parse(&body)
        .any(|(key, it)| key == PROOF && sha256(&*it) == sha256(proof));
    if is_proven { Ok(Request::from_parts(parts, Body::from(body))) } else { Err(forged()) }
}

/// For a page that needs no login.
pub async fn as_stranger(request: Request, next: Next) -> Response {
    match check_origin(&request) {
        Ok(()) => as_page(None, next.run(request).await),
        Err(error) => as_page(None, error.into_response()),
    }
}

pub async fn admit(
    State((server, role)): State<(Arc<Server>, Role)>,
    connection: Over,
    request: Request,
    next: Next,
) -> Response {
    let secret = Cookie::Login.read(&server, request.headers());
    let wanted = if request.method() == Method::GET { request.uri().path() } else { "/" };
    let login = format!(
        "/login?next={}",
        String::from_iter(form_urlencoded::byte_serialize(wanted.as_bytes()))
    );
    let (proof, mut seen) = (sha256(format!("form {secret}")), None);
    let handle = |mut request: Request| {
        seen = request
            .extensions()
            .get()
            .cloned()
            .map(|caller| Visitor { caller, proof: proof.clone() });
        seen.iter().for_each(|visitor| drop(request.extensions_mut().insert(visitor.clone())));
        let checked = checked(request, &proof);
        async move {
            match checked.await {
                Ok(request) => next.run(request).await,
                Err(error) => error.into_response(),
            }
        }
    };
    let response = gate::admit(&server, &connection, (&secret, role), request, handle).await;
    match response.status() {
        StatusCode::UNAUTHORIZED => {
            ([Cookie::Login.set(&server, "")], Redirect::to(&login)).into_response()
        }
        _ => as_page(seen.as_ref(), response),
    }
}

fn as_page(visitor: Option<&Visitor>, response: Response) -> Response {
    match response.extensions().get::<Failure>() {
        Some(failure) => (response.status(), layout::refusal(visitor, response.status(), failure))
            .into_response(),
        None => response,
    }
}

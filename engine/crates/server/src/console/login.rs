//! Logging in and out, in a browser or for a terminal.

use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use maud::html;
use poolwright_model::text::sha256;
use poolwright_view::words::list;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::form_urlencoded;

use super::layout::{Page, bare_page, facts, page, when};
use super::session::{Cookie, Visitor};
use crate::Server;
use crate::error::{Answer, Error};
use crate::http::On;
use crate::http::tenant::known_digest;
use crate::oidc::Provider;
use crate::records::{Token, new_secret};

pub const CALLBACK: &str = "/login/callback";

#[derive(Deserialize)]
pub struct Next {
    #[serde(default)]
    next: String,
}

/// Only a page of ours, so that a link to the login cannot lead elsewhere.
fn ours(path: &str) -> &str {
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/-".contains(c));
    if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" }
}

pub async fn form(server: On, Query(Next { next }): Query<Next>) -> Page {
    let next = ours(&next);
    let query = form_urlencoded::Serializer::new(String::new()).append_pair("next", next).finish();
    let content = html! {
        @if server.provider.is_some() {
            a.button.primary href={ "/login/provider?" (query) } { "Log in with your company account" }
            p.quiet { "Or with a token from the server's operator." }
        } @else {
            p.quiet { "With a token from the server's operator." }
        }
        form method="post" action="/login" {
            input type="hidden" name="next" value=(next);
            label { "Token" input type="password" name="token" required autocomplete="off"; }
            button.primary[server.provider.is_none()] { "Log in with the token" }
        }
    };
    bare_page("Log in", content)
}

async fn enter(server: &Server, token: &Token, next: &str) -> Answer<Response> {
    let secret = new_secret();
    server.records.log_in(token, &sha256(secret.expose_secret()), "console").await?;
    let cookies =
        [Cookie::Login.set(server, secret.expose_secret()), Cookie::Attempt.set(server, "")];
    Ok((AppendHeaders(cookies), Redirect::to(ours(next))).into_response())
}

#[derive(Deserialize)]
pub struct WithToken {
    token: SecretString,
    #[serde(default)]
    next: String,
}

pub async fn with_token(server: On, form: Form<WithToken>) -> Answer<Response> {
    let token = server.records.token(form.token.expose_secret().trim()).await?;
    let refused =
        || Error::new(StatusCode::UNAUTHORIZED, "the token is unknown, expired or revoked");
    enter(&server, &token.filter(Token::is_live).ok_or_else(refused)?, &form.next).await
}

fn provider(server: &Server) -> Answer<&Provider> {
    server.provider.as_ref().ok_or_else(|| Error::unknown("way to log in"))
}

pub async fn begin(server: On, Query(Next { next }): Query<Next>) -> Answer<Response> {
    let next = BASE64_URL_SAFE_NO_PAD.encode(ours(&next));
    let attempt = format!("{}.{next}", new_secret().expose_secret());
    let url = provider(&server)?
        .begin(&attempt)
        .await
        .map_err(|why| Error(StatusCode::BAD_GATEWAY, why))?;
    Ok(([Cookie::Attempt.set(&server, &attempt)], Redirect::to(url.as_str())).into_response())
}

#[derive(Deserialize)]
pub struct Return {
    state: String,
    code: Option<String>,
}

pub async fn finish(server: On, headers: HeaderMap, back: Query<Return>) -> Answer<Response> {
    let refused = |message| Error::new(StatusCode::UNAUTHORIZED, message);
    let attempt = Cookie::Attempt.read(&server, &headers);
    let (_, next) =
        attempt.split_once('.').ok_or_else(|| refused("this login has lapsed; begin again"))?;
    let next = BASE64_URL_SAFE_NO_PAD.decode(next).unwrap_or_default();
    let code =
        back.code.as_ref().ok_or_else(|| refused("the provider has turned the login down"))?;
    let found = provider(&server)?.finish(&attempt, &back.state, code).await;
    let (person, mut groups) = found.map_err(|why| Error(StatusCode::UNAUTHORIZED, why))?;

    let mut tenants = server.records.tenants().await?;
    groups.retain(|group| tenants.iter().any(|(_, tenant)| tenant.groups.contains_key(group)));
    tenants.retain(|(_, tenant)| !tenant.suspended && !tenant.rights_of(&groups).is_empty());
    let (tenant, _) = tenants.first().ok_or_else(|| {
        Error::new(StatusCode::FORBIDDEN, format!("{person} is in no group that has a role here"))
            .help("ask the server's operator to name one of your groups in a tenant's file")
    })?;
    enter(&server, &Token::of_person(tenant, person, groups), &String::from_utf8_lossy(&next)).await
}

pub async fn log_out(server: On, headers: HeaderMap) -> Answer<Response> {
    if let Some(token) = server.records.token(&Cookie::Login.read(&server, &headers)).await? {
        server.records.log_out(&token).await?;
    }
    Ok(([Cookie::Login.set(&server, "")], Redirect::to("/login")).into_response())
}

/// Those in which the holder has a role. A token that the operator issued is for one alone.
async fn tenants_of(server: &Server, token: &Token) -> Answer<Vec<String>> {
    let Some(groups) = &token.holder.groups else { return Ok(vec![token.tenant.clone()]) };
    let tenants = server.records.tenants().await?.into_iter();
    let own =
        tenants.filter(|(_, tenant)| !tenant.suspended && !tenant.rights_of(groups).is_empty());
    Ok(own.map(|(name, _)| name).collect())
}

pub async fn account(
    server: On,
    visitor: Extension<Visitor>,
    token: Extension<Token>,
) -> Answer<Page> {
    let (caller, mut others) = (&visitor.caller, tenants_of(&server, &token).await?);
    others.retain(|tenant| *tenant != token.tenant);
    let content = html! {
        div.title { h1 { (caller.actor.person) } (visitor.form("/logout", html! { button { "Log out" } })) }
        div.card {
            (facts([
                ("Tenant", html! { (caller.actor.tenant) }),
                ("Roles", html! { (list(&caller.rights)) }),
                ("This login ends", when(token.expires)),
            ]))
        }
        @if !others.is_empty() {
            h2 { "Switch to another tenant" }
            (visitor.form("/account", html! { @for it in others { button name="tenant" value=(it) { (it) } " " } }))
        }
        h2 { "On the command line" }
        pre.card { "export POOLWRIGHT_SERVER=" (server.config.public_url) "\nengine login" }
    };
    Ok(page(&visitor, "", "Account", content))
}

#[derive(Deserialize)]
pub struct Choice {
    tenant: Option<String>,
    #[serde(default)]
    code: String,
}

impl Choice {
    async fn token(&self, server: &Server, token: &Token) -> Answer<Token> {
        let tenant = self.tenant.clone().unwrap_or_else(|| token.tenant.clone());
        let is_own = tenants_of(server, token).await?.contains(&tenant);
        is_own.then(|| Token { tenant, ..token.clone() }).ok_or_else(|| Error::unknown("tenant"))
    }
}

pub async fn switch_tenant(
    server: On,
    token: Extension<Token>,
    choice: Form<Choice>,
) -> Answer<Response> {
    let entered = enter(&server, &choice.token(&server, &token).await?, "/").await?;
    server.records.log_out(&token).await.map(|()| entered)
}

/// A link alone must not be enough to log a stranger's terminal in.
pub fn terminal_code(hash: &str) -> String {
    let digits = sha256(format!("terminal {hash}")).to_uppercase();
    format!("{}-{}", &digits[..4], &digits[4..8])
}

pub async fn terminal(
    server: On,
    visitor: Extension<Visitor>,
    token: Extension<Token>,
    Path(hash): Path<String>,
) -> Answer<Page> {
    let (action, tenants) =
        (format!("/terminal/{}", known_digest(&hash)?), tenants_of(&server, &token).await?);
    let fields = html! {
        label { "The code that your terminal shows" input name="code" required autocomplete="off"; }
        label {
            "Tenant"
            select name="tenant" { @for it in tenants { option selected[it == token.tenant] { (it) } } }
        }
        button.primary { "Log the terminal in" }
    };
    let content = html! {
        h1 { "Log a terminal in" }
        p.warn {
            "Go on only if you have just run " code { "engine login" } " yourself. Whoever ran it will act as "
            b { (visitor.caller.actor.person) } "."
        }
        div.card { (visitor.form(&action, fields)) }
    };
    Ok(page(&visitor, "", "Log a terminal in", content))
}

pub async fn confirm_terminal(
    server: On,
    visitor: Extension<Visitor>,
    token: Extension<Token>,
    Path(hash): Path<String>,
    choice: Form<Choice>,
) -> Answer<Page> {
    if !choice.code.trim().eq_ignore_ascii_case(&terminal_code(known_digest(&hash)?)) {
        return Err(Error::invalid("that is not the code that the terminal shows"));
    }
    server.records.log_in(&choice.token(&server, &token).await?, &hash, "terminal").await?;
    let content = html! { h1 { "The terminal is logged in" } p { "You can close this page." } };
    Ok(page(&visitor, "", "Logged in", content))
}

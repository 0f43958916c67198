//! The web console. Its pages are made here from the API's own handlers, so they show and allow
//! exactly what the API does. Its one script only keeps a page up to date.

mod clusters;
mod layout;
mod login;
mod run;
mod runs;
mod session;
mod tenant;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{get, post};

pub use self::login::{CALLBACK, terminal_code};
use crate::Server;
use crate::http::gate::admit_stranger;
use crate::people::Role::{Apply, Plan, View};

const LARGEST_FORM: usize = 16 << 10;
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
         img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub fn router(server: &Arc<Server>) -> Router<Arc<Server>> {
    let asset = |kind: &'static str, text: String| get(([(header::CONTENT_TYPE, kind)], text));
    let style = [poolwright_view::html::STYLE, include_str!("console.css")].concat();
    let open = Router::new()
        .route("/console.css", asset("text/css", style))
        .route("/console.js", asset("text/javascript", include_str!("console.js").into()))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg").into()))
        .route("/login", get(login::form).post(login::with_token))
        .route("/login/provider", get(login::begin))
        .route(CALLBACK, get(login::finish))
        .route_layer(from_fn_with_state(server.clone(), admit_stranger))
        .route_layer(from_fn(session::as_stranger));
    let pages = [
        ("/", View, get(clusters::list)),
        ("/clusters/{cluster}", View, get(clusters::one)),
        ("/clusters/{cluster}/kubeconfig", Apply, post(clusters::kubeconfig)),
        ("/runs", View, get(runs::list)),
        ("/runs/{run}", View, get(run::page)),
        ("/runs/{run}/approve", Apply, post(run::approve)),
        ("/runs/{run}/reject", Apply, post(run::reject)),
        ("/runs/{run}/cancel", Plan, post(run::cancel)),
        ("/audit", View, get(tenant::audit)),
        ("/quotas", View, get(tenant::quotas)),
        ("/account", View, get(login::account).post(login::switch_tenant)),
        ("/terminal/{hash}", View, get(login::terminal).post(login::confirm_terminal)),
    ];
    let all = pages.into_iter().fold(open, |router, (path, role, page)| {
        router.route(
            path,
            page.route_layer(from_fn_with_state((server.clone(), role), session::admit)),
        )
    });
    // It must work for a suspended tenant too.
    let logout =
        post(login::log_out).route_layer(from_fn_with_state(server.clone(), admit_stranger));
    all.route("/logout", logout.route_layer(from_fn(session::as_stranger)))
        .route_layer(DefaultBodyLimit::max(LARGEST_FORM))
        .route_layer(map_response(with_headers))
}

async fn with_headers(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

//! Lends the engine's connection to `helm`, so that it goes through the bastion, finds whichever
//! API server answers, and never holds a credential. What a killed engine leaves behind is cut off.

use std::convert::Infallible;
use std::sync::Arc;

use http::{Request, Response, StatusCode, Version, header};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use poolwright_model::failure::Doing;
use poolwright_model::{Failure, Result};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::transport::{Answer, Transport};

const LARGEST_REQUEST: usize = 16 << 20;

/// Serves on loopback until it is dropped.
pub(crate) struct Gateway {
    /// Its path is the password: Kubernetes' client sends no other without TLS.
    pub url: String,
    _serving: JoinSet<()>,
}

impl Gateway {
    pub(super) async fn open(transport: Arc<Transport>) -> Result<Self> {
        const DOING: &str = "opening a local port for helm";
        let listener = TcpListener::bind("127.0.0.1:0").await.doing(DOING)?;
        let password: Arc<str> = hex::encode(rand::random::<[u8; 16]>()).into();
        let url = format!("http://{}/{password}", listener.local_addr().doing(DOING)?);
        let mut serving = JoinSet::new();
        serving.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (transport, password) = (transport.clone(), password.clone());
                let service = service_fn(move |request| {
                    let (transport, password) = (transport.clone(), password.clone());
                    async move {
                        let answer = forward(&transport, &password, request).await;
                        Ok::<_, Infallible>(answer.unwrap_or_else(|failure| {
                            refusal(StatusCode::SERVICE_UNAVAILABLE, failure.message)
                        }))
                    }
                });
                let mut server = http1::Builder::new();
                server.timer(TokioTimer::new());
                connections.spawn(server.serve_connection(TokioIo::new(stream), service));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { url, _serving: serving })
    }
}

async fn forward(
    transport: &Transport,
    password: &str,
    request: Request<Incoming>,
) -> Result<Answer> {
    let (mut head, body) = request.into_parts();
    let target = head.uri.to_string();
    let (given, path) = target.split_at_checked(password.len() + 1).unwrap_or_default();
    // Digests are compared, so that the time it takes tells nothing.
    let digest = poolwright_model::text::sha256;
    if digest(given.to_owned()) != digest(format!("/{password}")) || !path.starts_with('/') {
        return Ok(refusal(StatusCode::FORBIDDEN, String::new()));
    }
    (head.uri, head.version) = (path.parse().doing("reading the path")?, Version::HTTP_2);
    head.headers.remove(header::HOST);
    let body = Limited::new(body, LARGEST_REQUEST).collect().await;
    let body = body.map_err(|error| Failure::new(error.to_string()))?.to_bytes();
    let mut answer = transport.send(&head, body).await?;
    *answer.version_mut() = Version::HTTP_11;
    Ok(answer)
}

fn refusal(status: StatusCode, message: String) -> Answer {
    let mut answer = Response::new(Either::Left(Full::from(message)));
    *answer.status_mut() = status;
    answer
}

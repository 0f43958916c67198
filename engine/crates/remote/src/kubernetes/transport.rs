//! Carries a request to whichever API server answers. Every request that we make can be repeated.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, request};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use poolwright_model::failure::Doing;
use poolwright_model::{Failure, FailureKind, Result};
use rustls::AlertDescription;
use rustls::CertificateError::{BadSignature, ExpiredContext, NotValidYetContext, UnknownIssuer};
use rustls::pki_types::ServerName;
use tokio::sync::Mutex;
use tokio_rustls::TlsConnector;

use crate::dialer::Dialer;
use crate::tcp::authority;
use crate::waiting::{Transient, within};

/// In every API server's certificate, whatever address it is reached at.
const SERVER_NAME: &str = "kubernetes";
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Finds a server that has lost power long before `ANSWER` does.
const PING: Duration = Duration::from_secs(5);
/// An admission webhook may take 30 s.
const ANSWER: Duration = Duration::from_secs(40);
const LARGEST_ANSWER: usize = 128 << 20;

type Sender = SendRequest<Full<Bytes>>;
/// Read whole, so that it can be asked for again, unless it is a watch and has no end.
pub(super) type Answer = Response<Either<Full<Bytes>, Incoming>>;

pub(super) struct Transport {
    dialer: Dialer,
    tls: TlsConnector,
    servers: Vec<Server>,
    /// The server that answered last.
    preferred: AtomicUsize,
}

struct Server {
    host: String,
    port: u16,
    sender: Mutex<Option<Sender>>,
}

impl Transport {
    pub(super) fn new(
        dialer: Dialer,
        mut tls: rustls::ClientConfig,
        servers: &[(String, u16)],
    ) -> Self {
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let servers = servers
            .iter()
            .map(|(host, port)| Server {
                host: host.clone(),
                port: *port,
                sender: Mutex::default(),
            })
            .collect();
        Self { dialer, tls: Arc::new(tls).into(), servers, preferred: AtomicUsize::new(0) }
    }

    pub(super) async fn send(&self, head: &request::Parts, body: Bytes) -> Result<Answer> {
        let first = self.preferred.load(Ordering::Relaxed);
        let (mut failures, mut unwell) = (Vec::new(), None);
        for index in (first..self.servers.len()).chain(0..first) {
            let server = &self.servers[index];
            match self.ask(server, head, body.clone()).await {
                Ok(response) if may_be_starting(response.status()) => unwell = Some(response),
                Ok(response) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(response);
                }
                Err(failure) => {
                    server.sender.lock().await.take();
                    failures.push(as_refusal(failure));
                }
            }
        }
        unwell.ok_or_else(|| none_answered(failures))
    }

    async fn ask(&self, server: &Server, head: &request::Parts, body: Bytes) -> Result<Answer> {
        let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
        let address = authority(&server.host, server.port);
        let doing = format!("asking the Kubernetes API at {address}");
        let mut request = Request::from_parts(head.clone(), Full::new(body));
        *request.uri_mut() = format!("https://{address}{}", head.uri).parse().doing(&doing)?;
        let agent = http::HeaderValue::from_static("poolwright");
        request.headers_mut().entry(http::header::USER_AGENT).or_insert(agent);

        let mut sender = {
            let mut kept = server.sender.lock().await;
            match &*kept {
                Some(sender) if !sender.is_closed() => sender.clone(),
                _ => kept.insert(self.connect(server, &doing).await?).clone(),
            }
        };
        let exchange = async {
            let (head, body) = sender.send_request(request).await.transient(&doing)?.into_parts();
            if is_watch {
                return Ok(Response::from_parts(head, Either::Right(body)));
            }
            let body = Limited::new(body, LARGEST_ANSWER).collect().await;
            let body = body.map_err(|error| Failure::unreachable(format!("{doing}: {error}")))?;
            Ok(Response::from_parts(head, Either::Left(Full::new(body.to_bytes()))))
        };
        within(ANSWER, &doing, exchange).await?
    }

    async fn connect(&self, server: &Server, doing: &str) -> Result<Sender> {
        let stream = self.dialer.dial(&server.host, server.port).await?;
        let name = ServerName::try_from(SERVER_NAME).doing(doing)?;
        let stream = within(HANDSHAKE, doing, self.tls.connect(name, stream)).await?;
        let stream = stream.map_err(|error| {
            let failure = Failure::caused(doing, &error);
            match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)) => failure
                    .help("another cluster, or a proxy that ends TLS, answers at this address"),
                // rustls says for how many seconds, which would make each plan differ from the last.
                Some(rustls::Error::InvalidCertificate(ExpiredContext { .. })) => {
                    Failure::unreachable(format!("{doing}: its certificate has expired"))
                        .help("`engine renew` renews it")
                }
                Some(rustls::Error::InvalidCertificate(NotValidYetContext { .. })) => {
                    Failure::unreachable(format!("{doing}: its certificate is not valid yet"))
                        .help("its clock or this computer's is wrong")
                }
                _ => failure.unanswered(),
            }
        })?;
        let handshake = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING)
            .keep_alive_timeout(2 * PING)
            .handshake(TokioIo::new(stream));
        let (sender, connection) = within(HANDSHAKE, doing, handshake).await?.transient(doing)?;
        tokio::spawn(connection);
        Ok(sender)
    }
}

/// A server that checks client certificates in the handshake sends an alert in place of a 401. In
/// TLS 1.3 it comes with the first read, and HTTP/2 passes on only its words.
fn as_refusal(failure: Failure) -> Failure {
    let alert = rustls::Error::AlertReceived(AlertDescription::CertificateExpired).to_string();
    match failure.message.contains(&alert) {
        true => Failure::unauthorized(failure.message),
        false => failure,
    }
}

/// A server that has just started refuses everything until it has read the roles.
fn may_be_starting(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::FORBIDDEN
}

fn none_answered(mut failures: Vec<Failure>) -> Failure {
    let refusal = failures.iter().position(|failure| failure.kind == FailureKind::Unauthorized);
    if let Some(index) = refusal.or((failures.len() == 1).then_some(0)) {
        return failures.remove(index);
    }
    let reasons: Vec<&str> = failures.iter().map(|failure| failure.message.as_str()).collect();
    let failure =
        Failure::unreachable("no Kubernetes API server answers").detail(reasons.join("\n"));
    Failure { transient: failures.iter().any(|failure| failure.transient), ..failure }
}

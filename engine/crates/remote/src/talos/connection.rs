//! One gRPC connection to one machine.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::Stream;
use http::Uri;
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use poolwright_model::failure::Doing;
use poolwright_model::fleet::Target;
use poolwright_model::text::printable;
use poolwright_model::{Failure, Result};
use prost::Message;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};
use tokio_rustls::TlsConnector;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::PORT;
use super::messages::{Acknowledgement, Data, ReadRequest};
use crate::Dialer;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(20);
const MACHINE_SERVICE: &str = "/machine.MachineService/";
pub const LARGEST_FILE: usize = 1 << 20;
/// Talos gives these no code of their own, and waiting mends none of them.
const REFUSALS: [&str; 3] =
    ["error validating installer image", "etcd member count", "operation via API"];

pub struct Connection(Grpc<Channel>);

pub enum ConnectError {
    /// The machine's certificate is not from the cluster's authority.
    Stranger,
    Other(Failure),
}

impl From<Failure> for ConnectError {
    fn from(failure: Failure) -> Self {
        Self::Other(failure)
    }
}

impl From<ConnectError> for Failure {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::Stranger => Self::transient(
                "the Talos API does not have this cluster's certificate: \
                 the machine is in maintenance mode, or belongs to another cluster",
            ),
            ConnectError::Other(failure) => failure,
        }
    }
}

impl Connection {
    /// The certificate is checked against the machine's name. That holds behind a floating
    /// address, and keeps a call from reaching another node that has taken over the address.
    pub async fn open(
        dialer: &Dialer,
        target: &Target,
        mut tls: ClientConfig,
    ) -> Result<Self, ConnectError> {
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let name = ServerName::try_from(target.machine.clone())
            .doing("using the machine's name in TLS")?;
        let stream = dialer.dial(&target.address.to_string(), PORT).await?;
        let handshake = TlsConnector::from(Arc::new(tls)).connect(name, stream);
        let stream = tokio::time::timeout(HANDSHAKE_DEADLINE, handshake)
            .await
            .map_err(|_| Failure::unreachable("the Talos API did not finish its TLS handshake"))?
            .map_err(handshake_error)?;

        let mut stream = Some(TokioIo::new(stream));
        let once = tower::service_fn(move |_: Uri| {
            std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let channel = Endpoint::from_static("http://talos")
            .origin(Uri::from_static("https://talos"))
            .connect_with_connector(once)
            .await
            .map_err(|error| interrupted(&error))?;
        Ok(Self(Grpc::new(channel)))
    }

    pub async fn unary<Reply: Message + Default + 'static>(
        &mut self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<Reply, Status> {
        let path = self.prepare(method).await?;
        Ok(self.0.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
    }

    pub async fn stream<Reply: Message + Default + 'static>(
        &mut self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<Streaming<Reply>, Status> {
        let path = self.prepare(method).await?;
        let reply = self.0.server_streaming(Request::new(request), path, ProstCodec::default());
        Ok(reply.await?.into_inner())
    }

    pub async fn upload(
        &mut self,
        method: &str,
        pieces: impl Stream<Item = Data> + Send + 'static,
    ) -> Result<Acknowledgement, Status> {
        let path = self.prepare(method).await?;
        let reply = self.0.client_streaming(Request::new(pieces), path, ProstCodec::default());
        Ok(reply.await?.into_inner())
    }

    pub async fn read(&mut self, path: &str) -> Result<Vec<u8>> {
        let request = ReadRequest { path: path.to_owned() };
        self.download("Read", request, LARGEST_FILE).await.map_err(failure)
    }

    /// Joins a stream of at most `limit` bytes.
    pub async fn download(
        &mut self,
        method: &str,
        request: impl Message + 'static,
        limit: usize,
    ) -> Result<Vec<u8>, Status> {
        let mut stream = self.stream::<Data>(method, request).await?;
        let mut bytes = Vec::new();
        while let Some(piece) = stream.message().await? {
            if bytes.len() + piece.bytes.len() > limit {
                return Err(Status::out_of_range(format!("the reply is over {limit} bytes")));
            }
            bytes.extend(piece.bytes);
        }
        Ok(bytes)
    }

    /// A method of another service than the machine's is given with its whole path.
    async fn prepare(&mut self, method: &str) -> Result<PathAndQuery, Status> {
        self.0.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let service = if method.starts_with('/') { "" } else { MACHINE_SERVICE };
        PathAndQuery::try_from(format!("{service}{method}"))
            .map_err(|error| Status::invalid_argument(error.to_string()))
    }
}

/// Whether Talos itself sent `status`, which otherwise stands for a broken connection.
pub fn is_answer(status: &Status) -> bool {
    status.source().is_none()
}

pub fn failure(status: Status) -> Failure {
    if let Some(cause) = status.source() {
        return interrupted(cause);
    }
    // Talos reports a service that is still starting with almost any other code.
    let lasting = matches!(
        status.code(),
        Code::InvalidArgument
            | Code::OutOfRange
            | Code::PermissionDenied
            | Code::Unauthenticated
            | Code::Unimplemented
    ) || REFUSALS.iter().any(|words| status.message().contains(words));
    let message = format!("the Talos API answered: {}", printable(status.message()));
    Failure { transient: !lasting, ..Failure::step(message) }
}

fn interrupted(error: &(dyn Error + 'static)) -> Failure {
    Failure::caused("the connection to the Talos API failed", error).unanswered()
}

fn handshake_error(error: io::Error) -> ConnectError {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        // Talos authorities share one subject, so another's shows as a bad signature.
        Some(rustls::Error::InvalidCertificate(
            CertificateError::UnknownIssuer
            | CertificateError::BadSignature
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        )) => ConnectError::Stranger,
        _ => interrupted(&error).into(),
    }
}

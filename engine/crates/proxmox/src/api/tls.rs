//! Which server certificates are trusted.

use std::sync::Arc;
use std::time::Duration;

use poolwright_model::failure::{Doing, FailureKind};
use poolwright_model::{Failure, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, SignatureScheme};
use sha2::{Digest, Sha256};
use url::Url;

use super::reply::CONNECTION_HELP;
use crate::Trust;

/// The certificate that a server showed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Presented {
    pub fingerprint: [u8; 32],
    /// The operating system's authorities vouch for it.
    pub trusted: bool,
}

/// Looks at the certificate of `endpoint` without sending it any credentials.
pub async fn presented_certificate(endpoint: &Url) -> Result<Presented> {
    let visit = async |trust: Trust| {
        let request = client(&trust, true)?.get(endpoint.clone()).timeout(Duration::from_secs(20));
        (request.send().await)
            .doing_as(FailureKind::Unreachable, format!("cannot reach {endpoint}"))
            .map_err(|failure| failure.help(CONNECTION_HELP))
    };
    let response = visit(Trust::Anything).await?;
    let certificate = response.extensions().get::<reqwest::tls::TlsInfo>();
    let certificate = certificate
        .and_then(|info| info.peer_certificate())
        .ok_or_else(|| Failure::site(format!("{endpoint} showed no certificate")))?;
    Ok(Presented {
        fingerprint: Sha256::digest(certificate).into(),
        trusted: visit(Trust::System).await.is_ok(),
    })
}

/// As Proxmox shows it: `AB:CD:…`.
pub fn format_fingerprint(fingerprint: &[u8; 32]) -> String {
    fingerprint.map(|byte| format!("{byte:02X}")).join(":")
}

/// With or without the colons.
pub fn parse_fingerprint(text: &str) -> Option<[u8; 32]> {
    hex::FromHex::from_hex(text.trim().replace(':', "")).ok()
}

#[allow(deprecated, reason = "ring is the one TLS backend in the tree")]
fn cryptography() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}

pub fn client(trust: &Trust, uses_tls: bool) -> Result<reqwest::Client> {
    cryptography().install_default().ok();
    let builder = reqwest::Client::builder()
        .http1_only()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        // The server closes a connection that has been idle for five seconds.
        .pool_idle_timeout(Duration::from_secs(3))
        .tls_info(*trust == Trust::Anything);
    let builder = match trust {
        Trust::System if uses_tls => builder,
        // Reading the system's authorities takes a while, and a server connects for every run.
        Trust::System => builder.tls_certs_only([]),
        Trust::Anything => builder.tls_danger_accept_invalid_certs(true),
        Trust::Authority(pem) => {
            let roots = reqwest::Certificate::from_pem_bundle(pem)
                .doing_as(FailureKind::Invalid, "cannot read `ca-file`")?;
            if roots.is_empty() {
                return Err(Failure::invalid("`ca-file` holds no PEM certificate")
                    .help("copy /etc/pve/pve-root-ca.pem from a Proxmox host"));
            }
            builder.tls_certs_only(roots)
        }
        Trust::Fingerprint(fingerprints) => {
            let provider = Arc::new(cryptography());
            let algorithms = provider.signature_verification_algorithms;
            let pinned = Pinned { fingerprints: fingerprints.clone(), algorithms };
            let config = rustls::ClientConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()
                .doing("cannot set up TLS")?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(pinned))
                .with_no_client_auth();
            builder.tls_backend_preconfigured(config)
        }
    };
    builder.build().doing("cannot set up TLS")
}

#[derive(Debug)]
struct Pinned {
    fingerprints: Vec<[u8; 32]>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let shown: [u8; 32] = Sha256::digest(certificate).into();
        if self.fingerprints.contains(&shown) {
            return Ok(ServerCertVerified::assertion());
        }
        Err(rustls::Error::General(format!(
            "the server's certificate has the fingerprint {}, not the pinned one",
            format_fingerprint(&shown)
        )))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

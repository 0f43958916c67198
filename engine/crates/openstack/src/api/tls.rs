//! The HTTP client, and which certificates it trusts.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use poolwright_model::failure::Doing;
use poolwright_model::{Failure, Result};
use reqwest::{Client, Identity};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::config::Config;

const SETTING_UP: &str = "cannot set up TLS";
const USING_KEY: &str = "cannot use `cert` and `key`";

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).doing(format!("cannot read {}", path.display()))
}

#[expect(deprecated, reason = "ring is the one TLS backend, though it has no post-quantum keys")]
pub fn client(config: &Config) -> Result<Client> {
    rustls::crypto::ring::default_provider().install_default().ok();
    let builder = Client::builder()
        .user_agent(concat!("poolwright/", env!("CARGO_PKG_VERSION")))
        // A redirect would take the token to wherever it points.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(15))
        // Below Apache's five seconds, so that no request meets a connection that is closing.
        .pool_idle_timeout(Duration::from_secs(4))
        .tls_danger_accept_invalid_certs(!config.verify);
    let files = config.client_files.iter().map(PathBuf::as_path).map(read);
    let own = files.collect::<Result<Vec<_>>>()?.join(&b'\n');
    let builder = match config.ca_file.as_ref().filter(|_| config.verify) {
        Some(path) => builder.tls_backend_preconfigured(trusting(path, &own)?),
        None if own.is_empty() => builder,
        None => builder.identity(Identity::from_pem(&own).doing(USING_KEY)?),
    };
    builder.build().doing(SETTING_UP)
}

/// `own` is the client's certificate and key in PEM, or empty.
#[expect(deprecated, reason = "`client` has installed ring")]
fn trusting(path: &Path, own: &[u8]) -> Result<ClientConfig> {
    let certificates = |pem| Vec::from_iter(CertificateDer::pem_slice_iter(pem).flatten());
    let pem = read(path)?;
    let (named, mut roots) = (certificates(&pem), RootCertStore::empty());
    if roots.add_parsable_certificates(named.clone()).0 == 0 {
        return Err(Failure::invalid(format!("{} holds no PEM certificate", path.display())));
    }
    let by_chain = WebPkiServerVerifier::builder(roots.into()).build().doing(SETTING_UP)?;
    let verifier = Arc::new(Verifier { named, by_chain });
    let builder = ClientConfig::builder().dangerous().with_custom_certificate_verifier(verifier);
    if own.is_empty() {
        return Ok(builder.with_no_client_auth());
    }
    let key = PrivateKeyDer::from_pem_slice(own).doing(USING_KEY)?;
    builder.with_client_auth_cert(certificates(own), key).doing(USING_KEY)
}

/// `openssl req -x509` makes a server's certificate an authority's too, and WebPKI refuses such a
/// one. It is taken if `cacert` holds that very certificate.
#[derive(Debug)]
struct Verifier {
    named: Vec<CertificateDer<'static>>,
    by_chain: Arc<WebPkiServerVerifier>,
}

type Signed = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.by_chain.verify_server_cert(shown, chain, name, ocsp, now) {
            // Its dates are checked before this objection, which has no case of its own.
            Err(Error::InvalidCertificate(rustls::CertificateError::Other(_)))
                if self.named.contains(shown) =>
            {
                verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        text: &[u8],
        by: &CertificateDer<'_>,
        it: &DigitallySignedStruct,
    ) -> Signed {
        self.by_chain.verify_tls12_signature(text, by, it)
    }

    fn verify_tls13_signature(
        &self,
        text: &[u8],
        by: &CertificateDer<'_>,
        it: &DigitallySignedStruct,
    ) -> Signed {
        self.by_chain.verify_tls13_signature(text, by, it)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_chain.supported_verify_schemes()
    }
}

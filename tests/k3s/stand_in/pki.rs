//! The cluster's authority.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

const NAMES: [&str; 4] = ["kubernetes", "127.0.0.1", "10.77.0.10", "10.77.0.11"];
const DAY: Duration = Duration::from_secs(86_400);

pub struct Pki(CertifiedIssuer<'static, KeyPair>);

impl Pki {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "stand-in-ca");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn authority(&self) -> String {
        self.0.pem()
    }

    /// A certificate for a year, of which `days_left` are left, and its key. Both are in PEM.
    pub fn issue(&self, days_left: u32) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(NAMES.map(String::from)).unwrap();
        let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap();
        params.not_after = now + DAY * days_left - Duration::from_secs(60);
        params.not_before = params.not_after - DAY * 365;
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    pub fn router(self) -> Router {
        let (authority, pki) = (self.authority(), Arc::new(self));
        let issue = move |Path(days_left)| {
            let (certificate, key) = pki.issue(days_left);
            std::future::ready(certificate + &pki.authority() + &key)
        };
        Router::new()
            .route("/cacerts", get(authority))
            .route("/stand-in/certificate/{days}", get(issue))
    }
}

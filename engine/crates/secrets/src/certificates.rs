//! Certificate authorities and client certificates, and when a certificate is due for renewal.

use jiff::{SignedDuration, Timestamp};
use poolwright_model::failure::Doing;
use poolwright_model::observation::{Expiry, Urgency};
use poolwright_model::text::printable;
use poolwright_model::wit::bootstrap::{Authority, ClientCertificate, KeyAlgorithm, Subject};
use poolwright_model::{Failure, Result, Secret};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use secrecy::ExposeSecret;
use time::{Duration, OffsetDateTime};
use x509_parser::certificate::X509Certificate;

use crate::keys::{self, CERTIFICATE, PKCS8};

/// A new machine's clock may be behind until it has reached a time server.
const BACKDATING: Duration = Duration::hours(1);
const YEAR: Duration = Duration::days(365);

const RENEWAL_NOTICE: SignedDuration = SignedDuration::from_hours(90 * 24);
/// What kubeadm and the controller manager take off `notBefore`.
const USUAL_BACKDATING: SignedDuration = SignedDuration::from_mins(5);
const LONGEST_BUNDLE: usize = 1 << 20;
const LONGEST_NAME: usize = 64;

/// A certificate and its key, in PEM.
pub struct Pair {
    pub certificate: Secret,
    pub key: Secret,
}

impl Pair {
    fn new(certificate: &rcgen::Certificate, key: &KeyPair) -> Self {
        Self {
            certificate: keys::encode(CERTIFICATE, certificate.der()),
            key: keys::encode(PKCS8, key.serialized_der()),
        }
    }
}

pub fn authority(wanted: &Authority) -> Result<Pair> {
    let (mut params, key) = start(wanted.algorithm, &wanted.subject, YEAR * 10)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
    Ok(Pair::new(&params.self_signed(&key).doing("signing")?, &key))
}

pub fn client(wanted: &ClientCertificate, issuer: &Pair) -> Result<Pair> {
    let issuer = signer(issuer).map_err(|e| e.during(format!("its issuer `{}`", wanted.issuer)))?;
    let (mut params, key) = start(wanted.algorithm, &wanted.subject, YEAR)?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.use_authority_key_identifier_extension = true;
    Ok(Pair::new(&params.signed_by(&key, &issuer).doing("signing")?, &key))
}

/// A request for a client certificate, in PEM, and its new key.
pub fn signing_request(user: &str, group: &str) -> Result<(String, Secret)> {
    let subject = Subject { common_name: Some(user.into()), organisation: Some(group.into()) };
    let (params, key) = start(KeyAlgorithm::EcdsaP256, &subject, YEAR)?;
    let request = params.serialize_request(&key).and_then(|request| request.pem());
    Ok((request.doing("making a signing request")?, keys::encode(PKCS8, key.serialized_der())))
}

fn start(
    algorithm: KeyAlgorithm,
    subject: &Subject,
    life: Duration,
) -> Result<(CertificateParams, KeyPair)> {
    let key = KeyPair::try_from(keys::generate(algorithm)?).doing("reading a new key")?;
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.not_before = now - BACKDATING;
    params.not_after = now + life;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.distinguished_name = DistinguishedName::new();
    if let Some(organisation) = &subject.organisation {
        params.distinguished_name.push(DnType::OrganizationName, organisation.as_str());
    }
    if let Some(name) = &subject.common_name {
        params.distinguished_name.push(DnType::CommonName, name.as_str());
    }
    Ok((params, key))
}

fn signer(pair: &Pair) -> Result<Issuer<'static, KeyPair>> {
    let certificate = keys::block(pair.certificate.expose_secret(), CERTIFICATE)?;
    let key = keys::to_pkcs8(&keys::block(pair.key.expose_secret(), PKCS8)?)?;
    let key = KeyPair::try_from(key).doing("reading the key")?;
    if *parse(certificate.contents())?.public_key().subject_public_key.data != *key.public_key_raw()
    {
        return Err(Failure::new("the key does not belong to the certificate"));
    }
    Issuer::from_ca_cert_der(&certificate.contents().into(), key).doing("reading the certificate")
}

pub fn parse(der: &[u8]) -> Result<X509Certificate<'_>> {
    let parsed = x509_parser::parse_x509_certificate(der);
    Ok(parsed.map_err(|_| Failure::new("the certificate is damaged"))?.1)
}

/// What is read from a certificate. Its signature is not checked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    /// The subject's common name, or else all of the subject.
    pub name: String,
    pub is_authority: bool,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Certificate {
    /// It is due in its last 90 days, or in the last third of its life if that is shorter.
    pub fn expiry(&self, now: Timestamp) -> Expiry {
        let span = self.not_after.duration_since(self.not_before);
        let lifetime = if span > USUAL_BACKDATING { span - USUAL_BACKDATING } else { span };
        let urgency = match self.not_after.duration_since(now) {
            left if left.is_negative() => Urgency::Lapsed,
            left if left < RENEWAL_NOTICE.min(lifetime / 3) => Urgency::Due,
            _ => Urgency::None,
        };
        Expiry { at: self.not_after, urgency }
    }

    /// The first date and the greatest urgency of those that a renewal replaces.
    pub fn first_expiry(all: &[Self], now: Timestamp) -> Option<Expiry> {
        let leaves = all.iter().filter(|certificate| !certificate.is_authority);
        leaves
            .map(|leaf| leaf.expiry(now))
            .reduce(|a, b| Expiry { at: a.at.min(b.at), urgency: a.urgency.max(b.urgency) })
    }
}

/// The certificates in untrusted PEM. There is at least one, and other blocks are passed over.
pub fn certificates_in(text: &[u8]) -> Result<Vec<Certificate>> {
    if text.len() > LONGEST_BUNDLE {
        return Err(Failure::new("there is more than 1 MiB of certificates"));
    }
    let damaged = || Failure::new("a certificate is damaged");
    let mut found = Vec::new();
    let blocks = pem::parse_many(text).map_err(|_| damaged())?;
    for block in blocks.iter().filter(|block| block.tag() == CERTIFICATE) {
        let certificate = parse(block.contents())?;
        let (subject, validity) = (certificate.subject(), certificate.validity());
        let name = subject.iter_common_name().find_map(|name| name.as_str().ok());
        let name = name.map_or_else(|| subject.to_string(), str::to_owned);
        // RFC 5280's date for "never" is a day past the last one that can be represented.
        let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
        found.push(Certificate {
            name: printable(&name).replace('\n', " ").chars().take(LONGEST_NAME).collect(),
            is_authority: certificate.is_ca(),
            not_before: time(validity.not_before.timestamp()),
            not_after: time(validity.not_after.timestamp()),
        });
    }
    if found.is_empty() { Err(Failure::new("there is no certificate in PEM")) } else { Ok(found) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: i64 = 60;
    const DAY: i64 = 86_400;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + seconds).unwrap()
    }

    fn leaf(from: i64, to: i64) -> Certificate {
        let (not_before, not_after) = (at(from), at(to));
        Certificate { name: String::new(), is_authority: false, not_before, not_after }
    }

    #[test]
    fn a_certificate_is_due_in_its_last_third_or_its_last_90_days() {
        for (backdating, lifetime, notice) in [
            (5 * MINUTE, MINUTE, 20),
            (5 * MINUTE, 3 * MINUTE, MINUTE),
            (0, 3 * MINUTE, MINUTE),
            (5 * MINUTE, 30 * DAY, 10 * DAY),
            (5 * MINUTE, 365 * DAY, 90 * DAY),
            (3000 * DAY, 365 * DAY, 90 * DAY),
        ] {
            let times = [0, lifetime - notice, lifetime - notice + 1, lifetime + 1];
            assert_eq!(
                times.map(|now| leaf(-backdating, lifetime).expiry(at(now)).urgency),
                [Urgency::None, Urgency::None, Urgency::Due, Urgency::Lapsed],
                "{lifetime} s"
            );
        }
    }

    #[test]
    fn any_leaf_makes_a_machine_due_and_no_authority_does() {
        let lapsed = Certificate { is_authority: true, ..leaf(-DAY, -1) };
        let all = [lapsed, leaf(0, DAY), leaf(-300 * DAY, 65 * DAY)];
        let first = Certificate::first_expiry(&all, at(0));
        assert_eq!(first, Some(Expiry { at: at(DAY), urgency: Urgency::Due }));
        assert_eq!(Certificate::first_expiry(&all[..1], at(0)), None);
    }

    #[test]
    fn certificates_are_found_among_other_text_and_rubbish_is_refused() {
        let subject = Subject { common_name: Some("a\u{1b}\nb".into()), organisation: None };
        let pair = authority(&Authority { algorithm: KeyAlgorithm::EcdsaP256, subject }).unwrap();
        let pem = pair.certificate.expose_secret();
        let found = certificates_in(&[b"note\n", pair.key.expose_secret(), pem].concat()).unwrap();
        assert!(matches!(&found[..], [only] if only.is_authority && only.name == "a\\u{1b} b"));

        let hollow = keys::encode(CERTIFICATE, b"rubbish");
        for bad in [&b""[..], hollow.expose_secret(), &pem.repeat(4000)] {
            assert!(certificates_in(bad).is_err());
        }
    }
}

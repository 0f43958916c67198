//! Talos's secrets bundle, which the host either generates or reads from a `secrets.yaml`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use poolwright_sdk::flavour::*;

use crate::NODES;

/// The name under `secrets` of a user's `secrets.yaml`.
const BUNDLE: &str = "talos";
const ADMIN: &str = "talos-admin";
const SERVICE_ACCOUNT: &str = "service-account";
const PATCH_PREFIX: &str = "patch-";
const CONTROL_PLANES: &[&str] = &[CONTROL_PLANE];
const ED25519_LABEL: &str = "ED25519 PRIVATE KEY";

pub struct Ca {
    name: &'static str,
    /// Its key under `certs` in the bundle.
    field: &'static str,
    algorithm: KeyAlgorithm,
    organisation: Option<&'static str>,
}

pub const TALOS_CA: Ca = Ca::new("talos-ca", "os", KeyAlgorithm::Ed25519, Some("talos"));
pub const KUBERNETES_CA: Ca =
    Ca::new("kubernetes-ca", "k8s", KeyAlgorithm::EcdsaP256, Some("kubernetes"));
pub const ETCD_CA: Ca = Ca::new("etcd-ca", "etcd", KeyAlgorithm::EcdsaP256, Some("etcd"));
pub const AGGREGATOR_CA: Ca =
    Ca::new("aggregator-ca", "k8saggregator", KeyAlgorithm::EcdsaP256, None);

impl Ca {
    const fn new(
        name: &'static str,
        field: &'static str,
        algorithm: KeyAlgorithm,
        organisation: Option<&'static str>,
    ) -> Self {
        Self { name, field, algorithm, organisation }
    }
}

/// A secret that the configuration holds as one word.
pub struct Word {
    name: &'static str,
    /// Its place in the bundle.
    pointer: &'static str,
    /// How 32 random bytes are spelt. None for a token.
    encoding: Option<Transform>,
    roles: &'static [&'static str],
}

pub const CLUSTER_ID: Word = Word {
    name: "cluster-id",
    pointer: "/cluster/id",
    encoding: Some(Transform::Base64Url),
    roles: NODES,
};
pub const CLUSTER_SECRET: Word = Word {
    name: "cluster-secret",
    pointer: "/cluster/secret",
    encoding: Some(Transform::Base64),
    roles: NODES,
};
pub const SECRETBOX_KEY: Word = Word {
    name: "secretbox-key",
    pointer: "/secrets/secretboxencryptionsecret",
    encoding: Some(Transform::Base64),
    roles: CONTROL_PLANES,
};
pub const BOOTSTRAP_TOKEN: Word = Word {
    name: "bootstrap-token",
    pointer: "/secrets/bootstraptoken",
    encoding: None,
    roles: NODES,
};
pub const TRUSTD_TOKEN: Word =
    Word { name: "trustd-token", pointer: "/trustdinfo/token", encoding: None, roles: NODES };

const WORDS: [Word; 5] = [CLUSTER_ID, CLUSTER_SECRET, SECRETBOX_KEY, BOOTSTRAP_TOKEN, TRUSTD_TOKEN];
const AUTHORITIES: [Ca; 4] = [TALOS_CA, KUBERNETES_CA, ETCD_CA, AGGREGATOR_CA];

#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    Generated,
    /// Already in Talos's formats, and passed on as they are.
    Supplied,
    /// The same, but read from the cluster when it was adopted.
    Learnt,
}

impl fmt::Display for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Generated => "generated",
            Self::Supplied => "supplied",
            Self::Learnt => "learnt",
        })
    }
}

impl Secrets {
    pub fn of(cluster: &Cluster) -> Self {
        let supplied = cluster.supplied_secrets.iter().any(|name| name == BUNDLE);
        match (supplied, crate::facts::is_adopted(cluster)) {
            (true, _) => Self::Supplied,
            (false, true) => Self::Learnt,
            (false, false) => Self::Generated,
        }
    }

    pub fn declare(self) -> Vec<Secret> {
        let service_account = match self {
            Self::Generated | Self::Learnt => {
                declare::secret(SERVICE_ACCOUNT, SecretSource::PrivateKey(KeyAlgorithm::Rsa4096))
            }
            Self::Supplied => pem_from_bundle(SERVICE_ACCOUNT, "k8sserviceaccount/key"),
        };
        let admin = declare::subject(None, Some("os:admin"));
        let admin = declare::client_certificate(ADMIN, TALOS_CA.name, KeyAlgorithm::Ed25519, admin);
        (WORDS.iter().map(|word| self.declare_word(word).for_roles(word.roles)))
            .chain(AUTHORITIES.iter().flat_map(|ca| self.declare_authority(ca)))
            .chain([service_account.for_roles(CONTROL_PLANES), admin.lifetime(Lifetime::Attempt)])
            .collect()
    }

    /// Where each is in a control plane's configuration.
    pub fn to_read(self) -> Vec<TalosSecret> {
        let pem = |secret: String, at: String| TalosSecret {
            secret,
            pointer: format!("/certs/{at}"),
            base64: true,
        };
        let words = WORDS.iter().map(|word| TalosSecret {
            secret: word.name.to_owned(),
            pointer: word.pointer.to_owned(),
            base64: self == Self::Generated && word.encoding.is_some(),
        });
        let halves = |ca: &Ca| {
            ["crt", "key"]
                .map(|half| pem(format!("{}.{half}", ca.name), format!("{}/{half}", ca.field)))
        };
        let service_account = pem(SERVICE_ACCOUNT.to_owned(), "k8sserviceaccount/key".to_owned());
        words.chain(AUTHORITIES.iter().flat_map(halves)).chain([service_account]).collect()
    }

    fn declare_word(self, word: &Word) -> Secret {
        match (self, &word.encoding) {
            (Self::Supplied, _) => from_bundle(word.name, word.pointer.to_owned(), false),
            (Self::Generated, Some(_)) => declare::random_bytes(word.name, 32),
            (Self::Generated | Self::Learnt, _) => declare::token(word.name, &[6, 16]),
        }
    }

    fn declare_authority(self, ca: &Ca) -> Vec<Secret> {
        let half = |half: &str| {
            pem_from_bundle(&format!("{}.{half}", ca.name), &format!("{}/{half}", ca.field))
        };
        match self {
            Self::Supplied => {
                vec![half("crt").for_roles(NODES), half("key").for_roles(CONTROL_PLANES)]
            }
            Self::Generated | Self::Learnt => {
                let subject = declare::subject(None, ca.organisation);
                vec![declare::authority(ca.name, ca.algorithm, subject).for_roles(CONTROL_PLANES)]
            }
        }
    }

    pub fn word(self, word: Word) -> Reference {
        match (self, word.encoding) {
            (Self::Generated, Some(encoding)) => secret(word.name).with(encoding),
            _ => secret(word.name),
        }
    }

    /// An authority as a configuration holds it. Workers get the certificate alone.
    pub fn authority(self, ca: Ca, with_key: bool) -> Tree {
        let label =
            if ca.algorithm == KeyAlgorithm::Ed25519 { ED25519_LABEL } else { "EC PRIVATE KEY" };
        let key = self.key(private_key(ca.name), label).with(Transform::Base64);
        let key = if with_key { key.into() } else { tree!("") };
        tree!({ "crt": certificate(ca.name).with(Transform::Base64), "key": key })
    }

    /// The same for the documents that hold PEM as it is.
    pub fn plain_authority(self, ca: Ca, with_key: bool) -> Tree {
        if !with_key {
            return tree!({ "acceptedCAs": [certificate(ca.name)] });
        }
        let key = self.key(private_key(ca.name), "EC PRIVATE KEY");
        tree!({ "issuingCA": { "cert": certificate(ca.name), "key": key } })
    }

    pub fn service_account_key(self) -> Reference {
        self.key(secret(SERVICE_ACCOUNT), "RSA PRIVATE KEY")
    }

    fn key(self, key: Reference, label: &str) -> Reference {
        match self {
            Self::Generated => key.with(Transform::PemLabel(label.to_owned())),
            Self::Supplied | Self::Learnt => key,
        }
    }
}

fn from_bundle(name: &str, pointer: String, base64: bool) -> Secret {
    let source = SuppliedSecret { name: BUNDLE.to_owned(), pointer: Some(pointer), base64 };
    declare::secret(name, SecretSource::Supplied(source))
}

fn pem_from_bundle(name: &str, under_certs: &str) -> Secret {
    from_bundle(name, format!("/certs/{under_certs}"), true)
}

/// The value that `{ $secret: NAME }` stands for in a patch.
pub fn in_patch(name: &str) -> Reference {
    secret(declared_name(name)).with(Transform::Trim)
}

pub fn is_from_patch(reference: &Reference) -> bool {
    matches!(&reference.source, Source::Secret(name) if name.starts_with(PATCH_PREFIX))
}

fn declared_name(supplied: &str) -> String {
    format!("{PATCH_PREFIX}{supplied}")
}

pub fn for_patches(roles: BTreeMap<String, BTreeSet<String>>) -> impl Iterator<Item = Secret> {
    roles.into_iter().map(|(name, roles)| Secret {
        roles: roles.into_iter().collect(),
        ..declare::supplied(&declared_name(&name), &name)
    })
}

pub fn access() -> Access {
    Access::Talos(TalosAccess {
        ca: certificate(TALOS_CA.name).into(),
        certificate: certificate(ADMIN).into(),
        key: private_key(ADMIN).into(),
    })
}

/// Its endpoints are the control planes themselves: the VIP needs a healthy etcd, and is gone
/// when `talosctl` is needed most.
pub fn talosconfig(cluster: &Cluster, peers: &[Peer]) -> Text {
    let control_planes = peers.iter().filter(|peer| peer.role == CONTROL_PLANE);
    // In an output, this is the address at which the engine reaches it.
    let reached_at = |peer: &Peer| Reference::from(Source::Address(peer.name.clone()));
    let context = tree!({
        "endpoints": control_planes.map(reached_at).collect::<Tree>(),
        "ca": certificate(TALOS_CA.name).with(Transform::Base64),
        "crt": certificate(ADMIN).with(Transform::Base64),
        "key": Secrets::Generated.key(private_key(ADMIN), ED25519_LABEL).with(Transform::Base64),
    });
    tree!({ "context": &cluster.name, "contexts": { (cluster.name): context } }).yaml()
}

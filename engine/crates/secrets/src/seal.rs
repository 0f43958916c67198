//! Encryption at rest.
//!
//! An envelope is a version byte, a 24-byte nonce and XChaCha20-Poly1305's output. Its context,
//! such as the secret's name, is authenticated, so an envelope opens only where it was put.
//! What a [`KeySource`] seals has the source's kind and a salt in front.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use argon2::{Algorithm, Argon2, Params, Version};
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use poolwright_model::failure::Doing;
use poolwright_model::text::digest_of;
use poolwright_model::{Failure, Result, Secret};
use secrecy::{ExposeSecret, SecretBox, SecretString};

const VERSION: u8 = 1;
const BY_FILE: u8 = b'f';
const BY_PASSPHRASE: u8 = b'p';

type Salt = [u8; 16];

/// The key that seals one cluster's secrets, or one backup.
#[derive(Debug)]
pub struct DataKey(pub(crate) SecretBox<[u8; 32]>);

impl DataKey {
    pub fn generate() -> Self {
        Self::from(rand::random::<[u8; 32]>())
    }

    pub fn seal(&self, context: &[&str], plain: &[u8]) -> Result<Vec<u8>> {
        let nonce: [u8; 24] = rand::random();
        let payload = Payload { msg: plain, aad: &digest_of(context) };
        let sealed = self.cipher().encrypt(&XNonce::from(nonce), payload);
        let sealed = sealed.map_err(|_| Failure::state("a secret is too long to encrypt"))?;
        Ok([&[VERSION], &nonce[..], &sealed].concat())
    }

    pub fn open(&self, context: &[&str], envelope: &[u8]) -> Result<Secret> {
        self.try_open(context, envelope)?.ok_or_else(damaged)
    }

    /// None: the key is wrong, or the envelope was changed or moved.
    fn try_open(&self, context: &[&str], envelope: &[u8]) -> Result<Option<Secret>> {
        let (&version, rest) = envelope.split_first().ok_or_else(damaged)?;
        if version != VERSION {
            return Err(Failure::state(format!("encryption format {version} is unknown"))
                .help("use the release of Poolwright that wrote it, or a newer one"));
        }
        let (nonce, sealed) = rest.split_first_chunk::<24>().ok_or_else(damaged)?;
        let payload = Payload { msg: sealed, aad: &digest_of(context) };
        Ok(self.cipher().decrypt(&XNonce::from(*nonce), payload).ok().map(Secret::from))
    }

    pub fn wrap(&self, source: &KeySource, context: &[&str]) -> Result<Vec<u8>> {
        source.seal(context, self.0.expose_secret())
    }

    pub fn from_wrapped(source: &KeySource, context: &[&str], wrapped: &[u8]) -> Result<Self> {
        Self::from_bytes(&source.open(context, wrapped)?)
    }

    pub fn wrap_under(&self, parent: &Self, context: &[&str]) -> Result<Vec<u8>> {
        parent.seal(context, self.0.expose_secret())
    }

    pub fn from_wrapped_under(parent: &Self, context: &[&str], wrapped: &[u8]) -> Result<Self> {
        Self::from_bytes(&parent.open(context, wrapped)?)
    }

    fn from_bytes(key: &Secret) -> Result<Self> {
        <[u8; 32]>::try_from(key.expose_secret()).map(Self::from).map_err(|_| damaged())
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(self.0.expose_secret().into())
    }
}

impl From<[u8; 32]> for DataKey {
    fn from(key: [u8; 32]) -> Self {
        Self(SecretBox::new(Box::new(key)))
    }
}

fn damaged() -> Failure {
    Failure::state("the encrypted data is damaged")
}

/// The key that is kept outside the state.
#[derive(Debug, Clone)]
pub enum KeySource {
    /// 32 bytes, in hex.
    File(PathBuf),
    Passphrase(SecretString),
}

impl KeySource {
    /// Makes the key file unless it is there. Nothing else ever makes one.
    pub fn create_if_missing(&self) -> Result<()> {
        match self {
            Self::File(path) if !path.exists() => {
                create_key_file(path).doing(format!("creating the key file {}", path.display()))
            }
            _ => Ok(()),
        }
    }

    pub fn seal(&self, context: &[&str], plain: &[u8]) -> Result<Vec<u8>> {
        let salt: Salt = rand::random();
        Ok([&[self.kind()][..], &salt[..], &self.key(&salt)?.seal(context, plain)?].concat())
    }

    pub fn open(&self, context: &[&str], sealed: &[u8]) -> Result<Secret> {
        let (&kind, rest) = sealed.split_first().ok_or_else(damaged)?;
        let (salt, envelope) = rest.split_first_chunk().ok_or_else(damaged)?;
        if kind != self.kind() {
            return Err(match kind {
                BY_FILE => Failure::state("it was encrypted with a key file, not a passphrase"),
                BY_PASSPHRASE => {
                    Failure::state("it was encrypted with a passphrase, not a key file")
                }
                _ => damaged(),
            });
        }
        self.key(salt)?.try_open(context, envelope)?.ok_or_else(|| match self {
            Self::File(path) => {
                Failure::state(format!("{} is not the key that encrypted it", path.display()))
                    .help("put the original key file back, or import a backup of the state")
            }
            Self::Passphrase(_) => {
                Failure::state("the passphrase is wrong, or the data is damaged")
            }
        })
    }

    fn kind(&self) -> u8 {
        match self {
            Self::File(_) => BY_FILE,
            Self::Passphrase(_) => BY_PASSPHRASE,
        }
    }

    fn key(&self, salt: &Salt) -> Result<DataKey> {
        match self {
            Self::File(path) => read_key_file(path),
            Self::Passphrase(passphrase) => derive(passphrase.expose_secret(), salt),
        }
    }
}

fn derive(passphrase: &str, salt: &Salt) -> Result<DataKey> {
    if passphrase.is_empty() {
        return Err(Failure::invalid("the passphrase is empty"));
    }
    let mut key = [0; 32];
    // The costs are part of the format, so they must not follow the library's defaults.
    Params::new(19 * 1024, 2, 1, None)
        .map(|params| Argon2::new(Algorithm::Argon2id, Version::V0x13, params))
        .and_then(|argon| argon.hash_password_into(passphrase.as_bytes(), salt, &mut key))
        .map_err(|error| Failure::state(format!("deriving a key from the passphrase: {error}")))?;
    Ok(key.into())
}

fn read_key_file(path: &Path) -> Result<DataKey> {
    let shown = path.display();
    let text: Secret = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(Failure::state(format!("the key file {shown} is missing")).help(
                "put it back, or import a backup of the state; `status` and `destroy` work without it",
            ));
        }
        other => other.doing(format!("reading the key file {shown}"))?.into(),
    };
    let mut key = [0; 32];
    hex::decode_to_slice(text.expose_secret().trim_ascii(), &mut key)
        .map_err(|_| Failure::state(format!("{shown} is not a key file of 64 hex digits")))?;
    Ok(key.into())
}

/// The file appears whole or not at all, and the first of several writers wins.
fn create_key_file(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}", hex::encode(rand::random::<[u8; 32]>()))?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(&path) {
        Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => Err(lost.error),
        _ => File::open(folder)?.sync_all(),
    }
}

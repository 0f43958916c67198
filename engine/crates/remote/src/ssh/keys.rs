//! The engine's own key, and edits to `authorized_keys`.

use poolwright_model::failure::Doing;
use poolwright_model::{Result, Secret};
use russh::keys::ssh_key::LineEnding;
use russh::keys::{Algorithm, HashAlg, PrivateKey, PublicKey, decode_secret_key};
use secrecy::ExposeSecret;

pub(crate) fn generate() -> Result<Secret> {
    let doing = "generating an SSH key";
    let mut key = PrivateKey::random(&mut rand::rng(), Algorithm::Ed25519).doing(doing)?;
    key.set_comment("poolwright");
    Ok(key.to_openssh(LineEnding::LF).doing(doing)?.as_bytes().to_vec().into())
}

pub(crate) fn public(key: &Secret) -> Result<String> {
    private(key)?.public_key().to_openssh().doing("encoding the engine's SSH key")
}

/// `SHA256:…`, as `ssh-keygen -l` prints it for a key in OpenSSH's one-line format.
pub fn fingerprint(key: &str) -> Result<String> {
    let key = PublicKey::from_openssh(key).doing("reading a host key")?;
    Ok(key.fingerprint(HashAlg::Sha256).to_string())
}

/// Whether a user's own key file can be used.
pub fn check_ssh_key(key: &Secret) -> Result<()> {
    let help =
        "name the private key; add one that has a passphrase to the SSH agent, and name none";
    private(key).map(drop).map_err(|failure| failure.help(help))
}

pub(super) fn private(key: &Secret) -> Result<PrivateKey> {
    decode_secret_key(&String::from_utf8_lossy(key.expose_secret()), None)
        .doing("reading the SSH key")
}

/// A key is revoked whatever options and comment its line has gained, but never the one to `keep`.
pub(super) fn edit(file: &str, add: &[String], remove: &[String], keep: Option<&str>) -> String {
    let mut lines: Vec<&str> = file.lines().collect();
    lines.retain(|line| {
        let key = identity(line);
        Some(key) == keep.map(identity) || !remove.iter().any(|removed| identity(removed) == key)
    });
    for line in add.iter().map(|line| line.trim()) {
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

/// The base64 of a line's key, which always starts with the length of its algorithm's name.
fn identity(line: &str) -> &str {
    let line = line.trim();
    let key = line.split_whitespace().find(|word| word.starts_with("AAAA"));
    key.filter(|_| !line.starts_with('#')).unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revoked_key_goes_whatever_its_comment_and_the_engines_own_stays() {
        let file =
            "# AAAAold\nssh-ed25519 AAAAown\nno-pty ssh-rsa AAAAold renamed\nssh-rsa AAAAother";
        let remove = ["ssh-rsa AAAAold laptop".to_owned(), "ssh-ed25519 AAAAown".to_owned()];
        let add = ["ssh-rsa AAAAnew".to_owned(), "ssh-rsa AAAAother".to_owned()];
        assert_eq!(
            edit(file, &add, &remove, Some("ssh-ed25519 AAAAown poolwright")),
            "# AAAAold\nssh-ed25519 AAAAown\nssh-rsa AAAAother\nssh-rsa AAAAnew\n"
        );
    }
}

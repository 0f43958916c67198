//! What goes onto machines: keys, secrets, artefacts, files and commands.

use std::collections::{BTreeMap, BTreeSet};

use poolwright_model::cluster::{FileContent, SecretLocation, Ssh, UserCommand, UserFile, When};
use poolwright_model::hardware::{Artefact, Location};
use poolwright_model::text::suggest;

use super::Shared;
use super::written::{self, CommandLine};
use crate::checker::Checker;
use crate::pointer;
use crate::scalars::{self, Sha256};

impl Checker<'_> {
    pub(super) fn ssh(&mut self, ssh: written::Ssh) -> Ssh {
        let user = ssh.user.unwrap_or_else(|| "poolwright".to_owned());
        if !scalars::is_word(&user, "-_.", 32) {
            self.refuse("/ssh/user", format!("`{user}` is not a valid user name"));
        }
        let mut keys =
            self.each("/ssh/authorized-keys", ssh.authorized_keys, |checker, at, key| {
                checker.accept(at, public_key(&key))
            });
        let at = "/ssh/authorized-keys-file";
        if let Some(text) = ssh.authorized_keys_file.and_then(|path| self.read(at, &path)) {
            keys.extend(self.accept(at, public_keys(&text)).unwrap_or_default());
        }
        let mut seen = BTreeSet::new();
        keys.retain(|key| seen.insert(key.clone()));
        Ssh { user, port: ssh.port.unwrap_or(22), authorized_keys: keys }
    }

    pub(super) fn secrets(
        &mut self,
        written: BTreeMap<String, written::Secret>,
    ) -> BTreeMap<String, SecretLocation> {
        let check = |(name, secret): (String, written::Secret)| {
            let at = pointer::join("/secrets", &name);
            self.identifier(&at, &name);
            let location = match secret.stored {
                Some(stored) if secret.env.is_none() && secret.file.is_none() => {
                    self.identifier(&format!("{at}/stored"), &stored);
                    SecretLocation::Stored(stored)
                }
                None if self.attached.secrets.contains_key(&name) => SecretLocation::Attached,
                _ => {
                    let location = self.local_secret(&at, secret)?;
                    self.named.secrets.insert(name.clone(), location.clone());
                    location
                }
            };
            Some((name, location))
        };
        written.into_iter().filter_map(check).collect()
    }

    fn local_secret(&mut self, at: &str, secret: written::Secret) -> Option<SecretLocation> {
        const ONE: &str = "give exactly one of `env`, `file` and `stored`";
        match (secret.env, secret.file) {
            _ if secret.stored.is_some() => self.refuse(at, ONE),
            (None, Some(path)) => {
                return self.local(&format!("{at}/file"), &path).map(SecretLocation::File);
            }
            (Some(name), None) if !scalars::is_variable(&name) => {
                self.refuse(
                    format!("{at}/env"),
                    "this must be the name of an environment variable",
                );
            }
            (Some(name), None)
                if self.context.trusted || self.context.grants.variables.contains(&name) =>
            {
                return Some(SecretLocation::Env(name));
            }
            (Some(name), None) => {
                let help = "only the site can grant variables, under `grants.variables`";
                self.advise(
                    format!("{at}/env"),
                    format!("the variable `{name}` is not granted"),
                    help,
                );
            }
            _ => self.refuse(at, ONE),
        }
        None
    }

    pub(super) fn artefacts(
        &mut self,
        written: BTreeMap<String, written::Artefact>,
    ) -> BTreeMap<String, Artefact> {
        let check = |(name, file): (String, written::Artefact)| {
            let at = pointer::join("/artefacts", &name);
            self.identifier(&at, &name);
            let path = file.path.clone().filter(|_| file.url.is_none()).unwrap_or_default();
            // A server keeps uploads under their digests, where relative paths start.
            if let Some(digest) = self.uploaded(&path) {
                let location = Location::Path(self.context.base.join(digest));
                return Some((name, Artefact { location, checksum: file.sha256.0 }));
            }
            let artefact = self.artefact(&at, file.url, file.path, Some(file.sha256))?;
            if let Location::Path(local) = &artefact.location {
                self.named.binaries.insert(path, local.clone());
            }
            Some((name, artefact))
        };
        written.into_iter().filter_map(check).collect()
    }

    pub(super) fn artefact(
        &mut self,
        at: &str,
        url: Option<String>,
        path: Option<String>,
        sha256: Option<Sha256>,
    ) -> Option<Artefact> {
        if sha256.is_none() {
            let help = "give the file's SHA-256, so that it cannot change unnoticed";
            self.advise(format!("{at}/sha256"), "`sha256` is missing", help);
        }
        Some(Artefact { location: self.location(at, url, path)?, checksum: sha256?.0 })
    }

    pub(super) fn location(
        &mut self,
        at: &str,
        url: Option<String>,
        path: Option<String>,
    ) -> Option<Location> {
        match (url, path) {
            (Some(url), None) => self.url(&format!("{at}/url"), url).map(Location::Url),
            (None, Some(path)) => self.local(&format!("{at}/path"), &path).map(Location::Path),
            _ => {
                self.refuse(at, "give exactly one of `url` and `path`");
                None
            }
        }
    }

    pub(super) fn url(&mut self, at: &str, text: String) -> Option<String> {
        match url::Url::parse(&text) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                self.refuse(at, "a URL cannot hold credentials, since plans show it");
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") => {
                if self.context.grants.allows_url(&text) {
                    return Some(url.into());
                }
                let granted = self.context.grants.urls.as_deref().unwrap_or_default().join(", ");
                self.advise(
                    at,
                    format!("the URL `{text}` is not granted"),
                    format!("granted: {granted}"),
                );
            }
            _ => self.refuse(at, format!("`{text}` is not an HTTP or HTTPS URL")),
        }
        None
    }

    pub(super) fn files(
        &mut self,
        at: &str,
        files: Option<Vec<written::File>>,
        shared: &Shared,
    ) -> Vec<UserFile> {
        let mut seen = BTreeSet::new();
        self.each(at, files, |checker, at, file| {
            if !seen.insert(file.path.clone()) {
                checker.refuse(format!("{at}/path"), format!("`{}` is written twice", file.path));
            }
            checker.file(at, file, shared)
        })
    }

    fn file(&mut self, at: &str, file: written::File, shared: &Shared) -> Option<UserFile> {
        let plain =
            |part: &str| !matches!(part, "" | "." | "..") && !part.contains(char::is_control);
        if !file.path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(plain)) {
            let message =
                format!("`{}` must be the absolute path of a file, without `..`", file.path);
            self.refuse(format!("{at}/path"), message);
        }
        let content = match (file.content, file.source, file.secret, file.artefact) {
            (Some(text), None, None, None) => FileContent::Text(text),
            (None, Some(path), None, None) => {
                FileContent::Text(self.read(&format!("{at}/source"), &path)?)
            }
            (None, None, Some(name), None) => {
                let at = format!("{at}/secret");
                FileContent::Secret(self.declared(&at, "secret", name, &shared.secrets)?)
            }
            (None, None, None, Some(name)) => {
                let at = format!("{at}/artefact");
                FileContent::Artefact(self.declared(&at, "artefact", name, &shared.artefacts)?)
            }
            _ => {
                self.refuse(at, "give exactly one of `content`, `source`, `secret` and `artefact`");
                return None;
            }
        };
        let usual = if matches!(content, FileContent::Secret(_)) { 0o600 } else { 0o644 };
        let mode = file.mode.map_or(usual, |mode| mode.0);
        Some(UserFile {
            path: file.path,
            mode,
            content,
            when: file.when.unwrap_or(When::BeforeJoin),
        })
    }

    pub(super) fn declared(
        &mut self,
        at: &str,
        kind: &str,
        name: String,
        known: &BTreeSet<String>,
    ) -> Option<String> {
        if known.contains(&name) {
            return Some(name);
        }
        if !self.is_pruned(&pointer::join(&format!("/{kind}s"), &name)) {
            let help = suggest(&name, known.iter().map(String::as_str));
            self.advise(at, format!("`{name}` is not under `{kind}s`"), help);
        }
        None
    }

    pub(super) fn command(&mut self, at: &str, command: written::Command) -> Option<UserCommand> {
        let argv = match command.run {
            CommandLine::Line(line) if line.trim().is_empty() => Vec::new(),
            CommandLine::Line(line) => vec!["sh".to_owned(), "-ec".to_owned(), line],
            CommandLine::Argv(argv) => argv,
        };
        if argv.first().is_none_or(String::is_empty) || argv.iter().any(|word| word.contains('\0'))
        {
            self.refuse(format!("{at}/run"), "a command cannot be empty or hold a NUL character");
            return None;
        }
        let when = command.when.unwrap_or(When::AfterJoin);
        Some(UserCommand { argv, when, timeout: command.timeout.map_or(600, |time| time.0) })
    }
}

/// The keys in a file of OpenSSH lines.
pub fn public_keys(text: &str) -> Result<Vec<String>, String> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate();
    let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    lines
        .map(|(index, line)| public_key(line).map_err(|why| format!("line {}: {why}", index + 1)))
        .collect()
}

/// The message never quotes the line, which may be part of a private key.
fn public_key(line: &str) -> Result<String, &'static str> {
    let line = line.trim();
    if line.contains("PRIVATE KEY") {
        return Err("this is a private key; use the `.pub` file beside it");
    }
    let words: Vec<&str> = line.split_whitespace().collect();
    let is_key = |pair: &[&str]| {
        ["ssh-", "ecdsa-sha2-", "sk-"].iter().any(|kind| pair[0].starts_with(kind))
            && pair[1].chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c))
    };
    if line.contains(|c: char| c.is_control() && c != '\t') || !words.windows(2).any(is_key) {
        return Err("expected one OpenSSH public key, such as `ssh-ed25519 AAAA… name`");
    }
    Ok(line.to_owned())
}

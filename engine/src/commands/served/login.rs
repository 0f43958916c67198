//! `login` and `logout`, and the token that other commands send.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use poolwright_model::failure::Doing;
use poolwright_model::text::sha256;
use poolwright_model::{Failure, FailureKind, Result};
use poolwright_server::{Client, Login};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::read;
use crate::{environment, ui};

const TOKEN: &str = "POOLWRIGHT_TOKEN";
/// It asks once a second.
const MOST_TRIES: u32 = 300;

#[derive(clap::Args)]
pub struct Server {
    /// The URL of `engine serve`
    #[arg(long, value_name = "URL", env = "POOLWRIGHT_SERVER")]
    pub server: Url,
}

/// Each server has its own, so that none is sent another's token.
fn token_file(server: &Url) -> Result<PathBuf> {
    let name = sha256(server.as_str().trim_end_matches('/'));
    Ok(environment::config_folder()?.join("logins").join(name))
}

fn client(server: &Url, token: SecretString) -> Result<Client> {
    let authority = std::env::var_os("POOLWRIGHT_SERVER_CA").map(|path| read(Path::new(&path)));
    Client::new(server.clone(), token, authority.transpose()?.as_deref())
}

fn saved(server: &Url) -> Option<String> {
    std::fs::read_to_string(token_file(server).ok()?).ok()
}

pub fn connect(server: &Url) -> Result<Client> {
    let token = std::env::var(TOKEN).ok().or_else(|| saved(server)).ok_or_else(|| {
        Failure::unauthorized("a server needs a token")
            .help(format!("run `engine login`, or set {TOKEN} to one from its operator"))
    })?;
    client(server, token.trim().into())
}

pub async fn log_in(Server { server }: Server) -> Result<()> {
    let (Login { token, url, code }, file) = (Login::new(&server)?, token_file(&server)?);
    let client = client(&server, token.clone())?;
    ui::note(&format!("Open this page, log in, and enter the code {code}:\n\n  {url}\n"));
    for _ in 0..MOST_TRIES {
        match client.me().await {
            Ok(me) => {
                save(&file, &token).doing(format!("writing {}", file.display()))?;
                let (person, rights) = (me.person, ui::list(me.rights));
                ui::note(&format!(
                    "Logged in to `{}` as {person} ({rights}), until {:.0}.",
                    me.tenant, me.expires
                ));
                if std::env::var_os(TOKEN).is_some() {
                    ui::note(&format!(
                        "warning: {TOKEN} is set, and is sent in place of this login"
                    ));
                }
                return Ok(());
            }
            Err(failure)
                if matches!(failure.kind, FailureKind::Unauthorized | FailureKind::Denied) =>
            {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            Err(failure) => return Err(failure),
        }
    }
    Err(Failure::unauthorized("nobody confirmed the login in five minutes")
        .help("run `engine login` again"))
}

/// Only its owner can read a temporary file.
fn save(file: &Path, token: &SecretString) -> std::io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    std::fs::create_dir_all(folder)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(token.expose_secret().as_bytes())?;
    Ok(new.persist(file).map(drop)?)
}

pub async fn log_out(Server { server }: Server) -> Result<()> {
    let token = saved(&server)
        .ok_or_else(|| Failure::not_found(format!("you are not logged in to {server}")))?;
    let ended = client(&server, token.into())?.log_out().await;
    std::fs::remove_file(token_file(&server)?).doing("removing the login")?;
    if let Some(failure) = ended.err().filter(|it| it.kind != FailureKind::Unauthorized) {
        ui::note(&format!("warning: the server keeps the login until it expires: {failure}"));
    }
    ui::note("Logged out.");
    Ok(())
}

//! The logins that `docker login`, `oras login` and `cosign login` keep.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use poolwright_model::{Failure, Result};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::fetcher::Login;

const HELPER_PATIENCE: Duration = Duration::from_secs(30);

pub async fn login(host: &str) -> Result<Option<Login>> {
    let named = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from);
    let folder = named.or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let Some(path) = folder.map(|folder| folder.join("config.json")) else { return Ok(None) };
    let Ok(bytes) = std::fs::read(&path) else { return Ok(None) };
    let config: Value = serde_json::from_slice(&bytes).map_err(|error| {
        Failure::invalid(format!("{} is not JSON: {error}", path.display()))
            .help("mend it, or point DOCKER_CONFIG at another folder")
    })?;
    let server = if host == "docker.io" { "https://index.docker.io/v1/" } else { host };
    let helper = config["credHelpers"][server].as_str().or(config["credsStore"].as_str());
    if let Some(helper) = helper.filter(|helper| !helper.is_empty())
        && let Ok(Some(login)) = tokio::time::timeout(HELPER_PATIENCE, ask(helper, server)).await
    {
        return Ok(Some(login));
    }
    let mut entries = config["auths"].as_object().into_iter().flatten();
    Ok(entries.find(|(name, _)| host_of(name) == host_of(server)).and_then(|(_, entry)| {
        let pair = String::from_utf8(BASE64_STANDARD.decode(entry["auth"].as_str()?).ok()?).ok()?;
        pair.split_once(':').map(|(username, password)| new_login(username, password))
    }))
}

/// Older clients wrote a URL.
fn host_of(server: &str) -> &str {
    let rest = server.split_once("://").map_or(server, |(_, rest)| rest);
    rest.split_once('/').map_or(rest, |(host, _)| host)
}

/// A helper fails when it has no login, and a public plugin needs none.
async fn ask(helper: &str, server: &str) -> Option<Login> {
    let mut command = tokio::process::Command::new(format!("docker-credential-{helper}"));
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.kill_on_drop(true).spawn().ok()?;
    child.stdin.take()?.write_all(server.as_bytes()).await.ok()?;
    let answer: Value =
        serde_json::from_slice(&child.wait_with_output().await.ok()?.stdout).ok()?;
    Some(new_login(answer["Username"].as_str()?, answer["Secret"].as_str()?))
}

fn new_login(username: &str, password: &str) -> Login {
    Login { username: username.to_owned(), password: password.as_bytes().to_vec().into() }
}

//! Runs the operator's `helm`. It gets an empty environment, a folder with nothing but the chart,
//! its values on standard input, and bounded time and memory.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, io};

use poolwright_model::failure::Doing;
use poolwright_model::helm::{PackageContent, Release, ReleaseName, Rendering};
use poolwright_model::object::{CREATED_MARK, Object};
use poolwright_model::{Failure, Result};
use secrecy::ExposeSecret;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::kubernetes::{Gateway, without_long_values};

const VARIABLE: &str = "POOLWRIGHT_HELM";
/// The first with `--take-ownership`.
const OLDEST: (u32, u32) = (3, 17);
const HOW_TO_GET: &str = "install Helm 3.17 or later (https://helm.sh/docs/intro/install/), and \
                          put it on the PATH or name it in POOLWRIGHT_HELM";
/// 2 GiB of memory and two minutes of a processor. The latter also ends a `helm` whose engine died.
const LIMITED: &str = r#"ulimit -d 2097152; ulimit -t 120; exec "$@""#;
const RENDERING: Duration = Duration::from_secs(120);
const LARGEST_OUTPUT: u64 = 64 << 20;

pub struct Program {
    path: PathBuf,
    major: u32,
}

/// What a chart is told of a cluster that cannot be asked.
pub struct Capabilities<'a> {
    pub kubernetes_version: &'a str,
    pub api_versions: &'a [String],
}

impl Program {
    pub async fn find() -> Result<Self> {
        let missing =
            |why: String| Failure::not_found(format!("a chart needs {why}")).help(HOW_TO_GET);
        let runs = |path: &PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        let path = match env::var_os(VARIABLE) {
            Some(named) => Some(PathBuf::from(named)).filter(runs),
            None => {
                let folders = env::var_os("PATH").unwrap_or_default();
                env::split_paths(&folders).map(|folder| folder.join("helm")).find(runs)
            }
        };
        let path = path.ok_or_else(|| missing("`helm`, which was not found".into()))?;
        let program = Self { path: std::path::absolute(path).doing("finding helm")?, major: 0 };
        let said =
            program.run(&["version", "--template={{.Version}}"], None, None, RENDERING).await;
        let said = said.map_err(|failure| missing(format!("a `helm` that runs: {failure}")))?;
        let mut numbers = said.trim().trim_start_matches('v').split('.').map(str::parse::<u32>);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= OLDEST => {
                Ok(Self { major, ..program })
            }
            _ => Err(missing(format!("a newer `helm` than {}", said.trim()))),
        }
    }

    /// With no cluster: whatever the chart looks up is not found.
    pub async fn render(
        &self,
        release: &Release,
        is_upgrade: bool,
        of_cluster: &Capabilities<'_>,
    ) -> Result<Rendering> {
        let version = format!("--kube-version={}", of_cluster.kubernetes_version);
        let kinds = Vec::from_iter(of_cluster.api_versions.iter().map(|it| format!("-a={it}")));
        let flags = Vec::from_iter(kinds.iter().chain([&version]).map(String::as_str));
        self.template(release, is_upgrade, &flags, None).await
    }

    pub(crate) async fn render_with(
        &self,
        release: &Release,
        is_upgrade: bool,
        gateway: &Gateway,
    ) -> Result<Rendering> {
        // The plan judges for itself whose each object is.
        let mut flags = vec!["--dry-run=server", "--take-ownership"];
        flags.extend((self.major < 4).then_some("--validate"));
        self.template(release, is_upgrade, &flags, Some(gateway)).await
    }

    async fn template(
        &self,
        release: &Release,
        is_upgrade: bool,
        flags: &[&str],
        gateway: Option<&Gateway>,
    ) -> Result<Rendering> {
        let mut words = [&["template", "--skip-tests"], flags].concat();
        words.extend(is_upgrade.then_some("--is-upgrade"));
        let render = async |words: &[&str]| {
            let output = self.run(words, Some(release), gateway, RENDERING).await?;
            let objects = Object::all_in(output.as_bytes(), Some(&release.name.namespace));
            objects.map_err(|failure| failure.during("what the chart renders"))
        };
        // The `crds` folder comes first, and nothing in the output says where it ends.
        let with_definitions = [&words[..], &["--include-crds"]].concat();
        let (objects, mut definitions) =
            tokio::try_join!(render(&words), render(&with_definitions))?;
        definitions.truncate(definitions.len().saturating_sub(objects.len()));
        Ok(Rendering { objects, definitions })
    }

    pub(crate) async fn upgrade(
        &self,
        release: &Release,
        mark: bool,
        gateway: &Gateway,
    ) -> Result<()> {
        let timeout = format!("--timeout={}s", release.timeout.as_secs());
        let label = format!("--labels={CREATED_MARK}={}", release.cluster);
        let mut words = vec!["upgrade", "--install", "--reset-values", "--skip-crds", &timeout];
        words.extend(mark.then_some(label.as_str()));
        if self.major >= 4 {
            words.extend(["--server-side=true", "--force-conflicts"]);
        }
        self.run(&words, Some(release), Some(gateway), with_hooks(release.timeout)).await.map(drop)
    }

    pub(crate) async fn uninstall(
        &self,
        release: &ReleaseName,
        timeout: Duration,
        gateway: &Gateway,
    ) -> Result<()> {
        let flags =
            [format!("--timeout={}s", timeout.as_secs()), format!("-n={}", release.namespace)];
        let words = ["uninstall", &release.name, &flags[0], &flags[1]];
        self.run(&words, None, Some(gateway), with_hooks(timeout)).await.map(drop)
    }

    /// Returns its standard output.
    async fn run(
        &self,
        words: &[&str],
        release: Option<&Release>,
        gateway: Option<&Gateway>,
        limit: Duration,
    ) -> Result<String> {
        let doing = format!("`helm {}`", words[0]);
        let home = tempfile::TempDir::with_prefix("poolwright-helm-").doing(&doing)?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", LIMITED, "sh"]).arg(&self.path).args(words);
        if let Some(release) = release {
            let ReleaseName { name, namespace } = &release.name;
            let chart = write_chart(&release.chart.content, home.path()).doing(&doing)?;
            command.arg(name).arg(chart).args(["--namespace", namespace, "--values", "-"]);
            command.args((!release.trusted).then_some("--skip-schema-validation"));
        }
        command.env_clear().env("HOME", home.path()).env("TMPDIR", home.path());
        command.envs(gateway.map(|gateway| ("HELM_KUBEAPISERVER", &gateway.url)));
        command.current_dir(home.path()).kill_on_drop(true).process_group(0);
        let mut child =
            (command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))
                .spawn()
                .doing(&doing)?;
        let (stdin, stdout, stderr) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async {
            if let Some((mut stdin, release)) = stdin.zip(release) {
                // If it ends without reading them, it says why.
                stdin.write_all(release.values.expose_secret()).await.ok();
            }
            Ok(())
        };
        let all = async { tokio::try_join!(feed, read(stdout), read(stderr), child.wait()) };
        let ended = tokio::time::timeout(limit, all).await.map_err(|_| {
            Failure::timeout(format!("{doing} did not end within {} s", limit.as_secs()))
        })?;
        let ((), output, said, status) = ended.doing(&doing)?;
        if status.success() {
            return Ok(output);
        }
        let reason = match said.find("Error: ") {
            _ if said.contains("fatal error: ") && said.contains("memory") => {
                "it needs more than 2 GiB of memory".to_owned()
            }
            None if status.code().is_none() => {
                "it was killed, as it is after two minutes of a processor".to_owned()
            }
            start => without_long_values(said[start.map_or(0, |at| at + "Error: ".len())..].trim()),
        };
        let reason = reason.replace("Use --debug flag to render out invalid YAML", "");
        let reason = gateway.map_or(reason.clone(), |gateway| reason.replace(&gateway.url, ""));
        Err(Failure::cluster(format!("{doing} failed: {}", reason.trim_end())))
    }
}

/// Helm gives each hook the whole timeout.
fn with_hooks(timeout: Duration) -> Duration {
    RENDERING + 4 * timeout
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(stream) = stream
        && stream.take(LARGEST_OUTPUT + 1).read_to_end(&mut bytes).await? as u64 > LARGEST_OUTPUT
    {
        return Err(io::Error::other("it prints more than 64 MiB"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Returns its path from `home`.
fn write_chart(content: &PackageContent, home: &Path) -> io::Result<&'static str> {
    match content {
        PackageContent::Archive(bytes) => {
            fs::write(home.join("chart.tgz"), bytes).map(|()| "./chart.tgz")
        }
        PackageContent::Folder(files) => {
            for (path, bytes) in files {
                let path = home.join("chart").join(path);
                fs::create_dir_all(path.parent().unwrap_or(home))?;
                fs::write(path, bytes)?;
            }
            Ok("./chart")
        }
    }
}

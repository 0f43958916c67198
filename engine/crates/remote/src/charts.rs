//! Gets a chart's bytes. The engine does this and not `helm`, so that the site's grants and proxy
//! hold, a login is in no command line, and the digest is known before anything is rendered.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use poolwright_model::addon::{Chart, ChartSource};
use poolwright_model::failure::Doing;
use poolwright_model::helm::{Package, PackageContent};
use poolwright_model::text::{sha256, suggest};
use poolwright_model::{Failure, Result, yaml};
use serde::Deserialize;
use url::Url;

use crate::cache;
use crate::checksum::is_checksum;
use crate::fetcher::{Access, Fetcher, Login, body, read_file, same_checksum, successful};
use crate::registry::{LoginSource, Registry};

const LARGEST_CHART: usize = 100 << 20;
const LARGEST_INDEX: usize = 64 << 20;
const MOST_FILES: usize = 20_000;
const LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

#[derive(Deserialize)]
struct Index {
    entries: HashMap<String, Option<Vec<Entry>>>,
}

#[derive(Deserialize)]
struct Entry {
    version: Option<String>,
    digest: Option<String>,
    urls: Option<Vec<String>>,
}

fn archive(bytes: Vec<u8>) -> Package {
    Package { sha256: sha256(&bytes), content: PackageContent::Archive(bytes) }
}

fn pinned(package: Package, digest: Option<&str>) -> Result<Package> {
    digest.map_or(Ok(()), |wanted| same_checksum(wanted, &package.sha256)).map(|()| package)
}

impl Fetcher {
    pub async fn chart(&self, chart: &Chart, login: Option<&Login>) -> Result<Package> {
        let declared = chart.sha256.as_deref();
        if let Some(package) = declared.and_then(|digest| self.cached_chart(digest)) {
            return Ok(package);
        }
        let package = match &chart.source {
            ChartSource::Local(path) => return local_chart(path, declared),
            ChartSource::Repository { repo, name, version } => {
                self.listed_chart(repo, (name, version), declared, login).await?
            }
            ChartSource::Registry { host, path, version, plain_http } => {
                let login = LoginSource::Given(login);
                let mut registry = Registry::new(self, (host, path), *plain_http, login)?;
                // A tag cannot hold a plus.
                let digest = registry.layer(&version.replace('+', "_"), LAYER).await?;
                match self.cached_chart(&digest) {
                    Some(package) => package,
                    None => self.keep(registry.blob(&digest, LARGEST_CHART).await?)?,
                }
            }
        };
        pinned(package, declared)
    }

    pub fn cached_chart(&self, digest: &str) -> Option<Package> {
        let path = Some(self.cache.join(digest)).filter(|_| is_checksum(digest))?;
        cache::mark_used(&path);
        pinned(archive(read_file(&path, LARGEST_CHART).ok()?), Some(digest)).ok()
    }

    fn keep(&self, bytes: Vec<u8>) -> Result<Package> {
        let sha256 = sha256(&bytes);
        cache::keep(&self.cache, &sha256, &bytes)?;
        Ok(Package { sha256, content: PackageContent::Archive(bytes) })
    }

    async fn listed_chart(
        &self,
        repo: &str,
        (name, version): (&str, &str),
        declared: Option<&str>,
        login: Option<&Login>,
    ) -> Result<Package> {
        let index_url = Url::parse(&format!("{repo}/index.yaml")).doing("reading its URL")?;
        let (origin, authorization) = (index_url.origin(), login.map(Login::basic));
        let access = Access { origin, authorization, accept: "*/*" };
        let get = async |url, largest| {
            body(successful(self.ask(url, Some(&access)).await?)?, largest).await
        };
        let index =
            get(index_url.clone(), LARGEST_INDEX).await.map_err(|f| f.during("index.yaml"))?;
        let Entry { digest, urls, .. } = listed(&index, name, version)?;
        // Some repositories list no digest, and some a stale one, which `sha256` overrules.
        let digest = digest.as_deref().map(|digest| digest.trim_start_matches("sha256:"));
        let digest = declared.or(digest.filter(|digest| is_checksum(digest)));
        if let Some(package) = digest.and_then(|digest| self.cached_chart(digest)) {
            return Ok(package);
        }
        let url = urls.iter().flatten().next().and_then(|url| index_url.join(url).ok());
        let url = url.ok_or_else(|| Failure::download("the repository lists no URL for it"))?;
        if url.scheme() == "oci" {
            let repo = url.as_str().rsplit_once('/').unwrap_or_default().0;
            return Err(Failure::download("the repository has moved it to a registry")
                .help(format!("write `repo: {repo}`")));
        }
        pinned(self.keep(get(url, LARGEST_CHART).await?)?, digest)
    }
}

fn listed(index: &[u8], name: &str, version: &str) -> Result<Entry> {
    let index = yaml::documents_of::<Index>(index).ok().and_then(|mut documents| documents.pop());
    let Index { mut entries } = index.ok_or_else(|| {
        Failure::download("its index.yaml is not that of a chart repository")
            .help("give the URL that `helm repo add` takes")
    })?;
    let Some(mut versions) = entries.remove(name).flatten() else {
        return Err(Failure::not_found(format!("the repository has no chart `{name}`"))
            .help(suggest(name, entries.keys().map(String::as_str))));
    };
    let is_wanted = |entry: &Entry| {
        entry
            .version
            .as_ref()
            .is_some_and(|v| v.trim_start_matches('v') == version.trim_start_matches('v'))
    };
    match versions.iter().position(is_wanted) {
        Some(place) => Ok(versions.swap_remove(place)),
        None => {
            let first = versions.iter().filter_map(|entry| entry.version.as_deref()).take(5);
            Err(Failure::not_found(format!("the repository has no version {version} of it"))
                .help(format!("it lists first: {}", Vec::from_iter(first).join(", "))))
        }
    }
}

/// An archive, or a folder, whose digest is of its files' names and contents.
pub fn local_chart(path: &Path, declared: Option<&str>) -> Result<Package> {
    if !path.is_dir() {
        return pinned(archive(read_file(path, LARGEST_CHART)?), declared);
    }
    if !path.join("Chart.yaml").exists() {
        return Err(Failure::invalid("the folder has no Chart.yaml"));
    }
    let files = files_in(&path.canonicalize().doing("opening it")?)?;
    let lines = files.iter().map(|(name, bytes)| format!("{} {}\0", sha256(bytes), name.display()));
    let sha256 = sha256(String::from_iter(lines));
    pinned(Package { sha256, content: PackageContent::Folder(files) }, declared)
}

fn files_in(root: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let (mut files, mut folders) = (BTreeMap::new(), vec![PathBuf::new()]);
    let (mut count, mut size) = (0, 0);
    while let Some(folder) = folders.pop() {
        for entry in root.join(&folder).read_dir().doing(root.join(&folder).display())? {
            let entry = entry.doing(folder.display())?;
            let name = folder.join(entry.file_name());
            if [".git", ".poolwright"].iter().any(|skipped| entry.file_name() == *skipped) {
                continue;
            }
            let real = entry.path().canonicalize().doing(name.display())?;
            if !real.starts_with(root) {
                return Err(Failure::invalid(format!(
                    "the link {} leaves the folder",
                    name.display()
                ))
                .help("name the archive that `helm package` makes of it"));
            }
            if real.is_dir() {
                folders.push(name);
            } else {
                let bytes =
                    read_file(&real, LARGEST_CHART).map_err(|f| f.during(name.display()))?;
                size += bytes.len();
                files.insert(name, bytes);
            }
            count += 1;
            if count > MOST_FILES || size > LARGEST_CHART {
                return Err(Failure::invalid("it has more than 20,000 files or 100 MiB"));
            }
        }
    }
    Ok(files)
}

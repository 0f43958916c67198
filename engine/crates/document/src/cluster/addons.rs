//! The checks of add-ons.

use std::collections::BTreeSet;
use std::sync::Arc;

use poolwright_model::addon::{self, ChartSource, Content, NOT_STORED};
use poolwright_model::object::Object;
use poolwright_model::reference::{self, Reference};
use poolwright_model::text::sha256;
use poolwright_model::{Failure, Problem, Result, yaml};
use serde_json::{Map, Value, json};

use super::written::{Addon, Chart, Login};
use crate::checker::Checker;
use crate::scalars;

const LONGEST_RELEASE_NAME: usize = 53;

impl Checker<'_> {
    pub(super) fn addons(
        &mut self,
        addons: Option<Vec<Addon>>,
        secrets: &BTreeSet<String>,
    ) -> Vec<addon::Addon> {
        let mut seen = BTreeSet::new();
        self.each("/addons", addons, |checker, at, addon| {
            if !seen.insert(addon.name.clone()) {
                let message = format!("two add-ons are named `{}`", addon.name);
                checker.refuse(format!("{at}/name"), message);
            }
            checker.addon(at, addon, secrets)
        })
    }

    fn addon(&mut self, at: &str, it: Addon, secrets: &BTreeSet<String>) -> Option<addon::Addon> {
        self.name(&format!("{at}/name"), &it.name);
        if let Some(namespace) = &it.namespace {
            self.name(&format!("{at}/namespace"), namespace);
        }
        for (key, is_given, partner, has_partner) in [
            ("sha256", it.sha256.is_some(), "url", it.url.is_some()),
            ("values", it.values.is_some(), "chart", it.chart.is_some()),
            ("values-files", it.values_files.is_some(), "chart", it.chart.is_some()),
        ] {
            if is_given && !has_partner {
                self.refuse(format!("{at}/{key}"), format!("`{key}` goes with `{partner}`"));
            }
        }
        let ignore_drift = self.each(&format!("{at}/ignore-drift"), it.ignore_drift, Self::ignored);
        let (namespace, hand_over) = (it.namespace.as_deref(), it.hand_over.unwrap_or(false));
        let content = match (it.manifest, it.file, it.url, it.chart) {
            _ if hand_over => Content::NotStored,
            (Some(text), None, None, None) if text == NOT_STORED => Content::NotStored,
            (Some(text), None, None, None) => {
                self.manifest(&format!("{at}/manifest"), "the manifest", &text, namespace, secrets)?
            }
            (None, Some(path), None, None) => {
                let at = format!("{at}/file");
                let text = self.read(&at, &path)?;
                self.manifest(&at, &path, &text, namespace, secrets)?
            }
            (None, None, url @ Some(_), None) => {
                Content::Fetched(self.artefact(at, url, None, it.sha256)?)
            }
            (None, None, None, Some(chart)) => {
                if it.name.len() > LONGEST_RELEASE_NAME {
                    let message = "Helm allows a release's name 53 characters at most";
                    self.refuse(format!("{at}/name"), message);
                }
                let values = self.values(at, it.values_files, it.values, secrets);
                Content::Chart(Arc::new(self.chart(
                    &format!("{at}/chart"),
                    chart,
                    values,
                    secrets,
                )?))
            }
            _ => {
                self.refuse(at, "give exactly one of `file`, `manifest`, `url` and `chart`");
                return None;
            }
        };
        Some(addon::Addon {
            name: it.name,
            content,
            namespace: it.namespace,
            wait: it.wait.unwrap_or(true),
            timeout: it.timeout.map_or(300, |time| time.0),
            ignore_drift,
            hand_over,
        })
    }

    fn ignored(&mut self, at: &str, entry: String) -> Option<String> {
        let object = entry.split(' ').next().and_then(|object| object.split_once('/'));
        let is_named = |(kind, name): (&str, &str)| {
            kind.starts_with(char::is_uppercase) && !name.is_empty() && !name.contains('/')
        };
        if entry != "*" && !object.is_some_and(is_named) {
            let help = "write `*`, `ConfigMap/coredns` or `Deployment/web spec.replicas`";
            self.advise(at, format!("`{entry}` names no object"), help);
        }
        Some(entry)
    }

    /// Reports a failure to read `what` at the key that names it.
    fn readable<T>(&mut self, at: &str, what: &str, read: Result<T>) -> Option<T> {
        let report = |Failure { message, help, .. }| {
            self.report(Problem {
                path: at.to_owned(),
                message: format!("{what}: {message}"),
                help,
            });
        };
        read.map_err(report).ok()
    }

    fn references(&mut self, at: &str, what: &str, value: &Value, secrets: &BTreeSet<String>) {
        for reference in self.readable(at, what, reference::all_in(value)).unwrap_or_default() {
            if let Reference::Secret(name) = reference {
                self.declared(at, "secret", name, secrets);
            }
        }
    }

    fn manifest(
        &mut self,
        at: &str,
        what: &str,
        text: &str,
        namespace: Option<&str>,
        secrets: &BTreeSet<String>,
    ) -> Option<Content> {
        let objects = self.readable(at, what, Object::all_in(text.as_bytes(), namespace))?;
        for object in &objects {
            self.references(at, &format!("{what}, in {object:?}"), &object.body, secrets);
            // Plans and the state show these.
            let identity = json!([object.id.name, object.id.namespace]);
            let named = reference::all_in(&identity).unwrap_or_default();
            if named.iter().any(|reference| matches!(reference, Reference::Secret(_))) {
                self.refuse(at, format!("{what}: a secret cannot be part of an object's name"));
            }
        }
        Some(Content::Manifest { digest: sha256(text), objects: objects.into() })
    }

    fn values(
        &mut self,
        at: &str,
        files: Option<Vec<String>>,
        own: Option<Map<String, Value>>,
        secrets: &BTreeSet<String>,
    ) -> Value {
        let of_files = self.each(&format!("{at}/values-files"), files, |checker, at, path| {
            let text = checker.read(at, &path)?;
            let documents = checker.readable(at, &path, yaml::documents(text.as_bytes()))?;
            if !documents.iter().all(Value::is_object) {
                checker.refuse(at, format!("{path}: values must be a map of keys"));
            }
            documents.iter().for_each(|values| checker.references(at, &path, values, secrets));
            Some(documents)
        });
        let own = Value::Object(own.unwrap_or_default());
        self.references(&format!("{at}/values"), "the values", &own, secrets);
        let mut merged = json!({});
        of_files.into_iter().flatten().chain([own]).for_each(|over| yaml::merge(&mut merged, over));
        merged
    }

    fn chart(
        &mut self,
        at: &str,
        it: Chart,
        values: Value,
        secrets: &BTreeSet<String>,
    ) -> Option<addon::Chart> {
        let source = match (it.repo, it.name, it.version, it.path) {
            (None, None, None, Some(path)) => {
                ChartSource::Local(self.local(&format!("{at}/path"), &path)?)
            }
            (Some(repo), Some(name), Some(version), None) => {
                self.published(at, &repo, name, version, it.plain_http == Some(true))?
            }
            _ => {
                self.refuse(at, "give `repo`, `name` and `version`, or else `path`");
                return None;
            }
        };
        if it.plain_http.is_some() && !matches!(source, ChartSource::Registry { .. }) {
            self.refuse(format!("{at}/plain-http"), "`plain-http` goes with an `oci://` registry");
        }
        let login = it.login.and_then(|Login { username, password_secret }| {
            let at = format!("{at}/login/password-secret");
            Some((username, self.declared(&at, "secret", password_secret, secrets)?))
        });
        Some(addon::Chart { source, sha256: it.sha256.map(|digest| digest.0), login, values })
    }

    fn published(
        &mut self,
        at: &str,
        repo: &str,
        name: String,
        version: String,
        plain_http: bool,
    ) -> Option<ChartSource> {
        if !scalars::is_word(&name, "-_.", 128) || name.starts_with('.') {
            let help = "give the name alone, such as `cilium`; `repo` says where it is";
            self.advise(format!("{at}/name"), format!("`{name}` is not a chart's name"), help);
        }
        let is_range = version.split('.').any(|part| part.eq_ignore_ascii_case("x"));
        let is_number = version.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
        if !scalars::is_word(&version, ".+-", 128) || is_range || !is_number {
            let help = "a plan pins one chart, so name a version such as `1.18.2`";
            self.advise(format!("{at}/version"), format!("`{version}` is not one version"), help);
        }
        let at = &format!("{at}/repo");
        let is_plain = |url: &url::Url| {
            matches!(url.scheme(), "http" | "https" | "oci")
                && url.has_host()
                && (url.query(), url.fragment()) == (None, None)
                && !url.path().contains(['%', ';', '\\'])
        };
        let Some(url) = url::Url::parse(repo).ok().filter(is_plain) else {
            let help = "give the URL that `helm repo add` takes, or `oci://HOST/PATH`";
            self.advise(at, "this is not a repository's URL", help);
            return None;
        };
        if !url.username().is_empty() || url.password().is_some() {
            self.advise(at, "a URL cannot hold credentials, since plans show it", "use `login`");
            return None;
        }
        let repo = url.as_str().trim_end_matches('/').to_owned();
        let whole = format!("{repo}/{name}");
        if !self.context.grants.allows_chart(&whole) {
            let help = "only the operator can grant charts, under `grants.charts`";
            self.advise(at, format!("the chart `{whole}` is not granted"), help);
        }
        Some(match whole.strip_prefix("oci://").and_then(|rest| rest.split_once('/')) {
            Some((host, path)) => {
                ChartSource::Registry { host: host.into(), path: path.into(), version, plain_http }
            }
            None => ChartSource::Repository { repo, name, version },
        })
    }
}

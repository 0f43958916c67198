//! The site file, or the variables that stand in for one. No message quotes a credential.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use poolwright_model::cluster::PluginRef;
use poolwright_model::grants::Grants;
use poolwright_model::site::{Bastion, PluginLimits, Policy, Signatures, Site};
use poolwright_model::{Labels, Problem, oci};
use poolwright_provider_kit::{Environment, web_url};
use poolwright_providers::PROVIDERS;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::checker::{Checker, Context, Plugin};
use crate::diagnostics::{Diagnostic, Diagnostics};
use crate::document::Document;
use crate::provider_keys::SiteKeys;
use crate::structure::Structure;
use crate::{pointer, scalars};

static STRUCTURE: LazyLock<Structure> = LazyLock::new(Structure::of::<SiteFile>);

/// Where Poolwright builds clusters, and with what credentials. It has the key of one provider.
#[derive(Default, Deserialize, JsonSchema)]
struct SiteFile {
    #[serde(flatten)]
    provider: SiteKeys,
    /// An SSH server through which every connection to a machine goes.
    bastion: Option<BastionKeys>,
    /// The HTTP proxy through which the engine fetches images, artefacts and plugins.
    proxy: Option<String>,
    /// What the operator says about particular hosts.
    hosts: Option<BTreeMap<String, SiteHost>>,
    /// Guards that run on every plan, whatever the cluster file says.
    guards: Option<Vec<Plugin>>,
    /// The layout of every cluster. A cluster file cannot name another.
    layout: Option<Plugin>,
    /// Extensions for every cluster, after the cluster file's own.
    extensions: Option<Vec<Plugin>>,
    /// Requires plugins to be signed with cosign.
    signatures: Option<SignatureKeys>,
    /// What documents and plugins may ask for.
    grants: Option<Grants>,
    /// What one call of a plugin may use.
    limits: Option<PluginLimits>,
}

/// An SSH server between the engine and the machines.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Bastion", rename_all = "kebab-case")]
struct BastionKeys {
    /// `HOST` or `HOST:PORT`.
    address: String,
    /// The login.
    user: String,
    /// A private key. Default: the SSH agent.
    key_file: Option<String>,
    /// Its public host key, as one OpenSSH line. Default: the one in `known_hosts`.
    host_key: Option<String>,
}

/// Who must have signed a plugin. Built-ins, and files that the site file names, need no signature.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Signatures", rename_all = "kebab-case")]
struct SignatureKeys {
    /// Public key files, as `cosign generate-key-pair` writes them. One valid signature is enough.
    #[schemars(length(min = 1, max = 64))]
    keys: Vec<String>,
    /// Also accepts files and uploads, which have no signature. Default: false.
    allow_local: Option<bool>,
}

/// One host of the site.
#[derive(Deserialize, JsonSchema)]
struct SiteHost {
    /// It takes no new machines, as before maintenance. Those that it has stay.
    closed: Option<bool>,
    /// For `host-selector`, layouts and guards. A cluster file cannot set a key that any host has here.
    labels: Option<Labels>,
}

/// The JSON Schema of a site file.
pub fn site_schema() -> Value {
    STRUCTURE.schema().clone()
}

/// Reads a site file, or without one a provider's variables.
pub fn site(path: Option<&Path>) -> Result<Site, Diagnostics> {
    site_with(path, &|name| std::env::var(name).ok())
}

/// [`site`], in an environment of the caller's.
pub fn site_with(path: Option<&Path>, environment: Environment) -> Result<Site, Diagnostics> {
    let environment = &|name: &str| environment(name).filter(|value| !value.is_empty());
    match path {
        Some(path) => read(path, |checker, file| checker.site(file, environment)),
        None => from_variables(operators(Path::new("."), &Grants::default()), environment),
    }
}

/// The part of a site file that needs no provider and no credentials.
pub fn policy(path: &Path) -> Result<Policy, Diagnostics> {
    read(path, |checker, file| Some(checker.policy(file)))
}

/// The `guards` of another of the operator's files, which lies at `path`.
pub fn site_guards(
    document: &Document,
    path: &Path,
    guards: Vec<Plugin>,
) -> Result<Vec<PluginRef>, Diagnostics> {
    let grants = Grants::default();
    let mut checker = Checker::new(operators(path, &grants), Default::default());
    let guards = checker.each("/guards", Some(guards), Checker::plugin);
    let problems = checker.finish();
    if problems.is_empty() { Ok(guards) } else { Err(document.explain(problems)) }
}

fn operators<'a>(file: &'a Path, grants: &'a Grants) -> Context<'a> {
    Context { base: file.parent().unwrap_or(Path::new(".")), trusted: true, grants }
}

fn read<T>(
    path: &Path,
    check: impl FnOnce(&mut Checker, SiteFile) -> Option<T>,
) -> Result<T, Diagnostics> {
    let (document, grants) = (Document::open(path, true)?, Grants::default());
    let mut value = STRUCTURE.without_anchor_keys(document.value());
    let mut checker = Checker::new(operators(path, &grants), STRUCTURE.prune(&mut value));
    // serde's own message would quote the value.
    let file = serde_json::from_value(value).map_err(|_| "a number here is not a whole one");
    let checked = checker.accept("", file).and_then(|file| check(&mut checker, file));
    match (checked, checker.finish()) {
        (Some(checked), problems) if problems.is_empty() => Ok(checked),
        (_, problems) => Err(document.explain(problems)),
    }
}

fn from_variables(context: Context, environment: Environment) -> Result<Site, Diagnostics> {
    let refuse = |problem: Problem| Diagnostic::new("environment", problem);
    let set =
        PROVIDERS.iter().filter_map(|kind| Some((kind, kind.site_from_variables(environment)?)));
    let (kind, keys) = match &Vec::from_iter(set)[..] {
        [(kind, keys)] => (*kind, keys.clone()),
        [(one, _), (other, _), ..] => {
            let (one, other) = (one.variables().pattern, other.variables().pattern);
            let problem = Problem::new("", format!("both `{one}` and `{other}` variables are set"));
            return Err(refuse(problem.help("unset one kind, or pass `--site FILE`")).into());
        }
        [] => {
            let names = PROVIDERS.iter().map(|kind| format!("`{}`", kind.variables().main));
            let help = format!(
                "pass `--site FILE` (`engine init` writes one), set {}, or try it out with \
                 `--simulate`",
                Vec::from_iter(names).join(" or ")
            );
            return Err(refuse(Problem::new("", "no site is given").help(help)).into());
        }
    };
    let mut file = SiteFile::default();
    file.provider.0.insert(kind.key().to_owned(), keys);
    let mut checker = Checker::new(context, Default::default());
    let site = checker.site(file, environment);
    let name = |problem: Problem| {
        let is_place = problem.path.ends_with("endpoint");
        let path = if is_place { format!("/{}", kind.variables().main) } else { String::new() };
        refuse(Problem { path, ..problem })
    };
    let items: Vec<_> = checker.finish().into_iter().map(name).collect();
    site.filter(|_| items.is_empty()).ok_or(Diagnostics { items })
}

impl Checker<'_> {
    fn site(&mut self, mut file: SiteFile, environment: Environment) -> Option<Site> {
        let given = PROVIDERS.iter().map(|kind| (kind, file.provider.of(*kind)));
        let provider = match &Vec::from_iter(given.filter(|(_, keys)| !keys.is_null()))[..] {
            [(kind, keys)] => kind.site(keys.clone(), environment, self),
            _ => {
                let keys = Vec::from_iter(PROVIDERS.iter().map(|kind| format!("`{}`", kind.key())));
                self.refuse("", format!("give exactly one of {}", keys.join(" and ")));
                None
            }
        };
        let bastion = file.bastion.take().and_then(|keys| {
            let (host, port) =
                self.accept("/bastion/address", scalars::host_and_port(&keys.address, 22))?;
            let key_file = keys.key_file.and_then(|path| self.local("/bastion/key-file", &path));
            Some(Bastion { host, port, user: keys.user, key_file, host_key: keys.host_key })
        });
        let policy = self.policy(file);
        Some(Site { provider: provider?, bastion, policy })
    }

    fn policy(&mut self, file: SiteFile) -> Policy {
        if file.proxy.as_deref().is_some_and(|proxy| web_url(proxy).is_none()) {
            self.refuse("/proxy", "expected a URL such as `http://proxy:3128`");
        }
        let closed = file.hosts.iter().flatten().filter(|(_, host)| host.closed == Some(true));
        let closed_hosts = closed.map(|(name, _)| name.clone()).collect();
        let host_labels = file.hosts.into_iter().flatten().map(|(name, host)| {
            let labels =
                self.labels(&format!("{}/labels", pointer::join("/hosts", &name)), host.labels);
            (name, labels)
        });
        let host_labels = host_labels.collect();
        let guards = self.each("/guards", file.guards, Self::plugin);
        let mut grants = file.grants.unwrap_or_default();
        grants.paths = self.each("/grants/paths", Some(grants.paths), |checker, at, path| {
            checker.local(at, &path.to_string_lossy())
        });
        if let Some(prefix) = grants.urls.iter().flatten().find(|url| web_url(url).is_none()) {
            self.refuse("/grants/urls", format!("`{prefix}` is not an HTTP or HTTPS URL"));
        }
        if grants.registries.iter().flatten().any(|prefix| !prefix.starts_with(oci::SCHEME)) {
            self.refuse("/grants/registries", "write each as `oci://HOST` or `oci://HOST/PATH`");
        }
        let signatures = file.signatures.map(|SignatureKeys { keys, allow_local }| Signatures {
            keys: self.each("/signatures/keys", Some(keys), |checker, at, path| {
                let text = checker.read(at, &path)?;
                checker.accept(at, public_key(&text))
            }),
            allow_local: allow_local.unwrap_or(false),
        });
        Policy {
            proxy: file.proxy,
            host_labels,
            closed_hosts,
            guards,
            layout: file.layout.and_then(|layout| self.plugin("/layout", layout)),
            extensions: self.each("/extensions", file.extensions, Self::plugin),
            signatures,
            grants,
            limits: file.limits.unwrap_or_default(),
        }
    }
}

fn public_key(text: &str) -> Result<Vec<u8>, &'static str> {
    /// All of a P-256 key's SubjectPublicKeyInfo but its point.
    const P256: &[u8] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
                          \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";
    let point =
        pem::parse(text).ok().and_then(|pem| Some(pem.contents().strip_prefix(P256)?.to_vec()));
    point.ok_or("expected an ECDSA P-256 public key in PEM, such as cosign.pub")
}

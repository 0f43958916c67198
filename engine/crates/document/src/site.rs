//! The site file, or the variables that stand in for one. No message quotes a credential.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use poolwright_model::grants::Grants;
use poolwright_model::site::{Bastion, PluginLimits, Site};
use poolwright_model::{Labels, Problem};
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
    /// The HTTP proxy through which the engine fetches images and artefacts.
    proxy: Option<String>,
    /// What the operator says about particular hosts.
    hosts: Option<BTreeMap<String, SiteHost>>,
    /// Guards that run on every plan, whatever the cluster file says.
    guards: Option<Vec<Plugin>>,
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

/// One host of the site.
#[derive(Deserialize, JsonSchema)]
struct SiteHost {
    /// It takes no new machines, as before maintenance. Those that it has stay.
    closed: Option<bool>,
    /// For `host-selector`; they also reach the nodes on this host.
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
    let grants = &Grants::default();
    let base = path.and_then(Path::parent).unwrap_or(Path::new("."));
    let context = Context { base, trusted: true, grants };
    let Some(path) = path else { return from_variables(context, environment) };

    let document = Document::open(path, true)?;
    let mut value = document.value().clone();
    let mut checker = Checker::new(context, STRUCTURE.prune(&mut value));
    // serde's own message would quote the value.
    let file = serde_json::from_value(value).map_err(|_| "a number here is not a whole one");
    let site = checker.accept("", file).and_then(|file| checker.site(file, environment));
    match (site, checker.finish()) {
        (Some(site), problems) if problems.is_empty() => Ok(site),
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
    fn site(&mut self, file: SiteFile, environment: Environment) -> Option<Site> {
        let given = PROVIDERS.iter().map(|kind| (kind, file.provider.of(*kind)));
        let provider = match &Vec::from_iter(given.filter(|(_, keys)| !keys.is_null()))[..] {
            [(kind, keys)] => kind.site(keys.clone(), environment, self),
            _ => {
                let keys = Vec::from_iter(PROVIDERS.iter().map(|kind| format!("`{}`", kind.key())));
                self.refuse("", format!("give exactly one of {}", keys.join(" and ")));
                None
            }
        };
        let bastion = file.bastion.and_then(|keys| {
            let (host, port) =
                self.accept("/bastion/address", scalars::host_and_port(&keys.address, 22))?;
            let key_file = keys.key_file.and_then(|path| self.local("/bastion/key-file", &path));
            Some(Bastion { host, port, user: keys.user, key_file, host_key: keys.host_key })
        });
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
        let (proxy, limits) = (file.proxy, file.limits.unwrap_or_default());
        let provider = provider?;
        Some(Site { provider, bastion, proxy, host_labels, closed_hosts, guards, grants, limits })
    }
}

//! Finds the cloud's address and credentials in `clouds.yaml` and the files beside it, or in `OS_*`.

mod file;
mod login;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use etcetera::base_strategy::{BaseStrategy, Xdg};
use poolwright_model::text::suggest;
use poolwright_model::{Failure, Labels, Result};
use serde_json::Value;

pub use self::login::{Config, Settings};

/// Where settings may come from, apart from what the site names.
pub struct ConfigSources {
    /// The `OS_*` variables, less `OS_` and in lower case.
    pub variables: Labels,
    pub folders: Vec<PathBuf>,
}

impl ConfigSources {
    pub fn of_process() -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.to_str()?.strip_prefix("OS_")?.to_lowercase();
            Some((name, value.into_string().ok().filter(|value| !value.is_empty())?))
        });
        let user = Xdg::new().map(|user| [user.config_dir(), user.home_dir().join(".config")]);
        let mut folders = vec![PathBuf::from(".")];
        folders.extend(user.into_iter().flatten().map(|folder| folder.join("openstack")));
        folders.push("/etc/openstack".into());
        Self { variables: variables.collect(), folders }
    }

    fn find(&self, variable: &str, beside: Option<&Path>, stem: &str) -> Option<PathBuf> {
        self.variables.get(variable).map(PathBuf::from).or_else(|| {
            let folders = beside.into_iter().chain(self.folders.iter().map(PathBuf::as_path));
            folders
                .flat_map(|folder| ["yaml", "yml"].map(|end| folder.join(format!("{stem}.{end}"))))
                .find(|path| path.is_file())
        })
    }
}

/// A cloud's entry, with all that is laid under and over it.
pub struct Entry {
    common: Settings,
    /// The `values` of each region that it lists.
    regions: BTreeMap<String, Labels>,
    pub default_region: Option<String>,
}

/// The keys beside `auth` and those under it, which outrank them.
fn flatten(layer: &Value) -> impl Iterator<Item = (String, String)> {
    let fields = [layer, &layer["auth"]].into_iter().filter_map(Value::as_object).flatten();
    fields.filter_map(|(key, value)| {
        let text = value.as_str().filter(|text| !text.is_empty())?;
        Some((key.replace('-', "_"), text.to_owned()))
    })
}

/// Each with its `values`.
fn regions_of(layer: &Value) -> Option<Vec<(String, Labels)>> {
    let listed = layer["regions"].as_array().or(layer["region_name"].as_array())?;
    let region = |region: &Value| {
        let name = region.as_str().or(region["name"].as_str())?;
        Some((name.to_owned(), flatten(&region["values"]).collect()))
    };
    Some(listed.iter().filter_map(region).collect())
}

impl Entry {
    pub fn load(cloud: Option<&str>, file: Option<&Path>, sources: &ConfigSources) -> Result<Self> {
        let name = cloud.or(sources.variables.get("cloud").map(String::as_str));
        if name.is_none() && file.is_none() {
            let common = Settings { values: sources.variables.clone(), from: None };
            return Ok(Self::new(common, Vec::new(), None));
        }
        let path = file.map(Path::to_owned);
        let path = path.or_else(|| sources.find("client_config_file", None, "clouds"));
        let path = path.ok_or_else(|| {
            Failure::invalid("found no clouds.yaml").help(
                "put it in ~/.config/openstack, or name it with `openstack.clouds-file` in the \
                 site file or with OS_CLIENT_CONFIG_FILE",
            )
        })?;
        let whole = file::read(&path)?;
        let names = || whole["clouds"].as_object().into_iter().flatten().map(|it| it.0.as_str());
        let name = name.or(names().next().filter(|_| names().count() == 1)).ok_or_else(|| {
            Failure::invalid(format!("{} does not hold exactly one cloud", path.display()))
                .help("name one with `openstack.cloud` in the site file, or with OS_CLOUD")
        })?;
        let own = whole["clouds"].get(name).ok_or_else(|| {
            Failure::invalid(format!("{} has no cloud `{name}`", path.display()))
                .help(suggest(name, names()))
        })?;
        let from = format!("cloud `{name}` in {}", path.display());

        let beside = |variable, stem| {
            let found = sources.find(variable, path.parent(), stem);
            found.map_or(Ok(Value::Null), |path| file::read(&path))
        };
        let (secure, profile) = (beside("client_secure_file", "secure")?, own["profile"].as_str());
        let profile = profile.or(own["cloud"].as_str());
        let public = profile.map(|_| beside("client_vendor_file", "clouds-public")).transpose()?;
        let shared = public.as_ref().zip(profile).map(|(file, name)| &file["public-clouds"][name]);
        let layers = [shared.unwrap_or(&Value::Null), own, &secure["clouds"][name]];
        let mut values: Labels = layers.into_iter().flat_map(flatten).collect();
        if let Some(profile) = profile.filter(|_| !values.contains_key("auth_url")) {
            return Err(Failure::invalid(format!(
                "{from} has the profile `{profile}`, and no clouds-public.yaml gives its `auth_url`"
            ))
            .help(
                "the profiles built into the OpenStack client are not known here: add `auth_url`",
            ));
        }
        // A region that the entry lists outranks one that its profile names.
        if regions_of(own).is_some() && own.get("region_name").is_none() {
            values.remove("region_name");
        }
        for key in ["password", "application_credential_secret", "token", "cacert"] {
            if let Some(value) = sources.variables.get(key) {
                values.entry(key.to_owned()).or_insert_with(|| value.clone());
            }
        }
        let regions = layers.into_iter().rev().find_map(regions_of).unwrap_or_default();
        let common = Settings { values, from: Some(from) };
        Ok(Self::new(common, regions, sources.variables.get("region_name")))
    }

    fn new(
        mut common: Settings,
        regions: Vec<(String, Labels)>,
        fallback: Option<&String>,
    ) -> Self {
        let first = regions.first().map(|(name, _)| name).or(fallback).cloned();
        let default_region = common.values.remove("region_name").or(first);
        Self { common, regions: regions.into_iter().collect(), default_region }
    }

    pub fn listed_regions(&self) -> impl Iterator<Item = &str> {
        self.regions.keys().map(String::as_str)
    }

    /// Regions with equal settings share a login.
    pub fn settings(&self, region: Option<&str>) -> Settings {
        let mut settings = self.common.clone();
        let Some(region) = region else { return settings };
        settings.values.extend(self.regions.get(region).cloned().unwrap_or_default());
        if let Some(address) = settings.values.get_mut("auth_url") {
            *address = address.replace("{region_name}", region);
        }
        settings
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn load(variables: &[(&str, &str)], files: &[(&str, &str)]) -> Result<Config> {
        let folder = tempfile::tempdir().unwrap();
        files
            .iter()
            .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let variables = variables.iter().map(|(k, v)| ((*k).to_owned(), (*v).to_owned())).collect();
        let sources = ConfigSources { variables, folders: vec![folder.path().into()] };
        let entry = Entry::load(None, None, &sources)?;
        entry.settings(entry.default_region.as_deref()).config()
    }

    #[test]
    fn the_variables_of_an_openrc_file_are_enough() {
        let variables = [
            ("auth_url", "https://cloud.example:5000/v3/"),
            ("username", "ada"),
            ("password", "pw"),
            ("tenant_name", "demo"),
            ("user_domain_name", "Staff"),
            ("interface", "internalURL"),
        ];
        let config = load(&variables, &[]).unwrap();
        assert_eq!(config.identity.as_str(), "https://cloud.example:5000/v3");
        assert_eq!(config.interface, "internal");
        let user = json!({ "name": "ada", "domain": { "name": "Staff" }, "password": "pw" });
        let auth = json!({
            "identity": { "methods": ["password"], "password": { "user": user } },
            "scope": { "project": { "name": "demo", "domain": { "id": "default" } } },
        });
        assert_eq!(config.credentials.request()["auth"], auth);
    }

    #[test]
    fn an_application_credential_takes_its_secret_from_the_secure_file() {
        let clouds = "clouds:\n  a:\n    regions: [{ name: GRA7 }, GRA9]\n    identity_api_version: 3\n    \
                      auth: { auth_url: 'https://{region_name}.example', application_credential_id: 0123 }";
        let secure = "clouds: { a: { auth: { application_credential_secret: 1e3 } } }";
        let files = [("clouds.yaml", clouds), ("secure.yaml", secure)];
        let config = load(&[("cloud", "a")], &files).unwrap();
        assert_eq!(config.identity.as_str(), "https://gra7.example/v3");
        let credential = json!({ "id": "0123", "secret": "1e3" });
        let identity =
            json!({ "methods": ["application_credential"], "application_credential": credential });
        assert_eq!(config.credentials.request(), json!({ "auth": { "identity": identity } }));
    }

    #[test]
    fn a_profile_and_the_home_folder_are_filled_in() {
        let clouds = "clouds: { a: { profile: p, cacert: ~/ca.pem, insecure: yes, auth: { token: t, project_id: 1 } } }";
        let public = "public-clouds: { p: { auth: { auth_url: 'https://p.example/v2.0' } } }";
        let config =
            load(&[("cloud", "a")], &[("clouds.yaml", clouds), ("clouds-public.yaml", public)])
                .unwrap();
        assert_eq!((config.identity.as_str(), config.verify), ("https://p.example/v3", false));
        assert_eq!(config.ca_file, Some(std::env::home_dir().unwrap().join("ca.pem")));
        assert_eq!(config.credentials.request()["auth"]["identity"]["token"], json!({ "id": "t" }));
    }

    #[test]
    fn what_is_missing_or_misspelt_is_named() {
        let refusal = |variables, text| load(variables, &[("clouds.yaml", text)]).err().unwrap();
        assert_eq!(refusal(&[], "").message, "OS_AUTH_URL is not set");
        let clouds = "clouds: { production: { auth: { auth_url: 'http://a' } } }";
        let help = refusal(&[("cloud", "prodution")], clouds).help;
        assert_eq!(help.as_deref(), Some("did you mean `production`?"));
        let message = refusal(&[("cloud", "production")], clouds).message;
        assert!(message.starts_with("`project_name` of cloud `production` in "), "{message}");
    }

    #[test]
    fn a_broken_file_is_located_without_being_quoted() {
        let clouds = "clouds:\n  a:\n    auth:\n      password: hunter2: x\n";
        let failure = load(&[("cloud", "a")], &[("clouds.yaml", clouds)]).err().unwrap();
        assert!(failure.message.contains("clouds.yaml:4:"), "{failure}");
        assert!(!format!("{failure:?}").contains("hunter2"));
    }
}

//! One region's settings, and the login that follows from them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use poolwright_model::{Failure, Labels, Result};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use url::Url;

use crate::service::Service;

pub struct Config {
    /// Keystone's v3 API.
    pub identity: Url,
    pub credentials: Credentials,
    pub interface: String,
    /// Addresses that take the place of the catalogue's.
    pub overrides: BTreeMap<Service, String>,
    pub ca_file: Option<PathBuf>,
    /// The PEM files of a client certificate and its key.
    pub client_files: Vec<PathBuf>,
    pub verify: bool,
}

pub struct Credentials {
    method: &'static str,
    /// Who logs in, without the secret.
    who: Value,
    scope: Option<Value>,
    pub secret: SecretString,
}

impl Credentials {
    /// The body of a token request.
    pub fn request(&self) -> Value {
        let (mut who, secret) = (self.who.clone(), self.secret.expose_secret());
        match self.method {
            "password" => {
                who["password"] = secret.into();
                who = json!({ "user": who });
            }
            "token" => who["id"] = secret.into(),
            _ => who["secret"] = secret.into(),
        }
        let mut auth = json!({ "identity": { "methods": [self.method], self.method: who } });
        if let Some(scope) = &self.scope {
            auth["scope"] = scope.clone();
        }
        json!({ "auth": auth })
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Settings {
    /// Under the names that the variables have, less `OS_` and in lower case.
    pub values: Labels,
    /// None: the variables.
    pub from: Option<String>,
}

impl Settings {
    pub fn config(&self) -> Result<Config> {
        let address = self.require(&["auth_url"])?.trim_end_matches('/');
        let unversioned = address.trim_end_matches("/v3").trim_end_matches("/v2.0");
        let overrides = Service::ALL.into_iter().filter_map(|service| {
            let keys = service.types().iter().map(|name| name.replace('-', "_"));
            let mut keys = keys
                .flat_map(|name| [format!("{name}_endpoint_override"), format!("{name}_endpoint")]);
            let key = keys.find(|key| self.values.contains_key(key))?;
            Some(self.url(&key, &self.values[&key]).map(|url| (service, url.into())))
        });
        let interface = self.get(&["interface", "endpoint_type"]).unwrap_or("public");
        let path = |key: &str| {
            let path = self.get(&[key])?;
            let home =
                path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
            Some(home.unwrap_or_else(|| path.into()))
        };
        Ok(Config {
            identity: self.url("auth_url", &format!("{unversioned}/v3"))?,
            credentials: self.credentials()?,
            interface: interface.trim_end_matches("URL").to_owned(),
            overrides: overrides.collect::<Result<_>>()?,
            ca_file: path("cacert").or(path("verify").filter(|_| self.switch("verify").is_none())),
            client_files: ["cert", "key"].into_iter().filter_map(path).collect(),
            verify: self.switch("insecure") != Some(true) && self.switch("verify") != Some(false),
        })
    }

    fn url(&self, key: &str, text: &str) -> Result<Url> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| {
            Failure::invalid(format!("{} is not an HTTP or HTTPS URL", self.name(key)))
        })
    }

    fn switch(&self, key: &str) -> Option<bool> {
        match self.get(&[key])?.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    }

    fn get(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.values.get(*key)).map(String::as_str)
    }

    fn name(&self, key: &str) -> String {
        match &self.from {
            Some(from) => format!("`{key}` of {from}"),
            None => format!("OS_{}", key.to_uppercase()),
        }
    }

    fn require(&self, keys: &[&str]) -> Result<&str> {
        self.get(keys).ok_or_else(|| Failure::invalid(format!("{} is not set", self.name(keys[0]))))
    }

    /// The domain of the `user` or the `project`.
    fn domain(&self, of: &str) -> Value {
        let under = |prefix: &str| {
            ["id", "name"].into_iter().find_map(|by| {
                self.get(&[&format!("{prefix}domain_{by}")]).map(|value| json!({ by: value }))
            })
        };
        let default = || json!({ "id": self.get(&["default_domain"]).unwrap_or("default") });
        [&format!("{of}_"), "", "default_"].into_iter().find_map(under).unwrap_or_else(default)
    }

    fn user(&self) -> Result<Value> {
        Ok(match self.get(&["user_id"]) {
            Some(id) => json!({ "id": id }),
            None => json!({ "name": self.require(&["username"])?, "domain": self.domain("user") }),
        })
    }

    fn scope(&self) -> Result<Value> {
        let project = match self.get(&["project_id", "tenant_id"]) {
            Some(id) => json!({ "id": id }),
            None => json!({
                "name": self.require(&["project_name", "tenant_name"])?,
                "domain": self.domain("project"),
            }),
        };
        Ok(json!({ "project": project }))
    }

    fn credentials(&self) -> Result<Credentials> {
        const TOKEN: [&str; 2] = ["token", "auth_token"];
        let implied = match self.get(&["application_credential_id", "application_credential_name"])
        {
            Some(_) => "v3applicationcredential",
            None if self.get(&["password"]).is_none() && self.get(&TOKEN).is_some() => "token",
            None => "password",
        };
        match self.get(&["auth_type"]).unwrap_or(implied) {
            "password" | "v3password" => Ok(Credentials {
                method: "password",
                scope: Some(self.scope()?),
                who: self.user()?,
                secret: self.require(&["password"])?.into(),
            }),
            "token" | "v3token" => Ok(Credentials {
                method: "token",
                scope: Some(self.scope()?),
                who: json!({}),
                secret: self.require(&TOKEN)?.into(),
            }),
            "v3applicationcredential" => Ok(Credentials {
                method: "application_credential",
                who: match self.get(&["application_credential_name"]) {
                    Some(name) if self.get(&["application_credential_id"]).is_none() => {
                        json!({ "name": name, "user": self.user()? })
                    }
                    _ => json!({ "id": self.require(&["application_credential_id"])? }),
                },
                scope: None,
                secret: self.require(&["application_credential_secret"])?.into(),
            }),
            other => Err(Failure::invalid(format!(
                "{} is `{other}`, which is not supported",
                self.name("auth_type")
            ))
            .help("use a password or a token (`openstack token issue`), or make an application credential")),
        }
    }
}

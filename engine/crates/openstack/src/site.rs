//! An OpenStack site, and its keys in a site file.

use std::path::PathBuf;
use std::sync::Arc;

use poolwright_model::Result;
use poolwright_model::grants::Grants;
use poolwright_model::provider::{Artefacts, Provider};
use poolwright_model::site::ProviderSite;
use poolwright_provider_kit::Check;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Openstack;

#[derive(Debug, Clone)]
pub struct OpenstackSite {
    /// A cloud's name in `clouds.yaml`. None: the `OS_*` variables.
    pub cloud: Option<String>,
    pub clouds_file: Option<PathBuf>,
}

impl ProviderSite for OpenstackSite {
    fn connect(&self, grants: &Grants, artefacts: Arc<dyn Artefacts>) -> Result<Arc<dyn Provider>> {
        let (cloud, file) = (self.cloud.as_deref(), self.clouds_file.as_deref());
        Ok(Arc::new(Openstack::new(cloud, file, grants, artefacts)?))
    }
}

/// With no `cloud`, the `OS_*` variables are used.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename = "Openstack", rename_all = "kebab-case")]
pub struct Keys {
    /// A cloud's name in `clouds.yaml`.
    cloud: Option<String>,
    /// Where `clouds.yaml` is, if not in one of its usual places.
    clouds_file: Option<String>,
}

pub fn read(check: &mut dyn Check, Keys { cloud, clouds_file }: Keys) -> OpenstackSite {
    let clouds_file = clouds_file.and_then(|path| check.local("/openstack/clouds-file", &path));
    OpenstackSite { cloud, clouds_file }
}

//! The look at the live cluster that goes with a survey of its site.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use poolwright_executor::{Look, Probes};
use poolwright_model::cluster::{PluginRef, PluginSource};
use poolwright_model::fleet::Kubernetes;
use poolwright_model::machine::Machine;
use poolwright_model::observation::{Expiry, Observation, Seen, Urgency};
use poolwright_model::plugin::Flavour;
use poolwright_model::provider::{Sighting, Survey};
use poolwright_model::state::{ClusterRecord, MachineRecord, Phase, State};
use poolwright_model::wit::bootstrap::Datastore;
use poolwright_model::wit::steps::Moment;
use poolwright_model::{Failure, FailureKind, Result};
use poolwright_planner::Chain;
use poolwright_secrets::Certificate;

use crate::credentials::ReadOnly;
use crate::{Loaded, Runner, off_thread, site_rules};

impl Runner {
    /// Never fails: what cannot be seen is unknown. With nothing `loaded`, the last run's flavour
    /// is asked if it is still there, and the datastore's members are left out. With it comes
    /// the API, if that answered.
    pub(crate) async fn look(
        &self,
        state: &State,
        survey: &dyn Survey,
        loaded: Option<&Loaded>,
    ) -> (Observation, Option<Arc<dyn Kubernetes>>) {
        let record = &state.cluster;
        if !record.can_be_asked() {
            return Default::default();
        }
        let secrets = ReadOnly { store: &self.store, record };
        let control_planes = control_planes(state, |record| survey.sighting(record));
        let look = Look::new(state, control_planes, &*self.site.fleet, &secrets);
        let votes = loaded.is_some() && record.blueprint.datastore == Datastore::Voting;
        let of_machines = async {
            match self.probes(state, loaded, Machine::is_control_plane).await {
                Ok(probes) => {
                    let members = async {
                        if votes { look.seen(look.members(&probes).await) } else { Seen::NotAsked }
                    };
                    let (members, certificates) = tokio::join!(members, look.certificates(&probes));
                    (members, certificates, probes)
                }
                Err(failure) if votes => (look.seen(Err(failure)), BTreeMap::new(), Probes::new()),
                Err(_) => Default::default(),
            }
        };
        let (nodes, (members, certificates, probes)) =
            tokio::join!(Box::pin(look.nodes()), Box::pin(of_machines));

        let now = Timestamp::now();
        let first = |(name, all): (_, Vec<_>)| Some((name, Certificate::first_expiry(&all, now)?));
        let mut certificates: BTreeMap<_, _> = certificates.into_iter().filter_map(first).collect();
        let kubeconfig = Certificate::first_expiry(&secrets.kubeconfig_certificates().await, now);
        let is_off = |name: &str| {
            let sighting = state.machines.get(name).map(|record| survey.sighting(record));
            matches!(sighting, Some(Sighting::Present { running: false, .. }))
        };
        presume_expiries(&mut certificates, kubeconfig.filter(|_| nodes.is_err()), &probes, is_off);
        let api = nodes.as_ref().ok().map(|(_, api)| api.clone());
        let observation = Observation {
            kubeconfig_refused: matches!(&nodes, Err(f) if f.kind == FailureKind::Unauthorized),
            nodes: look.seen(nodes.map(|(nodes, _)| nodes)),
            members,
            certificates,
            kubeconfig,
        };
        (observation, api)
    }

    /// The reading units of the wanted machines, from the `loaded` flavour or else the last run's.
    pub(crate) async fn probes(
        &self,
        state: &State,
        loaded: Option<&Loaded>,
        is_wanted: impl Fn(&Machine) -> bool + Send + 'static,
    ) -> Result<Probes> {
        let loaded =
            loaded.map(|l| (l.cluster.flavour.source.clone(), l.plugins.chain.flavour.clone()));
        let (state, loader) = (state.clone(), self.loader.clone());
        let policy = self.site.policy.clone();
        let work = move || {
            let record = &state.cluster;
            let (source, flavour) = match loaded {
                Some(loaded) => loaded,
                None => {
                    site_rules::check(&record.spec.flavour.source, &policy)?;
                    (record.spec.flavour.source.clone(), loader.flavour(&record.spec.flavour)?)
                }
            };
            if !is_approved(record, &source, &flavour) {
                return Err(Failure::plugin("the flavour's plugin has changed since the last run"));
            }
            // The same goes for extensions, but the flavour's own steps can do without them.
            let allowed = record
                .spec
                .extensions
                .iter()
                .filter(|it| site_rules::refusal(&it.source, &policy).is_none());
            let pinned = allowed.chain(&policy.extensions).zip(&record.extension_digests);
            let extensions = pinned.map(|(it, digest)| {
                let extension =
                    loader.extension(&PluginRef { sha256: Some(digest.clone()), ..it.clone() });
                Some((extension.ok()?, it.settings.clone()))
            });
            let chain = Chain {
                flavour,
                extensions: extensions.collect::<Option<_>>().unwrap_or_default(),
            };
            // A site's name begins with its provider's, which is thus known while the site is down.
            let provider = record.site.split(':').next().unwrap_or_default();
            poolwright_planner::probes(&state, &chain, provider, &policy.grants, &is_wanted)
                .map_err(|_| Failure::plugin("the flavour refuses the last run's document"))
        };
        off_thread(work).await?
    }
}

/// Those that may answer, the likeliest first.
pub(crate) fn control_planes(
    state: &State,
    sighting: impl Fn(&MachineRecord) -> Sighting,
) -> Vec<&MachineRecord> {
    let mut found = Vec::new();
    for record in state.machines.values().filter(|record| record.machine.is_control_plane()) {
        let is_unseen = match sighting(record) {
            _ if record.phase() >= Phase::Left => continue,
            Sighting::Present { running: true, .. } => false,
            Sighting::Unknown { .. } => true,
            _ => continue,
        };
        let is_changing = record.phase() != Phase::Ready || record.disruption().is_some();
        found.push(((is_unseen, is_changing), record));
    }
    found.sort_by_key(|(doubts, _)| *doubts);
    found.into_iter().map(|(_, record)| record).collect()
}

/// A flavour's reading steps run as root. No guard or person has seen this plan yet, so they run
/// only if a run has used this very plugin.
fn is_approved(record: &ClusterRecord, now: &PluginSource, flavour: &Arc<dyn Flavour>) -> bool {
    let then = &record.spec.flavour.source;
    match (now, &record.flavour_digest) {
        (PluginSource::BuiltIn(_), _) => then == now,
        (_, Some(digest)) => digest == flavour.digest(),
        (_, None) => then == now && *now != PluginSource::Program,
    }
}

/// A control plane that is off cannot show its certificates, and would never become healthy with
/// lapsed ones. Those that were issued at the same time stand in: its peers', or else the kubeconfig's.
fn presume_expiries(
    certificates: &mut BTreeMap<String, Expiry>,
    kubeconfig: Option<Expiry>,
    probes: &Probes,
    is_off: impl Fn(&str) -> bool,
) {
    let latest = certificates.values().max().copied();
    let expiry = latest.or(kubeconfig.filter(|expiry| expiry.urgency == Urgency::Lapsed));
    let Some(expiry) = expiry.filter(|expiry| expiry.urgency != Urgency::None) else { return };
    for (name, units) in probes {
        // One that runs and is silent while its peers answer would only hold up their renewal.
        if (latest.is_none() || is_off(name))
            && units.iter().any(|unit| unit.moment == Moment::Certificates)
        {
            certificates.entry(name.clone()).or_insert(expiry);
        }
    }
}

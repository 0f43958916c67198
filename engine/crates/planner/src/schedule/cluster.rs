//! Work on the cluster as a whole: credentials, the snapshot and its own units.

use std::collections::HashSet;

use poolwright_model::blueprint::{artefact, versions};
use poolwright_model::observation::Urgency;
use poolwright_model::plan::{Change, Impact, Milestone, Operation, Subject, Verb};
use poolwright_model::wit::WORKER;
use poolwright_model::wit::steps::{Action, Moment};

use super::{Scheduler, units_of};
use crate::case::Case;
use crate::endpoint;
use crate::graph::Chain;
use crate::roster::Known;

impl<'a> Scheduler<'a> {
    pub(super) fn note(&mut self, resource: String, action: Verb, reason: &str) {
        let subject = Subject::Resource { resource };
        self.changes.push(Change {
            subject,
            action,
            reason: reason.to_owned(),
            differences: vec![],
        });
    }

    /// A control plane that is in the cluster and stays, and if possible one that serves.
    fn member(&self) -> Option<&'a Case<'a>> {
        let in_service = !self.request.options.skip_bootstrap && self.request.initialised();
        let cases = self.draft.control_planes();
        let members = cases.filter(|case| in_service && case.kept().is_some_and(Known::is_member));
        members.min_by_key(|case| case.is_down(self.request))
    }

    pub(super) fn fetch_credentials(&mut self, case: &Case<'_>, chain: &mut Chain) {
        let units = units_of(case, Moment::Credentials);
        chain.then(&mut self.graph, Operation::FetchCredentials(units));
    }

    /// Why the engine needs a kubeconfig before anything else.
    fn why_fetch_early(&self) -> Option<(Verb, &'static str)> {
        let observation = self.request.observation;
        let renews = || self.draft.control_planes().any(|case| case.work.renew);
        let reason = match observation.kubeconfig.map(|expiry| expiry.urgency) {
            _ if self.request.record()?.credentials_for.is_none() => {
                return Some((Verb::Create, "it has not been fetched yet"));
            }
            Some(Urgency::Lapsed) => "its certificate has lapsed",
            _ if observation.kubeconfig_refused => "the API refuses it",
            _ if self.draft.control_planes().any(|case| self.is_renewed_first(case)) => {
                "the certificates have lapsed"
            }
            Some(Urgency::Due) if !renews() => "its certificate nears its end",
            _ => return None,
        };
        Some((Verb::Update, reason))
    }

    pub(super) fn early_credentials(&mut self, case: &'a Case<'a>, chain: &mut Chain) {
        let chosen = || self.member().is_some_and(|member| member.name() == case.name());
        if !case.machine().is_control_plane() || !chosen() {
            return;
        }
        let Some((verb, reason)) = self.why_fetch_early() else { return };
        chain.wait_for(&self.control_plane);
        self.confirm(case, chain, Operation::AwaitHealthy);
        self.fetch_credentials(case, chain);
        self.graph.extend(self.points.api, chain.end());
        self.note("kubeconfig".into(), verb, reason);
    }

    /// An upgrade renews the cluster's certificates, and the kubeconfig names the endpoint.
    pub(super) fn late_credentials(&mut self) {
        let Some((case, record)) = self.member().zip(self.request.record()) else { return };
        let fetched_at = record.credentials_for.as_ref().unwrap_or(&record.versions);
        let settles = endpoint::is_unsettled(self.request, self.draft);
        let reason = match settles {
            _ if !self.request.converges() => return,
            true => "it names the new endpoint",
            false if *fetched_at != versions(&self.draft.blueprint) => {
                "it is fetched again after an upgrade"
            }
            false => return,
        };
        let mut chain = Chain::new(case.name(), &[self.points.rolled]);
        self.fetch_credentials(case, &mut chain);
        let mut chain = Chain::new(&self.request.cluster.name, chain.end());
        if settles {
            chain.then(&mut self.graph, Operation::Record(Milestone::EndpointSettled));
        }
        self.graph.extend(self.points.end, chain.end());
        self.note("kubeconfig".into(), Verb::Update, reason);
    }

    pub(super) fn back_up(&mut self, chain: &mut Chain) {
        let cases = self.draft.control_planes().filter(|case| case.new.is_some());
        let units = cases.map(|case| (case.name().to_owned(), units_of(case, Moment::Snapshot)));
        chain.then(&mut self.graph, Operation::Backup(units.collect()));
    }

    /// The flavour's checks and a backup, while every node is still in service.
    pub(super) fn prepare_upgrade(&mut self) {
        let begins = self.request.converges() && !self.cluster_upgraded;
        let Some(case) = self.member().filter(|_| begins) else { return };
        let mut chain = Chain::new(case.name(), &[self.points.api]);
        self.moment(&mut chain, case.units(Moment::BeforeUpgrade));

        let mut chain = Chain::new(&self.request.cluster.name, chain.end());
        let wanted = versions(&self.draft.blueprint);
        let taken = self.request.record().is_some_and(|record| record.snapshot_for == wanted);
        if case.has(Moment::Snapshot) && !taken && !self.request.options.skip_snapshot {
            self.back_up(&mut chain);
            chain.then(&mut self.graph, Operation::Record(Milestone::SnapshotTaken));
            self.note("datastore snapshot".into(), Verb::Create, "it is taken before the upgrade");
        }
        self.control_plane.extend(chain.end());
    }

    /// Gets every file that the run uploads before any machine is taken away.
    pub(super) fn fetch_uploads(&mut self) {
        if !self.needs_supplies {
            return;
        }
        let mut files = Vec::new();
        for action in self.graph.actions() {
            let Operation::Unit { unit, .. } = &action.operation else { continue };
            for step in &unit.steps {
                if let Action::Upload(upload) = &step.action
                    && let Some(file) = artefact(self.request.cluster, &upload.artefact)
                    && !files.contains(&file)
                {
                    files.push(file);
                }
            }
        }
        for file in files {
            let id = self.graph.add(&self.request.cluster.name, Operation::Fetch(file), Vec::new());
            self.graph.extend(self.points.supplies, &[id]);
        }
    }

    /// A worker's own wait shows that the API answers, and so do those of a new cluster.
    pub(super) fn await_api(&mut self) {
        let cases = self.draft.cases.iter().filter(|case| case.machine().role != WORKER);
        let beneath: HashSet<_> = cases.map(Case::name).collect();
        let mut changes = self.graph.actions().iter().filter(|a| a.operation.changes_machine());
        if self.request.initialised()
            && !self.request.options.skip_bootstrap
            && changes.any(|action| beneath.contains(action.subject.as_str()))
        {
            self.graph.add(&self.request.cluster.name, Operation::AwaitApi, vec![self.points.end]);
        }
    }

    pub(super) fn configure_cluster(&mut self) {
        if self.request.options.skip_bootstrap || !self.request.converges() {
            return;
        }
        let record = self.request.record();
        let mut chain = Chain::new(&self.request.cluster.name, &[self.points.stable]);
        for hashed in &self.draft.cluster_units {
            let name = &hashed.unit.name;
            let (verb, reason) = match record.and_then(|record| record.units.get(name)) {
                None => (Verb::Create, "the flavour sets it up"),
                Some(hash) if *hash != hashed.hash && hashed.impact() >= Some(Impact::Live) => {
                    (Verb::Update, "its steps have changed")
                }
                Some(_) => continue,
            };
            for name in &hashed.unit.needs {
                chain.wait_for(&[self.graph.barrier(name)]);
            }
            let (unit, hash) = (hashed.unit.clone(), hashed.hash.clone());
            chain.then(&mut self.graph, Operation::ClusterUnit { unit, hash });
            self.note(format!("cluster/{name}"), verb, reason);
        }

        // Workloads need somewhere to run before they can roll out.
        let after = self.addons([chain.end(), &[self.points.joined]].concat());
        self.graph.extend(self.points.configured, &after);
    }
}

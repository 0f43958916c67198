//! The troubles that belong to no one machine.

use std::collections::BTreeSet;

use poolwright_executor::Shortfall;
use poolwright_model::intent::{Goal, Intent};
use poolwright_model::provider::{Sighting, Survey};
use poolwright_model::state::Founding;
use poolwright_model::wit::KUBECONFIG;
use poolwright_model::wit::steps::KubernetesObject;
use poolwright_model::{Failure, FailureKind};

use super::machine::expiring;
use super::{Doctor, Findings, RUN, Topic, Trouble};

impl Doctor<'_> {
    fn trouble(&self, topic: Topic, problem: impl Into<String>) -> Trouble {
        Trouble::new(topic, self.name(), problem)
    }

    /// What the other checks depend on: the site, the secrets and the flavour.
    pub(super) fn judge_means(&self, findings: &mut Findings) {
        findings.check(Topic::Site, self.survey.err().map(|failure| self.site(failure)));
        let secrets = self.readings.unreadable_secrets.iter().map(|failure| {
            self.trouble(Topic::State, "its secrets cannot be read").because(failure)
        });
        let flavour = self.readings.unusable_flavour.iter().map(|failure| {
            self.trouble(Topic::State, "the flavour's checks cannot run").because(failure).mend(RUN)
        });
        findings.check(Topic::State, secrets.chain(flavour));
    }

    fn site(&self, failure: &Failure) -> Trouble {
        let (problem, advice) = match failure.kind {
            FailureKind::Unauthorized => {
                ("the site refuses the credentials", "put valid ones in the site file or variables")
            }
            _ => ("the site cannot be asked", "check its address in the site file or variables"),
        };
        let trouble = self.trouble(Topic::Site, problem).because(failure).evidence(&failure.detail);
        let advice = trouble.advice.clone().unwrap_or_else(|| advice.to_owned());
        Trouble { log: Vec::new(), advice: Some(advice), ..trouble }
    }

    pub(super) fn judge_cluster(&self, findings: &mut Findings) {
        findings.check(Topic::State, self.unfinished());
        if let Ok(survey) = self.survey {
            self.judge_other_vms(survey, findings);
        }
        if !self.readings.kubeconfig.is_empty() {
            findings.check(Topic::Certificates, expiring(KUBECONFIG, &self.readings.kubeconfig));
        }
        self.judge_etcd(findings);
        self.judge_api(findings);
        for (name, node) in self.observation.nodes.known().into_iter().flatten() {
            if !node.ready && !self.state.machines.contains_key(name) {
                findings.note(format!("the Node {name} is not Ready, and is no machine of ours"));
            }
        }
        for addon in &self.state.cluster.spec.addons {
            self.judge_addon(&addon.name, findings);
        }
    }

    /// The command that goes on where the last run stopped.
    pub(super) fn sequel(&self) -> String {
        let record = &self.state.cluster;
        if record.destroying {
            return "engine destroy".to_owned();
        }
        if record.refounding.as_ref().is_some_and(|refounding| refounding.backup.is_some()) {
            return "engine restore FILE".to_owned();
        }
        record.begun.as_ref().and_then(|begun| repeat(&begun.intent)).unwrap_or(RUN.to_owned())
    }

    pub(super) fn failed_steps(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let failures = self.state.cluster.failures.iter().filter(|step| is_wanted(&step.subject));
        failures.map(|f| format!("{} failed at `{}`: {}", f.subject, f.step, f.message)).collect()
    }

    fn unfinished(&self) -> Option<Trouble> {
        let record = &self.state.cluster;
        let signs = [
            (record.destroying, "it is half destroyed"),
            (record.refounding.is_some(), "its control plane has not been restored in full"),
            (record.founding != Founding::Initialised, "it has not been initialised"),
            (record.credentials_for.is_none(), "its kubeconfig has not been fetched"),
            (!record.failures.is_empty(), "steps of the last run failed"),
            (record.begun.is_some() || record.endpoint_unsettled, "a run has not finished"),
        ];
        let (_, problem) = signs.into_iter().find(|(is_so, _)| *is_so)?;
        let trouble = self.trouble(Topic::State, problem).evidence(self.failed_steps(|_| true));
        let advice = record.failures.iter().find_map(|step| step.help.clone());
        Some(Trouble { advice, ..trouble }.mend(self.sequel()))
    }

    /// Those that were given up with their host, and those that the state does not know.
    fn judge_other_vms(&self, survey: &dyn Survey, findings: &mut Findings) {
        let record = &self.state.cluster;
        for old in &record.abandoned {
            let name = &old.machine.name;
            match survey.sighting(old) {
                Sighting::Present { id, host, .. } | Sighting::Broken { id, host, .. } => {
                    let problem = format!("the old VM of {name} is back with its host");
                    let trouble = self.trouble(Topic::Vms, problem).mend(RUN);
                    findings
                        .check(Topic::Vms, [trouble.evidence([format!("it is {id} on {host}")])]);
                }
                // Its host may never return, and the cluster is whole without it.
                Sighting::Unknown { .. } => findings.note(format!(
                    "the old VM of {name} was given up with {}. {}",
                    old.footprint.host,
                    survey.before_host_returns(old)
                )),
                Sighting::Absent => {}
            }
        }
        let records = self.state.machines.values().chain(&record.abandoned);
        let known: BTreeSet<_> = records.map(|record| record.machine.instance).collect();
        for marked in survey.marked() {
            if marked.mark.owner == record.owner && !known.contains(&marked.mark.instance) {
                let (id, host) = (marked.footprint.id.unwrap_or_default(), marked.footprint.host);
                let trouble = self.trouble(Topic::Vms, "the state does not know one of its VMs");
                let trouble = trouble.evidence([format!("it is {id} on {host}")]);
                let advice = "if there is a newer copy of the state, use that instead";
                findings.check(Topic::Vms, [trouble.mend("engine recover").advise(advice)]);
            }
        }
    }

    /// A trouble of a machine that the API depends on.
    pub(super) fn cause_of_outage<'f>(&self, findings: &'f Findings) -> Option<&'f Trouble> {
        let machine = |name: &str| self.state.machines.get(name).map(|record| &record.machine);
        let outside = findings.cause(|name| machine(name).is_some_and(|m| !m.is_node()));
        outside
            .or_else(|| findings.cause(|name| machine(name).is_some_and(|m| m.is_control_plane())))
    }

    fn judge_etcd(&self, findings: &mut Findings) {
        let Some((up, all)) = self.quorum() else { return };
        let lost = (up <= all / 2).then(|| {
            let trouble =
                self.trouble(Topic::ControlPlane, "etcd has no quorum, or cannot be asked");
            let trouble = trouble.evidence([format!("{up} of {all} members are healthy")]);
            let trouble =
                self.cause_of_outage(findings).into_iter().fold(trouble, Trouble::following);
            trouble.advise("if most members are lost, `engine restore FILE` rebuilds from a backup")
        });
        let members = self.observation.members.known().into_iter().flatten();
        let strangers = members.filter(|name| !self.state.machines.contains_key(*name)).map(|name| {
            let problem = format!("etcd has a member `{name}` that is no machine of this state");
            let advice = "it counts towards quorum; if it is gone, remove it with `etcdctl member \
                          remove` or `talosctl etcd remove-member`";
            self.trouble(Topic::ControlPlane, problem).advise(advice)
        });
        findings.check(Topic::ControlPlane, lost.into_iter().chain(strangers));
    }

    pub(super) fn judge_api(&self, findings: &mut Findings) {
        let endpoint = self.state.reachable_endpoint();
        let (problem, failure) = match (&self.readings.nodes, &self.readings.endpoint) {
            (Some(Err(failure)), _) if failure.kind == FailureKind::Unauthorized => {
                let trouble = Trouble::new(Topic::Certificates, KUBECONFIG, "the API refuses it");
                let trouble = match findings.cause(|subject| subject == KUBECONFIG) {
                    Some(cause) => trouble.because(failure).following(cause),
                    None => trouble.because(failure).mend(RUN),
                };
                findings.check(Topic::Certificates, [trouble]);
                return findings.skip(Topic::Endpoint);
            }
            (Some(Err(failure)), _) => ("the API does not answer".to_owned(), failure),
            (_, Some(Err(failure))) => {
                (format!("the API answers on a control plane, but not at {endpoint}"), failure)
            }
            (_, Some(Ok(()))) => return findings.check(Topic::Endpoint, None),
            (_, None) => return findings.skip(Topic::Endpoint),
        };
        let trouble = self.trouble(Topic::Endpoint, problem).because(failure);
        let trouble = match self.cause_of_outage(findings) {
            Some(cause) => trouble.following(cause),
            None => trouble.advise(format!(
                "look at what serves {endpoint} (the virtual address, the balancer or DNS), and at \
                 the firewalls on the way from this computer"
            )),
        };
        findings.check(Topic::Endpoint, [trouble]);
    }

    fn judge_addon(&self, name: &str, findings: &mut Findings) {
        let subject = format!("addon/{name}");
        let trouble = |problem: &str| Trouble::new(Topic::Addons, &subject, problem);
        let is_applied = self.state.cluster.addons.get(name).is_some_and(|a| a.hash.is_some());
        let trouble = match self.readings.addons.get(name) {
            _ if !is_applied => Some(trouble("it has not been applied in full").mend(RUN)),
            None => return findings.skip(Topic::Addons),
            Some(Err(failure)) => Some(trouble("it could not be read").because(failure)),
            Some(Ok(Shortfall { missing, .. })) if !missing.is_empty() => {
                let trouble = trouble("objects of it were deleted");
                let trouble =
                    trouble.evidence(missing.iter().map(|o| format!("{} {}", o.kind, o.name)));
                Some(trouble.mend(format!("{RUN} --reapply {subject}")))
            }
            Some(Ok(Shortfall { pending, .. })) => pending.first().map(|(first, _)| {
                let trouble = trouble("it has not rolled out");
                let trouble = trouble.evidence(pending.iter().map(|(_, why)| why));
                let is_down = |name: &str| {
                    self.state.machines.get(name).is_some_and(|record| record.machine.is_node())
                        && self.observation.is_down(name)
                };
                let trouble = findings.cause(is_down).into_iter().fold(trouble, Trouble::following);
                trouble.advise(format!("`{}` says more", describe(first)))
            }),
        };
        findings.check(Topic::Addons, trouble);
    }
}

fn describe(KubernetesObject { kind, name, namespace, .. }: &KubernetesObject) -> String {
    let namespace = namespace.as_ref().map(|name| format!(" -n {name}")).unwrap_or_default();
    format!("kubectl describe {} {name}{namespace}", kind.to_lowercase())
}

/// The command that asked for `intent`, if it can be told.
fn repeat(Intent { goal, options }: &Intent) -> Option<String> {
    let mut words = vec!["engine", goal.command()];
    match goal {
        Goal::Replace { machines, outdated } => {
            words.extend(machines.iter().map(String::as_str));
            words.extend(outdated.then_some("--outdated"));
        }
        Goal::Reboot { names, all, update_packages } => {
            words.extend(names.iter().map(String::as_str));
            words.extend(all.then_some("--all"));
            words.extend(update_packages.then_some("--update-packages"));
        }
        Goal::Evacuate { host } => words.push(host),
        Goal::Converge | Goal::Renew | Goal::Adopt | Goal::Release => {}
        Goal::Backup | Goal::Restore { .. } | Goal::Destroy => return None,
    }
    let flags = [
        ("--dead", &options.dead),
        ("--dead-host", &options.dead_hosts),
        ("--lose-data", &options.lose_data),
    ];
    for (flag, names) in flags {
        words.extend(names.iter().flat_map(|name| [flag, name.as_str()]));
    }
    Some(words.join(" "))
}

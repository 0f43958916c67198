//! The troubles of one machine, causes before their effects.

use jiff::{SignedDuration, Timestamp};
use poolwright_executor::{Complaint, Disk};
use poolwright_model::observation::{NodeSighting, Urgency};
use poolwright_model::plan::Impact;
use poolwright_model::provider::{Sighting, Survey};
use poolwright_model::state::{Life, MachineRecord, Phase};
use poolwright_model::wit::bootstrap::Access;
use poolwright_model::{Failure, FailureKind, Result};
use poolwright_secrets::Certificate;

use super::readings::Examination;
use super::{Doctor, Findings, RENEW, RUN, Topic, Trouble};

const LARGEST_SKEW: SignedDuration = SignedDuration::from_secs(5);
/// By default a kubelet evicts pods when less than this is free, in percent.
const LEAST_SPACE: u64 = 10;
const LEAST_INODES: u64 = 5;

struct Patient<'a> {
    doctor: &'a Doctor<'a>,
    record: &'a MachineRecord,
    name: &'a str,
}

impl Doctor<'_> {
    /// In rounds, because one machine's trouble may be the cause of another's.
    pub(super) fn judge_machines(&self, records: &[&MachineRecord], findings: &mut Findings) {
        let rounds = [Patient::judge_outside, Patient::judge_inside, Patient::judge_in_cluster];
        for round in rounds {
            for record in records {
                round(&Patient { doctor: self, record, name: &record.machine.name }, findings);
            }
        }
    }
}

impl Patient<'_> {
    fn judge_outside(&self, findings: &mut Findings) {
        match self.doctor.survey {
            Ok(survey) => findings.check(Topic::Vms, self.vm(survey)),
            Err(_) => findings.skip(Topic::Vms),
        }
        match (self.doctor.readings.machines.get(self.name), self.untrusted()) {
            (Some(answer), _) => {
                let trouble = answer.as_ref().err().map(|failure| self.silent(failure, findings));
                findings.check(Topic::Access, trouble);
            }
            (None, Some(trouble)) => findings.check(Topic::Access, [trouble]),
            (None, None) => findings.skip(Topic::Access),
        }
        findings.check(Topic::State, self.unfinished());
    }

    fn judge_in_cluster(&self, findings: &mut Findings) {
        let (machine, phase) = (&self.record.machine, self.record.phase());
        if machine.is_node() && (Phase::Joined..Phase::Leaving).contains(&phase) {
            if machine.is_control_plane() {
                self.judge_membership(findings);
            }
            self.judge_node(findings);
        }
    }

    fn trouble(&self, topic: Topic, problem: impl Into<String>) -> Trouble {
        Trouble::new(topic, self.name, problem)
    }

    fn uses_ssh(&self) -> bool {
        self.doctor.state.cluster.blueprint.access == Access::Ssh
    }

    fn reboot(&self) -> String {
        format!("engine reboot {}", self.name)
    }

    fn reapply(&self) -> String {
        format!("{RUN} --reapply {}", self.name)
    }

    fn give_up(&self, trouble: Trouble) -> Trouble {
        self.doctor.rebuild(self.record, trouble, format!("engine replace --dead {}", self.name))
    }

    fn cause<'f>(&self, findings: &'f Findings) -> Option<&'f Trouble> {
        findings.cause(|subject| subject == self.name)
    }

    fn vm(&self, survey: &dyn Survey) -> Option<Trouble> {
        let trouble = |problem: &str| self.trouble(Topic::Vms, problem);
        let place = |id: &str, host: &str| [format!("it is {id} on {host}")];
        Some(match survey.sighting(self.record) {
            _ if !(Phase::Created..Phase::Left).contains(&self.record.phase()) => return None,
            Sighting::Present { id, host, running: false, paused } => {
                let problem = if paused { "its VM is paused" } else { "its VM is stopped" };
                trouble(problem).evidence(place(&id, &host)).mend(RUN)
            }
            Sighting::Present { .. } => {
                let mut found = survey.differences(self.record, &self.record.machine).ok()?;
                found.retain(|found| (Impact::Live..Impact::Replace).contains(&found.impact));
                found.first()?;
                let lines =
                    found.iter().map(|d| format!("{} is {}, not {}", d.field, d.from, d.to));
                trouble("its VM is not as the last run set it").evidence(lines).mend(RUN)
            }
            Sighting::Broken { id, host, reason } => self.give_up(
                trouble("its VM is broken").evidence(place(&id, &host)).evidence([reason]),
            ),
            Sighting::Absent => {
                self.doctor.rebuild(self.record, trouble("its VM is gone"), RUN.to_owned())
            }
            Sighting::Unknown { reason } => self.unseen(survey).evidence([reason]),
        })
    }

    fn unseen(&self, survey: &dyn Survey) -> Trouble {
        let (host, trouble) = (
            &self.record.footprint.host,
            self.trouble(Topic::Vms, "the site does not show its VM"),
        );
        if survey.inventory().hosts.iter().any(|known| known.name == *host && known.online) {
            return trouble.advise("let the site's credentials see it again");
        }
        if matches!(self.doctor.readings.machines.get(self.name), Some(Ok(_))) {
            return trouble.advise(format!("it still answers, so reconnect {host} to the site"));
        }
        let advice = format!("switch {host} on again; give it up only if it is gone for good");
        let command = format!("engine replace --dead-host {host}");
        self.doctor.rebuild(self.record, trouble.advise(advice), command)
    }

    fn unfinished(&self) -> Option<Trouble> {
        let problem = match self.record.life {
            Life::Ready if self.record.renewal_owed => "a run has yet to renew its certificates",
            Life::Ready => return None,
            Life::OutOfService { .. } => {
                "a run took it out of service, and has not brought it back"
            }
            Life::Leaving | Life::Left | Life::Deleting => "a run has not finished removing it",
            _ => "a run has not finished setting it up",
        };
        let failures = self.doctor.failed_steps(|subject| subject == self.name);
        Some(self.trouble(Topic::State, problem).evidence(failures).mend(self.doctor.sequel()))
    }

    fn untrusted(&self) -> Option<Trouble> {
        let has_secrets = self.doctor.readings.unreadable_secrets.is_none();
        let is_unpinned = self.record.host_key.is_none() && self.record.phase() == Phase::Ready;
        (self.uses_ssh() && has_secrets && is_unpinned).then(|| {
            let trouble = self.trouble(Topic::Access, "its host key is not recorded");
            trouble.mend(format!("engine trust {}", self.name))
        })
    }

    fn silent(&self, failure: &Failure, findings: &Findings) -> Trouble {
        let way = if self.uses_ssh() { "SSH" } else { "the Talos API" };
        let problem = format!("the engine cannot get in over {way}");
        let trouble = self.trouble(Topic::Access, problem).because(failure);
        if failure.kind == FailureKind::Untrusted && self.uses_ssh() {
            return trouble.mend(format!("engine trust {}", self.name));
        }
        if let Some(cause) = self.cause(findings) {
            return trouble.following(cause);
        }
        let serves =
            matches!(self.doctor.observation.node(self.name), NodeSighting::Present(n) if n.ready);
        let machines = self.doctor.readings.machines.values();
        let others_answer = self.doctor.observation.nodes.known().is_some()
            || machines.into_iter().any(Result::is_ok);
        match (serves, others_answer) {
            (true, _) => trouble.advise(format!(
                "its Node is Ready, so look at the firewall, the bastion and {way} on its console"
            )),
            (_, true) => self.give_up(trouble.advise("first look at its console, or reset its VM")),
            _ => trouble.advise("nothing else answers either, so look at the way there first"),
        }
    }

    fn judge_inside(&self, found: &mut Findings) {
        let answer = self.doctor.readings.machines.get(self.name);
        let Some(Ok(Examination { clock, disks, setup })) = answer else {
            let topics = [Topic::Disks, Topic::Clocks, Topic::Services];
            return topics.into_iter().for_each(|topic| found.skip(topic));
        };
        let full = |disks: &Vec<Disk>| disks.iter().filter_map(|disk| self.full(disk)).collect();
        self.judge(Topic::Disks, disks, found, full);
        found.check(Topic::Clocks, self.skewed(*clock));
        let Some(setup) = setup else { return found.skip(Topic::Services) };
        if setup.certificates != Ok(Vec::new()) {
            self.judge(Topic::Certificates, &setup.certificates, found, |all| {
                expiring(self.name, all)
            });
        }
        for (check, outcome) in &setup.checks {
            let trouble =
                match outcome {
                    Ok(complaint) => complaint.as_ref().map(|c| self.complaint(check, c, found)),
                    Err(failure) => {
                        let problem = format!("the check `{check}` could not be made");
                        Some(self.or_reboot(
                            self.trouble(Topic::Services, problem).because(failure),
                            found,
                        ))
                    }
                };
            found.check(Topic::Services, trouble);
        }
        if let Some(edited) = &setup.edited_files {
            self.judge(Topic::Files, edited, found, |paths| {
                let trouble =
                    self.trouble(Topic::Files, "files of its pool were edited or deleted");
                let trouble = trouble.evidence(paths).mend(self.reapply());
                Vec::from_iter((!paths.is_empty()).then_some(trouble))
            });
        }
    }

    /// A reading that failed is a trouble too.
    fn judge<T>(
        &self,
        topic: Topic,
        reading: &Result<T>,
        findings: &mut Findings,
        troubles: impl FnOnce(&T) -> Vec<Trouble>,
    ) {
        let troubles = match reading {
            Ok(value) => troubles(value),
            Err(failure) => {
                let trouble = self.trouble(topic, format!("its {topic} could not be read"));
                vec![self.or_reboot(trouble.because(failure), findings)]
            }
        };
        findings.check(topic, troubles);
    }

    /// For a trouble that has no mend of its own.
    fn or_reboot(&self, trouble: Trouble, findings: &Findings) -> Trouble {
        let is_outage = self.doctor.observation.nodes.known().is_none();
        let outage = self.doctor.cause_of_outage(findings).filter(|_| is_outage);
        match self.cause(findings).or(outage) {
            Some(cause) => trouble.following(cause),
            None if !is_outage => trouble.mend(self.reboot()),
            // `engine reboot` drains first, which takes the API.
            None if self.uses_ssh() => {
                trouble.mend(format!("engine ssh {} -- sudo reboot", self.name))
            }
            None => trouble.advise("reset its VM"),
        }
    }

    fn complaint(&self, check: &str, complaint: &Complaint, findings: &Findings) -> Trouble {
        let trouble = self.trouble(Topic::Services, &complaint.trouble);
        let trouble = Trouble { log: complaint.log.clone(), ..trouble }
            .evidence([format!("the flavour's check `{check}` failed")]);
        match &complaint.mend {
            Some(command) => trouble.mend(command),
            None => self.or_reboot(trouble, findings),
        }
    }

    fn full(&self, disk: &Disk) -> Option<Trouble> {
        const KEEP: &str = "to keep the machine, delete what fills the disk, or raise its size in the cluster file";
        let is_short = |free: u64, all: u64, percent| {
            u128::from(free) * 100 < u128::from(all) * u128::from(percent)
        };
        let evidence = if is_short(disk.available, disk.size, LEAST_SPACE) {
            format!("{} MiB of {} MiB are free", disk.available >> 20, disk.size >> 20)
        } else if is_short(disk.free_inodes, disk.inodes, LEAST_INODES) {
            format!("{} of {} inodes are free", disk.free_inodes, disk.inodes)
        } else {
            return None;
        };
        let is_full =
            disk.available < disk.size / 100 || (disk.inodes > 0 && disk.free_inodes == 0);
        let degree = if is_full { "full" } else { "nearly full" };
        let trouble = self.trouble(Topic::Disks, format!("the disk at {} is {degree}", disk.mount));
        let trouble = trouble.evidence([evidence]).advise(KEEP);
        // Any other disk may hold volumes.
        let is_system = ["/", "/var"].contains(&disk.mount.as_str());
        Some(match is_system && self.doctor.can_spare(self.record) {
            // A machine with no room cannot run the steps with which it leaves.
            true if is_full => self.give_up(trouble.advise(format!(
                "that command drains nothing, and erases all of the machine's disks; {KEEP}"
            ))),
            true => trouble.mend(format!("engine replace {}", self.name)),
            false => trouble,
        })
    }

    fn skewed(&self, skew: SignedDuration) -> Option<Trouble> {
        if skew.abs() <= LARGEST_SKEW {
            return None;
        }
        let side = if skew.is_positive() { "ahead of" } else { "behind" };
        let problem = format!("its clock is {} s {side} this computer's", skew.abs().as_secs());
        let trouble = self.trouble(Topic::Clocks, problem);
        let clocks: Vec<_> = self.doctor.readings.machines.values().flatten().collect();
        let agrees = |other: &&Examination| other.clock.saturating_sub(skew).abs() <= LARGEST_SKEW;
        if clocks.len() > 1 && clocks.iter().all(agrees) {
            return Some(trouble.advise("all machines agree, so set this computer's clock"));
        }
        let trouble = trouble.advise("it drifts again unless it reaches a time server");
        Some(trouble.mend(match self.uses_ssh() {
            true => format!("engine ssh {} -- sudo date -s @$(date +%s)", self.name),
            false => self.reboot(),
        }))
    }

    fn judge_membership(&self, findings: &mut Findings) {
        let Some(answers) = &self.doctor.readings.health else {
            return findings.skip(Topic::ControlPlane);
        };
        let quorum =
            self.doctor.quorum().map(|(up, all)| format!("{up} of {all} etcd members are healthy"));
        let trouble = |problem| self.trouble(Topic::ControlPlane, problem).evidence(quorum.clone());
        let unhealthy = || trouble("it is not a healthy control plane");
        let trouble = match (self.doctor.observation.votes(self.name), answers.get(self.name)) {
            (Some(false), _) => Some(self.give_up(trouble("it is no voting member of etcd"))),
            (_, Some(Ok(_))) => None,
            (_, Some(Err(failure))) => Some(self.or_reboot(unhealthy().because(failure), findings)),
            (_, None) => Some(self.or_reboot(unhealthy(), findings)),
        };
        findings.check(Topic::ControlPlane, trouble);
    }

    fn judge_node(&self, findings: &mut Findings) {
        let trouble = |problem: &str| self.trouble(Topic::Nodes, problem);
        let trouble = match self.doctor.observation.node(self.name) {
            NodeSighting::Unknown => return findings.skip(Topic::Nodes),
            // A kubelet that restarts would register again, but without the engine's labels and taints.
            NodeSighting::Missing
                if self.cause(findings).is_none() && self.doctor.can_spare(self.record) =>
            {
                return findings.check(Topic::Nodes, [self.give_up(trouble("it has no Node"))]);
            }
            NodeSighting::Missing => Some(trouble("it has no Node")),
            NodeSighting::Present(node) if !node.ready => {
                Some(trouble("its Node is not Ready").evidence([&node.message]))
            }
            NodeSighting::Present(node) => {
                if !node.schedulable && !node.cordoned_by_engine {
                    findings.note(format!("{} was cordoned by someone else", self.name));
                }
                let problem = format!("its Node reports {}", node.pressures.join(" and "));
                (!node.pressures.is_empty()).then(|| trouble(&problem))
            }
        };
        let trouble = trouble.map(|trouble| self.or_reboot(trouble, findings));
        findings.check(Topic::Nodes, trouble);
    }
}

/// One trouble for those that a renewal replaces, and one for the authorities.
pub(super) fn expiring(subject: &str, all: &[Certificate]) -> Vec<Trouble> {
    let now = Timestamp::now();
    let of_kind = |is_authority: bool| {
        let mut due: Vec<_> = all.iter().filter(|c| c.is_authority == is_authority).collect();
        due.retain(|certificate| certificate.expiry(now).urgency != Urgency::None);
        due.sort_by_key(|certificate| (certificate.not_after, &certificate.name));
        due.dedup();
        let verb = if due.first()?.not_after < now { "has expired" } else { "expires soon" };
        let kind = if is_authority { "a certificate authority" } else { "a certificate" };
        let dates = due.iter().map(|c| format!("{} is valid until {}", c.name, c.not_after));
        let trouble = Trouble::new(Topic::Certificates, subject, format!("{kind} {verb}"));
        Some(match is_authority {
            true => trouble.evidence(dates).advise(
                "the engine does not renew authorities: rotate it as the distribution's manual says",
            ),
            false => trouble.evidence(dates).mend(RENEW),
        })
    };
    [false, true].into_iter().filter_map(of_kind).collect()
}

//! Reads the live cluster for a plan: one list of Nodes and one of members, whatever its size, and
//! the control planes' certificates. Nothing is changed or stored, and a cluster that does not
//! answer costs a few seconds.

mod ask;
mod checks;
mod inspect;
mod mask;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use poolwright_model::fleet::{Fleet, Kubernetes, NodeStatus, UsersLogin};
use poolwright_model::observation::Seen;
use poolwright_model::state::{MachineRecord, SecretKey, State};
use poolwright_model::text::printable;
use poolwright_model::wit::KUBECONFIG;
use poolwright_model::wit::bootstrap::Access;
use poolwright_model::wit::steps::{Moment, Step, Unit};
use poolwright_model::{Failure, FailureKind, Result};
use poolwright_secrets::{Certificate, certificates_in};
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub use self::checks::{Complaint, Disk, Shortfall};
pub use self::inspect::Identity;
pub(crate) use self::mask::by_shape;
use crate::node::API_PORT;
use crate::vault::{Attempt, SecretStore, Vault};

const DEADLINE: Duration = Duration::from_secs(5);
/// The list of Nodes is one answer, but it grows.
const PER_MACHINE: Duration = Duration::from_millis(10);
/// How many control planes that never answer can be passed over within the deadline.
const TURNS: u32 = 6;

/// The units that only read, by machine.
pub type Probes = BTreeMap<String, Vec<Unit>>;

pub struct Look<'a> {
    state: &'a State,
    /// Those that may answer, the likeliest first.
    control_planes: Vec<&'a MachineRecord>,
    fleet: &'a dyn Fleet,
    vault: Vault<'a>,
    /// In place of the engine's own.
    login: Option<&'a UsersLogin>,
    /// For each question.
    deadline: Duration,
}

impl<'a> Look<'a> {
    pub fn new(
        state: &'a State,
        control_planes: Vec<&'a MachineRecord>,
        fleet: &'a dyn Fleet,
        secrets: &'a dyn SecretStore,
    ) -> Self {
        Self {
            state,
            control_planes,
            fleet,
            vault: Vault::new(secrets),
            login: None,
            deadline: DEADLINE,
        }
    }

    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    #[must_use]
    pub fn with_login(self, login: &'a UsersLogin) -> Self {
        Self { login: Some(login), ..self }
    }

    /// What a plan may show of an answer.
    pub fn seen<T>(&self, answer: Result<T>) -> Seen<T> {
        match answer {
            Ok(value) => Seen::Known(value),
            Err(failure) => Seen::Unknown(printable(&self.vault.redact(&failure.message)).into()),
        }
    }

    /// With the client of the server that gave them.
    pub async fn nodes(&self) -> Result<(BTreeMap<String, NodeStatus>, Arc<dyn Kubernetes>)> {
        let kubeconfig = self.vault.required(&SecretKey::cluster(KUBECONFIG)).await?;
        let endpoint = &self.state.cluster.endpoint;
        let direct = self.control_planes.iter().filter_map(|record| record.access_address());
        let mut servers: Vec<_> = direct.map(|address| (address.to_string(), API_PORT)).collect();
        if !servers.contains(&(endpoint.host.clone(), endpoint.port)) {
            servers.push((endpoint.host.clone(), endpoint.port));
        }
        let mut questions = Vec::new();
        for server in servers {
            let kubeconfig = &*kubeconfig;
            questions.push(async move {
                let api = self.fleet.kubernetes(kubeconfig, &[server]).await?;
                Ok((api.nodes().await?, api))
            });
        }
        let machines = u32::try_from(self.state.machines.len()).unwrap_or(u32::MAX);
        first_answer(questions, self.deadline + PER_MACHINE * machines).await
    }

    /// Whether the API answers where the users' kubeconfig points.
    pub async fn endpoint(&self) -> Result<()> {
        let kubeconfig = self.vault.required(&SecretKey::cluster(KUBECONFIG)).await?;
        let endpoint = self.state.reachable_endpoint();
        let servers = [(endpoint.host.clone(), endpoint.port)];
        let any = self.state.machines.keys().next().map_or("none", String::as_str);
        let question =
            async { self.fleet.kubernetes(&kubeconfig, &servers).await?.node(any).await };
        within(self.deadline, question).await.map(drop)
    }

    pub async fn members(&self, probes: &Probes) -> Result<BTreeSet<String>> {
        let mut questions = Vec::new();
        for (record, units) in self.askable(probes).await? {
            let name = &record.machine.name;
            questions.push(async move {
                let members = self.members_at(record, units).await.map_err(|f| f.during(name))?;
                // One that has been removed or reset speaks for some other cluster, or for none.
                match members.contains(name) {
                    true => Ok(members),
                    false => Err(Failure::new(format!("{name} does not list itself as a member"))),
                }
            });
        }
        first_answer(questions, self.deadline).await
    }

    /// Of each control plane that says in time.
    pub async fn certificates(&self, probes: &Probes) -> BTreeMap<String, Vec<Certificate>> {
        let mut questions = Vec::new();
        for (record, units) in self.askable(probes).await.unwrap_or_default() {
            questions.push(async move {
                let found = self.certificates_at(record, units).await.ok()?;
                Some((record.machine.name.clone(), found))
            });
        }
        join_all(questions).await.into_iter().flatten().collect()
    }

    async fn askable<'p>(&self, probes: &'p Probes) -> Result<Vec<(&MachineRecord, &'p [Unit])>> {
        let uses_ssh = self.uses_ssh();
        if uses_ssh {
            // Unsealing it may be slow, and is no fault of the cluster's.
            self.vault.ssh_key(self.login).await?;
        }
        // A plan stores nothing, so it cannot pin a host key.
        let trusted = self.control_planes.iter().filter(|r| !uses_ssh || r.host_key.is_some());
        Ok(trusted.filter_map(|r| Some((*r, probes.get(&r.machine.name)?.as_slice()))).collect())
    }

    pub fn uses_ssh(&self) -> bool {
        self.state.cluster.blueprint.access == Access::Ssh
    }

    /// Runs a control plane's `observe` units. Where the datastore votes, they print its members.
    pub async fn members_at(
        &self,
        record: &MachineRecord,
        units: &[Unit],
    ) -> Result<BTreeSet<String>> {
        let outputs = self.outputs(record, units, Moment::Observe).await?;
        let last = outputs.last().map(String::as_str).unwrap_or_default();
        Ok(last.split_whitespace().map(str::to_owned).collect())
    }

    /// Empty if the machine has no `certificates` units.
    pub async fn certificates_at(
        &self,
        record: &MachineRecord,
        units: &[Unit],
    ) -> Result<Vec<Certificate>> {
        let outputs = self.outputs(record, units, Moment::Certificates).await?;
        match outputs.is_empty() {
            true => Ok(Vec::new()),
            false => certificates_in(outputs.join("\n").as_bytes()),
        }
    }

    /// What each step of that moment prints.
    async fn outputs(
        &self,
        record: &MachineRecord,
        units: &[Unit],
        moment: Moment,
    ) -> Result<Vec<String>> {
        let units = units.iter().filter(|unit| unit.moment == moment);
        let steps: Vec<&Step> = units.flat_map(|unit| &unit.steps).collect();
        // One for all steps: a certificate that is made for the occasion must fit its key.
        let attempt = &Attempt::on(&record.machine.name);
        within(self.deadline, async {
            let mut outputs = Vec::new();
            for step in steps {
                let output = self.asker(record, attempt, moment).output_of(step).await?;
                outputs.push(String::from_utf8_lossy(output.expose_secret()).into_owned());
            }
            Ok(outputs)
        })
        .await
    }
}

fn is_refusal(failure: &Failure) -> bool {
    failure.kind == FailureKind::Unauthorized
}

/// Gives up on a `question` that takes longer than `limit`.
pub(crate) async fn within<T>(
    limit: Duration,
    question: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(limit, question).await.unwrap_or_else(|_| Err(silence(limit)))
}

fn silence(limit: Duration) -> Failure {
    Failure::unreachable(format!("no answer within {} s", limit.as_secs()))
}

/// Asks in turn. The next question starts when one fails or is slow, so a machine that has lost
/// power does not use up the time.
async fn first_answer<T>(
    questions: Vec<impl Future<Output = Result<T>>>,
    limit: Duration,
) -> Result<T> {
    let end = Instant::now() + limit;
    let (mut waiting, mut running) = (questions.into_iter(), FuturesUnordered::new());
    let mut first_failure = None;
    loop {
        running.extend(waiting.next());
        tokio::select! {
            biased;
            answer = running.next() => match answer {
                Some(Ok(value)) => return Ok(value),
                // A server that turns us away says more than one that is down.
                Some(Err(failure)) if is_refusal(&failure) => {
                    first_failure = first_failure.filter(is_refusal).or(Some(failure));
                }
                Some(Err(failure)) => first_failure = first_failure.or(Some(failure)),
                None => {
                    let nobody = || Failure::new("no control plane that can be asked is running");
                    return Err(first_failure.unwrap_or_else(nobody));
                }
            },
            () = sleep_until(end) => return Err(first_failure.unwrap_or_else(|| silence(limit))),
            () = sleep(limit / TURNS) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    /// Who was asked, and the outcome. `s` is silent, `f` fails and any other letter answers.
    async fn outcome(servers: &str, limit_ms: u64) -> (String, Result<char, String>) {
        let asked = Mutex::new(String::new());
        let ask = async |server| {
            crate::lock(&asked).push(server);
            match server {
                's' => std::future::pending().await,
                'f' => Err(Failure::new("refused")),
                'u' => Err(Failure::unauthorized("401")),
                _ => Ok(server),
            }
        };
        let questions = servers.chars().map(ask).collect();
        let answer = first_answer(questions, Duration::from_millis(limit_ms)).await;
        let asked = crate::lock(&asked).clone();
        (asked, answer.map_err(|failure| failure.message))
    }

    #[tokio::test]
    async fn one_server_is_asked_unless_it_fails_or_stays_silent() {
        assert_eq!(outcome("abc", 5000).await, ("a".into(), Ok('a')));
        assert_eq!(outcome("fsbc", 3000).await, ("fsb".into(), Ok('b')));
        assert_eq!(outcome("ff", 5000).await, ("ff".into(), Err("refused".into())));
        assert_eq!(outcome("fuf", 5000).await, ("fuf".into(), Err("401".into())));
        assert_eq!(outcome("s", 50).await, ("s".into(), Err("no answer within 0 s".into())));
    }
}

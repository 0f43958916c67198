//! How slow and how unreliable the site is.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A fault profile. By default everything is instant and nothing fails.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Faults {
    /// How long a task that copies disks holds its storage's lock.
    pub clone_ms: u64,
    /// How long a migration copies. It then holds its lock for a quarter as long on the target.
    pub migrate_ms: u64,
    /// From power-on until the guest and its agent answer.
    pub boot_ms: u64,
    /// From a task's acceptance until its work begins.
    pub task_ms: u64,
    /// Added to every request.
    pub latency_ms: u64,
    pub storage_lock_wait_ms: u64,
    pub config_lock_wait_ms: u64,
    /// How long `/cluster/resources` keeps old names, power states and sizes.
    pub stats_ms: u64,
    /// The hosts that lose their power. They stay off in later runs.
    pub switch_off: Vec<String>,
    /// The hosts that get it back.
    pub switch_on: Vec<String>,
    /// Guests ignore requests to shut down.
    pub ignore_shutdown: bool,
    /// No guest runs the QEMU agent.
    pub no_agent: bool,
    /// A guest's command exits with 1 if `MACHINE TITLE` contains one of these.
    pub failing_steps: Vec<String>,
    /// The same, but only after the command has had its effect.
    pub botched_steps: Vec<String>,
    /// The Nodes that run a pod whose disruption budget allows no eviction.
    pub blocked_drains: Vec<String>,
    /// A control plane is down while its configuration contains one of these.
    pub bad_flags: Vec<String>,
    /// Snapshots are padded to this many bytes.
    pub snapshot_size: u64,
    /// How many days of its year a certificate has left when it is issued.
    pub certificate_days: u16,
    /// What becomes of the control planes' certificates that exist, until they are renewed.
    pub certificates: Option<Age>,
    /// The API answers the kubeconfigs that exist with a 401.
    pub refused_kubeconfig: bool,
    /// The machines whose disk has no room left.
    pub full_disks: Vec<String>,
    /// How many seconds a machine's clock is ahead, or behind if negative.
    pub wrong_clocks: BTreeMap<String, i64>,
    /// A `diagnose` step fails and prints the value if `MACHINE TITLE` contains the key.
    pub failing_checks: BTreeMap<String, String>,
    /// The Nodes that are not Ready though their machine answers.
    pub stopped_kubelets: Vec<String>,
    /// The machines on which all of the pool's files have been edited by hand.
    pub edited_files: Vec<String>,
    /// The names of the objects that never roll out.
    pub stuck_rollouts: Vec<String>,
    /// The addresses or host names at which the API does not answer.
    pub silent_addresses: Vec<String>,
    /// The machines at whose address something else answers SSH, with a host key of its own.
    pub impostors: Vec<String>,
    pub injections: Vec<Injection>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Age {
    Due,
    /// Kubeconfigs lapse with them.
    Lapsed,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            clone_ms: 0,
            migrate_ms: 0,
            boot_ms: 0,
            task_ms: 0,
            latency_ms: 0,
            storage_lock_wait_ms: 10_000,
            config_lock_wait_ms: 10_000,
            stats_ms: 0,
            switch_off: Vec::new(),
            switch_on: Vec::new(),
            ignore_shutdown: false,
            no_agent: false,
            failing_steps: Vec::new(),
            botched_steps: Vec::new(),
            blocked_drains: Vec::new(),
            bad_flags: Vec::new(),
            snapshot_size: 0,
            certificate_days: 365,
            certificates: None,
            refused_kubeconfig: false,
            full_disks: Vec::new(),
            wrong_clocks: BTreeMap::new(),
            failing_checks: BTreeMap::new(),
            stopped_kubelets: Vec::new(),
            edited_files: Vec::new(),
            stuck_rollouts: Vec::new(),
            silent_addresses: Vec::new(),
            impostors: Vec::new(),
            injections: Vec::new(),
        }
    }
}

/// Something that happens to particular requests.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Injection {
    /// Part of `METHOD /path`. Only mutating calls count, unless it starts with `GET `, in which
    /// case the rest is any part of a read's path.
    #[serde(default)]
    pub matching: String,
    /// The first matching call that is hit, from 1.
    #[serde(default = "one")]
    pub nth: usize,
    /// How many matching calls in a row are hit.
    #[serde(default = "one")]
    pub times: usize,
    pub effect: Effect,
}

fn one() -> usize {
    1
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// Status 500, and nothing is done.
    Refuse,
    /// The connection closes, and nothing is done.
    DropRequest,
    /// The call is carried out, and the connection closes.
    DropReply,
    /// The call is carried out, and the answer is status 596.
    Timeout596,
    /// The call is accepted, and its task fails.
    FailTask,
    /// The call's task succeeds with a warning.
    WarnTask,
    /// Nothing is done, and no answer ever comes.
    StallRequest,
    /// The call is carried out, and no answer ever comes.
    StallReply,
}

impl Injection {
    /// Hits the `nth` mutating call that contains `matching`, once.
    pub fn once(matching: &str, nth: usize, effect: Effect) -> Self {
        Self { matching: matching.to_owned(), nth, times: 1, effect }
    }

    fn matches(&self, method: &str, path: &str, mutating: bool) -> bool {
        match self.matching.strip_prefix("GET ") {
            Some(part) => method == "GET" && path.contains(part),
            None => mutating && format!("{method} {path}").contains(&self.matching),
        }
    }
}

/// Counts the calls that each injection has seen.
#[derive(Default)]
pub(crate) struct Tally(Vec<usize>);

impl Tally {
    pub fn effect(
        &mut self,
        injections: &[Injection],
        method: &str,
        path: &str,
        mutating: bool,
    ) -> Option<Effect> {
        self.0.resize(injections.len(), 0);
        let mut effect = None;
        for (injection, seen) in injections.iter().zip(&mut self.0) {
            if injection.matches(method, path, mutating) {
                *seen += 1;
                if seen.checked_sub(injection.nth).is_some_and(|past| past < injection.times) {
                    effect = effect.or(Some(injection.effect));
                }
            }
        }
        effect
    }
}

/// Which of the faults' texts the guests' steps have matched.
#[derive(Default)]
pub(crate) struct StepMatches {
    /// False for a plan, which only asks questions.
    pub any_step_ran: bool,
    pub texts: BTreeSet<String>,
}

impl StepMatches {
    /// A mistyped entry would otherwise look like a failure that the run survived.
    pub fn warn_of_unmatched(&self, faults: &Faults) {
        if !self.any_step_ran {
            return;
        }
        let lists =
            [("failing-steps", &faults.failing_steps), ("botched-steps", &faults.botched_steps)];
        for (key, texts) in lists {
            for text in texts.iter().filter(|text| !self.texts.contains(*text)) {
                tracing::warn!(
                    "`{text}` in `{key}` matched no command that ran; write a part of \
                     `MACHINE TITLE`"
                );
            }
        }
    }
}

//! What `doctor` reports.

use std::collections::BTreeMap;

use poolwright_model::Failure;
use poolwright_model::text::printable;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MOST_LINES: usize = 40;
const LONGEST_LINE: usize = 500;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    pub format_version: u32,
    pub cluster: String,
    /// The only machine that was examined.
    pub machine: Option<String>,
    /// There are no troubles.
    pub healthy: bool,
    pub checks: Vec<Tally>,
    pub troubles: Vec<Trouble>,
    /// Worth knowing, and no trouble.
    pub notes: Vec<String>,
}

/// How the checks of one topic came out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub topic: Topic,
    pub passed: usize,
    pub failed: usize,
    /// Another trouble stood in the way.
    pub skipped: usize,
}

/// Later releases may add topics. Take one that you do not know as `other`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    /// Its API and the credentials for it.
    Site,
    /// Its secrets, its flavour, and runs that did not finish.
    State,
    Vms,
    /// SSH, or the Talos API.
    Access,
    Disks,
    Clocks,
    Certificates,
    /// The flavour's own checks.
    Services,
    /// The pools' `files`.
    Files,
    /// Each control plane's health, and etcd's members.
    ControlPlane,
    Endpoint,
    Nodes,
    Addons,
    #[serde(other)]
    Other,
}

impl std::fmt::Display for Topic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::ControlPlane => f.pad("control-plane"),
            _ => f.pad(&format!("{self:?}").to_lowercase()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Trouble {
    pub topic: Topic,
    /// A machine, `addon/NAME`, or the cluster.
    pub subject: String,
    pub problem: String,
    pub evidence: Vec<String>,
    /// What a failing check printed. Only when one machine is examined.
    pub log: Vec<String>,
    /// The command that mends it, if there is one.
    pub mend: Option<String>,
    /// What else to do or to know.
    pub advice: Option<String>,
}

impl Trouble {
    pub(super) fn new(topic: Topic, subject: &str, problem: impl Into<String>) -> Self {
        let (subject, problem) = (subject.to_owned(), problem.into());
        Self { topic, subject, problem, evidence: vec![], log: vec![], mend: None, advice: None }
    }

    pub(super) fn evidence(mut self, lines: impl IntoIterator<Item: Into<String>>) -> Self {
        self.evidence.extend(lines.into_iter().map(Into::into));
        self
    }

    /// What a machine printed counts as its log.
    pub(super) fn because(mut self, failure: &Failure) -> Self {
        self.log.extend(failure.detail.clone());
        self.advice = self.advice.or_else(|| failure.help.clone());
        self.evidence([&failure.message])
    }

    pub(super) fn mend(self, command: impl Into<String>) -> Self {
        Self { mend: Some(command.into()), ..self }
    }

    /// It passes with its `cause`.
    pub(super) fn following(self, cause: &Trouble) -> Self {
        let advice = format!("this may follow from {} ({})", cause.subject, cause.topic);
        Self { mend: cause.mend.clone(), advice: Some(advice), ..self }
    }

    pub(super) fn advise(self, advice: impl Into<String>) -> Self {
        let all: Vec<_> = self.advice.into_iter().chain([advice.into()]).collect();
        Self { advice: Some(all.join("; ")), ..self }
    }
}

#[derive(Default)]
pub(super) struct Findings {
    tallies: BTreeMap<Topic, Tally>,
    troubles: Vec<Trouble>,
    notes: Vec<String>,
}

impl Findings {
    fn tally(&mut self, topic: Topic) -> &mut Tally {
        self.tallies.entry(topic).or_insert(Tally { topic, passed: 0, failed: 0, skipped: 0 })
    }

    /// One check, which has passed unless it found `troubles`.
    pub fn check(&mut self, topic: Topic, troubles: impl IntoIterator<Item = Trouble>) {
        let before = self.troubles.len();
        self.troubles.extend(troubles);
        match self.troubles.len() == before {
            true => self.tally(topic).passed += 1,
            false => self.tally(topic).failed += 1,
        }
    }

    pub fn skip(&mut self, topic: Topic) {
        self.tally(topic).skipped += 1;
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// The first trouble so far that can stop one of these machines from serving. Causes are
    /// looked for before their effects.
    pub fn cause(&self, is_suspect: impl Fn(&str) -> bool) -> Option<&Trouble> {
        let is_cause = |trouble: &&Trouble| trouble.topic != Topic::Files;
        let mut causes = self.troubles.iter().filter(is_cause).filter(|t| is_suspect(&t.subject));
        let first = causes.next()?;
        // What a service's check says is nearer to the point than a clock or a disk that is tight.
        let is_vague = matches!(first.topic, Topic::Disks | Topic::Clocks);
        Some(causes.find(|next| is_vague && next.topic == Topic::Services).unwrap_or(first))
    }

    pub fn into_diagnosis(
        mut self,
        cluster: &str,
        machine: Option<&str>,
        mask: impl Fn(&str) -> String,
    ) -> Diagnosis {
        let short = |line: &str| line.chars().take(LONGEST_LINE).collect::<String>();
        // Masked before it is cut, so that no half of a secret is shown.
        let lines = |lines: &[String]| mask(&lines.join("\n")).lines().map(short).collect();
        for trouble in &mut self.troubles {
            trouble.problem = short(&mask(&trouble.problem));
            trouble.advice = trouble.advice.as_deref().map(|advice| printable(advice).into());
            trouble.evidence = lines(&trouble.evidence);
            if let Some(more @ 1..) = trouble.evidence.len().checked_sub(MOST_LINES) {
                trouble.evidence.truncate(MOST_LINES);
                trouble.evidence.push(format!("and {more} more"));
            }
            trouble.log = if machine.is_some() { lines(&trouble.log) } else { Vec::new() };
            trouble.log.drain(..trouble.log.len().saturating_sub(MOST_LINES));
        }
        Diagnosis {
            format_version: 1,
            cluster: cluster.to_owned(),
            machine: machine.map(str::to_owned),
            healthy: self.troubles.is_empty(),
            checks: self.tallies.into_values().collect(),
            troubles: self.troubles,
            notes: self.notes.iter().map(|note| printable(note).into()).collect(),
        }
    }
}

//! The built-in guard.

mod window;

use std::collections::{BTreeMap, BTreeSet};

use poolwright_sdk::guard::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::window::Window;

/// Enforces common house rules: quotas, images, versions, labels, spread, deletions and change windows.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Guardrails {
    /// The most that the cluster may have after a run.
    pub quota: Quota,
    /// The images that new machines may use. A final `*` stands for any ending.
    pub images: Option<Vec<String>>,
    /// The allowed values of `flavour.version`. A final `*` stands for any ending.
    pub versions: Option<Vec<String>>,
    /// The labels that every control plane and worker must have.
    pub required_labels: Vec<String>,
    /// Refuse an even number of control planes, which survives no more failures than one fewer.
    pub odd_control_planes: bool,
    /// How widely machines must be spread.
    pub failure_domains: Option<FailureDomains>,
    /// The most machines that one run may delete.
    pub max_deletions: Option<usize>,
    /// The most machines that one run may replace.
    pub max_replacements: Option<usize>,
    /// The most of any one pool that one run may delete, in per cent.
    #[schemars(range(max = 100))]
    pub max_deletions_percent: Option<usize>,
    /// When existing machines may be interrupted, such as `Sat-Sun 02:00-06:00 Europe/Berlin`. At
    /// other times that needs approval.
    #[schemars(with = "Option<Vec<String>>")]
    pub windows: Option<Vec<Window>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    pub machines: Option<u64>,
    pub cores: Option<u64>,
    pub memory: Option<Size>,
    /// All disks together.
    pub disk: Option<Size>,
}

/// With three control planes or more, losing one domain must also leave a majority of them.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FailureDomains {
    /// The host label whose values are the domains. Without it, each host is one.
    pub by: Option<String>,
    /// Each pool must be in this many domains, or in one for each of its machines.
    #[serde(default)]
    pub minimum: usize,
}

impl Default for Guardrails {
    fn default() -> Self {
        Self {
            quota: Quota::default(),
            images: None,
            versions: None,
            required_labels: Vec::new(),
            odd_control_planes: true,
            failure_domains: None,
            max_deletions: None,
            max_replacements: None,
            max_deletions_percent: None,
            windows: None,
        }
    }
}

impl Guard for Guardrails {
    const NAME: &str = "guardrails";

    fn check_in_detail(&self, review: &Review) -> Answer<Vec<DetailedFinding>> {
        let mut pools: BTreeMap<&str, Vec<&PlannedMachine>> = BTreeMap::new();
        for machine in remaining(review) {
            pools.entry(&machine.pool).or_default().push(machine);
        }
        let mut findings = self.quota.check(review);
        findings.extend(self.check_cluster(review));
        findings.extend(self.check_removals(review));
        for (pool, machines) in &pools {
            findings.extend(self.check_images(pool, machines));
            findings.extend(self.check_labels(pool, machines));
        }
        findings.extend(self.failure_domains.iter().flat_map(|rule| rule.check(review, &pools)));
        let mut findings = Vec::from_iter(findings.into_iter().map(DetailedFinding::from));
        findings.extend(self.check_deleted_share(review));
        if let Some(windows) = &self.windows {
            findings.extend(window::check(windows, review)?);
        }
        Ok(findings)
    }
}

/// Says that `value` is not among `patterns`, if there are any.
fn disallowed(what: &str, value: &str, patterns: Option<&[String]>) -> Option<String> {
    let matches = |pattern: &String| match pattern.strip_suffix('*') {
        Some(start) => value.starts_with(start),
        None => value == pattern,
    };
    let allowed = patterns.filter(|patterns| !patterns.iter().any(matches))?.join(", ");
    Some(format!("the {what} `{value}` is not among those allowed: [{allowed}]"))
}

impl Guardrails {
    fn check_cluster(&self, review: &Review) -> Vec<Finding> {
        let mut messages = Vec::new();
        if remaining(review).next().is_some() {
            messages.extend(disallowed("version", &review.version, self.versions.as_deref()));
        }
        let count = remaining(review).filter(|machine| machine.role == CONTROL_PLANE).count();
        if self.odd_control_planes && count > 0 && count % 2 == 0 {
            messages.push(format!("has {count} control planes; the number must be odd"));
        }
        messages.into_iter().map(|message| deny(&review.cluster, message)).collect()
    }

    fn check_removals(&self, review: &Review) -> Vec<Finding> {
        let rules = [
            (Change::Delete, "deletes", self.max_deletions),
            (Change::Replace, "replaces", self.max_replacements),
        ];
        let broken = rules.into_iter().filter_map(|(change, verb, most)| {
            let count = review.machines.iter().filter(|m| m.change == change && !m.surge).count();
            let most = most.filter(|most| count > *most)?;
            Some(format!("this run {verb} {count} of its machines, and the most is {most}"))
        });
        broken.map(|message| deny(&review.cluster, message)).collect()
    }

    fn check_deleted_share(&self, review: &Review) -> Vec<DetailedFinding> {
        let Some(most) = self.max_deletions_percent else { return Vec::new() };
        let mut pools: BTreeMap<&str, (usize, usize)> = BTreeMap::new();
        for machine in review.machines.iter().filter(|m| m.change != Change::Create && !m.surge) {
            let (deleted, all) = pools.entry(&machine.pool).or_default();
            *deleted += usize::from(machine.change == Change::Delete);
            *all += 1;
        }
        let over = pools.into_iter().filter(|(_, (deleted, all))| deleted * 100 > most * all);
        over.map(|(pool, (deleted, all))| {
            let message = format!(
                "this run deletes {deleted} of its {all} machines, and the most is {most}%"
            );
            deny(pool, message).at(format!("/pools/{pool}/size")).hint(match most * all / 100 {
                0 => "even one is too many: raise `max-deletions-percent`".to_owned(),
                allowed => format!("delete at most {allowed} in this run"),
            })
        })
        .collect()
    }

    /// Machines that already run a withdrawn image get a warning, so that other work can go on.
    fn check_images(&self, pool: &str, machines: &[&PlannedMachine]) -> Vec<Finding> {
        let mut built_now: BTreeMap<&str, bool> = BTreeMap::new();
        for machine in machines {
            *built_now.entry(&machine.image).or_default() |=
                matches!(machine.change, Change::Create | Change::Replace);
        }
        let finding = |(image, built_now)| {
            let message = disallowed("image", image, self.images.as_deref())?;
            Some(if built_now { deny(pool, message) } else { warn(pool, message) })
        };
        built_now.into_iter().filter_map(finding).collect()
    }

    fn check_labels(&self, pool: &str, machines: &[&PlannedMachine]) -> Vec<Finding> {
        let nodes = || machines.iter().filter(|m| m.role == CONTROL_PLANE || m.role == WORKER);
        let missing = |key: &&String| nodes().any(|node| label(&node.labels, key).is_none());
        let keys = self.required_labels.iter().filter(missing);
        keys.map(|key| deny(pool, format!("lacks the required label `{key}`"))).collect()
    }
}

impl Quota {
    /// A run that only deletes gets a warning, so that a cluster over its quota can shrink.
    fn check(&self, review: &Review) -> Vec<Finding> {
        let total =
            |of: fn(&PlannedMachine) -> u64| remaining(review).map(of).fold(0, u64::saturating_add);
        let counts = [
            ("machines", total(|_| 1), self.machines),
            ("cores", total(|machine| machine.cores.into()), self.cores),
        ];
        let sizes = [
            ("memory", Size(total(|machine| machine.memory)), self.memory),
            ("disk", Size(total(|machine| machine.disk)), self.disk),
        ];
        let counts = counts.into_iter().filter_map(|(what, total, most)| {
            Some(format!("has {total} {what}, over its quota of {}", most.filter(|m| total > *m)?))
        });
        let sizes = sizes.into_iter().filter_map(|(what, total, most)| {
            Some(format!(
                "has {total} of {what}, over its quota of {}",
                most.filter(|m| total > *m)?
            ))
        });
        let may_grow = remaining(review).any(|machine| machine.change != Change::None);
        let finding = if may_grow { deny } else { warn };
        counts.chain(sizes).map(|message| finding(&review.cluster, message)).collect()
    }
}

impl FailureDomains {
    fn check(&self, review: &Review, pools: &BTreeMap<&str, Vec<&PlannedMachine>>) -> Vec<Finding> {
        let hosts: BTreeMap<&str, _> =
            review.inventory.hosts.iter().map(|host| (host.name.as_str(), &host.labels)).collect();
        let kind = self.by.as_deref().unwrap_or("host");
        let domain = |machine: &PlannedMachine| match &self.by {
            None => format!("the host {}", machine.host),
            Some(key) => {
                match hosts.get(machine.host.as_str()).and_then(|labels| label(labels, key)) {
                    Some(value) => format!("{key} {value}"),
                    None => format!("the hosts with no `{key}`"),
                }
            }
        };
        let mut findings = Vec::new();
        for (&pool, machines) in pools {
            let found =
                machines.iter().map(|machine| domain(machine)).collect::<BTreeSet<_>>().len();
            let needed = self.minimum.min(machines.len());
            if found < needed {
                let message =
                    format!("is in {found} of the {needed} failure domains ({kind}) required");
                findings.push(deny(pool, message));
            }
        }
        let mut control_planes: BTreeMap<String, usize> = BTreeMap::new();
        for machine in remaining(review).filter(|machine| machine.role == CONTROL_PLANE) {
            *control_planes.entry(domain(machine)).or_default() += 1;
        }
        let all: usize = control_planes.values().sum();
        for (domain, lost) in
            control_planes.iter().filter(|(_, lost)| all >= 3 && **lost * 2 >= all)
        {
            let message = format!("losing {domain} would lose {lost} of {all} control planes");
            findings.push(deny(&review.cluster, message));
        }
        findings
    }
}

#[cfg(feature = "export")]
poolwright_sdk::export_guard!(Guardrails);

#[cfg(test)]
mod tests;

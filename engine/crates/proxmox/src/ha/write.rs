//! Writing a rule, or the group that stands in for one.

use poolwright_model::mark::Owner;
use reqwest::Method;

use super::{Configuration, GROUPS, RESOURCES, RULES, Rule, RuleMark, Subject, sid};
use crate::api::{Api, Error, Kind, Outcome, Params, escape};
use crate::vm::mark;

impl Configuration {
    pub async fn write(
        &self,
        api: &Api,
        owner: &Owner,
        subject: &Subject,
        wanted: Option<Rule>,
    ) -> Outcome<()> {
        if self.rule(subject) == wanted.as_ref() {
            return Ok(());
        }
        let found = self.rules.get(subject);
        let id = found.map_or_else(|| new_id(owner, subject), |(id, _)| id.clone());
        let (list, id_key) = if self.has_rules { (RULES, "rule") } else { (GROUPS, "group") };
        let own_path = format!("{list}/{}", escape(&id));
        let comment = mark::line(&RuleMark { owner: owner.clone(), subject: subject.clone() });

        let mut calls = Vec::new();
        match (found, wanted.as_ref().map(|rule| self.params(rule))) {
            (None, Some(params)) => {
                let params = params.with(id_key, &id).with("comment", comment);
                calls.push((Method::POST, list.to_owned(), params));
            }
            (Some(_), Some(params)) => calls.push((Method::PUT, own_path.clone(), params)),
            (_, None) => {}
        }
        if !self.has_rules {
            // A group does not list its VMs: each names its group.
            let vms = |rule: Option<&Rule>| rule.map(|rule| rule.vms.clone()).unwrap_or_default();
            let (before, after) = (vms(self.rule(subject)), vms(wanted.as_ref()));
            for &vmid in before.symmetric_difference(&after) {
                let params = match after.contains(&vmid) {
                    true => Params::of("group", &id),
                    false => Params::of("delete", "group"),
                };
                calls.push((Method::PUT, format!("{RESOURCES}/{}", sid(vmid)), params));
            }
        }
        calls.extend(wanted.is_none().then(|| (Method::DELETE, own_path, Params::none())));
        for (method, path, params) in calls {
            api.send(method, &path, params).await.map_err(busy_if_overtaken)?;
        }
        Ok(())
    }

    fn params(&self, Rule { vms, hosts }: &Rule) -> Params {
        let nodes = Params::of("nodes", Vec::from_iter(hosts.iter().cloned()).join(","));
        let params = match (self.has_rules, hosts.is_empty()) {
            (false, _) => return nodes.with("restricted", 1),
            (true, false) => nodes.with("type", "node-affinity").with("strict", 1),
            (true, true) => Params::of("type", "resource-affinity").with("affinity", "negative"),
        };
        params.with("resources", Vec::from_iter(vms.iter().copied().map(sid)).join(","))
    }
}

fn new_id(owner: &Owner, subject: &Subject) -> String {
    let purpose = match subject {
        Subject::Pool(pool) => format!("{pool}-hosts"),
        Subject::ControlPlanes => "apart".to_owned(),
    };
    format!("poolwright-{}-{purpose}-{:08x}", owner.cluster, owner.cluster_id.as_fields().0)
}

/// Deleting a VM takes it out of high availability at any moment, and with the last one its rule.
fn busy_if_overtaken(error: Error) -> Error {
    let signs = ["unmanaged resource", "no such resource", "does not exist"];
    match signs.iter().any(|words| error.mentions(words)) {
        true => Error { kind: Kind::Busy, ..error },
        false => error,
    }
}

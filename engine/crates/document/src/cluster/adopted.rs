//! The machines that a pool lists under `adopt`.

use std::collections::{BTreeMap, HashMap};

use poolwright_model::adoption::Listed;
use poolwright_model::cluster::Pool;

use super::written::MachineId;
use crate::checker::Checker;
use crate::pointer;

impl Checker<'_> {
    pub(super) fn adopted_ids(&mut self, at: &str, ids: Option<Vec<MachineId>>) -> Vec<String> {
        if ids.is_some() && !self.context.trusted {
            let help = "the site's operator can adopt machines, from a cluster file";
            self.advise(at, "a tenant or a plan program cannot adopt machines", help);
        }
        self.each(at, ids, |checker, at, id| {
            let id = match id {
                MachineId::Vmid(vmid) => vmid.to_string(),
                MachineId::Server(id) => id.to_lowercase(),
            };
            checker.identifier(at, &id);
            Some(id)
        })
    }

    pub(super) fn each_adopted_once(&mut self, pools: &BTreeMap<String, Pool>) {
        let mut places = HashMap::new();
        for pool in pools.values() {
            for (ordinal, id) in (1..).zip(&pool.adopt) {
                let path = Listed { pool, ordinal, id }.path();
                if let Some(other) = places.insert(id, path.clone()) {
                    self.refuse(
                        path,
                        format!("{id} is listed at `{}` too", pointer::dotted(&other)),
                    );
                }
            }
        }
    }
}

//! Each machine gets a host name, and no two the same.

use std::collections::{BTreeMap, HashMap};

use poolwright_model::Problem;
use poolwright_model::cluster::Pool;

use crate::checker::Checker;
use crate::scalars::is_dns_label;

const LONGEST_HOST_NAME: usize = 63;

impl Checker<'_> {
    pub(super) fn machine_names(&mut self, cluster: &str, pools: &BTreeMap<String, Pool>) {
        let mut given = HashMap::new();
        for pool in pools.values() {
            // An empty pool's pattern is checked too.
            let count = if pool.size == 0 { 1 } else { pool.size + pool.max_surge };
            let mut ordinals = (1..).filter(|n| !pool.retired.contains(n)).take(count as usize);
            let problem = ordinals.find_map(|ordinal| {
                let name = match checked_name(cluster, pool, ordinal) {
                    Ok(name) => name,
                    Err(problem) => return Some(problem),
                };
                // Commands take a pool's name or a machine's, and progress shows the cluster's.
                let other = if name == cluster {
                    "the cluster".to_owned()
                } else if pool.naming.is_some() && name != pool.name && pools.contains_key(&name) {
                    "a pool".to_owned()
                } else {
                    let given =
                        (pool.size > 0).then(|| given.insert(name.clone(), (pool, ordinal)));
                    let (pool, ordinal) = given.flatten()?;
                    format!("machine {ordinal} of `{}`", pool.name)
                };
                let message = format!("machine {ordinal} would be called `{name}`, as {other} is");
                let help = "give each its own, as `{pool}` and `{n}` in a pattern do";
                Some(Problem::new(format!("{}/machine-name", pool.path), message).help(help))
            });
            problem.into_iter().for_each(|problem| self.report(problem));
        }
    }
}

fn checked_name(cluster: &str, pool: &Pool, ordinal: u32) -> Result<String, Problem> {
    let too_long =
        |name: &str| format!("the host name `{name}` passes {LONGEST_HOST_NAME} characters");
    let Some(naming) = &pool.naming else {
        let name = pool.machine_name(cluster, ordinal);
        if name.len() > LONGEST_HOST_NAME {
            let help = "shorten the name of the cluster or of the pool, or set `machine-name`";
            return Err(Problem::new(&pool.path, too_long(&name)).help(help));
        }
        return Ok(name);
    };
    let problem = |message| Problem::new(format!("{}/machine-name", pool.path), message);
    match naming.name(cluster, &pool.name, ordinal) {
        Err(why) => Err(problem(why).help(
            "give a name for each machine, or a pattern such as `\"{cluster}-{pool}-{n:02}\"`",
        )),
        Ok(name) if name.len() > LONGEST_HOST_NAME => Err(problem(too_long(&name))),
        // Others may have named their Nodes in full.
        Ok(name) if !pool.adopt.is_empty() && name.split('.').all(is_dns_label) => Ok(name),
        Ok(name) if !is_dns_label(&name) => Err(problem(format!("`{name}` is no host name"))
            .help("use lower-case letters, digits and hyphens, with no hyphen at either end")),
        Ok(name) => Ok(name),
    }
}

//! The state of Terraform or OpenTofu. It is full of secrets, so no message quotes it.

use std::io::Read;
use std::path::Path;

use poolwright_model::failure::Doing;
use poolwright_model::yaml::{items, text};
use poolwright_model::{Failure, Result};
use serde_json::Value;

const LARGEST: u64 = 256 << 20;

#[derive(Default)]
pub struct State {
    pub instances: Vec<Instance>,
    pub outputs: Value,
}

/// One instance of a resource or a data source.
pub struct Instance {
    /// Such as `module.k3s["a"]`, or empty.
    pub module: String,
    pub is_managed: bool,
    pub kind: String,
    pub name: String,
    /// Of `count` or `for_each`.
    pub key: Value,
    pub attributes: Value,
}

impl State {
    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Instance> {
        self.instances.iter().filter(move |instance| instance.kind == kind)
    }
}

impl Instance {
    fn new(module: &Value, resource: &Value, key: &Value, attributes: &Value) -> Self {
        Self {
            module: text(module).to_owned(),
            is_managed: resource["mode"] == "managed",
            kind: text(&resource["type"]).to_owned(),
            name: text(&resource["name"]).to_owned(),
            key: key.clone(),
            attributes: attributes.clone(),
        }
    }

    pub fn address(&self) -> String {
        let module =
            if self.module.is_empty() { String::new() } else { format!("{}.", self.module) };
        let key = if self.key.is_null() { String::new() } else { format!("[{}]", self.key) };
        format!("{module}{}.{}{key}", self.kind, self.name)
    }
}

pub fn read(path: &Path) -> Result<State> {
    let (shown, mut content) = (path.display(), String::new());
    let refuse =
        |why: String, help: &str| Err(Failure::invalid(format!("{shown} {why}")).help(help));
    let file = std::fs::File::open(path);
    file.and_then(|file| file.take(LARGEST + 1).read_to_string(&mut content))
        .doing(format!("reading {shown} as UTF-8"))
        .map_err(|failure| {
            failure.help("name a file in UTF-8; Windows PowerShell's `>` writes UTF-16")
        })?;
    if content.len() as u64 > LARGEST {
        return refuse("is larger than 256 MiB".into(), "name the machines with --ids or --tag");
    }
    let pull = "get a whole one with `terraform show -json`";
    let mut root: Value = match serde_json::from_str(content.trim_start_matches('\u{feff}')) {
        Ok(root) => root,
        Err(error) if error.is_eof() => {
            return refuse(format!("is cut short at line {}", error.line()), pull);
        }
        Err(error) => {
            return refuse(
                format!("is not JSON, at line {}, column {}", error.line(), error.column()),
                pull,
            );
        }
    };
    let mut instances = Vec::new();
    if root.get("encryption_version").is_some() {
        return refuse(
            "is encrypted".into(),
            "`tofu show -json` prints it in the clear; import that",
        );
    } else if root["version"] == 4 {
        for resource in items(&root["resources"]) {
            let current = items(&resource["instances"]).filter(|it| it["deposed"].is_null());
            instances.extend(current.map(|it| {
                Instance::new(&resource["module"], resource, &it["index_key"], &it["attributes"])
            }));
        }
    } else if root.get("format_version").is_some() && root.get("planned_values").is_none() {
        root = root["values"].take();
        let mut modules = vec![&root["root_module"]];
        while let Some(module) = modules.pop() {
            let current = items(&module["resources"]).filter(|it| it["deposed_key"].is_null());
            instances.extend(
                current
                    .map(|it| Instance::new(&module["address"], it, &it["index"], &it["values"])),
            );
            modules.extend(items(&module["child_modules"]));
        }
    } else {
        return refuse("is not a state of Terraform 0.12 or later, nor of OpenTofu".into(), pull);
    }
    Ok(State { instances, outputs: root.get("outputs").cloned().unwrap_or_default() })
}

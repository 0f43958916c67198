//! `engine plugin new`: a project that needs nothing from this repository.

use std::path::PathBuf;

use poolwright_model::plugin::World;
use poolwright_model::{Failure, Result, wit};

use super::{BUILT, Language, parse_world, write};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// plan, layout, guard, flavour or extension
    #[arg(value_parser = parse_world)]
    kind: World,
    /// A new or empty folder [default: my-KIND]
    folder: Option<PathBuf>,
    /// The project's language
    #[arg(long, value_enum, default_value = "rust")]
    lang: Language,
}

/// The names and contents of files in a folder beside this one.
macro_rules! embed {
    ($folder:literal: $($file:literal),*) => {
        &[$(($file, include_str!(concat!($folder, "/", $file)))),*]
    };
}

type Files = &'static [(&'static str, &'static str)];

const WIT: Files = embed!("vendor/wit": "bootstrap.wit", "common.wit", "steps.wit", "worlds.wit");
const TYPES: Files =
    embed!("vendor/types": "devices.rs", "facts.rs", "impls.rs", "lib.rs", "offers.rs");
const SDK: Files = embed!("vendor/sdk":
    "address.rs", "call.rs", "export.rs", "flavour/adopted.rs", "flavour/declare.rs", "flavour/limits.rs",
    "flavour/mod.rs", "flavour/step.rs", "flavour/unit.rs", "guard.rs", "kubernetes/flags.rs",
    "kubernetes/mod.rs", "kubernetes/ranges.rs", "layout/addressing.rs", "layout/capacity.rs",
    "layout/mod.rs", "layout/placer.rs", "lib.rs", "linux/check.rs", "linux/diagnose.rs",
    "linux/interface.rs", "linux/login.rs", "linux/mod.rs", "linux/network.rs",
    "linux/outside/balancer.rs", "linux/outside/mod.rs", "linux/outside/nfs.rs",
    "linux/outside/support.rs", "linux/preflight.rs", "linux/proxy.rs", "linux/routes.rs",
    "linux/script.rs", "linux/sources.rs", "linux/system.rs", "linux/testing/mod.rs",
    "linux/testing/rehearsal.rs", "linux/vip.rs", "linux/withdraw.rs", "log.rs", "plan.rs",
    "sh/apt-mirror.sh", "sh/apt.sh", "sh/authorities.sh", "sh/await.sh",
    "sh/check-managed-files.sh", "sh/check-service.sh", "sh/check-withdrawn.sh", "sh/fetch.sh",
    "sh/files.sh", "sh/firewall.sh", "sh/hand-over-vip.sh", "sh/haproxy.sh", "sh/interface.sh",
    "sh/kube-vip.sh", "sh/mariadb.sh", "sh/members.sh", "sh/nfs.sh", "sh/packages.sh",
    "sh/prelude.sh", "sh/proxy.sh", "sh/release-vip.sh", "sh/resume.sh", "sh/routes.sh",
    "sh/service-packages.sh", "sh/sources.sh", "sh/system.sh", "sh/update-packages.sh",
    "sh/withdraw.sh", "sh/yaml.sh", "size.rs", "testing/mod.rs", "testing/render.rs", "testing/samples.rs",
    "tree.rs", "worlds.rs"
);
const RUST: Files =
    embed!("templates/rust": "plan.rs", "layout.rs", "guard.rs", "flavour.rs", "extension.rs");
const PYTHON: Files =
    embed!("templates/python": "plan.py", "layout.py", "guard.py", "flavour.py", "extension.py");
const JS: Files =
    embed!("templates/js": "plan.js", "layout.js", "guard.js", "flavour.js", "extension.js");

pub fn run(&Args { kind, ref folder, lang }: &Args) -> Result<()> {
    let folder = folder.clone().unwrap_or_else(|| format!("my-{kind}").into());
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        let message = format!("{} is not empty", folder.display());
        return Err(Failure::invalid(message).help("name a new or empty folder"));
    }
    for (path, content) in project(kind, lang) {
        write(&folder.join(path), content)?;
    }
    let source = if kind == World::Plan { BUILT } else { "cluster.yaml" };
    eprintln!(
        "Created the {kind} in {}. Next, in that folder:\n  engine plugin build\n  \
         engine plugin test --update\n  engine run {source} --simulate",
        folder.display()
    );
    Ok(())
}

/// The paths and contents of a project's files.
fn project(kind: World, language: Language) -> Vec<(String, String)> {
    let mut files = Vec::new();
    let mut add = |path: &str, content: &str| files.push((path.to_owned(), content.to_owned()));
    let (source, templates, copies): (_, _, &[(&str, Files)]) = match language {
        Language::Rust => (
            "src/lib.rs",
            RUST,
            &[
                ("vendor/sdk/src", SDK),
                ("vendor/sdk/wit", WIT),
                ("vendor/types/src", TYPES),
                ("vendor/types/v0.2.0", WIT),
            ],
        ),
        Language::Python => (language.marker(), PYTHON, &[("wit/deps/poolwright", WIT)]),
        Language::Js => (language.marker(), JS, &[("wit/deps/poolwright", WIT)]),
    };
    for (_, content) in templates.iter().filter(|(name, _)| name.starts_with(kind.name())) {
        add(source, content);
    }
    for (folder, copied) in copies {
        copied.iter().for_each(|(name, content)| add(&format!("{folder}/{name}"), content));
    }
    if language == Language::Rust {
        for (path, template) in [
            ("Cargo.toml", include_str!("templates/rust/project.toml")),
            ("vendor/sdk/Cargo.toml", include_str!("templates/rust/sdk.toml")),
            ("vendor/types/Cargo.toml", include_str!("templates/rust/types.toml")),
        ] {
            let manifest = template.replace("{name}", &format!("my-{kind}"));
            add(path, &manifest.replace("{version}", env!("CARGO_PKG_VERSION")));
        }
    } else {
        let include = format!("include poolwright:plugin/{kind}-plugin@{};", wit::VERSION);
        add(
            "wit/world.wit",
            &format!("package local:plugin;\n\nworld plugin {{\n    {include}\n}}\n"),
        );
    }
    if let Some(plugins) = plugins_to_try(kind) {
        add("cluster.yaml", &include_str!("templates/cluster.yaml").replace("{plugins}", &plugins));
    }
    add("fixtures/small.yaml", include_str!("templates/fixture.yaml"));
    add(".gitignore", &format!("/{BUILT}\n/target\n.poolwright/\n__pycache__/\n"));
    files
}

/// The lines of a cluster file that use the new plugin. A plan needs no cluster file.
fn plugins_to_try(kind: World) -> Option<String> {
    let flavour = |name: &str| format!("flavour: {{ use: {name}, version: v1.34.1+k3s1 }}");
    match kind {
        World::Plan => None,
        World::Layout => Some(format!("{}\nlayout: {{ use: ./{BUILT} }}", flavour("k3s"))),
        World::Guard => Some(format!("{}\nguards: [{{ use: ./{BUILT} }}]", flavour("k3s"))),
        World::Extension => Some(format!("{}\nextensions: [{{ use: ./{BUILT} }}]", flavour("k3s"))),
        World::Flavour => Some(flavour(&format!("./{BUILT}"))),
    }
}

//! The README, the manual and the examples say what the product does.

use serde_json::{Value, json};

use crate::demo::{Demo, FILE};
use crate::support::transcript::{Transcript, pages};
use crate::support::{Project, files_in, repository};

fn blocks<'a>(page: &'a str, language: &str) -> impl Iterator<Item = &'a str> {
    let start = format!("{language}\n");
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(&start))
}

/// The help of `engine COMMAND`, and of each command below it.
fn help(project: &Project, command: &str, page: &mut String) {
    let text = project.engine(&format!("{command} -h")).success().stdout;
    let own = text.split("\nShared options:").next().unwrap();
    let heading = format!("engine {command}");
    page.push_str(&format!("\n## {}\n\n```text\n{}\n```\n", heading.trim(), own.trim_end()));
    let below =
        text.split_once("Commands:\n").map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
    let names = below
        .lines()
        .filter(|line| !line.starts_with("   "))
        .filter_map(|l| l.split_whitespace().next());
    names
        .filter(|name| *name != "help")
        .for_each(|name| help(project, format!("{command} {name}").trim(), page));
}

#[test]
fn the_command_reference_is_the_binarys_own_help() {
    let project = Project::new();
    let shared = project.engine("status -h").stdout;
    let shared = shared.split_once("Shared options:\n").unwrap().1.trim_end();
    let mut page = format!(
        "# Commands\n\nThis page is the binary's own help; `UPDATE_DOCS=1 cargo test --test cli manual` writes it.\n\n\
         ## Shared options\n\nEvery command that deals with a cluster takes these.\n\n```text\n{shared}\n```\n"
    );
    help(&project, "", &mut page);
    let path = repository("docs/reference/commands.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "docs/reference/commands.md is out of date"
    );
}

#[test]
fn every_command_that_a_page_shows_takes_the_flags_that_it_is_shown_with() {
    let project = Project::new();
    let mut checked = 0;
    for (path, page) in pages() {
        for block in blocks(&page, "sh").map(|block| block.replace("\\\n", " ")) {
            for line in block.lines().filter_map(|line| line.strip_prefix("engine ")) {
                let words = shlex::split(line).unwrap();
                let words = words
                    .iter()
                    .map(String::as_str)
                    .take_while(|w| !["--", ">", "2>&1", "|", "&", "&&"].contains(w));
                // Help is printed only once all that stands before it has been accepted.
                let output =
                    project.command(&words.chain(["--help"]).collect::<Vec<_>>()).output().unwrap();
                assert!(output.status.success(), "{}: {line}: {output:?}", path.display());
                checked += 1;
            }
        }
    }
    assert!(checked > 20);
}

#[test]
fn transcripts_show_what_the_commands_print() {
    let all = Transcript::all();
    let plain = all.iter().filter(|transcript| !transcript.builds_a_plugin());
    let mistakes = Vec::from_iter(plain.flat_map(Transcript::mistakes));
    assert!(!all.is_empty() && mistakes.is_empty(), "{}", mistakes.join("\n"));
}

#[test]
fn the_readmes_commands_for_a_site_work_in_a_simulation() {
    let mut demo = Demo::new(&[]);
    demo.0.env("POOLWRIGHT_BACKUP_PASSPHRASE", "a passphrase for this test");
    let page = std::fs::read_to_string(repository("README.md")).unwrap();
    let lines = blocks(&page, "sh").flat_map(str::lines);
    let lines = lines.filter_map(|line| line.split('#').next()?.strip_prefix("engine "));
    for line in lines.filter(|line| !line.starts_with("init")) {
        let line = line.split(" > ").next().unwrap().replace(" --simulate", "");
        demo.sim(&format!("{line} --yes")).success();
    }
    assert!(demo.path("demo.backup").exists());
    assert_eq!(demo.vm_names().len(), 0, "the README ends with `destroy`");
}

fn lay_over(base: &mut Value, part: Value) {
    match part {
        Value::Object(part) if base.is_object() => {
            part.into_iter().for_each(|(key, value)| lay_over(&mut base[key], value));
        }
        other => *base = other,
    }
}

/// A part of a cluster file is laid over its page's last example, or else over the demo.
#[test]
fn every_cluster_file_that_a_page_shows_is_valid() {
    let (project, mut checked) = (Project::new(), 0);
    let yaml = |text: &str| serde_saphyr::from_str::<Value>(text).unwrap();
    let checksum = "a".repeat(64);
    for (path, page) in pages() {
        let mut base = yaml(FILE);
        for block in blocks(&page, "yaml") {
            let part = yaml(&block.replace("HEX", &checksum).replace("CHECKSUM", &checksum));
            let has = |key| part.get(key).is_some();
            let mut file = base.clone();
            match () {
                () if ["proxmox", "bastion", "grants", "injections"].into_iter().any(has) => {
                    continue;
                }
                () if has("name") => (base, file) = (part.clone(), part),
                () if has("settings") => lay_over(&mut file["flavour"], part),
                () if has("patches") || has("control-plane-patches") => {
                    let secrets = json!({ "registry": { "env": "REGISTRY_PASSWORD" } });
                    lay_over(
                        &mut file,
                        json!({ "flavour": { "settings": part }, "secrets": secrets }),
                    );
                }
                () => {
                    if has("endpoint") {
                        file["endpoint"].take();
                    }
                    if has("flavour") {
                        base["flavour"] = part["flavour"].clone();
                    }
                    file["flavour"] = base["flavour"].clone();
                    lay_over(&mut file, part);
                }
            }
            for local in block.split("./").skip(1) {
                let name = local.split([',', ' ', '\n']).next().unwrap();
                project.write(name, "{ apiVersion: v1, kind: ConfigMap, metadata: { name: a } }");
            }
            project.write("cluster.yaml", file.to_string());
            let ran = project.engine("validate cluster.yaml");
            assert_eq!(ran.code, Some(0), "{}:\n{block}{ran}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 15);
}

/// As GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let heading = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        heading.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    page.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let links = page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor = |text: String| anchors(&text).contains(&anchor.to_owned());
            let exists = match anchor {
                "" => target.exists(),
                _ => std::fs::read_to_string(target).is_ok_and(has_anchor),
            };
            broken.extend((!exists).then(|| format!("{}: {link}", path.display())));
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let (docs, index) = (repository("docs"), repository("docs/README.md"));
    let listed = std::fs::read_to_string(&index).unwrap();
    for (path, _) in pages().into_iter().filter(|(path, _)| *path != index) {
        let Ok(name) = path.strip_prefix(&docs) else { continue };
        assert!(listed.contains(&format!("]({})", name.display())), "{}", name.display());
    }
}

#[test]
fn the_readmes_cluster_file_and_the_proxmox_examples_run_in_a_simulation() {
    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    let demo = Demo(Project::new());
    demo.write("cluster.yaml", blocks(&readme, "yaml").next().unwrap());
    demo.converge("");

    for example in [
        "addons-proxmox",
        "gpu-proxmox",
        "k3s-proxmox",
        "kubeadm-proxmox",
        "talos-proxmox-iso",
        "talos-proxmox-disk",
    ] {
        let mut demo = Demo(Project::new());
        demo.0.env("CCM_TOKEN", "one token");
        demo.0.env("CSI_TOKEN", "another");
        for file in files_in(&format!("examples/{example}")) {
            std::fs::copy(&file, demo.path("").join(file.file_name().unwrap())).unwrap();
        }
        demo.converge("");
        demo.sim("destroy --yes").success();
        assert_eq!((demo.vm_names().len(), demo.site().volumes().len()), (0, 0), "{example}");
    }
    let file = repository("examples/addons-openstack/cluster.yaml");
    demo.engine(&format!("validate '{}'", file.display())).success();
}

#[test]
fn the_planner_and_the_executor_name_no_flavour_and_no_provider() {
    let files = ["planner", "executor"].map(|name| files_in(&format!("engine/crates/{name}/src")));
    // The planner's own tests plan with the built-in flavours.
    let is_test = |path: &std::path::Path| {
        path.ends_with("tests.rs") || path.parent().is_some_and(|folder| folder.ends_with("tests"))
    };
    for path in files.into_iter().flatten().filter(|path| !is_test(path)) {
        let source = std::fs::read_to_string(&path).unwrap().to_lowercase();
        let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        // Talos is also the name of an API that the contract has steps for.
        for name in ["kubeadm", "k3s", "\"talos\"", "poolwright_proxmox", "poolwright_openstack"] {
            assert!(!source.contains(name), "{} names {name}", path.display());
        }
    }
}

#[test]
fn the_flavour_in_the_manual_is_the_example() {
    let [page, source] =
        ["docs/guides/write-a-flavour.md", "examples/plugins/small-flavour/src/lib.rs"]
            .map(|path| std::fs::read_to_string(repository(path)).unwrap());
    assert_eq!(blocks(&page, "rust").next(), Some(&*source));
}

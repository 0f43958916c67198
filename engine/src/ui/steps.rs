//! Every step of a plan, so that what will run as root can be read first.

use std::fmt::Write;

use poolwright_model::plan::{Operation, Plan};
use poolwright_model::text::printable;
use poolwright_model::wit::steps::{
    Action, Artefact, KubernetesCall, Step, TalosCall, Target, Text, Unit,
};
use serde::Serialize;

#[derive(Serialize)]
pub struct Outlined {
    subject: String,
    title: String,
    steps: Vec<Shown>,
}

#[derive(Serialize)]
struct Shown {
    title: String,
    /// Secrets and late values stand as placeholders.
    does: String,
}

/// The actions in an order in which they could run, with the health probes last.
pub fn outline(plan: &Plan) -> Vec<Outlined> {
    let actions = plan.actions.iter().filter_map(|action| {
        let steps = match &action.operation {
            Operation::Unit { unit, .. } | Operation::ClusterUnit { unit, .. } => steps_of(unit),
            Operation::FetchCredentials(units) | Operation::Reset(units) => {
                units.iter().flat_map(|unit| steps_of(unit)).collect()
            }
            Operation::Backup(units) => {
                let on = |(machine, step): (&String, Shown)| Shown {
                    title: format!("{}, if {machine} is chosen", step.title),
                    ..step
                };
                let steps = units.iter().flat_map(|(machine, units)| {
                    units.iter().flat_map(|unit| steps_of(unit)).map(move |step| (machine, step))
                });
                steps.map(on).collect()
            }
            Operation::Create { boot_data: Some(text), .. } => {
                vec![Shown {
                    title: "boot data, if the provider carries it".into(),
                    does: text.to_string(),
                }]
            }
            _ => Vec::new(),
        };
        Some(Outlined { subject: action.subject.clone(), title: action.operation.title()?, steps })
    });
    let probes =
        plan.probes.iter().filter(|_| !plan.actions.is_empty()).map(|(machine, units)| Outlined {
            subject: machine.clone(),
            title: "whenever its health is checked".to_owned(),
            steps: units.iter().flat_map(|unit| steps_of(unit)).collect(),
        });
    actions.chain(probes).collect()
}

pub fn render(plan: &Plan) -> String {
    let mut text = String::new();
    for Outlined { subject, title, steps } in outline(plan) {
        writeln!(text, "{subject}: {}", super::inline(&title)).ok();
        for Shown { title, does } in steps {
            writeln!(text, "  - {}", super::inline(&title)).ok();
            text.extend(does.lines().map(|line| format!("      {}\n", printable(line))));
        }
    }
    text
}

fn steps_of(unit: &Unit) -> Vec<Shown> {
    let clean_up = unit.clean_up.iter().map(|step| shown(step, "after a failed attempt: "));
    clean_up.chain(unit.steps.iter().map(|step| shown(step, ""))).collect()
}

fn shown(step: &Step, prefix: &str) -> Shown {
    let place = if step.target == Target::ControlPlane { ", on a control plane" } else { "" };
    Shown { title: format!("{prefix}{}{place}", step.title), does: does(&step.action) }
}

fn does(action: &Action) -> String {
    match action {
        Action::WriteFile(file) => {
            format!("write {} ({:04o}):\n{}", file.path, file.mode, file.content)
        }
        Action::Run(command) => {
            let quoted = |argument: &Text| {
                let argument = argument.to_string();
                shlex::try_quote(&argument).map_or(argument.clone(), Into::into)
            };
            let line = Vec::from_iter(command.argv.iter().map(quoted)).join(" ");
            let stdin = command.stdin.as_ref().map(|stdin| format!("\nwith the input:\n{stdin}"));
            format!("run {line}{}", stdin.unwrap_or_default())
        }
        Action::Upload(upload) => match &upload.artefact {
            Artefact::Named(name) => format!("upload the artefact `{name}` to {}", upload.path),
            Artefact::Snapshot => format!("upload the snapshot to {}", upload.path),
            Artefact::Url(from) => {
                format!("upload {} (sha256:{}) to {}", from.url, from.sha256, upload.path)
            }
        },
        Action::CaptureFile(file) => format!("keep {} as the secret `{}`", file.path, file.secret),
        Action::Talos(TalosCall::ApplyConfiguration(config)) => {
            format!("apply the Talos configuration:\n{}", config.content)
        }
        Action::Talos(call) => format!("call Talos: {}", serde_json::json!(call)),
        Action::Kubernetes(KubernetesCall::Apply(manifest)) => format!("apply:\n{manifest}"),
        Action::Kubernetes(KubernetesCall::Delete(object)) => {
            format!("delete the {} {}", object.kind, object.name)
        }
    }
}

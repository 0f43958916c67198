//! Every step of a plan, so that what will run as root can be read first.

use std::collections::HashMap;
use std::fmt::Write;

use poolwright_model::plan::{Operation, Plan};
use poolwright_model::text::printable;
use poolwright_model::wit::steps::{
    Action, Artefact, KubernetesCall, Step, TalosCall, Target, Text, Unit,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::repeats;
use crate::words::inline;

const INPUT: &str = "with the input:";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Outlined {
    pub subject: String,
    pub title: String,
    pub steps: Vec<Shown>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Shown {
    pub title: String,
    /// Secrets and late values stand as placeholders.
    pub does: String,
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

/// The same, with all that several machines or steps share shown once.
pub fn condensed(plan: &Plan) -> Vec<Outlined> {
    let mut actions = outline(plan);
    refer_to_earlier_machines(&mut actions);
    let steps = actions.iter_mut().flat_map(|action| &mut action.steps);
    let shared =
        repeats::extract(&mut Vec::from_iter(steps.map(|step| &mut step.does)), is_heading);
    actions.extend((!shared.is_empty()).then(|| Outlined {
        subject: plan.summary.cluster.clone(),
        title: "the lines that several steps share".to_owned(),
        steps: shared.into_iter().map(|(title, does)| Shown { title, does }).collect(),
    }));
    actions
}

/// Cuts each step that an earlier machine has too down to the lines that differ.
fn refer_to_earlier_machines(actions: &mut [Outlined]) {
    let mut first = HashMap::new();
    for Outlined { subject, title, steps } in actions {
        for (position, step) in steps.iter_mut().enumerate() {
            let lines = step.does.lines().count();
            let (earlier, text) = first
                .entry((title.clone(), position, step.title.clone(), lines))
                .or_insert_with(|| (subject.clone(), step.does.clone()));
            if earlier == subject || lines < repeats::FEWEST_LINES {
                continue;
            }
            let other = text.lines().zip(step.does.lines()).filter(|(then, now)| then != now);
            let other = Vec::from_iter(other.map(|(then, now)| format!("- {then}\n+ {now}")));
            if other.is_empty() {
                step.does = format!("as on {earlier}");
            } else if other.len() * 2 < lines {
                step.does = format!("as on {earlier}, but for:\n{}", other.join("\n"));
            }
        }
    }
}

pub fn render(actions: &[Outlined]) -> String {
    let mut text = String::new();
    for Outlined { subject, title, steps } in actions {
        writeln!(text, "{}: {}", inline(subject), inline(title)).ok();
        for Shown { title, does } in steps {
            writeln!(text, "  - {}", inline(title)).ok();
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

fn is_heading(line: &str) -> bool {
    line == INPUT || line.starts_with("run ") || line.starts_with("where <text ")
}

fn does(action: &Action) -> String {
    match action {
        Action::WriteFile(file) => {
            format!("write {} ({:04o}):\n{}", file.path, file.mode, file.content)
        }
        Action::Run(command) => {
            // A script would be unreadable in a shell's quotes.
            let (mut words, mut texts) = (Vec::new(), Vec::new());
            for argument in command.argv.iter().map(Text::to_string) {
                if argument.contains('\n') {
                    let name = format!("<text {}>", texts.len() + 1);
                    texts.push(format!("\nwhere {name} is:\n{}", argument.trim_end()));
                    words.push(name);
                } else {
                    words.push(shlex::try_quote(&argument).map_or(argument.clone(), Into::into));
                }
            }
            let input = command.stdin.as_ref().map(Text::to_string).filter(|it| !it.is_empty());
            texts.extend(input.map(|input| format!("\n{INPUT}\n{input}")));
            format!("run {}{}", words.join(" "), texts.concat())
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

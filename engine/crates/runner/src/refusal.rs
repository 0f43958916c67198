//! Turns the planner's refusal into a failure that points into the cluster file.

use poolwright_document::Document;
use poolwright_model::text::count;
use poolwright_model::{Failure, FailureKind, Problem};
use poolwright_planner::Refusal;

pub fn explain(document: Option<&Document>, refusal: Refusal) -> Failure {
    let of_kind = |kind, problems| explain(document, Refusal::Problems(problems)).kind(kind);
    let problems = match refusal {
        Refusal::Plugin(failure) => return failure,
        Refusal::Unsafe(problems) => return of_kind(FailureKind::Refused, problems),
        Refusal::Locked(problems) => return of_kind(FailureKind::Locked, problems),
        Refusal::NoSuchMachine(problems) => return of_kind(FailureKind::NotFound, problems),
        Refusal::Problems(problems) => problems,
    };
    let placed = problems.iter().any(|problem| !problem.path.is_empty());
    match (document.filter(|_| placed), &problems[..]) {
        (Some(document), _) => document.explain(problems).into(),
        (None, [only]) => Failure { help: only.help.clone(), ..Failure::invalid(&only.message) },
        (None, _) => {
            let line = |problem: &Problem| match &problem.help {
                Some(help) => format!("{}; {help}", problem.message),
                None => problem.message.clone(),
            };
            let lines: Vec<_> = problems.iter().map(line).collect();
            Failure::invalid(count(problems.len(), "problem")).detail(lines.join("\n"))
        }
    }
}

//! Proves a finished plan safe, in every order that its graph allows.
//!
//! It reads the actions and a few facts about the moment before the run. It knows nothing of how
//! the graph was made, so a mistake in the schedule ends in a refusal and not in an outage.

mod availability;
mod control_plane;
mod data;
mod facts;
mod order;
mod refounding;
#[cfg(test)]
mod tests;
mod timeline;
mod way_on;

use poolwright_model::Problem;
use poolwright_model::plan::Action;

pub use facts::Facts;

use order::Order;
use timeline::Timeline;

/// What is wrong with the plan. Each problem names a next step.
pub fn check(actions: &[Action], facts: &Facts<'_>) -> Vec<Problem> {
    let Some(order) = Order::new(actions) else {
        return vec![fault("an action waits for one that stands after it".to_owned())];
    };
    let timelines = match Timeline::all(&order, facts) {
        Ok(timelines) => timelines,
        Err(problem) => return vec![problem],
    };
    let mut problems = data::check(&timelines, facts);
    problems.extend(control_plane::check(&order, &timelines, facts));
    problems.extend(refounding::check(&order, &timelines, facts));
    problems.extend(availability::check(&order, &timelines, facts));
    problems.extend(way_on::check(&order, &timelines, facts));
    problems
}

/// A problem that no cluster file should lead to.
fn fault(what: String) -> Problem {
    Problem::new("", format!("the plan is not safe: {what}")).help(
        "nothing was changed; this is a fault in Poolwright, so please report it. Making the \
         edits in separate runs may avoid it",
    )
}

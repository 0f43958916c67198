//! Makes a plugin's words safe to show.

use poolwright_model::Problem;
use poolwright_model::text::printable;
use poolwright_model::wit::bootstrap::{Blueprint, Recipe};
use poolwright_model::wit::steps::Unit;

const MOST_BYTES: usize = 4096;

/// Without control characters other than newline and tab, and of bounded length.
pub fn lines(text: &str) -> String {
    let kept = &text[..text.floor_char_boundary(MOST_BYTES)];
    printable(kept).into_owned() + if kept.len() < text.len() { "…" } else { "" }
}

/// On one line too, so that it cannot pass for a line of the engine's own.
pub fn line(text: &str) -> String {
    lines(text).replace('\n', "\\n")
}

pub fn problem(problem: Problem) -> Problem {
    let Problem { path, message, help } = problem;
    Problem { path: line(&path), message: line(&message), help: help.as_deref().map(lines) }
}

pub fn blueprint(mut blueprint: Blueprint) -> Blueprint {
    titles(&mut blueprint.units);
    blueprint.warnings.iter_mut().for_each(|warning| *warning = line(warning));
    blueprint
}

pub fn recipe(mut recipe: Recipe) -> Recipe {
    titles(&mut recipe.units);
    recipe
}

fn titles(units: &mut [Unit]) {
    for step in units.iter_mut().flat_map(|unit| unit.steps.iter_mut().chain(&mut unit.clean_up)) {
        step.title = line(&step.title);
    }
}

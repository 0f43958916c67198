//! Finds the passages that several texts share, such as the functions at the top of scripts.

use std::collections::HashMap;
use std::ops::Range;

/// A shorter passage is clearer in place than as a reference.
pub const FEWEST_LINES: usize = 4;

/// Replaces each passage that occurs more than once with its name, and returns names and passages.
pub fn extract(texts: &mut [&mut String]) -> Vec<(String, String)> {
    let originals = Vec::from_iter(texts.iter().map(|text| text.to_string()));
    let lines = Vec::from_iter(originals.iter().map(|text| Vec::from_iter(text.lines())));
    let windows = tally(lines.iter().flat_map(|lines| lines.windows(FEWEST_LINES)));
    let ranges = Vec::from_iter(lines.iter().map(|lines| candidates(lines, &windows)));
    let passages = lines.iter().zip(&ranges);
    let uses = tally(passages.flat_map(|(lines, all)| all.iter().map(|it| &lines[it.clone()])));

    let (mut names, mut shared) = (HashMap::new(), Vec::new());
    for ((text, lines), ranges) in texts.iter_mut().zip(&lines).zip(ranges) {
        let (mut kept, mut next) = (Vec::new(), 0);
        for range in ranges.into_iter().filter(|range| uses[&lines[range.clone()]] > 1) {
            let passage = &lines[range.clone()];
            let name = names.entry(passage).or_insert_with(|| {
                let name = format!("<shared {}>", shared.len() + 1);
                shared.push((name.clone(), passage.join("\n")));
                name
            });
            kept.extend(lines[next..range.start].iter().map(ToString::to_string));
            kept.push(name.clone());
            next = range.end;
        }
        kept.extend(lines[next..].iter().map(ToString::to_string));
        **text = kept.join("\n");
    }
    shared
}

type Tally<'a> = HashMap<&'a [&'a str], usize>;

fn tally<'a>(passages: impl Iterator<Item = &'a [&'a str]>) -> Tally<'a> {
    let mut counts = Tally::new();
    passages.for_each(|passage| *counts.entry(passage).or_default() += 1);
    counts
}

/// A passage ends where the number of places that have the same lines changes.
fn candidates(lines: &[&str], windows: &Tally<'_>) -> Vec<Range<usize>> {
    let counts = Vec::from_iter(lines.windows(FEWEST_LINES).map(|window| windows[window]));
    let (mut ranges, mut window, mut taken) = (Vec::new(), 0, 0);
    for run in counts.chunk_by(PartialEq::eq) {
        let range = window.max(taken)..window + run.len() + FEWEST_LINES - 1;
        window += run.len();
        if run[0] > 1 && range.len() >= FEWEST_LINES {
            taken = range.end;
            ranges.push(range);
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shared_passage_is_shown_once_and_no_line_is_lost() {
        let originals = ["one\na\nb\nc\nd\ne\nend", "a\nb\nc\nd\ne\nother", "a\nb\nc\nalone"];
        let mut texts = originals.map(str::to_owned);
        let shared = super::extract(&mut texts.each_mut());
        assert_eq!(shared, [("<shared 1>".to_owned(), "a\nb\nc\nd\ne".to_owned())]);
        assert_eq!(texts, ["one\n<shared 1>\nend", "<shared 1>\nother", originals[2]]);
    }
}

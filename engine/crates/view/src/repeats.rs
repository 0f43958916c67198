//! Finds the passages that several texts share, such as the functions at the top of scripts.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

/// A shorter passage is clearer in place than as a reference.
pub const FEWEST_LINES: usize = 4;

/// Replaces each passage that occurs more than once with its name, and returns names and passages.
/// Headings stay in place.
pub fn extract(texts: &mut [&mut String], is_heading: fn(&str) -> bool) -> Vec<(String, String)> {
    let originals = Vec::from_iter(texts.iter().map(|text| text.to_string()));
    let mut seen = Seen::default();
    let ranges = Vec::from_iter(originals.iter().map(|text| seen.add(text)));

    // Cut wherever any use starts or ends, so that no two passages overlap.
    let headings = (0..seen.lines.len()).filter(|at| is_heading(seen.lines[*at]));
    let whole = ranges.iter().flatten().cloned().chain(headings.map(|at| at..at + 1));
    let cuts = BTreeSet::from_iter(whole.flat_map(|range| [range.start, range.end]));
    let passages = |range: &Range<usize>| {
        let starts = cuts.range(range.start..=range.end);
        starts.clone().zip(starts.skip(1)).map(|(start, end)| *start..*end)
    };
    let mut uses = HashMap::<_, usize>::new();
    for passage in ranges.iter().flatten().flat_map(passages) {
        *uses.entry(passage).or_default() += 1;
    }

    let (mut names, mut shared) = (HashMap::new(), Vec::new());
    let mut show = |passage: Range<usize>| {
        let lines = seen.lines[passage.clone()].join("\n");
        if passage.len() < FEWEST_LINES || uses[&passage] == 1 {
            return lines;
        }
        let name = names.entry(passage).or_insert_with(|| {
            let name = format!("<shared {}>", shared.len() + 1);
            shared.push((name.clone(), lines));
            name
        });
        name.clone()
    };
    for (text, ranges) in texts.iter_mut().zip(&ranges) {
        **text = Vec::from_iter(ranges.iter().flat_map(passages).map(&mut show)).join("\n");
    }
    shared
}

/// The texts so far, without their repeated passages.
#[derive(Default)]
struct Seen<'a> {
    lines: Vec<&'a str>,
    starts: HashMap<[&'a str; FEWEST_LINES], usize>,
}

impl<'a> Seen<'a> {
    /// Returns the ranges of `lines` that make up the text.
    fn add(&mut self, text: &'a str) -> Vec<Range<usize>> {
        let lines = Vec::from_iter(text.lines());
        let (mut rest, mut ranges) = (&lines[..], Vec::<Range<usize>>::new());
        while let Some(line) = rest.first() {
            if let Some(&start) = rest.first_chunk().and_then(|first| self.starts.get(first)) {
                let same = self.lines[start..].iter().zip(rest).take_while(|(a, b)| a == b).count();
                ranges.push(start..start + same);
                rest = &rest[same..];
                continue;
            }
            let at = self.lines.len();
            match ranges.last_mut() {
                Some(last) if last.end == at => last.end += 1,
                _ => ranges.push(at..at + 1),
            }
            self.lines.push(line);
            if let Some(last) = self.lines.last_chunk() {
                self.starts.entry(*last).or_insert(at + 1 - FEWEST_LINES);
            }
            rest = &rest[1..];
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    /// Each character is a line, and `#` is a heading. Passages are shown after a `=`.
    fn extracted(texts: &[&str]) -> Vec<String> {
        let lines = |text: &&str| Vec::from_iter(text.chars().map(String::from)).join("\n");
        let mut texts = Vec::from_iter(texts.iter().map(lines));
        let shared = super::extract(&mut Vec::from_iter(&mut texts), |line| line == "#");
        texts.extend(shared.iter().map(|(name, lines)| format!("{name}={lines}")));
        texts.iter().map(|text| text.replace('\n', "").replace("shared ", "")).collect()
    }

    #[test]
    fn a_shared_passage_is_shown_once_and_no_line_is_lost() {
        assert_eq!(
            extracted(&["1abcde2", "abcde3", "abc4", ""]),
            ["1<1>2", "<1>3", "abc4", "", "<1>=abcde"]
        );
    }

    #[test]
    fn passages_never_overlap_or_hold_a_heading() {
        assert_eq!(
            extracted(&["#abcdefgh", "#abcdefgh", "1efgh", "abcdabcd"]),
            ["#<1><2>", "#<1><2>", "1<2>", "<1><1>", "<1>=abcd", "<2>=efgh"]
        );
    }
}

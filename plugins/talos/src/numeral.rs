//! Numbers that reach Talos as they were written. It reads `0644` as a mode under one key and as
//! text under another.

use poolwright_sdk::flavour::*;

/// Starts the text that stands for one in a tree.
const MARK: char = '\0';

pub fn numeral(written: &str) -> Tree {
    format!("{MARK}{written}").into()
}

pub fn is_numeral(text: &str) -> bool {
    text.starts_with(MARK)
}

pub fn unmarked(text: &str) -> &str {
    text.trim_start_matches(MARK)
}

/// Takes the quotes off the numerals of a rendered tree. A quote within a text is escaped, so only
/// a value's first one follows a space.
pub fn unquote(mut yaml: Text) -> Text {
    const START: &str = r#" "\u0000"#;
    for part in &mut yaml.parts {
        let Part::Literal(literal) = part else { continue };
        let mut pieces = literal.split(START);
        let first = pieces.next().unwrap_or_default().to_owned();
        *literal = pieces.fold(first, |text, piece| {
            let rest =
                piece.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "+-.".contains(c));
            match rest.strip_prefix('"') {
                Some(after) => text + " " + &piece[..piece.len() - rest.len()] + after,
                None => text + START + piece,
            }
        });
    }
    yaml
}

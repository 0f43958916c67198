//! Talos's errors and logs quote its configuration, which holds the cluster's keys.

use serde_json::Value;

use super::configuration::documents;

const MASK: &str = "«value»";
/// Anything shorter would mask ordinary words.
const SHORTEST_MASKED: usize = 4;

/// Why Talos rejected `configuration`, without any part of its values.
pub fn rejection(message: &str, configuration: &[u8]) -> String {
    // Go's YAML decoder quotes the start of a value between backticks.
    without_values(&message.split('`').step_by(2).collect::<Vec<_>>().join(MASK), configuration)
}

/// `message` without any value of `configuration`.
pub fn without_values(message: &str, configuration: &[u8]) -> String {
    let Some(documents) = documents(configuration) else {
        return "the configuration is not valid YAML".to_owned();
    };
    let mut values = Vec::new();
    documents.iter().for_each(|document| collect(document, &mut values));
    values.sort_unstable_by_key(|value| std::cmp::Reverse(value.len()));
    values.into_iter().fold(message.to_owned(), |text, value| text.replace(value, MASK))
}

fn collect<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => {
            found.extend(text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_MASKED));
        }
        Value::Array(items) => items.iter().for_each(|item| collect(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| collect(field, found)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIGURATION: &[u8] =
        b"machine: {tokn: abcdef.0123456789abcdef}\n---\nauth: {password: \"open sesame\"}\n";

    #[test]
    fn keys_are_kept_and_values_are_masked() {
        let message = "unknown keys:\ntokn: abcdef.0123456789abcdef\npassword: open sesame";
        assert_eq!(
            without_values(message, CONFIGURATION),
            "unknown keys:\ntokn: «value»\npassword: «value»"
        );
    }

    #[test]
    fn a_configuration_may_come_as_one_string() {
        let quoted = serde_json::to_vec(str::from_utf8(CONFIGURATION).unwrap()).unwrap();
        assert_eq!(without_values("tried open sesame", &quoted), "tried «value»");
    }

    #[test]
    fn the_quoted_start_of_a_value_is_masked() {
        assert_eq!(
            rejection("cannot unmarshal !!str `abcdef....` into int", CONFIGURATION),
            "cannot unmarshal !!str «value» into int"
        );
    }

    #[test]
    fn nothing_is_repeated_about_a_configuration_that_cannot_be_read() {
        assert_eq!(
            without_values("near hunter2", b"a: [hunter2"),
            "the configuration is not valid YAML"
        );
    }
}

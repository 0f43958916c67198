//! The names that a pool gives its machines.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MOST_DIGITS: usize = 9;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Naming {
    Pattern(String),
    List(Vec<String>),
}

impl Naming {
    pub fn name(&self, cluster: &str, pool: &str, ordinal: u32) -> Result<String, String> {
        let mut rest = match self {
            Self::Pattern(pattern) => pattern.as_str(),
            Self::List(names) => {
                let name = ordinal.checked_sub(1).and_then(|index| names.get(index as usize));
                return name.cloned().ok_or_else(|| {
                    format!("machine {ordinal} has no name: the list has only {}", names.len())
                });
            }
        };
        let mut name = String::new();
        while let Some((before, after)) = rest.split_once('{') {
            let (field, after) = after.split_once('}').ok_or("a `{` is never closed")?;
            name += before;
            name += &match field {
                "cluster" => cluster.to_owned(),
                "pool" => pool.to_owned(),
                _ => number(field, ordinal).ok_or_else(|| format!("`{{{field}}}` is unknown"))?,
            };
            rest = after;
        }
        Ok(name + rest)
    }
}

/// `n`, then an optional `-1` or `+OFFSET`, then an optional `:0WIDTH`.
fn number(field: &str, ordinal: u32) -> Option<String> {
    let (count, width) = field.split_once(":0").unwrap_or((field, "1"));
    let width = width.parse().ok().filter(|width| *width <= MOST_DIGITS)?;
    let number = match count {
        "n" => ordinal,
        "n-1" => ordinal.saturating_sub(1),
        _ => ordinal.checked_add(count.strip_prefix("n+")?.parse().ok()?)?,
    };
    Some(format!("{number:0width$}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_filled_in_or_says_what_is_wrong_with_it() {
        let name = |pattern: &str| Naming::Pattern(pattern.into()).name("prod", "gpu", 7);
        assert_eq!(name("k8s-{pool}-{n:02}").unwrap(), "k8s-gpu-07");
        assert_eq!(name("{cluster}{n-1}x{n+100:04}").unwrap(), "prod6x0107");
        assert_eq!(name("a-{n:2}").unwrap_err(), "`{n:2}` is unknown");
        assert_eq!(name("a-{n").unwrap_err(), "a `{` is never closed");
    }
}

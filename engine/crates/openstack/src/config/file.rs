//! Reads a clouds file with every value as text, so that a password such as `1e3` stays as it is
//! and nothing in one cloud's entry can refuse another's.

use std::fmt;
use std::path::Path;

use poolwright_model::failure::Doing;
use poolwright_model::{Failure, Result};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

pub fn read(path: &Path) -> Result<Value> {
    let text = std::fs::read_to_string(path).doing(format!("cannot read {}", path.display()))?;
    let text = text.trim_start_matches('\u{feff}');
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    // The parser's own message quotes the file, and so perhaps a password.
    let node = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let place = error.location().map(|at| format!(":{}:{}", at.line(), at.column()));
        let path = path.display();
        Failure::invalid(format!("{path}{} is not a valid clouds file", place.unwrap_or_default()))
            .help("check the indentation there, and put quotes around a value with punctuation")
    })?;
    Ok(as_text(node, text))
}

enum Node {
    Null,
    Text(String),
    /// A number or a truth value, whose spelling only the file has.
    Plain,
    List(Vec<Spanned<Node>>),
    Map(Vec<(String, Spanned<Node>)>),
}

fn as_text(node: Spanned<Node>, file: &str) -> Value {
    let span = node.defined.span();
    let written = || file.get(span.byte_offset()? as usize..)?.get(..span.byte_len()? as usize);
    match node.value {
        Node::Null => Value::Null,
        Node::Text(text) => text.into(),
        Node::Plain => written().into(),
        Node::List(items) => items.into_iter().map(|item| as_text(item, file)).collect(),
        Node::Map(map) => map.into_iter().map(|(key, item)| (key, as_text(item, file))).collect(),
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::Null)
    }
}

macro_rules! plain {
    ($($method:ident $type:ty),*) => {
        $(fn $method<E>(self, _: $type) -> Result<Self, E> { Ok(Self::Plain) })*
    };
}

impl<'de> Visitor<'de> for Node {
    type Value = Self;

    plain!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64);

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(Self::Null)
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(Self::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Self::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Self::Map)
    }

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }
}

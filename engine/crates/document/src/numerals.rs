//! How numbers were written, where their values do not show it. Programs such as Talos read
//! `1.10`, `0x403` and `0644` by the type of the key that they stand under.

use std::fmt;

use poolwright_model::Labels;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Location, Spanned};

use crate::pointer;

/// The scalars of a YAML document that may have been written as numbers.
#[derive(Default)]
pub enum Scalars {
    #[default]
    None,
    One,
    /// By JSON pointer.
    Within(Vec<(String, Location)>),
}

impl Scalars {
    /// Those that `text` spells otherwise than `value` would be written.
    pub fn numerals(self, text: &str, value: &Value) -> Labels {
        let Self::Within(places) = self else { return Labels::new() };
        let numeral = |(path, location): (String, Location)| {
            let span = location.span();
            let start = usize::try_from(span.byte_offset()?).ok()?;
            let written = text.get(start..)?.get(..usize::try_from(span.byte_len()?).ok()?)?;
            let usual = value.pointer(&path)?.to_string();
            let is_odd = is_numeral(written) && usual != written;
            is_odd.then(|| (path, written.to_owned()))
        };
        places.into_iter().filter_map(numeral).collect()
    }
}

fn is_numeral(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

/// `value` as indented JSON, but for its `numerals`, which only YAML reads.
pub fn write(value: &Value, numerals: &Labels) -> String {
    // Control characters, which start no text that anybody writes.
    const MARK: &str = "\u{1}\u{2}";
    let mut value = value.clone();
    for (path, written) in numerals.iter().filter(|(_, written)| is_numeral(written)) {
        if let Some(place) = value.pointer_mut(path) {
            *place = format!("{MARK}{written}").into();
        }
    }
    let text = format!("{value:#}");
    let mut pieces = text.split(r#" "\u0001\u0002"#);
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| text + " " + &piece.replacen('"', "", 1))
}

fn add(places: &mut Vec<(String, Location)>, key: impl ToString, item: Spanned<Scalars>) {
    match item.value {
        Scalars::None => {}
        Scalars::One => places.push((pointer::join("", key), item.defined)),
        Scalars::Within(inner) => {
            let parent = pointer::join("", key);
            places.extend(inner.into_iter().map(|(path, at)| (format!("{parent}{path}"), at)));
        }
    }
}

impl<'de> Deserialize<'de> for Scalars {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::None)
    }
}

macro_rules! scalars {
    ($($method:ident($($type:ty)?) $kind:ident),*) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<Self, E> { Ok(Self::$kind) })*
    };
}

impl<'de> Visitor<'de> for Scalars {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut places = Vec::new();
        while let Some((key, item)) = map.next_entry::<String, _>()? {
            add(&mut places, key, item);
        }
        Ok(Self::Within(places))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        let (mut places, mut index) = (Vec::new(), 0);
        while let Some(item) = list.next_element()? {
            add(&mut places, index, item);
            index += 1;
        }
        Ok(Self::Within(places))
    }

    /// A number with a leading zero is read as text.
    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        let digits =
            text.strip_prefix('0').is_some_and(|rest| rest.bytes().all(|b| b.is_ascii_digit()));
        Ok(if digits { Self::One } else { Self::None })
    }

    scalars!(
        visit_i64(i64) One,
        visit_u64(u64) One,
        visit_f64(f64) One,
        visit_bool(bool) None,
        visit_none() None,
        visit_unit() None
    );
}

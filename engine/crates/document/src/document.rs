//! A YAML or JSON text, its value, and the way back from the value to places in the text.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use poolwright_model::attached::Attached;
use poolwright_model::{Labels, Problem};
use schemars::JsonSchema;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Error, Location, Spanned, UserMessageFormatter};

use crate::diagnostics::{Diagnostic, Diagnostics};
use crate::numerals::{self, Scalars};
use crate::pointer;
use crate::structure::Structure;

/// Also the limit of each file that a document draws in.
const LARGEST_FILE: u64 = 16 << 20;
const TOO_LARGE: &str = "it is larger than the limit of 16 MiB";

#[derive(Clone)]
pub struct Document {
    name: String,
    text: String,
    value: Value,
    /// It may hold credentials, so no message quotes its lines.
    confidential: bool,
    /// No user has seen its text, so messages name keys and no lines.
    generated: bool,
    attached: Arc<Attached>,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, Diagnostics> {
        Self::open(path, false)
    }

    /// `name` stands for the file in messages.
    pub fn parse(name: &str, text: &str) -> Result<Self, Diagnostics> {
        Self::new(name, text, false)
    }

    /// From a value, and the [`Self::numerals`] that it was written with.
    pub fn of_value(name: &str, value: &Value, numerals: &Labels) -> Result<Self, Diagnostics> {
        Ok(Self { generated: true, ..Self::parse(name, &numerals::write(value, numerals))? })
    }

    /// These stand in for the local files and variables that it names.
    #[must_use]
    pub fn with_attached(self, attached: Arc<Attached>) -> Self {
        Self { attached, ..self }
    }

    pub fn attached(&self) -> &Arc<Attached> {
        &self.attached
    }

    pub(crate) fn open(path: &Path, confidential: bool) -> Result<Self, Diagnostics> {
        let name = path.display().to_string();
        let unreadable = |error| Problem::new("", format!("cannot be read: {error}"));
        let text = read_text(path).map_err(|error| Diagnostic::new(&name, unreadable(error)))?;
        Self::new(&name, &text, confidential)
    }

    fn new(name: &str, text: &str, confidential: bool) -> Result<Self, Diagnostics> {
        if text.len() as u64 > LARGEST_FILE {
            return Err(Diagnostic::new(name, Problem::new("", TOO_LARGE)).into());
        }
        let text = text.trim_start_matches('\u{feff}').to_owned();
        let (name, (value, generated, attached)) = (name.to_owned(), Default::default());
        let mut document = Self { name, text, value, confidential, generated, attached };
        document.value = from_yaml(&document.text).map_err(|error| document.syntax(&error))?;
        Ok(document)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// How the numbers under `settings` were written, where their values do not show it.
    pub fn numerals(&self) -> Labels {
        let scalars: Scalars = from_yaml(&self.text).unwrap_or_default();
        let mut numerals = scalars.numerals(&self.text, &self.value);
        numerals.retain(|path, _| path.contains("/settings/"));
        numerals
    }

    /// Reads a small file of some other kind, with the messages that a cluster file gets.
    pub fn decode<T: JsonSchema + DeserializeOwned>(&self) -> Result<T, Diagnostics> {
        let structure = Structure::of::<T>();
        let value = structure.without_anchor_keys(&self.value);
        let problems = structure.check(&value);
        if !problems.is_empty() {
            return Err(self.explain(problems));
        }
        T::deserialize(value)
            .map_err(|error| self.explain(vec![Problem::new("", error.to_string())]))
    }

    /// Gives each problem its place: the key that it names, the key that the value was inherited
    /// from, or else the nearest parent.
    pub fn explain(&self, problems: Vec<Problem>) -> Diagnostics {
        // Places cost memory, so they are only worked out once something is wrong.
        let places: Places = from_yaml(&self.text).unwrap_or_default();
        let lines: Vec<&str> = self.text.lines().collect();
        let mut items: Vec<Diagnostic> = Vec::new();
        for mut problem in problems {
            let origins = pointer::origins(&problem.path).into_iter();
            problem.path = origins.min_by_key(|origin| self.unwritten(origin)).unwrap_or_default();
            let location = places.nearest(&problem.path);
            items.push(self.place(Diagnostic::new(&self.name, problem), location, &lines));
        }
        items.sort();
        items.dedup();
        Diagnostics { items }
    }

    /// How many keys at the end of `path` the document lacks.
    fn unwritten(&self, path: &str) -> usize {
        let ancestors = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
        ancestors.take_while(|path| self.value.pointer(path).is_none()).count()
    }

    fn place(&self, item: Diagnostic, location: Option<Location>, lines: &[&str]) -> Diagnostic {
        let location = location.filter(|location| location.line() > 0 && !self.generated);
        let Some(location) = location else { return item };
        let line = location.line() as usize;
        let source = lines.get(line - 1).filter(|_| !self.confidential);
        item.at(line, location.column() as usize, source.copied())
    }

    fn syntax(&self, error: &Error) -> Diagnostic {
        use serde_saphyr::MessageFormatter;
        let error = error.without_snippet();
        let lines: Vec<&str> = self.text.lines().collect();
        let line = error.location().and_then(|at| lines.get((at.line() as usize).checked_sub(1)?));
        let mut problem = Problem::new("", UserMessageFormatter.format_message(error));
        if line.is_some_and(|line| line.trim_start_matches(' ').starts_with('\t')) {
            problem = problem.help("indent with spaces: YAML does not allow tabs there");
        } else if let Some(index) = lines.iter().position(|line| line.contains('\u{a0}')) {
            let help = format!("line {} has a no-break space, which YAML takes as text", index + 1);
            problem = problem.help(help);
        }
        self.place(Diagnostic::new(&self.name, problem), error.location(), &lines)
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Document").field("name", &self.name).finish_non_exhaustive()
    }
}

pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(std::fs::File::open(path)?.take(LARGEST_FILE + 1))?;
    if text.len() as u64 > LARGEST_FILE { Err(io::Error::other(TOO_LARGE)) } else { Ok(text) }
}

/// Empty documents, such as the one after a trailing `---`, do not count.
pub(crate) fn from_yaml<T: DeserializeOwned>(text: &str) -> Result<T, Box<Error>> {
    match <[T; 1]>::try_from(serde_saphyr::from_multiple_with_options(text, options())?) {
        Ok([only]) => Ok(only),
        // This gives an empty text its value, and a second document its place in the error.
        Err(_) => Ok(serde_saphyr::from_str_with_options(text, options())?),
    }
}

/// The documents of a file that may have several, each with its numerals.
pub(crate) fn documents(text: &str) -> Result<Vec<(Value, Labels)>, Box<Error>> {
    let text = text.trim_start_matches('\u{feff}');
    let values: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options())?;
    let scalars: Vec<Scalars> = serde_saphyr::from_multiple_with_options(text, options())?;
    let documents = values.into_iter().zip(scalars).map(|(value, scalars)| {
        let numerals = scalars.numerals(text, &value);
        (value, numerals)
    });
    Ok(documents.collect())
}

/// YAML 1.2: `no` is text, and so is `0644`.
fn options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        allow_numeric_underscores: false,
        reject_unsupported_tags: true,
        with_snippet: false,
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_depth: 64,
            max_nodes: 500_000,
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// Where each key or list item of a value stands.
#[derive(Default)]
struct Places(BTreeMap<String, (Location, Places)>);

impl Places {
    fn nearest(&self, path: &str) -> Option<Location> {
        let (mut places, mut nearest) = (self, None);
        for key in pointer::keys(path) {
            let Some((location, inner)) = places.0.get(&key) else { break };
            (places, nearest) = (inner, Some(*location));
        }
        nearest
    }
}

impl<'de> Deserialize<'de> for Places {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars_have_no_places {
    ($($method:ident($($type:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $type)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Places {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, inner)) = map.next_entry::<Spanned<String>, Self>()? {
            self.0.insert(key.value, (key.defined, inner));
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(item) = list.next_element::<Spanned<Self>>()? {
            self.0.insert(self.0.len().to_string(), (item.defined, item.value));
        }
        Ok(self)
    }

    scalars_have_no_places!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_none(),
        visit_unit()
    );
}

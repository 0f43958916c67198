//! Checks a value against a JSON Schema, and says what is wrong in a user's words.

use std::collections::BTreeSet;

use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use jsonschema::{Draft, JsonType, PatternOptions, ValidationError, Validator};
use poolwright_model::Problem;
use poolwright_model::text::suggest;
use poolwright_provider_kit::Part;
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::scalars::{FORMATS, Format};
use crate::{pointer, provider_keys};

const MOST_PROBLEMS: usize = 1000;

/// The schema of one of our own files: no unknown keys, and a `format` for each kind of text.
pub fn schema_of<T: JsonSchema>() -> Value {
    let tighten = |schema: &mut schemars::Schema| {
        if schema.get("properties").is_some() {
            schema.insert("additionalProperties".to_owned(), json!(false));
        }
        if schema.get("format") == Some(&json!("uint32")) && schema.get("maximum").is_none() {
            schema.insert("maximum".to_owned(), json!(u32::MAX));
        }
    };
    let settings = schemars::generate::SchemaSettings::draft2020_12()
        .with_transform(schemars::transform::RecursiveTransform(tighten));
    let mut generator = settings.into_generator();
    // `Grants` is defined below the providers, so its own schema cannot have their keys.
    T::json_schema(&mut generator);
    if generator.definitions().contains_key("Grants") {
        for (key, schema) in provider_keys::properties(Part::Grants, &mut generator) {
            generator.definitions_mut()["Grants"]["properties"][key] = schema;
        }
    }
    let mut schema = generator.into_root_schema_for::<T>().to_value();
    // For editors, which check a file with its anchor keys still in it.
    schema["patternProperties"] = json!({ "^x-": true });
    for format in FORMATS {
        if let Some(definition) = schema["$defs"].get_mut(format.definition) {
            definition["format"] = json!(format.name);
        }
    }
    schema
}

pub struct Structure {
    schema: Value,
    validator: Validator,
}

impl Structure {
    /// Nothing is fetched, and patterns run in linear time.
    pub fn new(schema: Value) -> Result<Self, String> {
        let options = jsonschema::options()
            .with_draft(Draft::Draft202012)
            .offline()
            .with_pattern_options(PatternOptions::regex().size_limit(256 << 10))
            .should_validate_formats(true);
        let options = FORMATS.iter().fold(options, |options, format| {
            options.with_format(format.name, |text: &str| (format.check)(text).is_ok())
        });
        let validator = options.build(&schema).map_err(|error| error.masked().to_string())?;
        Ok(Self { schema, validator })
    }

    pub fn of<T: JsonSchema>() -> Self {
        Self::new(schema_of::<T>()).expect("a derived schema is valid")
    }

    pub fn schema(&self) -> &Value {
        &self.schema
    }

    /// A file's `x-` keys at the top only hold YAML anchors, unless the schema takes them.
    pub fn without_anchor_keys(&self, file: &Value) -> Value {
        let is_closed = self.schema["additionalProperties"] == false;
        let is_known = |key: &str| !is_closed || self.schema["properties"].get(key).is_some();
        let mut file = file.clone();
        if let Some(keys) = file.as_object_mut() {
            keys.retain(|key, _| !key.starts_with("x-") || is_known(key));
        }
        file
    }

    /// At most one problem for each place.
    pub fn check(&self, value: &Value) -> Vec<Problem> {
        let mut problems = Vec::new();
        for error in self.validator.iter_errors(value).take(MOST_PROBLEMS) {
            self.describe(&error, &mut problems);
        }
        let mut seen = BTreeSet::new();
        problems.retain(|problem| seen.insert(problem.path.clone()));
        problems.truncate(MOST_PROBLEMS);
        problems
    }

    /// Takes what is wrong out of `value`, so that the rest can still be checked. Returns the
    /// problems and the places that were taken out.
    pub fn prune(&self, value: &mut Value) -> (Vec<Problem>, Vec<String>) {
        let problems = self.check(value);
        let (mut pruned, mut round) = (Vec::new(), problems.clone());
        // Taking out a required key spoils its parent in turn.
        for _ in 0..4 {
            let doomed: Vec<_> = round.iter().map(|problem| doomed(value, &problem.path)).collect();
            for path in &doomed {
                remove(value, path);
            }
            pruned.extend(doomed);
            round = if round.is_empty() { break } else { self.check(value) };
        }
        (problems, pruned)
    }

    fn describe(&self, error: &ValidationError, problems: &mut Vec<Problem>) {
        let path = error.instance_path().as_str();
        let problem = |message: String| Problem::new(path, message);
        problems.push(match error.kind() {
            Kind::AdditionalProperties { unexpected } => {
                let known = self.beside(error, "properties").and_then(Value::as_object);
                problems.extend(unexpected.iter().take(MOST_PROBLEMS).map(|key| {
                    let known = known.into_iter().flat_map(|known| known.keys());
                    Problem::new(pointer::join(path, key), format!("unknown key `{key}`"))
                        .help(suggest(key, known.map(String::as_str)))
                }));
                return;
            }
            Kind::Required { property } => {
                let key = property.as_str().unwrap_or_default();
                Problem::new(pointer::join(path, key), format!("`{key}` is missing"))
            }
            Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
                let fits =
                    |branch: &&Vec<ValidationError>| !branch.iter().any(|e| is_misfit(e, path));
                match context.iter().filter(fits).min_by_key(|branch| branch.len()) {
                    Some(branch) => return branch.iter().for_each(|e| self.describe(e, problems)),
                    None => self.misfit(error),
                }
            }
            Kind::Type { .. } | Kind::Enum { .. } | Kind::Constant { .. } => self.misfit(error),
            Kind::Format { .. } => {
                let text = error.instance().as_str().unwrap_or_default();
                let reason = self.format(error).and_then(|format| (format.check)(text).err());
                problem(reason.unwrap_or_else(|| error.masked_with("it").to_string()))
            }
            Kind::Minimum { limit } => problem(format!("must be at least {limit}")),
            Kind::Maximum { limit } => problem(format!("must be at most {limit}")),
            _ => problem(error.masked_with("it").to_string()),
        });
    }

    /// A value of the wrong type, or none of a closed set.
    fn misfit(&self, error: &ValidationError) -> Problem {
        let (path, found) = (error.instance_path().as_str(), &**error.instance());
        let (mut types, mut choices, mut format) = (Vec::new(), Vec::new(), None);
        for leaf in leaves(error) {
            format = format.or(self.format(leaf));
            match leaf.kind() {
                Kind::Type { kind: TypeKind::Single(one) } => types.push(*one),
                Kind::Type { kind: TypeKind::Multiple(set) } => types.extend(set.iter()),
                Kind::Enum { options } => choices.extend(options.as_array().into_iter().flatten()),
                Kind::Constant { expected_value } => choices.push(&**expected_value),
                _ => {}
            }
        }
        if !choices.is_empty() {
            let choices: Vec<String> =
                choices.into_iter().filter(|c| !c.is_null()).map(text).collect();
            let choices = choices.iter().map(String::as_str);
            return Problem::new(path, format!("`{}` is not allowed here", text(found)))
                .help(suggest(&text(found), choices));
        }
        let reason = format.filter(|_| found.is_number()).map(|f| (f.check)(&text(found)));
        if let Some(Err(reason)) = reason {
            return Problem::new(path, reason);
        }
        let wanted = types.iter().filter(|kind| **kind != JsonType::Null);
        let wanted: BTreeSet<_> = wanted.map(|kind| type_name(*kind)).collect();
        let wanted = wanted.into_iter().collect::<Vec<_>>().join(" or ");
        let message = format!("expected {wanted}, found {}", type_name(JsonType::from(found)));
        let help = match found {
            Value::Number(_) | Value::Bool(_) if types.contains(&JsonType::String) => {
                Some("put it in quotes; without them, YAML does not read it as text")
            }
            Value::String(_) if types.contains(&JsonType::Boolean) => Some(
                "write `true` or `false`, without quotes; `yes`, `no`, `on` and `off` are text",
            ),
            Value::String(_) if types.contains(&JsonType::Integer) => {
                Some("write only digits, with no quotes and no leading zero")
            }
            _ if types.contains(&JsonType::Array) => Some("write a list as `[first, second]`"),
            _ => None,
        };
        Problem { help: help.map(str::to_owned), ..Problem::new(path, message) }
    }

    /// Another keyword of the schema that raised `error`.
    fn beside(&self, error: &ValidationError, keyword: &str) -> Option<&Value> {
        self.schema.pointer(error.schema_path().as_str().rsplit_once('/')?.0)?.get(keyword)
    }

    fn format(&self, error: &ValidationError) -> Option<&'static Format> {
        let name = self.beside(error, "format")?;
        FORMATS.iter().find(|format| name == format.name)
    }
}

/// Whether the value at `path` is not even the kind of thing that the schema describes.
fn is_misfit(error: &ValidationError, path: &str) -> bool {
    error.instance_path().as_str() == path
        && match error.kind() {
            Kind::Type { .. } | Kind::Enum { .. } | Kind::Constant { .. } => true,
            Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
                context.iter().all(|branch| branch.iter().any(|error| is_misfit(error, path)))
            }
            _ => false,
        }
}

fn leaves<'a, 'v>(error: &'a ValidationError<'v>) -> Vec<&'a ValidationError<'v>> {
    match error.kind() {
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            context.iter().flatten().flat_map(|error| leaves(error)).collect()
        }
        _ => vec![error],
    }
}

fn text(value: &Value) -> String {
    let whole = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    whole.chars().take(80).collect()
}

fn type_name(kind: JsonType) -> &'static str {
    match kind {
        JsonType::Array => "a list",
        JsonType::Boolean => "true or false",
        JsonType::Integer => "a whole number",
        JsonType::Null => "nothing",
        JsonType::Number => "a number",
        JsonType::Object => "a map",
        JsonType::String => "text",
    }
}

/// What has to go for a problem at `path`: the value, or the map that lacks it. A list goes whole,
/// since later problems would otherwise point at the wrong items.
fn doomed(value: &Value, path: &str) -> String {
    let mut path = path;
    while let Some((parent, _)) = path.rsplit_once('/').filter(|(parent, _)| !parent.is_empty()) {
        if value.pointer(path).is_some() && value.pointer(parent).is_some_and(Value::is_object) {
            break;
        }
        path = parent;
    }
    path.to_owned()
}

fn remove(value: &mut Value, path: &str) -> Option<Value> {
    let parent = value.pointer_mut(path.rsplit_once('/')?.0)?.as_object_mut()?;
    parent.remove(&pointer::keys(path).last()?)
}

/// Lays `over` on `base`: maps merge, and everything else replaces. An empty value is as good as
/// none.
pub fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (_, Value::Null) => {}
        (base, over) => *base = over.clone(),
    }
}

//! `engine plugin inspect`: what a plugin is, before anyone trusts it.

use std::path::{Path, PathBuf};

use poolwright_model::yaml::items;
use poolwright_model::{Result, wit};
use serde_json::{Value, json};

use super::{BUILT, load, print};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The plugin's file, or an oci:// reference
    #[arg(default_value = BUILT)]
    file: PathBuf,
    /// Print JSON, with the whole schema of the settings
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, site: Option<&Path>) -> Result<()> {
    let component = load(&args.file, site)?;
    let (imports, wit_version) = (component.imports(), component.wit_version());
    let mut text = format!("sha256   {}\nwit      {wit_version}\n", component.digest());
    text.extend(imports.iter().map(|import| format!("imports  {import}\n")));
    let mut worlds = serde_json::Map::new();
    for &world in component.worlds() {
        let wit::common::Description { name, version, summary, schema } =
            component.describe(world)?;
        let schema: Value = serde_json::from_str(&schema).unwrap_or_default();
        text += &format!("\n{world} {name} {version}\n  {summary}\n");
        let settings = schema["properties"].as_object().into_iter().flatten();
        text.extend(settings.map(|(name, own)| setting(name, own, &schema)));
        let entry =
            json!({ "name": name, "version": version, "summary": summary, "schema": schema });
        worlds.insert(world.to_string(), entry);
    }
    if args.json {
        let report = json!({
            "sha256": component.digest(), "wit": wit_version, "imports": imports, "worlds": worlds,
        });
        text = escape_beyond_ascii(&format!("{report:#}\n"));
    }
    print(&text)
}

/// The values that a schema lists, also behind references and alternatives. None if it takes others too.
fn choices<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    // A schema may refer to itself.
    const MOST_PARTS: usize = 1000;
    let (mut parts, mut found) = (vec![schema], Vec::new());
    for n in 0..MOST_PARTS {
        let Some(&part) = parts.get(n) else { break };
        found.extend(
            items(&part["enum"])
                .chain(part.get("const"))
                .filter(|it| !it.is_null())
                .take(MOST_PARTS),
        );
        let is_listed =
            ["enum", "const", "$ref", "oneOf", "anyOf", "allOf"].map(|key| part.get(key).is_some());
        if !is_listed.contains(&true) && part["type"] != "null" {
            return Vec::new();
        }
        let target = part["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
        let alternatives =
            ["oneOf", "anyOf", "allOf"].into_iter().flat_map(|key| items(&part[key]));
        parts.extend(target.into_iter().chain(alternatives).take(MOST_PARTS));
    }
    found
}

fn setting(name: &str, schema: &Value, root: &Value) -> String {
    let mut notes = Vec::new();
    notes.extend(items(&root["required"]).any(|it| it == name).then(|| "required".to_owned()));
    let choices = Vec::from_iter(choices(schema, root).into_iter().map(Value::to_string));
    notes.extend((!choices.is_empty()).then(|| format!("one of {}", choices.join(", "))));
    notes
        .extend(schema.get("default").filter(|it| !it.is_null()).map(|it| format!("default {it}")));
    let mut line = format!("  - {name}");
    if !notes.is_empty() {
        line += &format!(" ({})", notes.join("; "));
    }
    if let Some(description) = schema["description"].as_str() {
        line += &format!(": {description}");
    }
    line.replace('\n', " ") + "\n"
}

/// JSON lets strings hold characters that a terminal obeys. This keeps it both safe and JSON.
fn escape_beyond_ascii(json: &str) -> String {
    let escape = |unit| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

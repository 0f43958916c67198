//! The OpenAPI document, made from the table of routes.

use poolwright_model::Failure;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::Route;

pub enum Body {
    Empty,
    Bytes,
    Text,
    Json(fn(&mut SchemaGenerator) -> Schema),
}

pub fn json<T: JsonSchema>() -> Body {
    Body::Json(SchemaGenerator::subschema_for::<T>)
}

impl Body {
    fn content(&self, schemas: &mut SchemaGenerator) -> Option<Value> {
        match self {
            Self::Empty => None,
            Self::Bytes => Some(json!({
                "application/octet-stream": { "schema": { "type": "string", "format": "binary" } }
            })),
            Self::Text => Some(json!({ "text/plain": { "schema": { "type": "string" } } })),
            Self::Json(schema) => {
                Some(json!({ "application/json": { "schema": schema(schemas) } }))
            }
        }
    }
}

pub fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12();
    let mut schemas =
        settings.with(|s| s.definitions_path = "/components/schemas".into()).into_generator();
    let mut paths = json!({});
    for route in routes {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(route, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Poolwright", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": schemas.take_definitions(true),
        },
    })
}

fn operation(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let names = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters = Vec::from_iter(names.map(|name| {
        let format = if name == "run" {
            json!({ "type": "string", "format": "uuid" })
        } else {
            json!({ "type": "string" })
        };
        json!({ "name": name, "in": "path", "required": true, "schema": format })
    }));
    for (_, name) in
        [("/events", "after"), ("/audit", "before")].iter().filter(|it| route.path.ends_with(it.0))
    {
        let schema = json!({ "type": "integer", "minimum": 0, "maximum": u32::MAX });
        parameters.push(json!({ "name": name, "in": "query", "schema": schema }));
    }
    let refusal = json::<Failure>().content(schemas).unwrap_or_default();
    let mut operation = json!({
        "summary": route.summary,
        "x-role": route.role,
        "parameters": parameters,
        "responses": { "default": { "description": "Refused or failed", "content": refusal } },
    });
    match route.response.content(schemas) {
        Some(content) => {
            operation["responses"]["200"] = json!({ "description": "Done", "content": content })
        }
        None => operation["responses"]["204"] = json!({ "description": "Done" }),
    }
    if let Some(content) = route.request.content(schemas) {
        operation["requestBody"] = json!({ "required": true, "content": content });
    }
    operation
}

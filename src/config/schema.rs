//! A JSON Schema of the YAML, for editors, made from the types that read it.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::pipelines::Listing;
use super::registry::{ComponentType, Registry};
use super::service::{Disk, Service};

pub fn schema(registry: &Registry) -> Value {
    let mut service = of::<Service>();
    service["properties"]["storage"] = json!({"anyOf": [{"const": "memory"}, of::<Disk>()]});
    service["properties"]["pipelines"] = section([("traces|logs|metrics", of::<Listing>())]);
    let sections = json!({
        "receivers": components(&registry.receivers),
        "processors": components(&registry.processors),
        "exporters": components(&registry.exporters),
        "extensions": components(&registry.extensions),
        "service": service,
    });
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "spanway",
        "type": "object",
        "properties": sections,
        "additionalProperties": false,
    });
    loosen(&mut schema);
    schema
}

pub(super) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().subschema_for::<T>().to_value()
}

pub(super) fn merged(parts: &[Value]) -> Value {
    let properties: Map<_, _> = parts
        .iter()
        .filter_map(|part| part["properties"].as_object())
        .flatten()
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

fn components<T>(types: &[ComponentType<T>]) -> Value {
    section(types.iter().map(|own| (own.names, (own.schema)())))
}

/// A mapping of `type` or `type/name` ids.
fn section(types: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let patterns: Map<_, _> =
        types.into_iter().map(|(names, schema)| (format!("^({names})(/.+)?$"), schema)).collect();
    json!({"type": "object", "patternProperties": patterns, "additionalProperties": false})
}

/// Any value may also be empty, or a `${...}` reference.
fn loosen(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties" | "patternProperties", Value::Object(properties)) => {
                for property in properties.values_mut() {
                    loosen(property);
                    let description = property.get("description").cloned().unwrap_or_else(|| "".into());
                    let forms = json!([property.take(), {"type": ["null", "string"], "pattern": "\\$\\{"}]);
                    *property = json!({"description": description, "anyOf": forms});
                }
            }
            ("anyOf" | "oneOf", Value::Array(forms)) => forms.iter_mut().for_each(loosen),
            ("items", items) => loosen(items),
            _ => {}
        }
    }
}

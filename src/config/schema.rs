//! A JSON Schema of the YAML, for editors, made from the types that read it.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};
use spanway_exporters::otlp::Connection;
use spanway_exporters::{DeliveryConfig, debug, file, kafka, laminar, langfuse};
use spanway_processors::{
    AttributesConfig, DedupeConfig, ErrorTypeConfig, LinkConfig, ResourceConfig, StripConfig, UsageConfig,
};
use spanway_receivers::otlp;
use spanway_settings::kafka::Cluster;

use super::components::{Batch, BearerToken, FileStorage, HealthCheck, MemoryLimiter};
use super::pipelines::Listing;
use super::service::{Disk, Service};

pub fn schema() -> Value {
    let exporter = |parts: &[Value]| merged(&[parts, &[of::<DeliveryConfig>()]].concat());
    let mut service = of::<Service>();
    service["properties"]["storage"] = json!({"anyOf": [{"const": "memory"}, of::<Disk>()]});
    service["properties"]["pipelines"] = section([("traces|logs|metrics", of::<Listing>())]);
    let sections = json!({
        "receivers": section([
            ("otlp", of::<otlp::Config>()),
            ("kafka", merged(&[of::<spanway_receivers::kafka::Config>(), of::<Cluster>()])),
        ]),
        "processors": section([
            ("dedupe", of::<DedupeConfig>()),
            ("link", of::<LinkConfig>()),
            ("usage", of::<UsageConfig>()),
            ("error_type", of::<ErrorTypeConfig>()),
            ("strip", of::<StripConfig>()),
            ("attributes", of::<AttributesConfig>()),
            ("resource", of::<ResourceConfig>()),
            ("batch", of::<Batch>()),
            ("memory_limiter", of::<MemoryLimiter>()),
        ]),
        "exporters": section([
            ("otlp|otlp_grpc|otlphttp|otlp_http", exporter(&[of::<Connection>()])),
            ("laminar", exporter(&[of::<laminar::Config>(), of::<Connection>()])),
            ("langfuse", exporter(&[of::<langfuse::Config>(), of::<Connection>()])),
            ("kafka", exporter(&[of::<kafka::Config>(), of::<Cluster>()])),
            ("file", exporter(&[of::<file::Config>()])),
            ("debug", exporter(&[of::<debug::Config>()])),
        ]),
        "extensions": section([
            ("bearertokenauth|bearer_token_auth", of::<BearerToken>()),
            ("file_storage", of::<FileStorage>()),
            ("health_check", of::<HealthCheck>()),
        ]),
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

fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().subschema_for::<T>().to_value()
}

fn merged(parts: &[Value]) -> Value {
    let properties: Map<_, _> = parts
        .iter()
        .filter_map(|part| part["properties"].as_object())
        .flatten()
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

/// A mapping of `type` or `type/name` ids.
fn section<const N: usize>(types: [(&str, Value); N]) -> Value {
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

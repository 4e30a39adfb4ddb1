//! Brings Pi's content blocks into Anthropic's shape, and puts a note in place of each inline image.

use serde_json::{Value, json};

pub fn normalise(value: &mut Value) {
    if let Some(media) = inline_image(value) {
        let (note, is_part) = (format!("[image {media}]"), value["type"] == "blob");
        *value = if is_part {
            json!({"type": "text", "content": note})
        } else {
            json!({"type": "text", "text": note})
        };
    } else if value["type"] == "toolCall" {
        *value = json!({"type": "tool_use", "id": value["id"], "name": value["name"], "input": value["arguments"]});
    } else if value["role"] == "toolResult" {
        let mut result =
            json!({"type": "tool_result", "tool_use_id": value["toolCallId"], "content": value["content"]});
        if value["isError"] == true {
            result["is_error"] = true.into();
        }
        *value = json!({"role": "user", "content": [result]});
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Object(fields) => fields.values_mut().for_each(normalise),
        _ => {}
    }
}

/// The media type of a block that holds an image's bytes, in any provider's shape.
fn inline_image(block: &Value) -> Option<String> {
    block.as_object()?;
    let url = [&block["image_url"]["url"], &block["image_url"], &block["image"]]
        .into_iter()
        .find_map(Value::as_str);
    let from_url = url.and_then(|url| url.strip_prefix("data:")?.split([';', ',']).next());
    let from_fields = [block, &block["source"], &block["inlineData"], &block["inline_data"]]
        .into_iter()
        .find_map(|holder| {
            ["data", "content", "image"].iter().find_map(|key| holder[key].as_str())?;
            ["mimeType", "mime_type", "mediaType", "media_type"].iter().find_map(|key| holder[key].as_str())
        });
    from_url
        .or(from_fields)
        .filter(|media| media.starts_with("image/") && media.len() < 64)
        .map(str::to_owned)
}

//! `${env:VAR}`, `${VAR}`, `${env:VAR:-default}`, `${file:path}` and `$$`, as in the Collector.
//!
//! They are expanded after parsing, so a value can never change the file's structure around it,
//! and one in a comment is left alone.

use anyhow::{Context, bail};
use serde_yaml::Value;

use super::node::{Node, join};

impl Node {
    pub fn expand(&mut self) -> anyhow::Result<()> {
        expand(&mut self.value, &self.path)
    }
}

fn expand(value: &mut Value, path: &str) -> anyhow::Result<()> {
    match value {
        Value::Mapping(mapping) => mapping
            .iter_mut()
            .try_for_each(|(key, value)| expand(value, &join(path, key.as_str().unwrap_or_default()))),
        Value::Sequence(items) => items
            .iter_mut()
            .enumerate()
            .try_for_each(|(index, item)| expand(item, &format!("{path}[{index}]"))),
        Value::String(text) if text.contains('$') => {
            let is_whole = text.starts_with("${") && text.find('}') == Some(text.len() - 1);
            let expanded = substitute(text).with_context(|| path.to_owned())?;
            *value = if is_whole { typed(expanded) } else { expanded.into() };
            Ok(())
        }
        _ => Ok(()),
    }
}

fn substitute(mut rest: &str) -> anyhow::Result<String> {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once('$') {
        out += before;
        if let Some(reference) = after.strip_prefix('{') {
            let (reference, after) =
                reference.split_once('}').context("a ${ is never closed; write $$ for a dollar sign")?;
            out += &resolve(reference)?;
            rest = after;
        } else {
            out.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    Ok(out + rest)
}

fn resolve(reference: &str) -> anyhow::Result<String> {
    if let Some(path) = reference.strip_prefix("file:") {
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
        return Ok(text.trim_start_matches('\u{feff}').trim_end().to_owned());
    }
    let variable = reference.strip_prefix("env:").unwrap_or(reference);
    let (name, default) =
        variable.split_once(":-").map_or((variable, None), |(name, default)| (name, Some(default)));
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        bail!("expected ${{env:NAME}}, ${{env:NAME:-default}} or ${{file:path}}; write $$ for a dollar sign");
    }
    let value = std::env::var(name).ok().or(default.map(str::to_owned));
    value.with_context(|| {
        format!("the variable {name} is not set; set it, or give a default as ${{env:{name}:-default}}")
    })
}

/// A value that stands alone is read as YAML, unless that would change a key such as `007`.
fn typed(text: String) -> Value {
    match serde_yaml::from_str(&text) {
        Ok(Value::Number(number))
            if number.to_string() == text
                || (number.is_f64() && text.ends_with('0') && text.contains('.')) =>
        {
            Value::Number(number)
        }
        Ok(Value::Bool(flag)) => flag.into(),
        Ok(value @ (Value::Sequence(_) | Value::Mapping(_)))
            if text.starts_with(['[', '{']) || text.contains('\n') =>
        {
            value
        }
        _ if text.is_empty() => Value::Null,
        _ => text.into(),
    }
}

//! Reads OTLP/JSON as leniently as the Collector does: snake_case keys, enum names, numbers in or
//! out of quotes, null for anything, either base64 alphabet.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use regex::{Captures, Regex};

use crate::codec::schema::{self, Field, Message, Type};
use crate::wire::{self, put_varint};
use crate::{DecodeError, MaxDepth, Signal};

/// Converts one request. Invalid UTF-8 and halves of surrogate pairs become U+FFFD.
pub fn to_protobuf(signal: Signal, json: &[u8], max_depth: MaxDepth) -> Result<Vec<u8>, DecodeError> {
    let json = without_bom(json);
    match convert(signal, json, max_depth) {
        Err(Fault { is_broken_text: true, .. }) => convert(signal, mend_text(json).as_bytes(), max_depth),
        result => result,
    }
    .map_err(|fault| fault.error)
}

/// The signal that a request's top-level key names. `None` if it has no key or is not JSON.
pub fn signal_of(json: &[u8]) -> Result<Option<Signal>, DecodeError> {
    let mut json = Jiter::new(without_bom(json));
    let Ok(Some(mut found)) = json.next_object().map(|key| key.map(signal_named)) else { return Ok(None) };
    while found.is_none() {
        match json.next_skip().and_then(|()| Ok(json.next_key()?.map(signal_named))) {
            Ok(Some(next)) => found = next,
            Ok(None) => {
                let cause = "not OTLP/JSON: it has none of resourceSpans, resourceLogs and resourceMetrics";
                return Err(DecodeError::new(cause));
            }
            Err(_) => break,
        }
    }
    Ok(found)
}

fn signal_named(key: &str) -> Option<Signal> {
    Signal::ALL.into_iter().find(|&signal| find(schema::request(signal), key).is_some())
}

fn without_bom(json: &[u8]) -> &[u8] {
    json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json)
}

fn convert(signal: Signal, json: &[u8], max_depth: MaxDepth) -> Result<Vec<u8>, Fault> {
    let mut reader = Converter { json: Jiter::new(json).with_allow_inf_nan() };
    let mut out = Vec::with_capacity(json.len() / 2);
    let result = reader.request(&mut out, signal, max_depth);
    result.and_then(|()| Ok(reader.json.finish()?)).map_err(|mut fault| {
        let position = reader.json.error_position(fault.offset.unwrap_or(reader.json.current_index()));
        fault.error.cause += &format!(" (line {}, column {})", position.line, position.column);
        fault
    })?;
    Ok(out)
}

fn mend_text(json: &[u8]) -> String {
    // The first two alternatives are consumed whole so that the third sees only lone halves.
    const ESCAPES: &str =
        r"\\\\|\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|(\\u(?i:d[89a-f][0-9a-f]{2}))";
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(ESCAPES).ok());
    let text = String::from_utf8_lossy(json);
    let mend = |found: &Captures| found.get(1).map_or(&found[0], |_| r"\ufffd").to_owned();
    PATTERN.as_ref().map_or(text.clone(), |pattern| pattern.replace_all(&text, mend)).into_owned()
}

struct Fault {
    error: DecodeError,
    offset: Option<usize>,
    is_broken_text: bool,
}

impl From<DecodeError> for Fault {
    fn from(error: DecodeError) -> Self {
        Self { error, offset: None, is_broken_text: false }
    }
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        use JsonErrorType::{
            InvalidUnicodeCodePoint, LoneLeadingSurrogateInHexEscape, UnexpectedEndOfHexEscape,
        };
        let is_broken_text = matches!(
            error.error_type,
            JiterErrorType::JsonError(
                InvalidUnicodeCodePoint | LoneLeadingSurrogateInHexEscape | UnexpectedEndOfHexEscape
            )
        );
        let cause = format!("not valid OTLP/JSON: {}", error.error_type);
        Self { error: DecodeError::new(cause), offset: Some(error.index), is_broken_text }
    }
}

fn expected(what: &str) -> Fault {
    DecodeError::new(format!("expected {what}")).into()
}

struct Converter<'a> {
    json: Jiter<'a>,
}

impl Converter<'_> {
    fn request(&mut self, out: &mut Vec<u8>, signal: Signal, depth: MaxDepth) -> Result<(), Fault> {
        let (mut next, mut first) = (self.json.next_object()?.map(signal_named), None);
        while let Some(named) = next {
            if named.is_some_and(|named| *first.get_or_insert(named) != named) {
                return Err(expected("one signal in a request, and found two"));
            }
            match schema::request(signal).fields.first().filter(|_| named == Some(signal)) {
                Some(field) => self.field(out, field, depth)?,
                None => self.json.next_skip()?,
            }
            next = self.json.next_key()?.map(signal_named);
        }
        Ok(())
    }

    fn message(&mut self, out: &mut Vec<u8>, schema: &Message, depth: MaxDepth) -> Result<(), Fault> {
        let depth = depth.enter(schema)?;
        let mut next = self.json.next_object()?.map(|key| find(schema, key));
        while let Some(found) = next {
            match found {
                None => self.json.next_skip()?,
                Some(field) => self.field(out, field, depth)?,
            }
            next = self.json.next_key()?.map(|key| find(schema, key));
        }
        Ok(())
    }

    fn field(&mut self, out: &mut Vec<u8>, field: &Field, depth: MaxDepth) -> Result<(), Fault> {
        self.values(out, field, depth)
            .map_err(|fault| Fault { error: fault.error.inside(field.name), ..fault })
    }

    fn values(&mut self, out: &mut Vec<u8>, field: &Field, depth: MaxDepth) -> Result<(), Fault> {
        let peek = self.json.peek()?;
        if peek == Peek::Null || !field.repeated {
            return self.value(out, field, peek, depth);
        }
        let mut next = self.json.next_array()?;
        while let Some(peek) = next {
            self.value(out, field, peek, depth)?;
            next = self.json.array_step()?;
        }
        Ok(())
    }

    fn value(&mut self, out: &mut Vec<u8>, field: &Field, peek: Peek, depth: MaxDepth) -> Result<(), Fault> {
        if peek == Peek::Null {
            return Ok(self.json.known_null()?);
        }
        let tag = wire::tag(field.number, field.kind.wire_type());
        match field.kind {
            Type::Nested(schema) => wire::put_nested(out, tag, |out| self.message(out, schema, depth))?,
            Type::Text => wire::put_bytes(out, tag, self.json.next_str()?.as_bytes()),
            Type::Id => {
                let digits = self.json.next_str()?;
                let digits = digits.strip_prefix("0x").unwrap_or(digits);
                wire::put_header(out, tag, digits.len() / 2);
                let start = out.len();
                out.resize(start + digits.len() / 2, 0);
                const_hex::decode_to_slice(digits, &mut out[start..])
                    .map_err(|_| expected("an id in hex digits, not base64"))?;
            }
            Type::Base64 => {
                let text = self.json.next_str()?.trim_end_matches('=').replace('-', "+").replace('_', "/");
                wire::put_bytes(out, tag, &STANDARD_NO_PAD.decode(text).map_err(|_| expected("base64"))?);
            }
            kind => {
                put_varint(out, tag.into());
                let text = match peek {
                    Peek::String => self.json.known_str()?,
                    Peek::True | Peek::False => ["false", "true"][usize::from(self.json.known_bool(peek)?)],
                    _ => str::from_utf8(self.json.known_number_bytes(peek)?).unwrap_or_default(),
                };
                put_scalar(out, kind, text.trim())?;
            }
        }
        Ok(())
    }
}

fn find<'s>(schema: &'s Message, key: &str) -> Option<&'s Field> {
    let is_snake_case_of = |name: &str| {
        key.bytes().filter(|&byte| byte != b'_').eq(name.bytes().map(|byte| byte.to_ascii_lowercase()))
    };
    let exact = schema.fields.iter().find(|field| field.name == key);
    exact.or_else(|| schema.fields.iter().find(|field| is_snake_case_of(field.name)))
}

fn put_scalar(out: &mut Vec<u8>, kind: Type, text: &str) -> Result<(), Fault> {
    match kind {
        Type::Bool => out.push(text.parse::<bool>().map_err(|_| expected("true or false"))?.into()),
        Type::Double => out.extend(text.parse::<f64>().map_err(|_| expected("a number"))?.to_le_bytes()),
        Type::Fixed32 => out.extend(integer::<u32>(text)?.to_le_bytes()),
        Type::Fixed64 => out.extend(integer::<u64>(text)?.to_le_bytes()),
        Type::Sfixed64 => out.extend(integer::<i64>(text)?.to_le_bytes()),
        Type::Uint32 => put_varint(out, integer::<u32>(text)?.into()),
        Type::Uint64 => put_varint(out, integer(text)?),
        Type::Sint32 => {
            let value = integer::<i32>(text)?;
            put_varint(out, ((value << 1 ^ value >> 31) as u32).into());
        }
        Type::Enum(names) => {
            let last_word = text.rsplit('_').next().unwrap_or(text);
            let named = names.iter().position(|name| name.eq_ignore_ascii_case(last_word));
            let number = named.map_or_else(|| integer::<i32>(text), |number| Ok(number as i32));
            put_varint(out, i64::from(number.map_err(|_| expected("an enum's number or name"))?) as u64);
        }
        _ => put_varint(out, integer::<i64>(text)? as u64),
    }
    Ok(())
}

/// An integer, which JSON may also spell `1.0` or `1e3`.
fn integer<T: TryFrom<i128> + std::str::FromStr>(text: &str) -> Result<T, Fault> {
    let from_float = || {
        let number = text.parse::<f64>().ok().filter(|number| number.fract() == 0.0)?;
        T::try_from(number as i128).ok()
    };
    text.parse().ok().or_else(from_float).ok_or_else(|| expected("a whole number that fits the field"))
}

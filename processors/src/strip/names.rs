//! Rebuilds a name from metadata, if it holds content or the policy is `strict`.

use spanway_model::{Key, Span, SpanKind};

use crate::dialect::{Field, Role, Traits};
use crate::dialects::DIALECTS;
use crate::lexicon::Lexicon;
use crate::recognise::Identity;

/// The name of an event whose own cannot be sent.
pub const EVENT: &str = "event";

/// A name made only of the attributes that stripping left. `None` keeps the name as it is.
pub fn for_span(span: Span, identity: Identity, lexicon: &Lexicon) -> Option<String> {
    let is_dotted_word = |name: &str| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'.');
    let is_fixed = matches!(identity.role, Role::Prompt | Role::Agent) || is_dotted_word(span.name());
    if identity.has(Traits::FIXED_NAME) && is_fixed && !identity.has(Traits::NAME_IS_CONTENT) {
        return None;
    }
    let field = |field| {
        span.attributes().iter().find(|found| lexicon.field_of(*found) == Some(field))?.value().as_str()
    };
    let named = |key| span.attributes().named(key)?.value().as_str();
    let pairs = [
        (identity.role == Role::Tool).then(|| (Some("execute_tool"), field(Field::ToolName), " ")),
        (identity.role == Role::Agent).then(|| (Some("invoke_agent"), field(Field::AgentName), " ")),
        Some((span.text(Key::Operation), field(Field::RequestModel), " ")),
        Some((named("rivet.actor.name"), named("rivet.action.name"), "/")),
        Some((field(Field::HttpMethod), field(Field::HttpRoute), " ")),
        Some((named("rpc.service"), named("rpc.method"), "/")),
        Some((named("rpc.method").or(named("mcp.method.name")), None, "")),
        Some((
            named("db.system.name").or(named("db.system")),
            named("db.operation.name").or(named("db.operation")),
            " ",
        )),
        Some((named("messaging.system"), named("messaging.operation.name"), " ")),
    ];
    let join = |(first, second, between): (Option<&str>, Option<&str>, &str)| {
        Some([first?].into_iter().chain(second).collect::<Vec<_>>().join(between))
    };
    let by_kind = match span.kind() {
        SpanKind::Server => "server",
        SpanKind::Client => "client",
        SpanKind::Producer => "producer",
        SpanKind::Consumer => "consumer",
        SpanKind::Internal | SpanKind::Unspecified => "internal",
    };
    Some(pairs.into_iter().flatten().find_map(join).unwrap_or_else(|| by_kind.to_owned()))
}

pub fn is_known_event(name: &[u8]) -> bool {
    DIALECTS.iter().any(|dialect| dialect.events.split_whitespace().any(|known| known.as_bytes() == name))
}

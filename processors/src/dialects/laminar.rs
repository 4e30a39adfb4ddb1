//! Laminar's SDKs.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(Is("lmnr.span.type", "LLM")).then(Role::Call),
        when(Is("lmnr.span.type", "TOOL")).then(Role::Tool),
        when(Name("openai.embeddings")).with(Traits::EMBEDDING),
    ],
    fields: &[
        (CacheWriteHour, "gen_ai.usage.cache_creation.input_tokens.ephemeral_1h"),
        (Cost, "gen_ai.usage.cost"),
        (InputCost, "gen_ai.usage.input_cost"),
        (OutputCost, "gen_ai.usage.output_cost"),
        (Session, "lmnr.association.properties.session_id"),
        (User, "lmnr.association.properties.user_id"),
    ],
    metadata: &[
        (Shape::Word, "lmnr.span.type lmnr.span.ids_path lmnr.span.parent_ids_path lmnr.span.sdk_version
            lmnr.span.instrumentation_source lmnr.span.language_version lmnr.span.instrumentation_scope.name
            lmnr.span.instrumentation_scope.version lmnr.internal.override_parent_span
            lmnr.association.properties.trace_type lmnr.association.properties.tracing_level
            lmnr.association.properties.metadata.rollout.session_id
            lmnr.association.properties.metadata.caller_trace_id
            lmnr.association.properties.metadata.caller_span_id"),
        (Shape::Name, "lmnr.association.properties.tags lmnr.association.properties.metadata.service_name
            lmnr.event.session_id lmnr.event.user_id"),
        (Shape::Path, "lmnr.span.path lmnr.span.parent_path"),
        (Shape::Number, "gen_ai.usage.cache_creation.input_tokens.ephemeral_5m"),
    ],
    content: &[
        (Content::InputOutput, "lmnr.span.input lmnr.span.output span.input span.output"),
        (Content::Messages, "llm.openai.messages llm.openai.choices llm.anthropic.messages llm.anthropic.content"),
    ],
    ..Dialect::EMPTY
};

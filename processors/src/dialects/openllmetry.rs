//! OpenLLMetry, by Traceloop: its decorators, and the keys from before it took up the conventions.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(Is("llm.request.type", "chat completion")).then(Role::Call),
        when(Is("llm.request.type", "embedding")).then(Role::Call).with(Traits::EMBEDDING),
        when(Is("traceloop.span.kind", "tool")).then(Role::Tool),
        when(Is("traceloop.span.kind", "agent")).then(Role::Agent),
        when(Is("traceloop.span.kind", "workflow task")).then(Role::Step),
    ],
    fields: &[
        (Total, "llm.usage.total_tokens"),
        (ToolName, "traceloop.entity.name"),
        (AgentName, "traceloop.entity.name"),
        (Session, "traceloop.association.properties.session_id traceloop.association.properties.thread_id"),
        (User, "traceloop.association.properties.user_id"),
    ],
    metadata: &[
        (Shape::Word, "llm.request.type traceloop.span.kind traceloop.entity.version
            gen_ai.openai.system_fingerprint gen_ai.request.reasoning_effort gen_ai.request.reasoning_summary
            gen_ai.response.reasoning_effort gen_ai.request.thinking_type"),
        (Shape::Title, "traceloop.workflow.name traceloop.entity.path"),
        (Shape::Number, "llm.is_streaming gen_ai.is_streaming gen_ai.request.thinking_budget"),
        (Shape::Url, "gen_ai.openai.api_base gen_ai.request.base_url"),
    ],
    content: &[
        (Content::InputOutput, "traceloop.entity.input traceloop.entity.output"),
        (Content::Tools, "llm.request.functions.*"),
        (Content::Other, "llm.headers llm.chat.stop_sequences traceloop.prompt.template
            traceloop.prompt.template_variables.*"),
    ],
    usage_prefixes: "llm.usage.",
    ..Dialect::EMPTY
};

//! LangSmith's OpenTelemetry export.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(RootIs("langsmith.span.kind", "chain")).then(Role::Agent),
        when(Is("langsmith.span.kind", "chain")).then(Role::Step),
        when(Is("langsmith.span.kind", "llm")).then(Role::Call),
        when(Is("langsmith.span.kind", "embedding")).then(Role::Call).with(Traits::EMBEDDING),
        when(Is("langsmith.span.kind", "tool")).then(Role::Tool),
        when(Has("langsmith.span.kind")).with(Traits::FAILS_BY_EXCEPTION),
    ],
    fields: &[
        (UsageJson, "langsmith.metadata.usage_metadata"),
        (Session, "langsmith.metadata.thread_id langsmith.metadata.session_id langsmith.metadata.conversation_id"),
        (User, "langsmith.metadata.user_id"),
    ],
    metadata: &[
        (Shape::Word, "langsmith.span.kind langsmith.metadata.ls_provider langsmith.metadata.ls_model_name
            langsmith.metadata.ls_model_type langsmith.metadata.ls_integration langsmith.metadata.langgraph_step
            langsmith.metadata.lc_tool_call_id"),
        (Shape::Title, "langsmith.trace.name langsmith.trace.session_name langsmith.span.tags
            langsmith.metadata.lc_agent_name langsmith.metadata.langgraph_node gen_ai.serialized.name"),
    ],
    ..Dialect::EMPTY
};

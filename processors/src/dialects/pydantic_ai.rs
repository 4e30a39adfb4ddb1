//! Pydantic AI.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[when(ScopeStarts("pydantic-ai")), when(Has("pydantic_ai.all_messages"))],
    fields: &[
        (Input, "gen_ai.aggregated_usage.input_tokens"),
        (Output, "gen_ai.aggregated_usage.output_tokens"),
        (CacheRead, "gen_ai.usage.details.cache_read_tokens gen_ai.usage.details.cache_read_input_tokens
            gen_ai.usage.details.cached_content_tokens gen_ai.aggregated_usage.cache_read.input_tokens"),
        (CacheWrite, "gen_ai.usage.details.cache_write_tokens gen_ai.usage.details.cache_creation_input_tokens
            gen_ai.aggregated_usage.cache_creation.input_tokens"),
        (Reasoning, "gen_ai.usage.details.reasoning_tokens gen_ai.usage.details.thoughts_tokens
            gen_ai.aggregated_usage.reasoning.output_tokens"),
        (Cost, "operation.cost"),
        (RequestModel, "model_name"),
        (AgentName, "agent_name"),
    ],
    metadata: &[
        (Shape::Word, "gen_ai.agent.call.id pydantic_ai.provider.request_id pydantic_ai.active_capabilities
            pydantic_ai.cache.collapse_reason"),
        (Shape::Number, "pydantic_ai.cache.hit_ratio pydantic_ai.cache.established_tokens
            pydantic_ai.cache.missed_tokens pydantic_ai.cache.collapsed"),
    ],
    bare: "model_name agent_name",
    content: &[
        (Content::Messages, "pydantic_ai.all_messages pydantic_ai.instructions final_result all_messages_events"),
        (Content::Tools, "tool_arguments tool_response"),
        (Content::Other, "model_request_parameters"),
    ],
    usage_prefixes: "gen_ai.aggregated_usage.",
    ..Dialect::EMPTY
};

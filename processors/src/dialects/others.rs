//! Spellings that no recorded emitter needs but that others use, and the common names of content.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(Is("gen_ai.operation.name", "completion chat_completion responses generate call_llm inference"))
            .then(Role::Call),
        when(Is("gen_ai.operation.name", "embedding embed")).then(Role::Call).with(Traits::EMBEDDING),
        when(Is("gen_ai.span.kind", "LLM")).then(Role::Call),
        when(Is("gen_ai.span.kind", "TOOL")).then(Role::Tool),
        when(Is("gen_ai.span.kind", "AGENT")).then(Role::Agent),
        when(NameStarts("execute_tool ")).then(Role::Tool),
        when(NameStarts("invoke_agent ")).then(Role::Agent),
    ],
    fields: &[
        (Input, "llm.usage.prompt_tokens llm.usage.input_tokens gen_ai.usage.inputTokens usage.input_tokens
            usage.prompt_tokens"),
        (Output, "llm.usage.completion_tokens llm.usage.output_tokens gen_ai.usage.outputTokens
            usage.output_tokens usage.completion_tokens"),
        (CacheRead, "gen_ai.usage.cache_read_tokens gen_ai.usage.cached_tokens gen_ai.usage.cached_input_tokens
            gen_ai.usage.input_tokens.cached gen_ai.usage.input_cached_tokens
            gen_ai.usage.prompt_tokens_details.cached_tokens gen_ai.usage.input_tokens_details.cached_tokens
            llm.usage.cache_read_input_tokens"),
        (CacheWrite, "gen_ai.usage.cache_write_tokens gen_ai.usage.cache_write_input_tokens
            gen_ai.usage.cache_creation_tokens gen_ai.usage.input_tokens.cache_write
            llm.usage.cache_creation_input_tokens"),
        (Reasoning, "gen_ai.usage.output_tokens.reasoning gen_ai.usage.thoughts_tokens llm.usage.reasoning_tokens
            gen_ai.usage.completion_tokens_details.reasoning_tokens
            gen_ai.usage.output_tokens_details.reasoning_tokens"),
        (Total, "usage.total_tokens"),
        (Cost, "gen_ai.usage.total_cost gen_ai.usage.cost.amount gen_ai.cost.total_cost"),
        (UsageJson, "mlflow.chat.tokenUsage braintrust.metrics"),
        (Provider, "langsmith.metadata.ls_provider"),
        (RequestModel, "llm.request.model llm.model langsmith.metadata.ls_model_name"),
        (ResponseModel, "llm.response.model"),
        (ServiceTier, "gen_ai.response.service_tier"),
        (Session, "gen_ai.session.id gen_ai.thread.id"),
        (User, "gen_ai.user.id"),
    ],
    content: &[
        (Content::InputOutput, "input output mlflow.spanInputs mlflow.spanOutputs braintrust.input_json
            braintrust.output_json"),
        (Content::Messages, "prompt completion messages content system_prompt user_prompt
            gen_ai.request.messages gen_ai.response.text gen_ai.content.* gcp.vertex.agent.llm_request
            gcp.vertex.agent.llm_response"),
        (Content::Tools, "gen_ai.tool.input gen_ai.tool.output gen_ai.tool.args gen_ai.tool.json_schema
            gen_ai.request.available_tools gen_ai.response.tool_calls tool.arguments tool.arguments.* tool.args
            tool.args.* tool.input tool.output tool.result gcp.vertex.agent.tool_call_args
            gcp.vertex.agent.tool_response"),
    ],
    usage_prefixes: "gen_ai.cost.",
    ..Dialect::EMPTY
};

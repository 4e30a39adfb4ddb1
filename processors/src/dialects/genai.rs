//! OpenTelemetry's GenAI and MCP conventions, current and deprecated, as its own instrumentations write them.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(Is("gen_ai.operation.name", "chat text_completion generate_content")).then(Role::Call),
        when(Is("gen_ai.operation.name", "embeddings")).then(Role::Call).with(Traits::EMBEDDING),
        when(Is("gen_ai.operation.name", "execute_tool")).then(Role::Tool),
        when(Is("gen_ai.operation.name", "invoke_agent invoke_workflow")).then(Role::Agent),
        when(Is("gen_ai.operation.name", "agent_step chain plan fetch_response execute_event_loop_cycle"))
            .then(Role::Step),
        when(Is("mcp.method.name", "tools/call")).with(Traits::RECORDS_ARGUMENTS),
        when(Has("gen_ai.tool.call.arguments")).with(Traits::RECORDS_ARGUMENTS),
    ],
    fields: &[
        (Input, "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens"),
        (Output, "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens"),
        (CacheRead, "gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens"),
        (CacheWrite, "gen_ai.usage.cache_creation.input_tokens gen_ai.usage.cache_write.input_tokens
            gen_ai.usage.cache_creation_input_tokens"),
        (Reasoning, "gen_ai.usage.reasoning.output_tokens gen_ai.usage.reasoning_tokens"),
        (Total, "gen_ai.usage.total_tokens"),
        (Provider, "gen_ai.provider.name gen_ai.system"),
        (RequestModel, "gen_ai.request.model"),
        (ResponseModel, "gen_ai.response.model"),
        (ResponseId, "gen_ai.response.id"),
        (ServiceTier, "openai.response.service_tier gen_ai.openai.response.service_tier"),
        (ToolName, "gen_ai.tool.name"),
        (ToolCallId, "gen_ai.tool.call.id"),
        (AgentName, "gen_ai.agent.name gen_ai.workflow.name"),
        (Session, "session.id"),
        (Conversation, "gen_ai.conversation.id"),
    ],
    metadata: &[
        (Shape::Word, "gen_ai.operation.name gen_ai.output.type gen_ai.request.encoding_formats
            gen_ai.request.reasoning.level gen_ai.request.previous_response.id gen_ai.response.finish_reasons
            gen_ai.response.status gen_ai.agent.id gen_ai.agent.version gen_ai.main_agent.id gen_ai.tool.type
            gen_ai.prompt.version gen_ai.data_source.id gen_ai.memory.store.id gen_ai.memory.record.id
            gen_ai.token.type gen_ai.token.modality gen_ai.usage.cost.currency gen_ai.usage.cost.source
            openai.request.service_tier openai.response.system_fingerprint openai.api.type
            gen_ai.openai.request.service_tier gen_ai.openai.request.response_format
            gen_ai.openai.response.system_fingerprint aws.bedrock.guardrail.id aws.bedrock.knowledge_base.id
            mcp.method.name mcp.protocol.version mcp.session.id"),
        (Shape::Name, "gen_ai.main_agent.name gen_ai.prompt.name gen_ai.evaluation.name
            gen_ai.evaluation.score.label"),
        (Shape::Number, "gen_ai.conversation.compacted gen_ai.request.max_tokens gen_ai.request.choice.count
            gen_ai.request.temperature gen_ai.request.top_p gen_ai.request.top_k gen_ai.request.seed
            gen_ai.request.frequency_penalty gen_ai.request.presence_penalty gen_ai.request.stream
            gen_ai.response.time_to_first_chunk gen_ai.embeddings.dimension.count gen_ai.retrieval.top_k
            gen_ai.memory.record.count gen_ai.evaluation.score.value gen_ai.openai.request.seed
            gen_ai.client.operation.duration gen_ai.client.operation.time_to_first_chunk
            gen_ai.client.operation.time_per_output_chunk gen_ai.execute_tool.duration
            gen_ai.usage.text.input_tokens gen_ai.usage.text.output_tokens gen_ai.usage.image.input_tokens
            gen_ai.usage.image.output_tokens gen_ai.usage.audio.input_tokens gen_ai.usage.audio.output_tokens"),
        (Shape::Url, "mcp.resource.uri"),
    ],
    bare: "",
    content: &[
        (Content::Messages, "gen_ai.input.messages gen_ai.output.messages gen_ai.system_instructions
            gen_ai.prompt gen_ai.completion gen_ai.prompt.* gen_ai.completion.* gen_ai.input.messages.*
            gen_ai.output.messages.* gen_ai.event.content gen_ai.event.body
            gen_ai.retrieval.query.text gen_ai.retrieval.documents
            gen_ai.memory.query.text gen_ai.memory.records gen_ai.evaluation.explanation"),
        (Content::Tools, "gen_ai.tool.call.arguments gen_ai.tool.call.result gen_ai.tool.definitions
            gen_ai.tool.description gen_ai.tool.call.arguments.* gen_ai.tool.call.result.*
            mcp.request.argument.*"),
        (Content::Other, "gen_ai.agent.description gen_ai.main_agent.description gen_ai.request.stop_sequences"),
    ],
    usage_prefixes: "gen_ai.usage.",
    events: "gen_ai.client.inference.operation.details gen_ai.evaluation.result gen_ai.client.operation.exception
        gen_ai.system.message gen_ai.user.message gen_ai.assistant.message gen_ai.tool.message gen_ai.choice",
};

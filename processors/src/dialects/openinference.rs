//! OpenInference, by Arize.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(Is("openinference.span.kind", "LLM")).then(Role::Call),
        when(Is("openinference.span.kind", "EMBEDDING")).then(Role::Call).with(Traits::EMBEDDING),
        when(Is("openinference.span.kind", "TOOL")).then(Role::Tool),
        when(Is("openinference.span.kind", "AGENT")).then(Role::Agent),
        when(Is("openinference.span.kind", "CHAIN")).then(Role::Step),
    ],
    fields: &[
        (Input, "llm.token_count.prompt"),
        (Output, "llm.token_count.completion"),
        (CacheRead, "llm.token_count.prompt_details.cache_read llm.token_count.prompt_details.cache_input"),
        (CacheWrite, "llm.token_count.prompt_details.cache_write"),
        (Reasoning, "llm.token_count.completion_details.reasoning"),
        (Total, "llm.token_count.total"),
        (Cost, "llm.cost.total"),
        (InputCost, "llm.cost.prompt"),
        (OutputCost, "llm.cost.completion"),
        (Provider, "llm.provider llm.system"),
        (RequestModel, "llm.request.model_name"),
        (ResponseModel, "llm.response.model_name llm.model_name embedding.model_name"),
        (ToolName, "tool.name"),
        (ToolCallId, "tool.id"),
        (AgentName, "agent.name"),
    ],
    metadata: &[
        (Shape::Word, "openinference.span.kind input.mime_type output.mime_type llm.finish_reason
            llm.prompt_template.version reranker.model_name"),
        (Shape::Title, "graph.node.id graph.node.name graph.node.parent_id tag.tags openinference.project.name"),
        (Shape::Number, "llm.token_count.prompt_details.audio llm.token_count.completion_details.audio
            reranker.top_k"),
    ],
    content: &[
        (Content::InputOutput, "input.value output.value"),
        (Content::Messages, "llm.input_messages.* llm.output_messages.* llm.prompts llm.prompts.* llm.choices.*
            llm.prompt_template.template llm.prompt_template.variables retrieval.documents.* reranker.query
            reranker.input_documents.* reranker.output_documents.*"),
        (Content::Tools, "llm.tools.* llm.function_call tool.description tool.parameters tool.json_schema"),
        (Content::Other, "llm.invocation_parameters embedding.invocation_parameters embedding.embeddings.*"),
    ],
    usage_prefixes: "llm.token_count. llm.cost.",
    ..Dialect::EMPTY
};

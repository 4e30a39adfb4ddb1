//! Vercel's AI SDK. Versions 5 and 6 use these keys; version 7 follows the conventions and adds a few.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(Is("ai.operationId", "*.doGenerate *.doStream")).then(Role::Call),
        when(Is("ai.operationId", "*.doEmbed")).then(Role::Call).with(Traits::EMBEDDING),
        when(Is("ai.operationId", "ai.toolCall")).then(Role::Tool),
        when(Is("ai.operationId", "ai.generateText ai.streamText ai.generateObject ai.streamObject"))
            .then(Role::Agent),
        when(Has("ai.operationId")).then(Role::Step),
    ],
    fields: &[
        (Input, "ai.usage.inputTokens ai.usage.promptTokens ai.usage.tokens"),
        (Output, "ai.usage.outputTokens ai.usage.completionTokens"),
        (CacheRead, "ai.usage.inputTokenDetails.cacheReadTokens ai.usage.cachedInputTokens"),
        (CacheWrite, "ai.usage.inputTokenDetails.cacheWriteTokens"),
        (Reasoning, "ai.usage.outputTokenDetails.reasoningTokens ai.usage.reasoningTokens"),
        (Total, "ai.usage.totalTokens"),
        // In version 5, only this tells that Anthropic's input leaves out the cache and that Gemini's
        // output leaves out its reasoning.
        (UsageJson, "ai.response.providerMetadata"),
        (Provider, "ai.model.provider"),
        (RequestModel, "ai.model.id"),
        (ResponseModel, "ai.response.model"),
        (ResponseId, "ai.response.id"),
        (ToolName, "ai.toolCall.name"),
        (ToolCallId, "ai.toolCall.id"),
        (AgentName, "ai.telemetry.functionId"),
        (Session, "ai.telemetry.metadata.sessionId ai.telemetry.metadata.session_id ai.settings.context.sessionId"),
        (User, "ai.telemetry.metadata.userId ai.telemetry.metadata.user_id ai.settings.context.userId"),
    ],
    metadata: &[
        (Shape::Word, "ai.operationId ai.response.finishReason ai.response.timestamp ai.settings.output"),
        (Shape::Title, "operation.name resource.name"),
        (Shape::Line, "ai.request.headers.user-agent"),
        (Shape::Number, "ai.settings.maxRetries ai.response.msToFirstChunk ai.response.msToFinish
            ai.response.avgOutputTokensPerSecond ai.usage.inputTokenDetails.noCacheTokens
            ai.usage.outputTokenDetails.textTokens"),
    ],
    bare: "operation.name resource.name",
    content: &[
        (Content::Messages, "ai.prompt ai.prompt.messages ai.response.text ai.response.reasoning
            ai.response.object ai.value ai.values"),
        (Content::Tools, "ai.prompt.tools ai.prompt.toolChoice ai.response.toolCalls ai.toolCall.args
            ai.toolCall.result"),
        (Content::Other, "ai.embedding ai.embeddings ai.schema ai.schema.description ai.settings.stopSequences
            ai.request.headers.*"),
    ],
    usage_prefixes: "ai.usage.",
    events: "ai.stream.firstChunk ai.stream.finish",
};

//! The spans that Anthropic's own SDK records.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(ScopeStarts("com.anthropic.sdk")).with(Traits::PROVIDER_SDK),
        when(Has("anthropic.request.id")).with(Traits::PROVIDER_SDK),
    ],
    fields: &[
        (CacheWriteHour, "anthropic.usage.cache_creation.ephemeral_1h_input_tokens"),
        (ServiceTier, "anthropic.response.service_tier"),
    ],
    metadata: &[
        (Shape::Word, "anthropic.request.id anthropic.message.stop_reason anthropic.thinking.type anthropic.beta"),
        (Shape::Number, "anthropic.thinking.budget_tokens anthropic.usage.cache_creation.ephemeral_5m_input_tokens"),
    ],
    content: &[(Content::Tools, "anthropic.tool_result.content")],
    usage_prefixes: "anthropic.usage.",
    ..Dialect::EMPTY
};

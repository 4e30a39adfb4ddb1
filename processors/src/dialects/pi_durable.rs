//! Pi Durable's own spans, under Rivet or any other adapter. They are known by name, under any scope.

use crate::dialect::*;

const OWN: Traits = Traits::DURABLE.and(Traits::FIXED_NAME);

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(Is("submission.type", "write")).then(Role::Other),
        when(Is("task.name", "pi.tool")).then(Role::Tool),
        when(Name("pi.durable.submit")).then(Role::Submit),
        when(Name("pi.ai.request")).then(Role::Call),
        when(Name("pi.ai.poll")).then(Role::Call),
        when(NameStarts("pi.durable.")).with(OWN),
        when(NameStarts("pi.ai.")).with(OWN),
        when(NameStarts("chat ")).given(Traits::ACTOR).with(Traits::DURABLE),
        when(Is("result", "queued")).with(Traits::QUEUED),
        when(Is("stop", "error")).with(Traits::FAILED),
        when(Is("outcome", "faulted")).with(Traits::FAILED),
    ],
    fields: &[
        (FreshInput, "usage.input"),
        (Output, "usage.output"),
        (CacheRead, "usage.cache_read"),
        (CacheWrite, "usage.cache_write"),
        (Cost, "cost.total"),
        (Provider, "provider"),
        (RequestModel, "model"),
        (ResponseId, "response.id"),
        (ToolCallId, "tool.call_id"),
        (Conversation, "conversation.id"),
    ],
    metadata: &[
        (Shape::Word, "submission.type submission.id result task.id phase kind attempt resumed outcome api
            reasoning stop entry.id entry.kind status answer.entry_id type reason extension"),
        (Shape::Name, "task.name tool"),
        (Shape::Number, "index chars"),
    ],
    bare: "provider model result phase kind attempt resumed outcome api reasoning stop status type reason
        extension tool index chars submission.type submission.id task.id task.name entry.id entry.kind",
    content: &[],
    usage_prefixes: "",
    events: "pi.durable.entry pi.durable.submission pi.durable.checkpoint pi.durable.replay pi.durable.report
        pi.ai.first_chunk pi.ai.block",
};

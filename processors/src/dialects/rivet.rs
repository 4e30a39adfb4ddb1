//! RivetKit, and what Rivet's Pi adapter adds to Pi Durable's spans.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(Has("rivet.actor.id")).with(Traits::ACTOR),
        when(ScopeStarts("@rivet-dev/pi")).with(Traits::ACTOR),
        when(Name("invoke_agent pi")).given(Traits::ACTOR).then(Role::Prompt).with(Traits::FIXED_NAME),
        when(Is("rivet.action.name", "prompt")).with(Traits::PROMPT_ACTION),
        when(NameStarts("rivet.sqlite.")).given(Traits::ACTOR).with(Traits::FIXED_NAME),
    ],
    fields: &[(Actor, "rivet.actor.id")],
    metadata: &[
        (Shape::Word, "rivet.invocation.type rivet.action.name rivet.operation.system rivet.operation.name
            rivet.ray.id rivet.workflow.run.outcome rivet.workflow.step.attempt rivet.workflow.step.outcome
            rivetkit.version"),
        (Shape::Name, "rivet.actor.name rivet.actor.key rivet.queue.name rivet.workflow.step.name"),
    ],
    ..Dialect::EMPTY
};

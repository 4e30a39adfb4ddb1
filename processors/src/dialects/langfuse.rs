//! Langfuse's SDKs.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(Is("langfuse.observation.type", "generation")).then(Role::Call),
        when(Is("langfuse.observation.type", "embedding")).then(Role::Call).with(Traits::EMBEDDING),
        when(Is("langfuse.observation.type", "tool")).then(Role::Tool),
        when(Is("langfuse.observation.type", "agent")).then(Role::Agent),
        when(Is("langfuse.observation.type", "chain")).then(Role::Step),
        when(Is("langfuse.observation.level", "ERROR")).with(Traits::FAILED),
    ],
    fields: &[
        (UsageJson, "langfuse.observation.usage_details"),
        (CostJson, "langfuse.observation.cost_details"),
        (ResponseModel, "langfuse.observation.model.name"),
        (Session, "langfuse.session.id"),
        (User, "langfuse.user.id"),
        (ErrorMessage, "langfuse.observation.status_message"),
    ],
    metadata: &[
        (Shape::Word, "langfuse.observation.type langfuse.observation.level langfuse.observation.prompt.version
            langfuse.environment langfuse.release langfuse.version langfuse.internal.is_app_root
            langfuse.internal.as_root langfuse.trace.public"),
        (Shape::Title, "langfuse.trace.name langfuse.trace.tags langfuse.observation.prompt.name"),
    ],
    content: &[
        (Content::InputOutput, "langfuse.observation.input langfuse.observation.output langfuse.trace.input
            langfuse.trace.output"),
        (Content::Messages, "langfuse.observation.metadata.instructions"),
        (Content::Tools, "langfuse.observation.metadata.tools"),
        (Content::ModelErrors, "langfuse.observation.status_message"),
        (Content::Other, "langfuse.observation.model.parameters"),
    ],
    ..Dialect::EMPTY
};

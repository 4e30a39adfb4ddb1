//! Laminar's Pi extension. Its other keys are those of Laminar's SDK.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(Name("pi agent run")).then(Role::Agent).with(Traits::OWN_RUN).with(Traits::FIXED_NAME),
        when(NameStarts("LLM call (turn ")).then(Role::Call).with(Traits::EXCLUSIVE_INPUT),
        when(Has("pi.turn.index")).with(Traits::EXCLUSIVE_INPUT),
    ],
    fields: &[(Cost, "pi.usage.cost_usd")],
    metadata: &[
        (Shape::Word, "gen_ai.request.api lmnr.association.properties.metadata.source"),
        (Shape::Number, "pi.turn.index"),
    ],
    content: &[(Content::Other, "lmnr.association.properties.metadata.cwd")],
    ..Dialect::EMPTY
};

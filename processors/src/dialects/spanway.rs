//! spanway's own output, so that spans can pass through it twice.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    fields: &[
        (Cost, "gen_ai.usage.cost_usd"),
        (InputCost, "spanway.cost.input_usd"),
        (OutputCost, "spanway.cost.output_usd"),
    ],
    metadata: &[
        (Shape::Word, "spanway.cost.source spanway.usage.copy_of spanway.error.kind spanway.caller.trace_id
            spanway.caller.span_id spanway.run.id spanway.run.trace_id spanway.run.status"),
        (Shape::Number, "spanway.usage.input_adjusted spanway.caller.inferred spanway.run.cost_usd
            spanway.run.input_tokens spanway.run.output_tokens spanway.run.model_calls
            spanway.run.unpriced_calls spanway.run.tool_calls spanway.run.duration_ms
            spanway.run.total_cost_usd spanway.copy.cost_usd spanway.copy.input_tokens spanway.copy.output_tokens"),
    ],
    usage_prefixes: "spanway.cost. spanway.usage.input_adjusted",
    ..Dialect::EMPTY
};

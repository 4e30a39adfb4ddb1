//! Logfire, which records a function's arguments under their own names.

use crate::dialect::*;

#[rustfmt::skip]
pub const DIALECT: Dialect = Dialect {
    rules: &[
        when(ScopeStarts("logfire.stdlib.logging")).with(Traits::LOG_LINE),
        when(ScopeStarts("logfire")).with(Traits::RECORDS_ARGUMENTS),
        when(Has("logfire.span_type")).with(Traits::RECORDS_ARGUMENTS).with(Traits::ALWAYS_REMOTE),
        when(Has("logfire.msg_template")).with(Traits::RECORDS_ARGUMENTS),
    ],
    fields: &[(UsageJson, "gen_ai.usage.raw")],
    metadata: &[
        (Shape::Word, "logfire.span_type logfire.level_num logfire.logger_name logfire.version
            logfire.exception.fingerprint logfire.pending_parent_id"),
        (Shape::Name, "logfire.tags"),
    ],
    content: &[(Content::Other, "logfire.msg logfire.msg_template logfire.logging_args request_data response_data")],
    ..Dialect::EMPTY
};

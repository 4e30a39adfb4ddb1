//! What the processors have written on a span, for those that read their output.

use crate::{Key, Span, SpanContext, SpanId, TraceId};

impl Span<'_> {
    /// The id of its run's root.
    pub fn run_id(self) -> Option<SpanId> {
        SpanId::from_hex(self.text(Key::RunId)?)
    }

    pub fn is_run_root(self) -> bool {
        self.run_id() == Some(self.context().span)
    }

    pub fn caller(self) -> Option<SpanContext> {
        let trace = TraceId::from_hex(self.text(Key::CallerTraceId)?)?;
        Some(SpanContext { trace, span: SpanId::from_hex(self.text(Key::CallerSpanId)?)? })
    }

    /// What to call it for people. Many emitters give all their tools, or all their calls, one name.
    pub fn label(self) -> String {
        let label = match (self.text(Key::Operation), self.task_phase(), self.text(Key::RequestModel)) {
            (Some("execute_tool"), ..) => format!("tool {}", self.text(Key::ToolName).unwrap_or(self.name())),
            (_, Some((task, phase)), _) => format!("{task} {phase}"),
            (Some(operation @ ("chat" | "embeddings")), _, Some(model)) => format!("{operation} {model}"),
            _ => self.name().to_owned(),
        };
        label + if self.attributes().has(Key::CopyOf) { " (copy)" } else { "" }
    }
}

//! Trace and span ids.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($name:ident, $bytes:literal) => {
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub [u8; $bytes]);

        impl $name {
            /// All zeros, which OTLP reserves for "no id".
            pub fn is_nil(self) -> bool {
                self == Self::default()
            }

            pub fn from_hex(text: &str) -> Option<Self> {
                const_hex::decode_to_array(text).ok().map(Self)
            }

            #[inline]
            pub fn hex(self) -> const_hex::Buffer<$bytes> {
                let mut digits = const_hex::Buffer::new();
                digits.format(&self.0);
                digits
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.hex().as_str())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

id!(TraceId, 16);
id!(SpanId, 8);

/// The two ids that name a span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SpanContext {
    pub trace: TraceId,
    pub span: SpanId,
}

impl SpanContext {
    /// Another span of the same trace.
    pub fn with_span(self, span: SpanId) -> Self {
        Self { span, ..self }
    }
}

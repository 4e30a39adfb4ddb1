//! What flows through spanway: the [`Batch`], its keys and values, the OTLP codecs, and the
//! service that receivers hand requests to.

mod batch;
mod codec;
mod consumer;
mod id;
mod key;
mod policy;
mod shard;
mod value;
mod wire;

pub use batch::{
    Attribute, Attributes, AttributesMut, Batch, Event, Handle, Item, Link, LogRecord, PI_ROOT_NAME,
    Rejected, Revision, Scope, Settlement, Span, SpanKind, SpanMut, rewrite,
};
pub use codec::{DecodeError, Holder, MaxDepth, Signal, items, json, repair};
pub use consumer::{Accepted, Consumer, Export, Refusal};
pub use id::{SpanContext, SpanId, TraceId};
pub use key::{Key, Term, Vocabulary};
pub use policy::ContentPolicy;
pub use shard::{Mark, NewShard, Shard};
pub use value::{Array, ArrayBuf, Kind, Value};

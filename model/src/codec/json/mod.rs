//! OTLP/JSON, converted to and from protobuf so that everything else knows one encoding.

mod read;
mod write;

pub use self::read::{signal_of, to_protobuf};
pub use self::write::from_protobuf;

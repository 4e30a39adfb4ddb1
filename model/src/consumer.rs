//! The service between a receiver and its pipelines.

use bytes::Bytes;
use tower::util::BoxCloneSyncService;

use crate::{DecodeError, MaxDepth, Signal};

/// Takes one request. Success means that it is as safe as the pipeline's storage makes it.
pub type Consumer = BoxCloneSyncService<Export, Accepted, Refusal>;

/// An OTLP export request as uncompressed protobuf that nobody has validated yet.
#[derive(Clone, Debug)]
pub struct Export {
    pub signal: Signal,
    pub body: Bytes,
    pub max_depth: MaxDepth,
}

#[derive(Clone, Debug, Default)]
pub struct Accepted {
    pub items: u64,
    pub rejected: u64,
    /// For the answer's `partial_success`: why items were rejected, or a warning.
    pub message: Option<String>,
}

/// Why nothing of a request was taken.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// Sending the same bytes again cannot help.
    #[error(transparent)]
    Invalid(#[from] DecodeError),
    /// The sender should try again later.
    #[error("{cause}")]
    Busy { cause: String, items: u64 },
    #[error(
        "no pipeline takes {0} from this receiver; to accept them, add service.pipelines.{0} with this \
         receiver and an exporter"
    )]
    NoPipeline(Signal),
}

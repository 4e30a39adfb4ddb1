//! The rule for what may be sent, as the exporters see it.

use bytes::Bytes;

use crate::{DecodeError, Signal};

/// Every commit names the policy that its items were stripped under. Those that name another than
/// the one in force are stripped again before they are sent, so the stricter of the two applies.
pub trait ContentPolicy: Send + Sync {
    fn fingerprint(&self) -> u64;

    /// Strips a request that a pipeline has finished. Its items stay, in their order.
    fn apply_again(&self, signal: Signal, request: Bytes) -> Result<Bytes, DecodeError>;
}

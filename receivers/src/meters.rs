//! Counts what a receiver is given, under the Collector's names.

use metrics::{Counter, counter};
use spanway_model::{Accepted, Signal};

pub struct Meters {
    accepted: Counter,
    pub refused: Counter,
    failed: Counter,
}

impl Meters {
    pub fn new(receiver: &str, transport: &str, signal: Signal) -> Self {
        let labels = [("receiver", receiver.to_owned()), ("transport", transport.to_owned())];
        let meter = |outcome| counter!(format!("otelcol_receiver_{outcome}_{}", signal.items()), &labels);
        Self { accepted: meter("accepted"), refused: meter("refused"), failed: meter("failed") }
    }

    pub fn count(&self, accepted: &Accepted) {
        self.accepted.increment(accepted.items);
        self.failed.increment(accepted.rejected);
        if let Some(message) = accepted.message.as_ref().filter(|_| accepted.rejected > 0) {
            tracing::warn!("{message}");
        }
    }
}

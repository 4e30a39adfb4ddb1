//! The latest requests, exactly as they left, within a fixed amount of memory.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use spanway_model::{Batch, ContentPolicy, Signal};
use spanway_processors::{Chain, ChainConfig, StripConfig};

/// For requests with runs or calls, and for the rest, among which are the runs' callers. Apart, so
/// that ordinary traffic cannot push the runs out.
const RING_BYTES: [usize; 2] = [6 << 20, 2 << 20];

pub struct Recent {
    rings: [Mutex<Ring>; 2],
    strip: Chain,
}

#[derive(Default)]
struct Ring {
    /// Each with whether it may hold content.
    requests: VecDeque<(Bytes, bool)>,
    bytes: usize,
}

impl Recent {
    pub fn new() -> anyhow::Result<Self> {
        let strip = Chain::new(&ChainConfig::default().with("strip", StripConfig::default()))?;
        Ok(Self { rings: Default::default(), strip })
    }

    pub fn add(&self, request: &Bytes, has_calls: bool, has_content: bool) {
        let which = usize::from(!has_calls && memchr::memmem::find(request, b"spanway.run.id").is_none());
        if request.len() > RING_BYTES[which] {
            return;
        }
        let mut ring = self.rings[which].lock();
        ring.bytes += request.len();
        ring.requests.push_back((request.clone(), has_content));
        while ring.bytes > RING_BYTES[which] {
            ring.bytes -= ring.requests.pop_front().map_or(0, |(oldest, _)| oldest.len());
        }
    }

    /// All of it, with no content.
    pub fn batch(&self) -> Batch {
        let requests = self.rings.iter().flat_map(|ring| ring.lock().requests.clone());
        let without_content = |(request, has_content): (Bytes, bool)| {
            if has_content { self.strip.apply_again(Signal::Traces, request).ok() } else { Some(request) }
        };
        Batch::reopen(requests.filter_map(without_content).collect::<Vec<_>>().concat().into())
            .unwrap_or_default()
    }
}

//! The settings that every exporter has.

use schemars::JsonSchema;
use serde::Deserialize;
use spanway_settings::{ByteSize, Duration, NoEffect, ResourceMatch, no_effect, present};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DeliveryConfig {
    /// Send only what comes from resources with these attributes.
    #[serde(rename = "match")]
    pub only: ResourceMatch,
    /// What happens to this exporter's backlog once the queue is full.
    pub on_full: OnFull,
    /// The largest request to build, before compression.
    pub max_request_size: ByteSize,
    /// The time allowed for one attempt.
    pub timeout: Duration,
    pub retry_on_failure: RetryConfig,
    pub sending_queue: SendingQueue,
}

impl Default for DeliveryConfig {
    fn default() -> Self {
        Self {
            only: ResourceMatch::default(),
            on_full: OnFull::Refuse,
            max_request_size: ByteSize(4_000_000),
            timeout: Duration::seconds(30),
            retry_on_failure: RetryConfig::default(),
            sending_queue: SendingQueue::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFull {
    /// Refuse new requests, and lose nothing that was acknowledged.
    Refuse,
    /// Give up this exporter's oldest backlog.
    DropOldest,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RetryConfig {
    pub enabled: bool,
    pub initial_interval: Duration,
    pub max_interval: Duration,
    /// After this long a request's spans are dropped. 0 means never.
    pub max_elapsed_time: Duration,
    pub multiplier: f64,
    pub randomization_factor: f64,
}

impl Default for RetryConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            initial_interval: Duration::millis(200),
            max_interval: Duration::seconds(10),
            max_elapsed_time: Duration::seconds(0),
            multiplier: 1.5,
            randomization_factor: 0.5,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SendingQueue {
    /// The most requests in flight at once, up to 16. Unset, it is 4, and 16 while rejected
    /// requests are being narrowed down.
    pub num_consumers: Option<usize>,
    #[serde(deserialize_with = "present")]
    pub batch: Option<Batching>,
    /// The queue is always on, so `false` has no effect.
    enabled: bool,
    /// A `file_storage` extension. All exporters share the one queue that it places.
    pub storage: Option<String>,
    block_on_overflow: NoEffect,
    queue_size: NoEffect,
    sizer: NoEffect,
    wait_for_result: NoEffect,
}

impl Default for SendingQueue {
    fn default() -> Self {
        let unset = NoEffect::default();
        Self {
            num_consumers: None,
            batch: None,
            enabled: true,
            storage: None,
            block_on_overflow: unset,
            queue_size: unset,
            sizer: unset,
            wait_for_result: unset,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Batching {
    /// How long a small request waits for more to join it.
    pub flush_timeout: Duration,
    /// The largest request, in the unit of `sizer`. 0 means no limit of its own.
    pub max_size: u64,
    pub sizer: Sizer,
    min_size: NoEffect,
    partition: NoEffect,
}

impl Default for Batching {
    fn default() -> Self {
        Self::new(Duration::millis(200), 0)
    }
}

impl Batching {
    pub fn new(flush_timeout: Duration, max_items: u64) -> Self {
        let unset = NoEffect::default();
        Self { flush_timeout, max_size: max_items, sizer: Sizer::Items, min_size: unset, partition: unset }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sizer {
    Items,
    Bytes,
}

impl DeliveryConfig {
    /// Takes over what a Collector's `batch` processor says, unless it has its own batching.
    pub fn batch_by_default(&mut self, flush_timeout: Duration, max_items: u64) {
        self.sending_queue.batch.get_or_insert_with(|| Batching::new(flush_timeout, max_items));
    }

    pub(super) fn batch_limit(&self, sizer: Sizer) -> u64 {
        let batch =
            self.sending_queue.batch.as_ref().filter(|batch| batch.sizer == sizer && batch.max_size > 0);
        batch.map_or(u64::MAX, |batch| batch.max_size)
    }

    pub fn keys_with_no_effect(&self) -> Vec<String> {
        let queue = &self.sending_queue;
        let batch = queue.batch.iter().flat_map(|batch| no_effect!(batch; min_size, partition));
        let own = no_effect!(queue; block_on_overflow, queue_size, sizer, wait_for_result);
        let own = own.into_iter().chain((!queue.enabled).then_some("enabled")).map(str::to_owned);
        own.chain(batch.map(|key| format!("batch.{key}"))).map(|key| format!("sending_queue.{key}")).collect()
    }
}

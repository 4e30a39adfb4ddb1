//! Produces a request's messages, each exactly once however many attempts that takes.
//!
//! librdkafka retries a message for ever, idempotently. An attempt that times out therefore leaves
//! its messages with it, and the next attempt at the same body goes on waiting for them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer, PurgeConfig};
use spanway_model::{Batch, Signal, items};
use spanway_settings::kafka::{Cluster, Reporter, check_topic};

use super::message::Message;
use super::{Config, keys};
use crate::{ExportError, Exporter, PartialSuccess};

pub struct Kafka {
    config: Config,
    destination: String,
    client: ClientConfig,
    reporter: Reporter,
    /// Made on first use, so that checking a file connects to nothing.
    producer: Mutex<Option<FutureProducer<Reporter>>>,
    /// By the address of the body. Once nobody else holds that, delivery has given up on it.
    shipments: Mutex<HashMap<usize, (Bytes, SharedShipment)>>,
}

type SharedShipment = Arc<tokio::sync::Mutex<Shipment>>;

/// How far one body has got.
#[derive(Default)]
struct Shipment {
    unsent: VecDeque<Message>,
    sent: VecDeque<(Message, DeliveryFuture)>,
    failed: VecDeque<Message>,
    /// The broker refused a batch for its size, so each message must make a batch of its own.
    is_too_large_together: bool,
    /// What is in `sent` went alone.
    went_singly: bool,
    has_delivered: bool,
    rejected: u64,
}

impl Kafka {
    pub fn new(id: &str, config: &Config, cluster: &Cluster, signals: &[Signal]) -> anyhow::Result<Self> {
        let mut topics = Vec::new();
        for signal in Signal::ALL.into_iter().filter(|signal| signals.contains(signal)) {
            topics.push(config.topic(signal));
            check_topic(&format!("{}.topic", signal.name()), &config.topic(signal))?;
        }
        let producer = &config.producer;
        let client = cluster.client(&[
            ("enable.idempotence", "true".into()),
            ("acks", "all".into()),
            ("message.timeout.ms", "0".into()),
            // The Collector's default, so that both can share a topic.
            ("partitioner", "fnv1a_random".into()),
            ("message.max.bytes", producer.max_message_bytes.0.to_string()),
            ("compression.type", format!("{:?}", producer.compression).to_lowercase()),
            ("linger.ms", producer.linger.0.as_millis().to_string()),
            ("allow.auto.create.topics", producer.allow_auto_topic_creation.to_string()),
            // Delivery bounds what is in flight.
            ("queue.buffering.max.messages", "0".into()),
        ])?;
        Ok(Self {
            destination: format!("{} at {}", topics.join(" and "), cluster.brokers()),
            config: config.clone(),
            client,
            reporter: Reporter(format!("exporter {id}")),
            producer: Mutex::default(),
            shipments: Mutex::default(),
        })
    }

    fn producer(&self) -> Result<FutureProducer<Reporter>, ExportError> {
        let mut slot = self.producer.lock();
        let producer = match slot.take().filter(|producer| producer.client().fatal_error().is_none()) {
            Some(producer) => producer,
            None => self.client.create_with_context(self.reporter.clone()).map_err(try_later)?,
        };
        Ok(slot.insert(producer).clone())
    }

    /// Safe to cancel.
    async fn ship(&self, signal: Signal, shipment: &mut Shipment) -> Result<(), ExportError> {
        let (producer, topic, mut failure) = (self.producer()?, self.config.topic(signal), None);
        shipment.unsent.extend(shipment.failed.drain(..));
        while !shipment.sent.is_empty() || (failure.is_none() && !shipment.unsent.is_empty()) {
            if shipment.sent.is_empty() {
                shipment.hand_over(&producer, &topic).map_err(try_later)?;
            }
            let Some((_, receipt)) = shipment.sent.front_mut() else { break };
            let outcome =
                receipt.await.map_or(Err(KafkaError::Canceled), |own| own.map_err(|(error, _)| error));
            let Some((message, _)) = shipment.sent.pop_front() else { break };
            match outcome {
                Ok(_) => shipment.has_delivered = true,
                Err(error) if is_about_size(&error) => self.make_smaller(signal, message, shipment),
                Err(error) => {
                    failure = Some(ExportError::try_later(format!("cannot produce to {topic}: {error}")));
                    shipment.failed.push_back(message);
                }
            }
        }
        failure.map_or(Ok(()), Err)
    }

    fn make_smaller(&self, signal: Signal, message: Message, shipment: &mut Shipment) {
        tracing::warn!(
            "{}: the broker's limit is below producer.max_message_bytes, which slows delivery; lower that",
            self.reporter.0
        );
        shipment.is_too_large_together = true;
        if !shipment.went_singly {
            shipment.unsent.push_back(message);
        } else if let Some(halves) = message.halves() {
            halves.rev().for_each(|half| shipment.unsent.push_front(half));
        } else {
            shipment.rejected += items::count(signal, &message.value);
        }
    }
}

impl Shipment {
    /// From a copy, so that the body's count of owners says whether delivery still has it.
    fn new(body: &[u8]) -> Self {
        Self { unsent: Message::unpack(Bytes::copy_from_slice(body)).collect(), ..Self::default() }
    }

    fn hand_over(&mut self, producer: &FutureProducer<Reporter>, topic: &str) -> Result<(), KafkaError> {
        self.went_singly = self.is_too_large_together;
        let count = if self.went_singly { 1 } else { self.unsent.len() };
        for _ in 0..count {
            let Some(message) = self.unsent.front() else { break };
            let mut record = FutureRecord::to(topic).payload(&message.value[..]);
            record.key = Some(&message.key[..]).filter(|key| !key.is_empty());
            let receipt = producer.send_result(record).map_err(|(error, _)| error)?;
            self.sent.extend(self.unsent.pop_front().map(|message| (message, receipt)));
        }
        Ok(())
    }
}

fn is_about_size(error: &KafkaError) -> bool {
    let codes = [RDKafkaErrorCode::MessageSizeTooLarge, RDKafkaErrorCode::MessageBatchTooLarge];
    error.rdkafka_error_code().is_some_and(|code| codes.contains(&code))
}

fn try_later(error: KafkaError) -> ExportError {
    ExportError::try_later(error.to_string())
}

impl Exporter for Kafka {
    fn destination(&self) -> String {
        self.destination.clone()
    }

    fn encode(&self, signal: Signal, request: Bytes) -> anyhow::Result<Bytes> {
        let mut body = Vec::with_capacity(request.len() * 5 / 4);
        let messages = match signal {
            Signal::Traces => keys::group(&Batch::reopen(request)?, self.config.partition_traces_by_id),
            _ => vec![Message { key: Bytes::new(), value: request }],
        };
        let max_len = self.config.producer.max_message_bytes.get();
        messages.iter().try_for_each(|message| message.pack(max_len, &mut body))?;
        Ok(body.into())
    }

    fn send(
        &self,
        signal: Signal,
        body: Bytes,
        _: Duration,
    ) -> BoxFuture<'_, Result<PartialSuccess, ExportError>> {
        Box::pin(async move {
            let address = body.as_ptr().addr();
            let shared = {
                let mut shipments = self.shipments.lock();
                if shipments.extract_if(|_, (body, _)| body.is_unique()).count() > 0 {
                    // Those that are still wanted fail, and go again.
                    self.producer()?.purge(PurgeConfig::default().queue());
                }
                let new = || (body.clone(), Arc::new(Shipment::new(&body).into()));
                shipments.entry(address).or_insert_with(new).1.clone()
            };
            let mut shipment = shared.lock().await;
            self.ship(signal, &mut shipment).await?;
            self.shipments.lock().remove(&address);
            let message = "an item is larger than the broker takes".to_owned();
            match shipment.rejected {
                1.. if !shipment.has_delivered => Err(ExportError::Rejected(message)),
                rejected => Ok(PartialSuccess { rejected, message }),
            }
        })
    }

    /// A run's totals depend on the order of its spans.
    fn is_sequential(&self) -> bool {
        true
    }
}

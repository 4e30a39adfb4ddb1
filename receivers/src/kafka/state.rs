//! The compacted topic that carries each partition's state to its next owner.
//!
//! An owner writes numbered pieces under an id of its own, so one that has been replaced and does
//! not know it yet can overwrite nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use spanway_settings::kafka::{Cluster, Reporter, check_topic};

use super::pointer::{PIECE_LEN, Pointer};

/// So many pieces are written at a time.
const PIECES_IN_FLIGHT: usize = 32;
pub const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Settings {
    name: String,
    reader: ClientConfig,
    writer: ClientConfig,
    admin: ClientConfig,
    reporter: Reporter,
}

impl Settings {
    pub fn new(cluster: &Cluster, group: &str, topic: &str, reporter: Reporter) -> anyhow::Result<Self> {
        let name = format!("{group}-{topic}-state");
        check_topic("group_id, which names the topic for state", &name)?;
        let reader = cluster.client(&[
            ("group.id", group.into()),
            ("enable.auto.commit", "false".into()),
            ("enable.partition.eof", "true".into()),
            ("fetch.wait.max.ms", "10".into()),
            ("fetch.queue.backoff.ms", "10".into()),
        ])?;
        let writer = cluster.client(&[
            ("enable.idempotence", "true".into()),
            ("message.timeout.ms", TIMEOUT.as_millis().to_string()),
            ("compression.type", "lz4".into()),
            ("linger.ms", "0".into()),
            ("queue.buffering.max.messages", "0".into()),
            // The broker's own would not be compacted.
            ("allow.auto.create.topics", "false".into()),
        ])?;
        Ok(Self { name, reader, writer, admin: cluster.client(&[])?, reporter })
    }
}

pub struct StateTopic {
    name: String,
    partitions: i32,
    reader: BaseConsumer<Reporter>,
    writer: FutureProducer<Reporter>,
}

/// What the topic holds for one partition.
pub struct Found {
    /// `None` if a piece is missing.
    pub state: Option<Bytes>,
    pub keys: BTreeSet<String>,
}

impl StateTopic {
    /// Creates the topic if need be, with as many partitions as `source` has.
    pub fn open(settings: &Settings, source: &str) -> anyhow::Result<Self> {
        let Settings { name, reporter, .. } = settings;
        let reader: BaseConsumer<_> = settings.reader.create_with_context(reporter.clone())?;
        let count_partitions = |topic| -> anyhow::Result<i32> {
            let metadata = reader.fetch_metadata(Some(topic), TIMEOUT)?;
            Ok(metadata.topics().first().map_or(0, |topic| topic.partitions().len() as i32))
        };
        if count_partitions(name)? == 0 {
            let topic = NewTopic::new(name, count_partitions(source)?.max(1), TopicReplication::Fixed(-1))
                .set("cleanup.policy", "compact")
                .set("max.message.bytes", "1048588")
                // Only closed segments are compacted, and a new owner reads all that is left.
                .set("segment.bytes", "33554432")
                .set("delete.retention.ms", "3600000");
            let admin: AdminClient<_> = settings.admin.create_with_context(reporter.clone())?;
            let options = AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT));
            if let Some(Err((_, code))) = block_on(admin.create_topics([&topic], &options))?.pop()
                && code != RDKafkaErrorCode::TopicAlreadyExists
            {
                bail!("cannot create the topic {name}: {code}; create it with cleanup.policy=compact");
            }
        }
        let partitions = Some(count_partitions(name)?).filter(|count| *count > 0);
        Ok(Self {
            partitions: partitions.with_context(|| format!("the topic {name} is not ready"))?,
            name: name.clone(),
            writer: settings.writer.create_with_context(reporter.clone())?,
            reader,
        })
    }

    pub fn read(&self, partition: i32, pointer: &Pointer) -> anyhow::Result<Found> {
        let mut from = TopicPartitionList::new();
        from.add_partition_offset(&self.name, partition % self.partitions, Offset::Beginning)?;
        self.reader.assign(&from)?;
        let found = self.read_to_end(partition, pointer);
        self.reader.unassign()?;
        found.with_context(|| format!("cannot read {}", self.name))
    }

    fn read_to_end(&self, partition: i32, pointer: &Pointer) -> anyhow::Result<Found> {
        let (own, wanted) = (format!("{partition}/"), format!("{partition}/{}/", pointer.owner));
        let (mut keys, mut pieces, mut heard) = (BTreeSet::new(), BTreeMap::new(), Instant::now());
        loop {
            let message = match self.reader.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => message,
                Some(Err(KafkaError::PartitionEOF(_))) => break,
                _ if heard.elapsed() < TIMEOUT => continue,
                _ => bail!("no answer within {TIMEOUT:?}"),
            };
            heard = Instant::now();
            let Some(key) =
                message.key_view::<str>().and_then(Result::ok).filter(|key| key.starts_with(&own))
            else {
                continue;
            };
            let Some(value) = message.payload() else {
                keys.remove(key);
                continue;
            };
            keys.insert(key.to_owned());
            let number = key.strip_prefix(&wanted).and_then(|number| number.parse::<u64>().ok());
            pieces.extend(
                number
                    .filter(|number| pointer.pieces.contains(number))
                    .map(|number| (number, value.to_vec())),
            );
        }
        let is_complete = pieces.keys().copied().eq(pointer.pieces.clone());
        Ok(Found {
            state: is_complete.then(|| pieces.into_values().collect::<Vec<_>>().concat().into()),
            keys,
        })
    }

    /// Writes each partition's state as the last pieces of its pointer.
    pub fn write<'a>(
        &self,
        states: impl Iterator<Item = (i32, &'a Pointer, &'a [u8])>,
    ) -> anyhow::Result<()> {
        let mut pieces = states.flat_map(|(partition, pointer, state)| {
            let (pieces, end) = (state.chunks(PIECE_LEN), pointer.pieces.end);
            let keys = pointer.keys(partition, end - pieces.len() as u64..end);
            keys.zip(pieces).map(move |(key, piece)| self.produce(partition, &key, Some(piece)))
        });
        loop {
            let receipts = pieces.by_ref().take(PIECES_IN_FLIGHT).collect::<Result<Vec<_>, _>>()?;
            if receipts.is_empty() {
                return Ok(());
            }
            for receipt in receipts {
                block_on(receipt)?.map_err(|(error, _)| anyhow!("cannot write {}: {error}", self.name))?;
            }
        }
    }

    /// Best effort: the next owner deletes what is left.
    pub fn delete(&self, partition: i32, keys: impl Iterator<Item = String>) {
        keys.for_each(|key| drop(self.produce(partition, &key, None)));
    }

    pub fn is_broken(&self) -> bool {
        self.writer.client().fatal_error().is_some()
    }

    fn produce(&self, partition: i32, key: &str, value: Option<&[u8]>) -> Result<DeliveryFuture, KafkaError> {
        let mut record = FutureRecord::to(&self.name).partition(partition % self.partitions).key(key);
        record.payload = value;
        self.writer.send_result(record).map_err(|(error, _)| error)
    }
}

impl Drop for StateTopic {
    /// Lets the last deletions through.
    fn drop(&mut self) {
        let _ = self.writer.flush(Duration::from_millis(500));
    }
}

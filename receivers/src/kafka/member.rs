//! One member of the consumer group: the loop that polls, and its answers to a rebalance.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext, Message, TopicPartitionList};
use spanway_model::{NewShard, Signal};
use spanway_settings::kafka::Reporter;

use super::owned::Owned;
use super::partition::Record;
use super::{Stop, Subscription, state};

const POLL_TIME: Duration = Duration::from_millis(50);
const POLL_BYTES: usize = 1 << 20;
/// Pausing throws away what has been fetched ahead, so a short lack of room is sat out.
const PAUSE_AFTER: Duration = Duration::from_millis(500);
/// After a pause or a stall, it takes about this long to hear whether a partition has more.
const RESUMING_TIME: Duration = Duration::from_secs(2);
/// How long a rebalance waits for this member's spans to be delivered.
const HAND_OVER_TIME: Duration = Duration::from_secs(10);

pub type Consumer = BaseConsumer<Context>;

pub struct Member {
    pub receiver: String,
    pub topic: String,
    pub signal: Signal,
    pub starts_at_end: bool,
    pub new_shard: NewShard,
    pub state: state::Settings,
    client: ClientConfig,
    reporter: Reporter,
    commit_interval: Duration,
}

/// librdkafka calls it from inside `poll`, on the member's own thread.
pub struct Context {
    member: Arc<Member>,
    owned: Mutex<Owned>,
}

impl Member {
    pub(super) fn new(
        &Subscription { receiver, config, cluster, signal, topic, new_shard }: &Subscription,
    ) -> anyhow::Result<Self> {
        let reporter = Reporter(format!("receiver {receiver}, topic {topic}"));
        Ok(Self {
            receiver: receiver.into(),
            topic: topic.into(),
            signal,
            starts_at_end: config.starts_at_end(),
            new_shard: new_shard.clone(),
            state: state::Settings::new(cluster, &config.group_id, topic, reporter.clone())?,
            client: cluster.client(&config.properties(topic))?,
            reporter,
            commit_interval: config.autocommit.interval.0,
        })
    }

    pub fn run(self: &Arc<Self>, stop: &Stop) {
        while stop.get().is_none() {
            if let Err(error) = self.take_part(stop) {
                tracing::error!("{self}: {error}; joining the group again");
                std::thread::sleep(Duration::from_secs(1));
            }
        }
    }

    fn take_part(self: &Arc<Self>, stop: &Stop) -> Result<(), KafkaError> {
        let context = Context { member: self.clone(), owned: Owned::new(self.clone()).into() };
        let consumer: Consumer = self.client.create_with_context(context)?;
        consumer.subscribe(&[&self.topic])?;
        let owned = &consumer.context().owned;
        let (mut blocked_since, mut is_paused) = (None::<Instant>, false);
        let [mut listening_from, mut last_heard, mut next_commit] = [Instant::now(); 3];
        loop {
            if let Some(&deadline) = stop.get() {
                let ids = owned.lock().ids();
                owned.lock().hand_over(&consumer, &ids, deadline);
                return Ok(());
            }
            // A paused member still polls, which keeps its place in the group.
            let has_heard = match blocked_since {
                Some(since) if since.elapsed() < PAUSE_AFTER => {
                    std::thread::sleep(Duration::from_millis(5));
                    false
                }
                Some(_) => {
                    consumer.pause(&consumer.assignment()?)?;
                    is_paused = true;
                    self.poll(&consumer).map(|_| false)?
                }
                None => {
                    if std::mem::take(&mut is_paused) {
                        consumer.resume(&consumer.assignment()?)?;
                    }
                    self.poll(&consumer)?
                }
            };
            let mut owned = owned.lock();
            self.report(owned.load(&consumer));
            // That a partition was at its end says little if nobody has been listening since.
            let now = Instant::now();
            if !has_heard || now - std::mem::replace(&mut last_heard, now) > PAUSE_AFTER {
                listening_from = now + RESUMING_TIME;
            }
            let is_fed = owned.feed(now >= listening_from);
            blocked_since = (!is_fed).then(|| blocked_since.unwrap_or_else(Instant::now));
            if Instant::now() >= next_commit {
                self.report(owned.commit(&consumer));
                next_commit = Instant::now() + self.commit_interval;
            }
        }
    }

    /// Gives the partitions the records that are at hand. False after an error that can pass.
    fn poll(&self, consumer: &Consumer) -> Result<bool, KafkaError> {
        let (owned, mut bytes) = (&consumer.context().owned, 0);
        while bytes < POLL_BYTES {
            match consumer.poll(if bytes == 0 { POLL_TIME } else { Duration::ZERO }) {
                Some(Ok(message)) => {
                    let millis =
                        message.timestamp().to_millis().and_then(|millis| u64::try_from(millis).ok());
                    let request = Bytes::copy_from_slice(message.payload().unwrap_or_default());
                    bytes += request.len() + 1;
                    if let Some(slot) = owned.lock().slot(message.partition()) {
                        let (offset, time) = (message.offset(), millis.map(Duration::from_millis));
                        slot.records.push(Record { offset, time, request });
                        slot.is_at_end = false;
                    }
                }
                Some(Err(KafkaError::PartitionEOF(id))) => {
                    owned.lock().slot(id).into_iter().for_each(|slot| slot.is_at_end = true);
                }
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => return Err(error),
                // The context has reported it, with the reason.
                Some(Err(_)) => return Ok(false),
                None => break,
            }
        }
        Ok(true)
    }

    fn report(&self, outcome: anyhow::Result<()>) {
        if let Err(error) = outcome {
            tracing::warn!("{self}: {error:#}; trying again");
        }
    }

    pub fn list(&self, ids: &[i32]) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for &id in ids {
            list.add_partition(&self.topic, id);
        }
        list
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reporter.0)
    }
}

impl ClientContext for Context {
    fn error(&self, error: KafkaError, reason: &str) {
        self.member.reporter.error(error, reason);
    }
}

impl ConsumerContext for Context {
    fn pre_rebalance(&self, consumer: &Consumer, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(list) = rebalance {
            self.owned.lock().hand_over(consumer, &ids(list), Instant::now() + HAND_OVER_TIME);
        }
    }

    fn post_rebalance(&self, consumer: &Consumer, rebalance: &Rebalance<'_>) {
        let mut owned = self.owned.lock();
        if let Rebalance::Assign(list) = rebalance {
            owned.assign(&ids(list));
            // A partition that was paused when it was taken away comes back so.
            let _ = consumer.resume(list);
        }
        tracing::info!("{}: has partitions {:?}", self.member, owned.ids());
    }
}

fn ids(list: &TopicPartitionList) -> Vec<i32> {
    list.elements().iter().map(|entry| entry.partition()).collect()
}

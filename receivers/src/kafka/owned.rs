//! The partitions that the group has given one member: loading them, feeding them, committing
//! them, and handing them on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use metrics::counter;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::{Offset, TopicPartitionList};

use super::member::{Consumer, Member};
use super::partition::{Partition, Record, Start};
use super::pointer::Pointer;
use super::state::{StateTopic, TIMEOUT};
use crate::meters::Meters;

/// How long a missing piece of state may be put down to a broker that is catching up.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Owned {
    member: Arc<Member>,
    meters: Meters,
    slots: BTreeMap<i32, Slot>,
    /// Opened on first need: a pipeline that remembers nothing needs no such topic.
    state_topic: Option<StateTopic>,
    /// Reading stops meanwhile, or all that is delivered from then on could repeat.
    cannot_commit: bool,
}

#[derive(Default)]
pub struct Slot {
    pub records: Vec<Record>,
    pub is_at_end: bool,
    /// `None` until its state is loaded.
    partition: Option<Partition>,
    incomplete_since: Option<Instant>,
}

impl Owned {
    pub fn new(member: Arc<Member>) -> Self {
        let meters = Meters::new(&member.receiver, "kafka", member.signal);
        Self { member, meters, slots: BTreeMap::new(), state_topic: None, cannot_commit: false }
    }

    pub fn ids(&self) -> Vec<i32> {
        self.slots.keys().copied().collect()
    }

    pub fn slot(&mut self, id: i32) -> Option<&mut Slot> {
        self.slots.get_mut(&id)
    }

    pub fn assign(&mut self, ids: &[i32]) {
        self.slots.extend(ids.iter().map(|&id| (id, Slot::default())));
    }

    /// Loads the state of new partitions.
    pub fn load(&mut self, consumer: &Consumer) -> anyhow::Result<()> {
        let new: Vec<_> =
            self.slots.iter().filter(|(_, slot)| slot.partition.is_none()).map(|(id, _)| *id).collect();
        if new.is_empty() {
            return Ok(());
        }
        let committed =
            consumer.committed_offsets(self.member.list(&new), TIMEOUT).context("cannot read offsets")?;
        for entry in committed.elements() {
            entry.error().context("cannot read offsets")?;
            let id = entry.partition();
            let start = match entry.offset() {
                Offset::Offset(offset) => Start::Committed(offset),
                _ if self.member.starts_at_end => {
                    Start::End(consumer.fetch_watermarks(&self.member.topic, id, TIMEOUT)?.1)
                }
                _ => Start::Beginning,
            };
            self.load_one(id, start, Pointer::parse(entry.metadata()))?;
        }
        Ok(())
    }

    fn load_one(&mut self, id: i32, start: Start, pointer: Option<Pointer>) -> anyhow::Result<()> {
        let (mut shard, mut inherited) = ((self.member.new_shard)(self.member.signal), BTreeSet::new());
        let pointer = pointer.filter(|pointer| !pointer.pieces.is_empty());
        let found = pointer
            .map(|pointer| open(&mut self.state_topic, &self.member)?.read(id, &pointer))
            .transpose()?;
        let Some(slot) = self.slots.get_mut(&id) else { return Ok(()) };
        if let Some(found) = found {
            match found.state {
                Some(state) => shard.restore(state),
                None if slot.incomplete_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE => {
                    bail!("part of the state of partition {id} is missing")
                }
                None => tracing::error!(
                    "{}: the state of partition {id} has been deleted, so its runs are forgotten and its waiting \
                     spans are lost; the topic for state needs cleanup.policy=compact",
                    self.member
                ),
            }
            inherited = found.keys;
        }
        slot.partition = Some(Partition::new(shard, start, inherited));
        Ok(())
    }

    /// Runs the records through the pipelines. False if some must wait for room or for state.
    pub fn feed(&mut self, is_listening: bool) -> bool {
        for (id, Slot { records, is_at_end, partition, .. }) in &mut self.slots {
            let Some(partition) = partition
                .as_mut()
                .filter(|own| records.is_empty() || (!self.cannot_commit && own.has_room()))
            else {
                continue;
            };
            partition.take(records.drain(..), &self.meters, |offset, cause| {
                counter!("spanway_kafka_invalid_messages_total", "receiver" => self.member.receiver.clone())
                    .increment(1);
                tracing::warn!("{}: skipped offset {offset} of partition {id}: {cause}", self.member);
            });
            partition.advance(*is_at_end && is_listening);
        }
        self.slots.values().all(|slot| slot.records.is_empty())
    }

    /// Commits the checkpoints that are delivered, and begins the next ones.
    pub fn commit(&mut self, consumer: &Consumer) -> anyhow::Result<()> {
        let outcome = self.try_commit(consumer);
        self.cannot_commit = outcome.is_err();
        outcome
    }

    fn try_commit(&mut self, consumer: &Consumer) -> anyhow::Result<()> {
        let partitions = self.slots.iter().filter_map(|(id, slot)| Some((*id, slot.partition.as_ref()?)));
        let checkpoints = partitions.filter_map(|(id, partition)| Some((id, partition.checkpoint.as_ref()?)));
        let ready: BTreeMap<_, _> = checkpoints.filter(|(_, own)| (own.mark.is_delivered)()).collect();
        if ready.values().any(|own| !own.mark.state.is_empty()) {
            let states = ready.iter().map(|(id, own)| (*id, &own.pointer, &own.mark.state[..]));
            open(&mut self.state_topic, &self.member)?.write(states)?;
        }
        let mut offsets = TopicPartitionList::new();
        for (id, own) in &ready {
            let mut entry = offsets.add_partition(&self.member.topic, *id);
            entry.set_offset(Offset::Offset(own.offset))?;
            entry.set_metadata(own.pointer.to_string());
        }
        let done: BTreeSet<_> = ready.into_keys().collect();
        if !done.is_empty() {
            consumer.commit(&offsets, CommitMode::Sync).context("cannot commit offsets")?;
        }
        for (id, partition) in
            self.slots.iter_mut().filter_map(|(id, slot)| Some((*id, slot.partition.as_mut()?)))
        {
            let needless = done.contains(&id).then(|| partition.committed(id));
            if let Some((topic, needless)) = self.state_topic.as_ref().zip(needless) {
                topic.delete(id, needless);
            }
            partition.mark();
        }
        Ok(())
    }

    /// Gives partitions up, having committed as much of them as is delivered by `deadline`.
    pub fn hand_over(&mut self, consumer: &Consumer, ids: &[i32], deadline: Instant) {
        let is_busy = |owned: &Self| {
            ids.iter().filter_map(|id| owned.slots.get(id)?.partition.as_ref()).any(|own| !own.is_committed())
        };
        while is_busy(self) && Instant::now() < deadline && !consumer.assignment_lost() {
            let pause = self.commit(consumer).map_or(RETRY_PAUSE, |()| Duration::from_millis(5));
            std::thread::sleep(pause);
        }
        let given_up = ids.iter().filter_map(|id| self.slots.remove(id)?.partition);
        let items: u64 = given_up.map(|partition| partition.uncommitted_items()).sum();
        if items > 0 {
            counter!("spanway_kafka_uncommitted_total", "receiver" => self.member.receiver.clone())
                .increment(items);
            tracing::warn!(
                "{}: gave up partitions with {items} {} uncommitted; their next owner reads those again, so they \
                 may repeat",
                self.member,
                self.member.signal.items()
            );
        }
    }
}

fn open<'a>(slot: &'a mut Option<StateTopic>, member: &Member) -> anyhow::Result<&'a StateTopic> {
    let topic = slot.take().filter(|topic| !topic.is_broken());
    Ok(slot.insert(topic.map_or_else(|| StateTopic::open(&member.state, &member.topic), Ok)?))
}

//! The spans that wait, already stripped, in groups that wait for the same thing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use spanway_processors::{Token, Wait};
use spanway_queue::{Kind, Record};

/// What the indexes cost for each group, roughly.
const GROUP_OVERHEAD: usize = 200;

/// Groups are numbered in the order of parking.
pub type GroupId = u64;

pub struct Group {
    pub wait: Wait,
    /// When its spans were first parked, since the Unix epoch.
    pub since: Duration,
    pub spans: u32,
    pub request: Bytes,
}

impl Group {
    fn deadline(&self) -> Duration {
        self.since.saturating_add(self.wait.patience)
    }

    fn record(&self, id: GroupId) -> Record {
        let mut bytes = Vec::with_capacity(36 + self.request.len());
        let millis = |time: Duration| time.as_millis() as u64;
        for number in [id, self.wait.token.0, millis(self.since), millis(self.wait.patience)] {
            bytes.put_u64_le(number);
        }
        bytes.put_u32_le(self.spans);
        bytes.put_slice(&self.request);
        Record { kind: Kind::Parked, bytes: bytes.into() }
    }

    fn from_record(mut bytes: &[u8]) -> Option<(GroupId, Self)> {
        let mut number = || bytes.try_get_u64_le().ok();
        let (id, token, since, patience) = (number()?, Token(number()?), number()?, number()?);
        let (wait, spans) =
            (Wait { token, patience: Duration::from_millis(patience) }, bytes.try_get_u32_le().ok()?);
        // Copied, so that it does not pin the buffer that the log was read into.
        Some((
            id,
            Self { wait, since: Duration::from_millis(since), spans, request: Bytes::copy_from_slice(bytes) },
        ))
    }
}

#[derive(Default)]
pub struct Parking {
    groups: BTreeMap<GroupId, Group>,
    by_token: BTreeSet<(Token, GroupId)>,
    by_deadline: BTreeSet<(Duration, GroupId)>,
    next_id: GroupId,
    bytes: usize,
    spans: u64,
}

impl Parking {
    pub fn spans(&self) -> u64 {
        self.spans
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn park(&mut self, group: Group) -> Record {
        let record = group.record(self.next_id);
        self.insert(self.next_id, group);
        record
    }

    /// Takes groups out, and gives them with the record that says so.
    pub fn release(&mut self, ids: &[GroupId]) -> (Vec<Group>, Record) {
        let record =
            Record { kind: Kind::Release, bytes: ids.iter().flat_map(|id| id.to_le_bytes()).collect() };
        (ids.iter().filter_map(|&id| self.remove(id)).collect(), record)
    }

    pub fn waiting_for(&self, tokens: Vec<Token>) -> Vec<GroupId> {
        let of_token = |token| self.by_token.range((token, 0)..=(token, GroupId::MAX)).map(|&(_, id)| id);
        let ids: BTreeSet<_> =
            tokens.into_iter().filter(|_| !self.groups.is_empty()).flat_map(of_token).collect();
        ids.into_iter().collect()
    }

    pub fn due(&self, now: Duration) -> Vec<GroupId> {
        self.by_deadline.iter().take_while(|(deadline, _)| *deadline <= now).map(|&(_, id)| id).collect()
    }

    /// The oldest groups, as many as must go for the rest to fit in `max_bytes`.
    pub fn overflow(&self, max_bytes: usize) -> Vec<GroupId> {
        let mut left = self.bytes;
        let must_go = |(&id, group): (&GroupId, &Group)| {
            let is_over = left > max_bytes;
            left -= group.request.len() + GROUP_OVERHEAD;
            is_over.then_some(id)
        };
        self.groups.iter().map_while(must_go).collect()
    }

    pub fn snapshot(&self) -> impl Iterator<Item = Record> {
        self.groups.iter().map(|(&id, group)| group.record(id))
    }

    /// Replays a `Parked` or `Release` record. `None` if it is malformed.
    pub fn restore(&mut self, Record { kind, bytes }: &Record) -> Option<()> {
        if *kind == Kind::Parked {
            let (id, group) = Group::from_record(bytes)?;
            self.remove(id);
            self.insert(id, group);
        } else {
            bytes.as_chunks().0.iter().for_each(|&id| drop(self.remove(GroupId::from_le_bytes(id))));
        }
        Some(())
    }

    fn insert(&mut self, id: GroupId, group: Group) {
        self.next_id = self.next_id.max(id.saturating_add(1));
        self.by_token.insert((group.wait.token, id));
        self.by_deadline.insert((group.deadline(), id));
        self.bytes += group.request.len() + GROUP_OVERHEAD;
        self.spans += u64::from(group.spans);
        self.groups.insert(id, group);
    }

    fn remove(&mut self, id: GroupId) -> Option<Group> {
        let group = self.groups.remove(&id)?;
        self.by_token.remove(&(group.wait.token, id));
        self.by_deadline.remove(&(group.deadline(), id));
        self.bytes -= group.request.len() + GROUP_OVERHEAD;
        self.spans -= u64::from(group.spans);
        Some(group)
    }
}

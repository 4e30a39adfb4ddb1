//! One commit as it stands in the log: a header, then its records.

use bytes::{Buf, Bytes};

pub const MAGIC: [u8; 4] = *b"\xf3SW1";
pub const HEADER_LEN: usize = 28;
pub const RECORD_HEADER_LEN: usize = 5;

/// A place in a log: the bytes and the items (spans) that were committed before it. The
/// difference of two positions counts a backlog, or a loss, without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub offset: u64,
    pub items: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An OTLP request for the exporters.
    Spans = 1,
    /// What format 1 has in place of `Parked`, `Release` and `State`. They are only read.
    Format1Parked = 2,
    Format1Release = 3,
    Format1State = 4,
    /// The fingerprint of the policy that the commit's `Spans` were stripped under.
    Policy = 5,
    /// Spans that wait. The log keeps the record, and reads it back by its id, until a `Release`.
    Parked = 6,
    /// The ids of `Parked` records whose spans have all been sent.
    Release = 7,
    /// Changes to what the processors remember.
    State = 8,
    /// In a snapshot: where the `Parked` records are.
    Pins = 9,
}

impl Kind {
    const ALL: [Self; 9] = [
        Self::Spans,
        Self::Format1Parked,
        Self::Format1Release,
        Self::Format1State,
        Self::Policy,
        Self::Parked,
        Self::Release,
        Self::State,
        Self::Pins,
    ];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub kind: Kind,
    pub bytes: Bytes,
}

/// An OTLP request for the exporters.
#[derive(Clone, Debug)]
pub struct Payload {
    pub request: Bytes,
    /// `None` if its commit names no policy, as none does in format 1.
    pub policy: Option<u64>,
}

impl Record {
    pub fn policy(fingerprint: u64) -> Self {
        Self { kind: Kind::Policy, bytes: Bytes::copy_from_slice(&fingerprint.to_le_bytes()) }
    }

    pub(crate) fn header(&self) -> [u8; RECORD_HEADER_LEN] {
        let [a, b, c, d] = (self.bytes.len() as u32).to_le_bytes();
        [self.kind as u8, a, b, c, d]
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.header());
        out.extend_from_slice(&self.bytes);
    }

    /// `None` unless `bytes` are whole records.
    pub fn read_all(mut bytes: Bytes) -> Option<Vec<Self>> {
        let mut records = Vec::new();
        while let Ok(number) = bytes.try_get_u8() {
            let kind = Kind::ALL.into_iter().find(|&kind| kind as u8 == number)?;
            let len = bytes.try_get_u32_le().ok()? as usize;
            records.push(Self { kind, bytes: (len <= bytes.len()).then(|| bytes.split_to(len))? });
        }
        Some(records)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Frame {
    pub start: Position,
    /// The number of items in its `Spans` records.
    pub items: u32,
    pub records: Vec<Record>,
    body_len: u32,
    body_crc: u32,
}

/// The length and checksum of a frame's records.
#[derive(Default)]
pub struct Body {
    len: u32,
    crc: crc32fast::Hasher,
}

impl Body {
    pub fn add(&mut self, record: &Record) {
        self.len = self.len.saturating_add((RECORD_HEADER_LEN + record.bytes.len()) as u32);
        self.crc.update(&record.header());
        self.crc.update(&record.bytes);
    }

    /// A frame that has the right header for those records, and does not hold them.
    pub fn frame(self) -> Frame {
        Frame { body_len: self.len, body_crc: self.crc.finalize(), ..Frame::default() }
    }
}

/// What lies at some offset of a segment.
pub enum Decoded {
    Frame(Frame),
    /// A frame of this many bytes, if there are that many.
    Needs(usize),
    Invalid,
}

impl Frame {
    pub fn new(records: Vec<Record>, items: u32) -> Self {
        let body_len =
            records.iter().map(|record| RECORD_HEADER_LEN + record.bytes.len()).sum::<usize>() as u32;
        Self { items, records, body_len, ..Self::default() }
    }

    pub fn checksummed(mut self) -> Self {
        let mut body = Body::default();
        self.records.iter().for_each(|record| body.add(record));
        self.body_crc = body.crc.finalize();
        self
    }

    pub fn len(&self) -> u64 {
        HEADER_LEN as u64 + u64::from(self.body_len)
    }

    pub fn end(&self) -> Position {
        Position {
            offset: self.start.offset + self.len(),
            items: self.start.items.saturating_add(self.items.into()),
        }
    }

    /// Each record, with the offset of its bytes in the log.
    pub fn placed_records(&self) -> impl Iterator<Item = (u64, &Record)> {
        self.records.iter().scan(self.start.offset + HEADER_LEN as u64, |next, record| {
            let offset = *next + RECORD_HEADER_LEN as u64;
            *next = offset + record.bytes.len() as u64;
            Some((offset, record))
        })
    }

    pub fn payloads(&self) -> impl Iterator<Item = Payload> {
        let of_kind = |kind| self.records.iter().filter(move |record| record.kind == kind);
        let policy = of_kind(Kind::Policy).find_map(|record| (&record.bytes[..]).try_get_u64_le().ok());
        of_kind(Kind::Spans).map(move |record| Payload { request: record.bytes.clone(), policy })
    }

    /// The checksum covers the frame's offset too, so bytes inside a span cannot pass for a header.
    pub fn header(&self) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        header[..4].copy_from_slice(&MAGIC);
        header[4..8].copy_from_slice(&self.body_len.to_le_bytes());
        header[8..16].copy_from_slice(&self.start.items.to_le_bytes());
        header[16..20].copy_from_slice(&self.items.to_le_bytes());
        header[20..24].copy_from_slice(&self.body_crc.to_le_bytes());
        let mut crc = crc32fast::Hasher::new();
        crc.update(&header[..24]);
        crc.update(&self.start.offset.to_le_bytes());
        header[24..].copy_from_slice(&crc.finalize().to_le_bytes());
        header
    }

    /// Reads the frame at the start of `bytes`, which lie at `offset` in the log.
    pub fn decode(bytes: &Bytes, offset: u64) -> Decoded {
        let Some(header) = bytes.first_chunk::<HEADER_LEN>() else { return Decoded::Needs(HEADER_LEN) };
        let mut fields = &header[MAGIC.len()..];
        let mut frame = Self {
            body_len: fields.get_u32_le(),
            start: Position { offset, items: fields.get_u64_le() },
            items: fields.get_u32_le(),
            body_crc: fields.get_u32_le(),
            records: Vec::new(),
        };
        let len = frame.len() as usize;
        if frame.header() != *header {
            return Decoded::Invalid;
        } else if bytes.len() < len {
            return Decoded::Needs(len);
        }
        let body = bytes.slice(HEADER_LEN..len);
        match (crc32fast::hash(&body) == frame.body_crc).then(|| Record::read_all(body)).flatten() {
            Some(records) => frame.records = records,
            None => return Decoded::Invalid,
        }
        Decoded::Frame(frame)
    }
}

//! The protobuf wire format: a reader that keeps absolute offsets, and the matching writers.

pub const VARINT: u32 = 0;
pub const FIXED64: u32 = 1;
pub const BYTES: u32 = 2;
pub const FIXED32: u32 = 5;

pub const fn tag(field: u32, wire_type: u32) -> u32 {
    field << 3 | wire_type
}

/// Reads one message. Every method gives `None` when the bytes are malformed or run out.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// The whole request up to this message's end, so that `at` is an offset into the request.
    buffer: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    pub fn new(buffer: &'a [u8]) -> Self {
        Self { buffer, at: 0 }
    }

    #[inline]
    pub fn offset(&self) -> usize {
        self.at
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.at >= self.buffer.len()
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.buffer.get(self.at..).unwrap_or_default()
    }

    /// Consumes a one-byte tag if it comes next.
    #[inline]
    pub fn eat(&mut self, tag: u32) -> bool {
        let found = self.buffer.get(self.at).is_some_and(|&byte| u32::from(byte) == tag);
        self.at += usize::from(found);
        found
    }

    #[inline]
    pub fn tag(&mut self) -> Option<u32> {
        self.varint()?.try_into().ok()
    }

    #[inline]
    pub fn varint(&mut self) -> Option<u64> {
        let first = *self.buffer.get(self.at)?;
        if first < 0x80 {
            self.at += 1;
            return Some(first.into());
        }
        let (value, len) = long_varint(self.rest())?;
        self.at += len;
        Some(value)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let bytes = *self.rest().first_chunk()?;
        self.at += N;
        Some(bytes)
    }

    #[inline]
    pub fn fixed64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn fixed32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// A length-delimited field.
    #[inline(always)]
    pub fn nested(&mut self) -> Option<Self> {
        let end = usize::try_from(self.varint()?).ok()?.checked_add(self.at)?;
        let nested = Self { buffer: self.buffer.get(..end)?, at: self.at };
        self.at = end;
        Some(nested)
    }

    /// The next field's tag and its payload, less any length prefix.
    pub fn field(&mut self) -> Option<(u32, &'a [u8])> {
        let tag = self.tag().filter(|tag| tag >> 3 != 0)?;
        let start = self.at;
        match tag & 7 {
            BYTES => return Some((tag, self.nested()?.rest())),
            VARINT => self.varint().map(drop)?,
            FIXED64 => self.fixed64().map(drop)?,
            FIXED32 => self.fixed32().map(drop)?,
            _ => return None,
        }
        Some((tag, self.buffer.get(start..self.at)?))
    }
}

/// The value and its length.
fn long_varint(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return (index < 9 || byte < 2).then_some((value, index + 1));
        }
    }
    None
}

#[inline]
pub fn varint_len(value: u64) -> usize {
    if value < 0x80 { 1 } else { value.ilog2() as usize / 7 + 1 }
}

/// The size of a length-delimited field with a one-byte tag.
#[inline]
pub fn nested_len(body: usize) -> usize {
    1 + varint_len(body as u64) + body
}

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub fn put_header(out: &mut Vec<u8>, tag: u32, len: usize) {
    if tag < 0x80 && len < 0x80 {
        out.extend_from_slice(&[tag as u8, len as u8]);
    } else {
        put_long_header(out, tag, len);
    }
}

fn put_long_header(out: &mut Vec<u8>, tag: u32, len: usize) {
    put_varint(out, tag.into());
    put_varint(out, len as u64);
}

#[inline(always)]
pub fn put_bytes(out: &mut Vec<u8>, tag: u32, bytes: &[u8]) {
    put_header(out, tag, bytes.len());
    out.extend_from_slice(bytes);
}

/// Writes a length-delimited field whose size is only known once `body` has written it.
pub fn put_nested<T>(out: &mut Vec<u8>, tag: u32, body: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    put_header(out, tag, 0);
    let start = out.len();
    let result = body(out);
    let (end, len) = (out.len(), out.len() - start);
    let extra = varint_len(len as u64) - 1;
    if extra > 0 {
        out.resize(end + extra, 0);
        out.copy_within(start..end, start + extra);
    }
    for (index, byte) in out[start - 1..start + extra].iter_mut().enumerate() {
        *byte = (len >> (7 * index)) as u8 & 0x7f | if index < extra { 0x80 } else { 0 };
    }
    result
}

//! One Kafka record, and a request's records packed into the one body that delivery retries.

use bytes::{Buf, BufMut, Bytes};
use spanway_model::items;

use crate::delivery::part;

/// Room for the headers of a record and of its batch, which count against the broker's limit.
const FRAMING_LEN: usize = 128;

pub struct Message {
    /// Empty for any partition.
    pub key: Bytes,
    /// An OTLP request.
    pub value: Bytes,
}

impl Message {
    pub fn len(&self) -> usize {
        FRAMING_LEN + self.key.len() + self.value.len()
    }

    /// `None` if it has only one item.
    pub fn halves(&self) -> Option<impl DoubleEndedIterator<Item = Self>> {
        let len = Some(items::each(&self.value).count()).filter(|len| *len > 1)?;
        Some(
            part::split(0..len, 2)
                .map(|half| Self { key: self.key.clone(), value: part::select(&self.value, &half) }),
        )
    }

    /// Appends it to `body`, as several messages if need be.
    pub fn pack(&self, max_len: usize, body: &mut Vec<u8>) -> anyhow::Result<()> {
        if self.len() > max_len {
            let Some(mut halves) = self.halves() else {
                anyhow::bail!(
                    "one item alone takes {} bytes, more than producer.max_message_bytes",
                    self.len()
                );
            };
            return halves.try_for_each(|half| half.pack(max_len, body));
        }
        for field in [&self.key, &self.value] {
            body.put_u32(field.len() as u32);
            body.put_slice(field);
        }
        Ok(())
    }

    pub fn unpack(mut body: Bytes) -> impl Iterator<Item = Self> {
        let mut field = move || body.try_get_u32().ok().map(|len| body.split_to(len as usize));
        std::iter::from_fn(move || Some(Self { key: field()?, value: field()? }))
    }
}

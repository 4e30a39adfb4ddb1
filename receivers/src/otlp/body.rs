//! Reading and decompressing a request's body within the limits.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use spanway_settings::ByteSize;

use super::answer::Failure;

const LINGER: Duration = Duration::from_secs(5);

/// A body that, if dropped unread, is read to its end in the background. Closing the connection
/// instead would reset it, and most senders would never see why they were refused.
pub struct Lingering(Option<Incoming>);

impl Lingering {
    pub fn new(body: Incoming) -> Self {
        Self(Some(body))
    }

    /// `slack` is room for framing, beyond the limit that messages quote.
    pub async fn read(mut self, limit: ByteSize, slack: usize, held: &mut Held) -> Result<Bytes, Failure> {
        let Some(body) = &mut self.0 else { return Ok(Bytes::new()) };
        let (declared, max_len) = (body.size_hint().lower() as usize, limit.get() + slack);
        if declared > max_len {
            return Err(Failure::TooLarge(limit));
        }
        let mut bytes = Vec::with_capacity(declared.min(4 << 20));
        while let Some(frame) = body.frame().await {
            let frame = frame
                .map_err(|error| Failure::Invalid(format!("the request's body was cut off: {error}")))?;
            let Some(data) = frame.data_ref() else { continue };
            if bytes.len() + data.len() > max_len {
                return Err(Failure::TooLarge(limit));
            }
            held.grow_to(bytes.len() + data.len())?;
            if bytes.len() + data.len() > bytes.capacity() {
                // By now the declared length is more than a claim.
                bytes.reserve_exact(declared.saturating_sub(bytes.len()));
            }
            bytes.extend_from_slice(data);
        }
        self.0 = None;
        Ok(bytes.into())
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream()) {
            tokio::spawn(tokio::time::timeout(LINGER, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
    }
}

/// The bytes of all the requests that a receiver is handling.
#[derive(Clone)]
pub struct Budget {
    used: Arc<AtomicUsize>,
    limit: usize,
}

/// One request's share of a [`Budget`].
pub struct Held {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { used: Arc::default(), limit }
    }

    pub fn hold(&self) -> Held {
        Held { budget: self.clone(), bytes: 0 }
    }
}

impl Held {
    /// A request that is alone always fits, so that none is refused for ever.
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Failure> {
        let more = bytes.saturating_sub(self.bytes);
        self.bytes += more;
        let used = self.budget.used.fetch_add(more, Ordering::Relaxed) + more;
        if more > 0 && used > self.budget.limit && used > self.bytes {
            return Err(Failure::Busy("too many bytes in flight; see limits.max_bytes_in_flight".into()));
        }
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Identity,
    Gzip,
    Zstd,
    Deflate,
    Snappy,
}

impl Encoding {
    pub fn named(header: Option<&http::HeaderValue>) -> Result<Self, Failure> {
        Ok(match header.map(|value| value.as_bytes().to_ascii_lowercase()).as_deref() {
            None | Some(b"" | b"identity" | b"none") => Self::Identity,
            Some(b"gzip" | b"x-gzip") => Self::Gzip,
            Some(b"zstd") => Self::Zstd,
            Some(b"deflate" | b"zlib") => Self::Deflate,
            Some(b"snappy") => Self::Snappy,
            Some(_) => {
                return Err(Failure::Unsupported("Content-Encoding must be gzip, zstd, deflate or snappy"));
            }
        })
    }

    pub fn decompress(self, body: Bytes, limit: ByteSize) -> Result<Bytes, Failure> {
        let read = |decoder: &mut dyn Read| {
            let mut plain = Vec::with_capacity(body.len().saturating_mul(8).min(limit.get()));
            decoder.take(limit.0 + 1).read_to_end(&mut plain).map(|_| plain)
        };
        let plain = match self {
            Self::Identity => return Ok(body),
            Self::Gzip => read(&mut MultiGzDecoder::new(&body[..])),
            Self::Deflate => read(&mut ZlibDecoder::new(&body[..])),
            Self::Zstd => zstd::Decoder::with_buffer(&body[..]).and_then(|mut decoder| read(&mut decoder)),
            Self::Snappy if snap::raw::decompress_len(&body).is_ok_and(|len| len > limit.get()) => {
                return Err(Failure::TooLarge(limit));
            }
            Self::Snappy => snap::raw::Decoder::new().decompress_vec(&body).map_err(io::Error::from),
        };
        match plain {
            Ok(plain) if plain.len() > limit.get() => Err(Failure::TooLarge(limit)),
            Ok(plain) => Ok(plain.into()),
            Err(error) => {
                Err(Failure::Invalid(format!("the body does not match its Content-Encoding: {error}")))
            }
        }
    }
}

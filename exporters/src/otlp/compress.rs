//! Compresses whole requests, by default at the fastest level that is not wasteful.

use std::io::{self, BufRead, Read, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use flate2::write::{GzEncoder, ZlibEncoder};

use super::config::Compression;

const SAMPLE_BYTES: usize = 256 << 10;
/// One byte in this many is sampled.
const SAMPLE_RATE: usize = 512;
/// The most that level 1 may send, against gzip's default level.
const MAX_PERCENT_OF_USUAL: usize = 150;
/// The level at which zlib-rs gives what gzip does by default.
const USUAL_LEVEL: i32 = 7;

/// Deflate's level 1 has a fixed code, which is poor on very repetitive spans. On those, level 3 is
/// quick too, so samples of the traffic choose between the two.
#[derive(Default)]
pub struct AutoLevel {
    until_sample: AtomicUsize,
    is_repetitive: AtomicBool,
}

impl AutoLevel {
    pub fn choose(&self, compression: Compression, plain: &[u8]) -> i32 {
        let count_down = |left: usize| left.checked_sub(plain.len());
        let is_due =
            self.until_sample.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count_down).is_err();
        let is_deflate = matches!(compression, Compression::Gzip | Compression::Deflate);
        if is_due && is_deflate {
            let sample = &plain[..plain.len().min(SAMPLE_BYTES)];
            let [fast, usual] = [1, USUAL_LEVEL].map(|level| {
                let mut out = Vec::new();
                compression.compress(level, false, sample, &mut out).map_or(0, |()| out.len())
            });
            self.is_repetitive.store(fast * 100 > usual * MAX_PERCENT_OF_USUAL, Ordering::Relaxed);
            self.until_sample.store(sample.len() * SAMPLE_RATE, Ordering::Relaxed);
        }
        if self.is_repetitive.load(Ordering::Relaxed) { 3 } else { 1 }
    }
}

impl Compression {
    /// Its name in `Content-Encoding` and `grpc-encoding`.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Gzip => Some("gzip"),
            Self::Zstd => Some("zstd"),
            Self::Deflate => Some("deflate"),
            Self::Snappy => Some("snappy"),
        }
    }

    /// How each gzip member or zstd frame of a file begins.
    pub fn magic(self) -> &'static [u8] {
        match self {
            Self::Gzip => &[0x1f, 0x8b, 0x08],
            Self::Zstd => &[0x28, 0xb5, 0x2f, 0xfd],
            _ => &[],
        }
    }

    pub fn of_file(start: &[u8]) -> Self {
        [Self::Gzip, Self::Zstd].into_iter().find(|own| start.starts_with(own.magic())).unwrap_or(Self::None)
    }

    /// Decompresses one gzip member or zstd frame, and reads no further.
    pub fn member<'a>(self, input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?.single_frame()),
            _ => Box::new(flate2::bufread::GzDecoder::new(input)),
        })
    }

    /// Appends to `out`. gRPC uses snappy's framed form, and HTTP its block form.
    pub fn compress(self, level: i32, is_grpc: bool, plain: &[u8], out: &mut Vec<u8>) -> anyhow::Result<()> {
        let deflate_level = flate2::Compression::new(level.min(9).unsigned_abs());
        out.reserve(plain.len() / 4);
        match self {
            Self::None => out.extend_from_slice(plain),
            Self::Gzip => {
                let mut encoder = GzEncoder::new(out, deflate_level);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Self::Deflate => {
                let mut encoder = ZlibEncoder::new(out, deflate_level);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Self::Zstd => out.extend(zstd::bulk::compress(plain, level)?),
            Self::Snappy if is_grpc => {
                let mut encoder = snap::write::FrameEncoder::new(out);
                encoder.write_all(plain)?;
                encoder.flush()?;
            }
            Self::Snappy => out.extend(snap::raw::Encoder::new().compress_vec(plain)?),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_level_follows_the_traffic() {
        let mut rng = fastrand::Rng::with_seed(1);
        let lines: Vec<Vec<_>> = (0..8).map(|_| (0..40).map(|_| rng.lowercase() as u8).collect()).collect();
        let repetitive: Vec<_> = (0..2000).flat_map(|_| lines[rng.usize(..8)].clone()).collect();
        let random: Vec<_> = repetitive.iter().map(|_| rng.u8(..)).collect();
        let level = AutoLevel::default();
        for (traffic, expected) in [(&repetitive, 3), (&random, 1), (&repetitive, 3)] {
            let chosen = (0..=SAMPLE_RATE).map(|_| level.choose(Compression::Gzip, traffic));
            assert_eq!(chosen.reduce(|_, last| last), Some(expected));
        }
    }
}

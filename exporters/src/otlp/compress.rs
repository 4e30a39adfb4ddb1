//! Compresses whole requests, by default at the fastest level.

use std::io::Write;

use flate2::write::{GzEncoder, ZlibEncoder};

use super::config::Compression;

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

    /// Appends to `out`. gRPC uses snappy's framed form, and HTTP its block form.
    pub fn compress(
        self,
        level: Option<i32>,
        is_grpc: bool,
        plain: &[u8],
        out: &mut Vec<u8>,
    ) -> anyhow::Result<()> {
        let level = level.filter(|level| *level > 0).unwrap_or(1);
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

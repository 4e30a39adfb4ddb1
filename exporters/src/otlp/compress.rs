//! Compresses whole requests, by default at the fastest level.

use std::io::Write;

use anyhow::anyhow;
use libdeflater::{CompressionLvl, Compressor};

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
        match self {
            Self::None => out.extend_from_slice(plain),
            Self::Gzip | Self::Deflate => {
                let mut compressor = Compressor::new(CompressionLvl::new(level.min(12)).unwrap_or_default());
                let mut packed = vec![0; compressor.gzip_compress_bound(plain.len())];
                let len = match self {
                    Self::Gzip => compressor.gzip_compress(plain, &mut packed),
                    _ => compressor.zlib_compress(plain, &mut packed),
                };
                out.extend_from_slice(&packed[..len.map_err(|error| anyhow!("{error}"))?]);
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

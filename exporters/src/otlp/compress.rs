//! Compresses whole requests, by default at the fastest level.

use std::io::Write;

use anyhow::Context;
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
                let start = out.len();
                // Spans nearly always shrink to a quarter, and clearing room for the worst case is slow.
                let packed = [plain.len() / 4 + 1024, compressor.gzip_compress_bound(plain.len())]
                    .into_iter()
                    .find_map(|room| {
                        out.resize(start + room, 0);
                        let pack = if self == Self::Gzip {
                            Compressor::gzip_compress
                        } else {
                            Compressor::zlib_compress
                        };
                        pack(&mut compressor, plain, &mut out[start..]).ok()
                    });
                out.truncate(start + packed.context("the compressor ran out of room")?);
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

//! Finds where the whole records of an output file end, so that none is appended after a torn one.
//!
//! A record is a line, or a gzip member or zstd frame that holds one. The queue lets go of its spans
//! only once it is synced, so a torn record is always written again.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;

use crate::otlp::Compression;

const FIRST_WINDOW: u64 = 1 << 20;
const LINE_START: &[u8] = b"{\"resource";

pub enum Tail {
    Whole,
    /// It ends in a line that is whole, or is not ours.
    LacksNewline,
    TornAt(u64),
    /// It has another compression, or ends in damage that no crash of ours leaves.
    NotOurs,
}

impl Tail {
    pub fn of(file: &File, compression: Compression) -> io::Result<Self> {
        let len = file.metadata()?.len();
        let read = |from: u64, to: u64| {
            let mut bytes = vec![0; (to - from) as usize];
            file.read_exact_at(&mut bytes, from).map(|()| bytes)
        };
        if len > 0 && Compression::of_file(&read(0, len.min(4))?) != compression {
            return Ok(Self::NotOurs);
        }
        let mut window = FIRST_WINDOW;
        loop {
            let from = len.saturating_sub(window);
            let bytes = read(from, len)?;
            let end = match compression {
                Compression::None => memchr::memrchr(b'\n', &bytes).map(|newline| newline + 1),
                _ => last_whole_member(&bytes, compression),
            };
            if let Some(end) = end.or((from == 0).then_some(0)) {
                return Ok(match &bytes[end..] {
                    [] => Self::Whole,
                    rest if compression == Compression::None && !is_torn_line(rest) => Self::LacksNewline,
                    rest if compression != Compression::None && holds_several_lines(rest, compression) => {
                        Self::NotOurs
                    }
                    _ => Self::TornAt(from + end as u64),
                });
            }
            window *= 4;
        }
    }
}

/// A power cut can leave zeros in place of a record.
fn is_torn_line(line: &[u8]) -> bool {
    let is_ours = line.iter().zip(LINE_START).all(|(byte, expected)| byte == expected || *byte == 0);
    is_ours && serde_json::from_slice::<serde::de::IgnoredAny>(line).is_err()
}

fn holds_several_lines(torn: &[u8], compression: Compression) -> bool {
    let lines = compression.member(torn).map(|member| BufReader::new(member).split(b'\n'));
    lines.is_ok_and(|lines| lines.map_while(Result::ok).nth(1).is_some())
}

fn last_whole_member(bytes: &[u8], compression: Compression) -> Option<usize> {
    memchr::memmem::rfind_iter(bytes, compression.magic()).find_map(|start| {
        let mut rest = &bytes[start..];
        io::copy(&mut compression.member(&mut rest).ok()?, &mut io::sink()).ok()?;
        Some(bytes.len() - rest.len())
    })
}

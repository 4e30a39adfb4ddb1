//! Streams the requests in saved OTLP: protobuf, JSON or JSON Lines, plain or compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use spanway_model::{MaxDepth, Signal, json};
use spanway_settings::ByteSize;

const MAX_REQUEST: ByteSize = ByteSize::mib(256);
/// Protobuf has no mark between requests, so a long file is cut into requests of about this size.
const PROTOBUF_REQUEST_BYTES: usize = 4 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// Calls `each` with every request, as protobuf. Its errors get the file's name and position too.
pub fn read(
    paths: &[PathBuf],
    signal: Signal,
    mut each: impl FnMut(Bytes) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut progress = Progress { shown: Instant::now(), is_shown: false, bytes: 0 };
    for path in paths {
        let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
        let mut input = open(path).with_context(|| format!("cannot read {name}"))?;
        // Protobuf can begin with a newline and a brace, but its tags are control characters.
        let is_json = !input
            .fill_buf()?
            .iter()
            .take(512)
            .any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
        let mut position = u64::from(is_json);
        loop {
            let start = position;
            let mut step = || {
                let raw = if is_json {
                    next_json(&mut input, &mut position)?
                } else {
                    next_protobuf(&mut input, &mut position)?
                };
                progress.add(&name, raw.len());
                match (raw.is_empty(), is_json) {
                    (true, _) => return anyhow::Ok(false),
                    (_, true) => each(json::to_protobuf(signal, &raw, MaxDepth::HIGHEST)?.into())?,
                    (_, false) => each(raw.into())?,
                }
                Ok(true)
            };
            if !step().with_context(|| {
                format!("{name}, in the request at {} {start}", if is_json { "line" } else { "byte" })
            })? {
                break;
            }
        }
    }
    Ok(())
}

fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    let buffered = |input: Box<dyn Read>| BufReader::with_capacity(1 << 18, input);
    let mut input =
        buffered(if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) });
    Ok(Box::new(match input.fill_buf()? {
        [0x1f, 0x8b, ..] => buffered(Box::new(flate2::bufread::MultiGzDecoder::new(input))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => buffered(Box::new(zstd::Decoder::with_buffer(input)?)),
        _ => input,
    }))
}

/// The lines of the next JSON value. Empty at the end.
fn next_json(input: &mut dyn BufRead, line_number: &mut u64) -> anyhow::Result<Vec<u8>> {
    let (mut text, mut depth) = (Vec::new(), 0);
    loop {
        let start = text.len();
        if input.take(MAX_REQUEST.0).read_until(b'\n', &mut text)? == 0 {
            return Ok(text);
        }
        *line_number += 1;
        ensure!(
            text.len() < MAX_REQUEST.get(),
            "it is larger than {MAX_REQUEST}, or a brace is never closed"
        );
        if text.trim_ascii().is_empty() {
            text.clear();
            continue;
        }
        let (mut in_string, mut is_escaped) = (false, false);
        for &byte in &text[start..] {
            match byte {
                _ if is_escaped => is_escaped = false,
                b'\\' => is_escaped = true,
                b'"' => in_string = !in_string,
                b'{' | b'}' if !in_string => depth += if byte == b'{' { 1 } else { -1 },
                _ => {}
            }
        }
        // A line that ends inside a string is broken, and the parser will say so.
        if depth <= 0 || in_string {
            return Ok(text);
        }
    }
}

/// The next top-level fields, which form a request of their own. Empty at the end.
fn next_protobuf(input: &mut dyn BufRead, offset: &mut u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < PROTOBUF_REQUEST_BYTES && input.take(1).read_to_end(&mut bytes)? == 1 {
        let (start, here) = (bytes.len(), *offset + bytes.len() as u64 - 1);
        ensure!(
            bytes[start - 1] == 0x0a,
            "byte {here} does not begin OTLP protobuf, and the file is not UTF-8 JSON"
        );
        while input.take(1).read_to_end(&mut bytes)? == 1
            && bytes.len() - start < 10
            && bytes.last() >= Some(&0x80)
        {}
        match prost::decode_length_delimiter(&bytes[start..]) {
            Ok(len) if len > MAX_REQUEST.get() => {
                bail!("the message at byte {here} is larger than {MAX_REQUEST}")
            }
            Ok(len) if input.take(len as u64).read_to_end(&mut bytes)? == len => {}
            _ => bail!("the message at byte {here} is cut off"),
        }
    }
    *offset += bytes.len() as u64;
    Ok(bytes)
}

/// One line on a terminal, which is erased at the end.
struct Progress {
    shown: Instant,
    is_shown: bool,
    bytes: u64,
}

impl Progress {
    fn add(&mut self, name: &str, bytes: usize) {
        self.bytes += bytes as u64;
        if self.shown.elapsed() >= PROGRESS_INTERVAL {
            (self.shown, self.is_shown) = (Instant::now(), io::stderr().is_terminal());
            if self.is_shown {
                let _ =
                    write!(io::stderr(), "\x1b[K{} read; at {}\r", ByteSize(self.bytes), name.escape_debug());
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(io::stderr(), "\x1b[K");
        }
    }
}

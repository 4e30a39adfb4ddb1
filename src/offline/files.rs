//! Streams the requests in saved OTLP: protobuf, JSON or JSON Lines, plain or compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use spanway_exporters::otlp::Compression;
use spanway_model::{DecodeError, MaxDepth, Signal, items, json};
use spanway_settings::ByteSize;

use super::members::{Damage, Members};
use super::progress::Progress;

const MAX_REQUEST: ByteSize = ByteSize::mib(256);
/// Protobuf has no mark between requests, so a long file is cut into requests of about this size.
const PROTOBUF_REQUEST_BYTES: usize = 4 << 20;
/// How every line of the file exporter begins, and where reading goes on after damage.
const REQUEST_START: &[u8] = b"{\"resource";

/// Some of the input could not be read. All the rest has been.
#[derive(Debug, thiserror::Error)]
#[error("{first}{}", if *.places > 1 { format!("; {} more places are damaged too", .places - 1) } else { String::new() })]
pub struct Damaged {
    first: String,
    places: u64,
}

/// Calls `each` with every whole request, as protobuf, after the index of its file. A
/// [`DecodeError`] from `each` counts as damage, and any other error ends the reading.
pub fn read(
    paths: &[PathBuf],
    signal: Signal,
    mut each: impl FnMut(usize, Bytes) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut progress, mut damaged) = (Progress::start(), None::<Damaged>);
    for (index, path) in paths.iter().enumerate() {
        let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
        let mut note = |what: String| {
            tracing::warn!("skipped a damaged part of {name}, {what}");
            damaged.get_or_insert_with(|| Damaged { first: format!("{name}, {what}"), places: 0 }).places +=
                1;
        };
        let (mut input, broken_members) = open(path).with_context(|| format!("cannot read {name}"))?;
        // Protobuf can begin with a newline and a brace, but its tags are control characters.
        let start = input.fill_buf()?;
        let is_json = begins_request(start)
            || !start.iter().take(512).any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
        let mut position = u64::from(is_json);
        loop {
            let place = format!("in the request at {} {position}", if is_json { "line" } else { "byte" });
            let mut raw = Vec::new();
            let next = if is_json { next_json } else { next_protobuf };
            let ended = next(&mut input, &mut position, &mut raw).err();
            progress.add(&name, raw.len());
            let faults =
                use_whole_parts(raw.as_slice(), is_json, signal, &mut |request| each(index, request))?;
            faults.into_iter().for_each(|fault| note(format!("{place}: {fault}")));
            if let Some(error) = &ended {
                note(format!("{place}: {error:#}"));
            }
            if raw.is_empty() || ended.is_some() {
                break;
            }
        }
        broken_members.take().into_iter().for_each(note);
    }
    damaged.map_or(Ok(()), |damaged| Err(damaged.into()))
}

/// Tries `raw` as one request, and failing that, each request within it. Gives the faults.
fn use_whole_parts(
    raw: &[u8],
    is_json: bool,
    signal: Signal,
    each: &mut dyn FnMut(Bytes) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<DecodeError>> {
    let mut attempt = |raw: &[u8]| {
        let request = match is_json {
            true => json::to_protobuf(signal, raw, MaxDepth::HIGHEST).map(Bytes::from),
            false => Ok(Bytes::copy_from_slice(raw)),
        };
        request
            .map_err(anyhow::Error::from)
            .and_then(&mut *each)
            .err()
            .map(anyhow::Error::downcast)
            .transpose()
    };
    let Some(fault) = (!raw.is_empty()).then(|| attempt(raw)).transpose()?.flatten() else {
        return Ok(Vec::new());
    };
    let parts: Vec<_> = if is_json {
        let starts =
            memchr::memmem::find_iter(raw, REQUEST_START).filter(|&at| at > 0 && begins_request(&raw[at..]));
        let cuts: Vec<_> = [0].into_iter().chain(starts).chain([raw.len()]).collect();
        cuts.windows(2).map(|cut| &raw[cut[0]..cut[1]]).collect()
    } else {
        items::groups(raw).collect()
    };
    if parts.len() < 2 {
        return Ok(vec![fault]);
    }
    parts.into_iter().filter_map(|part| attempt(part).transpose()).collect()
}

/// `{"resourceSpans"` does, and `{"resource"` does not.
fn begins_request(text: &[u8]) -> bool {
    text.strip_prefix(REQUEST_START).is_some_and(|rest| rest.first().is_some_and(|next| *next != b'"'))
}

fn open(path: &Path) -> io::Result<(Box<dyn BufRead>, Damage)> {
    let buffered = |input: Box<dyn Read>| BufReader::with_capacity(1 << 18, input);
    let mut input =
        buffered(if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) });
    let damage = Damage::default();
    Ok(match Compression::of_file(input.fill_buf()?) {
        Compression::None => (Box::new(input), damage),
        compression => {
            (Box::new(buffered(Box::new(Members::new(compression, input, damage.clone())))), damage)
        }
    })
}

/// Reads the lines of the next JSON value. There are none at the end.
fn next_json(input: &mut dyn BufRead, line_number: &mut u64, text: &mut Vec<u8>) -> anyhow::Result<()> {
    let mut depth = 0;
    loop {
        let start = text.len();
        if input.take(MAX_REQUEST.0).read_until(b'\n', text)? == 0 {
            return Ok(());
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
        if depth <= 0 || in_string || begins_request(input.fill_buf()?) {
            return Ok(());
        }
    }
}

/// Reads the next whole top-level fields, which form a request of their own. There are none at the end.
fn next_protobuf(input: &mut dyn BufRead, offset: &mut u64, request: &mut Vec<u8>) -> anyhow::Result<()> {
    while request.len() < PROTOBUF_REQUEST_BYTES && !input.fill_buf()?.is_empty() {
        let start = request.len();
        next_field(input, *offset, request).inspect_err(|_| request.truncate(start))?;
        *offset += (request.len() - start) as u64;
    }
    Ok(())
}

fn next_field(input: &mut dyn BufRead, here: u64, bytes: &mut Vec<u8>) -> anyhow::Result<()> {
    input.take(1).read_to_end(bytes)?;
    ensure!(
        bytes.last() == Some(&0x0a),
        "byte {here} does not begin OTLP protobuf, and the file is not UTF-8 JSON"
    );
    let start = bytes.len();
    while input.take(1).read_to_end(bytes)? == 1 && bytes.len() - start < 10 && bytes.last() >= Some(&0x80) {}
    match prost::decode_length_delimiter(&bytes[start..]) {
        Ok(len) if len > MAX_REQUEST.get() => {
            bail!("the message at byte {here} is larger than {MAX_REQUEST}")
        }
        Ok(len) if input.take(len as u64).read_to_end(bytes)? == len => Ok(()),
        _ => bail!("the message at byte {here} is cut off"),
    }
}

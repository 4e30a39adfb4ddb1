//! Reading frames from a segment file, past any damage.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use bytes::{Buf, Bytes};

use crate::Position;
use crate::folder::{Folder, segment_name};
use crate::frame::{Decoded, Frame, MAGIC};

const WINDOW: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub start: Position,
    /// Where its last synced frame ends.
    pub end: u64,
}

impl Segment {
    pub fn empty(start: Position) -> Self {
        Self { start, end: start.offset }
    }

    pub fn len(self) -> u64 {
        self.end - self.start.offset
    }

    /// The intact frames from `offset` on. A file that is gone has none.
    pub fn scan(self, folder: &Folder, offset: u64) -> io::Result<Scan> {
        let file = match File::open(folder.path().join(segment_name(self.start))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            file => Some(file?),
        };
        Ok(Scan { file, segment: self, offset: offset.max(self.start.offset), window: Bytes::new() })
    }
}

pub struct Scan {
    file: Option<File>,
    segment: Segment,
    offset: u64,
    /// The bytes from `offset` on that have been read.
    window: Bytes,
}

impl Scan {
    pub fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        while self.offset < self.segment.end {
            let skipped = match Frame::decode(&self.window, self.offset) {
                Decoded::Frame(frame) => {
                    self.advance(frame.len() as usize);
                    return Ok(Some(frame));
                }
                Decoded::Needs(len) if self.fill(len)? => continue,
                _ if self.window.is_empty() => break,
                _ => self.window[1..]
                    .iter()
                    .position(|&byte| byte == MAGIC[0])
                    .map_or(self.window.len(), |at| at + 1),
            };
            self.advance(skipped);
        }
        Ok(None)
    }

    fn advance(&mut self, len: usize) {
        self.window.advance(len);
        self.offset += len as u64;
    }

    /// Whether the window now has `len` bytes.
    fn fill(&mut self, len: usize) -> io::Result<bool> {
        let left = self.segment.end - self.offset;
        let Some(file) = self.file.as_mut().filter(|_| len as u64 <= left) else { return Ok(false) };
        let wanted = left.min(len.max(WINDOW) as u64);
        let mut bytes = Vec::with_capacity(wanted as usize);
        file.seek(SeekFrom::Start(self.offset - self.segment.start.offset))?;
        file.take(wanted).read_to_end(&mut bytes)?;
        self.window = bytes.into();
        Ok(self.window.len() >= len)
    }
}

//! The file of the newest segment, written so that the kernel has little to do.

use std::fs::File;
use std::io::{self, IoSlice};

use crate::Record;
use crate::frame::Frame;

/// A sync that changes a file's size costs twice one that does not, so small writes bring zeros
/// after them, for the next ones to overwrite.
static PADDING: [u8; 64 << 10] = [0; _];
const SMALL_WRITE: u64 = 16 << 10;
const MAX_SLICES: usize = 1024;

pub struct Tail {
    file: File,
    /// Where its synced frames end, and where its padding does.
    end: u64,
    padded_end: u64,
}

impl Tail {
    /// `file` must be empty.
    pub fn new(file: File) -> Self {
        Self { file, end: 0, padded_end: 0 }
    }

    /// Writes and syncs. After an error it must be dropped.
    pub fn append(&mut self, frames: &[Frame]) -> io::Result<()> {
        let headers: Vec<_> = frames
            .iter()
            .map(|frame| (frame.header(), frame.records.iter().map(Record::header).collect::<Vec<_>>()))
            .collect();
        let mut slices = Vec::new();
        for (frame, (header, record_headers)) in frames.iter().zip(&headers) {
            slices.push(IoSlice::new(header));
            for (record, header) in frame.records.iter().zip(record_headers) {
                slices.extend([IoSlice::new(header), IoSlice::new(&record.bytes)]);
            }
        }
        let end = self.end + frames.iter().map(Frame::len).sum::<u64>();
        if end > self.padded_end && end - self.end < SMALL_WRITE {
            slices.push(IoSlice::new(&PADDING));
            self.padded_end = end + PADDING.len() as u64;
        }
        let (mut rest, mut at) = (&mut slices[..], self.end);
        while !rest.is_empty() {
            let written = rustix::io::retry_on_intr(|| {
                rustix::io::pwritev(&self.file, &rest[..rest.len().min(MAX_SLICES)], at)
            })?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            IoSlice::advance_slices(&mut rest, written);
            at += written as u64;
        }
        self.file.sync_data()?;
        #[cfg(target_os = "linux")]
        self.forget_pages(end);
        self.end = end;
        Ok(())
    }

    /// Readers that keep up never read the file. Freeing its pages at once lets the kernel use the
    /// same few over and over, which costs far less than finding and clearing new ones.
    #[cfg(target_os = "linux")]
    fn forget_pages(&self, end: u64) {
        let [from, to] = [self.end, end].map(|offset| offset >> 20 << 20);
        if let Some(len) = std::num::NonZeroU64::new(to - from) {
            let _ = rustix::fs::fadvise(&self.file, from, Some(len), rustix::fs::Advice::DontNeed);
        }
    }
}

impl Drop for Tail {
    /// Cuts off the padding, and whatever a failed write left.
    fn drop(&mut self) {
        let _ = self.file.set_len(self.end);
    }
}

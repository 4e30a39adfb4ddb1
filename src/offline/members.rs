//! Decompresses a run of gzip members or zstd frames, and goes on after a damaged one.

use std::cell::RefCell;
use std::io::{self, BufRead, Read};
use std::rc::Rc;

use spanway_exporters::otlp::Compression;

/// A decoder can read past the tear, into whole members, before it fails. This much can be read again.
const LOOK_BACK: usize = 8 << 20;
const READ_BYTES: u64 = 1 << 18;

/// Where members were damaged, in words.
pub type Damage = Rc<RefCell<Vec<String>>>;

pub struct Members {
    compression: Compression,
    input: Rc<RefCell<Rewindable>>,
    member: Option<Box<dyn Read>>,
    damage: Damage,
}

struct Rewindable {
    source: Box<dyn Read>,
    /// From the start of the current member, or at least the last `LOOK_BACK` bytes.
    bytes: Vec<u8>,
    read: usize,
    /// The offset of `bytes` in the file.
    offset: u64,
}

impl Members {
    pub fn new(compression: Compression, source: impl Read + 'static, damage: Damage) -> Self {
        let input = Rewindable { source: Box::new(source), bytes: Vec::new(), read: 0, offset: 0 };
        Self { compression, input: Rc::new(input.into()), member: None, damage }
    }
}

impl Read for Members {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let member = match &mut self.member {
                Some(member) => member,
                None if out.is_empty() || self.input.borrow_mut().begin_member()? == 0 => return Ok(0),
                None => {
                    let view = View { input: self.input.clone(), window: Vec::new(), used: 0 };
                    self.member.insert(self.compression.member(view)?)
                }
            };
            match member.read(out) {
                Ok(0) => self.member = None,
                Ok(len) => return Ok(len),
                Err(error) => {
                    self.member = None;
                    let mut input = self.input.borrow_mut();
                    self.damage
                        .borrow_mut()
                        .push(format!("in the compressed data after byte {}: {error}", input.offset));
                    input.skip_to(self.compression.magic())?;
                    // Ends the torn line.
                    return (&b"\n"[..]).read(out);
                }
            }
        }
    }
}

impl Rewindable {
    fn forget(&mut self, len: usize) {
        self.bytes.drain(..len);
        (self.read, self.offset) = (self.read.saturating_sub(len), self.offset + len as u64);
    }

    fn read_more(&mut self) -> io::Result<usize> {
        (&mut self.source).take(READ_BYTES).read_to_end(&mut self.bytes)
    }

    fn unread(&mut self) -> io::Result<&[u8]> {
        if self.read == self.bytes.len() {
            if self.read > 2 * LOOK_BACK {
                self.forget(LOOK_BACK);
            }
            self.read_more()?;
        }
        Ok(&self.bytes[self.read..])
    }

    /// Gives 0 at the end of the file.
    fn begin_member(&mut self) -> io::Result<usize> {
        self.forget(self.read);
        self.unread().map(<[u8]>::len)
    }

    /// Goes to the first `magic` after the start of the current member, or to the end.
    fn skip_to(&mut self, magic: &[u8]) -> io::Result<()> {
        self.forget(self.bytes.len().min(1));
        self.read = loop {
            if let Some(start) = memchr::memmem::find(&self.bytes, magic) {
                break start;
            }
            self.forget(self.bytes.len().saturating_sub(magic.len()));
            if self.read_more()? == 0 {
                break self.bytes.len();
            }
        };
        Ok(())
    }
}

/// The shared input, for a decoder to own. Only what the decoder consumes counts as read.
struct View {
    input: Rc<RefCell<Rewindable>>,
    window: Vec<u8>,
    used: usize,
}

impl BufRead for View {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.used == self.window.len() {
            let mut input = self.input.borrow_mut();
            let unread = input.unread()?;
            (self.window, self.used) = (unread[..unread.len().min(1 << 14)].to_vec(), 0);
        }
        Ok(&self.window[self.used..])
    }

    fn consume(&mut self, len: usize) {
        self.used += len;
        self.input.borrow_mut().read += len;
    }
}

impl Read for View {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(out).inspect(|&len| self.consume(len))
    }
}

//! The processors' state at one position, so that start-up replays only what came after it.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use bytes::{Buf, Bytes};

use crate::folder::{Draft, Folder};
use crate::frame::{Body, Decoded, Frame, HEADER_LEN};
use crate::{Position, Record};

const NAME: &str = "state";

/// The file is the position's offset, then one frame that claims to stand there.
const HEAD_LEN: usize = 8 + HEADER_LEN;

/// State that has been written out, record by record so that it is never in memory twice, and
/// whose position is not known yet.
pub struct Snapshot(pub(crate) Option<io::Result<Written>>);

pub struct Written {
    draft: Draft,
    frame: Frame,
}

pub fn write(folder: &Folder, records: impl Iterator<Item = Record>) -> io::Result<Written> {
    let (draft, mut body) = (folder.draft(NAME)?, Body::default());
    let mut out = BufWriter::new(&draft.file);
    out.write_all(&[0; HEAD_LEN])?;
    for record in records {
        body.add(&record);
        out.write_all(&record.header())?;
        out.write_all(&record.bytes)?;
    }
    out.into_inner()?;
    Ok(Written { draft, frame: body.frame() })
}

impl Written {
    /// Gives its size.
    pub fn save(mut self, position: Position) -> io::Result<u64> {
        self.frame.start = position;
        self.draft
            .file
            .write_all_at(&[&position.offset.to_le_bytes()[..], &self.frame.header()].concat(), 0)?;
        self.draft.publish().map(|()| self.frame.len())
    }
}

/// Where the snapshot stands, if its header is intact. The state itself is not read.
pub fn position(folder: &Folder) -> Option<Position> {
    let mut head = [0; HEAD_LEN];
    io::Read::read_exact(&mut fs::File::open(folder.path().join(NAME)).ok()?, &mut head).ok()?;
    let mut bytes = Bytes::copy_from_slice(&head);
    let offset = bytes.get_u64_le();
    let is_intact = !matches!(Frame::decode(&bytes, offset), Decoded::Invalid);
    is_intact.then(|| Position { offset, items: bytes.slice(8..).get_u64_le() })
}

pub fn load(folder: &Folder) -> io::Result<Option<Frame>> {
    let mut bytes = match fs::read(folder.path().join(NAME)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => Bytes::from(bytes?),
    };
    if let Ok(Decoded::Frame(frame)) = bytes.try_get_u64_le().map(|offset| Frame::decode(&bytes, offset)) {
        return Ok(Some(frame));
    }
    let path = folder.path().join(NAME);
    tracing::warn!(
        "{} is damaged: runs and waiting spans from before the oldest segment are forgotten",
        path.display()
    );
    Ok(None)
}

//! The processors' state at one position, so that start-up replays only what came after it.

use std::{fs, io};

use bytes::{Buf, Bytes};

use crate::folder::Folder;
use crate::frame::{Decoded, Frame, HEADER_LEN};
use crate::{Position, Record};

const NAME: &str = "state";

/// The file is the position's offset, then one frame that claims to stand there.
pub fn save(folder: &Folder, position: Position, records: Vec<Record>) -> io::Result<u64> {
    let mut frame = Frame::new(records, 0).checksummed();
    frame.start = position;
    let (offset, header) = (position.offset.to_le_bytes(), frame.header());
    let record_headers: Vec<_> = frame.records.iter().map(Record::header).collect();
    let records =
        frame.records.iter().zip(&record_headers).flat_map(|(record, header)| [&header[..], &record.bytes]);
    folder.replace(NAME, &[&offset[..], &header].into_iter().chain(records).collect::<Vec<_>>())?;
    Ok(frame.len())
}

/// Where the snapshot stands, if its header is intact. The state itself is not read.
pub fn position(folder: &Folder) -> Option<Position> {
    let mut head = [0; 8 + HEADER_LEN];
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

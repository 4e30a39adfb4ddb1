//! Names the pieces of one stored state.

use std::fmt;
use std::ops::Range;

pub const PIECE_LEN: usize = 512 << 10;
const FORMAT: &str = "spanway-state-2";
/// Its records are of kinds that are still read.
const OLDER_FORMAT: &str = "spanway-state-1";

/// The pieces that make up one state. It is stored as the metadata of the committed offset.
#[derive(Clone, PartialEq)]
pub struct Pointer {
    pub owner: u64,
    pub pieces: Range<u64>,
}

impl Pointer {
    pub fn for_new_owner(owner: u64) -> Self {
        Self { owner, pieces: 0..0 }
    }

    /// `None` for another program's metadata.
    pub fn parse(metadata: &str) -> Option<Self> {
        let mut words = metadata.split(' ');
        words.next().filter(|format| [FORMAT, OLDER_FORMAT].contains(format))?;
        let mut number = || words.next()?.parse().ok();
        Some(Self { owner: number()?, pieces: number()?..number()? })
    }

    /// The pointer once `state` has been written after these pieces, or in their place.
    pub fn after(&self, state: &[u8], is_whole: bool) -> Self {
        let Range { start, end } = self.pieces;
        let added = state.len().div_ceil(PIECE_LEN) as u64;
        Self { owner: self.owner, pieces: if is_whole { end } else { start }..end + added }
    }

    pub fn keys(&self, partition: i32, pieces: Range<u64>) -> impl Iterator<Item = String> + use<> {
        let owner = self.owner;
        pieces.map(move |piece| format!("{partition}/{owner}/{piece}"))
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT} {} {} {}", self.owner, self.pieces.start, self.pieces.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_released_format_is_read_and_the_newest_is_written() {
        for format in ["spanway-state-1", "spanway-state-2"] {
            let pointer = Pointer::parse(&format!("{format} 77 3 5")).unwrap();
            assert_eq!(Vec::from_iter(pointer.keys(0, pointer.pieces.clone())), ["0/77/3", "0/77/4"]);
            assert_eq!(pointer.after(b"changes", false).to_string(), "spanway-state-2 77 3 6");
        }
        assert_eq!(Pointer::for_new_owner(9).after(b"all", true).to_string(), "spanway-state-2 9 0 1");
        assert!(Pointer::parse("another-program 77 3 5").is_none());
    }
}

//! The files of one log, and their names.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::Position;

const MANIFEST: &str = "manifest";

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

/// What should be in the folder, so that a deleted file can be told from one that never was.
#[derive(Default)]
pub struct Manifest {
    pub newest_segment: u64,
    pub readers: Vec<String>,
}

impl Folder {
    /// Creates it, and any parents, for the owner alone.
    pub fn create(path: PathBuf) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn file_names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    /// Opens a file to read and write, creating it for the owner alone.
    pub fn open(&self, name: &str) -> io::Result<File> {
        OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(self.0.join(name))
    }

    /// Makes the creation and renaming of files durable.
    pub fn sync(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()
    }

    /// After a crash the file holds either the old or the new bytes.
    pub fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut draft = self.draft(name)?;
        draft.file.write_all(bytes)?;
        draft.publish()
    }

    pub fn draft(&self, name: &str) -> io::Result<Draft> {
        let file = self.open(&draft_name(name))?;
        file.set_len(0)?;
        Ok(Draft { file, folder: self.clone(), name: name.to_owned() })
    }

    pub fn remove(&self, name: &str) {
        match fs::remove_file(self.0.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!("cannot delete {}: {error}", self.0.join(name).display());
            }
            _ => {}
        }
    }

    pub fn manifest(&self) -> Option<Manifest> {
        let text = fs::read_to_string(self.0.join(MANIFEST)).ok()?;
        let (checksum, body) = text.split_once('\n')?;
        (checksum.parse() == Ok(crc32fast::hash(body.as_bytes()))).then_some(())?;
        let mut lines = body.lines();
        Some(Manifest {
            newest_segment: lines.next()?.parse().ok()?,
            readers: lines.map(str::to_owned).collect(),
        })
    }

    /// Best effort: it only sharpens reports, and a full disk must not stop what calls it.
    pub fn save_manifest(&self, Manifest { newest_segment, readers }: &Manifest) {
        let body = format!("{newest_segment}\n{}", readers.join("\n"));
        let text = format!("{}\n{body}", crc32fast::hash(body.as_bytes()));
        let _ = self.open(MANIFEST).and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            file.set_len(text.len() as u64)
        });
    }
}

/// The next version of a file. Dropped unpublished, it is deleted.
pub struct Draft {
    pub file: File,
    folder: Folder,
    name: String,
}

impl Draft {
    pub fn publish(self) -> io::Result<()> {
        self.file.sync_data()?;
        fs::rename(self.folder.0.join(draft_name(&self.name)), self.folder.0.join(&self.name))?;
        self.folder.sync()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.folder.remove(&draft_name(&self.name));
    }
}

fn draft_name(name: &str) -> String {
    format!("{name}.new")
}

pub fn segment_name(start: Position) -> String {
    format!("{:016x}-{:016x}.log", start.offset, start.items)
}

pub fn segment_start(name: &str) -> Option<Position> {
    let (offset, items) = name.strip_suffix(".log")?.split_once('-')?;
    let number = |digits| u64::from_str_radix(digits, 16).ok().filter(|number| *number < 1 << 62);
    Some(Position { offset: number(offset)?, items: number(items)? })
        .filter(|start| segment_name(*start) == name)
}

/// A component's id as a file name. Ids cannot hold `+`, so the change can be undone.
pub fn escape(id: &str) -> String {
    id.replace('/', "+")
}

pub fn unescape(name: &str) -> String {
    name.replace('+', "/")
}

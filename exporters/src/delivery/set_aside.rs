//! Keeps the spans that a backend will not take, as OTLP files that `spanway send` can redeliver.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::ledger::{Ledger, Outcome};
use crate::ExportError;

const MAX_BYTES: u64 = 256 << 20;

pub struct SetAside(Option<Mutex<PathBuf>>);

impl SetAside {
    pub fn new(folder: Option<PathBuf>) -> Self {
        // A file of its own, so that nothing follows a request that a crash has torn.
        let name = format!("{}.pb", jiff::Timestamp::now().strftime("%FT%H-%M-%S%.3f"));
        Self(folder.map(|folder| folder.join(name).into()))
    }

    pub fn keep(&self, ledger: &Ledger, request: &[u8], error: &ExportError) -> Outcome {
        let (exporter, file) = (ledger.exporter(), self.0.as_ref().map(Mutex::lock));
        match file
            .as_ref()
            .map_or(Err(io::Error::other("storage is in memory")), |file| append(file, request))
        {
            Ok(file) => {
                tracing::warn!(
                    "exporter {exporter}: set aside in {} what the backend will not take: {error}",
                    file.display()
                );
                Outcome::SetAside
            }
            Err(cause) => {
                tracing::warn!(
                    "exporter {exporter}: dropped what the backend will not take ({error}), since it cannot be set aside: {cause}"
                );
                Outcome::Dropped("rejected")
            }
        }
    }
}

/// OTLP requests that are joined end to end are one request.
fn append<'a>(path: &'a Path, request: &[u8]) -> io::Result<&'a Path> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let used: u64 =
        fs::read_dir(folder)?.flatten().filter_map(|entry| Some(entry.metadata().ok()?.len())).sum();
    if used + request.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!(
            "{} holds 256 MiB; send or delete its files",
            folder.display()
        )));
    }
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    let len = file.metadata()?.len();
    file.write_all(request).and_then(|()| file.sync_data()).inspect_err(|_| drop(file.set_len(len)))?;
    Ok(path)
}

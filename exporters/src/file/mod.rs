//! The `file` exporter: OTLP/JSON Lines, as the Collector's file exporter writes them.

mod tail;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use spanway_model::{Signal, json};
use spanway_settings::{NoEffect, no_effect, present};

use self::tail::Tail;
use crate::otlp::Compression;
use crate::{ExportError, Exporter, PartialSuccess};

const STAMP: &str = "%Y-%m-%dT%H-%M-%S%.3f";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    path: PathBuf,
    #[serde(deserialize_with = "present")]
    rotation: Option<Rotation>,
    /// `zstd` or `gzip`. The file is a stream that the usual tools can read.
    compression: Option<Compression>,
    /// Only `json`.
    format: Option<Format>,
    /// Lines are always appended, since the file may hold spans that the queue has let go.
    append: Option<bool>,
    create_directory: Option<bool>,
    flush_interval: NoEffect,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Rotation {
    max_megabytes: u64,
    /// Rotated files older than this are deleted. 0 keeps them.
    max_days: u64,
    /// The most rotated files to keep. 0 keeps all.
    max_backups: usize,
    localtime: NoEffect,
}

impl Default for Rotation {
    fn default() -> Self {
        Self { max_megabytes: 100, max_days: 0, max_backups: 100, localtime: NoEffect::default() }
    }
}

impl Config {
    pub fn keys_with_no_effect(&self) -> Vec<String> {
        let has_localtime =
            self.rotation.as_ref().is_some_and(|rotation| !no_effect!(rotation; localtime).is_empty());
        let others = [(self.append == Some(false), "append"), (has_localtime, "rotation.localtime")];
        let others = others.into_iter().filter(|(is_set, _)| *is_set).map(|(_, key)| key);
        no_effect!(self; flush_interval).into_iter().chain(others).map(str::to_owned).collect()
    }
}

pub struct FileExporter(Arc<Output>);

struct Output {
    config: Config,
    /// Opened at the first write, so that `validate` creates nothing.
    file: Mutex<Option<File>>,
}

impl FileExporter {
    pub fn new(mut config: Config) -> anyhow::Result<Self> {
        config.path = spanway_settings::in_home(config.path);
        ensure!(
            config.path.file_name().is_some() && !config.path.is_dir(),
            "path must name a file, such as spans.jsonl"
        );
        let is_stream = matches!(
            config.compression,
            None | Some(Compression::None | Compression::Gzip | Compression::Zstd)
        );
        ensure!(is_stream, "compression: expected zstd or gzip");
        if config.create_directory == Some(false) {
            fs::metadata(folder_of(&config.path))
                .context("path: its folder is missing, and create_directory is false")?;
        }
        Ok(Self(Arc::new(Output { config, file: Mutex::default() })))
    }
}

impl Exporter for FileExporter {
    fn destination(&self) -> String {
        self.0.config.path.display().to_string()
    }

    fn encode(&self, signal: Signal, request: Bytes) -> anyhow::Result<Bytes> {
        let mut line = Vec::with_capacity(request.len() * 2);
        json::from_protobuf(signal, &request, &mut line)?;
        line.push(b'\n');
        let Some(compression) = self.0.config.compression else { return Ok(line.into()) };
        let mut packed = Vec::new();
        compression.compress(1, false, &line, &mut packed)?;
        Ok(packed.into())
    }

    fn send(
        &self,
        _: Signal,
        line: Bytes,
        _: Duration,
    ) -> BoxFuture<'_, Result<PartialSuccess, ExportError>> {
        let output = self.0.clone();
        Box::pin(async move {
            let written =
                tokio::task::spawn_blocking(move || output.append(&line)).await.map_err(io::Error::other);
            let failed =
                |error| ExportError::try_later(format!("cannot write {}: {error}", self.destination()));
            written.flatten().map(|()| PartialSuccess::default()).map_err(failed)
        })
    }

    fn is_sequential(&self) -> bool {
        true
    }
}

impl Output {
    fn append(&self, line: &[u8]) -> io::Result<()> {
        let mut slot = self.file.lock();
        // Something else may have moved or deleted the file.
        let is_at_path =
            |file: &File| Some(file.metadata().ok()?.ino() == fs::metadata(&self.config.path).ok()?.ino());
        let mut file =
            slot.take().filter(|file| is_at_path(file) == Some(true)).map_or_else(|| self.open(), Ok)?;
        let before = file.metadata()?;
        let is_due = |rotation: &&Rotation| {
            before.len() > 0
                && before.len() + line.len() as u64 > rotation.max_megabytes.max(1).saturating_mul(1 << 20)
        };
        let mut len = before.len();
        if let Some(rotation) = self.config.rotation.as_ref().filter(is_due) {
            self.rotate(rotation)?;
            (file, len) = (self.open()?, 0);
        }
        // The queue lets go of these spans once this returns. Pipes and terminals cannot be synced.
        let written =
            file.write_all(line).and_then(|()| if before.is_file() { file.sync_data() } else { Ok(()) });
        written.inspect_err(|_| drop(file.set_len(len)))?;
        *slot = Some(file);
        Ok(())
    }

    fn open(&self) -> io::Result<File> {
        let path = &self.config.path;
        fs::create_dir_all(folder_of(path))?;
        let open = || OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        let mut file = open()?;
        if !file.metadata()?.is_file() {
            return Ok(file);
        }
        match Tail::of(&File::open(path)?, self.config.compression.unwrap_or(Compression::None))? {
            Tail::Whole => {}
            Tail::LacksNewline => file.write_all(b"\n")?,
            Tail::TornAt(len) => {
                tracing::warn!(
                    "cut a half-written record from the end of {}; it is written again",
                    path.display()
                );
                file.set_len(len)?;
            }
            Tail::NotOurs => {
                let moved = self.move_aside()?;
                tracing::warn!(
                    "{} is damaged or has another compression, so it is now {}",
                    path.display(),
                    moved.display()
                );
                file = open()?;
            }
        }
        Ok(file)
    }

    /// What stands before and after the time in a rotated file's name.
    fn backup_affixes(&self) -> (String, String) {
        let path = &self.config.path;
        let suffix = path.extension().map(|ending| format!(".{}", ending.to_string_lossy()));
        (format!("{}-", path.file_stem().unwrap_or_default().to_string_lossy()), suffix.unwrap_or_default())
    }

    /// `spans.jsonl` becomes `spans-2027-01-02T15-04-05.000.jsonl`.
    fn move_aside(&self) -> io::Result<PathBuf> {
        let (path, (prefix, suffix)) = (&self.config.path, self.backup_affixes());
        let times = (0..).map(|millis| jiff::Timestamp::now() + Duration::from_millis(millis));
        let mut names =
            times.map(|time| path.with_file_name(format!("{prefix}{}{suffix}", time.strftime(STAMP))));
        let name = names.find(|name| !name.exists()).unwrap_or_default();
        fs::rename(path, &name).map(|()| name)
    }

    fn rotate(&self, rotation: &Rotation) -> io::Result<()> {
        self.move_aside()?;
        let (path, (prefix, suffix)) = (&self.config.path, self.backup_affixes());
        let is_backup = |name: &str| {
            let stamp = name.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(&suffix));
            stamp.is_some_and(|stamp| jiff::civil::DateTime::strptime(STAMP, stamp).is_ok())
        };
        let entries = fs::read_dir(folder_of(path))?.flatten();
        let mut backups: Vec<_> =
            entries.filter(|entry| is_backup(&entry.file_name().to_string_lossy())).collect();
        backups.sort_by_key(|entry| std::cmp::Reverse(entry.file_name()));
        for (newer, backup) in backups.iter().enumerate() {
            let age_days = backup.metadata()?.modified()?.elapsed().unwrap_or_default().as_secs() / 86_400;
            if (1..=newer).contains(&rotation.max_backups) || (1..=age_days).contains(&rotation.max_days) {
                fs::remove_file(backup.path())?;
            }
        }
        Ok(())
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

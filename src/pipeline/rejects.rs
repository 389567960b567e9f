//! Where skipped records go. The file is only ever appended to, and only if it is empty or holds rejects already.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::stream::{OnBadRecord, Stream};
use crate::text::count;

const ENTRY_START: &[u8] = br#"{"place":"#;

#[derive(Serialize)]
pub struct Reject<'a> {
    pub place: &'a str,
    pub stream: Option<&'a str>,
    pub reason: &'a str,
    /// The record is kept as text, since it need not be JSON.
    pub record: &'a str,
}

pub struct Rejects {
    path: PathBuf,
    /// The policy for a record whose stream is not known.
    fallback: OnBadRecord,
    file: Option<File>,
    added: u64,
    durable: u64,
}

impl Rejects {
    pub fn new(path: PathBuf, fallback: OnBadRecord) -> Self {
        Self { path, fallback, file: None, added: 0, durable: 0 }
    }

    /// Returns the same settings for another run, with nothing counted yet.
    pub fn for_next_run(&self) -> Self {
        Self::new(self.path.clone(), self.fallback)
    }

    pub fn skips(&self, stream: Option<&Stream>) -> bool {
        stream.map_or(self.fallback, |stream| stream.options.on_bad_record) == OnBadRecord::Skip
    }

    pub fn add(&mut self, reject: &Reject<'_>, warnings: &Warnings) -> Result<()> {
        self.append(reject).map_err(|cause| self.unwritable(cause).at(reject.place))?;
        self.added += 1;
        if self.added == 1 {
            let Reject { place, reason, .. } = reject;
            warnings.warn(format!("{place}: {reason}; this and any later bad records are skipped"));
        }
        Ok(())
    }

    fn append(&mut self, reject: &Reject<'_>) -> io::Result<()> {
        let mut line = serde_json::to_vec(reject)?;
        line.push(b'\n');
        let file = match &mut self.file {
            Some(file) => file,
            unopened => unopened.insert(open(&self.path)?),
        };
        // In one write, so that two processes do not mix their lines.
        file.write_all(&line)
    }

    pub fn make_durable(&mut self) -> Result<()> {
        if let Some(file) = self.file.as_ref().filter(|_| self.durable < self.added) {
            file.sync_data().map_err(|cause| self.unwritable(cause))?;
            self.durable = self.added;
        }
        Ok(())
    }

    /// Says how many records were skipped, if any were.
    pub fn report(&self) {
        if self.added > 0 {
            tracing::info!("skipped {}: see {}", count(self.added, "bad record"), self.path.display());
        }
    }

    fn unwritable(&self, cause: io::Error) -> Error {
        Error::io(ErrorKind::Io, format_args!("cannot keep a bad record in {}", self.path.display()), cause)
            .advise("Set `rejects_file` to a file of its own, in a folder that can be written.")
    }
}

fn open(path: &Path) -> io::Result<File> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.read(true).append(true).create(true).open(path)?;
    let mut start = Vec::new();
    (&file).take(ENTRY_START.len() as u64).read_to_end(&mut start)?;
    if !ENTRY_START.starts_with(&start) {
        return Err(io::Error::other("it holds something other than rejects"));
    }
    if start.is_empty() {
        // A new file's name is durable once its folder is. Not every system can sync a folder.
        File::open(path.with_file_name(".")).and_then(|folder| folder.sync_all()).ok();
        return Ok(file);
    }
    // A killed process may have left half a line.
    let mut last = [0];
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut last)?;
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(file)
}

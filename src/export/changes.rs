//! The file of `--changes`. It holds the names of people's columns and digests of their cells as they were last exported.

use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Record;
use super::names::{ExportedColumn, Names};
use crate::error::{Error, ErrorKind, Result};

const FORMAT: u32 = 1;
/// The digest of a row in which people have no cell.
const EMPTY: u64 = 0;

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    format: u32,
    spreadsheet: String,
    /// The tab's name in the config, which outlasts a new title.
    tab: String,
    /// Each row's id with the digest of people's cells in it, in ascending order.
    rows: Vec<(u64, u64)>,
    #[serde(default)]
    columns: Vec<ExportedColumn>,
}

pub struct Changes {
    path: PathBuf,
    saved: Saved,
    pub names: Names,
    /// For each saved row, whether its id is still in the tab.
    is_present: Vec<bool>,
    rows: Vec<(u64, u64)>,
}

impl Changes {
    /// A file that is missing or empty means that nothing has been exported yet.
    pub fn open(path: PathBuf, spreadsheet: &str) -> Result<Self> {
        let unusable = |cause: io::Error| refusal(&path, cause).advise("Name a file in a folder that can be written.");
        let file = match File::open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            file => Some(file.map_err(unusable)?),
        };
        let first = Saved { format: FORMAT, spreadsheet: spreadsheet.into(), ..Saved::default() };
        let mut saved = match file {
            Some(_) if !path.is_file() => return Err(refusal(&path, "it is not a regular file")),
            Some(file) if file.metadata().map_err(unusable)?.len() > 0 => read(file, &path)?,
            _ => first,
        };
        if saved.spreadsheet != spreadsheet {
            return Err(refusal(&path, "it follows another spreadsheet").advise("Use one file for each tab."));
        }
        saved.rows.sort_unstable();
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // A folder that cannot be written must show before anything is printed.
        tempfile::tempfile_in(folder).map_err(unusable)?;
        Ok(Self {
            names: Names::new(std::mem::take(&mut saved.columns)),
            is_present: vec![false; saved.rows.len()],
            saved,
            rows: Vec::new(),
            path,
        })
    }

    /// Refuses a file that follows another tab.
    pub fn claim(&mut self, tab: &str) -> Result<()> {
        let old = std::mem::replace(&mut self.saved.tab, tab.into());
        if old.is_empty() || old.to_lowercase() == tab.to_lowercase() {
            return Ok(());
        }
        Err(refusal(&self.path, format!("it follows the tab {old:?}, not {tab:?}"))
            .advise("Use one file for each tab."))
    }

    /// Gives people's cells in a row their columns' first names, and returns whether they differ from the last export.
    pub fn differs(&mut self, record: &mut Record) -> bool {
        self.names.apply(record);
        // A sum, so that moving a column is no change.
        let digests =
            record.peoples_cells.iter().map(|(label, value)| xxh3_64(format!("{label}\0{}", value.json()).as_bytes()));
        let row = (record.id, digests.fold(EMPTY, u64::wrapping_add));
        let old = &self.saved.rows;
        let copies = old.partition_point(|old| old.0 < record.id)..old.partition_point(|old| old.0 <= record.id);
        self.is_present[copies.clone()].fill(true);
        // An empty copy of a row must not pass for the clearing of another.
        if row.1 != EMPTY || record.is_repeated {
            self.rows.push(row);
        }
        let old = &old[copies];
        if row.1 == EMPTY && old.is_empty() { false } else { !old.contains(&row) }
    }

    /// Replaces the file in one step. A record that has left the tab is kept in it, since it may return.
    pub fn save(self) -> Result<()> {
        let Self { path, names, mut saved, is_present, rows } = self;
        saved.columns = names.into_columns();
        let mut is_present = is_present.into_iter();
        saved.rows.retain(|_| is_present.next() == Some(false));
        saved.rows.extend(rows);
        saved.rows.sort_unstable();
        let write = || -> io::Result<()> {
            // The name is always the same, so the next export replaces what a killed one has left.
            let next = path.with_added_extension("new");
            let mut out = BufWriter::new(File::create(&next)?);
            serde_json::to_writer(&mut out, &saved)?;
            out.into_inner()?.sync_all()?;
            std::fs::rename(next, &path)
        };
        write().map_err(|cause| {
            Error::new(ErrorKind::Io, format!("--changes {}: {cause}", path.display()))
                .advise("The file is as it was, so the next export prints these rows again.")
        })
    }
}

fn read(file: File, path: &Path) -> Result<Saved> {
    let saved = serde_json::from_reader(BufReader::new(file)).ok().filter(|saved: &Saved| saved.format == FORMAT);
    saved.ok_or_else(|| {
        refusal(path, "it is not a file that this release of `export` wrote")
            .advise("It was not changed. Name a new file, which starts with every row that has a cell of people's.")
    })
}

fn refusal(path: &Path, problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, format!("--changes {}: {problem}", path.display()))
}

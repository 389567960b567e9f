//! Gets a job's data. It is kept in a file until the source has ended well, so a failure touches no tab.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value as Json;

use super::command;
use super::cursor::Pass;
use crate::config::{Fetch, Job, Limits};
use crate::error::{Error, ErrorKind, Result};
use crate::google::state::SpreadsheetState;
use crate::model::stream::{Mode, NewRows};
use crate::net::secret::Secret;
use crate::plan::top::Filling;
use crate::sources::postgres::{Order, Reader, Relation, Shape};
use crate::status;

/// What a refresh knows before its source starts.
pub struct Outset {
    pub started: Timestamp,
    /// The tab's cursor, unless a full pass is called for.
    pub cursor: Option<Json>,
    /// The tab has rows, and its first fill has ended.
    is_filled: bool,
}

pub struct Fetched {
    pub data: File,
    /// The end of what a command wrote to stderr. It may explain why its output is refused.
    pub stderr: String,
    pub pass: Option<Pass>,
    /// Only a database describes its result.
    pub shape: Option<Shape>,
    /// The source vouches that it has no rows, which silence from a command does not show.
    pub is_surely_empty: bool,
}

impl Outset {
    pub fn new(known: &SpreadsheetState, Job { stream, .. }: &Job, is_full: bool, started: Timestamp) -> Self {
        let tab = known.own_tab(stream).map(|(_, state)| state);
        let is_filled = tab.is_some_and(|tab| tab.sections.get::<Filling>().is_none())
            && status::status_of(known, stream).rows.is_some_and(|rows| rows > 0);
        // Only a full load can mend a stopped tab.
        let mends = matches!(stream.mode, Mode::Mirror | Mode::Replace) && tab.is_some_and(|tab| tab.stop.is_some());
        Self { started, cursor: known.cursor(stream).filter(|_| !is_full && !mends).cloned(), is_filled }
    }

    fn pass(&self, job: &Job, source: &str) -> Option<Pass> {
        Some(Pass::new(job.cursor.as_ref()?, &job.stream.zone, source, self.cursor.as_ref(), self.started))
    }
}

pub async fn fetch(job: &Job, source: &Fetch, outset: &Outset) -> Result<Fetched> {
    let untyped = |data, stderr, pass| Fetched { data, stderr, pass, shape: None, is_surely_empty: false };
    match source {
        Fetch::File(path) => open(path).map(|data| untyped(data, String::new(), None)),
        Fetch::Command(program, limits) => {
            let pass = outset.pass(job, &command::queries(program));
            let cursor = pass.as_ref().map(|pass| pass.since().unwrap_or_default());
            let (data, stderr) = command::run(program, *limits, cursor).await?;
            Ok(untyped(data, stderr, pass))
        }
        Fetch::Postgres { url, relation, limits } => {
            in_time(*limits, from_postgres(job, url, relation, *limits, outset)).await
        }
    }
}

/// Fails if a fetch could not even start, and fetches nothing. It returns a table's primary key.
pub async fn check(job: &Job, source: &Fetch) -> Result<Vec<String>> {
    match source {
        // Opening a pipe would wait for its writer.
        Fetch::File(path) if path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) => Ok(Vec::new()),
        Fetch::File(path) => open(path).map(|_| Vec::new()),
        Fetch::Command(program, _) => command::find(program).map(|()| Vec::new()),
        Fetch::Postgres { url, relation, limits } => {
            let reader = in_time(*limits, Reader::open(url, relation, &job.stream.zone, limits.timeout)).await?;
            job.cursor.iter().try_for_each(|cursor| reader.shape.check_cursor(&cursor.field))?;
            Ok(reader.shape.primary_key)
        }
    }
}

fn open(path: &Path) -> Result<File> {
    let opened = if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { File::open(path) };
    opened.map_err(|cause| {
        Error::io(ErrorKind::Io, format_args!("cannot read {}", path.display()), cause)
            .shareable()
            .advise("Check `source.file`, which is relative to the config's folder.")
    })
}

async fn in_time<T>(limits: Limits, reading: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limits.timeout, reading).await.map_err(|_| {
        Error::new(ErrorKind::Unavailable, format!("reading PostgreSQL timed out after {:?}", limits.timeout))
            .advise("The tab is as it was. Make the query faster, or raise the source's `timeout`.")
    })?
}

async fn from_postgres(
    job: &Job,
    url: &Secret,
    relation: &Relation,
    limits: Limits,
    outset: &Outset,
) -> Result<Fetched> {
    let stream = &job.stream;
    let reader = Reader::open(url, relation, &stream.zone, limits.timeout).await?;
    let mut pass = outset.pass(job, &format!("{} {:?}", reader.origin, reader.shape));
    if let Some(pass) = &mut pass {
        reader.shape.check_cursor(pass.field())?;
        pass.resends_blanks = true;
        if let Some(stored) = pass.stored()
            && !reader.reaches(pass.field(), &stored).await?
        {
            tracing::info!("stream {:?}: no row reaches the cursor any more, so this is a full pass", stream.name);
            pass.make_full();
        }
    }
    let since = pass.as_ref().and_then(Pass::since);
    // A first fill and a `replace` keep the order of their input.
    let is_in_input_order = !outset.is_filled || (stream.mode == Mode::Replace && since.is_none());
    let order =
        if stream.options.new_rows == NewRows::Top && is_in_input_order { Order::Descending } else { Order::Ascending };

    let (mut spool, mut bytes) = (BufWriter::with_capacity(1 << 16, tempfile::tempfile().map_err(no_room)?), 0);
    let keep = |line: &str| {
        bytes += line.len() as u64 + 1;
        limits.check_size(bytes)?;
        writeln!(spool, "{line}").map_err(no_room)
    };
    reader.read(pass.as_ref().map(Pass::field).zip(since.as_deref()), order, keep).await?;
    let mut data = spool.into_inner().map_err(|cause| no_room(cause.into_error()))?;
    data.rewind().map_err(no_room)?;
    Ok(Fetched { data, stderr: String::new(), pass, shape: Some(reader.shape), is_surely_empty: bytes == 0 })
}

fn no_room(cause: io::Error) -> Error {
    Error::io(ErrorKind::Io, "cannot keep the rows in a temporary file", cause)
        .advise("The tab is as it was. Free some space, or point TMPDIR at a folder that has more.")
}

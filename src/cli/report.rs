//! What a person or a script sees of a run: progress, the rows of a dry run, the changelog and the summary.

use std::fs::{File, OpenOptions};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value as Json, json};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{output, stdio};
use crate::error::{Error, ErrorKind, Result};
use crate::flush::{self, Flushed};
use crate::model::spelling::Spelt;
use crate::pipeline::{Receipt, RunOptions, Spreadsheet};
use crate::plan::{Difference, Tally};
use crate::text::{count, in_seconds};

pub struct Changelog {
    path: PathBuf,
    file: File,
}

impl Changelog {
    /// Appended to, so that one file can follow many runs.
    pub fn open(path: &Path) -> Result<Self> {
        let file = OpenOptions::new().append(true).create(true).open(path);
        let file =
            file.map_err(|cause| Error::new(ErrorKind::Config, format!("--changelog {}: {cause}", path.display())))?;
        Ok(Self { path: path.into(), file })
    }

    /// Adds the changes of one commit.
    pub fn record(&self, stream: &str, differences: &[Difference]) -> Result<()> {
        let event =
            |it: &Difference| to_json(&ShownChange { source: Some(json!({"table": stream})), ..ShownChange::new(it) });
        let mut file = BufWriter::new(&self.file);
        let written = differences.iter().try_for_each(|it| writeln!(file, "{}", event(it))).and_then(|()| file.flush());
        written.map_err(|cause| {
            Error::new(
                ErrorKind::Io,
                format!("the changes are stored, but {} lacks them: {cause}", self.path.display()),
            )
        })
    }
}

fn line(stream: &str, difference: &Difference) -> String {
    let Difference { row_number, key, before, after, edit } = difference;
    let place =
        format!("{stream} row {row_number}{}", key.iter().map(|key| format!(", key {key}")).collect::<String>());
    let line = match (before, after) {
        (Some(before), Some(after)) => {
            let changed = after.iter().filter(|(field, value)| before[*field] != **value);
            let changes: Vec<_> =
                changed.map(|(field, value)| format!("{field} {} -> {}", before[field].json(), value.json())).collect();
            match edit {
                Some(fate) => format!("edit   {place}: {} ({fate})", changes.join(", ")),
                None => format!("change {place}: {}", changes.join(", ")),
            }
        }
        (None, _) => format!("add    {place}: {}", to_json(after)),
        (_, None) => format!("delete {place}: {}", to_json(before)),
    };
    // A name with a line break could pass for another change.
    line.replace('\n', "\\n")
}

/// A change as `--json` and a changelog show it. Long numbers keep every digit, which a `serde_json::Value` would not.
#[derive(Serialize)]
struct ShownChange<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<&'a str>,
    op: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    row: Option<u32>,
    before: &'a Option<IndexMap<String, Spelt>>,
    after: &'a Option<IndexMap<String, Spelt>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'a str>,
}

impl<'a> ShownChange<'a> {
    fn new(difference: &'a Difference) -> Self {
        Self {
            stream: None,
            op: difference.op(),
            row: None,
            before: &difference.before,
            after: &difference.after,
            source: None,
            status: difference.edit.as_deref(),
        }
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every key is text")
}

/// What the command has stored so far.
#[derive(Default)]
struct Totals {
    /// The receipts of the runs that have ended well.
    ended: Receipt,
    /// What the other runs have flushed. A run that fails gives no receipt.
    unfinished: IndexMap<String, Tally>,
    records: u64,
}

impl Totals {
    fn lock() -> MutexGuard<'static, Self> {
        static TOTALS: LazyLock<Mutex<Totals>> = LazyLock::new(Mutex::default);
        TOTALS.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record_streams(&self) {
        let mut streams = self.ended.tallies.clone();
        self.unfinished.iter().for_each(|(stream, tally)| *streams.entry(stream.clone()).or_default() += *tally);
        output::record(&json!({"streams": streams}));
    }
}

pub fn opened(sheet: &Spreadsheet) {
    output::record(
        &json!({"spreadsheet_id": sheet.id(), "url": sheet.url(), "dry_run": sheet.is_dry_run(), "streams": {}}),
    );
}

/// Shows how many records are stored, and counts them for the JSON of a run that fails later.
pub fn count_flush(flushed: &Flushed) {
    let Some(latest) = flushed.last() else { return };
    let mut totals = Totals::lock();
    totals.records += flush::total(flushed).records();
    flushed.iter().for_each(|it| *totals.unfinished.entry(it.stream.clone()).or_default() += it.tally);
    totals.record_streams();
    output::show_progress(format!("{} stored, lately {}", count(totals.records, "record"), latest.stream));
}

fn count_receipt(receipt: &Receipt, is_dry_run: bool) {
    #[derive(Serialize)]
    struct Summary<'a> {
        rejected: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        changes: Option<Vec<ShownChange<'a>>>,
    }
    if !output::manner().is_json {
        return;
    }
    let mut totals = Totals::lock();
    totals.unfinished.retain(|stream, _| !receipt.tallies.contains_key(stream));
    totals.ended.add(receipt.clone());
    totals.record_streams();
    let changes = totals.ended.planned.iter().map(|(stream, it)| ShownChange {
        stream: Some(stream),
        row: Some(it.row_number),
        ..ShownChange::new(it)
    });
    output::record(&Summary { rejected: totals.ended.rejected(), changes: is_dry_run.then(|| changes.collect()) });
}

pub fn summarise(sheet: &Spreadsheet, receipt: &Receipt) -> Result<()> {
    let (url, dry_run, rejected) = (sheet.url(), sheet.is_dry_run(), receipt.rejected());
    count_receipt(receipt, dry_run);
    output::end_progress();
    output::say(receipt.planned.iter().map(|(stream, difference)| line(stream, difference)))?;
    output::say(receipt.tallies().map(|(stream, tally)| format!("{stream}: {tally}")))?;
    output::say(receipt.tallies().next().is_none().then_some("The input had no records."))?;
    output::say((rejected > 0).then(|| format!("{} skipped.", count(rejected, "bad record"))))?;
    output::say([if dry_run { format!("Nothing was written to {url}") } else { url.into() }])
}

/// Logs what a flush has stored, for a run that may go on for days.
fn log_flush(flushed: &Flushed) {
    // A stream is in the report twice if its old rows were deleted after its records were stored.
    let mut tallies = IndexMap::<&str, Tally>::new();
    flushed.iter().for_each(|it| *tallies.entry(it.stream.as_str()).or_default() += it.tally);
    let parts: Vec<_> = tallies.iter().map(|(stream, tally)| format!("{stream}: {tally}")).collect();
    if !parts.is_empty() {
        tracing::info!("{} {}", in_seconds(jiff::Timestamp::now()), parts.join("; "));
    }
}

/// A connector logs each flush, and passes on the checkpoints that it has released.
pub fn as_connector() -> RunOptions {
    let release = |flushed: &Flushed, checkpoints: &[String]| {
        log_flush(flushed);
        stdio::print(checkpoints)
    };
    RunOptions { observer: Some(Box::new(release)), ..RunOptions::default() }
}

/// Counts each flush. A run with no end in sight `logs` it too.
pub fn with_progress(logs: bool) -> RunOptions {
    let show = move |flushed: &Flushed, _: &[String]| {
        count_flush(flushed);
        if logs {
            log_flush(flushed);
        }
        Ok(())
    };
    RunOptions { observer: Some(Box::new(show)), ..RunOptions::default() }
}

/// One line, for a run that goes on.
pub fn summarise_briefly(stream: &str, receipt: &Receipt) -> Result<()> {
    let tally = receipt.tally(stream);
    count_receipt(receipt, false);
    output::say([format!("{} {stream}: {tally}", in_seconds(jiff::Timestamp::now()))])
}

const MAX_CELL_WIDTH: usize = 22;
const MAX_LINE_WIDTH: usize = 132;

/// One line, with nothing that a terminal would act on.
fn shortened(text: &str) -> String {
    let plain: String = text.chars().map(|letter| if letter.is_control() { ' ' } else { letter }).collect();
    if plain.width() <= MAX_CELL_WIDTH {
        return plain;
    }
    let mut width = 1;
    let fits = |letter: &char| {
        width += letter.width().unwrap_or(0);
        width <= MAX_CELL_WIDTH
    };
    plain.chars().take_while(fits).chain(['…']).collect()
}

/// The first row is the header. Columns that do not fit are named below.
pub fn table(rows: &[Vec<&str>]) -> Vec<String> {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(|text| shortened(text)).collect()).collect();
    let Some(header) = rows.first() else { return Vec::new() };
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|text| text.width()).max().unwrap_or(0);
    let mut total = 0;
    let fits = |width: &usize| {
        total += width + 2;
        total <= MAX_LINE_WIDTH
    };
    let widths: Vec<_> = (0..header.len()).map(width).take_while(fits).collect();
    let line = |row: &Vec<String>| {
        let padded =
            row.iter().zip(&widths).map(|(text, width)| format!("  {text}{}", " ".repeat(width - text.width())));
        padded.collect::<String>().trim_end().to_owned()
    };
    let rest = Some(header[widths.len()..].join(", ")).filter(|names| !names.is_empty());
    rows.iter().map(line).chain(rest.map(|names| format!("  (more columns: {names})"))).collect()
}

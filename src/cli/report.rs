//! What a person or a script sees of a run: progress, the rows of a dry run, the changelog and the summary.

use std::fs::{File, OpenOptions};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value as Json, json};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::stdio;
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::Summary;
use crate::plan::{Difference, Tally};
use crate::store::{Flushed, Store};
use crate::text::{count, in_seconds};

/// It shows only on a terminal. With no `bytes` to read up to, it spins.
pub fn progress(bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match bytes {
        Some(bytes) => (ProgressBar::new(bytes), "{bar:30} {percent:>3}% read, {msg}"),
        None => (ProgressBar::new_spinner(), "{spinner} {msg}"),
    };
    bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.set_message("connecting");
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(120));
    }
    bar
}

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
        let event = |it: &Difference| json!({"op": it.op(), "before": it.before, "after": it.after, "source": {"table": stream}});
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
    let Difference { row_number, key, before, after } = difference;
    let place =
        format!("{stream} row {row_number}{}", key.iter().map(|key| format!(", key {key}")).collect::<String>());
    let line = match (before, after) {
        (Some(before), Some(after)) => {
            let changed = after.iter().filter(|(field, value)| before[*field] != **value);
            let changes: Vec<_> =
                changed.map(|(field, value)| format!("{field} {} -> {value}", before[field])).collect();
            format!("change {place}: {}", changes.join(", "))
        }
        (None, _) => format!("add    {place}: {}", json!(after)),
        (_, None) => format!("delete {place}: {}", json!(before)),
    };
    // A name with a line break could pass for another change.
    line.replace('\n', "\\n")
}

/// `planned` is what a dry run would have done.
pub fn summarise(store: &Store, summary: &Summary, planned: Option<&Flushed>, as_json: bool) -> Result<()> {
    let differences = || {
        planned
            .into_iter()
            .flatten()
            .flat_map(|stored| stored.differences.iter().map(|it| (stored.stream.as_str(), it)))
    };
    if as_json {
        let mut out = json!({"spreadsheet_id": store.id(), "url": store.url(), "dry_run": planned.is_some(), "streams": summary.tallies, "rejected": summary.rejected});
        let change = |(stream, it): (&str, &Difference)| json!({"stream": stream, "op": it.op(), "row": it.row_number, "before": it.before, "after": it.after});
        if planned.is_some() {
            out["changes"] = differences().map(change).collect::<Json>();
        }
        return stdio::say([out.to_string()]);
    }
    stdio::say(differences().map(|(stream, difference)| line(stream, difference)))?;
    stdio::say(summary.tallies.iter().map(|(stream, tally)| format!("{stream}: {}", describe(*tally))))?;
    stdio::say(summary.tallies.is_empty().then_some("The input had no records."))?;
    stdio::say((summary.rejected > 0).then(|| format!("{} skipped.", count(summary.rejected, "bad record"))))?;
    stdio::say([if planned.is_some() { format!("Nothing was written to {}", store.url()) } else { store.url() }])
}

/// Logs what a flush has stored, for a run that may go on for days.
pub fn log_flush(report: &Flushed) {
    // A stream is in the report twice if its old rows were deleted after its records were stored.
    let mut tallies = IndexMap::<&str, Tally>::new();
    report.iter().for_each(|it| *tallies.entry(it.stream.as_str()).or_default() += it.tally);
    let parts: Vec<_> = tallies.iter().map(|(stream, tally)| format!("{stream}: {}", describe(*tally))).collect();
    if !parts.is_empty() {
        tracing::info!("{} {}", in_seconds(jiff::Timestamp::now()), parts.join("; "));
    }
}

/// Passes on the checkpoints that a connector's flush has released.
pub fn release(report: &Flushed, checkpoints: &[String]) -> Result<()> {
    log_flush(report);
    stdio::print(checkpoints)
}

/// One line, for a run that goes on.
pub fn summarise_briefly(stream: &str, summary: &Summary) -> Result<()> {
    let tally = summary.tallies.get(stream).copied().unwrap_or_default();
    stdio::say([format!("{} {stream}: {}", in_seconds(jiff::Timestamp::now()), describe(tally))])
}

const MAX_CELL_WIDTH: usize = 22;
const MAX_LINE_WIDTH: usize = 132;

pub fn describe(tally: Tally) -> String {
    let parts = [
        (tally.added, "added"),
        (tally.updated, "updated"),
        (tally.deleted, "deleted"),
        (tally.unchanged, "unchanged"),
        (tally.stale, "stale"),
        (tally.left_out, "left out by `where`"),
        (tally.restored, "restored from `Removed`"),
        (tally.donated, "freed row taken by a new record"),
        (tally.swapped, "freed row filled from the bottom"),
    ];
    let phrase = |&(count, what): &(u64, &str)| {
        format!(
            "{} {}",
            crate::text::grouped(count),
            if count == 1 { what.into() } else { what.replace("row", "rows") }
        )
    };
    let phrases: Vec<_> = parts.iter().filter(|(count, _)| *count > 0).map(phrase).collect();
    if phrases.is_empty() { "no change".into() } else { phrases.join(", ") }
}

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

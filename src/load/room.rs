//! Whether a full load fits under the cell cap, as far as that shows before its tab is read.

use crate::error::{Error, ErrorKind, Result};
use crate::google::state::{Sheet, SpreadsheetState};
use crate::model::batch::{Batch, Intent};
use crate::model::stream::Stream;
use crate::text::grouped;

/// Fails if a `replace` that has at least this many rows and columns cannot fit, with its stage if it `needs_stage`.
pub fn check(
    known: &SpreadsheetState,
    stream: &Stream,
    (rows, columns): (u64, u64),
    needs_stage: bool,
    max_cells: u64,
) -> Result<()> {
    let stages = known.metadata.stages.iter().filter_map(|stage| known.sheet(stage.sheet));
    let held = known.cells() - stages.map(Sheet::cells).sum::<u64>();
    let cells = rows * columns;
    let added = cells.saturating_sub(tab_cells(known, stream)) + if needs_stage { cells } else { 0 };
    if added == 0 || held + added <= max_cells {
        return Ok(());
    }
    let copy = if needs_stage { ", with the hidden copy that they are written to first," } else { "" };
    let [rows, held, added, cap] = [rows, held, added, max_cells].map(grouped);
    let problem = format!(
        "tab {:?}: {rows} rows by {columns} columns{copy} would add {added} cells to the spreadsheet's {held}, \
         over the cap of {cap} (`max_cells`)",
        stream.tab
    );
    Err(Error::new(ErrorKind::Sheet, problem).advise(
        "The tab is as it was. Empty cells count too. Delete unused rows, columns and tabs, send less, \
         or use mode `mirror` with a key, which needs no copy.",
    ))
}

/// As `check`, for the part of a `replace` that has been read. Rows beyond those that the tab has room for are new, and
/// need a stage if they would fill two commits of `commit_bytes`.
pub fn check_so_far(
    known: &SpreadsheetState,
    batch: &Batch,
    size: (u64, u64),
    commit_bytes: usize,
    max_cells: u64,
) -> Result<()> {
    let new_share = 1.0 - tab_cells(known, &batch.stream) as f64 / (size.0 * size.1).max(1) as f64;
    check(known, &batch.stream, size, batch.weight() as f64 * new_share > 2.0 * commit_bytes as f64, max_cells)
}

fn tab_cells(known: &SpreadsheetState, stream: &Stream) -> u64 {
    known.own_tab(stream).map(|(sheet, _)| sheet).or_else(|| known.titled(&stream.tab)).map_or(0, Sheet::cells)
}

/// Whether a part of a `mirror` may have no room for its new records until the deletes at its end have made some.
pub fn may_need_deletes(known: &SpreadsheetState, batch: &Batch, max_cells: u64) -> bool {
    let tab = known.own_tab(&batch.stream).filter(|_| batch.intent == Intent::Mirror);
    tab.is_some_and(|(sheet, _)| known.cells() + batch.chains().len() as u64 * u64::from(sheet.width) > max_cells)
}

//! Closes the holes that deletes leave, so that the data has no gaps and few rows are written.
//!
//! A new record takes a hole first: that is a *donated append*. Each hole that remains takes the last record of the
//! tab: that is a *tail swap*. With `compaction: shift` the holes are removed instead, which keeps the records' order.
//!
//! A swap gives a row to another record, so references to the row and its comment threads then point at the wrong one.
//! `compaction: auto` therefore removes the holes where people work.

use super::classify::{RowClassifier, Unread};
use super::layout::{Layout, Occupant};
use super::people::copies::{self, CopyLimits};
use super::resolve::RowChanges;
use super::window::MAX_GAPS;
use crate::model::edit::STATUS;
use crate::model::grid::Row;
use crate::model::stream::Compaction;
use crate::tab::formula;
use crate::tab::snapshot::{Snapshot, TabFilter};

pub fn compact(
    compaction: Compaction,
    rows: &RowClassifier<'_>,
    changes: &RowChanges<'_>,
    copy_limits: CopyLimits,
) -> Result<Layout, Unread> {
    let holes = find_holes(rows, changes);
    let appends = changes.appends.len();
    let spares_people = compaction == Compaction::Auto && can_remove(&holes, rows.tab.snapshot);
    if compaction != Compaction::Shift && !(spares_people && has_peoples_column(rows)) {
        let (donated, open) = holes.split_at(holes.len().min(appends));
        let mut layout = Layout { changed: donate_appends(donated), end: rows.end, ..Layout::default() };
        swap_tail(&mut layout, rows, changes, open, donated.last().copied())?;
        let strands_comment =
            spares_people && layout.changed.iter().any(|(row, _)| rows.tab.snapshot.commented.contains(row));
        if !strands_comment
            && can_move_cells(&layout, rows.tab.snapshot)
            && copies::obstacle(rows, &layout, copy_limits).is_none()
        {
            return Ok(append_below(layout, rows, donated.len()..appends));
        }
    }
    let shifted = Layout { deleted_rows: holes, end: rows.end, ..Layout::default() };
    Ok(append_below(shifted, rows, 0..appends))
}

/// Lists, in ascending order, the rows of deleted records and the blank rows that people have left inside the data.
pub fn find_holes(rows: &RowClassifier<'_>, changes: &RowChanges<'_>) -> Vec<Row> {
    let map = rows.tab.map;
    let mut holes: Vec<_> = changes.deletes.iter().copied().collect();
    if map.outline.gaps_unchecked {
        holes.extend(map.gaps().take(MAX_GAPS).filter(|&gap| gap < rows.end && rows.is_vacant(gap)));
        holes.sort_unstable();
    }
    holes
}

/// Whether there are holes, and no protection reaches into one. A protected tab forbids removing even its open rows.
pub fn can_remove(holes: &[Row], snapshot: &Snapshot) -> bool {
    !holes.is_empty() && !snapshot.locks.iter().any(|lock| holes.iter().any(|&hole| lock.area.rows.contains(hole)))
}

/// Whether the tab has editable columns, or a row that was read has anything in a column that is neither ours nor our
/// column of links.
fn has_peoples_column(rows: &RowClassifier<'_>) -> bool {
    let header = rows.cells_or_empty(rows.header);
    let is_peoples =
        |column| !rows.columns.is_ours(column) && !header.value(column).formula().is_some_and(formula::is_links);
    let mut cells = rows.tab.snapshot.rows.range(rows.header..rows.end).flat_map(|(_, cells)| cells.cells());
    rows.columns.all().any(|(field, _)| field == STATUS)
        || cells.any(|(column, cell)| (!cell.value.is_blank() || cell.note().is_some()) && is_peoples(column))
}

/// Gives the holes to the first appends, so that a delete and an append together write one row.
fn donate_appends(holes: &[Row]) -> Vec<(Row, Occupant)> {
    holes.iter().enumerate().map(|(append, &hole)| (hole, Occupant::New(append))).collect()
}

/// Fills each open hole with the last surviving record, for as long as that record is below the hole.
fn swap_tail(
    layout: &mut Layout,
    rows: &RowClassifier<'_>,
    changes: &RowChanges<'_>,
    open: &[Row],
    last_donated: Option<Row>,
) -> Result<(), Unread> {
    if open.is_empty() {
        return Ok(());
    }
    let mut unfilled = open.iter().copied().peekable();
    let mut last_record = last_donated;
    let mut tail = rows.end;
    while let Some(row) = rows.record_above(tail)? {
        tail = row;
        if open.binary_search(&tail).is_ok() {
            continue;
        }
        let Some(hole) = unfilled.next_if(|&hole| hole < tail) else {
            last_record = last_record.max(Some(tail));
            break;
        };
        layout.changed.extend([(hole, Occupant::Moved(tail)), (tail, Occupant::Vacant)]);
        last_record = Some(hole);
    }
    layout.changed.extend(unfilled.filter(|hole| changes.deletes.contains(hole)).map(|hole| (hole, Occupant::Vacant)));
    layout.end = last_record.unwrap_or(rows.header) + 1;
    Ok(())
}

/// Merged cells cannot pass from one record to another, and a row under a Table's filter cannot be copied with its
/// notes. Removing the holes is then the only way, since it moves no cell.
fn can_move_cells(layout: &Layout, snapshot: &Snapshot) -> bool {
    !layout.changed.iter().any(|&(row, occupant)| {
        snapshot.has_merge_in(row) || (matches!(occupant, Occupant::Moved(_)) && snapshot.filter == TabFilter::Fixed)
    })
}

/// Puts the appends with these indexes in the vacant rows below the data, and then in inserted rows.
fn append_below(mut layout: Layout, rows: &RowClassifier<'_>, mut appends: impl Iterator<Item = usize>) -> Layout {
    let mut placed = Vec::new();
    for (row, append) in rows.vacant_rows_below().zip(appends.by_ref()) {
        layout.changed.push((row, Occupant::New(append)));
        layout.end = row + 1;
        placed.push(row);
    }
    layout.incoming = appends.map(Occupant::New).collect();
    layout.insert_incoming(rows, placed);
    layout
}

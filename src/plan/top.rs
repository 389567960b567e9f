//! `new_rows: top`: new records go above the others, and the rows of deleted ones are removed.
//!
//! A range that starts at the first record, such as `B2:B`, would leave out a row that is inserted right under the
//! header, and ranges on other tabs cannot be mended. So the rows are inserted under the first record, where every range
//! takes them in and they inherit a record's format. That one record then moves to the last of them.

use serde::{Deserialize, Serialize};

use super::classify::{RowClassifier, Unread};
use super::compact::{can_remove, compact, find_holes};
use super::layout::{Layout, Occupant};
use super::people::copies::{self, CopyLimits};
use super::resolve::RowChanges;
use crate::model::grid::{Insertion, Row};
use crate::model::stream::{Compaction, NewRows, Stream};
use crate::tab::metadata::{Section, TabState};
use crate::tab::snapshot::TabFilter;

/// The tab's first fill has more commits to come. It keeps the order of its input.
#[derive(Serialize, Deserialize)]
pub struct Filling(bool);

impl Section for Filling {
    const NAME: &str = "filling";
}

fn is_filling(rows: &RowClassifier<'_>) -> bool {
    rows.end == rows.header + 1 || is_mid_fill(rows.tab.state)
}

/// Whether the tab's first fill has begun and not ended.
pub fn is_mid_fill(state: &TabState) -> bool {
    state.sections.get::<Filling>().is_some()
}

/// Records whether the first fill goes on after this commit. `has_more` says that more of the input is waiting.
pub fn track_fill(stream: &Stream, rows: &RowClassifier<'_>, has_more: bool, state: &mut TabState) {
    let goes_on = stream.options.new_rows == NewRows::Top && has_more && is_filling(rows);
    state.sections.set(goes_on.then_some(Filling(true)));
}

/// The last append ends up highest, unless the appends are one block that keeps its order, as a snapshot is.
/// `needs_paste` says that a formula must be pasted into one of them.
pub fn lay_out(
    rows: &RowClassifier<'_>,
    changes: &RowChanges<'_>,
    is_block: bool,
    needs_paste: bool,
    limits: CopyLimits,
    warnings: &mut Vec<String>,
) -> Result<Layout, Unread> {
    let holes = find_holes(rows, changes);
    if !holes.is_empty() && !can_remove(&holes, rows.tab.snapshot) {
        warnings.push("a protection forbids removing rows, so other records take them, despite `new_rows: top`".into());
        return compact(Compaction::Auto, rows, changes, limits);
    }
    if changes.appends.is_empty() || is_filling(rows) {
        return compact(Compaction::Shift, rows, changes, limits);
    }
    if needs_paste && rows.tab.snapshot.filter == TabFilter::Fixed {
        warnings.push("new rows go to the bottom, since the Table's filter would keep a returning formula out".into());
        return compact(Compaction::Shift, rows, changes, limits);
    }
    let first = rows.first_record()?;
    let mut appends: Vec<_> = (0..changes.appends.len()).map(Occupant::New).collect();
    if !is_block {
        appends.reverse();
    }
    let inserted = Insertion { before: first + 1, count: appends.len() as u32 };
    let under_first = || Layout {
        incoming: appends.clone(),
        inserted,
        deleted_rows: holes.clone(),
        end: rows.end,
        ..Layout::default()
    };

    let mut layout = under_first();
    if !changes.deletes.contains(&first) {
        layout.changed.push((first, layout.incoming.remove(0)));
        layout.incoming.push(Occupant::Moved(first));

        if let Some(obstacle) = obstacle(rows, &layout, first, limits) {
            warnings.push(format!("the first record stays above the new ones, because {obstacle}"));
            layout = under_first();
        }
    }
    let new = layout.occupants().filter(|(_, occupant)| is_block && matches!(occupant, Occupant::New(_)));
    layout.placed = new.map(|(row, _)| row).collect();
    Ok(layout)
}

/// Says why the first record cannot take all that belongs to it to another row.
fn obstacle(rows: &RowClassifier<'_>, layout: &Layout, first: Row, limits: CopyLimits) -> Option<String> {
    let snapshot = rows.tab.snapshot;
    if snapshot.commented.contains(&first) {
        Some("its row has a comment thread, which cannot move with it".into())
    } else if snapshot.filter == TabFilter::Fixed {
        // A paste would skip a hidden row, and writing the cells anew would lose a note that is added meanwhile.
        Some("a Table's filter is on".into())
    } else if snapshot.has_merge_in(first) {
        Some("its row has merged cells".into())
    } else {
        copies::obstacle(rows, layout, limits)
    }
}

//! The fallback's test of a commit that had no precondition: does the tab look as it should right afterwards?
//! It can show harm and cannot prevent it. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::google::ranges;
use crate::model::cell::{EMPTY_ROW, RowCells, Value};
use crate::model::grid::{Column, PlannedRow, Position, Row, Span, row_ranges, runs};
use crate::model::key::Key;
use crate::plan::{Plan, Tab};
use crate::tab::rowmap::RowMap;
use crate::tab::snapshot::{Snapshot, key_of};
use crate::text::list_truncated;

type ExpectedCells = BTreeMap<Row, Vec<(Column, Value)>>;

/// What one tab must hold after a commit. Rows are numbered as the commit leaves them.
pub struct ReplyCheck {
    pub sheet: i32,
    title: String,
    header: Row,
    pub key_columns: Vec<Column>,
    map: RowMap,
    /// The rows that the commit writes, and those that close up over a row that it removes.
    written: BTreeSet<Row>,
    /// The header's labels, and the entered values of each row that changes hands and of people's own rows.
    cells: ExpectedCells,
    /// The grid's height and width, if a row changes hands. A new row or column may hold what the commit overwrote.
    size: Option<(u32, u32)>,
}

impl ReplyCheck {
    /// Returns `None` for a plan that can overwrite nothing. The tab's row map must be exact in every row.
    pub fn new(tab: Tab<'_>, plan: &Plan, is_staged: bool) -> Option<Self> {
        if !plan.stores_changes() || !(plan.writes_by_position() || is_staged) {
            return None;
        }
        let snapshot = tab.snapshot;
        let header = plan.header.row()?;
        let ours = plan.our_columns(snapshot);
        let hands_rows_over = plan.rows_changing_hands().next().is_some();
        let pasted = if is_staged { &plan.placed[..] } else { &[] };
        let cells = expected_cells(tab, plan, header, pasted);
        let mut map = tab.map.clone();
        map.apply(plan.inserted, plan.keys.clone(), &plan.deleted_rows);
        let written = plan.edits.iter().map(|edit| &edit.row).chain(&plan.deleted_rows).chain(pasted);
        Some(Self {
            sheet: plan.state.sheet,
            title: snapshot.title.clone(),
            header,
            key_columns: ours.range(..plan.state.mapped_columns()).map(|(_, &column)| column).collect(),
            map,
            written: written.map(|&row| plan.as_committed(row)).collect(),
            cells,
            size: hands_rows_over.then(|| plan.size(snapshot)),
        })
    }

    /// The rows that must be shown whole, beside all of the key columns.
    pub fn rows(&self) -> Vec<Span<Row>> {
        runs(self.cells.keys().copied())
    }

    pub fn a1_ranges(&self) -> Vec<String> {
        let rows = self.rows().into_iter().map(|rows| ranges::a1_rows(&self.title, rows));
        rows.chain(self.key_columns.iter().map(|&column| ranges::a1_column(&self.title, column))).collect()
    }

    /// What to tell people if the check is never made.
    pub fn doubt(&self) -> String {
        format!("a write to rows {} was never checked", list_truncated(row_ranges(self.written.iter().copied())))
    }

    /// Says what may be harmed, unless the tab is as the plan meant to leave it.
    pub fn harm(&self, after: &Snapshot) -> Option<Harm> {
        let found = |row: Row| key_of(after.row_or_keys(row), &self.key_columns).filter(is_plain);
        let meant = |row: Row| self.map.key(row).map(Key::owned).filter(is_plain);
        let records = || {
            Span::new(Row::FIRST, after.all_rows().end.max(self.map.keys_end()))
                .iter()
                .filter(|&row| row != self.header)
        };

        // An overwritten record leaves no trace in its row, but its key is missing from the column.
        let mut surplus: BTreeMap<Key, i64> = BTreeMap::new();
        records().filter_map(found).for_each(|key| *surplus.entry(key).or_default() += 1);
        records().filter_map(meant).for_each(|key| *surplus.entry(key).or_default() -= 1);
        surplus.retain(|_, count| *count != 0);
        let keys_are_placed = self.written.iter().all(|&row| row == self.header || found(row) == meant(row));
        let cells_are_right = self
            .cells
            .iter()
            .all(|(&row, cells)| cells.iter().all(|(column, value)| after.row_or_keys(row).value(*column) == value));
        let has_its_size = self.size.is_none_or(|size| size == (after.height, after.width));
        if surplus.is_empty() && keys_are_placed && cells_are_right && has_its_size {
            return None;
        }

        let describe = |key: Option<Key>| key.map_or_else(|| "no record".into(), |key| format!("key {key}"));
        let row_line = |&row: &Row| {
            format!(
                "Row {} was written for {}, and holds {}.",
                row.number(),
                describe(meant(row)),
                describe(found(row))
            )
        };
        let key_line = |(key, &count): (&Key, &i64)| {
            format!("Key {key} {}.", if count < 0 { "is missing" } else { "is in a row too many" })
        };
        let keys = list_truncated(self.written.iter().filter_map(|&row| meant(row)));
        let holding = |&row: &Row| format!("{} ({})", row.number(), describe(found(row)));
        let rows = list_truncated(self.written.iter().map(holding));
        let write = if keys.is_empty() { "a write".to_owned() } else { format!("a write for the keys {keys}") };
        Some(Harm {
            summary: format!("it was edited during {write}, which may have overwritten rows {rows}"),
            details: self.written.iter().map(row_line).chain(surplus.iter().map(key_line)).collect(),
        })
    }
}

/// The entered values that the commit leaves in the rows where a race would show. A stage goes over the `pasted` rows.
fn expected_cells(tab: Tab<'_>, plan: &Plan, header: Row, pasted: &[PlannedRow]) -> ExpectedCells {
    let snapshot = tab.snapshot;
    let spills = snapshot.spill_columns();
    let after = |row: PlannedRow, columns: &[Column]| {
        let before = plan.as_read(row).and_then(|row| snapshot.rows.get(&row)).unwrap_or(&EMPTY_ROW);
        let edit = plan.edit(row);
        let written = |column: Column| edit?.values.iter().find(|cell| cell.0 == column).map(|(_, value)| value);
        let cells = columns.iter().map(|&column| (column, written(column).unwrap_or(before.value(column)).clone()));
        let is_entered = |(column, value): &(Column, Value)| value.formula().is_none() && !spills.contains(column);
        (plan.as_committed(row), cells.filter(is_entered).collect())
    };
    let ours: Vec<_> = plan.our_columns(snapshot).into_values().collect();
    let all_columns: Vec<_> = Span::first(plan.size(snapshot).1).iter().collect();

    let mut cells = BTreeMap::from([after(plan.as_planned(header), &ours)]);
    let replaced = plan.edits.iter().filter(|edit| edit.replaces && plan.as_read(edit.row).is_some());
    cells.extend(replaced.map(|edit| after(edit.row, &all_columns)));
    // A person's own row has no key to miss, so it must be found where it was.
    if plan.rows_changing_hands().next().is_some() {
        let is_user_row = |&(&row, read): &(&Row, &RowCells)| {
            row != header && tab.map.key(row).is_none() && read.cells().any(|(_, cell)| !cell.value.is_blank())
        };
        let user_rows = snapshot.rows.iter().filter(is_user_row).map(|(&row, _)| plan.as_planned(row));
        cells.extend(
            user_rows.filter(|row| plan.deleted_rows.binary_search(row).is_err()).map(|row| after(row, &all_columns)),
        );
    }
    // A stage brings its own keys, so only people's cells can show that it was pasted over other records.
    let user_columns: Vec<_> = Span::first(snapshot.width)
        .iter()
        .filter(|column| !ours.contains(column) && !spills.contains(column))
        .collect();
    for &row in pasted.iter().filter(|&&row| plan.as_read(row).is_some() && !user_columns.is_empty()) {
        let (row, user_cells) = after(row, &user_columns);
        cells.entry(row).or_insert(user_cells);
    }
    cells
}

/// A formula in a key column, such as a total, changes its text when rows are inserted.
fn is_plain(key: &Key) -> bool {
    !key.as_stored().starts_with('=')
}

/// What a commit without the precondition may have done to a tab.
#[derive(Clone, Debug)]
pub struct Harm {
    /// The end of a sentence that starts with "because".
    pub summary: String,
    /// One sentence for each row that may be harmed.
    pub details: Vec<String>,
}

//! Turns a layout into a plan's edits, and counts what became of each record.

use std::collections::BTreeMap;

use super::classify::RowClassifier;
use super::edits::{CellCopy, Edit, FormatRange, Plan, Tally};
use super::layout::{Layout, Occupant};
use super::people::{protected, ranges, row_settings, tables};
use super::resolve::RowChanges;
use super::row_edits::{Cells, RowEditor, Target};
use crate::model::cell::Value;
use crate::model::change::Write;
use crate::model::grid::{Row, Span, onward};
use crate::model::key::Key;
use crate::model::stream::Stream;
use crate::tab::formula;

/// The planner's options of the same names.
#[derive(Clone, Copy)]
pub struct RowWriting {
    pub copy_rows: bool,
    pub rewrite_unchanged: bool,
}

pub fn render(
    stream: &Stream,
    rows: &RowClassifier<'_>,
    changes: &RowChanges<'_>,
    layout: &Layout,
    writing: RowWriting,
    plan: &mut Plan,
) {
    plan.inserted = layout.inserted;
    plan.deleted_rows = layout.deleted_rows.iter().map(|&row| layout.inserted.as_planned(row)).collect();
    plan.boundary = boundary(rows, layout);
    plan.end = plan.as_committed(layout.planned_end());
    plan.tally = tally(changes, layout);
    plan.locked = protected::Locks::new(rows.tab.snapshot, layout.inserted, plan.new_columns).columns_in(layout);

    let editor = RowEditor {
        stream,
        rows,
        inserted: layout.inserted,
        width: plan.size(rows.tab.snapshot).1,
        copies_rows: writing.copy_rows && !layout.is_reordered,
        locked: plan.locked.clone(),
    };
    let mut updates = changed_cells(&editor, changes, writing.rewrite_unchanged, &mut plan.tally);
    plan.edits.reserve(layout.changed.len() + layout.incoming.len());
    let existing = layout.changed.iter().map(|&(row, occupant)| (editor.existing(row), occupant));
    let inserted = layout.arrivals().map(|(row, occupant)| (Target { row, as_read: None }, occupant));
    for (target, occupant) in existing.chain(inserted) {
        let (mut edit, key) = match occupant {
            Occupant::New(append) => append_record(&editor, target, changes.appends[append]),
            Occupant::Moved(source) => {
                let edit = editor.move_record(source, target, updates.remove(&source).unwrap_or_default());
                (edit, rows.tab.map.key(source).map(Key::owned))
            }
            Occupant::Vacant => (editor.vacate(target), None),
        };
        if plan.needs_stage && layout.placed.binary_search(&target.row).is_ok() {
            leave_to_stage(rows, target, &mut edit);
        }
        plan.edits.push(edit);
        plan.keys.push((target.row, key));
    }
    updates.into_iter().for_each(|(row, values)| update_in_place(&editor, row, values, plan));
    plan.edits.sort_unstable_by_key(|edit| edit.row);
    keep_array_formulas(&editor, &layout.deleted_rows, plan);
    reset_inherited_formats(rows, plan);
    row_settings::move_validation(rows, layout, plan);
    row_settings::move_hiding(rows, layout, plan);
    tables::fit(rows, layout, plan);
    ranges::widen(rows, layout, plan);
    protected::spare(rows, layout, plan);
}

/// The rows whose keys show that the end of the data has not moved. A sort can put a record among people's lines below
/// it, which have no key to tell them apart, so a plan that empties rows above those lines looks at them all.
fn boundary(rows: &RowClassifier<'_>, layout: &Layout) -> Span<Row> {
    let empties_rows = layout.changed.iter().any(|(_, occupant)| matches!(occupant, Occupant::Vacant));
    let mut below = rows.tab.snapshot.below(rows.end).filter(|_| empties_rows);
    let last_filled = below.rfind(|(_, cells)| cells.cells().any(|(_, cell)| !cell.value.is_blank()));
    Span::new(rows.end - 1, last_filled.map_or(rows.end, |(row, _)| row) + 1)
}

/// Drops the values that the stage brings. Those for blank cells stay, since they show which cells to unmerge.
fn leave_to_stage(rows: &RowClassifier<'_>, target: Target, edit: &mut Edit) {
    let was_blank = |column| target.as_read.is_some_and(|row| rows.cells_or_empty(row).value(column).is_blank());
    edit.values.retain(|&(column, _)| !rows.columns.is_ours(column) || was_blank(column));
    edit.values.shrink_to_fit();
}

/// Counts all but the updated and the unchanged records, which only their cells can tell apart.
fn tally(changes: &RowChanges<'_>, layout: &Layout) -> Tally {
    let mut tally = Tally {
        added: changes.appends.len() as u64,
        deleted: changes.deletes.len() as u64,
        stale: changes.stale,
        ..Tally::default()
    };
    for (row, occupant) in layout.changed.iter().filter(|_| !layout.is_reordered) {
        match occupant {
            Occupant::New(_) => tally.donated += u64::from(changes.deletes.contains(row)),
            Occupant::Moved(_) => tally.swapped += 1,
            Occupant::Vacant => {}
        }
    }
    tally
}

/// Finds the cells that each update must write. A record that needs none is left out.
fn changed_cells(
    editor: &RowEditor<'_>,
    changes: &RowChanges<'_>,
    rewrite_unchanged: bool,
    tally: &mut Tally,
) -> BTreeMap<Row, Cells> {
    let columns = editor.rows.columns;
    let to_write = |(&row, &write): (&Row, &Write<'_>)| {
        let old = editor.rows.cells_or_empty(row);
        let mut values = columns.values(editor.stream, write);
        values.retain(|(column, _)| editor.stream.key.is_empty() || !columns.keys.contains(column));
        let differs = |(column, value): &(_, Value)| {
            value != old.value(*column) && !(value.is_blank() && editor.rows.is_unset(*column, old.value(*column)))
        };
        if values.iter().any(differs) {
            tally.updated += 1;
        } else {
            tally.unchanged += 1;
        }
        values.retain(|cell| rewrite_unchanged || differs(cell));
        values.shrink_to_fit();
        (!values.is_empty()).then_some((row, values))
    };
    changes.updates.iter().filter_map(to_write).collect()
}

/// Returns the edit, and what the row map holds for the row: the record's key, or its first cell if it has none.
fn append_record(editor: &RowEditor<'_>, target: Target, write: Write<'_>) -> (Edit, Option<Key>) {
    let edit = editor.place_record(target, write);
    let mapped = edit.values.iter().filter(|(column, _)| editor.rows.columns.keys.contains(column));
    let key = write.key().cloned().or_else(|| Key::from_parts(mapped.map(|(_, value)| value)));
    (edit, key)
}

fn update_in_place(editor: &RowEditor<'_>, row: Row, values: Cells, plan: &mut Plan) {
    let row = plan.as_planned(row);
    // Without a key the row is simply another record now, and the map follows its first cell.
    let replaces = editor.stream.key.is_empty();
    let first_cell = values.iter().find(|(column, _)| editor.rows.columns.keys.contains(column));
    plan.keys.extend(first_cell.map(|(_, value)| (row, Key::from_parts([value]))));
    plan.edits.push(Edit { row, replaces, values, ..Edit::default() });
}

/// An array formula that sits in a row to be removed passes to the next row that stays.
fn keep_array_formulas(editor: &RowEditor<'_>, removed: &[Row], plan: &mut Plan) {
    for &row in removed {
        for &column in &editor.rows.spills {
            let Some(text) = editor.rows.cells_or_empty(row).value(column).formula() else { continue };
            let planned = plan.as_planned(row);
            let next = onward(planned).find(|row| plan.deleted_rows.binary_search(row).is_err()).unwrap_or(planned);
            let index = plan.edits.binary_search_by_key(&next, |edit| edit.row).unwrap_or_else(|index| {
                plan.edits.insert(index, Edit { row: next, ..Edit::default() });
                index
            });
            plan.edits[index].set(column, editor.carried_formula(text, row, next));
            plan.fills.extend(formula::has_table_reference(text).then_some(CellCopy {
                column,
                to: next,
                from: planned,
            }));
        }
    }
}

/// Inserted rows inherit the formats of the row above, which may be one record's or the header's.
fn reset_inherited_formats(rows: &RowClassifier<'_>, plan: &mut Plan) {
    if plan.inserted.is_empty() {
        return;
    }
    let Span { start: top, end } = plan.inserted.rows();
    for (column, cell) in rows.cells_or_empty(plan.inserted.before - 1).cells() {
        let default = rows.defaults.format(column);
        if cell.style().format.as_ref() != default {
            plan.formats.push(FormatRange { column, top, end: Some(end), format: default.cloned() });
        }
    }
}

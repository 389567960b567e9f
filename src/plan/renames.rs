//! Notices a field that was renamed at the source. Its old column is emptied, and formulas go on reading that one.

use super::classify::RowClassifier;
use super::columns::sent_fields;
use super::resolve::RowChanges;
use crate::model::batch::Chain;
use crate::model::change::Write;
use crate::model::grid::{Column, Row, Span};
use crate::model::stream::Stream;
use crate::tab::records::normalize_header;
use crate::text::list_truncated;

/// A large tab takes many plans. One that clears this many cells of a column is taken to be emptying all of it.
const MANY_CELLS: usize = 50;

/// Warns of each column that no record has a field for any more, while another column starts to be filled.
pub fn emptied_columns(
    stream: &Stream,
    rows: &RowClassifier<'_>,
    chains: &[Chain],
    changes: &RowChanges<'_>,
) -> Vec<String> {
    let rewritten = || changes.updates.iter().filter(|(_, write)| write.whole).map(|(&row, _)| row);
    let old_rows = || rewritten().chain(changes.deletes.iter().copied());
    let has_value = |row: Row, column: Column| !rows.is_unset(column, rows.cells_or_empty(row).value(column));
    let (mut held, mut empty): (Vec<_>, Vec<_>) = rows
        .columns
        .all()
        .filter(|(_, column)| !column.is_key)
        .partition(|(_, column)| old_rows().any(|row| has_value(row, column.position)));
    // A field that `columns` leaves out has a warning of its own.
    let is_picked = |field: &str| stream.columns.as_ref().is_none_or(|picked| picked.contains_key(field));
    held.retain(|(name, _)| {
        !empty.is_empty() && is_picked(name) && sent_fields(chains).all(|field| *field.name != **name)
    });
    empty.retain(|(name, _)| {
        !held.is_empty() && sent_fields(chains).any(|field| *field.name == **name && !field.value.is_blank())
    });
    if empty.is_empty() {
        return Vec::new();
    }
    held.sort_by_key(|(_, column)| column.position);
    empty.sort_by_key(|(_, column)| column.position);

    let is_gone =
        |row: Row| changes.deletes.contains(&row) || changes.updates.get(&row).is_some_and(|write| write.whole);
    let is_whole_tab = Span::new(rows.header + 1, rows.end)
        .iter()
        .all(|row| is_gone(row) || rows.cells(row).is_some() && !rows.is_record(row));
    let mut warnings = Vec::new();
    for (field, column) in held {
        let cleared = rewritten().filter(|&row| has_value(row, column.position)).count();
        let twin = empty.iter().find(|(other, _)| normalize_header(other) == normalize_header(field));
        let is_handed_over = || count_handed_over(rows, changes, column.position) * 2 > cleared;
        if is_whole_tab || cleared >= MANY_CELLS || (cleared > 0 && (twin.is_some() || is_handed_over())) {
            let successors = twin.map_or(&empty[..], std::slice::from_ref).iter();
            warnings.push(format!(
                "column {} is being emptied, since the records no longer have the field {field:?}. They now have {}. If it was renamed, point formulas at the new column, or restore its name at the source",
                column.position.letters(),
                list_truncated(successors.map(|(field, column)| format!("{field:?} (column {})", column.position.letters())))
            ));
        }
    }
    warnings
}

/// Counts the records that now send their old value of `column` in a field that the tab has never had a value for. That
/// shows a rename even where each plan clears only a few cells, as it does in a sparse column or in wide rows.
fn count_handed_over(rows: &RowClassifier<'_>, changes: &RowChanges<'_>, column: Column) -> usize {
    let state = rows.tab.state;
    let is_unused = |field: &str| state.ordinal(field).is_none_or(|ordinal| state.columns[ordinal].1.is_none());
    let hands_over = |row: Row, write: &Write<'_>| {
        let old = rows.cells_or_empty(row).value(column);
        let mut fields = write.changes.iter().flat_map(|change| &change.fields);
        write.whole && !rows.is_unset(column, old) && fields.any(|field| field.value == *old && is_unused(&field.name))
    };
    changes.updates.iter().filter(|&(&row, write)| hands_over(row, write)).count()
}

//! A plan's net changes as records, for dry runs and changelogs.

use super::classify::RowClassifier;
use super::columns::FieldColumn;
use super::edits::Difference;
use super::layout::{Layout, Occupant};
use super::resolve::RowChanges;
use crate::model::cell::EMPTY_ROW;
use crate::model::change::Write;
use crate::model::edit::STATUS;
use crate::model::grid::{Position, Row};
use crate::model::key::Key;
use crate::model::spelling;
use crate::model::stream::Stream;

pub fn differences(
    stream: &Stream,

    rows: &RowClassifier<'_>,
    changes: &RowChanges<'_>,
    layout: &Layout,
) -> Vec<Difference> {
    let columns = rows.columns;
    let mut fields: Vec<_> = columns.all().filter(|(field, _)| *field != STATUS).collect();
    fields.sort_by_key(|(_, column)| column.position);
    let record = |row: Option<Row>, write: Option<Write<'_>>| {
        let old = row.and_then(|row| rows.cells(row)).unwrap_or(&EMPTY_ROW);
        let new = write.map(|write| columns.values(stream, write)).unwrap_or_default();
        let entry = |&(name, column): &(&str, FieldColumn)| {
            let found = new.binary_search_by_key(&column.position, |(position, _)| *position).ok();
            let written = found.map(|index| &new[index].1).filter(|_| row.is_none() || !column.is_key);
            // A Table's checkbox column holds a blank as FALSE.
            let written =
                written.filter(|new| !new.is_blank() || !rows.is_unset(column.position, old.value(column.position)));
            (
                name.to_owned(),
                spelling::of_field(column.kind, written.unwrap_or(old.value(column.position)), &stream.zone),
            )
        };
        Some(fields.iter().map(entry).collect())
    };
    let key = |row: Row| rows.tab.map.key(row).filter(|_| !stream.key.is_empty()).map(Key::owned);
    let existing = |row: Row, after| Difference {
        row_number: row.number(),
        key: key(row),
        before: record(Some(row), None),
        after,
        edit: None,
    };
    let updates = changes.updates.iter().map(|(&row, &write)| existing(row, record(Some(row), Some(write))));
    let added = layout.occupants().filter_map(|(row, occupant)| {
        let Occupant::New(new) = occupant else { return None };
        let write = changes.appends[new];
        Some(Difference {
            row_number: row.number(),
            key: write.key().cloned(),
            before: None,
            after: record(None, Some(write)),
            edit: None,
        })
    });
    let deleted = changes.deletes.iter().map(|&row| existing(row, None));
    deleted.chain(updates.filter(|update| update.before != update.after)).chain(added).collect()
}

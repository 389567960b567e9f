//! A plan's net changes as records, for dry runs and changelogs.

use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use super::classify::RowClassifier;
use super::columns::FieldColumn;
use super::layout::{Layout, Occupant};
use super::resolve::{RowChanges, Write};
use crate::model::cell::{CellKind, EMPTY_ROW, Value};
use crate::model::dates;
use crate::model::decimal::as_integer;
use crate::model::grid::{Position, Row};
use crate::model::key::Key;
use crate::model::stream::Stream;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// Where the record was, or where a new one goes, as people number rows.
    pub row_number: u32,
    pub key: Option<Key>,
    pub before: Option<Map<String, Json>>,
    pub after: Option<Map<String, Json>>,
}

impl Difference {
    /// The kind of change, as Debezium names it.
    pub fn op(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "c",
            (_, None) => "d",
            _ => "u",
        }
    }
}

fn as_json(value: &Value, column: FieldColumn, stream: &Stream) -> Json {
    match value {
        Value::Blank => Json::Null,
        Value::Bool(flag) => json!(flag),
        Value::Text(_) | Value::Formula(_) | Value::Error(_) => json!(value.canonical_text()),
        Value::Number(number) => match column.kind {
            Some(CellKind::Time) => dates::instant(*number, &stream.zone).map(|instant| json!(instant.to_string())),
            Some(CellKind::Date) => dates::wall_clock(*number).map(|wall| json!(wall.date().to_string())),
            _ => as_integer(*number).map(Json::from),
        }
        .unwrap_or_else(|| json!(number)),
    }
}

pub fn differences(
    stream: &Stream,

    rows: &RowClassifier<'_>,
    changes: &RowChanges<'_>,
    layout: &Layout,
) -> Vec<Difference> {
    let columns = rows.columns;
    let mut fields: Vec<_> = columns.all().collect();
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
            (name.to_owned(), as_json(written.unwrap_or(old.value(column.position)), column, stream))
        };
        Some(fields.iter().map(entry).collect())
    };
    let key = |row: Row| rows.tab.map.key(row).filter(|_| !stream.key.is_empty()).map(Key::owned);
    let existing = |row: Row, after| Difference {
        row_number: row.number(),
        key: key(row),
        before: record(Some(row), None),
        after,
    };
    let updates = changes.updates.iter().map(|(&row, &write)| existing(row, record(Some(row), Some(write))));
    let changed = layout.changed.iter().map(|&(row, occupant)| (layout.inserted.as_planned(row), occupant));
    let added = changed.chain(layout.arrivals()).filter_map(|(row, occupant)| {
        let Occupant::New(new) = occupant else { return None };
        let write = changes.appends[new];
        Some(Difference {
            row_number: row.number(),
            key: write.key().cloned(),
            before: None,
            after: record(None, Some(write)),
        })
    });
    let deleted = changes.deletes.iter().map(|&row| existing(row, None));
    deleted.chain(updates.filter(|update| update.before != update.after)).chain(added).collect()
}

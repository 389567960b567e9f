//! Rebuilds row maps from the key columns alone, and reports what people did to the rows meanwhile.

use google_sheets4::api::{DataFilter, DeveloperMetadataLookup};

use super::session::Session;
use crate::flush::bind::Binding;
use crate::google::ranges;
use crate::google::reply::{Matched, Plain};
use crate::model::cell::Value;
use crate::model::grid::{Column, Position, Row, Span};
use crate::model::key::Key;
use crate::plan::normalize_header;
use crate::tab::metadata::{self, TabState};
use crate::tab::rowmap::{Header, Keys, Outline, RowMap};
use crate::tab::snapshot::Snapshot;
use crate::text::{count, list_truncated};

pub const RESYNC_ADVICE: &str =
    "To resync, send every record again, or run the stream once in mode `mirror` (`--resync` for `sheetsync stripe`).";

fn by_tag(sheet: i32, key: &str, tag: String, kind: &str) -> DataFilter {
    ranges::by_lookup(DeveloperMetadataLookup {
        location_type: Some(kind.into()),
        ..ranges::on_tab(sheet, key, Some(tag))
    })
}

pub fn key_filters(binding: &Binding) -> Vec<DataFilter> {
    let sheet = binding.state.sheet;
    let filter = |ordinal| match binding.found.as_ref().and_then(|found| found.positions.get(&ordinal)) {
        Some(&position) => ranges::by_range(ranges::columns(sheet, Row::FIRST, Span::one(position))),
        None => by_tag(sheet, metadata::COLUMN, metadata::column_tag(sheet, ordinal), "COLUMN"),
    };
    (0..binding.state.mapped_columns()).map(filter).collect()
}

pub fn header_filter(sheet: i32) -> DataFilter {
    by_tag(sheet, metadata::HEADER, metadata::header_tag(sheet), "ROW")
}

/// Finds the result that echoes `filter`. An echo leaves zeros out.
fn find(results: &[Matched], filter: &DataFilter) -> Option<usize> {
    let identity = |filter: &DataFilter| {
        let range = filter.grid_range.clone().unwrap_or_default();
        let tag = filter.developer_metadata_lookup.as_ref().and_then(|lookup| lookup.metadata_value.clone());
        (tag, range.sheet_id.unwrap_or(0), range.start_column_index.unwrap_or(0))
    };
    results.iter().position(|result| result.data_filters.iter().any(|echo| identity(echo) == identity(filter)))
}

fn cell(column: &[Plain], row: Row) -> &Value {
    column.get(row.index() as usize).map_or(&Value::Blank, |plain| &plain.0)
}

/// The rows down to the last value in any key column, since a part of a key may be blank.
fn scanned_rows(columns: &[Vec<Plain>]) -> Span<Row> {
    Span::first(columns.iter().map(Vec::len).max().unwrap_or(0) as u32)
}

/// The row of a result whose range is one whole row.
fn row_of(result: &Matched) -> Row {
    let digits = result.value_range.range.rsplit(|letter: char| !letter.is_ascii_digit()).next();
    digits.and_then(|digits| digits.parse().ok()).map_or(Row::FIRST, Row::from_number)
}

/// Tags do not follow cells that are cut and pasted, so the key's labels count for more than the tag.
fn find_header(state: &TabState, columns: &[Vec<Plain>], tagged: Option<Row>, session: &Session) -> Header {
    let is_header = |row: Row| {
        let labelled = |(column, state): (&Vec<Plain>, &metadata::ColumnState)| {
            normalize_header(&cell(column, row).canonical_text()) == normalize_header(&state.0)
        };
        !columns.is_empty() && columns.iter().zip(&state.columns).all(labelled)
    };
    let rows = scanned_rows(columns);
    let by_labels = || {
        let may_be_header = |&row: &Row| is_header(row) && !session.false_headers.contains(&(state.sheet, row));
        rows.iter().find(may_be_header).map(Header::Untagged)
    };
    let Some(row) = tagged else { return by_labels().unwrap_or(Header::Missing) };
    if is_header(row) {
        return Header::Tagged(row);
    }
    let repeats = |other: Row| {
        other != row
            && columns.iter().all(|column| cell(column, other) == cell(column, row) && !cell(column, other).is_blank())
    };
    let is_pasted_over = !state.key.is_empty() && rows.iter().any(repeats);
    by_labels().unwrap_or(if is_pasted_over { Header::Missing } else { Header::Tagged(row) })
}

/// The column of this key field has been deleted.
pub struct KeyColumnGone(pub String);

/// The data filters whose values `from_values` needs.
pub fn filters(binding: &Binding) -> impl Iterator<Item = DataFilter> {
    key_filters(binding).into_iter().chain(binding.found.is_none().then(|| header_filter(binding.state.sheet)))
}

/// Takes the tab's columns out of `results`, which may hold those of other tabs too.
pub fn from_values(session: &Session, binding: &Binding, results: &mut Vec<Matched>) -> Result<RowMap, KeyColumnGone> {
    let state = &binding.state;
    // In a tab of one cell, the header and the key column are one result, so the header is found before that is taken.
    let tagged_header = find(results, &header_filter(state.sheet)).map(|index| row_of(&results[index]));
    let mut columns = Vec::new();
    for (filter, column) in key_filters(binding).iter().zip(&state.columns) {
        match find(results, filter).map(|index| results.swap_remove(index)) {
            Some(found) => columns.push(found.value_range.values.into_iter().next().unwrap_or_default()),
            None if state.key.is_empty() => {}
            None => return Err(KeyColumnGone(column.0.clone())),
        }
    }
    Ok(new_map(session, binding, columns, tagged_header))
}

/// The snapshot must have whole key columns. Returns `None` if one of them has been deleted.
pub fn from_snapshot(session: &Session, binding: &Binding, snapshot: &Snapshot) -> Option<RowMap> {
    let column = |&position: &Column| {
        snapshot.all_rows().iter().map(|row| Plain(snapshot.row_or_keys(row).value(position).clone())).collect()
    };
    let columns = snapshot.first_columns(binding.state.mapped_columns())?.iter().map(column).collect();
    Some(new_map(session, binding, columns, snapshot.tagged_header))
}

fn new_map(session: &Session, binding: &Binding, columns: Vec<Vec<Plain>>, tagged_header: Option<Row>) -> RowMap {
    let state = &binding.state;
    let header = match &binding.found {
        Some(found) => Header::Untagged(found.header),
        None => find_header(state, &columns, tagged_header, session),
    };
    let key = |row: Row| {
        Key::from_parts(columns.iter().map(|column| cell(column, row))).filter(|_| Some(row) != header.row())
    };
    let mut keys = Keys::default();
    for (row, key) in scanned_rows(&columns).iter().filter_map(|row| Some((row, key(row)?))) {
        keys.set(row, key.borrowed());
    }
    drop(columns);
    let outline = Outline {
        sheet: state.sheet,
        name: state.name.clone(),
        stamp: state.stamp.clone(),
        scanned_at: session.now_seconds(),
        header,
        height: session.spreadsheet.sheet(state.sheet).map_or(1, |sheet| sheet.height).max(keys.end().index()),
        end: keys.end().max(header.first_data_row()),
        gaps_unchecked: !state.key.is_empty(),
        keyed: !state.key.is_empty(),
    };
    RowMap::new(outline, keys)
}

/// The warnings about duplicate keys in a new map, and about what the old one had that it lacks.
pub fn findings(old: Option<&RowMap>, new: &RowMap) -> Vec<String> {
    let mut findings = Vec::new();
    let copies = |key: &Key| format!("{key} in rows {}", list_truncated(new.rows_of(key).map(Row::number)));
    if new.duplicated().next().is_some() {
        let which = list_truncated(new.duplicated().map(copies));
        findings.push(format!("duplicate keys: {which}. Every copy gets each change; delete the extra rows."));
    }
    let Some(old) = old else { return findings };
    let then = &old.outline.stamp;
    let now = &new.outline.stamp;
    if now.sequence < then.sequence || (now.sequence == then.sequence && now != then) {
        let lost = format!("its commits after number {} up to number {} are lost", now.sequence, then.sequence);
        findings.push(format!("an earlier version was restored from the version history, and {lost}. {RESYNC_ADVICE}"));
    } else if now == then && old.outline.keyed {
        let records = Span::new(old.outline.header.first_data_row(), old.outline.end);
        let gone: Vec<_> = old
            .keys()
            .filter(|(row, key)| records.contains(*row) && !new.contains(&key.owned()))
            .map(|(_, key)| key)
            .collect();
        if !gone.is_empty() {
            findings.push(format!(
                "{} vanished, with the keys {}. {RESYNC_ADVICE}",
                count(gone.len(), "row"),
                list_truncated(gone)
            ));
        }
    }
    findings
}

//! Reads a few fields of all of a tab's records. It is one call for plain values, so a sort cannot come between two
//! columns, and it costs a small part of what reading whole rows does.

use std::collections::BTreeSet;

use google_sheets4::api::{DataFilter, DeveloperMetadataLookup};
use hashbrown::HashSet;

use super::retry::Step;
use super::workbook::Workbook;
use crate::google::ranges::{self, Dimension};
use crate::google::reply::{Matched, Plain};
use crate::model::cell::Value;
use crate::model::key::Key;
use crate::model::stream::Stream;
use crate::model::table::Table;
use crate::tab::metadata::{self, TabState};

pub async fn read(workbook: &mut Workbook, stream: &Stream, fields: &[&str]) -> Step<Table> {
    workbook.catch_up().await?;
    let Some((_, state)) = workbook.session.spreadsheet.own_tab(stream) else { return Ok(Table::default()) };
    let names = state.key.iter().map(String::as_str).chain(fields.iter().copied()).chain(stream.version_field());
    let ordinals: BTreeSet<_> = names.filter_map(|name| state.ordinal(name)).collect();
    let columns = ordinals.into_iter().map(|ordinal| column_filter(state.sheet, ordinal));
    let filters = columns.chain([header_filter(state.sheet)]).collect();
    let values = workbook.session.read_values(filters, Dimension::Columns).await?;
    Ok(table(stream, state, fields, values.value_ranges))
}

fn by_tag(sheet: i32, key: &str, tag: String, kind: &str) -> DataFilter {
    let lookup = ranges::on_tab(sheet, key, Some(tag));
    ranges::by_lookup(DeveloperMetadataLookup { location_type: Some(kind.into()), ..lookup })
}

pub fn column_filter(sheet: i32, ordinal: usize) -> DataFilter {
    by_tag(sheet, metadata::COLUMN, metadata::column_tag(sheet, ordinal), "COLUMN")
}

pub fn header_filter(sheet: i32) -> DataFilter {
    by_tag(sheet, metadata::HEADER, metadata::header_tag(sheet), "ROW")
}

fn table(stream: &Stream, state: &TabState, fields: &[&str], results: Vec<Matched>) -> Table {
    let tagged = |tag: String| {
        let echoes = |it: &DataFilter| {
            it.developer_metadata_lookup.as_ref().and_then(|it| it.metadata_value.as_ref()) == Some(&tag)
        };
        results.iter().find(|result| result.data_filters.iter().any(echoes)).map(|result| &result.value_range)
    };
    let column = |field: &str| {
        let found = tagged(metadata::column_tag(state.sheet, state.ordinal(field)?))?;
        Some(found.values.first().map_or(&[][..], Vec::as_slice))
    };
    let Some(keys) = state.key.iter().map(|field| column(field)).collect::<Option<Vec<_>>>() else {
        return Table::default();
    };
    let (fields, columns): (Vec<_>, Vec<_>) = fields
        .iter()
        .filter_map(|&field| Some(((field.to_owned(), state.columns[state.ordinal(field)?].1), column(field)?)))
        .unzip();
    let versions = stream.version_field().and_then(column);
    // The header's range ends in its row's number.
    let header = tagged(metadata::header_tag(state.sheet))
        .and_then(|found| found.range.rsplit(|letter: char| !letter.is_ascii_digit()).next()?.parse::<usize>().ok());

    let (mut rows, mut seen) = (Vec::new(), HashSet::new());
    for row in (0..keys.first().map_or(0, |keys| keys.len())).filter(|row| row + 1 != header.unwrap_or(1)) {
        let Some(key) = Key::from_parts(keys.iter().map(|column| cell(column, row))) else { continue };
        let values: Vec<_> = columns.iter().map(|column| cell(column, row).clone()).collect();
        // People put totals and remarks in the key column too. Such a row has no version, and little else.
        let is_sparse = values.iter().filter(|value| !value.is_blank()).count() * 2 <= values.len();
        let is_a_persons = is_sparse && versions.is_some_and(|versions| cell(versions, row).is_blank());
        if !is_a_persons && seen.insert(key) {
            rows.push(values);
        }
    }
    Table { fields, rows }
}

fn cell(column: &[Plain], row: usize) -> &Value {
    column.get(row).map_or(&Value::Blank, |plain| &plain.0)
}

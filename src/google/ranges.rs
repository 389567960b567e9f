//! How a request names cells and metadata: grid ranges, A1 notation, data filters, and the bodies of reads.

use google_sheets4::api::{self, DeveloperMetadataLocation, DeveloperMetadataLookup, DimensionRange, GridRange};
use serde::Serialize;
use serde_json::Value as Json;

use super::requests::to_json;
use crate::model::grid::{AnyRow, Column, Position, Row, Span};
use crate::tab::metadata;
pub use google_sheets4::api::DataFilter;

#[derive(Clone, Copy)]
pub enum Dimension {
    Rows,
    Columns,
}

impl Dimension {
    pub fn name(self) -> String {
        match self {
            Self::Rows => "ROWS".into(),
            Self::Columns => "COLUMNS".into(),
        }
    }
}

/// A count or a position as the API's types hold it.
pub fn index(number: u32) -> Option<i32> {
    Some(number as i32)
}

pub fn whole_tab(sheet: i32) -> GridRange {
    GridRange { sheet_id: Some(sheet), ..GridRange::default() }
}

/// Whole rows from row `top` down.
pub fn rows_from(sheet: i32, top: impl AnyRow) -> GridRange {
    GridRange { start_row_index: index(top.index()), ..whole_tab(sheet) }
}

pub fn rows(sheet: i32, rows: Span<impl AnyRow>) -> GridRange {
    GridRange { end_row_index: index(rows.end.index()), ..rows_from(sheet, rows.start) }
}

/// Whole columns from row `top` down.
pub fn columns(sheet: i32, top: impl AnyRow, columns: Span<Column>) -> GridRange {
    GridRange {
        start_column_index: index(columns.start.index()),
        end_column_index: index(columns.end.index()),
        ..rows_from(sheet, top)
    }
}

pub fn block(sheet: i32, rows: Span<impl AnyRow>, span: Span<Column>) -> GridRange {
    GridRange { end_row_index: index(rows.end.index()), ..columns(sheet, rows.start, span) }
}

pub fn row_span(sheet: i32, rows: Span<impl AnyRow>) -> DimensionRange {
    dimension_range(sheet, Dimension::Rows, rows)
}

pub fn column_span(sheet: i32, columns: Span<Column>) -> DimensionRange {
    dimension_range(sheet, Dimension::Columns, columns)
}

fn dimension_range(sheet: i32, dimension: Dimension, span: Span<impl Position>) -> DimensionRange {
    DimensionRange {
        sheet_id: Some(sheet),
        dimension: Some(dimension.name()),
        start_index: index(span.start.index()),
        end_index: index(span.end.index()),
    }
}

pub fn a1_rows(title: &str, rows: Span<impl AnyRow>) -> String {
    format!("{}!{}:{}", quoted(title), rows.start.number(), (rows.end - 1).number())
}

pub fn a1_start_of(title: &str, row: Row) -> String {
    format!("{}!A{}", quoted(title), row.number())
}

pub fn a1_column(title: &str, column: Column) -> String {
    let letters = column.letters();
    format!("{}!{letters}:{letters}", quoted(title))
}

fn quoted(title: &str) -> String {
    format!("'{}'", title.replace('\'', "''"))
}

pub fn by_range(range: GridRange) -> DataFilter {
    DataFilter { grid_range: Some(range), ..DataFilter::default() }
}

pub fn by_lookup(lookup: DeveloperMetadataLookup) -> DataFilter {
    DataFilter { developer_metadata_lookup: Some(lookup), ..DataFilter::default() }
}

pub fn by_id(id: i32) -> DataFilter {
    by_lookup(DeveloperMetadataLookup { metadata_id: Some(id), ..DeveloperMetadataLookup::default() })
}

/// Every metadata entry with this key, wherever it is.
pub fn by_key(key: &str) -> DataFilter {
    by_lookup(DeveloperMetadataLookup { metadata_key: Some(key.into()), ..DeveloperMetadataLookup::default() })
}

/// The metadata entries with this key, and this value if one is given, on a tab or on its rows and columns.
pub fn on_tab(sheet: i32, key: &str, value: Option<String>) -> DeveloperMetadataLookup {
    DeveloperMetadataLookup {
        metadata_key: Some(key.into()),
        metadata_value: value,
        metadata_location: Some(DeveloperMetadataLocation { sheet_id: Some(sheet), ..Default::default() }),
        ..DeveloperMetadataLookup::default()
    }
}

/// The column of a tab that has the tag of this ordinal.
pub fn by_column_tag(sheet: i32, ordinal: usize) -> DataFilter {
    by_tag(sheet, metadata::COLUMN, metadata::column_tag(sheet, ordinal), "COLUMN")
}

pub fn by_header_tag(sheet: i32) -> DataFilter {
    by_tag(sheet, metadata::HEADER, metadata::header_tag(sheet), "ROW")
}

fn by_tag(sheet: i32, key: &str, tag: String, location: &str) -> DataFilter {
    by_lookup(DeveloperMetadataLookup { location_type: Some(location.into()), ..on_tab(sheet, key, Some(tag)) })
}

/// What a read of plain values gives for a formula.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Render {
    /// The formula's text.
    Entered,
    /// The formula's result.
    Shown,
}

/// The body of a read of plain values. Dates come as numbers.
pub fn values_read(filters: Vec<DataFilter>, major: Dimension, render: Render) -> impl Serialize {
    api::BatchGetValuesByDataFilterRequest {
        data_filters: Some(filters),
        major_dimension: Some(major.name()),
        value_render_option: Some(if render == Render::Entered { "FORMULA" } else { "UNFORMATTED_VALUE" }.into()),
        date_time_render_option: Some("SERIAL_NUMBER".into()),
    }
}

/// The body of a read of whole cells.
pub fn grid_read(filters: Vec<DataFilter>) -> impl Serialize {
    api::GetSpreadsheetByDataFilterRequest {
        data_filters: Some(filters),
        include_grid_data: Some(true),
        ..Default::default()
    }
}

/// As `grid_read`, with comment threads. This view mode leaves them out for a viewer, whom the explicit one refuses.
pub fn grid_read_with_comments(filters: Vec<DataFilter>) -> Json {
    let mut body = to_json(&grid_read(filters));
    body["commentsViewMode"] = "COMMENTS_VIEW_MODE_DEFAULT_FOR_CURRENT_ACCESS".into();
    body
}

pub fn metadata_search(filter: DataFilter) -> impl Serialize {
    api::SearchDeveloperMetadataRequest { data_filters: Some(vec![filter]) }
}

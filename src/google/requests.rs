//! The body of one `batchUpdate`, written as it is built. Requests are google-sheets4's types, except for cell data:
//! its `CellData` takes 3 kB, and there can be 100,000 cells in one body.

use std::io::Write;

use bytes::Bytes;
use google_sheets4::FieldMask;
use google_sheets4::api::{self, DataFilter, GridProperties, GridRange, SheetProperties};
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::ranges::{self, Dimension, index};
use crate::model::cell::{CellStyle, Value};
use crate::model::decimal::as_integer;
use crate::model::grid::{AnyRow, Column, PlannedRow, Position, Row, Span};
use crate::model::json_scan::unescaped_length;

const MAX_RESERVED_BYTES: usize = 9 << 20;

/// One kind of sub-request. The crate's own `Request`, which can hold any kind, takes 30 kB.
pub trait SubRequest: Serialize {
    const KIND: &'static str;
}

macro_rules! sub_requests {
    ($($request:ident => $kind:literal,)*) => {
        $(impl SubRequest for api::$request {
            const KIND: &'static str = $kind;
        })*
    };
}

sub_requests! {
    AddChartRequest => "addChart",
    AddConditionalFormatRuleRequest => "addConditionalFormatRule",
    AddNamedRangeRequest => "addNamedRange",
    AddProtectedRangeRequest => "addProtectedRange",
    AddSheetRequest => "addSheet",
    AppendDimensionRequest => "appendDimension",
    ClearBasicFilterRequest => "clearBasicFilter",
    CopyPasteRequest => "copyPaste",
    CreateDeveloperMetadataRequest => "createDeveloperMetadata",
    DeleteDeveloperMetadataRequest => "deleteDeveloperMetadata",
    DeleteDimensionRequest => "deleteDimension",
    DeleteDuplicatesRequest => "deleteDuplicates",
    DeleteProtectedRangeRequest => "deleteProtectedRange",
    DeleteSheetRequest => "deleteSheet",
    DuplicateSheetRequest => "duplicateSheet",
    FindReplaceRequest => "findReplace",
    InsertDimensionRequest => "insertDimension",
    MoveDimensionRequest => "moveDimension",
    PasteDataRequest => "pasteData",
    SetBasicFilterRequest => "setBasicFilter",
        SortRangeRequest => "sortRange",
    UnmergeCellsRequest => "unmergeCells",
    UpdateCellsRequest => "updateCells",
    UpdateDeveloperMetadataRequest => "updateDeveloperMetadata",
    UpdateDimensionPropertiesRequest => "updateDimensionProperties",
    UpdateNamedRangeRequest => "updateNamedRange",
    UpdateSheetPropertiesRequest => "updateSheetProperties",
    UpdateTableRequest => "updateTable",
}

/// Where a metadata entry is attached.
#[derive(Clone, Copy)]
pub enum Place {
    Spreadsheet,
    Tab(i32),
    Row(i32, PlannedRow),
    Column(i32, Column),
}

/// What a `copyPaste` takes along.
#[derive(Clone, Copy)]
pub enum Paste {
    Everything,
    Values,
    Formulas,
    Formats,
}

pub struct NewSheet<'a> {
    pub id: i32,
    pub title: &'a str,
    pub height: u32,
    pub width: u32,
    pub frozen_rows: u32,
    pub hidden: bool,
}

/// A request as JSON. The crate's types serialise every absent field as a null, which the API would count as set.
pub fn to_json(request: &impl Serialize) -> Json {
    let mut json = json!(request);
    remove_null_fields(&mut json);
    json
}

fn remove_null_fields(json: &mut Json) {
    match json {
        Json::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_null_fields);
        }
        Json::Array(items) => items.iter_mut().for_each(remove_null_fields),
        _ => {}
    }
}

pub struct Requests {
    body: Vec<u8>,
    count: usize,
}

impl Default for Requests {
    fn default() -> Self {
        Self { body: br#"{"requests":["#.to_vec(), count: 0 }
    }
}

impl Requests {
    /// How many sub-requests it holds, which is also the index of the next one.
    pub fn len(&self) -> usize {
        self.count
    }

    fn raw(&mut self, text: &str) {
        self.body.extend_from_slice(text.as_bytes());
    }

    fn json(&mut self, value: &(impl Serialize + ?Sized)) {
        serde_json::to_writer(&mut self.body, value).expect("requests have only string keys");
    }

    fn text(&mut self, text: &str) {
        if unescaped_length(text) < text.len() {
            return self.json(text);
        }
        self.body.push(b'"');
        self.raw(text);
        self.body.push(b'"');
    }

    fn open(&mut self, kind: &str) {
        let comma = if self.count == 0 { "" } else { "," };
        self.count += 1;
        write!(self.body, r#"{comma}{{"{kind}":"#).expect("a Vec takes every write");
    }

    pub fn push<R: SubRequest>(&mut self, request: R) {
        self.push_json(R::KIND, &to_json(&request));
    }

    /// For a request that carries cell data.
    fn push_json(&mut self, kind: &str, request: &Json) {
        self.open(kind);
        self.json(request);
        self.raw("}");
    }

    pub fn add_sheet(&mut self, sheet: &NewSheet<'_>) {
        let grid = GridProperties {
            row_count: Some(sheet.height as i32),
            column_count: Some(sheet.width as i32),
            frozen_row_count: Some(sheet.frozen_rows as i32).filter(|&rows| rows > 0),
            ..GridProperties::default()
        };
        let properties = SheetProperties {
            sheet_id: Some(sheet.id),
            title: Some(sheet.title.into()),
            hidden: sheet.hidden.then_some(true),
            grid_properties: Some(grid),
            ..SheetProperties::default()
        };
        self.push(api::AddSheetRequest { properties: Some(properties) });
    }

    /// Makes a hidden tab visible under a new title.
    pub fn show_sheet(&mut self, sheet: i32, title: &str) {
        let properties = SheetProperties {
            sheet_id: Some(sheet),
            title: Some(title.into()),
            hidden: Some(false),
            ..Default::default()
        };
        self.update_sheet(properties, &["title", "hidden"]);
    }

    pub fn append_columns(&mut self, sheet: i32, count: u32) {
        let dimension = Some(Dimension::Columns.name());
        self.push(api::AppendDimensionRequest { sheet_id: Some(sheet), dimension, length: ranges::index(count) });
    }

    pub fn delete_protection(&mut self, id: Option<i32>) {
        self.push(api::DeleteProtectedRangeRequest { protected_range_id: id });
    }

    pub fn delete_sheet(&mut self, sheet: i32) {
        self.push(api::DeleteSheetRequest { sheet_id: Some(sheet) });
    }

    pub fn update_sheet(&mut self, properties: SheetProperties, fields: &[&str]) {
        self.push(api::UpdateSheetPropertiesRequest {
            properties: Some(properties),
            fields: Some(FieldMask::new(fields)),
        });
    }

    pub fn resize(&mut self, sheet: i32, height: u32, width: u32) {
        let grid = GridProperties { row_count: index(height), column_count: index(width), ..GridProperties::default() };
        let properties = SheetProperties { sheet_id: Some(sheet), grid_properties: Some(grid), ..Default::default() };
        self.update_sheet(properties, &["gridProperties.rowCount", "gridProperties.columnCount"]);
    }

    pub fn insert_rows(&mut self, sheet: i32, rows: Span<impl AnyRow>) {
        self.insert(ranges::row_span(sheet, rows));
    }

    /// Inserts a row that inherits from the one below it.
    pub fn insert_row_above(&mut self, sheet: i32, row: Row) {
        let range = Some(ranges::row_span(sheet, Span::one(row)));
        self.push(api::InsertDimensionRequest { range, inherit_from_before: Some(false) });
    }

    pub fn insert_columns(&mut self, sheet: i32, columns: Span<Column>) {
        self.insert(ranges::column_span(sheet, columns));
    }

    /// A new column inherits from the one on its left. Beside checkboxes, it would arrive as unticked boxes.
    pub fn insert_blank_columns(&mut self, sheet: i32, columns: Span<Column>) {
        self.insert_columns(sheet, columns);
        let range = ranges::columns(sheet, Row::FIRST, columns);
        self.format_cells(&range, None, "userEnteredValue,userEnteredFormat,dataValidation");
    }

    /// Hides or shows rows or columns, as a person does by hand.
    pub fn set_hidden(&mut self, range: api::DimensionRange, is_hidden: bool) {
        self.push(api::UpdateDimensionPropertiesRequest {
            range: Some(range),
            properties: Some(api::DimensionProperties { hidden_by_user: Some(is_hidden), ..Default::default() }),
            fields: Some(FieldMask::new(&["hiddenByUser"])),
            data_source_sheet_range: None,
        });
    }

    /// Gives every cell in the range the same validation rule, or none. Unlike `setDataValidation`, it skips no row.
    pub fn set_validation(&mut self, range: &GridRange, rule: Option<&Json>) {
        let request = json!({"range": range, "cell": {"dataValidation": rule}, "fields": "dataValidation"});
        self.push_json("repeatCell", &to_json(&request));
    }

    /// Changes only the range. Sending a Table's columns back would lose its dropdowns' colours.
    pub fn resize_table(&mut self, id: &str, range: GridRange) {
        let table = api::Table { table_id: Some(id.into()), range: Some(range), ..Default::default() };
        self.push(api::UpdateTableRequest { table: Some(table), fields: Some(FieldMask::new(&["range"])) });
    }

    fn insert(&mut self, range: api::DimensionRange) {
        let inherit_from_before = range.start_index.map(|start| start > 0);
        self.push(api::InsertDimensionRequest { range: Some(range), inherit_from_before });
    }

    pub fn delete_rows(&mut self, sheet: i32, rows: Span<PlannedRow>) {
        self.push(api::DeleteDimensionRequest { range: Some(ranges::row_span(sheet, rows)) });
    }

    /// `to` counts the rows as they are before the move.
    pub fn move_row(&mut self, sheet: i32, row: Row, to: Row) {
        let source = Some(ranges::row_span(sheet, Span::one(row)));
        self.push(api::MoveDimensionRequest { source, destination_index: index(to.index()) });
    }

    pub fn paste(&mut self, source: &GridRange, destination: &GridRange, what: Paste) {
        let paste_type = match what {
            Paste::Everything => "PASTE_NORMAL",
            Paste::Values => "PASTE_VALUES",
            Paste::Formulas => "PASTE_FORMULA",
            Paste::Formats => "PASTE_FORMAT",
        };
        self.push(api::CopyPasteRequest {
            source: Some(source.clone()),
            destination: Some(destination.clone()),
            paste_type: Some(paste_type.into()),
            paste_orientation: None,
        });
    }

    /// Enters a formula as a person would, which parses its Table references. Under a filter it can land in another row.
    pub fn parse_formula(&mut self, sheet: i32, row: PlannedRow, column: Column, formula: &str) {
        // The data is read as CSV, whatever its delimiter.
        let needs_quotes = formula.contains(['"', '\t', '\n', '\r']);
        let data = if needs_quotes { format!("\"{}\"", formula.replace('"', "\"\"")) } else { formula.into() };
        self.paste_data(sheet, row, column, data, "PASTE_FORMULA");
    }

    fn paste_data(&mut self, sheet: i32, row: impl AnyRow, column: Column, data: String, paste_type: &str) {
        let (row_index, column_index) = (index(row.index()), index(column.index()));
        self.push(api::PasteDataRequest {
            coordinate: Some(api::GridCoordinate { sheet_id: Some(sheet), row_index, column_index }),
            data: Some(data),
            delimiter: Some("\t".into()),
            type_: Some(paste_type.into()),
            html: None,
        });
    }

    /// Moves each row from `top` on to its place, counted from `top`, with all its cells. The places go in a temporary
    /// column beyond the tab's `width`, and Google sorts by that. No filter may hide a row meanwhile.
    pub fn sort_rows(&mut self, sheet: i32, top: Row, width: u32, places: &[u32]) {
        let (rows, column) = (Span::with_len(top, places.len() as u32), Column::FIRST + width);
        self.insert_blank_columns(sheet, Span::one(column));
        // A sort leaves the rows that a brand-new filter hides where they are. Copying from them is refused instead.
        let ranks = ranges::block(sheet, rows, Span::one(column));
        self.paste(&ranks, &ranks, Paste::Formats);
        self.paste_data(
            sheet,
            top,
            column,
            places.iter().map(u32::to_string).collect::<Vec<_>>().join("\n"),
            "PASTE_VALUES",
        );
        let by_rank =
            api::SortSpec { dimension_index: index(width), sort_order: Some("ASCENDING".into()), ..Default::default() };
        let range = Some(ranges::block(sheet, rows, Span::first(width + 1)));
        self.push(api::SortRangeRequest { range, sort_specs: Some(vec![by_rank]) });
        self.push(api::DeleteDimensionRequest { range: Some(ranges::column_span(sheet, Span::one(column))) });
    }

    pub fn unmerge(&mut self, range: GridRange) {
        self.push(api::UnmergeCellsRequest { range: Some(range) });
    }

    /// Empties one field, such as `note`, of every cell in the range.
    pub fn clear(&mut self, range: GridRange, field: &str) {
        self.push(api::UpdateCellsRequest {
            range: Some(range),
            fields: Some(FieldMask::new(&[field])),
            ..Default::default()
        });
    }

    pub fn clear_filter(&mut self, sheet: i32) {
        self.push(api::ClearBasicFilterRequest { sheet_id: Some(sheet) });
    }

    /// The filter goes back as the API gave it, since the crate's type would drop any part that it does not know.
    pub fn set_filter(&mut self, filter: &Json) {
        self.push_json(api::SetBasicFilterRequest::KIND, &json!({"filter": filter}));
    }

    pub fn create_metadata(&mut self, id: i32, key: &str, value: String, place: Place) {
        let mut location = api::DeveloperMetadataLocation::default();
        match place {
            Place::Spreadsheet => location.spreadsheet = Some(true),
            Place::Tab(sheet) => location.sheet_id = Some(sheet),
            Place::Row(sheet, row) => location.dimension_range = Some(ranges::row_span(sheet, Span::one(row))),
            Place::Column(sheet, column) => {
                location.dimension_range = Some(ranges::column_span(sheet, Span::one(column)))
            }
        }
        let entry = api::DeveloperMetadata {
            metadata_id: Some(id),
            metadata_key: Some(key.into()),
            metadata_value: Some(value),
            location: Some(location),
            visibility: Some("DOCUMENT".into()),
        };
        self.push(api::CreateDeveloperMetadataRequest { developer_metadata: Some(entry) });
    }

    pub fn update_metadata(&mut self, id: i32, value: &str) {
        self.update_metadata_where(ranges::by_id(id), value);
    }

    pub fn update_metadata_where(&mut self, filter: DataFilter, value: &str) {
        self.push(api::UpdateDeveloperMetadataRequest {
            data_filters: Some(vec![filter]),
            developer_metadata: Some(api::DeveloperMetadata {
                metadata_value: Some(value.into()),
                ..Default::default()
            }),
            fields: Some(FieldMask::new(&["metadataValue"])),
        });
    }

    pub fn delete_metadata(&mut self, filter: DataFilter) {
        self.push(api::DeleteDeveloperMetadataRequest { data_filter: Some(filter) });
    }

    /// Gives every cell in the range the same format, or none.
    pub fn format_cells(&mut self, range: &GridRange, format: Option<&Json>, fields: &str) {
        let request = json!({"range": range, "cell": {"userEnteredFormat": format}, "fields": fields});
        self.push_json("repeatCell", &to_json(&request));
    }

    /// Adds rows of `CellData` after the last row that holds a value.
    pub fn append_cells(&mut self, sheet: i32, rows: Vec<Vec<Json>>, fields: &str) {
        let rows: Vec<_> = rows.into_iter().map(|cells| json!({"values": cells})).collect();
        self.push_json("appendCells", &json!({"sheetId": sheet, "rows": rows, "fields": fields}));
    }

    /// Makes room at once, since a body that grows step by step leaves megabytes of copies behind.
    /// There is a limit, because blank cells take far less.
    pub fn reserve_cells(&mut self, cells: usize) {
        const AMPLE_CELL_BYTES: usize = 64;

        self.body.reserve(cells.saturating_mul(AMPLE_CELL_BYTES).min(MAX_RESERVED_BYTES));
    }

    /// Writes a block of values, and leaves formats and notes as they are.
    pub fn values<'a, R: IntoIterator<Item = &'a Value>>(
        &mut self,
        sheet: i32,
        top: impl AnyRow,
        left: Column,
        rows: impl IntoIterator<Item = R>,
    ) {
        self.open("updateCells");
        let top = top.index();
        let left = left.index();
        let start = format_args!(r#"{{"sheetId":{sheet},"rowIndex":{top},"columnIndex":{left}}}"#);
        write!(self.body, r#"{{"fields":"userEnteredValue","start":{start},"rows":["#)
            .expect("a Vec takes every write");
        for (index, row) in rows.into_iter().enumerate() {
            self.raw(if index == 0 { r#"{"values":["# } else { r#",{"values":["# });
            for (index, value) in row.into_iter().enumerate() {
                if index > 0 {
                    self.body.push(b',');
                }
                self.cell(value);
            }
            self.raw("]}");
        }
        self.raw("]}}");
    }

    fn cell(&mut self, value: &Value) {
        self.raw(match value {
            Value::Blank => return self.raw("{}"),
            Value::Text(_) | Value::Error(_) => r#"{"userEnteredValue":{"stringValue":"#,
            Value::Number(_) => r#"{"userEnteredValue":{"numberValue":"#,
            Value::Bool(_) => r#"{"userEnteredValue":{"boolValue":"#,
            Value::Formula(_) => r#"{"userEnteredValue":{"formulaValue":"#,
        });
        self.scalar(value);
        self.raw("}}");
    }

    fn scalar(&mut self, value: &Value) {
        match value {
            Value::Blank => self.raw("null"),
            Value::Text(text) => self.text(text),
            Value::Error(name) => self.text(name),
            Value::Formula(text) => self.text(text),
            Value::Number(number) => match as_integer(*number) {
                Some(integer) => self.json(&integer),
                None => self.json(number),
            },
            Value::Bool(flag) => self.json(flag),
        }
    }

    /// Sets the notes and formats of a block of cells, and leaves their values.
    pub fn styles(&mut self, sheet: i32, top: impl AnyRow, left: Column, rows: Vec<Vec<&CellStyle>>) {
        let rows: Vec<_> = rows.into_iter().map(|cells| json!({"values": cells})).collect();
        let start = json!({"sheetId": sheet, "rowIndex": top.index(), "columnIndex": left.index()});
        self.push_json(
            "updateCells",
            &json!({"fields": "note,userEnteredFormat,textFormatRuns", "start": start, "rows": rows}),
        );
    }

    /// With `returned`, the reply shows those A1 ranges as the batch leaves them.
    pub fn finish(mut self, returned: &[String]) -> Bytes {
        self.raw("]");
        if !returned.is_empty() {
            self.raw(r#","includeSpreadsheetInResponse":true,"responseIncludeGridData":true,"responseRanges":"#);
            self.json(returned);
        }
        self.raw("}");
        self.body.into()
    }
}

/// Makes the body of a `values:batchUpdate` that writes rows from the cell `anchor` down, at under a third of the size of
/// typed cells. It takes as many as fit in `max_bytes`, but at least one. Returns their number too, unless it took all.
pub fn plain_values(anchor: &str, rows: impl Iterator<Item = Vec<Value>>, max_bytes: usize) -> (Bytes, Option<u32>) {
    const END: &str = "]}]}";
    let mut out = Requests { body: Vec::with_capacity(max_bytes.min(MAX_RESERVED_BYTES)), count: 0 };
    out.raw(r#"{"valueInputOption":"RAW","data":[{"range":"#);
    out.json(anchor);
    out.raw(r#","values":["#);
    let mut taken = None;
    for (index, row) in (0..).zip(rows) {
        let start = out.body.len();
        out.raw(if index == 0 { "[" } else { ",[" });
        let used = row.iter().rposition(|value| !value.is_blank()).map_or(0, |last| last + 1);
        for (column, value) in row[..used].iter().enumerate() {
            out.raw(if column == 0 { "" } else { "," });
            out.scalar(value);
        }
        out.raw("]");
        if out.body.len() + END.len() > max_bytes && index > 0 {
            out.body.truncate(start);
            taken = Some(index);
            break;
        }
    }
    out.raw(END);
    (out.body.into(), taken)
}

/// A value as the API's `CellData`, for the few cells that carry a format too.
pub fn cell_data(value: &Value, format: Option<Json>) -> Json {
    let entered = match value {
        Value::Blank => Json::Null,
        Value::Text(text) => json!({"stringValue": text}),
        Value::Error(name) => json!({"stringValue": name}),
        Value::Number(number) => json!({"numberValue": number}),
        Value::Bool(flag) => json!({"boolValue": flag}),
        Value::Formula(text) => json!({"formulaValue": text}),
    };
    to_json(&json!({"userEnteredValue": entered, "userEnteredFormat": format}))
}

/// Whether the sub-request at `index` of a batch sets or clears a filter.
pub fn is_about_filter(body: &[u8], index: usize) -> bool {
    #[derive(serde::Deserialize)]
    struct Batch {
        requests: Vec<std::collections::BTreeMap<String, serde::de::IgnoredAny>>,
    }
    let requests = serde_json::from_slice(body).map_or(Vec::new(), |batch: Batch| batch.requests);
    requests
        .get(index)
        .is_some_and(|request| request.keys().any(|kind| kind == "setBasicFilter" || kind == "clearBasicFilter"))
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn text_is_spelled_as_serde_json_spells_it() {
        for text in ["", "Zoë and more", "a \"quoted\" word", "C:\\", "two\nlines", "\u{1}", "\u{7f}\u{2028}"] {
            let mut requests = Requests { body: Vec::new(), count: 0 };
            requests.text(text);
            assert_eq!(String::from_utf8(requests.body).unwrap(), json!(text).to_string());
        }
    }
}
